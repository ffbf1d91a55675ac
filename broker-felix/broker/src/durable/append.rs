//! Turning a publish into appends to a topic.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::error::{Code, Outcome, RequestError};
use felix_fila_wire::felix::publish::Ack;
use felix_fila_wire::records::Records;
use felix_fila_wire::topic::{Append, Appended, IDEMPOTENCY_HEADER, KEY_HEADER, Sequence};
use futures_util::future::BoxFuture;

use super::Topics;
use crate::meters::Meters;

/// The most bytes of events in one append, unless its only event has more.
const APPEND_BYTES: usize = 1 << 20;

/// The topic that claims a stream, and the stream's epoch.
pub(crate) struct Route {
    topic: String,
    epoch: u64,
}

/// What a publish says of all its events, as the headers of an HTTP request do.
#[derive(Debug, Default)]
pub struct Defaults {
    /// The key of those that have no `Felix-Key`.
    pub key: Option<String>,
    /// Stands for the whole publish, where an event has no `Felix-Idempotency-Key`.
    pub idempotency_key: Option<String>,
    /// The number of the first event.
    pub origin: Option<Sequence>,
}

/// A publish that is on its way to Fila.
pub(crate) struct Pending {
    epoch: u64,
    /// Each append, with its number of events.
    appends: Vec<(BoxFuture<'static, Result<Appended, RequestError>>, u64)>,
    meters: Arc<Meters>,
}

impl Topics {
    /// Where `stream` goes, if it is durable.
    #[inline]
    pub(crate) fn route(&self, stream: &str) -> Option<Route> {
        let claims = self.claims.borrow();
        claims.find(stream).map(|(topic, epoch)| Route { topic: topic.name.clone(), epoch })
    }

    /// Starts to append `records`, behind those that were started before. Cancel safe.
    pub(crate) async fn publish(
        &self,
        Route { topic, epoch }: Route,
        stream: &str,
        records: Records,
        defaults: Defaults,
    ) -> Result<Pending, RequestError> {
        let appends = split(stream, records, defaults);
        let invalid = |why| RequestError::refused(Code::Invalid, why);
        appends.iter().try_for_each(Append::check).map_err(invalid)?;
        self.log.connect().await?;
        let start = |append: Append| {
            let count = append.records.count() as u64;
            (self.log.append(&topic, append), count)
        };
        let appends = appends.into_iter().map(start).collect();
        Ok(Pending { epoch, appends, meters: self.meters.clone() })
    }
}

impl Pending {
    /// How many events it has.
    pub(crate) fn count(&self) -> u64 {
        self.appends.iter().map(|(_, count)| count).sum()
    }

    /// Waits until Fila has committed all of it, or failed some.
    pub(crate) async fn committed(self) -> Result<Ack, RequestError> {
        let (mut ack, mut failure, mut is_in_part) = (Ack::default(), None, false);
        for (append, count) in self.appends {
            match append.await {
                Ok(Appended { seq, duplicate, .. }) => {
                    ack.push(Position::new(self.epoch, seq), count);
                    self.meters.appended.fetch_add(if duplicate { 0 } else { count }, Relaxed);
                    is_in_part = true;
                }
                Err(error) => {
                    is_in_part |= error.outcome == Outcome::Unknown;
                    failure.get_or_insert(error);
                }
            }
        }
        let outcome = if is_in_part { Outcome::Unknown } else { Outcome::Refused };
        failure.map_or(Ok(ack), |error| Err(RequestError { outcome, ..error }))
    }
}

/// One append for each run of events with the same key, and for each event with an idempotency key.
/// The same publish is always split in the same way, so each part of a repeat meets its own number.
fn split(stream: &str, mut records: Records, defaults: Defaults) -> Vec<Append> {
    let mut runs: Vec<(usize, Option<String>, Option<String>)> = Vec::new();
    for [key, once] in records.find_headers([KEY_HEADER, IDEMPOTENCY_HEADER]) {
        match runs.last_mut() {
            Some((count, last, None)) if once.is_none() && last.as_deref() == key => *count += 1,
            _ => runs.push((1, key.map(Into::into), once.map(Into::into))),
        }
    }
    let (mut appends, mut done) = (Vec::new(), 0);
    for (count, key, once) in runs {
        let mut run = records.split_front(count, usize::MAX);
        while run.count() > 0 {
            let part = |key: &String| if done == 0 { key.clone() } else { format!("{key}/{done}") };
            let append = appends.push_mut(Append {
                stream: Some(stream.into()),
                key: Some(key.as_deref().or(defaults.key.as_deref()).unwrap_or(stream).into()),
                idempotency_key: once
                    .clone()
                    .or_else(|| defaults.idempotency_key.as_ref().map(part)),
                origin: defaults.origin.map(|it| Sequence { number: it.number + done, ..it }),
                is_denied: false,
                records: run.split_front(usize::MAX, APPEND_BYTES),
            });
            done += append.records.count() as u64;
        }
    }
    appends
}

#[cfg(test)]
mod tests {
    use felix_fila_wire::headers::Headers;

    use super::*;

    #[test]
    fn a_publish_is_split_where_its_keys_change() {
        let headers = [
            vec![],
            vec![("other", "x")],
            vec![("felix-key", "acme")],
            vec![("Felix-Key", "acme")],
            vec![("Felix-Key", "acme"), ("Felix-Idempotency-Key", "once")],
            vec![("Felix-Key", "acme")],
        ];
        let headers = headers.map(|pairs| Headers::from_pairs(pairs).unwrap());
        let records = Records::encode(headers.iter().map(|headers| (headers, &b"x"[..])));
        let origin = Some(Sequence { producer: 1, number: 10, oldest: 1 });
        let appends = split("s", records, Defaults { origin, ..Defaults::default() });
        let parts = Vec::from_iter(appends.iter().map(|it| {
            let number = it.origin.unwrap().number;
            (it.records.count(), it.key.as_deref().unwrap(), it.idempotency_key.as_deref(), number)
        }));
        let keyed = [(2, "acme", None, 12), (1, "acme", Some("once"), 14), (1, "acme", None, 15)];
        assert_eq!(parts, [&[(2, "s", None, 10)], &keyed[..]].concat());
    }
}
