//! Single faults with their envelopes and originals.

use bumpalo::Bump;
use catchment_broker::Broker;
use catchment_control::Stamp;
use catchment_envelope::{Envelope, Fault};
use catchment_formats::{DecodedRecord, LookupError};
use catchment_plan::Stage;
use catchment_processors::Arena;
use catchment_record::{FetchedRecord, Input, Record};

use crate::batch::{ReplayBatch, ReplayRecord};
use crate::dead_letters::split_stack_trace;
use crate::error::Result;
use crate::filter::FaultState;
use crate::forwarded::{describe_headers, find_forwarded};
use crate::position::RecordPosition;
use crate::status::{FaultStatusIndex, StampLookup};
use crate::summary::{FaultSummary, GroupId};

const MAX_BATCH_FAULTS: usize = 4096;

pub struct FaultDetails<'a> {
    pub stage: &'a Stage,
    /// In the stage's fault topic.
    pub position: RecordPosition,
    /// The timestamp of the fault record.
    pub failed_ms: i64,
    pub group: GroupId,
    pub state: FaultState,
    /// Who replayed or discarded it, and when.
    pub stamp: Option<Stamp>,
    pub envelope: Envelope<'a>,
    /// The record as the stage read it. One that the fault only refers to has been fetched and verified.
    pub input: Input<'a>,
    /// Present if `input` is from a repartition topic: the record as its steps see it, at its first source's position.
    pub first_input: Option<Input<'a>>,
    /// The exact record. In `input`, the binary header of a repartition topic has been replaced with text.
    pub raw_record: Record<'a>,
    /// Only a dead letter of another tool has one.
    pub stack_trace: Option<&'a str>,
    /// If present, the original is unavailable and `input` has no value.
    pub unavailable_reason: Option<&'static str>,
}

impl FaultDetails<'_> {
    /// Decodes the original, where its stream has a format. It blocks while it fetches a schema.
    pub fn decode<'d>(&'d self, arena: &'d Arena) -> std::result::Result<DecodedRecord<'d>, LookupError> {
        match self.stage.dead_letters.as_ref().and_then(|it| it.find_format(&self.raw_record)) {
            Some(format) => format.decode_to_text(&self.raw_record, arena),
            None => self.stage.pipeline.get_formats().decode_to_text(&self.get_raw_input(), arena),
        }
    }

    pub fn get_raw_input(&self) -> Input<'_> {
        Input { record: self.raw_record, ..self.input }
    }
}

/// A [`ReplayBatch`] that also keeps each fault's group and value.
pub(crate) struct DetailsBatch<'a> {
    originals: ReplayBatch<'a>,
    values: Vec<(GroupId, &'a [u8])>,
    arena: &'a Bump,
}

impl<'a> DetailsBatch<'a> {
    pub fn new(arena: &'a Bump) -> Self {
        Self { originals: ReplayBatch::new(arena), values: Vec::new(), arena }
    }

    pub fn is_full(&self) -> bool {
        self.values.len() == MAX_BATCH_FAULTS || self.originals.is_full()
    }

    pub fn add(&mut self, fetched: &FetchedRecord<'_>, fault: &FaultSummary<'_>) {
        let value = self.arena.alloc_slice_copy(fetched.record.value.unwrap_or_default());
        self.originals.add(fetched, fault);
        self.values.push((fault.group, value));
    }

    pub fn into_details(
        self,
        broker: &dyn Broker,
        stage: &'a Stage,
        status: &'a FaultStatusIndex,
    ) -> Result<Vec<FaultDetails<'a>>> {
        let (mut stamps, records) =
            (StampLookup::new(status), self.originals.resolve_references(broker, &status.registration)?);
        let details = records.into_iter().zip(self.values).filter_map(|(record, (group, value))| {
            let ReplayRecord { position, failed_ms, input, unavailable_reason, .. } = record;
            let (mut input, stack_trace) = split_stack_trace(stage, &input);
            let (raw_record, forwarded) = (input.record, find_forwarded(stage, &input, self.arena));
            input.record.headers = forwarded.map_or(raw_record.headers, |it| describe_headers(stage, &it, self.arena));
            let first_input = forwarded.map(|it| it.input);
            let envelope = Fault::parse(value).ok()?.envelope;
            let state = status.get_state(position, &envelope.source, envelope.get_origin());
            let stamp = stamps.find_stamp(position, &envelope);
            Some(FaultDetails {
                stage,
                position,
                failed_ms,
                group,
                state,
                stamp,
                envelope,
                input,
                first_input,
                raw_record,
                stack_trace,
                unavailable_reason,
            })
        });
        Ok(details.collect())
    }
}
