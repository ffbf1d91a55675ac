//! Following and steering jobs, and the schedules that make them.

use std::time::{Duration, SystemTime};

use felix_fila::Bytes;
use felix_fila::fila::{MessageId, Schedule};

use crate::arguments::Pairs;
use crate::call::calls;
use crate::connection::Fila;
use crate::errors::Failure;
use crate::options::{options, with, with_headers};

options!(Terms {
    cron: String,
    every: Duration,
    tz: String,
    catch_up: u32,
    skip_overlap: bool,
    payload: Bytes,
    headers: Pairs,
    key: String,
    priority: i16,
    cost: u32,
    ttl: Duration,
});

fn schedule(terms: Terms) -> Schedule {
    with!(
        with_headers!(Schedule::new(), terms.headers),
        cron(terms.cron),
        every(terms.every),
        tz(terms.tz),
        catch_up(terms.catch_up),
        skip_overlap(terms.skip_overlap),
        payload(terms.payload),
        fairness_key(terms.key),
        priority(terms.priority),
        cost(terms.cost),
        ttl(terms.ttl),
    )
}

calls! {
    impl Fila, |client| {
        fn get_job(queue: String, id: MessageId) {
            client.job(queue, id).get().await?
        }
        fn wait_job(queue: String, id: MessageId, timeout: Option<Duration>) {
            client.job(queue, id).wait_for(timeout.unwrap_or(Duration::MAX)).await?
        }
        fn cancel_job(queue: String, id: MessageId) {
            client.job(queue, id).cancel().await?
        }
        fn redrive_job(queue: String, id: MessageId) {
            client.job(queue, id).redrive().await?
        }
        fn reschedule_job(
            queue: String,
            id: MessageId,
            delay: Option<Duration>,
            at: Option<SystemTime>,
        ) {
            match (delay, at) {
                (Some(delay), None) => client.job(queue, id).reschedule_in(delay).await?,
                (None, Some(at)) => client.job(queue, id).reschedule_at(at).await?,
                _ => Err(Failure::invalid("give one of delay and at"))?,
            }
        }
        fn create_schedule(queue: String, name: String, options: Terms) {
            client.admin().schedule(queue, name).create(schedule(options)).await?
        }
        fn update_schedule(queue: String, name: String, options: Terms) {
            client.admin().schedule(queue, name).update(schedule(options)).await?
        }
        fn get_schedule(queue: String, name: String) {
            client.admin().schedule(queue, name).get().await?
        }
        fn pause_schedule(queue: String, name: String) {
            client.admin().schedule(queue, name).pause().await?
        }
        fn resume_schedule(queue: String, name: String) {
            client.admin().schedule(queue, name).resume().await?
        }
        fn run_schedule(queue: String, name: String) {
            client.admin().schedule(queue, name).run().await?
        }
        fn delete_schedule(queue: String, name: String) {
            client.admin().schedule(queue, name).delete().await?
        }
        fn list_schedules(queue: String) {
            client.admin().list_schedules(&queue).await?
        }
    }
}
