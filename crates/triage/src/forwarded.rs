//! Faults of records that were in the middle of their stage, and so have a repartition topic as their source.

use bumpalo::Bump;
use catchment_plan::Stage;
use catchment_processors::stateful::{ForwardedRecord, Position};
use catchment_record::{Header, Input};

const REPARTITION_HEADER: &[u8] = b"catchment-repartition";

/// What the header of `input` says, if it is from a repartition topic of `stage`.
pub(crate) fn find_forwarded<'a>(stage: &Stage, input: &Input<'a>, arena: &'a Bump) -> Option<ForwardedRecord<'a>> {
    stage.is_repartition_topic(input.topic).then(|| ForwardedRecord::from_record(&input.record, arena))?
}

/// The headers of `forwarded`, with text in place of the binary one that it has in a topic.
pub(crate) fn describe_headers<'a>(
    stage: &Stage,
    forwarded: &ForwardedRecord<'a>,
    arena: &'a Bump,
) -> &'a [Header<'a>] {
    let Input { topic, partition, offset, record } = forwarded.input;
    let source = format!("offset {offset} of partition {partition} of {topic}");
    let text = match forwarded.position {
        _ if stage.is_repartition_topic(topic) => "a row of an aggregate".to_owned(),
        Position::AfterStep => format!("a row of a join, whose left record was first read at {source}"),
        Position::AtStep => format!("first read at {source}"),
    };
    let header = Header { name: REPARTITION_HEADER, value: Some(arena.alloc_str(&text).as_bytes()) };
    arena.alloc_slice_copy(&[record.headers, &[header]].concat())
}
