//! The two attributes that are JSON: where a queue's dead letters go, and whose it takes.

use felix_fila_wire::fila::settings::QueueSettings;
use fila_broker::{Definition, SqsSettings};
use fila_core::Side;
use serde::Deserialize;
use serde_json::{Value, json};

use super::address::{Addresses, name_in_arn};

/// A `RedrivePolicy`: the dead-letter queue's name and ARN and the receives before it, or none.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Redrive(Option<(String, String, u32)>);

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
        let arn = policy.dead_letter_target_arn;
        Ok(Self(Some((name_in_arn(&arn)?, arn, count))))
    }

    /// The queue that it names, unless that is the one built into `source`.
    pub(super) fn target(&self, source: &Definition) -> Option<&str> {
        let named = self.0.as_ref().map(|(name, ..)| name.as_str());
        named.filter(|name| *name != source.name_of(Side::Dead))
    }

    pub(super) fn apply(&self, queue: &mut Definition) {
        queue.settings.dead_letter_queue = self.target(queue).map(str::to_owned);
        queue.settings.max_attempts = Some(self.0.as_ref().map_or(0, |(.., count)| *count));
        queue.sqs.keep(SqsSettings::TARGET_ARN, self.0.as_ref().map_or("", |(_, arn, _)| arn));
    }

    /// The policy that the settings in force amount to.
    pub(super) fn show(
        queue: &Definition,
        settings: &QueueSettings,
        addresses: &Addresses,
    ) -> Option<String> {
        let count = settings.max_attempts.filter(|count| *count > 0)?;
        // Another client may have changed the queue since.
        let name = queue.dead_letter_queue();
        let given = queue
            .sqs
            .as_given
            .get(SqsSettings::TARGET_ARN)
            .filter(|arn| name_in_arn(arn) == Ok(name.clone()));
        let arn = given.cloned().unwrap_or_else(|| addresses.arn(&name));
        Some(json!({ "deadLetterTargetArn": arn, "maxReceiveCount": count }).to_string())
    }
}

/// Sets a `RedriveAllowPolicy`.
pub(super) fn allow(queue: &mut SqsSettings, text: &str) -> Result<(), String> {
    queue.allowed_sources = parse_allow(text)?;
    let compact = serde_json::from_str::<Value>(text).map(|policy| policy.to_string());
    queue.keep(SqsSettings::ALLOW_POLICY, &compact.unwrap_or_default());
    Ok(())
}

/// The queues that a `RedriveAllowPolicy` allows, unless that is all.
fn parse_allow(text: &str) -> Result<Option<Vec<String>>, String> {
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

pub(super) fn show_allow(queue: &SqsSettings, addresses: &Addresses) -> Option<String> {
    queue.as_given.get(SqsSettings::ALLOW_POLICY).cloned().or_else(|| {
        let arns: Vec<_> =
            queue.allowed_sources.as_ref()?.iter().map(|it| addresses.arn(it)).collect();
        let policy = match arns.is_empty() {
            true => json!({ "redrivePermission": "denyAll" }),
            false => json!({ "redrivePermission": "byQueue", "sourceQueueArns": arns }),
        };
        Some(policy.to_string())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_a_number_or_text_and_ten_by_default() {
        let parse = |rest: &str| {
            Redrive::parse(&format!(r#"{{"deadLetterTargetArn":"arn:aws:sqs:r:0:dead"{rest}}}"#))
        };
        let to_dead =
            |count| Ok(Redrive(Some(("dead".into(), "arn:aws:sqs:r:0:dead".into(), count))));
        assert_eq!(parse(""), to_dead(10));
        assert_eq!(parse(r#","maxReceiveCount":3"#), to_dead(3));
        assert_eq!(parse(r#","maxReceiveCount":"1000""#), to_dead(1000));
        for bad in [r#","maxReceiveCount":0"#, r#","maxReceiveCount":1.5"#, r#","other":1"#] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
