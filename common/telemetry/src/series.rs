//! One series of a metric: its labels, and the atomics that hold its value.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use metrics::Label;

use crate::histogram::Histogram;

#[derive(Clone)]
pub(crate) struct Series {
    pub(crate) labels: Arc<[Label]>,
    pub(crate) since: SystemTime,
    pub(crate) cell: Cell,
    /// Its metric had as many series as are shown when it began.
    pub(crate) is_surplus: bool,
}

#[derive(Clone)]
pub(crate) enum Cell {
    Counter(Arc<AtomicU64>),
    Gauge(Arc<AtomicU64>),
    Histogram(Arc<Histogram>),
}

impl Cell {
    /// A new cell of the same kind.
    pub(crate) fn empty(&self) -> Self {
        match self {
            Self::Counter(_) => Self::Counter(Arc::default()),
            Self::Gauge(_) => Self::Gauge(Arc::default()),
            Self::Histogram(_) => Self::Histogram(Arc::default()),
        }
    }
}

pub(crate) fn read_gauge(bits: &AtomicU64) -> f64 {
    f64::from_bits(bits.load(Relaxed))
}
