//! Two exports report their progress. One is cancelled halfway, and the other gives a result.
//! Start `fila serve` first.

use std::time::Duration;

use felix_fila::fila::{Client, DEFAULT_ADDR, Job, QueueSettings, ShareBy};

const ROWS: u32 = 30;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let fila = Client::connect(std::env::var("FILA_ADDR").unwrap_or(DEFAULT_ADDR.into())).await?;
    let queue = format!("example-{}", std::process::id());
    let settings =
        QueueSettings::new().share_by(ShareBy::Time).keep_results(Duration::from_secs(3600));
    fila.admin().create_queue(&queue, settings).await?;
    let worker = tokio::spawn(fila.worker(&queue).concurrency(2).limit(2).run(export));

    let invoices =
        fila.job(&queue, fila.enqueue(&queue, "invoices").fairness_key("acme").await?.id);
    let orders = fila.job(&queue, fila.enqueue(&queue, "orders").fairness_key("initech").await?.id);

    let mut job = orders.get().await?;
    while job.progress().is_none() {
        job = orders.wait_for(Duration::from_millis(100)).await?;
    }
    println!("orders: {} at {:.0}%", job.state(), job.progress().unwrap_or(0.0) * 100.0);
    println!("orders: {}", orders.cancel().await?.state());

    let job = invoices.wait().await?;
    let result = job.result().ok_or("the export gave no result")?;
    println!("invoices: {}, {}", job.state(), str::from_utf8(&result)?);

    worker.await??;
    Ok(fila.admin().delete_queue(&queue).await?)
}

async fn export(job: Job) -> Result<(), &'static str> {
    for row in 1..=ROWS {
        tokio::select! {
            () = tokio::time::sleep(Duration::from_millis(100)) => {}
            () = job.lease_lost() => return Err("cancelled, or taken over"),
        }
        job.set_progress(f64::from(row) / f64::from(ROWS));
    }
    job.set_result(format!("{ROWS} rows in {}.csv", String::from_utf8_lossy(job.payload())));
    Ok(())
}
