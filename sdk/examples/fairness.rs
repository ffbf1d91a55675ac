//! Two busy tenants share the deliveries by weight, and a quiet one does not wait behind them.
//! Start `fila serve` first.

use std::collections::BTreeMap;

use felix_fila::fila::{Client, DEFAULT_ADDR, NewMessage, QueueSettings};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let fila = Client::connect(std::env::var("FILA_ADDR").unwrap_or(DEFAULT_ADDR.into())).await?;
    let queue = format!("example-{}", std::process::id());
    fila.admin().create_queue(&queue, QueueSettings::new().quantum(10)).await?;

    for (tenant, weight) in [("gold", 3), ("free", 1)] {
        let message = NewMessage::new("bulk").fairness_key(tenant).weight(weight);
        for result in fila.enqueue_batch(&queue, vec![message; 10_000]).await {
            result?;
        }
    }
    fila.enqueue(&queue, "password reset").fairness_key("quiet").await?;

    let mut shares = BTreeMap::<String, u32>::new();
    let mut consumer = fila.consume(&queue).prefetch(100).limit(4001).await?;
    while let Some(delivery) = consumer.next().await {
        let delivery = delivery?;
        let tenant = delivery.fairness_key().unwrap_or_default();
        if tenant == "quiet" {
            let ahead: u32 = shares.values().sum();
            println!("the quiet tenant waited behind {ahead} of 20000 messages");
        }
        *shares.entry(tenant.to_owned()).or_default() += 1;
        delivery.ack().await?;
    }
    println!("deliveries: {shares:?}");

    Ok(fila.admin().delete_queue(&queue).await?)
}
