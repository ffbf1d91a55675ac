use std::time::Duration;

use felix_fila_config::Size;

use crate::nested;

#[test]
fn every_spelling_of_a_section_and_a_value_loads() {
    for file in [
        "[storage]\ncache = \"8MB\"\ntimeout = \"90s\"\n[auth]\nenabled = true",
        "\u{feff}[storage]\r\ncache = '8 mb'\r\ntimeout = \"1m 30 s\"\r\n[auth]\r\nenabled = 'yes'",
        "[storage]\ncache = 8MB # why\ntimeout = 1.5m\n[auth]\nenabled = True\n",
        "storage = { cache = \"8000KB\", timeout = \"90S\" }\nauth.enabled = 1",
        "[storage]\ncache = “8MB”\ntimeout\u{a0}= 90 s\n[auth]\nenabled = ON",
    ] {
        let config = nested(file, &[]).unwrap_or_else(|error| panic!("{error}: {file}")).config;
        assert_eq!(
            (config.storage.cache, config.storage.timeout, config.auth.enabled),
            (Size(8_000_000), Duration::from_secs(90), true)
        );
    }
}

#[test]
fn a_list_is_the_same_in_a_file_and_in_a_variable() {
    let file = nested("[auth]\npeers = ['a:1', '[::1]:2']", &[]).unwrap().config.auth.peers;
    let variable = nested("", &[("APP_AUTH_PEERS", "a:1, [::1]:2,")]).unwrap().config.auth.peers;
    assert_eq!(file, variable);
    assert_eq!(file.iter().map(ToString::to_string).collect::<Vec<_>>(), ["a:1", "[::1]:2"]);
}

#[test]
fn errors_name_the_line_the_key_and_the_fix() {
    for (file, expected) in [
        (
            "[storage]\ntimeout = 30",
            "F:2: storage.timeout = \"30\": a duration needs a unit, such as \"30s\" or \"30ms\"",
        ),
        ("[storage]\ntimeout = '0s'", "F:2: storage.timeout = \"0s\": must be at least 1ms"),
        ("[storag]\ncache = '1MB'", "F:1: unknown section \"storag\"; the nearest is [storage]"),
        ("[auth]\ncache = '1MB'", "F:2: unknown key \"auth.cache\"; the nearest is storage.cache"),
        ("enabled = true", "F:1: unknown key \"enabled\"; the nearest is auth.enabled"),
        ("auth = true", "F:1: auth is a section: write [auth]"),
        ("[storage]\ndata_dir = ''", "F:2: storage.data_dir = \"\": must not be empty"),
        ("[auth]\nenabled = true\nenabled = false", "F:3: enabled: bad TOML: duplicate key"),
    ] {
        assert_eq!(nested(file, &[]).unwrap_err(), expected);
    }
}

#[test]
fn a_value_that_could_mean_two_things_is_refused() {
    for line in ["data_dir = \"C:\\temp\"", "data_dir = a#b", "data_dir = null", "data_dir = a ; b"]
    {
        let error = nested(format!("[storage]\n{line}"), &[]).unwrap_err();
        assert!(error.starts_with("F:2: ") && error.contains("data_dir"), "{error}");
    }
}

#[test]
fn deep_nesting_is_refused() {
    for file in [format!("a = {}", "[".repeat(100_000)), format!("{}a = 1", "a.".repeat(100_000))] {
        assert!(nested(file, &[]).unwrap_err().starts_with("F:1: "));
    }
}
