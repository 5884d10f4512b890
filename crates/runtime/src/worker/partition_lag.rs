//! The metric of the partitions in which a worker's consumer lag is highest.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use catchment_record::TopicPartition;
use catchment_task::TaskContext;
use prometheus::GaugeVec;

use crate::status::StageStatus;

/// A series for every partition would overload Prometheus on a large topic.
const MAX_SERIES: usize = 10;
const UPDATE_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it removes its series, since its partitions then pass to another worker.
pub struct PartitionLagMetric {
    family: GaugeVec,
    stage: String,
    /// The labels of each series: stage, topic and partition.
    series: Vec<[String; 3]>,
    next_update_at: Instant,
}

impl PartitionLagMetric {
    pub fn new(status: &StageStatus) -> Self {
        let (family, stage) = (status.metrics.partition_lag.clone(), status.stage.name.clone());
        Self { family, stage, series: Vec::new(), next_update_at: Instant::now() }
    }

    pub fn update(&mut self, mut lags: Vec<(TopicPartition, u64)>, context: &TaskContext<'_>) {
        if Instant::now() < self.next_update_at {
            return;
        }
        lags.sort_by_key(|(_, lag)| Reverse(*lag));
        let set_series = |(task, lag): (TopicPartition, u64)| {
            let labels =
                [self.stage.clone(), context.get_topic_name(task.topic_index).to_owned(), task.partition.to_string()];
            self.family.with_label_values(&labels).set(lag as f64);
            labels
        };
        let series = lags.into_iter().take(MAX_SERIES).map(set_series).collect();
        self.replace_series(series);
        self.next_update_at = Instant::now() + UPDATE_INTERVAL;
    }

    fn replace_series(&mut self, series: Vec<[String; 3]>) {
        for labels in self.series.iter().filter(|labels| !series.contains(labels)) {
            // Another worker may have removed it.
            _ = self.family.remove_label_values(labels);
        }
        self.series = series;
    }
}

impl Drop for PartitionLagMetric {
    fn drop(&mut self) {
        self.replace_series(Vec::new());
    }
}
