//! The broker's side of its control plane, which is a Fila cluster, and how it does without that.

mod client;
mod follower;
mod member;
mod peer_client;
mod peer_renewal;
mod peer_tls;
mod renewal;
mod reporter;
mod saved;
mod sync;
mod topic_log;

pub(crate) use member::ControlPlane;
pub(crate) use sync::Syncer;
