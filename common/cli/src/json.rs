//! The parts of JSON output that both binaries spell the same way.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;

/// A payload, for a `#[serde(flatten)]` field: `"payload"` if it is UTF-8, else `"payload_base64"`.
#[derive(Debug, Clone, Copy)]
pub struct Payload<'a>(pub &'a [u8]);

impl Serialize for Payload<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1))?;
        match str::from_utf8(self.0) {
            Ok(text) => map.serialize_entry("payload", text)?,
            Err(_) => map.serialize_entry("payload_base64", &BASE64_STANDARD.encode(self.0))?,
        }
        map.end()
    }
}

impl JsonSchema for Payload<'_> {
    fn schema_name() -> Cow<'static, str> {
        "Payload".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "properties": {
                "payload": { "type": "string", "description": "The payload, if it is UTF-8." },
                "payload_base64": {
                    "type": "string",
                    "contentEncoding": "base64",
                    "description": "Any other payload.",
                },
            },
            "oneOf": [{ "required": ["payload"] }, { "required": ["payload_base64"] }],
        })
    }
}

/// Headers, or other pairs of strings, as an object. Of a repeated name, the last value stays.
pub fn object(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Value {
    pairs
        .into_iter()
        .map(|(name, value)| (name.as_ref().to_owned(), value.as_ref().to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_is_text_when_it_can_be() {
        #[derive(serde::Serialize)]
        struct Line<'a> {
            headers: Value,
            #[serde(flatten)]
            payload: Payload<'a>,
        }
        let line = |bytes| {
            let line = Line { headers: object([("a", "b")]), payload: Payload(bytes) };
            serde_json::to_string(&line).unwrap()
        };
        assert_eq!(line("é\n".as_bytes()), r#"{"headers":{"a":"b"},"payload":"é\n"}"#);
        assert_eq!(line(b"\xff\0"), r#"{"headers":{"a":"b"},"payload_base64":"/wA="}"#);
    }
}
