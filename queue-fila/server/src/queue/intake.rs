//! From a producer's messages to candidates for the queue: the checks, the hook and the hashes.

use std::time::Duration;

use felix_fila_admission::Permit;
use felix_fila_wire::{
    fila::{self as wire, NewMessage},
    headers::Headers,
};
use fila_core::{Candidate, Key, Refusal, Sequence};
use fila_lua::{EnqueueHook, EnqueueInput, EnqueueOutput, ErrorKind, ScriptError};
use ring::digest::{SHA256, digest};

use super::Profile;
use crate::{format::content::Content, limits, meters::HookRuns, session::Reply};

/// An enqueue request that is ready for the leader.
pub(super) struct Prepared {
    pub(super) sequence: Option<Sequence>,
    pub(super) candidates: Vec<Result<Candidate<Content>, Refusal>>,
    /// The position of each refused one, and why it was.
    pub(super) details: Vec<(usize, String)>,
    pub(super) runs: HookRuns,
    pub(super) permit: Permit,
    pub(super) reply: Reply,
}

/// The queue's `on_enqueue`, if it has one, or why it cannot run.
pub(super) type OnEnqueue<'a> = Option<Result<&'a mut EnqueueHook, ScriptError>>;

type Refused = (Refusal, String);

/// Blocks while the hook runs, if there is one.
pub(super) fn prepare(
    (request, permit, reply): (wire::Enqueue, Permit, Reply),
    profile: &Profile,
    hook: OnEnqueue,
) -> Prepared {
    let (runs, last_key) = Default::default();
    let mut intake = Intake { profile, hook, runs, lost: Duration::ZERO, last_key };
    let mut details = Vec::new();
    let candidate = |(position, message)| {
        intake.candidate(message).map_err(|(refusal, detail)| {
            details.push((position, detail));
            refusal
        })
    };
    let candidates = request.messages.into_iter().enumerate().map(candidate).collect();
    let sequence = request.sequence.map(|wire::Sequence { producer, number, oldest }| Sequence {
        producer,
        number,
        oldest,
    });
    Prepared { sequence, candidates, details, runs: intake.runs, permit, reply }
}

struct Intake<'a> {
    profile: &'a Profile,
    hook: OnEnqueue<'a>,
    runs: HookRuns,
    /// The time that this request's hooks ran only to be stopped.
    lost: Duration,
    last_key: Key,
}

impl Intake<'_> {
    fn candidate(&mut self, message: NewMessage) -> Result<Candidate<Content>, Refused> {
        message.check().map_err(|why| (Refusal::Invalid, why))?;
        let output = self.run_hook(&message.headers, message.payload.len());
        let output =
            output.map_err(|why| (Refusal::Script, format!("on_enqueue failed: {why}")))?;
        let name = output.fairness_key.or(message.fairness_key);
        if name.as_deref() != self.last_key.name() {
            self.last_key = Key::new(name);
        }
        let key = self.last_key.clone();
        let body = Content {
            headers: message.headers,
            attributes: output.attributes,
            payload: message.payload,
        };
        Ok(Candidate {
            group: self.group(&key, &body)?,
            weight: output.weight.or(message.weight),
            delay: message.delay_ms,
            ttl: message.ttl_ms,
            fingerprint: message.idempotency_key.as_deref().map(hash),
            key,
            body,
        })
    }

    fn run_hook(
        &mut self,
        headers: &Headers,
        payload_size: usize,
    ) -> Result<EnqueueOutput, String> {
        let Some(hook) = &mut self.hook else { return Ok(EnqueueOutput::default()) };
        if self.lost >= limits::HOOK_TIMEOUTS {
            return Err("it ran out of time on too many messages sent with this one".into());
        }
        let queue = &self.profile.definition.name;
        let hook = hook.as_mut().map_err(|error| error.clone());
        let output = hook.and_then(|hook| hook.run(EnqueueInput { queue, headers, payload_size }));
        let output = self.runs.count(output).map_err(|error| {
            if error.kind() == ErrorKind::Timeout {
                self.lost += self.profile.lua.timeout;
            }
            error.to_string()
        })?;
        check_attributes(&output.attributes).map(|()| output)
    }

    fn group(&self, key: &Key, body: &Content) -> Result<Option<u64>, Refused> {
        let (Some(selector), Some(name)) =
            (&self.profile.order_by, &self.profile.definition.settings.order_by)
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

pub(crate) fn check_attributes(attributes: &Headers) -> Result<(), String> {
    match attributes.as_wire().len() {
        ..=limits::ATTRIBUTE_BYTES => Ok(()),
        len => Err(format!(
            "its attributes have {len} bytes, over the limit of {}",
            limits::ATTRIBUTE_BYTES
        )),
    }
}

/// The start of `text`'s SHA-256. These are stored, so the function is part of the disk format.
fn hash<const N: usize>(text: &str) -> [u8; N] {
    let hash = digest(&SHA256, text.as_bytes());
    std::array::from_fn(|index| hash.as_ref()[index])
}
