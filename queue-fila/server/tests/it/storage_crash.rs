//! Kills, growth, a full disk, and directories that are not the broker's to use.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use felix_fila::fila::{Client, EnqueueError};
use felix_fila_harness::{Command, Process};

use crate::sdk_support::{QUEUE, eventually, next, patiently};
use crate::storage_support::*;

/// What a client has sent, and what of it the broker confirmed.
#[derive(Default)]
pub(crate) struct Ledger {
    sent: u64,
    pub(crate) enqueued: BTreeSet<u64>,
    pub(crate) acking: BTreeSet<u64>,
    pub(crate) acked: BTreeSet<u64>,
}

/// Enqueues and acks for ever. One message in seven stays, so that compaction has work.
pub(crate) async fn traffic(client: &Client, ledger: &RefCell<Ledger>) {
    let produce = async {
        loop {
            let first = ledger.borrow().sent;
            ledger.borrow_mut().sent += 50;
            let results = client.enqueue_batch(QUEUE, (first..first + 50).map(payload)).await;
            assert!(results.iter().all(Result::is_ok), "{results:?}");
            ledger.borrow_mut().enqueued.extend(first..first + 50);
        }
    };
    let consume = async {
        let mut consumer = client.consume(QUEUE).prefetch(200).await.unwrap();
        loop {
            let (mut acks, mut nacks) = (Vec::new(), Vec::new());
            for _ in 0..100 {
                let delivery = next(&mut consumer).await;
                let n = number(delivery.payload());
                assert!(!ledger.borrow().acked.contains(&n), "{n} came back after its ack");
                if n.is_multiple_of(7) {
                    nacks.push(delivery.nack().delay(crate::sdk_support::HOUR).send());
                } else {
                    ledger.borrow_mut().acking.insert(n);
                    acks.push((n, delivery.ack()));
                }
            }
            for (n, ack) in acks {
                ack.await.unwrap();
                ledger.borrow_mut().acked.insert(n);
            }
        }
    };
    tokio::join!(produce, consume);
}

#[tokio::test]
async fn kills_during_checkpoints_lose_nothing_confirmed_and_undo_no_ack() {
    let (mut broker, _) = start(small()).await;
    let (dir, ledger) = (broker.setup().data_dir(), RefCell::<Ledger>::default());
    for round in 0..8 {
        let (client, acked) = (client(&broker).await, ledger.borrow().acked.len());
        let moment = async {
            eventually(async || (ledger.borrow().acked.len() > acked + 500).then_some(())).await;
            // Every other kill aims at a checkpoint that is being written or has just landed.
            let checkpoint = || std::fs::read(dir.join("checkpoint.a")).unwrap();
            let before = checkpoint();
            while round % 2 == 0 && named(&dir, "a.tmp").is_empty() && checkpoint() == before {
                tokio::task::yield_now().await;
            }
            broker.kill();
        };
        tokio::select! {
            () = traffic(&client, &ledger) => {}
            () = patiently(moment) => {}
        }
        drop(client);
        broker.restart();

        let held = held(&broker).await;
        assert!(held.is_sorted_by(|a, b| a < b), "a message was doubled");
        let Ledger { enqueued, acking, acked, .. } = &*ledger.borrow();
        let is_held = |n: &&u64| held.binary_search(n).is_ok();
        assert_eq!(enqueued.difference(acking).find(|n| !is_held(n)), None, "lost");
        assert_eq!(acked.iter().find(is_held), None, "back after its ack");
    }
    assert!(!named(&dir, ".cold").is_empty(), "nothing was compacted");
}

#[tokio::test]
async fn disk_use_follows_live_data_when_a_few_messages_stay() {
    let (mut broker, client) = start(small()).await;
    // 4 MB pass through, and every segment keeps a message.
    for first in (0..8000).step_by(1000) {
        tokio::join!(fill(&client, first..first + 1000), take(&client, 1000, |n| n % 100 == 0));
    }
    let dir = broker.setup().data_dir();
    let size = |path: &std::path::PathBuf| path.metadata().map_or(0, |file| file.len());
    let used = || named(&dir, "").iter().map(size).sum::<u64>();
    eventually(async || (used() < 2 * 80 * 500 + 16 * SEGMENT).then_some(())).await;
    broker.restart();
    assert_eq!(held(&broker).await, (0..8000).step_by(100).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_directory_in_use_is_refused_untouched() {
    let (mut broker, client) = start(default()).await;
    fill(&client, 0..10).await;
    broker.client(["backup", "file"]).run().success();
    // Stopped, it holds its lock and writes nothing.
    broker.signal(felix_fila_harness::Signal::STOP);
    let state = || std::fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
    felix_fila_harness::wait_until("it has stopped", || state().contains("(stopped)"));
    let before = files(&broker.setup().data_dir());
    for command in [another(&broker), broker.client(["repair"]), broker.client(["restore", "file"])]
    {
        assert!(command.run().failure().contains("in use by another process"));
    }
    assert!(files(&broker.setup().data_dir()) == before);
    broker.signal(felix_fila_harness::Signal::CONT);
    assert_eq!(held(&broker).await.len(), 10);
}

#[tokio::test]
async fn newer_data_is_refused_untouched() {
    let (mut broker, _) = start(default()).await;
    let dir = stop(&mut broker);
    edit(&dir.join("fila.format"), |bytes| {
        *bytes = str::from_utf8(bytes).unwrap().replace("format 2", "format 3").into();
    });
    assert!(refusal(&broker).contains("has format 3"));
    let before = files(&dir);
    assert!(broker.client(["repair"]).run().failure().contains("has format 3"));
    assert!(files(&dir) == before);
}

/// A process that holds a 16 MiB filesystem on `dir`, in a mount namespace of its own.
fn small_filesystem(dir: &Path) -> Option<Process> {
    let script = r#"mount -t tmpfs -o size=16m none "$0" && echo mounted && read _"#;
    let unshare = Command::new("unshare").args(["-Urm", "sh", "-c", script]).args([dir]);
    let mut holder = unshare.try_spawn().ok()?;
    felix_fila_harness::wait_for("the mount", || match holder.exit_status() {
        Some(_) => Some(None),
        None => holder.stdout().contains("mounted").then_some(Some(())),
    })?;
    Some(holder)
}

#[tokio::test]
async fn a_full_disk_refuses_enqueues_until_it_is_drained() {
    let place = tempfile::tempdir().unwrap();
    let Some(holder) = small_filesystem(place.path()) else {
        // Not `eprintln`, which a passing test hides.
        let note = "SKIPPED the full-disk test: `unshare -Urm` cannot mount a tmpfs here";
        return writeln!(std::io::stderr(), "{note}").unwrap();
    };
    let dir = format!("/proc/{}/root{}/data", holder.pid(), place.path().display());
    let (mut broker, client) = start(default().env("FILA_DATA_DIR", dir)).await;
    for round in 0..3 {
        let (mut count, mut refusal) = (0, None);
        while refusal.is_none() {
            for result in client.enqueue_batch(QUEUE, (0..200).map(payload)).await {
                result.map_or_else(|error| refusal = Some(error), |_| count += 1);
            }
        }
        let Some(EnqueueError::DiskFull(why)) = refusal else { panic!("{refusal:?}") };
        // Messages fill over two thirds of the disk, whatever was deleted just before them.
        assert!(why.contains("disk is nearly full") && count > 22_500, "{why}, after {count}");
        assert_eq!(broker.get("/ready").0, 200);
        match round {
            0 => take(&client, count, |_| false).await,
            1 => assert_eq!(client.admin().purge(QUEUE).await.unwrap(), count),
            _ => {
                broker.restart();
                take(&client, count, |_| false).await;
            }
        }
        // The space is back for the very next enqueue.
        client.enqueue(QUEUE, vec![0; 4 << 20]).await.unwrap();
        assert_eq!(client.admin().purge(QUEUE).await.unwrap(), 1);
    }
}
