//! A message fails three times, is dead-lettered with its cause, and succeeds after a redrive.
//! Start `fila serve` first.

use std::time::Duration;

use felix_fila::fila::{Client, DEFAULT_ADDR, Job, QueueSettings};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let fila = Client::connect(std::env::var("FILA_ADDR").unwrap_or(DEFAULT_ADDR.into())).await?;
    let (admin, queue) = (fila.admin(), format!("example-{}", std::process::id()));
    let policy = QueueSettings::new().max_attempts(3).backoff(Duration::from_millis(100));
    admin.create_queue(&queue, policy).await?;
    fila.enqueue(&queue, "invoice 17").await?;

    fila.worker(&queue).limit(3).run(|job| post(job, Err("HTTP 503"))).await?;

    let dead_letters = format!("{queue}.dlq");
    for message in admin.peek(&dead_letters).await? {
        let cause = message.cause.ok_or("a dead letter has a cause")?;
        let error = cause.error.unwrap_or_default();
        println!("{} died after {} attempts: {error}", message.id, cause.attempts);
    }

    println!("redrove {}", admin.redrive(&dead_letters).await?);
    fila.worker(&queue).limit(1).run(|job| post(job, Ok(()))).await?;

    Ok(admin.delete_queue(&queue).await?)
}

async fn post(job: Job, answer: Result<(), &'static str>) -> Result<(), &'static str> {
    println!("{}, attempt {}: {answer:?}", job.id(), job.attempt());
    answer
}
