//! Log lines on their way to stderr, which may be a pipe that nobody reads.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use metrics::{Counter, counter, describe_counter};
use parking_lot::{Condvar, Mutex};

/// The bytes of lines that may wait. Further lines are dropped and counted.
const QUEUED_BYTES: usize = 1 << 20;
/// How long an ending process waits for its last lines to be written.
const LAST_LINES: Duration = Duration::from_secs(1);

/// Takes whole lines, and never waits.
pub(crate) struct LogQueue {
    state: Mutex<State>,
    changed: Condvar,
    dropped: Counter,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    is_writing: bool,
    /// The dropped lines that the log has not been told of.
    unreported: u64,
}

/// Dropping it waits a moment for the lines that are still queued.
#[must_use = "the last lines are lost unless this is dropped at the end"]
pub struct LogGuard(pub(crate) Arc<LogQueue>);

impl LogQueue {
    /// Starts the thread that writes to `out`.
    pub(crate) fn start(out: impl Write + Send + 'static) -> io::Result<Arc<Self>> {
        crate::install_metrics();
        describe_counter!("telemetry.logs.dropped", "Log lines that stderr did not take in time.");
        let (state, changed) = Default::default();
        let queue = Arc::new(Self { state, changed, dropped: counter!("telemetry.logs.dropped") });
        let writer = queue.clone();
        std::thread::Builder::new().name("logs".into()).spawn(move || writer.write_to(out))?;
        Ok(queue)
    }

    fn write_to(&self, mut out: impl Write) {
        loop {
            let mut state = self.state.lock();
            state.is_writing = false;
            self.changed.notify_all();
            self.changed.wait_while(&mut state, |state| state.lines.is_empty());
            let State { lines, unreported: count, .. } =
                std::mem::replace(&mut *state, State { is_writing: true, ..State::default() });
            drop(state);
            // One by one, so that lines stay whole in a pipe that others write to as well.
            lines.split_inclusive(|byte| *byte == b'\n').for_each(|line| _ = out.write_all(line));
            if count > 0 {
                tracing::warn!(count, "dropped log lines, since stderr did not take them");
            }
        }
    }
}

impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        if state.lines.len() < QUEUED_BYTES {
            state.lines.extend_from_slice(line);
            self.changed.notify_all();
        } else {
            state.unreported += 1;
            self.dropped.increment(1);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for LogGuard {
    fn drop(&mut self) {
        let is_busy = |state: &mut State| state.is_writing || !state.lines.is_empty();
        self.0.changed.wait_while_for(&mut self.0.state.lock(), is_busy, LAST_LINES);
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn every_line_is_written_whole_or_counted_while_nobody_reads() {
        let (reader, writer) = io::pipe().unwrap();
        let (queue, line) = (LogQueue::start(writer).unwrap(), "x".repeat(999) + "\n");
        (0..10_000).for_each(|_| (&*queue).write_all(line.as_bytes()).unwrap());
        let dropped = queue.state.lock().unreported as usize;
        assert!(dropped >= 10_000 - 3 * QUEUED_BYTES / line.len());
        let lines = BufReader::new(reader).lines().take(QUEUED_BYTES / line.len());
        assert!(lines.map(Result::unwrap).all(|read| read == line.trim_end()));
    }
}
