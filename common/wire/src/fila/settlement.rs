//! What a consumer can do with a lease.

use bytes::{BufMut, Bytes, BytesMut};

use super::{
    MessageId,
    fields::{self, Decoded},
    limits::{self, check_range, of_field},
};
use crate::codec::{Put, Reader};

/// One action on one lease.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settlement {
    /// The message.
    pub id: MessageId,
    /// The delivery's token.
    pub token: u64,
    /// What to do.
    pub action: Action,
}

/// What a consumer can do with a lease.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// The work is done: delete the message.
    Ack,
    /// The attempt failed.
    Nack {
        /// The wait before the next attempt, if not the queue's.
        delay_ms: Option<u64>,
        /// What went wrong.
        error: Option<String>,
    },
    /// Make the lease end this many milliseconds from now.
    Extend(u64),
    /// The work was never started: return the message at no attempt's cost.
    Release,
    /// Let the lease run out, and free the consumer's slot when it has.
    Abandon,
    /// As `Ack`, but also after the lease has ended, unless the message is leased again.
    Discard,
    /// Keep the message from consumers for this many milliseconds from now, also if the token is
    /// that of an earlier receive.
    Hide(u64),
    /// As `Ack`, with more to say.
    Complete {
        /// What the job gave.
        result: Option<Bytes>,
        /// What it really cost.
        cost: Option<u32>,
    },
    /// As `Extend`, and this many millionths of the job are done.
    Progress(u64, u32),
    /// As `Release`, and nothing more is delivered for a while.
    BackOff {
        /// For how long.
        hold_ms: u64,
        /// Of the message's bucket of this throttle, or else of its fairness key.
        throttle: Option<String>,
    },
    /// The attempt failed with this text, and the message is a dead letter at once.
    Reject(Option<String>),
}

impl Action {
    /// Checks every field against its limit.
    pub fn check(&self) -> Result<(), String> {
        let lease = |ms| {
            of_field("lease_ms", check_range("the lease in ms", Some(ms), 1, limits::LEASE_MS))
        };
        match self {
            Self::Nack { delay_ms, .. } => {
                of_field("delay_ms", check_range("the delay in ms", *delay_ms, 0, limits::SPAN_MS))
            }
            Self::Extend(ms) => lease(*ms),
            Self::Hide(ms) => check_range("the time in ms", Some(*ms), 0, limits::LEASE_MS),
            Self::Complete { result, cost } => {
                let (size, most) =
                    (result.as_ref().map(|it| it.len() as u64), limits::RESULT_BYTES);
                of_field(
                    "result",
                    check_range("the result's size in bytes", size, 0, most as u64),
                )?;
                of_field("cost", check_range("the cost", *cost, 1, u32::MAX.into()))
            }
            Self::Progress(ms, done) => {
                let done =
                    check_range("the millionths done", Some(*done), 0, limits::ALL_DONE.into());
                lease(*ms).and(of_field("progress", done))
            }
            Self::BackOff { hold_ms, throttle } => {
                of_field(
                    "hold_ms",
                    check_range("the hold in ms", Some(*hold_ms), 1, limits::HOLD_MS),
                )?;
                let name =
                    throttle.iter().try_for_each(|name| limits::check_name("throttle", name));
                of_field("throttle", name)
            }
            Self::Ack | Self::Release | Self::Abandon | Self::Discard | Self::Reject(_) => Ok(()),
        }
    }

    /// The progress of a job of which `fraction` is done, unless that is not from 0 to 1.
    pub fn progress(lease_ms: u64, fraction: f64) -> Result<Self, String> {
        match (0.0..=1.0).contains(&fraction) {
            true => Ok(Self::Progress(
                lease_ms,
                (fraction * f64::from(limits::ALL_DONE)).round() as u32,
            )),
            false => Err(format!("progress: it is {fraction}; it must be from 0 to 1")),
        }
    }

    /// Whether its consumer still holds the message afterwards.
    pub fn renews(&self) -> bool {
        matches!(self, Self::Extend(_) | Self::Progress(..))
    }

    /// Whether it can change a throttle, and so needs a grant for that.
    pub fn reaches_throttles(&self) -> bool {
        matches!(
            self,
            Self::Complete { cost: Some(_), .. } | Self::BackOff { throttle: Some(_), .. }
        )
    }

    /// An upper bound on the size of its settlement in a frame.
    pub fn size_bound(&self) -> usize {
        64 + match self {
            Self::Nack { error: Some(text), .. }
            | Self::Reject(Some(text))
            | Self::BackOff { throttle: Some(text), .. } => text.len(),
            Self::Complete { result: Some(result), .. } => result.len(),
            _ => 0,
        }
    }
}

impl Settlement {
    pub(super) fn encode(&self, out: &mut BytesMut) {
        self.id.encode(out);
        out.put_u64_le(self.token);
        match &self.action {
            Action::Ack => out.put_u8(0),
            Action::Nack { delay_ms, error } => {
                out.put_u8(1);
                fields::put_optional(out, *delay_ms);
                fields::put_text(out, error.as_deref());
            }
            Action::Extend(ms) => {
                out.put_u8(2);
                out.put_varint(*ms);
            }
            Action::Release => out.put_u8(3),
            Action::Abandon => out.put_u8(4),
            Action::Discard => out.put_u8(5),
            Action::Hide(ms) => {
                out.put_u8(6);
                out.put_varint(*ms);
            }
            Action::Complete { result, cost } => {
                out.put_u8(7);
                out.put_varint(cost.unwrap_or(0).into());
                fields::put_optional(out, result.as_ref().map(|result| result.len() as u64));
                out.put_slice(result.as_deref().unwrap_or_default());
            }
            Action::Progress(ms, done) => {
                out.put_u8(8);
                out.put_varint(*ms);
                out.put_varint((*done).into());
            }
            Action::BackOff { hold_ms, throttle } => {
                out.put_u8(9);
                out.put_varint(*hold_ms);
                fields::put_text(out, throttle.as_deref());
            }
            Action::Reject(error) => {
                out.put_u8(10);
                fields::put_text(out, error.as_deref());
            }
        }
    }

    pub(super) fn decode(reader: &mut Reader) -> Decoded<Self> {
        let (id, token) = (MessageId::decode(reader)?, reader.u64()?);
        let action = match reader.u8()? {
            0 => Action::Ack,
            1 => Action::Nack { delay_ms: fields::optional(reader)?, error: fields::text(reader)? },
            2 => Action::Extend(reader.varint()?),
            3 => Action::Release,
            4 => Action::Abandon,
            5 => Action::Discard,
            6 => Action::Hide(reader.varint()?),
            7 => {
                let cost = Some(fields::narrow(reader, "the cost")?).filter(|cost| *cost > 0);
                let (length, start) = (fields::optional(reader)?, reader.position());
                let result = length.map(|length| reader.take(length as usize)).transpose()?;
                Action::Complete { result: result.map(|_| reader.since(start)), cost }
            }
            8 => Action::Progress(reader.varint()?, fields::narrow(reader, "the progress")?),
            9 => Action::BackOff { hold_ms: reader.varint()?, throttle: fields::text(reader)? },
            10 => Action::Reject(fields::text(reader)?),
            tag => return Err(fields::unknown("action", tag)),
        };
        Ok(Self { id, token, action })
    }
}
