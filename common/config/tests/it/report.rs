use felix_fila_config::{reference, validate};
use serde_json::json;

use crate::{Flat, nested};

#[test]
fn the_printed_configuration_gives_each_value_and_its_source() {
    let loaded = nested("", &[("APP_STORAGE_CACHE", "2048 kib")]).unwrap();
    let printed = loaded.to_json();
    assert_eq!(
        printed["storage.cache"],
        json!({"value": "2MiB", "source": "env APP_STORAGE_CACHE"})
    );
    assert_eq!(printed["auth.key"], json!({"value": null, "source": "default"}));
    assert_eq!(loaded.to_text().lines().next(), Some("storage.data_dir = \"data\"  # default"));
    assert_eq!(
        loaded.error("storage.cache", "too small").to_string(),
        "APP_STORAGE_CACHE: storage.cache: too small"
    );
}

#[test]
fn a_secret_is_never_shown() {
    let loaded = nested("[auth]\nkey = 'hunter2'", &[]).unwrap();
    assert_eq!(loaded.config.auth.key.as_ref().unwrap().expose(), "hunter2");
    for shown in [
        loaded.to_text(),
        loaded.to_json().to_string(),
        format!("{loaded:?}"),
        nested("[auth]\nkey = \"hunter2\\u0007\"", &[]).unwrap_err(),
        nested("[auth]\nkey = \"hunter2", &[]).unwrap_err(),
    ] {
        assert!(shown.contains("key") && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn the_reference_comes_from_the_declaration() {
    let table = reference::<Flat>("APP_");
    assert_eq!(
        table.lines().skip(3).collect::<Vec<_>>(),
        [
            "| `url` | string | none | `APP_URL` | Null means standalone. |",
            "| `wait` | boolean | `false` | `APP_WAIT` | Wait \\| shed. |",
            "| `queue_depth` | integer, from 1 to 4096 | `64` | `APP_QUEUE_DEPTH`, \
             `APP_OLD_DEPTH`, `APP_OLDER` | Slots. |",
            "| `policy` | `block`, `drop_new` | `drop_new` | `APP_MODE` | When full. |",
        ]
    );
}

#[test]
fn ranges_hold_for_fields_set_in_code() {
    assert_eq!(validate(&Flat::default()), Ok(()));
    let error = validate(&Flat { queue_depth: 0, ..Flat::default() }).unwrap_err();
    assert_eq!(error.to_string(), "queue_depth = 0: must be from 1 to 4096");
}
