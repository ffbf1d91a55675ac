//! A running process whose output is collected, killed when dropped.

use std::io::{self, Read, Write};
use std::process::{Child, ChildStdin, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};

use crate::wait::poll;
use crate::{Finished, Usage};

/// A running process. Dropping it kills it, and shows its stderr if a test is failing.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Process {
    pub(crate) fn spawn(mut command: std::process::Command) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        Ok(Self {
            name: words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "),
            stdout: Capture::new(child.stdout.take().expect("piped")),
            stderr: Capture::new(child.stderr.take().expect("piped")),
            child,
        })
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has written to stdout so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// What it has written to stderr so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits until stdout holds `text`.
    #[track_caller]
    pub fn wait_for_stdout(&self, text: &str) {
        self.wait_for_text(&self.stdout, text);
    }

    /// Waits until stderr holds `text`.
    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) {
        self.wait_for_text(&self.stderr, text);
    }

    #[track_caller]
    fn wait_for_text(&self, capture: &Capture, text: &str) {
        let found = poll(|| {
            let ended = capture.has_ended();
            let found = capture.text().contains(text);
            (found || ended).then_some(found)
        });
        assert!(found == Some(true), "`{}` never wrote {text:?}", self.name);
    }

    /// Writes to its stdin, which stays open.
    #[track_caller]
    pub fn write_stdin(&mut self, bytes: impl AsRef<[u8]>) {
        let stdin = self.child.stdin.as_mut().expect("stdin is open");
        stdin.write_all(bytes.as_ref()).expect("the process reads stdin");
    }

    /// Takes its stdin, to feed from another thread or to close.
    #[track_caller]
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("stdin is open")
    }

    /// Sends a signal, unless it has exited.
    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).expect("a child can be signalled");
        }
    }

    /// Its memory and processor time.
    #[track_caller]
    pub fn usage(&self) -> Usage {
        Usage::of(self.pid()).unwrap_or_else(|| panic!("/proc says nothing of `{}`", self.name))
    }

    /// How it exited, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("a child can be waited for")
    }

    /// Waits for it to exit and for the last of its output.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let ended = |this: &Self| this.stdout.has_ended() && this.stderr.has_ended();
        let status = poll(|| self.exit_status().filter(|_| ended(self)));
        let Some(status) = status else { panic!("`{}` did not exit", self.name) };
        status
    }

    /// Closes its stdin and waits for it to exit.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        Finished { status: self.wait(), stdout: self.stdout.bytes(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- stderr of `{}`\n{}---", self.name, self.stderr());
        }
    }
}

/// Everything read from a pipe so far.
#[derive(Debug)]
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn new(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = bytes.clone();
        let reader = std::thread::spawn(move || {
            let mut chunk = vec![0; 64 * 1024];
            while let Ok(len @ 1..) = pipe.read(&mut chunk) {
                sink.lock().expect("no holder panics").extend_from_slice(&chunk[..len]);
            }
        });
        Self { bytes, reader }
    }

    fn bytes(&self) -> Vec<u8> {
        self.bytes.lock().expect("no holder panics").clone()
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into()
    }

    fn has_ended(&self) -> bool {
        self.reader.is_finished()
    }
}
