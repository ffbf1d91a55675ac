//! Publishes to a few streams, and reads them through one pattern. Start `felix serve` first.

use felix_fila::felix::{ClientConfig, ClusterClient, DEFAULT_ADDR, Received, ReconnectPolicy};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let addr = std::env::var("FELIX_ADDR").unwrap_or(DEFAULT_ADDR.into());
    let felix =
        ClusterClient::connect([addr], ClientConfig::from_env()?, ReconnectPolicy::default())
            .await?;
    let mut prices = felix.subscribe("example.prices.*").await?;

    felix.publish("example.prices.eur", "1.08").header("source", "ecb").await?;
    felix.publish_batch("example.prices.gbp", ["1.27", "1.28"]).await?;
    felix.publish("example.prices.jpy", "0.0067").no_ack().await?;
    let mut due = 4 - felix.flush().await?.shed;

    while due > 0 {
        match prices.next().await.ok_or("the client was closed")?? {
            Received::Event(event) => {
                println!("{} #{}: {:?}", event.stream(), event.position().seq, event.payload());
                due -= 1;
            }
            Received::Gap(gap) => due = due.saturating_sub(gap.missed().unwrap_or(due)),
        }
    }
    felix.close().await;
    Ok(())
}
