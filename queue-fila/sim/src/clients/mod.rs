//! Model clients. They use the broker's operations as a front end does.

mod backup;
mod connection;
mod jobs;
mod producer;
mod worker;

pub(crate) use self::{backup::back_up, jobs::Jobs, producer::produce, worker::Worker};
