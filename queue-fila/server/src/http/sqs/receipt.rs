//! Receipt handles, and what can be done with one: deleting its message, and changing how long
//! that stays hidden.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Buf;
use felix_fila_auth::Kind::Consume;
use felix_fila_wire::fila::{Action, Delivery, MessageId, Settled, Settlement};
use serde_json::{Value, json};

use super::{
    Sqs,
    attributes::{self, VISIBILITY},
    batch,
    error::{Kind, Result, invalid},
    input::{Input, missing},
};

const VERSION: u8 = 1;

/// Reads what to do with a lease, under a handle that `outlives` it or not.
type Reading = fn(&mut Input, outlives: bool) -> Result<Action>;

pub(super) fn deletion(_: &mut Input, outlives: bool) -> Result<Action> {
    Ok(if outlives { Action::Discard } else { Action::Ack })
}

/// SQS counts every receive, so a message that is shown again at once has used an attempt.
pub(super) fn visibility(input: &mut Input, outlives: bool) -> Result<Action> {
    match input.number("VisibilityTimeout", VISIBILITY)? {
        None => Err(missing("VisibilityTimeout")),
        Some(seconds) if outlives => Ok(Action::Hide(u64::from(seconds) * 1000)),
        Some(0) => Ok(Action::Nack { delay_ms: Some(0), error: None }),
        Some(seconds) => Ok(Action::Extend(attributes::lease_ms(seconds))),
    }
}

impl Sqs {
    pub(super) async fn settle(&self, mut input: Input, action: Reading) -> Result<Value> {
        self.settle_all(&input.queue()?, vec![input], action).await.and_then(batch::only)
    }

    pub(super) async fn settle_batch(&self, mut input: Input, action: Reading) -> Result<Value> {
        let (queue, (ids, entries)) = (input.queue()?, batch::entries(&mut input)?);
        Ok(batch::report(ids, self.settle_all(&queue, entries, action).await?))
    }

    async fn settle_all(
        &self,
        queue: &str,
        entries: Vec<Input>,
        action: Reading,
    ) -> Result<Vec<Result<Value>>> {
        let config = self.client.config_for(Consume, queue).await?;
        let (number, outlives) =
            (config.definition.number, !attributes::is_fifo(&config.definition));
        let settlement = |mut input: Input| {
            let (handle, action) =
                (input.required::<String>("ReceiptHandle")?, action(&mut input, outlives)?);
            let lease = lease_of(&handle).filter(|(id, _)| id.queue == number);
            let why = "the receipt handle is not one of this queue";
            let (id, token) = lease.ok_or_else(|| Kind::ReceiptHandleIsInvalid.because(why))?;
            Ok(Settlement { id, token, action })
        };
        batch::each(entries.into_iter().map(settlement).collect(), |sound| async move {
            let results = self.client.settle(queue, sound.clone()).await?;
            let mut late = Vec::new();
            let outcome = |(settlement, result): (Settlement, Settled)| {
                match (&settlement.action, result) {
                    (_, Settled::Done) | (Action::Ack | Action::Discard, Settled::Cancelled) => {}
                    (Action::Discard, Settled::LeaseLost) => late.push(settlement),
                    _ => {
                        return Err(invalid(match outlives {
                            true => "the message no longer exists in this queue",
                            false => "the receipt handle has expired",
                        }));
                    }
                }
                Ok(json!({}))
            };
            let outcomes = sound.into_iter().zip(results).map(outcome).collect();
            // A message whose lease was just ending is at rest by now. One that has been received
            // again stays, and SQS calls that a success too.
            if !late.is_empty() {
                self.client.settle(queue, late).await?;
            }
            Ok(outcomes)
        })
        .await
    }
}

pub(super) fn handle(delivery: &Delivery) -> String {
    let mut bytes = vec![VERSION];
    bytes.extend(
        [delivery.id.queue, delivery.id.seq, delivery.token].map(u64::to_be_bytes).concat(),
    );
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn lease_of(handle: &str) -> Option<(MessageId, u64)> {
    let bytes: [u8; 29] = BASE64_URL_SAFE_NO_PAD.decode(handle).ok()?.try_into().ok()?;
    let rest = &mut &bytes[..];
    let (version, id) = (rest.get_u8(), MessageId { queue: rest.get_u64(), seq: rest.get_u64() });
    let (token, checksum) = (rest.get_u64(), rest.get_u32());
    (version == VERSION && checksum == crc32fast::hash(&bytes[..25])).then_some((id, token))
}
