//! One client connection, from its welcome to its close.

use std::sync::Arc;

use felix_broker::cluster::Cluster;
use felix_broker::meters::{LiveCount, Meters};
use felix_broker::publish::Publisher;
use felix_broker::{Operations, Shutdown};
use felix_fila_http::Memory;
use felix_fila_quic::FrameReader;
use felix_fila_wire::felix::control::Role;
use futures_util::FutureExt;
use quinn::{RecvStream, SendStream};
use tokio::task::JoinSet;

use super::cache::CacheStream;
use super::client::{self, Client};
use super::control::Control;
use super::handshake::Welcomed;
use super::publish;
use super::replies::{End, Replies};
use super::request_stream::RequestStream;
use super::subscriptions::Subscriptions;
use crate::config::Config;

/// Serves welcomed connections, giving each of their streams the operation that it is for.
pub(crate) struct Connections {
    pub(crate) config: Arc<Config>,
    pub(crate) operations: Operations,
    pub(crate) cluster: Cluster,
    pub(crate) meters: Arc<Meters>,
    pub(crate) memory: Memory,
    pub(crate) shutdown: Shutdown,
}

impl Connections {
    pub(super) async fn serve(&self, id: u64, welcomed: Welcomed) {
        let Welcomed { quic, send, reader, replies, caller, role, counted: _counted } = welcomed;
        let client = Client { id, quic, caller };
        let requests = self.run(&client, role, reader, &replies);
        let error = replies.write_during(send, requests, self.config.drain_timeout()).await;
        client::close(&client.quic, error, self.shutdown.stopping.is_cancelled());
    }

    /// Serves the connection until its control stream ends, its key is revoked, or a shutdown has
    /// drained it.
    async fn run(
        &self,
        client: &Client,
        role: Role,
        reader: FrameReader,
        replies: &Replies,
    ) -> Result<(), End> {
        let Operations { subscribe, store, stats, .. } = &self.operations;
        let subscriptions = &Subscriptions::new(
            client.clone(),
            subscribe.clone(),
            &self.config,
            self.meters.clone(),
        );
        let caller = &client.caller;
        let control = Control {
            caller,
            role,
            replies,
            subscriptions,
            subscribe,
            store,
            stats,
            cluster: &self.cluster,
        };
        let work = async {
            match role {
                Role::Event => {
                    self.shutdown.draining.cancelled().await;
                    subscriptions.finish().await;
                }
                Role::Publish => {
                    self.shutdown.publishing.track_future(self.publishes(client)).await
                }
                Role::Cache => self.cache_requests(client).await,
            }
        };
        tokio::select! {
            revoked = caller.watch_grants(|| subscriptions.recheck()) => Err(End::Error(revoked)),
            outcome = control.serve(reader) => outcome,
            revoked = control.push_views() => Err(End::Error(revoked)),
            () = work => Ok(()),
        }
    }

    async fn publishes(&self, client: &Client) {
        let publisher =
            Arc::new(Publisher::new(self.operations.publish.clone(), client.caller.clone()));
        self.accept_streams(client, &self.meters.publish_streams, |stream, halves| {
            let served = publish::serve(publisher.clone(), client.quic.clone(), stream, halves);
            self.shutdown.publishing.track_future(served)
        })
        .await;
    }

    async fn cache_requests(&self, client: &Client) {
        self.accept_streams(client, &self.meters.cache_streams, |stream, halves| {
            let (cache, caller) = (self.operations.cache.clone(), client.caller.clone());
            CacheStream { cache, caller, routing: self.cluster.routing() }.serve(stream, halves)
        })
        .await;
    }

    /// Gives each request stream a task, counted in `open`, until a shutdown.
    async fn accept_streams<F>(
        &self,
        client: &Client,
        open: &LiveCount,
        serve: impl Fn(RequestStream, (SendStream, RecvStream)) -> F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let (stopping, mut tasks) = (&self.shutdown.stopping, JoinSet::new());
        loop {
            tokio::select! {
                Ok(halves) = client.quic.accept_bi() => {
                    let ip = client.quic.remote_address().ip();
                    let stream = RequestStream::new(&self.config, self.memory.clone(), ip, stopping.clone());
                    let served = serve(stream, halves);
                    let counted = open.enter();
                    tasks.spawn(served.map(move |()| drop(counted)));
                }
                Some(_) = tasks.join_next() => {}
                () = stopping.cancelled() => break,
            }
        }
        tasks.join_all().await;
    }
}
