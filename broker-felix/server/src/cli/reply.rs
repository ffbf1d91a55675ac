//! `felix reply`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use felix_fila::felix::{Client, Event, Received};
use felix_fila_cli::{json, note, parse_duration};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::request::FAILURE;
use super::subscribe::describe;

/// The most output that makes a reply. A command that prints more has failed.
const OUTPUT_BYTES: u64 = 2 << 20;

#[derive(Debug, clap::Args)]
pub(super) struct Reply {
    /// A stream, or a pattern in which * is one part and a final > is the rest (quote it)
    pattern: String,
    /// Share the requests with the others that name this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Exit after this many requests
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// How many commands run at a time
    #[arg(long, value_name = "N", default_value = "1")]
    concurrency: NonZeroUsize,
    /// Kill a command that runs for longer
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_duration)]
    max_run_time: Duration,
    /// It gets a request on stdin, with FELIX_STREAM and FELIX_HEADERS set, and prints the reply
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Reply {
    /// The first signal has it answer what is on its way, and the second ends it.
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let subscribe = client.subscribe(&self.pattern);
        let mut requests = self.group.iter().fold(subscribe, |it, group| it.group(group)).await?;
        let mut signal = pin!(felix_fila_cli::shutdown_signal()?);
        note("subscribed");
        let (mut running, mut left) = (FuturesUnordered::new(), self.count.unwrap_or(u64::MAX));
        let mut is_draining = false;
        while left > 0 || !running.is_empty() {
            tokio::select! {
                Some(answered) = running.next() => answered?,
                () = &mut signal => {
                    ensure!(!std::mem::replace(&mut is_draining, true), "interrupted with requests unanswered");
                    signal.set(felix_fila_cli::shutdown_signal()?);
                    requests.drain();
                }
                received = requests.next(), if left > 0 && running.len() < self.concurrency.get() => {
                    match received.transpose()? {
                        Some(Received::Event(request)) if request.reply_to().is_some() => {
                            running.push(self.answer(client, request));
                            left -= 1;
                        }
                        Some(Received::Event(_)) => note("passed over an event that asks for no reply"),
                        Some(Received::Gap(gap)) => note(describe(&gap, &self.pattern)),
                        None => left = 0,
                    }
                }
            }
        }
        Ok(())
    }

    /// Fails only if the command cannot be started. A reply that is refused ends nothing else.
    async fn answer(&self, client: &Client, request: Event) -> Result<()> {
        let mut command = Command::new(&self.command[0]);
        command
            .args(&self.command[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        command.env("FELIX_STREAM", request.stream());
        // As JSON they may be longer than a variable can be.
        let headers = json::object(request.headers().iter()).to_string();
        command.envs((headers.len() < 100 << 10).then_some(("FELIX_HEADERS", headers)));
        let child = command.spawn().with_context(|| format!("cannot run {:?}", self.command[0]))?;
        let output = timeout(self.max_run_time, output(child, request.payload())).await;
        let reply = match output.context("the command ran for longer than --max-run-time").flatten()
        {
            Ok(output) => client.reply(&request, output),
            Err(why) => {
                note(&why);
                client
                    .reply(&request, "")
                    .header(FAILURE[0], why.to_string())
                    .header(FAILURE[1], "500")
            }
        };
        reply.await.err().into_iter().for_each(note);
        Ok(())
    }
}

async fn output(mut child: Child, input: &[u8]) -> Result<Vec<u8>> {
    let (mut stdin, stdout) =
        child.stdin.take().zip(child.stdout.take()).context("the command has no pipes")?;
    let (mut stdout, mut output) = (stdout.take(OUTPUT_BYTES + 1), Vec::new());
    // A command need not read its input.
    let feed = async move { stdin.write_all(input).await.or(Ok(())) };
    let collect = async {
        let len = stdout.read_to_end(&mut output).await? as u64;
        ensure!(len <= OUTPUT_BYTES, "the command printed more than {OUTPUT_BYTES} bytes");
        Ok(())
    };
    tokio::try_join!(feed, collect)?;
    let status = child.wait().await?;
    ensure!(status.success(), "the command ended with {status}");
    Ok(output)
}
