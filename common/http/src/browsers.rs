//! Keeping web pages of other sites out.
//!
//! A browser sends a page's request to any address, loopback included, and adds the user's client
//! certificate. So a request that says it comes from another origin is refused before it is run.
//! A page can also point its own name at the broker's address (DNS rebinding), which makes it the
//! same origin. Only the `Host` header shows that.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, HOST, ORIGIN, VARY,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use felix_fila_config::{Json, Value};

use crate::Refusal;

/// Endings that the public DNS does not serve, so that no stranger can own such a name.
const PRIVATE: [&str; 6] = [".localhost", ".local", ".internal", ".svc", ".test", ".home.arpa"];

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
}

/// A request that may go on, and the other origin that it came from.
pub(crate) struct Pass(Option<HeaderValue>);

impl Browsers {
    pub(crate) fn check(&self, request: &Request, encrypted: bool) -> Result<Pass, Refusal> {
        let refuse = |why: String| Err(Refusal::new(StatusCode::FORBIDDEN, "cross_site", why));
        let (headers, [origins_key, hosts_key]) = (request.headers(), self.keys);
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = text(HOST.as_str());
        if let Some(host) = host.filter(|host| !encrypted && !self.knows(host)) {
            return refuse(format!(
                "with auth and TLS off, the name {host:?} must be listed in {hosts_key}"
            ));
        }
        let site = text("sec-fetch-site");
        let Some(origin) = text(ORIGIN.as_str()) else {
            let link =
                request.method() == Method::GET && text("sec-fetch-dest") == Some("document");
            return match site {
                Some("cross-site" | "same-site") if !link => {
                    refuse("a page of another site may not embed this".into())
                }
                _ => Ok(Pass(None)),
            };
        };
        // Where a browser does not say so itself. A proxy in between may have ended its TLS.
        let is_own = || origin.split_once("://").is_some_and(|(_, own)| Some(own) == host);
        if site.map_or_else(is_own, |site| site == "same-origin") {
            Ok(Pass(None))
        } else if self.origins.iter().any(|allowed| allowed.0 == "*" || allowed.0 == origin) {
            Ok(Pass(headers.get(ORIGIN).cloned()))
        } else {
            refuse(format!("the origin {origin:?} is not listed in {origins_key}"))
        }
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
