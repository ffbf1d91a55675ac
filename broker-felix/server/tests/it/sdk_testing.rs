//! The brokers that the SDK starts for an application's tests.

use std::path::Path;
use std::{env, fs};

use felix_fila::fila::{QueueSettings, Received, TopicSettings};
use felix_fila::testing::{Brokers, BrokersBuilder, StartError};
use felix_fila_harness::{Command, Signal, http_get, wait_until};

use crate::support::*;

/// Testing the workspace builds both brokers there.
fn programs() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_felix")).parent().unwrap()
}

pub(crate) fn brokers() -> BrokersBuilder {
    Brokers::builder().programs_in(programs())
}

/// How many processes run in `dir` or name it: the brokers, and their watchdog.
fn processes_of(dir: &Path) -> usize {
    let is_of_dir = |process: &Path| {
        let cwd = fs::read_link(process.join("cwd")).unwrap_or_default();
        let arguments = fs::read(process.join("cmdline")).unwrap_or_default();
        let texts = [cwd.to_string_lossy(), String::from_utf8_lossy(&arguments)];
        texts.iter().any(|text| text.contains(dir.to_str().unwrap()))
    };
    fs::read_dir("/proc").unwrap().flatten().filter(|entry| is_of_dir(&entry.path())).count()
}

/// Runs [`application`] in a process of its own, with `tmp` for its temporary files.
fn run_application(tmp: &Path, path: &Path) -> Command {
    Command::new(env::current_exe().unwrap())
        .args(["--exact", "sdk_testing::application", "--ignored", "--nocapture"])
        .env("TMPDIR", tmp)
        .env("PATH", path)
}

/// An application's test, which keeps its brokers until its stdin ends.
#[tokio::test]
#[ignore = "other tests run it, with variables of their choice"]
async fn application() {
    if env::var_os("CARGO_MANIFEST_DIR").is_some() {
        return println!("SKIPPED: it was not run by another test");
    }
    let brokers = Brokers::start().await.unwrap();
    brokers.client().cache().put("key", "value").await.unwrap();
    assert_eq!(brokers.client().fila().admin().list_queues().await.unwrap(), []);
    println!("both answer");
    std::io::read_to_string(std::io::stdin()).unwrap();
}

#[tokio::test]
async fn they_are_joined_and_apart_from_those_of_another_test() {
    let json_logs = brokers().env("FELIX_LOG_FORMAT", "json");
    let (one, other) = tokio::try_join!(brokers().start(), json_logs.start()).unwrap();
    for (brokers, payload) in [(&one, "one"), (&other, "other")] {
        let (client, admin) = (brokers.client(), brokers.client().fila().admin());
        admin.create_queue("billing", QueueSettings::new()).await.unwrap();
        admin.create_topic("orders", TopicSettings::new().streams(["orders.*"])).await.unwrap();
        client.publish("orders.acme", payload).await.unwrap();

        let second = brokers.client_builder().connect().await.unwrap();
        let mut reader = second.topic("orders").read().await.unwrap();
        let Ok(Some(Received::Record(record))) = reader.next_stored().await else { panic!() };
        assert_eq!(record.payload(), payload);
        for addr in [brokers.felix_http_addr(), brokers.fila_http_addr()] {
            assert_eq!(http_get(addr, "/v1/openapi.json").unwrap().0, 200);
        }
    }
}

#[tokio::test]
async fn a_drop_leaves_no_process_and_no_file() {
    let brokers = brokers().start().await.unwrap();
    let dir = brokers.ca_file().ancestors().nth(2).unwrap().to_owned();
    assert_eq!(processes_of(&dir), 3);
    drop(brokers);
    assert_eq!((processes_of(&dir), dir.exists()), (0, false));
}

#[test]
fn a_killed_test_leaves_no_process_and_no_file() {
    let tmp = tempfile::tempdir().unwrap();
    let mut application = run_application(tmp.path(), programs()).spawn();
    application.wait_for_stdout("both answer");
    assert_eq!(processes_of(tmp.path()), 3);
    application.signal(Signal::KILL);
    wait_until("the processes to end", || processes_of(tmp.path()) == 0);
    assert_eq!(fs::read_dir(tmp.path()).unwrap().count(), 0);
}

#[test]
fn the_users_variables_and_files_are_ignored() {
    let tmp = tempfile::tempdir().unwrap();
    let broken = tmp.path().join("fila.toml");
    fs::write(&broken, "not = [a configuration").unwrap();
    let files = ["FELIX_BROKER_CONFIG", "FELIX_CLIENT_CONFIG", "FELIX_CA", "FELIX_API_KEY_FILE"];
    let others = ["FELIX_ACK_ON_COMMIT", "FELIX_PUB_CONN_POOL", "FILA_SCHEDULER_QUANTUM"];
    let application = run_application(tmp.path(), programs()).dir(tmp.path());
    let application =
        files.iter().chain(&others).fold(application, |it, name| it.env(name, &broken));
    assert!(application.run().success().contains("both answer"));
}

#[test]
fn a_missing_program_is_named_with_the_way_to_install_it() {
    let tmp = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(programs().join("felix"), tmp.path().join("felix")).unwrap();
    let stderr = run_application(tmp.path(), tmp.path()).run().stderr;
    assert!(stderr.contains("`fila` is not on the PATH"), "{stderr}");
    assert!(stderr.contains("cargo install --locked --path queue-fila/server"), "{stderr}");
    assert!(repository("queue-fila/server/Cargo.toml").exists());
}

#[tokio::test]
async fn a_broker_that_does_not_start_says_why() {
    let error = brokers().env("FELIX_ACK_ON_COMMIT", "maybe").start().await.unwrap_err();
    let StartError::NotReady { program: "felix", log, .. } = error else { panic!("{error}") };
    assert!(log.contains("expected true or false"), "{log}");
}
