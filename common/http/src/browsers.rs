//! Keeping web pages of other sites out.
//!
//! A browser sends a page's request to any address, loopback included, and adds the user's client
//! certificate. So a request that says it comes from another origin is refused before it is run.
//! A page can also point its own name at the broker's address (DNS rebinding), which makes it the
//! same origin. Only the `Host` header shows that, so a name that is not known is refused on every
//! request that a page could make.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, AUTHORIZATION, CONTENT_TYPE, ORIGIN, UPGRADE, VARY,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use felix_fila_config::{Json, Value};

use crate::Refusal;

/// Endings that the public DNS does not serve, so that no stranger can own such a name.
const PRIVATE: [&str; 6] = [".localhost", ".local", ".internal", ".svc", ".test", ".home.arpa"];
/// A browser sends at least the first of these, whatever its page does. Other clients send none.
const OF_BROWSERS: [&str; 3] = ["accept-language", "referer", "sec-fetch-site"];
/// Headers that proxies add.
const OF_PROXIES: [&str; 5] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];

/// Which web pages may use an API, besides those that it serves itself.
#[derive(Debug, Clone)]
pub struct Browsers {
    /// The other origins that may.
    pub origins: Vec<Origin>,
    /// The public names by which the server may be called without TLS. `None` is any name, which
    /// is safe when every request needs a key.
    pub hosts: Option<Vec<HostName>>,
    /// The settings that give those two, for a refusal to name.
    pub keys: [&'static str; 2],
    /// Whether a `GET` is signed, for a route that takes signatures.
    pub is_signed: fn(&Request) -> bool,
}

/// A request that may go on, and the other origin that it came from.
pub(crate) struct Pass(Option<HeaderValue>);

impl Browsers {
    pub(crate) fn check(&self, request: &Request, encrypted: bool) -> Result<Pass, Refusal> {
        let (origin, site) = (header(request, "origin"), header(request, "sec-fetch-site"));
        // A page's request says where it is from, unless it only reads. Nothing checks a signature
        // while auth is off, so a page could make one up.
        let no_page_can_make = origin.is_none()
            && (!matches!(*request.method(), Method::GET | Method::HEAD)
                || ((self.is_signed)(request) && !has_any(request, &OF_BROWSERS)));
        if !encrypted && !no_page_can_make {
            self.check_host(request)?;
        }
        let Some(origin) = origin else {
            let link = request.method() == Method::GET
                && header(request, "sec-fetch-dest") == Some("document");
            return match site {
                Some("cross-site" | "same-site") if !link => {
                    Err(refusal("a page of another site may not embed this".into()))
                }
                _ => Ok(Pass(None)),
            };
        };
        let is_listed = self.origins.iter().any(|allowed| allowed.0 == "*" || allowed.0 == origin);
        match site {
            Some("same-origin") => Ok(Pass(None)),
            _ if is_listed => Ok(Pass(request.headers().get(ORIGIN).cloned())),
            None if self.is_own(request, origin) => Ok(Pass(None)),
            _ => Err(refusal(format!("the origin {origin:?} is not listed in {}", self.keys[0]))),
        }
    }

    /// For metrics, which a collector may ask for by any name.
    pub(crate) fn check_scrape(&self, request: &Request, encrypted: bool) -> Result<Pass, Refusal> {
        if !encrypted && has_any(request, &OF_BROWSERS) {
            self.check_host(request)?;
        }
        Ok(Pass(None))
    }

    fn check_host(&self, request: &Request) -> Result<(), Refusal> {
        match header(request, "host").filter(|host| !self.knows(host)) {
            Some(host) => Err(refusal(format!(
                "with auth and TLS off, the name {host:?} must be listed in {}",
                self.keys[1]
            ))),
            None => Ok(()),
        }
    }

    /// Whether `origin` is the server's own, where a browser does not say: on a page without TLS.
    fn is_own(&self, request: &Request, origin: &str) -> bool {
        // A proxy in between may have ended its TLS.
        let Some((_, page)) = origin.split_once("://") else { return false };
        if header(request, "host") == Some(page) {
            return true;
        }
        // Or it has rewritten `Host`. Another site's page must ask before it sends any of the
        // headers below, and is told no. One that has rebound its name need not ask.
        let is_proxied = request.version() == Version::HTTP_10 || has_any(request, &OF_PROXIES);
        // A page's modules are read with an `Origin`. Another site's would not be shown the answer.
        // It would be shown all that comes by a WebSocket.
        let only_reads = matches!(*request.method(), Method::GET | Method::HEAD)
            && !request.headers().contains_key(UPGRADE);
        let vouches = forwarded_host(request) == Some(page)
            || request.headers().contains_key("x-requested-with")
            || (is_proxied && (only_reads || needs_preflight(request)));
        vouches && self.knows(page)
    }

    fn knows(&self, host: &str) -> bool {
        let Some(listed) = &self.hosts else { return true };
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host().to_ascii_lowercase();
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || !name.contains('.')
            || PRIVATE.iter().any(|ending| name.trim_end_matches('.').ends_with(ending))
            || listed.iter().any(|known| known.0 == "*" || known.0 == name.trim_end_matches('.'))
    }
}

fn refusal(why: String) -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, "cross_site", why)
}

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn has_any(request: &Request, names: &[&str]) -> bool {
    names.iter().any(|name| request.headers().contains_key(*name))
}

/// The host that the first proxy was called by, if it says.
fn forwarded_host(request: &Request) -> Option<&str> {
    let first = |name| header(request, name)?.split(',').next().map(str::trim);
    first("x-forwarded-host").or_else(|| {
        let pairs = first("forwarded")?.split(';').filter_map(|pair| pair.trim().split_once('='));
        let mut hosts = pairs.filter(|(name, _)| name.eq_ignore_ascii_case("host"));
        Some(hosts.next()?.1.trim_matches('"'))
    })
}

/// Whether another site's page would have had to ask before it made this request.
fn needs_preflight(request: &Request) -> bool {
    let kind = header(request, CONTENT_TYPE.as_str()).and_then(|kind| kind.split(';').next());
    matches!(*request.method(), Method::PUT | Method::PATCH | Method::DELETE)
        || request.headers().contains_key(AUTHORIZATION)
        || kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json"))
}

impl Pass {
    /// The answer, if this is a browser asking whether it may make a request.
    pub(crate) fn preflight(&self, request: &Request) -> Option<Response> {
        let asking = self.0.is_some() && request.method() == Method::OPTIONS;
        let method = request.headers().get(ACCESS_CONTROL_REQUEST_METHOD).filter(|_| asking)?;
        let mut headers = HeaderMap::new();
        headers.insert(ACCESS_CONTROL_ALLOW_METHODS, method.clone());
        headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
        if let Some(wanted) = request.headers().get(ACCESS_CONTROL_REQUEST_HEADERS) {
            headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, wanted.clone());
        }
        Some((StatusCode::NO_CONTENT, headers).into_response())
    }

    /// Lets the page read an answer.
    pub(crate) fn stamp(self, headers: &mut HeaderMap) {
        headers.append(VARY, HeaderValue::from_static("origin"));
        if let Some(origin) = self.0 {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
        }
    }
}

/// A site as browsers name it, such as `https://app.example.com`, or `*` for all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin(String);

impl Value for Origin {
    fn kind() -> String {
        "origin".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.strip_suffix('/').unwrap_or(text).to_ascii_lowercase();
        let parts = text
            .split_once("://")
            .filter(|(_, rest)| rest.parse::<Authority>().is_ok() && !rest.contains(['@', '*']));
        // A browser leaves out the scheme's own port.
        match parts {
            Some(("http", _)) => Ok(Self(text.strip_suffix(":80").unwrap_or(&text).into())),
            Some(("https", _)) => Ok(Self(text.strip_suffix(":443").unwrap_or(&text).into())),
            _ if text == "*" => Ok(Self(text)),
            _ => {
                Err("expected a scheme and host, such as \"https://app.example.com\", or *".into())
            }
        }
    }

    fn show(&self) -> Json {
        self.0.as_str().into()
    }
}

/// A host's name without a port, or `*` for all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostName(String);

impl HostName {
    /// The host of an address that is known to be the server's own.
    pub fn of(address: &felix_fila_config::HostPort) -> Self {
        Self(address.host.trim_end_matches('.').to_ascii_lowercase())
    }
}

impl Value for HostName {
    fn kind() -> String {
        "host name".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        match text == "*" || text.chars().all(in_name) {
            true => Ok(Self(text.trim_end_matches('.').to_ascii_lowercase())),
            false => {
                Err("expected a name with no scheme or port, such as \"mq.example.com\"".into())
            }
        }
    }

    fn show(&self) -> Json {
        self.0.as_str().into()
    }
}
