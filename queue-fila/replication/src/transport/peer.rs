//! One other node: the heartbeat that tells whether it is up, and the calls to it.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use felix_fila_wire::fila::{Code, Response, WireError};
use parking_lot::{Mutex, RwLock};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    latency::Latency,
    link::Link,
    local::Local,
    message::{Call, Clocks, Hello, MemberId, NodeId, Purpose, Status, VERSION},
    stream::{self, Stream, encode, read_json, unavailable, write_json},
};

/// The time between two heartbeats to a peer.
pub const HEARTBEAT: Duration = Duration::from_millis(100);

pub struct Peer {
    pub id: NodeId,
    pub addr: String,
    local: Arc<Local>,
    contact: RwLock<Result<Contact, String>>,
    latency: Mutex<Latency>,
    /// The first attempt to reach it is over.
    pub(super) was_tried: AtomicBool,
    forgotten: CancellationToken,
}

/// The connections to a peer, for as long as it is up.
struct Contact {
    status: Status,
    since: Instant,
    heard: Instant,
    calls: Link,
    ends: CancellationToken,
    _ending: DropGuard,
}

impl Peer {
    pub(super) fn new(id: NodeId, addr: String, local: Arc<Local>) -> Self {
        let contact = RwLock::new(Err("not tried yet".into()));
        let (latency, was_tried, forgotten) = Default::default();
        Self { id, addr, local, contact, latency, was_tried, forgotten }
    }

    pub(super) fn forget(&self) {
        self.forgotten.cancel();
    }

    /// Looks at its last status, if it is up.
    pub fn status<T>(&self, look: impl FnOnce(&Status) -> T) -> Option<T> {
        self.contact.read().as_ref().ok().map(|contact| look(&contact.status))
    }

    /// How long it usually takes to answer a heartbeat, and the longest that it has lately taken.
    pub fn round_trips(&self) -> (Duration, Duration) {
        let latency = self.latency.lock();
        (latency.usual, latency.slowest)
    }

    /// Its clocks as they read by now, if it is up and has told them.
    pub fn clocks(&self) -> Option<Clocks> {
        let contact = self.contact.read();
        let contact = contact.as_ref().ok()?;
        let (told, age) = (contact.status.clocks?, contact.heard.elapsed().as_millis() as u64);
        Some(Clocks { wall: told.wall + age, time: told.time + age, ..told })
    }

    /// Since when it has been up, or else why it is down.
    pub fn up_since(&self) -> Result<Instant, String> {
        self.contact.read().as_ref().map(|contact| contact.since).map_err(String::clone)
    }

    pub fn member(&self) -> Option<MemberId> {
        self.status(|status| status.member)
    }

    /// The term in which it says it leads `group`.
    pub fn term_of(&self, group: u64) -> Option<u64> {
        self.status(|status| status.leads.as_ref()?.get(&group).copied())?
    }

    /// Makes a call with `raw` bytes behind it. It ends at the latest when the peer goes down.
    pub async fn call<T: DeserializeOwned>(
        &self,
        call: &impl Serialize,
        raw: Vec<Bytes>,
    ) -> Result<T, WireError> {
        stream::decode(self.exchange(call, raw).await?)
    }

    /// As [`call`](Self::call), with the answer's JSON as it came.
    pub async fn call_raw(
        &self,
        call: &impl Serialize,
        raw: Vec<Bytes>,
    ) -> Result<Bytes, WireError> {
        stream::answer(self.exchange(call, raw).await?)
    }

    async fn exchange(
        &self,
        call: &impl Serialize,
        raw: Vec<Bytes>,
    ) -> Result<Response, WireError> {
        let link = self
            .contact
            .read()
            .as_ref()
            .map(|contact| contact.calls.clone())
            .map_err(|why| self.down(why))?;
        link.call(encode(call)?, raw).await
    }

    /// Opens a connection of its own. The token is cancelled when the peer goes down, which the
    /// connection by itself might not show for minutes.
    pub async fn connect(
        &self,
        purpose: impl Serialize,
    ) -> Result<(Stream, CancellationToken), WireError> {
        let contact = |contact: &Contact| (contact.status.member, contact.ends.clone());
        let (member, ends) =
            self.contact.read().as_ref().map(contact).map_err(|why| self.down(why))?;
        Ok((self.dial(Some(member), purpose).await?.0, ends))
    }

    pub(super) async fn keep_in_touch(self: Arc<Self>) {
        while let Some(Err(fault)) = self.forgotten.run_until_cancelled(self.stay_connected()).await
        {
            match fault.code {
                Code::NOT_FOUND => self.local.removed.cancel(),
                Code::STORAGE => self.local.outdated.cancel(),
                _ => {}
            }
            self.was_tried.store(true, Relaxed);
            let before = std::mem::replace(&mut *self.contact.write(), Err(fault.message.clone()));
            if before.as_ref().err() != Some(&fault.message) {
                tracing::warn!(node = self.id, addr = self.addr, "a node is down: {fault}");
            }
            self.local.changed.notify_waiters();
            sleep(HEARTBEAT).await;
        }
        *self.contact.write() = Err("it is no longer a peer".into());
    }

    /// Heartbeats have a connection to themselves, so that a long call cannot make a peer look dead.
    async fn stay_connected(&self) -> Result<Infallible, WireError> {
        let (stream, status) = self.dial(None, Purpose::<()>::Calls).await?;
        let level = self.local.level.load(Relaxed);
        if status.level() < level {
            let message = format!("its release lacks the cluster's level {level}; upgrade it");
            return Err(WireError::refused(Code::UNSUPPORTED_VERSION, message));
        }
        if self.local.is_outdated(status.member, status.start) {
            return Err(unavailable("its data directory is an old copy"));
        }
        self.local.note_progress(&status);
        let (heartbeats, drive_heartbeats) = Link::open(stream);
        let (calls, drive_calls) =
            Link::open(self.dial(Some(status.member), Purpose::<()>::Calls).await?.0);
        let (mut version, ends) = (status.leads_version, CancellationToken::new());
        *self.contact.write() = Ok(Contact {
            status,
            since: Instant::now(),
            heard: Instant::now(),
            calls,
            _ending: ends.clone().drop_guard(),
            ends,
        });
        self.was_tried.store(true, Relaxed);
        tracing::info!(node = self.id, addr = self.addr, "a node is up");
        self.local.changed.notify_waiters();
        let heartbeat = async {
            loop {
                sleep(HEARTBEAT).await;
                let cluster = self.local.cluster.get().copied();
                let call = encode(Call::<()>::Heartbeat { cluster, leads_version: version })?;
                let sent = Instant::now();
                let answer = self.patiently(heartbeats.call(call, Vec::new())).await;
                let answer = answer.inspect_err(|_| self.latency.lock().note_silence())?;
                self.latency.lock().note_answer(sent.elapsed());
                let mut status: Status = stream::decode(answer?)?;
                self.local.note_progress(&status);
                if let Ok(contact) = &mut *self.contact.write() {
                    status.leads = status.leads.or(contact.status.leads.take());
                    (contact.status, contact.heard) = (status, Instant::now());
                    if std::mem::replace(&mut version, contact.status.leads_version) != version {
                        self.local.changed.notify_waiters();
                    }
                }
            }
        };
        let lost = || Err(WireError::refused(Code::UNAVAILABLE, "the connection was lost"));
        tokio::select! {
            failed = heartbeat => failed,
            _ = drive_heartbeats => lost(),
            _ = drive_calls => lost(),
        }
    }

    async fn dial(
        &self,
        member: Option<MemberId>,
        purpose: impl Serialize,
    ) -> Result<(Stream, Status), WireError> {
        let hello = Hello {
            version: VERSION,
            cluster: self.local.cluster.get().copied(),
            from: self.local.me,
            rebuilding: self.local.rebuilding.load(Relaxed).then_some(self.local.node_id),
            start: self.local.status.lock().start,
            to: (self.id, member),
            purpose: serde_json::to_value(purpose).map_err(unavailable)?,
        };
        let dial = async {
            let mut stream = self.local.network.connect(&self.addr).await.map_err(unavailable)?;
            write_json(&mut stream, Ok(hello)).await?;
            let status = read_json(&mut stream).await?;
            Ok((stream, status))
        };
        self.patiently(dial).await?
    }

    /// Waits for an answer. Time in which this process did not run does not count against the peer.
    async fn patiently<T>(&self, answer: impl Future<Output = T>) -> Result<T, WireError> {
        let patience = self.latency.lock().patience();
        let silence = async {
            for _ in 0..4 {
                sleep(patience / 4).await;
            }
        };
        tokio::select! {
            biased;
            answer = answer => Ok(answer),
            () = silence => Err(unavailable("it does not answer")),
        }
    }

    fn down(&self, why: &str) -> WireError {
        WireError::refused(Code::UNAVAILABLE, format!("node {} is down: {why}", self.id))
    }
}
