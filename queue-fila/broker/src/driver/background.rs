//! The slow things that a queue's driver has done elsewhere: hooks, disk reads, token draws,
//! moves to other queues and reads of topics.
//!
//! At most one job of each kind is out at a time. What arrives meanwhile makes up the next one,
//! so a busy queue pays for the change of thread once per batch.

use std::{
    collections::{BTreeSet, VecDeque},
    io,
    sync::Arc,
};

use fila_core::{FailedAttempt, Grant, Seq, Side, Verdict};
use fila_lua::FailureHook;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};

use super::{
    Answer, Driver, Drivers, bindings, declarations,
    hook_queue::HookQueue,
    intake::{Intake, Prepared},
};
use crate::{
    format::content::Content,
    hooks::{self, Compiled},
    limits,
    metrics::HookRuns,
    moves::MoveJob,
    queue::{Queue, portion},
};

/// How many failures are judged, and how many messages of each side indexed, at a time.
const SLICE: usize = 1024;

pub(super) struct Background {
    out: FuturesUnordered<BoxFuture<'static, Done>>,
    /// Each hook, unless it is out on a job.
    on_enqueue: Option<HookQueue>,
    on_failure: Option<Compiled<FailureHook>>,
    indexing: bool,
    setting_token_lease: bool,
    /// The moves to other queues that are under way.
    moves: BTreeSet<MoveJob>,
    /// The bindings that are being read.
    bindings: BTreeSet<u64>,
    pub(super) to_prepare: Vec<Intake>,
    /// Requests that are back from the hook, and wait for room in the open batch.
    prepared: VecDeque<Prepared>,
    /// How many failures have gone out to be judged.
    judged: usize,
    /// The answers to nacks, each with the count of failures that its last one makes.
    after_verdicts: VecDeque<(usize, Answer)>,
    /// The answers that wait for each side's draw.
    pub(super) after_draw: [Vec<Answer>; 2],
}

pub(super) enum Done {
    Prepared(HookQueue, Vec<Prepared>),
    Judged(Compiled<FailureHook>, Vec<(FailedAttempt, Option<Verdict>)>, HookRuns, Vec<Answer>),
    Indexed(Vec<(Seq, Content)>),
    /// None of the messages to be indexed could be read.
    Unread,
    Granted(Side, Grant),
    TokenLeaseSet,
    Moved(MoveJob),
    Unbound(u64),
    Nothing,
}

impl Default for Background {
    fn default() -> Self {
        Self {
            out: FuturesUnordered::new(),
            on_enqueue: Some(HookQueue::default()),
            on_failure: Some(Compiled::default()),
            indexing: false,
            setting_token_lease: false,
            moves: BTreeSet::new(),
            bindings: BTreeSet::new(),
            to_prepare: Vec::new(),
            prepared: VecDeque::new(),
            judged: 0,
            after_verdicts: VecDeque::new(),
            after_draw: Default::default(),
        }
    }
}

impl Background {
    /// The next job to come back. Cancel-safe.
    pub(super) async fn next(&mut self) -> Done {
        match self.out.next().await {
            Some(done) => done,
            None => std::future::pending().await,
        }
    }

    /// Whether an enqueue request is anywhere between the inbox and the leader.
    pub(super) fn is_preparing(&self) -> bool {
        self.on_enqueue.as_ref().is_none_or(|requests| !requests.is_empty())
            || !self.to_prepare.is_empty()
            || self.has_prepared()
    }

    /// Holds an answer until the `waiting` failures that have not gone out are judged.
    pub(super) fn answer_after_verdicts(&mut self, waiting: usize, answer: Answer) {
        self.after_verdicts.push_back((self.judged + waiting, answer));
    }

    pub(super) fn has_prepared(&self) -> bool {
        !self.prepared.is_empty()
    }
}

impl Driver {
    /// Sends the leader's draws, and says whether any was answered at once, as on a node that is alone.
    pub(super) fn start_draws(&mut self) -> bool {
        let mut any_answered = false;
        for (side, draw) in std::mem::take(&mut self.leader.outputs().draws) {
            let meta = self.shared.definitions.meta.clone();
            let asker = self.queue.number * 2 + side as u64;
            let mut draw =
                async move { Done::Granted(side, meta.draw(asker, &draw).await) }.boxed();
            match draw.as_mut().now_or_never() {
                Some(granted) => {
                    self.finish_job(granted);
                    any_answered = true;
                }
                None => self.background.out.push(draw),
            }
        }
        any_answered
    }

    pub(super) fn start_jobs(&mut self) {
        if let Some(lease) = self.leader.outputs().token_lease.take()
            && !std::mem::replace(&mut self.background.setting_token_lease, true)
        {
            let set = declarations::set_token_lease(
                self.shared.definitions.clone(),
                self.queue.clone(),
                lease,
            );
            self.background.out.push(set.map(|()| Done::TokenLeaseSet).boxed());
        }
        let ended = self.declarations.take_ended(self.clock.mono());
        if !ended.is_empty() {
            let withdrawal =
                declarations::withdraw(self.shared.definitions.clone(), self.queue.clone(), ended);
            self.background.out.push(withdrawal.map(|()| Done::Nothing).boxed());
        }
        self.start_preparing();
        self.start_judging();
        self.start_indexing();
        self.start_moving();
        self.start_bindings();
    }

    pub(super) fn finish_job(&mut self, done: Done) {
        let now = self.clock.now();
        match done {
            Done::Prepared(requests, prepared) => {
                self.background.on_enqueue = Some(requests);
                self.background.prepared.extend(prepared);
            }
            Done::Judged(hook, verdicts, runs, answers) => {
                self.metrics.ran("on_failure", &runs);
                self.background.on_failure = Some(hook);
                verdicts
                    .iter()
                    .for_each(|(failure, _)| self.count_command(failure.error.as_deref()));
                let judge = |ledger: &_| {
                    verdicts.into_iter().for_each(|(failure, verdict)| {
                        self.leader.judge(ledger, failure, verdict, now)
                    })
                };
                self.queue.read(judge);
                self.open.extend(answers);
            }
            Done::Indexed(contents) => {
                self.background.indexing = false;
                self.queue.read(|ledger| {
                    contents
                        .iter()
                        .for_each(|(seq, content)| self.leader.index(ledger, *seq, content, now))
                });
            }
            Done::Unread => {
                let storage = self.shared.storage.clone();
                let healed = async move { storage.wait_for_healing().await };
                self.background.out.push(healed.map(|()| Done::Indexed(Vec::new())).boxed());
            }
            Done::Granted(side, grant) => {
                self.queue.read(|ledger| self.leader.granted(ledger, side, &grant, now));
                self.open.append(&mut self.background.after_draw[side as usize]);
            }
            Done::TokenLeaseSet => self.background.setting_token_lease = false,
            Done::Moved(job) => _ = self.background.moves.remove(&job),
            Done::Unbound(id) => _ = self.background.bindings.remove(&id),
            Done::Nothing => {}
        }
    }

    /// Moves requests that are back from the hook into the open batch, while it has room.
    pub(super) fn admit_prepared(&mut self) {
        while self.has_room()
            && let Some(prepared) = self.background.prepared.pop_front()
        {
            self.enqueue(prepared);
        }
    }

    fn start_preparing(&mut self) {
        let arrived = !self.background.to_prepare.is_empty();
        let Some(mut requests) =
            self.background.on_enqueue.take_if(|requests| arrived || !requests.is_empty())
        else {
            return;
        };
        self.background.to_prepare.drain(..).for_each(|intake| requests.add(intake));
        let config = self.config.clone();
        self.block(move |shared, _| {
            let prepared = requests.run(&config, &shared.definitions.meta.store);
            Ok(Done::Prepared(requests, prepared))
        });
    }

    fn start_judging(&mut self) {
        let (background, failures) = (&mut self.background, &mut self.leader.outputs().failures);
        let is_due = !failures.is_empty() && self.open_bytes < limits::BATCH_BYTES;
        let Some(mut hook) = background.on_failure.take_if(|_| is_due) else { return };
        let failures: Vec<FailedAttempt> = failures.drain(..failures.len().min(SLICE)).collect();
        background.judged += failures.len();
        let covered =
            background.after_verdicts.partition_point(|(last, _)| *last <= background.judged);
        let answers =
            background.after_verdicts.drain(..covered).map(|(_, answer)| answer).collect();
        let config = self.config.clone();
        self.block(move |shared, queue| {
            let (mut verdicts, mut last_error) = (Vec::with_capacity(failures.len()), None);
            let mut runs = HookRuns::default();
            for failure in failures.into_iter().take_while(|_| !queue.stop.is_cancelled()) {
                let body = queue.read(|ledger| ledger.message(failure.seq).map(|one| (failure.seq, one.body)));
                let content = queue.contents(&shared.storage, body.as_slice())?.pop().flatten();
                let verdict = config.definition.settings.on_failure.as_deref().zip(content).and_then(|(source, content)| {
                    let hook = hook.get(source, config.lua, &shared.definitions.meta.store);
                    let verdict = hook.and_then(|hook| hooks::verdict(hook, queue, &failure, &content.headers));
                    runs.count(verdict).unwrap_or_else(|error| last_error.replace(error).and(None))
                });
                verdicts.push((failure, verdict));
            }
            if let Some(error) = last_error {
                tracing::warn!(queue = queue.name, %error, "on_failure failed, so the retry policy decides");
            }
            Ok(Done::Judged(hook, verdicts, runs, answers))
        });
    }

    fn start_indexing(&mut self) {
        if self.background.indexing {
            return;
        }
        let mut bodies = self.queue.read(|ledger| self.leader.unindexed(ledger, SLICE));
        bodies.truncate(portion(bodies.iter().map(|(_, body)| *body), limits::READ_BYTES));
        self.background.indexing = !bodies.is_empty();
        if self.background.indexing {
            self.block(move |shared, queue| {
                let contents = bodies.iter().zip(queue.contents(&shared.storage, &bodies)?);
                let read: Vec<_> =
                    contents.filter_map(|((seq, _), content)| Some((*seq, content?))).collect();
                Ok(if read.is_empty() { Done::Unread } else { Done::Indexed(read) })
            });
        }
    }

    fn start_moving(&mut self) {
        for job in MoveJob::ALL {
            if job.is_due(&self.queue, &self.config.definition) && self.background.moves.insert(job)
            {
                let moves = job.perform(self.shared.pool.clone(), self.queue.clone());
                self.background.out.push(moves.map(move |()| Done::Moved(job)).boxed());
            }
        }
    }

    fn start_bindings(&mut self) {
        for id in self.config.definition.bindings.iter().map(|binding| binding.id) {
            if self.background.bindings.insert(id) {
                let feeding = bindings::run(self.shared.pool.clone(), self.queue.clone(), id);
                self.background.out.push(feeding.map(move |()| Done::Unbound(id)).boxed());
            }
        }
    }

    /// Runs `work` on a thread that may block. It fails only when the disk does.
    fn block(&mut self, work: impl FnOnce(&Drivers, &Queue) -> io::Result<Done> + Send + 'static) {
        let (shared, queue): (Arc<Drivers>, Arc<Queue>) = (self.shared.clone(), self.queue.clone());
        let work = self.shared.storage.executor.spawn(move || {
            work(&shared, &queue).map_err(|error| shared.storage.shutdown.fail(error))
        });
        self.background
            .out
            .push(work.map(|done| done.ok().and_then(Result::ok).unwrap_or(Done::Nothing)).boxed());
    }
}
