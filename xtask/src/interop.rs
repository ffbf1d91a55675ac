//! The tests that drive the brokers with other people's clients, from `xtask/interop`.

use std::ffi::OsString;
use std::path::Path;
use std::thread;

use anyhow::Result;

use crate::cargo::{cargo, given_or_built_brokers};
use crate::venv::{Venv, run};

const DASHBOARD: &str = "../../queue-fila/server/src/http/dashboard";
const EXAMPLE: &str = "../../sdk/examples/progress";
const ASYNC_NATS: &str = "core_nats/async-nats";

/// Installs the clients, lints the Python and the JavaScript, and runs pytest with `args`. Without
/// any, the SQS tests are then run again with older clients.
pub(crate) fn test(args: &[OsString]) -> Result<()> {
    let binaries = given_or_built_brokers()?;
    let suite = Path::new(env!("CARGO_MANIFEST_DIR")).join("interop");
    let cache = binaries.with_file_name("interop");
    // Installing keeps one core busy at most, so the other compiles meanwhile.
    let (tools, built) = thread::scope(|scope| {
        let building = scope.spawn(|| build_async_nats(&suite, &cache));
        let tools = Venv::with(&suite.join("requirements.txt"), &cache.join("venv"));
        (tools, building.join().expect("the build does not panic"))
    });
    let tools = built.and(tools)?;
    let tool = |line: &str| {
        let mut command = tools.tool(line);
        command.current_dir(&suite);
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
