//! The records of a hot segment: a fixed header, the data, and padding to a multiple of eight.

use bytes::{Buf, BufMut};

use crate::format::VERSION;
use crate::{EntryId, GroupId, Location, MAX_ENTRY_BYTES, Vote};

pub(crate) const HEADER_BYTES: usize = 64;
pub(crate) const ALIGN: usize = 8;
const CHECKED_BYTES: usize = HEADER_BYTES - 4;

/// What a record does. Only an entry has data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Entry(EntryId),
    Vote(Vote),
    /// Drops the entries from this index on.
    Truncate(u64),
    RemoveGroup,
    /// Ends the segment.
    Seal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) group: GroupId,
    pub(crate) op: Op,
    /// How much of the segment had been synced when this record was written.
    pub(crate) synced: u32,
    pub(crate) data_len: u32,
    pub(crate) data_checksum: u32,
}

/// The first eight bytes of a record. They tie it to one address of one directory, so what a
/// recycled file held before is never taken for a record.
pub(crate) fn tag(salt: u64, address: u64) -> u64 {
    salt ^ address
}

/// The space that a record with this much data takes.
pub(crate) fn size(data_len: usize) -> u64 {
    (HEADER_BYTES + data_len.next_multiple_of(ALIGN)) as u64
}

/// Where the data of the record at `address` is.
pub(crate) fn data_location(address: u64, len: u32) -> Location {
    Location { at: address + HEADER_BYTES as u64, len }
}

impl Header {
    pub(crate) fn new(group: GroupId, op: Op, synced: u64, data: &[u8]) -> Self {
        let (data_len, data_checksum) = (data.len() as u32, crc32fast::hash(data));
        Self { group, op, synced: synced as u32, data_len, data_checksum }
    }

    pub(crate) fn record_size(&self) -> u64 {
        size(self.data_len as usize)
    }

    pub(crate) fn covers(&self, data: &[u8]) -> bool {
        data.len() == self.data_len as usize && crc32fast::hash(data) == self.data_checksum
    }

    pub(crate) fn encode(&self, tag: u64) -> [u8; HEADER_BYTES] {
        let (kind, fields) = match self.op {
            Op::Entry(id) => (1, [id.term, id.node, id.index]),
            Op::Vote(vote) => (2, [vote.term, vote.node, vote.committed.into()]),
            Op::Truncate(from) => (3, [0, 0, from]),
            Op::RemoveGroup => (4, [0; 3]),
            Op::Seal => (5, [0; 3]),
        };
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_u64_le(tag);
        out.put_u32_le(VERSION);
        out.put_u32_le(kind);
        out.put_u64_le(self.group);
        fields.into_iter().for_each(|field| out.put_u64_le(field));
        out.put_u32_le(self.synced);
        out.put_u32_le(self.data_len);
        out.put_u32_le(self.data_checksum);
        let (checked, checksum) = bytes.split_at_mut(CHECKED_BYTES);
        checksum.copy_from_slice(&crc32fast::hash(checked).to_le_bytes());
        bytes
    }

    /// The header at the start of `bytes`, if it is intact and has this tag.
    pub(crate) fn decode(bytes: &[u8], tag: u64) -> Option<Self> {
        let (mut checked, mut checksum) = bytes.get(..HEADER_BYTES)?.split_at(CHECKED_BYTES);
        if !checked.starts_with(&tag.to_le_bytes())
            || crc32fast::hash(checked) != checksum.get_u32_le()
        {
            return None;
        }
        checked.advance(8);
        let (version, kind) = (checked.get_u32_le(), checked.get_u32_le());
        let [group, term, node, index] = [(); 4].map(|()| checked.get_u64_le());
        let [synced, data_len, data_checksum] = [(); 3].map(|()| checked.get_u32_le());
        let op = match kind {
            1 => Op::Entry(EntryId { term, node, index }),
            2 => Op::Vote(Vote { term, node, committed: index != 0 }),
            3 => Op::Truncate(index),
            4 => Op::RemoveGroup,
            5 => Op::Seal,
            _ => return None,
        };
        (version == VERSION && data_len as usize <= MAX_ENTRY_BYTES).then_some(Self {
            group,
            op,
            synced,
            data_len,
            data_checksum,
        })
    }

    /// Decodes a header that has one flipped bit. At this length CRC-32 keeps valid headers at
    /// least five bits apart, so the answer is not a guess.
    pub(crate) fn mend(bytes: &[u8], tag: u64) -> Option<Self> {
        let bytes = bytes.first_chunk::<HEADER_BYTES>()?;
        (0..HEADER_BYTES * 8).find_map(|bit| {
            let mut mended = *bytes;
            mended[bit / 8] ^= 1 << (bit % 8);
            Self::decode(&mended, tag)
        })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn arbitrary(rng: &mut Rng) -> Header {
        let [term, node, index] = [(); 3].map(|()| rng.u64(..));
        let ops = [
            Op::Entry(EntryId { term, node, index }),
            Op::Vote(Vote { term, node, committed: rng.bool() }),
            Op::Truncate(index),
            Op::RemoveGroup,
            Op::Seal,
        ];
        let data = vec![rng.u8(..); rng.usize(..99)];
        Header::new(rng.u64(..), ops[rng.usize(..ops.len())], rng.u32(..).into(), &data)
    }

    #[test]
    fn a_header_decodes_only_whole_unchanged_and_at_its_own_address() {
        for seed in 0..300 {
            let mut rng = Rng::with_seed(seed);
            let (header, salt, address) = (arbitrary(&mut rng), rng.u64(..), rng.u64(..1 << 60));
            let here = tag(salt, address);
            let mut bytes = header.encode(here);
            assert_eq!(Header::decode(&bytes, here), Some(header), "seed {seed}");
            assert_eq!(Header::decode(&bytes, tag(salt, address + (2 << 32))), None, "seed {seed}");
            assert_eq!(Header::decode(&bytes[..rng.usize(..HEADER_BYTES)], here), None);

            let bit = rng.usize(..HEADER_BYTES * 8);
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Header::decode(&bytes, here), None, "seed {seed}");
            assert_eq!(Header::mend(&bytes, here), Some(header), "seed {seed}");
            bytes[(bit / 8 + rng.usize(1..HEADER_BYTES)) % HEADER_BYTES] ^= 1;
            assert_eq!(Header::mend(&bytes, here), None, "seed {seed}");
        }
    }

    #[test]
    fn a_valid_checksum_does_not_admit_an_unknown_version_kind_or_length() {
        for (at, byte) in [(8, 2), (12, 0), (12, 6), (55, 0xff)] {
            let mut bytes = arbitrary(&mut Rng::with_seed(1)).encode(7);
            bytes[at] = byte;
            let checksum = crc32fast::hash(&bytes[..CHECKED_BYTES]);
            bytes[CHECKED_BYTES..].copy_from_slice(&checksum.to_le_bytes());
            assert_eq!(Header::decode(&bytes, 7), None, "byte {at}");
        }
    }

    #[test]
    fn a_stale_header_is_not_mended_into_a_new_one() {
        let stale = arbitrary(&mut Rng::with_seed(1)).encode(tag(7, 2 << 32));
        assert_eq!(Header::mend(&stale, tag(7, 6 << 32)), None);
    }
}
