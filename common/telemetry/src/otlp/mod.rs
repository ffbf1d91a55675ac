//! Export over OTLP/gRPC, on a thread of its own so that no collector can hold up a broker.

mod collector;
mod points;
mod variables;

use std::io;
use std::time::Duration;

use felix_fila_config::Env;
use opentelemetry_sdk::trace::SpanData;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use self::collector::Collector;
pub use self::variables::adopt_otel_variables;
use self::variables::{Destination, Variables};
use crate::{ExportSettings, Tracer, registry};

/// The most spans that are open or waiting for export. Further ones are dropped and counted.
const MAX_SPANS: usize = 4096;
/// How long spans gather before they are sent.
const SPAN_DELAY: Duration = Duration::from_millis(250);
const SPANS_PER_REQUEST: usize = 512;
/// How long a shutdown waits for the last export.
const LAST_EXPORT: Duration = Duration::from_secs(1);

/// A running export of the process's metrics and of its [`Tracer`]'s spans.
///
/// Dropping it starts the last export without waiting for it.
#[derive(Debug, Default)]
pub struct Export {
    tracer: Tracer,
    /// Closing the first stops the thread, which closes the second when it is done.
    thread: Option<(watch::Sender<()>, oneshot::Receiver<()>)>,
}

impl Export {
    /// Starts exporting, if `settings` or the standard variables name a collector. It need not be up.
    ///
    /// `refresh` is called before each export of the metrics, on a thread that may block.
    pub fn start(
        settings: ExportSettings,
        refresh: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let env = &Env::process();
        let to = |signal| {
            let found = Variables { env, signal }.destination(settings.endpoint.as_ref());
            found.map_err(|why| io::Error::other(format!("cannot export over OTLP: {why}")))
        };
        let (traces, metrics) = (to("TRACES")?, to("METRICS")?);
        if traces.is_none() && metrics.is_none() {
            return Ok(Self::default());
        }
        crate::install_metrics();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let resource = collector::resource(&settings.service_name);
        let connect = |signal, to: Destination| {
            let (_entered, endpoint) = (runtime.enter(), to.endpoint.clone());
            let collector = Collector::new(signal, to, resource.clone());
            collector.map_err(|why| io::Error::other(format!("cannot export to {endpoint}: {why}")))
        };
        let traces = traces.map(|to| connect("traces", to)).transpose();
        let (traces, metrics) = match (traces, metrics.map(|to| connect("metrics", to)).transpose())
        {
            (Ok(traces), Ok(metrics)) => (traces, metrics),
            (Err(error), _) | (_, Err(error)) => {
                // Dropping a runtime would panic in an asynchronous caller.
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let (spans, ended) = mpsc::channel(MAX_SPANS);
        let (stop, stopping) = watch::channel(());
        let (done, finished) = oneshot::channel();
        let every = settings.metrics_interval;
        let tracer = traces.as_ref().map(|_| Tracer::new(spans, settings.trace_sample_ratio.0));
        std::thread::Builder::new().name("otlp".into()).spawn(move || {
            let (traces, metrics) = (traces.as_ref(), metrics.as_ref());
            let exports = async {
                tokio::join!(
                    export_metrics(metrics, every, refresh, stopping.clone()),
                    export_spans(traces, ended, stopping.clone()),
                )
            };
            runtime.block_on(async {
                tokio::select! {
                    _ = exports => {}
                    () = abandon(traces.into_iter().chain(metrics).collect(), stopping.clone()) => {}
                }
            });
            // A name lookup may still be running.
            runtime.shutdown_background();
            drop::<oneshot::Sender<()>>(done);
        })?;
        Ok(Self { tracer: tracer.unwrap_or_default(), thread: Some((stop, finished)) })
    }

    /// Starts the spans that this exports.
    pub fn tracer(&self) -> Tracer {
        self.tracer.clone()
    }

    /// Exports once more, waiting a second at most, and not at all for a collector that is failing.
    pub async fn stop(self) {
        if let Some((stop, finished)) = self.thread {
            drop(stop);
            let _ = timeout(LAST_EXPORT, finished).await;
        }
    }
}

/// Ends when a stop should wait no longer: at once, if all that was tried last failed.
async fn abandon(collectors: Vec<&Collector>, mut stopping: watch::Receiver<()>) {
    let _ = stopping.changed().await;
    let outcomes: Vec<bool> = collectors.iter().filter_map(|one| one.works.get()).collect();
    if outcomes.is_empty() || outcomes.contains(&true) {
        sleep(collectors.iter().map(|one| one.timeout()).max().unwrap_or_default()).await;
    }
}

/// Values are cumulative, so the next export makes up for one that fails.
async fn export_metrics(
    collector: Option<&Collector>,
    every: Duration,
    refresh: impl Fn(),
    mut stopping: watch::Receiver<()>,
) {
    let Some(collector) = collector else { return };
    let mut ticks = interval(every);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks.reset();
    let mut last = false;
    while !last {
        last = tokio::select! {
            biased;
            _ = stopping.changed() => true,
            _ = ticks.tick() => false,
        };
        refresh();
        collector.send_metrics(points::batches(&registry::global().families(None))).await;
    }
}

async fn export_spans(
    collector: Option<&Collector>,
    mut ended: mpsc::Receiver<Box<SpanData>>,
    mut stopping: watch::Receiver<()>,
) {
    let Some(collector) = collector else { return };
    let mut last = false;
    while !last {
        let mut spans = Vec::new();
        let gather = async {
            spans.extend(ended.recv().await);
            sleep(SPAN_DELAY).await;
        };
        last = tokio::select! {
            biased;
            _ = stopping.changed() => true,
            () = gather => false,
        };
        spans.extend(std::iter::from_fn(|| ended.try_recv().ok()).take(MAX_SPANS));
        while !spans.is_empty() {
            let batch = spans.drain(..spans.len().min(SPANS_PER_REQUEST));
            collector.send_spans(batch.map(|span| *span)).await;
        }
    }
}
