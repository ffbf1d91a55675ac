//! A queue's tags.

use fila_broker::Definition;
use serde_json::{Value, json};

use super::{
    Sqs,
    attributes::Values,
    error::{Result, invalid},
    input::{Input, missing},
};

const MOST: usize = 50;

pub(super) fn add(queue: &mut Definition, tags: &Values) -> Result<()> {
    let fits = |(key, value): (&String, &String)| {
        (1..=128).contains(&key.chars().count()) && value.chars().count() <= 256
    };
    if !tags.iter().all(fits) {
        return Err(invalid("a tag's key has 1 to 128 characters, and its value at most 256"));
    }
    queue.tags.extend(tags.clone());
    match queue.tags.len() {
        ..=MOST => Ok(()),
        count => {
            Err(invalid(format!("the queue would have {count} tags, over the limit of {MOST}")))
        }
    }
}

impl Sqs {
    pub(super) async fn tags(&self, mut input: Input) -> Result<Value> {
        let name = input.queue()?;
        let tags = &self.client.config(&name).await?.definition.tags;
        Ok(if tags.is_empty() { json!({}) } else { json!({ "Tags": tags }) })
    }

    pub(super) async fn tag(&self, mut input: Input) -> Result<Value> {
        let (name, tags): (_, Values) = (input.queue()?, input.many("Tags")?);
        if tags.is_empty() {
            return Err(missing("Tags"));
        }
        self.edit("tag_queue", &name, move |queue| add(queue, &tags)).await
    }

    pub(super) async fn untag(&self, mut input: Input) -> Result<Value> {
        let (name, keys): (_, Vec<String>) = (input.queue()?, input.required("TagKeys")?);
        self.edit("untag_queue", &name, move |queue| {
            queue.tags.retain(|key, _| !keys.contains(key));
            Ok(())
        })
        .await
    }
}
