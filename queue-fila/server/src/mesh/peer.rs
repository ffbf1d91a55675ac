//! One other node: the pulse that tells whether it is up, and the calls to it.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use bytes::Bytes;
use felix_fila_wire::fila::{Code, Fault, Response};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Call, Hello, MemberId, Mesh, NodeId, PATIENCE, PULSE, Purpose, Status, Stream, VERSION,
    link::Link, transport,
};

pub(crate) struct Peer {
    pub(crate) id: NodeId,
    pub(crate) addr: String,
    contact: RwLock<Result<Contact, String>>,
    forgotten: CancellationToken,
}

/// A spell of being up.
struct Contact {
    status: Status,
    since: Instant,
    calls: Link,
    ends: CancellationToken,
    _ending: DropGuard,
}

impl Peer {
    pub(super) fn new(id: NodeId, addr: String) -> Self {
        let contact = RwLock::new(Err("not tried yet".into()));
        Self { id, addr, contact, forgotten: CancellationToken::new() }
    }

    pub(super) fn forget(&self) {
        self.forgotten.cancel();
    }

    /// Looks at its last status, if it is up.
    pub(crate) fn status<T>(&self, look: impl FnOnce(&Status) -> T) -> Option<T> {
        self.contact.read().as_ref().ok().map(|contact| look(&contact.status))
    }

    /// Since when it has been up, or else why it is down.
    pub(crate) fn up_since(&self) -> Result<Instant, String> {
        self.contact.read().as_ref().map(|contact| contact.since).map_err(String::clone)
    }

    pub(crate) fn member(&self) -> Option<MemberId> {
        self.status(|status| status.member)
    }

    /// The term in which it says it leads `group`.
    pub(crate) fn term_of(&self, group: u64) -> Option<u64> {
        self.status(|status| status.leads.as_ref()?.get(&group).copied())?
    }

    /// Makes a call with `raw` bytes behind it. It ends at the latest when the peer goes down.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        call: &Call,
        raw: Vec<Bytes>,
    ) -> Result<T, Fault> {
        transport::decode(self.exchange(call, raw).await?)
    }

    /// As [`call`](Self::call), with the answer's JSON as it came.
    pub(crate) async fn call_raw(&self, call: &Call, raw: Vec<Bytes>) -> Result<Bytes, Fault> {
        transport::answer(self.exchange(call, raw).await?)
    }

    async fn exchange(&self, call: &Call, raw: Vec<Bytes>) -> Result<Response, Fault> {
        let link = self
            .contact
            .read()
            .as_ref()
            .map(|contact| contact.calls.clone())
            .map_err(|why| self.down(why))?;
        link.call(call, raw).await
    }

    /// Opens a connection of its own. The token is cancelled when the peer goes down, which the
    /// connection by itself might not show for minutes.
    pub(crate) async fn connect(
        &self,
        mesh: &Mesh,
        purpose: Purpose,
    ) -> Result<(Stream, CancellationToken), Fault> {
        let contact = |contact: &Contact| (contact.status.member, contact.ends.clone());
        let (member, ends) =
            self.contact.read().as_ref().map(contact).map_err(|why| self.down(why))?;
        Ok((self.dial(mesh, Some(member), purpose).await?.0, ends))
    }

    pub(super) async fn keep_in_touch(self: Arc<Self>, mesh: Arc<Mesh>) {
        while let Some(Err(fault)) =
            self.forgotten.run_until_cancelled(self.stay_connected(&mesh)).await
        {
            if fault.code == Code::NOT_FOUND {
                mesh.removed.cancel();
            }
            let before = std::mem::replace(&mut *self.contact.write(), Err(fault.message.clone()));
            if before.as_ref().err() != Some(&fault.message) {
                tracing::warn!(node = self.id, addr = self.addr, "a node is down: {fault}");
            }
            mesh.news.notify_waiters();
            sleep(PULSE).await;
        }
        *self.contact.write() = Err("it is no longer a peer".into());
    }

    /// Pulses have a connection to themselves, so that a long call cannot make a peer look dead.
    async fn stay_connected(&self, mesh: &Mesh) -> Result<Infallible, Fault> {
        let (stream, status) = self.dial(mesh, None, Purpose::Calls).await?;
        let format = mesh.format.load(Relaxed);
        if !status.reads(format) {
            let message =
                format!("its release cannot read the cluster's format {format}; upgrade it");
            return Err(Fault::refused(Code::UNSUPPORTED_VERSION, message));
        }
        let (pulses, drive_pulses) = Link::open(stream);
        let (calls, drive_calls) =
            Link::open(self.dial(mesh, Some(status.member), Purpose::Calls).await?.0);
        let (mut version, ends) = (status.leads_version, CancellationToken::new());
        *self.contact.write() = Ok(Contact {
            status,
            since: Instant::now(),
            calls,
            _ending: ends.clone().drop_guard(),
            ends,
        });
        tracing::info!(node = self.id, addr = self.addr, "a node is up");
        mesh.news.notify_waiters();
        let pulse = async {
            loop {
                sleep(PULSE).await;
                let pulse =
                    Call::Pulse { cluster: mesh.cluster.get().copied(), leads_version: version };
                let answer = timeout(PATIENCE, pulses.call(&pulse, Vec::new())).await;
                let mut status: Status = transport::decode(answer.map_err(|_| silent())??)?;
                if let Ok(contact) = &mut *self.contact.write() {
                    status.leads = status.leads.or(contact.status.leads.take());
                    contact.status = status;
                    if std::mem::replace(&mut version, contact.status.leads_version) != version {
                        mesh.news.notify_waiters();
                    }
                }
            }
        };
        let lost = || Err(Fault::refused(Code::UNAVAILABLE, "the connection was lost"));
        tokio::select! {
            failed = pulse => failed,
            _ = drive_pulses => lost(),
            _ = drive_calls => lost(),
        }
    }

    async fn dial(
        &self,
        mesh: &Mesh,
        member: Option<MemberId>,
        purpose: Purpose,
    ) -> Result<(Stream, Status), Fault> {
        let hello = Hello {
            version: VERSION,
            cluster: mesh.cluster.get().copied(),
            from: mesh.me,
            rebuilding: mesh.rebuilding.load(Relaxed).then_some(mesh.node_id),
            to: (self.id, member),
            purpose,
        };
        timeout(PATIENCE, transport::dial(mesh.security(), &self.addr, &hello))
            .await
            .map_err(|_| silent())?
    }

    fn down(&self, why: &str) -> Fault {
        Fault::refused(Code::UNAVAILABLE, format!("node {} is down: {why}", self.id))
    }
}

fn silent() -> Fault {
    Fault::refused(Code::UNAVAILABLE, format!("no answer within {PATIENCE:?}"))
}
