//! Model clients. They use the broker's operations as a front end does.

mod connection;
mod producer;
mod worker;

pub(crate) use self::{producer::produce, worker::Worker};
