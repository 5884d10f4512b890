//! The metrics that `metric` steps make.

use std::collections::{BTreeMap, HashSet};
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, HistogramOpts, HistogramVec, Opts};

/// Labels come from records, so without these bounds a stream could fill the node's memory and the scraper's.
const MAX_SERIES: usize = 1_000;
const MAX_LABEL_BYTES: usize = 128;
const OTHER: &str = "_other";

/// Every family has these labels first.
pub(crate) const OWN_LABELS: [&str; 2] = ["topology", "stage"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sort {
    Counter,
    Gauge,
    Histogram,
}

enum Vector {
    Counter(CounterVec),
    Gauge(GaugeVec),
    Histogram(HistogramVec),
}

/// All the series of one name.
pub(crate) struct Family {
    sort: Sort,
    labels: Vec<String>,
    vector: Vector,
    /// A hash of the label values of each series.
    series: RwLock<HashSet<u64>>,
}

/// The families by name, since several steps may write to one.
#[derive(Default)]
pub(crate) struct Families(Mutex<BTreeMap<String, Arc<Family>>>);

impl Families {
    /// Makes the family, or finds the one that another step has made.
    pub fn get(
        &self,
        name: &str,
        sort: Sort,
        labels: &[&str],
        registry: &prometheus::Registry,
    ) -> Result<Arc<Family>, &'static str> {
        let mut families = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(family) = families.get(name) {
            let is_same = family.sort == sort && family.labels == labels;
            return is_same
                .then(|| Arc::clone(family))
                .ok_or("another step gives this name another type or other labels");
        }
        let vector = register(name, sort, &[&OWN_LABELS, labels].concat(), registry).map_err(
            |_| "the name of a metric or a label has only letters, digits and `_`, and starts with no digit",
        )?;
        let labels = labels.iter().map(|label| (*label).to_owned()).collect();
        let family = Arc::new(Family { sort, labels, vector, series: RwLock::default() });
        families.insert(name.to_owned(), Arc::clone(&family));
        Ok(family)
    }
}

fn register(name: &str, sort: Sort, labels: &[&str], registry: &prometheus::Registry) -> prometheus::Result<Vector> {
    fn added<C: Collector + Clone + 'static>(vector: C, registry: &prometheus::Registry) -> prometheus::Result<C> {
        registry.register(Box::new(vector.clone())).map(|()| vector)
    }
    let options = Opts::new(name, "Made by a metric step of the topology.");
    Ok(match sort {
        Sort::Counter => Vector::Counter(added(CounterVec::new(options, labels)?, registry)?),
        Sort::Gauge => Vector::Gauge(added(GaugeVec::new(options, labels)?, registry)?),
        Sort::Histogram => {
            Vector::Histogram(added(HistogramVec::new(HistogramOpts::from(options), labels)?, registry)?)
        }
    })
}

impl Family {
    /// `labels` has the values of [`OWN_LABELS`], then of the family's own.
    pub fn record(&self, labels: &mut [&str], value: f64) {
        let given = OWN_LABELS.len()..;
        labels[given.clone()].iter_mut().filter(|label| label.len() > MAX_LABEL_BYTES).for_each(|label| *label = OTHER);
        if !self.admits(labels) {
            labels[given].fill(OTHER);
        }
        match &self.vector {
            Vector::Counter(counters) => counters.with_label_values(labels).inc_by(value),
            Vector::Gauge(gauges) => gauges.with_label_values(labels).set(value),
            Vector::Histogram(histograms) => histograms.with_label_values(labels).observe(value),
        }
    }

    fn admits(&self, labels: &[&str]) -> bool {
        let series = self.series.read().unwrap_or_else(PoisonError::into_inner);
        let hash = series.hasher().hash_one(labels);
        if series.contains(&hash) || series.len() >= MAX_SERIES {
            return series.contains(&hash);
        }
        drop(series);
        self.series.write().unwrap_or_else(PoisonError::into_inner).insert(hash);
        true
    }
}
