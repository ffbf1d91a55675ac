//! Taking connections from other nodes.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use felix_fila_auth::{Lobby, audit};
use felix_fila_wire::fila::{Code, Fault};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::calls;
use crate::{
    limits,
    mesh::{self, Hello, Purpose, Security, Stream, VERSION, read_json, write_json},
    node::Node,
    session,
};

pub(super) async fn accept(node: &Arc<Node>, listener: &TcpListener) {
    let (lobby, mut connections) =
        (Lobby::new(limits::STRANGERS, limits::HANDSHAKE), JoinSet::new());
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, from)) => {
                    let (node, mut seat) = (node.clone(), lobby.enter(from.ip()));
                    connections.spawn(async move {
                        let greeted = seat.run(greet(&node, socket)).await;
                        drop(seat);
                        match greeted {
                            Ok(Ok((hello, stream))) => serve(node, hello, stream, from).await,
                            Ok(Err(fault)) => audit::refused(None, from, "cluster", &fault),
                            Err(_) => audit::refused(None, from, "cluster", &"no hello in time"),
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a node's connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
}

async fn greet(node: &Node, socket: TcpStream) -> Result<(Hello, Stream), Fault> {
    let mut stream = Security::accept(node.mesh().security(), socket).await?;
    let hello: Hello = read_json(&mut stream).await?;
    let verdict = check(node, &hello);
    let status = || {
        let mut status = node.mesh().status.lock();
        let known = if hello.to.1.is_some() { status.leads_version } else { 0 };
        status.since(known)
    };
    write_json(&mut stream, verdict.clone().map(|()| status())).await?;
    verdict.map(|()| (hello, stream))
}

/// Whether the node that said `hello` may talk to this one. The faults are worded for that node.
pub(super) fn check(node: &Node, hello: &Hello) -> Result<(), Fault> {
    let (mesh, (node_id, member)) = (node.mesh(), hello.to);
    let refuse = |code, message: String| Err(Fault::refused(code, message));
    if hello.version != VERSION {
        let message = format!("it speaks cluster protocol {VERSION}, not {}", hello.version);
        refuse(Code::UNSUPPORTED_VERSION, message)
    } else if mesh.cluster.get().zip(hello.cluster).is_some_and(|(ours, theirs)| *ours != theirs) {
        refuse(
            Code::CONFLICT,
            "it belongs to another cluster; only a node with an empty data directory can join"
                .into(),
        )
    } else if node_id != mesh.node_id {
        refuse(Code::CONFLICT, format!("its cluster.node_id is {}, not {node_id}", mesh.node_id))
    } else if member.is_some_and(|member| member != mesh.me) {
        refuse(Code::UNAVAILABLE, "it has a new data directory".into())
    } else if is_removed(node, hello) {
        refuse(Code::NOT_FOUND, "it knows this node as removed".into())
    } else {
        Ok(())
    }
}

fn is_removed(node: &Node, hello: &Hello) -> bool {
    let roster = node.roster();
    // Unlike a member id, a node id can be added again, so an old roster must not judge by it.
    roster.retired.contains(&hello.from)
        || hello.rebuilding.is_some_and(|id| node.is_fresh() && roster.removed.contains(&id))
}

async fn serve(node: Arc<Node>, mut hello: Hello, stream: Stream, from: SocketAddr) {
    let outcome = match std::mem::replace(&mut hello.purpose, Purpose::Calls) {
        Purpose::Calls => {
            let hello = Arc::new(hello);
            _ = mesh::serve_calls(stream, |call, raw| {
                calls::answer(node.clone(), hello.clone(), from, call, raw)
            })
            .await;
            Ok(())
        }
        Purpose::Session => {
            session::serve_relayed(node, stream, from).await;
            Ok(())
        }
        Purpose::Snapshot(head) => calls::receive(&node, &hello, head, stream).await,
        Purpose::Export(group) => crate::archive::export(&node, group, stream).await,
    };
    if let Err(error) = outcome {
        tracing::warn!(%from, "a transfer between nodes failed: {error:#}");
    }
}
