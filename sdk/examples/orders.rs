//! One order event, for a page and two queues. Start both brokers as `docs/topics.md` does.

use felix_fila::fila::{AdminError, QueueSettings, TopicSettings};
use felix_fila::{Client, Received};

/// Lets the program run again.
fn unless_exists<T>(result: Result<T, AdminError>) -> Result<(), AdminError> {
    match result {
        Ok(_) | Err(AdminError::AlreadyExists(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().felix("localhost:5000").fila("localhost:5555").connect().await?;
    let admin = client.fila().admin();
    unless_exists(admin.create_topic("orders", TopicSettings::new().streams(["orders.*"])).await)?;
    for queue in ["billing", "mail"] {
        unless_exists(admin.create_queue(queue, QueueSettings::new()).await)?;
        unless_exists(admin.bind("orders", queue).await)?;
    }

    let mut page = client.subscribe("orders.acme").await?;
    let paid = client.publish("orders.acme", "order 19 is paid").header("Felix-Key", "acme");
    paid.at_least_once().await?; // on disk once, however often it had to be sent

    if let Received::Event(event) = page.next().await.ok_or("the subscription ended")?? {
        println!("page: {:?}", event.payload());
    }
    for queue in ["billing", "mail"] {
        let work = move |job: felix_fila::fila::Job| async move {
            println!("{queue}: {:?}", job.payload());
            Ok::<_, std::io::Error>(())
        };
        client.worker(queue).limit(1).run(work).await?;
    }
    Ok(())
}
