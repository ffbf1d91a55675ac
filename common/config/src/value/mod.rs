//! The types a key can have.

mod address;
mod number;
mod text;
mod units;

pub use address::HostPort;
pub use text::{Secret, parse_choice};
pub use units::{Size, parse_duration, parse_size};

use crate::Json;

const QUOTES: [char; 2] = ['"', '\''];

/// A type that a key can have.
///
/// Whatever its source, a value arrives as trimmed text. A list in a file arrives as `a,b` and a
/// table as `k=a,l=b`, which is also how a variable spells them.
pub trait Value: Sized {
    /// Whether errors must not repeat the text.
    const SECRET: bool = false;
    /// Whether a file may give a list or a table.
    const LIST: bool = false;
    /// Whether the text itself is the value, so that it must be kept as written or refused.
    const VERBATIM: bool = false;

    /// The type's name in the reference.
    fn kind() -> String;

    /// Reads `text`. An error says what was expected; the caller adds the place, key and text.
    fn parse(text: &str) -> Result<Self, String>;

    /// The value as `--print-config` shows it.
    fn show(&self) -> Json;

    /// The number that `min` and `max` bound.
    fn magnitude(&self) -> Option<u128> {
        None
    }
}

/// Empty text, or null in YAML, is `None`.
impl<T: Value> Value for Option<T> {
    const SECRET: bool = T::SECRET;
    const LIST: bool = T::LIST;
    const VERBATIM: bool = T::VERBATIM;

    fn kind() -> String {
        T::kind()
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() { Ok(None) } else { T::parse(text).map(Some) }
    }

    fn show(&self) -> Json {
        self.as_ref().map_or(Json::Null, T::show)
    }

    fn magnitude(&self) -> Option<u128> {
        self.as_ref().and_then(T::magnitude)
    }
}

impl<T: Value> Value for Vec<T> {
    const SECRET: bool = T::SECRET;
    const LIST: bool = true;

    fn kind() -> String {
        format!("list of {}", T::kind())
    }

    fn parse(text: &str) -> Result<Self, String> {
        // A variable may be typed as a file spells it. An IPv6 address has brackets but no quotes.
        let bracketed =
            text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).map(str::trim);
        let bracketed = bracketed.filter(|inner| inner.is_empty() || inner.starts_with(QUOTES));
        let items = bracketed.unwrap_or(text).split(',').map(str::trim);
        let items =
            items.map(|item| if bracketed.is_some() { item.trim_matches(QUOTES) } else { item });
        items.filter(|item| !item.is_empty()).map(T::parse).collect()
    }

    fn show(&self) -> Json {
        self.iter().map(T::show).collect()
    }
}

impl Value for bool {
    fn kind() -> String {
        "boolean".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "true" | "yes" | "y" | "on" | "1" => Ok(true),
            "false" | "no" | "n" | "off" | "0" => Ok(false),
            _ => Err("expected true or false".into()),
        }
    }

    fn show(&self) -> Json {
        (*self).into()
    }
}
