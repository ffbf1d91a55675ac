//! Stories of a topic, a queue that is bound to one of its streams, and a subscriber of that stream.

use super::*;
use crate::history::{Route, TopicEvent, TopicRecord};

const BOUND: &str = "bound";
/// The stream that the queue and the subscriber take.
const TAKEN: &str = "taken";
const OTHER: &str = "other";

fn record(stream: &str, seq: u64, number: u64) -> TopicRecord {
    TopicRecord { stream: stream.into(), seq, number: Some(number) }
}

impl Story {
    fn topic(self, event: TopicEvent) -> Self {
        self.then(Event::Topic(event))
    }

    /// A run that passes, with `count` records in a third stream.
    fn with_records(count: u64) -> Self {
        let streams = || vec![TAKEN.into()];
        let story = Self::new()
            .topic(TopicEvent::Bound { queue: BOUND.into(), streams: streams() })
            .topic(TopicEvent::Subscribed { subscriber: "it".into(), streams: streams() });
        (1..=count).fold(story, |story, seq| story.kept("filler", seq, 100 + seq))
    }

    fn with_topic() -> Self {
        Self::with_records(100).topic(TopicEvent::Read)
    }

    fn offered(self, stream: &str, number: u64, seq: Option<u64>, outcome: Outcome) -> Self {
        let (via, stream) = (Route::Felix, stream.into());
        self.topic(TopicEvent::Publish { via, stream, number, seq, outcome })
    }

    fn confirmed(self, stream: &str, seq: u64, number: u64) -> Self {
        self.offered(stream, number, Some(seq), Outcome::Done)
    }

    fn stored(self, stream: &str, seq: u64, number: u64) -> Self {
        self.topic(TopicEvent::Stored { record: record(stream, seq, number), is_late: false })
    }

    fn kept(self, stream: &str, seq: u64, number: u64) -> Self {
        self.confirmed(stream, seq, number).stored(stream, seq, number)
    }

    /// The bound queue's message with the id `seq` is delivered and acked.
    fn fed(self, seq: u64, number: u64) -> Self {
        let delivery = Delivery { id: (1, seq), ..lease(BOUND, number, 1) };
        self.then(Event::Deliver(delivery)).acked(seq, 1)
    }

    fn heard(self, stream: &str, seq: u64, number: u64) -> Self {
        let record = record(stream, seq, number);
        self.topic(TopicEvent::Receive { subscriber: "it".into(), record })
    }

    fn with_two_taken() -> Self {
        Self::with_topic().kept(TAKEN, 1, 1).kept(TAKEN, 2, 2)
    }
}

#[test]
fn a_confirmed_record_is_in_the_topic_where_it_was_confirmed() {
    let confirmed = Story::with_topic().confirmed(OTHER, 1, 1);
    confirmed.clone().stored(OTHER, 1, 1).breaks(&[]);
    confirmed.breaks(&[Rule::Lost]);
    Story::with_topic().confirmed(OTHER, 2, 1).stored(OTHER, 1, 1).breaks(&[Rule::Lost]);
    Story::with_topic().offered(OTHER, 1, None, unknown()).breaks(&[]);
}

#[test]
fn a_record_is_in_the_topic_once_however_often_it_was_sent() {
    let once = Story::with_topic().kept(OTHER, 1, 1);
    once.clone().confirmed(OTHER, 1, 1).breaks(&[]);
    once.stored(OTHER, 2, 1).breaks(&[Rule::Doubled]);
}

#[test]
fn the_topic_has_only_what_may_have_been_published() {
    let (story, wrong) = (Story::with_topic(), [Rule::FromNowhere]);
    story.clone().stored(OTHER, 1, 1).breaks(&wrong);
    story.clone().offered(OTHER, 1, None, refused()).stored(OTHER, 1, 1).breaks(&wrong);
    let doubtful = story.offered(OTHER, 1, None, unknown());
    doubtful.clone().stored(OTHER, 1, 1).breaks(&[]);
    doubtful.clone().stored("third", 1, 1).breaks(&wrong);
    let record = TopicRecord { number: None, ..record(OTHER, 1, 1) };
    doubtful.topic(TopicEvent::Stored { record, is_late: false }).breaks(&wrong);
}

#[test]
fn a_stream_is_numbered_without_holes_in_its_publishers_order() {
    let (story, wrong) = (Story::with_topic(), [Rule::OutOfOrder]);
    story.clone().kept(OTHER, 1, 1).kept(OTHER, 3, 2).breaks(&wrong);
    let second = story.kept(OTHER, 1, 2);
    second.clone().kept(OTHER, 2, 1).breaks(&wrong);
    second.clone().kept(OTHER, 2, 1).confirmed(OTHER, 2, 1).breaks(&[]);
    second.offered(OTHER, 1, None, unknown()).stored(OTHER, 2, 1).breaks(&[]);
}

#[test]
fn a_record_is_one_message_of_a_bound_queue_in_the_topics_order() {
    let story = Story::with_two_taken().heard(TAKEN, 1, 1).heard(TAKEN, 2, 2);
    story.clone().fed(1, 1).breaks(&[Rule::Lost]);
    story.clone().fed(1, 2).fed(2, 1).breaks(&[Rule::OutOfOrder]);
    story.clone().fed(2, 2).fed(1, 1).breaks(&[]);
    story.clone().got(BOUND, 1, 0).fed(1, 1).fed(2, 2).breaks(&[]);
    let both = story.fed(1, 1).fed(2, 2);
    both.clone().fed(3, 2).breaks(&[Rule::TwoIds]);
    both.clone().kept(OTHER, 1, 3).fed(3, 3).breaks(&[Rule::FromNowhere]);
    both.offered(TAKEN, 3, None, unknown()).fed(3, 3).breaks(&[Rule::FromNowhere]);
}

#[test]
fn a_subscriber_gets_each_record_once_and_in_order_with_no_gap() {
    let story = Story::with_two_taken().fed(1, 1).fed(2, 2);
    story.clone().heard(TAKEN, 1, 1).breaks(&[Rule::Skipped]);
    story.clone().heard(TAKEN, 2, 2).breaks(&[Rule::Skipped]);
    story.clone().heard(TAKEN, 2, 2).heard(TAKEN, 1, 1).breaks(&[Rule::Reordered]);
    let both = story.heard(TAKEN, 1, 1).heard(TAKEN, 2, 2);
    both.clone().breaks(&[]);
    both.clone().heard(TAKEN, 2, 2).breaks(&[Rule::Reordered]);
    both.clone().heard(TAKEN, 3, 2).breaks(&[Rule::FromNowhere]);
    both.clone().kept(OTHER, 1, 3).heard(OTHER, 1, 3).breaks(&[Rule::FromNowhere]);
    both.topic(TopicEvent::Gap { subscriber: "it".into() }).breaks(&[Rule::Skipped]);
}

#[test]
fn a_record_that_lands_after_the_wait_may_be_passed_on_or_not() {
    let late = TopicEvent::Stored { record: record(TAKEN, 1, 1), is_late: true };
    let story = Story::with_topic().offered(TAKEN, 1, None, unknown()).topic(late);
    story.clone().breaks(&[]);
    story.fed(1, 1).heard(TAKEN, 1, 1).breaks(&[]);
}

#[test]
fn a_topic_that_was_never_read_is_not_blamed_for_what_it_lacks() {
    Story::with_records(100).confirmed(TAKEN, 1, 1).fed(1, 1).heard(TAKEN, 1, 1).breaks(&[]);
}

#[test]
fn each_publisher_must_do_enough_and_fail_no_call_in_a_rolling_restart() {
    Story::with_records(99).breaks(&[Rule::TooLittle]);
    Story::with_topic().breaks_in(Case::Rolling, &[]);
    let failed = Story::with_topic().offered(OTHER, 1, None, unknown());
    failed.breaks_in(Case::Rolling, &[Rule::FailedCall]);
}
