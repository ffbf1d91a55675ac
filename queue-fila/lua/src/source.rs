//! From a script's text, as an editor saved it, to bytecode.

use std::thread;

use mlua::chunk::Compiler;

use crate::error::{ErrorKind, ScriptError, split_line};
use crate::limits::MAX_SOURCE_BYTES;

/// Luau's parser and compiler recurse up to 1000 levels, more than a caller's stack may hold.
const COMPILER_STACK_BYTES: usize = 32 << 20;

/// A script's text, with `\n` line ends and no byte order mark or shebang.
pub(crate) struct Source(String);

impl Source {
    pub(crate) fn new(text: &str) -> Result<Self, ScriptError> {
        let text = text.trim_start_matches('\u{feff}');
        let size = text.len() - text.matches("\r\n").count();
        if size > MAX_SOURCE_BYTES {
            let message = format!("the script is {size} bytes; the limit is {MAX_SOURCE_BYTES}");
            return Err(syntax(None, &message));
        }
        // Luau would take a NUL for the end of the script, and drop the rest in silence.
        if text.contains('\0') || text.starts_with("\x1bLua") {
            let message = "the script holds binary data, as bytecode and UTF-16 do: \
                           save its source as UTF-8";
            return Err(syntax(None, message));
        }
        let mut text = text.replace("\r\n", "\n").replace('\r', "\n");
        if text.starts_with("#!") {
            text.drain(..text.find('\n').unwrap_or(text.len()));
        }
        Ok(Self(text))
    }

    /// The text of a line, counted from 1.
    pub(crate) fn line(&self, number: usize) -> Option<&str> {
        self.0.lines().nth(number.checked_sub(1)?)
    }

    /// Compiles without optimisation. Optimised code caches closures, and with them the locals of
    /// the call that made them, and reaches built-ins by a path that checks no limit.
    pub(crate) fn compile(&self) -> Result<Vec<u8>, ScriptError> {
        // `--!optimize` counts only before the first statement, so put one ahead of it.
        let text = format!("do end {}", self.0);
        let compiled = thread::Builder::new()
            .name("fila-lua-compile".into())
            .stack_size(COMPILER_STACK_BYTES)
            .spawn(move || Compiler::new().set_optimization_level(0).compile(text))
            .map_err(ScriptError::vm)?
            .join()
            .map_err(|_| ScriptError::vm("the compiler panicked"))?;
        compiled.map_err(|error| match error {
            mlua::Error::SyntaxError { message, .. } => self.explain(&message),
            other => ScriptError::vm(other),
        })
    }

    fn explain(&self, report: &str) -> ScriptError {
        let Some((line, message)) = split_line(report) else {
            return syntax(None, report);
        };
        // A string that is closed by a typographic quote reads as one that never ends.
        let stray = if message.starts_with("Malformed string") {
            self.line(line).and_then(|text| text.chars().find(|c| matches!(c, '‘'..='‟')))
        } else {
            rejected_character(message)
        };
        let cause = stray.and_then(name_typography);
        syntax(Some(line), &format!("syntax error: {}", cause.as_deref().unwrap_or(message)))
    }
}

fn rejected_character(message: &str) -> Option<char> {
    let (_, rest) = message.split_once("Unicode character U+")?;
    let digits = rest.split(|c: char| !c.is_ascii_hexdigit()).next()?;
    char::from_u32(u32::from_str_radix(digits, 16).ok()?)
}

/// Names a character that word processors and web pages put into code.
fn name_typography(stray: char) -> Option<String> {
    let code = u32::from(stray);
    let (name, remedy) = match code {
        0xa0 | 0x2007 | 0x202f => ("a non-breaking space", "replace it with a plain space"),
        0x2018..=0x201f | 0xab | 0xbb => ("a typographic quote", "replace it with \" or '"),
        0x2010..=0x2015 | 0x2212 => ("a typographic dash", "replace it with - or --"),
        0x200b..=0x200f | 0x2060 | 0xfeff => ("an invisible character", "delete it"),
        _ => return None,
    };
    Some(format!("found {name} (U+{code:04X}); {remedy}"))
}

fn syntax(line: Option<usize>, message: &str) -> ScriptError {
    ScriptError::new(ErrorKind::Syntax, line, message)
}
