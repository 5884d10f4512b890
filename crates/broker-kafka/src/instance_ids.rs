//! Detects a `group.instance.id` that two live members use.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use catchment_broker::Error;

/// Longer than the default of the broker's `group.consumer.max.session.timeout.ms`.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(65);

pub fn describe_duplicate(instance_id: &str) -> Error {
    Error::Fenced(format!("another member of the group has the instance id \"{instance_id}\""))
}

/// When each group first refused each instance id with UNRELEASED_INSTANCE_ID.
///
/// Under KIP-848 that is the response both while a killed member's session lasts and while a live member has the id.
/// Only its duration tells them apart.
#[derive(Default)]
pub struct RefusalTimes(Mutex<HashMap<(String, String), Instant>>);

impl RefusalTimes {
    fn lock_times(&self) -> MutexGuard<'_, HashMap<(String, String), Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn record_refusal(&self, group: &str, instance_id: &str, now: Instant) -> Error {
        let first_time = *self.lock_times().entry((group.to_owned(), instance_id.to_owned())).or_insert(now);
        if now - first_time > RELEASE_TIMEOUT {
            return describe_duplicate(instance_id);
        }
        Error::Unavailable(format!(
            "cannot join the group until the session of the previous member with the instance id \"{instance_id}\" ends"
        ))
    }

    pub fn clear_refusals(&self, group: &str, instance_id: &str) {
        self.lock_times().remove(&(group.to_owned(), instance_id.to_owned()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_id_is_a_duplicate_once_refusals_outlast_any_session() {
        let (times, start) = (RefusalTimes::default(), Instant::now());
        let is_fenced = |group, seconds| {
            matches!(times.record_refusal(group, "id", start + Duration::from_secs(seconds)), Error::Fenced(_))
        };
        assert_eq!([0, 60, 66].map(|seconds| is_fenced("group", seconds)), [false, false, true]);
        assert!(!is_fenced("other", 66));
        times.clear_refusals("group", "id");
        assert!(!is_fenced("group", 70));
    }
}
