//! A message is retried twice, is dead-lettered with its cause, and succeeds after a redrive.
//! Start `fila serve` first.

use std::time::Duration;

use felix_fila::fila::{Client, DEFAULT_ADDR, Job, JobError, QueueSettings};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let fila = Client::connect(std::env::var("FILA_ADDR").unwrap_or(DEFAULT_ADDR.into())).await?;
    let (admin, queue) = (fila.admin(), format!("example-{}", std::process::id()));
    let policy = QueueSettings::new().max_attempts(10).backoff(Duration::from_millis(100));
    admin.create_queue(&queue, policy).await?;
    fila.enqueue(&queue, "invoice 17").await?;

    for status in [503, 429, 401] {
        fila.worker(&queue).limit(1).run(|job| post(job, status)).await?;
    }

    let dead_letters = format!("{queue}.dlq");
    for message in admin.peek(&dead_letters).await? {
        let cause = message.cause.ok_or("a dead letter has a cause")?;
        let error = cause.error.unwrap_or_default();
        println!("{} died after {} attempts: {error}", message.id, cause.attempts);
    }

    println!("redrove {}", admin.redrive(&dead_letters).await?);
    fila.worker(&queue).limit(1).run(|job| post(job, 200)).await?;

    Ok(admin.delete_queue(&queue).await?)
}

async fn post(job: Job, status: u16) -> Result<(), JobError> {
    let answer = format!("HTTP {status}");
    println!("{}, attempt {}: {answer}", job.id(), job.attempt());
    match status {
        200 => Ok(()),
        429 => Err(JobError::retry_after(Duration::from_millis(500), answer)),
        400..500 => Err(JobError::dead_letter(answer)),
        _ => Err(JobError::retry(answer)),
    }
}
