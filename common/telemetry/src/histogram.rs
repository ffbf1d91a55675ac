//! A histogram of fixed size, which needs no upkeep.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use metrics::{GaugeFn, HistogramFn};

/// Each bucket's largest value. Every histogram is of seconds, from one stage of a publish to a long
/// wait in a queue.
pub(crate) const BOUNDS: [f64; 24] = [
    1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
    0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0, 3600.0,
];

#[derive(Debug, Default)]
pub(crate) struct Histogram {
    counts: [AtomicU64; BOUNDS.len() + 1],
    /// The bits of an `f64`.
    sum: AtomicU64,
}

impl Histogram {
    /// How many values fell in each bucket, the last being past every bound.
    pub(crate) fn counts(&self) -> [u64; BOUNDS.len() + 1] {
        self.counts.each_ref().map(|count| count.load(Relaxed))
    }

    pub(crate) fn sum(&self) -> f64 {
        f64::from_bits(self.sum.load(Relaxed))
    }

    /// Takes in every value that `other` has recorded.
    pub(crate) fn add(&self, other: &Self) {
        for (count, more) in self.counts.iter().zip(other.counts()) {
            count.fetch_add(more, Relaxed);
        }
        GaugeFn::increment(&self.sum, other.sum());
    }
}

impl HistogramFn for Histogram {
    fn record(&self, value: f64) {
        self.record_many(value, 1);
    }

    fn record_many(&self, value: f64, count: usize) {
        // One such value would spoil the sum for good.
        if value.is_finite() {
            let bucket = BOUNDS.partition_point(|&bound| bound < value);
            self.counts[bucket].fetch_add(count as u64, Relaxed);
            GaugeFn::increment(&self.sum, value * count as f64);
        }
    }
}
