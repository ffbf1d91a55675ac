//! One client connection, from its handshake to its close.

use std::sync::Arc;

use felix_fila_tls::quic::{FrameReader, varint};
use felix_fila_wire::felix::close;
use felix_fila_wire::felix::control::Role;
use quinn::{Incoming, ServerConfig};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::broker::Broker;
use crate::control::Control;
use crate::ingress::Ingress;
use crate::limits::{CONTROL_WINDOW, HELLO_TIMEOUT, PUBLISH_WINDOW, REQUEST_STREAMS};
use crate::replies::{self, End, Replies};
use crate::{Config, cache, control};

pub(crate) const SHUTTING_DOWN: &str = "the broker is shutting down";

/// A connection whose handshake is done.
#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) broker: Arc<Broker>,
    pub(crate) id: u64,
    pub(crate) quic: quinn::Connection,
}

/// The receive window of each stream of a publish connection. Together they are about its budget.
pub(crate) fn publish_window(config: &Config) -> u64 {
    let budget = config.pub_conn_inflight_bytes.min(config.pub_inflight_bytes);
    ((budget / REQUEST_STREAMS) as u64).clamp(PUBLISH_WINDOW.0, PUBLISH_WINDOW.1)
}

pub(crate) async fn serve(
    broker: Arc<Broker>,
    id: u64,
    incoming: Incoming,
    config: Arc<ServerConfig>,
) {
    let (peer, deadline) = (incoming.remote_address(), Instant::now() + HELLO_TIMEOUT);
    let opened = timeout_at(deadline, async {
        let quic = incoming.accept_with(config)?.await?;
        Ok::<_, quinn::ConnectionError>((quic.accept_bi().await?, quic))
    });
    let ((send, recv), quic) = match broker.stopping.run_until_cancelled(opened).await {
        Some(Ok(Ok(opened))) => opened,
        Some(Ok(Err(error))) => return tracing::debug!(%peer, %error, "a handshake failed"),
        Some(Err(_)) | None => return,
    };
    let _counted = broker.meters.connections.enter();
    let connection = Connection { broker: broker.clone(), id, quic };
    let replies = Arc::<Replies>::default();
    let session = connection.session(FrameReader::new(recv), &replies, deadline);
    match replies::converse(&broker, send, &replies, session).await {
        Some(failure) => {
            tracing::debug!(%peer, %failure, "a client broke the protocol");
            connection.quic.close(close::PROTOCOL.into(), failure.message.as_bytes());
        }
        None if broker.stopping.is_cancelled() => {
            connection.quic.close(close::SHUTDOWN.into(), SHUTTING_DOWN.as_bytes());
        }
        None => connection.quic.close(close::DONE.into(), b"the control stream has ended"),
    }
}

impl Connection {
    /// Serves the connection until its control stream ends, or a shutdown has drained it.
    async fn session(
        &self,
        mut reader: FrameReader,
        replies: &Replies,
        deadline: Instant,
    ) -> Result<(), End> {
        let role = control::greet(&self.broker, &mut reader, replies, deadline).await?;
        self.open_windows(role);
        let control = Control::new(self, role, replies);
        let work = async {
            match role {
                Role::Event => control.drained().await,
                Role::Publish => self.broker.publishing.track_future(self.publishes()).await,
                Role::Cache => {
                    self.requests(|stream| cache::serve(self.broker.clone(), stream)).await
                }
            }
        };
        tokio::select! {
            outcome = control.serve(reader) => outcome,
            () = work => Ok(()),
        }
    }

    fn open_windows(&self, role: Role) {
        let config = &self.broker.config;
        let streams = REQUEST_STREAMS as u64 + 1;
        let (streams, receive, send) = match role {
            Role::Event => (1, CONTROL_WINDOW, config.subscriber_send_window),
            // With room for every stream's window, one that waits for budget cannot keep out the
            // rest of the frame that holds it.
            Role::Publish => (streams, streams * publish_window(config), CONTROL_WINDOW),
            Role::Cache => (streams, config.cache_conn_recv_window, config.cache_send_window),
        };
        self.quic.set_max_concurrent_bi_streams(varint(streams));
        self.quic.set_receive_window(varint(receive));
        self.quic.set_send_window(send);
    }

    async fn publishes(&self) {
        let ingress = Arc::new(Ingress::new(self.clone()));
        self.requests(|stream| self.broker.publishing.track_future(ingress.clone().serve(stream)))
            .await;
    }

    /// Gives each request stream a task, until a shutdown.
    async fn requests<F>(&self, serve: impl Fn((quinn::SendStream, quinn::RecvStream)) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut tasks = JoinSet::new();
        loop {
            tokio::select! {
                Ok(stream) = self.quic.accept_bi() => drop(tasks.spawn(serve(stream))),
                Some(_) = tasks.join_next() => {}
                () = self.broker.stopping.cancelled() => break,
            }
        }
        tasks.join_all().await;
    }
}
