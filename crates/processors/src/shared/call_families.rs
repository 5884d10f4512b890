//! The metric families of calls to outside services, which all steps of a node share.

use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

const DURATION_BUCKETS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

#[derive(Clone)]
pub(crate) struct CallFamilies {
    pub calls: IntCounterVec,
    pub records: IntCounterVec,
    pub duration: HistogramVec,
}

impl CallFamilies {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let labels = ["topology", "stage", "processor", "result", "status"];
        let step_labels = &labels[..3];
        let calls = Opts::new("catchment_calls_total", "Attempts to call an outside service, by result and status.");
        let records = Opts::new("catchment_call_records_total", "Records that those attempts have carried.");
        let duration = HistogramOpts::new("catchment_call_duration_seconds", "Time that each of those attempts took.");
        let families = Self {
            calls: IntCounterVec::new(calls, &labels)?,
            records: IntCounterVec::new(records, step_labels)?,
            duration: HistogramVec::new(duration.buckets(DURATION_BUCKETS.to_vec()), step_labels)?,
        };
        let Self { calls, records, duration } = families.clone();
        let collectors: [Box<dyn Collector>; 3] = [Box::new(calls), Box::new(records), Box::new(duration)];
        collectors.into_iter().try_for_each(|collector| registry.register(collector))?;
        Ok(families)
    }
}
