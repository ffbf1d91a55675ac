//! The connection to the collector of one signal, and what is logged when it fails.

use std::cell::Cell;
use std::error::Error;
use std::time::Duration;

use metrics::{Counter, counter, describe_counter};
use opentelemetry::KeyValue;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::metrics::v1::{Metric, ResourceMetrics, ScopeMetrics};
use opentelemetry_proto::tonic::resource::v1 as proto;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::EnvResourceDetector;
use opentelemetry_sdk::trace::SpanData;
use tonic::transport::Channel;

use super::variables::Destination;

/// How often a quiet connection is checked, for a collector that went away without closing it.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// The exporter crate is not used, since it takes only metrics that its SDK has aggregated.
pub(super) struct Collector {
    signal: &'static str,
    to: Destination,
    channel: Channel,
    resource: proto::Resource,
    /// How the last export went. Only a change is logged.
    pub(super) works: Cell<Option<bool>>,
    failures: Counter,
}

/// What every metric and span says of where it is from.
pub(super) fn resource(service_name: &str) -> proto::Resource {
    // Tells the nodes of one service apart, unless OTEL_RESOURCE_ATTRIBUTES does.
    let instance = KeyValue::new("service.instance.id", format!("{:016x}", fastrand::u64(..)));
    let resource = Resource::builder_empty()
        .with_attributes([instance, KeyValue::new("service.version", env!("CARGO_PKG_VERSION"))])
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_service_name(service_name.to_owned())
        .build();
    let attributes = ResourceAttributesWithSchema::from(&resource).attributes.0;
    proto::Resource { attributes, ..Default::default() }
}

impl Collector {
    /// Connects when it is first used. Needs a runtime.
    pub(super) fn new(
        signal: &'static str,
        mut to: Destination,
        resource: proto::Resource,
    ) -> Result<Self, String> {
        let mut channel = Channel::builder(to.endpoint.0.clone())
            .connect_timeout(to.timeout)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(to.timeout);
        if let Some(tls) = to.tls.take() {
            channel = channel.tls_config(tls.timeout(to.timeout)).map_err(|error| cause(&error))?;
        }
        describe_counter!("telemetry.exports.failed", "Exports that the collector did not take.");
        let failures = counter!("telemetry.exports.failed", "signal" => signal);
        Ok(Self {
            signal,
            to,
            channel: channel.connect_lazy(),
            resource,
            works: None.into(),
            failures,
        })
    }

    pub(super) fn timeout(&self) -> Duration {
        self.to.timeout
    }

    pub(super) async fn send_spans(&self, spans: impl Iterator<Item = SpanData>) {
        let spans = spans.map(Into::into).collect();
        let resource_spans = vec![ResourceSpans {
            resource: Some(self.resource.clone()),
            scope_spans: vec![ScopeSpans { scope: scope(), spans, ..Default::default() }],
            ..Default::default()
        }];
        let mut client = TraceServiceClient::new(self.channel.clone());
        let export = client.export(self.request(ExportTraceServiceRequest { resource_spans }));
        self.note(self.in_time(export).await.and_then(|response| match response.partial_success {
            Some(part) if part.rejected_spans > 0 => Err(part.error_message),
            _ => Ok(()),
        }));
    }

    /// Sends a request for each batch, and gives up at the first that fails.
    pub(super) async fn send_metrics(&self, batches: impl Iterator<Item = Vec<Metric>>) {
        let send = async {
            for metrics in batches {
                self.send_batch(metrics).await?;
            }
            Ok(())
        };
        self.note(send.await);
    }

    async fn send_batch(&self, metrics: Vec<Metric>) -> Result<(), String> {
        let resource_metrics = vec![ResourceMetrics {
            resource: Some(self.resource.clone()),
            scope_metrics: vec![ScopeMetrics { scope: scope(), metrics, ..Default::default() }],
            ..Default::default()
        }];
        let mut client = MetricsServiceClient::new(self.channel.clone());
        let export = client.export(self.request(ExportMetricsServiceRequest { resource_metrics }));
        match self.in_time(export).await?.partial_success {
            Some(part) if part.rejected_data_points > 0 => Err(part.error_message),
            _ => Ok(()),
        }
    }

    fn request<T>(&self, message: T) -> tonic::Request<T> {
        tonic::Request::from_parts(self.to.headers.clone(), Default::default(), message)
    }

    async fn in_time<T>(
        &self,
        export: impl Future<Output = tonic::Result<tonic::Response<T>>>,
    ) -> Result<T, String> {
        let timeout = self.to.timeout;
        let outcome = tokio::time::timeout(timeout, export).await;
        let outcome = outcome.map_err(|_| format!("no answer in {timeout:?}"))?;
        outcome.map(tonic::Response::into_inner).map_err(|status| cause(&status))
    }

    fn note(&self, outcome: Result<(), String>) {
        let (signal, endpoint) = (self.signal, &self.to.endpoint);
        let was_failing = self.works.replace(Some(outcome.is_ok())) == Some(false);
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

fn scope() -> Option<InstrumentationScope> {
    Some(InstrumentationScope { name: crate::SCOPE.into(), ..Default::default() })
}

/// The innermost error, since the outer ones only say "transport error".
fn cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}
