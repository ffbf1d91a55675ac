//! Sending each line of stdin to the broker, many at a time, and printing what each became.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fmt::Display;

use anyhow::{Result, bail, ensure};
use felix_fila::Bytes;
use felix_fila::fila::MAX_PAYLOAD_BYTES;
use felix_fila_cli::{Lines, LinesError, Output};

use super::show;

/// Reading pauses while this much is unconfirmed.
const WINDOW_LINES: usize = 8192;
const WINDOW_BYTES: usize = 8 << 20;

/// The confirmation of one line.
pub(super) trait Sent {
    type Error: Display;
    /// What has happened to a confirmed line, such as `enqueued`.
    const DONE: &str;

    /// What is printed for the line.
    fn receipt(&self) -> String;

    /// Whether the line may have been taken in spite of `error`.
    fn is_unknown(error: &Self::Error) -> bool;
}

enum Step<T> {
    Answered(T),
    Read(Result<Option<Vec<Bytes>>, LinesError>),
    Finished,
}

pub(super) fn check_flags(
    payload: &Option<OsString>,
    idempotency_key: &Option<String>,
) -> Result<()> {
    ensure!(
        payload.is_some() || idempotency_key.is_none(),
        "--idempotency-key needs a PAYLOAD: lines of stdin would all be repeats of the first"
    );
    Ok(())
}

/// Prints each line's receipt in the order of the input, and stops at the first failure.
pub(super) async fn send_lines<T: Sent, F>(send: impl Fn(Bytes) -> F) -> Result<()>
where
    F: Future<Output = Result<T, T::Error>> + Unpin,
{
    let mut output = Output::stdout()?;
    let outcome = pump(send, &mut output).await;
    let flushed = output.flush().await;
    outcome.and(flushed.map_err(Into::into))
}

async fn pump<T: Sent, F>(send: impl Fn(Bytes) -> F, output: &mut Output) -> Result<()>
where
    F: Future<Output = Result<T, T::Error>> + Unpin,
{
    let mut lines = Lines::stdin(MAX_PAYLOAD_BYTES);
    let mut window = VecDeque::<(F, usize)>::new();
    let (mut bytes, mut confirmed, mut input_end) = (0, 0, None);
    loop {
        let may_read = input_end.is_none() && window.len() < WINDOW_LINES && bytes < WINDOW_BYTES;
        let oldest = window.front_mut().map(|(message, _)| message);
        let step = output.flush_while_idle(async {
            tokio::select! {
                biased;
                Some(answer) = async { Some(oldest?.await) } => Step::Answered(answer),
                read = lines.next_batch(), if may_read => Step::Read(read),
                else => Step::Finished,
            }
        });
        match step.await? {
            Step::Answered(answer) => {
                bytes -= window.pop_front().expect("it was just answered").1;
                match answer {
                    Ok(message) => output.line(message.receipt()).await?,
                    Err(error) => {
                        output.flush().await?;
                        bail!(failure(confirmed + 1, error, window).await);
                    }
                }
                confirmed += 1;
            }
            Step::Read(Ok(Some(batch))) => {
                for line in batch {
                    let size = line.len();
                    bytes += size;
                    window.push_back((send(line), size));
                }
            }
            Step::Read(end) => input_end = Some(end.map(drop)),
            Step::Finished => return Ok(input_end.unwrap_or(Ok(()))?),
        }
    }
}

/// Says what became of line `first`, and of the lines that were already on their way behind it.
async fn failure<T: Sent>(
    first: u64,
    error: T::Error,
    behind: VecDeque<(impl Future<Output = Result<T, T::Error>>, usize)>,
) -> String {
    let (mut taken, mut unknown) = (Vec::new(), Vec::new());
    for (line, (message, _)) in (first + 1..).zip(behind) {
        match message.await {
            Ok(_) => taken.push(line),
            Err(error) if T::is_unknown(&error) => unknown.push(line),
            Err(_) => {}
        }
    }
    let mut text = format!("line {first}: {error}");
    for (lines, fate) in
        [(taken, format!("{} all the same", T::DONE)), (unknown, format!("perhaps {}", T::DONE))]
    {
        if !lines.is_empty() {
            text += &format!("; later lines {fate}: {}", ranges(&lines));
        }
    }
    text
}

/// Ascending numbers as `2-5, 9`.
fn ranges(numbers: &[u64]) -> String {
    show::joined(numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    }))
}
