//! The connection ids that a server gives out.

use std::time::Duration;

use quinn_proto::{ConnectionId, ConnectionIdGenerator, InvalidCid, RandomConnectionIdGenerator};
use ring::hmac;

use crate::shards::SHARD_BYTE;

const NONCE: usize = 8;
const TAG: usize = 4;

/// Random ids with a tag, by which a restarted server tells its old connections from noise.
///
/// quinn's own tagged ids have three random bytes, and it does not check the id of a retry against
/// those in use. A client that is given one of those is not heard until the other connection ends,
/// and a server with a thousand connections has enough ids in use for that to happen.
#[derive(Clone)]
pub(super) struct Ids {
    key: hmac::Key,
    /// The number of the socket that its ids lead to, and how many there are.
    place: (u8, usize),
}

impl Ids {
    /// Ids that every server with this `reset_key` recognizes.
    pub(super) fn new(reset_key: &hmac::Key, place: (u8, usize)) -> Self {
        let secret = hmac::sign(reset_key, b"connection ids");
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref()), place }
    }

    fn tagged(&self, nonce: &[u8]) -> ConnectionId {
        let mut id = [0; NONCE + TAG];
        id[..NONCE].copy_from_slice(nonce);
        id[NONCE..].copy_from_slice(&hmac::sign(&self.key, nonce).as_ref()[..TAG]);
        ConnectionId::new(&id)
    }
}

impl ConnectionIdGenerator for Ids {
    fn generate_cid(&mut self) -> ConnectionId {
        let mut nonce = RandomConnectionIdGenerator::new(NONCE).generate_cid();
        // One of the bytes that name this socket, so that ids show as little as they can.
        let (index, count) = (usize::from(self.place.0), self.place.1);
        let choices = (256 - index).div_ceil(count);
        nonce[SHARD_BYTE] = (index + usize::from(nonce[SHARD_BYTE]) % choices * count) as u8;
        self.tagged(&nonce)
    }

    fn validate(&self, id: &ConnectionId) -> Result<(), InvalidCid> {
        match id.get(..NONCE) {
            Some(nonce) if self.tagged(nonce) == *id => Ok(()),
            _ => Err(InvalidCid),
        }
    }

    fn cid_len(&self) -> usize {
        NONCE + TAG
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn ids(reset_key: &str) -> Ids {
        Ids::new(&hmac::Key::new(hmac::HMAC_SHA256, reset_key.as_bytes()), (2, 7))
    }

    #[test]
    fn no_id_is_given_twice() {
        let mut ids = ids("key");
        let given: HashSet<_> = (0..50_000).map(|_| ids.generate_cid()).collect();
        assert_eq!(given.len(), 50_000);
        assert!(given.iter().all(|id| id.len() == ids.cid_len() && id[SHARD_BYTE] % 7 == 2));
    }

    #[test]
    fn only_a_server_with_the_same_key_recognizes_an_id() {
        assert!(ids("key").validate(&ids("key").generate_cid()).is_ok());

        let id = ids("key").tagged(b"12345678");
        assert!(ids("other").validate(&id).is_err());
        for index in 0..id.len() {
            let mut changed = id;
            changed[index] ^= 1;
            assert!(ids("key").validate(&changed).is_err());
            assert!(ids("key").validate(&ConnectionId::new(&id[..index])).is_err());
        }
    }
}
