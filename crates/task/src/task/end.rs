//! Stops a task's input at the stage's `end`. Its retries and replays continue.
//!
//! The task decides by the records that it receives. The broker's lookup by time would also find aborted records and
//! transaction markers, and nothing for a time in the future.

use catchment_record::{FetchedRecord, Offset};

use super::StreamTask;

pub(super) struct InputEnd {
    time_ms: i64,
    /// The offset of the first record with a timestamp of `time_ms` or later, once that has been received.
    offset: Option<Offset>,
    /// Whether a commit has been prepared at `offset`.
    is_reported: bool,
}

impl InputEnd {
    pub fn new(time_ms: i64) -> Self {
        Self { time_ms, offset: None, is_reported: false }
    }

    /// Whether `fetched`, the next record of the input, lies at or past the end.
    pub fn excludes(&mut self, fetched: &FetchedRecord<'_>) -> bool {
        self.offset = self.offset.or((fetched.record.timestamp >= self.time_ms).then_some(fetched.offset));
        self.offset.is_some_and(|offset| fetched.offset >= offset)
    }
}

impl StreamTask<'_> {
    #[inline]
    pub(crate) fn get_end_offset(&self) -> Option<Offset> {
        self.end.as_ref()?.offset
    }

    #[inline]
    pub(super) fn has_read_to_end(&self) -> bool {
        self.get_end_offset().is_some_and(|offset| self.read_position >= offset)
    }

    /// Returns `true` the first time that `position` is the end, which must be committed even if it has not moved.
    pub(crate) fn take_end_reached(&mut self, position: Offset) -> bool {
        let end = self.end.as_mut().filter(|end| end.offset == Some(position));
        end.is_some_and(|end| !std::mem::replace(&mut end.is_reported, true))
    }
}
