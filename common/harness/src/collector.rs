//! An OTLP/gRPC receiver that keeps what it is sent.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
    metrics_service_server::{MetricsService, MetricsServiceServer},
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
    trace_service_server::{TraceService, TraceServiceServer},
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{Metric, metric::Data, number_data_point::Value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use tokio::sync::oneshot;
use tonic::transport::{Server, server::TcpIncoming};
use tonic::{Request, Response, Status};

/// A collector on a loopback port, which runs on a thread of its own until it is dropped.
#[derive(Debug)]
pub struct Collector {
    addr: SocketAddr,
    inbox: Inbox,
    _running: oneshot::Sender<()>,
}

/// What a metric measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetricKind {
    /// A monotonic sum.
    Counter,
    /// A level.
    Gauge,
    /// A distribution.
    Histogram,
}

/// One series in one export.
#[derive(Debug, Clone)]
pub struct Point {
    pub service: String,
    pub name: String,
    pub description: String,
    pub unit: String,
    pub kind: MetricKind,
    pub attributes: BTreeMap<String, String>,
    /// For a histogram, its count.
    pub value: f64,
    /// Zero but for a histogram.
    pub sum: f64,
}

/// A span. Its ids are in hexadecimal, and a root's parent is empty.
#[derive(Debug, Clone)]
pub struct SpanRecord {
    pub service: String,
    pub name: String,
    pub trace_id: String,
    pub span_id: String,
    pub parent_span_id: String,
    pub attributes: BTreeMap<String, String>,
    /// Why it failed, or empty.
    pub error: String,
}

impl Collector {
    /// Starts one that answers.
    pub fn start() -> Self {
        Self::spawn(Inbox::default())
    }

    /// Starts one that takes requests and never answers them.
    pub fn stalled() -> Self {
        Self::spawn(Inbox { stalls: true, ..Inbox::default() })
    }

    fn spawn(inbox: Inbox) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let addr = listener.local_addr().unwrap();
        let (_running, dropped) = oneshot::channel();
        let server = Server::builder()
            .add_service(MetricsServiceServer::new(inbox.clone()))
            .add_service(TraceServiceServer::new(inbox.clone()));
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
                tokio::spawn(server.serve_with_incoming(incoming));
                let _ = dropped.await;
            });
        });
        Self { addr, inbox, _running }
    }

    /// The value for `otlp_endpoint`.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.addr)
    }

    /// The latest export of each process. One of over 2,000 points comes in parts.
    pub fn points(&self) -> Vec<Point> {
        let exports = self.inbox.exports.lock().unwrap();
        exports.values().flat_map(|(_, points)| points.clone()).collect()
    }

    /// The series of `name` that has at least `attributes`.
    pub fn point(&self, name: &str, attributes: &[(&str, &str)]) -> Option<Point> {
        self.points().into_iter().find(|point| {
            let has = |(key, value): &(&str, &str)| {
                point.attributes.get(*key).is_some_and(|found| found == value)
            };
            point.name == name && attributes.iter().all(has)
        })
    }

    /// The value of [`point`](Self::point).
    pub fn value(&self, name: &str, attributes: &[(&str, &str)]) -> Option<f64> {
        self.point(name, attributes).map(|point| point.value)
    }

    /// Every span so far.
    pub fn spans(&self) -> Vec<SpanRecord> {
        self.inbox.spans.lock().unwrap().clone()
    }
}

/// The time of an export, and its points.
type Export = (u64, Vec<Point>);

#[derive(Debug, Clone, Default)]
struct Inbox {
    stalls: bool,
    /// By `service.instance.id`.
    exports: Arc<Mutex<BTreeMap<String, Export>>>,
    spans: Arc<Mutex<Vec<SpanRecord>>>,
}

impl Inbox {
    async fn answer<T: Default>(&self) -> Result<Response<T>, Status> {
        if self.stalls {
            std::future::pending::<()>().await;
        }
        Ok(Response::new(T::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Inbox {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        for source in request.into_inner().resource_metrics {
            let (service, instance) = identify(source.resource);
            let mut exports = self.exports.lock().unwrap();
            let export = exports.entry(instance).or_default();
            let metrics = source.scope_metrics.into_iter().flat_map(|scope| scope.metrics);
            for (time, point) in metrics.flat_map(|metric| points(&service, metric)) {
                if time != export.0 {
                    *export = (time, Vec::new());
                }
                export.1.push(point);
            }
        }
        self.answer().await
    }
}

#[tonic::async_trait]
impl TraceService for Inbox {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let hex = |id: Vec<u8>| id.iter().map(|byte| format!("{byte:02x}")).collect();
        for source in request.into_inner().resource_spans {
            let (service, _) = identify(source.resource);
            let spans = source.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.spans.lock().unwrap().extend(spans.map(|span| SpanRecord {
                service: service.clone(),
                name: span.name,
                trace_id: hex(span.trace_id),
                span_id: hex(span.span_id),
                parent_span_id: hex(span.parent_span_id),
                attributes: texts(span.attributes),
                error: span.status.unwrap_or_default().message,
            }));
        }
        self.answer().await
    }
}

fn points(service: &str, metric: Metric) -> Vec<(u64, Point)> {
    let point = |kind, attributes, value, sum| Point {
        service: service.into(),
        name: metric.name.clone(),
        description: metric.description.clone(),
        unit: metric.unit.clone(),
        kind,
        attributes: texts(attributes),
        value,
        sum,
    };
    let (kind, numbers) = match metric.data {
        Some(Data::Sum(sum)) if sum.is_monotonic => (MetricKind::Counter, sum.data_points),
        Some(Data::Gauge(gauge)) => (MetricKind::Gauge, gauge.data_points),
        Some(Data::Histogram(histogram)) => {
            let points = histogram.data_points.into_iter().map(|data| {
                assert_eq!(data.bucket_counts.len(), data.explicit_bounds.len() + 1);
                let (count, sum) = (data.count as f64, data.sum());
                (data.time_unix_nano, point(MetricKind::Histogram, data.attributes, count, sum))
            });
            return points.collect();
        }
        other => panic!("{} is {other:?}", metric.name),
    };
    let points = numbers.into_iter().map(|data| {
        let value = match data.value.expect("a point has a value") {
            Value::AsDouble(value) => value,
            Value::AsInt(value) => value as f64,
        };
        (data.time_unix_nano, point(kind, data.attributes, value, 0.0))
    });
    points.collect()
}

fn identify(resource: Option<Resource>) -> (String, String) {
    let mut attributes = texts(resource.unwrap_or_default().attributes);
    ["service.name", "service.instance.id"]
        .map(|key| attributes.remove(key).unwrap_or_default())
        .into()
}

fn texts(attributes: Vec<KeyValue>) -> BTreeMap<String, String> {
    let text = |value| match value {
        Some(any_value::Value::StringValue(text)) => text,
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        Some(any_value::Value::BoolValue(flag)) => flag.to_string(),
        other => format!("{other:?}"),
    };
    attributes.into_iter().map(|pair| (pair.key, text(pair.value.and_then(|v| v.value)))).collect()
}
