//! The session that enqueues or publishes: a lane per queue or topic, behind one byte budget.

use std::collections::{BTreeMap, VecDeque};

use felix_fila_admission::Budget;
use felix_fila_wire::fila::Response;
use foldhash::HashMap;
use tokio::sync::oneshot;

use super::Item;
use super::lane::{Admitted, Lane, Receipt};
use crate::fila::error::CallError;
use crate::fila::pool::{InFlight, Outbox, Session, Tick};
use crate::id::random_id;

const UNCONFIRMED_BYTES: usize = 32 << 20;

pub(in crate::fila) struct Producer<I: Item> {
    id: u64,
    budget: Budget,
    era: u64,
    lanes: Vec<Lane<I>>,
    by_queue: HashMap<String, usize>,
    by_request: HashMap<u64, usize>,
    /// The lanes that have batches, in the order in which they take turns.
    busy: VecDeque<usize>,
    /// The calls that wait for the budget, first come first served.
    waiters: BTreeMap<u64, Waiter<I>>,
    last_place: u64,
}

struct Waiter<I: Item> {
    lane: usize,
    message: I,
    era: u64,
    in_flight: InFlight,
    admitted: oneshot::Sender<Result<Receipt<I>, CallError>>,
}

pub(super) enum Admission<I: Item> {
    Batched(Receipt<I>),
    Waiting { place: u64, admitted: oneshot::Receiver<Result<Receipt<I>, CallError>> },
}

impl<I: Item> Default for Producer<I> {
    fn default() -> Self {
        Self {
            id: random_id(),
            budget: Budget::new("the client's unconfirmed messages", UNCONFIRMED_BYTES),
            era: 0,
            lanes: Vec::new(),
            by_queue: HashMap::default(),
            by_request: HashMap::default(),
            busy: VecDeque::new(),
            waiters: BTreeMap::new(),
            last_place: 0,
        }
    }
}

impl<I: Item> Producer<I> {
    /// Fixes the message's place in the order, whether or not there is room for it yet.
    pub(super) fn add(
        &mut self,
        queue: &str,
        message: I,
        wake: &mut bool,
    ) -> Result<Admission<I>, CallError> {
        let (lane, era) = (self.lane(queue)?, self.era);
        if self.waiters.is_empty()
            && let Ok(permit) = self.budget.try_acquire(message.size_bound())
        {
            let admitted = Admitted { message, permit, era };
            return Ok(Admission::Batched(self.busy_lane(lane).add(admitted, InFlight::new, wake)));
        }
        let (sender, admitted) = oneshot::channel();
        self.last_place += 1;
        let waiter = Waiter { lane, message, era, in_flight: InFlight::new(), admitted: sender };
        self.waiters.insert(self.last_place, waiter);
        Ok(Admission::Waiting { place: self.last_place, admitted })
    }

    pub(super) fn give_up(&mut self, place: u64) {
        self.waiters.remove(&place);
    }

    fn lane(&mut self, queue: &str) -> Result<usize, CallError> {
        if let Some(&lane) = self.by_queue.get(queue) {
            return Ok(lane);
        }
        I::check_target(queue).map_err(CallError::invalid)?;
        self.by_queue.insert(queue.to_owned(), self.lanes.len());
        self.lanes.push(Lane::new(queue));
        Ok(self.lanes.len() - 1)
    }

    /// A lane that is about to be given a message.
    fn busy_lane(&mut self, lane: usize) -> &mut Lane<I> {
        if self.lanes[lane].is_empty() {
            self.busy.push_back(lane);
        }
        &mut self.lanes[lane]
    }

    fn admit_waiters(&mut self) {
        while let Some(first) = self.waiters.first_entry()
            && let Ok(permit) = self.budget.try_acquire(first.get().message.size_bound())
        {
            let Waiter { lane, message, era, in_flight, admitted } = first.remove();
            let message = Admitted { message, permit, era };
            let receipt = self.busy_lane(lane).add(message, || in_flight, &mut false);
            let _ = admitted.send(Ok(receipt));
        }
    }
}

impl<I: Item> Session for Producer<I> {
    fn is_idle(&self) -> bool {
        self.busy.is_empty() && self.waiters.is_empty()
    }

    fn send(&mut self, outbox: &mut Outbox) {
        self.admit_waiters();
        let mut passes = 0;
        while passes < self.busy.len() && outbox.has_room() {
            let lane = self.busy[0];
            self.busy.rotate_left(1);
            passes += 1;
            if let Some(id) = self.lanes[lane].send_next(self.id, outbox) {
                self.by_request.insert(id, lane);
                passes = 0;
            }
        }
    }

    fn receive(&mut self, id: u64, response: Response, outbox: &mut Outbox) {
        let Some(lane) = self.by_request.remove(&id) else { return };
        self.lanes[lane].receive(id, response, outbox);
        if self.lanes[lane].is_empty() {
            self.busy.retain(|&busy| busy != lane);
        }
    }

    fn disconnected(&mut self, _: &str) {
        self.by_request.clear();
        self.busy.iter().for_each(|&lane| self.lanes[lane].rewind());
    }

    fn tick(&mut self, tick: &Tick) {
        self.era += 1;
        self.busy.retain(|&lane| {
            self.lanes[lane].tick(tick);
            !self.lanes[lane].is_empty()
        });
        while let Some(mut first) = self.waiters.first_entry()
            && let Some(error) = first.get_mut().in_flight.tick(tick)
        {
            let _ = first.remove().admitted.send(Err(error));
        }
    }
}
