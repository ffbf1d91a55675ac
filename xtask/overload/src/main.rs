//! Floods each broker in a small container, beside a client that behaves. `docs/overload.md` has the
//! method, and `cargo xtask check overload` builds the images and runs this.

mod container;
mod felix;
mod fila;
mod flood;
mod http;
mod probe;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use clap::{Parser, ValueEnum};
use felix_fila_cli::{parse_duration, shutdown_signal};

#[derive(Debug, Parser)]
struct Options {
    /// The tag of the images
    #[arg(long)]
    tag: String,
    /// For how long each broker is flooded
    #[arg(long, value_parser = parse_duration)]
    duration: Duration,
    /// Leave out the other broker
    #[arg(long)]
    only: Option<Broker>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Broker {
    Fila,
    Felix,
}

fn main() -> ExitCode {
    felix_fila_host::prepare();
    let Options { tag, duration, only } = Options::parse();
    felix_fila_cli::exit(felix_fila_cli::run(async {
        let both = async {
            if only != Some(Broker::Felix) {
                fila::check(&tag, duration).await?;
            }
            if only != Some(Broker::Fila) {
                felix::check(&tag, duration).await?;
            }
            Ok(())
        };
        tokio::select! {
            () = shutdown_signal()? => Err(anyhow!("interrupted")),
            outcome = both => outcome,
        }
    }))
}
