use std::sync::Arc;
use std::time::Duration;

use felix_broker::Operations;
use felix_broker::publish::{Acks, Commit, Parents, Publisher, Rejected, Sequence};
use felix_broker::subscribe::{AllowedPattern, Item, WriteLimits};
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::error::Code;
use felix_fila_wire::felix::kind;
use felix_fila_wire::felix::publish::{Ack, Publish};
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::headers::Headers;
use parking_lot::Mutex;

use crate::{BUDGET, Broker};

/// Each acked request, with the sequence number of its first event.
#[derive(Default)]
struct Acked(Mutex<Vec<(u32, u64)>>);

impl Acks for Acked {
    fn ack(&self, request: u32, ack: &Ack) {
        self.0.lock().push((request, ack.position(0).unwrap().seq));
    }

    fn promise(&self, request: u32, _: Duration) -> u64 {
        request.into()
    }

    fn keep(&self, promise: u64, ack: &Ack) {
        self.ack(promise as u32, ack);
    }

    fn fail_promise(&self, _: u64, error: &felix_fila_wire::felix::error::RequestError) {
        panic!("{error}");
    }
}

fn one_event(stream: &str, payload: &str) -> Publish {
    let json = format!(r#"{{"stream":"{stream}","events":[{{"payload":"{payload}"}}]}}"#);
    Publish::decode(kind::PUBLISH_JSON, 1, &json.into()).unwrap()
}

#[tokio::test]
async fn a_sequence_and_a_lone_publish_reach_a_subscriber_in_order() {
    let broker = Broker::start();
    let Operations { publish, subscribe, stats, .. } = &broker.operations;
    let caller = broker.caller(&["publish:a", "subscribe:a"]);
    let pattern = AllowedPattern::new(&caller, "a").unwrap();
    let (subscription, _) = subscribe.open(&pattern, Origin::Latest, 1).unwrap();
    subscription.grant(1 << 20);

    let (publisher, acked) =
        (Publisher::new(publish.clone(), caller.clone()), Arc::<Acked>::default());
    let mut sequence = Sequence::new(&publisher, &acked);
    let ticket = sequence.reserve(100, Some(7)).await.unwrap();
    sequence.publish(ticket, one_event("a", "first"), Parents::Absent).await.unwrap();
    let ticket = sequence.reserve(100, Some(8)).await.unwrap();
    let denied = sequence.publish(ticket, one_event("b", "denied"), Parents::Absent).await;
    assert!(matches!(denied, Err(Rejected::Denied(_))), "{denied:?}");
    assert_eq!(*acked.0.lock(), [(7, 1)]);

    let stream = publish.authorize(&caller, "a").unwrap();
    let records = Records::encode([(&Headers::default(), &b"second"[..])]);
    let reserved = publish.ingress().reserve(100).await.unwrap();
    let commit = publish.commit(stream, records, reserved, Default::default()).await;
    assert!(matches!(commit, Ok(Commit::Done(Some(first))) if first.seq == 2));

    let (mut items, mut payloads) = (Vec::new(), Vec::new());
    subscription.take(WriteLimits { batches: 8, bytes: 1 << 20 }, &mut items);
    for item in items {
        let Item::Events(frame) = item else { panic!("a gap") };
        let mut records = frame.events().records.clone();
        payloads.extend(std::iter::from_fn(|| records.pop()).map(|(_, payload)| payload));
    }
    assert_eq!(payloads, ["first", "second"]);
    assert_eq!(stats.totals().ingress_bytes, 0);
}

#[tokio::test]
async fn every_publish_draws_on_one_budget() {
    let broker = Broker::start();
    let publish = &broker.operations.publish;
    let publisher = Publisher::new(publish.clone(), broker.caller(&["publish:a"]));
    let acked = Arc::<Acked>::default();
    let mut sequence = Sequence::new(&publisher, &acked);
    assert!(matches!(sequence.reserve(BUDGET + 1, Some(1)).await, Err(Rejected::Invalid(_))));

    let held = publish.ingress().reserve(BUDGET).await.unwrap();
    assert!(matches!(sequence.reserve(1, Some(2)).await, Err(Rejected::NoRoom(_))));
    drop(held);
    let _held = sequence.reserve(BUDGET, Some(3)).await.unwrap();
    assert_eq!(publish.ingress().reserve(1).await.err().unwrap().code, Code::Overloaded);
}
