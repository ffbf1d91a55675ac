//! Strings, paths, secrets and choices.

use std::fmt;
use std::path::PathBuf;

use crate::error::nearest;
use crate::{Json, Value};

const HIDDEN: &str = "<hidden>";

fn printable(text: &str) -> Result<&str, String> {
    if text.is_empty() {
        Err("must not be empty".into())
    } else if text.contains(char::is_control) {
        Err("holds a control character; a backslash needs single quotes".into())
    } else {
        Ok(text)
    }
}

/// Not empty: a key that may be empty is an `Option`.
impl Value for String {
    const VERBATIM: bool = true;

    fn kind() -> String {
        "string".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        printable(text).map(Into::into)
    }

    fn show(&self) -> Json {
        self.as_str().into()
    }
}

impl Value for PathBuf {
    const VERBATIM: bool = true;

    fn kind() -> String {
        "path".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        match printable(text)?.strip_prefix("~/") {
            Some(rest) => std::env::home_dir()
                .map(|home| home.join(rest))
                .ok_or_else(|| "there is no home directory for ~ to stand for".into()),
            None => Ok(text.into()),
        }
    }

    fn show(&self) -> Json {
        self.to_string_lossy().into()
    }
}

/// Text that stays out of `Debug`, errors and `--print-config`.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// Wraps `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

impl Value for Secret {
    const SECRET: bool = true;
    const VERBATIM: bool = true;

    fn kind() -> String {
        "secret".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        printable(text).map(Self::new)
    }

    fn show(&self) -> Json {
        HIDDEN.into()
    }
}

/// Finds `text` among named choices, whatever its case and its `-`, `_` or spaces.
pub fn parse_choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let fold = |name: &str| name.trim().replace(['-', '_', ' '], "").to_lowercase();
    if let Some(&(_, choice)) = choices.iter().find(|(name, _)| fold(name) == fold(text)) {
        return Ok(choice);
    }
    let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
    let expected = format!("expected one of {}", names.join(", "));
    Err(match nearest(&text.to_lowercase(), names) {
        Some((edits, name)) if edits * 2 < name.len() => {
            format!("{expected}; did you mean {name}?")
        }
        _ => expected,
    })
}
