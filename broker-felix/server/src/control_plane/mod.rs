//! The broker's side of its control plane, which is a Fila cluster.

mod client;
mod follower;
mod member;
mod saved;
mod sync;

pub(crate) use member::ControlPlane;
pub(crate) use sync::Syncer;
