//! Events as `MSG` and `HMSG`.

use std::collections::VecDeque;

use bytes::{BufMut, Bytes, BytesMut};
use felix_broker::subscribe::Frame;
use felix_fila_admission::SMALL;
use felix_fila_auth::Proof;
use felix_fila_wire::headers::{Headers, REPLY_PROOF, REPLY_TO};
use felix_fila_wire::name::check_stream;
use felix_fila_wire::nats;

use super::proofs::Proofs;

/// The header that tells a subscriber how many messages it missed before this one.
const GAP: &str = "Felix-Gap";
/// The header that marks the messages of a client which wants none of its own.
pub(super) const ORIGIN: &str = "Felix-Origin";

/// Whether a header is the broker's own, which a NATS client can neither set nor be passed.
pub(super) fn is_reserved(name: &str) -> bool {
    [GAP, ORIGIN, REPLY_TO, REPLY_PROOF].iter().any(|own| own.eq_ignore_ascii_case(name))
}

/// The bytes of one write. Long payloads are not copied.
#[derive(Default)]
pub(super) struct Output {
    /// These come first.
    pub(super) chunks: VecDeque<Bytes>,
    pub(super) tail: BytesMut,
    /// The frames that the chunks are of, which count against `subscriber_total_bytes`.
    pub(super) frames: Vec<Frame>,
}

impl Output {
    pub(super) fn len(&self) -> usize {
        self.tail.len() + self.chunks.iter().map(Bytes::len).sum::<usize>()
    }

    /// Ends a message's line with `size`, and adds its headers and its `payload`, a part of `whole`.
    #[inline]
    fn put_body(&mut self, block: &[u8], payload: &[u8], whole: &Bytes) {
        self.tail.put_slice(itoa::Buffer::new().format(block.len() + payload.len()).as_bytes());
        self.tail.put_slice(b"\r\n");
        self.tail.put_slice(block);
        match payload.len() > SMALL {
            true => self.chunks.extend([self.tail.split().freeze(), whole.slice_ref(payload)]),
            false => self.tail.put_slice(payload),
        }
        self.tail.put_slice(b"\r\n");
    }
}

/// What a message says of the subscription that it is for.
pub(super) struct Recipient<'a> {
    pub(super) sid: &'a [u8],
    /// A member gets its own messages, since no other would.
    pub(super) is_member: bool,
    /// What it has missed since its last message: a count, or `None` for any number.
    pub(super) gap: &'a mut Option<Option<u64>>,
}

pub(super) struct Encoder {
    pub(super) takes_headers: bool,
    origin: Option<String>,
    /// With auth on.
    pub(super) proofs: Option<Proofs>,
    /// The start of a `MSG`, and the headers of an `HMSG`, kept for their memory.
    scratch: (Vec<u8>, BytesMut),
}

impl Encoder {
    pub(super) fn new(takes_headers: bool, origin: Option<String>, has_auth: bool) -> Self {
        Self {
            takes_headers,
            origin,
            proofs: has_auth.then(Proofs::default),
            scratch: Default::default(),
        }
    }

    /// Adds at most `most` messages from `frame`. Gives their number, and that of the events gone through.
    pub(super) fn frame(
        &mut self,
        out: &mut Output,
        to: &mut Recipient,
        frame: &Frame,
        most: u64,
    ) -> (u64, u64) {
        let (events, chunks, mut start) =
            (frame.events(), out.chunks.len(), std::mem::take(&mut self.scratch.0));
        start.clear();
        [b"MSG ", events.stream.as_bytes(), b" ", to.sid, b" "]
            .into_iter()
            .for_each(|part| start.put_slice(part));
        let (whole, mut sent, mut seen) = (events.records.bytes(), 0, 0);
        for (headers, payload) in events.records.iter() {
            if sent == most {
                break;
            }
            seen += 1;
            if headers.is_empty() && to.gap.is_none() {
                out.tail.put_slice(&start);
                out.put_body(b"", payload, whole);
                sent += 1;
            } else {
                let headers = Headers::from_wire(whole.slice_ref(headers)).unwrap_or_default();
                sent += u64::from(self.event(
                    out,
                    to,
                    &events.stream,
                    &headers,
                    &whole.slice_ref(payload),
                ));
            }
        }
        self.scratch.0 = start;
        out.frames.extend((out.chunks.len() > chunks).then(|| frame.clone()));
        (sent, seen)
    }

    /// Adds one message, unless it is the client's own and that wants none.
    pub(super) fn event(
        &mut self,
        out: &mut Output,
        to: &mut Recipient,
        stream: &str,
        headers: &Headers,
        payload: &Bytes,
    ) -> bool {
        if self
            .origin
            .as_deref()
            .is_some_and(|own| !to.is_member && headers.get(ORIGIN) == Some(own))
        {
            return false;
        }
        let reply = headers.get(REPLY_TO).filter(|address| check_stream(address).is_ok());
        if let Some((proofs, address)) = self.proofs.as_mut().zip(reply)
            && let Some(proof) = headers.get(REPLY_PROOF).and_then(Proof::parse)
        {
            proofs.receive(address, proof);
        }
        let gap =
            to.gap.take().map(|count| count.map_or("unknown".into(), |count| count.to_string()));
        let passed = headers.iter().filter(|(name, _)| self.takes_headers && !is_reserved(name));
        let block = &mut self.scratch.1;
        block.clear();
        for (name, value) in passed.chain(gap.as_deref().map(|gap| (GAP, gap))) {
            if block.is_empty() {
                [nats::headers::VERSION, "\r\n"]
                    .into_iter()
                    .for_each(|part| block.put_slice(part.as_bytes()));
            }
            nats::headers::put(block, name, value);
        }
        if !block.is_empty() {
            block.put_slice(b"\r\n");
        }
        out.tail.put_slice(if block.is_empty() { b"MSG " } else { b"HMSG " });
        let mut size = itoa::Buffer::new();
        let size = (!block.is_empty()).then(|| size.format(block.len()));
        for word in [
            Some(stream.as_bytes()),
            Some(to.sid),
            reply.map(str::as_bytes),
            size.map(str::as_bytes),
        ]
        .into_iter()
        .flatten()
        {
            out.tail.put_slice(word);
            out.tail.put_u8(b' ');
        }
        out.put_body(block, payload, payload);
        true
    }
}

/// The message that tells the subscription `sid` that a request on `reply` has no responder.
pub(super) fn put_no_responders(out: &mut BytesMut, reply: &str, sid: &[u8]) {
    let parts: [&[u8]; 5] =
        [b"HMSG ", reply.as_bytes(), b" ", sid, b" 16 16\r\nNATS/1.0 503\r\n\r\n\r\n"];
    parts.into_iter().for_each(|part| out.put_slice(part));
}
