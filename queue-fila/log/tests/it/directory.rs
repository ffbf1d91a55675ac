//! Which directories are taken, and that the others are left as they were.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use fila_log::{Error, Log};

use crate::model::{Node, options};

fn contents(dir: &Path) -> BTreeMap<String, (Vec<u8>, std::time::SystemTime)> {
    let describe = |item: fs::DirEntry| {
        let state = (fs::read(item.path()).unwrap(), item.metadata().unwrap().modified().unwrap());
        (item.file_name().into_string().unwrap(), state)
    };
    fs::read_dir(dir).unwrap().map(|item| describe(item.unwrap())).collect()
}

fn refusal(dir: &Path) -> Error {
    let before = contents(dir);
    let error = Log::open(dir, options(4096)).err().expect("the directory is refused");
    assert_eq!(Log::salvage(dir).err().map(|error| error.to_string()), Some(error.to_string()));
    assert!(contents(dir) == before);
    error
}

#[test]
fn a_second_opener_is_refused_until_the_first_closes() {
    let dir = tempfile::tempdir().unwrap();
    let (log, _) = Log::open(dir.path(), options(4096)).unwrap();
    assert!(matches!(refusal(dir.path()), Error::Locked { .. }));
    log.close().unwrap();
    Log::open(dir.path(), options(4096)).unwrap();
}

#[test]
fn a_newer_format_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    Log::open(dir.path(), options(4096)).unwrap();
    fs::write(dir.path().join("fila.format"), "fila format 3\nfila format 3\nanything").unwrap();
    assert!(matches!(refusal(dir.path()), Error::Newer { version: 3, .. }));
}

#[test]
fn only_an_empty_directory_becomes_ours() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("thesis.txt"), "do not lose").unwrap();
    assert!(matches!(refusal(dir.path()), Error::Foreign { file, .. } if file == "thesis.txt"));
    assert!(matches!(
        Log::open(dir.path().join("thesis.txt"), options(4096)),
        Err(Error::Io { .. })
    ));

    fs::remove_file(dir.path().join("thesis.txt")).unwrap();
    fs::create_dir(dir.path().join("lost+found")).unwrap();
    fs::create_dir(dir.path().join("meta")).unwrap();
    assert!(matches!(Log::salvage(dir.path()), Err(Error::Invalid(_))));
    Log::open(dir.path(), options(4096)).unwrap();

    fs::write(dir.path().join("notes.log"), "an operator's").unwrap();
    Log::open(dir.path(), options(4096)).unwrap();
    assert!(dir.path().join("notes.log").exists());
}

#[test]
fn a_segment_size_out_of_range_is_refused_and_a_changed_one_is_taken() {
    let mut node = Node::new(4096);
    node.flow(0..100, 200, 3);
    node.checkpoint();
    for (round, segment_bytes) in [(1, 1024), (2, 5000), (3, 16384)] {
        node.disk.kill();
        node = Node::open(&node.disk, options(segment_bytes)).unwrap();
        node.flow(round * 100..round * 100 + 100, 200, 3);
        node.checkpoint();
        node = node.assert_survives_power_loss();
    }
    assert_eq!(node.queues.0[&1].messages.len(), 134);
    assert!(matches!(Log::open_on(node.disk.mount(), options(10)), Err(Error::Invalid(_))));
}
