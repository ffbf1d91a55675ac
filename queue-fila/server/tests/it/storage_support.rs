//! What the storage tests share: numbered messages, and a look at the files.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use felix_fila::fila::{Client, QueueSettings};
use felix_fila_harness::{Broker, BrokerBuilder, PATIENCE};

use crate::sdk_support::{HOUR, QUEUE, connect, eventually, next};

pub(crate) const SEGMENT: u64 = 64 << 10;

pub(crate) fn default() -> BrokerBuilder {
    Broker::fila(env!("CARGO_BIN_EXE_fila"))
}

/// A broker that rolls, compacts and reads from disk after a few hundred messages.
pub(crate) fn small() -> BrokerBuilder {
    default().env("FILA_STORAGE_SEGMENT_SIZE", "64KiB").env("FILA_STORAGE_CACHE_SIZE", "32KiB")
}

pub(crate) async fn start(broker: BrokerBuilder) -> (Broker, Client) {
    let broker = broker.start();
    let client = client(&broker).await;
    let settings = QueueSettings::new().visibility_timeout(HOUR);
    client.admin().create_queue(QUEUE, settings).await.unwrap();
    (broker, client)
}

pub(crate) async fn client(broker: &Broker) -> Client {
    connect(broker.addr(), PATIENCE).await
}

/// 500 bytes that start with `<n>`.
pub(crate) fn payload(n: u64) -> String {
    format!("{:.<500}", format!("<{n}>"))
}

/// The number of a payload, which must be intact.
pub(crate) fn number(bytes: &[u8]) -> u64 {
    let text = str::from_utf8(bytes).unwrap();
    let n = text[1..].split_once('>').unwrap().0.parse().unwrap();
    assert_eq!(text, payload(n));
    n
}

/// Enqueues ten at a time.
pub(crate) async fn fill(client: &Client, numbers: Range<u64>) {
    for first in numbers.clone().step_by(10) {
        let payloads = (first..numbers.end.min(first + 10)).map(payload);
        for result in client.enqueue_batch(QUEUE, payloads).await {
            result.unwrap();
        }
    }
}

/// Takes the next `count` messages and acks them, but for those that `stay`, which it puts off.
pub(crate) async fn take(client: &Client, count: u64, stay: fn(u64) -> bool) {
    let mut consumer = client.consume(QUEUE).prefetch(200).limit(count).await.unwrap();
    let mut settling = Vec::new();
    for _ in 0..count {
        let delivery = next(&mut consumer).await;
        settling.push(match stay(number(delivery.payload())) {
            true => delivery.nack().delay(HOUR).error("not yet").send(),
            false => delivery.ack(),
        });
    }
    for one in settling {
        one.await.unwrap();
    }
}

/// The numbers of all messages in all queues, sorted.
pub(crate) async fn held(broker: &Broker) -> Vec<u64> {
    let (admin, mut numbers) = (client(broker).await.admin(), Vec::new());
    for queue in admin.list_queues().await.unwrap() {
        let messages = admin.peek(queue.name).count(1_000_000).await.unwrap();
        numbers.extend(messages.iter().map(|message| number(&message.payload)));
    }
    numbers.sort_unstable();
    numbers
}

pub(crate) async fn wait_for_compaction(broker: &Broker) {
    let dir = broker.setup().data_dir();
    // A cold file is written before its checkpoint, and the first segment goes after it.
    let done = || !named(&dir, ".cold").is_empty() && !dir.join("0000000002.log").exists();
    eventually(async || done().then_some(())).await;
}

pub(crate) fn stop(broker: &mut Broker) -> PathBuf {
    assert!(broker.terminate().success());
    broker.setup().data_dir()
}

/// The files in `dir` whose names end in `suffix`, sorted.
pub(crate) fn named(dir: &Path, suffix: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.to_str().unwrap().ends_with(suffix)).collect();
    paths.sort();
    paths
}

/// Every file under a directory, by its relative path.
pub(crate) type Files = BTreeMap<PathBuf, Vec<u8>>;

pub(crate) fn files(dir: &Path) -> Files {
    let mut all = Files::new();
    for path in named(dir, "") {
        let name = PathBuf::from(path.file_name().unwrap());
        match path.is_dir() {
            true => all.extend(files(&path).into_iter().map(|(at, bytes)| (name.join(at), bytes))),
            false => drop(all.insert(name, fs::read(&path).unwrap())),
        }
    }
    all
}

/// Makes `dir` hold just `files`.
pub(crate) fn replace(dir: &Path, files: &Files) {
    _ = fs::remove_dir_all(dir);
    for (name, bytes) in files {
        fs::create_dir_all(dir.join(name).parent().unwrap()).unwrap();
        fs::write(dir.join(name), bytes).unwrap();
    }
}

pub(crate) fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Where message `n` starts in a file.
pub(crate) fn find(bytes: &[u8], n: u64) -> Option<usize> {
    let start = format!("<{n}>...");
    bytes.windows(start.len()).position(|window| window == start.as_bytes())
}

/// The file of this kind that holds message `n`.
pub(crate) fn file_with(dir: &Path, suffix: &str, n: u64) -> Option<PathBuf> {
    named(dir, suffix).into_iter().find(|path| find(&fs::read(path).unwrap(), n).is_some())
}

/// Flips a bit in the payload of message `n`.
pub(crate) fn flip(path: &Path, n: u64) {
    edit(path, |bytes| {
        let at = find(bytes, n).unwrap();
        bytes[at + 100] ^= 4;
    });
}

/// Checks that the stopped broker refuses to start and changes nothing, and gives its error.
pub(crate) fn refusal(broker: &Broker) -> String {
    let dir = broker.setup().data_dir();
    let before = files(&dir);
    let error = another(broker).run().failure();
    assert!(files(&dir) == before, "a refused start changed the directory");
    error
}

/// `fila serve` on the same directory, and on ports of its own.
pub(crate) fn another(broker: &Broker) -> felix_fila_harness::Command {
    broker.setup().command().env("FILA_SERVER_LISTEN_ADDR", "127.0.0.1:0")
}
