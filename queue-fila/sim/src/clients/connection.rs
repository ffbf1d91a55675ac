//! A client's session with one node.

use std::time::Duration;

use felix_fila_admission::Permit;
use felix_fila_wire::{
    fila::{NewMessage, Request, Response},
    topic::Append,
};
use fila_broker::{Responses, Session};

use crate::cluster::{Cluster, Endpoint, PATIENCE};

/// Dropping it closes it. Each call gives `None` if the connection is lost.
pub(super) struct Connection {
    node: Endpoint,
    session: Option<Session>,
    responses: Responses,
}

impl Connection {
    pub(super) async fn open(cluster: &Cluster) -> Self {
        let node = cluster.connect().await;
        let (session, responses) = node.operations.session(node.caller.clone());
        Self { node, session: Some(session), responses }
    }

    pub(super) async fn send(&mut self, id: u64, request: Request) -> Option<()> {
        let session = self.session.as_mut()?;
        let submit = async {
            let permit = match &request {
                Request::Enqueue(enqueue) => {
                    let bytes = enqueue.messages.iter().map(NewMessage::size_bound).sum();
                    session.budget().enqueue(bytes, enqueue.messages.len()).await.ok()?
                }
                Request::Publish(publish) => {
                    let bytes = publish.appends.iter().map(Append::size_bound).sum();
                    session.budget().enqueue(bytes, publish.appends.len()).await.ok()?
                }
                _ => Permit::default(),
            };
            session.submit(id, request, permit).await;
            Some(())
        };
        // A stopping server reads no more.
        let submit = self.node.operations.shutdown().run_until_cancelled(submit);
        self.node.within(PATIENCE, submit).await??
    }

    /// The next response, if there is one within `time`. Cancel safe.
    pub(super) async fn next(&mut self, time: Duration) -> Option<(u64, Response)> {
        drop(self.responses.take_room());
        // Now and then a connection breaks with a response on its way.
        self.node.within(time, self.responses.next()).await?.filter(|_| fastrand::u8(..200) > 0)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // At the end of a run there is no runtime.
        if let Some((session, runtime)) =
            self.session.take().zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn(session.close());
        }
    }
}
