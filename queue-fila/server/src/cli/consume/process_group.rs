//! Running a command in a process group that cannot outlive this process.
//!
//! A process that gets SIGKILL can clean nothing up, and Linux's parent-death signal reaches only a
//! direct child. So a second process, the watchdog, is told of each group through a pipe. The kernel
//! closes that pipe however this process ends, and the watchdog then kills the groups that are left.

use std::collections::HashMap;
use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, getpid, kill_process_group};
use tokio::process::{Child, Command};

/// The name under which this binary runs as the watchdog. It lacks `fila`, so that killing workers
/// by name spares it.
const WATCHDOG: &str = "consume-watchdog";

/// A command's number, then its group's id, or 0 once the group needs no watching. A pipe never
/// splits a write this small.
type Notice = [[u8; 4]; 2];

/// Does the watchdog's work if this process was started as one, and says whether it was.
pub(crate) fn run_if_watchdog() -> bool {
    if std::env::args_os().next().is_none_or(|name| name != WATCHDOG) {
        return false;
    }
    let (mut groups, mut notice) = (HashMap::new(), Notice::default());
    while io::stdin().read_exact(notice.as_flattened_mut()).is_ok() {
        let [number, group] = notice;
        match Pid::from_raw(i32::from_ne_bytes(group).max(0)) {
            Some(group) => groups.insert(number, group),
            None => groups.remove(&number),
        };
    }
    groups.into_values().for_each(|group| _ = kill_process_group(group, Signal::KILL));
    true
}

/// The worker's handle on its watchdog, which ends once this and every [`Group`] are dropped.
pub(super) struct Watchdog {
    process: Mutex<std::process::Child>,
    pipe: Arc<PipeWriter>,
    commands: AtomicU32,
}

impl Watchdog {
    pub(super) fn start() -> io::Result<Self> {
        // Unlike the binary's path, this link still works after an upgrade has replaced the file.
        let link = PathBuf::from("/proc/self/exe");
        let program = if link.exists() { link } else { std::env::current_exe()? };
        let (notices, pipe) = io::pipe()?;
        let process = std::process::Command::new(program)
            .arg0(WATCHDOG)
            .stdin(notices)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of the reach of signals to the worker's group.
            .process_group(0)
            .spawn()?;
        Ok(Self { process: process.into(), pipe: pipe.into(), commands: AtomicU32::new(0) })
    }

    /// Starts `command` as the leader of a new group. That also keeps Ctrl-C, which asks the worker
    /// to let commands finish, from reaching it.
    pub(super) fn spawn(&self, mut command: Command) -> io::Result<(Child, Group)> {
        if let Some(status) = self.process.lock().try_wait()? {
            return Err(io::Error::other(format!("{WATCHDOG} ended with {status}")));
        }
        let number = self.commands.fetch_add(1, Relaxed);
        // Made first, so that a command that fails to start is taken off the watchdog's list too.
        let mut group = Group { id: None, number, pipe: self.pipe.clone() };
        // The child tells the watchdog itself. If the worker did, it could be killed in between.
        let pipe = self.pipe.clone();
        let register = move || notify(&pipe, number, Some(getpid()));
        // SAFETY: `register` runs between fork and exec, where only async-signal-safe calls are
        // allowed. It calls getpid and write, and neither allocates nor locks.
        #[expect(unsafe_code)]
        unsafe {
            command.pre_exec(register);
        }
        let child = command.process_group(0).spawn()?;
        group.id = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok((child, group))
    }
}

/// A command and all that it has started. Dropping it kills them.
pub(super) struct Group {
    id: Option<Pid>,
    number: u32,
    pipe: Arc<PipeWriter>,
}

impl Group {
    pub(super) fn signal(&self, signal: Signal) {
        // This fails when no process is left.
        self.id.inspect(|&id| _ = kill_process_group(id, signal));
    }

    /// Lets whatever still runs in it go on.
    pub(super) fn detach(mut self) {
        self.id = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        // If the watchdog is gone, the next command's start says so.
        _ = notify(&self.pipe, self.number, None);
    }
}

fn notify(mut pipe: &PipeWriter, number: u32, group: Option<Pid>) -> io::Result<()> {
    let notice: Notice = [number.to_ne_bytes(), Pid::as_raw(group).to_ne_bytes()];
    pipe.write_all(notice.as_flattened())
}
