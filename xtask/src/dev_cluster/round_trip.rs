//! One real message through each broker, by way of its own command line.

use anyhow::{Context, Result, ensure};
use felix_fila_cli::note;
use felix_fila_harness::PATIENCE;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::clients::{Clients, finish};

const PAYLOAD: &str = "hello";

pub(super) async fn make(fila: &Clients, felix: &Clients) -> Result<()> {
    // A name that a kept data directory cannot have.
    let name = format!("round-trip-{}", std::time::UNIX_EPOCH.elapsed()?.as_micros());
    check(PAYLOAD, through_fila(fila, &name)).await.context("fila's round trip")?;
    note("fila: round trip ok (enqueued, consumed and acked)");
    check(PAYLOAD, through_felix(felix, &name, PAYLOAD)).await.context("felix's round trip")?;
    note("felix: round trip ok (published and received)");
    Ok(())
}

/// Fails unless `trip` soon gives what was `sent`.
pub(super) async fn check(sent: &str, trip: impl Future<Output = Result<String>>) -> Result<()> {
    let received = tokio::time::timeout(PATIENCE, trip).await??;
    ensure!(received.trim_end() == sent, "sent {sent:?} but received {received:?}");
    Ok(())
}

/// Publishes to `stream`, and gives what a subscriber got.
pub(super) async fn through_felix(felix: &Clients, stream: &str, payload: &str) -> Result<String> {
    let mut subscriber = felix.command(&format!("sub {stream} --count 1")).spawn()?;
    let mut notes = BufReader::new(subscriber.stderr.take().expect("piped")).lines();
    let mut last = String::new();
    while last != "subscribed" {
        last = notes.next_line().await?.context(last)?;
    }
    felix.run(&format!("pub {stream} {payload}")).await?;
    finish(subscriber).await
}

async fn through_fila(fila: &Clients, queue: &str) -> Result<String> {
    fila.run(&format!("queue create {queue}")).await?;
    fila.run(&format!("enqueue {queue} {PAYLOAD}")).await?;
    let received = fila.run(&format!("consume {queue} --count 1")).await?;
    fila.run(&format!("queue delete {queue}")).await?;
    Ok(received)
}
