//! Following and steering jobs with the SDK.

use std::time::{Duration, SystemTime};

use felix_fila::fila::{
    AdminError, Client, HoldReason, Job, JobHandle, JobState, MAX_RESULT_BYTES, MessageId,
    NewMessage, QueueSettings, Selector, SettleError,
};

use crate::auth_keys::{ROOT, guarded};
use crate::sdk_support::*;

pub(crate) fn keeping() -> QueueSettings {
    QueueSettings::new().keep_results(HOUR)
}

pub(crate) async fn add(client: &Client, message: impl Into<NewMessage>) -> JobHandle {
    let id = client.enqueue_batch(QUEUE, [message]).await.remove(0).unwrap().id;
    client.job(QUEUE, id)
}

pub(crate) async fn state(job: &JobHandle) -> JobState {
    job.get().await.unwrap().state()
}

#[tokio::test]
async fn a_worker_reports_progress_hears_of_a_cancel_and_gives_a_result() {
    let (mut broker, client) = start(keeping()).await;
    let (slow, quick) = (add(&client, "slow").await, add(&client, "quick").await);
    assert_eq!(slow.get().await.unwrap().held_by()[0].reason, HoldReason::NoConsumer);
    let worker = tokio::spawn(client.worker(QUEUE).limit(2).run(|job: Job| async move {
        if job.payload() == "slow" {
            job.set_progress(0.25);
            job.cancelled().await;
            assert!(job.is_lease_lost());
            return Err("stopped");
        }
        job.set_result(&b"\xff rows"[..]);
        Ok(())
    }));
    eventually(async || slow.get().await.unwrap().progress().filter(|done| *done == 0.25)).await;
    assert_eq!(slow.cancel().await.unwrap().state(), JobState::Cancelled);
    assert_eq!(patiently(quick.wait()).await.unwrap().state(), JobState::Succeeded);
    let report = patiently(worker).await.unwrap().unwrap();
    assert_eq!((report.acked, report.cancelled, report.nacked, report.unconfirmed), (1, 1, 0, 0));
    assert!(matches!(quick.cancel().await, Err(AdminError::WrongState(_))));
    assert_eq!(broker.metric(r#"fila_messages_cancelled_total{queue="jobs"}"#), Some(1.0));

    broker.kill();
    broker.restart();
    assert_eq!(quick.get().await.unwrap().result().unwrap(), &b"\xff rows"[..]);
    assert_eq!(state(&slow).await, JobState::Cancelled);
    wait_for_counts(&client, 0, 0).await;
}

#[tokio::test]
async fn a_cancelled_job_keeps_its_ordering_group_until_it_is_settled() {
    let (_broker, client) = start(QueueSettings::new().order_by(Selector::Key)).await;
    let first = add(&client, NewMessage::new("0").fairness_key("a")).await;
    add(&client, NewMessage::new("1").fairness_key("a")).await;
    let running = client.lease(QUEUE).await.unwrap().remove(0);
    first.cancel().await.unwrap();
    assert!(client.lease(QUEUE).await.unwrap().is_empty());
    assert_eq!(running.extend(HOUR).await, Err(SettleError::Cancelled));
    assert_eq!(running.ack().await, Err(SettleError::Cancelled));
    assert_eq!(drain(&client).await, [(1, 1)]);
    let refused = client.enqueue(QUEUE, "2").priority(1).await.unwrap_err().to_string();
    assert!(refused.contains("ordered"), "{refused}");
}

#[tokio::test]
async fn the_worker_of_a_cancelled_job_can_still_back_off() {
    let (_broker, client) = start(QueueSettings::new()).await;
    let (first, _) = (add(&client, "0").await, add(&client, "1").await);
    let running = client.lease(QUEUE).await.unwrap().remove(0);
    first.cancel().await.unwrap();
    assert_eq!(running.back_off(HOUR).await, Err(SettleError::Cancelled));
    assert!(client.lease(QUEUE).await.unwrap().is_empty());
    wait_for_counts(&client, 1, 0).await;
}

#[tokio::test]
async fn a_wait_returns_however_the_job_ends_and_a_redrive_reopens_it() {
    let (_broker, client) = start(keeping()).await;
    let delayed = || NewMessage::new("0").delay(HOUR);
    let (replaced, purged) =
        (add(&client, delayed().replace("k")).await, add(&client, delayed()).await);
    let waits = [replaced, purged].map(|job| tokio::spawn(async move { job.wait().await }));
    let later = add(&client, delayed().replace("k").fairness_key("other")).await;
    add(&client, delayed().replace("k")).await;
    assert_eq!(later.wait_for(Duration::from_millis(50)).await.unwrap().state(), JobState::Delayed);
    later.reschedule_at(SystemTime::UNIX_EPOCH).await.unwrap();
    let running = client.lease(QUEUE).await.unwrap().remove(0);
    client.admin().purge(QUEUE).await.unwrap();
    for (wait, expected) in waits.into_iter().zip([JobState::Replaced, JobState::Purged]) {
        assert_eq!(patiently(wait).await.unwrap().unwrap().state(), expected);
    }

    running.dead_letter("no such user").await.unwrap();
    let dead = later.wait().await.unwrap();
    assert_eq!((dead.state(), dead.error()), (JobState::Dead, Some("no such user")));
    assert_eq!(later.redrive().await.unwrap().state(), JobState::Waiting);
    assert_eq!(drain(&client).await, [(0, 1)]);
    assert_eq!(state(&later).await, JobState::Succeeded);
}

#[tokio::test]
async fn an_unknown_id_and_a_forgotten_outcome_are_told_apart() {
    let (_broker, client) = start(QueueSettings::new()).await;
    let (plain, kept) =
        (add(&client, "0").await, add(&client, NewMessage::new("1").keep_result(HOUR)).await);
    let id = plain.get().await.unwrap().id();
    drain(&client).await;
    assert_eq!(state(&kept).await, JobState::Succeeded);
    let why = async |job: JobHandle| match patiently(job.wait()).await {
        Err(AdminError::NotFound(why)) => why,
        other => panic!("{other:?}"),
    };
    assert!(why(plain).await.contains("no longer kept"));
    assert!(why(client.job(QUEUE, MessageId { seq: 99, ..id })).await.contains("unknown"));
}

#[tokio::test]
async fn a_cancel_is_remembered_however_short_the_queues_time_is() {
    let (_broker, client) =
        start(QueueSettings::new().keep_results(Duration::from_millis(1))).await;
    let job = add(&client, "0").await;
    client.lease(QUEUE).duration(Duration::from_millis(1)).await.unwrap().clear();
    eventually(async || job.get().await.unwrap().error()?.contains("lease ran out").then_some(()))
        .await;
    let cancelled = job.cancel().await.unwrap();
    assert!(
        cancelled.kept_until() > cancelled.ended_at().map(|at| at + HOUR / 60),
        "{cancelled:?}"
    );
}

#[tokio::test]
async fn a_result_over_its_limit_fails_the_attempt_with_the_cause() {
    let (_broker, client) = start(keeping().max_attempts(1)).await;
    let mut jobs = Vec::new();
    for size in [MAX_RESULT_BYTES + 1].into_iter().chain([MAX_RESULT_BYTES; 20]) {
        jobs.push(add(&client, size.to_string()).await);
    }
    let worker = client.worker(QUEUE).concurrency(21).limit(21).run(|job: Job| async move {
        job.set_result(vec![0; number(job.payload())]);
        Ok::<_, String>(())
    });
    assert_eq!(patiently(worker).await.unwrap().acked, 20);
    assert!(jobs[0].get().await.unwrap().error().unwrap().contains("result's size"));
    assert_eq!(jobs[20].get().await.unwrap().result().unwrap().len(), MAX_RESULT_BYTES);
}

#[tokio::test]
async fn a_listing_filters_across_its_pages() {
    let (_broker, client) = start(keeping()).await;
    let message = |n: usize| NewMessage::new("0").header("n", (n % 3000).to_string());
    assert!(client.enqueue_batch(QUEUE, (0..9000).map(message)).await.iter().all(Result::is_ok));
    work(client.consume(QUEUE), 3500).await;
    let seqs = async |mut listing: felix_fila::fila::JobListing| {
        let mut all = Vec::new();
        while let Some(page) = listing.next_page().await.unwrap() {
            all.extend(page.iter().map(|job| job.id().seq));
        }
        all
    };
    let list = || client.admin().list_jobs(QUEUE);
    assert_eq!(seqs(list()).await, Vec::from_iter(1..=9000));
    assert_eq!(seqs(list().header("n", "7")).await, [8, 3008, 6008]);
    assert_eq!(seqs(list().header("n", "7").state(JobState::Succeeded)).await, [8, 3008]);
    assert_eq!(seqs(list().key("nobody")).await, [0; 0]);
}

#[tokio::test]
async fn a_producer_reaches_its_own_jobs_and_no_others() {
    let broker = guarded().start();
    let as_key = async |secret: &str| {
        let builder = Client::builder().addr(broker.addr().to_string());
        builder.api_key(secret.trim()).connect().await.unwrap()
    };
    let mint = || {
        let create =
            ["auth", "create", "app", "--grant", "produce:jobs", "--json", "--api-key", ROOT];
        let key: serde_json::Value =
            serde_json::from_str(&broker.client(create).run().success()).unwrap();
        key["secret"].as_str().unwrap().to_owned()
    };
    let (root, owner, other) = (as_key(ROOT).await, as_key(&mint()).await, as_key(&mint()).await);
    root.admin().create_queue(QUEUE, keeping()).await.unwrap();
    let id = owner.enqueue(QUEUE, "0").replace("k").await.unwrap().id;
    other.enqueue(QUEUE, "1").replace("k").await.unwrap();

    let unknown = MessageId { seq: 99, ..id };
    let refusal = async |id: MessageId| {
        other.job(QUEUE, id).cancel().await.unwrap_err().to_string().replace(&id.to_string(), "ID")
    };
    assert_eq!(refusal(id).await, refusal(unknown).await);
    assert_eq!(state(&root.job(QUEUE, id)).await, JobState::Waiting);
    owner.job(QUEUE, id).cancel().await.unwrap();
    assert_eq!(state(&owner.job(QUEUE, id)).await, JobState::Cancelled);
    assert!(matches!(other.job(QUEUE, id).wait().await, Err(AdminError::NotFound(_))));
}
