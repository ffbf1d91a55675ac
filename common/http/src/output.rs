//! Sending long answers, which keep their room until they are taken or their client stalls.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::http::HeaderValue;
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use felix_fila_admission::{Room, SMALL};
use felix_fila_host::tcp::SEND_TIMEOUT;
use tokio::sync::mpsc;

use crate::{Peer, Text};

/// Writes an answer's body, which ends when this is dropped.
#[derive(Debug)]
pub struct Writer {
    chunks: mpsc::Sender<Bytes>,
    peer: Peer,
}

/// The client has hung up, or has stalled and been cut off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gone;

impl Peer {
    /// Room, empty so far, for an answer to it.
    pub fn answer_room(&self) -> Room {
        self.memory().answers.room(self.addr().ip())
    }

    /// A body that is written as it goes.
    pub fn stream(&self) -> (Writer, Body) {
        let (chunks, mut written) = mpsc::channel(1);
        let body = futures_util::stream::poll_fn(move |cx| {
            written.poll_recv(cx).map(|chunk| chunk.map(Ok::<_, Infallible>))
        });
        (Writer { chunks, peer: self.clone() }, Body::from_stream(body))
    }

    /// A 200 answer of `text`, whose payloads were admitted in `room`.
    pub fn send(&self, mut text: Text, mut room: Room) -> Response {
        if text.encoded_len().is_some_and(|len| len <= SMALL) {
            return Response::new(text.next().unwrap_or_default().into());
        }
        room.resize(text.len());
        let (writer, body) = self.stream();
        let mut response = Response::new(body);
        let length = text.encoded_len().map(|len| (CONTENT_LENGTH, HeaderValue::from(len)));
        response.headers_mut().extend(length);
        tokio::spawn(async move { writer.write(text, room).await });
        response
    }
}

impl Writer {
    /// Writes `text`, and then lets go of its `room`.
    pub async fn write(&self, text: Text, mut room: Room) -> Result<(), Gone> {
        for chunk in text {
            let len = chunk.len();
            let sent = room.pace(SEND_TIMEOUT, self.chunks.send(chunk)).await;
            sent.map_err(|_| self.cut_off())?.map_err(|_| Gone)?;
            room.moved(len);
        }
        Ok(())
    }

    /// Ends the answer so that the client can tell that it is not whole.
    pub fn cut_off(&self) -> Gone {
        self.peer.hang_up();
        Gone
    }

    /// Returns once the client has hung up. Cancel safe.
    pub async fn closed(&self) {
        self.chunks.closed().await;
    }
}
