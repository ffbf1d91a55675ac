//! Calls to the control plane, through whichever Fila node answers.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use felix_fila_auth::{Invalid, Secret, configured_secret};
use felix_fila_tls::ClientTls;
use felix_fila_wire::felix::error::{Code, Outcome, RequestError};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use crate::config::{BaseUrl, Config};
use crate::error::Error;
use crate::limits::{SYNC_TIMEOUT, VIEW_BYTES};

type Socket = Either<TcpStream, TlsStream<TcpStream>>;

/// Each call makes its own connection, so renewed files and moved names take effect by themselves.
pub(super) struct Client {
    urls: Vec<BaseUrl>,
    api_key: (Option<Secret>, Option<PathBuf>),
    tls: ClientTls,
    patience: Duration,
    /// Counts failures. It picks the URL to try, and then the address of its name.
    turn: AtomicUsize,
}

impl Client {
    pub(super) fn new(config: &Config) -> Result<Self, Error> {
        let interval = Duration::from_millis(config.controlplane_sync_interval_ms.into());
        let client = Self {
            urls: config.controlplane_url.clone().unwrap_or_default(),
            api_key: (
                config.controlplane_api_key.clone(),
                config.controlplane_api_key_file.clone(),
            ),
            tls: ClientTls {
                ca: config.controlplane_ca_file.clone(),
                identity: config.tls_cert_file.clone().zip(config.tls_key_file.clone()),
            },
            patience: interval.clamp(SYNC_TIMEOUT.0, SYNC_TIMEOUT.1),
            turn: 0.into(),
        };
        client.api_key()?;
        if client.urls.iter().any(|url| url.tls) {
            let unusable = |error| Error::Cluster(format!("controlplane_ca_file: {error}"));
            client.tls.config(None).map_err(unusable)?;
        }
        Ok(client)
    }

    /// Posts `request` to each node in turn until one answers it. Repeating it must be harmless.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &impl Serialize,
    ) -> Result<T, RequestError> {
        let body = Bytes::from(serde_json::json!(request).to_string());
        let (first, count) = (self.turn.load(Relaxed), self.urls.len());
        let mut failures = Vec::new();
        for turn in first..first + count {
            match self.attempt(turn, path, body.clone(), self.patience).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failures.push(failure),
            }
            self.turn.store(turn + 1, Relaxed);
        }
        let any = |holds: fn(&RequestError) -> bool| failures.iter().any(holds);
        let code =
            if any(|it| it.code == Code::Invalid) { Code::Invalid } else { Code::Unavailable };
        let was_sent = any(|it| it.outcome == Outcome::Unknown);
        let outcome = if was_sent { Outcome::Unknown } else { Outcome::Refused };
        let reasons = Vec::from_iter(failures.iter().map(|failure| &*failure.message));
        let why = format!("the control plane failed at {}", reasons.join("; "));
        Err(RequestError { outcome, ..RequestError::refused(code, why) })
    }

    /// Posts `request`, and gives the first answer that comes within `patience`. A node that is
    /// silent for `head_start` is not given up on, but the next is asked too. With one URL that is
    /// the same again, since its name may stand for several nodes.
    pub(super) async fn race<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &impl Serialize,
        head_start: Duration,
        patience: Duration,
    ) -> Option<T> {
        let body = Bytes::from(serde_json::json!(request).to_string());
        let (first, deadline) = (self.turn.load(Relaxed), Instant::now() + patience);
        let mut attempts = FuturesUnordered::new();
        for turn in first.. {
            let has_asked_all = turn >= first + self.urls.len();
            if Instant::now() >= deadline || (has_asked_all && attempts.is_empty()) {
                self.turn.store(turn, Relaxed);
                break;
            }
            attempts
                .push(self.attempt(turn, path, body.clone(), patience).map(move |it| (turn, it)));
            let next = deadline.min(Instant::now() + head_start);
            while let Ok(Some((answered, outcome))) = timeout_at(next, attempts.next()).await {
                if let Ok(answer) = outcome {
                    self.turn.store(answered, Relaxed);
                    return Some(answer);
                }
                if turn + 1 < first + self.urls.len() {
                    break;
                }
            }
        }
        None
    }

    /// Asks the node that `turn` falls to.
    async fn attempt<T: DeserializeOwned>(
        &self,
        turn: usize,
        path: &str,
        body: Bytes,
        patience: Duration,
    ) -> Result<T, RequestError> {
        let count = self.urls.len();
        let (url, mut sent, mut code) = (&self.urls[turn % count], false, Code::Unavailable);
        let attempt = async {
            let socket = self.connect(url, turn / count).await?;
            sent = true;
            self.post(socket, url, path, body).await
        };
        let silence = |_| Err(anyhow!("no answer in {patience:?}"));
        let why = match timeout(patience, attempt).await.unwrap_or_else(silence) {
            Ok((StatusCode::OK, body)) => match serde_json::from_slice(&body) {
                Ok(answer) => return Ok(answer),
                Err(error) => format!("its answer is not a control plane's: {error}"),
            },
            Ok((status, body)) => {
                sent &= !status.is_client_error();
                if status == StatusCode::BAD_REQUEST {
                    code = Code::Invalid;
                }
                explain(status, &body)
            }
            Err(error) => format!("{error:#}"),
        };
        let outcome = if sent { Outcome::Unknown } else { Outcome::Refused };
        Err(RequestError { outcome, ..RequestError::refused(code, format!("{url}: {why}")) })
    }

    fn api_key(&self) -> Result<Option<Secret>, Invalid> {
        let (value, file) = &self.api_key;
        configured_secret("controlplane_api_key", value.as_ref(), file.as_deref())
    }

    async fn connect(&self, url: &BaseUrl, turn: usize) -> anyhow::Result<Socket> {
        let mut addresses = Vec::from_iter(lookup_host(url.addr.to_string()).await?);
        let first = turn.checked_rem(addresses.len()).context("the name has no address")?;
        addresses.rotate_left(first);
        let socket = TcpStream::connect(&addresses[..]).await?;
        socket.set_nodelay(true)?;
        if !url.tls {
            return Ok(Either::Left(socket));
        }
        let connector = TlsConnector::from(Arc::new(self.tls.config(Some(b"http/1.1"))?));
        let secured = connector.connect(url.addr.host.clone().try_into()?, socket).await;
        let explain = |error| match felix_fila_tls::explain_io(&error) {
            Some(why) => anyhow!("{why} (controlplane_ca_file)"),
            None => anyhow!(error),
        };
        Ok(Either::Right(secured.map_err(explain)?))
    }

    async fn post(
        &self,
        socket: Socket,
        url: &BaseUrl,
        path: &str,
        body: Bytes,
    ) -> anyhow::Result<(StatusCode, Bytes)> {
        let mut request = Request::post(path)
            .header(HOST, url.addr.to_string())
            .header(CONTENT_TYPE, "application/json");
        if let Some(key) = self.api_key()? {
            request = request.header(AUTHORIZATION, format!("Bearer {}", key.expose()));
        }
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        let answer = async move {
            let (head, body) =
                sender.send_request(request.body(Full::new(body))?).await?.into_parts();
            let body = Limited::new(body, VIEW_BYTES).collect().await;
            Ok((head.status, body.map_err(anyhow::Error::from_boxed)?.to_bytes()))
        };
        // The connection ends once its sender is dropped, and any error of its fails the answer.
        tokio::join!(answer, connection).0
    }
}

fn explain(status: StatusCode, body: &[u8]) -> String {
    let body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let why = body["error"]["message"]
        .as_str()
        .map_or(status.to_string(), |why| why.replace(char::is_control, " "));
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => format!("{why} (controlplane_api_key)"),
        _ => why,
    }
}
