//! The checks on an event that asks for a reply.

use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::headers::{REPLY_PROOF, REPLY_TO};
use felix_fila_wire::name::{check_stream, inbox_of};
use felix_fila_wire::records::Records;

use super::operation::{Publish, require_grant};
use crate::caller::Caller;

impl Publish {
    /// Refuses a request among `records` whose replies would go where `caller` has no say, since a
    /// responder would publish there for it. Then it refuses one that nobody would get.
    #[inline]
    pub(super) fn check_requests(
        &self,
        caller: &Caller,
        stream: &str,
        records: &Records,
    ) -> Result<(), RequestError> {
        let mut has_request = false;
        for (address, proof) in records.having(REPLY_TO, REPLY_PROOF) {
            self.check_reply_to(caller, address, proof)?;
            has_request = true;
        }
        if has_request && inbox_of(stream).is_none() && self.hub.lacks_subscribers(stream) {
            let why = format!("nobody subscribes to {stream:?}");
            return Err(RequestError::refused(Code::NoResponders, why));
        }
        Ok(())
    }

    /// Requires that `caller` may ask for replies on `address`.
    pub fn check_reply_to(
        &self,
        caller: &Caller,
        address: &str,
        proof: Option<&str>,
    ) -> Result<(), RequestError> {
        check_stream(address)?;
        match inbox_of(address) {
            Some(inbox) => self.inboxes.check_named(caller, (inbox, address), proof),
            None => require_grant(caller, address),
        }
    }
}
