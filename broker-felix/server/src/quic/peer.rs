//! A connection on which another broker of the cluster asks for this one's view.
//!
//! It is never welcomed, so it stays within the bounds on strangers, and learns only a view's id.

use felix_broker::cluster::SharedLease;
use felix_fila_quic::FrameReader;
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::peer::PeerHello;
use felix_fila_wire::felix::{from_json, kind, put_json};

use super::replies::{End, Replies};
use crate::limits::HELLO_BYTES;

/// Answers the `first` question, which came under its id, and each one after it.
pub(super) async fn serve(
    lease: &SharedLease,
    first: (u32, PeerHello),
    mut reader: FrameReader,
    replies: &Replies,
) -> Result<(), End> {
    let (mut id, mut hello) = first;
    loop {
        let status = lease.answer(&hello.peer);
        replies.send(id, |out| put_json(out, kind::REPLY, id, &status));
        tokio::task::coop::consume_budget().await;
        let limit = ("the limit of a hello", HELLO_BYTES);
        let Some((head, next)) = replies.next_request(&mut reader, limit).await? else {
            return Ok(());
        };
        if head.kind != kind::CONTROL {
            return Err(DecodeError::UnknownKind(head.kind).into());
        }
        (id, hello) = (next, from_json(&reader.body().await?)?);
    }
}
