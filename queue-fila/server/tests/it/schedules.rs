//! Schedules, on one node.

use std::time::Duration;

use felix_fila::fila::{AdminError, QueueSettings, Schedule, ScheduleHandle, ScheduleReport};

use crate::sdk_support::*;

pub(crate) fn often() -> Schedule {
    Schedule::new().every(Duration::from_millis(100)).payload("0")
}

pub(crate) async fn when(
    schedule: &ScheduleHandle,
    holds: impl Fn(&ScheduleReport) -> bool,
) -> ScheduleReport {
    eventually(async || schedule.get().await.ok().filter(&holds)).await
}

#[tokio::test]
async fn each_tick_is_one_message_and_downtime_is_missed() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    let schedule = client.admin().schedule(QUEUE, "tick");
    schedule.create(often().header("kind", "sync")).await.unwrap();
    assert!(matches!(schedule.create(often()).await, Err(AdminError::AlreadyExists(_))));
    when(&schedule, |report| report.runs() >= 3).await;
    broker.kill();
    tokio::time::sleep(Duration::from_millis(500)).await;
    broker.restart();
    when(&schedule, |report| report.missed() >= 3).await;
    let runs = schedule.pause().await.unwrap().runs();
    assert_eq!(summary(&client).await.depth, runs);
    let missed = broker.metric(r#"fila_schedule_ticks_total{queue="jobs",outcome="missed"}"#);
    assert!(missed >= Some(3.0), "{missed:?}");
    let done = work(client.consume(QUEUE), runs as usize).await;
    assert!(done.iter().all(|one| one.headers().get("kind") == Some("sync")));
    assert!(
        done.iter().map(|one| one.headers().get("fila:scheduled-at")).is_sorted_by(|a, b| a < b)
    );

    client.admin().delete_queue(QUEUE).await.unwrap();
    client.admin().create_queue(QUEUE, QueueSettings::new()).await.unwrap();
    assert_eq!(client.admin().list_schedules(QUEUE).await.unwrap(), []);
}

#[tokio::test]
async fn a_tick_is_skipped_for_an_unfinished_job_and_missed_if_it_stays_refused() {
    let (_broker, client) = start(QueueSettings::new().max_backlog(1)).await;
    let schedule = client.admin().schedule(QUEUE, "tick");
    schedule.create(often().skip_overlap(true)).await.unwrap();
    assert_eq!(when(&schedule, |report| report.skipped() >= 2).await.runs(), 1);
    schedule.update(Schedule::new().skip_overlap(false)).await.unwrap();
    let refused = when(&schedule, |report| report.missed() >= 2).await;
    assert!(refused.error().unwrap().contains("backlog"), "{refused:?}");
    work(client.consume(QUEUE), 1).await;
    when(&schedule, |report| report.runs() == 2).await;
}

#[tokio::test]
async fn a_tick_goes_through_the_queues_hook() {
    let script = "function on_enqueue(msg) return { fairness_key = msg.headers['fila:schedule'], cost = 7 } end";
    let hooked = QueueSettings::new().on_enqueue(script).lua_timeout(Duration::from_secs(5));
    let (_broker, client) = start(hooked).await;
    client.admin().schedule(QUEUE, "tick").create(often()).await.unwrap();
    let running = client.lease(QUEUE).wait(HOUR).await.unwrap().remove(0);
    let job = serde_json::json!(client.job(QUEUE, running.id()).get().await.unwrap());
    assert_eq!((job["fairness_key"].as_str(), job["cost"].as_u64()), (Some("tick"), Some(7)));
}
