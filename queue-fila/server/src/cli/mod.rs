//! The command line. Every command but `serve` is a client that uses only the public SDK.

mod archive;
mod auth;
mod bench;
mod cluster;
mod config;
mod connection;
mod consume;
mod enqueue;
mod job;
mod queue;
mod redrive;
mod schedule;
mod script;
mod show;
mod stdin;
mod throttle;
mod topic;

use anyhow::{Context, Result, bail};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use felix_fila_cli::{ConfigCommand, HealthArgs, ServeArgs, Shell, completions};
use felix_fila_config::Env;

use self::connection::Connection;

const EXAMPLES: &str = "\
Examples:
  fila serve
  fila queue create emails
  fila enqueue emails 'Welcome!' --key acme
  fila consume emails -- ./send-email   # deletes each message that it succeeds on
  fila queue inspect emails";

const SERVE_EXAMPLES: &str = "\
Examples:
  fila serve
  fila serve --config /etc/fila/fila.toml --check
  FILA_DATA_DIR=/var/lib/fila fila serve --print-config";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  fila completions bash > ~/.local/share/bash-completion/completions/fila
  fila completions fish > ~/.config/fish/completions/fila.fish";

/// A durable work queue that is fair to tenants
#[derive(Debug, Parser)]
#[command(name = "fila", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the broker
    #[command(after_help = SERVE_EXAMPLES)]
    Serve(ServeArgs),
    /// Exit with 0 if the broker on this machine is ready
    Health(HealthArgs),
    /// Create, change and look into queues
    #[command(subcommand)]
    Queue(Box<queue::Command>),
    /// Add messages to a queue
    Enqueue(enqueue::Args),
    /// Take messages off a queue: print each or run a command on it, and delete it
    Consume(consume::Args),
    /// Publish to, read and manage topics, and bind them to queues
    #[command(subcommand)]
    Topic(Box<topic::Command>),
    /// Follow, cancel and move single jobs
    #[command(subcommand)]
    Job(job::Command),
    /// Have a queue enqueue messages at set times
    #[command(subcommand)]
    Schedule(Box<schedule::Command>),
    /// Move dead letters back to their queue
    Redrive(redrive::Args),
    /// Look into a throttle
    #[command(subcommand)]
    Throttle(throttle::Command),
    /// Read and change the runtime store, which Lua hooks read with fila.get
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Make, list and revoke API keys
    #[command(subcommand)]
    Auth(auth::Command),
    /// Try out a Lua hook
    #[command(subcommand)]
    Script(script::Command),
    /// Look at the cluster, and add or remove nodes
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Copy every queue, topic and setting of a running broker into a file
    Backup(archive::Backup),
    /// Make an empty data directory hold what a backup has
    Restore(archive::Restore),
    /// Check a stopped broker's data directory, and rebuild it from all that is intact
    Repair(archive::Place),
    /// Measure enqueue, delivery and ack on a scratch queue
    Bench(bench::Args),
    /// Print a shell's completion script
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell
        shell: Shell,
    },
}

pub(crate) fn run() -> Result<()> {
    if consume::run_if_watchdog() {
        return Ok(());
    }
    // The connection's flags may stand anywhere on the line, so these inherit them as well.
    let matches = Cli::command()
        .mut_subcommand("serve", Connection::hide)
        .mut_subcommand("health", Connection::hide)
        .mut_subcommand("restore", Connection::hide)
        .mut_subcommand("repair", Connection::hide)
        .mut_subcommand("completions", Connection::hide)
        .get_matches();
    let Cli { command, connection } = Cli::from_arg_matches(&matches)?;
    let connection = &connection;
    match command {
        Command::Serve(_) if let Some(flag) = Connection::typed(&matches) => bail!(
            "--{flag} is for client commands; the broker takes keys such as server.listen_addr \
             (FILA_SERVER_LISTEN_ADDR), which `fila serve --print-config` lists"
        ),
        Command::Serve(args) => fila_server::run(args),
        Command::Health(_) if let Some(flag) = Connection::typed(&matches) => bail!(
            "--{flag} is for client commands; `fila health` asks this machine's http.listen_addr"
        ),
        Command::Health(args) => {
            let config = fila_server::Config::load(args.config.as_deref(), &Env::process())?.config;
            args.run(
                config.http_addr().context("http.listen_addr is off, so nothing can be asked")?,
            )
        }
        Command::Queue(command) => felix_fila_cli::run(command.run(connection)),
        Command::Enqueue(args) => felix_fila_cli::run(args.run(connection)),
        Command::Consume(args) => felix_fila_cli::run(args.run(connection)),
        Command::Topic(command) => felix_fila_cli::run(command.run(connection)),
        Command::Job(command) => felix_fila_cli::run(command.run(connection)),
        Command::Schedule(command) => felix_fila_cli::run(command.run(connection)),
        Command::Redrive(args) => felix_fila_cli::run(args.run(connection)),
        Command::Throttle(command) => felix_fila_cli::run(command.run(connection)),
        Command::Config(command) => felix_fila_cli::run(config::run(command, connection)),
        Command::Auth(command) => felix_fila_cli::run(command.run(connection)),
        Command::Script(command) => felix_fila_cli::run(command.run(connection)),
        Command::Cluster(command) => felix_fila_cli::run(command.run(connection)),
        Command::Backup(args) => felix_fila_cli::run(args.run(connection)),
        Command::Restore(args) => felix_fila_cli::run(args.run()),
        Command::Repair(place) => {
            felix_fila_cli::run(place.rebuild("repairing", fila_server::repair))
        }
        Command::Bench(args) => felix_fila_cli::run(args.run(connection)),
        Command::Completions { shell } => Ok(completions::<Cli>(shell)?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
