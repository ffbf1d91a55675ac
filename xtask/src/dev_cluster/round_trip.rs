//! One real message through a broker, by way of its own command line.

use std::process::{Output, Stdio};

use anyhow::{Context, Result, ensure};
use felix_fila_harness::{Kind, PATIENCE};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use super::node::Node;

const PAYLOAD: &str = "hello";

/// Makes the round trip, and says what it was.
pub(super) async fn make(node: &Node) -> Result<&'static str> {
    // A name that a kept data directory cannot have.
    let name = format!("round-trip-{}", std::time::UNIX_EPOCH.elapsed()?.as_micros());
    let trip = async {
        if node.plan.kind == Kind::FELIX {
            anyhow::Ok((felix(node, &name).await?, "published and received"))
        } else {
            Ok((fila(node, &name).await?, "enqueued, consumed and acked"))
        }
    };
    let (received, what) = tokio::time::timeout(PATIENCE, trip).await??;
    ensure!(received.trim_end() == PAYLOAD, "sent {PAYLOAD:?} but received {received:?}");
    Ok(what)
}

async fn felix(node: &Node, stream: &str) -> Result<String> {
    let mut subscriber = client(node, &["sub", stream, "--count", "1"])?;
    let mut notes = BufReader::new(subscriber.stderr.take().expect("piped")).lines();
    let mut last = String::new();
    while last != "subscribed" {
        last = notes.next_line().await?.context(last)?;
    }
    finish(client(node, &["pub", stream, PAYLOAD])?).await?;
    finish(subscriber).await
}

async fn fila(node: &Node, queue: &str) -> Result<String> {
    finish(client(node, &["queue", "create", queue])?).await?;
    finish(client(node, &["enqueue", queue, PAYLOAD])?).await?;
    let received = finish(client(node, &["consume", queue, "--count", "1"])?).await?;
    finish(client(node, &["queue", "delete", queue])?).await?;
    Ok(received)
}

fn client(node: &Node, args: &[&str]) -> Result<Child> {
    let mut command = tokio::process::Command::new(&node.plan.program);
    command.args(args).envs(node.client_env()).kill_on_drop(true);
    Ok(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

async fn finish(client: Child) -> Result<String> {
    let Output { status, stdout, stderr } = client.wait_with_output().await?;
    ensure!(status.success(), "{} ({status})", String::from_utf8_lossy(&stderr).trim());
    Ok(String::from_utf8_lossy(&stdout).into())
}
