//! Records the rate, latency and status of one step's calls to an outside service.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use catchment_config::Diagnostic;

use crate::shared::CallFamilies;
use crate::{Builder, Context};

/// The service chooses the status, so a step has at most this many values of that label, and then `other`.
const MAX_STATUS_COUNT: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallResult {
    Success,
    /// A permanent failure.
    Rejected,
    /// A transient failure.
    Failed,
}

pub(crate) struct CallMetrics {
    families: CallFamilies,
    /// The step's label, or else its path.
    processor: String,
    statuses: Mutex<Vec<String>>,
}

impl CallMetrics {
    /// Call it before any nested step is built.
    pub fn new(builder: &Builder<'_>) -> Result<Self, Diagnostic> {
        let ((step, span), setting) =
            (builder.current_step.as_ref().expect("a step is being built"), builder.setting());
        let families = setting.shared.calls.get_or_init(|| CallFamilies::register(setting.metrics)).as_ref();
        let families = families.map_err(|error| {
            Diagnostic::at(span, format!("cannot register the metrics of this step's calls: {error}"))
                .help("rename each metric of your own that starts with `catchment_call`")
        })?;
        let processor = if step.label.is_empty() { &step.path } else { &step.label };
        Ok(Self { families: families.clone(), processor: processor.clone(), statuses: Mutex::default() })
    }

    /// Records one attempt. `status` is the service's code, or else `ok`, `timeout`, `unreachable` or `error`.
    pub fn record_call(
        &self,
        cx: &Context<'_>,
        result: CallResult,
        status: &str,
        record_count: usize,
        elapsed: Duration,
    ) {
        let result = match result {
            CallResult::Success => "success",
            CallResult::Rejected => "rejected",
            CallResult::Failed => "failed",
        };
        let labels = [cx.topology(), cx.stage(), &self.processor, result, self.limit_status(status)];
        self.families.calls.with_label_values(&labels).inc();
        self.families.records.with_label_values(&labels[..3]).inc_by(record_count as u64);
        self.families.duration.with_label_values(&labels[..3]).observe(elapsed.as_secs_f64());
    }

    fn limit_status<'s>(&self, status: &'s str) -> &'s str {
        let mut statuses = self.statuses.lock().unwrap_or_else(PoisonError::into_inner);
        if statuses.iter().all(|known| known != status) {
            if statuses.len() == MAX_STATUS_COUNT {
                return "other";
            }
            statuses.push(status.to_owned());
        }
        status
    }
}
