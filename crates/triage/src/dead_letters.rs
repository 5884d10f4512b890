//! Where the triage of another tool's dead-letter topic differs from that of a stage's fault topic, besides its replay.

use std::sync::Arc;

use catchment_broker::{Broker, Error};
use catchment_control::ControlTopic;
use catchment_dead_letter::split_headers;
use catchment_formats::StreamFormat;
use catchment_plan::{DeadLetterTopic, Stage};
use catchment_record::{Input, Record, Topic};

/// What the user must know before a replay.
pub const REPLAY_NOTICE: &str = "Every consumer of the destination topic will see the replayed records, not only the one \
    that failed. Each is delivered exactly once only to consumers with isolation.level=read_committed.";

/// Opens the topic that has the states of the dead letters, and writes nothing.
///
/// If it does not exist, or this user may not see it, it is read as empty. A replay or a discard opens it again.
pub fn open_state_topic<'a>(broker: &'a dyn Broker, dead_letters: &DeadLetterTopic) -> Result<ControlTopic<'a>, Error> {
    let name = &dead_letters.state_topic;
    let topic = match broker.describe_topic(name) {
        Err(error) if error.to_string().contains(Error::DENIED) => {
            tracing::warn!("this user may not read topic \"{name}\", so every dead letter is shown as open");
            None
        }
        result => result?,
    };
    Ok(ControlTopic { broker, topic: topic.unwrap_or_else(|| Topic::new(name, 0, |_| None)) })
}

/// The format of the original `input` of a fault of `stage`, and whether its value is in that format.
pub(crate) fn find_format<'s>(stage: &'s Stage, input: &Input<'_>) -> Option<(&'s Arc<StreamFormat>, bool)> {
    match &stage.dead_letters {
        Some(dead_letters) => Some((dead_letters.find_format(&input.record)?, true)),
        None => stage.pipeline.get_formats().find_record_format(input),
    }
}

/// Removes from `input` the header that the conversion of a dead letter has added, and returns its stack trace too.
#[inline]
pub(crate) fn split_stack_trace<'a>(stage: &Stage, input: &Input<'a>) -> (Input<'a>, Option<&'a str>) {
    if stage.dead_letters.is_none() {
        return (*input, None);
    }
    let (headers, stack_trace) = split_headers(input.record.headers);
    (Input { record: Record { headers, ..input.record }, ..*input }, stack_trace)
}
