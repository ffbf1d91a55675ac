//! The `felix` command: the broker and its client.

mod cli;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    felix_fila_cli::exit(cli::Cli::parse().run())
}
