//! Building, checking and testing the Python SDK, in `sdk/python`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, Result};

use crate::cargo::{forget_package, given_or_built_brokers, root};
use crate::venv::{Venv, run};

/// The Python elsewhere that is written on the SDK.
const USERS: [&str; 2] = ["../examples/exports", "../../xtask/bench/python"];

/// Lints the source, compares the stubs with the wheel's module, and runs pytest with `args`.
pub(crate) fn test(args: &[OsString]) -> Result<()> {
    let binaries = given_or_built_brokers()?;
    let venv = install(&binaries.with_file_name("python").join("debug"), "dev")?;
    for check in ["ruff format --check", "ruff check"] {
        run(tool(&venv, check).args(["--config", "pyproject.toml", "."]).args(USERS))?;
    }
    run(tool(&venv, "mypy src tests/typed.py").args(USERS))?;
    run(&mut tool(&venv, "stubtest --mypy-config-file pyproject.toml felix_fila._native"))?;
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([binaries].into_iter().chain(env::split_paths(&path)))?;
    run(tool(&venv, "pytest").args(args).env("PATH", path))
}

/// The environment in `dir`, with the tools and with the SDK as cargo's `profile` builds it.
pub(crate) fn install(dir: &Path, profile: &str) -> Result<Venv> {
    let venv = tools(dir)?;
    let out = tempfile::tempdir()?;
    let wheel = build_wheel(&mut maturin(&venv, profile), out.path())?;
    let install = "pip install --quiet --force-reinstall --no-index --no-deps";
    run(venv.tool(install).arg(wheel))?;
    Ok(venv)
}

pub(crate) fn tools(dir: &Path) -> Result<Venv> {
    Venv::with(&root().join("sdk/python/requirements.txt"), dir)
}

pub(crate) fn maturin(tools: &Venv, profile: &str) -> Command {
    tool(tools, &format!("maturin build --profile {profile}"))
}

/// Runs `maturin`, and gives the wheel that it has put in the empty directory `out`.
pub(crate) fn build_wheel(maturin: &mut Command, out: &Path) -> Result<PathBuf> {
    // The benchmark's stdout has only its results.
    run(maturin.arg("--out").arg(out).stdout(Stdio::from(io::stderr())))?;
    Ok(fs::read_dir(out)?.next().context("maturin built no wheel")??.path())
}

fn tool(venv: &Venv, line: &str) -> Command {
    let mut command = venv.tool(line);
    forget_package(&mut command);
    command.current_dir(root().join("sdk/python"));
    command
}
