//! Adding up series, where they are too many or their reader may not see the names in their labels.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use metrics::Label;

use crate::series::{Cell, Series, read_gauge};

/// Which series count toward the same total.
#[derive(Debug, Clone, Copy)]
pub struct Grouping {
    /// The value that a label has in a total, or `None` if it keeps its own.
    pub group_of: fn(&Label) -> Option<&'static str>,
    /// The gauges whose total is their largest value, because a sum would mean nothing.
    pub maxima: &'static [&'static str],
    /// How many series of one metric are shown by themselves. The rest are shown as totals.
    pub most_series: usize,
}

/// The totals of one metric, by their labels.
#[derive(Default)]
pub(crate) struct Totals(BTreeMap<Arc<[Label]>, Series>);

impl Totals {
    /// Adds the present value of `series`, which is one of the metric `name`.
    pub(crate) fn add(&mut self, grouping: &Grouping, name: &str, series: &Series) {
        let grouped = |label: &Label| match (grouping.group_of)(label) {
            Some(group) => Label::new(label.key().to_owned(), group),
            None => label.clone(),
        };
        let labels: Arc<[Label]> = series.labels.iter().map(grouped).collect();
        let empty = || Series { labels: labels.clone(), cell: series.cell.empty(), ..*series };
        match (&self.0.entry(labels.clone()).or_insert_with(empty).cell, &series.cell) {
            (Cell::Counter(total), Cell::Counter(count)) => {
                total.fetch_add(count.load(Relaxed), Relaxed);
            }
            (Cell::Gauge(total), Cell::Gauge(level)) => {
                let (so_far, level) = (read_gauge(total), read_gauge(level));
                let is_maximum = grouping.maxima.contains(&name);
                let next = if is_maximum { so_far.max(level) } else { so_far + level };
                total.store(next.to_bits(), Relaxed);
            }
            (Cell::Histogram(total), Cell::Histogram(histogram)) => total.add(histogram),
            // The series of a metric are all of one kind.
            _ => {}
        }
    }

    pub(crate) fn series(&self) -> impl Iterator<Item = &Series> {
        self.0.values()
    }
}
