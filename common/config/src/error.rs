//! Why a configuration was refused.

use std::fmt::Display;

/// One line that names the file and line or the variable, the key, and what to write instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    /// An error with this message, for rules that span several keys.
    pub fn new(message: impl Display) -> Self {
        Self(one_line(&message.to_string()))
    }
}

/// Escapes control characters, so that users' text cannot break a line or drive a terminal.
pub(crate) fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// Users' text in quotes, cut short if it is long.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The candidate the fewest edits away from `name`, and how many.
pub(crate) fn nearest<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<(usize, &'a str)> {
    // No real name is this long, and the distance costs the product of the lengths.
    let name: String = name.chars().take(128).collect();
    candidates.into_iter().map(|real| (strsim::osa_distance(&name, real), real)).min()
}
