//! What Fila's HTTP clients cost it: polls that wait, and messages that pass through SQS.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use felix_fila::fila::QueueSettings;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::node::{Node, QUEUE, plain};
use super::{Figure, figure};
use crate::clients::{Reader, Writer, connect};
use crate::systems::Site;

/// The memory of each poll that waits on a connection of its own, through either API.
pub(super) async fn long_polls(site: &Site) -> Result<Vec<Figure>> {
    const COUNT: u64 = 2000;
    let mut figures = Vec::new();
    for (api, is_sqs) in [("SQS", true), ("JSON", false)] {
        let node = Node::start(site, 100, QueueSettings::new()).await?;
        let (before, mut polls) = (node.memory().await, Vec::new());
        for _ in 0..COUNT {
            let mut poll = Connection::open(&node).await.context("is `ulimit -n` too low?")?;
            match is_sqs {
                true => poll.send_sqs("ReceiveMessage", json!({ "WaitTimeSeconds": 20 })).await?,
                false => {
                    let path = format!("/v1/queues/{QUEUE}/lease");
                    poll.send(&path, "", &json!({ "wait_ms": 20_000 })).await?;
                }
            }
            polls.push(poll);
        }
        let deadline = Instant::now() + Duration::from_secs(10);
        while node.broker.metric("fila_queue_consumers") != Some(COUNT as f64) {
            ensure!(Instant::now() < deadline, "not all the polls are waiting");
            sleep(Duration::from_millis(50)).await;
        }
        let each = (node.memory().await - before) / COUNT as f64 / 1024.0;
        node.fill(COUNT, plain).await?;
        for mut poll in polls {
            let answer = poll.answer().await?;
            let messages = &answer[if is_sqs { "Messages" } else { "messages" }];
            ensure!(messages[0].is_object(), "a poll ended with {answer}");
        }
        figures.push(figure(format!("memory for each, {api}"), each, "KiB").at_most(20.0));
    }
    Ok(figures)
}

/// The server's processor time for a message that is sent, received and deleted in a request each.
pub(super) async fn sqs_cost(site: &Site) -> Result<Vec<Figure>> {
    let node = Node::start(site, 0, QueueSettings::new()).await?;
    let cost = async |clients: usize, count: usize| {
        let cpu = node.cpu();
        try_join_all((0..clients).map(|_| pass_through(&node, count / clients))).await?;
        anyhow::Ok((node.cpu() - cpu) * 1e6 / count as f64)
    };
    // It fills the cache, and the first segments.
    cost(64, 64_000).await?;
    let figures = vec![
        figure("processor time, 64 clients", cost(64, 64_000).await?, "µs").at_most(100.0),
        figure("processor time, 8 clients", cost(8, 16_000).await?, "µs"),
        figure("processor time, one client", cost(1, 3000).await?, "µs"),
    ];
    node.expect(0).await?;
    Ok(figures)
}

/// Sends, receives and deletes `count` messages of 1 KiB, one request at a time.
async fn pass_through(node: &Node, count: usize) -> Result<()> {
    let (mut connection, body) = (Connection::open(node).await?, "0123456789abcdef".repeat(64));
    for _ in 0..count {
        connection.call_sqs("SendMessage", json!({ "MessageBody": body })).await?;
        let received = connection.call_sqs("ReceiveMessage", json!({ "WaitTimeSeconds": 20 }));
        let message = &received.await?["Messages"][0];
        ensure!(message["Body"] == *body, "received {message}");
        let receipt = json!({ "ReceiptHandle": message["ReceiptHandle"] });
        connection.call_sqs("DeleteMessage", receipt).await?;
    }
    Ok(())
}

/// An HTTP/1.1 connection that stays open, for one request at a time.
struct Connection {
    addr: SocketAddr,
    writer: Writer,
    reader: Reader,
}

impl Connection {
    async fn open(node: &Node) -> Result<Self> {
        let addr = node.broker.listener("http.listen_addr").context("no HTTP listener")?;
        let (writer, reader) = connect(addr, None).await?;
        Ok(Self { addr, writer, reader })
    }

    /// Each of `headers` has its line ending.
    async fn send(&mut self, path: &str, headers: &str, body: &Value) -> Result<()> {
        let (addr, body) = (self.addr, body.to_string());
        let head = format!("Host: {addr}\r\n{headers}Content-Length: {}", body.len());
        self.writer.put(format!("POST {path} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes());
        self.writer.flush().await
    }

    /// With headers like those of an AWS SDK. Auth is off by default, so the signature is not checked.
    async fn send_sqs(&mut self, operation: &str, mut input: Value) -> Result<()> {
        input["QueueUrl"] = format!("http://{}/000000000000/{QUEUE}", self.addr).into();
        let headers = format!(
            "Accept-Encoding: identity\r\n\
             X-Amz-Target: AmazonSQS.{operation}\r\n\
             Content-Type: application/x-amz-json-1.0\r\n\
             x-amzn-query-mode: true\r\n\
             User-Agent: xtask-bench\r\n\
             X-Amz-Date: 20260101T000000Z\r\n\
             Authorization: AWS4-HMAC-SHA256 Credential=bench/20260101/us-east-1/sqs/aws4_request, \
             SignedHeaders=content-type;host;x-amz-date;x-amz-target, Signature={:064}\r\n\
             amz-sdk-invocation-id: 00000000-0000-4000-8000-000000000000\r\n\
             amz-sdk-request: attempt=1\r\n",
            0
        );
        self.send("/", &headers, &input).await
    }

    async fn call_sqs(&mut self, operation: &str, input: Value) -> Result<Value> {
        self.send_sqs(operation, input).await?;
        self.answer().await
    }

    /// The body of the next answer, which must be a success of a known length.
    async fn answer(&mut self) -> Result<Value> {
        let (is_ok, mut length) = (self.reader.line().await?.starts_with(b"HTTP/1.1 200"), None);
        while let Some((name, value)) = str::from_utf8(self.reader.line().await?)?.split_once(':') {
            if name.eq_ignore_ascii_case("content-length") {
                length = Some(value.trim().parse()?);
            }
        }
        let body = self.reader.take(length.context("an answer has no length")?).await?;
        ensure!(is_ok, "a request failed: {}", String::from_utf8_lossy(body));
        Ok(serde_json::from_slice(body)?)
    }
}
