//! One stream of publishes.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use felix_broker::Caller;
use felix_broker::publish::{Parents, Publisher, Rejected, Sequence};
use felix_fila_quic::{FrameReader, Head};
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::felix::publish::{Flushed, Publish, decode_number};
use felix_fila_wire::felix::{NO_REPLY, kind, put_json};
use felix_fila_wire::topic;
use quinn::{RecvStream, SendStream};

use super::replies::{End, Replies};
use super::request_stream::{RequestStream, read_view};

/// No `NUMBER` frame is longer.
const NUMBER_BYTES: usize = 64;

/// Serves one publish stream. What it has admitted is published even if this is dropped.
pub(super) async fn serve(
    publisher: Arc<Publisher>,
    quic: quinn::Connection,
    stream: RequestStream,
    (send, recv): (SendStream, RecvStream),
) {
    let replies = Arc::<Replies>::default();
    let publishes = PublishStream {
        sequence: Sequence::new(&publisher, &replies),
        caller: publisher.caller(),
        quic: &quic,
        stream: &stream,
        reader: FrameReader::new(recv),
        replies: &replies,
        unreported: Flushed::default(),
        denied: None,
        number: None,
    };
    stream.serve(send, &replies, publishes.read()).await;
}

struct PublishStream<'a> {
    sequence: Sequence<'a, Replies>,
    caller: &'a Caller,
    quic: &'a quinn::Connection,
    stream: &'a RequestStream,
    reader: FrameReader,
    replies: &'a Replies,
    /// What the next flush will report as shed.
    unreported: Flushed,
    /// The error of the first un-acked publish that was denied since the last flush.
    denied: Option<RequestError>,
    /// That of the next publish, if the client has given one.
    number: Option<topic::Sequence>,
}

impl PublishStream<'_> {
    /// Cancel safe.
    async fn read(mut self) -> Result<(), End> {
        let limit = self.stream.frame_limit;
        while let Some((head, id)) = self.replies.next_request(&mut self.reader, limit).await? {
            match head.kind {
                kind::PUBLISH | kind::PUBLISH_JSON => self.publish(head, id).await?,
                kind::FLUSH => self.flush(id).await?,
                kind::NUMBER if head.len <= NUMBER_BYTES => {
                    self.number = Some(decode_number(&self.reader.body().await?)?);
                }
                kind::USE_VIEW => {
                    self.sequence.use_view(read_view(&mut self.reader, head.len).await?).await;
                }
                other => self.replies.fail(id, DecodeError::UnknownKind(other).into())?,
            }
            self.sequence.give_way().await;
        }
        Ok(())
    }

    async fn flush(&mut self, id: u32) -> Result<(), End> {
        let failed = self.sequence.flush().await;
        match (self.caller.check_live("flush"), self.denied.take().or(failed)) {
            (Err(error), _) | (_, Some(error)) => self.replies.fail(id, error)?,
            (Ok(()), None) => self.replies.send(id, |out| {
                put_json(out, kind::REPLY, id, &std::mem::take(&mut self.unreported));
            }),
        }
        Ok(())
    }

    async fn publish(&mut self, head: Head, id: u32) -> Result<(), End> {
        let count = self.reader.u32().await?;
        let Err(rejected) = self.admit(head, id, count).await? else { return Ok(()) };
        match rejected {
            Rejected::NoRoom(_) if id == NO_REPLY => {
                // Each event takes a byte at least, whatever the frame claims.
                let count = u64::from(count).min(head.len as u64);
                self.unreported.shed += count;
                self.sequence.shed(count);
            }
            // Ending the stream would cost the publishes behind it, which may be allowed.
            Rejected::Denied(error) if id == NO_REPLY => _ = self.denied.get_or_insert(error),
            Rejected::NoRoom(error) | Rejected::Denied(error) | Rejected::Invalid(error) => {
                self.replies.fail(id, error)?;
            }
        }
        Ok(())
    }

    /// Reads a frame's body, and publishes its events once there is budget for them. A frame that
    /// took the budget before it had arrived could hold it for as long as its client liked.
    async fn admit(
        &mut self,
        head: Head,
        id: u32,
        count: u32,
    ) -> Result<Result<(), Rejected>, End> {
        let (body, room) = self.stream.body(&mut self.reader, head.len).await?;
        if self.reader.take_waited() {
            self.sequence.renew_timeout();
        }
        let (request, number) = ((id != NO_REPLY).then_some(id), self.number.take());
        let ticket =
            match while_open(self.quic, pin!(self.sequence.reserve(head.len, request))).await? {
                Ok(ticket) => ticket.numbered(number),
                Err(rejected) => return Ok(Err(rejected)),
            };
        drop(room);
        let (is_traced, mut parents) = (self.sequence.is_traced(), Parents::Absent);
        let events = Publish::survey(head.kind, count, &body, |name, value| {
            if is_traced {
                parents.see(name, value);
            }
        });
        drop(body);
        Ok(match events {
            Ok(events) => {
                while_open(self.quic, pin!(self.sequence.publish(ticket, events, parents))).await?
            }
            Err(error) => Err(Rejected::Invalid(error.into())),
        })
    }
}

/// Waits for `work` unless the connection closes first. Most work is ready at once, and then this
/// never touches the connection, which would take its lock.
async fn while_open<F: Future>(
    quic: &quinn::Connection,
    mut work: Pin<&mut F>,
) -> Result<F::Output, End> {
    if let Poll::Ready(output) = poll_fn(|cx| Poll::Ready(work.as_mut().poll(cx))).await {
        return Ok(output);
    }
    tokio::select! {
        biased;
        output = work => Ok(output),
        _ = quic.closed() => Err(End::Lost),
    }
}
