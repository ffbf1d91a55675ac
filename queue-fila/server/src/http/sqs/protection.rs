//! The attributes that protect a queue on AWS: its access policy and its encryption.
//!
//! Set-ups fail if those are refused, so they are kept and read back. None has any effect. With auth
//! on, one is refused if whoever set it would then count on a protection that is not there.

use std::collections::BTreeMap;

use fila_broker::Definition;
use serde_json::{Value, json};

use super::{
    Sqs, batch,
    error::{Kind, Result, invalid},
    input::{Input, missing},
};

pub(super) const POLICY: &str = "Policy";
pub(super) const MANAGED: &str = "SqsManagedSseEnabled";
pub(super) const KEY: &str = "KmsMasterKeyId";
pub(super) const KEY_REUSE: &str = "KmsDataKeyReusePeriodSeconds";
/// The most bytes of a policy, without its white space.
const POLICY_BYTES: usize = 8192;

/// What a server does give.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Protection {
    pub(crate) has_auth: bool,
    pub(crate) is_disk_encrypted: bool,
}

impl Protection {
    /// Refuses attributes that would claim more.
    pub(super) fn check(self, values: &BTreeMap<String, String>) -> Result<()> {
        let get = |name| values.get(name).map(String::as_str).filter(|value| !value.is_empty());
        let is_managed = get(MANAGED).is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        if is_managed && get(KEY).is_some() {
            let why = format!("a queue has either {MANAGED} or a {KEY}");
            return Err(Kind::InvalidAttributeName.because(why));
        }
        if !self.has_auth {
            return Ok(());
        }
        if (is_managed || get(KEY).is_some()) && !self.is_disk_encrypted {
            return Err(Kind::UnsupportedOperation.because(
                "Fila does not encrypt at rest; encrypt its disk, and say so in storage.encrypted",
            ));
        }
        let mut policy = get(POLICY).map(parse).transpose()?.unwrap_or_default();
        match statements(&mut policy).iter().all(|statement| statement["Effect"] == "Allow") {
            true => Ok(()),
            false => Err(Kind::UnsupportedOperation.because(
                "Fila does not enforce a Policy, so it may only allow; use `fila auth grant`",
            )),
        }
    }
}

fn parse(text: &str) -> Result<Value> {
    let bad = |why: String| Kind::InvalidAttributeValue.because(format!("{POLICY}: {why}"));
    if text.bytes().filter(|byte| !byte.is_ascii_whitespace()).count() > POLICY_BYTES {
        return Err(bad(format!("it may have {POLICY_BYTES} bytes")));
    }
    serde_json::from_str(text).map(Value::Object).map_err(|why| bad(why.to_string()))
}

/// Takes them out of a policy. A single one need not be in a list.
fn statements(policy: &mut Value) -> Vec<Value> {
    match policy["Statement"].take() {
        Value::Array(all) => all,
        Value::Null => Vec::new(),
        one => vec![one],
    }
}

/// Sets the policy, or removes it if `text` is empty.
pub(super) fn set_policy(queue: &mut Definition, text: &str) -> Result<()> {
    let text = if text.is_empty() { String::new() } else { parse(text)?.to_string() };
    queue.sqs.keep(POLICY, &text);
    Ok(())
}

/// Changes the statements of a queue's policy, and removes one that is left with none.
fn edit(queue: &mut Definition, change: impl FnOnce(&mut Vec<Value>) -> Result<()>) -> Result<()> {
    let stored = queue.sqs.as_given.get(POLICY).map(|text| parse(text)).transpose()?;
    let mut policy = stored.unwrap_or_else(|| json!({ "Version": "2008-10-17" }));
    let mut all = statements(&mut policy);
    change(&mut all)?;
    let is_empty = all.is_empty();
    policy["Statement"] = all.into();
    set_policy(queue, &if is_empty { String::new() } else { policy.to_string() })
}

/// The list `name`, with what `show` makes of each member. A single one is given bare.
fn list(input: &mut Input, name: &str, show: fn(&String) -> String) -> Result<Value> {
    match &input.many::<Vec<String>>(name)?[..] {
        [] => Err(missing(name)),
        [one] => Ok(show(one).into()),
        all => Ok(all.iter().map(show).collect()),
    }
}

impl Sqs {
    pub(super) async fn add_permission(&self, mut input: Input) -> Result<Value> {
        let (name, label): (_, String) = (input.queue()?, input.required("Label")?);
        if !batch::is_plain(&label) {
            return Err(invalid("a Label is 1 to 80 letters, digits, - or _"));
        }
        let accounts = list(&mut input, "AWSAccountIds", |id| format!("arn:aws:iam::{id}:root"))?;
        let statement = json!({
            "Sid": label,
            "Effect": "Allow",
            "Principal": { "AWS": accounts },
            "Action": list(&mut input, "Actions", |action| format!("SQS:{action}"))?,
            "Resource": self.addresses.arn(&name),
        });
        let add = move |all: &mut Vec<Value>| {
            if all.iter().any(|one| one["Sid"] == label) {
                return Err(invalid(format!("the policy already has the label {label:?}")));
            }
            all.push(statement.clone());
            Ok(())
        };
        self.edit("update_queue", &name, move |queue| edit(queue, &add)).await
    }

    pub(super) async fn remove_permission(&self, mut input: Input) -> Result<Value> {
        let (name, label): (_, String) = (input.queue()?, input.required("Label")?);
        let remove = move |all: &mut Vec<Value>| {
            let at = all.iter().position(|one| one["Sid"] == label);
            all.remove(at.ok_or_else(|| invalid(format!("the policy has no label {label:?}")))?);
            Ok(())
        };
        self.edit("update_queue", &name, move |queue| edit(queue, &remove)).await
    }
}
