//! One script in its own VM: calls it within its limits, and wipes what the call left behind.

use std::sync::Arc;

use felix_fila_wire::headers::Headers;
use mlua::chunk::ChunkMode;
use mlua::{Function, IntoLuaMulti, Lua, Table, Value};

use crate::error::{ErrorKind, ScriptError, split_line};
use crate::library::{self, Store};
use crate::limits::Limits;
use crate::meter::{Meter, collect};
use crate::raised::Raised;
use crate::returned::describe;
use crate::source::Source;

/// The name under which the script appears in Luau's messages.
const CHUNK: &str = "=script";

/// The most garbage that calls leave before it is collected.
const MAX_GARBAGE_BYTES: usize = 256 * 1024;

/// How far below the top of the stack to look for the script's own line.
const MAX_LIBRARY_FRAMES: usize = 16;

pub(crate) struct Sandbox {
    hook: &'static str,
    entry: Function,
    xpcall: Function,
    locate: Function,
    globals: Table,
    meter: Meter,
    limits: Limits,
    source: Source,
    /// The VM's size after the last collection between calls.
    baseline: usize,
    /// Whether a call has run since that collection.
    has_garbage: bool,
    lua: Lua,
}

/// The line at which the running call failed, kept in the VM's application data.
struct FaultLine(usize);

impl Sandbox {
    /// Compiles `text`, runs its top level, and checks that it defines the function `hook`.
    pub(crate) fn new(
        hook: &'static str,
        text: &str,
        limits: Limits,
        store: Arc<dyn Store>,
    ) -> Result<Self, ScriptError> {
        let source = Source::new(text)?;
        let bytecode = source.compile()?;
        let (mut sandbox, define) =
            Self::load(hook, source, &bytecode, limits, store).map_err(ScriptError::vm)?;
        let message = match sandbox.enter(Some(&define), |_| Ok(hook))? {
            Value::Function(_) => return Ok(sandbox),
            Value::Nil => format!(
                "the script defines no {hook}: write `function {hook}(msg)`, without `local`"
            ),
            other => format!("{hook} must be a function, not {}", describe(&other)),
        };
        Err(ScriptError::new(ErrorKind::Syntax, None, &message))
    }

    fn load(
        hook: &'static str,
        source: Source,
        bytecode: &[u8],
        limits: Limits,
        store: Arc<dyn Store>,
    ) -> mlua::Result<(Self, Function)> {
        let lua = library::new_vm()?;
        let meter = Meter::install(&lua)?;
        let globals = library::globals(&lua, &meter, store)?;
        let script = lua.load(bytecode).set_name(CHUNK).set_mode(ChunkMode::Binary);
        let top_level = script.set_environment(globals.clone()).into_function()?;
        let entries = lua.load(include_str!("entry.luau")).set_name(library::CHUNK);
        let entries: Table = entries.call((top_level, &globals))?;
        let sandbox = Self {
            hook,
            entry: entries.get(hook)?,
            xpcall: lua.globals().get("xpcall")?,
            locate: lua.create_function(locate)?,
            globals,
            meter,
            limits,
            source,
            baseline: collect(&lua)?,
            has_garbage: false,
            lua,
        };
        Ok((sandbox, entries.get("define")?))
    }

    /// Calls the hook. `input` makes the arguments of its function in `entry.luau`, and the memory
    /// that they take is not charged to the script.
    pub(crate) fn call<A: IntoLuaMulti>(
        &mut self,
        input: impl Fn(&Lua) -> mlua::Result<A>,
    ) -> Result<Value, ScriptError> {
        let garbage = self.lua.used_memory().saturating_sub(self.baseline);
        if garbage > MAX_GARBAGE_BYTES.min(self.limits.memory / 4) {
            self.collect()?;
        }
        let had_garbage = self.has_garbage;
        match self.enter(None, &input) {
            // The garbage of earlier calls may be to blame. A script has no effect but its
            // result, so it can be given a second chance in a clean heap.
            Err(error) if error.kind() == ErrorKind::Memory && had_garbage => {
                self.enter(None, &input)
            }
            outcome => outcome,
        }
    }

    fn enter<A: IntoLuaMulti>(
        &mut self,
        entry: Option<&Function>,
        input: impl Fn(&Lua) -> mlua::Result<A>,
    ) -> Result<Value, ScriptError> {
        self.has_garbage = true;
        let outcome = self.metered(entry.unwrap_or(&self.entry), input).map_err(ScriptError::vm)?;
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Memory) {
            self.collect()?;
        }
        outcome
    }

    /// The outer error is the VM's, the inner one the script's.
    fn metered<A: IntoLuaMulti>(
        &self,
        entry: &Function,
        input: impl Fn(&Lua) -> mlua::Result<A>,
    ) -> mlua::Result<Result<Value, ScriptError>> {
        let before = self.lua.used_memory();
        let input = input(&self.lua)?;
        let floor = self.baseline + self.lua.used_memory().saturating_sub(before);
        let ceiling = floor.saturating_add(self.limits.memory);

        self.meter.start(&self.lua, self.limits.timeout, floor, ceiling)?;
        let outcome = self.xpcall.call::<(bool, Value, Value)>((entry, &self.locate, input));
        let exceeded = self.meter.finish(&self.lua)?;
        self.globals.clear()?;

        Ok(match outcome {
            Ok((true, result, Value::Nil)) => Ok(result),
            Ok((true, ..)) => Err(ScriptError::bad_result(format!(
                "{} returned more than one value; to fail, call error()",
                self.hook
            ))),
            Ok((false, raised, _)) => Err(self.explain(exceeded, Raised::from(&raised))),
            Err(error) => Err(self.explain(exceeded, Raised::from(&error))),
        })
    }

    fn collect(&mut self) -> Result<(), ScriptError> {
        self.baseline = collect(&self.lua).map_err(ScriptError::vm)?;
        self.has_garbage = false;
        Ok(())
    }

    fn explain(&self, exceeded: Option<ErrorKind>, raised: Raised) -> ScriptError {
        let line = self.lua.remove_app_data().map(|FaultLine(line)| line);
        let Limits { timeout, memory } = self.limits;
        match (exceeded, raised) {
            (Some(ErrorKind::Timeout), _) => {
                let message = format!("the script ran past its time limit of {timeout:?}");
                ScriptError::new(ErrorKind::Timeout, line, &message)
            }
            (Some(_), _) | (None, Raised::OutOfMemory) => {
                let message = format!("the script went over its memory limit of {memory} bytes");
                ScriptError::new(ErrorKind::Memory, line, &message)
            }
            (None, Raised::Text(text)) => self.runtime_error(line, &text),
        }
    }

    fn runtime_error(&self, line: Option<usize>, text: &str) -> ScriptError {
        let placed_in =
            |chunk: &str| split_line(text.strip_prefix(&chunk[1..])?.strip_prefix(':')?);
        let (line, text) = match (placed_in(CHUNK), placed_in(library::CHUNK)) {
            (Some((line, text)), _) => (Some(line), text),
            (_, Some((_, text))) => (line, text),
            _ => (line, text),
        };
        let used_nil = ["attempt to index nil", "attempt to call a nil"];
        let withheld = line
            .filter(|_| used_nil.iter().any(|start| text.starts_with(start)))
            .and_then(|line| library::withheld_name(self.source.line(line)?));
        let message = match withheld {
            Some(name) => format!("{text} (`{name}` is not available to scripts)"),
            None => text.to_owned(),
        };
        ScriptError::new(ErrorKind::Runtime, line, &message)
    }
}

/// The handler for errors that end a call: notes the script's line while the stack still stands.
fn locate(lua: &Lua, raised: Value) -> mlua::Result<Value> {
    let line = (0..MAX_LIBRARY_FRAMES).find_map(|level| {
        lua.inspect_stack(level, |frame| {
            frame.current_line().filter(|_| frame.source().source.as_deref() == Some(CHUNK))
        })?
    });
    if let Some(line) = line {
        lua.set_app_data(FaultLine(line));
    }
    Ok(raised)
}

/// The headers as a plain table of the call's own. The last of a repeated name wins.
pub(crate) fn headers_table(lua: &Lua, headers: &Headers) -> mlua::Result<Table> {
    // Collected first, so that the table is made at its full size.
    lua.create_table_from(headers.iter().collect::<Vec<_>>())
}
