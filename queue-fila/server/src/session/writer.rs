//! Writing a connection's answers and deliveries, as many to a write as are at hand.

use std::{io, sync::Arc};

use bytes::BytesMut;
use felix_fila_wire::fila::{Response, limits as wire};
use fila_core::{Body, ConsumerId, Delivery, Seq};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::mpsc::UnboundedReceiver,
    task::spawn_blocking,
    time::timeout,
};

use super::outbox::Letter;
use crate::{
    format::{self, content::Content},
    limits,
    meters::spans,
    node::Node,
    queue::{Order, Queue, portion, translate},
};

/// The buffer is written once it holds this much.
const WRITE_BYTES: usize = 256 << 10;

pub(super) struct Writer<'a, W> {
    node: &'a Arc<Node>,
    output: &'a mut W,
    buffer: BytesMut,
}

impl<'a, W: AsyncWrite + Unpin> Writer<'a, W> {
    pub(super) fn new(node: &'a Arc<Node>, output: &'a mut W) -> Self {
        Self { node, output, buffer: BytesMut::new() }
    }

    /// Writes until every sender is gone, or the client is.
    pub(super) async fn run(mut self, mut letters: UnboundedReceiver<Letter>) -> io::Result<()> {
        loop {
            match timeout(wire::PING_INTERVAL, letters.recv()).await {
                Ok(None) => return Ok(()),
                Ok(Some(letter)) => self.put(letter).await?,
                // A client that is being paced gets no answers to its pings, and would give up.
                Err(_) => {
                    self.buffer = BytesMut::new();
                    Response::Done.encode(0, &mut self.buffer);
                }
            }
            while let Ok(letter) = letters.try_recv() {
                self.put(letter).await?;
            }
            self.flush().await?;
        }
    }

    async fn put(&mut self, letter: Letter) -> io::Result<()> {
        match letter {
            Letter::Frame { id, response, .. } => self.put_frame(id, &response).await,
            Letter::Deliveries(queue, consumer, deliveries) => {
                let mut rest = deliveries.as_slice();
                while !rest.is_empty() {
                    let bodies =
                        rest.iter().take(wire::BATCH).map(|delivery| delivery.message.body);
                    let (some, others) = rest.split_at(portion(bodies, limits::READ_BYTES));
                    self.put_deliveries(&queue, consumer, some).await?;
                    rest = others;
                }
                Ok(())
            }
        }
    }

    async fn put_deliveries(
        &mut self,
        queue: &Arc<Queue>,
        consumer: ConsumerId,
        some: &[Delivery],
    ) -> io::Result<()> {
        let contents = match contents(self.node, queue, some).await {
            Ok(contents) => contents,
            // The queue was deleted, and its files with it.
            Err(_) if queue.is_stopped() => return Ok(()),
            Err(error) => {
                let fault = self.node.fail(error);
                return self.put_frame(0, &Response::Ended { consumer, fault }).await;
            }
        };
        let mut deliveries = Vec::with_capacity(some.len());
        for (delivery, content) in some.iter().zip(contents) {
            match content {
                Some(content) => deliveries.push(translate::delivery(queue, delivery, content)),
                None => queue.send(Order::Unsent(delivery.seq, delivery.lease.token)).await,
            }
        }
        spans::deliveries(&self.node.tracer, queue, &mut deliveries);
        self.put_frame(0, &Response::Deliver { consumer, deliveries }).await
    }

    async fn put_frame(&mut self, id: u64, response: &Response) -> io::Result<()> {
        response.encode(id, &mut self.buffer);
        if self.buffer.len() >= WRITE_BYTES { self.flush().await } else { Ok(()) }
    }

    /// A client that takes nothing for as long as one may be silent is given up on.
    async fn flush(&mut self) -> io::Result<()> {
        let mut rest = &self.buffer[..];
        while !rest.is_empty() {
            if timeout(wire::SILENCE, self.output.write_buf(&mut rest)).await?? == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
        }
        self.buffer.clear();
        timeout(wire::SILENCE, self.output.flush()).await?
    }
}

/// From the cache if they are all there, as they are unless the queue has a backlog.
async fn contents(
    node: &Node,
    queue: &Arc<Queue>,
    deliveries: &[Delivery],
) -> io::Result<Vec<Option<Content>>> {
    let cached = |delivery: &Delivery| {
        let bytes = node.log.cached(format::location(delivery.message.body))?;
        Some(Content::decode(&bytes).map(Some))
    };
    if let Some(contents) = deliveries.iter().map(cached).collect() {
        return contents;
    }
    let bodies: Vec<(Seq, Body)> =
        deliveries.iter().map(|one| (one.seq, one.message.body)).collect();
    let (queue, log) = (queue.clone(), node.log.clone());
    spawn_blocking(move || queue.contents(&log, &bodies)).await?
}
