//! The way to Fila's topics: its binary protocol, at the addresses that the control plane gives.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use felix_broker::durable::TopicLog;
use felix_fila::fila::{self, ClientBuilder, PublishError, ReadError};
use felix_fila_config::HostPort;
use felix_fila_wire::control_plane::{ACCESS_PATH, Access};
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::topic::{Append, Appended, Page, Read};
use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::member::ControlPlane;
use crate::config::Config;
use crate::limits::{TOPIC_CONNECT, TOPIC_TIMEOUT};

impl ControlPlane {
    /// The topics that keep durable streams.
    pub(crate) fn topic_log(&self, config: &Config) -> Box<dyn TopicLog> {
        Box::new(Fila::new(self.clone(), config))
    }
}

/// Connects on first use, and asks for the addresses again after a call has found none that answers.
struct Fila {
    plane: ControlPlane,
    /// With the broker's key.
    plain: ClientBuilder,
    /// With its trust and its certificate too.
    secure: ClientBuilder,
    /// Those of the control plane.
    hosts: Vec<HostPort>,
    clients: RwLock<Option<Clients>>,
    is_in_doubt: Arc<AtomicBool>,
    /// Held while connecting. It has the last failure, and when that was.
    connecting: Mutex<Option<(Instant, RequestError)>>,
}

#[derive(Clone)]
struct Clients {
    addrs: Arc<[String]>,
    /// For publishes and feeds.
    live: fila::Client,
    /// For subscribers that are behind, whose pages must not hold those up.
    behind: fila::Client,
}

impl Fila {
    fn new(plane: ControlPlane, config: &Config) -> Self {
        let builder = fila::Client::builder().timeout(TOPIC_TIMEOUT);
        let plain = match (&config.controlplane_api_key, &config.controlplane_api_key_file) {
            (Some(key), _) => builder.api_key(key.expose()),
            (None, Some(file)) => builder.api_key_file(file),
            (None, None) => builder,
        };
        let secure =
            config.controlplane_ca_file.iter().fold(plain.clone().tls(), |it, ca| it.ca_file(ca));
        let identity = config.tls_cert_file.iter().zip(&config.tls_key_file);
        let secure = identity.fold(secure, |it, (cert, key)| it.client_cert(cert, key));
        let hosts = config.controlplane_url.iter().flatten().map(|url| url.addr.clone()).collect();
        let (clients, is_in_doubt, connecting) = Default::default();
        Self { plane, plain, secure, hosts, clients, is_in_doubt, connecting }
    }

    fn usable(&self) -> Option<Clients> {
        self.clients.read().clone().filter(|_| !self.is_in_doubt.load(Relaxed))
    }

    /// Callers share one attempt, and for a moment its failure.
    async fn clients(&self) -> Result<Clients, RequestError> {
        if let Some(clients) = self.usable() {
            return Ok(clients);
        }
        let mut failure = self.connecting.lock().await;
        match (self.usable(), &*failure) {
            (Some(clients), _) => return Ok(clients),
            (_, Some((at, error))) if at.elapsed() < TOPIC_CONNECT / 16 => {
                return Err(error.clone());
            }
            _ => {}
        }
        let dialled = timeout(TOPIC_CONNECT, self.dial()).await;
        let why = match dialled.unwrap_or_else(|_| Err(format!("no answer in {TOPIC_CONNECT:?}"))) {
            Ok(clients) => {
                (*self.clients.write(), *failure) = (Some(clients.clone()), None);
                self.is_in_doubt.store(false, Relaxed);
                return Ok(clients);
            }
            Err(why) => why,
        };
        if failure.is_none() {
            tracing::warn!("durable streams are out of reach: {why}");
        }
        Err(failure.insert((Instant::now(), unavailable(why))).1.clone())
    }

    /// The clients that it has stay while the addresses do, since they keep its publishes in order.
    async fn dial(&self) -> Result<Clients, String> {
        let access = self.plane.client.call(ACCESS_PATH, &self.plane.membership.me().id).await;
        let Access { port, tls, addrs } = access.map_err(|error| error.message)?;
        let beside = self.hosts.iter().map(|host| HostPort { port, ..host.clone() }.to_string());
        let addrs: Arc<[String]> = beside.chain(addrs).collect();
        let known = self.clients.read().clone();
        if let Some(known) = known.filter(|it| addrs.iter().all(|addr| it.addrs.contains(addr))) {
            return Ok(known);
        }
        let builder = if tls { &self.secure } else { &self.plain };
        let builder = builder.clone().addr(addrs.join(","));
        let (live, behind) = tokio::try_join!(builder.clone().connect(), builder.connect())
            .map_err(|it| it.to_string())?;
        Ok(Clients { addrs, live, behind })
    }
}

impl TopicLog for Fila {
    fn connect(&self) -> BoxFuture<'_, Result<(), RequestError>> {
        Box::pin(async { self.clients().await.map(drop) })
    }

    fn append(
        &self,
        topic: &str,
        append: Append,
    ) -> BoxFuture<'static, Result<Appended, RequestError>> {
        let pending = self.clients.read().as_ref().map(|it| it.live.topic(topic).append(append));
        let is_in_doubt = self.is_in_doubt.clone();
        Box::pin(async move {
            let published = pending.ok_or_else(|| unavailable("it is not connected"))?.await;
            let published = published.map_err(|error| {
                let is_silent =
                    matches!(error, PublishError::Unavailable(_) | PublishError::OutcomeUnknown(_));
                is_in_doubt.fetch_or(is_silent, Relaxed);
                refusal(error)
            })?;
            let fila::Published { position, seq, duplicate, .. } = published;
            Ok(Appended { position, seq, duplicate })
        })
    }

    fn read(&self, read: Read, is_live: bool) -> BoxFuture<'_, Result<Page, RequestError>> {
        Box::pin(async move {
            let Clients { live, behind, .. } = self.clients().await?;
            let topic = if is_live { live } else { behind }.topic(&read.topic);
            topic.page(read).await.map_err(|error| match error {
                ReadError::Invalid(why) => RequestError::refused(Code::Invalid, why),
                error => {
                    self.is_in_doubt.fetch_or(matches!(error, ReadError::Unavailable(_)), Relaxed);
                    unavailable(error)
                }
            })
        })
    }
}

fn unavailable(why: impl std::fmt::Display) -> RequestError {
    RequestError::refused(
        Code::Unavailable,
        format!("the stream is durable, and Fila cannot serve it: {why}"),
    )
}

fn refusal(error: PublishError) -> RequestError {
    match error {
        PublishError::Invalid(why) => RequestError::refused(Code::Invalid, why),
        PublishError::TopicFull(why) | PublishError::DiskFull(why) | PublishError::Refused(why) => {
            RequestError::refused(Code::LimitReached, why)
        }
        PublishError::OutcomeUnknown(_) => {
            RequestError::unknown(Code::Unavailable, error.to_string())
        }
        // The fault is not in the caller's key.
        PublishError::Unauthenticated(why) | PublishError::Denied(why) => {
            RequestError::refused(Code::Internal, format!("{why} (controlplane_api_key)"))
        }
        error => unavailable(error),
    }
}
