//! What a process left behind.

use std::process::ExitStatus;

/// A process that has exited.
#[derive(Debug)]
pub struct Finished {
    /// How it exited.
    pub status: ExitStatus,
    /// All of its stdout.
    pub stdout: Vec<u8>,
    /// All of its stderr.
    pub stderr: String,
}

impl Finished {
    /// Asserts that it exited with 0, and gives its stdout.
    #[track_caller]
    pub fn success(&self) -> String {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        String::from_utf8_lossy(&self.stdout).into()
    }

    /// Asserts that it exited with an error code, not by a panic or signal, and gives its stderr.
    #[track_caller]
    pub fn failure(&self) -> String {
        const PANICKED: i32 = 101;
        let failed = !matches!(self.status.code(), None | Some(0 | PANICKED));
        assert!(failed, "{}: {}", self.status, self.stderr);
        self.stderr.clone()
    }
}
