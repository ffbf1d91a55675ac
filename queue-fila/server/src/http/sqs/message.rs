//! A message's attributes, and the headers that they are kept as.
//!
//! An attribute is the header of the same name, so hooks, throttles and other clients see it. No
//! attribute's name has a colon, which leaves such headers for what else must be kept.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use felix_fila_wire::headers::Headers;
use serde_json::{Map, Value, json};

use super::{
    error::{Kind, Result, invalid},
    input::Input,
};

/// The data types other than `String`, as a JSON object by the attribute's name.
const TYPES: &str = "sqs:types";
pub(super) const DEDUPLICATION_ID: &str = "sqs:deduplication-id";
pub(super) const SENDER: &str = "sqs:sender";
pub(super) const TRACE: &str = "sqs:trace";

const MOST: usize = 10;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Attributes(BTreeMap<String, Attribute>);

#[derive(Debug, PartialEq, Eq)]
struct Attribute {
    data_type: String,
    /// In base64, if it is binary.
    text: String,
    binary: Option<Vec<u8>>,
}

impl Attributes {
    pub(super) fn parse(given: BTreeMap<String, Input>) -> Result<Self> {
        if given.len() > MOST {
            return Err(invalid(format!(
                "a message may have {MOST} attributes, not {}",
                given.len()
            )));
        }
        let parse = |(name, input): (String, Input)| match Attribute::parse(&name, input) {
            Ok(attribute) => Ok((name, attribute)),
            Err(error) => Err(error.kind.because(format!("attribute {name:?}: {}", error.message))),
        };
        given.into_iter().map(parse).collect::<Result<_>>().map(Self)
    }

    /// The headers that `wanted` names and that SQS could have taken as attributes.
    pub(super) fn from_headers(headers: &Headers, wanted: &[String]) -> Self {
        let types = headers.get(TYPES).and_then(|json| serde_json::from_str(json).ok());
        let types: BTreeMap<String, String> = types.unwrap_or_default();
        let is_wanted = |name: &str| {
            wanted.iter().any(|one| match one.as_str() {
                "All" | ".*" | "*" => true,
                one => one.strip_suffix(".*").map_or(one == name, |start| name.starts_with(start)),
            })
        };
        let attribute = |(name, text): (&str, &str)| {
            let data_type = types.get(name).map_or("String", String::as_str);
            Some((name.to_owned(), Attribute::new(name, data_type.into(), text.into()).ok()?))
        };
        Self(headers.iter().filter(|(name, _)| is_wanted(name)).filter_map(attribute).collect())
    }

    pub(super) fn set(&mut self, name: &str, text: &str) {
        let attribute = Attribute { data_type: "String".into(), text: text.into(), binary: None };
        self.0.insert(name.into(), attribute);
    }

    /// The value of the one attribute that there is, if it is a string called `name`.
    pub(super) fn only(&self, name: &str) -> Option<&str> {
        let only = self.0.get(name).filter(|one| self.0.len() == 1 && one.data_type == "String");
        only.map(|one| one.text.as_str())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What they count toward a message's size.
    pub(super) fn size(&self) -> usize {
        self.0.iter().map(|(name, one)| name.len() + one.data_type.len() + one.bytes().len()).sum()
    }

    /// Their digest as SQS defines it, unless there are none.
    pub(super) fn md5(&self) -> Option<String> {
        let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
        let encode = |(name, one): (&String, &Attribute)| {
            let kind = vec![1 + u8::from(one.binary.is_some())];
            [sized(name.as_bytes()), sized(one.data_type.as_bytes()), kind, sized(one.bytes())]
        };
        (!self.is_empty())
            .then(|| md5(&self.0.iter().flat_map(encode).collect::<Vec<_>>().concat()))
    }

    pub(super) fn into_headers(self) -> Vec<(String, String)> {
        let typed = self.0.iter().filter(|(_, one)| one.data_type != "String");
        let types: Map<_, _> =
            typed.map(|(name, one)| (name.clone(), json!(one.data_type))).collect();
        let types = (!types.is_empty()).then(|| (TYPES.into(), Value::from(types).to_string()));
        self.0.into_iter().map(|(name, one)| (name, one.text)).chain(types).collect()
    }

    pub(super) fn into_json(self) -> Value {
        let entry = |(name, one): (String, Attribute)| {
            let field = if one.binary.is_some() { "BinaryValue" } else { "StringValue" };
            (name, json!({ "DataType": one.data_type, field: one.text }))
        };
        self.0.into_iter().map(entry).collect()
    }
}

impl Attribute {
    fn parse(name: &str, mut input: Input) -> Result<Self> {
        for list in ["StringListValues", "BinaryListValues"] {
            if !input.many::<Vec<Value>>(list)?.is_empty() {
                return Err(Kind::UnsupportedOperation.because("lists are not supported"));
            }
        }
        let data_type: String = input.required("DataType")?;
        let values = (input.optional("StringValue")?, input.optional("BinaryValue")?);
        match (values, data_type.starts_with("Binary")) {
            ((Some(text), None), false) | ((None, Some(text)), true) => {
                Self::new(name, data_type, text)
            }
            (_, false) => Err(invalid("it must have a StringValue, and no BinaryValue")),
            (_, true) => Err(invalid("it must have a BinaryValue, and no StringValue")),
        }
    }

    fn new(name: &str, data_type: String, text: String) -> Result<Self> {
        if !is_name(name) {
            return Err(invalid(
                "a name is 1 to 256 letters, digits, - or _ with single periods between, and does \
                 not start with AWS. or Amazon.",
            ));
        }
        if text.is_empty() || !is_text(&text) {
            return Err(invalid("its value is empty, or has a character that XML does not allow"));
        }
        let base =
            data_type.split('.').next().filter(|_| data_type.len() <= 256 && is_text(&data_type));
        let binary = match base {
            Some("String") => None,
            Some("Number") if is_number(&text) => None,
            Some("Number") => {
                return Err(invalid("it is no number of 38 digits within 1e-128 to 1e126"));
            }
            Some("Binary") => Some(BASE64_STANDARD.decode(&text).map_err(invalid)?),
            _ => {
                return Err(invalid(
                    "its DataType must be String, Number or Binary, with any .label",
                ));
            }
        };
        Ok(Self { data_type, text, binary })
    }

    fn bytes(&self) -> &[u8] {
        self.binary.as_deref().unwrap_or(self.text.as_bytes())
    }
}

pub(super) fn md5(bytes: &[u8]) -> String {
    format!("{:x}", md5::compute(bytes))
}

/// Whether XML allows every character, which is SQS's rule for a body.
pub(super) fn is_text(text: &str) -> bool {
    text.chars().all(is_allowed)
}

pub(super) fn is_allowed(c: char) -> bool {
    matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

fn is_name(name: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty()
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_reserved = |(first, _): (&str, &str)| {
        first.eq_ignore_ascii_case("aws") || first.eq_ignore_ascii_case("amazon")
    };
    name.len() <= 256
        && name.split('.').all(is_word)
        && !name.split_once('.').is_some_and(is_reserved)
}

fn is_number(text: &str) -> bool {
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default().replace(['+', '-', '.'], "");
    let digits = mantissa.trim_matches('0').len();
    let is_in_range = |number: f64| digits == 0 || (1e-128..=1e126).contains(&number.abs());
    digits <= 38 && text.parse().is_ok_and(is_in_range)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(json: Value) -> Result<Attributes> {
        Attributes::parse(serde_json::from_value(json).unwrap())
    }

    #[test]
    fn attributes_come_back_from_their_headers() {
        let given = json!({
            "a.b": { "DataType": "String", "StringValue": "zoë" },
            "a.c": { "DataType": "Binary.gif", "BinaryValue": "AP8=" },
            "n": { "DataType": "Number", "StringValue": "-1.50e3" },
        });
        let headers = Headers::from_pairs(parse(given.clone()).unwrap().into_headers()).unwrap();
        assert_eq!(headers.get("a.b"), Some("zoë"));
        let wanted = |name: &str| Attributes::from_headers(&headers, &[name.into()]);
        assert_eq!(wanted("All").into_json(), given);
        assert_eq!([wanted("a.*"), wanted("n"), wanted("a")].map(|some| some.0.len()), [2, 1, 0]);
    }

    #[test]
    fn headers_that_sqs_would_refuse_are_left_out() {
        let pairs =
            [("ok", "1"), ("a b", "1"), ("empty", ""), ("x", "?"), (TYPES, r#"{"x":"Binary"}"#)];
        let found = Attributes::from_headers(&Headers::from_pairs(pairs).unwrap(), &["All".into()]);
        assert_eq!(found.only("ok"), Some("1"));
    }

    #[test]
    fn names_and_numbers_follow_the_rules() {
        assert!(["a", "a.b-c_d", "aws", "awsome.x"].into_iter().all(is_name));
        assert!(!["", ".a", "a.", "a..b", "AWS.x", "amazon.x", "a:b"].into_iter().any(is_name));
        assert!(["0", "-0.0", "+1", "1e126", "1E-128", &"9".repeat(38)].into_iter().all(is_number));
        assert!(
            !["", "x", "NaN", "inf", "1e127", "1e-999", &"9".repeat(39)].into_iter().any(is_number)
        );
    }
}
