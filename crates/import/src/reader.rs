//! The interface that the reader of each format implements.

use crate::error::ReadError;

pub(crate) trait RecordReader {
    /// Replaces `value` with the next record's, and returns the line on which it begins, or `None` at the end.
    fn read_record(&mut self, value: &mut Vec<u8>) -> Result<Option<u64>, ReadError>;
}
