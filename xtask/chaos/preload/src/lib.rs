//! Stands in for libc's `fdatasync` and `clock_gettime`.
//!
//! The file that `CHAOS_OFFSETS` names holds two little-endian `i64`: the milliseconds that each
//! sync is to take longer, and the seconds that the wall clock is to be ahead.

#![allow(unsafe_code, reason = "it replaces functions of libc")]

use std::{fs::File, os::unix::fs::FileExt, sync::OnceLock, thread, time::Duration};

use libc::{c_int, clockid_t, timespec};

static OFFSETS: OnceLock<File> = OnceLock::new();

/// The loader calls this before `main`. The allocator reads the clock, so a hook cannot open it.
#[used]
#[unsafe(link_section = ".init_array")]
static OPEN: extern "C" fn() = {
    extern "C" fn open() {
        let path = std::env::var_os("CHAOS_OFFSETS").expect("CHAOS_OFFSETS is set");
        OFFSETS.get_or_init(|| File::open(path).expect("CHAOS_OFFSETS names a file"));
    }
    open
};

fn offset(place: u64) -> i64 {
    let mut bytes = [0; 8];
    _ = OFFSETS.get().map(|file| file.read_at(&mut bytes, 8 * place));
    i64::from_le_bytes(bytes)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: c_int) -> c_int {
    thread::sleep(Duration::from_millis(offset(0) as u64));
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_fdatasync, file) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    // SAFETY: the caller gives a `timespec` that may be written, as libc requires.
    unsafe {
        let result = libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int;
        if result == 0 && clock == libc::CLOCK_REALTIME {
            (*time).tv_sec += offset(1);
        }
        result
    }
}
