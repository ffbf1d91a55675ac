//! A request's parameters. As on SQS, those that are not read are ignored.

use std::{fmt::Display, ops::RangeInclusive};

use felix_fila_admission::check_json;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{
    address,
    error::{Kind, Result, invalid},
};
use crate::limits::SQS_VALUES;

#[derive(Debug, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Input(Map<String, Value>);

impl Input {
    pub(super) fn parse(json: &[u8]) -> Result<Self> {
        let bad =
            |why: &dyn Display| Kind::SerializationException.because(format!("bad JSON: {why}"));
        check_json(json, SQS_VALUES).map_err(|why| bad(&why))?;
        serde_json::from_slice(if json.is_empty() { b"{}" } else { json }).map_err(|why| bad(&why))
    }

    pub(super) fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .map_err(|why| invalid(format!("{name}: {why}")))
    }

    /// A list or map, which may be left out.
    pub(super) fn many<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T> {
        self.optional(name).map(Option::unwrap_or_default)
    }

    pub(super) fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| missing(name))
    }

    pub(super) fn number(&mut self, name: &str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
        let within = |number: i64| {
            u32::try_from(number).ok().filter(|number| range.contains(number)).ok_or_else(|| {
                let (min, max) = (range.start(), range.end());
                invalid(format!("{name} is {number}; it must be from {min} to {max}"))
            })
        };
        // A form has only text.
        if let Some(value) = self.0.get_mut(name)
            && let Some(number) = value.as_str().and_then(|text| text.parse::<i64>().ok())
        {
            *value = number.into();
        }
        self.optional(name)?.map(within).transpose()
    }

    /// A group, deduplication or attempt id.
    pub(super) fn token(&mut self, name: &str) -> Result<Option<String>> {
        let is_sound = |text: &String| {
            (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
        };
        match self.optional(name)? {
            Some(text) if !is_sound(&text) => {
                Err(invalid(format!("{name} is 1 to 128 ASCII letters, digits or punctuation")))
            }
            token => Ok(token),
        }
    }

    /// The name of the queue in `QueueUrl`.
    pub(super) fn queue(&mut self) -> Result<String> {
        address::name_in_url(&self.required::<String>("QueueUrl")?)
    }

    /// Has the queue in a request's path stand in for a `QueueUrl` that is left out.
    pub(super) fn default_queue(&mut self, name: Option<&str>) {
        if let Some(name) = name {
            self.0.entry("QueueUrl").or_insert(name.into());
        }
    }
}

impl From<Map<String, Value>> for Input {
    fn from(parameters: Map<String, Value>) -> Self {
        Self(parameters)
    }
}

pub(super) fn missing(name: &str) -> super::error::Error {
    Kind::MissingParameter.because(format!("the request must have a {name}"))
}
