//! Checking AWS Signature Version 4.

use std::time::{Duration, UNIX_EPOCH};

use axum::http::{header::AUTHORIZATION, request::Parts};
use fila_core::Millis;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use ring::{
    digest::{SHA256, digest},
    hmac::{self, HMAC_SHA256},
};
use subtle::ConstantTimeEq;

use super::{
    error::{Kind, Result},
    form,
    protocol::TARGET,
};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// How far a request's time may be from the server's.
const SKEW: Duration = Duration::from_secs(15 * 60);
/// The longest that a signature in a URL may be good for.
const LONGEST: Duration = Duration::from_secs(7 * 86_400);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

/// A signature, from the `Authorization` header or from the query string.
#[derive(Debug)]
pub(super) struct Signature {
    key_id: String,
    /// The day, the region, the service and `aws4_request`.
    scope: [String; 4],
    signed_headers: String,
    hex: String,
    stamp: Option<String>,
    /// For how long it is good, if it is in the query string.
    expires: Option<Duration>,
}

impl Signature {
    pub(super) fn parse(head: &Parts) -> Result<Self> {
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let parameter = |name: &str| {
            let found =
                query(head).find(|(key, _)| key.strip_prefix(b"X-Amz-") == Some(name.as_bytes()));
            form::decode(found?.1).ok()
        };
        let parsed = if head.headers.contains_key(AUTHORIZATION) {
            let fields = header("authorization").and_then(|it| it.strip_prefix(ALGORITHM));
            let field = |name: &str| {
                let mut all = fields?.split(',').filter_map(|one| one.trim().split_once('='));
                Some(all.find(|(key, _)| *key == name)?.1.to_owned())
            };
            Self::of(field, header("x-amz-date").map(str::to_owned), None)
        } else if parameter("Algorithm").is_some_and(|name| name == ALGORITHM) {
            let seconds = parameter("Expires").map_or(Ok(SKEW.as_secs()), |text| text.parse());
            let expires = seconds.map(Duration::from_secs).ok().filter(|time| *time <= LONGEST);
            expires.and_then(|time| Self::of(parameter, parameter("Date"), Some(time)))
        } else {
            return Err(Kind::MissingAuthenticationToken.because(format!(
                "the request is not signed with {ALGORITHM}; make a key with `fila auth create --sqs`"
            )));
        };
        parsed.ok_or_else(|| {
            Kind::IncompleteSignature.because(format!(
                "a signature must be {ALGORITHM} with Credential, SignedHeaders and Signature, and \
                 expire within 7 days"
            ))
        })
    }

    fn of(
        field: impl Fn(&str) -> Option<String>,
        stamp: Option<String>,
        expires: Option<Duration>,
    ) -> Option<Self> {
        let credential = field("Credential")?;
        let (key_id, scope) = credential.split_once('/')?;
        let scope = scope.split('/').map(str::to_owned).collect::<Vec<_>>().try_into().ok()?;
        let (signed_headers, hex) = (field("SignedHeaders")?, field("Signature")?);
        Some(Self { key_id: key_id.into(), scope, signed_headers, hex, stamp, expires })
    }

    pub(super) fn key_id(&self) -> &str {
        &self.key_id
    }

    pub(super) fn region(&self) -> &str {
        &self.scope[1]
    }

    pub(super) fn verify(
        &self,
        secret: &str,
        head: &Parts,
        body: &[u8],
        now: Millis,
    ) -> Result<()> {
        let incomplete = |why: &str| Kind::IncompleteSignature.because(why);
        let mismatch = |why: &str| Err(Kind::SignatureDoesNotMatch.because(why));
        let names: Vec<&str> = self.signed_headers.split(';').collect();
        // Without the last, a request that was overheard could be sent as another operation.
        let needed = [
            ("host", true),
            ("x-amz-date", self.expires.is_none()),
            (TARGET, head.headers.contains_key(TARGET)),
        ];
        let lacks = |(name, is_needed): (&str, bool)| is_needed && !names.contains(&name);
        if !names.is_sorted_by(|a, b| a < b) || needed.into_iter().any(lacks) {
            return Err(incomplete(
                "SignedHeaders must have host, and any x-amz-date and x-amz-target, sorted",
            ));
        }
        let stamp = self.stamp.as_deref();
        let (stamp, signed_at) = stamp
            .zip(stamp.and_then(time_of))
            .ok_or_else(|| incomplete("X-Amz-Date must be a time such as 20260131T235959Z"))?;
        if self.scope != [&stamp[..8], self.region(), "sqs", "aws4_request"] {
            return mismatch("the credential's scope must be the day of X-Amz-Date, for sqs");
        }
        let now = Duration::from_millis(now);
        if signed_at > now + SKEW || now > signed_at + self.expires.unwrap_or(SKEW) {
            let what = if signed_at < now { "expired" } else { "not yet current" };
            let now = humantime::format_rfc3339_seconds(UNIX_EPOCH + now);
            return mismatch(&format!("Signature {what}: it was made at {stamp}, and it is {now}"));
        }
        let request = sha256(&self.canonical_request(&names, head, body)?);
        let text = format!("{ALGORITHM}\n{stamp}\n{}\n{request}", self.scope.join("/"));
        let sign = |key: Vec<u8>, part: &str| {
            hmac::sign(&hmac::Key::new(HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        };
        let key =
            self.scope.iter().map(String::as_str).fold(format!("AWS4{secret}").into_bytes(), sign);
        match hex(&sign(key, &text)).as_bytes().ct_eq(self.hex.as_bytes()).into() {
            true => Ok(()),
            false => {
                mismatch("the signature is wrong; check the secret, and that no proxy changes Host")
            }
        }
    }

    fn canonical_request(&self, names: &[&str], head: &Parts, body: &[u8]) -> Result<Vec<u8>> {
        let normal = |text| -> Result<String> {
            Ok(percent_encode(form::decode(text)?.as_bytes(), ESCAPED).to_string())
        };
        let signed = query(head).filter(|(name, _)| *name != b"X-Amz-Signature");
        let mut pairs: Vec<(String, String)> = signed
            .map(|(name, value)| Ok((normal(name)?, normal(value)?)))
            .collect::<Result<_>>()?;
        pairs.sort_unstable();
        let query: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let path = percent_encode(head.uri.path().as_bytes(), ESCAPED_IN_PATH);
        let mut out = format!("{}\n{path}\n{}\n", head.method, query.join("&")).into_bytes();
        for name in names {
            let squeezed = head.headers.get_all(*name).iter().map(|value| {
                let words = value.as_bytes().split(u8::is_ascii_whitespace);
                words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(&b' ')
            });
            let value = squeezed.collect::<Vec<_>>().join(&b',');
            out.extend([name.as_bytes(), b":", &value, b"\n"].concat());
        }
        out.extend(format!("\n{}\n{}", self.signed_headers, sha256(body)).bytes());
        Ok(out)
    }
}

fn query(head: &Parts) -> impl Iterator<Item = (&[u8], &[u8])> {
    form::pairs(head.uri.query().unwrap_or_default().as_bytes())
}

fn time_of(stamp: &str) -> Option<Duration> {
    let part = |range| stamp.get::<std::ops::Range<usize>>(range).filter(|_| stamp.len() == 16);
    let (year, month, day_and_hour) = (part(0..4)?, part(4..6)?, part(6..11)?);
    let text = format!("{year}-{month}-{day_and_hour}:{}:{}", part(11..13)?, part(13..16)?);
    humantime::parse_rfc3339(&text).ok()?.duration_since(UNIX_EPOCH).ok()
}

pub(super) fn sha256(bytes: &[u8]) -> String {
    hex(digest(&SHA256, bytes).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    /// 2026-01-31T23:59:59Z.
    const SIGNED_AT: Millis = 1_769_903_999_000;
    /// As botocore signs the request below.
    const HEADER: &str = "AWS4-HMAC-SHA256 Credential=0123/20260131/eu-west-1/sqs/aws4_request, \
        SignedHeaders=host;x-amz-date;x-amz-target;x-note, \
        Signature=5817da38fa9ef70fba3af0b057edab6bf7243651f4ccd75461cbb66c0f877e88";

    fn check(edit: (&str, &str), now: Millis) -> std::result::Result<(), Kind> {
        let text = |text: &str| text.replace(edit.0, edit.1);
        let request = Request::post(text("/000000000000/a%3Ab?b=2&a=1"))
            .header("host", text("fila:5556"))
            .header("x-amz-date", text("20260131T235959Z"))
            .header("x-amz-target", text("AmazonSQS.ListQueues"))
            .header("x-note", "two   words")
            .header("authorization", text(HEADER));
        let (head, ()) = request.body(()).unwrap().into_parts();
        let verify =
            |one: Signature| one.verify(&text("s3cret"), &head, text("{}").as_bytes(), now);
        Signature::parse(&head).and_then(verify).map_err(|error| error.kind)
    }

    #[test]
    fn a_signature_holds_for_fifteen_minutes_either_way() {
        let at = |offset| check(("", ""), SIGNED_AT.strict_add_signed(offset));
        assert_eq!([-900_000, 0, 900_000].map(at), [Ok(()); 3]);
        assert_eq!([-900_001, 900_001].map(at), [Err(Kind::SignatureDoesNotMatch); 2]);
    }

    #[test]
    fn every_part_of_the_request_is_covered() {
        for edit in [
            ("s3cret", "secret"),
            ("{}", "{ }"),
            ("ListQueues", "DeleteQueue"),
            ("fila:", "other:"),
            ("a%3Ab", "c"),
            ("a=1", "a=2"),
            ("5959Z", "5958Z"),
            ("/sqs/", "/sns/"),
            ("eu-west-1", "eu-west-2"),
        ] {
            assert_eq!(check(edit, SIGNED_AT), Err(Kind::SignatureDoesNotMatch), "{edit:?}");
        }
        for edit in
            [(";x-amz-target", ""), ("host;", "host;host;"), ("T23", "T25"), ("AWS4", "AWS5")]
        {
            assert_eq!(check(edit, SIGNED_AT), Err(Kind::IncompleteSignature), "{edit:?}");
        }
    }
}
