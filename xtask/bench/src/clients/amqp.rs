//! AMQP 0-9-1, as RabbitMQ speaks it, on one channel.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytes::{Buf, BufMut};

use super::{Reader, Writer};

/// A class and a method in it. The answer to a call is the next method of its class.
type Method = [u16; 2];

const START: Method = [10, 10];
const START_OK: Method = [10, 11];
const TUNE: Method = [10, 30];
const TUNE_OK: Method = [10, 31];
const OPEN: Method = [10, 40];
const OPEN_CHANNEL: Method = [20, 10];
const DECLARE: Method = [50, 10];
const DELETE: Method = [50, 40];
const QOS: Method = [60, 10];
const CONSUME: Method = [60, 20];
const PUBLISH: Method = [60, 40];
const DELIVER: Method = [60, 60];
const ACK: Method = [60, 80];
const CONFIRM: Method = [85, 10];

const METHOD_FRAME: u8 = 1;
const HEADER_FRAME: u8 = 2;
const BODY_FRAME: u8 = 3;
const FRAME_END: u8 = 0xce;
const FRAME_BYTES: u32 = 128 << 10;
/// The name of the one queue, with its length in front.
const QUEUE: &[u8] = b"\x04jobs";
const NO_TABLE: &[u8] = &[0; 4];

pub(crate) struct Channel {
    pub(crate) requests: Writer,
    pub(crate) replies: Reader,
}

impl Channel {
    /// Logs in as the user that RabbitMQ allows on loopback.
    pub(crate) async fn open(addr: SocketAddr) -> Result<Self> {
        let (mut requests, mut replies) = super::connect(addr, None).await?;
        requests.put(b"AMQP\0\0\x09\x01");
        requests.flush().await?;
        expect(&mut replies, START).await?;
        let login = [NO_TABLE, b"\x05PLAIN", b"\0\0\0\x0c\0guest\0guest", b"\x05en_US"];
        put_method(&mut requests.queued, START_OK, &login);
        requests.flush().await?;
        expect(&mut replies, TUNE).await?;
        // One channel, and no heartbeats.
        put_method(&mut requests.queued, TUNE_OK, &[&[0, 1], &FRAME_BYTES.to_be_bytes(), &[0, 0]]);
        let mut channel = Self { requests, replies };
        channel.call(OPEN, &[b"\x01/", &[0, 0]]).await?;
        channel.call(OPEN_CHANNEL, &[&[0]]).await?;
        Ok(channel)
    }

    /// Makes the queue anew, as a durable quorum queue, and asks for publishes to be confirmed.
    pub(crate) async fn declare(&mut self) -> Result<()> {
        let kind = b"\x0cx-queue-typeS\0\0\0\x06quorum";
        self.call(DELETE, &[&[0, 0], QUEUE, &[0]]).await?;
        self.call(DECLARE, &[&[0, 0], QUEUE, &[0b10], &(kind.len() as u32).to_be_bytes(), kind])
            .await?;
        self.call(CONFIRM, &[&[0]]).await
    }

    pub(crate) async fn consume(&mut self, prefetch: u16) -> Result<()> {
        self.call(QOS, &[&[0; 4], &prefetch.to_be_bytes(), &[0]]).await?;
        self.call(CONSUME, &[&[0, 0], QUEUE, b"\x01c", &[0], NO_TABLE]).await
    }

    /// The next delivery's payload, which must fit one frame.
    pub(crate) async fn delivery(&mut self) -> Result<&[u8]> {
        expect(&mut self.replies, DELIVER).await?;
        frame(&mut self.replies, HEADER_FRAME).await?;
        frame(&mut self.replies, BODY_FRAME).await
    }

    /// Acks the first `count` deliveries. The protocol has no answer to that.
    pub(crate) async fn ack_up_to(&mut self, count: u64) -> Result<()> {
        put_method(&mut self.requests.queued, ACK, &[&count.to_be_bytes(), &[1]]);
        self.requests.flush().await
    }

    async fn call(&mut self, method: Method, arguments: &[&[u8]]) -> Result<()> {
        put_method(&mut self.requests.queued, method, arguments);
        self.requests.flush().await?;
        expect(&mut self.replies, [method[0], method[1] + 1]).await
    }
}

/// Queues a persistent message for the queue, through the default exchange.
pub(crate) fn put_publish(out: &mut Vec<u8>, payload: &[u8]) {
    put_method(out, PUBLISH, &[&[0, 0, 0], QUEUE, &[0]]);
    let len = (payload.len() as u64).to_be_bytes();
    put_frame(out, HEADER_FRAME, 1, &[0, 60, 0, 0], &[&len, &[0x10, 0, 2]]);
    put_frame(out, BODY_FRAME, 1, payload, &[]);
}

/// Reads one confirmation of publishes. A refusal is an error.
pub(crate) async fn confirmation(replies: &mut Reader) -> Result<()> {
    expect(replies, ACK).await
}

fn put_method(out: &mut Vec<u8>, method: Method, arguments: &[&[u8]]) {
    let channel = u16::from(method[0] != START[0]);
    put_frame(out, METHOD_FRAME, channel, method.map(u16::to_be_bytes).as_flattened(), arguments);
}

fn put_frame(out: &mut Vec<u8>, kind: u8, channel: u16, first: &[u8], rest: &[&[u8]]) {
    out.put_u8(kind);
    out.put_u16(channel);
    out.put_u32(rest.iter().fold(first.len(), |len, part| len + part.len()) as u32);
    out.put_slice(first);
    rest.iter().for_each(|part| out.put_slice(part));
    out.put_u8(FRAME_END);
}

async fn expect(replies: &mut Reader, method: Method) -> Result<()> {
    let body = frame(replies, METHOD_FRAME).await?;
    let wanted = body.starts_with(method.map(u16::to_be_bytes).as_flattened());
    ensure!(wanted, "RabbitMQ sent {} in place of method {method:?}", body.escape_ascii());
    Ok(())
}

async fn frame(replies: &mut Reader, kind: u8) -> Result<&[u8]> {
    let mut head = replies.take(7).await?;
    let (found, _channel, len) = (head.get_u8(), head.get_u16(), head.get_u32() as usize);
    ensure!(found == kind, "RabbitMQ sent a frame of kind {found} in place of {kind}");
    Ok(&replies.take(len + 1).await?[..len])
}
