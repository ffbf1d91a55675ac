//! Where settings come from, what is said about them, and the pages that list them.

use felix_fila::felix::ClientConfig;
use felix_fila_config::{Env, Settings, reference};
use felix_fila_harness::{Broker, check_generated};
use felix_server::{Config, Transport};
use serde_json::{Value, json};

use crate::support::*;

fn printed(yaml: &str, env: &[(&str, &str)]) -> Value {
    let command = setup(yaml).args(["--print-config", "--json"]);
    let command = env.iter().fold(command, |command, (name, value)| command.env(*name, value));
    serde_json::from_str(&command.command().run().success()).unwrap()
}

#[test]
fn the_reference_is_what_the_code_declares() {
    let page = [
        ("Broker", reference::<Config>("FELIX_")),
        ("Client", reference::<ClientConfig>("FELIX_")),
        ("Transport", reference::<Transport>("FELIX_")),
    ];
    let page = page.map(|(title, table)| format!("\n## {title}\n\n{table}")).concat();
    check_generated(repository("docs/felix-config.md"), &page);
}

#[test]
fn the_general_and_client_profiles_are_the_defaults() {
    let load = |path: Option<&str>| {
        let ample = Env::from_iter([("FELIX_MEMORY_LIMIT_BYTES", (8u64 << 30).to_string())]);
        let mut loaded = Config::load(&ample, path.map(repository).as_deref(), Vec::new()).unwrap();
        assert_eq!(loaded.warnings, [""; 0]);
        loaded.config.memory_limit_bytes = None;
        loaded
    };
    let mut general = load(Some("deploy/felix-general.yml"));
    assert_eq!(Config::keys().iter().filter(|key| general.is_set(key.name())).count(), 40 + 1);
    // Naming the listeners is all that it changes.
    assert!(std::mem::take(&mut general.config.quic_bind_is_named));
    assert!(std::mem::take(&mut general.config.metrics_bind_is_named));
    assert_eq!(format!("{:?}", general.config), format!("{:?}", Config::default()));
    load(Some("deploy/felix-throughput.yml"));
    load(Some("deploy/felix-latency.yml"));

    let file = felix_fila_config::File::yaml().named(Some(repository("deploy/felix-client.yml")));
    let client = felix_fila_config::Loader::new("FELIX_", &Env::default())
        .file(file)
        .load(ClientConfig::default());
    assert_eq!(format!("{:?}", client.unwrap().config), format!("{:?}", ClientConfig::default()));
}

#[test]
fn the_broker_puts_the_environment_over_the_file() {
    let settings = printed("pub_queue_depth: 7\ncore_shards: 1", &[("FELIX_PUB_QUEUE_DEPTH", "9")]);
    assert_eq!(
        settings["pub_queue_depth"],
        json!({"value": 9, "source": "env FELIX_PUB_QUEUE_DEPTH"})
    );
    assert_eq!(settings["core_shards"], json!({"value": 1, "source": "file config:2"}));

    let named = Broker::felix(env!("CARGO_BIN_EXE_felix"))
        .env("FELIX_BROKER_CONFIG", "named.yml")
        .args(["--print-config"]);
    assert!(named.command().run().failure().contains("named.yml, named by FELIX_BROKER_CONFIG"));
    std::fs::write(named.dir().join("named.yml"), "\u{feff}subscriber_queue_policy: DROP-OLD\r\n")
        .unwrap();
    assert!(named.command().run().success().contains("subscriber_queue_policy = \"drop_old\""));
}

#[test]
fn the_client_puts_the_file_over_the_environment() {
    let broker = start("");
    let publish =
        || broker.client(["pub", "s", &"x".repeat(200)]).env("FELIX_MAX_FRAME_BYTES", "100");
    assert!(publish().run().failure().contains("max_frame_bytes is 100"));
    std::fs::write(broker.setup().dir().join("client.yml"), "max_frame_bytes: 150").unwrap();
    assert!(publish().env("FELIX_CLIENT_CONFIG", "client.yml").run().failure().contains("is 150"));
}

#[test]
fn older_variable_names_still_work() {
    for (older, key, value) in [
        ("PUBLISH_QUEUE_WAIT_MS", "publish_queue_wait_timeout_ms", "7"),
        ("FANOUT_BATCH", "fanout_batch_size", "7"),
        ("BROKER_METRICS_BIND", "metrics_bind", "127.0.0.1:7"),
        ("BROKER_PUB_WORKERS_PER_CONN", "pub_workers_per_conn", "7"),
        ("BROKER_PUB_QUEUE_DEPTH", "pub_queue_depth", "7"),
        ("BROKER_PUBLISH_INFLIGHT_BYTES", "pub_inflight_bytes", "700"),
        ("BROKER_PUBLISH_CONN_INFLIGHT_BYTES", "pub_conn_inflight_bytes", "700"),
        ("SUB_QUEUE_CAPACITY", "subscriber_queue_capacity", "7"),
        ("SUB_QUEUE_POLICY", "subscriber_queue_policy", "block"),
        ("SUB_EGRESS_LANES", "subscriber_writer_lanes", "7"),
        ("SUB_WRITER_LANES", "subscriber_writer_lanes", "7"),
        ("MAX_SUB_WRITER_LANES", "max_subscriber_writer_lanes", "7"),
        ("SUB_QUEUE_BOUND", "subscriber_lane_queue_depth", "7"),
        ("SUB_LANE_QUEUE_DEPTH", "subscriber_lane_queue_depth", "7"),
        ("SUB_QUEUE_MODE", "subscriber_lane_queue_policy", "block"),
        ("SUB_LANE_QUEUE_POLICY", "subscriber_lane_queue_policy", "block"),
        ("SUB_LANE_SHARD", "subscriber_lane_shard", "round_robin_pin"),
        ("SUB_SINGLE_WRITER_PER_CONN", "subscriber_single_writer_per_conn", "true"),
        ("SUB_FLUSH_MAX_ITEMS", "subscriber_flush_max_items", "7"),
        ("SUB_FLUSH_MAX_DELAY_US", "subscriber_flush_max_delay_us", "7"),
        ("SUB_MAX_BYTES_PER_WRITE", "subscriber_max_bytes_per_write", "7"),
    ] {
        let env = Env::from_iter([(format!("FELIX_{older}"), value)]);
        let settings = Config::load(&env, None, Vec::new()).unwrap().to_json();
        assert_eq!(settings[key]["value"].to_string().trim_matches('"'), value, "{older}");
    }
}

#[test]
fn doubtful_combinations_are_warned_of_at_start() {
    for (yaml, words) in [
        ("pub_conn_inflight_bytes: 67108864", "one connection can take the whole budget"),
        ("core_shards: 1\npub_workers_per_conn: 2", "pub_workers_per_conn is ignored"),
        ("pub_workers_per_conn: 17", "only add contention"),
        ("subscriber_writer_lanes: 9", "over max_subscriber_writer_lanes"),
        ("subscriber_writer_lanes: 9\nmax_subscriber_writer_lanes: 9", "over 8"),
        ("subscriber_queue_policy: block", "without pub_ingress_wait"),
        ("sub_streams_per_conn: 2", "unless sub_stream_mode"),
        ("controlplane_sync_interval_ms: 500", "there is no controlplane_url"),
    ] {
        let log = start(yaml).stderr();
        assert!(log.lines().any(|line| line.contains("WARN") && line.contains(words)), "{log}");
    }
}

#[test]
fn a_clients_variables_pass_in_silence_and_mistakes_stop_the_start() {
    let shared =
        setup("").env("FELIX_PUB_STREAMS_PER_CONN", "3").env("FELIX_ADDR", "a:1").args(["--check"]);
    assert_eq!(shared.command().run().stderr, "the configuration is valid\n");
    for (broker, words) in [
        (setup("\npub_queue_dept: 1"), "the nearest is pub_queue_depth"),
        (setup("pub_queue_depth: 0"), "config:1: pub_queue_depth"),
        (setup("controlplane_url: localhost:1"), "must start with http://"),
        (setup("controlplane_url: [http://localhost:1/v1]"), "must have no path"),
        (setup("controlplane_url: http://localhost:1\nauth_keys_file: k"), "is for a lone broker"),
        (setup("advertise_addr: 0.0.0.0:5000"), "that a client can connect to"),
        (setup("").env("FELIX_CORE_SHARD", "1"), "did you mean FELIX_CORE_SHARDS"),
        (setup("").env("FELIX_INITIAL_MTU", "9"), "FELIX_INITIAL_MTU"),
    ] {
        let error = broker.command().run().failure();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn an_address_or_a_directory_in_use_names_its_key() {
    let first = start("");
    for (key, value) in [
        ("quic_bind", first.addr().to_string()),
        ("metrics_bind", first.listener("metrics_bind").unwrap().to_string()),
        ("state_dir", first.setup().data_dir().display().to_string()),
    ] {
        let second = setup("").env(format!("FELIX_{}", key.to_uppercase()), &value);
        let error = second.command().run().failure();
        assert!(error.contains(key) && error.contains(&value), "{error}");
    }
}
