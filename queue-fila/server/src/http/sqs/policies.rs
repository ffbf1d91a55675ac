//! The two attributes that are JSON: where a queue's dead letters go, and whose it takes.

use felix_fila_wire::fila::settings::QueueSettings;
use fila_broker::Definition;
use fila_core::Side;
use serde::Deserialize;
use serde_json::{Value, json};

use super::address::{Addresses, name_in_arn};

/// A `RedrivePolicy`: the dead-letter queue and the receives before it, or none.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Redrive(Option<(String, u32)>);

impl Redrive {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct Policy {
            dead_letter_target_arn: String,
            /// Clients give it as a number or as text.
            max_receive_count: Option<Value>,
        }
        if text.is_empty() {
            return Ok(Self(None));
        }
        let policy: Policy = serde_json::from_str(text).map_err(|why| why.to_string())?;
        let count = policy.max_receive_count.map_or(Some(10), |count| {
            count
                .to_string()
                .trim_matches('"')
                .parse()
                .ok()
                .filter(|count| (1..=1000).contains(count))
        });
        let count = count.ok_or("maxReceiveCount must be from 1 to 1000")?;
        Ok(Self(Some((name_in_arn(&policy.dead_letter_target_arn)?, count))))
    }

    /// The queue that it names, unless that is the one built into `source`.
    pub(super) fn target(&self, source: &Definition) -> Option<&str> {
        let named = self.0.as_ref().map(|(name, _)| name.as_str());
        named.filter(|name| *name != source.name_of(Side::Dead))
    }

    pub(super) fn apply(&self, queue: &mut Definition) {
        queue.settings.dead_letter_queue = self.target(queue).map(str::to_owned);
        queue.settings.max_attempts = Some(self.0.as_ref().map_or(0, |(_, count)| *count));
    }

    /// The policy that the settings in force amount to.
    pub(super) fn show(
        queue: &Definition,
        settings: &QueueSettings,
        addresses: &Addresses,
    ) -> Option<String> {
        let count = settings.max_attempts.filter(|count| *count > 0)?;
        let arn = addresses.arn(&queue.dead_letter_queue());
        Some(json!({ "deadLetterTargetArn": arn, "maxReceiveCount": count }).to_string())
    }
}

/// The queues that a `RedriveAllowPolicy` allows, unless that is all.
pub(super) fn parse_allow(text: &str) -> Result<Option<Vec<String>>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Policy {
        redrive_permission: String,
        #[serde(default)]
        source_queue_arns: Vec<String>,
    }
    if text.is_empty() {
        return Ok(None);
    }
    let policy: Policy = serde_json::from_str(text).map_err(|why| why.to_string())?;
    let arns = policy.source_queue_arns;
    match (policy.redrive_permission.as_str(), arns.len()) {
        ("allowAll", 0) => Ok(None),
        ("denyAll", 0) | ("byQueue", 1..=10) => {
            arns.iter().map(|arn| name_in_arn(arn)).collect::<Result<_, _>>().map(Some)
        }
        _ => Err("it must be allowAll, denyAll, or byQueue with 1 to 10 sourceQueueArns".into()),
    }
}

pub(super) fn show_allow(sources: &[String], addresses: &Addresses) -> String {
    let arns: Vec<String> = sources.iter().map(|name| addresses.arn(name)).collect();
    match arns.is_empty() {
        true => json!({ "redrivePermission": "denyAll" }),
        false => json!({ "redrivePermission": "byQueue", "sourceQueueArns": arns }),
    }
    .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_a_number_or_text_and_ten_by_default() {
        let parse = |rest: &str| {
            Redrive::parse(&format!(r#"{{"deadLetterTargetArn":"arn:aws:sqs:r:0:dead"{rest}}}"#))
        };
        let to_dead = |count| Ok(Redrive(Some(("dead".into(), count))));
        assert_eq!(parse(""), to_dead(10));
        assert_eq!(parse(r#","maxReceiveCount":3"#), to_dead(3));
        assert_eq!(parse(r#","maxReceiveCount":"1000""#), to_dead(1000));
        for bad in [r#","maxReceiveCount":0"#, r#","maxReceiveCount":1.5"#, r#","other":1"#] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
