//! Histories that break one promise each, and their nearest neighbours that break none.

mod topic;

use super::*;
use crate::history::{Place, StreamEvent};
use crate::plan::Case;
use crate::queues::{MOVED, MOVING, ORDERED};

const JOBS: &str = "jobs";

/// A history that grows by calls which do not overlap. It begins as a run that passes.
#[derive(Clone)]
struct Story(Vec<Record>);

fn unknown() -> Outcome {
    Outcome::Unknown("no answer".into())
}

fn refused() -> Outcome {
    Outcome::Refused("no quorum".into())
}

fn lease(queue: &str, number: u64, token: u64) -> Delivery {
    let (queue, key) = (queue.into(), "key".into());
    let (id, number) = ((1, number), Some(number));
    Delivery { queue, id, number, key, token, released_at: token, buried_at: None }
}

fn write(value: u64, outcome: Outcome) -> Event {
    Event::Write { register: "a".into(), value, outcome }
}

fn read(value: impl Into<Option<u64>>) -> Event {
    Event::Read { register: "a".into(), value: value.into() }
}

impl Story {
    fn new() -> Self {
        let leader = |node| Event::Leader { group: "meta".into(), node };
        let story = Self(Vec::new()).then(leader(1)).then(leader(2));
        let story =
            (1000..2000).fold(story, |story, n| story.sent(JOBS, n).got(JOBS, n, 1).acked(n, 1));
        story.then(Event::Drained { left: 0 })
    }

    fn then(self, event: Event) -> Self {
        self.after(1, 1, event)
    }

    /// Adds a call that starts `pause` after the last one started, and takes `length`.
    fn after(mut self, pause: Micros, length: Micros, event: Event) -> Self {
        let start = self.0.last().map_or(0, |last| last.start) + 10 * pause;
        self.0.push(Record { start, end: start + length, event });
        self
    }

    fn tried(self, queue: &str, number: u64, id: Option<Id>, outcome: Outcome) -> Self {
        self.then(Event::Enqueue { queue: queue.into(), number, id, outcome })
    }

    fn sent(self, queue: &str, number: u64) -> Self {
        self.tried(queue, number, Some((1, number)), Outcome::Done)
    }

    fn got(self, queue: &str, number: u64, token: u64) -> Self {
        self.then(Event::Deliver(lease(queue, number, token)))
    }

    fn settled(self, number: u64, token: u64, action: Action, outcome: Outcome) -> Self {
        self.then(Event::Settle { id: (1, number), token, action, outcome })
    }

    fn acked(self, number: u64, token: u64) -> Self {
        self.settled(number, token, Action::Ack, Outcome::Done)
    }

    #[track_caller]
    fn breaks_in(self, case: Case, rules: &[Rule]) {
        let verdict = judge(&History {
            plan: Plan { case, seed: 1, seconds: 60, felix: false, moves: true },
            records: self.0,
        });
        assert!(verdict.violations.0.keys().eq(rules), "{verdict}");
    }

    #[track_caller]
    fn breaks(self, rules: &[Rule]) {
        self.breaks_in(Case::WipedWitness, rules);
    }
}

#[test]
fn a_confirmed_message_must_be_acked_under_its_last_lease() {
    let sent = Story::new().sent(JOBS, 1);
    sent.clone().breaks(&[Rule::Lost]);
    let got = sent.got(JOBS, 1, 1);
    got.clone().settled(1, 1, Action::Nack, Outcome::Done).breaks(&[Rule::Lost]);
    got.clone().settled(1, 1, Action::Ack, Outcome::LeaseLost).breaks(&[Rule::Lost]);
    got.clone().settled(1, 1, Action::Ack, unknown()).got(JOBS, 1, 2).breaks(&[Rule::Lost]);
    got.settled(1, 1, Action::Ack, unknown()).breaks(&[]);
    Story::new().tried(JOBS, 1, None, unknown()).breaks(&[]);
}

#[test]
fn a_message_has_one_id_and_an_id_one_message() {
    let done = Story::new().sent(JOBS, 1).got(JOBS, 1, 1).acked(1, 1);
    done.clone().sent(JOBS, 1).breaks(&[]);
    let double = Delivery { id: (1, 2), ..lease(JOBS, 1, 2) };
    done.clone().then(Event::Deliver(double)).breaks(&[Rule::TwoIds]);
    done.tried(JOBS, 2, Some((1, 1)), Outcome::Done).breaks(&[Rule::Lost, Rule::TwoIds]);
}

#[test]
fn a_message_that_moves_arrives_once() {
    let sent = Story::new().tried(MOVING, 1, Some((2, 1)), Outcome::Done);
    sent.clone().breaks(&[Rule::Lost]);
    let moved = sent.got(MOVED, 1, 1).acked(1, 1);
    moved.clone().breaks(&[]);
    moved
        .then(Event::Deliver(Delivery { id: (1, 2), ..lease(MOVED, 1, 2) }))
        .breaks(&[Rule::TwoIds]);
}

#[test]
fn only_what_may_have_been_enqueued_is_delivered() {
    Story::new().got(JOBS, 1, 1).breaks(&[Rule::FromNowhere]);
    Story::new().tried(JOBS, 1, None, refused()).got(JOBS, 1, 1).breaks(&[Rule::FromNowhere]);
    let doubtful = Story::new().tried(JOBS, 1, None, unknown());
    doubtful.clone().got(JOBS, 1, 1).breaks(&[]);
    doubtful.clone().got("other", 1, 1).breaks(&[Rule::FromNowhere]);
    let damaged = Delivery { number: None, ..lease(JOBS, 1, 1) };
    doubtful.then(Event::Deliver(damaged)).breaks(&[Rule::FromNowhere]);
}

#[test]
fn no_lease_follows_a_confirmed_ack_but_an_earlier_one_may_arrive_late() {
    let done = Story::new().sent(JOBS, 1).got(JOBS, 1, 2).acked(1, 2);
    done.clone().got(JOBS, 1, 3).acked(1, 3).breaks(&[Rule::LeaseAfterAck]);
    done.got(JOBS, 1, 1).acked(1, 1).breaks(&[]);
}

#[test]
fn an_old_token_does_nothing() {
    let twice = Story::new().sent(JOBS, 1).got(JOBS, 1, 1).got(JOBS, 1, 2);
    for action in [Action::Ack, Action::Extend] {
        twice.clone().settled(1, 1, action, Outcome::Done).acked(1, 2).breaks(&[Rule::OldToken]);
        twice.clone().settled(1, 1, action, Outcome::LeaseLost).acked(1, 2).breaks(&[]);
    }
    twice.got(JOBS, 1, 2).acked(1, 2).breaks(&[Rule::OldToken]);
}

#[test]
fn an_ordered_message_waits_for_the_one_before() {
    let first = Story::new().sent(ORDERED, 1).sent(ORDERED, 2).got(ORDERED, 1, 10);
    first.clone().acked(1, 10).got(ORDERED, 2, 20).acked(2, 20).breaks(&[]);
    let early = first.got(ORDERED, 2, 20).acked(2, 20);
    early.clone().acked(1, 10).breaks(&[Rule::OutOfOrder]);
    let buried = |story: Story, at| {
        story
            .then(Event::Deliver(Delivery { buried_at: Some(at), ..lease(ORDERED, 1, 40) }))
            .acked(1, 40)
    };
    buried(early.clone(), 20).breaks(&[]);
    buried(early.clone(), 21).breaks(&[Rule::OutOfOrder]);
    buried(early.got(ORDERED, 1, 30), 20).breaks(&[Rule::OutOfOrder]);
}

#[test]
fn an_ordering_group_keeps_its_producers_order() {
    let swapped = [(2, 1), (1, 2)].into_iter().fold(Story::new(), |story, (number, seq)| {
        let delivery = Delivery { number: Some(number), ..lease(ORDERED, seq, seq) };
        let story = story.tried(ORDERED, number, Some((1, seq)), Outcome::Done);
        story.then(Event::Deliver(delivery)).acked(seq, seq)
    });
    swapped.breaks(&[Rule::OutOfOrder]);
}

#[test]
fn a_throttle_counts_each_bucket_across_queues_until_it_is_lifted() {
    let story = |by_key, last, until| {
        let deliveries = [("a", "x", 100), ("b", "y", 150), ("a", "x", last)];
        let story = deliveries.into_iter().fold(Story::new(), |story, (queue, key, at)| {
            let delivery = Delivery { key: key.into(), ..lease(queue, at, at) };
            story.sent(queue, at).then(Event::Deliver(delivery)).acked(at, at)
        });
        let queues = vec!["a".into(), "b".into()];
        story.then(Event::Throttle { queues, by_key, count: 2, window: 100, until })
    };
    story(false, 199, 500).breaks(&[Rule::OverThrottle]);
    story(false, 200, 500).breaks(&[]);
    story(false, 199, 199).breaks(&[]);
    story(true, 199, 500).breaks(&[]);
}

#[test]
fn a_read_gives_the_last_write() {
    let one = Story::new().then(read(None)).then(write(1, Outcome::Done));
    let wrong = [Rule::NotLinearizable];
    one.clone().then(read(None)).breaks(&wrong);
    one.clone().then(write(2, Outcome::Done)).then(read(1)).breaks(&wrong);
    one.clone().then(write(2, refused())).then(read(2)).breaks(&wrong);
    one.clone().then(read(2)).then(write(2, Outcome::Done)).breaks(&wrong);
    // A write that is slow, or whose outcome is unknown, takes effect once and at any time.
    for open in [one.clone().after(1, 1000, write(2, Outcome::Done)), one.then(write(2, unknown()))]
    {
        let flipped = open.then(read(1)).then(read(2));
        flipped.clone().breaks(&[]);
        flipped.clone().then(read(1)).breaks(&wrong);
        flipped.then(write(3, Outcome::Done)).then(read(2)).breaks(&wrong);
    }
}

#[test]
fn a_run_must_do_enough_and_recover() {
    Story::new().breaks_in(Case::Random, &[Rule::TooLittle]);
    Story(Story::new().0.split_off(1)).breaks(&[Rule::TooLittle]);
    Story::new().then(Event::Drained { left: 1 }).breaks(&[Rule::NotDrained]);
    Story::new().then(Event::Trouble { what: "a crash".into() }).breaks(&[Rule::Trouble]);
    Story(Vec::new()).breaks(&[Rule::TooLittle, Rule::NotDrained]);
}

#[test]
fn every_queue_resumes_within_three_seconds_of_a_kill() {
    let story = |took| {
        let (queue, id) = ("slow".into(), Some((1, 2)));
        let story = Story::new().then(Event::Killed { node: 1 }).sent(JOBS, 1);
        let story =
            story.after(1, took, Event::Enqueue { queue, number: 2, id, outcome: Outcome::Done });
        story.got(JOBS, 1, 1).acked(1, 1).got("slow", 2, 1).acked(2, 1)
    };
    story(2_900_000).breaks_in(Case::Failover, &[]);
    story(3_000_000).breaks_in(Case::Failover, &[Rule::SlowFailover]);
}

#[test]
fn a_rolling_restart_fails_no_call_and_takes_no_lease() {
    Story::new().breaks_in(Case::Rolling, &[]);
    Story::new().tried(JOBS, 1, None, unknown()).breaks_in(Case::Rolling, &[Rule::FailedCall]);
    let lost =
        Story::new().sent(JOBS, 1).got(JOBS, 1, 1).settled(1, 1, Action::Ack, Outcome::LeaseLost);
    lost.got(JOBS, 1, 2).acked(1, 2).breaks_in(Case::Rolling, &[Rule::FailedCall]);
}

#[test]
fn a_history_is_judged_the_same_from_its_file() {
    let (file, plan) = (
        tempfile::NamedTempFile::new().unwrap(),
        Plan { case: Case::Rolling, seed: 1, seconds: 60, felix: false, moves: true },
    );
    let history = History { plan, records: Story::new().sent(JOBS, 1).0 };
    history.save(file.path()).unwrap();
    assert_eq!(
        judge(&History::load(file.path()).unwrap()).to_string(),
        judge(&history).to_string()
    );
    std::fs::write(file.path(), r#"{"format":2,"plan":0}"#).unwrap();
    assert!(format!("{:#}", History::load(file.path()).err().unwrap()).contains("format is 2"));
}

/// The story of one stream and its subscription. An event's number is made of its place.
impl Story {
    fn stream(self, event: StreamEvent) -> Self {
        self.then(Event::Stream(event))
    }

    fn subscribed() -> Self {
        let subscribed = StreamEvent::Subscribed { pattern: "*".into(), streams: vec!["s".into()] };
        Self::new().stream(subscribed).stream(StreamEvent::Drained { last: 99 }).passed((1, 1))
    }

    fn published(self, place: Place) -> Self {
        let number = place.0 * 10 + place.1;
        self.stream(StreamEvent::Publish { stream: "s".into(), number, place: Some(place) })
    }

    fn received(self, place: Place) -> Self {
        let (pattern, number) = ("*".into(), Some(place.0 * 10 + place.1));
        self.stream(StreamEvent::Receive { pattern, stream: "s".into(), place, number })
    }

    fn passed(self, place: Place) -> Self {
        self.published(place).received(place)
    }

    fn gap(self, stream: &str, counted: Option<(Place, u64)>) -> Self {
        self.stream(StreamEvent::Gap { pattern: "*".into(), stream: Some(stream.into()), counted })
    }
}

#[test]
fn events_of_an_epoch_come_once_and_in_order() {
    let one = Story::subscribed();
    one.clone().passed((1, 2)).gap("s", None).passed((2, 1)).breaks(&[]);
    one.clone().received((1, 1)).breaks(&[Rule::Reordered]);
    one.clone().passed((1, 3)).passed((1, 2)).breaks(&[Rule::Reordered]);
    one.received((1, 2)).breaks(&[Rule::FromNowhere]);
}

#[test]
fn a_lost_event_needs_a_gap_in_its_place() {
    let (one, silent) = (Story::subscribed(), [Rule::SilentLoss]);
    one.clone().passed((1, 4)).breaks(&silent);
    one.clone().gap("s", Some(((1, 2), 2))).passed((1, 4)).breaks(&[]);
    one.clone().gap("s", Some(((1, 2), 1))).passed((1, 4)).breaks(&silent);
    one.clone().gap("s", None).passed((1, 4)).breaks(&[]);
    one.clone().gap("other", None).passed((1, 4)).breaks(&silent);
    one.clone().passed((1, 4)).gap("s", None).breaks(&silent);
    one.clone().gap("s", None).passed((1, 2)).passed((1, 4)).breaks(&silent);
    one.published((1, 2)).passed((2, 1)).breaks(&silent);
}

#[test]
fn subscribers_receive_again_within_fifteen_seconds_of_a_kill() {
    let story = |pause| {
        let story = Story::subscribed().stream(StreamEvent::Killed { broker: 11 }).gap("s", None);
        story.after(pause, 1, Event::Fault { what: "none".into() }).passed((2, 1))
    };
    story(1_490_000).breaks_in(Case::FelixFailover, &[]);
    story(1_500_000).breaks_in(Case::FelixFailover, &[Rule::SlowFailover]);
}
