//! The registry, and applying changes to it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io::{self, Read, Write},
    sync::Arc,
};

use bytes::Bytes;
use felix_fila_auth::Key;
use felix_fila_runtime_store::{RuntimeStore, Snapshot};
use fila_log::Location;
use fila_replication::{Machine, View, format::entry};

use super::{
    brokers::Brokers,
    change::{Change, Granted},
    definition::Definition,
    members::{Load, Members, Placement},
    throttles::{Grants, Throttles},
};
use crate::{
    format::{self, unreadable},
    settings::LEVEL,
};

/// How many requests are remembered, which is far more than can be made while one is being resent.
const REQUESTS: usize = 16_384;

#[derive(Default)]
pub(crate) struct Registry {
    queues: Queues,
    last_number: u64,
    version: u64,
    /// 0 until one is committed.
    level: u32,
    requests: VecDeque<u64>,
    members: Arc<Members>,
    brokers: Arc<Brokers>,
    load: Load,
    backups: BTreeSet<u64>,
    config: RuntimeStore,
    throttles: Throttles,
    keys: Keys,
    changes: Changes,
}

/// The queues by name. A checkpoint shares them.
pub(crate) type Queues = Arc<BTreeMap<String, Arc<Definition>>>;
/// The keys by id. A checkpoint shares them.
type Keys = Arc<BTreeMap<String, Key>>;

/// What has changed since the node last caught up with the registry.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub(crate) queues: BTreeSet<String>,
    pub(crate) throttles: BTreeSet<String>,
    pub(crate) keys: bool,
    pub(crate) members: bool,
}

impl Registry {
    pub(crate) fn queue(&self, name: &str) -> Option<&Definition> {
        self.queues.get(name).map(Arc::as_ref)
    }

    pub(crate) fn queues(&self) -> &Queues {
        &self.queues
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// The level of features that every node has.
    pub(crate) fn level(&self) -> u32 {
        self.level.max(1)
    }

    /// Whether a request with this number took effect lately.
    pub(crate) fn has_done(&self, request: u64) -> bool {
        self.requests.contains(&request)
    }

    pub(crate) fn members(&self) -> &Arc<Members> {
        &self.members
    }

    pub(crate) fn brokers(&self) -> &Arc<Brokers> {
        &self.brokers
    }

    /// How many queues a node is meant to keep.
    pub(crate) fn queues_on(&self, node: u64) -> usize {
        self.load.of(node)[0]
    }

    /// Whether some queue has yet to be given its `replicas` nodes.
    pub(crate) fn lacks_copies(&self, replicas: usize) -> bool {
        self.load
            .fewest_copies()
            .is_some_and(|copies| copies < replicas.min(self.members.staying().count()))
    }

    /// Where a queue that is kept at `old` should be, given the nodes that are `up`.
    pub(crate) fn place(&self, old: &Placement, replicas: usize, up: &BTreeSet<u64>) -> Placement {
        self.members.place(old, replicas, &self.load, |node| up.contains(&node))
    }

    /// A placement in place of `old` that spreads the load better, if there is one.
    pub(crate) fn even_out(&self, old: &Placement) -> Option<Placement> {
        self.members.even_out(old, &self.load)
    }

    /// The backups under way.
    pub(crate) fn backups(&self) -> &BTreeSet<u64> {
        &self.backups
    }

    pub(crate) fn config(&self) -> &RuntimeStore {
        &self.config
    }

    pub(crate) fn throttles(&self) -> &Throttles {
        &self.throttles
    }

    pub(crate) fn keys(&self) -> &Keys {
        &self.keys
    }

    fn keys_mut(&mut self) -> &mut BTreeMap<String, Key> {
        self.changes.keys = true;
        Arc::make_mut(&mut self.keys)
    }

    pub(crate) fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    fn execute(&mut self, change: Change) -> io::Result<()> {
        match change {
            Change::Numbered(number) => self.last_number = self.last_number.max(number),
            Change::Version(version) => self.version = version,
            Change::Level(level) if level > LEVEL => {
                return Err(unreadable("the registry", format_args!("it has level {level}")));
            }
            Change::Level(level) => self.level = self.level.max(level),
            Change::Decided { after, change } => {
                self.version = after.saturating_add(1);
                self.execute(*change)?;
            }
            Change::Members(members) => {
                (self.members, self.changes.members) = (Arc::new(members), true)
            }
            Change::Brokers(brokers) => self.brokers = Arc::new(brokers),
            Change::PutQueue(new) => self.replace(&new.name.clone(), Some(*new))?,
            Change::DeleteQueue(name) => self.replace(&name, None)?,
            Change::Requests(requests) => self.requests = requests,
            Change::Requested { request, change } => {
                self.requests.push_back(request);
                self.requests.drain(..self.requests.len().saturating_sub(REQUESTS));
                change.map_or(Ok(()), |change| self.execute(*change))?;
            }
            Change::SetConfig { key, value } => {
                self.config.set(&key, &value).map_err(io::Error::other)?
            }
            Change::DeleteConfig(key) => drop(self.config.delete(&key).map_err(io::Error::other)?),
            Change::PutKey(key) => drop(self.keys_mut().insert(key.id.clone(), key)),
            Change::DeleteKey(id) => drop(self.keys_mut().remove(&id)),
            Change::Grants { time, grants } => {
                grants.into_iter().for_each(|granted| self.throttles.record(time, granted));
            }
            Change::Hold { time, throttle, key, until } => {
                self.throttles.hold(time, &throttle, key, until)
            }
            Change::Rewind(time) => self.throttles.rewind(time),
            Change::Backups(backups) => self.backups = backups,
        }
        Ok(())
    }

    fn replace(&mut self, name: &str, new: Option<Definition>) -> io::Result<()> {
        let (queues, new) = (Arc::make_mut(&mut self.queues), new.map(Arc::new));
        let old = match &new {
            Some(new) if !new.settings.unknown.is_empty() => {
                return Err(unreadable("a queue's definition", "unknown setting"));
            }
            Some(new) => queues.insert(name.to_owned(), new.clone()),
            None => queues.remove(name),
        };
        self.last_number = self.last_number.max(new.as_ref().map_or(0, |new| new.number));
        self.changes.throttles.extend(self.throttles.replace(old.as_deref(), new.as_deref()));
        old.iter().for_each(|old| self.load.count(&old.placement, -1));
        new.iter().for_each(|new| self.load.count(&new.placement, 1));
        self.changes.queues.insert(name.to_owned());
        Ok(())
    }
}

impl Machine for Registry {
    fn apply(&mut self, _: u64, data: &Bytes, _: u64) -> io::Result<bool> {
        match entry::decode(format::CHANGE, data)? {
            // A later version than this one follows a hole in the log, which only a repair reads.
            Change::Decided { after, .. } if after < self.version => Ok(false),
            change => self.execute(change).map(|()| true),
        }
    }

    fn capture(&mut self) -> Box<dyn View> {
        let grants =
            self.throttles.iter().map(|(name, named)| (name.clone(), named.grants.clone()));
        let (last_number, config, keys) =
            (self.last_number, self.config.snapshot(), self.keys.clone());
        let mut head = vec![
            Change::Numbered(last_number),
            Change::Version(self.version),
            Change::Requests(self.requests.clone()),
            Change::Members(Members::clone(&self.members)),
        ];
        head.extend((!self.backups.is_empty()).then(|| Change::Backups(self.backups.clone())));
        head.extend((self.level > 1).then_some(Change::Level(self.level)));
        head.extend(
            (self.brokers.membership > 0).then(|| Change::Brokers((*self.brokers).clone())),
        );
        for (throttle, named) in self.throttles.iter() {
            head.extend(named.holds.iter().map(|(key, &until)| Change::Hold {
                time: 0,
                throttle: throttle.clone(),
                key: key.clone(),
                until,
            }));
        }
        Box::new(Contents {
            head,
            queues: self.queues.clone(),
            config,
            keys,
            grants: grants.collect(),
        })
    }

    fn load(&mut self, input: &mut dyn Read) -> io::Result<()> {
        for name in self.queues.clone().keys() {
            self.replace(name, None)?;
        }
        self.config.replace(Vec::<(&str, &str)>::new()).map_err(io::Error::other)?;
        self.keys_mut().clear();
        self.backups.clear();
        self.brokers = Arc::default();
        let mut outcome = Ok(());
        entry::read_json(input, |change| {
            if outcome.is_ok() {
                outcome = self.execute(change);
            }
        })?;
        outcome
    }
}

struct Contents {
    head: Vec<Change>,
    queues: Queues,
    config: Snapshot,
    keys: Keys,
    grants: Vec<(String, Grants)>,
}

impl View for Contents {
    fn write(&self, out: &mut dyn Write, _: &dyn Fn(Location) -> Location) -> io::Result<()> {
        let queues =
            self.queues.values().map(|one| Change::PutQueue(Definition::clone(one).into()));
        let config = self
            .config
            .list("")
            .map(|(key, value)| Change::SetConfig { key: key.into(), value: value.into() });
        let grants = self.grants.iter().flat_map(|(throttle, grants)| {
            grants.iter().map(|((at, key), count)| {
                let granted = Granted {
                    throttle: throttle.clone(),
                    key: key.clone(),
                    at: *at,
                    count: *count,
                };
                Change::Grants { time: 0, grants: vec![granted] }
            })
        });
        let head = self.head.iter().cloned();
        let keys = self.keys.values().cloned().map(Change::PutKey);
        entry::write_json(out, queues.chain(head).chain(config).chain(keys).chain(grants).map(Ok))
    }
}
