//! Bytes worked out from `docs/fila-disk-format.md`. If one changes, old files cannot be read.

use bytes::Bytes;
use felix_fila_wire::{
    headers::Headers,
    records::Records,
    topic::{Append, Appended, Run},
};
use fila_core::Progress;
use fila_replication::{Machine, format::entry};
use fila_topic::{
    Batch, Command, Content, Expiry, Head, Id, Image, Leader, Ledger, Mark, Policy, Receipt,
    Refusal, Seen,
};

use super::image_bytes;
use crate::{
    format::{CHANGE, topic},
    format_tests::vectors::hex,
    registry::{Change, Registry},
};

const EXPIRY: Expiry =
    Expiry { now: 300, retention: 9, max_bytes: 1024, needed: Some(5), drops: true };

/// The id that a leader gives the idempotency key `k` of the stream `a`.
fn id_of_key() -> Id {
    let policy = Policy { name: "a".into(), patterns: vec![], first_position: 1, expiry: EXPIRY };
    let (image, records) = (Image::default(), Records::of(&Headers::default(), b"hi"));
    let append = Append { idempotency_key: Some("k".into()), records, ..Append::default() };
    let mut leader = Leader::new(&image, policy);
    leader.publish(&image, None, [Ok(append)], 300).unwrap();
    let id = |command| if let Command::Seen(id, _) = command { Some(id) } else { None };
    leader.seal(&image, true).unwrap().commands.into_iter().find_map(id).unwrap()
}

fn every_command() -> Batch<Content> {
    let (stream, key) = ("a".into(), Some("k".into()));
    let records = Records::of(&Headers::default(), b"hi");
    let one = Run { position: 5, seq: 1, previous: 0, time: 300, stream, key, records };
    let records = Records::of(&Headers::from_pairs([("h", "v")]).unwrap(), b"x");
    let two = Run { position: 6, seq: 2, previous: 5, key: None, records, ..one.clone() };
    let block = |run| Content::Runs(vec![(run, Vec::new())]);
    let (id, first) = (Id::of_stream("a"), Mark { seq: 1, position: 5 });
    let added = |duplicate| Ok(Appended { position: 5, seq: 1, duplicate });
    let outcomes = [(added(false), 2), (added(true), 1), (Err(Refusal::Held), 1)].into();
    let commands = vec![
        Command::Skip(5),
        Command::Append { first: 5, count: 1, bytes: 20, body: block(one.clone()) },
        Command::Append { first: 6, count: 1, bytes: 21, body: block(two) },
        Command::Merge { first: 5, count: 1, body: block(one) },
        Command::Head(id, Head { last: Mark { seq: 2, position: 6 }, unmarked: 8 }),
        Command::Mark(id, first),
        Command::Seen(id_of_key(), Seen { first, time: 300 }),
        Command::Receipt {
            producer: 9,
            oldest: 7,
            receipt: Receipt { number: 8, stream: None, outcomes },
        },
        Command::Progress([(10, Progress { next: 5, lost: 3 })].into()),
        Command::Rewind,
    ];
    Batch { serial: 1, time: 300, expiry: EXPIRY, commands }
}

const ENTRY: &str = "
    04 07 01 ac02  ac02 09 8008 06 01  0a
    03 05
    01 05 01 14 11000000 70964f5c  05 01 00 ac02 0161 016b 03 04 6869
    01 06 01 15 14000000 d961aa55  06 02 01 ac02 0161 00 07 03 04 0168 0176 78
    02 05 01 11000000 70964f5c  05 01 00 ac02 0161 016b 03 04 6869
    04 ca978112ca1bbdcafac231b39a23dc4d 02 06 08
    05 ca978112ca1bbdcafac231b39a23dc4d 01 05
    06 d4844f5963efec3016cf8e49e23840bd 01 05 ac02
    07 0900000000000000 07  08 03  00 05 01 02  01 05 01 01  06 01
    08 01 0a 05 03
    09";

/// The entry above at address 0, applied.
const IMAGE: &str = "
    0a000000 20  01 ac02 ac02 00 07 29 00
    13000000 21  05 00 ac02 01 01 14 4b 11  06 14 ac02 00 01 15 30 14
    03000000 22  01 05
    14000000 23  ca978112ca1bbdcafac231b39a23dc4d 02 06 08
    13000000 24  ca978112ca1bbdcafac231b39a23dc4d 01 05
    15000000 25  d4844f5963efec3016cf8e49e23840bd 01 05 ac02
    14000000 26  bd5c9e798547f38f 0900000000000000 07 ac02
    1d000000 27  bd5c9e798547f38f 0900000000000000 08 03  00 05 01 02  01 05 01 01  06 01
    04000000 28  0a 05 03
    01000000 00";

#[test]
fn a_batch_and_an_image_have_these_bytes() {
    let entry = topic::encode(7, &every_command());
    assert_eq!(entry, hex(ENTRY));
    let keys: Vec<u64> = topic::blobs(&entry).map(|(key, _)| key).collect();
    assert_eq!(keys, [12, 14, 13]);
    let mut ledger = Ledger::default();
    assert!(ledger.apply(topic::decode(&entry, 0).unwrap().1));
    assert_eq!(image_bytes(ledger.image()), hex(IMAGE));
}

#[test]
fn the_refusals_have_these_tags() {
    use Refusal::*;
    let refusals = [Invalid, Denied, Unclaimed, TooLarge, Held, DiskFull, MemoryFull, Stale];
    let receipt =
        Receipt { number: 8, stream: None, outcomes: refusals.map(|why| (Err(why), 1)).into() };
    let commands = vec![Command::Receipt { producer: 9, oldest: 7, receipt }];
    let entry = topic::encode(7, &Batch { commands, ..every_command() });
    assert!(entry.ends_with(&hex("08 08  0201 0301 0401 0501 0601 0701 0801 0901")));
}

/// What every definition has.
const COMMON: &str = r#""settings":{},"token_lease_ms":0,
    "placement":{"nodes":[1],"leader":1,"founders":[5]},
    "main":{"paused":false,"paused_keys":[],"declarations":[]},
    "dead":{"paused":false,"paused_keys":[],"declarations":[]}"#;

const CHANGES: [&str; 3] = [
    r#"{"retired_topics":["gone"]}"#,
    r#"{"put_queue":{"name":"orders","number":1,COMMON,"topic":{
        "epoch":7,"first_position":8,"retention_ms":9,"max_bytes":1024,"on_full":"drop",
        "streams":["a.>"],"claims":[{"pattern":"a.x","epoch":7},{"pattern":"a.>","epoch":11}]}}}"#,
    r#"{"put_queue":{"name":"mail","number":2,COMMON,
        "bindings":[{"id":10,"topic":"orders","stream":"a.*","from":5}]}}"#,
];

fn change(json: &str) -> Bytes {
    let json: String = json.replace("COMMON", COMMON).split_whitespace().collect();
    [&[CHANGE], json.as_bytes()].concat().into()
}

/// The registry that a checkpoint of this one gives.
fn reloaded(registry: &mut Registry) -> Registry {
    let (mut state, mut loaded) = (Vec::new(), Registry::default());
    registry.capture().write(&mut state, &|blob| blob).unwrap();
    loaded.load(&mut state.as_slice()).map(|()| loaded).unwrap()
}

#[test]
fn the_registry_keeps_topics_and_bindings_as_this_json() {
    let mut registry = Registry::default();
    for stored in CHANGES.map(change) {
        let read: Change = entry::decode(CHANGE, &stored).unwrap();
        assert_eq!(entry::encode(CHANGE, &read), stored);
        registry.apply(1, &stored, 0).unwrap();
    }
    let mut loaded = reloaded(&mut registry);
    assert_eq!(loaded.definitions(), registry.definitions());
    assert_eq!(
        loaded.claims().find("a.y").map(|(it, epoch)| (&*it.name, epoch)),
        Some(("orders", 11))
    );
    let bindings = loaded.bindings("orders").map(|(queue, it)| (queue.as_str(), it.id, it.from));
    assert_eq!(Vec::from_iter(bindings), [("mail", 10, 5)]);

    loaded.apply(1, &change(r#"{"delete_queue":"orders"}"#), 0).unwrap();
    let mut loaded = reloaded(&mut loaded);
    assert!(loaded.claims().is_empty() && loaded.queue("mail").unwrap().bindings.is_empty());
    let are_retired =
        |it: &Registry| ["gone", "orders", "new"].map(|name| it.retired_topics().contains(name));
    assert_eq!(are_retired(&loaded), [true, true, false]);
    loaded.apply(1, &change(r#"{"retired_topics":null}"#), 0).unwrap();
    assert_eq!(are_retired(&reloaded(&mut loaded)), [true; 3]);
}

#[test]
fn a_topic_or_a_binding_that_is_not_understood_is_refused() {
    for (json, known, unknown) in [
        (CHANGES[1], r#""drop""#, r#""block""#),
        (CHANGES[1], r#""a.x""#, r#""a.>.x""#),
        (CHANGES[1], r#""first_position":8"#, r#""first_position":8,"compact":true"#),
        (CHANGES[2], r#""from":5"#, r#""from":5,"to":6"#),
    ] {
        let stored = change(&json.replace(known, unknown));
        assert!(entry::decode::<Change>(CHANGE, &stored).is_err(), "{unknown}");
    }
}
