//! The Query protocol's parameters, read into the tree that the JSON protocol would have sent.

use percent_encoding::percent_decode;
use serde_json::{Map, Value};

use super::error::{Error, Kind, Result};
use crate::limits::{SQS_NAME_PARTS, SQS_VALUES};

/// Each list's name in a form, which numbers its members, and in JSON.
const LISTS: [(&str, &str); 11] = [
    ("AttributeName", "AttributeNames"),
    ("MessageAttributeName", "MessageAttributeNames"),
    ("MessageSystemAttributeName", "MessageSystemAttributeNames"),
    ("TagKey", "TagKeys"),
    ("AWSAccountId", "AWSAccountIds"),
    ("ActionName", "Actions"),
    ("StringListValue", "StringListValues"),
    ("BinaryListValue", "BinaryListValues"),
    ("SendMessageBatchRequestEntry", "Entries"),
    ("DeleteMessageBatchRequestEntry", "Entries"),
    ("ChangeMessageVisibilityBatchRequestEntry", "Entries"),
];
/// The same for each map, and what its numbered pairs call their key.
pub(super) const MAPS: [(&str, &str, &str); 4] = [
    ("Attribute", "Attributes", "Name"),
    ("MessageAttribute", "MessageAttributes", "Name"),
    ("MessageSystemAttribute", "MessageSystemAttributes", "Name"),
    ("Tag", "Tags", "Key"),
];

type Tree = Map<String, Value>;

/// The names and values of a form or a query string, as they were sent.
pub(super) fn pairs(form: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    form.split(|byte| *byte == b'&').filter(|pair| !pair.is_empty()).map(|pair| {
        let mut halves = pair.splitn(2, |byte| *byte == b'=');
        (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
    })
}

/// One name or value. A library for forms would replace what is not UTF-8, and so change a message.
pub(super) fn decode(text: &[u8]) -> Result<String> {
    let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    String::from_utf8(percent_decode(&spaced).collect())
        .map_err(|_| malformed("a parameter is not UTF-8".into()))
}

/// The parameters of a request's query string and of its body together.
pub(super) fn parse(query: &str, body: &[u8]) -> Result<Tree> {
    let (mut tree, mut values) = (Tree::new(), 0);
    for (name, value) in pairs(query.as_bytes()).chain(pairs(body)) {
        let name = decode(name)?;
        let parts: Vec<&str> = name.splitn(SQS_NAME_PARTS + 1, '.').collect();
        values += parts.len();
        if parts.len() > SQS_NAME_PARTS || values > SQS_VALUES {
            return Err(malformed(format!(
                "a parameter's name may have {SQS_NAME_PARTS} parts, and all together {SQS_VALUES}"
            )));
        }
        insert(&mut tree, &parts, decode(value)?)
            .ok_or_else(|| malformed(format!("{name:?} is given twice, in different ways")))?;
    }
    gather(tree)
}

fn insert(tree: &mut Tree, name: &[&str], text: String) -> Option<()> {
    let (first, rest) = name.split_first()?;
    match (tree.get_mut(*first), rest) {
        (Some(earlier), []) => (*earlier == text).then_some(()),
        (None, []) => tree.insert((*first).into(), text.into()).is_none().then_some(()),
        _ => insert(tree.entry(*first).or_insert(Tree::new().into()).as_object_mut()?, rest, text),
    }
}

/// Turns numbered members into lists and maps. Some clients give those their JSON names.
fn gather(tree: Tree) -> Result<Tree> {
    let within = |value| match value {
        Value::Object(tree) => gather(tree).map(Value::from),
        text => Ok(text),
    };
    let field = |(name, value): (String, Value)| {
        let is_named = |form: &str, json: &str| name == form || name == json;
        if let Some((_, json)) = LISTS.into_iter().find(|(form, json)| is_named(form, json)) {
            return Ok((json.into(), members(value).map(within).collect::<Result<_>>()?));
        }
        let Some((_, json, key)) = MAPS.into_iter().find(|(form, json, _)| is_named(form, json))
        else {
            return Ok((name, within(value)?));
        };
        let pair = |mut pair: Value| {
            let value = pair.get_mut("Value").map_or("".into(), Value::take);
            let lacking = || malformed(format!("each {name} must have a {key}"));
            Ok((pair[key].as_str().ok_or_else(lacking)?.to_owned(), within(value)?))
        };
        Ok((json.into(), members(value).map(pair).collect::<Result<Tree>>()?.into()))
    };
    tree.into_iter().map(field).collect()
}

/// In the order of their numbers. A single member needs none, and an empty text is an empty list.
fn members(list: Value) -> impl Iterator<Item = Value> {
    let number = |name: &str| name.parse::<u32>().ok();
    let mut numbered = match list {
        Value::Object(tree) if tree.keys().all(|name| number(name).is_some()) => {
            tree.into_iter().map(|(name, member)| (number(&name), member)).collect()
        }
        none if none == "" => Vec::new(),
        single => vec![(None, single)],
    };
    numbered.sort_by_key(|(number, _)| *number);
    numbered.into_iter().map(|(_, member)| member)
}

fn malformed(why: String) -> Error {
    Kind::MalformedQueryString.because(why)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(form: &str) -> std::result::Result<Value, Kind> {
        parse("", form.as_bytes()).map(Value::from).map_err(|error| error.kind)
    }

    #[test]
    fn numbered_members_become_lists_and_maps() {
        let form = "E.10.Id=b&E.9.Id=a+%2B&E.9.A.1.Name=1&E.9.A.1.Value.DataType=String\
                    &AttributeName=All&Tag.1.Key=k&TagKeys=";
        let form = form.replace("E.", "SendMessageBatchRequestEntry.");
        let first = json!({ "Id": "a +", "MessageAttributes": { "1": { "DataType": "String" } } });
        let wanted = json!({
            "Entries": [first, { "Id": "b" }],
            "AttributeNames": ["All"],
            "Tags": { "k": "" },
            "TagKeys": [],
        });
        assert_eq!(read(&form.replace(".A.", ".MessageAttribute.")), Ok(wanted));
    }

    #[test]
    fn what_is_ambiguous_or_past_a_limit_is_refused() {
        let (deep, many) = ("a.".repeat(SQS_NAME_PARTS), "a=&".repeat(SQS_VALUES + 1));
        for form in ["a=1&a=2", "a=1&a.b=2", "a.b=1&a=2", "a=%FF", "Tag.1.Value=v", &deep, &many] {
            assert_eq!(read(form), Err(Kind::MalformedQueryString), "{form}");
        }
    }

    #[test]
    fn no_arrangement_of_its_words_panics() {
        let words = ["Tag", "TagKey", "Key", "Value", "1", "2", ".", ".", "=", "&", "%", "%C3"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut form = || (0..12).filter_map(|_| random.choice(words)).collect::<String>();
        let taken = (0..20_000).filter(|_| read(&form()).is_ok()).count();
        assert!((1..20_000).contains(&taken));
    }
}
