//! What a stage's workers report of its state and its event time, and the metrics that show it.

use catchment_control::{SourcePartition, StateReport};
use catchment_plan::Stage;
use catchment_task::StateStatus;
use prometheus::GaugeVec;

use crate::metrics::Metrics;

/// One worker's tasks.
#[derive(Clone, Debug, Default)]
pub(crate) struct WorkerStateReport {
    pub tasks: Vec<StateStatus>,
    /// For each task whose stores are being restored, the changelog offsets that it has yet to read.
    pub restores: Vec<u64>,
    /// It is cleared when the worker ends. `tasks` then serves only the summary of a run.
    pub is_live: bool,
}

impl WorkerStateReport {
    pub fn add_to(&self, report: &mut StateReport, stage: &Stage) {
        let has_windows = stage.get_keyed_steps().iter().any(|step| step.operator.is_some());
        for status in &self.tasks {
            let topic = stage.inputs[status.task.topic_index].topic.clone();
            let partition = SourcePartition { topic, partition: status.task.partition.0 };
            let event_time = match status.has_watermark {
                true => StateReport::for_partition(partition, status.watermark_ms, status.is_idle),
                false => StateReport::default(),
            };
            let open_windows = has_windows.then_some(status.open_window_count);
            report.merge(StateReport { state_bytes: Some(status.size_bytes), open_windows, ..event_time });
        }
        report.restoring_partition_count += self.restores.len() as u64;
        report.restore_remaining += self.restores.iter().sum::<u64>();
    }
}

/// Sets the series of one stage, and removes those that no longer apply.
#[derive(Default)]
pub(crate) struct StateMetrics {
    /// The labels of its series in `catchment_watermark_partition`.
    partition_labels: Option<[String; 3]>,
}

impl StateMetrics {
    pub fn update(&mut self, metrics: &Metrics, stage: &Stage, report: &StateReport) {
        let name = stage.name.as_str();
        for (table, size_bytes) in &report.table_bytes {
            metrics.table_bytes.with_label_values(&[name, table]).set(*size_bytes as f64);
        }
        if stage.get_keyed_steps().is_empty() {
            return;
        }
        let set_gauge = |family: &GaugeVec, value: Option<f64>| match value {
            Some(value) => family.with_label_values(&[name]).set(value),
            // This fails only where the series is missing already.
            None => _ = family.remove_label_values(&[name]),
        };
        set_gauge(&metrics.idle_partitions, Some(report.idle_partition_count as f64));
        set_gauge(&metrics.restoring_partitions, Some(report.restoring_partition_count as f64));
        set_gauge(&metrics.restore_remaining, Some(report.restore_remaining as f64));
        set_gauge(&metrics.state_bytes, report.state_bytes.map(|size_bytes| size_bytes as f64));
        set_gauge(&metrics.open_windows, report.open_windows.map(|count| count as f64));
        let partition = report.held_back_by.as_ref();
        set_gauge(&metrics.watermark, partition.map(|_| report.watermark_ms.unwrap_or(0) as f64 / 1000.0));
        let labels = partition.map(|it| [name.to_owned(), it.topic.clone(), it.partition.to_string()]);
        if let Some(previous) = self.partition_labels.as_ref().filter(|previous| Some(*previous) != labels.as_ref()) {
            _ = metrics.watermark_partition.remove_label_values(previous);
        }
        labels.iter().for_each(|labels| metrics.watermark_partition.with_label_values(labels).set(1.0));
        self.partition_labels = labels;
    }
}
