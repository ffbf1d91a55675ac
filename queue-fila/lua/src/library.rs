//! The globals that a script sees. `library.luau` picks and guards them; this is its Rust half.

use std::sync::Arc;

use mlua::{Either, Lua, StdLib, Table, Value};

use crate::limits::MAX_SEARCH_STEPS;
use crate::meter::Meter;
use crate::raised::Raised;
use crate::returned::describe;

/// The runtime store, as `fila.get` reads it.
pub trait Store: Send + Sync {
    /// The current value of `key`. Every `fila.get` asks: a hook caches nothing.
    fn get(&self, key: &str) -> Option<String>;
}

/// The name under which this crate's own Lua code appears in Luau's messages.
pub(crate) const CHUNK: &str = "=library";

/// Names from Lua and Luau that scripts do not get.
const WITHHELD: &str = "_G bit32 buffer collectgarbage coroutine debug dofile gcinfo getfenv io \
    load loadfile loadstring newproxy os package print require setfenv vector \
    string.dump table.foreach table.foreachi table.move";

pub(crate) fn new_vm() -> mlua::Result<Lua> {
    let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8;
    Lua::new_with(libraries, mlua::LuaOptions::new())
}

/// Makes the table for a script's globals. It is empty, and reads fall through to the frozen
/// library, so clearing it undoes all that a script can change.
pub(crate) fn globals(lua: &Lua, meter: &Meter, store: Arc<dyn Store>) -> mlua::Result<Table> {
    let get = lua.create_function(move |_, key: Either<String, Value>| match key {
        Either::Left(key) => Ok(store.get(&key)),
        // The store's keys are UTF-8, and this one is not.
        Either::Right(Value::String(_)) => Ok(None),
        Either::Right(other) => Err(mlua::Error::runtime(format!(
            "fila.get takes a string key, not {}",
            describe(&other)
        ))),
    })?;
    let meter = meter.clone();
    let caught = lua.create_function(move |lua, error: Value| match Raised::from(&error) {
        Raised::OutOfMemory => {
            meter.out_of_memory();
            Ok(Value::Nil)
        }
        Raised::Text(text) if error.is_error() => lua.create_string(text).map(Value::String),
        Raised::Text(_) => Ok(error),
    })?;
    let fresh_seed = lua.create_function(|_, ()| Ok(fastrand::i32(..)))?;
    let library = lua.load(include_str!("library.luau")).set_name(CHUNK);
    library.call((get, caught, fresh_seed, MAX_SEARCH_STEPS))
}

/// The first withheld name that a line of a script uses.
pub(crate) fn withheld_name(line: &str) -> Option<&'static str> {
    line.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '.').find_map(|path| {
        let root = path.split('.').next();
        WITHHELD.split(' ').find(|name| *name == path || Some(*name) == root)
    })
}
