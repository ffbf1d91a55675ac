//! What needs both brokers: `dev-cluster`, the README, and what the command lines share.

mod command_lines;
mod dev_cluster;
mod examples;
#[cfg(target_os = "linux")]
mod loopback_only;
mod readme;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const XTASK: &str = env!("CARGO_BIN_EXE_xtask");

/// Testing the workspace builds both brokers beside xtask.
static BINARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let dir = Path::new(XTASK).parent().unwrap();
    let built = ["felix", "fila"].iter().all(|name| dir.join(name).exists());
    assert!(built, "these tests need the brokers: run `cargo xtask test`");
    dir.into()
});
