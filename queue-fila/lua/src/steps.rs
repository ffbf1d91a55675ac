//! Interrupts in straight code, where Luau has none of its own.
//!
//! An operator can take a millisecond, when it converts a very long string to a number, and a
//! script can have thousands in a row. So the VM runs in single steps, which mlua has no safe
//! interface to, and every few steps are an interrupt.
#![expect(unsafe_code)]

use std::cell::Cell;

use mlua::{Lua, ffi};

const STEPS_PER_INTERRUPT: u8 = 16;

thread_local! {
    static STEPS: Cell<u8> = const { Cell::new(0) };
    static BETWEEN_STEPS: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn install(lua: &Lua) -> mlua::Result<()> {
    // SAFETY: the state is live and locked, and neither call touches its stack or can fail.
    unsafe {
        lua.exec_raw((), |state| {
            (*ffi::lua_callbacks(state)).debugstep = Some(step);
            ffi::lua_singlestep(state, 1);
        })
    }
}

/// Whether the interrupt that is running came from here. Each interrupt must ask, once, and if so
/// must not collect garbage: a step hides the frame's true height, so the stack could shrink too far.
pub(crate) fn made_this_interrupt() -> bool {
    BETWEEN_STEPS.take()
}

unsafe extern "C-unwind" fn step(state: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    STEPS.set((STEPS.get() + 1) % STEPS_PER_INTERRUPT);
    if STEPS.get() > 0 {
        return;
    }
    // SAFETY: Luau calls this with a running state whose position it has saved, as it does for an
    // interrupt, and allows it to raise an error. This frame has nothing to drop if it does.
    unsafe {
        if let Some(interrupt) = (*ffi::lua_callbacks(state)).interrupt {
            BETWEEN_STEPS.set(true);
            interrupt(state, -1);
        }
    }
}
