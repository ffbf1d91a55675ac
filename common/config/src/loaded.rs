//! A loaded configuration, with where each value came from.

use std::fmt::{Display, Write};

use crate::error::one_line;
use crate::{Error, Json, Key, Settings};

/// What [`Loader::load`](crate::Loader::load) found.
#[derive(Debug, Clone)]
pub struct Loaded<T> {
    /// The settings.
    pub config: T,
    /// What a server should log at start.
    pub warnings: Vec<String>,
    pub(crate) keys: Vec<Key>,
    pub(crate) sources: Vec<String>,
}

impl<T: Settings> Loaded<T> {
    /// Where `key` got its value: `default`, `file PATH:LINE` or `env VARIABLE`.
    ///
    /// # Panics
    ///
    /// If no such key is declared.
    pub fn source(&self, key: &str) -> &str {
        let index = self.keys.iter().position(|declared| declared.name == key);
        &self.sources[index.unwrap_or_else(|| panic!("no key is called {key}"))]
    }

    /// Whether the file or the environment gave `key` its value.
    pub fn is_set(&self, key: &str) -> bool {
        self.source(key) != crate::layer::DEFAULT
    }

    /// An error about `key` that says where it was set, for rules that span several keys.
    pub fn error(&self, key: &str, why: impl Display) -> Error {
        match self.source(key).split_once(' ') {
            Some((_, place)) => Error::new(format!("{place}: {key}: {why}")),
            None => Error::new(format!("{key}: {why}")),
        }
    }

    /// One line for each key, with its value and source. Secrets are hidden.
    pub fn to_text(&self) -> String {
        let rows: Vec<_> =
            self.rows().map(|(key, value, source)| (format!("{key} = {value}"), source)).collect();
        let width = rows.iter().map(|(setting, _)| setting.len()).max().unwrap_or(0).min(56);
        rows.iter().fold(String::new(), |mut text, (setting, source)| {
            let _ = writeln!(text, "{}", one_line(&format!("{setting:width$}  # {source}")));
            text
        })
    }

    /// `{"key": {"value": …, "source": …}}`. Secrets are hidden.
    pub fn to_json(&self) -> Json {
        self.rows()
            .map(|(key, value, source)| {
                (key, serde_json::json!({ "value": value, "source": source }))
            })
            .collect()
    }

    fn rows(&self) -> impl Iterator<Item = (&str, Json, &str)> {
        (self.keys.iter().zip(self.config.fields()).zip(&self.sources))
            .map(|((key, field), source)| (key.name(), field.shown(), source.as_str()))
    }
}
