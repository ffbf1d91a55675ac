//! What every Raft group stores: the kinds of entry, and its membership.

use std::{
    collections::BTreeSet,
    io::{self, Read, Write},
};

use bytes::{BufMut, Bytes, BytesMut};
use felix_fila_wire::codec::{DecodeError, Put};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    records::{self, RecordWriter},
    unreadable,
};

/// The group that every node is in, and that a cluster is founded with. The others are numbered
/// from 1.
pub const META_GROUP: u64 = 0;
/// An entry's first byte: nothing follows.
pub const BLANK: u8 = 0;
/// [`Members`] follow, as JSON. Any higher byte is the group's machine's to define.
pub const MEMBERS: u8 = 1;

/// The nodes of a group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Members {
    /// One set of voters, or two while it changes.
    pub voters: Vec<BTreeSet<u64>>,
    /// The voters and the learners.
    pub nodes: BTreeSet<u64>,
}

/// What a group's part of a checkpoint starts with.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Preface {
    /// The term, node and index of the entry that set the members.
    pub(crate) members_since: Option<(u64, u64, u64)>,
    pub(crate) members: Members,
}

impl Preface {
    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        write_json(out, [Ok(self)])
    }

    pub(crate) fn read(input: &mut dyn Read) -> io::Result<Self> {
        let mut preface = Self::default();
        read_json(input, |read| preface = read)?;
        Ok(preface)
    }
}

/// An entry of a kind that holds JSON.
pub fn encode(kind: u8, value: &impl Serialize) -> Bytes {
    let mut out = BytesMut::from(&[kind][..]).writer();
    serde_json::to_writer(&mut out, value).expect("stored types have only string keys");
    out.into_inner().freeze()
}

/// Reads what [`encode`] wrote.
pub fn decode<T: DeserializeOwned>(kind: u8, data: &[u8]) -> io::Result<T> {
    let json = data.strip_prefix(&[kind]).ok_or_else(|| unreadable("an entry", "unknown kind"))?;
    serde_json::from_slice(json).map_err(|error| unreadable("an entry", error))
}

const JSON: u8 = 1;

/// Writes a stream of records that each hold JSON.
pub fn write_json(
    out: &mut dyn Write,
    values: impl IntoIterator<Item = io::Result<impl Serialize>>,
) -> io::Result<()> {
    let mut records = RecordWriter::new(out);
    for value in values {
        let json = serde_json::to_vec(&value?)?;
        records.put(JSON, |out| out.put_sized(&json))?;
    }
    records.finish()
}

/// Reads what [`write_json`] wrote.
pub fn read_json<T: DeserializeOwned>(
    input: &mut dyn Read,
    mut value: impl FnMut(T),
) -> io::Result<()> {
    records::read(input, |kind, reader| {
        if kind != JSON {
            return Err(DecodeError::Invalid(format!("unknown kind of record {kind}")));
        }
        let invalid = |error: serde_json::Error| DecodeError::Invalid(error.to_string());
        serde_json::from_slice(reader.slice()?).map(&mut value).map_err(invalid)
    })
}
