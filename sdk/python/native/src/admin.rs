//! Managing Fila's queues, keys, runtime store and cluster.

use std::time::Duration;

use felix_fila::Throttle;
use felix_fila::fila::{
    self, JobState, OnExpiry, QueueSettings, Reason, Sample, Selector, Setting, ShareBy,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{Argument, Pairs};
use crate::call::calls;
use crate::connection::Fila;
use crate::options::{options, with, with_headers};
use crate::source::source;
use crate::values::to_python;

/// Declares how a queue's settings pass from and to a dict, in which `None` asks for the default.
macro_rules! queue_settings {
    ($($setting:ident $name:ident: $type:ty,)*) => {
        options!(Given { $($name: $type),* });

        impl Argument for QueueSettings {
            fn read(dict: &Bound<PyAny>) -> PyResult<Self> {
                let (given, mut settings) = (Given::read(dict)?, Self::new());
                $(if given.$name.is_none() && dict.contains(stringify!($name))? {
                    settings = settings.unset(Setting::$setting);
                })*
                Ok(with!(settings, $($name(given.$name)),*))
            }
        }

        to_python! {
            QueueSettings => |settings, py| {
                let dict = PyDict::new(py);
                $(dict.set_item(stringify!($name), settings.$name.to_python(py)?)?;)*
                Ok(dict.into_any())
            };
        }
    };
}

queue_settings! {
    VisibilityTimeout visibility_timeout: Duration,
    Quantum quantum: u32,
    ShareBy share_by: ShareBy,
    KeepResults keep_results: Duration,
    MaxAttempts max_attempts: u32,
    Backoff backoff: Duration,
    MaxBackoff max_backoff: Duration,
    Ttl ttl: Duration,
    OnExpiry on_expiry: OnExpiry,
    Retention retention: Duration,
    DeadLetterQueue dead_letter_queue: String,
    DedupWindow dedup_window: Duration,
    MaxInFlightPerKey max_in_flight_per_key: u32,
    MaxBacklogPerKey max_backlog_per_key: u64,
    MaxBacklog max_backlog: u64,
    OrderBy order_by: Selector,
    OnEnqueue on_enqueue: String,
    OnFailure on_failure: String,
    LuaTimeout lua_timeout: Duration,
    LuaMemory lua_memory: u64,
    Throttles throttles: Vec<Throttle>,
}

options!(SampleOptions {
    queue: String,
    headers: Pairs,
    payload_size: u64,
    attempts: u32,
    reason: Reason,
    error: String,
});

fn sample(given: SampleOptions) -> Sample {
    let sample = with_headers!(Sample::new(), given.headers);
    let sample = with!(sample, queue(given.queue), payload_size(given.payload_size));
    match (given.attempts, given.reason, given.error.as_deref()) {
        (None, None, None) => sample,
        (attempts, reason, error) => {
            sample.failure(attempts.unwrap_or(1), reason.unwrap_or(Reason::Nack), error)
        }
    }
}

calls! {
    impl Fila, |client| {
        fn create_queue(queue: String, options: QueueSettings) {
            client.admin().create_queue(&queue, options).await?
        }
        fn update_queue(queue: String, options: QueueSettings) {
            client.admin().update_queue(&queue, options).await?
        }
        fn delete_queue(queue: String) {
            client.admin().delete_queue(&queue).await?
        }
        fn list_queues() {
            client.admin().list_queues().await?
        }
        fn inspect_queue(queue: String) {
            client.admin().inspect_queue(&queue).await?
        }
        fn pause(queue: String, key: Option<String>) {
            match key {
                None => client.admin().pause(&queue).await?,
                Some(key) => client.admin().pause_key(&queue, &key).await?,
            }
        }
        fn resume(queue: String, key: Option<String>) {
            match key {
                None => client.admin().resume(&queue).await?,
                Some(key) => client.admin().resume_key(&queue, &key).await?,
            }
        }
        fn peek(queue: String, count: usize, key: Option<String>) {
            with!(client.admin().peek(queue).count(count), key(key)).await?
        }
        fn purge(queue: String, key: Option<String>) {
            with!(client.admin().purge(queue), key(key)).await?
        }
        fn redrive(queue: String, count: Option<u64>, key: Option<String>) {
            with!(client.admin().redrive(queue), count(count), key(key)).await?
        }
        fn list_jobs(
            queue: String,
            state: Option<JobState>,
            key: Option<String>,
            header: Option<(String, String)>,
        ) {
            let listing = with!(client.admin().list_jobs(queue), state(state), key(key));
            Listing::new(header.iter().fold(listing, |all, (name, value)| all.header(name, value)))?
        }
        fn inspect_throttle(name: String) {
            client.admin().inspect_throttle(&name).await?
        }
        fn try_script(source: String, options: SampleOptions) {
            client.admin().try_script(&source, sample(options)).await?
        }
        fn set_config(key: String, value: String) {
            client.admin().set_config(&key, &value).await?
        }
        fn get_config(key: String) {
            client.admin().get_config(&key).await?
        }
        fn list_config(prefix: String) {
            client.admin().list_config(&prefix).await?
        }
        fn delete_config(key: String) {
            client.admin().delete_config(&key).await?
        }
        fn create_key(name: String, grants: Vec<String>) {
            client.admin().create_key(&name, grants).await?
        }
        fn create_sqs_key(name: String, grants: Vec<String>) {
            client.admin().create_sqs_key(&name, grants).await?
        }
        fn create_certificate_key(name: String, grants: Vec<String>) {
            client.admin().create_certificate_key(&name, grants).await?
        }
        fn list_keys() {
            client.admin().list_keys().await?
        }
        fn grant(id: String, grants: Vec<String>) {
            client.admin().grant(&id, grants).await?
        }
        fn remove_grants(id: String, grants: Vec<String>) {
            client.admin().remove_grants(&id, grants).await?
        }
        fn revoke_key(id: String) {
            client.admin().revoke_key(&id).await?
        }
        fn cluster_status() {
            client.admin().cluster_status().await?
        }
        fn add_node(id: u64, addr: String) {
            client.admin().add_node(id, &addr).await?
        }
        fn remove_node(id: u64) {
            client.admin().remove_node(id).await?
        }
        fn felix_brokers() {
            client.admin().felix_brokers().await?
        }
        fn backup() {
            Backup::new(client.admin().backup().await?)?
        }
    }
}

source!(Listing(fila::JobListing));

calls! {
    impl Listing, |stream| {
        fn next() {
            stream.read(async |listing| listing.next_page().await).await.transpose()?
        }
        fn close() {
            drop(stream.close().await)
        }
    }
}

source!(Backup(fila::Backup));

calls! {
    impl Backup, |stream| {
        fn next() {
            stream.read(async |backup| backup.chunk().await).await.transpose()?
        }
        fn close() {
            drop(stream.close().await)
        }
    }
}
