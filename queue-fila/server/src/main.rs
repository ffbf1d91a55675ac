//! The `fila` binary: the broker, and the commands that talk to it.

mod cli;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    felix_fila_cli::exit(cli::run())
}
