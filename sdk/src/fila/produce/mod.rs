//! The producer that batches, numbers and resends, behind enqueues and publishes alike.

mod lane;
mod pending;
mod producer;

use felix_fila_wire::fila::{Request, Response, Sequence, WireError};

pub(super) use self::pending::Pending;
pub(super) use self::producer::Producer;
use super::error::CallError;

/// What a producer sends: a message for a queue, or an append for a topic.
pub(super) trait Item: Sized + Send + 'static {
    /// What the broker says of one that it took.
    type Accepted: Clone + Send + Sync;

    /// An upper bound on its size in a frame.
    fn size_bound(&self) -> usize;

    /// Checks the name of the queue or topic.
    fn check_target(name: &str) -> Result<(), String>;

    /// A request with no items yet.
    fn request(target: String) -> Request;

    /// The items and the sequence of such a request.
    fn parts(request: &mut Request) -> (&mut Vec<Self>, &mut Option<Sequence>);

    /// What became of each item.
    fn results(response: Response) -> Result<Vec<Result<Self::Accepted, WireError>>, CallError>;
}
