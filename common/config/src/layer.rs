//! One source of values, as a figment provider that remembers where each value stood.

use std::collections::BTreeMap;

use figment::value::{Dict, Map};
use figment::{Metadata, Profile, Provider};

use crate::error::{one_line, quoted};
use crate::{Error, Key};

pub(crate) const DEFAULT: &str = "default";

/// Checked text by key. Every layer is checked whole, so a wrong value is refused even where
/// another layer overrides it.
pub(crate) struct Layer {
    name: &'static str,
    values: Dict,
    places: BTreeMap<String, String>,
    pub(crate) warnings: Vec<String>,
}

impl Layer {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, values: Dict::new(), places: BTreeMap::new(), warnings: Vec::new() }
    }

    /// Records that `place`, a variable or a file and line, gives `text` to `key`.
    pub(crate) fn set(&mut self, key: &Key, text: &str, place: String) -> Result<(), Error> {
        let text = if key.secret { text.trim() } else { unquote(text.trim()) };
        let checked = if text.contains(char::REPLACEMENT_CHARACTER) {
            Err("holds bytes that are not UTF-8".into())
        } else {
            key.check(text)
        };
        if let Err(why) = checked {
            let value = if key.secret { String::new() } else { format!(" = {}", quoted(text)) };
            return Err(Error::new(format!("{place}: {}{value}: {why}", key.name)));
        }
        self.values.insert(slot(key), text.into());
        self.places.insert(slot(key), place);
        Ok(())
    }

    /// Records a null or an empty variable: it clears a key that may be empty, and leaves any
    /// other key to the layers below, with a warning.
    pub(crate) fn set_blank(&mut self, key: &Key, place: String) -> Result<(), Error> {
        if key.check("").is_ok() {
            return self.set(key, "", place);
        }
        self.warn(&format!("{place}: {} has no value there, which is ignored", key.name));
        Ok(())
    }

    pub(crate) fn warn(&mut self, warning: &str) {
        self.warnings.push(one_line(warning));
    }
}

/// The key's name in figment, which would read a dot as nesting.
pub(crate) fn slot(key: &Key) -> String {
    key.name.replace('.', "/")
}

/// Drops quotes that reached the value: an env file's, or a word processor's curly ones.
fn unquote(text: &str) -> &str {
    [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')]
        .into_iter()
        .find_map(|(open, close)| text.strip_prefix(open)?.strip_suffix(close))
        .filter(|inner| !inner.contains(['"', '\'']))
        .map_or(text, str::trim)
}

impl Provider for Layer {
    fn metadata(&self) -> Metadata {
        let (name, places) = (self.name, self.places.clone());
        Metadata::named(name).interpolater(move |_, path| match places.get(&path.concat()) {
            Some(place) => format!("{name} {place}"),
            None => name.into(),
        })
    }

    fn data(&self) -> figment::Result<Map<Profile, Dict>> {
        Ok(Profile::Default.collect(self.values.clone()))
    }
}
