//! Taking back the time that a wrong clock gave a ledger.

use std::sync::Arc;

use super::Image;
use crate::{Millis, Seq, Table};

/// Moves the ledger's time back to `time`, and with it all that was dated after that. No
/// idempotency key is then remembered for longer than `dedup_window`.
pub(super) fn rewind(image: &mut Image, time: Millis, dedup_window: Millis) {
    let by = std::mem::replace(&mut image.time, time).saturating_sub(time);
    let earlier = |at: Millis| at.saturating_sub(by).max(1);
    // What was dated by a clock that was less wrong than the last must not come out as old, or it
    // would be deleted for its age. Nothing since the last trusted time is older than that.
    let floor = image.trusted_time.map_or(1, |trusted| trusted.min(time));
    let excess = |at: Millis| at.saturating_sub(earlier(at).max(floor));
    for messages in &mut image.messages {
        // A delay that was asked for before stays. A backoff may be from either time.
        let is_dated = |one: &crate::Message| one.enqueued_at > time || one.attempts > 0;
        edit(messages, is_dated, |message| {
            let back = if message.enqueued_at > time { excess(message.enqueued_at) } else { 0 };
            message.enqueued_at -= back;
            message.edit(|extra| {
                extra.due = extra.due.map(|due| if due > time { earlier(due) } else { due });
                extra.expires = extra.expires.map(|at| at.saturating_sub(back).max(1));
            });
        });
    }
    edit(&mut image.producers, |one| one.heard_at > time, |one| one.heard_at = time);
    edit(
        &mut image.outcomes,
        |outcome| outcome.deleted_at > time,
        |outcome| {
            let back = excess(outcome.deleted_at);
            (outcome.deleted_at, outcome.until) =
                (outcome.deleted_at - back, outcome.until.saturating_sub(back));
        },
    );
    if !image.held_keys.is_empty() {
        Arc::make_mut(&mut image.held_keys).values_mut().for_each(|until| *until = earlier(*until));
    }
    let latest = time + dedup_window;
    edit(&mut image.seen, |seen| seen.until > latest, |seen| seen.until = latest);
}

fn edit<T: Clone>(table: &mut Table<T>, is_due: impl Fn(&T) -> bool, change: impl Fn(&mut T)) {
    let keys: Vec<Seq> =
        table.iter().filter(|(_, item)| is_due(item)).map(|(key, _)| key).collect();
    keys.into_iter().for_each(|key| _ = table.get_mut(key).map(&change));
}
