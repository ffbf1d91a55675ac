//! Serving the requests that another node passes on for one of its clients.
//!
//! That node holds each request's bytes in its own budget, and its client's room for the answer,
//! which bounds what is held here.

use std::{io, sync::Arc, time::Duration};

use bytes::BytesMut;
use felix_fila_admission::Permit;
use felix_fila_wire::fila::{
    Request,
    limits::{PING_INTERVAL, SILENCE},
};
use fila_replication::transport::Stream;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::{
    frames::Frames,
    responses::Responses,
    router::{Router, Routing},
};

/// The buffer is written once it holds this much.
const WRITE_BYTES: usize = 256 << 10;
/// How long a closing connection is still read, so that its last frames are not lost to a reset.
const LINGER: Duration = Duration::from_millis(500);

impl Routing {
    pub(crate) async fn serve_relayed(self: &Arc<Self>, stream: Stream) {
        let ((mut input, mut output), (mut router, responses)) =
            (tokio::io::split(stream), self.open(true));
        let hang_up = self.storage.shutdown.child_token();
        let read = async {
            hang_up.run_until_cancelled(read(&mut input, &mut router)).await;
            router.close().await;
        };
        let write = async { write(&mut output, responses).await.inspect_err(|_| hang_up.cancel()) };
        if let ((), Ok(())) = tokio::join!(read, write) {
            let linger = async {
                output.shutdown().await?;
                tokio::io::copy(&mut input, &mut tokio::io::sink()).await
            };
            _ = timeout(LINGER, linger).await;
        }
    }
}

async fn read(input: impl AsyncRead + Unpin, router: &mut Router) -> Option<()> {
    let (mut frames, budget) = (Frames::new(input), router.budget());
    loop {
        let frame = timeout(SILENCE, frames.next()).await.ok()??;
        let (id, request) = Request::decode(&frame).ok()?;
        let permit = match &request {
            Request::Enqueue(enqueue) => {
                budget.enqueue(frame.body.len(), enqueue.messages.len()).await.ok()?
            }
            _ => Permit::default(),
        };
        let reply = router.outbox().reply(id, None);
        router.route(request, permit, reply).await;
    }
}

async fn write(mut output: impl AsyncWrite + Unpin, mut responses: Responses) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        match timeout(PING_INTERVAL, responses.wait()).await {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(_) => buffer = BytesMut::new(),
        }
        while buffer.len() < WRITE_BYTES
            && let Some((id, response)) = responses.next_ready().await
        {
            response.encode(id, &mut buffer);
        }
        timeout(SILENCE, async { output.write_all(&buffer).await.and(output.flush().await) })
            .await??;
        buffer.clear();
    }
}
