//! Where a router puts the frames of one subscription on one connection.

use std::sync::Arc;

use felix_fila_backlog::Item;
use felix_fila_wire::felix::cursor::Cursor;
use felix_fila_wire::felix::delivery::{Events, Start};
use felix_fila_wire::felix::error::RequestError;
use tokio::sync::SetOnce;

use super::inbox::Inbox;
use super::source::Tap;
use crate::felix::error::CallError;

#[derive(Debug)]
pub(in crate::felix) struct Feed {
    inbox: Arc<Inbox>,
    tap: Tap,
    pub(in crate::felix) started: SetOnce<()>,
    /// Why no more of its frames count, though the connection goes on.
    pub(in crate::felix) ended: SetOnce<CallError>,
}

impl Feed {
    pub(in crate::felix) fn new(inbox: Arc<Inbox>, tap: Tap) -> Arc<Self> {
        Arc::new(Self { inbox, tap, started: SetOnce::new(), ended: SetOnce::new() })
    }

    pub(super) fn start(&self, start: Start) {
        self.inbox.start(self.tap, start);
        let _ = self.started.set(());
    }

    pub(super) fn set_cursor(&self, cursor: Cursor) {
        if !self.ended.initialized() {
            self.inbox.set_cursor(self.tap, cursor);
        }
    }

    pub(super) fn push(&self, item: Item<Events>) {
        if !self.ended.initialized() {
            self.inbox.push(self.tap, item);
        }
    }

    pub(super) fn end(&self, why: RequestError) {
        let _ = self.ended.set(why.into());
    }

    pub(super) fn unsubscribe(&self) {
        self.inbox.unsubscribe(self.tap);
    }
}
