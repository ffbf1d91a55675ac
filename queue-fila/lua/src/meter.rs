//! Holds one call of a script to its time and memory limits.
//!
//! Luau interrupts a script at each call, return, loop iteration and pattern step. The meter
//! checks the clock there and at the interrupts that [`steps`] adds, and collects garbage only at
//! Luau's own.

use std::sync::Arc;
use std::time::Duration;

use mlua::{Lua, VmState};
use parking_lot::Mutex;

use crate::clock::Deadline;
use crate::error::ErrorKind;
use crate::steps;

/// The least growth between two collections in a call that is far from its limit.
const COLLECTION_STEP_BYTES: usize = 1 << 20;

/// The meter of one VM, shared with that VM's callbacks.
#[derive(Clone, Default)]
pub(crate) struct Meter(Arc<Mutex<Option<Call>>>);

struct Call {
    deadline: Deadline,
    ceiling: usize,
    collect_above: usize,
    exceeded: Option<ErrorKind>,
}

impl Meter {
    pub(crate) fn install(lua: &Lua) -> mlua::Result<Self> {
        let meter = Self::default();
        let shared = meter.clone();
        lua.set_interrupt(move |lua| shared.check(lua).map(|()| VmState::Continue));
        lua.gc_stop();
        steps::install(lua).map(|()| meter)
    }

    /// Starts a call that may take `timeout`, and grow the VM from `floor` to `ceiling` bytes.
    pub(crate) fn start(
        &self,
        lua: &Lua,
        timeout: Duration,
        floor: usize,
        ceiling: usize,
    ) -> mlua::Result<()> {
        *self.0.lock() = Some(Call {
            deadline: Deadline::after(timeout),
            ceiling,
            collect_above: next_collection(floor, ceiling),
            exceeded: None,
        });
        lua.set_memory_limit(ceiling).map(drop)
    }

    /// Ends the call, and returns the limit that it exceeded.
    pub(crate) fn finish(&self, lua: &Lua) -> mlua::Result<Option<ErrorKind>> {
        lua.set_memory_limit(0)?;
        Ok(self.0.lock().take().and_then(|call| call.exceeded))
    }

    /// Stops the call at its next interrupt, because an allocation was refused.
    pub(crate) fn out_of_memory(&self) {
        if let Some(call) = &mut *self.0.lock() {
            call.exceeded.get_or_insert(ErrorKind::Memory);
        }
    }

    /// Once a limit is exceeded this fails every time, so `pcall` cannot keep a script alive.
    fn check(&self, lua: &Lua) -> mlua::Result<()> {
        let may_collect = !steps::made_this_interrupt();
        let Some(call) = &mut *self.0.lock() else { return Ok(()) };
        if call.exceeded.is_none() && call.deadline.has_passed() {
            call.exceeded = Some(ErrorKind::Timeout);
        }
        if call.exceeded.is_some() {
            return Err(mlua::Error::runtime("the script exceeded a limit"));
        }
        if may_collect && lua.used_memory() > call.collect_above {
            call.collect_above = next_collection(collect(lua)?, call.ceiling);
        }
        Ok(())
    }
}

/// Frees all garbage, and returns the bytes still in use.
pub(crate) fn collect(lua: &Lua) -> mlua::Result<usize> {
    let collected = lua.gc_collect();
    // A collection turns the automatic collector back on.
    lua.gc_stop();
    collected.map(|()| lua.used_memory())
}

/// Luau does not collect when an allocation fails, so collect while half the room is left.
fn next_collection(used: usize, ceiling: usize) -> usize {
    used + (ceiling.saturating_sub(used) / 2).min(used.max(COLLECTION_STEP_BYTES))
}
