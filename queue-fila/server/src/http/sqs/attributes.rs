//! A queue's attributes, and the settings that they stand for.

use std::{collections::BTreeMap, ops::RangeInclusive};

use felix_fila_wire::fila::{
    admin::QueueSummary,
    settings::{OnExpiry, QueueSettings, Selector},
};
use fila_broker::{Definition, QueueConfig};
use fila_core::Side;

use super::{
    address::Addresses,
    error::{Kind, Result, invalid},
    policies::{self, Redrive},
    protection::{self, KEY, KEY_REUSE, MANAGED, POLICY},
};

pub(super) const DELAY: RangeInclusive<u32> = 0..=900;
pub(super) const MESSAGE_BYTES: RangeInclusive<u32> = 1024..=1 << 20;
pub(super) const VISIBILITY: RangeInclusive<u32> = 0..=12 * 3600;
pub(super) const WAIT: RangeInclusive<u32> = 0..=20;
const RETENTION: RangeInclusive<u32> = 60..=14 * 86_400;

pub(super) const NAMES: [&str; 22] = [
    "All",
    "ApproximateNumberOfMessages",
    "ApproximateNumberOfMessagesDelayed",
    "ApproximateNumberOfMessagesNotVisible",
    "ContentBasedDeduplication",
    "CreatedTimestamp",
    "DeduplicationScope",
    "DelaySeconds",
    "FifoQueue",
    "FifoThroughputLimit",
    "KmsDataKeyReusePeriodSeconds",
    "KmsMasterKeyId",
    "LastModifiedTimestamp",
    "MaximumMessageSize",
    "MessageRetentionPeriod",
    "Policy",
    "QueueArn",
    "ReceiveMessageWaitTimeSeconds",
    "RedriveAllowPolicy",
    "RedrivePolicy",
    "SqsManagedSseEnabled",
    "VisibilityTimeout",
];

/// The two values of an attribute that is a choice.
const FLAG: [&str; 2] = ["false", "true"];
const SCOPE: [&str; 2] = ["queue", "messageGroup"];
const THROUGHPUT: [&str; 2] = ["perQueue", "perMessageGroupId"];

pub(super) type Values = BTreeMap<String, String>;

/// A new queue with SQS's defaults.
pub(super) fn defaults(name: &str) -> Definition {
    let is_fifo = name.ends_with(".fifo");
    let settings = QueueSettings {
        visibility_timeout_ms: Some(30_000),
        max_attempts: Some(0),
        backoff_ms: Some(0),
        on_expiry: Some(OnExpiry::Delete),
        retention_ms: Some(4 * 86_400_000),
        dedup_window_ms: is_fifo.then_some(300_000),
        order_by: is_fifo.then_some(Selector::Key),
        ..QueueSettings::default()
    };
    Definition { name: name.into(), settings, ..Definition::default() }
}

pub(super) fn is_fifo(queue: &Definition) -> bool {
    queue.name.ends_with(".fifo") && queue.settings.order_by == Some(Selector::Key)
}

pub(super) fn max_message_bytes(queue: &Definition) -> u32 {
    queue.sqs.max_message_bytes.unwrap_or(*MESSAGE_BYTES.end())
}

/// A lease cannot be empty, so a visibility timeout of 0 is the shortest that there is.
pub(super) fn lease_ms(seconds: u32) -> u64 {
    (u64::from(seconds) * 1000).max(1)
}

/// Sets the attributes in `values`. An error leaves `queue` partly changed.
pub(super) fn apply(queue: &mut Definition, values: &Values) -> Result<()> {
    values.iter().try_for_each(|(name, value)| set(queue, name, value))?;
    if queue.sqs.throughput_by_group && !queue.sqs.deduplication_by_group {
        let why = "FifoThroughputLimit perMessageGroupId needs DeduplicationScope messageGroup";
        return Err(Kind::InvalidAttributeValue.because(why));
    }
    Ok(())
}

fn set(queue: &mut Definition, name: &str, value: &str) -> Result<()> {
    let bad = |why: String| Kind::InvalidAttributeValue.because(format!("{name}: {why}"));
    let number = |range: RangeInclusive<u32>| {
        let why = || bad(format!("it must be from {} to {}", range.start(), range.end()));
        value.parse().ok().filter(|number| range.contains(number)).ok_or_else(why)
    };
    let choice = |[no, yes]: [&str; 2]| match [no, yes].map(|one| one.eq_ignore_ascii_case(value)) {
        [false, false] => Err(bad(format!("it must be {no} or {yes}"))),
        [_, chosen] => Ok(chosen),
    };
    let is_fifo = is_fifo(queue);
    let Definition { settings, sqs, .. } = queue;
    match name {
        "DelaySeconds" => sqs.delay_s = number(DELAY)?,
        "MaximumMessageSize" => sqs.max_message_bytes = Some(number(MESSAGE_BYTES)?),
        "MessageRetentionPeriod" => {
            settings.retention_ms = Some(u64::from(number(RETENTION)?) * 1000)
        }
        "ReceiveMessageWaitTimeSeconds" => sqs.wait_s = number(WAIT)?,
        "VisibilityTimeout" => settings.visibility_timeout_ms = Some(lease_ms(number(VISIBILITY)?)),
        "RedrivePolicy" => {
            Redrive::parse(value).map_err(|why| invalid(format!("{name}: {why}")))?.apply(queue)
        }
        "RedriveAllowPolicy" => policies::allow(sqs, value).map_err(bad)?,
        "FifoQueue" if choice(FLAG)? == is_fifo => {}
        "FifoQueue" => {
            return Err(bad("it goes with a name that ends in .fifo, and is fixed".into()));
        }
        "ContentBasedDeduplication" if is_fifo => sqs.content_deduplication = choice(FLAG)?,
        "DeduplicationScope" if is_fifo => sqs.deduplication_by_group = choice(SCOPE)?,
        "FifoThroughputLimit" if is_fifo => sqs.throughput_by_group = choice(THROUGHPUT)?,
        POLICY => protection::set_policy(queue, value)?,
        MANAGED if choice(FLAG)? => {
            sqs.keep(MANAGED, "true");
            sqs.keep(KEY, "");
        }
        MANAGED => sqs.keep(MANAGED, ""),
        KEY if value.len() > 2048 => return Err(bad("it may have 2048 bytes".into())),
        KEY if value.is_empty() => sqs.keep(KEY, ""),
        KEY => {
            sqs.keep(KEY, value);
            sqs.keep(MANAGED, "");
        }
        KEY_REUSE => sqs.keep(KEY_REUSE, &number(60..=86_400)?.to_string()),
        _ => {
            let kind = if is_fifo { "a FIFO" } else { "a standard" };
            let why = format!("{kind} queue has no attribute {name:?} to set");
            return Err(Kind::InvalidAttributeName.because(why));
        }
    }
    Ok(())
}

/// The attributes that one side of a queue has, with its counts if they are given.
pub(super) fn show(
    config: &QueueConfig,
    side: Side,
    counts: Option<&QueueSummary>,
    addresses: &Addresses,
) -> Values {
    let (queue, settings) = (&config.definition, config.settings(side));
    let (sqs, is_fifo) = (&queue.sqs, is_fifo(queue) && side == Side::Main);
    let seconds = |ms: Option<u64>| ms.map(|ms| (ms / 1000).to_string());
    let choice =
        |names: [&str; 2], chosen: bool| is_fifo.then(|| names[usize::from(chosen)].into());
    let count = |of: fn(&QueueSummary) -> u64| counts.map(|counts| of(counts).to_string());
    let given = |name| sqs.as_given.get(name).cloned();
    let values = [
        ("ApproximateNumberOfMessages", count(|all| all.depth.saturating_sub(all.delayed))),
        ("ApproximateNumberOfMessagesDelayed", count(|all| all.delayed)),
        ("ApproximateNumberOfMessagesNotVisible", count(|all| all.in_flight)),
        ("ContentBasedDeduplication", choice(FLAG, sqs.content_deduplication)),
        ("CreatedTimestamp", seconds(Some(queue.created_at))),
        ("DeduplicationScope", choice(SCOPE, sqs.deduplication_by_group)),
        ("DelaySeconds", Some(sqs.delay_s.to_string())),
        ("FifoQueue", choice(FLAG, true)),
        ("FifoThroughputLimit", choice(THROUGHPUT, sqs.throughput_by_group)),
        ("LastModifiedTimestamp", seconds(Some(queue.modified_at))),
        ("MaximumMessageSize", Some(max_message_bytes(queue).to_string())),
        ("MessageRetentionPeriod", seconds(settings.retention_ms)),
        ("QueueArn", Some(addresses.arn(&queue.name_of(side)))),
        ("ReceiveMessageWaitTimeSeconds", Some(sqs.wait_s.to_string())),
        ("RedriveAllowPolicy", policies::show_allow(sqs, addresses)),
        ("RedrivePolicy", Redrive::show(queue, &settings, addresses)),
        (POLICY, given(POLICY)),
        (MANAGED, given(MANAGED).or(Some("false".into()))),
        (KEY, given(KEY)),
        (KEY_REUSE, given(KEY).and(given(KEY_REUSE).or(Some("300".into())))),
        ("VisibilityTimeout", seconds(settings.visibility_timeout_ms)),
    ];
    values.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}
