//! Durations and sizes, which always carry a unit.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;

use crate::{Json, Value};

/// Far beyond use, and short enough to add to any clock without overflow.
const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 86_400);

/// Reads a duration such as `30s`, `"30 s"`, `1.5h` or `1m30s`. Fits clap's `value_parser`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    if is_bare_number(&text) {
        return Err(format!("a duration needs a unit, such as \"{text}s\" or \"{text}ms\""));
    }
    match humantime::parse_duration(&text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => {
            Err("must be at most 100 years, in whole nanoseconds".into())
        }
        Err(_) => Err("expected a duration such as \"10ms\", \"30s\" or \"5m\"".into()),
    }
}

/// Reads a size such as `8MB` (10^6) or `8 MiB` (2^20), in any case, as bytes. Fits clap's
/// `value_parser`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    if is_bare_number(text) {
        return Err(format!("a size needs a unit, such as \"{text}B\" or \"{text}MB\""));
    }
    match text.replace('_', "").parse() {
        // The parser saturates.
        Ok(ByteSize(u64::MAX)) => Err("is too large".into()),
        Ok(ByteSize(bytes)) => Ok(bytes),
        Err(_) => Err("expected a size such as \"512KB\", \"8MB\" or \"1GiB\"".into()),
    }
}

fn is_bare_number(text: &str) -> bool {
    (1..=24).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_digit() || b"._".contains(&b))
}

impl Value for Duration {
    fn kind() -> String {
        "duration".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        parse_duration(text)
    }

    fn show(&self) -> Json {
        humantime::format_duration(*self).to_string().into()
    }

    fn magnitude(&self) -> Option<u128> {
        Some(self.as_nanos())
    }
}

/// A number of bytes that is written with a unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub u64);

impl Size {
    /// The bytes, or as many as this machine can count.
    pub fn as_usize(self) -> usize {
        self.0.try_into().unwrap_or(usize::MAX)
    }
}

/// Exact, in the largest unit that divides it.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use bytesize::{GB, GIB, KB, KIB, MB, MIB};
        let (factor, unit) =
            [(GIB, "GiB"), (GB, "GB"), (MIB, "MiB"), (MB, "MB"), (KIB, "KiB"), (KB, "KB")]
                .into_iter()
                .find(|&(factor, _)| self.0 > 0 && self.0.is_multiple_of(factor))
                .unwrap_or((1, "B"));
        write!(f, "{}{unit}", self.0 / factor)
    }
}

impl Value for Size {
    fn kind() -> String {
        "size".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        parse_size(text).map(Self)
    }

    fn show(&self) -> Json {
        self.to_string().into()
    }

    fn magnitude(&self) -> Option<u128> {
        Some(self.0.into())
    }
}
