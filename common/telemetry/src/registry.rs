//! The process's one metrics recorder, which both exports read.
//!
//! The recorders of the Prometheus exporter and of the OpenTelemetry SDK cannot drop a series on
//! request, and take a histogram's values one at a time. Here a series is a few atomics that cost
//! nothing until they are written or read.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Once, OnceLock};
use std::time::SystemTime;

use metrics::{Key, KeyName, Label, Metadata, Recorder, SharedString, Unit};
use parking_lot::Mutex;

use crate::series::{Cell, Series, read_gauge};
use crate::totals::{Grouping, Totals};

static REGISTRY: Registry = Registry(Mutex::new(BTreeMap::new()));
static GROUPING: OnceLock<Grouping> = OnceLock::new();

/// Makes the `metrics` macros record. A handle made earlier records nothing.
///
/// Later calls do nothing, so servers that share a process share their series.
pub fn install_metrics() {
    global();
}

/// Says how [`View::Totals`](crate::View::Totals) groups series. Later calls do nothing.
pub fn install_grouping(grouping: Grouping) {
    GROUPING.get_or_init(|| grouping);
}

/// Removes every series that has the label `key` with `value`, from both exports.
///
/// Their handles record nothing from then on. A macro call makes the series again, from zero. What
/// they have counted stays in the totals, since Prometheus takes a counter that falls for a restart.
pub fn forget_series(key: &'static str, value: &str) {
    forget_series_of(|_| true, key, value);
}

/// As [`forget_series`], for only the metrics whose names are `chosen`.
pub fn forget_series_of(chosen: impl Fn(&str) -> bool, key: &'static str, value: &str) {
    let label = Label::new(key, value.to_owned());
    for (name, entry) in REGISTRY.0.lock().iter_mut().filter(|(name, _)| chosen(name)) {
        for series in entry.remove(&label) {
            entry.surplus -= usize::from(series.is_surplus);
            if let Some(grouping) = GROUPING.get()
                && !matches!(series.cell, Cell::Gauge(_))
            {
                entry.forgotten[usize::from(series.is_surplus)].add(grouping, name, &series);
            }
        }
    }
}

pub(crate) fn global() -> &'static Registry {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        if metrics::set_global_recorder(&REGISTRY).is_err() {
            tracing::warn!("another metrics recorder is installed, so no metrics are exported");
        }
    });
    &REGISTRY
}

pub(crate) struct Registry(Mutex<BTreeMap<String, Entry>>);

#[derive(Default)]
struct Entry {
    help: SharedString,
    unit: Option<Unit>,
    series: BTreeMap<Arc<[Label]>, Series>,
    /// How many of them are surplus.
    surplus: usize,
    /// What the series that were removed had counted: those that were shown, and the surplus ones.
    forgotten: [Totals; 2],
}

/// A metric and its series, of which there is at least one, all of one kind.
pub(crate) struct Family {
    pub(crate) name: String,
    pub(crate) help: SharedString,
    pub(crate) unit: Option<Unit>,
    pub(crate) series: Vec<Series>,
}

impl Registry {
    /// The series that exist now and whose labels all pass the `filter`, in order. Their values are
    /// live, and reading them holds no lock.
    pub(crate) fn families(&self, filter: Option<&dyn Fn(&Label) -> bool>) -> Vec<Family> {
        let passes =
            |series: &&Series| filter.is_none_or(|passes| series.labels.iter().all(passes));
        self.list(|name, entry| {
            let mut shown: Vec<Series> = entry.series.values().filter(passes).cloned().collect();
            let Some(grouping) = GROUPING.get() else { return shown };
            let mut rest = Totals::default();
            // A reader who sees only a few series gets each by its name.
            if filter.is_none() || shown.len() > grouping.most_series {
                let surplus = take_surplus(&mut shown, grouping.most_series);
                for series in surplus.iter().chain(entry.forgotten[1].series().filter(passes)) {
                    rest.add(grouping, name, series);
                }
            }
            shown.into_iter().chain(rest.series().cloned()).collect()
        })
    }

    /// Each metric's totals, as of now. Without a grouping, every series is its own total.
    pub(crate) fn totals(&self) -> Vec<Family> {
        let Some(grouping) = GROUPING.get() else { return self.families(None) };
        // Under the lock, so that a series being removed is counted exactly once.
        self.list(|name, entry| {
            let mut totals = Totals::default();
            for series in
                entry.series.values().chain(entry.forgotten.iter().flat_map(Totals::series))
            {
                totals.add(grouping, name, series);
            }
            totals.series().cloned().collect()
        })
    }

    fn list(&self, series_of: impl Fn(&str, &Entry) -> Vec<Series>) -> Vec<Family> {
        let family = |(name, entry): (&String, &Entry)| Family {
            name: name.clone(),
            help: entry.help.clone(),
            unit: entry.unit,
            series: series_of(name, entry),
        };
        self.0.lock().iter().map(family).filter(|family| !family.series.is_empty()).collect()
    }

    fn describe(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        let mut entries = self.0.lock();
        let entry = entries.entry(name.as_str().into()).or_default();
        (entry.unit, entry.help) = (unit, help);
    }

    fn register(&self, key: &Key, new: fn() -> Cell) -> Cell {
        let labels: Arc<[Label]> = key.labels().cloned().collect();
        let mut entries = self.0.lock();
        let Entry { series, surplus, .. } = entries.entry(key.name().into()).or_default();
        let is_surplus = GROUPING.get().is_some_and(|it| series.len() - *surplus >= it.most_series);
        let new = || {
            *surplus += usize::from(is_surplus);
            Series { labels: labels.clone(), since: SystemTime::now(), cell: new(), is_surplus }
        };
        series.entry(labels.clone()).or_insert_with(new).cell.clone()
    }
}

/// Leaves at most `most` of a metric's series. Those of a gauge are the largest. A counter must
/// keep to the same ones, or the total of the others would fall.
fn take_surplus(series: &mut Vec<Series>, most: usize) -> Vec<Series> {
    let level = |one: &Series| match &one.cell {
        Cell::Gauge(bits) => Some(read_gauge(bits)),
        _ => None,
    };
    if series.first().and_then(level).is_none() {
        return series.extract_if(.., |one| one.is_surplus).collect();
    }
    if series.len() <= most {
        return Vec::new();
    }
    // Levels change meanwhile, so each is read once. The bits of a number that is not negative sort
    // as it does.
    series.sort_by_cached_key(|one| Reverse(level(one).map(|level| level.abs().to_bits())));
    let surplus = series.split_off(most);
    series.sort_by(|one, other| one.labels.cmp(&other.labels));
    surplus
}

impl Entry {
    /// A metric's series all have the same label keys. Where `label` comes first they are
    /// neighbours, so deleting every queue in turn is not quadratic.
    fn remove(&mut self, label: &Label) -> Vec<Series> {
        let Some(labels) = self.series.keys().next() else { return Vec::new() };
        let keys: Vec<_> = match labels.iter().position(|other| other.key() == label.key()) {
            Some(0) => {
                let from: Arc<[Label]> = Arc::new([label.clone()]);
                let keys = self.series.range(from.clone()..).map(|(labels, _)| labels);
                keys.take_while(|labels| labels.starts_with(&from)).cloned().collect()
            }
            Some(_) => {
                self.series.keys().filter(|labels| labels.contains(label)).cloned().collect()
            }
            None => Vec::new(),
        };
        keys.iter().filter_map(|labels| self.series.remove(labels)).collect()
    }
}

impl Recorder for Registry {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(name, unit, help);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(name, unit, help);
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(name, unit, help);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> metrics::Counter {
        match self.register(key, || Cell::Counter(Arc::default())) {
            Cell::Counter(cell) => cell.into(),
            _ => metrics::Counter::noop(),
        }
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> metrics::Gauge {
        match self.register(key, || Cell::Gauge(Arc::default())) {
            Cell::Gauge(cell) => cell.into(),
            _ => metrics::Gauge::noop(),
        }
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> metrics::Histogram {
        match self.register(key, || Cell::Histogram(Arc::default())) {
            Cell::Histogram(cell) => cell.into(),
            _ => metrics::Histogram::noop(),
        }
    }
}
