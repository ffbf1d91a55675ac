//! One client connection, from its welcome to its close.

use std::sync::Arc;

use felix_fila_auth::{Seat, Session};
use felix_fila_quic::{FrameReader, varint};
use felix_fila_wire::felix::close;
use felix_fila_wire::felix::control::Role;
use felix_fila_wire::felix::error::{Code, RequestError};
use quinn::{Incoming, ServerConfig};
use tokio::task::JoinSet;

use crate::access::{self, Operation, Permitted};
use crate::broker::Broker;
use crate::cluster::Side;
use crate::control::Control;
use crate::door::{self, Admitted, Guest};
use crate::ingress::Ingress;
use crate::limits::{CONTROL_WINDOW, PUBLISH_WINDOW, REQUEST_STREAMS};
use crate::meters::Refused;
use crate::replies::{self, End, Replies};
use crate::{Config, cache};

pub(crate) const SHUTTING_DOWN: &str = "the broker is shutting down";

/// A connection that has been welcomed.
#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) broker: Arc<Broker>,
    pub(crate) id: u64,
    pub(crate) quic: quinn::Connection,
    pub(crate) session: Session,
    pub(crate) side: Side,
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
    seat: Seat,
) {
    let admitted = Box::pin(door::admit(&broker, incoming, config, seat));
    let Some(Some(guest)) = broker.stopping.run_until_cancelled(admitted).await else { return };
    let Guest { quic, send, reader, replies, admitted } = guest;
    let Admitted { session, role, side, counted: _counted } = admitted;
    let connection = Connection { broker: broker.clone(), id, quic, session, side };
    let requests = connection.run(role, reader, &replies);
    let fault = replies::converse(&broker, send, &replies, requests).await;
    close(&broker, &connection.quic, fault);
}

/// Closes a connection whose control stream has ended, by `fault` if there was one.
pub(crate) fn close(broker: &Broker, quic: &quinn::Connection, fault: Option<RequestError>) {
    let (code, reason) = match &fault {
        Some(RequestError { code: Code::Unauthenticated, message, .. }) => {
            (close::UNAUTHENTICATED, message.as_str())
        }
        Some(failure) => {
            tracing::debug!(peer = %quic.remote_address(), %failure, "a client broke the protocol");
            (close::PROTOCOL, failure.message.as_str())
        }
        None if broker.stopping.is_cancelled() => (close::SHUTDOWN, SHUTTING_DOWN),
        None => (close::DONE, "the control stream has ended"),
    };
    quic.close(code.into(), reason.as_bytes());
}

impl Connection {
    /// Checks `operation` against the grants of this connection's key.
    pub(crate) fn permit(&self, operation: Operation) -> Result<Permitted, RequestError> {
        operation.permit(&self.session).inspect_err(|_| self.broker.meters.refused(Refused::Denied))
    }

    /// Serves the connection until its control stream ends, its key is revoked, or a shutdown has
    /// drained it.
    async fn run(&self, role: Role, reader: FrameReader, replies: &Replies) -> Result<(), End> {
        self.open_windows(role);
        let control = Control::new(self, role, replies);
        let work = async {
            match role {
                Role::Event => control.drained().await,
                Role::Publish => self.broker.publishing.track_future(self.publishes()).await,
                Role::Cache => self.requests(|stream| cache::serve(self.clone(), stream)).await,
            }
        };
        let revoked = async {
            let mut session = self.session.clone();
            loop {
                session.changed().await;
                match session.check_live("connection") {
                    Ok(()) => control.review(),
                    Err(denied) => return access::refusal(denied),
                }
            }
        };
        tokio::select! {
            why = revoked => Err(End::Fault(why)),
            outcome = control.serve(reader) => outcome,
            why = control.tell_of_views() => Err(End::Fault(why)),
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
