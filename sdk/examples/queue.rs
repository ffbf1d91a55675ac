//! Enqueues three messages, then consumes and acks them. Start `fila serve` first.

use felix_fila::fila::{Client, DEFAULT_ADDR, QueueSettings};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let fila = Client::connect(std::env::var("FILA_ADDR").unwrap_or(DEFAULT_ADDR.into())).await?;
    let queue = format!("example-{}", std::process::id());
    fila.admin().create_queue(&queue, QueueSettings::new()).await?;

    for name in ["Ada", "Grace", "Edsger"] {
        let message = fila.enqueue(&queue, format!("Welcome, {name}!")).header("to", name).await?;
        println!("{} is on disk", message.id);
    }

    let mut consumer = fila.consume(&queue).limit(3).await?;
    while let Some(delivery) = consumer.next().await {
        let delivery = delivery?;
        println!("{}: {}", delivery.id(), String::from_utf8_lossy(delivery.payload()));
        delivery.ack().await?;
    }

    Ok(fila.admin().delete_queue(&queue).await?)
}
