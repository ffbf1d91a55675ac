//! The client of each broker. It connects at its first call in a process, by the options that it
//! was given and then the variables that the command lines read.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use felix_fila::felix::{self, ClusterClient, ReconnectPolicy};
use felix_fila::fila;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::SetOnce;

use crate::arguments::named;
use crate::call::Call;
use crate::errors::Failure;
use crate::options::{options, with};
use crate::runtime::{self, Local};

options!(Settings {
    felix: String,
    fila: String,
    api_key: String,
    api_key_file: PathBuf,
    ca_file: PathBuf,
    client_cert: (PathBuf, PathBuf),
    fila_tls: bool,
    fila_timeout: Duration,
    felix_reconnect: Reconnect,
});

options!(Reconnect { attempts: u32, backoff: Duration, max_backoff: Duration, deadline: Duration });

#[pyclass(frozen, module = "felix_fila._native")]
pub(crate) struct Felix(Lazy<ClusterClient>);

#[pymethods]
impl Felix {
    #[new]
    fn new(options: &Bound<PyAny>) -> PyResult<Self> {
        Lazy::new(options).map(Self)
    }

    /// Tells the broker, after a `flush` if that is asked for. The next call connects again.
    fn close(&self, flush: bool) -> PyResult<Call> {
        let client = self.0.take();
        Call::new(async move {
            let Some(client) = client else { return Ok(()) };
            let flushed = if flush { client.flush().await.map(drop) } else { Ok(()) };
            client.close().await;
            Ok(flushed?)
        })
    }
}

impl Felix {
    pub(crate) fn target(
        &self,
    ) -> PyResult<impl Future<Output = Result<ClusterClient, Failure>> + use<>> {
        self.0.get(|settings| {
            let addr = settings.felix.clone().or_else(|| variable("FELIX_ADDR"));
            let mut config = with!(
                felix::ClientConfig::from_env().map_err(Failure::invalid)?,
                api_key_file(&settings.api_key_file),
                api_key(&settings.api_key),
                ca_file(&settings.ca_file),
            );
            if let Some((cert, key)) = &settings.client_cert {
                config = config.client_cert(cert, key);
            }
            let policy = settings.felix_reconnect.as_ref().map(|given| {
                with!(
                    ReconnectPolicy::default(),
                    attempts(given.attempts),
                    backoff(given.backoff),
                    max_backoff(given.max_backoff),
                    deadline(given.deadline),
                )
            });
            let seeds = [addr.unwrap_or(felix::DEFAULT_ADDR.into())];
            let connect = ClusterClient::connect(seeds, config, policy.unwrap_or_default());
            Ok(async { Ok(connect.await?) })
        })
    }
}

#[pyclass(frozen, module = "felix_fila._native")]
pub(crate) struct Fila(Lazy<fila::Client>);

#[pymethods]
impl Fila {
    #[new]
    fn new(options: &Bound<PyAny>) -> PyResult<Self> {
        Lazy::new(options).map(Self)
    }

    /// The connections close when the calls that use them have ended. The next call connects again.
    fn close(&self) -> PyResult<Call> {
        let client = self.0.take();
        Call::new(async move {
            drop(client);
            Ok(())
        })
    }
}

impl Fila {
    pub(crate) fn target(
        &self,
    ) -> PyResult<impl Future<Output = Result<fila::Client, Failure>> + use<>> {
        self.0.get(|settings| {
            let connect = fila_builder(settings)?.connect();
            Ok(async {
                connect.await.map_err(|error| match error {
                    fila::ConnectError::Unreachable(why) => {
                        let advice = "start it with `fila serve`, or set FILA_ADDR";
                        Failure::new("Unavailable", format!("{why}; {advice}"))
                    }
                    error => error.into(),
                })
            })
        })
    }
}

fn fila_builder(settings: &Settings) -> Result<fila::ClientBuilder, Failure> {
    let path = |name| variable(name).map(PathBuf::from);
    let (api_key, api_key_file) = match (&settings.api_key, &settings.api_key_file) {
        (None, None) => (variable("FILA_API_KEY"), path("FILA_API_KEY_FILE")),
        (key, file) => (key.clone(), file.clone()),
    };
    if api_key.is_some() && api_key_file.is_some() {
        return Err(Failure::invalid("set FILA_API_KEY or FILA_API_KEY_FILE, not both"));
    }
    let mut builder = with!(
        fila::Client::builder(),
        addr(settings.fila.clone().or_else(|| variable("FILA_ADDR"))),
        timeout(settings.fila_timeout),
        api_key(api_key),
        api_key_file(api_key_file),
        ca_file(settings.ca_file.clone().or_else(|| path("FILA_CA"))),
    );
    match (settings.client_cert.clone(), path("FILA_CERT"), path("FILA_CERT_KEY")) {
        (Some((cert, key)), ..) | (None, Some(cert), Some(key)) => {
            builder = builder.client_cert(cert, key);
        }
        (None, Some(both), None) => builder = builder.client_cert(&both, &both),
        (None, None, Some(_)) => return Err(Failure::invalid("FILA_CERT_KEY needs FILA_CERT")),
        (None, None, None) => {}
    }
    let is_on = |flag: String| {
        !["0", "f", "false", "n", "no", "off"].contains(&flag.to_lowercase().as_str())
    };
    let tls = settings.fila_tls.unwrap_or_else(|| variable("FILA_TLS").is_some_and(is_on));
    Ok(if tls { builder.tls() } else { builder })
}

fn variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.display().to_string())
}

/// One attempt to connect, which all the calls that come during it wait for.
type Connecting<T> = Arc<SetOnce<Result<T, Failure>>>;

struct Lazy<T> {
    settings: Settings,
    current: Mutex<Option<Local<Connecting<T>>>>,
}

impl<T: Clone + Send + Sync + 'static> Lazy<T> {
    fn new(options: &Bound<PyAny>) -> PyResult<Self> {
        let settings: Settings = named("options", options)?;
        if settings.api_key.is_some() && settings.api_key_file.is_some() {
            return Err(Failure::invalid("give api_key or api_key_file, not both").into());
        }
        Ok(Self { settings, current: Mutex::default() })
    }

    /// The client. `connect` makes one if there is none, or only a failure or the parent process's.
    fn get<C, F>(
        &self,
        connect: C,
    ) -> PyResult<impl Future<Output = Result<T, Failure>> + use<T, C, F>>
    where
        C: FnOnce(&Settings) -> Result<F, Failure>,
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let found = self.current.lock().as_ref().and_then(|local| local.with(Arc::clone).ok());
        let connecting = match found.filter(|found| !matches!(found.get(), Some(Err(_)))) {
            Some(found) => found,
            None => {
                let (connect, connecting) = (connect(&self.settings)?, Connecting::default());
                let outcome = connecting.clone();
                runtime::spawn(async move { drop(outcome.set(connect.await)) })?;
                *self.current.lock() = Some(Local::new(connecting.clone())?);
                connecting
            }
        };
        Ok(async move { connecting.wait().await.clone() })
    }

    fn take(&self) -> Option<T> {
        self.current.lock().take()?.with(|connecting| connecting.get()?.clone().ok()).ok()?
    }
}
