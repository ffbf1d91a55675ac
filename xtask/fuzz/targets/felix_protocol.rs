//! A stream of Felix frames, of either direction: their kinds do not overlap.
#![no_main]

use bytes::{Buf, Bytes, BytesMut};
use felix_fila_fuzz::{json, seed};
use felix_fila_wire::felix::cache::{self, Operation};
use felix_fila_wire::felix::cluster::{View, ViewId};
use felix_fila_wire::felix::control::{Request, Welcome};
use felix_fila_wire::felix::cursor::Cursor;
use felix_fila_wire::felix::delivery::{self, Credit, Decoder, Delivery};
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::felix::hints::Hints;
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::felix::publish::{self, Ack, Flushed, Publish};
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::felix::stats::Stats;
use felix_fila_wire::felix::{kind, put_json};
use felix_fila_wire::frame::{self, Frame};

libfuzzer_sys::fuzz_target!(init: seed(frames), |data: &[u8]| {
    Hints::read(data);
    if let Ok(cursor) = String::from_utf8_lossy(data).parse::<Cursor>() {
        assert_eq!(cursor.to_string().parse(), Ok(cursor));
    }
    let (mut stream, mut decoder) = (BytesMut::from(data), Decoder::default());
    while let Ok(Some(frame)) = frame::split(&mut stream, 1 << 20) {
        match frame.kind {
            kind::SELECT.. => deliver(&mut decoder, &frame),
            _ => exchange(frame),
        };
    }
});

/// The examples of the protocol's page, which a test holds to the code, the larger replies, and a
/// cursor as text.
fn frames() -> Vec<Vec<u8>> {
    let page = include_str!("../../../docs/felix-protocol.md");
    let bytes = |line: &str| -> Vec<u8> {
        let line = line.split(" # ").next().unwrap().trim();
        let hex = |hex| u8::from_str_radix(hex, 16).unwrap();
        match line.strip_prefix('\'') {
            Some(text) => text.trim_end_matches('\'').into(),
            None => line.split_whitespace().map(hex).collect(),
        }
    };
    let blocks = page.split("```frame ").skip(1).map(|rest| rest.split("```").next().unwrap());
    let mut frames: Vec<_> =
        blocks.map(|block| block.lines().skip(1).flat_map(bytes).collect()).collect();
    assert!(frames.len() > 10, "the page has lost its examples");
    let mut stats = BytesMut::new();
    put_json(&mut stats, kind::REPLY, 1, &Stats::default());
    frames.extend([stats.to_vec(), frames.concat(), b"t7.1:20.300:4".into()]);
    frames
}

fn deliver(decoder: &mut Decoder, frame: &Frame) -> Option<()> {
    let delivery = decoder.decode(frame.kind, &frame.body).ok()?;
    let (mut out, mut again) = (BytesMut::new(), Decoder::default());
    match &delivery {
        Delivery::Select(subscription) => delivery::put_select(&mut out, *subscription),
        Delivery::Start(start) => start.put(&mut out),
        Delivery::Gap(gap) => gap.put(&mut out),
        Delivery::Cursor(cursor) => delivery::put_cursor(&mut out, cursor),
        Delivery::Place(place) => delivery::put_place_in_topic(&mut out, *place),
        Delivery::End(why) => delivery::put_end(&mut out, why),
        Delivery::Events(events) => {
            assert!(events.end().seq > events.first.seq);
            walk(events.records.clone());
            if let Some(place) = events.place {
                delivery::put_place_in_topic(&mut out, place);
                again.decode(kind::PLACE, &body(out.split(), 0)).unwrap();
            }
            events.put(&mut out, []);
        }
    }
    assert_eq!(again.decode(frame.kind, &body(out, 0)), Ok(delivery));
    Some(())
}

fn exchange(Frame { kind, body: mut rest }: Frame) -> Option<()> {
    let id = rest.try_get_u32_le().ok()?;
    let mut out = BytesMut::new();
    match kind {
        kind::CONTROL => {
            if let Request::Subscribe { pattern, .. } = json(&rest)? {
                Pattern::parse(&pattern).ok()?.matches(&pattern);
            }
        }
        kind::PUBLISH | kind::PUBLISH_JSON => {
            let count = rest.try_get_u32_le().ok()?;
            let publish = Publish::decode(kind, count, &rest).ok()?;
            assert!(!publish.stream().is_empty());
            walk(publish.records);
        }
        kind::NUMBER => {
            let first = publish::decode_number(&rest).ok()?;
            publish::put_number(&mut out, first);
            assert_eq!(publish::decode_number(&body(out, 4)), Ok(first));
        }
        kind::CREDIT => {
            let credit = Credit::decode(&rest).ok()?;
            credit.put(&mut out);
            assert_eq!(Credit::decode(&body(out, 4)), Ok(credit));
        }
        kind::REPLY => _ = (json::<Welcome>(&rest), json::<Flushed>(&rest), json::<Stats>(&rest)),
        kind::USE_VIEW => {
            let view = ViewId::decode(&rest).ok()?;
            view.put(&mut out);
            assert_eq!(ViewId::decode(&body(out, 4)), Ok(view));
        }
        kind::NEW_VIEW => _ = json::<View>(&rest),
        kind::ERROR => _ = json::<RequestError>(&rest),
        kind::ACK => _ = Ack::decode(&rest).ok()?.position(id.into()),
        kind::VALUE => _ = cache::decode_value(rest.clone()),
        _ => {
            let (key, operation) = Operation::decode(kind, &rest).ok()?;
            operation.put(&mut out, id, &key);
            assert_eq!(Operation::decode(kind, &body(out, 4)), Ok((key, operation)));
        }
    }
    Some(())
}

/// Records that were accepted can all be taken out again, however they are split.
fn walk(mut records: Records) {
    let (expected, mut found) = (records.count(), 0);
    while records.count() > 0 {
        let mut front = records.split_front(3, 40);
        while let Some((headers, _)) = front.pop() {
            assert_eq!(headers.iter().next().is_none(), headers.is_empty());
            found += 1;
        }
    }
    assert_eq!(found, expected);
}

fn body(mut whole: BytesMut, skip: usize) -> Bytes {
    frame::split(&mut whole, usize::MAX).unwrap().unwrap().body.slice(skip..)
}
