//! Serving the connections that other nodes make.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use felix_fila_wire::fila::{Code, WireError};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{
    groups::Groups,
    healing,
    identity::Identity,
    raft::{Consensus, RaftCall, SnapshotHead},
    transport::{
        Call, HEARTBEAT, Hello, MemberId, Mesh, NodeId, Purpose, Status, Stream, VERSION, encode,
        read_json, serve_calls, write_json,
    },
};

/// How long a call waits for this node to start a group that was only just made.
const NEW_GROUP: Duration = Duration::from_millis(500);

/// What the layer above serves to other nodes.
pub trait Service: Send + Sync + 'static {
    /// Whether `member` was taken out of the cluster. `rebuilding` is its node id, if it has set
    /// damaged data aside and so has a member id that nobody knows.
    fn is_removed(&self, member: MemberId, rebuilding: Option<NodeId>) -> bool;

    /// Gives the JSON that answers a call of `from`, which is JSON with `raw` bytes behind it.
    fn answer(
        &self,
        from: MemberId,
        call: &[u8],
        raw: Bytes,
    ) -> impl Future<Output = Result<Bytes, WireError>> + Send;

    /// Takes a connection that was opened by [`Peer::connect`](crate::Peer::connect).
    fn serve(
        &self,
        purpose: Value,
        stream: Stream,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;
}

pub struct Listener<S> {
    mesh: Arc<Mesh>,
    groups: Arc<Groups>,
    identity: Arc<Identity>,
    service: S,
}

/// A connection whose hello was accepted.
pub struct Greeted {
    hello: Hello,
    stream: Stream,
}

impl<S: Service> Listener<S> {
    pub fn new(mesh: Arc<Mesh>, groups: Arc<Groups>, identity: Arc<Identity>, service: S) -> Self {
        Self { mesh, groups, identity, service }
    }

    /// Reads a new connection's hello, and answers it. The caller bounds how long that may take.
    pub async fn greet(&self, mut stream: Stream) -> Result<Greeted, WireError> {
        let hello: Hello = read_json(&mut stream).await?;
        let verdict = self.check(&hello, hello.cluster);
        let known = if hello.to.1.is_some() { self.mesh.status.lock().leads_version } else { 0 };
        write_json(&mut stream, verdict.clone().map(|()| self.status(known))).await?;
        verdict.map(|()| Greeted { hello, stream })
    }

    /// Serves a connection to its end.
    pub async fn serve(self: Arc<Self>, Greeted { hello, stream }: Greeted) {
        let from = hello.from;
        let outcome = match Purpose::deserialize(&hello.purpose) {
            Ok(Purpose::Calls) => {
                let hello = Arc::new(hello);
                let answer = |call, raw| self.clone().answer(hello.clone(), call, raw);
                // It ends when the caller goes, which is no failure.
                _ = serve_calls(stream, answer).await;
                Ok(())
            }
            Ok(Purpose::Snapshot(head)) => self.install(&hello, head, stream).await,
            Ok(Purpose::Replica(group)) => self.export(&hello, group, stream).await,
            Err(_) => self.service.serve(hello.purpose, stream).await,
        };
        if let Err(error) = outcome {
            tracing::warn!(from, "a transfer between nodes failed: {error:#}");
        }
    }

    /// This node's status, for a peer that has the version `known` of its leads.
    fn status(&self, known: u64) -> Status {
        let synced = self.groups.storage.log.synced_end();
        Status { synced, ..self.mesh.status.lock().since(known) }
    }

    /// Whether the node that said `hello` may talk to this one, now that it is in `cluster`. The
    /// errors are worded for that node.
    fn check(&self, hello: &Hello, cluster: Option<u64>) -> Result<(), WireError> {
        let (mesh, (node_id, member)) = (&self.mesh, hello.to);
        let refuse = |code, message: &str| Err(WireError::refused(code, message));
        if hello.version != VERSION {
            let message = format!("it speaks cluster protocol {VERSION}, not {}", hello.version);
            refuse(Code::UNSUPPORTED_VERSION, &message)
        } else if mesh.cluster.get().zip(cluster).is_some_and(|(ours, theirs)| *ours != theirs) {
            refuse(
                Code::CONFLICT,
                "it belongs to another cluster; only a node with an empty data directory can join",
            )
        } else if node_id != mesh.node_id {
            refuse(
                Code::CONFLICT,
                &format!("its cluster.node_id is {}, not {node_id}", mesh.node_id),
            )
        } else if member.is_some_and(|member| member != mesh.me) {
            refuse(Code::UNAVAILABLE, "it has a new data directory")
        } else if self.service.is_removed(hello.from, hello.rebuilding) {
            refuse(Code::NOT_FOUND, "it knows this node as removed")
        } else if mesh.is_outdated(hello.from, hello.start) {
            refuse(Code::STORAGE, "it has seen this node's log go further")
        } else {
            Ok(())
        }
    }

    async fn answer(
        self: Arc<Self>,
        hello: Arc<Hello>,
        call: Bytes,
        raw: Bytes,
    ) -> Result<Bytes, WireError> {
        match serde_json::from_slice::<Call<RaftCall>>(&call) {
            Ok(Call::Heartbeat { cluster, leads_version }) => {
                self.check(&hello, cluster)?;
                encode(self.status(leads_version))
            }
            Ok(Call::Fetch { cluster, group, wanted }) => {
                self.identity.join(cluster).await?;
                healing::answer(&self.groups, group, wanted).await
            }
            Ok(Call::Raft { cluster, group: id, call }) => {
                let group = self.group(cluster, id).await?;
                // An idle group's leader sends nothing, so heartbeats stand in for Raft's lease.
                let led_by_other = || {
                    let leader = self.mesh.leader_of(id);
                    leader.is_some_and(|(peer, _)| peer.member() != Some(hello.from))
                };
                if call.is_challenge() && (group.led_term().is_some() || led_by_other()) {
                    return Err(WireError::refused(Code::UNAVAILABLE, "the group has a leader"));
                }
                encode(group.answer(call, raw).await?)
            }
            Err(_) => self.service.answer(hello.from, &call, raw).await,
        }
    }

    async fn install(
        &self,
        hello: &Hello,
        head: SnapshotHead,
        stream: Stream,
    ) -> anyhow::Result<()> {
        let group = self.group(hello.cluster, head.group).await?;
        group.receive_snapshot(head, stream).await?;
        tracing::info!(group = group.id, "installed a snapshot");
        Ok(())
    }

    async fn export(&self, hello: &Hello, group: u64, stream: Stream) -> anyhow::Result<()> {
        self.identity.join(hello.cluster).await?;
        let group = self.groups.get(group).context("the group is not running here")?;
        Ok(group.send_replica(stream).await?)
    }

    /// The group that a Raft message is for, if this node takes part in it. A blank node joins the
    /// cluster of the first that it gets.
    async fn group(&self, cluster: Option<u64>, id: u64) -> Result<Arc<Consensus>, WireError> {
        self.identity.join(cluster).await?;
        let started = async {
            while !self.mesh.may_take_part() {
                sleep(HEARTBEAT / 10).await;
            }
            self.groups.wait_for(id).await
        };
        let refuse = |why| Err(WireError::refused(Code::UNAVAILABLE, why));
        match timeout(NEW_GROUP, started).await {
            Err(_) => refuse("the node has not started that group"),
            Ok(group) if group.is_damaged() => refuse("the node's log of that group is damaged"),
            Ok(_) if self.groups.storage.log.is_hung() => refuse("the node's disk hangs"),
            Ok(group) => Ok(group),
        }
    }
}
