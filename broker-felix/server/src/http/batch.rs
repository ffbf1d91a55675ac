//! Reading a batch of events from JSON, straight into records.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::BytesMut;
use felix_fila_http::{Refusal, parse_json};
use felix_fila_wire::felix::records::{self, Records};
use felix_fila_wire::headers::{self, Headers};
use schemars::JsonSchema;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::errors::refusal;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Batch {
    #[serde(deserialize_with = "encode")]
    #[schemars(with = "Vec<Fields>", length(min = 1))]
    events: BytesMut,
}

/// It has one of `payload` and `payload_base64`.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "NewEvent")]
#[serde(deny_unknown_fields)]
struct Fields {
    #[serde(default, deserialize_with = "headers::from_object")]
    #[schemars(with = "BTreeMap<String, String>")]
    headers: Headers,
    payload: Option<String>,
    #[schemars(extend("contentEncoding" = "base64"))]
    payload_base64: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "Fields")]
struct NewEvent(Headers, Vec<u8>);

impl TryFrom<Fields> for NewEvent {
    type Error = &'static str;

    fn try_from(fields: Fields) -> Result<Self, Self::Error> {
        let payload = match (fields.payload, fields.payload_base64) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(text)) => {
                BASE64_STANDARD.decode(text).map_err(|_| "payload_base64 is not base64")?
            }
            _ => return Err("needs one of payload and payload_base64"),
        };
        Ok(Self(fields.headers, payload))
    }
}

pub(super) fn parse(body: &[u8]) -> Result<Records, Refusal> {
    let Batch { events } = parse_json(body)?;
    if events.is_empty() {
        return Err(Refusal::invalid("a batch has no events"));
    }
    Records::decode(events.freeze()).map_err(refusal)
}

/// A list of events would take many times the memory of their text.
fn encode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BytesMut, D::Error> {
    struct Events;

    impl<'de> Visitor<'de> for Events {
        type Value = BytesMut;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of events")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<BytesMut, A::Error> {
            let mut out = BytesMut::new();
            while let Some(NewEvent(headers, payload)) = list.next_element()? {
                records::put(&mut out, &headers, &payload);
            }
            Ok(out)
        }
    }

    deserializer.deserialize_seq(Events)
}
