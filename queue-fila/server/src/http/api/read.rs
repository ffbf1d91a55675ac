//! Reading a page of a topic.

use std::collections::BTreeMap;

use axum::{
    body::Bytes,
    extract::{Path, rejection::PathRejection},
    http::Uri,
};
use felix_fila_cli::json::{Payload, object};
use felix_fila_http::{Refusal, Text, query};
use felix_fila_wire::{
    fila::limits::check_range,
    topic::{Page, Read, Run, Seek, WAIT_MS},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    answer::{self, Answer},
    input::bad_path,
};
use crate::{
    http::caller::{Caller, refusal},
    limits::{READ_BYTES, READ_RECORDS},
};

/// How many records a page has unless the request says.
const COUNT: u32 = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Query {
    /// `earliest`, `latest`, or a position such as the `next` of the page before.
    #[schemars(extend("default" = "earliest"))]
    from: Option<String>,
    /// Instead, start with the first record of this time or later.
    time: Option<u64>,
    /// Instead, start this many records before the end of the one `stream`.
    last: Option<u64>,
    /// Only this stream, or those that this pattern matches.
    stream: Option<String>,
    /// The most records.
    #[schemars(range(min = 1, max = READ_RECORDS), extend("default" = COUNT))]
    count: Option<u32>,
    /// How long to wait while there is no record.
    #[schemars(range(max = WAIT_MS), extend("default" = 0))]
    wait_ms: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct RecordPage<'a> {
    /// In order. There may be none although `next` is less than `end`.
    records: Vec<Record<'a>>,
    #[serde(flatten)]
    place: Place,
}

#[derive(Serialize, JsonSchema)]
struct Place {
    /// What was trimmed or lost between the place asked for and these records.
    gap: Option<Gap>,
    /// The position to read from next.
    next: u64,
    /// The position that the topic's next record will get.
    end: u64,
    /// Changes whenever the topic may have lost its last records, as in a restore.
    epoch: u64,
}

#[derive(Serialize, JsonSchema)]
struct Gap {
    /// How many records, if that is known.
    missed: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct Record<'a> {
    /// Its place in the topic.
    position: u64,
    stream: &'a str,
    /// Its place in its stream.
    seq: u64,
    /// When the topic took it.
    time: u64,
    key: Option<&'a str>,
    #[schemars(with = "BTreeMap<String, String>")]
    headers: Value,
    // Added as it is sent.
    #[serde(flatten)]
    #[schemars(with = "Payload")]
    payload: (),
}

pub(super) async fn page(
    Caller { operations, session, peer }: Caller,
    topic: Result<Path<String>, PathRejection>,
    uri: Uri,
) -> Answer {
    let mut read = query::<Query>(&uri)?.into_read(topic.map_err(bad_path)?.0)?;
    let (client, mut room) = (operations.client(session), peer.answer_room());
    let mut page = client.read(read.clone()).await.map_err(refusal)?;
    // A page must not be held while it waits for room, and reading it again has no effect.
    if !room.try_reserve(page.size_bound()) {
        let size = page.size_bound();
        if let (Seek::Latest, Some(first)) = (read.from, page.runs.first()) {
            read.from = Seek::Position(first.position);
        }
        drop(page);
        room.reserve(size).await;
        page = client.read(Read { wait_ms: 0, ..read }).await.map_err(refusal)?;
    }
    Ok(answer::with_payloads(&peer, write(&page), room))
}

impl Query {
    fn into_read(self, topic: String) -> Result<Read, Refusal> {
        let from = match (self.from.as_deref(), self.time, self.last) {
            (None | Some("earliest"), None, None) => Seek::Earliest,
            (Some("latest"), None, None) => Seek::Latest,
            (Some(position), None, None) => Seek::Position(position.parse().map_err(|_| {
                Refusal::invalid("from: it must be `earliest`, `latest` or a position")
            })?),
            (None, Some(time), None) => Seek::Time(time),
            (None, None, Some(count)) => Seek::Last(count),
            _ => return Err(Refusal::invalid("give only one of `from`, `time` and `last`")),
        };
        let (max_records, wait_ms) = (self.count.unwrap_or(COUNT), self.wait_ms.unwrap_or(0));
        for (what, value, least, most) in [
            ("count: the number of records", max_records, 1, READ_RECORDS),
            ("wait_ms: the wait in ms", wait_ms, 0, WAIT_MS),
        ] {
            check_range(what, Some(u64::from(value)), least, most.into())
                .map_err(Refusal::invalid)?;
        }
        let (stream, max_bytes) = (self.stream, READ_BYTES);
        Ok(Read { topic, stream, from, max_records, max_bytes, wait_ms, ..Read::default() })
    }
}

fn write(page: &Page) -> Text {
    let gap = page.gap.map(|gap| Gap { missed: gap.missed });
    let place = Place { gap, next: page.next, end: page.end, epoch: page.epoch };
    let place = serde_json::to_string(&place).expect("it has only numbers");
    let mut text = Text::default();
    text.put(r#"{"records":"#);
    text.put_list(page.runs.iter().flat_map(records), |text, (record, payload)| {
        text.put_with_payload(&record, &payload);
    });
    text.put(&place.replacen('{', ",", 1));
    text
}

fn records(run: &Run) -> impl Iterator<Item = (Record<'_>, Bytes)> {
    let mut left = run.records.clone();
    (0..).map_while(move |index| {
        let (headers, payload) = left.pop()?;
        let record = Record {
            position: run.position + index,
            stream: &run.stream,
            seq: run.seq + index,
            time: run.time,
            key: run.key.as_deref(),
            headers: object(headers.iter()),
            payload: (),
        };
        Some((record, payload))
    })
}
