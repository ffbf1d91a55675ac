//! `SendMessage` and `SendMessageBatch`.

use felix_fila_auth::Kind::Produce;
use felix_fila_wire::{fila::NewMessage, headers::Headers};
use fila_broker::Definition;
use serde_json::{Value, json};

use super::{
    Sqs, address,
    attributes::{self, DELAY, MESSAGE_BYTES},
    batch,
    error::{Kind, Result, invalid},
    input::{Input, missing},
    message::{self, Attributes},
    signature::sha256,
};

/// A message that SQS would take.
struct Outgoing {
    message: NewMessage,
    /// Its answer, so far.
    digests: Value,
}

/// What is read of an entry before any is judged by itself.
struct Entry {
    input: Input,
    body: Option<String>,
    attributes: Attributes,
    group: Option<String>,
    deduplication_id: Option<String>,
}

impl Entry {
    fn read(mut input: Input) -> Result<Self> {
        Ok(Self {
            group: input.token("MessageGroupId")?,
            deduplication_id: input.token("MessageDeduplicationId")?,
            body: input.optional::<String>("MessageBody")?.filter(|body| !body.is_empty()),
            attributes: Attributes::parse(input.many("MessageAttributes")?)?,
            input,
        })
    }

    fn size(&self) -> usize {
        self.body.as_ref().map_or(0, String::len) + self.attributes.size()
    }

    /// What this refuses also refuses its whole batch, so that a FIFO queue's group gets no gap.
    fn check_ids(&self, queue: &Definition) -> Result<()> {
        match (&self.group, &self.deduplication_id) {
            _ if !attributes::is_fifo(queue) => Ok(()),
            (None, _) => Err(missing("MessageGroupId")),
            (_, None) if !queue.sqs.content_deduplication => Err(invalid(
                "give a MessageDeduplicationId, or set the queue's ContentBasedDeduplication",
            )),
            _ => Ok(()),
        }
    }
}

impl Sqs {
    pub(super) async fn send(&self, mut input: Input) -> Result<Value> {
        self.send_all(&input.queue()?, vec![Entry::read(input)]).await.and_then(batch::only)
    }

    pub(super) async fn send_batch(&self, mut input: Input) -> Result<Value> {
        let (queue, (ids, entries)) = (input.queue()?, batch::entries(&mut input)?);
        let entries: Vec<_> = entries.into_iter().map(Entry::read).collect();
        let (size, most) = (entries.iter().flatten().map(Entry::size).sum(), *MESSAGE_BYTES.end());
        if (most as usize) < size {
            let why = format!("the batch has {size} bytes, over the limit of {most}");
            return Err(Kind::BatchRequestTooLong.because(why));
        }
        Ok(batch::report(ids, self.send_all(&queue, entries).await?))
    }

    async fn send_all(
        &self,
        queue: &str,
        entries: Vec<Result<Entry>>,
    ) -> Result<Vec<Result<Value>>> {
        let config = self.client.config_for(Produce, queue).await?;
        let definition = &config.definition;
        entries.iter().flatten().try_for_each(|entry| entry.check_ids(definition))?;
        let entries = entries.into_iter().map(|entry| self.outgoing(definition, entry?)).collect();
        batch::each(entries, |sound| async {
            let (messages, answers): (_, Vec<_>) =
                sound.into_iter().map(|one| (one.message, one.digests)).unzip();
            let results = self.client.enqueue(queue, messages).await?.into_iter().zip(answers);
            let outcomes = results.map(|(result, mut answer)| {
                let id = result?.id;
                answer["MessageId"] = address::message_id(id).into();
                if attributes::is_fifo(definition) {
                    answer["SequenceNumber"] = sequence_number(id.seq).into();
                }
                Ok(answer)
            });
            Ok(outcomes.collect())
        })
        .await
    }

    fn outgoing(&self, queue: &Definition, entry: Entry) -> Result<Outgoing> {
        let Entry { mut input, body, attributes, group, deduplication_id: given_id } = entry;
        let body = body.ok_or_else(|| missing("MessageBody"))?;
        let delay = input.number("DelaySeconds", DELAY)?;
        let system = Attributes::parse(input.many("MessageSystemAttributes")?)?;

        if !message::is_text(&body) {
            let why = "the body has a character that XML does not allow; encode it, as in base64";
            return Err(Kind::InvalidMessageContents.because(why));
        }
        let (size, most) = (body.len() + attributes.size(), attributes::max_message_bytes(queue));
        if size > most as usize {
            return Err(invalid(format!("the message has {size} bytes, over the queue's {most}")));
        }
        let trace = system.only("AWSTraceHeader");
        if trace.is_none() && !system.is_empty() {
            return Err(invalid("the only system attribute is AWSTraceHeader, a String"));
        }
        let deduplication_id = match (attributes::is_fifo(queue), given_id) {
            (false, None) => None,
            (false, Some(_)) => {
                return Err(invalid("only a FIFO queue takes a MessageDeduplicationId"));
            }
            _ if delay > Some(0) => {
                return Err(invalid("a FIFO queue has one delay for all messages"));
            }
            (true, id) => id.or_else(|| Some(sha256(body.as_bytes()))),
        };
        let delay = delay.filter(|_| deduplication_id.is_none()).unwrap_or(queue.sqs.delay_s);

        let mut digests = json!({ "MD5OfMessageBody": message::md5(body.as_bytes()) });
        for (name, some) in
            [("MD5OfMessageAttributes", &attributes), ("MD5OfMessageSystemAttributes", &system)]
        {
            some.md5().into_iter().for_each(|md5| digests[name] = md5.into());
        }
        let kept = [
            (message::DEDUPLICATION_ID, deduplication_id.as_deref()),
            (message::SENDER, self.sender.as_deref()),
            (message::TRACE, trace.or(self.trace.as_deref())),
        ];
        let kept = kept.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into())));
        let headers = Headers::large_from_pairs(attributes.into_headers().into_iter().chain(kept))
            .map_err(|why| invalid(format!("Fila keeps attributes as headers, and {why}")))?;
        let idempotency_key = deduplication_id.map(|id| match &group {
            // Neither id has a space, and together they may be too long for a key.
            Some(group) if queue.sqs.deduplication_by_group => {
                sha256(format!("{group} {id}").as_bytes())
            }
            _ => id,
        });
        let message = NewMessage {
            fairness_key: group,
            delay_ms: (delay > 0).then(|| u64::from(delay) * 1000),
            idempotency_key,
            headers,
            payload: body.into(),
            ..NewMessage::default()
        };
        Ok(Outgoing { message, digests })
    }
}

/// Padded, so that they sort as text too.
pub(super) fn sequence_number(seq: u64) -> String {
    format!("{seq:020}")
}
