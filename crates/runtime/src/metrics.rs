//! The catalogue of metrics. Labels come from the topology, never from a record.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

const COMMIT_BUCKETS: [f64; 11] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];

macro_rules! catalogue {
    ($($field:ident: $type:ident, $name:literal, [$($label:literal),*], $help:literal;)*) => {
        /// Every metric has the labels `topology` and `stage`, and then its own.
        pub struct Metrics {
            $(pub $field: $type,)*
        }

        impl Metrics {
            pub fn register(registry: &Registry, topology: &str) -> prometheus::Result<Self> {
                #[cfg(target_os = "linux")]
                registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
                Ok(Self {$(
                    $field: Family::register(registry, Opts::new($name, $help).const_label("topology", topology), &["stage", $($label),*])?,
                )*})
            }
        }
    };
}

catalogue! {
    records: IntCounterVec, "catchment_records_total", ["outcome"],
        "Input records that have settled, counted at commit.";
    outputs: IntCounterVec, "catchment_outputs_total", ["stream"],
        "Records written to each output, counted at commit.";
    faults: IntCounterVec, "catchment_faults_total", ["kind", "processor"],
        "Records written to the fault topic, by the label or else the path of the step that failed.";
    open_faults: GaugeVec, "catchment_faults_open", [],
        "Faults in the whole cluster that are neither replayed nor discarded, as counted after the previous scrape.";
    oldest_fault: GaugeVec, "catchment_fault_oldest_age_seconds", [],
        "Age of the oldest of those open faults; zero where there is none.";
    fault_expiry: GaugeVec, "catchment_fault_expiry_seconds", [],
        "Time until retention may remove that oldest fault; missing where there is none, or it is kept for ever.";
    fault_cause_age: GaugeVec, "catchment_fault_cause_age_seconds", ["group", "kind", "processor"],
        "Age of the oldest open fault of a cause, for the ten causes of the stage in which that fault is newest.";
    logged: IntCounterVec, "catchment_errors_logged_total", ["kind", "processor"],
        "Failed records that were logged and dropped.";
    retries: IntCounterVec, "catchment_retries_total", [],
        "Records sent to a retry topic, counted at commit.";
    caught: IntCounterVec, "catchment_errors_caught_total", [],
        "Failures that a catch handled, counted at commit.";
    lag: GaugeVec, "catchment_lag_records", [],
        "Consumer lag: offsets yet to be committed in this node's partitions; in all partitions while the stage is not running.";
    partition_lag: GaugeVec, "catchment_partition_lag_records", ["topic", "partition"],
        "Offsets yet to be committed in the ten partitions in which each worker is furthest behind.";
    delay: GaugeVec, "catchment_delay_seconds", [],
        "Age, by its timestamp, of the oldest record that is unsettled or in the last commit; zero once idle with no lag.";
    commits: IntCounterVec, "catchment_commits_total", ["result"],
        "Transactions that were committed, were aborted, or failed and ended their worker.";
    commit_duration: HistogramVec, "catchment_commit_duration_seconds", [],
        "Time from the decision to commit until the log confirmed it.";
    restarts: IntCounterVec, "catchment_actor_restarts_total", [],
        "Workers and supervisors that failed and were started again.";
    state: GaugeVec, "catchment_stage_state", ["state"],
        "One for the stage's current state, and zero for the others.";
    watermark: GaugeVec, "catchment_watermark_seconds", [],
        "The lowest watermark of this node's partitions that are not idle, since 1970; zero while one has shown no time, and missing if all are idle.";
    watermark_partition: GaugeVec, "catchment_watermark_partition", ["topic", "partition"],
        "One for the partition that has that watermark.";
    idle_partitions: GaugeVec, "catchment_idle_partitions", [],
        "This node's source partitions that are idle, and so hold no window back.";
    restoring_partitions: GaugeVec, "catchment_restoring_partitions", [],
        "This node's partitions whose stores are being restored.";
    restore_remaining: GaugeVec, "catchment_restore_remaining_records", [],
        "Changelog offsets that those partitions have yet to read.";
    state_bytes: GaugeVec, "catchment_state_bytes", [],
        "Size of the stores of this node's running tasks.";
    open_windows: GaugeVec, "catchment_open_windows", [],
        "Windows of this node's tasks that have a row still to write.";
    table_bytes: GaugeVec, "catchment_table_bytes", ["table"],
        "Memory that each table which the stage looks up takes on this node.";
    warnings: GaugeVec, "catchment_warnings", ["kind"],
        "One while a background job fails or a topic is unsafe. The stage is empty where it concerns the whole node.";
}

impl Metrics {
    /// Replaces the series of `stage` in `catchment_fault_cause_age_seconds`. A cause is its group, kind and processor.
    pub(crate) fn set_fault_cause_ages(&self, stage: &str, causes: &[([&str; 3], Duration)]) {
        for ([group, kind, processor], age) in causes {
            self.fault_cause_age.with_label_values(&[stage, group, kind, processor]).set(age.as_secs_f64());
        }
        // Clearing the family first would hide the current series from a concurrent scrape.
        for series in self.fault_cause_age.collect().iter().flat_map(|family| family.get_metric()) {
            let get_label = |name| series.get_label().iter().find(|it| it.name() == name).map_or("", |it| it.value());
            let labels @ [series_stage, group, kind, processor] =
                ["stage", "group", "kind", "processor"].map(get_label);
            if series_stage == stage && causes.iter().all(|(cause, _)| *cause != [group, kind, processor]) {
                // This fails only if a concurrent scrape has removed the series.
                _ = self.fault_cause_age.remove_label_values(&labels);
            }
        }
    }
}

trait Family: Collector + Clone + 'static {
    fn create(options: Opts, labels: &[&str]) -> prometheus::Result<Self>;

    fn register(registry: &Registry, options: Opts, labels: &[&str]) -> prometheus::Result<Self> {
        let family = Self::create(options, labels)?;
        registry.register(Box::new(family.clone()))?;
        Ok(family)
    }
}

impl Family for IntCounterVec {
    fn create(options: Opts, labels: &[&str]) -> prometheus::Result<Self> {
        Self::new(options, labels)
    }
}

impl Family for GaugeVec {
    fn create(options: Opts, labels: &[&str]) -> prometheus::Result<Self> {
        Self::new(options, labels)
    }
}

impl Family for HistogramVec {
    fn create(options: Opts, labels: &[&str]) -> prometheus::Result<Self> {
        Self::new(HistogramOpts::from(options).buckets(COMMIT_BUCKETS.to_vec()), labels)
    }
}
