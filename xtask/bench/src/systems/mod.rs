//! The brokers under test: how each is started, and how its clients carry a [`Flow`].

mod felix;
mod fila;
#[cfg(feature = "nats")]
mod nats;
mod resp;
mod valkey;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use felix_fila_harness::{Broker, BrokerBuilder, Process};
use tempfile::TempDir;

use crate::flow::Flow;

const NATS_SERVER: &str = "nats-server";
const VALKEY_SERVER: &str = "valkey-server";

/// A run's clients. They run until they are aborted, so any end is a failure.
pub(crate) type Tasks = tokio::task::JoinSet<Result<()>>;

/// A server together with the client that drives it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum System {
    Felix,
    Fila,
    Nats,
    ValkeyStreams,
}

impl System {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Felix => "Felix",
            Self::Fila => "Fila",
            Self::Nats => "NATS (TLS, async-nats)",
            Self::ValkeyStreams => "Valkey Streams (fsync always)",
        }
    }

    /// How to install it, if it is a peer that is not on the `PATH`.
    pub(crate) fn missing(self) -> Option<String> {
        let (program, install) = match self {
            Self::Felix | Self::Fila => return None,
            Self::Nats => (NATS_SERVER, "`apt-get install nats-server` puts it in /usr/sbin"),
            Self::ValkeyStreams => (
                VALKEY_SERVER,
                "`micromamba create -p DIR -c conda-forge valkey-server` puts it in DIR/bin",
            ),
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        let found = std::env::split_paths(&path).any(|dir| dir.join(program).is_file());
        (!found).then(|| format!("{program} is not on the PATH and is left out; {install}"))
    }

    /// Starts a server, connects its clients, and leaves them in `tasks` carrying `flow`.
    pub(crate) async fn start(
        self,
        site: &Site,
        flow: &Arc<Flow>,
        tasks: &mut Tasks,
    ) -> Result<Server> {
        match self {
            Self::Felix => felix::fanout(site, flow, tasks).await,
            Self::Fila => fila::queue(site, flow, tasks).await,
            #[cfg(feature = "nats")]
            Self::Nats => nats::fanout(site, flow, tasks).await,
            #[cfg(not(feature = "nats"))]
            Self::Nats => anyhow::bail!("this build has no NATS client: run `cargo xtask bench`"),
            Self::ValkeyStreams => valkey::queue(site, flow, tasks).await,
        }
    }
}

/// A server's process and files, which go when this is dropped.
#[derive(Debug)]
pub(crate) enum Server {
    Ours(Box<Broker>),
    Peer { process: Process, _dir: TempDir },
}

impl Server {
    pub(crate) fn pid(&self) -> u32 {
        match self {
            Self::Ours(broker) => broker.pid(),
            Self::Peer { process, .. } => process.pid(),
        }
    }
}

/// The directory of this binary, which holds the brokers too.
///
/// The servers' files also go there: `/tmp` is often memory, where a sync is free.
#[derive(Debug)]
pub(crate) struct Site(PathBuf);

impl Site {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(std::env::current_exe()?.parent().context("no directory")?.into()))
    }

    pub(crate) fn binary(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn scratch(&self) -> Result<TempDir> {
        Ok(TempDir::new_in(&self.0)?)
    }

    /// Starts one of our brokers. Settings in this process's environment reach it, for trying them.
    pub(crate) fn start(&self, broker: BrokerBuilder, profile: Option<&str>) -> Broker {
        let broker = broker.scratch_in(&self.0).inherit_settings();
        profile.into_iter().fold(broker, BrokerBuilder::config).start()
    }
}
