//! A lease as a value that can leave the process.

use std::fmt;
use std::str::FromStr;

use crate::fila::MessageId;

/// The proof of one lease: its queue, its message and its secret. It goes to another process as
/// text, through `to_string` and `parse`.
///
/// ```no_run
/// # use felix_fila::fila::LeaseToken;
/// # fn example(delivery: felix_fila::fila::Delivery, token: &str) -> Result<(), Box<dyn std::error::Error>> {
/// let token: LeaseToken = delivery.token().to_string().parse()?;
/// println!("message {} of {}", token.id(), token.queue());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct LeaseToken {
    pub(super) queue: String,
    pub(super) id: MessageId,
    pub(super) token: u64,
}

impl LeaseToken {
    /// The queue that delivered the message.
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// The message.
    pub fn id(&self) -> MessageId {
        self.id
    }
}

impl fmt::Display for LeaseToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{:016x}", self.queue, self.id, self.token)
    }
}

impl FromStr for LeaseToken {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (queue, rest) = text.trim().split_once('/')?;
            let (id, token) = rest.split_once('/').filter(|(_, token)| token.len() == 16)?;
            felix_fila_wire::fila::limits::check_queue(queue).ok()?;
            let token = u64::from_str_radix(token, 16).ok()?;
            Some(Self { queue: queue.to_owned(), id: id.parse().ok()?, token })
        };
        parse().ok_or_else(|| format!("{text:?} is not a lease token"))
    }
}
