//! The protocol page's vectors, round trips, and input that no client would send.

use bytes::{Bytes, BytesMut};
use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

use super::{admin::Call, *};
use crate::{
    codec::DecodeError,
    frame::{self, Frame},
    headers::Headers,
};

use crate::records::Records;
use crate::topic::{Append, Appended, Page, Publish, Read, Run, Seek};

const PAGE: &str = include_str!("../../../../docs/fila-protocol.md");
const ID: MessageId = MessageId { queue: 3, seq: 1042 };
const TIME: u64 = 1_700_000_000_000;

/// A frame of either direction, with its request id.
#[derive(Debug, Clone, PartialEq)]
enum Any {
    Request(u64, Request),
    Response(u64, Response),
}

impl Any {
    fn encode(&self) -> BytesMut {
        let mut out = BytesMut::new();
        match self {
            Self::Request(id, request) => request.encode(*id, &mut out),
            Self::Response(id, response) => response.encode(*id, &mut out),
        }
        out
    }

    fn frame(&self) -> Frame {
        frame::split(&mut self.encode(), limits::FRAME_BYTES).unwrap().unwrap()
    }

    fn decode(frame: &Frame) -> Result<Self, DecodeError> {
        match frame.kind {
            ..0x80 => Request::decode(frame).map(|(id, request)| Self::Request(id, request)),
            _ => Response::decode(frame).map(|(id, response)| Self::Response(id, response)),
        }
    }
}

/// One frame of each kind, in the page's order.
fn vectors() -> Vec<Any> {
    let (queue, headers) = (|| "q".to_owned(), Headers::from_pairs([("to", "ann")]).unwrap());
    let message = NewMessage {
        fairness_key: Some("acme".into()),
        weight: Some(3),
        delay_ms: Some(1000),
        ttl_ms: Some(60_000),
        idempotency_key: Some("k".into()),
        headers: headers.clone(),
        payload: "hi".into(),
        job: None,
    };
    let sequence = Some(Sequence { producer: 7, number: 2, oldest: 1 });
    let (append, read, page) = topic_vectors();
    let accepted = |duplicate| Ok(Accepted { id: ID, duplicate });
    let full = Err(WireError::refused(Code::BACKLOG_FULL, "full"));
    let consume = Consume {
        queue: queue(),
        consumer: 9,
        prefetch: 256,
        limit: Some(10),
        lease_ms: None,
        kind: LeaseKind::Attached,
        held: vec![5],
        throttles: Vec::new(),
    };
    let error = Some("boom".to_owned());
    let delivery = Delivery {
        id: ID,
        token: 6,
        lease_ms: 30_000,
        attempt: 1,
        enqueued_at: TIME,
        delivered_at: TIME + 1,
        first_leased_at: TIME + 1,
        fairness_key: Some("acme".into()),
        cause: Some(Cause { reason: Reason::Nack, attempts: 5, at: TIME, error: error.clone() }),
        headers,
        payload: "hi".into(),
    };
    let nack = Action::Nack { delay_ms: Some(0), error };
    let extend = Action::Extend(1000);
    let actions = [Action::Ack, nack, extend, Action::Release, Action::Abandon, Action::Discard];
    let settlements = actions.map(|action| Settlement { id: ID, token: 6, action }).into();
    let job_actions = [
        Action::Complete { result: Some("ok".into()), cost: Some(7) },
        Action::Progress(1000, 500_000),
        Action::BackOff { hold_ms: 1000, throttle: Some("t".into()) },
        Action::Reject(None),
    ];
    let of_jobs = job_actions.map(|action| Settlement { id: ID, token: 6, action }).into();
    let bye = WireError::unknown(Code::UNAVAILABLE, "bye");
    let go = WireError::refused(Code::UNAVAILABLE, "go");
    let (ask, say) = (Any::Request, Any::Response);
    vec![
        ask(1, Request::Hello(serde_json::from_str(r#"{"version":1,"later":true}"#).unwrap())),
        say(
            1,
            Response::Welcome(Welcome { version: VERSION, server: "fila".into(), member: None }),
        ),
        ask(2, Request::Ping),
        say(2, Response::Done),
        ask(
            3,
            Request::Enqueue(Enqueue {
                queue: queue(),
                sequence,
                redriven: false,
                messages: vec![message],
                owner: None,
            }),
        ),
        say(3, Response::Enqueued(vec![accepted(false), accepted(true), full])),
        ask(4, Request::Consume(consume)),
        say(4, Response::Consuming { lost: vec![5] }),
        say(0, Response::Deliver { consumer: 9, deliveries: vec![delivery] }),
        ask(5, Request::Settle { queue: queue(), settlements }),
        say(5, Response::Settled(vec![Settled::Done, Settled::LeaseLost])),
        ask(5, Request::Settle { queue: queue(), settlements: of_jobs }),
        say(0, Response::Cancelled { consumer: 9, token: 6 }),
        ask(6, Request::Cancel { queue: queue(), consumer: 9, keep: vec![6] }),
        say(0, Response::Ended { consumer: 9, fault: bye }),
        say(0, Response::Leader(Leader { queue: queue(), member: 2, address: "h:1".into() })),
        ask(7, Request::Admin(r#"{"op":"list_queues"}"#.into())),
        say(7, Response::Answer("null".into())),
        ask(8, Request::Backup),
        say(8, Response::Chunk("ab".into())),
        ask(
            9,
            Request::Publish(Publish { topic: "t".into(), sequence: None, appends: vec![append] }),
        ),
        say(9, Response::Published(vec![Ok(Appended { position: 300, seq: 5, duplicate: false })])),
        ask(10, Request::Read(read.into())),
        say(10, Response::Page(page)),
        say(300, Response::Error(go)),
    ]
}

/// One record on its way in, a request for it, and the answer.
fn topic_vectors() -> (Append, Read, Page) {
    let (stream, key) = (Some("s".to_owned()), Some("k".to_owned()));
    let records = Records::of(&Headers::default(), b"hi");
    let append =
        Append { stream: stream.clone(), key, records: records.clone(), ..Append::default() };
    let (topic, from) = ("t".into(), Seek::Position(300));
    let read = Read {
        topic,
        stream,
        from,
        max_records: 100,
        max_bytes: 4096,
        wait_ms: 1000,
        ..Read::default()
    };
    let (stream, key) = ("s".into(), Some("k".into()));
    let runs = vec![Run { position: 300, seq: 5, previous: 298, time: 9, stream, key, records }];
    (append, read, Page { epoch: 7, next: 301, end: 301, next_seq: Some(6), gap: None, runs })
}

#[test]
fn the_pages_vectors_are_what_is_encoded_and_decoded() {
    let rows = PAGE.split_once("## Vectors").unwrap().1.lines();
    let page = rows.filter_map(|row| row.strip_suffix("` |")?.rsplit('`').next());
    let page: Vec<String> = page.map(|hex| hex.replace(' ', "")).collect();
    let encoded: Vec<String> = vectors().iter().map(|one| format!("{:x}", one.encode())).collect();
    assert_eq!(page, encoded);
    for vector in vectors() {
        assert_eq!(Any::decode(&vector.frame()), Ok(vector));
    }
}

#[test]
fn the_page_names_every_admin_call() {
    let error = serde_json::from_str::<Call>(r#"{"op":""}"#).unwrap_err().to_string();
    let calls: Vec<&str> = error.split('`').skip(3).step_by(2).collect();
    assert!(calls.contains(&"peek"), "{error}");
    for call in calls {
        assert!(PAGE.contains(&format!("`{call}`")), "the page lacks {call}");
    }
}

#[test]
fn a_frame_that_is_cut_short_or_runs_on_is_refused() {
    let runs_to_the_end = |frame: &Frame| [0x07, 0x87, 0x88, 0x8c].contains(&frame.kind);
    for Frame { kind, body } in vectors().iter().map(Any::frame).filter(|f| !runs_to_the_end(f)) {
        let cut = (0..body.len()).map(|len| body.slice(..len));
        for body in cut.chain([[&body[..], &[0]].concat().into()]) {
            let frame = Frame { kind, body };
            assert!(Any::decode(&frame).is_err(), "{frame:?}");
        }
    }
}

#[test]
fn a_batch_over_its_limit_is_refused_by_its_count() {
    let enqueue = |count| {
        let messages = vec![NewMessage::default(); count];
        let request = Request::Enqueue(Enqueue {
            queue: "q".into(),
            sequence: None,
            redriven: false,
            messages,
            owner: None,
        });
        Any::decode(&Any::Request(1, request).frame()).map_err(|error| error.to_string()).err()
    };
    assert_eq!(enqueue(limits::BATCH), None);
    assert_eq!(enqueue(4097).unwrap(), "the batch's size is 4097, over the limit of 4096");
}

prop_compose! {
    fn messages()(
        (fairness_key, idempotency_key) in (option::of(".{0,9}"), option::of(".{0,9}")),
        (weight, delay_ms, ttl_ms) in any::<(Option<u16>, Option<u64>, Option<u64>)>(),
        headers in vec((".{1,9}", ".{0,9}"), 0..3),
        payload in vec(any::<u8>(), 0..200),
        job in option::of((
            option::of(1u32..), any::<(i16, Option<u32>, Option<u32>)>(), option::of(".{1,9}"),
        )),
    ) -> NewMessage {
        let (headers, payload) = (Headers::from_pairs(headers).unwrap(), payload.into());
        let job = job.map(|(cost, (priority, at, keep_ms), replace)| {
            let (at, keep_ms) = (at.map(u64::from), keep_ms.map(u64::from));
            Box::new(JobOptions { cost, priority, at, replace, keep_ms })
        });
        NewMessage { fairness_key, weight, delay_ms, ttl_ms, idempotency_key, job, headers, payload }
    }
}

/// Whatever is accepted must mean the same when it is written again.
fn check_stable(frame: &Frame) {
    if let Ok(decoded) = Any::decode(frame) {
        assert_eq!(Any::decode(&decoded.frame()), Ok(decoded));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_enqueue_round_trips_within_its_size_bound(id: u64, messages in vec(messages(), 0..4)) {
        let bound = 26 + messages.iter().map(NewMessage::size_bound).sum::<usize>();
        let enqueue = Enqueue { queue: "q".into(), sequence: None, redriven: false, messages, owner: None };
        let request = Any::Request(id, Request::Enqueue(enqueue));
        prop_assert!(request.encode().len() <= bound);
        prop_assert_eq!(Any::decode(&request.frame()), Ok(request));
    }

    #[test]
    fn arbitrary_bytes_never_panic(like in select(vectors()), body in vec(any::<u8>(), 0..64)) {
        check_stable(&Frame { body: Bytes::from(body), ..like.frame() });
    }

    #[test]
    fn damaged_frames_never_panic(
        vector in select(vectors()),
        edits in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let Frame { kind, body } = vector.frame();
        let mut body = body.to_vec();
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut body) = byte);
        check_stable(&Frame { kind, body: body.into() });
    }
}
