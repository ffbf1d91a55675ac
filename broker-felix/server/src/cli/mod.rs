//! The command line. Every command but `serve`, `health`, `auth` and `cert` uses only the public SDK.

mod auth;
mod bench;
mod cache;
mod config;
mod publish;
mod reply;
mod request;
mod serve;
mod stats;
mod subscribe;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand};
use felix_fila::felix::{Client, ClientConfig, ClusterClient, DEFAULT_ADDR, ReconnectPolicy};
use felix_fila_cli::{ConfigCommand, HealthArgs, ServeArgs, Shell};

const EXAMPLES: &str = "\
Examples:
  felix serve
  felix sub 'prices.*'
  felix pub prices.eur 1.08
  felix cache put session:7 alice --ttl 30m
  felix stats";

const SERVE_EXAMPLES: &str = "\
Examples:
  felix serve
  felix serve --config felix.yml --check
  FELIX_QUIC_BIND=127.0.0.1:5000 felix serve --print-config";

const PUB_EXAMPLES: &str = "\
Examples:
  felix pub prices.eur 1.08 -H source=ecb
  tail -f app.log | felix pub logs.app --no-ack";

const SUB_EXAMPLES: &str = "\
Examples:
  felix sub 'prices.*'
  felix sub 'logs.>' --from earliest --idle 2s --json
  felix sub 'clicks.>' --group counters";

const REQUEST_EXAMPLES: &str = "\
Examples:
  felix reply shout --group shouters -- tr a-z A-Z
  felix request shout hello";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  felix completions bash > ~/.local/share/bash-completion/completions/felix
  felix completions fish > ~/.config/fish/completions/felix.fish";

/// Felix fans live events out over QUIC, and tells each subscriber exactly what it missed.
#[derive(Parser)]
#[command(name = "felix", version, after_help = EXAMPLES)]
pub(crate) struct Cli {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the broker
    #[command(after_help = SERVE_EXAMPLES)]
    Serve(ServeArgs),
    /// Exit with 0 if the broker on this machine is ready
    Health(HealthArgs),
    /// Publish an event, or one for each line of stdin
    #[command(after_help = PUB_EXAMPLES)]
    Pub(publish::Pub),
    /// Print the events of a stream or a pattern
    #[command(after_help = SUB_EXAMPLES)]
    Sub(subscribe::Sub),
    /// Publish a request, and print its reply
    #[command(after_help = REQUEST_EXAMPLES)]
    Request(request::Request),
    /// Answer each request with the output of a command
    #[command(after_help = REQUEST_EXAMPLES)]
    Reply(reply::Reply),
    /// Use the cache
    #[command(subcommand)]
    Cache(cache::CacheCommand),
    /// Use the runtime store, which holds streams.<pattern>.queue_policy and .replay
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Show streams, subscribers, backlog and drops
    Stats(stats::Show),
    /// Make, list, change and revoke the API keys in the broker's key file, or sign a token
    Auth(auth::Auth),
    /// Print this machine's development certificate, for other machines to trust
    Cert {
        /// Take state_dir from this configuration file instead of looking for one
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Measure a running broker
    Bench(bench::Bench),
    /// Print a script that completes this command line
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell to write it for
        shell: Shell,
    },
}

/// The broker that client commands talk to.
#[derive(Args)]
#[command(next_help_heading = "Client options")]
struct Target {
    /// The broker's HOST:PORT, or several with commas between [default: localhost:5000]
    #[arg(long, global = true, env = "FELIX_ADDR", hide_env_values = true)]
    addr: Option<String>,
    /// Trust the certificates in this PEM file, instead of the local development one [env: FELIX_CA]
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The secret of an API key; other users of this machine can see a flag [env: FELIX_API_KEY]
    #[arg(long, global = true, value_name = "SECRET")]
    api_key: Option<String>,
    /// Read the secret from this file [env: FELIX_API_KEY_FILE]
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "api_key")]
    api_key_file: Option<PathBuf>,
    /// Present the certificate in this PEM file [env: FELIX_CERT]
    #[arg(long, global = true, value_name = "FILE", requires = "cert_key")]
    cert: Option<PathBuf>,
    /// The PEM private key of that certificate [env: FELIX_CERT_KEY]
    #[arg(long, global = true, value_name = "FILE", requires = "cert")]
    cert_key: Option<PathBuf>,
}

impl Cli {
    pub(crate) fn run(self) -> Result<()> {
        let target = &self.target;
        match self.command {
            Command::Serve(args) => serve::serve(&args),
            Command::Health(args) => {
                ensure!(
                    target.addr == std::env::var("FELIX_ADDR").ok(),
                    "--addr is for client commands; `felix health` asks this machine's metrics_bind"
                );
                serve::health(&args)
            }
            Command::Pub(args) => target.with(async |client| args.run(client).await),
            Command::Sub(args) => target.with(async |client| args.run(client).await),
            Command::Request(args) => target.with(async |client| args.run(client).await),
            Command::Reply(args) => target.with(async |client| args.run(client).await),
            Command::Cache(command) => target.with(async |client| command.run(client).await),
            Command::Config(command) => {
                target.with(async |client| config::run(command, client).await)
            }
            Command::Stats(args) => target.with(async |client| args.run(client).await),
            Command::Auth(args) => args.run(),
            Command::Cert { config } => serve::cert(config.as_deref()),
            Command::Bench(args) => {
                // A warning that the kernel limits socket buffers explains a poor figure.
                felix_fila_telemetry::init_logs();
                target.with(async |client| args.run(client).await)
            }
            Command::Completions { shell } => Ok(felix_fila_cli::completions::<Self>(shell)?),
        }
    }
}

impl Target {
    /// The flags, over the environment.
    fn config(&self) -> Result<ClientConfig> {
        let mut config = ClientConfig::from_env()?;
        if let Some(ca) = &self.ca {
            config = config.ca_file(ca);
        }
        if let Some(secret) = &self.api_key {
            config = config.api_key(secret);
        }
        if let Some(file) = &self.api_key_file {
            config = config.api_key_file(file);
        }
        if let (Some(cert), Some(key)) = (&self.cert, &self.cert_key) {
            config = config.client_cert(cert, key);
        }
        Ok(config)
    }

    /// Runs `command` with a client, and tells the broker when it is done.
    fn with(&self, command: impl AsyncFnOnce(&Client) -> Result<()>) -> Result<()> {
        felix_fila_cli::run(async {
            let config = self.config()?;
            let addr = self.addr.as_deref().filter(|addr| !addr.trim().is_empty());
            let seeds = [addr.unwrap_or(DEFAULT_ADDR)];
            let client = ClusterClient::connect(seeds, config, ReconnectPolicy::default()).await?;
            let outcome = command(&client).await;
            client.close().await;
            outcome
        })
    }
}
