//! What a queue's driver does with each input.

use std::sync::atomic::Ordering::Relaxed;

use felix_fila_admission::Permit;
use felix_fila_wire::fila::{self as wire, Accepted, Code, Response, Settled, WireError};
use fila_core::{Action, Admission, Candidate, ConsumerId, Key, Ledger, Refusal, Seq, Side, Token};
use fila_replication::stopping;
use tokio::sync::oneshot;

use super::{
    Answer, Driver,
    intake::{Intake, Prepared, Source},
};
use crate::{
    format::content::Content,
    index_memory::{self, Charge},
    limits,
    outbox::{Outbox, Reply},
    queue::{Input, Ticket},
    spans::Enqueues,
    translate,
};

fn answer(reply: Reply, response: Response) -> Answer {
    Box::new(move || reply.send(response))
}

/// Whether `action` would do anything to a message of the main side.
fn reaches_main(ledger: &Ledger, seq: Seq, token: Token, action: &wire::Action) -> bool {
    let is_leased = ledger.image().leases.get(&seq).is_some_and(|lease| lease.token == token);
    (is_leased || matches!(action, wire::Action::Discard | wire::Action::Hide(_)))
        && ledger.messages(Side::Main).get(seq).is_some()
}

impl Driver {
    pub(super) fn take(&mut self, input: Input) {
        self.refresh_config();
        match input {
            Input::Enqueue(request, ticket, reply) => {
                self.take_in(request, ticket, Source::Client(reply))
            }
            Input::Consume(side, consume, reply) => self.consume(side, &consume, reply),
            Input::Cancel(consumer, keep, reply) => {
                let now = self.clock.now();
                self.queue.read(|ledger| self.leader.cancel(ledger, consumer, &keep, now));
                self.declarations.leave(consumer, now.mono);
                match self.leader.knows(consumer) {
                    true => self.subscribers.insert(consumer, reply.outbox().clone()),
                    false => self.subscribers.remove(&consumer),
                };
                self.open.push(answer(reply, Response::Done));
            }
            Input::Settle(side, settlements, permit, reply) => {
                self.settle(side, settlements, permit, reply)
            }
            Input::Steer(seq, steering) => self.steer(seq, steering),
            Input::Obstacles(seq, answer) => {
                let now = self.clock.now();
                _ = answer.send(self.queue.read(|it| self.leader.obstacles_of(it, seq, now)));
            }
            Input::Schedule(name, edit, answer) => self.edit_schedule(&name, edit, answer),
            Input::Feed(feed, permit) => self.take_feed(feed, permit),
            Input::Disconnect(outbox, expelled) => self.disconnect(&outbox, expelled),
            Input::Unsent(seq, token, action) => {
                self.queue.read(|ledger| {
                    self.leader.settle(ledger, seq, token, action, self.clock.now())
                });
            }
            Input::Report(side, answer) => {
                _ = answer.send(
                    self.queue.read(|ledger| self.leader.report(ledger, side, self.clock.now())),
                );
            }
            Input::Activity(side, answer) => {
                _ = answer.send(self.activity.show(side, self.clock.mono()))
            }
            Input::Measure(waiting) => {
                let empty = Side::BOTH.map(|side| {
                    let report = self
                        .queue
                        .read(|ledger| self.leader.report(ledger, side, self.clock.now()));
                    self.metrics.show(side, report, &waiting)
                });
                self.queue.at_rest.store(empty == [true; 2], Relaxed);
            }
            Input::Bulk(..) if self.shared.storage.shutdown.is_cancelled() => {}
            Input::Bulk(bulk, begun) => {
                let (answer, count) = oneshot::channel();
                _ = begun.send(count);
                let (answers, last) = &mut self.jobs;
                *last += 1;
                answers.insert(*last, answer);
                self.leader.start(*last, bulk);
            }
        }
    }

    /// Even once the hook is gone, a request stays behind those that still wait for it.
    pub(super) fn take_in(&mut self, request: wire::Enqueue, ticket: Ticket, source: Source) {
        let mut intake = Intake::new(request, ticket, source, self.clock.now().wall);
        if self.config.definition.settings.on_enqueue.is_some() || self.background.is_preparing() {
            self.background.to_prepare.push(intake);
        } else {
            intake.advance(&self.config, None, || false);
            self.enqueue(intake.finish());
        }
    }

    pub(super) fn enqueue(&mut self, mut prepared: Prepared) {
        if let Source::Schedule(firing, _) = &prepared.source {
            self.firings -= 1;
            if !self.timetable.is_current(firing) {
                return;
            }
        }
        let Some(charge) = self.charge_memory(&mut prepared) else {
            let why = Some(index_memory::FULL.into());
            let fault = translate::refusal(&self.queue, Refusal::QueueFull, why);
            return self.conclude(prepared.source, Response::Error(fault))();
        };
        let Prepared { sequence, mut candidates, details, runs, permit, source } = prepared;
        self.metrics.ran("on_enqueue", &runs);
        if let Source::Binding(feed) = source {
            return self.admit_feed(*feed, (candidates, details), (permit, charge));
        }
        let admissible = candidates.iter_mut().enumerate();
        let headers =
            admissible.filter_map(|(at, one)| Some((at, &mut one.as_mut().ok()?.body.headers)));
        let spans = Enqueues::start(&self.shared.pool.routing.tracer, &self.queue, headers);
        let room = self.queue.group.room();
        let candidates = candidates.into_iter().map(|candidate| {
            let candidate = candidate?;
            let bytes = self.open_bytes + candidate.body.blob_len() + 64;
            (bytes as u64 <= room)
                .then(|| self.open_bytes = bytes)
                .map(|()| candidate)
                .ok_or(Refusal::DiskFull)
        });
        let admissions = self
            .queue
            .read(|ledger| self.leader.enqueue(ledger, sequence, candidates, self.clock.now()));
        let mut details = details.into_iter().peekable();
        let result = |(at, admission): (usize, Admission)| {
            let detail = details.next_if(|(refused, _)| *refused == at).map(|(_, detail)| detail);
            match admission {
                Admission::Added(seq) => Ok(Accepted { id: self.queue.id(seq), duplicate: false }),
                Admission::Duplicate(seq) => {
                    Ok(Accepted { id: self.queue.id(seq), duplicate: true })
                }
                Admission::Refused(refusal) => {
                    Err(translate::refusal(&self.queue, refusal, detail))
                }
            }
        };
        let response = match admissions {
            Ok(admissions) => {
                Response::Enqueued(admissions.into_iter().enumerate().map(result).collect())
            }
            Err(misordered) => Response::Error(translate::misordered(misordered)),
        };
        let spans = spans.describe(&response);
        let answer = self.conclude(source, response);
        self.open.push(Box::new(move || {
            drop((permit, charge, spans));
            answer();
        }));
    }

    fn conclude(&mut self, source: Source, response: Response) -> Answer {
        match source {
            Source::Client(reply) => answer(reply, response),
            Source::Schedule(firing, answer) => self.fired(*firing, answer, response),
            // Its page is read again.
            Source::Binding(_) => Box::new(|| ()),
        }
    }

    /// Refuses the messages that memory has no room for. The rest are charged until the ledger has
    /// them. A dead letter that comes back frees as much as it takes.
    ///
    /// A producer's answers are remembered, refusals too. So where there is no room at all, the
    /// request of a new one must be refused whole, and this gives nothing.
    fn charge_memory(&self, prepared: &mut Prepared) -> Option<Charge> {
        let Prepared { sequence, candidates, details, .. } = prepared;
        let (index, mut bytes) = (&self.shared.index, 0);
        let keeps = |peer| self.queue.group.status().members().any(|it| it == peer);
        let room = index.room(self.queue.read(Ledger::footprint), keeps);
        if room < Ledger::footprint_of_enqueue(None)
            && let Some(sequence) = sequence
            && !self.queue.read(|ledger| self.leader.knows_producer(ledger, sequence.producer))
        {
            return None;
        }
        let mut last_key = Key::default();
        for (at, candidate) in candidates.iter_mut().enumerate() {
            let Ok(Candidate { key, redriven: false, .. }) = candidate else { continue };
            let is_new = *key != last_key;
            bytes += Ledger::footprint_of_enqueue(is_new.then_some(key));
            if is_new {
                last_key = key.clone();
            }
            if bytes > room {
                *candidate = Err(Refusal::QueueFull);
                details.push((at, index_memory::FULL.into()));
            }
        }
        details.sort_by_key(|(at, _)| *at);
        Some(index.charge(bytes.min(room)))
    }

    fn consume(&mut self, side: Side, consume: &wire::Consume, reply: Reply) {
        let (id, now) = (consume.consumer, self.clock.now());
        if self.shared.storage.shutdown.is_cancelled() {
            return reply.fail(stopping());
        }
        if self.subscribers.len() >= limits::CONSUMERS {
            self.subscribers.retain(|id, _| self.leader.knows(*id));
        }
        if self.subscribers.len() >= limits::CONSUMERS && !self.subscribers.contains_key(&id) {
            let message =
                format!("the queue has {} consumers, which is its limit", limits::CONSUMERS);
            return reply.fail(WireError::refused(Code::LIMIT, message));
        }
        self.declarations.leave(id, now.mono);
        if !self.declarations.join(id, side, &consume.throttles) {
            return reply.fail(WireError::refused(
                Code::UNAVAILABLE,
                "a throttle was withdrawn just as it was declared",
            ));
        }
        self.queue.at_rest.store(false, Relaxed);
        let wants = translate::consumer(side, consume);
        let lost =
            self.queue.read(|ledger| self.leader.consume(ledger, id, wants, &consume.held, now));
        // This may be a late copy from a connection that the client has left. It then asks again.
        let ousted = self.subscribers.insert(id, reply.outbox().clone());
        if let Some(ousted) = ousted.filter(|ousted| ousted != reply.outbox()) {
            let why = "the consumer has resumed on another connection";
            ousted.end(id, WireError::refused(Code::UNAVAILABLE, why));
        }
        self.consume_answers[side as usize].push((id, answer(reply, Response::Consuming { lost })));
    }

    fn settle(
        &mut self,
        side: Side,
        settlements: Vec<wire::Settlement>,
        permit: Permit,
        reply: Reply,
    ) {
        let (now, failures) = (self.clock.now(), self.leader.outputs().failures.len());
        let (keeps_texts, queue) = (!self.shared.index.is_overdrawn(), self.queue.clone());
        let has_results =
            settlements.iter().any(|it| matches!(it.action, wire::Action::Complete { .. }));
        let room = if has_results { queue.group.room() } else { 0 };
        let results = queue.read(|ledger| {
            let settle = |wire::Settlement { id, token, action }| {
                // A grant for the dead letters alone must not reach the queue's own leases.
                let is_barred = side == Side::Dead && reaches_main(ledger, id.seq, token, &action);
                let mut action = translate::action(action);
                self.fit(&mut action, keeps_texts, room);
                // It was in an earlier queue of this name, unless the client names the wrong one.
                if id.queue != queue.number {
                    self.leader.settle_lapsed(token, &action);
                    let deletes =
                        matches!(action, Action::Ack | Action::Discard | Action::Complete { .. });
                    let is_gone = deletes && !self.shared.catalog.contains(id.queue);
                    return if is_gone { Settled::Done } else { Settled::LeaseLost };
                }
                match !is_barred && self.leader.settle(ledger, id.seq, token, action, now) {
                    true => Settled::Done,
                    false if self.leader.is_cancelled(ledger, id.seq) => Settled::Cancelled,
                    false => Settled::LeaseLost,
                }
            };
            settlements.into_iter().map(settle).collect()
        });
        // Results count until they are on disk. A slow hook must not keep the budget from others.
        if has_results {
            self.open.push(Box::new(move || drop(permit)));
        }
        let answer = answer(reply, Response::Settled(results));
        match self.leader.outputs().failures.len() {
            waiting if waiting > failures => self.background.answer_after_verdicts(waiting, answer),
            _ => self.open.push(answer),
        }
    }

    /// Counts an action toward the open batch's size, less what memory or the disk has no `room` for.
    /// A lease must end all the same, since that is what makes room.
    fn fit(&mut self, action: &mut Action<Content>, keeps_texts: bool, room: u64) {
        match action {
            Action::Nack { error, .. } | Action::Reject(error) => {
                error.take_if(|_| !keeps_texts);
                self.count_command(error.as_deref());
            }
            Action::Complete { result: Some(result), .. } => {
                if (self.open_bytes + result.blob_len()) as u64 > room {
                    **result = Content::lost();
                }
                self.open_bytes += 32 + result.blob_len();
            }
            _ => self.count_command(None),
        }
    }

    /// Counts the command that ends a lease, with a nack's text, toward the open batch's size.
    pub(super) fn count_command(&mut self, error: Option<&str>) {
        self.open_bytes += 32 + error.map_or(0, str::len);
    }

    fn disconnect(&mut self, outbox: &Outbox, expelled: Option<WireError>) {
        let now = self.clock.now();
        let gone: Vec<ConsumerId> = self
            .subscribers
            .extract_if(.., |_, theirs| theirs == outbox)
            .map(|(id, _)| id)
            .collect();
        for consumer in gone {
            if let Some(fault) = &expelled {
                self.queue.read(|ledger| self.leader.cancel(ledger, consumer, &[], now));
                outbox.end(consumer, fault.clone());
            }
            self.queue.read(|ledger| self.leader.disconnect(ledger, consumer, now));
            self.declarations.leave(consumer, now.mono);
        }
    }
}
