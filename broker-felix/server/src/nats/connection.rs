//! One client, from its `CONNECT` to its close.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use felix_broker::Caller;
use felix_broker::publish::Publisher;
use felix_fila_wire::nats::{Connect, Info, error_line};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::encoder::Encoder;
use super::end::End;
use super::input::Input;
use super::outbox::Outbox;
use super::publishes::Publishes;
use super::reader::Reader;
use super::writer;
use super::{Parts, Shared};
use crate::limits::NATS_LINGER;

/// A client that has been let in.
pub(super) struct Client {
    pub(super) caller: Caller,
    pub(super) connect: Option<Connect>,
    /// What it was first told.
    pub(super) info: Info,
    pub(super) input: Input,
    pub(super) _counted: [Arc<()>; 2],
}

pub(super) async fn serve(
    shared: &Shared,
    Client { caller, connect, info, input, _counted }: Client,
    mut from: Box<dyn AsyncRead + Send + Unpin>,
    mut to: Box<dyn AsyncWrite + Send + Unpin>,
) {
    let (Parts { operations, shutdown, meters, .. }, has_connected) =
        (&shared.parts, connect.is_some());
    let Connect { verbose, echo, headers, no_responders, protocol, .. } =
        connect.unwrap_or_default();
    let (is_verbose, takes_headers) = (verbose.unwrap_or(true), headers == Some(true));
    let origin = (echo == Some(false)).then(|| format!("{:016x}", fastrand::u64(..)));
    let outbox = Outbox::new(Encoder::new(takes_headers, origin.clone(), caller.key().is_some()));
    if is_verbose && has_connected {
        outbox.say("+OK\r\n");
    }
    let publisher = Publisher::new(operations.publish.clone(), caller.clone());
    let (acks, hears_no_responders) =
        (Arc::default(), takes_headers && no_responders == Some(true));
    let publishes =
        Publishes::new(&shared.parts, &publisher, &acks, &outbox, origin, hears_no_responders);
    let (id, max_payload, pinged) = (info.client_id, info.max_payload, Notify::new());
    let mut reader = Reader {
        parts: &shared.parts,
        id,
        caller: &caller,
        outbox: &outbox,
        pinged: &pinged,
        publishes,
        is_verbose,
        max_payload,
    };
    let end = {
        let mut writing = pin!(writer::run(&shared.parts, &outbox, &mut to));
        // In no fixed order, since either of the first two could use up the task's whole turn.
        let end = tokio::select! {
            end = shutdown.publishing.track_future(reader.run(input, &mut from)) => Ok(end),
            end = &mut writing => Err(end.err().unwrap_or(End::Broken)),
            _ = caller.watch_grants(|| outbox.recheck(&caller)) => Ok(End::error(match caller.has_token() {
                true => "User Authentication Expired",
                false => "User Authentication Revoked",
            })),
            () = announce(shared, info, &outbox, &pinged), if protocol >= Some(1) => Ok(End::Broken),
        };
        match end {
            // The writer has stopped, maybe within a message.
            Err(end) => Some(end),
            Ok(End::Shutdown) => tokio::select! {
                end = &mut writing => end.err(),
                () = async {
                    shutdown.draining.cancelled().await;
                    outbox.drain_all();
                    pending().await
                } => None,
            },
            Ok(end) => {
                outbox.finish(end);
                timeout(NATS_LINGER, writing).await.ok().and_then(Result::err)
            }
        }
    };
    // The end of the connection is the report of a gap, so no other member of a group needs one.
    outbox.close(matches!(end, Some(End::Gap)));
    if let Some(End::Stalled | End::Gap) = end {
        meters.nats_cut_off.fetch_add(1, Relaxed);
    }
    if let None | Some(End::Gap) = end {
        close(from, to, End::Closed).await;
    }
}

/// Tells the client of each change to the cluster's brokers, and of a shutdown. Never returns.
async fn announce(shared: &Shared, mut info: Info, outbox: &Outbox, pinged: &Notify) {
    let changes = async {
        // The addresses would be of no use to a page.
        if let Some(membership) = shared.membership().filter(|_| !info.connect_urls.is_empty()) {
            // Clients distrust the addresses that came before TLS began. They are sent again after
            // the first `PONG`, since some clients take nothing else before that.
            if info.tls_required {
                pinged.notified().await;
                info.connect_urls.clear();
            }
            let mut changes = membership.changes();
            loop {
                let urls = shared.connect_urls();
                if std::mem::replace(&mut info.connect_urls, urls) != info.connect_urls {
                    outbox.say(&info.line());
                }
                changes.next().await;
            }
        }
        pending::<()>().await;
    };
    shared.lame_duck.run_until_cancelled(changes).await;
    outbox.say(&Info { ldm: true, ..info }.line());
    pending().await
}

/// Says why, if there is an error, and closes. Closing on unread bytes would send a reset, which could
/// overtake what was written.
pub(super) async fn close(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    end: End,
) {
    let closing = async {
        if let End::Error(text) = end {
            to.write_all(error_line(&text).as_bytes()).await?;
        }
        to.shutdown().await?;
        copy(&mut from, &mut sink()).await
    };
    _ = timeout(NATS_LINGER, closing).await;
}
