//! The log's own part of a checkpoint: all that it knew at the point where replay begins.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{Buf, BufMut};

use crate::address::{self, SegmentId};
use crate::index::Slot;
use crate::record::HEADER_BYTES;
use crate::{EntryId, GroupId, Location, MAX_ENTRY_BYTES, Vote};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Manifest {
    /// The address of the first record that is not accounted for here.
    pub(crate) replay_from: u64,
    /// The total length of the blobs that the states name.
    pub(crate) live_bytes: u64,
    /// The segments that hold those blobs or the entries below, and how long each must be.
    pub(crate) segments: BTreeMap<SegmentId, u64>,
    pub(crate) groups: BTreeMap<GroupId, SavedGroup>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SavedGroup {
    pub(crate) applied: Option<EntryId>,
    pub(crate) vote: Option<Vote>,
    /// Where its state is in the checkpoint, if it was ever captured.
    pub(crate) state: Option<Range<u64>>,
    /// Its entries after `applied` and before `replay_from`. Listing them here lets replay start
    /// at one point, however far behind a group is.
    pub(crate) entries: Vec<Slot>,
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            replay_from: SegmentId::FIRST_HOT.address(0),
            live_bytes: 0,
            segments: BTreeMap::new(),
            groups: BTreeMap::new(),
        }
    }
}

impl Manifest {
    /// Notes that the bytes at `location` must stay.
    pub(crate) fn need(&mut self, location: Location) {
        let len = self.segments.entry(location.segment()).or_default();
        *len = location.end_offset().max(*len);
    }

    /// Everything is a little-endian `u64`. An optional field starts with 0 or 1.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, [self.replay_from, self.live_bytes, self.segments.len() as u64]);
        for (id, len) in &self.segments {
            put(&mut out, [id.0.into(), *len]);
        }
        put(&mut out, [self.groups.len() as u64]);
        for (id, group) in &self.groups {
            put(&mut out, [*id]);
            put_optional(&mut out, group.applied.map(|id| [id.term, id.node, id.index]));
            put_optional(&mut out, group.vote.map(|v| [v.term, v.node, v.committed.into()]));
            put_optional(&mut out, group.state.as_ref().map(|state| [state.start, state.end]));
            put(&mut out, [group.entries.len() as u64]);
            for Slot { id, location } in &group.entries {
                put(&mut out, [id.term, id.node, id.index, location.at, location.len.into()]);
            }
        }
        out
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let input = &mut bytes;
        let [replay_from, live_bytes, segments] = get(input)?;
        let mut manifest = Self { replay_from, live_bytes, ..Self::default() };
        for _ in 0..segments {
            let [id, len] = get(input)?;
            manifest.segments.insert(SegmentId(id.try_into().ok()?), len);
        }
        let [groups] = get(input)?;
        for _ in 0..groups {
            let [id] = get(input)?;
            let applied =
                get_optional(input)?.map(|[term, node, index]| EntryId { term, node, index });
            let vote =
                get_optional(input)?.map(|[term, node, c]| Vote { term, node, committed: c != 0 });
            let state = get_optional(input)?.map(|[start, end]| start..end);
            let [entries] = get(input)?;
            let entries = (0..entries).map(|_| get_slot(input)).collect::<Option<_>>()?;
            manifest.groups.insert(id, SavedGroup { applied, vote, state, entries });
        }
        let first = SegmentId::of(replay_from);
        // A read from a segment that is not listed would be taken for a move, and retried for ever.
        let mut slots = manifest.groups.values().flat_map(|group| &group.entries);
        let listed = slots.all(|slot| manifest.segments.contains_key(&slot.location.segment()));
        let plausible = manifest.segments.keys().chain([&first]).all(|id| id.is_plausible());
        (input.is_empty() && first.is_hot() && plausible && listed).then_some(manifest)
    }
}

fn put<const N: usize>(out: &mut Vec<u8>, words: [u64; N]) {
    words.into_iter().for_each(|word| out.put_u64_le(word));
}

fn put_optional<const N: usize>(out: &mut Vec<u8>, words: Option<[u64; N]>) {
    put(out, [words.is_some().into()]);
    words.into_iter().for_each(|words| put(out, words));
}

fn get<const N: usize>(input: &mut &[u8]) -> Option<[u64; N]> {
    (input.len() >= N * 8).then(|| std::array::from_fn(|_| input.get_u64_le()))
}

fn get_optional<const N: usize>(input: &mut &[u8]) -> Option<Option<[u64; N]>> {
    match get(input)? {
        [0] => Some(None),
        [1] => get(input).map(Some),
        _ => None,
    }
}

fn get_slot(input: &mut &[u8]) -> Option<Slot> {
    let [term, node, index, at, len] = get(input)?;
    let plausible = len <= MAX_ENTRY_BYTES as u64 && address::offset(at) >= HEADER_BYTES as u64;
    let location = Location { at, len: len as u32 };
    plausible.then_some(Slot { id: EntryId { term, node, index }, location })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn arbitrary(rng: &mut Rng) -> Manifest {
        let id =
            |rng: &mut Rng| EntryId { term: rng.u64(..), node: rng.u64(..), index: rng.u64(..) };
        let mut manifest = Manifest { live_bytes: rng.u64(..), ..Manifest::default() };
        for _ in 0..rng.usize(..5) {
            let location = Location { at: rng.u64(..1 << 63) | 64, len: rng.u32(..1 << 20) };
            manifest.need(location);
            let group = SavedGroup {
                applied: rng.bool().then(|| id(rng)),
                vote: rng.bool().then(|| Vote {
                    term: rng.u64(..),
                    node: 3,
                    committed: rng.bool(),
                }),
                state: rng.bool().then(|| rng.u64(..99)..rng.u64(99..)),
                entries: (0..rng.usize(..3)).map(|_| Slot { id: id(rng), location }).collect(),
            };
            manifest.groups.insert(rng.u64(..), group);
        }
        manifest
    }

    #[test]
    fn a_manifest_decodes_only_at_its_full_length() {
        for seed in 0..500 {
            let mut rng = Rng::with_seed(seed);
            let manifest = arbitrary(&mut rng);
            let mut bytes = manifest.encode();
            assert_eq!(Manifest::decode(&bytes), Some(manifest), "seed {seed}");
            assert_eq!(Manifest::decode(&bytes[..rng.usize(..bytes.len())]), None, "seed {seed}");
            bytes.push(0);
            assert_eq!(Manifest::decode(&bytes), None, "seed {seed}");
        }
    }

    #[test]
    fn a_manifest_that_no_log_could_have_written_is_refused() {
        let far = Manifest { replay_from: u64::MAX << 33, ..Manifest::default() };
        assert_eq!(Manifest::decode(&far.encode()), None);
        let far = Manifest { segments: [(SegmentId(u32::MAX), 1)].into(), ..Manifest::default() };
        assert_eq!(Manifest::decode(&far.encode()), None);
        let id = EntryId { term: 1, node: 1, index: 1 };
        let entries = vec![Slot { id, location: Location { at: 2 << 32 | 64, len: 1 } }];
        let groups = [(1, SavedGroup { entries, ..SavedGroup::default() })].into();
        assert_eq!(Manifest::decode(&Manifest { groups, ..Manifest::default() }.encode()), None);
    }

    #[test]
    fn garbage_never_decodes_to_more_than_its_own_size() {
        for seed in 0..3000 {
            let mut rng = Rng::with_seed(seed);
            let mut bytes = arbitrary(&mut rng).encode();
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            if let Some(manifest) = Manifest::decode(&bytes) {
                assert!(manifest.encode().len() <= bytes.len(), "seed {seed}");
                assert_eq!(Manifest::decode(&manifest.encode()), Some(manifest), "seed {seed}");
            }
        }
    }
}
