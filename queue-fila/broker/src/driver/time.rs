//! What a queue's leader does when its node's time does not fit the queue's.

use fila_core::{Batch, Command, Ledger, Millis};
use fila_replication::{Deposed, deposed};

use super::{Driver, Drivers};
use crate::{
    clock::{FUTURE, HOLD, millis},
    format::batch,
    meta::Meta,
    queue::Queue,
};

/// Whether the queue's time is ahead because of a wrong clock that has since been corrected.
fn is_in_future(meta: &Meta, ledger: &Ledger) -> bool {
    let (image, now) = (ledger.image(), meta.clock.now().wall);
    let is_corrected =
        meta.clock.is_confirmed() || image.trusted_time.is_some_and(|time| time <= now);
    image.time > now + FUTURE && is_corrected && meta.level() >= 2
}

/// The queue's last time that is known to be right, if the node's may be far ahead of the truth.
pub(super) fn doubt(meta: &Meta, ledger: &Ledger) -> Option<Millis> {
    let image = ledger.image();
    let was_absent = image.serial > 0 && meta.clock.now().wall > image.time + millis(HOLD);
    let trusted = image.trusted_time.or(was_absent.then_some(image.time));
    trusted.filter(|_| !meta.clock.is_confirmed() && meta.level() >= 2)
}

/// Brings a queue whose time is in the future back to the present, before it is led.
pub(super) async fn rewind(shared: &Drivers, queue: &Queue, term: u64) -> Result<(), Deposed> {
    let meta = &shared.definitions.meta;
    let serial = queue.read(|ledger| is_in_future(meta, ledger).then(|| ledger.image().serial + 1));
    let Some(serial) = serial else { return Ok(()) };
    let commands = vec![Command::Rewind(queue.config().policies[0].dedup_window)];
    let batch = Batch { serial, time: meta.clock.now().wall, commands };
    let entry = batch::encode(term, meta.level(), &batch);
    queue.group.propose(term, entry).await.await?.ok_or_else(|| deposed("a batch was dropped"))?;
    tracing::warn!(queue = queue.name, "moved the queue's time back from the future");
    Ok(())
}

impl Driver {
    /// Acts on a step of the node's time, or its confirmation. If it fails, the queue must be
    /// taken over afresh.
    pub(super) fn follow_clock(&mut self) -> Result<(), Deposed> {
        let (meta, now) = (&self.shared.definitions.meta, self.clock.now());
        let is_ahead = self.leader.time() > now.wall + FUTURE;
        let has_new_doubt = |ledger: &Ledger| {
            ledger.image().trusted_time.is_none() && doubt(meta, ledger).is_some()
        };
        if is_ahead || self.queue.read(|ledger| is_in_future(meta, ledger) || has_new_doubt(ledger))
        {
            return Err(deposed("the node's time has stepped"));
        }
        if self.clock.is_confirmed() {
            self.queue.read(|ledger| self.leader.trust_time(ledger, now));
        }
        Ok(())
    }
}
