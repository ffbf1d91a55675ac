//! A command line to run.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::Path;

use crate::{Finished, Process};

/// A program to run with none of the caller's variables but `PATH`.
#[derive(Debug)]
#[must_use]
pub struct Command {
    inner: std::process::Command,
    stdin: Option<Vec<u8>>,
}

impl Command {
    /// Runs `program`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut inner = std::process::Command::new(program);
        inner.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        Self { inner, stdin: None }
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.inner.args(args);
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    /// Sets the working directory.
    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.inner.current_dir(dir);
        self
    }

    /// Gives all of stdin. Without this, a spawned process's stdin stays open for
    /// [`Process::write_stdin`].
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { stdin: Some(input.into()), ..self }
    }

    /// Runs to the end.
    #[track_caller]
    pub fn run(self) -> Finished {
        self.spawn().finish()
    }

    /// Starts the process.
    #[track_caller]
    pub fn spawn(self) -> Process {
        let program = self.inner.get_program().to_owned();
        self.try_spawn().unwrap_or_else(|error| panic!("cannot run {program:?}: {error}"))
    }

    /// Starts the process, if the program exists.
    pub fn try_spawn(self) -> io::Result<Process> {
        let mut process = Process::spawn(self.inner)?;
        if let Some(input) = self.stdin {
            let mut stdin = process.take_stdin();
            // The process may stop reading at any time, which is for the test to judge.
            std::thread::spawn(move || drop(stdin.write_all(&input)));
        }
        Ok(process)
    }
}
