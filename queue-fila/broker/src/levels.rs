//! Which requests need every node to be of a later release than the first.

use felix_fila_wire::fila::{Action, LeaseKind, NewMessage, Request, WireError};

/// Refuses what a cluster at `level` cannot do, or some of its nodes cannot read. A publish or a
/// read needs no check: its topic could not be made, and a node that has just started may not know the
/// level yet.
pub(crate) fn check(request: &Request, level: u32) -> Result<(), WireError> {
    match request {
        _ if level >= 2 => Ok(()),
        Request::Enqueue(enqueue) => check_messages(&enqueue.messages, level),
        Request::Consume(consume) if matches!(consume.kind, LeaseKind::Receive(_)) => {
            require("a receive", level)
        }
        Request::Settle { settlements, .. } => {
            settlements.iter().try_for_each(|one| check_action(&one.action, level))
        }
        _ => Ok(()),
    }
}

pub(crate) fn check_messages(messages: &[NewMessage], level: u32) -> Result<(), WireError> {
    let check = |message: &NewMessage| match message.job {
        Some(_) => require("a cost, priority, time, replace key or kept result", level),
        None if message.headers.check_size().is_ok() => Ok(()),
        None => require("a message with over 64 KiB of attributes", level),
    };
    messages.iter().filter(|_| level < 2).try_for_each(check)
}

/// Makes `action` the nearest that a cluster at `level` has, if there is one.
pub(crate) fn fit(action: &mut Action, level: u32) -> Result<(), WireError> {
    match *action {
        Action::Hide(0) if level < 2 => *action = Action::Nack { delay_ms: Some(0), error: None },
        Action::Hide(span) if level < 2 => *action = Action::Extend(span),
        _ => {}
    }
    check_action(action, level)
}

fn check_action(action: &Action, level: u32) -> Result<(), WireError> {
    match action {
        Action::Hide(_) => require("hiding a message", level),
        Action::Complete { .. } => require("an ack with a result or a cost", level),
        Action::Progress(..) => require("reporting progress", level),
        Action::BackOff { .. } => require("backing off", level),
        Action::Reject(_) => require("a nack to the dead letters", level),
        _ => Ok(()),
    }
}

/// Refuses `what` below level 2.
pub(crate) fn require(what: &str, level: u32) -> Result<(), WireError> {
    let refusal = || WireError::invalid(format!("{what} needs every node to be up and upgraded"));
    (level >= 2).then_some(()).ok_or_else(refusal)
}
