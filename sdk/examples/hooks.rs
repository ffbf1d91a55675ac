//! Lua hooks choose a message's fairness key and give up on a hopeless one. Start `fila serve`
//! first.

use felix_fila::fila::{Client, DEFAULT_ADDR, QueueSettings, Sample};

const ON_ENQUEUE: &str = r#"
function on_enqueue(msg)
  local tenant = msg.headers["tenant"]
  local plan = fila.get("example.plan." .. tenant)
  return { fairness_key = tenant, weight = plan == "gold" and 10 or 1 }
end"#;

const ON_FAILURE: &str = r#"
function on_failure(msg)
  if msg.error == "HTTP 404" or msg.attempts >= 5 then
    return { action = "dlq" }
  end
  return { action = "retry", delay_ms = 100 * msg.attempts }
end"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let fila = Client::connect(std::env::var("FILA_ADDR").unwrap_or(DEFAULT_ADDR.into())).await?;
    let (admin, queue) = (fila.admin(), format!("example-{}", std::process::id()));
    admin.set_config("example.plan.acme", "gold").await?;

    let trial = admin.try_script(ON_ENQUEUE, Sample::new().header("tenant", "acme")).await?;
    println!("a sample gets the key {:?} and the weight {:?}", trial.fairness_key, trial.weight);

    let hooks = QueueSettings::new().on_enqueue(ON_ENQUEUE).on_failure(ON_FAILURE);
    admin.create_queue(&queue, hooks).await?;
    fila.enqueue(&queue, "webhook").header("tenant", "acme").await?;
    if let Err(error) = fila.enqueue(&queue, "webhook").await {
        println!("without a tenant: {error}");
    }

    fila.worker(&queue).limit(1).run(|_| async { Err("HTTP 404") }).await?;
    let dead_letters = admin.inspect_queue(&queue).await?.summary.dead_letters;
    println!("dead letters after one attempt: {dead_letters}");

    admin.delete_config("example.plan.acme").await?;
    Ok(admin.delete_queue(&queue).await?)
}
