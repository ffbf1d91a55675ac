//! All that waits to be written to one client: answers, and the events of its subscriptions.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use bytes::{BufMut, BytesMut};
use felix_broker::Caller;
use felix_broker::subscribe::AllowedPattern;
use felix_fila_wire::nats::error_line;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::encoder::{Encoder, Output, Recipient, put_no_responders};
use super::end::{End, violation};
use super::proofs::Proofs;
use super::source::{Next, Source};
use crate::limits::{NATS_ANSWER_BYTES, NATS_GAP_WAIT, NATS_WRITE_BYTES};

const PONG: &[u8] = b"PONG\r\n";

/// Only the connection's own task locks it.
pub(super) struct Outbox {
    state: Mutex<State>,
    ready: Arc<Ready>,
    answers_taken: Notify,
}

struct State {
    encoder: Encoder,
    answers: BytesMut,
    subscriptions: Slab<Subscription>,
    /// Those that the client has not ended.
    by_sid: HashMap<Box<[u8]>, usize>,
    /// A `PONG` comes after the messages that were waiting at its `PING`. These are how many wait for
    /// those that are `owed` now, and how many wait for them in turn.
    pongs: (usize, usize),
    /// How many subscriptions are owed any.
    owing: usize,
    /// The subscriptions that got a gap, with until when each may wait for a message.
    gaps: VecDeque<(Instant, usize)>,
    /// It ends once it has written the rest.
    is_finishing: bool,
    /// It ends after the messages so far, with no `PONG`, for a gap that no message can carry.
    is_cut_off: bool,
}

struct Subscription {
    sid: Box<[u8]>,
    allowed: AllowedPattern,
    source: Source,
    waker: Waker,
    /// The messages that it has been sent, and the most that it wants.
    sent: u64,
    most: u64,
    /// The events that it has gone through.
    seen: u64,
    /// Those that a `PONG` waits for. All of them, while it drains.
    owed: u64,
    gap: Option<Option<u64>>,
    gap_deadline: Instant,
}

/// The subscriptions that may have something, in turn.
#[derive(Default)]
struct Ready {
    keys: Mutex<VecDeque<Arc<Entry>>>,
    writer: AtomicWaker,
}

impl Ready {
    fn pop(&self) -> Option<Arc<Entry>> {
        self.keys.lock().pop_front()
    }
}

struct Entry {
    key: usize,
    is_listed: AtomicBool,
    ready: std::sync::Weak<Ready>,
}

impl Wake for Entry {
    fn wake(self: Arc<Self>) {
        if let Some(ready) = self.ready.upgrade().filter(|_| !self.is_listed.swap(true, Relaxed)) {
            ready.keys.lock().push_back(self);
            ready.writer.wake();
        }
    }
}

impl Outbox {
    pub(super) fn new(encoder: Encoder) -> Self {
        let (answers, subscriptions, by_sid, pongs, owing, gaps, is_finishing, is_cut_off) =
            Default::default();
        let state = State {
            encoder,
            answers,
            subscriptions,
            by_sid,
            pongs,
            owing,
            gaps,
            is_finishing,
            is_cut_off,
        };
        Self { state: state.into(), ready: Arc::default(), answers_taken: Notify::new() }
    }

    /// Sends a whole `line`, before any messages that wait.
    pub(super) fn say(&self, line: &str) {
        self.change(|state| state.answers.put_slice(line.as_bytes()));
    }

    pub(super) fn pong(&self) {
        self.change(|state| {
            state.pongs.1 += 1;
            state.release_pongs(&self.ready);
        });
    }

    /// Returns once the client has read enough of its answers to be read further.
    pub(super) async fn room_for_answers(&self) {
        let waiting =
            |state: &State| state.answers.len() + PONG.len() * (state.pongs.0 + state.pongs.1);
        while waiting(&self.state.lock()) > NATS_ANSWER_BYTES {
            self.answers_taken.notified().await;
        }
    }

    pub(super) fn with_proofs<T>(&self, use_them: impl FnOnce(&mut Proofs) -> T) -> T {
        use_them(self.state.lock().encoder.proofs.get_or_insert_default())
    }

    pub(super) fn has(&self, sid: &[u8]) -> bool {
        self.state.lock().by_sid.contains_key(sid)
    }

    /// Whether it has `most` subscriptions, or far more that are still draining.
    pub(super) fn is_full(&self, most: usize) -> bool {
        let state = self.state.lock();
        state.by_sid.len() >= most || state.subscriptions.len() >= 2 * most + 4096
    }

    pub(super) fn add(&self, sid: &[u8], allowed: AllowedPattern, source: Source) {
        let state = &mut *self.state.lock();
        let (key, ready) = (state.subscriptions.vacant_key(), Arc::downgrade(&self.ready));
        let waker = Waker::from(Arc::new(Entry { key, is_listed: false.into(), ready }));
        waker.wake_by_ref();
        let (sent, seen, owed, gap) = Default::default();
        let (sid, most, gap_deadline) = (Box::<[u8]>::from(sid), u64::MAX, Instant::now());
        state.by_sid.insert(sid.clone(), key);
        state.subscriptions.insert(Subscription {
            sid,
            allowed,
            source,
            waker,
            sent,
            most,
            seen,
            owed,
            gap,
            gap_deadline,
        });
    }

    /// Ends a subscription once it has had `most` messages, or else after those that wait for it now.
    pub(super) fn unsubscribe(&self, sid: &[u8], most: Option<u64>) {
        self.change(|state| {
            let Some(&key) = state.by_sid.get(sid) else { return };
            let subscription = &mut state.subscriptions[key];
            match most.filter(|most| *most > 0) {
                Some(most) if most > subscription.sent => subscription.most = most,
                Some(_) => state.remove(key, true),
                None => state.drain(key),
            }
        });
    }

    /// Says that a request on `reply` has no responder, if a subscription would get its reply.
    pub(super) fn no_responders(&self, reply: &str) {
        self.change(|state| {
            let mut keys = state.by_sid.values().copied();
            let Some(key) =
                keys.find(|key| state.subscriptions[*key].allowed.pattern().matches(reply))
            else {
                return;
            };
            let subscription = &mut state.subscriptions[key];
            put_no_responders(&mut state.answers, reply, &subscription.sid);
            subscription.sent += 1;
            if subscription.sent >= subscription.most {
                state.remove(key, true);
            }
        });
    }

    /// Ends those that the grants of `caller` no longer cover, and drops what waits for them.
    pub(super) fn recheck(&self, caller: &Caller) {
        self.change(|state| state.keys().into_iter().for_each(|key| state.recheck(key, caller)));
    }

    pub(super) fn recheck_one(&self, sid: &[u8], caller: &Caller) {
        self.change(|state| {
            state.by_sid.get(sid).copied().into_iter().for_each(|key| state.recheck(key, caller))
        });
    }

    /// Has the writer end after all that waits.
    pub(super) fn drain_all(&self) {
        self.change(|state| {
            state.keys().into_iter().for_each(|key| state.drain(key));
            state.is_finishing = true;
        });
    }

    /// Has the writer end after its answers, the last of which is the error of `end`.
    pub(super) fn finish(&self, end: End) {
        self.change(|state| {
            // A socket that is closed with bytes unread ends in a reset instead.
            state.keys().into_iter().for_each(|key| state.remove(key, matches!(end, End::Closed)));
            state.release_pongs(&self.ready);
            if let End::Error(text) = &end {
                state.answers.put_slice(error_line(text).as_bytes());
            }
            state.is_finishing = true;
        });
    }

    /// Ends every subscription. `is_told` says that the client gets all that it was sent, and word of its gaps.
    pub(super) fn close(&self, is_told: bool) {
        self.change(|state| {
            for key in state.keys() {
                state.subscriptions[key].gap.take_if(|_| is_told);
                state.remove(key, is_told);
            }
        });
    }

    /// Whether a gap waits for a message to carry it. If so, it must be polled from time to time.
    pub(super) fn has_gaps(&self) -> bool {
        !self.state.lock().gaps.is_empty()
    }

    /// Waits for something to write, and adds it to `out`. False means that nothing more will come.
    pub(super) fn poll_fill(
        &self,
        cx: &mut Context<'_>,
        out: &mut Output,
    ) -> Poll<Result<bool, End>> {
        self.ready.writer.register(cx.waker());
        let state = &mut *self.state.lock();
        self.take_answers(state, out);
        while out.len() < NATS_WRITE_BYTES
            && !state.is_cut_off
            && let Some(entry) = self.ready.pop()
        {
            entry.is_listed.store(false, Relaxed);
            state.serve(entry.key, out)?;
            // A subscription that has run out of its task's budget lists itself again at once.
            if !tokio::task::coop::has_budget_remaining() {
                cx.waker().wake_by_ref();
                break;
            }
        }
        state.check_gaps(out);
        if state.is_cut_off {
            return Poll::Ready((out.len() > 0).then_some(true).ok_or(End::Gap));
        }
        state.release_pongs(&self.ready);
        self.take_answers(state, out);
        match out.len() > 0 {
            false if !(state.is_finishing && state.subscriptions.is_empty()) => Poll::Pending,
            more => Poll::Ready(Ok(more)),
        }
    }

    fn take_answers(&self, state: &mut State, out: &mut Output) {
        if !state.answers.is_empty() {
            out.tail.put_slice(&state.answers);
            state.answers.clear();
            self.answers_taken.notify_one();
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.ready.writer.wake();
    }
}

impl State {
    fn keys(&self) -> Vec<usize> {
        self.subscriptions.iter().map(|(key, _)| key).collect()
    }

    /// Gives one subscription its turn, which ends once the write is full.
    fn serve(&mut self, key: usize, out: &mut Output) -> Result<(), End> {
        let Some(it) = self.subscriptions.get_mut(key) else { return Ok(()) };
        let (seen_before, mut cx) = (it.seen, Context::from_waker(&it.waker));
        let (mut is_idle, mut has_ended) = (false, false);
        while !(is_idle || has_ended) && out.len() < NATS_WRITE_BYTES {
            let mut to = Recipient {
                sid: &it.sid,
                is_member: it.allowed.group().is_some(),
                gap: &mut it.gap,
            };
            let (sent, seen) = match it.source.poll_next(&mut cx) {
                Poll::Ready(Next::Frame(frame)) => {
                    let (sent, seen) = self.encoder.frame(out, &mut to, &frame, it.most - it.sent);
                    (sent, seen + it.source.give_back(&frame, seen))
                }
                Poll::Ready(Next::Event(event)) => (
                    self.encoder
                        .event(out, &mut to, event.stream(), event.headers(), event.payload())
                        .into(),
                    1,
                ),
                Poll::Ready(Next::Gap(_)) if !self.encoder.takes_headers => {
                    self.is_cut_off = true;
                    return Ok(());
                }
                Poll::Ready(Next::Gap(count)) => {
                    if it.gap.is_none() {
                        it.gap_deadline = Instant::now() + NATS_GAP_WAIT;
                        self.gaps.push_back((it.gap_deadline, key));
                    }
                    it.gap = Some(
                        it.gap.unwrap_or(Some(0)).zip(count).map(|(before, more)| before + more),
                    );
                    self.encoder
                        .proofs
                        .iter_mut()
                        .zip(it.allowed.inbox())
                        .for_each(|(it, inbox)| it.forget_key(inbox));
                    continue;
                }
                Poll::Ready(Next::Failed) => return Err(End::Broken),
                other => {
                    (is_idle, has_ended) = (other.is_pending(), other.is_ready());
                    continue;
                }
            };
            (it.sent, it.seen) = (it.sent + sent, it.seen + seen);
            has_ended = it.sent >= it.most;
        }
        if has_ended {
            // A member's gap goes to another member.
            self.is_cut_off |= it.gap.is_some() && it.allowed.group().is_none();
            self.remove(key, true);
            return Ok(());
        } else if !is_idle {
            it.waker.wake_by_ref();
        }
        if (1..u64::MAX).contains(&it.owed) {
            it.owed = if is_idle { 0 } else { it.owed.saturating_sub(it.seen - seen_before) };
            self.owing -= usize::from(it.owed == 0);
        }
        Ok(())
    }

    fn check_gaps(&mut self, out: &Output) {
        while let Some(&(deadline, key)) = self.gaps.front() {
            let waiting = self
                .subscriptions
                .get(key)
                .filter(|it| it.gap.is_some() && it.gap_deadline == deadline);
            let Some(it) = waiting else {
                self.gaps.pop_front();
                continue;
            };
            // While writes are full, its message may only be waiting for its turn.
            let has_none = out.len() < NATS_WRITE_BYTES || it.source.backlog() == 0;
            self.is_cut_off |= deadline <= Instant::now() && has_none;
            break;
        }
    }

    fn release_pongs(&mut self, ready: &Ready) {
        while self.pongs != (0, 0) && !self.is_cut_off && (self.pongs.0 == 0 || self.owing == 0) {
            (0..self.pongs.0).for_each(|_| self.answers.put_slice(PONG));
            self.pongs = (self.pongs.1, 0);
            for entry in ready.keys.lock().clone().into_iter().filter(|_| self.pongs.0 > 0) {
                if let Some(it) = self.subscriptions.get_mut(entry.key).filter(|it| it.owed == 0) {
                    it.owed = it.source.backlog();
                    self.owing += usize::from(it.owed > 0);
                }
            }
        }
    }

    fn drain(&mut self, key: usize) {
        self.forget_sid(key);
        let it = &mut self.subscriptions[key];
        self.owing += usize::from(std::mem::replace(&mut it.owed, u64::MAX) == 0);
        it.source.drain();
    }

    fn recheck(&mut self, key: usize, caller: &Caller) {
        let allowed = &self.subscriptions[key].allowed;
        if let Err(why) = allowed.recheck(caller) {
            self.answers.put_slice(
                violation("Subscription", allowed.pattern().as_str().as_bytes(), why).as_bytes(),
            );
            self.remove(key, true);
        }
    }

    /// Ends a subscription now. `is_read` says that its client gets all that it has been sent.
    fn remove(&mut self, key: usize, is_read: bool) {
        self.forget_sid(key);
        let it = self.subscriptions.remove(key);
        self.owing -= usize::from(it.owed > 0);
        self.encoder
            .proofs
            .iter_mut()
            .zip(it.allowed.inbox())
            .for_each(|(proofs, inbox)| proofs.forget_key(inbox));
        it.gap.inspect(|_| it.source.give_back_gap());
        it.source.close(is_read.then_some(it.seen));
    }

    /// Its id may be another's by now.
    fn forget_sid(&mut self, key: usize) {
        let sid = &self.subscriptions[key].sid;
        if self.by_sid.get(sid) == Some(&key) {
            self.by_sid.remove(sid);
        }
    }
}
