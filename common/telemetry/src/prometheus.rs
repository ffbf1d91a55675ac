//! The registry in Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use metrics::{Label, Unit};
use metrics_exporter_prometheus::formatting::{
    sanitize_label_key, sanitize_label_value, sanitize_metric_name, write_help_line,
    write_type_line,
};

use crate::histogram::BOUNDS;
use crate::registry::Family;
use crate::series::{Cell, read_gauge};

pub(crate) fn render(families: &[Family]) -> String {
    let bounds: Vec<_> = BOUNDS.iter().map(f64::to_string).chain(["+Inf".into()]).collect();
    let mut page = String::new();
    for family in families {
        let (name, kind) = name_and_kind(family);
        if !family.help.is_empty() {
            write_help_line(&mut page, &name, None, None, &family.help);
        }
        write_type_line(&mut page, &name, None, None, kind);
        for series in &family.series {
            let labels = series.labels.iter().map(label).collect::<Vec<_>>().join(",");
            match &series.cell {
                Cell::Counter(count) => line(&mut page, &name, "", &labels, count.load(Relaxed)),
                Cell::Gauge(bits) => line(&mut page, &name, "", &labels, read_gauge(bits)),
                Cell::Histogram(histogram) => {
                    let comma = if labels.is_empty() { "" } else { "," };
                    let mut total = 0;
                    for (bound, count) in bounds.iter().zip(histogram.counts()) {
                        total += count;
                        let _ = writeln!(
                            page,
                            "{name}_bucket{{{labels}{comma}le=\"{bound}\"}} {total}"
                        );
                    }
                    line(&mut page, &name, "_sum", &labels, histogram.sum());
                    line(&mut page, &name, "_count", &labels, total);
                }
            }
        }
    }
    page
}

fn name_and_kind(family: &Family) -> (String, &'static str) {
    let mut name = sanitize_metric_name(&family.name);
    if let Some(unit) = family.unit.filter(|unit| *unit != Unit::Count).map(|unit| unit.as_str())
        && !name.split('_').any(|word| word == unit)
    {
        name = format!("{name}_{unit}");
    }
    match family.series[0].cell {
        Cell::Counter(_) => (format!("{}_total", name.trim_end_matches("_total")), "counter"),
        Cell::Gauge(_) => (name, "gauge"),
        Cell::Histogram(_) => (name, "histogram"),
    }
}

fn label(label: &Label) -> String {
    // The sanitizer takes a pair of backslashes for one that is already escaped.
    let value = sanitize_label_value(&label.value().replace('\\', r"\\"));
    format!("{}=\"{value}\"", sanitize_label_key(label.key()))
}

fn line(page: &mut String, name: &str, suffix: &str, labels: &str, value: impl Display) {
    let _ = match labels {
        "" => writeln!(page, "{name}{suffix} {value}"),
        _ => writeln!(page, "{name}{suffix}{{{labels}}} {value}"),
    };
}
