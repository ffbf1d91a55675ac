use felix_fila_config::{Env, File, Loaded, Loader};

use crate::{Flat, Policy, flat, nested};

#[test]
fn a_variable_overrides_the_file_unless_the_loader_says_otherwise() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("app.yml");
    std::fs::write(&path, "wait: true\nqueue_depth: 2\nurl: null").unwrap();
    let env = Env::from_iter([("APP_QUEUE_DEPTH", "3"), ("APP_MODE", "block"), ("APP_URL", "u")]);
    let loader = || Loader::new("APP_", &env).file(File::yaml().named(Some(&path)));

    let server = loader().load(Flat::default()).unwrap();
    assert_eq!((server.config.queue_depth, server.config.wait), (3, true));
    assert_eq!(server.source("queue_depth"), "env APP_QUEUE_DEPTH");
    assert_eq!(server.source("wait"), format!("file {}:1", path.display()));
    assert!(!server.is_set("bind"));

    let client = loader().file_overrides_env().load(Flat::default()).unwrap();
    assert_eq!(client.source("queue_depth"), format!("file {}:2", path.display()));
    let Flat { queue_depth, policy, url, .. } = client.config;
    assert_eq!((queue_depth, policy, url), (2, Policy::Block, None));
}

#[test]
fn the_file_is_the_named_one_then_the_variables_then_the_first_default_that_exists() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name: &str| dir.path().join(name);
    for name in ["1", "2", "3", "4"] {
        std::fs::write(path(name), format!("queue_depth: {name}")).unwrap();
    }
    let depth = |named: Option<&str>, variable: Option<&str>| {
        let env = Env::from_iter(variable.map(|name| ("APP_CONFIG", path(name))));
        let file = File::yaml().named(named.map(path)).variable("APP_CONFIG");
        let file = file.or_default(path("none")).or_default(path("3")).or_default(path("4"));
        let loaded = Loader::new("APP_", &env).file(file).load(Flat::default());
        loaded.map(|loaded| (loaded.config.queue_depth, loaded.warnings.len()))
    };
    assert_eq!(depth(Some("1"), Some("2")), Ok((1, 0)));
    assert_eq!(depth(None, Some("2")), Ok((2, 0)));
    assert_eq!(depth(None, None), Ok((3, 0)));
    assert!(depth(Some("none"), None).unwrap_err().to_string().contains("none: No such file"));
    assert!(depth(None, Some("none")).unwrap_err().to_string().contains("named by APP_CONFIG"));
}

#[test]
fn older_names_are_read_in_order_and_a_conflict_is_reported() {
    let loaded = flat("", &[("APP_OLDER", "1"), ("APP_OLD_DEPTH", "2")]).unwrap();
    assert_eq!(loaded.config.queue_depth, 2);
    assert_eq!(loaded.warnings, ["APP_OLDER is ignored, because APP_OLD_DEPTH is set too"]);
    let loaded = nested("", &[("APP_DATA_DIR", "d"), ("APP_STORAGE_DATA_DIR", "")]).unwrap();
    assert_eq!(loaded.config.storage.data_dir.to_str(), Some("d"));
}

#[test]
fn an_empty_variable_clears_an_optional_key_and_leaves_any_other() {
    let variables = [("APP_URL", ""), ("APP_QUEUE_DEPTH", ""), ("APP_WAIT", "\"true\"\r")];
    let Loaded { config, warnings, .. } = flat("url: a\nqueue_depth: 2", &variables).unwrap();
    assert_eq!(warnings, ["APP_QUEUE_DEPTH: queue_depth has no value there, which is ignored"]);
    assert_eq!((config.url, config.queue_depth, config.wait), (None, 2, true));
}

#[test]
fn a_wrong_value_is_refused_even_when_overridden() {
    let error = flat("", &[("APP_OLDER", "-1")]).unwrap_err();
    assert_eq!(error, "APP_OLDER: queue_depth = \"-1\": must not be negative");
    assert!(flat("wait: 7", &[("APP_WAIT", "true")]).unwrap_err().starts_with("F:1: wait"));
}

#[test]
fn an_unknown_variable_is_an_error_when_near_a_real_one_and_else_a_warning() {
    let error = flat("", &[("APP_QUEUE_DEPHT", "1")]).unwrap_err();
    assert_eq!(error, "APP_QUEUE_DEPHT: unknown variable; did you mean APP_QUEUE_DEPTH?");
    let loaded = flat("", &[("APP_XY", "1"), ("APPLE", "1")]).unwrap();
    assert_eq!(loaded.warnings, ["APP_XY is not a setting and is ignored"]);
}

#[test]
fn allowed_variables_and_those_of_kubernetes_pass_silently() {
    let variables = [
        ("APP_ADDR", "a:1"),
        ("APP_PORT", "tcp://10.0.0.1:5555"),
        ("APP_SERVICE_HOST", "10.0.0.1"),
        ("APP_SERVICE_PORT", "5555"),
        ("APP_SERVICE_PORT_HTTP", "5556"),
        ("APP_PORT_5000_UDP", "udp://10.0.0.1:5000"),
        ("APP_EXTERNAL_PORT_5555_TCP_ADDR", "10.0.0.1"),
    ];
    assert_eq!(flat("", &variables).unwrap().warnings, [""; 0]);
    assert_eq!(flat("", &[("APP_PORT", "5555")]).unwrap().warnings.len(), 1);
}
