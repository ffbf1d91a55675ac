//! A subscriber that falls behind keeps the newest events, and is told how many it missed. Start
//! `felix serve` first.

use std::time::Duration;

use felix_fila::felix::{Client, ClientConfig, DEFAULT_ADDR, Policy, Received};

const TICKS: u64 = 10_000;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut config = ClientConfig::from_env()?;
    config.client_sub_queue_capacity = 2;
    let felix =
        Client::connect(std::env::var("FELIX_ADDR").unwrap_or(DEFAULT_ADDR.into()), config).await?;
    let mut ticks = felix.subscribe("example.ticks").policy(Policy::DropOld).await?;

    felix.publish_batch("example.ticks", (0..TICKS).map(|tick| tick.to_string())).await?;
    tokio::time::sleep(Duration::from_secs(1)).await; // busy with something else

    let (mut received, mut missed) = (0, 0);
    while received + missed < TICKS {
        match ticks.next().await.ok_or("the client was closed")?? {
            Received::Event(_) => received += 1,
            Received::Gap(gap) => missed += gap.missed().ok_or("the broker restarted")?,
        }
    }
    println!("{missed} missed + {received} received = {TICKS} published");
    felix.close().await;
    Ok(())
}
