//! From a producer's messages to candidates for the queue: the checks, the hook and the hashes.

use std::{time::Duration, vec};

use felix_fila_admission::Permit;
use felix_fila_wire::{
    fila::{self as wire, JobOptions, NewMessage, limits::SPAN_MS},
    headers::Headers,
};
use fila_core::{Candidate, JobFields, Key, Millis, Refusal, Sequence, Side};
use fila_lua::{EnqueueHook, EnqueueInput, EnqueueOutput, ErrorKind, ScriptError};
use ring::digest::{SHA256, digest};

use crate::{
    bugs::{self, Bug},
    format::content::{Content, OWNER},
    hooks::check_attributes,
    limits,
    metrics::HookRuns,
    outbox::Reply,
    queue::{Feed, ScheduleAnswer, Ticket},
    queue_config::QueueConfig,
    schedules::Firing,
};

/// An enqueue request that is ready for the leader.
pub(super) struct Prepared {
    pub(super) sequence: Option<Sequence>,
    pub(super) candidates: Vec<Result<Candidate<Content>, Refusal>>,
    /// The position of each refused one, and why it was.
    pub(super) details: Vec<(usize, String)>,
    pub(super) runs: HookRuns,
    pub(super) permit: Permit,
    pub(super) source: Source,
}

/// Who hears what became of an enqueue.
pub(super) enum Source {
    Client(Reply),
    /// With whoever ran it by hand.
    Schedule(Box<Firing>, Option<ScheduleAnswer>),
    Binding(Box<Feed>),
}

/// The queue's `on_enqueue`, if it has one, or why it cannot run.
pub(super) type OnEnqueue<'a> = Option<Result<&'a mut EnqueueHook, ScriptError>>;

type Refused = (Refusal, String);

/// An enqueue request on its way to being [`Prepared`].
pub(super) struct Intake {
    messages: vec::IntoIter<NewMessage>,
    so_far: Prepared,
    ticket: Ticket,
    /// The time that this request's hooks ran only to be stopped.
    lost: Duration,
    last_key: Key,
    redriven: bool,
    /// The attribute that names the key whose jobs they are, if there is one.
    owner: Headers,
    /// When the request came.
    time: Millis,
}

impl Intake {
    pub(super) fn new(
        request: wire::Enqueue,
        mut ticket: Ticket,
        source: Source,
        time: Millis,
    ) -> Self {
        let sequence = request.sequence.filter(|_| !bugs::is_planted(Bug::ResendIsNotRecognised));
        let sequence = sequence.map(|wire::Sequence { producer, number, oldest }| Sequence {
            producer,
            number,
            oldest,
        });
        let (details, runs, lost, last_key) = Default::default();
        let candidates = Vec::with_capacity(request.messages.len());
        let permit = std::mem::take(&mut ticket.permit);
        let so_far = Prepared { sequence, candidates, details, runs, permit, source };
        let (messages, redriven) = (request.messages.into_iter(), request.redriven);
        let owner = Headers::from_pairs(request.owner.map(|key| (OWNER, key))).unwrap_or_default();
        Self { messages, so_far, ticket, lost, last_key, redriven, owner, time }
    }

    pub(super) fn connection(&self) -> u64 {
        self.ticket.connection
    }

    /// Takes in at least one message, and more until `is_over`. Says whether that was all of them.
    /// Blocks while the hook runs, if there is one.
    pub(super) fn advance(
        &mut self,
        config: &QueueConfig,
        mut hook: OnEnqueue,
        is_over: impl Fn() -> bool,
    ) -> bool {
        while let Some(message) = self.messages.next() {
            let candidate = self.candidate(message, config, &mut hook);
            let Prepared { candidates, details, .. } = &mut self.so_far;
            let position = candidates.len();
            candidates.push(candidate.map_err(|(refusal, detail)| {
                details.push((position, detail));
                refusal
            }));
            // A binding offers the rest again, so that they do not die for the faults of others.
            if self.lost >= limits::HOOK_TIMEOUTS
                && matches!(self.so_far.source, Source::Binding(_))
            {
                return true;
            }
            if is_over() {
                break;
            }
        }
        self.messages.len() == 0
    }

    pub(super) fn finish(self) -> Prepared {
        self.so_far
    }

    fn candidate(
        &mut self,
        message: NewMessage,
        config: &QueueConfig,
        hook: &mut OnEnqueue,
    ) -> Result<Candidate<Content>, Refused> {
        let policy = &config.policies[Side::Main as usize];
        let check_delay = |delay| policy.check_delay(delay, message.ttl_ms);
        let at = message.job.as_ref().and_then(|job| job.at);
        let delay = message.delay_ms.or(at.map(|at| at.saturating_sub(self.time)));
        let checked = message.check().and_then(|()| match delay {
            Some(SPAN_MS..) if at.is_some() => Err("at: it is over a year from now".into()),
            _ => delay.map_or(Ok(()), check_delay),
        });
        checked.map_err(|why| (Refusal::Invalid, why))?;
        let output = self.run_hook(config, hook, &message.headers, message.payload.len());
        let output =
            output.map_err(|why| (Refusal::Script, format!("on_enqueue failed: {why}")))?;
        let name = output.fairness_key.or(message.fairness_key);
        if name.as_deref() != self.last_key.name() {
            self.last_key = Key::new(name);
        }
        let key = self.last_key.clone();
        let body = Content {
            headers: message.headers,
            attributes: self.own(output.attributes).map_err(|why| (Refusal::Script, why))?,
            payload: message.payload,
        };
        let job = match (message.job, output.cost) {
            (None, None) => None,
            (options, cost) => {
                let options = options.map(|options| *options).unwrap_or_default();
                let options = JobOptions { cost: cost.or(options.cost), ..options };
                self.job(options, config, &key, &body).map_err(|why| (Refusal::Invalid, why))?
            }
        };
        Ok(Candidate {
            group: Self::group(config, &key, &body)?,
            weight: output.weight.or(message.weight),
            delay: message.delay_ms,
            at,
            job,
            ttl: message.ttl_ms,
            fingerprint: message.idempotency_key.as_deref().map(hash),
            redriven: self.redriven,
            key,
            body,
        })
    }

    /// A hook's attributes, and then the owner.
    fn own(&self, attributes: Headers) -> Result<Headers, String> {
        match (attributes.is_empty(), self.owner.is_empty()) {
            (true, _) => Ok(self.owner.clone()),
            (_, true) => Ok(attributes),
            _ => Headers::from_pairs(attributes.iter().chain(self.owner.iter()))
                .map_err(|why| format!("on_enqueue gave too many attributes: {why}")),
        }
    }

    fn job(
        &self,
        options: JobOptions,
        config: &QueueConfig,
        key: &Key,
        body: &Content,
    ) -> Result<Option<Box<JobFields>>, String> {
        let JobOptions { cost, priority, replace, keep_ms, .. } = options;
        if priority != 0 && config.order_by.is_some() {
            return Err("priority: the queue is ordered, so its messages cannot have one".into());
        }
        let cost = cost.filter(|cost| *cost > 1).unwrap_or(0);
        config.policies[Side::Main as usize].check_cost(cost, key, body)?;
        // With their lengths in front, no two owners and keys give the same text.
        let [owner, tenant] = [self.owner.get(OWNER), key.name()].map(Option::unwrap_or_default);
        let scoped =
            |name| hash(&format!("{}:{owner}{}:{tenant}{name}", owner.len(), tenant.len()));
        let (replace_key, keep) = (replace.map(scoped), keep_ms.unwrap_or(0));
        Ok(JobFields { cost, priority, replace_key, keep, ..JobFields::default() }.boxed())
    }

    fn run_hook(
        &mut self,
        config: &QueueConfig,
        hook: &mut OnEnqueue,
        headers: &Headers,
        payload_size: usize,
    ) -> Result<EnqueueOutput, String> {
        let Some(hook) = hook else { return Ok(EnqueueOutput::default()) };
        if self.lost >= limits::HOOK_TIMEOUTS {
            return Err("it ran out of time on too many messages sent with this one".into());
        }
        let queue = &config.definition.name;
        let hook = hook.as_mut().map_err(|error| error.clone());
        let output = hook.and_then(|hook| hook.run(EnqueueInput { queue, headers, payload_size }));
        let output = self.so_far.runs.count(output).map_err(|error| {
            if error.kind() == ErrorKind::Timeout {
                self.lost += config.lua.timeout;
            }
            error.to_string()
        })?;
        check_attributes(&output.attributes).map(|()| output)
    }

    fn group(config: &QueueConfig, key: &Key, body: &Content) -> Result<Option<u64>, Refused> {
        let (Some(selector), Some(name)) = (&config.order_by, &config.definition.settings.order_by)
        else {
            return Ok(None);
        };
        let missing = || {
            (Refusal::Invalid, format!("the queue is ordered by {name}, which the message lacks"))
        };
        selector
            .select(key, body)
            .map(|value| Some(u64::from_le_bytes(hash(value))))
            .ok_or_else(missing)
    }
}

/// The start of `text`'s SHA-256. These are stored, so the function is part of the disk format.
fn hash<const N: usize>(text: &str) -> [u8; N] {
    let hash = digest(&SHA256, text.as_bytes());
    std::array::from_fn(|index| hash.as_ref()[index])
}
