//! What makes one cluster of several Felix brokers.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use felix_fila_harness::{Kind, PATIENCE, http_get, metric};

use super::node::Node;
use super::plan::Plan;

const IDENTITY: &str = "dev-identity.pem";

/// Points the brokers at the running `fila` nodes, and gives them all one development
/// certificate, since a client trusts only one: the `usual` one, or else the first broker's.
pub(super) fn prepare(brokers: &mut [Plan], fila: &[Node], usual: bool) -> Result<()> {
    let url = |node: &Node| format!("http://{}", node.addr(Kind::FILA.http_key));
    let urls = fila.iter().map(url).collect::<Vec<_>>().join(",");
    let usual = dirs::data_local_dir().filter(|_| usual).map(|dir| dir.join("felix"));
    let source = usual.or(brokers[0].dir.clone()).context("a broker has no directory")?;
    // This makes the certificate, unless the user has configured one for all of them.
    let mut cert = Command::new(&brokers[0].program);
    let is_made =
        cert.arg("cert").env(Kind::FELIX.dir_variable, &source).output()?.status.success();
    for broker in brokers {
        broker.settings.push(("controlplane_url", (&urls).into()));
        if let Some(dir) = broker.dir.as_ref().filter(|dir| is_made && **dir != source) {
            fs::create_dir_all(dir)?;
            fs::copy(source.join(IDENTITY), dir.join(IDENTITY))?;
        }
    }
    Ok(())
}

/// Waits until each broker knows of all, after which no stream changes its owner.
pub(super) async fn agreed(nodes: &[Node]) -> Result<()> {
    let brokers = nodes.iter().filter(|node| node.plan.kind == Kind::FELIX);
    let addrs: Vec<_> = brokers.map(|node| node.addr(Kind::FELIX.http_key)).collect();
    let wait = async {
        for &addr in &addrs {
            let known =
                move || metric(&http_get(addr, "/metrics").ok()?.1, "felix_cluster_brokers");
            while tokio::task::spawn_blocking(known).await? != Some(addrs.len() as f64) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, wait)
        .await
        .context("the Felix brokers did not find each other")?
}
