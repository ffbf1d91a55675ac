use std::path::Path;

use felix_fila_runtime_store::limits::{MAX_KEYS, MAX_TOTAL_BYTES, MAX_VALUE_BYTES};
use felix_fila_runtime_store::{Error, Refused, RuntimeStore};

fn listed<'a>(entries: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    entries.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
}

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else if let Err(error) = std::fs::copy(entry.path(), to.join(entry.file_name())) {
            assert_eq!(error.kind(), std::io::ErrorKind::NotFound);
        }
    }
}

#[test]
fn a_change_is_in_the_files_when_its_call_returns() {
    let dir = tempfile::tempdir().unwrap();
    let store = RuntimeStore::open(dir.path().join("live")).unwrap();
    let large = "x".repeat(MAX_VALUE_BYTES);
    for key in 0..20 {
        store.set(&key.to_string(), &large).unwrap();
    }
    store.set("3", "").unwrap();
    assert_eq!([store.delete("4").unwrap(), store.delete("4").unwrap()], [true, false]);

    copy(&dir.path().join("live"), &dir.path().join("crashed"));
    let recovered = RuntimeStore::open(dir.path().join("crashed")).unwrap();
    assert_eq!(recovered.snapshot().len(), 19);
    assert!(recovered.snapshot() == store.snapshot());
}

#[test]
fn a_directory_takes_one_store_at_a_time() {
    let dir = tempfile::tempdir().unwrap();
    let first = RuntimeStore::open(&dir).unwrap();
    first.set("a", "1").unwrap();
    assert!(matches!(RuntimeStore::open(&dir), Err(Error::InUse(path)) if path == dir.path()));
    drop(first);
    assert_eq!(RuntimeStore::open(&dir).unwrap().get("a").as_deref(), Some("1"));
}

#[test]
fn listing_goes_by_prefix_and_page_and_a_snapshot_stays_as_it_was() {
    let store = RuntimeStore::default();
    store.replace([("a", "0"), ("b.", "1"), ("b.x", "2"), ("c", "3")]).unwrap();
    let before = store.snapshot();
    store.set("b.y", "4").unwrap();
    assert_eq!(listed(before.list("b.")), "b.=1 b.x=2");
    assert_eq!(listed(store.snapshot().list_after("b.", "b.")), "b.x=2 b.y=4");
}

#[test]
fn watchers_hear_of_changes_only() {
    let dir = tempfile::tempdir().unwrap();
    let store = RuntimeStore::open(&dir).unwrap();
    store.replace([("a", "1"), ("b", "2")]).unwrap();
    let mut watcher = store.watch();
    store.replace([("b", "2"), ("a", "1")]).unwrap();
    store.delete("none").unwrap();
    assert!(!watcher.has_changed().unwrap());

    store.replace([("b", "3")]).unwrap();
    assert!(watcher.has_changed().unwrap());
    assert_eq!(listed(watcher.borrow_and_update().list("")), "b=3");
    drop(store);
    assert_eq!(listed(RuntimeStore::open(&dir).unwrap().snapshot().list("")), "b=3");
}

#[test]
fn each_limit_refuses_and_changes_nothing() {
    let store = RuntimeStore::default();
    let long = "x".repeat(MAX_VALUE_BYTES + 1);
    for (key, value, refusal) in [
        ("", "", Refused::BadKey),
        ("\0format", "", Refused::BadKey),
        (&long[..513], "", Refused::KeyTooLong(513)),
        ("a", &long, Refused::ValueTooLong(long.len())),
    ] {
        assert!(matches!(store.set(key, value), Err(Error::Refused(why)) if why == refusal));
    }
    let too_many = (0..=MAX_KEYS).map(|key| (key.to_string(), ""));
    assert!(matches!(store.replace(too_many), Err(Error::Refused(Refused::Full))));
    assert!(store.snapshot().is_empty());

    let value = &long[..MAX_VALUE_BYTES - 3];
    let keys = (0..MAX_TOTAL_BYTES / MAX_VALUE_BYTES).map(|key| (format!("{key:03}"), value));
    store.replace(keys).unwrap();
    assert_eq!(store.check_set("a", ""), Err(Refused::Full));
    store.set("000", &value[1..]).unwrap();
    assert_eq!(store.check_set("a", ""), Ok(()));
}

#[test]
fn newer_or_foreign_data_is_refused() {
    let open_with = |key: &str, value: &[u8]| {
        let dir = tempfile::tempdir().unwrap();
        let db = sled::Config::new().path(&dir).flush_every_ms(None).open().unwrap();
        db.insert(key, value).and_then(|_| db.flush()).unwrap();
        drop(db);
        RuntimeStore::open(&dir)
    };
    assert!(matches!(open_with("a", b"1"), Err(Error::Storage(_))));
    assert!(matches!(open_with("\0format", &[0, 0, 0, 2]), Err(Error::NewerFormat(2))));
}
