//! What the Fila client puts on the wire: its batches, and its resends.

use felix_fila_wire::fila::limits::PRODUCER_WINDOW;
use felix_fila_wire::fila::{
    Accepted, Code, Consume, Delivery, MessageId, Request, Response, Settled, WireError,
};

use crate::peer::{Broker, Peer};

/// The next enqueue's id, and its number, `oldest` and size.
async fn enqueue(peer: &mut Peer) -> (u64, (u64, u64, usize)) {
    let (id, Request::Enqueue(batch)) = peer.read().await else { panic!("not an enqueue") };
    let sequence = batch.sequence.unwrap();
    (id, (sequence.number, sequence.oldest, batch.messages.len()))
}

async fn consume(peer: &mut Peer) -> (u64, Consume) {
    let (id, Request::Consume(terms)) = peer.read().await else { panic!("not a consume") };
    (id, terms)
}

fn accepted(seq: u64) -> Response {
    Response::Enqueued(vec![Ok(Accepted { id: MessageId { queue: 1, seq }, duplicate: false })])
}

fn refused(code: Code) -> Response {
    Response::Error(WireError::refused(code, "not now"))
}

fn delivery(token: u64) -> Delivery {
    Delivery {
        id: MessageId { queue: 1, seq: token },
        token,
        lease_ms: 3_600_000,
        attempt: 1,
        enqueued_at: 0,
        delivered_at: 0,
        first_leased_at: 0,
        fairness_key: None,
        cause: None,
        headers: Default::default(),
        payload: Default::default(),
    }
}

#[tokio::test]
async fn calls_from_many_tasks_share_a_batch() {
    let (broker, client) = Broker::start().await;
    let _opens_the_connection = client.enqueue("jobs", "").send();
    let mut peer = broker.accept().await;
    enqueue(&mut peer).await;
    for _ in 0..20 {
        let client = client.clone();
        tokio::spawn(async move { client.enqueue("jobs", "").await });
    }
    let (mut messages, mut batches) = (0, 0);
    while messages < 20 {
        messages += enqueue(&mut peer).await.1.2;
        batches += 1;
    }
    // A tick of the driver's timer may fall among the calls.
    assert!(batches <= 2);
}

#[tokio::test]
async fn behind_unanswered_batches_a_small_one_waits_and_a_large_one_does_not() {
    let (broker, client) = Broker::start().await;
    let send = |size| client.enqueue("jobs", vec![0; size]).send();
    let _first = send(1);
    let mut peer = broker.accept().await;
    let (first, _) = enqueue(&mut peer).await;
    let _second = send(1);
    assert_eq!(enqueue(&mut peer).await.1, (2, 1, 1));

    let _small = send(1);
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    peer.write(first, accepted(1)).await;
    assert_eq!(enqueue(&mut peer).await.1, (3, 2, 1), "it left before the first was answered");
    let _large = send(20_000);
    assert_eq!(enqueue(&mut peer).await.1, (4, 2, 1));
}

#[tokio::test]
async fn a_full_window_waits_for_its_oldest_batch() {
    let (broker, client) = Broker::start().await;
    let _first = client.enqueue("jobs", "").send();
    let mut peer = broker.accept().await;
    let (first, _) = enqueue(&mut peer).await;
    for number in 2..=PRODUCER_WINDOW {
        let pending = client.enqueue("jobs", "").send();
        let (id, sequence) = enqueue(&mut peer).await;
        assert_eq!(sequence, (number, 1, 1));
        peer.write(id, accepted(number)).await;
        pending.await.unwrap();
    }
    let _waits = client.enqueue("jobs", "").send();
    let _passes = client.enqueue("other", "").send();
    assert_eq!(enqueue(&mut peer).await.1, (1, 1, 1));
    peer.write(first, accepted(1)).await;
    assert_eq!(enqueue(&mut peer).await.1, (PRODUCER_WINDOW + 1, PRODUCER_WINDOW + 1, 1));
}

#[tokio::test]
async fn batches_that_were_put_off_are_resent_in_order_with_a_fresh_oldest() {
    let (broker, client) = Broker::start().await;
    let first = client.enqueue("jobs", "").send();
    let mut peer = broker.accept().await;
    let (one, _) = enqueue(&mut peer).await;
    let second = client.enqueue("jobs", "").send();
    let (two, _) = enqueue(&mut peer).await;
    peer.write(one, refused(Code::UNAVAILABLE)).await;
    peer.write(two, refused(Code::OUT_OF_SEQUENCE)).await;

    let ((one, again), (two, behind)) = (enqueue(&mut peer).await, enqueue(&mut peer).await);
    assert_eq!((again, behind), ((1, 1, 1), (2, 1, 1)));
    peer.write(one, refused(Code::DISK_FULL)).await;
    peer.write(two, refused(Code::OUT_OF_SEQUENCE)).await;
    let (two, alone) = enqueue(&mut peer).await;
    assert_eq!(alone, (2, 2, 1));
    peer.write(two, accepted(7)).await;

    assert!(matches!(first.await, Err(felix_fila::fila::EnqueueError::DiskFull(_))));
    assert_eq!(second.await.unwrap().id.to_string(), "1-7");
}

#[tokio::test]
async fn a_consumer_resumes_after_its_settlements_with_what_it_holds() {
    let (broker, client) = Broker::start().await;
    let starting = tokio::spawn(client.consume("jobs").limit(10).into_future());
    let mut peer = broker.accept().await;
    let (id, Consume { consumer, .. }) = consume(&mut peer).await;
    peer.write(0, Response::Deliver { consumer, deliveries: (1..=4).map(delivery).collect() })
        .await;
    peer.write(id, Response::Consuming { lost: Vec::new() }).await;
    let mut stream = starting.await.unwrap().unwrap();
    let ack = stream.next().await.unwrap().unwrap().ack();
    let _held = stream.next().await.unwrap().unwrap();
    let (_, settle) = peer.read().await;
    drop(peer);

    let mut peer = broker.accept().await;
    for answer in [refused(Code::UNAVAILABLE), Response::Settled(vec![Settled::Done])] {
        let (id, resent) = peer.read().await;
        assert_eq!(resent, settle);
        peer.write(id, answer).await;
    }
    ack.await.unwrap();
    let (id, terms) = consume(&mut peer).await;
    assert_eq!((terms.consumer, terms.held, terms.limit), (consumer, vec![2, 3, 4], Some(6)));
    peer.write(id, Response::Consuming { lost: vec![3] }).await;

    peer.write(0, Response::Ended { consumer, fault: WireError::refused(Code::UNAVAILABLE, "") })
        .await;
    assert_eq!(consume(&mut peer).await.1.consumer, consumer);
    assert_eq!(stream.next().await.unwrap().unwrap().id().to_string(), "1-4");
}

#[tokio::test]
async fn a_consumer_does_not_resume_ahead_of_an_ack_that_may_yet_be_put_off() {
    let (broker, client) = Broker::start().await;
    let starting = tokio::spawn(client.consume("jobs").into_future());
    let mut peer = broker.accept().await;
    let (id, Consume { consumer, .. }) = consume(&mut peer).await;
    peer.write(0, Response::Deliver { consumer, deliveries: vec![delivery(1)] }).await;
    peer.write(id, Response::Consuming { lost: Vec::new() }).await;
    let mut stream = starting.await.unwrap().unwrap();
    let _ack = stream.next().await.unwrap().unwrap().ack();
    let (id, settle) = peer.read().await;

    peer.write(0, Response::Ended { consumer, fault: WireError::refused(Code::UNAVAILABLE, "") })
        .await;
    let early = tokio::time::timeout(std::time::Duration::from_millis(300), peer.read()).await;
    assert!(early.is_err(), "{early:?}");
    peer.write(id, refused(Code::UNAVAILABLE)).await;
    let (id, resent) = peer.read().await;
    assert_eq!(resent, settle);
    peer.write(id, Response::Settled(vec![Settled::Done])).await;
    assert_eq!(consume(&mut peer).await.1.consumer, consumer);
}

#[tokio::test]
async fn a_call_that_a_stopping_server_never_read_is_sent_again() {
    let (mut broker, client) = Broker::start().await;
    let redrive = tokio::spawn(client.fila().admin().redrive("jobs.dlq").into_future());
    let (_, call) = broker.first.read().await;
    broker.first.write(0, refused(Code::UNAVAILABLE)).await;
    let mut peer = broker.accept().await;
    let (id, resent) = peer.read().await;
    assert_eq!(resent, call);
    peer.write(id, Response::Answer("7".into())).await;
    assert_eq!(redrive.await.unwrap(), Ok(7));
}
