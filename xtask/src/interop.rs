//! The tests that drive the brokers with other people's clients, from `xtask/interop`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use felix_fila_cli::note;

use crate::cargo::{build_brokers, cargo};

const DASHBOARD: &str = "../../queue-fila/server/src/http/dashboard";
const EXAMPLE: &str = "../../sdk/examples/progress";
const ASYNC_NATS: &str = "core_nats/async-nats";

/// Installs the clients, lints the Python and the JavaScript, and runs pytest with `args`. Without
/// any, the SQS tests are then run again with older clients. `INTEROP_BIN` names brokers that are built.
pub(crate) fn test(args: &[OsString]) -> Result<()> {
    let binaries = match std::env::var_os("INTEROP_BIN") {
        Some(built) => std::path::absolute(built)?,
        None => build_brokers([])?,
    };
    let suite = Path::new(env!("CARGO_MANIFEST_DIR")).join("interop");
    let cache = binaries.with_file_name("interop");
    // Installing keeps one core busy at most, so the other compiles meanwhile.
    let (tools, built) = thread::scope(|scope| {
        let building = scope.spawn(|| build_async_nats(&suite, &cache));
        (install(&suite, &cache), building.join().expect("the build does not panic"))
    });
    let tools = built.and(tools)?;
    let tool = |line: &str| {
        let mut words = line.split(' ');
        let mut command = Command::new(tools.join(words.next().unwrap_or_default()));
        command.args(words).current_dir(&suite).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    };
    for check in ["ruff format --check", "ruff check"] {
        run(tool(check).args(["--config", "pyproject.toml", ".", EXAMPLE]))?;
    }
    run(tool("mypy .").arg(EXAMPLE))?;
    for (page, script) in [(DASHBOARD, "assets/main.js"), (EXAMPLE, "page.js")] {
        for check in ["deno fmt --check", "deno lint", &format!("deno check {script}")] {
            run(tool(check).current_dir(suite.join(page)).env("DENO_NO_UPDATE_CHECK", "1"))?;
        }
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

/// Builds the program that uses async-nats, in `cache`.
fn build_async_nats(suite: &Path, cache: &Path) -> Result<()> {
    let package = suite.join(ASYNC_NATS);
    run(cargo("fmt --check").current_dir(&package))?;
    run(cargo("build --quiet --locked --target-dir").arg(cache).current_dir(package))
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
