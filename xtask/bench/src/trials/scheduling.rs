//! What a delivery costs the server, by the number of keys and of messages that are held back.

use anyhow::Result;
use felix_fila::fila::{NewMessage, QueueSettings, Selector, Throttle};

use super::node::{DAY, Node};
use super::{Figure, figure};
use crate::systems::Site;

/// The messages that are drained, and those that are held back.
const COUNT: u64 = 1_000_000;

#[derive(Clone, Copy)]
enum Held {
    None,
    Delayed,
    Throttled,
}

pub(super) async fn cost(site: &Site) -> Result<Vec<Figure>> {
    let base = micros(site, 10, Held::None).await?;
    let mut figures = vec![figure("10 keys", base, "µs")];
    for (what, keys, held) in [
        ("100 keys", 100, Held::None),
        ("1,000 keys", 1000, Held::None),
        ("10,000 keys", 10_000, Held::None),
        ("100,000 keys", 100_000, Held::None),
        ("a million delayed", 10, Held::Delayed),
        ("a million throttled", 10, Held::Throttled),
    ] {
        let cost = micros(site, keys, held).await?;
        figures.push(figure(what, cost, "µs"));
        figures.push(figure(format!("{what} to 10 keys"), cost / base, "x").at_most(2.0));
    }
    Ok(figures)
}

/// The server's processor time for one delivery and its ack. The keys take turns to enqueue, and
/// the held messages are ahead of the others in the same keys.
async fn micros(site: &Site, keys: u64, held: Held) -> Result<f64> {
    let mut settings = QueueSettings::new();
    if let Held::Throttled = held {
        let throttle = Throttle::named("api").limit(1, DAY).by(Selector::header("api"));
        settings = settings.throttles([throttle.skip_missing()]);
    }
    let node = Node::start(site, 100, settings).await?;
    let keyed = |message: NewMessage, n| message.fairness_key(format!("tenant-{}", n % keys));
    match held {
        Held::None => {}
        Held::Delayed => node.fill(COUNT, |message, n| keyed(message, n).delay(DAY)).await?,
        Held::Throttled => {
            node.fill(COUNT + 1, |message, n| keyed(message, n).header("api", "slow")).await?;
            node.drain(1).await?;
        }
    }
    node.fill(COUNT, keyed).await?;
    node.settle().await;
    let before = node.cpu();
    node.drain(COUNT).await?;
    Ok((node.cpu() - before) * 1e6 / COUNT as f64)
}
