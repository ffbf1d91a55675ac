//! A loaded configuration, with where each value came from.

use std::fmt::{Display, Write};

use crate::error::one_line;
use crate::layer::DEFAULT;
use crate::{Env, Error, Json, Key, Settings, Value, variable_name};

/// What [`Loader::load`](crate::Loader::load) found.
#[derive(Debug, Clone)]
pub struct Loaded<T> {
    /// The settings.
    pub config: T,
    /// What a server should log at start.
    pub warnings: Vec<String>,
    pub(crate) keys: Vec<Key>,
    pub(crate) sources: Vec<String>,
    /// Further rows to show: a name, a value and its source.
    pub(crate) others: Vec<(String, Json, String)>,
}

impl<T: Settings> Loaded<T> {
    /// Where `key` got its value: `default`, `file PATH:LINE` or `env VARIABLE`.
    ///
    /// # Panics
    ///
    /// If no such key is declared.
    pub fn source(&self, key: &str) -> &str {
        &self.sources[self.index(key)]
    }

    /// Whether the file or the environment gave `key` its value.
    pub fn is_set(&self, key: &str) -> bool {
        !self.source(key).starts_with(DEFAULT)
    }

    /// Lowers the default of `key` to `most`, which is of its type, to fit the memory that there is.
    pub fn fit(&mut self, key: &str, most: impl Value + Display) {
        let is_over = self.config.fields()[self.index(key)].measured() > most.magnitude();
        if is_over && !self.is_set(key) {
            let source = format!("{DEFAULT}, lowered for the memory limit");
            self.assign(key, &most.to_string(), source).expect("the key is of that type");
        }
    }

    /// Gives `key` the value of `variable`, if nothing else has set it. This is for the standard
    /// variables of other tools, so what `translate` refuses is only warned of.
    pub fn fall_back(
        &mut self,
        key: &str,
        (env, variable): (&Env, &str),
        translate: impl FnOnce(&str) -> Result<String, String>,
    ) {
        let Some(text) = env.get(variable).filter(|_| !self.is_set(key)) else { return };
        let taken = translate(text.to_string_lossy().trim()).and_then(|text| {
            self.keys[self.index(key)].check(&text)?;
            self.assign(key, &text, format!("env {variable}"))
        });
        self.warnings
            .extend(taken.err().map(|why| one_line(&format!("{variable} is ignored: {why}"))));
    }

    fn assign(&mut self, key: &str, text: &str, source: String) -> Result<(), String> {
        let index = self.index(key);
        self.config.fields_mut()[index].assign(text)?;
        self.sources[index] = source;
        Ok(())
    }

    fn index(&self, key: &str) -> usize {
        let index = self.keys.iter().position(|declared| declared.name == key);
        index.unwrap_or_else(|| panic!("no key is called {key}"))
    }

    /// An error about `key` that says where it was set, for rules that span several keys.
    pub fn error(&self, key: &str, why: impl Display) -> Error {
        match self.source(key).split_once(' ').filter(|_| self.is_set(key)) {
            Some((_, place)) => Error::new(format!("{place}: {key}: {why}")),
            None => Error::new(format!("{key}: {why}")),
        }
    }

    /// Has it also show `other` settings, which only the variables that start with `prefix` give.
    #[must_use]
    pub fn showing<U: Settings>(mut self, other: &Loaded<U>, prefix: &str) -> Self {
        let row =
            |(key, value, source): (_, _, &str)| (variable_name(prefix, key), value, source.into());
        self.others.extend(other.rows().map(row));
        self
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
            .chain(
                self.others.iter().map(|(name, value, source)| (&**name, value.clone(), &**source)),
            )
    }
}
