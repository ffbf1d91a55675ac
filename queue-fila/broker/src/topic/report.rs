//! What a topic's leader shows of it.

use felix_fila_wire::fila::{
    WireError,
    topics::{BindingReport, TopicReport},
};

use super::Topic;
use crate::metrics::TopicMetrics;

impl Topic {
    /// Its report, with all that has been confirmed.
    pub(crate) async fn inspect(&self) -> Result<TopicReport, WireError> {
        self.wait_led().await?;
        self.confirm().await?;
        Ok(self.report())
    }

    /// Sets its gauges, if this node leads it.
    pub(crate) fn measure(&self) {
        // Held, so that no series comes back after the leader has dropped them.
        let is_led = self.is_led.borrow();
        if *is_led {
            TopicMetrics::show(&self.name, &self.report());
        }
    }

    fn report(&self) -> TopicReport {
        let config = self.config();
        let bindings = self.bindings(&config);
        self.look(|image| {
            let first = image.first();
            let bindings = bindings.into_iter().map(|(queue, binding, progress)| {
                let position = progress.next.clamp(first, image.next);
                let trimmed =
                    if progress.next > 0 { image.count_between(progress.next, first) } else { 0 };
                BindingReport {
                    queue: queue.clone(),
                    stream: binding.stream.clone().map(Into::into),
                    position,
                    lag: image.count_between(position, image.next),
                    lag_bytes: image.appended - image.offset_of(position),
                    lost: progress.lost + trimmed,
                }
            });
            TopicReport {
                name: config.name.clone(),
                epoch: config.definition.epoch,
                settings: config.definition.settings(),
                first_position: first,
                next_position: image.next,
                records: image.blocks.records(),
                bytes: image.blocks.bytes(),
                stream_count: image.streams.len(),
                oldest_at: image.blocks.from(0).next().map(|block| block.time),
                bindings: bindings.collect(),
            }
        })
    }
}
