//! The tests that drive the brokers with other people's clients, from `xtask/interop`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use felix_fila_cli::note;

use crate::cargo::build_brokers;

const DASHBOARD: &str = "../../queue-fila/server/src/http/dashboard";

/// Installs the clients, lints the Python and the dashboard, and runs pytest with `args`. Without
/// any, the SQS tests are then run again with older clients.
pub(crate) fn test(args: &[OsString]) -> Result<()> {
    let binaries = build_brokers([])?;
    let suite = Path::new(env!("CARGO_MANIFEST_DIR")).join("interop");
    let tools = install(&suite, &binaries.with_file_name("interop"))?;
    let tool = |line: &str| {
        let mut words = line.split(' ');
        let mut command = Command::new(tools.join(words.next().unwrap_or_default()));
        command.args(words).current_dir(&suite).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    };
    for check in ["ruff format --check", "ruff check", "mypy ."] {
        run(&mut tool(check))?;
    }
    for check in ["deno fmt --check", "deno lint", "deno check assets/main.js"] {
        run(tool(check).current_dir(suite.join(DASHBOARD)).env("DENO_NO_UPDATE_CHECK", "1"))?;
    }
    run(tool("pytest").args(args).env("INTEROP_BIN", &binaries))?;
    if !args.is_empty() {
        return Ok(());
    }
    let older = tempfile::tempdir()?;
    let install = "pip install --quiet --no-deps --requirement requirements-query.txt --target";
    run(tool(install).arg(older.path()))?;
    run(tool("pytest sqs").env("INTEROP_BIN", binaries).env("PYTHONPATH", older.path()))
}

/// Makes a virtual environment in `cache`, unless it has one with the same requirements, and gives
/// the directory of its programs.
fn install(suite: &Path, cache: &Path) -> Result<PathBuf> {
    let (requirements, venv) = (suite.join("requirements.txt"), cache.join("venv"));
    let (wanted, installed) = (fs::read(&requirements)?, venv.join("requirements.txt"));
    if !fs::read(&installed).is_ok_and(|installed| installed == wanted) {
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv))
            .context("the interop tests need Python 3.11 or later, with venv")?;
        let mut pip = Command::new(venv.join("bin/pip"));
        run(pip.args(["install", "--quiet", "--requirement"]).arg(requirements))?;
        fs::write(installed, wanted)?;
    }
    Ok(venv.join("bin"))
}

fn run(command: &mut Command) -> Result<()> {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words = [program].into_iter().chain(command.get_args());
    let shown = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    note(format_args!("$ {shown}"));
    let status = command.status().with_context(|| format!("cannot run `{shown}`"))?;
    ensure!(status.success(), "`{shown}` failed");
    Ok(())
}
