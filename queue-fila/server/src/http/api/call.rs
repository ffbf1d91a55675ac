//! From a request's fields to an admin call, or to an error that names the field.

use std::collections::BTreeMap;

use felix_fila_http::{Refusal, json_fault, parse_json};
use felix_fila_wire::fila::{
    admin::{Call, Sample},
    schedules::ScheduleTerms,
    settings::QueueSettings,
    topics::TopicSettings,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

/// serde loses track of the field in a tagged enum, so after an error each is tried by itself.
pub(super) fn parse(fields: Map<String, Value>) -> Result<Call, Refusal> {
    Call::deserialize(&fields).map_err(|error| {
        let why = error.to_string();
        let is_wrong = |(name, value): &(&String, &Value)| {
            let alone = json!({ "op": fields.get("op"), *name: value });
            Call::deserialize(alone).is_err_and(|error| error.to_string() == why)
        };
        let is_for_topic = matches!(fields["op"].as_str(), Some("create_topic" | "update_topic"));
        let located =
            match fields.iter().filter(is_wrong).max_by_key(|(_, value)| value.is_object()) {
                Some((name, value)) if name == "settings" && is_for_topic => {
                    within::<TopicSettings>(name, value)
                }
                Some((name, value)) if name == "settings" => within::<QueueSettings>(name, value),
                Some((name, value)) if name == "sample" => within::<Sample>(name, value),
                Some((name, value)) if name == "terms" => within::<ScheduleTerms>(name, value),
                Some((name, _)) if !why.starts_with("missing field") => {
                    Some(json_fault(format_args!("{name}: {why}")))
                }
                _ => None,
            };
        located.unwrap_or_else(|| json_fault(why))
    })
}

/// The error in the field `name`, with its whole path.
fn within<T: DeserializeOwned>(name: &str, value: &Value) -> Option<Refusal> {
    parse_json::<BTreeMap<String, T>>(json!({ name: value }).to_string().as_bytes()).err()
}
