//! The memory and the file descriptors that a host allows a server, and TCP connections within both.

#![warn(missing_docs)]

pub mod descriptors;
pub mod memory;
pub mod tcp;

/// Sets the process up as a server's. Call it before any listener is made.
pub fn prepare() {
    descriptors::raise_limit();
    // With huge pages one live allocation keeps 2 MiB resident, so memory does not return after a
    // burst, and buffers that are hardly touched cost their full size. Failing only costs memory.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}
