//! The topics that a stage reads now: those that the file names, and those that its patterns match.

use catchment_broker::{Broker, Error, Result};
use catchment_plan::Stage;
use catchment_record::Topic;

/// A worker describes each of its topics when it starts, and the stage's registration lists them in one row.
const MAX_MATCHED_TOPICS: usize = 2_000;

/// The topics that `stage` reads only by pattern, sorted. For a stage with no pattern it sends no request.
pub(crate) fn list_matched_topics(broker: &dyn Broker, stage: &Stage) -> Result<Vec<String>> {
    if stage.input_patterns.is_empty() {
        return Ok(Vec::new());
    }
    let mut topics = stage.select_matched_topics(broker.list_topics()?);
    if topics.len() > MAX_MATCHED_TOPICS {
        return Err(Error::Fatal(format!(
            "the patterns of stage \"{}\" match {} topics, and the limit is {MAX_MATCHED_TOPICS}; divide them among \
             several stages",
            stage.name,
            topics.len()
        )));
    }
    topics.sort_unstable();
    Ok(topics)
}

/// The topics of [`Stage::inputs`], and then those that its patterns match.
pub fn list_input_topics(broker: &dyn Broker, stage: &Stage) -> Result<Vec<String>> {
    Ok(stage.inputs.iter().map(|input| input.topic.clone()).chain(list_matched_topics(broker, stage)?).collect())
}

/// Describes those of [`list_input_topics`] that exist.
pub fn describe_inputs(broker: &dyn Broker, stage: &Stage) -> Result<Vec<Topic>> {
    list_input_topics(broker, stage)?.iter().filter_map(|name| broker.describe_topic(name).transpose()).collect()
}

/// Describes each of [`list_input_topics`], and fails if one is missing.
pub(crate) fn require_inputs(broker: &dyn Broker, stage: &Stage) -> Result<Vec<Topic>> {
    list_input_topics(broker, stage)?.iter().map(|name| broker.require_topic(name)).collect()
}

/// A warning that names the patterns of `stage` that match none of `topics`, if there are any.
pub fn describe_unmatched_patterns(stage: &Stage, topics: &[String]) -> Option<String> {
    let unmatched = stage.input_patterns.iter().filter(|pattern| !topics.iter().any(|topic| pattern.matches(topic)));
    let names = unmatched.map(|pattern| format!("{:?}", pattern.get_text())).reduce(|a, b| format!("{a} or {b}"))?;
    Some(format!("no topic matches {names} yet. A topic on which this user has no ACL is not visible"))
}
