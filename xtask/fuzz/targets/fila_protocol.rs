//! A stream of Fila frames, of either direction: their kinds do not overlap.
#![no_main]

use bytes::BytesMut;
use felix_fila_fuzz::{json, seed};
use felix_fila_wire::fila::admin::{Call, Page, Peeked, QueueReport, ThrottleReport, Trial};
use felix_fila_wire::fila::settings::Throttle;
use felix_fila_wire::fila::topics::TopicReport;
use felix_fila_wire::fila::*;
use felix_fila_wire::frame::{self, Frame};
use felix_fila_wire::headers::Headers;
use felix_fila_wire::records::Records;
use felix_fila_wire::topic::{self, Append, Appended, Gap, Publish, Read, Run, Seek};

libfuzzer_sys::fuzz_target!(init: seed(frames), |data: &[u8]| {
    let mut stream = BytesMut::from(data);
    while let Ok(Some(frame)) = frame::split(&mut stream, limits::FRAME_BYTES) {
        if let Ok((id, request)) = Request::decode(&frame) {
            check(&request);
            assert_eq!(Request::decode(&written(|out| request.encode(id, out))), Ok((id, request)));
        }
        if let Ok((id, response)) = Response::decode(&frame) {
            if let Response::Answer(body) = &response {
                _ = (json::<QueueReport>(body), json::<Page<Peeked>>(body));
                _ = (json::<ThrottleReport>(body), json::<Trial>(body), json::<TopicReport>(body));
            }
            if let Response::Page(page) = &response {
                page.runs.iter().cloned().for_each(walk);
            }
            let again = Response::decode(&written(|out| response.encode(id, out)));
            assert_eq!(again, Ok((id, response)));
        }
    }
});

/// What the server asks of a request before it acts.
fn check(request: &Request) {
    match request {
        Request::Enqueue(enqueue) => {
            _ = limits::check_queue(&enqueue.queue);
            enqueue.messages.iter().for_each(|message| _ = message.check());
        }
        Request::Consume(consume) => _ = consume.check(),
        Request::Settle { settlements, .. } => {
            settlements.iter().for_each(|settlement| _ = settlement.action.check());
        }
        Request::Publish(publish) => publish.appends.iter().for_each(|append| _ = append.check()),
        Request::Read(read) => _ = read.check(),
        Request::Admin(body) => match json(body) {
            Some(Call::CreateQueue { settings, .. }) => _ = settings.check(),
            Some(Call::CreateTopic { settings, .. }) => _ = settings.check(),
            _ => {}
        },
        _ => {}
    }
}

/// A run that was accepted gives each of its records, at a position of its own.
fn walk(mut run: Run) {
    for position in run.position..run.end() {
        let mut front = run.split_front(1, 0);
        assert_eq!((front.position, front.records.pop().is_some()), (position, true));
    }
    assert_eq!(run.records.count(), 0);
}

fn written(write: impl FnOnce(&mut BytesMut)) -> Frame {
    let mut out = BytesMut::new();
    write(&mut out);
    frame::split(&mut out, usize::MAX).unwrap().unwrap()
}

fn frames() -> Vec<BytesMut> {
    let (id, queue) = (MessageId { queue: 1, seq: 300 }, || String::from("jobs"));
    let headers = Headers::from_pairs([("k", "v")]).unwrap();
    let throttle: Throttle =
        json(br#"{"name":"a","limits":[{"count":9,"window_ms":9}],"by":["header:k"]}"#).unwrap();
    let message = NewMessage {
        fairness_key: Some("acme".into()),
        weight: Some(2),
        delay_ms: Some(5),
        ttl_ms: Some(900),
        idempotency_key: Some("once".into()),
        job: JobOptions { cost: Some(3), replace: Some("r".into()), ..Default::default() }.boxed(),
        headers: headers.clone(),
        payload: "hi".into(),
    };
    let nack = Action::Nack { delay_ms: Some(1), error: Some("no".into()) };
    let actions = [
        Action::Ack,
        nack,
        Action::Extend(9),
        Action::Release,
        Action::Abandon,
        Action::Complete { result: Some("ok".into()), cost: Some(2) },
        Action::Progress(9, 5),
        Action::BackOff { hold_ms: 9, throttle: Some("a".into()) },
        Action::Reject(Some("no".into())),
    ];
    let settings = serde_json::json!({"quantum": 9, "order_by": "key", "throttles": [throttle]});
    let create = serde_json::json!({"op": "create_queue", "queue": "jobs", "settings": settings});
    let settings = serde_json::json!({"streams": ["a.>"], "max_bytes": 2048, "on_full": "drop"});
    let create_topic =
        serde_json::json!({"op": "create_topic", "topic": "t", "settings": settings});
    let sequence = Some(Sequence { producer: 7, number: 2, oldest: 1 });
    let records = Records::encode([(&headers, &b"hi"[..]), (&Headers::default(), b"")]);
    let append = Append {
        stream: Some("a.b".into()),
        key: Some("acme".into()),
        idempotency_key: Some("once".into()),
        origin: sequence,
        is_denied: true,
        records: records.clone(),
    };
    let plain = Append { records: records.clone(), ..Append::default() };
    let (stream, key) = ("a.b".into(), Some("acme".into()));
    let run = Run { position: 300, seq: 9, previous: 7, time: 50, stream, key, records };
    let requests = [
        Request::Hello(serde_json::from_str(r#"{"version":1,"api_key":"k"}"#).unwrap()),
        Request::Ping,
        Request::Backup,
        Request::Enqueue(Enqueue {
            queue: queue(),
            sequence,
            redriven: false,
            owner: Some("key".into()),
            messages: vec![message, NewMessage::default()],
        }),
        Request::Consume(Consume {
            queue: queue(),
            consumer: 1,
            prefetch: 8,
            limit: Some(3),
            lease_ms: Some(1000),
            kind: LeaseKind::Attached,
            held: vec![4],
            throttles: vec![throttle],
        }),
        Request::Cancel { queue: queue(), consumer: 1, keep: vec![4] },
        Request::Settle {
            queue: queue(),
            settlements: actions.map(|action| Settlement { id, token: 4, action }).into(),
        },
        Request::Admin(create.to_string().into()),
        Request::Admin(create_topic.to_string().into()),
        Request::Publish(Publish { topic: "t".into(), sequence, appends: vec![append, plain] }),
        Request::Read(Box::new(Read {
            topic: "t".into(),
            stream: Some("a.b".into()),
            from: Seek::Seq(9),
            max_records: 8,
            max_bytes: 900,
            wait_ms: 5,
            is_for_felix: true,
            binding: Some((3, 1)),
        })),
    ];
    let delivery = Delivery {
        id,
        token: 4,
        lease_ms: 1000,
        attempt: 2,
        enqueued_at: 50,
        delivered_at: 60,
        first_leased_at: 52,
        fairness_key: Some("acme".into()),
        cause: Some(Cause { reason: Reason::Nack, attempts: 3, at: 55, error: Some("no".into()) }),
        headers,
        payload: "hi".into(),
    };
    let peeked = serde_json::json!({"items": [{
        "id": id, "in_flight": true, "attempts": 1, "enqueued_at": 5, "cause": delivery.cause,
        "headers": [["k", "v"]], "attributes": {}, "payload_base64": "aGk="
    }]});
    let fault = || WireError::invalid("no");
    let responses = [
        Response::Welcome(serde_json::from_str(r#"{"version":1,"server":"fila"}"#).unwrap()),
        Response::Done,
        Response::Enqueued(vec![Ok(Accepted { id, duplicate: true }), Err(fault())]),
        Response::Published(vec![
            Ok(Appended { position: 300, seq: 9, duplicate: true }),
            Err(fault()),
        ]),
        Response::Page(topic::Page {
            epoch: 5,
            next: 302,
            end: 400,
            next_seq: Some(11),
            gap: Some(Gap { missed: Some(2) }),
            runs: vec![run.clone(), run],
        }),
        Response::Consuming { lost: vec![4] },
        Response::Settled(vec![Settled::Done, Settled::LeaseLost]),
        Response::Answer(peeked.to_string().into()),
        Response::Cancelled { consumer: 1, token: 4 },
        Response::Chunk("part".into()),
        Response::Deliver { consumer: 1, deliveries: vec![delivery] },
        Response::Ended { consumer: 1, fault: fault() },
        Response::Error(fault()),
    ];
    let mut frames = vec![BytesMut::new(); requests.len() + responses.len()];
    let (first, second) = frames.split_at_mut(requests.len());
    requests.iter().zip(first).for_each(|(request, out)| request.encode(1, out));
    responses.iter().zip(second).for_each(|(response, out)| response.encode(1, out));
    frames
}
