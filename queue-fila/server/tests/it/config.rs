//! Where settings come from, and that each has its effect.

use std::time::Duration;

use felix_fila::fila::{Client, QueueSettings, Reason, Sample, Throttle};
use felix_fila_config::reference;
use felix_fila_harness::{Broker, BrokerBuilder, Command, PATIENCE, check_generated};
use fila_server::{Config, config::PREFIX};
use serde_json::{Value, json};

use crate::sdk_support::*;

const FILA: &str = env!("CARGO_BIN_EXE_fila");
/// The usual keys, each at its default.
const DEFAULTS: &str = r#"[server]
listen_addr = "0.0.0.0:5555"

[storage]
data_dir = "data"

[scheduler]
quantum = 1000                    # a turn, for each unit of weight
command_channel_capacity = 10000  # sessions → queue
idle_timeout = "100ms"

[queue]
visibility_timeout = "30s"

[lua]
default_timeout = "10ms"
memory_limit = "1MB"

[auth]
enabled = false
bootstrap_apikey = ""  # empty is none

[tls]
cert_file = ""
key_file = ""
client_ca_file = ""

[throttle]
min_lease = "20ms"

[telemetry]
otlp_endpoint = ""
service_name = "fila"
metrics_interval = "10s"
"#;

/// `fila serve` in a directory that has `files`, with no variables.
fn serve_beside(files: &[(&str, &[u8])]) -> (tempfile::TempDir, Command) {
    let dir = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
    let command = Command::new(FILA).dir(dir.path()).args(["serve"]);
    (dir, command)
}

#[track_caller]
fn printed(serve: Command) -> serde_json::Map<String, Value> {
    serde_json::from_str(&serve.args(["--print-config", "--json"]).run().success()).unwrap()
}

fn values(file: &[u8]) -> Vec<(String, Value)> {
    let (_dir, serve) = serve_beside(&[("fila.toml", file)]);
    printed(serve).into_iter().map(|(key, entry)| (key, entry["value"].clone())).collect()
}

async fn start_with(setup: BrokerBuilder, settings: QueueSettings) -> (Broker, Client) {
    let broker = setup.start();
    let client = connect(broker.addr(), PATIENCE).await;
    client.admin().create_queue(QUEUE, settings).await.unwrap();
    (broker, client)
}

#[test]
fn the_key_reference_is_current() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/fila-config.md");
    check_generated(page, &reference::<Config>(PREFIX));
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    assert_eq!(values(DEFAULTS.as_bytes()), values(b""));
    let clean = DEFAULTS.replace("= 1000 ", "= 7 ").replace("1MB", "2MB").replace("30s", "90s");
    let expected = values(clean.as_bytes());
    assert!(expected.contains(&("scheduler.quantum".into(), json!(7))));
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed = clean.replace("= 7 ", "= '7' ").replace("2MB", "2 mb").replace("90s", "1m 30s");
    for file in [windows.into_bytes(), utf16, typed.replace("false", "False").into_bytes()] {
        assert_eq!(values(&file), expected);
    }
}

#[test]
fn a_variable_beats_a_named_file_which_replaces_the_local_one() {
    let local = b"[scheduler]\nquantum = 1\nidle_timeout = '1s'".as_slice();
    let files = [("fila.toml", local), ("named", b"scheduler.quantum = 2")];
    let resolve = |change: fn(Command) -> Command| {
        let (_dir, serve) = serve_beside(&files);
        let all = printed(change(serve));
        json!([all["scheduler.quantum"]["value"], all["scheduler.idle_timeout"]["value"]])
    };
    assert_eq!(resolve(|serve| serve), json!([1, "1s"]));
    assert_eq!(resolve(|serve| serve.args(["--config", "named"])), json!([2, "100ms"]));
    assert_eq!(resolve(|serve| serve.env("FILA_SCHEDULER_QUANTUM", "3")), json!([3, "1s"]));
}

#[test]
fn every_key_has_its_variable() {
    let defaults = values(b"").into_iter().filter(|(_, value)| !value.is_null());
    let variable = |key: &str| format!("FILA_{}", key.replace('.', "_").to_uppercase());
    let (_dir, mut serve) = serve_beside(&[("fila.toml", DEFAULTS.as_bytes())]);
    for (key, value) in defaults.clone() {
        serve = serve.env(variable(&key), value.to_string().trim_matches('"'));
    }
    let all = printed(serve);
    for (key, value) in defaults {
        assert_eq!(all[&key], json!({"value": value, "source": format!("env {}", variable(&key))}));
    }
}

#[test]
fn a_mistake_stops_the_start_and_names_its_place_and_its_remedy() {
    for (file, remedy) in [
        ("[queue]\nvisibility_timeout = 30", "30s"),
        ("[lua]\nmemory_limit = 1000000", "MB"),
        ("[scheduler]\nquantun = 5", "quantum"),
        ("[scheduler]\nquantum = 0", "1"),
    ] {
        let (_dir, serve) = serve_beside(&[("fila.toml", file.as_bytes())]);
        let error = serve.args(["--check"]).run().failure();
        assert!(error.contains("fila.toml:2") && error.contains(remedy), "{error}");
    }
}

#[test]
fn the_data_directory_is_where_the_file_or_either_variable_says() {
    for variable in [None, Some("FILA_DATA_DIR"), Some("FILA_STORAGE_DATA_DIR")] {
        let file =
            "server.listen_addr = '127.0.0.1:0'\nhttp.listen_addr = ''\nstorage.data_dir = 'a'";
        let (dir, serve) = serve_beside(&[("fila.toml", file.as_bytes())]);
        let server = variable.iter().fold(serve, |serve, name| serve.env(name, "b/c")).spawn();
        server.wait_for_stderr("ready");
        let made = ["a", "b/c"].map(|name| dir.path().join(name).is_dir());
        assert_eq!(made, [variable.is_none(), variable.is_some()]);
        assert!(!server.stderr().contains("key=http.listen_addr"), "an empty address is off");
    }
}

#[tokio::test]
async fn the_quantum_sets_the_turns_unless_the_queue_has_its_own() {
    // A channel of one also shows that a full one only makes its senders wait.
    let file = "[scheduler]\nquantum = 3\ncommand_channel_capacity = 1";
    for (settings, turn) in [(QueueSettings::new(), 3), (QueueSettings::new().quantum(5), 5)] {
        let (_broker, client) = start_with(Broker::fila(FILA).config(file), settings).await;
        backlog(&client, "a", 1, 50).await;
        backlog(&client, "b", 1, 50).await;
        let keys = keys(&work(client.consume(QUEUE), 4 * turn).await).concat();
        assert_eq!(keys, ["a", "b", "a", "b"].map(|key| key.repeat(turn)).concat());
    }
}

#[tokio::test]
async fn the_visibility_timeout_ends_leases_unless_the_queue_has_its_own() {
    let setup = Broker::fila(FILA).env("FILA_QUEUE_VISIBILITY_TIMEOUT", "50ms");
    let (_broker, client) = start_with(setup, QueueSettings::new().max_attempts(1)).await;
    fill(&client, 1).await;
    let _stuck = client.consume(QUEUE).limit(1).await.unwrap();
    assert_eq!(
        dead_letters(&client, 1).await[0].cause.as_ref().unwrap().reason,
        Reason::LeaseExpired
    );

    let own = QueueSettings::new().visibility_timeout(HOUR);
    client.admin().update_queue(QUEUE, own).await.unwrap();
    fill(&client, 1).await;
    assert_eq!(work(client.consume(QUEUE), 1).await[0].lease_duration(), HOUR);
}

#[tokio::test]
async fn a_long_idle_timeout_delays_neither_work_nor_deadlines() {
    let setup = Broker::fila(FILA).env("FILA_SCHEDULER_IDLE_TIMEOUT", "1h");
    let (_broker, client) = start_with(setup, QueueSettings::new()).await;
    let mut consumer = client.consume(QUEUE).await.unwrap();
    client.enqueue(QUEUE, "9").delay(HOUR).await.unwrap();
    client.enqueue(QUEUE, "1").await.unwrap();
    client.enqueue(QUEUE, "2").delay(Duration::from_millis(50)).await.unwrap();
    assert_eq!(number(next(&mut consumer).await.payload()), 1);
    assert_eq!(number(next(&mut consumer).await.payload()), 2);
}

#[tokio::test]
async fn the_lua_limits_stop_scripts_unless_the_queue_has_its_own() {
    let setup = Broker::fila(FILA).config("[lua]\ndefault_timeout = '70ms'\nmemory_limit = '2MiB'");
    let own = QueueSettings::new().lua_timeout(Duration::from_millis(90)).lua_memory(3_000_000);
    let (_broker, client) = start_with(setup, own).await;
    for (queue, body, limit) in [
        ("other", "while true do end", "70ms"),
        ("other", "string.rep('x', 1e8)", "2097152 bytes"),
        (QUEUE, "while true do end", "90ms"),
        (QUEUE, "string.rep('x', 1e8)", "3000000 bytes"),
    ] {
        let source = format!("function on_enqueue(msg) {body} end");
        let tried = client.admin().try_script(&source, Sample::new().queue(queue)).await;
        let error = tried.unwrap_err().to_string();
        assert!(error.contains(&format!("limit of {limit}")), "{error}");
    }
}

#[tokio::test]
async fn the_token_lease_is_added_to_a_throttles_window() {
    let setup = Broker::fila(FILA).env("FILA_THROTTLE_MIN_LEASE", "300ms");
    let (_broker, client) = start_with(setup, QueueSettings::new()).await;
    fill(&client, 3).await;
    let throttle = Throttle::named("t").limit(1, Duration::from_millis(1));
    let began = std::time::Instant::now();
    work(client.consume(QUEUE).throttle(throttle), 3).await;
    assert!(began.elapsed() >= Duration::from_millis(600));
    assert_eq!(client.admin().inspect_throttle("t").await.unwrap().lease.as_millis(), 300);
}

#[tokio::test]
async fn files_have_the_segment_size_and_messages_need_no_cache() {
    let file =
        "server.max_inflight = '32MiB'\n[storage]\nsegment_size = '64KiB'\ncache_size = '0B'";
    let (broker, client) = start_with(Broker::fila(FILA).config(file), QueueSettings::new()).await;
    for n in 0..20 {
        client.enqueue(QUEUE, format!("{n:020000}")).await.unwrap();
    }
    let (mut sizes, mut paths) = (Vec::new(), vec![broker.setup().data_dir()]);
    while let Some(path) = paths.pop() {
        match path.read_dir() {
            Ok(entries) => paths.extend(entries.flatten().map(|entry| entry.path())),
            Err(_) => sizes.extend(path.metadata().map(|file| file.len())),
        }
    }
    assert!(sizes.iter().filter(|size| (32 << 10..=128 << 10).contains(*size)).count() >= 4);
    assert_eq!(drain(&client).await, first_attempts(0..20));
}
