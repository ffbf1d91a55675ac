//! The state of the meta group: the cluster's members, its queues and topics with their settings,
//! the throttles, the keys, the runtime store, and Felix's brokers.

mod brokers;
mod change;
mod definition;
mod members;
mod sqs;
mod state;
mod throttles;
mod topics;

pub(crate) use self::{
    brokers::Brokers,
    change::{Change, Granted},
    members::{Members, NodeEntry, Phase},
    state::Registry,
    throttles::Named,
    topics::{RetiredNames, unused_position},
};
pub use self::{
    definition::{Controls, Declaration, Definition},
    members::Placement,
    sqs::{Move, MoveState, SqsSettings},
    topics::{Binding, TopicDefinition},
};
