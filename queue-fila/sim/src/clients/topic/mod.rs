//! A topic with two bound queues: its operator, and the workers of those queues.

mod publisher;
mod reader;

use std::{sync::Arc, time::Duration};

use felix_fila_wire::{
    fila::{
        Action, Code, LeaseKind, Settlement,
        admin::Call,
        settings::QueueSettings,
        topics::{OnFull, TopicReport, TopicSettings},
    },
    headers::Headers,
    name::Pattern,
    records::Records,
    topic::{Append, Read, Seek},
};
use fila_broker::Take;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};

use self::{publisher::Guard, reader::Reader};
use crate::{
    cluster::{Cluster, PATIENCE},
    topic_history::{Span, TopicHistory},
    trace::{self, Path, violation},
};

const TOPIC: &str = "events";
/// The queue that stays bound to the whole topic, and is often full.
const WHOLE: &str = "bound";
/// The queue that is bound to some streams, and now and then bound again.
const FILTERED: (&str, &str) = ("filtered", "order.*");
const RETENTION_MS: u64 = 4000;
const MAX_BYTES: u64 = 12 << 10;

/// What makes the topic of a seed let go of records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Retention {
    KeepsAll,
    Age,
    Size(OnFull),
}

pub(crate) struct Topic {
    cluster: Arc<Cluster>,
    retention: Retention,
    /// Until then records are published, and its clients are slow at times.
    end: Instant,
    history: Mutex<TopicHistory>,
    /// The bindings that the filtered queue has had.
    spans: Mutex<Vec<Span>>,
    /// The position after the last record, once every publish is answered.
    last: watch::Sender<Option<u64>>,
    readers: Mutex<JoinSet<Reader>>,
    workers: Mutex<JoinSet<()>>,
}

impl Topic {
    pub(crate) fn new(cluster: Arc<Cluster>, end: Instant) -> Arc<Self> {
        use Retention::*;
        let retention =
            [KeepsAll, Age, Size(OnFull::Refuse), Size(OnFull::Drop)][fastrand::usize(..4)];
        trace::note(format_args!("the topic's retention is {retention:?}"));
        let (history, spans, last, readers, workers) = Default::default();
        Arc::new(Self { cluster, retention, end, history, spans, last, readers, workers })
    }

    /// Returns once every publish has been answered.
    pub(crate) async fn run(self: Arc<Self>) {
        self.create().await;
        for reader in Reader::all() {
            self.readers.lock().spawn(reader.read(self.clone()));
        }
        for queue in [WHOLE, FILTERED.0] {
            self.workers.lock().spawn(self.clone().work(queue));
        }
        let publishers: JoinSet<()> =
            Guard::ALL.into_iter().map(|guard| publisher::publish(self.clone(), guard)).collect();
        while Instant::now() < self.end {
            sleep(Duration::from_millis(fastrand::u64(..6000))).await;
            let report = self.inspect(|_| true).await;
            if fastrand::u8(..4) == 0 {
                self.rebind(&report).await;
            }
        }
        publishers.join_all().await;
    }

    /// Waits until readers, queues and retention have caught up, and then checks all that they did.
    /// Keeps in `awaited` what it is waiting for.
    pub(crate) async fn drain(&self, clocks_agree: bool, awaited: &mut String) {
        *awaited = "the topic's bindings to have no lag".into();
        let report = self.inspect(|it| it.bindings.iter().all(|binding| binding.lag == 0)).await;
        self.last.send_replace(Some(report.next_position));
        *awaited = "the topic's readers to reach its end".into();
        let readers = std::mem::take(&mut *self.readers.lock());
        let readers = readers.join_all().await;
        for queue in [WHOLE, FILTERED.0] {
            *awaited = format!("queue {queue} to be empty");
            self.cluster.until_empty(queue).await;
        }
        self.workers.lock().abort_all();
        *awaited = "the topic to be within its retention".into();
        let is_trimmed = |report: &TopicReport| match self.retention {
            Retention::Size(_) => report.bytes <= MAX_BYTES,
            Retention::Age => report.records == 0,
            Retention::KeepsAll => true,
        };
        let report = self.inspect(|it| is_trimmed(it) && it.bindings.iter().all(|it| it.lag == 0));
        let report = report.await;
        self.check(&report, &readers, clocks_agree).unwrap_or_else(violation);
    }

    /// The time that it gives a new record. That is one which no check knows of.
    pub(crate) async fn time(&self) -> u64 {
        loop {
            let node = self.cluster.connect().await;
            let client = node.operations.client(node.caller.clone());
            let probe = async {
                let records = Records::of(&Headers::default(), b"");
                let results = client.publish(TOPIC, vec![Append { records, ..Append::default() }]);
                let from = Seek::Position(results.await.ok()?.pop()?.ok()?.position);
                let read = Read { topic: TOPIC.into(), from, max_records: 1, ..Read::default() };
                Some(client.read(read).await.ok()?.runs.first()?.time)
            };
            if let Some(time) = node.within(PATIENCE, probe).await.flatten() {
                return time;
            }
        }
    }

    fn check(
        &self,
        report: &TopicReport,
        readers: &[Reader],
        clocks_agree: bool,
    ) -> Result<(), String> {
        let (history, end) = (self.history.lock(), report.next_position);
        history.check_log(end)?;
        history.check_trimming(clocks_agree)?;
        readers.iter().try_for_each(|reader| reader.check(&history))?;
        let check_queue = |queue, streams, spans: &[Span]| {
            let checked = history.check_queue(queue, streams, spans, end);
            checked.map_err(|why| format!("queue {queue}: {why}"))
        };
        let streams = Pattern::parse(FILTERED.1).ok();
        check_queue(FILTERED.0, streams.as_ref(), &self.spans.lock())?;
        let missing = end - 1 - check_queue(WHOLE, None, &[self.first_span()])?;
        if missing > 0 {
            Path::BindingDropped.count();
        }
        match lost(report) {
            lost if lost == missing => Ok(()),
            lost => Err(format!("queue {WHOLE} lacks {missing} records, and {lost} count as lost")),
        }
    }

    async fn create(&self) {
        let mut settings = TopicSettings::default();
        match self.retention {
            Retention::KeepsAll => {}
            Retention::Age => settings.retention_ms = Some(RETENTION_MS),
            Retention::Size(on_full) => {
                (settings.max_bytes, settings.on_full) = (Some(MAX_BYTES), Some(on_full));
            }
        }
        self.cluster.create(Call::CreateTopic { topic: TOPIC.into(), settings }).await;
        for (queue, max_backlog) in [(WHOLE, Some(12)), (FILTERED.0, None)] {
            let settings =
                QueueSettings { max_attempts: Some(0), max_backlog, ..Default::default() };
            let call = Call::CreateQueue { queue: queue.into(), settings: settings.into() };
            self.cluster.create(call).await;
        }
        self.bind(WHOLE, None, 1).await;
        self.bind(FILTERED.0, Some(FILTERED.1), 1).await;
        self.spans.lock().push(self.first_span());
    }

    fn first_span(&self) -> Span {
        let may_skip = self.retention == Retention::Size(OnFull::Drop);
        Span { from: 1, may_start_late: false, may_skip }
    }

    async fn bind(&self, queue: &str, stream: Option<&str>, from: u64) {
        let (stream, from) = (stream.map(Into::into), Some(Seek::Position(from)));
        let call = Call::Bind { topic: TOPIC.into(), queue: queue.into(), stream, from };
        self.cluster.create(call).await;
    }

    /// Binds the filtered queue again, from the end of the topic or a little before.
    async fn rebind(&self, report: &TopicReport) {
        let unbind = Call::Unbind { topic: TOPIC.into(), queue: FILTERED.0.into() };
        self.cluster.ensure(unbind, Code::NOT_FOUND).await;
        sleep(Duration::from_millis(fastrand::u64(..2000))).await;
        let from = report.next_position.saturating_sub(fastrand::u64(..20)).max(1);
        let may_start_late = self.retention != Retention::KeepsAll;
        self.spans.lock().push(Span { from, may_start_late, ..self.first_span() });
        trace::note(format_args!("queue {} is bound again, from {from}", FILTERED.0));
        self.bind(FILTERED.0, Some(FILTERED.1), from).await;
        Path::BoundAgain.count();
    }

    /// The first report that is `wanted`.
    async fn inspect(&self, wanted: impl Fn(&TopicReport) -> bool) -> TopicReport {
        loop {
            let call = Call::InspectTopic { topic: TOPIC.into() };
            let Some(Ok(report)) = self.cluster.try_admin(&call).await else { continue };
            self.history.lock().reported(&report);
            if lost(&report) > 0 && !self.first_span().may_skip {
                violation(format!("a topic that drops nothing shows a loss: {report:?}"));
            }
            if wanted(&report) {
                return report;
            }
        }
    }

    /// Now and then waits for long enough to fall behind retention.
    async fn dawdle(&self) {
        if Instant::now() < self.end && fastrand::u8(..30) == 0 {
            sleep(Duration::from_millis(fastrand::u64(..3 * RETENTION_MS))).await;
        }
    }

    /// Acks every message of a bound queue. Never returns.
    async fn work(self: Arc<Self>, queue: &'static str) {
        loop {
            self.dawdle().await;
            let (node, wait) = (self.cluster.connect().await, Duration::from_secs(3));
            let kind = LeaseKind::Detached;
            let take = Take { queue, count: 16, lease_ms: Some(4000), wait, kind };
            let client = node.operations.client(node.caller.clone());
            let Some(Ok(taken)) = node.within(PATIENCE, client.take(take)).await else { continue };
            let acks = taken.deliveries.into_iter().map(|delivery| {
                self.history.lock().delivered(queue, &delivery);
                Settlement { id: delivery.id, token: delivery.token, action: Action::Ack }
            });
            let acks: Vec<_> = acks.collect();
            if !acks.is_empty() {
                node.within(PATIENCE, client.settle(queue, acks)).await;
            }
        }
    }
}

/// The records that the binding of the whole topic is said to have lost.
fn lost(report: &TopicReport) -> u64 {
    report.bindings.iter().filter(|it| it.queue == WHOLE).map(|it| it.lost).sum()
}
