//! What a group may look like after a crash: any version from the last confirmed one on.

use std::collections::BTreeSet;

use fila_log::{EntryId, Vote};

use crate::model::{Command, Outcome};

/// A group with all its entries applied. One that was removed or never written has the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Version {
    pub(super) vote: Option<Vote>,
    pub(super) last: Option<EntryId>,
    pub(super) messages: BTreeSet<u64>,
}

impl Version {
    pub(super) fn with(mut self, id: EntryId, commands: &[Command]) -> Self {
        for command in commands {
            match command {
                Command::Enqueue(message) => self.messages.insert(*message),
                Command::Ack(message) => self.messages.remove(message),
            };
        }
        Self { last: Some(id), ..self }
    }
}

/// The versions of a group, each with the number of the write that made it.
pub(super) struct History(Vec<(u64, Version)>);

impl Default for History {
    fn default() -> Self {
        Self::settled(Version::default())
    }
}

impl History {
    pub(super) fn settled(version: Version) -> Self {
        Self(vec![(0, version)])
    }

    pub(super) fn latest(&self) -> Version {
        self.0.last().unwrap().1.clone()
    }

    pub(super) fn push(&mut self, write: u64, version: Version) {
        self.0.push((write, version));
    }

    /// `confirmed` is the last write whose callback reported success.
    pub(super) fn check(&self, confirmed: u64, found: &Version) -> Outcome {
        let oldest = self.0.iter().rposition(|(write, _)| *write <= confirmed).unwrap();
        if self.0[oldest..].iter().any(|(_, version)| version == found) {
            return Ok(());
        }
        let promised = &self.0[oldest].1;
        let lost = promised.messages.difference(&found.messages).count();
        let back = found.messages.difference(&promised.messages).count();
        let (was, is) = ((promised.last, promised.vote), (found.last, found.vote));
        Err(format!("{lost} messages lost, {back} back; confirmed {was:?}, found {is:?}").into())
    }
}
