//! One timed run of one system, on a fresh server.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use felix_fila_harness::Usage;
use tokio::time::{Instant, sleep};

use crate::flow::{Flow, Workload};
use crate::systems::{Site, System, Tasks};

/// How long the last messages may take before they count as lost.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Timing {
    /// Load before the clock starts, to fill buffers and open windows.
    pub(crate) warm_up: Duration,
    pub(crate) span: Duration,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Sample {
    /// Messages finished at the receivers, each second.
    pub(crate) rate: f64,
    /// Known where there is a `/proc`.
    pub(crate) cost: Option<Cost>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Cost {
    /// The server's processor time for each message finished.
    pub(crate) server_micros: f64,
    /// The same for this process, which holds every client.
    pub(crate) client_micros: f64,
    pub(crate) server_peak_mib: f64,
}

pub(crate) async fn measure(
    system: System,
    site: &Site,
    workload: Workload,
    timing: Timing,
) -> Result<Sample> {
    let flow = Flow::new(workload);
    let mut tasks = Tasks::new();
    let server = system.start(site, &flow, &mut tasks).await?;
    let sample = watch(&flow, &mut tasks, server.pid(), timing).await;
    tasks.shutdown().await;
    sample
}

async fn watch(flow: &Flow, tasks: &mut Tasks, server: u32, timing: Timing) -> Result<Sample> {
    tokio::select! {
        sample = time(flow, server, timing) => sample,
        Some(ended) = tasks.join_next() => ended?.and_then(|()| bail!("a client ended early")),
    }
}

async fn time(flow: &Flow, server: u32, timing: Timing) -> Result<Sample> {
    let usage = || Usage::of(server).zip(Usage::of(std::process::id()));
    sleep(timing.warm_up).await;
    let (start, finished, before) = (Instant::now(), flow.finished(), usage());
    sleep(timing.span).await;
    let (span, count, after) = (start.elapsed(), (flow.finished() - finished) as f64, usage());

    flow.stop();
    let stopped = Instant::now();
    while flow.in_flight() > 0 {
        ensure!(stopped.elapsed() < DRAIN_TIMEOUT, "{} messages were lost", flow.in_flight());
        sleep(Duration::from_millis(5)).await;
    }
    ensure!(count > 0.0, "nothing was delivered");

    let micros = |from: Usage, to: Usage| (to.cpu_time - from.cpu_time).as_micros() as f64 / count;
    let cost = before.zip(after).map(|(before, after)| Cost {
        server_micros: micros(before.0, after.0),
        client_micros: micros(before.1, after.1),
        server_peak_mib: after.0.peak_rss_bytes as f64 / f64::from(1 << 20),
    });
    Ok(Sample { rate: count / span.as_secs_f64(), cost })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A system that delivers in batches of 10, except for the messages that `drops` picks.
    async fn run(drops: fn(u64) -> bool) -> Result<Sample> {
        let flow = Flow::new(Workload { size: 8, receivers: 1, window: 10, batch: 10 });
        let (mut tasks, shared) = (Tasks::new(), flow.clone());
        tasks.spawn(async move {
            let mut numbers = 0..;
            loop {
                for (payload, number) in shared.next(10).await.iter().zip(&mut numbers) {
                    if !drops(number) {
                        shared.deliver(0, payload)?;
                    }
                }
                sleep(Duration::from_millis(100)).await;
            }
        });
        let timing = Timing { warm_up: Duration::from_millis(150), span: Duration::from_secs(1) };
        watch(&flow, &mut tasks, std::process::id(), timing).await
    }

    #[tokio::test(start_paused = true)]
    async fn the_rate_is_what_arrived_after_the_warm_up() {
        assert_eq!(run(|_| false).await.unwrap().rate, 100.0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_loss_fails_the_run_even_at_the_very_end() {
        let error = async |drops| run(drops).await.unwrap_err().to_string();
        assert_eq!(error(|number| number == 15).await, "message 16 arrived in place of 15");
        assert_eq!(error(|number| number >= 57).await, "3 messages were lost");
    }
}
