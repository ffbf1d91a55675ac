//! What the batch operations share: the rules for their entries, and an outcome for each.

use serde_json::{Value, json};

use super::{
    error::{Kind, Result},
    input::Input,
};

const ENTRIES: usize = 10;

/// The ids of the request's entries, and the rest of each.
pub(super) fn entries(input: &mut Input) -> Result<(Vec<String>, Vec<Input>)> {
    let mut entries: Vec<Input> = input.many("Entries")?;
    match entries.len() {
        0 => return Err(Kind::EmptyBatchRequest.because("the batch has no entries")),
        1..=ENTRIES => {}
        count => {
            let why = format!("the batch has {count} entries, over the limit of {ENTRIES}");
            return Err(Kind::TooManyEntriesInBatchRequest.because(why));
        }
    }
    let mut ids = Vec::with_capacity(entries.len());
    for entry in &mut entries {
        let id: String = entry.required("Id")?;
        if !is_plain(&id) {
            let why = "an entry's Id is 1 to 80 letters, digits, - or _";
            return Err(Kind::InvalidBatchEntryId.because(why));
        }
        if ids.contains(&id) {
            return Err(Kind::BatchEntryIdsNotDistinct.because(format!("two entries are {id:?}")));
        }
        ids.push(id);
    }
    Ok((ids, entries))
}

/// Whether `name` will do for an entry or a queue.
pub(super) fn is_plain(name: &str) -> bool {
    (1..=80).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// Runs `all` on the entries that are sound, if there are any, and gives every entry's outcome in
/// its place.
pub(super) async fn each<T, F: Future<Output = Result<Vec<Result<Value>>>>>(
    entries: Vec<Result<T>>,
    all: impl FnOnce(Vec<T>) -> F,
) -> Result<Vec<Result<Value>>> {
    let mut sound = Vec::with_capacity(entries.len());
    let places: Vec<_> =
        entries.into_iter().map(|entry| entry.map(|one| sound.push(one))).collect();
    let mut outcomes = if sound.is_empty() { Vec::new() } else { all(sound).await? }.into_iter();
    let lost = || Err(Kind::InternalFailure.because("the entry went unanswered"));
    Ok(places
        .into_iter()
        .map(|place| place.and_then(|()| outcomes.next().unwrap_or_else(lost)))
        .collect())
}

/// The outcome of an operation that was run as a batch of one.
pub(super) fn only(outcomes: Vec<Result<Value>>) -> Result<Value> {
    outcomes.into_iter().next().unwrap_or_else(|| Ok(json!({})))
}

pub(super) fn report(ids: Vec<String>, outcomes: Vec<Result<Value>>) -> Value {
    let (mut successful, mut failed) = (Vec::new(), Vec::new());
    for (id, outcome) in ids.into_iter().zip(outcomes) {
        match outcome {
            Ok(mut entry) => {
                entry["Id"] = id.into();
                successful.push(entry);
            }
            Err(error) => failed.push(error.into_entry(id)),
        }
    }
    json!({ "Successful": successful, "Failed": failed })
}
