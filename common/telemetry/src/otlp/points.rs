//! The registry as OTLP data points.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{SystemTime, UNIX_EPOCH};

use metrics::Unit;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Histogram, HistogramDataPoint, Metric, NumberDataPoint, Sum,
};
use opentelemetry_proto::transform::common::tonic::Attributes;

use crate::histogram::BOUNDS;
use crate::registry::Family;
use crate::series::{Cell, Series, read_gauge};

/// A point is under 1 KiB, and a batch under twice this, so it fits the 4 MiB that collectors take.
const POINTS_PER_BATCH: usize = 2000;

const CUMULATIVE: i32 = AggregationTemporality::Cumulative as i32;

/// One export, a request at a time so that it is never all in memory. Its points share one time.
pub(super) fn batches(families: &[Family]) -> impl Iterator<Item = Vec<Metric>> {
    let now = nanos(SystemTime::now());
    let mut parts = families.iter().flat_map(|family| {
        family.series.chunks(POINTS_PER_BATCH).map(move |series| (family, series))
    });
    std::iter::from_fn(move || {
        let (mut batch, mut points) = (Vec::new(), 0);
        while points < POINTS_PER_BATCH
            && let Some((family, series)) = parts.next()
        {
            points += series.len();
            batch.push(metric(family, series, now));
        }
        (points > 0).then_some(batch)
    })
}

fn metric(family: &Family, series: &[Series], now: u64) -> Metric {
    let (mut numbers, mut histograms) = (Vec::new(), Vec::new());
    for series in series {
        let number = |value| NumberDataPoint {
            attributes: attributes(series),
            start_time_unix_nano: nanos(series.since),
            time_unix_nano: now,
            value: Some(value),
            ..Default::default()
        };
        match &series.cell {
            Cell::Counter(count) => numbers.push(number(Value::AsInt(count.load(Relaxed) as i64))),
            Cell::Gauge(bits) => numbers.push(number(Value::AsDouble(read_gauge(bits)))),
            Cell::Histogram(histogram) => {
                let counts = histogram.counts();
                histograms.push(HistogramDataPoint {
                    attributes: attributes(series),
                    start_time_unix_nano: nanos(series.since),
                    time_unix_nano: now,
                    count: counts.iter().sum(),
                    sum: Some(histogram.sum()),
                    bucket_counts: counts.into(),
                    explicit_bounds: BOUNDS.into(),
                    ..Default::default()
                });
            }
        }
    }
    let aggregation_temporality = CUMULATIVE;
    let data = match series[0].cell {
        Cell::Counter(_) => {
            Data::Sum(Sum { data_points: numbers, aggregation_temporality, is_monotonic: true })
        }
        Cell::Gauge(_) => Data::Gauge(Gauge { data_points: numbers }),
        Cell::Histogram(_) => {
            Data::Histogram(Histogram { data_points: histograms, aggregation_temporality })
        }
    };
    let unit = match family.unit {
        Some(Unit::Bytes) => "By",
        unit => unit.map_or("", |unit| unit.as_canonical_label()),
    };
    Metric {
        name: family.name.clone(),
        description: family.help.to_string(),
        unit: unit.into(),
        data: Some(data),
        ..Default::default()
    }
}

fn attributes(series: &Series) -> Vec<KeyValue> {
    let pairs = series.labels.iter().map(|label| {
        opentelemetry::KeyValue::new(label.key().to_owned(), label.value().to_owned())
    });
    Attributes::from(pairs).0
}

fn nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
