//! The demo's topic, and one event followed to a subscriber and to two queues.

use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};

use super::clients::Clients;
use super::round_trip::{check, through_felix};

const QUEUES: [&str; 2] = ["billing", "mail"];
const STREAM: &str = "orders.acme";
const FED_BY_ORDERS: &str = r#""fed_by":["orders""#;

/// Makes the topic and binds its queues. Publishes one event, and tells where it has arrived.
pub(super) async fn set_up(fila: &Clients, felix: &Clients) -> Result<String> {
    fila.declare("topic", "orders", "--streams orders.* --retention 1h --max-bytes 64MiB").await?;
    for queue in QUEUES {
        fila.declare("queue", queue, "--ttl 10m --on-expiry delete").await?;
        // A kept data directory has the binding already.
        if !fila.run(&format!("queue inspect {queue} --json")).await?.contains(FED_BY_ORDERS) {
            fila.run(&format!("topic bind orders {queue}")).await?;
        }
    }
    let event =
        format!(r#"{{"event":"order.paid","order":{}}}"#, UNIX_EPOCH.elapsed()?.as_millis());
    check(&event, through_felix(felix, STREAM, &event)).await.context("the subscriber")?;
    let mut story = format!("Published once, to {STREAM}: {event}\n  a Felix subscriber got it\n");
    for queue in QUEUES {
        check(&event, find(fila, queue, &event)).await.context(queue)?;
        story += &format!("  the queue {queue} got it\n");
    }
    Ok(story + "\n")
}

/// Consumes `queue` up to `event`. The last run's events may be ahead of it.
async fn find(fila: &Clients, queue: &str, event: &str) -> Result<String> {
    loop {
        let message = fila.run(&format!("consume {queue} --count 1")).await?;
        if message.trim_end() == event {
            return Ok(message);
        }
    }
}
