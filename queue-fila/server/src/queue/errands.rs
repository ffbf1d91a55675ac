//! The slow things that a queue's driver has done elsewhere: hooks, disk reads, token draws and
//! moves to other queues.
//!
//! At most one errand of each kind is out at a time. What arrives meanwhile makes up the next one,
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
    Queue, declarations,
    driver::{Answer, Driver},
    hooks::{self, Compiled},
    intake::{Intake, Prepared},
    portion,
    turns::Turns,
};
use crate::{clock, format::content::Content, limits, meters::HookRuns, moves::Duty, node::Node};

/// How many failures are judged, and how many messages of each side indexed, at a time.
const SLICE: usize = 1024;

pub(super) struct Errands {
    out: FuturesUnordered<BoxFuture<'static, Done>>,
    /// Each hook, unless it is out on an errand.
    on_enqueue: Option<Turns>,
    on_failure: Option<Compiled<FailureHook>>,
    indexing: bool,
    setting_token_lease: bool,
    /// The moves to other queues that are under way.
    duties: BTreeSet<Duty>,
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
    Prepared(Turns, Vec<Prepared>),
    Judged(Compiled<FailureHook>, Vec<(FailedAttempt, Option<Verdict>)>, HookRuns, Vec<Answer>),
    Indexed(Vec<(Seq, Content)>),
    Granted(Side, Grant),
    TokenLeaseSet,
    Moved(Duty),
    Nothing,
}

impl Default for Errands {
    fn default() -> Self {
        Self {
            out: FuturesUnordered::new(),
            on_enqueue: Some(Turns::default()),
            on_failure: Some(Compiled::default()),
            indexing: false,
            setting_token_lease: false,
            duties: BTreeSet::new(),
            to_prepare: Vec::new(),
            prepared: VecDeque::new(),
            judged: 0,
            after_verdicts: VecDeque::new(),
            after_draw: Default::default(),
        }
    }
}

impl Errands {
    /// The next errand to come back. Cancel-safe.
    pub(super) async fn next(&mut self) -> Done {
        match self.out.next().await {
            Some(done) => done,
            None => std::future::pending().await,
        }
    }

    /// Whether an enqueue request is anywhere between the inbox and the leader.
    pub(super) fn is_preparing(&self) -> bool {
        self.on_enqueue.as_ref().is_none_or(|turns| !turns.is_empty())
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
    pub(super) fn start_errands(&mut self) {
        for (side, draw) in std::mem::take(&mut self.leader.outputs().draws) {
            let (node, asker) = (self.node.clone(), self.queue.number * 2 + side as u64);
            let draw =
                async move { Done::Granted(side, crate::tokens::draw(&node, asker, &draw).await) };
            self.errands.out.push(draw.boxed());
        }
        if let Some(lease) = self.leader.outputs().token_lease.take()
            && !std::mem::replace(&mut self.errands.setting_token_lease, true)
        {
            let set = declarations::set_token_lease(self.node.clone(), self.queue.clone(), lease);
            self.errands.out.push(set.map(|()| Done::TokenLeaseSet).boxed());
        }
        let ended = self.declarations.take_ended(clock::mono());
        if !ended.is_empty() {
            let withdrawal = declarations::withdraw(self.node.clone(), self.queue.clone(), ended);
            self.errands.out.push(withdrawal.map(|()| Done::Nothing).boxed());
        }
        self.start_preparing();
        self.start_judging();
        self.start_indexing();
        self.start_moving();
    }

    pub(super) fn finish_errand(&mut self, done: Done) {
        let now = clock::now();
        match done {
            Done::Prepared(turns, prepared) => {
                self.errands.on_enqueue = Some(turns);
                self.errands.prepared.extend(prepared);
            }
            Done::Judged(hook, verdicts, runs, answers) => {
                self.meters.ran("on_failure", &runs);
                self.errands.on_failure = Some(hook);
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
                self.errands.indexing = false;
                self.queue.read(|ledger| {
                    contents
                        .iter()
                        .for_each(|(seq, content)| self.leader.index(ledger, *seq, content, now))
                });
            }
            Done::Granted(side, grant) => {
                self.queue.read(|ledger| self.leader.granted(ledger, side, &grant, now));
                self.open.append(&mut self.errands.after_draw[side as usize]);
            }
            Done::TokenLeaseSet => self.errands.setting_token_lease = false,
            Done::Moved(duty) => _ = self.errands.duties.remove(&duty),
            Done::Nothing => {}
        }
    }

    /// Moves requests that are back from the hook into the open batch, while it has room.
    pub(super) fn admit_prepared(&mut self) {
        while self.has_room()
            && let Some(prepared) = self.errands.prepared.pop_front()
        {
            self.enqueue(prepared);
        }
    }

    fn start_preparing(&mut self) {
        let arrived = !self.errands.to_prepare.is_empty();
        let Some(mut turns) = self.errands.on_enqueue.take_if(|turns| arrived || !turns.is_empty())
        else {
            return;
        };
        self.errands.to_prepare.drain(..).for_each(|intake| turns.add(intake));
        let profile = self.profile.clone();
        self.block(move |node, _| {
            let prepared = turns.run(&profile, &node.runtime_store);
            Ok(Done::Prepared(turns, prepared))
        });
    }

    fn start_judging(&mut self) {
        let (errands, failures) = (&mut self.errands, &mut self.leader.outputs().failures);
        let is_due = !failures.is_empty() && self.open_bytes < limits::BATCH_BYTES;
        let Some(mut hook) = errands.on_failure.take_if(|_| is_due) else { return };
        let failures: Vec<FailedAttempt> = failures.drain(..failures.len().min(SLICE)).collect();
        errands.judged += failures.len();
        let covered = errands.after_verdicts.partition_point(|(last, _)| *last <= errands.judged);
        let answers = errands.after_verdicts.drain(..covered).map(|(_, answer)| answer).collect();
        let profile = self.profile.clone();
        self.block(move |node, queue| {
            let (mut verdicts, mut last_error) = (Vec::with_capacity(failures.len()), None);
            let mut runs = HookRuns::default();
            for failure in failures.into_iter().take_while(|_| !queue.stop.is_cancelled()) {
                let body = queue.read(|ledger| ledger.message(failure.seq).map(|one| (failure.seq, one.body)));
                let content = queue.contents(&node.log, body.as_slice())?.pop().flatten();
                let verdict = profile.definition.settings.on_failure.as_deref().zip(content).and_then(|(source, content)| {
                    let hook = hook.get(source, profile.lua, &node.runtime_store);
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
        if self.errands.indexing {
            return;
        }
        let mut bodies = self.queue.read(|ledger| self.leader.unindexed(ledger, SLICE));
        bodies.truncate(portion(bodies.iter().map(|(_, body)| *body), limits::READ_BYTES));
        self.errands.indexing = !bodies.is_empty();
        if self.errands.indexing {
            self.block(move |node, queue| {
                let contents = bodies.iter().zip(queue.contents(&node.log, &bodies)?);
                Ok(Done::Indexed(
                    contents.filter_map(|((seq, _), content)| Some((*seq, content?))).collect(),
                ))
            });
        }
    }

    fn start_moving(&mut self) {
        for duty in Duty::ALL {
            if duty.is_due(&self.queue, &self.profile.definition)
                && self.errands.duties.insert(duty)
            {
                let moves = duty.perform(self.node.clone(), self.queue.clone());
                self.errands.out.push(moves.map(move |()| Done::Moved(duty)).boxed());
            }
        }
    }

    /// Runs `work` on a thread that may block. It fails only when the disk does.
    fn block(&mut self, work: impl FnOnce(&Node, &Queue) -> io::Result<Done> + Send + 'static) {
        let (node, queue): (Arc<Node>, Arc<Queue>) = (self.node.clone(), self.queue.clone());
        let work = tokio::task::spawn_blocking(move || {
            work(&node, &queue).map_err(|error| node.fail(error))
        });
        self.errands
            .out
            .push(work.map(|done| done.ok().and_then(Result::ok).unwrap_or(Done::Nothing)).boxed());
    }
}
