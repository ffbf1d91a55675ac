//! Development tasks: `cargo xtask --help`.

mod bench;
mod cargo;
mod chaos;
mod checks;
mod deploy;
mod dev_cluster;
mod imports;
mod interop;
mod python;
mod sim;
mod venv;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

/// Development tasks for Felix and Fila
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build both brokers and run three of each on loopback until Ctrl-C
    DevCluster(dev_cluster::Options),
    /// Run every test
    Test {
        /// Instead, drive the brokers with boto3, Celery, an SSE client and Chromium
        #[arg(long)]
        interop: bool,
        /// Instead, build, check and test the Python SDK
        #[arg(long, conflicts_with = "interop")]
        python: bool,
        /// Passed on to `cargo test`, or with --interop or --python to pytest
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Check formatting, lints, features and documentation, then run every test
    Ci {
        /// Stop before the tests
        #[arg(long)]
        no_test: bool,
    },
    /// Build the images felix and fila from local binaries, with no registry
    Image(deploy::image::Options),
    /// Check a way of deploying, by running it
    #[command(subcommand)]
    Check(deploy::Check),
    /// Measure release builds against NATS and Valkey
    #[command(disable_help_flag = true)]
    Bench {
        /// Passed on to the benchmark; --help lists them
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Run a Fila cluster under faults on one thread, from a seed
    #[command(disable_help_flag = true)]
    Sim {
        /// Passed on to the simulation; --help lists them
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Run clusters under faults, and check what their clients saw
    #[command(disable_help_flag = true)]
    Chaos {
        /// Passed on to the run; --help lists them
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    felix_fila_cli::exit(match Task::parse() {
        Task::DevCluster(options) => dev_cluster::run(&options),
        Task::Test { interop: true, args, .. } => interop::test(&args),
        Task::Test { python: true, args, .. } => python::test(&args),
        Task::Test { args, .. } => checks::test(&args),
        Task::Ci { no_test: true } => checks::lint(),
        Task::Ci { no_test: false } => checks::lint().and_then(|()| checks::test(&[])),
        Task::Image(options) => deploy::image::run(&options),
        Task::Check(check) => check.run(),
        Task::Bench { args } => bench::run(&args),
        Task::Sim { args } => sim::run(&args),
        Task::Chaos { args } => chaos::run(&args),
    })
}
