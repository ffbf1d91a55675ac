//! Telling a publisher why an append was refused.

use std::collections::BTreeMap;

use felix_fila_wire::{
    fila::{Code, WireError},
    topic::Appended,
};
use fila_topic::{Outcome, Refusal};

use super::{Topic, TopicConfig};

impl Topic {
    /// `faults` has what is wrong with each invalid append, unless the request is a repeat.
    pub(super) fn explain(
        &self,
        config: &TopicConfig,
        outcomes: Vec<Outcome>,
        mut faults: BTreeMap<usize, String>,
    ) -> Vec<Result<Appended, WireError>> {
        let mut last: Option<(Refusal, WireError)> = None;
        let explain = |(at, outcome): (usize, Outcome)| {
            outcome.map_err(|refusal| {
                last.take_if(|(known, _)| *known != refusal);
                let usual =
                    || last.get_or_insert_with(|| (refusal, self.error(config, refusal))).1.clone();
                faults.remove(&at).map_or_else(usual, WireError::invalid)
            })
        };
        outcomes.into_iter().enumerate().map(explain).collect()
    }

    fn error(&self, config: &TopicConfig, refusal: Refusal) -> WireError {
        let (name, definition) = (&self.name, &config.definition);
        let (code, message) = match refusal {
            Refusal::Invalid => (Code::INVALID, "one of the record's values is not allowed".into()),
            Refusal::Denied => {
                let why = "the key has no publish grant that covers the record's stream";
                (Code::DENIED, format!("{why}, which topic \"{name}\" claims"))
            }
            Refusal::Unclaimed => (Code::INVALID, definition.outside(name, "the record's stream")),
            Refusal::TooLarge => {
                let most = definition.max_bytes;
                (Code::INVALID, format!("payload: topic \"{name}\" keeps only {most} bytes in all"))
            }
            Refusal::Held => {
                let slowest = self.bindings(config).into_iter().min_by_key(|(.., it)| it.next);
                let why = match slowest {
                    Some((queue, ..)) => format!(
                        "its binding to queue \"{queue}\" still needs the oldest records; drain or \
                         unbind that queue, raise max_bytes, or set on_full to drop"
                    ),
                    None => "a binding still needed the oldest records".into(),
                };
                (Code::BACKLOG_FULL, format!("topic \"{name}\" is full, and {why}"))
            }
            Refusal::DiskFull => {
                let why =
                    "the server's disk is nearly full; lower a topic's max_bytes, or add space";
                (Code::DISK_FULL, why.into())
            }
            Refusal::MemoryFull => {
                let why = "a node's memory is used up, or the topic remembers 10 million streams or \
                           idempotency keys, or a million publishers";
                (Code::LIMIT, why.into())
            }
            Refusal::Overtaken => {
                (Code::INVALID, "a later publish of its client is in the stream already".into())
            }
            Refusal::Stale => {
                return WireError::unknown(Code::INVALID, "its client has given the publish up");
            }
        };
        WireError::refused(code, message)
    }
}
