//! The routes that move messages and records, each with its description.

use axum::{
    http::{Method, StatusCode},
    routing::{MethodRouter, get, post},
};
use felix_fila_http::openapi::{Document, Operation};
use schemars::JsonSchema;

use super::{
    answer::Results,
    enqueue::{self, Enqueued, Message, Messages},
    lease::{self, Taken, Wanted},
    publish::{self, NewRecord, NewRecords, Published},
    read::{self, Query, RecordPage},
    settle::{self, Ack, BackOff, DeadLetter, Done, Extend, Nack, Release, Settlements},
};
use crate::http::Current;

pub(super) struct Endpoint {
    method: Method,
    pub(super) path: &'static str,
    pub(super) handler: MethodRouter<Current>,
    id: &'static str,
    grant: &'static str,
    summary: &'static str,
    /// Names the types that the handler reads and writes.
    types: fn(Operation) -> Operation,
}

impl Endpoint {
    pub(super) fn describe(&self, api: &mut Document) {
        (self.types)(api.operation(&self.method, self.path, self.id, self.grant, self.summary));
    }
}

pub(super) fn routes() -> [Endpoint; 13] {
    [
        Endpoint {
            method: Method::POST,
            path: "/v1/queues/{queue}/messages",
            handler: post(enqueue::one),
            id: "enqueue",
            grant: "produce:QUEUE",
            summary: "Add a message. The answer comes once it is on disk.",
            types: |operation| operation.body::<Message>().answers::<Enqueued>(),
        },
        Endpoint {
            method: Method::POST,
            path: "/v1/queues/{queue}/messages/batch",
            handler: post(enqueue::batch),
            id: "enqueueBatch",
            grant: "produce:QUEUE",
            summary: "Add messages. Each succeeds or fails by itself.",
            types: |operation| operation.body::<Messages>().answers::<Results<Enqueued>>(),
        },
        Endpoint {
            method: Method::POST,
            path: "/v1/queues/{queue}/lease",
            handler: post(lease::take),
            id: "lease",
            grant: "consume:QUEUE",
            summary: "Lease the first messages that can be delivered, waiting for one if asked.",
            types: |operation| operation.fields::<Wanted>().answers::<Taken>(),
        },
        Endpoint {
            method: Method::POST,
            path: "/v1/queues/{queue}/ack",
            handler: post(settle::one::<Ack>),
            id: "ack",
            grant: "consume:QUEUE",
            summary: "Delete a message whose work is done.",
            types: settles::<Ack>,
        },
        Endpoint {
            method: Method::POST,
            path: "/v1/queues/{queue}/nack",
            handler: post(settle::one::<Nack>),
            id: "nack",
            grant: "consume:QUEUE",
            summary: "Fail an attempt.",
            types: settles::<Nack>,
        },
        Endpoint {
            method: Method::POST,
            path: "/v1/queues/{queue}/extend",
            handler: post(settle::one::<Extend>),
            id: "extend",
            grant: "consume:QUEUE",
            summary: "Give a lease a new length, and report progress.",
            types: settles::<Extend>,
        },
        Endpoint {
            method: Method::POST,
            path: "/v1/queues/{queue}/release",
            handler: post(settle::one::<Release>),
            id: "release",
            grant: "consume:QUEUE",
            summary: "Return a message at no attempt's cost.",
            types: settles::<Release>,
        },
        Endpoint {
            method: Method::POST,
            path: "/v1/queues/{queue}/back-off",
            handler: post(settle::one::<BackOff>),
            id: "backOff",
            grant: "consume:QUEUE",
            summary: "Return a message at no attempt's cost, and hold its key or bucket.",
            types: settles::<BackOff>,
        },
        Endpoint {
            method: Method::POST,
            path: "/v1/queues/{queue}/dead-letter",
            handler: post(settle::one::<DeadLetter>),
            id: "deadLetter",
            grant: "consume:QUEUE",
            summary: "Make a message a dead letter at once.",
            types: settles::<DeadLetter>,
        },
        Endpoint {
            method: Method::POST,
            path: "/v1/queues/{queue}/settle",
            handler: post(settle::batch),
            id: "settle",
            grant: "consume:QUEUE",
            summary: "Act on several leases. Each succeeds or fails by itself.",
            types: |operation| operation.body::<Settlements>().answers::<Results<Done>>(),
        },
        Endpoint {
            method: Method::POST,
            path: "/v1/topics/{topic}/records",
            handler: post(publish::one),
            id: "publish",
            grant: "produce:TOPIC",
            summary: "Add a record. A stream that the topic claims also needs `publish:STREAM`.",
            types: |operation| operation.body::<NewRecord>().answers::<Published>(),
        },
        Endpoint {
            method: Method::POST,
            path: "/v1/topics/{topic}/records/batch",
            handler: post(publish::batch),
            id: "publishBatch",
            grant: "produce:TOPIC",
            summary: "Add records in order. Each succeeds or fails by itself.",
            types: |operation| operation.body::<NewRecords>().answers::<Results<Published>>(),
        },
        Endpoint {
            method: Method::GET,
            path: "/v1/topics/{topic}/records",
            handler: get(read::page),
            id: "read",
            grant: "consume:TOPIC",
            summary: "Read a page of records. Claimed streams also need `subscribe:PATTERN`.",
            types: |operation| operation.query::<Query>().answers::<RecordPage>(),
        },
    ]
}

fn settles<T: JsonSchema>(operation: Operation) -> Operation {
    let lost = "`lease_lost`: the lease has run out or been settled, or is not of this queue. \
                `cancelled`: the job was cancelled first.";
    operation.body::<T>().answers_nothing().fails(StatusCode::CONFLICT, lost)
}
