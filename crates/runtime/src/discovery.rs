//! Follows the topics that a stage's patterns match. The supervisor restarts its workers when those change.

use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use catchment_broker::{Error, Result};
use catchment_control::{describe_unmatched_patterns, list_input_topics, register_matched_topics};
use catchment_plan::Stage;

use crate::context::{StageContext, StageInputs};
use crate::warnings::WarningKind;

const INTERVAL: Duration = Duration::from_secs(5);
/// The interval after a change. While topics keep appearing, it leaves the workers time to join their group and to work.
const INTERVAL_AFTER_CHANGE: Duration = Duration::from_secs(10);

pub(crate) async fn run_discovery(context: Arc<StageContext>) {
    loop {
        let shared = Arc::clone(&context);
        let result = tokio::task::spawn_blocking(move || refresh_inputs(&shared)).await;
        let result = result.unwrap_or_else(|_| Err(Error::Unavailable("it panicked".to_owned())));
        let message = match &result {
            Ok(_) => describe_unmatched_patterns(context.stage(), &context.get_inputs().topics),
            Err(error) => Some(format!("finding new input topics failed, and is retried: {error}")),
        };
        context.set_warning(WarningKind::Inputs, message);
        tokio::time::sleep(if result == Ok(true) { INTERVAL_AFTER_CHANGE } else { INTERVAL }).await;
    }
}

/// Lists the matching topics, and returns whether they have changed. It blocks.
pub(crate) fn refresh_inputs(context: &StageContext) -> Result<bool> {
    let _guard = context.discovery_lock.lock().unwrap_or_else(PoisonError::into_inner);
    let (stage, previous) = (context.stage(), context.get_inputs());
    let topics = list_input_topics(&*context.broker, stage)?;
    if topics == previous.topics {
        return Ok(false);
    }
    let mut registration = register_matched_topics(&context.control(), stage, &topics[stage.inputs.len()..])?;
    // In a rolling deploy the row may have the `end` of another revision.
    registration.end.clone_from(&previous.registration.end);
    let [before, after] = [&previous.topics, &topics].map(BTreeSet::from_iter);
    for topic in after.difference(&before) {
        tracing::info!(stage = stage.name, "topic \"{topic}\" matches a pattern, and is read from now on");
    }
    for topic in before.difference(&after) {
        tracing::warn!(
            stage = stage.name,
            "topic \"{topic}\" has been deleted, or its ACLs have been removed. Any unread records in it are not processed"
        );
    }
    let inputs = Arc::new(StageInputs { topics, registration });
    context.desired.send_modify(|desired| desired.inputs = inputs);
    Ok(true)
}

/// Whether `cause` is the deletion of a topic that `stage` reads by pattern. The next refresh removes that topic.
pub(crate) fn is_matched_topic_deletion(stage: &Stage, inputs: &StageInputs, cause: &str) -> bool {
    inputs.topics[stage.inputs.len()..].iter().any(|topic| Error::topic_deleted(topic).to_string() == cause)
}
