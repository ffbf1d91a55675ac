//! A group whose only member is a node that takes no peers.
//!
//! Its quorum is its own disk, so an entry is committed once it is synced. That needs no tasks and
//! no channels: whoever waits for an entry applies it. It writes the same votes and entries as
//! openraft would, so either can start on the other's log.

use std::{collections::BTreeSet, io, sync::Arc};

use bytes::Bytes;
use fila_log::{EntryId, Vote};
use openraft::EntryPayload;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{
    log_store::LogStore,
    replica::Shared,
    types::{self, Entry, Membership, StoredMembership},
};
use crate::{machine::Machine, transport::MemberId};

pub(super) struct Solo {
    me: MemberId,
    store: LogStore,
    replica: Shared<dyn Machine>,
    /// It is locked after the replica, and before the log.
    state: Mutex<State>,
    /// Told whenever entries have been applied.
    progress: Notify,
}

struct State {
    role: Role,
    membership: Arc<StoredMembership>,
    /// The index of the last entry applied.
    applied: Option<u64>,
    /// The entries that took no effect, until their proposers have heard.
    void: BTreeSet<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Follower,
    Leader { term: u64 },
    Stopped,
}

/// An entry that is in the log, and perhaps not yet on disk.
pub(super) struct Appended {
    index: u64,
    synced: oneshot::Receiver<io::Result<()>>,
}

impl Solo {
    /// Applies the log for as far as `me` was the only member, and so all of it is committed. Gives
    /// nothing if the group has others from there on.
    pub(super) async fn recover(
        me: MemberId,
        store: LogStore,
        replica: Shared<dyn Machine>,
    ) -> io::Result<Option<Self>> {
        let is_alone = |members: &Membership| members.nodes().map(|(id, _)| *id).eq([me]);
        loop {
            let next = replica.lock().applied().map_or(0, |id| id.index + 1);
            if next > 0 && !is_alone(replica.lock().meta.last_membership.membership()) {
                return Ok(None);
            }
            let entries = store.read(store.present(&(next..))).await?;
            if entries.is_empty() {
                break;
            }
            for (entry, index) in entries.into_iter().zip(next..) {
                let is_committed = match &entry.payload {
                    EntryPayload::Membership(members) => is_alone(members),
                    _ => index > 0,
                };
                if !is_committed || entry.log_id.index != index {
                    return Ok(None);
                }
                replica.lock().apply(entry)?;
            }
            tokio::task::yield_now().await;
        }
        let meta = replica.lock().meta.clone();
        // Only openraft knows what to do with a log that ends before its state.
        if store.group.last() != meta.last_log_id.map(types::entry_id) {
            return Ok(None);
        }
        let state = Mutex::new(State {
            role: Role::Follower,
            membership: Arc::new(meta.last_membership),
            applied: meta.last_log_id.map(|id| id.index),
            void: BTreeSet::new(),
        });
        Ok(Some(Self { me, store, replica, state, progress: Notify::new() }))
    }

    /// Votes for itself in a new term, and so leads. A group that has no log yet is founded, if
    /// this node is all of its `founders`.
    ///
    /// Nothing waits for these writes. They reach the disk before any entry of the term, and if
    /// they fail, so does that.
    pub(super) fn stand(&self, founders: &BTreeSet<MemberId>) {
        let (mut state, log) = (self.state.lock(), &self.store.group);
        let last = log.last();
        if state.role != Role::Follower || (last.is_none() && !founders.iter().eq([&self.me])) {
            return;
        }
        let term = 1 + log.vote().unwrap_or_default().term.max(last.map_or(0, |id| id.term));
        log.save_vote(Vote { term, node: self.me, committed: true }, drop);
        if last.is_none() {
            let log_id = types::log_id(EntryId { term: 0, node: self.me, index: 0 });
            let members = Membership::new_with_defaults(vec![founders.clone()], []);
            state.membership = Arc::new(StoredMembership::new(Some(log_id), members.clone()));
            let first = Entry { log_id, payload: EntryPayload::Membership(members) };
            log.append([types::store_entry(first)], drop);
        }
        state.role = Role::Leader { term };
    }

    pub(super) fn led_term(&self) -> Option<u64> {
        if let Role::Leader { term } = self.state.lock().role { Some(term) } else { None }
    }

    pub(super) fn membership(&self) -> Arc<StoredMembership> {
        self.state.lock().membership.clone()
    }

    /// The index of the last entry applied, or 0.
    pub(super) fn applied(&self) -> u64 {
        self.state.lock().applied.unwrap_or(0)
    }

    /// Waits until the entry at `index` has been applied. Cancel safe.
    pub(super) async fn wait_applied(&self, index: u64) {
        loop {
            let progress = self.progress.notified();
            if self.applied() >= index {
                return;
            }
            progress.await;
        }
    }

    /// Puts an entry in the log, if it leads in `term`.
    pub(super) fn append(&self, term: u64, data: Bytes) -> Option<Appended> {
        let (state, log) = (self.state.lock(), &self.store.group);
        let index = log.last().filter(|_| state.role == Role::Leader { term })?.index + 1;
        let (done, synced) = oneshot::channel();
        let entry = (EntryId { term, node: self.me, index }, data);
        log.append([entry], move |outcome| drop(done.send(outcome)));
        Some(Appended { index, synced })
    }

    /// Waits for an entry's sync and applies it, after any whose proposers have not. Gives its
    /// index if it took effect. An error stops the node, unless the group has stopped. Cancel safe.
    pub(super) async fn commit(
        &self,
        Appended { index, synced }: Appended,
    ) -> io::Result<Option<u64>> {
        let commit = async {
            synced.await.map_err(io::Error::other)??;
            while let Some(next) = Some(self.next_to_apply()).filter(|next| *next <= index) {
                self.apply(next, self.store.read(next..index + 1).await?)?;
            }
            Ok(Some(index).filter(|index| !self.state.lock().void.remove(index)))
        };
        commit.await.map_err(|error: io::Error| {
            let copy = io::Error::new(error.kind(), error.to_string());
            if std::mem::replace(&mut self.state.lock().role, Role::Stopped) != Role::Stopped {
                let context = format!("Raft group {} cannot go on", self.store.group.id());
                self.store.storage.shutdown.fail(anyhow::Error::new(error).context(context));
            }
            copy
        })
    }

    fn next_to_apply(&self) -> u64 {
        self.state.lock().applied.map_or(0, |last| last + 1)
    }

    /// Applies the `entries` that were read from index `next` on, unless someone else has been quicker.
    fn apply(&self, next: u64, entries: Vec<Entry>) -> io::Result<()> {
        let mut replica = self.replica.lock();
        if self.state.lock().role == Role::Stopped {
            return Err(io::Error::other("the group has stopped"));
        }
        if next != self.next_to_apply() {
            return Ok(());
        }
        if entries.first().is_none_or(|first| first.log_id.index != next) {
            return Err(io::Error::other(format!("its log lacks entry {next}")));
        }
        for entry in entries {
            let (index, took_effect) = (entry.log_id.index, replica.apply(entry)?);
            let mut state = self.state.lock();
            state.applied = Some(index);
            state.void.extend((!took_effect).then_some(index));
        }
        self.progress.notify_waiters();
        Ok(())
    }

    /// Drops the entries up to `upto`, which are applied.
    pub(super) fn purge(&self, upto: u64) {
        self.store.group.id_at(upto).into_iter().for_each(|id| self.store.group.purge(id));
    }

    /// Takes no more entries, and applies none.
    pub(super) fn stop(&self) {
        self.state.lock().role = Role::Stopped;
    }
}

#[cfg(test)]
mod tests {
    use fila_log::{Log, Options, sim::SimDisk};

    use super::*;
    use crate::{Executor, Replica, Storage, View};

    const ME: MemberId = 7;

    /// Keeps the entries that it applies. `void` takes no effect.
    #[derive(Default)]
    struct Entries(Vec<Bytes>);

    impl Machine for Entries {
        fn apply(&mut self, _: u64, data: &Bytes, _: u64) -> io::Result<bool> {
            self.0.push(data.clone());
            Ok(data != "void")
        }

        fn capture(&mut self) -> Box<dyn View> {
            unreachable!("these tests write no checkpoint")
        }

        fn load(&mut self, _: &mut dyn io::Read) -> io::Result<()> {
            unreachable!("these tests write no checkpoint")
        }
    }

    /// A group in a new log that has no cache.
    fn new_store() -> LogStore {
        let options = Options { segment_bytes: 1 << 10, cache_bytes: 0, ..Options::default() };
        let (log, _) = Log::open_on(SimDisk::new(1).mount(), options).unwrap();
        LogStore::new(log.group(1), Storage::new(log, Executor::Threads))
    }

    async fn recover(store: &LogStore) -> (Option<Solo>, Shared<Entries>) {
        let replica = Arc::new(Mutex::new(Replica::new(Entries::default())));
        (Solo::recover(ME, store.clone(), replica.clone()).await.unwrap(), replica)
    }

    async fn lead(store: &LogStore) -> (Solo, Shared<Entries>) {
        let (solo, replica) = recover(store).await;
        (solo.inspect(|solo| solo.stand(&[ME].into())).unwrap(), replica)
    }

    #[tokio::test]
    async fn entries_are_applied_once_and_in_order_whoever_waits_for_them() {
        let store = new_store();
        let (solo, replica) = lead(&store).await;
        let texts = ["abandoned", "void", "last"];
        let [_, void, last] = texts.map(|text| solo.append(1, text.into()).unwrap());
        assert!(replica.lock().machine.0.is_empty());
        assert_eq!(solo.commit(last).await.unwrap(), Some(3));
        assert_eq!(solo.commit(void).await.unwrap(), None);
        assert_eq!(replica.lock().machine.0, texts);

        let (solo, replica) = lead(&store).await;
        assert_eq!(replica.lock().machine.0, texts);
        assert_eq!((solo.led_term(), solo.applied()), (Some(2), 3));
        assert!(solo.append(1, "stale".into()).is_none());
    }

    #[tokio::test]
    async fn nothing_is_taken_for_committed_once_the_log_names_another_member() {
        let store = new_store();
        let (solo, _) = lead(&store).await;
        let log_id = types::log_id(EntryId { term: 1, node: ME, index: 2 });
        let members = Membership::new_with_defaults(vec![[ME, 8].into()], []);
        let change = Entry { log_id, payload: EntryPayload::Membership(members) };
        for data in ["alone".into(), types::store_entry(change).1, "needs two".into()] {
            solo.append(1, data).unwrap().synced.await.unwrap().unwrap();
        }
        let (solo, replica) = recover(&store).await;
        assert!(solo.is_none());
        assert_eq!(replica.lock().machine.0, ["alone"]);
    }

    #[tokio::test]
    async fn it_founds_no_group_that_has_other_founders() {
        let store = new_store();
        let solo = recover(&store).await.0.unwrap();
        solo.stand(&[ME, 8].into());
        assert_eq!((solo.led_term(), store.group.last()), (None, None));
    }

    #[tokio::test]
    async fn a_stopped_group_applies_nothing_and_leaves_the_node_running() {
        let store = new_store();
        let (solo, replica) = lead(&store).await;
        let appended = solo.append(1, "late".into()).unwrap();
        solo.stop();
        assert!(solo.commit(appended).await.is_err());
        assert!(replica.lock().machine.0.is_empty() && !store.storage.shutdown.is_cancelled());
    }
}
