//! The registry, and applying changes to it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io::{self, Read, Write},
    sync::Arc,
};

use bytes::Bytes;
use felix_fila_auth::Key;
use felix_fila_runtime_store::{RuntimeStore, Snapshot};
use felix_fila_wire::topic::{ClaimedTopic, Claims};
use fila_log::Location;
use fila_replication::{Machine, View, format::entry};

use super::{
    brokers::Brokers,
    change::{Change, Granted},
    definition::Definition,
    members::{Load, Members, Placement},
    throttles::{Grants, Throttles},
    topics::{Binding, RetiredNames, TopicDefinition},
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
    /// The queues that each topic feeds.
    bound: BTreeMap<String, BTreeSet<String>>,
    claims: Arc<Claims>,
    retired_topics: RetiredNames,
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

/// The queues and topics by name. A checkpoint shares them.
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
    /// The queue or topic called `name`.
    pub(crate) fn named(&self, name: &str) -> Option<&Definition> {
        self.queues.get(name).map(Arc::as_ref)
    }

    /// The queues and the topics.
    pub(crate) fn definitions(&self) -> &Queues {
        &self.queues
    }

    pub(crate) fn queue(&self, name: &str) -> Option<&Definition> {
        self.named(name).filter(|definition| definition.topic.is_none())
    }

    pub(crate) fn topic(&self, name: &str) -> Option<&TopicDefinition> {
        self.named(name)?.topic.as_deref()
    }

    /// The bindings of a topic, each with its queue's name.
    pub(crate) fn bindings(&self, topic: &str) -> impl Iterator<Item = (&String, &Binding)> {
        self.bound.get(topic).into_iter().flatten().filter_map(move |queue| {
            Some((queue, self.queue(queue)?.bindings.iter().find(|it| it.topic == topic)?))
        })
    }

    pub(crate) fn claims(&self) -> &Arc<Claims> {
        &self.claims
    }

    pub(crate) fn retired_topics(&self) -> &RetiredNames {
        &self.retired_topics
    }

    /// An epoch that no topic or claim has, for the time `now` in milliseconds.
    pub(crate) fn next_epoch(&self, now: u64) -> u64 {
        let topics = self.queues.values().filter_map(|definition| definition.topic.as_deref());
        let epochs = topics.flat_map(|it| it.claims.iter().map(|it| it.epoch).chain([it.epoch]));
        // The version tells it from that of a topic which was deleted within the same millisecond.
        epochs.map(|epoch| epoch + 1).fold(now * 1000 + self.version % 1000, u64::max)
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
            Change::DeleteQueue(name) => self.delete(&name)?,
            Change::RetiredTopics(names) => self.retired_topics = names,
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

    fn delete(&mut self, name: &str) -> io::Result<()> {
        if self.topic(name).is_some() {
            self.retired_topics.insert(name);
        }
        for queue in self.bound.remove(name).unwrap_or_default() {
            let mut unbound = self.queue(&queue).cloned();
            unbound.iter_mut().for_each(|it| it.bindings.retain(|binding| binding.topic != name));
            self.replace(&queue, unbound)?;
        }
        self.replace(name, None)
    }

    /// Keeps the bindings by topic, and the claims, in step with one definition.
    fn index_topics(&mut self, name: &str, old: Option<&Definition>, new: Option<&Definition>) {
        for Binding { topic, .. } in old.iter().flat_map(|old| &old.bindings) {
            self.bound.get_mut(topic).into_iter().for_each(|queues| _ = queues.remove(name));
            self.changes.queues.insert(topic.clone());
        }
        for Binding { topic, .. } in new.iter().flat_map(|new| &new.bindings) {
            self.bound.entry(topic.clone()).or_default().insert(name.into());
            self.changes.queues.insert(topic.clone());
        }
        let [old, new] =
            [old, new].map(|it| it?.topic.as_deref().filter(|it| !it.claims.is_empty()));
        if old != new {
            let claims = &mut Arc::make_mut(&mut self.claims).0;
            claims.retain(|topic| topic.name != name);
            claims.extend(new.map(|TopicDefinition { epoch, claims, .. }| ClaimedTopic {
                name: name.into(),
                epoch: *epoch,
                claims: claims.clone(),
            }));
            claims.sort_by(|one, other| one.name.cmp(&other.name));
        }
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
        self.index_topics(name, old.as_deref(), new.as_deref());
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
        let retired = Some(&self.retired_topics).filter(|it| **it != RetiredNames::default());
        head.extend(retired.cloned().map(Change::RetiredTopics));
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
        (self.brokers, self.bound, self.retired_topics) = Default::default();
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
