//! The state of the meta group: queues and the runtime store, applied to sled.
//!
//! sled's syncs cannot be relied on, so it is never the only copy of anything. It is rebuilt at
//! each start from the checkpoint and the log, which also does away with any damage to it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io::{self, Read, Write},
    ops::Bound,
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use felix_fila_auth::Key;
use felix_fila_runtime_store::{RuntimeStore, Snapshot};
use fila_log::Location;

use super::{
    Brokers, Definition,
    change::{Change, Granted},
    roster::{Load, Placement, Roster},
    throttles::{Grants, Throttles},
};
use crate::{
    format::{entry, unreadable},
    raft::{Machine, View},
};

/// How many requests are remembered, which is far more than can be made while one is being resent.
const REQUESTS: usize = 16_384;

pub(crate) struct Registry {
    _db: sled::Db,
    /// Each definition as JSON, by name.
    queues: sled::Tree,
    queue_count: usize,
    last_number: u64,
    version: u64,
    format: u32,
    requests: VecDeque<u64>,
    roster: Arc<Roster>,
    brokers: Arc<Brokers>,
    load: Load,
    config: RuntimeStore,
    throttles: Throttles,
    keys: Keys,
    /// The values of `queues`, until one changes.
    captured: Option<Arc<[sled::IVec]>>,
    news: News,
}

/// The keys by id. A checkpoint shares them.
type Keys = Arc<BTreeMap<String, Key>>;

/// What has changed since the node last caught up with the registry.
#[derive(Debug, Default)]
pub(crate) struct News {
    pub(crate) queues: BTreeSet<String>,
    pub(crate) throttles: BTreeSet<String>,
    pub(crate) keys: bool,
    pub(crate) roster: bool,
}

impl Registry {
    /// An empty registry in `dir`, in place of whatever was there.
    pub(crate) fn create(dir: &Path) -> io::Result<Self> {
        match std::fs::remove_dir_all(dir) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let db =
            sled::Config::new().path(dir).cache_capacity(8 << 20).flush_every_ms(None).open()?;
        Ok(Self {
            queues: db.open_tree("queues")?,
            queue_count: 0,
            last_number: 0,
            version: 0,
            format: 1,
            requests: VecDeque::new(),
            roster: Arc::default(),
            brokers: Arc::default(),
            load: Load::default(),
            config: RuntimeStore::over(db.open_tree("config")?).map_err(io::Error::other)?,
            throttles: Throttles::default(),
            keys: Keys::default(),
            captured: None,
            news: News::default(),
            _db: db,
        })
    }

    pub(crate) fn queue(&self, name: &str) -> io::Result<Option<Definition>> {
        self.queues.get(name)?.map(|value| definition(&value)).transpose()
    }

    /// The names of the queues that sort after `after`.
    pub(crate) fn names(&self, after: &str) -> impl Iterator<Item = io::Result<String>> + use<> {
        let names = self.queues.range::<&str, _>((Bound::Excluded(after), Bound::Unbounded)).keys();
        names.map(|name| Ok(String::from_utf8_lossy(&name?).into_owned()))
    }

    /// The names of the queues that start with `prefix`.
    pub(crate) fn names_with(
        &self,
        prefix: &str,
    ) -> impl Iterator<Item = io::Result<String>> + use<> {
        let names = self.queues.scan_prefix(prefix).keys();
        names.map(|name| Ok(String::from_utf8_lossy(&name?).into_owned()))
    }

    /// Every queue, by name.
    pub(crate) fn definitions(&self) -> impl Iterator<Item = io::Result<Definition>> + use<> {
        self.queues.iter().values().map(|json| definition(&json?))
    }

    /// Each queue's name and number.
    pub(crate) fn numbers(&self) -> io::Result<Vec<(String, u64)>> {
        self.definitions().map(|one| one.map(|one| (one.name, one.number))).collect()
    }

    pub(crate) fn queue_count(&self) -> usize {
        self.queue_count
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// The newest format that every node reads.
    pub(crate) fn format(&self) -> u32 {
        self.format
    }

    /// Whether a request with this number took effect lately.
    pub(crate) fn has_done(&self, request: u64) -> bool {
        self.requests.contains(&request)
    }

    pub(crate) fn roster(&self) -> &Arc<Roster> {
        &self.roster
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
            .is_some_and(|copies| copies < replicas.min(self.roster.staying().count()))
    }

    /// Where a queue that is kept at `old` should be, given the nodes that are `up`.
    pub(crate) fn place(&self, old: &Placement, replicas: usize, up: &BTreeSet<u64>) -> Placement {
        self.roster.place(old, replicas, &self.load, |node| up.contains(&node))
    }

    /// A placement in place of `old` that spreads the load better, if there is one.
    pub(crate) fn even_out(&self, old: &Placement) -> Option<Placement> {
        self.roster.even_out(old, &self.load)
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
        self.news.keys = true;
        Arc::make_mut(&mut self.keys)
    }

    pub(crate) fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    fn execute(&mut self, change: Change) -> io::Result<()> {
        match change {
            Change::Numbered(number) => self.last_number = self.last_number.max(number),
            Change::Version(version) => self.version = version,
            Change::Format(format) if format > fila_log::FORMAT => {
                return Err(unreadable("the registry", format_args!("it has format {format}")));
            }
            Change::Format(format) => self.format = self.format.max(format),
            Change::Decided { after, change } => {
                self.version = after.saturating_add(1);
                self.execute(*change)?;
            }
            Change::Roster(roster) => (self.roster, self.news.roster) = (Arc::new(roster), true),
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
        }
        Ok(())
    }

    fn replace(&mut self, name: &str, new: Option<Definition>) -> io::Result<()> {
        let old = match &new {
            Some(new) if !new.settings.unknown.is_empty() => {
                return Err(unreadable("a queue's definition", "unknown setting"));
            }
            Some(new) => self.queues.insert(name, serde_json::to_vec(new)?)?,
            None => self.queues.remove(name)?,
        };
        let old = old.map(|value| definition(&value)).transpose()?;
        self.queue_count =
            self.queue_count + usize::from(new.is_some()) - usize::from(old.is_some());
        self.last_number = self.last_number.max(new.as_ref().map_or(0, |new| new.number));
        self.news.throttles.extend(self.throttles.replace(old.as_ref(), new.as_ref()));
        old.iter().for_each(|old| self.load.count(&old.placement, -1));
        new.iter().for_each(|new| self.load.count(&new.placement, 1));
        self.news.queues.insert(name.to_owned());
        self.captured = None;
        Ok(())
    }
}

fn definition(json: &[u8]) -> io::Result<Definition> {
    serde_json::from_slice(json).map_err(|error| unreadable("a queue's definition", error))
}

impl Machine for Registry {
    fn apply(&mut self, _: u64, data: &Bytes, _: u64) -> io::Result<bool> {
        match entry::decode(entry::CHANGE, data)? {
            // A later version than this one follows a hole in the log, which only a repair reads.
            Change::Decided { after, .. } if after < self.version => Ok(false),
            change => self.execute(change).map(|()| true),
        }
    }

    fn relocate(&mut self, _: u64, _: Location, _: Location) {}

    fn capture(&mut self) -> Box<dyn View> {
        let queues =
            self.captured.clone().map_or_else(|| self.queues.iter().values().collect(), Ok);
        self.captured = queues.as_ref().ok().cloned();
        let grants =
            self.throttles.iter().map(|(name, named)| (name.clone(), named.grants.clone()));
        let (last_number, config, keys) =
            (self.last_number, self.config.snapshot(), self.keys.clone());
        let mut head = vec![
            Change::Numbered(last_number),
            Change::Version(self.version),
            Change::Requests(self.requests.clone()),
            Change::Roster(Roster::clone(&self.roster)),
        ];
        head.extend((self.format > 1).then_some(Change::Format(self.format)));
        head.extend(
            (self.brokers.membership > 0).then(|| Change::Brokers((*self.brokers).clone())),
        );
        Box::new(Contents { head, queues, config, keys, grants: grants.collect() })
    }

    fn load(&mut self, input: &mut dyn Read) -> io::Result<()> {
        for name in self.names("").collect::<io::Result<Vec<String>>>()? {
            self.replace(&name, None)?;
        }
        self.config.replace(Vec::<(&str, &str)>::new()).map_err(io::Error::other)?;
        self.keys_mut().clear();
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
    queues: sled::Result<Arc<[sled::IVec]>>,
    config: Snapshot,
    keys: Keys,
    grants: Vec<(String, Grants)>,
}

impl View for Contents {
    fn blobs(&self, _: &mut dyn FnMut(u64, Location)) {}

    fn write(&self, out: &mut dyn Write, _: &dyn Fn(Location) -> Location) -> io::Result<()> {
        let queues = self.queues.clone()?;
        let queues = queues.iter().map(|json| Ok(Change::PutQueue(Box::new(definition(json)?))));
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
        entry::write_json(out, queues.chain(head.chain(config).chain(keys).chain(grants).map(Ok)))
    }
}

/// A registry's part of a checkpoint, unread. There is only one sled, so this is what holds a
/// snapshot of the meta group until it is installed.
#[derive(Default)]
pub(crate) struct Verbatim(Vec<Change>);

impl Machine for Verbatim {
    fn apply(&mut self, _: u64, _: &Bytes, _: u64) -> io::Result<bool> {
        Err(io::Error::other("a snapshot takes no entries"))
    }

    fn relocate(&mut self, _: u64, _: Location, _: Location) {}

    fn capture(&mut self) -> Box<dyn View> {
        Box::new(Self(self.0.clone()))
    }

    fn load(&mut self, input: &mut dyn Read) -> io::Result<()> {
        entry::read_json(input, |change| self.0.push(change))
    }
}

impl View for Verbatim {
    fn blobs(&self, _: &mut dyn FnMut(u64, Location)) {}

    fn write(&self, out: &mut dyn Write, _: &dyn Fn(Location) -> Location) -> io::Result<()> {
        entry::write_json(out, self.0.iter().map(Ok))
    }
}
