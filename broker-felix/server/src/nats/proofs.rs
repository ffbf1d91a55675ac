//! With auth on, the proofs that a NATS client would have to carry, and cannot.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use felix_fila_auth::{Proof, ReplyKey};
use tokio::time::Instant;

use crate::limits::NATS_OPEN_REQUESTS;

/// The most inboxes whose keys are kept. Another's is fetched again.
const KEYS: usize = 16;

#[derive(Default)]
pub(super) struct Proofs {
    /// Those of the requests that it got, by the hashes of their addresses: the latest, and the ones before.
    received: [HashMap<u64, Proof>; 2],
    hasher: RandomState,
    /// The keys of its own inboxes, with when they were fetched.
    keys: HashMap<Box<str>, (Instant, ReplyKey)>,
}

impl Proofs {
    /// Notes that the client is sent a request with this reply `address`.
    pub(super) fn receive(&mut self, address: &str, proof: Proof) {
        if self.received[0].len() >= NATS_OPEN_REQUESTS {
            self.received.swap(0, 1);
            self.received[0].clear();
        }
        self.received[0].insert(self.hasher.hash_one(address), proof);
    }

    /// The proof of an `address` that a request named, if it `answers`, or else of one in its own `inbox`.
    pub(super) fn find(&self, inbox: &str, address: &str, answers: bool) -> Option<Proof> {
        let hash = self.hasher.hash_one(address);
        let received =
            self.received.iter().filter(|_| answers).find_map(|it| it.get(&hash).copied());
        let own = self.keys.get(inbox).filter(|(fetched, _)| fetched.elapsed() < ReplyKey::RENEWAL);
        received.or_else(|| own.map(|(_, key)| key.prove(address)))
    }

    pub(super) fn keep_key(&mut self, inbox: &str, key: ReplyKey) -> &ReplyKey {
        if self.keys.len() >= KEYS {
            self.keys.clear();
        }
        &self.keys.entry(inbox.into()).insert_entry((Instant::now(), key)).into_mut().1
    }

    /// For an inbox that has ended or moved, and so has other keys if it is there again.
    pub(super) fn forget_key(&mut self, inbox: &str) {
        self.keys.remove(inbox);
    }
}
