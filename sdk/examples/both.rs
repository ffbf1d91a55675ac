//! Work goes through Fila, and word of its progress through Felix. Start `felix serve` and
//! `fila serve` first.

use std::env;

use felix_fila::fila::QueueSettings;
use felix_fila::{Client, Received, felix, fila};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder()
        .felix(env::var("FELIX_ADDR").unwrap_or(felix::DEFAULT_ADDR.into()))
        .fila(env::var("FILA_ADDR").unwrap_or(fila::DEFAULT_ADDR.into()))
        .connect()
        .await?;
    let (admin, queue) = (client.fila().admin(), format!("example-{}", std::process::id()));
    admin.create_queue(&queue, QueueSettings::new()).await?;

    let mut progress = client.subscribe("example.done.*").await?;
    for (tenant, video) in [("acme", "intro.mp4"), ("initech", "demo.mp4")] {
        client.enqueue(&queue, video).fairness_key(tenant).await?;
    }

    let encode = |job: fila::Job| {
        let client = client.clone();
        async move {
            let stream = format!("example.done.{}", job.fairness_key().unwrap_or("nobody"));
            client.publish(&stream, job.payload().clone()).await.map(drop)
        }
    };
    let report = client.worker(&queue).limit(2).run(encode).await?;

    for _ in 0..report.acked {
        match progress.next().await.ok_or("the subscription ended")?? {
            Received::Event(event) => {
                println!("{}: {}", event.stream(), String::from_utf8_lossy(event.payload()));
            }
            Received::Gap(gap) => println!("missed {:?} events", gap.missed()),
        }
    }

    admin.delete_queue(&queue).await?;
    client.felix().close().await;
    Ok(())
}
