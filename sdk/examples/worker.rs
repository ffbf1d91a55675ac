//! Runs slow jobs four at a time, and stops gracefully on Ctrl-C. Start `fila serve` first.

use std::time::Duration;

use felix_fila::fila::{Client, DEFAULT_ADDR, Job, QueueSettings};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let fila = Client::connect(std::env::var("FILA_ADDR").unwrap_or(DEFAULT_ADDR.into())).await?;
    let queue = format!("example-{}", std::process::id());
    fila.admin().create_queue(&queue, QueueSettings::new()).await?;
    for result in fila.enqueue_batch(&queue, (1..=8).map(|n| format!("report {n}"))).await {
        result?;
    }

    // A job outlasts its lease, which the worker renews.
    let worker = fila.worker(&queue).concurrency(4).lease(Duration::from_millis(600)).limit(8);
    let ctrl_c = async { tokio::signal::ctrl_c().await.expect("a signal handler") };
    let report = worker.run_until(ctrl_c, render).await?;
    println!("{} jobs done, {} failed", report.acked, report.nacked);

    Ok(fila.admin().delete_queue(&queue).await?)
}

async fn render(job: Job) -> Result<(), &'static str> {
    tokio::select! {
        () = tokio::time::sleep(Duration::from_secs(1)) => {}
        () = job.lease_lost() => return Err("another worker may have it now"),
    }
    println!("rendered {}", String::from_utf8_lossy(job.payload()));
    Ok(())
}
