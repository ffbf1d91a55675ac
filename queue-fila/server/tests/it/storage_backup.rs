//! Backups, and the files of each format that every later release must open.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};

use felix_fila::fila::{
    Client, JobState, OnFull, QueueSettings, Reason, Received, Schedule, Selector, Throttle,
    TopicSettings,
};
use felix_fila_harness::{Broker, BrokerBuilder};

use crate::sdk_support::{HOUR, QUEUE, eventually, next};
use crate::storage_crash::{Ledger, traffic};
use crate::storage_support::*;

const SCRIPT: &str = r#"function on_enqueue(msg)
  return { fairness_key = fila.get("region"), weight = 3, attributes = { via = "hook" } }
end"#;

/// Makes one of everything that is stored, some of it under a checkpoint and some after.
async fn furnished() -> Broker {
    let (broker, client) = start(small()).await;
    let admin = client.admin();
    admin.set_config("region", "eu").await.unwrap();
    furnish(&client, "early").await;
    furnish_topic(&client, "early").await;
    fill(&client, 0..300).await;
    take(&client, 300, |n| n % 100 == 0).await;
    for _ in 0..3 {
        fill(&client, 300..400).await;
        take(&client, 100, |_| false).await;
    }
    wait_for_compaction(&broker).await;
    furnish(&client, "late").await;
    furnish_topic(&client, "late").await;
    admin.create_topic("retired", TopicSettings::new()).await.unwrap();
    admin.delete_topic("retired").await.unwrap();
    admin.create_queue("deleted", QueueSettings::new()).await.unwrap();
    client.enqueue("deleted", "gone").await.unwrap();
    admin.delete_queue("deleted").await.unwrap();
    broker.client(["auth", "create", "billing", "--grant", "produce:jobs"]).run().success();
    broker
}

fn throttle() -> Throttle {
    Throttle::named("api").limit(1000, HOUR).by(Selector::header("n"))
}

async fn furnish(client: &Client, queue: &str) {
    let settings = QueueSettings::new().max_attempts(1).on_enqueue(SCRIPT).throttles([throttle()]);
    let settings = settings.lua_timeout(std::time::Duration::from_secs(5));
    client.admin().create_queue(queue, settings.order_by(Selector::header("n"))).await.unwrap();
    for name in ["dead", "leased", "waiting"] {
        client.enqueue(queue, name).header("n", name).idempotency_key(name).await.unwrap();
    }
    client.enqueue(queue, "delayed").header("n", "delayed").delay(HOUR).await.unwrap();
    let mut consumer = client.consume(queue).limit(1).await.unwrap();
    next(&mut consumer).await.nack().error("no such user").await.unwrap();
    assert_eq!(client.lease(queue).duration(HOUR).wait(HOUR).await.unwrap().len(), 1);
    client.admin().pause_key(queue, "us").await.unwrap();
}

/// Makes a topic with three records, two of which it has fed to a queue.
async fn furnish_topic(client: &Client, age: &str) {
    let (admin, topic, queue) = (client.admin(), format!("{age}-topic"), format!("{age}-bound"));
    let settings = TopicSettings::new().streams([format!("{age}.>")]).on_full(OnFull::Drop);
    admin.create_topic(&topic, settings.retention(800_000 * HOUR)).await.unwrap();
    admin.create_queue(&queue, QueueSettings::new()).await.unwrap();
    admin.bind(&topic, &queue).stream(format!("{age}.a")).await.unwrap();
    let topic = client.topic(topic);
    for (stream, name) in [("a", "one"), ("b", "two"), ("a", "three")] {
        let record = topic.publish(name).stream(format!("{age}.{stream}"));
        record.key("acme").header("n", name).idempotency_key(name).await.unwrap();
    }
    assert_eq!(fed(client, &queue, 2).await, ["one", "three"]);
}

/// The payloads in a bound queue, once it has `count` or more.
async fn fed(client: &Client, queue: &str, count: usize) -> Vec<bytes::Bytes> {
    let peek = async || client.admin().peek(queue).await.ok().filter(|all| all.len() >= count);
    eventually(peek).await.into_iter().map(|message| message.payload).collect()
}

/// Checks the topics that [`furnished`] made, and that their streams and bindings go on.
async fn check_topics(broker: &Broker) {
    let client = client(broker).await;
    for age in ["early", "late"] {
        let (name, stream) = (format!("{age}-topic"), format!("{age}.a"));
        let report = client.admin().inspect_topic(&name).await.unwrap();
        assert_eq!((report.streams, report.on_full), (vec![format!("{age}.>")], OnFull::Drop));
        let topic = client.topic(name);
        let mut reader = topic.read().stream(&stream).await.unwrap();
        for (position, seq, name) in [(1, 1, "one"), (3, 2, "three")] {
            let Some(Received::Record(it)) = reader.next_stored().await.unwrap() else { panic!() };
            assert_eq!((it.position(), it.seq(), it.key()), (position, seq, Some("acme")));
            assert_eq!((&it.payload()[..], it.headers().get("n")), (name.as_bytes(), Some(name)));
        }
        assert!(topic.publish("four").stream(stream).await.unwrap().seq >= 3);
        assert_eq!(fed(&client, &format!("{age}-bound"), 3).await, ["one", "three", "four"]);
    }
    let again = client.admin().create_topic("retired", TopicSettings::new()).await.unwrap();
    assert!(again.next_position > 1);
}

/// Checks the queues that [`furnished`] made, as far as time does not change them.
async fn check_furnishings(broker: &Broker) {
    let client = client(broker).await;
    let admin = client.admin();
    let names = admin.list_queues().await.unwrap().into_iter().map(|q| q.name);
    let names: Vec<_> = names.filter(|name| !name.ends_with("-bound")).collect();
    assert_eq!(names, ["early", "jobs", "late"]);
    let keys = broker.client(["auth", "list"]).run().success();
    assert!(keys.contains("billing") && keys.contains("produce:jobs"), "{keys}");
    let jobs = admin.peek(QUEUE).count(9).await.unwrap();
    let jobs: Vec<_> = jobs.iter().map(|job| (number(&job.payload), job.attempts)).collect();
    assert_eq!(jobs, [(0, 1), (100, 1), (200, 1)]);
    for queue in ["early", "late"] {
        let report = admin.inspect_queue(queue).await.unwrap();
        assert_eq!(report.settings.throttles, Some(vec![throttle()]));
        assert_eq!((report.paused_keys, report.largest_keys[0].weight), (vec!["us".into()], 3));
        let [dead] = &admin.peek(format!("{queue}.dlq")).await.unwrap()[..] else { panic!() };
        let cause = dead.cause.clone().unwrap();
        assert_eq!((cause.reason, cause.error.as_deref()), (Reason::Nack, Some("no such user")));

        // The script still runs, and still reads the runtime store.
        client.enqueue(queue, "new").header("n", "new").await.unwrap();
        let messages = admin.peek(queue).count(9).await.unwrap();
        assert_eq!(messages.len(), 4);
        for (message, name) in messages.iter().zip(["leased", "waiting", "delayed", "new"]) {
            assert_eq!(
                (&message.payload[..], message.headers.get("n")),
                (name.as_bytes(), Some(name))
            );
            assert_eq!(message.fairness_key.as_deref(), Some("eu"));
            assert_eq!(
                (&*message.attributes["via"], message.in_flight),
                ("hook", name == "leased")
            );
        }
    }
}

pub(crate) fn restore(file: &Path, into: &BrokerBuilder) -> felix_fila_harness::Finished {
    let command = felix_fila_harness::Command::new(env!("CARGO_BIN_EXE_fila")).args(["restore"]);
    command.args([file, Path::new("--data-dir"), &into.data_dir()]).run()
}

pub(crate) fn backup(broker: &Broker) -> PathBuf {
    broker.client(["backup", "backup"]).run().success();
    broker.setup().dir().join("backup")
}

#[tokio::test]
async fn a_restore_brings_back_everything() {
    let (original, copy) = (furnished().await, small());
    let report = restore(&backup(&original), &copy).success();
    assert_eq!(report, "restored 5 queues with 15 messages, and 2 topics with 6 records\n");
    let mut copy = copy.start();
    let (old, new) = (client(&original).await, client(&copy).await);
    let repeat = new.enqueue("late", "again").header("n", "1").idempotency_key("waiting");
    assert!(repeat.await.unwrap().duplicate);
    assert_eq!(new.admin().inspect_queue("late").await.unwrap().summary.delayed, 1);

    // The two go their own ways, and no id means two messages.
    let mut ids = std::collections::HashSet::new();
    for client in [&old, &new] {
        client.admin().create_queue("next", QueueSettings::new()).await.unwrap();
        for queue in [QUEUE, "next"] {
            assert!(ids.insert(client.enqueue(queue, payload(1)).await.unwrap().id.to_string()));
        }
    }
    new.admin().delete_queue("next").await.unwrap();
    take(&new, 1, |_| false).await;
    copy.restart();
    check_furnishings(&copy).await;
    check_topics(&copy).await;
}

#[tokio::test]
async fn outcomes_and_schedules_outlast_compaction_and_a_restore() {
    let (mut broker, client) = start(small()).await;
    let admin = client.admin();
    admin.create_queue("exports", QueueSettings::new().keep_results(HOUR)).await.unwrap();
    let schedule = Schedule::new().cron("@yearly").tz("Europe/Berlin").payload("report");
    admin.schedule("exports", "yearly").create(schedule).await.unwrap();
    let mut ids = Vec::new();
    for key in ["done", "cancelled", "waiting"] {
        ids.push(client.enqueue("exports", key).replace(key).await.unwrap().id);
    }
    client.lease("exports").await.unwrap().remove(0).complete().result("rows").await.unwrap();
    client.job("exports", ids[1]).cancel().await.unwrap();
    for _ in 0..4 {
        fill(&client, 0..200).await;
        take(&client, 200, |_| false).await;
    }
    wait_for_compaction(&broker).await;
    let before = admin.list_schedules("exports").await.unwrap();
    broker.restart();
    let copy = small();
    restore(&backup(&broker), &copy).success();
    for broker in [broker, copy.start()] {
        let client = crate::storage_support::client(&broker).await;
        let job = async |at: usize| client.job("exports", ids[at]).get().await.unwrap();
        assert_eq!(job(0).await.result().unwrap(), "rows");
        assert_eq!(job(1).await.state(), JobState::Cancelled);
        client.enqueue("exports", "again").replace("waiting").await.unwrap();
        assert_eq!(job(2).await.state(), JobState::Replaced);
        assert_eq!(client.admin().list_schedules("exports").await.unwrap(), before);
    }
}

#[tokio::test]
async fn a_backup_under_traffic_is_of_one_moment() {
    let (broker, client) = start(small()).await;
    let (ledger, admin) = (RefCell::<Ledger>::default(), client.admin());
    let acked = async |count: usize| {
        let goal = ledger.borrow().acked.len() + count;
        eventually(async || (ledger.borrow().acked.len() >= goal).then_some(())).await;
    };
    let download = async {
        acked(4000).await;
        let before = (ledger.borrow().enqueued.clone(), ledger.borrow().acked.clone());
        let mut backup = admin.backup().await.unwrap();
        let mut bytes = backup.chunk().await.unwrap().unwrap().to_vec();
        let acking = ledger.borrow().acking.clone();
        acked(2000).await;
        while let Some(chunk) = backup.chunk().await.unwrap() {
            bytes.extend(chunk);
        }
        (bytes, before, acking)
    };
    let (bytes, (enqueued, acked), acking) = tokio::select! {
        () = traffic(&client, &ledger) => unreachable!(),
        taken = download => taken,
    };
    let copy = small();
    let restore = broker.client(["restore", "-"]).env("FILA_DATA_DIR", copy.data_dir());
    restore.stdin(bytes).run().success();
    let held = held(&copy.start()).await;
    let is_held = |n: &&u64| held.binary_search(n).is_ok();
    assert_eq!(enqueued.difference(&acking).find(|n| !is_held(n)), None, "lost");
    assert_eq!(acked.iter().find(is_held), None, "back after its ack");
}

#[tokio::test]
async fn a_damaged_backup_or_a_used_directory_is_refused() {
    let (mut broker, client) = start(default()).await;
    fill(&client, 0..1000).await;
    let (file, copy) = (backup(&broker), default());
    let sound = fs::read(&file).unwrap();
    let (piped, other) = (broker.client(["backup", "-"]).run().stdout, default());
    fs::write(&file, piped).unwrap();
    restore(&file, &other).success();
    assert_eq!(held(&other.start()).await, Vec::from_iter(0..1000));
    type Damage = fn(&mut Vec<u8>);
    let damages: [(Damage, _); 6] = [
        (|bytes| bytes[400_000] ^= 1, "a checksum is wrong"),
        (|bytes| bytes.truncate(400_000), "cut short"),
        (|bytes| bytes.truncate(bytes.len() - 8), "cut short"),
        (|bytes| bytes.push(0), "after its end"),
        (|bytes| bytes[8] = 3, "has format 3"),
        (Vec::clear, "not a Fila backup"),
    ];
    for (damage, why) in damages {
        edit(&file, damage);
        let error = restore(&file, &copy).failure();
        assert!(error.contains(why), "{error}");
        assert!(!copy.data_dir().exists() || named(&copy.data_dir(), "").is_empty());
        fs::write(&file, &sound).unwrap();
    }
    let dir = stop(&mut broker);
    let before = files(&dir);
    assert!(restore(&file, broker.setup()).failure().contains("is not empty"));
    assert!(files(&dir) == before);

    // What an interrupted restore left is no obstacle to the next.
    replace(&copy.data_dir().join("rebuilding"), &before);
    assert!(copy.command().run().failure().contains("interrupted"));
    restore(&file, &copy).success();
    assert_eq!(held(&copy.start()).await, Vec::from_iter(0..1000));
}

#[tokio::test]
async fn two_restores_of_one_backup_give_out_different_ids() {
    let (broker, _) = start(default()).await;
    fill(&client(&broker).await, 0..1).await;
    let (file, mut ids) = (backup(&broker), Vec::new());
    for _ in 0..2 {
        let copy = default();
        restore(&file, &copy).success();
        let copy = copy.start();
        let client = client(&copy).await;
        client.admin().create_queue("new", QueueSettings::new()).await.unwrap();
        for queue in [QUEUE, "new"] {
            let id = client.enqueue(queue, "x").await.unwrap().id;
            assert!(!ids.contains(&id), "{id} was given out before");
            ids.push(id);
        }
    }
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

#[tokio::test]
async fn the_directory_and_the_backup_of_every_format_open() {
    let formats = named(&fixtures(), "").into_iter().filter(|path| path.is_dir());
    let formats: Vec<_> = formats.collect();
    assert!(!formats.is_empty());
    for format in formats {
        let (opened, restored) = (small(), small());
        replace(&opened.data_dir(), &files(&format.join("directory")));
        let opened = opened.start();
        check_furnishings(&opened).await;
        assert!(!opened.stderr().contains("damaged"), "{}", opened.stderr());
        restore(&format.join("backup"), &restored).success();
        let restored = restored.start();
        check_furnishings(&restored).await;
        if !format.ends_with("1") {
            check_topics(&opened).await;
            check_topics(&restored).await;
        }
    }
}

#[tokio::test]
#[ignore = "rewrites tests/fixtures/2, which must not change once the format is released"]
async fn write_fixtures() {
    let (mut broker, format) = (furnished().await, fixtures().join("2"));
    let backup = fs::read(backup(&broker)).unwrap();
    let mut all = files(&stop(&mut broker));
    all.retain(|name, _| name.extension() != Some("spare".as_ref()));
    replace(&format.join("directory"), &all);
    fs::write(format.join("backup"), backup).unwrap();
}
