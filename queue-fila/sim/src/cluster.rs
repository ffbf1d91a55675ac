//! The hosts of a run, as clients and an operator reach them.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use felix_fila_auth::Session as Caller;
use felix_fila_wire::fila::{
    Code, WireError,
    admin::{Call, QueueReport},
};
use fila_broker::Operations;
use fila_replication::NodeId;
use parking_lot::Mutex;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{sleep, timeout};

use crate::{
    host::{Host, Shared},
    life::Life,
    trace,
};

/// How long a client waits for an answer before it tries again.
pub(crate) const PATIENCE: Duration = Duration::from_secs(8);

pub(crate) struct Cluster {
    pub(crate) shared: Arc<Shared>,
    hosts: Mutex<Vec<Arc<Host>>>,
}

/// A node that takes clients.
pub(crate) struct Endpoint {
    pub(crate) id: NodeId,
    pub(crate) operations: Operations,
    pub(crate) caller: Caller,
    life: Life,
}

impl Endpoint {
    /// The output of `call`, unless the node dies first or it takes too long.
    pub(crate) async fn within<T>(
        &self,
        time: Duration,
        call: impl Future<Output = T>,
    ) -> Option<T> {
        let output = self.life.ended.run_until_cancelled(timeout(time, call)).await;
        output?.ok().filter(|_| !self.life.is_over())
    }
}

impl Cluster {
    /// Starts a host for each of the peers.
    pub(crate) fn start(shared: Shared) -> Arc<Self> {
        let ids: Vec<NodeId> = shared.peers.lock().keys().copied().collect();
        let shared = Arc::new(shared);
        let hosts = ids.into_iter().map(|id| Host::start(id, shared.clone())).collect();
        Arc::new(Self { shared, hosts: Mutex::new(hosts) })
    }

    pub(crate) fn hosts(&self) -> Vec<Arc<Host>> {
        self.hosts.lock().clone()
    }

    pub(crate) fn any_host(&self) -> Arc<Host> {
        let hosts = self.hosts.lock();
        hosts[fastrand::usize(..hosts.len())].clone()
    }

    pub(crate) fn add_host(&self, id: NodeId) -> Arc<Host> {
        self.hosts.lock().push_mut(Host::start(id, self.shared.clone())).clone()
    }

    /// Switches a host off for good.
    pub(crate) fn remove_host(&self, host: &Host) {
        self.hosts.lock().retain(|other| other.id != host.id);
        self.shared.peers.lock().remove(&host.id);
        host.state().held_down += 1;
        host.kill();
    }

    /// Any node that takes clients, after a client's pause between tries.
    pub(crate) async fn connect(&self) -> Endpoint {
        loop {
            sleep(Duration::from_millis(fastrand::u64(20..200))).await;
            let host = self.any_host();
            let process = host.state().process.clone();
            if let Some(operations) = process.operations.filter(|it| !it.shutdown().is_cancelled())
                && let Ok(caller) =
                    operations.keyring().authenticate(None, &[], SocketAddr::from(([0; 4], 0)))
            {
                return Endpoint { id: host.id, operations, caller, life: process.life };
            }
        }
    }

    /// Makes an admin call on any node, once.
    pub(crate) async fn try_admin<T: DeserializeOwned>(
        &self,
        call: &Call,
    ) -> Option<Result<T, WireError>> {
        let node = self.connect().await;
        let client = node.operations.client(node.caller.clone());
        let result = node.within(2 * PATIENCE, client.admin(call)).await?;
        Some(result.inspect_err(|fault| trace::note(format_args!("admin at {}: {fault}", node.id))))
    }

    /// Makes an admin call on one node after another, until `accept` takes its result.
    pub(crate) async fn admin<T: DeserializeOwned>(
        &self,
        call: Call,
        accept: impl Fn(&Result<T, WireError>) -> bool,
    ) -> Option<T> {
        loop {
            if let Some(result) = self.try_admin(&call).await.filter(&accept) {
                return result.ok();
            }
        }
    }

    /// Makes a call until it is done, or fails with the `code` that says an earlier try was.
    pub(crate) async fn ensure(&self, call: Call, code: Code) {
        let is_done = |result: &Result<IgnoredAny, WireError>| {
            result.as_ref().err().is_none_or(|fault| fault.code == code)
        };
        self.admin(call, is_done).await;
    }

    pub(crate) async fn create(&self, call: Call) {
        self.ensure(call, Code::EXISTS).await;
    }

    pub(crate) async fn until_empty(&self, queue: &str) {
        let is_empty = |report: &QueueReport| {
            let counts = &report.summary;
            counts.depth + counts.in_flight + counts.dead_letters == 0
        };
        let call = Call::InspectQueue { queue: queue.into() };
        self.admin(call, |report| report.as_ref().is_ok_and(is_empty)).await;
    }
}
