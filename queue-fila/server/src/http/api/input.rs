//! Reading a request about one queue or topic, in memory that its size bounds.

use std::{borrow::Cow, fmt, marker::PhantomData};

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Request},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use felix_fila_admission::Room;
use felix_fila_http::{Peer, Refusal, parse_json};
use felix_fila_wire::fila::limits::{BATCH, FRAME_BYTES};
use fila_broker::Client;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, SeqAccess, Visitor},
};

use crate::http::{Current, caller::Caller};

/// An authenticated request for the queue or topic in its path, with a JSON body of at most `LIMIT`
/// bytes.
pub(super) struct Posted<T, const LIMIT: usize = FRAME_BYTES> {
    pub(super) client: Client,
    pub(super) name: String,
    pub(super) body: T,
    /// The memory that the body holds.
    pub(super) room: Room,
    pub(super) peer: Peer,
}

impl<T: DeserializeOwned, const LIMIT: usize> FromRequest<Current> for Posted<T, LIMIT> {
    type Rejection = Refusal;

    async fn from_request(request: Request, current: &Current) -> Result<Self, Refusal> {
        let (mut parts, body) = request.into_parts();
        let Caller { operations, session, peer } =
            Caller::from_request_parts(&mut parts, current).await?;
        let Path(name) = Path::from_request_parts(&mut parts, current).await.map_err(bad_path)?;
        let (body, room) = read(&peer, Request::from_parts(parts, body), LIMIT).await?;
        Ok(Self { client: operations.client(session), name, body: parse_json(&body)?, room, peer })
    }
}

pub(super) fn bad_path(why: impl fmt::Display) -> Refusal {
    Refusal::invalid(format!("bad path: {why}"))
}

/// A request's body, and the memory that it holds.
pub(super) async fn read(
    peer: &Peer,
    request: Request,
    limit: usize,
) -> Result<(Bytes, Room), Refusal> {
    // Passing over a query would turn `purge?key=a` into a purge of everything.
    if request.uri().query().is_some_and(|query| !query.is_empty()) {
        return Err(Refusal::invalid("this route takes no query; put its fields in a JSON body"));
    }
    peer.read_body(request.into_body(), limit).await
}

/// The bytes in the field `name` or in its twin `name_base64`, if one is given.
pub(super) fn text_or_base64(
    name: &str,
    text: Option<String>,
    encoded: Option<String>,
) -> Result<Option<Bytes>, String> {
    match (text, encoded) {
        (text, None) => Ok(text.map(Bytes::from)),
        (None, Some(encoded)) => match BASE64_STANDARD.decode(encoded) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(why) => Err(format!("`{name}_base64` is not base64 ({why})")),
        },
        _ => Err(format!("give one of `{name}` and `{name}_base64`, not both")),
    }
}

/// A list that is refused as soon as it is longer than a batch may be.
pub(super) struct Batch<T>(pub(super) Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Batch<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(BatchVisitor(PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for Batch<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("BatchOf{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let items = generator.subschema_for::<T>();
        json_schema!({ "type": "array", "items": items, "maxItems": BATCH })
    }
}

struct BatchVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for BatchVisitor<T> {
    type Value = Batch<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a list of at most {BATCH}")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Batch<T>, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = list.next_element()? {
            if entries.len() == BATCH {
                return Err(A::Error::custom(format!("a batch has at most {BATCH} entries")));
            }
            entries.push(entry);
        }
        Ok(Batch(entries))
    }
}
