//! `ReceiveMessage`.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use felix_fila_admission::Room;
use felix_fila_auth::Kind::Consume;
use felix_fila_wire::fila::{Action, Delivery, LeaseKind, Settlement};
use fila_broker::{Origin, Take, Taken};
use ring::digest::{SHA256, digest};
use serde_json::{Map, Value, json};

use super::{
    Sqs,
    address::{self, ACCOUNT},
    attributes::{self, VISIBILITY, WAIT},
    error::{Kind, Result, invalid},
    input::Input,
    message::{self, Attributes},
    receipt, send,
};

const SYSTEM: [&str; 9] = [
    "SenderId",
    "SentTimestamp",
    "ApproximateReceiveCount",
    "ApproximateFirstReceiveTimestamp",
    "SequenceNumber",
    "MessageDeduplicationId",
    "MessageGroupId",
    "AWSTraceHeader",
    "DeadLetterQueueSourceArn",
];

impl Sqs {
    /// The messages with their bodies, which may be `for_xml`, and the memory that those hold.
    pub(super) async fn receive(
        &self,
        mut input: Input,
        for_xml: bool,
    ) -> Result<(Vec<(Value, Bytes)>, Room)> {
        let queue = input.queue()?;
        let count = input.number("MaxNumberOfMessages", 1..=10)?.unwrap_or(1);
        let lease_ms = input.number("VisibilityTimeout", VISIBILITY)?.map(attributes::lease_ms);
        let wait = input.number("WaitTimeSeconds", WAIT)?;
        let attempt = input.token("ReceiveRequestAttemptId")?;
        let wanted: Vec<String> = input.many("MessageAttributeNames")?;
        let mut system: Vec<String> = input.many("MessageSystemAttributeNames")?;
        system.extend(input.many::<Vec<String>>("AttributeNames")?);
        drop(input);
        // The model types the older of those two lists as queue attributes, so those must pass.
        let is_known = |name: &str| SYSTEM.contains(&name) || attributes::NAMES.contains(&name);
        if let Some(name) = system.iter().find(|name| !is_known(name)) {
            return Err(Kind::InvalidAttributeName.because(format!("a message has no {name:?}")));
        }
        if wanted.len() + system.len() > 256 {
            return Err(invalid("a request may name 256 attributes"));
        }

        let config = self.client.config_for(Consume, &queue).await?;
        let is_fifo = attributes::is_fifo(&config.definition);
        let wait = Duration::from_secs(wait.unwrap_or(config.definition.sqs.wait_s).into());
        let kind = LeaseKind::Receive(attempt.filter(|_| is_fifo).map_or(0, |id| self.name(&id)));
        let take = Take { queue: &queue, count, lease_ms, wait, kind };
        let Taken { deliveries, room } = self.client.take(take).await?;
        self.show_again(&queue, &deliveries).await?;
        let show = |delivery: &Delivery| {
            let (mut message, body) = contents(delivery, &wanted, for_xml);
            let origin = Origin::of(&delivery.headers);
            let id = origin.as_ref().map_or(delivery.id, |origin| origin.id);
            message["MessageId"] = address::message_id(id).into();
            message["ReceiptHandle"] = receipt::handle(delivery).into();
            let values = SYSTEM.into_iter().zip(self.system(delivery, origin, is_fifo));
            let asked =
                values.filter(|(name, _)| system.iter().any(|one| one == name || one == "All"));
            let asked: Map<_, _> =
                asked.filter_map(|(name, value)| Some((name.into(), value?.into()))).collect();
            if !asked.is_empty() {
                message["Attributes"] = asked.into();
            }
            (message, body)
        };
        Ok((deliveries.iter().map(show).collect(), room))
    }

    /// What names the caller's receive with this `ReceiveRequestAttemptId`, on every node.
    fn name(&self, attempt: &str) -> u64 {
        let text = format!("{} {attempt}", self.sender.as_deref().unwrap_or_default());
        let hash = digest(&SHA256, text.as_bytes());
        u64::from_le_bytes(std::array::from_fn(|at| hash.as_ref()[at])).max(1)
    }

    /// Ends the leases that stand for a visibility timeout of 0, so that the next receive cannot
    /// miss their messages.
    async fn show_again(&self, queue: &str, deliveries: &[Delivery]) -> Result<()> {
        let action = Action::Nack { delay_ms: Some(0), error: None };
        let unhidden = deliveries.iter().filter(|one| one.lease_ms == attributes::lease_ms(0));
        let nack = |&Delivery { id, token, .. }| Settlement { id, token, action: action.clone() };
        let nacks: Vec<Settlement> = unhidden.map(nack).collect();
        if !nacks.is_empty() {
            Box::pin(self.client.settle(queue, nacks)).await?;
        }
        Ok(())
    }

    /// The value of each of [`SYSTEM`].
    fn system(
        &self,
        delivery: &Delivery,
        origin: Option<Origin>,
        is_fifo: bool,
    ) -> [Option<String>; 9] {
        let header = |name| delivery.headers.get(name).map(str::to_owned);
        let sent_at = origin.as_ref().filter(|_| !is_fifo).map(|origin| origin.enqueued_at);
        let causes = origin.iter().map(|origin| &origin.cause).chain(&delivery.cause);
        let received =
            causes.fold(delivery.attempt, |sum, cause| sum.saturating_add(cause.attempts));
        [
            header(message::SENDER).or_else(|| Some(ACCOUNT.into())),
            Some(sent_at.unwrap_or(delivery.enqueued_at).to_string()),
            Some(received.to_string()),
            Some(delivery.first_leased_at.to_string()),
            is_fifo.then(|| send::sequence_number(delivery.id.seq)),
            header(message::DEDUPLICATION_ID),
            delivery.fairness_key.clone(),
            header(message::TRACE),
            origin.map(|origin| self.addresses.arn(&origin.queue)),
        ]
    }
}

/// A message's attributes and digests, and its body. Another protocol's payload that the answer cannot
/// carry comes in base64, with an attribute that says so.
fn contents(delivery: &Delivery, wanted: &[String], for_xml: bool) -> (Value, Bytes) {
    let mut attributes = Attributes::from_headers(&delivery.headers, wanted);
    let mut body = delivery.payload.clone();
    if !str::from_utf8(&body).is_ok_and(|text| !for_xml || message::is_text(text)) {
        attributes.set("fila.encoding", "base64");
        body = BASE64_STANDARD.encode(body).into();
    }
    let mut message = json!({ "MD5OfBody": message::md5(&body) });
    if let Some(md5) = attributes.md5() {
        message["MD5OfMessageAttributes"] = md5.into();
        message["MessageAttributes"] = attributes.into_json();
    }
    (message, body)
}
