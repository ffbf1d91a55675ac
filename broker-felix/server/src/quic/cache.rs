//! One stream of cache requests.

use std::sync::Arc;

use bytes::Bytes;
use felix_broker::Caller;
use felix_broker::cache::{Cache, Operation};
use felix_broker::cluster::Routing;
use felix_fila_admission::SMALL;
use felix_fila_quic::FrameReader;
use felix_fila_wire::felix::cache::put_value;
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::felix::{NO_REPLY, kind};
use quinn::{RecvStream, SendStream};

use super::replies::{End, Replies};
use super::request_stream::{RequestStream, read_view};

pub(super) struct CacheStream {
    pub(super) cache: Arc<Cache>,
    pub(super) caller: Caller,
    pub(super) routing: Routing,
}

impl CacheStream {
    pub(super) async fn serve(self, stream: RequestStream, (send, recv): (SendStream, RecvStream)) {
        let replies = Replies::default();
        let requests = self.read(FrameReader::new(recv), &replies, &stream);
        stream.serve(send, &replies, requests).await;
    }

    async fn read(
        mut self,
        mut reader: FrameReader,
        replies: &Replies,
        stream: &RequestStream,
    ) -> Result<(), End> {
        while let Some((head, id)) = replies.next_request(&mut reader, stream.frame_limit).await? {
            if head.kind == kind::USE_VIEW {
                self.routing.use_view(read_view(&mut reader, head.len).await?).await;
                continue;
            }
            let (body, _room) = stream.body(&mut reader, head.len).await?;
            let (mut outcome, mut room) = (self.request(head.kind, &body).await, None);
            if let Ok(Some(len)) = outcome.as_ref().map(|value| value.as_ref().map(Bytes::len))
                && len > SMALL
                && let room = room.insert(stream.reply_room())
                && !room.try_reserve(len)
            {
                // The value may leave the cache meanwhile, and must not be held. Only a get has one.
                drop(outcome);
                room.reserve(len).await;
                outcome = self.request(head.kind, &body).await;
            }
            room.into_iter().filter(|_| id != NO_REPLY).for_each(|room| replies.hold(room));
            match outcome {
                Ok(value) => replies.send(id, |out| put_value(out, id, value.as_deref())),
                Err(error) => replies.fail(id, error)?,
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn request(&self, kind: u8, body: &Bytes) -> Result<Option<Bytes>, RequestError> {
        let (key, operation) = Operation::decode(kind, body)?;
        let key = self.cache.authorize(&self.caller, key, &operation)?;
        self.routing.check()?;
        self.cache.apply(key, operation).await
    }
}
