//! Why a script was refused or stopped, as one line that is safe to show.

use std::fmt;

use crate::limits::MAX_MESSAGE_BYTES;

/// A script's failure. It displays as one bounded line with no control characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptError {
    kind: ErrorKind,
    line: Option<usize>,
    message: String,
}

/// The ways in which a script fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The text is not a script, or does not define the hook.
    Syntax,
    /// The script raised an error.
    Runtime,
    /// The script ran past its time limit.
    Timeout,
    /// The script needed more than its memory limit.
    Memory,
    /// The hook returned something that it may not.
    BadResult,
}

impl ErrorKind {
    /// A fixed name, fit for a metric label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Syntax => "syntax",
            Self::Runtime => "runtime",
            Self::Timeout => "timeout",
            Self::Memory => "memory",
            Self::BadResult => "bad_result",
        }
    }
}

impl ScriptError {
    pub(crate) fn new(kind: ErrorKind, line: Option<usize>, message: &str) -> Self {
        Self { kind, line, message: one_line(message) }
    }

    pub(crate) fn bad_result(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::BadResult, None, message.as_ref())
    }

    /// A failure of the VM itself, outside the script.
    pub(crate) fn vm(error: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Runtime, None, &format!("the Lua VM failed: {error}"))
    }

    /// The way in which the script failed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The line of the script at fault, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl fmt::Display for ScriptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for ScriptError {}

/// Splits Luau's `12: message` into the line and the message.
pub(crate) fn split_line(text: &str) -> Option<(usize, &str)> {
    let (line, message) = text.split_once(": ")?;
    Some((line.parse().ok()?, message))
}

fn one_line(text: &str) -> String {
    let mut line = String::new();
    for c in text.chars() {
        if line.len() >= MAX_MESSAGE_BYTES {
            line.push_str("...");
            break;
        }
        // Unicode's line separators and direction overrides upset a log as control characters do.
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}
