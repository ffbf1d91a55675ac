//! The connection to a collector, and what is logged when it fails.

use std::cell::Cell;
use std::error::Error;
use std::time::Duration;

use metrics::{Counter, counter, describe_counter};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::metrics::v1::{Metric, ResourceMetrics, ScopeMetrics};
use opentelemetry_proto::tonic::resource::v1 as proto;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::EnvResourceDetector;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use percent_encoding::percent_decode_str;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataMap};
use tonic::transport::{Channel, ClientTlsConfig};

use crate::Endpoint;

/// How long one request may take, connecting included.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";

pub(super) struct Collector {
    endpoint: Endpoint,
    spans: SpanExporter,
    /// The exporter crate takes only metrics that the OpenTelemetry SDK has aggregated.
    metrics: MetricsServiceClient<Channel>,
    headers: MetadataMap,
    resource: proto::Resource,
    span_health: Health,
    metric_health: Health,
}

impl Collector {
    /// Connects when it is first used. Needs a runtime.
    pub(super) fn new(endpoint: &Endpoint, service_name: &str) -> Result<Self, String> {
        let headers = parse_headers(&std::env::var(HEADERS).unwrap_or_default())?;
        let mut channel = Channel::builder(endpoint.0.clone())
            .connect_timeout(TIMEOUT)
            // Notices a collector that went away without closing the connection.
            .http2_keep_alive_interval(TIMEOUT * 3)
            .keep_alive_timeout(TIMEOUT);
        if endpoint.0.scheme_str() == Some("https") {
            let tls = ClientTlsConfig::new().with_native_roots().timeout(TIMEOUT);
            channel = channel.tls_config(tls).map_err(|error| cause(&error))?;
        }
        let channel = channel.connect_lazy();
        // Tells the nodes of one service apart, unless OTEL_RESOURCE_ATTRIBUTES does.
        let instance = KeyValue::new("service.instance.id", format!("{:016x}", fastrand::u64(..)));
        let resource = Resource::builder_empty()
            .with_attributes([
                instance,
                KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            ])
            .with_detector(Box::new(EnvResourceDetector::new()))
            .with_service_name(service_name.to_owned())
            .build();
        let spans = SpanExporter::builder().with_tonic().with_channel(channel.clone());
        let mut spans = spans.with_timeout(TIMEOUT).build().map_err(|error| error.to_string())?;
        spans.set_resource(&resource);
        let attributes = ResourceAttributesWithSchema::from(&resource).attributes.0;
        Ok(Self {
            endpoint: endpoint.clone(),
            spans,
            metrics: MetricsServiceClient::new(channel),
            headers,
            resource: proto::Resource { attributes, ..Default::default() },
            span_health: Health::new("traces"),
            metric_health: Health::new("metrics"),
        })
    }

    /// Whether something has been tried, and all that was tried last failed.
    pub(super) fn is_down(&self) -> bool {
        let outcomes = [self.span_health.works.get(), self.metric_health.works.get()];
        outcomes.contains(&Some(false)) && !outcomes.contains(&Some(true))
    }

    pub(super) async fn send_spans(&self, spans: Vec<SpanData>) {
        let send = async { self.spans.export(spans).await.map_err(|error| error.to_string()) };
        self.span_health.note(&self.endpoint, in_time(send).await);
    }

    /// Sends a request for each batch, and gives up at the first that fails.
    pub(super) async fn send_metrics(&self, batches: impl Iterator<Item = Vec<Metric>>) {
        let send = async {
            for metrics in batches {
                in_time(self.send_batch(metrics)).await?;
            }
            Ok(())
        };
        self.metric_health.note(&self.endpoint, send.await);
    }

    async fn send_batch(&self, metrics: Vec<Metric>) -> Result<(), String> {
        let scope = Some(InstrumentationScope { name: crate::SCOPE.into(), ..Default::default() });
        let resource_metrics = vec![ResourceMetrics {
            resource: Some(self.resource.clone()),
            scope_metrics: vec![ScopeMetrics { scope, metrics, ..Default::default() }],
            ..Default::default()
        }];
        let mut request = tonic::Request::new(ExportMetricsServiceRequest { resource_metrics });
        *request.metadata_mut() = self.headers.clone();
        let response =
            self.metrics.clone().export(request).await.map_err(|status| cause(&status))?;
        match response.into_inner().partial_success {
            Some(part) if part.rejected_data_points > 0 => Err(part.error_message),
            _ => Ok(()),
        }
    }
}

/// How the last export of one signal went. Only a change is logged.
struct Health {
    signal: &'static str,
    works: Cell<Option<bool>>,
    failures: Counter,
}

impl Health {
    fn new(signal: &'static str) -> Self {
        describe_counter!("telemetry.exports.failed", "Exports that the collector did not take.");
        let failures = counter!("telemetry.exports.failed", "signal" => signal);
        Self { signal, works: Cell::new(None), failures }
    }

    fn note(&self, endpoint: &Endpoint, outcome: Result<(), String>) {
        let (signal, was_failing) =
            (self.signal, self.works.replace(Some(outcome.is_ok())) == Some(false));
        self.failures.increment(outcome.is_err().into());
        match outcome {
            Err(error) if !was_failing => {
                tracing::warn!(%endpoint, %error, "cannot export {signal} over OTLP/gRPC");
            }
            Ok(()) if was_failing => tracing::info!(%endpoint, "exporting {signal} again"),
            _ => {}
        }
    }
}

async fn in_time(request: impl Future<Output = Result<(), String>>) -> Result<(), String> {
    let outcome = tokio::time::timeout(TIMEOUT, request).await;
    outcome.unwrap_or_else(|_| Err(format!("no answer in {TIMEOUT:?}")))
}

/// The innermost error, since the outer ones only say "transport error".
fn cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}

/// Reads `name=value,name=value` as the span exporter does. No error shows a value.
fn parse_headers(text: &str) -> Result<MetadataMap, String> {
    let mut headers = MetadataMap::new();
    for (index, pair) in text.split(',').filter(|pair| !pair.trim().is_empty()).enumerate() {
        let header = pair.split_once('=').and_then(|(name, value)| {
            let value: Vec<u8> = percent_decode_str(value.trim()).collect();
            let name = name.trim().parse::<AsciiMetadataKey>().ok()?;
            Some((name, AsciiMetadataValue::try_from(value).ok()?))
        });
        let (name, value) =
            header.ok_or_else(|| format!("entry {} of {HEADERS} is not name=value", index + 1))?;
        headers.insert(name, value);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_decoded_and_a_bad_one_is_not_shown() {
        let headers = parse_headers("Authorization=Basic%20YQ==, x-team = a,").unwrap();
        assert_eq!(headers.get("authorization").unwrap(), "Basic YQ==");
        assert_eq!(headers.get("x-team").unwrap(), "a");
        let error = parse_headers("a=b,Bearer secret").unwrap_err();
        assert_eq!(error, "entry 2 of OTEL_EXPORTER_OTLP_HEADERS is not name=value");
    }
}
