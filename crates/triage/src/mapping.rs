//! The mapping that a replay applies to each record before it is sent.

use std::cell::RefCell;
use std::sync::Arc;

use catchment_plan::Stage;
use catchment_processors::stateful::{Content, ForwardedRecord};
use catchment_processors::{Arena, Outcome, Pipeline, StageFormats};
use catchment_record::{Input, Record};

use crate::batch::ReplayRecord;
use crate::dead_letters::{find_format, split_stack_trace};
use crate::error::Result;
use crate::forwarded::find_forwarded;

/// It sees decoded values and keys, and its result is encoded with the schemas that the record names.
pub struct ReplayMapping(RefCell<Pipeline>);

/// What a replay does with one fault.
pub(crate) enum MappedRecord<'a> {
    Send(Input<'a>),
    Dropped,
    /// With the reason.
    Refused(&'a str),
}

impl ReplayMapping {
    /// `pipeline` must have one route, and no waiting step.
    pub fn new(pipeline: Pipeline) -> Self {
        Self(RefCell::new(pipeline))
    }
}

impl ReplayRecord<'_> {
    /// With a `mapping`, it blocks while it fetches the record's schemas.
    #[inline]
    pub fn apply_mapping<'a>(
        &'a self,
        stage: &Stage,
        mapping: Option<&ReplayMapping>,
        arena: &'a Arena,
    ) -> Result<MappedRecord<'a>> {
        let (input, _) = split_stack_trace(stage, &self.input);
        let (input, mut pipeline) = match (self.unavailable_reason, mapping) {
            (Some(reason), _) => return Ok(MappedRecord::Refused(reason)),
            (None, None) => return Ok(MappedRecord::Send(input)),
            (None, Some(mapping)) => (&input, mapping.0.borrow_mut()),
        };
        // The mapping sees a forwarded record as its steps do, so it cannot remove the header with which it resumes.
        let forwarded = find_forwarded(stage, input, arena.bump());
        let visible_input = forwarded.as_ref().map_or(input, |forwarded| &forwarded.input);
        let mut formats = StageFormats::default();
        if let Some((format, is_value_encoded)) = find_format(stage, input) {
            let value = input.record.value.filter(|_| is_value_encoded);
            let mut pinned = format.pin_to_record(&Record { value, ..visible_input.record }, arena)?;
            pinned.value.take_if(|_| !is_value_encoded);
            let pinned = Arc::new(pinned);
            formats.add_input(visible_input.topic, &pinned);
            formats.add_output(0, &pinned);
        }
        pipeline.set_formats(formats);
        Ok(match pipeline.process_now(visible_input, arena) {
            Outcome::Written([output]) => {
                let record = output.record.copy_to(arena.bump());
                let record = forwarded.map_or(record, |forwarded| replace_record(forwarded, record, arena));
                MappedRecord::Send(Input { record, ..*input })
            }
            Outcome::Written(_) => MappedRecord::Refused("the mapping produced more than one record"),
            Outcome::Faulted(failure) => MappedRecord::Refused(arena.join(&["the mapping failed: ", failure.shape])),
            Outcome::Dropped | Outcome::Skipped => MappedRecord::Dropped,
        })
    }
}

/// `record`, with the header of `forwarded`.
fn replace_record<'a>(mut forwarded: ForwardedRecord<'a>, record: Record<'a>, arena: &'a Arena) -> Record<'a> {
    // The header's typed copy of the value would take the place of the new value.
    if matches!(forwarded.content, Content::Typed(_)) && record.value != forwarded.input.record.value {
        forwarded.content = Content::Edited;
    }
    forwarded.input.record = record;
    forwarded.to_record(arena)
}
