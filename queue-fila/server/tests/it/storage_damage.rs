//! Damaged files: what the broker does with them, and what `fila repair` saves.

use std::fs;
use std::path::{Path, PathBuf};

use felix_fila_harness::{Broker, metric};

use crate::sdk_support::{QUEUE, eventually};
use crate::storage_support::*;

const FIRST: &str = "0000000002.log";

/// A stopped broker with messages 50 to 199 and no checkpoint of them, and its one segment.
async fn recent() -> (Broker, PathBuf) {
    let (mut broker, client) = start(default()).await;
    fill(&client, 0..100).await;
    take(&client, 50, |_| false).await;
    fill(&client, 100..200).await;
    let segment = stop(&mut broker).join(FIRST);
    (broker, segment)
}

/// A stopped broker with some messages compacted and later ones in full segments.
async fn compacted() -> (Broker, PathBuf, Vec<u64>) {
    let (mut broker, client) = start(small()).await;
    client.admin().set_config("region", "eu").await.unwrap();
    fill(&client, 0..2000).await;
    take(&client, 2000, |n| n % 20 == 0).await;
    fill(&client, 2000..3000).await;
    wait_for_compaction(&broker).await;
    let dir = stop(&mut broker);
    (broker, dir, (0..2000).step_by(20).chain(2000..3000).collect())
}

/// Damages the batch of message `n` outside its messages: the length of that one's blob.
fn flip_command(path: &Path, n: u64) {
    edit(path, |bytes| {
        let at = find(bytes, n).unwrap();
        bytes[at - 7] ^= 1;
    });
}

/// Consumes `count` messages, and requires `id` to have become a dead letter that says why.
async fn consume_around(broker: &Broker, count: u64, id: &str) {
    let client = client(broker).await;
    take(&client, count, |_| false).await;
    let _consumer = client.consume(QUEUE).await.unwrap();
    let dead = eventually(async || client.admin().peek("jobs.dlq").await.unwrap().pop()).await;
    assert_eq!((dead.id.to_string(), dead.payload.len()), (id.to_owned(), 0));
    assert_eq!(dead.headers.get("fila:damaged"), Some("true"));
    assert_eq!(metric(&broker.get("/metrics").1, "fila_storage_messages_lost_total"), Some(1.0));
}

fn assert_names(error: &str, file: &Path) {
    let name = file.file_name().unwrap().to_str().unwrap();
    assert!(error.contains(name) && error.contains("fila repair"), "{error}");
}

/// Repairs, checks that the originals are kept, and starts the broker. Gives the report.
fn repair(broker: &mut Broker) -> String {
    let dir = broker.setup().data_dir();
    let before = files(&dir);
    let report = broker.client(["repair"]).run().success();
    assert!(files(&dir.join("originals-1")) == before, "{report}");
    broker.restart();
    report
}

#[tokio::test]
async fn a_torn_write_is_trimmed_and_logged() {
    let (mut broker, client) = start(default()).await;
    fill(&client, 0..100).await;
    let dir = broker.setup().data_dir();
    let evidence = ["fila.marker", "0000000002.headers"].map(|name| dir.join(name));
    let before = evidence.each_ref().map(|path| fs::read(path).unwrap());
    fill(&client, 100..101).await;
    broker.kill();
    // As if the power had gone before the last write was whole.
    evidence.iter().zip(before).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    edit(&dir.join(FIRST), |bytes| {
        let at = find(bytes, 100).unwrap();
        bytes[at + 250..].fill(0);
    });
    broker.restart();
    assert!(broker.stderr().contains("trimmed an unconfirmed write"));
    fill(&client, 100..110).await;
    broker.restart();
    assert_eq!(held(&broker).await, Vec::from_iter(0..110));
}

#[tokio::test]
async fn a_damaged_message_becomes_a_dead_letter_and_the_rest_are_served() {
    let (mut broker, segment) = recent().await;
    flip(&segment, 155);
    broker.restart();
    consume_around(&broker, 149, "1-156").await;
    broker.restart();
    assert_eq!(client(&broker).await.admin().peek("jobs.dlq").await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_zeroed_tail_of_a_busy_log_is_not_taken_for_a_torn_write() {
    let (mut broker, client) = start(default()).await;
    fill(&client, 0..100).await;
    let dir = broker.setup().data_dir();
    let marker = fs::read(dir.join("fila.marker")).unwrap();
    fill(&client, 100..200).await;
    broker.kill();
    // A log that is never idle does not move its marker.
    fs::write(dir.join("fila.marker"), marker).unwrap();
    edit(&dir.join(FIRST), |bytes| {
        let at = find(bytes, 100).unwrap();
        bytes[at..].fill(0);
    });
    assert_names(&refusal(&broker), &dir.join(FIRST));
    repair(&mut broker);
    assert!(client.enqueue(QUEUE, payload(0)).await.unwrap().id.seq > 200);
}

#[tokio::test]
async fn a_damaged_command_stops_the_start_and_costs_one_message() {
    for n in [155, 199] {
        let (mut broker, segment) = recent().await;
        flip_command(&segment, n);
        assert_names(&refusal(&broker), &segment);
        let report = repair(&mut broker);
        assert_eq!(held(&broker).await, Vec::from_iter((50..200).filter(|other| *other != n)));
        let finding =
            if n == 155 { "\"jobs\": message 1-156 is lost" } else { "others in it are lost" };
        assert!(report.contains(finding) && report.contains("149 messages"), "{report}");
        let new = client(&broker).await.enqueue(QUEUE, payload(0)).await.unwrap();
        assert!(new.id.seq > 200, "the id {} was given out before", new.id);
    }
}

#[tokio::test]
async fn no_flipped_bit_between_payloads_goes_unreported() {
    let (mut broker, segment) = recent().await;
    let (dir, bytes) = (broker.setup().data_dir(), fs::read(&segment).unwrap());
    let (sound, end) = (files(&dir), find(&bytes, 199).unwrap());
    let places: Vec<usize> = (0..end).filter(|at| bytes[*at] != b'.').collect();
    for seed in 0..25 {
        let mut rng = fastrand::Rng::with_seed(seed);
        // The first records found the groups and define the queue.
        let at = places[rng.usize(..if seed < 8 { 1000 } else { places.len() })];
        replace(&dir, &sound);
        edit(&segment, |bytes| bytes[at] ^= 1 << rng.u8(..8));
        let report = broker.client(["repair"]).run().success();
        broker.restart();
        let held = held(&broker).await;
        let (back, kept) = held.split_at(held.partition_point(|n| *n < 50));
        assert!(kept.is_sorted_by(|a, b| a < b) && kept.len() >= 149, "seed {seed}: {report}");
        let names_a_loss = report.contains(": message 1-") || report.contains(": messages 1-");
        assert!(kept.len() == 150 || names_a_loss, "seed {seed}: {report}");
        assert!(back.is_empty() || report.contains("come again"), "seed {seed}: {report}");
        broker.kill();
    }
}

#[tokio::test]
async fn a_truncated_last_segment_is_not_taken_for_a_torn_write() {
    let (mut broker, segment) = recent().await;
    edit(&segment, |bytes| bytes.truncate(find(bytes, 150).unwrap()));
    assert_names(&refusal(&broker), &segment);
    assert!(repair(&mut broker).contains(FIRST));
    assert_eq!(held(&broker).await, Vec::from_iter(50..150));
}

#[tokio::test]
async fn a_missing_or_truncated_segment_costs_only_its_own_messages() {
    let (mut broker, dir, all) = compacted().await;
    let sound = files(&dir);
    for (suffix, n, keep) in
        [(".log", 2500, 0), (".log", 2500, 1), (".cold", 0, 0), (".cold", 0, 1)]
    {
        replace(&dir, &sound);
        let file = file_with(&dir, suffix, n).unwrap();
        let bytes = fs::read(&file).unwrap();
        let kept = bytes.len() / 2 * keep;
        match kept {
            0 => fs::remove_file(&file).unwrap(),
            _ => fs::write(&file, &bytes[..kept]).unwrap(),
        }
        assert_names(&refusal(&broker), &file);
        let report = repair(&mut broker);
        let held = held(&broker).await;
        assert!(held.len() < all.len() && report.contains(" lost"), "{report}");
        // A cut entry takes along up to nine messages from before the cut.
        let gone = &bytes[kept.saturating_sub(if suffix == ".log" { 5500 } else { 500 })..];
        let is_accounted_for = |n: &u64| held.contains(n) || find(gone, *n).is_some();
        assert!(all.iter().all(is_accounted_for), "{report}");
        broker.kill();
    }
}

#[tokio::test]
async fn a_repair_finds_damage_under_a_checkpoint() {
    let (mut broker, dir, mut all) = compacted().await;
    flip(&file_with(&dir, ".cold", 20).unwrap(), 20);
    assert!(repair(&mut broker).contains("message 1-21 is lost"));
    all.retain(|n| *n != 20);
    assert_eq!(held(&broker).await, all);
}

#[tokio::test]
async fn the_scrub_finds_a_damaged_message_that_nobody_reads() {
    let (mut broker, dir, _) = compacted().await;
    flip(&file_with(&dir, ".cold", 20).unwrap(), 20);
    broker.restart();
    let lost = || metric(&broker.get("/metrics").1, "fila_storage_messages_lost_total");
    eventually(async || lost().filter(|count| *count == 1.0)).await;
    assert!(broker.client(["cluster", "status"]).run().success().contains("1 message lost"));
    broker.client(["backup", "file"]).run().success();
}

#[tokio::test]
async fn a_consumer_that_reaches_damage_under_a_checkpoint_gets_none_of_it() {
    let (mut broker, client) = start(small()).await;
    fill(&client, 0..1000).await;
    // The first segment is sparse, and its messages are compacted out of it.
    take(&client, 100, |_| false).await;
    fill(&client, 1000..2000).await;
    wait_for_compaction(&broker).await;
    let dir = stop(&mut broker);
    let mut copies = [named(&dir, ".log"), named(&dir, ".cold")].concat();
    copies.retain(|path| find(&fs::read(path).unwrap(), 100).is_some());
    copies.iter().for_each(|path| flip(path, 100));
    broker.restart();
    consume_around(&broker, 1899, "1-101").await;
}

#[tokio::test]
async fn what_is_redundant_is_rebuilt_at_the_start() {
    let (mut broker, dir, all) = compacted().await;
    let sound = files(&dir);
    for name in ["checkpoint.a", "checkpoint.b", "fila.format", "fila.marker"] {
        for missing in [false, true] {
            replace(&dir, &sound);
            match missing {
                true => fs::remove_file(dir.join(name)).unwrap(),
                false => edit(&dir.join(name), |bytes| *bytes = vec![0x5a; bytes.len().max(99)]),
            }
            broker.restart();
            assert!(broker.stderr().contains(name), "{name}");
            assert_eq!(held(&broker).await, all, "{name}");
            assert_eq!(broker.client(["config", "get", "region"]).run().success().trim(), "eu");
            broker.kill();
        }
    }
}

#[tokio::test]
async fn without_a_checkpoint_a_repair_still_saves_every_message() {
    let (mut broker, dir, all) = compacted().await;
    let sound = files(&dir);
    // The header and the manifest survive the second, but not the states.
    for damaged in [0, 4096 + 100] {
        replace(&dir, &sound);
        for name in ["checkpoint.a", "checkpoint.b"] {
            edit(&dir.join(name), |bytes| bytes[damaged] ^= 1);
        }
        assert_names(&refusal(&broker), Path::new("checkpoint."));
        let report = repair(&mut broker);
        let held = held(&broker).await;
        assert!(all.iter().all(|n| held.contains(n)) && report.contains("recovered-"), "{report}");
        broker.kill();
    }
}

#[tokio::test]
async fn a_repair_leaves_a_sound_directory_alone() {
    let (broker, dir, _) = compacted().await;
    let before = files(&dir);
    assert!(broker.client(["repair"]).run().success().contains("changed nothing"));
    assert!(files(&dir) == before && !dir.join("rebuilding").exists());
}

#[tokio::test]
async fn a_repair_that_is_interrupted_at_any_step_can_be_finished() {
    let (mut broker, segment) = recent().await;
    flip_command(&segment, 155);
    let dir = broker.setup().data_dir();
    let old = files(&dir);
    broker.client(["repair"]).run().success();
    let mut new = files(&dir);
    new.retain(|name, _| !name.starts_with("originals-1"));

    // The first `moved` names of `files` are under `to`, and the others under `from`.
    let split = |files: &Files, from: &str, to: &str, moved: usize| -> Files {
        let top = |name: &Path| name.iter().next().unwrap().to_owned();
        let tops: std::collections::BTreeSet<_> = files.keys().map(|name| top(name)).collect();
        let place = |name: &Path| if tops.range(..top(name)).count() < moved { to } else { from };
        files
            .iter()
            .map(|(name, bytes)| (Path::new(place(name)).join(name), bytes.clone()))
            .collect()
    };
    let mut steps = vec![[old.clone(), split(&new, "rebuilding", "", 0)]];
    for moved in [0, 1, 3, 99] {
        steps.push([split(&old, "", "originals-1", moved), split(&new, "rebuilt", "", 0)]);
        steps.push([
            split(&old, "", "originals-1", 99),
            split(&new, "installing", "", moved.min(4)),
        ]);
    }
    for (step, parts) in steps.into_iter().enumerate() {
        replace(&dir, &parts.into_iter().flatten().collect());
        if step > 0 {
            fs::create_dir_all(dir.join("originals-1")).unwrap();
        }
        assert!(refusal(&broker).contains("interrupted"), "step {step}");
        broker.client(["repair"]).run().success();
        assert!(files(&dir.join("originals-1")) == old, "step {step}");
        broker.restart();
        assert_eq!(held(&broker).await.len(), 149, "step {step}");
        broker.kill();
    }
}
