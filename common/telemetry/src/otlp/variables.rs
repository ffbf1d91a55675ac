//! OpenTelemetry's standard variables.

use std::time::Duration;

use felix_fila_config::{Env, Loaded, Settings, Value};
use percent_encoding::percent_decode_str;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataMap};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::Endpoint;

/// How long one request may take, connecting included, unless a variable says.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Gives a server's keys, which start with `section`, the values of the variables that mean the
/// same. A key that is set wins.
pub fn adopt_otel_variables<T: Settings>(loaded: &mut Loaded<T>, env: &Env, section: &str) {
    let mut adopt = |key: &str, variable, translate: &dyn Fn(&str) -> Result<String, String>| {
        loaded.fall_back(&format!("{section}{key}"), (env, variable), translate);
    };
    adopt("otlp_endpoint", "OTEL_EXPORTER_OTLP_ENDPOINT", &|url| {
        let signals =
            ["TRACES", "METRICS"].map(|signal| Variables { env, signal }.check_protocol());
        let [traces, metrics] = signals;
        traces.or(metrics).map(|()| url.into())
    });
    adopt("service_name", "OTEL_SERVICE_NAME", &|name| Ok(name.into()));
    let attributes = text(env, "OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let mut pairs = attributes.split(',').filter_map(|pair| pair.split_once('='));
    if let Some((_, name)) = pairs.rfind(|(key, _)| key.trim() == "service.name") {
        let name = percent_decode_str(name.trim()).decode_utf8_lossy();
        adopt("service_name", "OTEL_RESOURCE_ATTRIBUTES", &|_| Ok(name.to_string()));
    }
    adopt("metrics_interval", "OTEL_METRIC_EXPORT_INTERVAL", &|ms| Ok(format!("{ms}ms")));
    adopt("trace_sample_ratio", "OTEL_TRACES_SAMPLER", &|sampler| match sampler
        .to_lowercase()
        .trim_start_matches("parentbased_")
    {
        "always_on" => Ok("1".into()),
        "always_off" => Ok("0".into()),
        "traceidratio" => Ok(text(env, "OTEL_TRACES_SAMPLER_ARG").unwrap_or("1".into())),
        _ => Err("expected always_on, always_off or traceidratio, or a parentbased_ one".into()),
    });
}

/// Where and how one signal is exported.
pub(super) struct Destination {
    pub(super) endpoint: Endpoint,
    pub(super) headers: MetadataMap,
    pub(super) timeout: Duration,
    pub(super) tls: Option<ClientTlsConfig>,
}

/// The variables of one signal, `TRACES` or `METRICS`.
pub(super) struct Variables<'a> {
    pub(super) env: &'a Env,
    pub(super) signal: &'static str,
}

impl Variables<'_> {
    /// `None` if the signal is not exported. Its own variable goes before the `shared` endpoint.
    pub(super) fn destination(
        &self,
        shared: Option<&Endpoint>,
    ) -> Result<Option<Destination>, String> {
        let (Self { env, signal }, is) = (self, |name: &str, value: &str| {
            text(self.env, name).is_some_and(|given| given.eq_ignore_ascii_case(value))
        });
        if is("OTEL_SDK_DISABLED", "true")
            || is(&format!("OTEL_{signal}_EXPORTER"), "none")
            || is(&format!("OTEL_{signal}_SAMPLER"), "always_off")
        {
            return Ok(None);
        }
        let name = format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT");
        let own = text(env, &name).and_then(|url| {
            let endpoint = self.check_protocol().and_then(|()| Endpoint::parse(&url));
            endpoint.inspect_err(|why| tracing::warn!("{name} is ignored: {why}")).ok()
        });
        let Some(endpoint) = own.or(shared.cloned()) else { return Ok(None) };
        let timeout = self.exporter("TIMEOUT").and_then(|(name, ms)| {
            let ms = ms.parse().ok().filter(|ms| *ms > 0);
            ms.is_none().then(|| tracing::warn!("{name} is ignored: expected milliseconds"));
            ms.map(Duration::from_millis)
        });
        let headers = self.exporter("HEADERS").map(|(name, text)| parse_headers(&name, &text));
        let tls = (endpoint.0.scheme_str() == Some("https")).then(|| self.tls()).transpose()?;
        let (headers, timeout) = (headers.transpose()?, timeout.unwrap_or(TIMEOUT));
        Ok(Some(Destination { endpoint, headers: headers.unwrap_or_default(), timeout, tls }))
    }

    fn check_protocol(&self) -> Result<(), String> {
        match self.exporter("PROTOCOL") {
            Some((name, protocol)) if !protocol.eq_ignore_ascii_case("grpc") => {
                Err(format!("{name} is {protocol}, and export is only over grpc"))
            }
            _ => Ok(()),
        }
    }

    fn tls(&self) -> Result<ClientTlsConfig, String> {
        let read = |option| {
            let read = |(name, path)| std::fs::read(path).map_err(|why| format!("{name}: {why}"));
            self.exporter(option).map(read).transpose()
        };
        let tls = match read("CERTIFICATE")? {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Ok(match read("CLIENT_CERTIFICATE")?.zip(read("CLIENT_KEY")?) {
            Some((certificate, key)) => tls.identity(Identity::from_pem(certificate, key)),
            None => tls,
        })
    }

    /// The variable that gives an `option` of the exporter, and its value.
    fn exporter(&self, option: &str) -> Option<(String, String)> {
        let names = [format!("{}_{option}", self.signal), option.into()];
        let names = names.into_iter().map(|name| format!("OTEL_EXPORTER_OTLP_{name}"));
        names.filter_map(|name| text(self.env, &name).map(|value| (name, value))).next()
    }
}

fn text(env: &Env, name: &str) -> Option<String> {
    env.get(name).map(|value| value.to_string_lossy().trim().into())
}

/// Reads `name=value,name=value`. No error shows a value.
fn parse_headers(variable: &str, text: &str) -> Result<MetadataMap, String> {
    let mut headers = MetadataMap::new();
    for (index, pair) in text.split(',').filter(|pair| !pair.trim().is_empty()).enumerate() {
        let header = pair.split_once('=').and_then(|(name, value)| {
            let value: Vec<u8> = percent_decode_str(value.trim()).collect();
            let name = name.trim().parse::<AsciiMetadataKey>().ok()?;
            Some((name, AsciiMetadataValue::try_from(value).ok()?))
        });
        let (name, value) =
            header.ok_or_else(|| format!("entry {} of {variable} is not name=value", index + 1))?;
        headers.insert(name, value);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_decoded_and_a_bad_one_is_not_shown() {
        let headers = parse_headers("H", "Authorization=Basic%20YQ==, x-team = a,").unwrap();
        assert_eq!(headers.get("authorization").unwrap(), "Basic YQ==");
        assert_eq!(headers.get("x-team").unwrap(), "a");
        let error = parse_headers("H", "a=b,Bearer secret").unwrap_err();
        assert_eq!(error, "entry 2 of H is not name=value");
    }

    #[test]
    fn a_signal_goes_where_its_own_variables_say_or_nowhere() {
        let shared = Endpoint::parse("http://shared:4317").unwrap();
        let routes = |variables: &[(&str, &str)]| {
            let env: Env = variables.iter().copied().collect();
            ["TRACES", "METRICS"].map(|signal| {
                let to = Variables { env: &env, signal }.destination(Some(&shared)).unwrap();
                to.map_or("off".into(), |to| format!("{} {:?}", to.endpoint, to.timeout))
            })
        };
        let usual = "http://shared:4317 10s";
        let own = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://own:1");
        let timeout = ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "500");
        assert_eq!(routes(&[own, timeout]), ["http://own:1 500ms", usual]);
        assert_eq!(routes(&[own, ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")]), [usual; 2]);
        assert_eq!(routes(&[("OTEL_METRICS_EXPORTER", "none")]), [usual, "off"]);
        assert_eq!(routes(&[("OTEL_TRACES_SAMPLER", "always_off")]), ["off", usual]);
        assert_eq!(routes(&[own, ("OTEL_SDK_DISABLED", "TRUE")]), ["off"; 2]);
    }
}
