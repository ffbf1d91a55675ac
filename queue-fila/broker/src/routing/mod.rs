//! Getting a request to its queue's leader, on this node or another, and the responses back.
//!
//! Nothing here checks a grant. That has been done, on the node that the client called.

mod frames;
mod leader_hints;
mod pool;
mod relayed;
mod responses;
mod router;
mod take;
mod upstream;
mod writer;

pub use self::writer::write_response;
pub(crate) use self::{
    pool::Pool,
    router::{Router, Routing},
};
pub use self::{
    responses::Responses,
    take::{Take, Taken},
};
