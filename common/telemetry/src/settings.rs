//! What an operator says about export.

use std::fmt;
use std::time::Duration;

use axum::http::Uri;
use felix_fila_config::{Json, Value};

/// What to export, and where.
#[derive(Debug, Clone)]
pub struct ExportSettings {
    /// The collector. Without one nothing is exported.
    pub endpoint: Option<Endpoint>,
    /// The `service.name` of every metric and span.
    pub service_name: String,
    /// The time between exports of the metrics.
    pub metrics_interval: Duration,
    /// How much of the work that arrives with no `traceparent` starts a trace.
    pub trace_sample_ratio: Ratio,
}

/// The URL of an OTLP/gRPC collector.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint(pub(crate) Uri);

impl Value for Endpoint {
    fn kind() -> String {
        "URL".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let refuse = |why: &str| format!("{why}; write it like \"http://localhost:4317\"");
        let Some((scheme, rest)) = text.trim().split_once("://") else {
            return Err(refuse("must start with http:// or https://"));
        };
        let scheme = scheme.to_lowercase();
        let authority = rest.trim_end_matches('/');
        if !matches!(scheme.as_str(), "http" | "https") {
            return Err(refuse("must start with http:// or https://"));
        } else if authority.contains(['/', '?', '#']) {
            return Err(refuse("has a path, as OTLP over HTTP does, but export is over gRPC"));
        } else if authority.contains('@') {
            return Err("has a user name; put credentials in OTEL_EXPORTER_OTLP_HEADERS".into());
        }
        let uri = format!("{scheme}://{authority}").parse::<Uri>().ok();
        let Some((host, uri)) = uri.and_then(|uri| Some((uri.host()?.len(), uri))) else {
            return Err(refuse("is not a URL"));
        };
        if host == 0 {
            Err(refuse("has no host"))
        } else if host < authority.len() && uri.port_u16().is_none_or(|port| port == 0) {
            Err(refuse("has a port that is not from 1 to 65535"))
        } else {
            Ok(Self(uri))
        }
    }

    fn show(&self) -> Json {
        self.to_string().into()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.to_string().trim_end_matches('/'))
    }
}

/// A share, from 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ratio(pub(crate) f64);

impl Value for Ratio {
    fn kind() -> String {
        "number".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let ratio = text.trim().parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
        ratio.map(Self).ok_or_else(|| "expected a number from 0 to 1, such as 0.01".into())
    }

    fn show(&self) -> Json {
        self.0.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_read_as_people_write_it() {
        for (text, clean) in [
            (" HTTP://localhost:4317/ ", "http://localhost:4317"),
            ("https://otel.example", "https://otel.example"),
            ("http://[::1]:4317", "http://[::1]:4317"),
        ] {
            assert_eq!(Endpoint::parse(text).unwrap().to_string(), clean);
        }
    }

    #[test]
    fn a_bad_endpoint_is_told_why() {
        for (text, why) in [
            ("localhost:4317", "must start with http://"),
            ("grpc://localhost:4317", "must start with http://"),
            ("http://localhost:4318/v1/traces", "over gRPC"),
            ("http://me:secret@localhost", "OTEL_EXPORTER_OTLP_HEADERS"),
            ("http://local host", "not a URL"),
            ("http://", "not a URL"),
            ("http://:4317", "no host"),
            ("http://localhost:99999", "port"),
            ("http://localhost:0", "port"),
        ] {
            let error = Endpoint::parse(text).unwrap_err();
            assert!(error.contains(why), "{text}: {error}");
        }
    }

    #[test]
    fn a_ratio_is_from_zero_to_one() {
        assert_eq!(["0", "1e-3", "1"].map(|text| Ratio::parse(text).unwrap().0), [0.0, 0.001, 1.0]);
        assert!(["-0.1", "1.5", "NaN", "5%"].iter().all(|text| Ratio::parse(text).is_err()));
    }
}
