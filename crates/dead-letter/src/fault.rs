//! Writes the fault record of a dead letter.

use catchment_bloblang::Arena;
use catchment_envelope::{Cause, FaultWriter, Kind, WriteOptions};
use catchment_record::{Header, Input, Offset, Partition, Record};

use crate::exception::RootCause;
use crate::letter::{DeadLetter, decode_text, is_valid_topic};
use crate::replay_header::{self, ReplayHeader};
use crate::shape::compute_shape;

const STACK_TRACE_HEADER: &[u8] = b"catchment-stack-trace";
const NO_CAUSE: &str = "the record has no error headers of a known convention";
/// The partition or the offset of a dead letter that names none.
const UNKNOWN_POSITION: i32 = -1;

/// Splits the `headers` of a fault record from [`DeadLetter::to_fault`] into the original's and the stack trace.
pub fn split_headers<'a>(headers: &'a [Header<'a>]) -> (&'a [Header<'a>], Option<&'a str>) {
    let Some((stack_trace, original)) = headers.split_last() else { return (headers, None) };
    (original, stack_trace.value.map(decode_text).filter(|text| !text.is_empty()))
}

fn join_heading(exception: &str, message: &str) -> String {
    let separator = if exception.is_empty() || message.is_empty() { "" } else { ": " };
    [exception, separator, message].concat()
}

impl<'a> DeadLetter<'a> {
    /// The fault record of this dead letter, which was read as `input`. See [`WriteOptions::decoded_fields`].
    ///
    /// A source topic that is unknown is empty, and such a partition or offset is -1.
    pub fn to_fault(&self, input: &Input<'_>, decoded_fields: Option<&[u8]>, arena: &'a Arena) -> Record<'a> {
        let topic = if is_valid_topic(self.topic) { self.topic } else { "" };
        let (partition, offset, attempt) = match ReplayHeader::find(&self.original, topic) {
            Some(header) => (header.partition, header.offset, header.attempt),
            None => (self.partition.unwrap_or(UNKNOWN_POSITION), self.offset.unwrap_or(UNKNOWN_POSITION.into()), 1),
        };
        let stack_trace = Header { name: STACK_TRACE_HEADER, value: Some(self.stack_trace.as_bytes()) };
        let headers = self.original.headers.iter().copied().filter(|header| header.name != replay_header::NAME);
        let headers: Vec<_> = headers.chain([stack_trace]).collect();
        let record = Record { headers: arena.bump().alloc_slice_copy(&headers), ..self.original };
        let source = Input { topic, partition: Partition(partition), offset: Offset(offset), record };

        let RootCause { exception, message, frame } = RootCause::find(self);
        let (what, shape) =
            (join_heading(exception, message), join_heading(exception, &compute_shape(message, &self.original)));
        let cause = Cause {
            shape: (!what.is_empty()).then_some(shape.as_str()),
            code: self.code.unwrap_or(Kind::External.code()),
            name: exception,
            label: if self.exception == exception { "" } else { self.exception },
            path: frame,
            attempt,
            ..Cause::new(Kind::External, if what.is_empty() { NO_CAUSE } else { &what })
        };
        let stage = if self.consumer.is_empty() { input.topic } else { self.consumer };
        let node = if self.convention.is_empty() { "unknown" } else { self.convention };
        let mut writer = FaultWriter::new(input.topic, "", stage, node);
        writer.name_next(&format!("{}/{}/{}/{attempt}", input.topic, input.partition, input.offset));
        let options =
            WriteOptions { limit: usize::MAX, reference_only: false, known_json_object: None, decoded_fields };
        writer.write(&source, &cause, input.record.timestamp, options, arena.bump())
    }
}
