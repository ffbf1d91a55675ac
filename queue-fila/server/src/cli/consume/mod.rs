//! `fila consume`.

mod command;
mod environment;
mod print;
mod process_group;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, ensure};
use felix_fila::fila::Throttle;
use felix_fila_cli::{parse_duration, shutdown_signal};
use tokio_util::sync::CancellationToken;

pub(crate) use self::process_group::run_if_watchdog;
use super::{Connection, show, throttle};

const EXAMPLES: &str = "\
Prints one payload per line and acks what it has printed, which deletes it from the queue. To look
without deleting, use `fila queue peek`.

With a COMMAND, runs it once per message with the payload as its stdin: exit status 0 acks, any
other nacks. FILA_MESSAGE_ID, FILA_ATTEMPT and FILA_FAIRNESS_KEY are set, FILA_HEADERS has the
headers as JSON, and each is also in a variable such as FILA_HEADER_CONTENT_TYPE. SIGINT and SIGTERM
let running commands finish. A command's whole process group is ended if it fails, its time is up,
its job is cancelled, its lease is lost or this process is killed.

Examples:
  fila consume emails --count 10 --json   # prints ten messages, and deletes them
  fila consume emails --prefetch 8 --throttle smtp=100/1s -- ./send-email   # deletes each one sent";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The queue
    queue: String,
    /// Exit after this many messages, and lease no more than that
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Exit after this long without a message
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle: Option<Duration>,
    /// How many messages to hold at once, and so how many commands run at once [default: 256, or
    /// 1 with a COMMAND]
    #[arg(long, value_name = "N")]
    prefetch: Option<u32>,
    /// The length of each lease [default: the queue's visibility timeout]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lease: Option<Duration>,
    /// Declare a rate limit; may be repeated. Further N/WINDOW, by=attribute:NAME and skip-missing
    /// may follow, after commas
    #[arg(long = "throttle", value_name = throttle::SYNTAX, value_parser = throttle::parse)]
    throttles: Vec<Throttle>,
    /// Print one JSON object per message
    #[arg(long, conflicts_with = "command")]
    json: bool,
    /// Nack what was printed instead of acking it
    #[arg(long, conflicts_with = "command")]
    nack: bool,
    /// End a command after this long, with SIGTERM and 2 s later SIGKILL, and nack [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "command")]
    max_run_time: Option<Duration>,
    /// Make the command's stdout the job's result, of at most 1 MiB
    #[arg(long, requires = "command")]
    result: bool,
    /// The command to run on each message
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Args {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        // The SDK warns there when it loses the broker, which would otherwise look like no messages.
        felix_fila_telemetry::init_logs();
        let client = connection.client().await?;
        let (signal, stop) = (shutdown_signal()?, CancellationToken::new());
        let stopper = stop.clone();
        tokio::spawn(async move {
            signal.await;
            stopper.cancel();
        });
        let unconfirmed = match self.command.is_empty() {
            true => print::run(self, &client, &stop).await?,
            false => command::run(self, &client, &stop).await?,
        };
        ensure!(
            unconfirmed == 0,
            "the broker did not confirm the outcome of {}, which may be delivered again",
            show::messages(unconfirmed)
        );
        Ok(())
    }
}
