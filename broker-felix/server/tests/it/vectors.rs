//! The examples in `docs/felix-protocol.md`, and that no damage to them panics a decoder.

use bytes::{Bytes, BytesMut};
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::cache::{self, Operation};
use felix_fila_wire::felix::cluster::{Member, Owners, View, ViewId};
use felix_fila_wire::felix::control::{ApiKey, Origin, Request, Role};
use felix_fila_wire::felix::cursor::Cursor;
use felix_fila_wire::felix::delivery::{self, Credit, Decoder, Delivery, Events, Gap, Start};
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::peer::{Peer, PeerHello, PeerStatus};
use felix_fila_wire::felix::publish::{self, Ack, Flushed, Publish};
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::felix::{Policy, Position, from_json, kind, put, put_json};
use felix_fila_wire::frame;
use felix_fila_wire::headers::Headers;
use felix_fila_wire::topic::Sequence;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::support::repository;

/// Each example's title, and the frame as the code writes it.
fn examples() -> Vec<(&'static str, BytesMut)> {
    let (none, some) = (Headers::default(), Headers::from_pairs([("k", "v")]).unwrap());
    let records = Records::encode([(&none, &b"hi"[..]), (&some, b"yo")]);
    let (stream, first) = (std::sync::Arc::<str>::from("a.b"), Position::new(9, 300));
    let example = |title, write: &dyn Fn(&mut BytesMut)| {
        let mut frame = BytesMut::new();
        write(&mut frame);
        (title, frame)
    };
    let hello = Request::Hello { version: 1, role: Role::Event, api_key: None, via: None };
    let keyed = Request::Hello {
        version: 1,
        role: Role::Cache,
        api_key: Some(ApiKey::new("k")),
        via: None,
    };
    let subscribe = Request::Subscribe {
        subscription: 5,
        pattern: "a.*".into(),
        from: Origin::Latest,
        credit: 4096,
        part: None,
        owner: None,
    };
    let id = ViewId { cluster: "c1".into(), version: 3 };
    let brokers = vec![Member { id: "a:5000".into(), addr: "a:5000".into() }];
    let peer = PeerHello::new(Peer { id: "b:5000".into(), renews: Some(id.clone()) });
    let status = PeerStatus { view: Some(id.clone()), releasing: false, leased: true };
    let view = View { id, from: "a:5000".into(), sync_interval_ms: 2000, brokers, expired: vec![] };
    let redirect = RequestError::redirect(Code::Moved, "moved", Some("b:5000".into()));
    vec![
        example("new view", &|out| put_json(out, kind::NEW_VIEW, 0, &view)),
        example("use view", &|out| view.id.put(out)),
        example("redirect", &|out| redirect.put(out, 7)),
        example("peer hello", &|out| put_json(out, kind::CONTROL, 1, &peer)),
        example("peer status", &|out| put_json(out, kind::REPLY, 1, &status)),
        example("hello", &|out| put_json(out, kind::CONTROL, 1, &hello)),
        example("hello with a key", &|out| put_json(out, kind::CONTROL, 1, &keyed)),
        example("subscribe", &|out| put_json(out, kind::CONTROL, 2, &subscribe)),
        example("publish", &|out| {
            publish::open(out, &stream);
            out.extend_from_slice(records.bytes());
            publish::seal(out, 7, 2);
        }),
        example("publish_json", &|out| {
            publish::open_json(out, &stream, records.clone());
            publish::seal(out, 7, 2);
        }),
        example("ack", &|out| Ack::default().put(out, 7)),
        example("commit ack", &|out| {
            let mut ack = Ack::default();
            ack.push(first, 2);
            ack.put(out, 7);
        }),
        example("flush", &|out| put(out, kind::FLUSH, 8, |_| ())),
        example("flushed", &|out| put_json(out, kind::REPLY, 8, &Flushed::default())),
        example("error", &|out| RequestError::refused(Code::Overloaded, "full").put(out, 7)),
        example("number", &|out| {
            publish::put_number(out, Sequence { producer: 7, number: 3, oldest: 1 });
        }),
        example("cursor", &|out| {
            delivery::put_cursor(out, &Cursor { claims: 5, topics: vec![first] })
        }),
        example("place", &|out| delivery::put_place_in_topic(out, first)),
        example("select", &|out| delivery::put_select(out, 5)),
        example("start", &|out| Start::new(first, false).put(out)),
        example("events", &|out| {
            let (stream, records) = (stream.clone(), records.clone());
            Events { stream, first, policy: Policy::DropNew, records, place: None }.put(out, []);
        }),
        example("gap", &|out| Gap::Counted { stream: stream.clone(), first, count: 2 }.put(out)),
        example("unknown gap", &|out| Gap::Unknown.put(out)),
        example("end", &|out| delivery::put_end(out, &RequestError::refused(Code::Denied, "no"))),
        example("credit", &|out| Credit { subscription: 5, bytes: 4096 }.put(out)),
        example("put", &|out| Operation::Put { value: "v".into(), ttl_ms: 1000 }.put(out, 3, b"k")),
        example("get", &|out| Operation::Get.put(out, 4, b"k")),
        example("delete", &|out| Operation::Delete.put(out, 5, b"k")),
        example("value", &|out| cache::put_value(out, 4, Some(b"v"))),
        example("miss", &|out| cache::put_value(out, 4, None)),
    ]
}

/// The frames of the page's `frame` blocks: a title, then lines of hex or of quoted text, each of
/// which may end in a comment.
fn documented() -> Vec<(String, Vec<u8>)> {
    let page = std::fs::read_to_string(repository("docs/felix-protocol.md")).unwrap();
    let blocks = page.split("```frame ").skip(1).map(|rest| rest.split("```").next().unwrap());
    let bytes = |line: &str| -> Vec<u8> {
        let line = line.split(" # ").next().unwrap().trim();
        match line.strip_prefix('\'') {
            Some(text) => text.trim_end_matches('\'').into(),
            None => {
                line.split_whitespace().map(|hex| u8::from_str_radix(hex, 16).unwrap()).collect()
            }
        }
    };
    let frame =
        |(title, lines): (&str, &str)| (title.into(), lines.lines().flat_map(bytes).collect());
    blocks.map(|block| frame(block.split_once('\n').unwrap())).collect()
}

/// Decodes a whole frame with the decoder for its kind.
fn decode(bytes: &[u8]) -> Result<(), DecodeError> {
    let frame::Frame { kind, body } =
        frame::split(&mut bytes.into(), 1 << 20)?.ok_or(DecodeError::Truncated)?;
    if kind >= kind::SELECT {
        if let Delivery::Events(mut events) = Decoder::default().decode(kind, &body)? {
            assert_eq!(events.records.count(), std::iter::from_fn(|| events.records.pop()).count());
        }
        return Ok(());
    }
    let after =
        |skip: usize| body.get(skip..).map(Bytes::copy_from_slice).ok_or(DecodeError::Truncated);
    match kind {
        kind::CONTROL => from_json::<Request>(&after(4)?).map(drop),
        kind::PUBLISH | kind::PUBLISH_JSON => Publish::decode(kind, 2, &after(8)?).map(drop),
        kind::NUMBER => publish::decode_number(&after(4)?).map(drop),
        kind::FLUSH => Ok(()),
        kind::CREDIT => Credit::decode(&after(4)?).map(drop),
        kind::USE_VIEW => ViewId::decode(&after(4)?).map(drop),
        kind::NEW_VIEW => from_json::<View>(&after(4)?).map(drop),
        kind::REPLY if from_json::<Flushed>(&after(4)?).is_ok() => Ok(()),
        kind::REPLY => from_json::<PeerStatus>(&after(4)?).map(drop),
        kind::ERROR => from_json::<RequestError>(&after(4)?).map(drop),
        kind::ACK => Ack::decode(&after(4)?).map(|ack| _ = ack.position(1)),
        kind::VALUE => cache::decode_value(after(4)?).map(drop),
        _ => Operation::decode(kind, &after(4)?).map(drop),
    }
}

#[test]
fn the_page_shows_the_bytes_that_the_code_writes_and_reads() {
    let (mut documented, mut examples) = (documented(), examples());
    documented.sort();
    examples.sort();
    assert_eq!(documented.len(), examples.len());
    for ((title, shown), (expected_title, written)) in documented.into_iter().zip(examples) {
        assert_eq!(
            (title.as_str(), Bytes::from(shown)),
            (expected_title, written.clone().freeze())
        );
        assert_eq!(decode(&written), Ok(()), "{title}");
    }
}

#[test]
fn the_page_shows_the_owners_that_the_code_finds() {
    let page = std::fs::read_to_string(repository("docs/felix-protocol.md")).unwrap();
    let ids = ["a:5000", "b:5000", "c:5000"];
    for name in ["prices.eur", "prices.chf", "prices.usd"] {
        let row = format!("| `{name}` | `{}` |", ids[Owners::new(ids).of(name.as_bytes())]);
        assert!(page.contains(&row), "{row}");
    }
}

#[test]
fn damage_is_refused_or_decoded_and_never_panics() {
    for (title, frame) in examples() {
        let mut refused = 0;
        for index in 0..frame.len() {
            for byte in [0, 1, 0x7f, 0x80, 0xff, frame[index] ^ 1] {
                let mut damaged = frame.clone();
                damaged[index] = byte;
                refused += usize::from(decode(&damaged).is_err());
            }
            let mut cut = frame[..index.max(4)].to_vec();
            cut[0] = index.saturating_sub(4) as u8;
            refused += usize::from(decode(&cut).is_err());
        }
        assert!(refused > 0, "{title}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_spliced_body_never_panics_and_keeps_its_count(
        (_, example) in select(examples()),
        splices in vec((any::<Index>(), 0..4usize, vec(any::<u8>(), 0..12)), 1..4),
    ) {
        let frame::Frame { kind, body } = frame::split(&mut example.clone(), 1 << 20)?.unwrap();
        let mut body = body.to_vec();
        for (at, cut, bytes) in splices {
            let at = at.index(body.len() + 1);
            body.splice(at..body.len().min(at + cut), bytes);
        }
        let mut spliced = BytesMut::new();
        frame::put(&mut spliced, kind, |out| out.extend_from_slice(&body));
        _ = decode(&spliced);
    }

    #[test]
    fn a_publish_gives_back_the_events_that_it_was_made_of(
        events in vec(("[a-z]{1,8}", ".{0,40}", vec(any::<u8>(), 0..300)), 1..8),
        as_json: bool,
    ) {
        let events: Vec<_> = events
            .into_iter()
            .map(|(name, value, payload)| {
                (Headers::from_pairs([(&*name, &*value)]).unwrap(), Bytes::from(payload))
            })
            .collect();
        let records = Records::encode(events.iter().map(|(headers, body)| (headers, &body[..])));
        let (mut out, count) = (BytesMut::new(), events.len() as u32);
        if as_json {
            publish::open_json(&mut out, "a.b", records);
        } else {
            publish::open(&mut out, "a.b");
            out.extend_from_slice(records.bytes());
        }
        publish::seal(&mut out, 7, count);
        let frame::Frame { kind, body } = frame::split(&mut out, 1 << 20)?.unwrap();
        let mut decoded = Publish::decode(kind, count, &body.slice(8..))?.records;
        prop_assert_eq!(std::iter::from_fn(|| decoded.pop()).collect::<Vec<_>>(), events);
    }
}
