//! The brokers' reports, as the dataclasses of `felix_fila.reports`.

use felix_fila::Throttle;
use felix_fila::felix::{CacheStats, Stats, StreamStats, SubscriberStats};
use felix_fila::fila::{
    BindingReport, BrokerLoad, BrokerReport, Hold, JobReport, KeyReport, KeySummary, Limit, NewKey,
    NodeReport, NodeState, Peeked, QueueReport, QueueSummary, ScheduleReport, ScrubReport,
    ThrottleReport, TopicReport, Trial, Verdict,
};

use crate::values::{instance, to_python};

/// Declares the reports whose class and fields have the same names in Python.
macro_rules! reports {
    ($($class:ident { $($field:ident),* $(,)? })*) => {
        to_python! {$(
            $class => |report, py| instance!(py, reports::$class { $($field: report.$field),* });
        )*}
    };
}

reports! {
    QueueSummary {
        name, depth, in_flight, delayed, throttled, dead_letters, consumers, fairness_keys,
        oldest_age, paused,
    }
    QueueReport { summary, settings, throttles, paused_keys, largest_keys, fed_by, held_by }
    KeyReport { key, weight, depth, in_flight }
    Hold { reason, throttle, messages }
    ThrottleReport {
        name, limits, by, cost, lease, queues, active_buckets, buckets_at_limit, waiting,
    }
    TopicReport {
        name, epoch, streams, retention, max_bytes, on_full, first_position, next_position, records,
        bytes, stream_count, oldest_at, bindings,
    }
    BindingReport { queue, stream, position, lag, lag_bytes, lost }
    KeySummary { id, name, certificate, sqs, grants, created_at }
    NodeReport {
        id, addr, state, meta_leader, queues_kept, queues_led, server, level, scrub, error,
    }
    ScrubReport { finished, percent, healed, waiting, lost }
    BrokerReport { addr, external_addr, version, load }
    BrokerLoad { age, uptime, connections, streams, subscribers, published, dropped }
    Stats {
        connections, stream_count, subscriber_count, published, delivered, shed, dropped_at_queue,
        dropped_at_lane, ingress_bytes, event_bytes, cache, streams, subscribers,
    }
    StreamStats { name, epoch, events, retained, subscribers, policy }
    SubscriberStats { id, connection, lane, pattern, delivered, backlog, backlog_bytes, dropped }
    CacheStats { entries, bytes, hits, misses, evicted }
}

to_python! {
    Limit => |limit, py| (limit.count, limit.window).to_python(py);
    NodeState => |state, py| state.as_str().to_python(py);
    NewKey => |key, py| instance!(py, reports::NewKey { id: &*key.id, secret: key.secret() });
    Throttle => |throttle, py| instance!(py, options::Throttle {
        name: throttle.name,
        limits: throttle.limits,
        by: throttle.by,
        skip_missing: throttle.skip_missing,
        cost: throttle.cost,
    });
    Peeked => |peeked, py| instance!(py, reports::Peeked {
        id: peeked.id,
        payload: peeked.payload,
        headers: &peeked.headers,
        attributes: peeked.attributes,
        key: peeked.fairness_key,
        in_flight: peeked.in_flight,
        attempts: peeked.attempts,
        enqueued_at: peeked.enqueued_at,
        due_at: peeked.due_at,
        expires_at: peeked.expires_at,
        cause: peeked.cause,
    });
    JobReport => |job, py| instance!(py, reports::JobReport {
        id: job.id(),
        state: job.state(),
        key: job.fairness_key(),
        attempt: job.attempt(),
        enqueued_at: job.enqueued_at(),
        due_at: job.due_at(),
        started_at: job.started_at(),
        ended_at: job.ended_at(),
        kept_until: job.kept_until(),
        error: job.error(),
        progress: job.progress(),
        held_by: job.held_by(),
        headers: job.headers(),
        result: job.result(),
    });
    ScheduleReport => |schedule, py| instance!(py, reports::ScheduleReport {
        name: schedule.name(),
        queue: schedule.queue(),
        cron: schedule.cron(),
        tz: schedule.tz(),
        every: schedule.every(),
        paused: schedule.is_paused(),
        next_runs: schedule.next_runs(),
        last_job: schedule.last_job(),
        runs: schedule.runs(),
        missed: schedule.missed(),
        skipped: schedule.skipped(),
        error: schedule.error(),
    });
    Trial => |trial, py| {
        let (verdict, delay) = match trial.verdict {
            Some(Verdict::Retry(delay)) => (Some("retry"), delay),
            Some(Verdict::DeadLetter) => (Some("dead_letter"), None),
            _ => (None, None),
        };
        instance!(py, reports::Trial {
            key: trial.fairness_key,
            weight: trial.weight,
            cost: trial.cost,
            attributes: trial.attributes,
            verdict: verdict,
            delay: delay,
        })
    };
}
