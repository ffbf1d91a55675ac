//! Writing and reading two keys of the runtime store, and one setting of a queue.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use felix_fila::fila::{Admin, AdminError, QueueSettings};

use super::Shared;
use crate::history::{Event, Outcome};
use crate::queues::BACKLOG;

/// This register is a cap on the backlog, which starts so high that it never holds.
const SETTING: &str = "max_backlog";
const HIGH: u64 = 1 << 32;

pub(super) async fn run(shared: Arc<Shared>, client: usize, mut rng: Rng) {
    let admin = shared.clients[client].admin();
    while shared.producers.rests(Duration::from_millis(rng.u64(..200))).await {
        let (register, start) = (["a", "b", SETTING][rng.usize(..3)], shared.recorder.now());
        if rng.u8(..3) == 0 {
            let value = HIGH + shared.numbers.fetch_add(1, Relaxed) + 1;
            let outcome = match write(&admin, register, value).await {
                Ok(()) => Outcome::Done,
                Err(AdminError::OutcomeUnknown(why)) => Outcome::Unknown(why),
                Err(error) => Outcome::Refused(error.to_string()),
            };
            shared.recorder.call(start, Event::Write { register: register.into(), value, outcome });
            continue;
        }
        match read(&admin, register).await {
            Ok(value) => {
                shared.recorder.call(start, Event::Read { register: register.into(), value })
            }
            Err(error) => shared.failed("read", error),
        }
    }
}

async fn write(admin: &Admin, register: &str, value: u64) -> Result<(), AdminError> {
    match register {
        SETTING => admin.update_queue(BACKLOG, QueueSettings::new().max_backlog(value)).await,
        _ => admin.set_config(register, &value.to_string()).await,
    }
}

async fn read(admin: &Admin, register: &str) -> Result<Option<u64>, AdminError> {
    Ok(match register {
        SETTING => admin.inspect_queue(BACKLOG).await?.settings.max_backlog,
        // Nobody writes 0, so the checker reports a value that is not a number.
        _ => admin.get_config(register).await?.map(|text| text.parse().unwrap_or(0)),
    })
}
