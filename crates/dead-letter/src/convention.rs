//! How the records of a dead-letter topic describe their failures.

use catchment_bloblang::{Arena, Mapping};
use catchment_record::{Input, Record};

use crate::header_sets::read_headers;
use crate::letter::DeadLetter;
use crate::mapping::apply_mapping;

/// The default recognizes the headers of Kafka Connect, Spring Kafka, Kafka Streams and SmallRye in each record.
#[derive(Debug, Default)]
pub struct Convention {
    mapping: Option<Mapping>,
}

impl Convention {
    /// A record for which `mapping` deletes its root is read as by the default.
    pub fn from_mapping(mapping: Mapping) -> Self {
        Self { mapping: Some(mapping) }
    }

    /// The error is that of the mapping.
    pub fn read_letter<'a>(&'a self, input: &Input<'a>, arena: &'a Arena) -> Result<DeadLetter<'a>, &'a str> {
        let mapped = self.mapping.as_ref().map(|mapping| apply_mapping(mapping, input, arena)).transpose();
        let mapped = mapped.map_err(|error| arena.join(&["the convention mapping failed: ", error]))?;
        Ok(mapped.flatten().unwrap_or_else(|| read_headers(&input.record, arena)))
    }

    /// The fault record of `input`. If the mapping fails, its error is the cause, and the source is unknown.
    pub fn convert_to_fault<'a>(&'a self, input: &Input<'a>, arena: &'a Arena) -> Record<'a> {
        let describe_error = |message| DeadLetter { original: input.record, message, ..DeadLetter::default() };
        self.read_letter(input, arena).unwrap_or_else(describe_error).to_fault(input, None, arena)
    }
}
