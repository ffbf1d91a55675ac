//! Checking AWS Signature Version 4.

use std::time::{Duration, UNIX_EPOCH};

use axum::http::{HeaderMap, header::AUTHORIZATION, request::Parts};
use fila_core::Millis;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use ring::{
    digest::{SHA256, digest},
    hmac::{self, HMAC_SHA256},
};
use subtle::ConstantTimeEq;

use super::error::{Kind, Result};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// How far a request's time may be from the server's.
const SKEW: Duration = Duration::from_secs(15 * 60);
/// Without the last of these, a request that was overheard could be sent as another operation.
const MUST_SIGN: [&str; 3] = ["host", "x-amz-date", "x-amz-target"];
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'/');

/// An `Authorization` header.
#[derive(Debug)]
pub(super) struct Signature<'a> {
    key_id: &'a str,
    /// The day, the region, the service and `aws4_request`.
    scope: [&'a str; 4],
    signed_headers: &'a str,
    hex: &'a str,
}

impl<'a> Signature<'a> {
    pub(super) fn parse(headers: &'a HeaderMap) -> Result<Self> {
        let header = headers.get(AUTHORIZATION).ok_or_else(|| {
            Kind::MissingAuthenticationToken
                .because("the request is not signed; make a key with `fila auth create --sqs`")
        })?;
        let parse = || {
            let fields = header.to_str().ok()?.strip_prefix(ALGORITHM)?.strip_prefix(' ')?;
            let field = |name| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
            let (key_id, scope) = field("Credential=")?.split_once('/')?;
            let scope = scope.split('/').collect::<Vec<_>>().try_into().ok()?;
            let (signed_headers, hex) = (field("SignedHeaders=")?, field("Signature=")?);
            Some(Self { key_id, scope, signed_headers, hex })
        };
        parse().ok_or_else(|| {
            Kind::IncompleteSignature.because(format!(
                "Authorization must be {ALGORITHM} with Credential, SignedHeaders and Signature"
            ))
        })
    }

    pub(super) fn key_id(&self) -> &'a str {
        self.key_id
    }

    pub(super) fn region(&self) -> &'a str {
        self.scope[1]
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
        if !names.is_sorted_by(|a, b| a < b) || !MUST_SIGN.iter().all(|name| names.contains(name)) {
            return Err(incomplete(
                "SignedHeaders must have host, x-amz-date and x-amz-target, sorted",
            ));
        }
        let stamp = head.headers.get("x-amz-date").and_then(|stamp| stamp.to_str().ok());
        let (stamp, signed_at) = stamp
            .zip(stamp.and_then(time_of))
            .ok_or_else(|| incomplete("X-Amz-Date must be a time such as 20260131T235959Z"))?;
        if self.scope != [&stamp[..8], self.region(), "sqs", "aws4_request"] {
            return mismatch("the credential's scope must be the day of X-Amz-Date, for sqs");
        }
        let now = Duration::from_millis(now);
        if signed_at.abs_diff(now) > SKEW {
            let what = if signed_at < now { "expired" } else { "not yet current" };
            let now = humantime::format_rfc3339_seconds(UNIX_EPOCH + now);
            return mismatch(&format!("Signature {what}: {stamp} is over 15 minutes from {now}"));
        }
        let request = sha256(&self.canonical_request(&names, head, body));
        let text = format!("{ALGORITHM}\n{stamp}\n{}\n{request}", self.scope.join("/"));
        let sign = |key: Vec<u8>, part: &str| {
            hmac::sign(&hmac::Key::new(HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        };
        let key = self.scope.into_iter().fold(format!("AWS4{secret}").into_bytes(), sign);
        match hex(&sign(key, &text)).as_bytes().ct_eq(self.hex.as_bytes()).into() {
            true => Ok(()),
            false => {
                mismatch("the signature is wrong; check the secret, and that no proxy changes Host")
            }
        }
    }

    fn canonical_request(&self, names: &[&str], head: &Parts, body: &[u8]) -> Vec<u8> {
        let pairs = head.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
        let mut pairs: Vec<_> =
            pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
        pairs.sort_unstable();
        let query: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let path = percent_encode(head.uri.path().as_bytes(), ESCAPED);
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
        out
    }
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
        Signature::parse(&head.headers).and_then(verify).map_err(|error| error.kind)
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
