//! Schedules: their terms, their calendars, and a leader's timetable of them. Nothing here does I/O.

mod calendar;
mod timetable;

use base64::prelude::{BASE64_STANDARD, Engine};
use felix_fila_wire::{
    fila::{
        Code, JobOptions, NewMessage, WireError,
        limits::{check_range, of_field},
        schedules::{MESSAGE_BYTES, MOST_CATCH_UP, ScheduleTerms},
    },
    headers::Headers,
};
use fila_core::{Millis, Schedule};
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    calendar::Calendar,
    timetable::{Firing, Run, Timetable},
};

/// The headers that tell a worker which schedule made its job, and for which time.
const NAME: &str = "fila:schedule";
const TIME: &str = "fila:scheduled-at";

/// What can be asked of one schedule.
#[derive(Debug)]
pub(crate) enum Edit {
    /// With the key whose jobs it makes.
    Create(Box<ScheduleTerms>, Option<String>),
    Update(Box<ScheduleTerms>),
    SetPaused(bool),
    Delete,
    Run,
}

/// A schedule's terms as the ledger holds them. Their JSON is part of the disk format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Stored {
    pub(crate) terms: ScheduleTerms,
    pub(crate) owner: Option<String>,
    pub(crate) paused: bool,
    /// The ticks of `every_ms` are a whole number of those from this time.
    pub(crate) anchor: Millis,
}

impl Stored {
    pub(crate) fn of(schedule: &Schedule) -> Result<Self, String> {
        serde_json::from_str(&schedule.terms).map_err(|why| format!("it cannot be read: {why}"))
    }

    fn check(&self, name: &str) -> Result<(), String> {
        let catch_up =
            check_range("the ticks to catch up", self.terms.catch_up, 0, MOST_CATCH_UP.into());
        of_field("catch_up", catch_up)?;
        if self.terms.tz.is_some() && self.terms.every_ms.is_some() {
            return Err("tz: a zone goes with a cron expression, not with a period".into());
        }
        let message = self.message(name, 0)?;
        let size = Some(message.size_bound() as u64);
        message.check().and(check_range("the size of its message", size, 0, MESSAGE_BYTES as u64))
    }

    /// The message of the tick at `time`.
    fn message(&self, name: &str, time: Millis) -> Result<NewMessage, String> {
        let terms = self.terms.clone();
        let payload = match (terms.payload, terms.payload_base64) {
            (Some(_), Some(_)) => return Err("give one of payload and payload_base64".into()),
            (text, None) => text.unwrap_or_default().into_bytes(),
            (None, Some(text)) => {
                BASE64_STANDARD.decode(text).map_err(|why| format!("payload_base64: {why}"))?
            }
        };
        let own = [(NAME.into(), name.into()), (TIME.into(), time.to_string())];
        let headers = Headers::from_pairs(terms.headers.into_iter().flatten().chain(own));
        let (cost, priority) = (terms.cost, terms.priority.unwrap_or(0));
        Ok(NewMessage {
            fairness_key: terms.fairness_key,
            ttl_ms: terms.ttl_ms,
            job: JobOptions { cost, priority, ..JobOptions::default() }.boxed(),
            headers: headers.map_err(|why| format!("headers: {why}"))?,
            payload: payload.into(),
            ..NewMessage::default()
        })
    }
}

pub(crate) fn no_such_schedule(name: &str) -> WireError {
    WireError::refused(Code::NOT_FOUND, format!("the queue has no schedule \"{name}\""))
}
