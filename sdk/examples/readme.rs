//! The README's example. Start both brokers, and run `fila queue create emails`, first.

use std::time::Duration;

use felix_fila::{Client, Received, Throttle};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().felix("localhost:5000").fila("localhost:5555").connect().await?;

    let mut prices = client.subscribe("prices.*").await?; // live once this returns
    client.publish("prices.eur", "1.08").await?;
    match prices.next().await.ok_or("the subscription ended")?? {
        Received::Event(event) => println!("{}: {:?}", event.stream(), event.payload()),
        Received::Gap(gap) => println!("missed {:?}", gap.missed()), // no loss is silent
    }

    client.enqueue("emails", "Welcome!").fairness_key("acme").await?; // on disk once this returns
    client
        .worker("emails")
        .concurrency(32)
        .throttle(Throttle::named("smtp").limit(100, Duration::from_secs(1)))
        .limit(1) // without this, it runs for good
        .run(|job| async move {
            println!("sending {:?}", job.payload());
            Ok::<_, std::io::Error>(()) // Ok acks, Err retries
        })
        .await?;
    Ok(())
}
