//! Making, changing, showing and deleting topics, and binding them to queues.

use felix_fila_auth::Session;
use felix_fila_wire::{
    fila::{
        Code, WireError,
        admin::{Call, Page},
        limits as wire,
        topics::{TopicReport, TopicSettings},
    },
    name::{Pattern, check_stream},
    topic::{CLAIMS, Read, Seek},
};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Admin, inspect::unless_gone, internal, queues::main_side};
use crate::{
    catalog::no_such_topic,
    definitions, index_memory, levels,
    limits::{self, within},
    registry::{Binding, Change, Definition, Registry, TopicDefinition, unused_position},
    stream_access,
};

/// The topics in one page. Each may have many bindings.
const TOPICS: usize = 100;

impl Admin {
    pub(super) async fn create_topic(
        &self,
        caller: &Session,
        name: &str,
        settings: TopicSettings,
    ) -> Result<TopicReport, WireError> {
        let meta = &self.definitions.meta;
        check_name(name)?;
        meta.require_members()?;
        let patterns = self.check_settings(caller, &settings).await?;
        if self.budgets.index.room(u64::MAX, |_| true) < index_memory::QUEUE_BYTES {
            return Err(WireError::refused(Code::LIMIT, index_memory::FULL));
        }
        let decide = |registry: &Registry| {
            let now = meta.clock.now().wall;
            let first =
                if registry.retired_topics().contains(name) { unused_position(now) } else { 1 };
            let topic = Some(TopicDefinition::new(registry.next_epoch(now), first).into());
            let draft = Definition { name: name.into(), topic, ..Definition::default() };
            configure(registry, self.definitions.place(registry, draft)?, &settings, patterns, now)
        };
        meta.change(decide).await?;
        self.in_force(name, settings.streams.is_some()).await
    }

    pub(super) async fn update_topic(
        &self,
        caller: &Session,
        name: &str,
        settings: TopicSettings,
        request: Option<u64>,
    ) -> Result<TopicReport, WireError> {
        let (meta, patterns) =
            (&self.definitions.meta, self.check_settings(caller, &settings).await?);
        let decide = |registry: &Registry| {
            let old = registry.named(name).filter(|definition| definition.topic.is_some());
            let old = old.ok_or_else(|| no_such_topic(registry, name))?.clone();
            configure(registry, old, &settings, patterns, meta.clock.now().wall)
        };
        meta.change_once(request, decide).await?;
        self.in_force(name, settings.streams.is_some()).await
    }

    pub(super) async fn delete_topic(&self, name: String) -> Result<(), WireError> {
        let decide = |registry: &Registry| match registry.topic(&name) {
            Some(topic) => Ok((Some(Change::DeleteQueue(name)), !topic.streams.is_empty())),
            None => Err(no_such_topic(registry, &name)),
        };
        match self.definitions.meta.change(decide).await? {
            true => self.control_plane.wait_enforced().await,
            false => Ok(()),
        }
    }

    pub(super) async fn list_topics(
        &self,
        after: Option<String>,
    ) -> Result<Page<TopicReport>, WireError> {
        let is_topic = |definition: &Definition| definition.topic.is_some();
        let (names, next) =
            self.definitions.meta.read(|it| super::names(it, after, TOPICS, is_topic));
        let report = async |name: String| unless_gone(self.inspect_topic(&name).await);
        let items: Vec<_> = stream::iter(names).map(report).buffered(TOPICS).try_collect().await?;
        Ok(Page { items: items.into_iter().flatten().collect(), next })
    }

    pub(super) async fn inspect_topic_here(&self, name: &str) -> Result<TopicReport, WireError> {
        // The settings are the meta group's, which the topic's leader may be behind.
        self.definitions.meta.sync().await?;
        self.catalog.topic(name)?.inspect().await
    }

    /// Gives the position that the binding starts at.
    pub(super) async fn bind(
        &self,
        caller: &Session,
        topic: String,
        queue: &str,
        stream: Option<String>,
        from: Option<Seek>,
    ) -> Result<u64, WireError> {
        let meta = &self.definitions.meta;
        main_side(queue, "fed")?;
        let pattern = Read { stream, ..Read::default() }.check().map_err(WireError::invalid)?;
        let check = |registry: &Registry| {
            let definition =
                registry.topic(&topic).ok_or_else(|| no_such_topic(registry, &topic))?;
            stream_access::check_streams(caller, "bind", &topic, definition, pattern.as_ref())?;
            let count = registry.bindings(&topic).count() + 1;
            within("the number of the topic's bindings", count, limits::BINDINGS.0)?;
            Ok::<_, WireError>(definition.epoch)
        };
        meta.read(check)?;
        let from = from.unwrap_or(Seek::Latest);
        let start = self.pool.read(Read { topic: topic.clone(), from, ..Read::default() }).await?;
        let binding = Binding {
            id: fastrand::u64(1..1 << 53),
            topic: topic.clone(),
            stream: pattern.clone(),
            from: if from == Seek::Earliest { 0 } else { start.next },
        };
        let decide = |registry: &Registry| {
            if check(registry)? != start.epoch {
                return Err(WireError::refused(
                    Code::UNAVAILABLE,
                    "the topic was made anew meanwhile",
                ));
            }
            let mut definition = definitions::queue(registry, queue)?.clone();
            if definition.bindings.iter().any(|known| known.topic == topic) {
                let why =
                    format!("topic \"{topic}\" already feeds queue \"{queue}\"; unbind it first");
                return Err(WireError::refused(Code::EXISTS, why));
            }
            definition.bindings.push(binding);
            within(
                "the number of the queue's bindings",
                definition.bindings.len(),
                limits::BINDINGS.1,
            )?;
            Ok((Some(Change::PutQueue(definition.into())), start.next))
        };
        meta.change(decide).await
    }

    pub(super) async fn unbind(&self, topic: &str, queue: &str) -> Result<(), WireError> {
        main_side(queue, "fed")?;
        let edit = |definition: &mut Definition, _| {
            let unbound = definition.bindings.extract_if(.., |it| it.topic == topic).count();
            let why = || format!("queue \"{queue}\" is not bound to a topic \"{topic:.128}\"");
            (unbound > 0).then_some(()).ok_or_else(|| WireError::refused(Code::NOT_FOUND, why()))
        };
        self.definitions.edit(queue, None, edit).await
    }

    /// A topic's report, from whichever node leads it.
    async fn inspect_topic(&self, name: &str) -> Result<TopicReport, WireError> {
        let Some(leader) = self.catalog.locate_topic(name, false).await? else {
            return self.inspect_topic_here(name).await;
        };
        let json = super::relay(&leader, &Call::InspectTopic { topic: name.into() }).await?;
        serde_json::from_slice(&json).map_err(internal)
    }

    /// Gives the patterns of `settings`, if `caller` may claim them and every broker could obey.
    async fn check_settings(
        &self,
        caller: &Session,
        settings: &TopicSettings,
    ) -> Result<Vec<Pattern>, WireError> {
        levels::require("a topic", self.definitions.meta.level())?;
        let patterns = settings.check().map_err(WireError::invalid)?;
        stream_access::check_claims(caller, &patterns)?;
        if !patterns.is_empty() {
            self.control_plane.require_current_brokers().await?;
        }
        Ok(patterns)
    }

    /// Waits until a change that is committed holds on the topic's leader, and for new `claims` on
    /// every broker.
    async fn in_force(&self, name: &str, claims: bool) -> Result<TopicReport, WireError> {
        if claims {
            self.control_plane.wait_enforced().await?;
        }
        let unconfirmed = |fault: WireError| {
            WireError::unknown(
                fault.code,
                format!("the change is saved, but not confirmed: {fault}"),
            )
        };
        let refused = |fault: WireError| WireError::refused(fault.code, fault.message);
        self.pool
            .retry(async || self.inspect_topic(name).await.map_err(refused))
            .await
            .map_err(unconfirmed)
    }
}

/// A topic's name is also that of a stream, and must not pass for a dead-letter queue's.
fn check_name(name: &str) -> Result<(), WireError> {
    wire::check_name("topic", name).map_err(WireError::invalid)?;
    if name.ends_with(wire::DLQ_SUFFIX) {
        return Err(WireError::invalid("a name that ends in .dlq is a dead-letter queue's"));
    }
    check_stream(name)
        .map_err(|why| WireError::invalid(format!("a topic is also a stream, and {why}")))
}

/// The change that gives a topic `settings`, with these `patterns` if it sets them.
fn configure(
    registry: &Registry,
    mut definition: Definition,
    settings: &TopicSettings,
    patterns: Vec<Pattern>,
    now: u64,
) -> Result<(Option<Change>, ()), WireError> {
    let topic = definition.topic.as_mut().ok_or_else(|| internal("it is no topic"))?;
    topic.retention_ms = settings.retention_ms.unwrap_or(topic.retention_ms);
    topic.max_bytes = settings.max_bytes.unwrap_or(topic.max_bytes);
    topic.on_full = settings.on_full.unwrap_or(topic.on_full);
    if settings.streams.is_some() {
        let others = || registry.claims().0.iter().filter(|other| other.name != definition.name);
        for (other, claim) in others().flat_map(|it| it.claims.iter().map(move |claim| (it, claim)))
        {
            if let Some(pattern) = patterns.iter().find(|it| it.overlaps(&claim.pattern)) {
                let (ours, theirs, other) = (pattern.as_str(), claim.pattern.as_str(), &other.name);
                let why = format!(
                    "streams: {ours:?} overlaps {theirs:?}, which topic \"{other}\" claims"
                );
                return Err(WireError::refused(Code::EXISTS, why));
            }
        }
        topic.claim(patterns, registry.next_epoch(now));
        let count = others().map(|other| other.claims.len()).sum::<usize>() + topic.claims.len();
        within("the number of patterns that topics claim", count, CLAIMS)?;
    }
    definition.modified_at = now;
    Ok((Some(Change::PutQueue(definition.into())), ()))
}
