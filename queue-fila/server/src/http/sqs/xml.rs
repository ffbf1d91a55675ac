//! The Query protocol's answers, written from the trees that the JSON protocol would have sent.

use bytes::Bytes;
use felix_fila_http::{Encoding, Text};
use serde_json::Value;

use super::{form::MAPS, message::is_allowed};

const NAMESPACE: &str = "http://queue.amazonaws.com/doc/2012-11-05/";
/// The operations whose answer has no result element.
const WITHOUT_RESULT: [&str; 9] = [
    "AddPermission",
    "ChangeMessageVisibility",
    "DeleteMessage",
    "DeleteQueue",
    "PurgeQueue",
    "RemovePermission",
    "SetQueueAttributes",
    "TagQueue",
    "UntagQueue",
];

/// The answer of a known `operation`: its `result`, and the `messages` with their bodies.
pub(super) fn answer(
    operation: &str,
    result: &Value,
    messages: &[(Value, Bytes)],
    id: &str,
) -> Text {
    let mut xml = Xml { text: Text::default(), operation };
    xml.document(&format!("{operation}Response"), |xml| {
        if !WITHOUT_RESULT.contains(&operation) {
            xml.element(&format!("{operation}Result"), |xml| {
                xml.contents(result);
                for (message, body) in messages {
                    xml.element("Message", |xml| {
                        xml.contents(message);
                        xml.element("Body", |xml| xml.text.put_encoded(body, Encoding::Xml));
                    });
                }
            });
        }
        xml.element("ResponseMetadata", |xml| xml.field("RequestId", &id.into()));
    });
    xml.text
}

/// The answer that gives an `error`.
pub(super) fn failure(error: &Value, id: &str) -> Text {
    let mut xml = Xml { text: Text::default(), operation: "" };
    xml.document("ErrorResponse", |xml| {
        xml.field("Error", error);
        xml.field("RequestId", &id.into());
    });
    xml.text
}

struct Xml<'a> {
    text: Text,
    operation: &'a str,
}

impl Xml<'_> {
    fn document(&mut self, root: &str, contents: impl FnOnce(&mut Self)) {
        self.text.put(&format!(r#"<?xml version="1.0"?><{root} xmlns="{NAMESPACE}">"#));
        contents(self);
        self.text.put(&format!("</{root}>"));
    }

    fn element(&mut self, name: &str, contents: impl FnOnce(&mut Self)) {
        self.text.put(&format!("<{name}>"));
        contents(self);
        self.text.put(&format!("</{name}>"));
    }

    fn contents(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(name, one)| self.field(name, one)),
            // A tag or an error may have what XML has no way to write.
            Value::String(text) => {
                let text = text.replace(|c| !is_allowed(c), "\u{fffd}");
                self.text.put_encoded(&text.into(), Encoding::Xml);
            }
            number => self.text.put(&number.to_string()),
        }
    }

    /// Users' text is only ever a key of one of [`MAPS`], so it never names an element.
    fn field(&mut self, name: &str, value: &Value) {
        match (value, MAPS.into_iter().find(|(_, json, _)| *json == name)) {
            (Value::Object(map), Some((pair, _, key))) => {
                for (name, value) in map {
                    self.element(pair, |xml| {
                        xml.field(key, &name.as_str().into());
                        xml.field("Value", value);
                    });
                }
            }
            (Value::Array(members), _) => {
                let member = match name {
                    "QueueUrls" | "queueUrls" => "QueueUrl".into(),
                    "Failed" => "BatchResultErrorEntry".into(),
                    _ => format!("{}ResultEntry", self.operation),
                };
                members.iter().for_each(|one| self.field(&member, one));
            }
            _ => self.element(name, |xml| xml.contents(value)),
        }
    }
}
