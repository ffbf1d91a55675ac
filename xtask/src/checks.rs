//! The tests, and the checks that come before them.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cargo::{cargo, run};
use crate::imports;

/// Unit, integration and documentation tests of every package.
pub(crate) fn test(args: &[OsString]) -> Result<()> {
    run(cargo("test --workspace --no-fail-fast").args(args))
}

/// Everything that can be checked without running the code, the quickest first.
pub(crate) fn lint() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    check_imports()?;
    clippy("--workspace --all-features --all-targets")?;
    for half in ["felix", "fila"] {
        clippy(&format!("--package felix-fila --no-default-features --features {half}"))?;
    }
    let mut doc = cargo("doc --workspace --no-deps --lib");
    run(doc.env("RUSTDOCFLAGS", "--deny warnings"))
}

/// Checks every library and binary of the workspace.
fn check_imports() -> Result<()> {
    let metadata = cargo("metadata --locked --no-deps --format-version 1").output()?.stdout;
    let metadata: Value = serde_json::from_slice(&metadata).context("cargo gave no metadata")?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let targets = list(&metadata["packages"]).into_iter().flat_map(|it| list(&it["targets"]));
    let roots = targets.filter(|target| target["kind"][0] == "lib" || target["kind"][0] == "bin");
    let check = |target: Value| imports::check(Path::new(target["src_path"].as_str()?)).err();
    let errors: Vec<_> = roots.filter_map(check).collect();
    // An error is shown as one line, with any line break in it escaped.
    errors.iter().for_each(|error| felix_fila_cli::note(format_args!("{error:#}")));
    ensure!(errors.is_empty(), "the check of imports failed");
    Ok(())
}

fn clippy(what: &str) -> Result<()> {
    run(&mut cargo(&format!("clippy --locked {what} -- --deny warnings")))
}
