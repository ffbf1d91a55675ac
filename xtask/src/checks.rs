//! The tests, and the checks that come before them.

use std::ffi::OsString;

use anyhow::Result;

use crate::cargo::{cargo, run};

/// Unit, integration and documentation tests of every package.
pub(crate) fn test(args: &[OsString]) -> Result<()> {
    run(cargo("test --workspace --no-fail-fast").args(args))
}

/// Everything that can be checked without running the code, the quickest first.
pub(crate) fn lint() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    clippy("--workspace --all-features --all-targets")?;
    for half in ["felix", "fila"] {
        clippy(&format!("--package felix-fila --no-default-features --features {half}"))?;
    }
    let mut doc = cargo("doc --workspace --no-deps --lib");
    run(doc.env("RUSTDOCFLAGS", "--deny warnings"))
}

fn clippy(what: &str) -> Result<()> {
    run(&mut cargo(&format!("clippy --locked {what} -- --deny warnings")))
}
