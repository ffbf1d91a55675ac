//! Queue URLs, ARNs and message ids. Only the name in a URL or ARN counts, so those that a
//! deployment has kept from AWS go on working.

use axum::http::{header::HOST, request::Parts};
use felix_fila_http::Peer;
use felix_fila_wire::fila::{MessageId, limits::check_queue};
use percent_encoding::percent_decode_str;

use super::error::{Kind, Result};

/// The one account that every queue belongs to.
pub(super) const ACCOUNT: &str = "000000000000";

/// How queues are named to one caller: by the endpoint that it called, and the region that it signed for.
#[derive(Debug, Clone)]
pub(super) struct Addresses {
    endpoint: String,
    region: String,
}

impl Addresses {
    pub(super) fn new(head: &Parts, peer: &Peer, region: Option<&str>) -> Self {
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let is_secure = peer.is_encrypted() || header("x-forwarded-proto") == Some("https");
        let scheme = if is_secure { "https" } else { "http" };
        let host = header(HOST.as_str()).filter(|host| host.len() < 300).unwrap_or("localhost");
        let is_region = |region: &&str| region.len() < 64 && !region.contains(':');
        let region = region.filter(is_region).unwrap_or("us-east-1").to_owned();
        let prefix = Some(split_path(head.uri.path()).0).filter(|prefix| prefix.len() < 300);
        Self { endpoint: format!("{scheme}://{host}{}", prefix.unwrap_or_default()), region }
    }

    pub(super) fn url(&self, queue: &str) -> String {
        format!("{}/{ACCOUNT}/{queue}", self.endpoint)
    }

    pub(super) fn arn(&self, queue: &str) -> String {
        format!("arn:aws:sqs:{}:{ACCOUNT}:{queue}", self.region)
    }
}

/// The endpoint's own part of a request's path, and the queue if it ends in `/ACCOUNT/QUEUE`.
pub(super) fn split_path(path: &str) -> (&str, Option<&str>) {
    let path = path.trim_end_matches('/');
    let is_account = |text: &str| text.len() == 12 && text.bytes().all(|it| it.is_ascii_digit());
    match path.rsplitn(3, '/').collect::<Vec<_>>()[..] {
        [queue, account, prefix] if is_account(account) => (prefix, Some(queue)),
        _ => (path, None),
    }
}

pub(super) fn name_in_url(url: &str) -> Result<String> {
    let last = url.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let name = percent_decode_str(last).decode_utf8_lossy().into_owned();
    let refusal = |why| Kind::InvalidAddress.because(format!("QueueUrl names no queue: {why}"));
    check_queue(&name).map(|()| name).map_err(refusal)
}

pub(super) fn name_in_arn(arn: &str) -> std::result::Result<String, String> {
    match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", _, "sqs", _, _, name] if arn.len() <= 512 => {
            check_queue(name).map(|()| name.to_owned())
        }
        _ => Err(format!("{arn:?} is not the ARN of a queue")),
    }
}

/// A message's id as the UUID that some clients parse it as.
pub(super) fn message_id(id: MessageId) -> String {
    uuid(id.queue, id.seq)
}

/// A UUID of version 8, from 48 bits of `high` and 60 of `low`.
pub(super) fn uuid(high: u64, low: u64) -> String {
    let (a, b, c, d) =
        (high as u32, (high >> 32) as u16, (low >> 48) & 0xfff, low & 0xffff_ffff_ffff);
    format!("{a:08x}-{b:04x}-8000-8{c:03x}-{d:012x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_counts() {
        for url in ["https://sqs.eu-west-1.amazonaws.com/123456789012/a:b", "a:b", "/0/a%3Ab/"] {
            assert_eq!(name_in_url(url).unwrap(), "a:b");
        }
        assert_eq!(name_in_url("http://host/0/a b").unwrap_err().kind, Kind::InvalidAddress);
        assert_eq!(name_in_arn("arn:aws-cn:sqs:cn-north-1:123456789012:a:b").unwrap(), "a:b");
        assert!(name_in_arn("arn:aws:sns:us-east-1:0:topic").is_err());
    }

    #[test]
    fn an_id_shows_both_numbers() {
        let id = message_id("3-1042".parse().unwrap());
        assert_eq!(id, "00000003-0000-8000-8000-000000000412");
    }
}
