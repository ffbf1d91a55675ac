//! A cached value with a lifetime. Start `felix serve` first.

use std::time::Duration;

use felix_fila::felix::{Client, ClientConfig, DEFAULT_ADDR};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let addr = std::env::var("FELIX_ADDR").unwrap_or(DEFAULT_ADDR.into());
    let felix = Client::connect(addr, ClientConfig::from_env()?).await?;
    let (cache, ttl) = (felix.cache(), Duration::from_millis(500));

    cache.put("example:session", "ada").ttl(ttl).await?;
    println!("now: {:?}", cache.get("example:session").await?);
    tokio::time::sleep(ttl).await;
    println!("after {ttl:?}: {:?}", cache.get("example:session").await?);
    felix.close().await;
    Ok(())
}
