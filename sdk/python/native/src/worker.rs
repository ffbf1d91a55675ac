//! The SDK's worker, whose handler passes each job to Python and waits for the outcome. It runs on
//! the SDK's thread, and so do the renewals of its leases.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use felix_fila::fila::{self, Job, JobError, MAX_RESULT_BYTES};
use felix_fila::{Bytes, Throttle};
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::{mpsc, oneshot};

use crate::arguments::named;
use crate::call::{Call, calls};
use crate::connection::Fila;
use crate::errors::Failure;
use crate::options::{options, with};
use crate::queues::message;
use crate::runtime::{self, Local};
use crate::shutdown::{Shutdown, Stages};
use crate::source::source;
use crate::values::{handles, to_python};

/// How long an interrupted handler has to clean up, before its job goes back to the queue.
const GRACE: Duration = Duration::from_secs(1);

options!(WorkerOptions {
    concurrency: u32,
    limit: u64,
    lease: Duration,
    max_run_time: Duration,
    throttles: Vec<Throttle>,
});

type Outcome = Result<(), JobError>;

/// There are at most two for each running job, so their channel needs no bound of its own.
enum Notice {
    Start(Box<Running>),
    /// The handler of the attempt with this number should stop.
    Stop(u64),
    Failed(Failure),
}

struct Running {
    job: Job,
    queue: Arc<str>,
    number: u64,
    stages: Arc<Stages>,
    outcome: Mutex<Option<oneshot::Sender<Outcome>>>,
}

#[pymethods]
impl Fila {
    fn work(&self, queue: String, options: &Bound<PyAny>, shutdown: &Shutdown) -> PyResult<Call> {
        let options: WorkerOptions = named("options", options)?;
        let (client, stages) = (self.target()?, shutdown.0.clone());
        Call::new(async move {
            let worker = with!(
                client.await?.worker(&queue),
                concurrency(options.concurrency),
                limit(options.limit),
                lease(options.lease),
                max_run_time(options.max_run_time),
            );
            let throttles = options.throttles.into_iter().flatten();
            let worker = throttles.fold(worker, fila::Worker::throttle);
            let ((notify, mut notices), (ready, accepted)) =
                (mpsc::unbounded_channel(), oneshot::channel());
            runtime::spawn(run(worker.notify_ready(ready), queue.into(), stages, notify))?;
            if accepted.await.is_err()
                && let Some(Notice::Failed(failure)) = notices.recv().await
            {
                return Err(failure);
            }
            Worker::new(notices)
        })
    }
}

async fn run(
    worker: fila::Worker,
    queue: Arc<str>,
    stages: Arc<Stages>,
    notify: mpsc::UnboundedSender<Notice>,
) {
    static NUMBERS: AtomicU64 = AtomicU64::new(0);
    let stop = async {
        tokio::select! {
            _ = stages.draining.wait() => {}
            () = notify.closed() => {}
        }
    };
    let handler = |job: Job| {
        let ((sender, outcome), number) = (oneshot::channel(), NUMBERS.fetch_add(1, Relaxed));
        let _ = notify.send(Notice::Start(Box::new(Running {
            job: job.clone(),
            queue: queue.clone(),
            number,
            stages: stages.clone(),
            outcome: Mutex::new(Some(sender)),
        })));
        let notify = notify.clone();
        supervise(job, outcome, stages.clone(), move || drop(notify.send(Notice::Stop(number))))
    };
    if let Err(error) = worker.run_until(stop, handler).await {
        let _ = notify.send(Notice::Failed(error.into()));
    }
}

/// Waits for the outcome of a job, and calls `stop` if its handler should not go on.
async fn supervise(
    job: Job,
    mut outcome: oneshot::Receiver<Outcome>,
    stages: Arc<Stages>,
    stop: impl FnOnce(),
) -> Outcome {
    let interrupted = || stages.interrupted.wait();
    let given = tokio::select! {
        biased;
        given = &mut outcome => given.ok(),
        () = async {
            tokio::select! {
                () = job.lease_lost() => if !job.is_cancelled() {
                    tracing::warn!("job {} has lost its lease or passed max_run_time", job.id());
                },
                _ = interrupted() => {}
            }
            stop();
            interrupted().await;
            tokio::time::sleep(GRACE).await;
        } => None,
    };
    given.unwrap_or_else(|| match stages.interrupted.initialized() {
        // The shortest hold is a way back to the queue that costs no attempt.
        true => Err(JobError::hold_key(Duration::ZERO, "the worker was interrupted")),
        false => Err(JobError::retry("the handler was stopped before it returned")),
    })
}

source!(Worker(mpsc::UnboundedReceiver<Notice>));

calls! {
    impl Worker, |stream| {
        fn next() {
            let mut notices = Vec::new();
            stream.read(async |all| all.recv_many(&mut notices, 256).await).await;
            notices
        }
    }
}

/// One run of a handler: what it may ask, and how it ends.
#[pyclass(frozen, module = "felix_fila._native")]
pub(crate) struct Attempt(Local<Running>);

handles!(Attempt);

to_python! {
    Notice => |notice, py| match notice {
        Notice::Stop(number) => number.to_python(py),
        Notice::Failed(failure) => failure.to_python(py),
        Notice::Start(running) => {
            let (job, queue) = (running.job.clone(), running.queue.clone());
            message!(py, &job, worker.job::Job {
                queue: &*queue,
                _attempt: Attempt(Local::new(*running)?),
            })
        }
    };
}

#[pymethods]
impl Attempt {
    fn number(&self) -> PyResult<u64> {
        Ok(self.0.with(|running| running.number)?)
    }

    fn should_stop(&self) -> PyResult<bool> {
        Ok(self.0.with(|it| it.job.is_lease_lost() || it.stages.interrupted.initialized())?)
    }

    fn is_cancelled(&self) -> PyResult<bool> {
        Ok(self.0.with(|running| running.job.is_cancelled())?)
    }

    fn set_progress(&self, done: f64) -> PyResult<()> {
        Ok(self.0.with(|running| running.job.set_progress(done))?)
    }

    fn set_cost(&self, cost: &Bound<PyAny>) -> PyResult<()> {
        let cost = named("cost", cost)?;
        Ok(self.0.with(|running| running.job.set_cost(cost))?)
    }

    fn succeed(&self, result: &Bound<PyAny>) -> PyResult<()> {
        if let Some(result) = named::<Option<Bytes>>("result", result)? {
            let len = result.len();
            if len > MAX_RESULT_BYTES {
                let why =
                    format!("the result has {len} bytes, and the limit is {MAX_RESULT_BYTES}");
                return Err(Failure::invalid(why).into());
            }
            self.0.with(|running| running.job.set_result(result))?;
        }
        self.end(Some(Ok(())))
    }

    fn retry(&self, reason: &str, after: &Bound<PyAny>) -> PyResult<()> {
        self.end(Some(Err(match named("after", after)? {
            Some(after) => JobError::retry_after(after, reason),
            None => JobError::retry(reason),
        })))
    }

    fn hold(&self, reason: &str, time: &Bound<PyAny>, throttle: Option<&str>) -> PyResult<()> {
        let time = named("time", time)?;
        self.end(Some(Err(match throttle {
            Some(throttle) => JobError::hold_throttle(throttle, time, reason),
            None => JobError::hold_key(time, reason),
        })))
    }

    fn dead_letter(&self, reason: &str) -> PyResult<()> {
        self.end(Some(Err(JobError::dead_letter(reason))))
    }

    /// The handler did not get to an outcome. After one, this does nothing.
    fn abandon(&self) -> PyResult<()> {
        self.end(None)
    }
}

impl Attempt {
    fn end(&self, outcome: Option<Outcome>) -> PyResult<()> {
        Ok(self.0.with(|running| {
            if let (Some(sender), Some(outcome)) = (running.outcome.lock().take(), outcome) {
                let _ = sender.send(outcome);
            }
        })?)
    }
}

/// Writes the SDK's warnings, such as that of a lost broker, to stderr.
#[pyfunction]
pub(crate) fn log_to_stderr() {
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_ansi(false);
    // It fails only when it has been done before.
    let _ = log.with_target(false).with_writer(std::io::stderr).try_init();
}
