//! Traffic worth looking at: a noisy tenant, quiet ones, throttles, failures and orders.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::task::JoinSet;

use super::clients::{Clients, finish};

pub(super) const SUMMARY: &str = "\
The demo is running:

- newsletter: acme floods it, and the throttle smtp paces it. Three quiet tenants still get through.
- webhooks: each tenant has a throttle of its own. Those of initech fail, and are dead-lettered.
- reports: nobody consumes it.
- ticks.*: two Felix streams, with a subscriber.
- orders: a topic. Each event of orders.* goes to a subscriber, and to the queues billing and mail.
";

/// The caps keep a demo that is left running small.
const QUEUES: [(&str, &str); 3] = [
    ("newsletter", "--quantum 5 --throttle smtp=50/1s --ttl 10m --on-expiry delete"),
    ("webhooks", "--max-attempts 3 --backoff 200ms --throttle partner-api=2/1s,by=key"),
    ("reports", "--ttl 10m --on-expiry delete"),
];

const SETTINGS: [&str; 2] = ["routing.default_region eu", "plans.acme enterprise"];

/// Sends `burst` messages every `period_ms`, each being `payload` with its number in place of `#`.
struct Feed {
    args: &'static str,
    payload: &'static str,
    burst: u32,
    period_ms: u64,
}

const fn feed(args: &'static str, payload: &'static str, burst: u32, period_ms: u64) -> Feed {
    Feed { args, payload, burst, period_ms }
}

const LETTER: &str = r#"{"to":"user-#@example.com","template":"weekly"}"#;
const HOOK: &str = r#"{"event":"invoice.paid","invoice":#}"#;
const ORDER: &str = r#"{"event":"order.paid","order":#}"#;

const ENQUEUES: [Feed; 7] = [
    feed("enqueue newsletter --key acme -H campaign=spring", LETTER, 1200, 30_000),
    feed("enqueue newsletter --key globex --weight 2", LETTER, 1, 300),
    feed("enqueue newsletter --key initech", LETTER, 1, 700),
    feed("enqueue newsletter --key umbrella", LETTER, 1, 1500),
    feed("enqueue webhooks --key globex -H url=https://globex.example/hook", HOOK, 30, 20_000),
    feed("enqueue webhooks --key initech -H url=https://initech.example/hook", HOOK, 1, 5000),
    feed("enqueue reports --key umbrella", r#"{"report":#}"#, 1, 10_000),
];

const PUBLISHES: [Feed; 4] = [
    feed("pub ticks.eur", "#", 5, 250),
    feed("pub ticks.gbp", "#", 1, 250),
    feed("pub orders.acme -H Felix-Key=acme", ORDER, 1, 1000),
    feed("pub orders.globex -H Felix-Key=globex", ORDER, 1, 3000),
];

/// The clients, which stop when this is dropped.
pub(super) struct Demo(JoinSet<Error>);

impl Demo {
    pub(super) async fn start(fila: &Clients, felix: &Clients) -> Result<Self> {
        for (queue, settings) in QUEUES {
            fila.declare("queue", queue, settings).await?;
        }
        for setting in SETTINGS {
            fila.run(&format!("config set {setting}")).await?;
        }
        let mut webhooks = fila.command("consume webhooks -- sh -c");
        webhooks.arg(r#"[ "$FILA_FAIRNESS_KEY" != initech ]"#);

        let mut tasks = JoinSet::new();
        let workers = ["newsletter", "billing", "mail"]
            .map(|queue| fila.command(&format!("consume {queue}")));
        let subscribers = ["sub ticks.*", "sub orders.*"].map(|args| felix.command(args));
        for receiver in workers.into_iter().chain([webhooks]).chain(subscribers) {
            tasks.spawn(ending(receive(receiver)));
        }
        for (clients, feeds) in [(fila, &ENQUEUES[..]), (felix, &PUBLISHES[..])] {
            for feed in feeds {
                tasks.spawn(ending(feed.send(clients.command(feed.args))));
            }
        }
        Ok(Self(tasks))
    }

    /// Ends when one of the clients does. Cancel safe.
    pub(super) async fn failure(&mut self) -> Error {
        self.0.join_next().await.expect("there are clients").unwrap_or_else(Error::from)
    }
}

impl Feed {
    async fn send(&self, mut command: Command) -> Result<String> {
        let mut client = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        let mut stdin = client.stdin.take().expect("piped");
        let mut lines = (1u64..).map(|n| self.payload.replace('#', &n.to_string()) + "\n");
        loop {
            let burst: String = lines.by_ref().take(self.burst as usize).collect();
            if stdin.write_all(burst.as_bytes()).await.is_err() {
                return finish(client).await;
            }
            tokio::time::sleep(Duration::from_millis(self.period_ms)).await;
        }
    }
}

async fn receive(mut command: Command) -> Result<String> {
    finish(command.stdout(Stdio::null()).spawn()?).await
}

async fn ending(client: impl Future<Output = Result<String>>) -> Error {
    client
        .await
        .map_or_else(|error| error, |_| anyhow!("it exited"))
        .context("a client of the demo")
}
