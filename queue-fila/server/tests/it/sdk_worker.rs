//! The worker's promises.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use felix_fila::fila::{Client, ConsumeError, Job, JobError, QueueSettings, Worker, WorkerReport};
use felix_fila_harness::PATIENCE;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::sdk_support::*;

type Outcome = Result<(), &'static str>;

/// A running worker whose jobs end when the test says so.
struct Puppet {
    started: mpsc::UnboundedReceiver<(Job, oneshot::Sender<Outcome>)>,
    stop: Arc<tokio::sync::Notify>,
    task: JoinHandle<Result<WorkerReport, ConsumeError>>,
}

impl Puppet {
    fn run(worker: Worker) -> Self {
        let (jobs, started) = mpsc::unbounded_channel();
        let stop = Arc::<tokio::sync::Notify>::default();
        let handler = move |job| {
            let (finish, finished) = oneshot::channel();
            jobs.send((job, finish)).unwrap();
            async { finished.await.unwrap() }
        };
        let task = tokio::spawn(worker.run_until(stop.clone().notified_owned(), handler));
        Self { started, stop, task }
    }

    async fn next(&mut self) -> (Job, oneshot::Sender<Outcome>) {
        patiently(self.started.recv()).await.unwrap()
    }

    async fn counts(self) -> (u64, u64, u64) {
        let report = patiently(self.task).await.unwrap().unwrap();
        (report.acked, report.nacked, report.unconfirmed)
    }
}

async fn dead_errors(client: &Client) -> Vec<String> {
    let dead = client.admin().peek("jobs.dlq").await.unwrap();
    dead.into_iter().map(|message| message.cause.unwrap().error.unwrap()).collect()
}

#[tokio::test]
async fn ok_acks_and_an_error_or_a_panic_nacks_with_its_text() {
    let (_broker, client) = start(QueueSettings::new().max_attempts(1)).await;
    fill(&client, 4).await;
    let handler = |job: Job| {
        let n = number(job.payload());
        assert!(n != 3, "before the future");
        async move {
            assert!(n != 2, "in job {n}");
            if n == 0 { Ok(()) } else { Err(anyhow::anyhow!("refused").context("cannot send")) }
        }
    };
    let report = client.worker(QUEUE).limit(4).run(handler).await.unwrap();
    assert_eq!((report.acked, report.nacked, report.unconfirmed), (1, 3, 0));
    let expected = [
        "cannot send: refused",
        "the handler panicked: in job 2",
        "the handler panicked: before the future",
    ];
    assert_eq!(dead_errors(&client).await, expected);
}

#[tokio::test]
async fn it_leases_only_for_its_free_slots_and_shuts_down_gracefully() {
    let (_broker, client) = start(QueueSettings::new()).await;
    fill(&client, 10).await;
    let mut worker = Puppet::run(client.worker(QUEUE).concurrency(2));
    let (first, second) = (worker.next().await, worker.next().await);
    wait_for_counts(&client, 8, 2).await;
    first.1.send(Ok(())).unwrap();
    let third = worker.next().await;
    wait_for_counts(&client, 7, 2).await;

    worker.stop.notify_one();
    second.1.send(Ok(())).unwrap();
    wait_for_counts(&client, 7, 1).await;
    assert!(!worker.task.is_finished() && !third.0.is_lease_lost());
    third.1.send(Ok(())).unwrap();
    assert_eq!(worker.counts().await, (3, 0, 0));
    assert_eq!(summary(&client).await.consumers, 0);
    assert_eq!(drain(&client).await, first_attempts(3..10));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_keeps_its_lease_beyond_its_length_and_while_shutting_down() {
    const LEASE: Duration = Duration::from_secs(3);
    let (broker, direct) = start(QueueSettings::new()).await;
    let (proxy, addr) = Proxy::start(&broker).await;
    fill(&direct, 1).await;
    let mut worker = Puppet::run(connect(addr, PATIENCE).await.worker(QUEUE).lease(LEASE));
    let (job, finish) = worker.next().await;
    worker.stop.notify_one();
    proxy.cut();
    // Longer than the lease, and than the grace of a consumer that does not resume.
    assert!(tokio::time::timeout(LEASE * 2, job.lease_lost()).await.is_err());
    finish.send(Ok(())).unwrap();
    assert_eq!(worker.counts().await, (1, 0, 0));
}

#[tokio::test]
async fn a_job_over_its_maximum_run_time_is_told_and_not_waited_for() {
    let (_broker, client) = start(QueueSettings::new().max_attempts(0)).await;
    fill(&client, 1).await;
    let worker = client.worker(QUEUE).lease(Duration::from_millis(300));
    let mut worker = Puppet::run(worker.max_run_time(Duration::from_millis(700)));
    let (job, _finish) = worker.next().await;
    patiently(job.lease_lost()).await;
    assert!(job.is_lease_lost());
    // The message is free for others, and the worker's only slot is still taken.
    wait_for_counts(&client, 1, 0).await;
    worker.stop.notify_one();
    assert_eq!(worker.counts().await, (0, 0, 1));
}

#[tokio::test]
async fn a_job_learns_that_its_lease_went_while_the_worker_was_away() {
    let (broker, direct) = start(QueueSettings::new()).await;
    let (proxy, addr) = Proxy::start(&broker).await;
    fill(&direct, 1).await;
    let mut worker = Puppet::run(connect(addr, PATIENCE).await.worker(QUEUE).limit(2));
    let (job, finish) = worker.next().await;
    proxy.down.store(true, SeqCst);
    proxy.cut();
    wait_for_counts(&direct, 1, 0).await;
    proxy.down.store(false, SeqCst);
    patiently(job.lease_lost()).await;
    finish.send(Err("lost")).unwrap();

    let (again, finish) = worker.next().await;
    assert_eq!((again.id(), again.attempt()), (job.id(), 2));
    finish.send(Ok(())).unwrap();
    assert_eq!(worker.counts().await, (1, 0, 1));
}

#[tokio::test]
async fn a_deleted_queue_ends_the_worker_with_an_error() {
    let (_broker, client) = start(QueueSettings::new()).await;
    fill(&client, 1).await;
    let mut worker = Puppet::run(client.worker(QUEUE));
    let (job, finish) = worker.next().await;
    client.admin().delete_queue(QUEUE).await.unwrap();
    patiently(job.lease_lost()).await;
    finish.send(Ok(())).unwrap();
    let ended = patiently(worker.task).await.unwrap();
    assert!(matches!(ended, Err(ConsumeError::QueueNotFound(_))), "{ended:?}");
}

#[tokio::test]
async fn a_worker_that_was_away_while_its_queue_was_made_again_gets_its_slots_back() {
    let (broker, direct) = start(QueueSettings::new()).await;
    let (proxy, addr) = Proxy::start(&broker).await;
    fill(&direct, 2).await;
    let mut worker = Puppet::run(connect(addr, PATIENCE).await.worker(QUEUE).concurrency(2));
    let old = [worker.next().await, worker.next().await];
    proxy.down.store(true, SeqCst);
    proxy.cut();
    direct.admin().delete_queue(QUEUE).await.unwrap();
    direct.admin().create_queue(QUEUE, QueueSettings::new()).await.unwrap();
    fill(&direct, 2).await;
    proxy.down.store(false, SeqCst);
    for ((job, finish), outcome) in old.into_iter().zip([Ok(()), Err("lost")]) {
        patiently(job.lease_lost()).await;
        finish.send(outcome).unwrap();
    }

    // The old ack and nack touch neither new message, and both run at once.
    let new = [worker.next().await, worker.next().await];
    assert_eq!(
        new.each_ref().map(|(job, _)| (number(job.payload()), job.attempt())),
        [(0, 1), (1, 1)]
    );
}

#[tokio::test]
async fn a_handlers_error_chooses_between_a_retry_a_later_one_and_a_dead_letter() {
    async fn handle(job: Job) -> Result<(), JobError> {
        match number(job.payload()) {
            0 => Err(JobError::dead_letter("no such user")),
            1 => Err(JobError::retry_after(Duration::MAX, "not yet")),
            _ => Err(anyhow::anyhow!("refused").context("cannot connect"))?,
        }
    }
    let (_broker, client) = start(QueueSettings::new().max_attempts(2)).await;
    fill(&client, 3).await;
    assert_eq!(patiently(client.worker(QUEUE).limit(4).run(handle)).await.unwrap().nacked, 4);
    let dead = dead_letters(&client, 2).await;
    let causes = dead.iter().map(|letter| letter.cause.as_ref().unwrap());
    let causes: Vec<_> = causes.map(|cause| (cause.attempts, cause.error.as_deref())).collect();
    assert_eq!(causes, [(1, Some("no such user")), (2, Some("cannot connect: refused"))]);
    assert_eq!(summary(&client).await.delayed, 1);
}
