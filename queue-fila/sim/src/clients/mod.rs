//! Model clients. They use the broker's operations as a front end does.

mod backup;
mod connection;
mod jobs;
mod producer;
mod topic;
mod worker;

pub(crate) use self::{
    backup::back_up, jobs::Jobs, producer::produce, topic::Topic, worker::Worker,
};
