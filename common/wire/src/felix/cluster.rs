//! What a client knows of a cluster, and which broker a stream or a cache key belongs to.

use std::net::SocketAddr;

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use super::{NO_REPLY, kind, put};
use crate::codec::{DecodeError, Put, Reader};

/// The live brokers, as one of them tells a client.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    /// Which view this is.
    #[serde(flatten)]
    pub id: ViewId,
    /// The id of the broker that tells.
    pub from: String,
    /// How often that broker syncs with the control plane.
    pub sync_interval_ms: u64,
    /// Never empty.
    pub brokers: Vec<Member>,
    /// The ids of brokers that were lately expired. Nothing more is to be expected from them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expired: Vec<String>,
}

/// One live broker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// What ownership is hashed by.
    pub id: String,
    /// Its `host:port`, of the kind that the client arrived by.
    pub addr: String,
}

/// Which view. As a `USE_VIEW` frame, it is the one that a stream's next requests were routed by.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewId {
    /// The control plane that made it. Versions of two clusters cannot be compared.
    pub cluster: String,
    /// Grows by one with each join, leave and expiry.
    pub version: u64,
}

impl ViewId {
    /// Whether this may be newer than `other`, as any view of another cluster may.
    pub fn supersedes(&self, other: &Self) -> bool {
        self.cluster != other.cluster || self.version > other.version
    }

    /// Appends the `USE_VIEW` frame.
    pub fn put(&self, out: &mut BytesMut) {
        put(out, kind::USE_VIEW, NO_REPLY, |out| {
            out.put_sized(self.cluster.as_bytes());
            out.put_varint(self.version);
        });
    }

    /// Decodes the body of a `USE_VIEW` frame.
    pub fn decode(body: &Bytes) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(body);
        let id = Self { cluster: reader.str()?.into(), version: reader.varint()? };
        reader.finish().map(|()| id)
    }
}

/// How a client reached a broker, which decides the kind of address that it is given.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Via {
    /// The `host:port` that it dialled.
    pub name: String,
    /// What that resolved to.
    pub addr: SocketAddr,
}

/// Rendezvous hashing: a key belongs to the broker that scores highest for it. So a broker that
/// comes or goes moves only the keys that it takes or had.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Owners(Vec<u64>);

impl Owners {
    /// The brokers with these ids.
    pub fn new(ids: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Self(ids.into_iter().map(|id| hash(id.as_ref())).collect())
    }

    /// The index of `key`'s owner, which is 0 if there is none.
    #[inline]
    pub fn of(&self, key: &[u8]) -> usize {
        if self.0.len() < 2 {
            return 0;
        }
        // All the addresses of an inbox have one owner.
        let key = hash(&key[..crate::name::inbox_len(key).unwrap_or(key.len())]);
        (0..self.0.len()).max_by_key(|&index| mix(self.0[index] ^ key)).unwrap_or(0)
    }
}

/// 64-bit FNV-1a, mixed.
fn hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    mix(bytes.iter().fold(0xcbf2_9ce4_8422_2325, step))
}

/// SplitMix64's finalizer.
fn mix(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: [&str; 4] = ["felix-0:5000", "felix-1:5000", "felix-2:5000", "felix-3:5000"];

    fn owners(ids: &[&'static str]) -> Vec<&'static str> {
        let owners = Owners::new(ids);
        (0..20_000).map(|n| ids[owners.of(format!("orders.{n}").as_bytes())]).collect()
    }

    #[test]
    fn keys_spread_evenly_whatever_the_order_of_the_brokers() {
        let found = owners(&IDS);
        for id in IDS {
            let share = found.iter().filter(|&&owner| owner == id).count();
            assert!((4750..5250).contains(&share), "{id} has {share}");
        }
        assert_eq!(found, owners(&[IDS[2], IDS[0], IDS[3], IDS[1]]));
    }

    #[test]
    fn only_the_keys_of_a_broker_that_goes_move() {
        for (before, after) in owners(&IDS).into_iter().zip(owners(&IDS[1..])) {
            assert!(before == after || before == IDS[0]);
        }
    }
}
