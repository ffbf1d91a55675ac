//! Publishing to a topic, and reading it.

use felix_fila_wire::{
    fila::WireError,
    topic::{Append, Appended, Page, Publish, Read},
};

use super::Client;
use crate::stream_access;

impl Client {
    /// Adds records, and says what became of each append once they are on disk.
    pub async fn publish(
        &self,
        topic: &str,
        appends: Vec<Append>,
    ) -> Result<Vec<Result<Appended, WireError>>, WireError> {
        let meta = &self.admin.definitions.meta;
        let mut publish = Publish { topic: topic.into(), sequence: None, appends };
        self.pool.retry(|| stream_access::learn_of(meta, topic)).await?;
        stream_access::check_publish(&self.caller, meta, &mut publish).await?;
        self.pool.publish(publish).await
    }

    /// Reads a page, which may wait for a record.
    pub async fn read(&self, read: Read) -> Result<Page, WireError> {
        let meta = &self.admin.definitions.meta;
        self.pool.retry(|| stream_access::learn_of(meta, &read.topic)).await?;
        let check =
            || meta.read(|registry| stream_access::check_read(&self.caller, registry, &read));
        check()?;
        let page = self.pool.read(read.clone()).await?;
        // Its caller may have lost a grant during the wait.
        check().map(|()| page)
    }
}
