//! What makes nodes a cluster: answering peers, keeping every group led, and keeping the roster.
//!
//! A node without peers runs all of it too, and has little to do.

mod balance;
mod calls;
mod listener;
mod overseer;
mod steward;

use std::{sync::Arc, time::Duration};

use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};

use crate::{mesh::PULSE, node::Node};

/// How long a stopping node waits for others to take over what it leads.
const HANDOVER: Duration = Duration::from_secs(5);

/// Never returns. It must go on while the node's clients are answered, even as that stops.
pub(crate) async fn run(node: Arc<Node>, listener: Option<Arc<TcpListener>>) {
    let listen = async {
        if let Some(listener) = &listener {
            listener::accept(&node, listener).await;
        }
    };
    let reload = async {
        if let Some(security) = node.mesh().security() {
            security.server.watch().await;
        }
    };
    let removal = async {
        node.mesh().removed.cancelled().await;
        node.fail(anyhow::anyhow!(
            "this node was removed from its cluster; to bring it back, empty its data directory \
             and run `fila cluster add`"
        ));
    };
    tokio::join!(
        listen,
        reload,
        removal,
        overseer::run(&node),
        steward::run(&node),
        crate::control_plane::expire(&node),
        node.stay_fresh()
    );
}

/// Has other nodes take over the groups that this one leads, as far as they can.
pub(crate) async fn step_down(node: &Node) {
    let mesh = node.mesh();
    let led = {
        let mut status = mesh.status.lock();
        status.stopping = true;
        status.leads.clone().unwrap_or_default()
    };
    mesh.news.notify_waiters();
    let is_willing = |member| {
        mesh.member(member).is_some_and(|peer| peer.status(|status| !status.stopping) == Some(true))
    };
    let handed_over = async {
        for id in led.into_keys() {
            // Its queue may be deleted meanwhile.
            while mesh.leader_of(id).is_none()
                && node.group(id).is_some_and(|group| group.outlook().voters().any(is_willing))
            {
                sleep(PULSE / 4).await;
            }
        }
    };
    if timeout(HANDOVER, handed_over).await.is_err() {
        tracing::warn!("stopping although not every group has a new leader");
    }
}
