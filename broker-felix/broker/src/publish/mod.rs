//! Publishes on their way in: byte budget, grant, pacing, a worker, then the stream.
//!
//! A connection that publishes a lot has a [`Publisher`], and a [`Sequence`] for each run of
//! publishes that must keep its order. A publish that comes alone, as over HTTP, is given to
//! [`Publish::commit`].

mod acks;
mod deadlines;
mod durable;
mod fanout;
mod ingress;
mod operation;
mod pacing;
mod publisher;
mod requests;
mod sequence;
mod settings;
mod spans;
mod turn;
mod worker;

pub use acks::{Acks, late_commit};
pub(crate) use fanout::Fanout;
pub use ingress::{Ingress, Reserved};
pub use operation::{AllowedStream, Commit, Publish};
pub use publisher::Publisher;
pub use sequence::{Rejected, Sequence, Ticket};
pub use settings::Settings;
pub use spans::Parents;
