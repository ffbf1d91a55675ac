//! Serving the requests that another node passes on for one of its clients.
//!
//! That node holds each request's bytes in its own budget, and its client's room for the answer,
//! which bounds what is held here.

use std::{sync::Arc, time::Duration};

use felix_fila_admission::Permit;
use felix_fila_wire::fila::{Request, limits::SILENCE};
use fila_replication::transport::Stream;
use tokio::{
    io::{AsyncRead, AsyncWriteExt},
    time::timeout,
};

use super::{
    frames::Frames,
    router::{Router, Routing},
};

/// How long a closing connection is still read, so that its last frames are not lost to a reset.
const LINGER: Duration = Duration::from_millis(500);

impl Routing {
    pub(crate) async fn serve_relayed(self: &Arc<Self>, stream: Stream) {
        let ((mut input, mut output), (mut router, responses)) =
            (tokio::io::split(stream), self.open(None));
        let hang_up = self.storage.shutdown.child_token();
        let read = async {
            hang_up.run_until_cancelled(read(&mut input, &mut router)).await;
            router.close().await;
        };
        let write =
            async { responses.write_to(&mut output).await.inspect_err(|_| hang_up.cancel()) };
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
            Request::Publish(publish) => {
                budget.enqueue(frame.body.len(), publish.appends.len()).await.ok()?
            }
            _ => Permit::default(),
        };
        let reply = router.outbox().reply(id, None);
        router.route(request, permit, reply).await;
    }
}
