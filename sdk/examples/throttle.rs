//! Paces each tenant to two deliveries a second, without holding up the other. Start `fila serve`
//! first.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use felix_fila::fila::{Client, DEFAULT_ADDR, QueueSettings, Selector, Throttle};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let fila = Client::connect(std::env::var("FILA_ADDR").unwrap_or(DEFAULT_ADDR.into())).await?;
    let queue = format!("example-{}", std::process::id());
    fila.admin().create_queue(&queue, QueueSettings::new()).await?;
    for tenant in ["acme", "acme", "acme", "acme", "acme", "initech", "initech"] {
        fila.enqueue(&queue, "call the API").fairness_key(tenant).await?;
    }

    let started = SystemTime::now();
    fila.worker(&queue)
        .concurrency(8)
        .throttle(Throttle::named("example-api").limit(2, Duration::from_secs(1)).by(Selector::Key))
        .limit(7)
        .run(|job| async move {
            let at = job.delivered_at().duration_since(started).unwrap_or_default();
            println!("{:.1} s  {}", at.as_secs_f64(), job.fairness_key().unwrap_or_default());
            Ok::<_, Infallible>(())
        })
        .await?;

    Ok(fila.admin().delete_queue(&queue).await?)
}
