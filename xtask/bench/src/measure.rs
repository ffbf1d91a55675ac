//! One timed run of one system.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use felix_fila_harness::Usage;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use crate::flow::Flow;
use crate::systems::{Server, System, Tasks};
use crate::workload::{Job, Workload};

/// For how long none of the last messages may arrive before they count as lost.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Timing {
    /// Load before the clock starts, to fill buffers and open windows.
    pub(crate) warm_up: Duration,
    pub(crate) span: Duration,
}

/// What one run showed. Times are in microseconds, and costs are known where there is a `/proc`.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sample {
    /// Messages finished at the receivers, each second.
    pub(crate) rate: f64,
    /// The latency of a paced flow.
    pub(crate) p50: f64,
    pub(crate) p99: f64,
    /// From the sending of a burst to the end of its last job.
    pub(crate) burst: f64,
    /// The servers' processor time for each message finished.
    pub(crate) server_cpu: Option<f64>,
    /// The same for this process, which holds every client.
    pub(crate) client_cpu: Option<f64>,
    pub(crate) server_peak_mib: Option<f64>,
}

pub(crate) async fn measure(
    system: System,
    server: &Server,
    workload: Workload,
    timing: Timing,
) -> Result<Sample> {
    let (flow, servers) = (Flow::new(workload), server.pids());
    match workload.job {
        Job::Burst(_) => carry(system, server, &flow, time_burst(&flow)).await,
        Job::Publish => {
            let sample = carry(system, server, &flow, time(&flow, &servers, timing)).await?;
            let stored = Flow::new(Workload::replay(workload.size, flow.sent()));
            replay(system, server, &stored).await.context("reading the records back")?;
            Ok(sample)
        }
        Job::Replay => {
            let fill = Flow::new(Workload::publish(workload.size));
            fill.stop_at(workload.window);
            carry(system, server, &fill, finish(&fill, workload.window)).await?;
            replay(system, server, &flow).await
        }
        _ => carry(system, server, &flow, time(&flow, &servers, timing)).await,
    }
}

/// Has the system's clients carry `flow` until `work` ends.
pub(crate) async fn carry<T>(
    system: System,
    server: &Server,
    flow: &Arc<Flow>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut tasks = Tasks::new();
    system.load(server, flow, &mut tasks).await?;
    let outcome = watch(&mut tasks, work).await;
    tasks.shutdown().await;
    outcome
}

async fn watch<T>(tasks: &mut Tasks, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        outcome = work => outcome,
        Some(ended) = tasks.join_next() => ended?.and_then(|()| bail!("a client ended early")),
    }
}

async fn time(flow: &Flow, servers: &[u32], timing: Timing) -> Result<Sample> {
    sleep(timing.warm_up).await;
    count_during(flow, servers, sleep(timing.span).map(Ok)).await
}

/// Times one reading of the flow's window, from the request to the last record.
async fn replay(system: System, server: &Server, flow: &Arc<Flow>) -> Result<Sample> {
    let (stored, servers) = (flow.take(u64::MAX).await, server.pids());
    carry(system, server, flow, count_during(flow, &servers, finish(flow, stored.end))).await
}

async fn count_during(
    flow: &Flow,
    servers: &[u32],
    span: impl Future<Output = Result<()>>,
) -> Result<Sample> {
    let seconds = |pids| total(pids, |usage| usage.cpu_time.as_secs_f64());
    let client = [std::process::id()];
    let cpu = || [seconds(servers), seconds(&client)];
    let (start, sent, finished, before) = (Instant::now(), flow.sent(), flow.finished(), cpu());
    span.await?;
    let (span, count, after) = (start.elapsed(), (flow.finished() - finished) as f64, cpu());

    drain(flow).await?;
    ensure!(count > 0.0, "nothing was delivered");

    // A paced client polls while it waits, and the kernel's tick is too coarse for so few messages.
    let saturated = flow.workload.period.is_none();
    let each = |of: usize| Some((after[of]? - before[of]?) * 1e6 / count).filter(|_| saturated);
    Ok(Sample {
        rate: count / span.as_secs_f64(),
        p50: quantile(flow.latencies(sent), 0.5),
        p99: quantile(flow.latencies(sent), 0.99),
        server_cpu: each(0),
        client_cpu: each(1),
        server_peak_mib: total(servers, |usage| usage.peak_rss_bytes as f64 / f64::from(1 << 20)),
        ..Sample::default()
    })
}

async fn time_burst(flow: &Flow) -> Result<Sample> {
    while flow.sent() == 0 {
        tokio::task::yield_now().await;
    }
    Ok(Sample { burst: drain(flow).await?.as_secs_f64() * 1e6, ..Sample::default() })
}

/// Stops the flow, and gives how long its last messages took.
async fn drain(flow: &Flow) -> Result<Duration> {
    flow.stop_at(flow.sent());
    let stopped = Instant::now();
    finish(flow, flow.sent()).await.map(|()| stopped.elapsed())
}

/// Waits until every receiver has finished `count` messages.
pub(crate) async fn finish(flow: &Flow, count: u64) -> Result<()> {
    let (mut left, mut since) = (count, Instant::now());
    while left > 0 {
        ensure!(since.elapsed() < DRAIN_TIMEOUT, "{left} messages were lost");
        sleep(Duration::from_millis(2)).await;
        let now = count - (flow.sent() - flow.in_flight());
        if now < left {
            (left, since) = (now, Instant::now());
        }
    }
    Ok(())
}

fn total(pids: &[u32], part: fn(Usage) -> f64) -> Option<f64> {
    let sum: Option<f64> = pids.iter().map(|pid| Usage::of(*pid).map(part)).sum();
    sum.filter(|_| !pids.is_empty())
}

/// The value that the fraction `rank` of `values` does not exceed, or NaN if there are none.
pub(crate) fn quantile(mut values: Vec<f64>, rank: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let count = (values.len() as f64 * rank).ceil() as usize;
    values[..count].last().copied().unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A system that delivers in batches of 10, except for the messages that `drops` picks.
    async fn run(drops: fn(u64) -> bool) -> Result<Sample> {
        let flow = Flow::new(Workload { window: 10, batch: 10, ..Workload::new(Job::Fanout, 8) });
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
        watch(&mut tasks, time(&flow, &[], timing)).await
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
