//! Runs cargo on this workspace.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use felix_fila_cli::note;

/// The workspace's root.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

/// `cargo ARGS` in the workspace's root.
pub(crate) fn cargo(args: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args(args.split(' ')).current_dir(root());
    forget_package(&mut command);
    command
}

/// Takes away the variables that `cargo run` set for xtask. Build scripts such as ring's watch
/// them, so passing them on would rebuild half the workspace after every plain `cargo build`.
pub(crate) fn forget_package(command: &mut Command) {
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
}

/// Announces a command and runs it to success.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let args: Vec<_> = command.get_args().map(|arg| arg.to_string_lossy()).collect();
    let shown = format!("cargo {}", args.join(" "));
    note(format_args!("$ {shown}"));
    ensure!(command.status().context("cannot run cargo")?.success(), "`{shown}` failed");
    Ok(())
}

/// The directory that `INTEROP_BIN` names, or else that of a debug build.
pub(crate) fn given_or_built_brokers() -> Result<PathBuf> {
    match std::env::var_os("INTEROP_BIN") {
        Some(built) => Ok(std::path::absolute(built)?),
        None => build_brokers([]),
    }
}

/// Builds both brokers, with these further arguments, and gives the directory they are in.
pub(crate) fn build_brokers<'a>(args: impl IntoIterator<Item = &'a str>) -> Result<PathBuf> {
    let mut command = cargo("build --message-format=json-render-diagnostics");
    command
        .args(["--package=felix-server", "--package=fila-server"])
        .args(args)
        .stderr(Stdio::inherit());
    let output = command.output().context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed; it needs Rust and a C++ compiler");
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter().flatten();
    messages
        .find_map(|message: serde_json::Value| {
            Some(Path::new(message["executable"].as_str()?).parent()?.into())
        })
        .context("cargo built no binary")
}
