//! Workers and subscribers in Python, from `xtask/bench/python`. Each is one process, fed from here.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStdout, Command};

use super::{Server, Site, Tasks, confirm, felix, fila, nats};
use crate::clients::{connect, resp};
use crate::flow::Flow;
use crate::workload::Job;

/// For how long the Python SDK's `enqueue` has an outcome kept.
const KEEP_RESULT: Duration = Duration::from_secs(600);

/// A program of the environment that `cargo xtask bench` makes.
pub(super) fn find(program: &str) -> Result<PathBuf> {
    let path = Site::new()?.dir().with_file_name("python/release/bin").join(program);
    ensure!(path.is_file(), "{} is missing; `cargo xtask bench` makes it", path.display());
    Ok(path)
}

pub(super) async fn felix_subscriber(
    server: &Server,
    flow: Arc<Flow>,
    tasks: &mut Tasks,
) -> Result<()> {
    subscribe("felix", server, &flow, tasks).await?;
    felix::publish(server, flow, tasks).await
}

pub(super) async fn nats_subscriber(
    server: &Server,
    flow: Arc<Flow>,
    tasks: &mut Tasks,
) -> Result<()> {
    subscribe("nats", server, &flow, tasks).await?;
    nats::publish(server, flow, tasks).await
}

async fn subscribe(
    system: &str,
    server: &Server,
    flow: &Arc<Flow>,
    tasks: &mut Tasks,
) -> Result<()> {
    let filler: String = flow.payloads.filler().iter().map(|byte| format!("{byte:02x}")).collect();
    let mut python = command("python", flow)?;
    python.args(["subscriber.py", system, &server.addr.to_string()]).env("BENCH_FILLER", filler);
    let mut client = Client::start(python.arg(server.ca.clone().unwrap_or_default()))?;
    client.batch().await?;
    client.follow(flow.clone(), tasks);
    Ok(())
}

pub(super) async fn fila_worker(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let (producer, sent) = (fila::connect(server.addr).await?, confirm(tasks, |_| Ok(())));
    let sender = flow.clone();
    tasks.spawn(async move {
        loop {
            for _ in sender.take(sender.workload.window).await {
                let _ = sent.send(producer.enqueue("jobs-0", "").keep_result(KEEP_RESULT).send());
            }
        }
    });
    let mut worker = command("felix-fila", &flow)?;
    worker.args(["worker", "fila_tasks:app", "--log-level=error"]);
    work(worker.env("FILA_ADDR", server.addr.to_string()), flow, tasks).await
}

pub(super) async fn celery_worker(
    server: &Server,
    flow: Arc<Flow>,
    tasks: &mut Tasks,
) -> Result<()> {
    let (mut requests, mut replies) = connect(server.addr, None).await?;
    let sender = flow.clone();
    tasks.spawn(async move {
        loop {
            let numbers = sender.take(sender.workload.window).await;
            let messages: Vec<_> = numbers.map(celery_message).collect();
            let words = ["LPUSH", "celery"].into_iter().chain(messages.iter().map(String::as_str));
            resp::put(&mut requests.queued, &words.map(str::as_bytes).collect::<Vec<_>>());
            requests.flush().await?;
            resp::integer(&mut replies).await?;
        }
    });
    let mut worker = command("celery", &flow)?;
    worker.args(
        "--quiet --app=celery_tasks worker --pool=solo --concurrency=1 --loglevel=error".split(' '),
    );
    worker.args(["--without-gossip", "--without-mingle", "--without-heartbeat"]);
    // It would warn of running as root.
    worker.env("C_FORCE_ROOT", "1").env("PYTHONWARNINGS", "ignore");
    work(worker.env("BENCH_BROKER", format!("redis://{}", server.addr)), flow, tasks).await
}

/// A call with no arguments, in the least that version 2 of Celery's protocol takes.
fn celery_message(number: u64) -> String {
    let id = number.to_string();
    let message = json!({
        "body": BASE64_STANDARD.encode("[[], {}, {}]"),
        "content-encoding": "utf-8",
        "content-type": "application/json",
        "headers": { "lang": "py", "task": "empty", "id": id },
        "properties": {
            "correlation_id": id,
            "delivery_tag": id,
            "body_encoding": "base64",
            "delivery_info": { "exchange": "", "routing_key": "celery" },
        },
    });
    message.to_string()
}

/// Starts a worker, and waits until it has run its first jobs.
async fn work(worker: &mut Command, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    if let Job::Tasks { concurrency, threads } = flow.workload.job {
        worker.env("BENCH_CONCURRENCY", concurrency.to_string());
        worker.env("BENCH_THREADS", threads.to_string());
    }
    let mut client = Client::start(worker)?;
    client.batch().await?;
    flow.answered_batch();
    client.follow(flow, tasks);
    Ok(())
}

fn command(program: &str, flow: &Flow) -> Result<Command> {
    let mut command = Command::new(find(program)?);
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("python"));
    command.env("BENCH_BATCH", flow.workload.batch.to_string()).env("PYTHONDONTWRITEBYTECODE", "1");
    Ok(command)
}

/// A process that writes a byte for each batch that it has finished.
struct Client {
    _process: Child,
    reports: ChildStdout,
}

impl Client {
    fn start(command: &mut Command) -> Result<Self> {
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        Ok(Self { reports: process.stdout.take().context("no stdout")?, _process: process })
    }

    async fn batch(&mut self) -> Result<()> {
        let byte = self.reports.read_u8().await.context("the Python client ended")?;
        ensure!(byte == b'\n', "the Python client printed something");
        Ok(())
    }

    fn follow(mut self, flow: Arc<Flow>, tasks: &mut Tasks) {
        tasks.spawn(async move {
            loop {
                self.batch().await?;
                flow.answered_batch();
            }
        });
    }
}
