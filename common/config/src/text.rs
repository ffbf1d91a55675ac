//! Turns a file as an editor saved it into plain text with the same line numbers.

use std::fmt;

/// Decodes UTF-8, or UTF-16 after its byte-order mark, and makes every line end `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String, NotText> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    if text.contains('\0') {
        return Err(NotText(Cause::Nul));
    }
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        return Err(NotText(Cause::Malformed { encoding: encoding.name(), line, lossy: text }));
    }
    Ok(text)
}

/// Why a file is not text. The message is written to follow the file's name, and quotes none of it.
#[derive(Clone, PartialEq, Eq)]
pub struct NotText(Cause);

#[derive(Clone, PartialEq, Eq)]
enum Cause {
    Nul,
    Malformed { encoding: &'static str, line: usize, lossy: String },
}

impl NotText {
    /// The text with U+FFFD for each malformed byte, for a format that has comments. The caller
    /// must refuse that character anywhere else. A file in another encoding is still an error.
    pub fn into_lossy(self) -> Result<String, Self> {
        match self.0 {
            Cause::Malformed { lossy, .. } => Ok(lossy),
            Cause::Nul => Err(self),
        }
    }
}

impl fmt::Display for NotText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Nul => f.write_str(
                "holds NUL bytes, as binary data, UTF-32 and UTF-16 without a byte-order mark do",
            )?,
            Cause::Malformed { encoding, line, .. } => {
                write!(f, "has bytes on line {line} that are not {encoding}")?;
            }
        }
        f.write_str("; save it as UTF-8")
    }
}

/// Without the text, which may be a secret.
impl fmt::Debug for NotText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for NotText {}
