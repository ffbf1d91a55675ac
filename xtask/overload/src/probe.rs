//! What a client that behaves does throughout a flood, and how long it waits.

use std::time::Duration;

use anyhow::{Context, Result};
use felix_fila_cli::print;
use tokio::time::{Instant, sleep, timeout};

/// The longest that one step may take.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// The payload of step `number`. Every tenth is large enough to need room in the broker's buffers.
pub(crate) fn payload(number: u64) -> String {
    let padding = if number.is_multiple_of(10) { 200_000 } else { 100 };
    format!("{number}:{}", "x".repeat(padding))
}

/// Takes one `step` after another for `duration`, and gives how many. None may fail or take long.
pub(crate) async fn repeat(
    what: &str,
    duration: Duration,
    mut step: impl AsyncFnMut(u64) -> Result<()>,
) -> Result<u64> {
    let (began, mut waits) = (Instant::now(), Vec::new());
    while began.elapsed() < duration {
        let asked = Instant::now();
        let outcome = timeout(PATIENCE, step(waits.len() as u64)).await.context("no answer");
        outcome.flatten().with_context(|| format!("{what}, {:.0?} in", began.elapsed()))?;
        waits.push(asked.elapsed());
        sleep(PAUSE).await;
    }
    waits.sort();
    let (count, last) = (waits.len(), waits.len().saturating_sub(1));
    let [median, most] = [last / 2, last].map(|at| waits.get(at).copied().unwrap_or_default());
    print(format!("  {count:>8}  {what}: {median:.0?} at the median, {most:.0?} at most\n"))?;
    Ok(count as u64)
}
