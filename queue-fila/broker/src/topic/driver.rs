//! The task that leads a topic: it feeds the core, proposes its batches, and holds each answer until
//! what it reports is on disk.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use felix_fila_admission::Permit;
use felix_fila_wire::{
    fila::{Response, topics::OnFull},
    topic::{Append, Publish},
};
use fila_core::Progress;
use fila_replication::{Deposed, HEARTBEAT, LeaderGuard, deposed};
use fila_topic::{Command, Content, Expiry, Leader, Merger, Policy, Refusal};
use futures_util::future::OptionFuture;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::{Instant, MissedTickBehavior, interval, sleep},
};

use super::{Input, Topic, TopicConfig};
use crate::{
    bugs::{self, Bug},
    clock::{FUTURE, HOLD, millis},
    format, limits,
    metrics::TopicMetrics,
    outbox::Reply,
    pipeline::Pipeline,
    translate,
};

/// How often an idle topic looks for records that are too old, and how soon it saves its bindings'
/// progress.
const TICK: Duration = Duration::from_secs(1);

/// An answer, with the permit of its request and the number of records that it added.
type Answer = (Reply, Response, Permit, u64);

/// Leads `topic` whenever this node may, until the topic is stopped.
pub(super) async fn run(topic: Arc<Topic>, mut inputs: mpsc::Receiver<Input>) {
    let lead = async {
        loop {
            let term = follow(&topic, &mut inputs).await;
            match topic.group.while_leading(term, Driver::take_over(&topic, term)).await {
                Ok(mut driver) => Box::pin(driver.serve_term(&mut inputs)).await,
                Err(_) => sleep(HEARTBEAT).await,
            }
        }
    };
    topic.stop.run_until_cancelled(lead).await;
}

/// Refuses publishes until this node leads, and gives the term.
async fn follow(topic: &Topic, inputs: &mut mpsc::Receiver<Input>) -> u64 {
    loop {
        if let Some(term) = topic.group.led_term() {
            return term;
        }
        tokio::select! {
            () = topic.group.lead_changes(None) => {}
            Some((.., reply)) = inputs.recv(), if !topic.node.meta.mesh.is_alone() => {
                reply.fail(topic.leaderless());
            }
        }
    }
}

/// One term of leading one topic.
struct Driver<'a> {
    topic: &'a Arc<Topic>,
    term: u64,
    _guard: LeaderGuard,
    leader: Leader,
    config: Arc<TopicConfig>,
    configs: watch::Receiver<Arc<TopicConfig>>,
    /// The answers that wait for the open batch.
    open: Vec<Answer>,
    proposed: Pipeline<Vec<Answer>>,
    merger: Merger,
    /// Reads the blocks of the next merge.
    merging: Option<JoinHandle<Option<Command<Content>>>>,
    /// The bindings' progress as it was last written, and when.
    saved: (BTreeMap<u64, Progress>, Instant),
    metrics: TopicMetrics,
}

impl<'a> Driver<'a> {
    async fn take_over(topic: &'a Arc<Topic>, term: u64) -> Result<Box<Self>, Deposed> {
        let guard = topic.group.take_lead(term).await?;
        // An old registry could lack a binding, whose records would then be trimmed.
        topic.node.meta.sync().await.map_err(deposed)?;
        let mut configs = topic.config.subscribe();
        let config = configs.borrow_and_update().clone();
        let (leader, saved) = topic
            .look(|image| (Leader::new(image, policy(topic, &config)), image.bindings.clone()));
        topic.progress.lock().clone_from(&saved);
        let mut driver = Box::new(Self {
            topic,
            term,
            _guard: guard,
            leader,
            config,
            configs,
            open: Vec::new(),
            proposed: Pipeline::default(),
            merger: Merger::default(),
            merging: None,
            saved: (saved, Instant::now()),
            metrics: TopicMetrics::new(topic.name.clone()),
        });
        // No reader may see the topic before it has skipped the positions that it may not reuse.
        driver.turn().await;
        if !driver.proposed.is_empty() {
            driver.proposed.next(&topic.node.meta.mesh).await?;
        }
        topic.is_led.send_replace(true);
        tracing::debug!(topic = &*topic.name, term, "took over a topic");
        Ok(driver)
    }

    /// Leads for as long as it may, and then answers for the batches that still commit.
    async fn serve_term(&mut self, inputs: &mut mpsc::Receiver<Input>) {
        let topic = self.topic;
        _ = topic.group.while_leading(self.term, self.lead(inputs)).await;
        topic.is_led.send_replace(false);
        while let Some(answers) = self.proposed.next_late(&topic.node.meta.mesh).await {
            self.answer(answers);
        }
    }

    /// Runs until a batch fails to commit.
    async fn lead(&mut self, inputs: &mut mpsc::Receiver<Input>) -> Result<Infallible, Deposed> {
        let (topic, mut tick) = (self.topic, interval(TICK));
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let (has_room, mut first) = (self.has_room(), None);
            tokio::select! {
                biased;
                Ok(()) = self.configs.changed() => self.configs.mark_changed(),
                answers = self.proposed.next(&topic.node.meta.mesh) => {
                    let answers = answers?;
                    topic.look(|image| self.leader.committed(image));
                    topic.is_led.send_replace(true);
                    self.answer(answers);
                }
                Some(merged) = OptionFuture::from(self.merging.as_mut()) => {
                    self.merging = None;
                    merged.into_iter().flatten().for_each(|merge| self.leader.record(merge));
                }
                Some(input) = inputs.recv(), if has_room => first = Some(input),
                _ = tick.tick() => {}
            }
            self.refresh();
            while let Some(input) =
                first.take().or_else(|| self.has_room().then(|| inputs.try_recv().ok())?)
            {
                self.publish(input);
            }
            self.turn().await;
        }
    }

    fn has_room(&self) -> bool {
        let bytes = self.leader.open_bytes() as usize + 64 * self.open.len();
        self.proposed.has_room(bytes)
    }

    /// Brings the leader's policy up to date with the settings, the time and the bindings.
    fn refresh(&mut self) {
        let topic = self.topic;
        if self.configs.has_changed().unwrap_or(false) {
            self.config = self.configs.borrow_and_update().clone();
            self.leader.policy = policy(topic, &self.config);
            // The series of a binding that is gone must go too.
            self.metrics.reset();
        }
        let (clock, trusted) = (&topic.node.meta.clock, topic.look(|image| image.trusted_time));
        let now = clock.now().wall;
        let is_sure = clock.is_confirmed() || trusted == 0 || now <= trusted + millis(HOLD);
        if clock.is_confirmed() && self.leader.rewind(now, FUTURE) {
            tracing::warn!(topic = &*topic.name, "moved the topic's time back from the future");
        }
        let bindings = topic.bindings(&self.config);
        let expiry = &mut self.leader.policy.expiry;
        expiry.now = if is_sure { now } else { 0 };
        expiry.needed = bindings.iter().map(|(.., progress)| progress.next).min();
        if self.saved.1.elapsed() >= TICK {
            let progress = bindings.iter().map(|(_, it, progress)| (it.id, *progress)).collect();
            if progress != self.saved.0 {
                self.saved = (progress, Instant::now());
                topic.progress.lock().retain(|id, _| self.saved.0.contains_key(id));
                self.leader.record(Command::Progress(self.saved.0.clone()));
            }
        }
    }

    fn publish(&mut self, (Publish { sequence, appends, .. }, permit, reply): Input) {
        let (topic, now) = (self.topic, self.topic.node.meta.clock.now().wall);
        let keeps = |peer| topic.group.status().members().any(|it| it == peer);
        let has_memory =
            topic.node.index.room(topic.group.read(|it| it.ledger.footprint()), keeps) > 0;
        let mut room = topic.group.room().saturating_sub(self.leader.open_bytes());
        let (mut faults, mut counts) = (BTreeMap::new(), Vec::with_capacity(appends.len()));
        let screen = |(at, append): (usize, Append)| {
            counts.push(append.records.count() as u64);
            append.check().map_err(|why| faults.insert(at, why)).map_err(|_| Refusal::Invalid)?;
            match room.checked_sub(append.size_bound() as u64) {
                _ if append.is_denied => Err(Refusal::Denied),
                _ if !has_memory => Err(Refusal::MemoryFull),
                None => Err(Refusal::DiskFull),
                Some(left) => {
                    room = left;
                    Ok(append)
                }
            }
        };
        // A producer's answers are remembered, refusals too, and there is no room for that either.
        let remembered = sequence
            .filter(|_| !bugs::is_planted(Bug::PublishIsNotRecognised))
            .filter(|it| has_memory || topic.look(|image| self.leader.knows(image, it.producer)));
        let appends = appends.into_iter().enumerate().map(screen);
        let (response, added) =
            match topic.look(|image| self.leader.publish(image, remembered, appends, now)) {
                Err(misordered) => (Response::Error(translate::misordered(misordered)), 0),
                Ok(outcomes) => {
                    let is_new = |(outcome, _): &(&fila_topic::Outcome, u64)| {
                        outcome.is_ok_and(|it| !it.duplicate)
                    };
                    let added =
                        outcomes.iter().zip(counts).filter(is_new).map(|(_, count)| count).sum();
                    (Response::Published(topic.explain(&self.config, outcomes, faults)), added)
                }
            };
        self.open.push((reply, response, permit, added));
    }

    /// Proposes the open batch, if the log has room for another, and starts the next merge.
    async fn turn(&mut self) {
        let topic = self.topic;
        if self.merging.is_none() && topic.group.room() > limits::BATCH_BYTES as u64 {
            let parts = topic.look(|image| self.merger.next(image, &self.leader.policy));
            self.merging = parts.map(|parts| topic.read_for_merge(&parts));
        }
        if self.proposed.is_full() {
            return;
        }
        let is_large = self.leader.open_bytes() >= limits::EAGER_BATCH_BYTES as u64;
        let (answers, is_idle) = (std::mem::take(&mut self.open), self.proposed.is_empty());
        if let Some(batch) = topic.look(|image| self.leader.seal(image, is_idle)) {
            let entry = format::topic::encode(self.term, &batch);
            self.proposed.propose(&topic.group, self.term, entry, answers).await;
        } else if let Some(last) = self.proposed.last_mut() {
            last.extend(answers);
        } else {
            self.answer(answers);
        }
        if is_large {
            // Raft's task takes it to the disk before the next is put together.
            tokio::task::yield_now().await;
        }
    }

    fn answer(&mut self, answers: Vec<Answer>) {
        for (reply, response, _permit, added) in answers {
            if let Response::Published(results) = &response {
                self.metrics.count(added, results.iter().filter(|it| it.is_err()).count() as u64);
            }
            reply.send(response);
        }
    }
}

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        self.topic.is_led.send_replace(false);
    }
}

/// Until the first [refresh](Driver::refresh), it holds every record as a binding would.
fn policy(topic: &Topic, TopicConfig { definition, .. }: &TopicConfig) -> Policy {
    let (retention, max_bytes) = (definition.retention_ms, definition.max_bytes);
    let drops = definition.on_full == OnFull::Drop;
    Policy {
        name: topic.name.clone(),
        patterns: definition.streams.clone(),
        first_position: definition.first_position,
        expiry: Expiry { now: 0, retention, max_bytes, needed: Some(0), drops },
    }
}
