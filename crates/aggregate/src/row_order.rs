//! The order of rows for `first`, `last`, `collect` and the ties of a ranking.

use catchment_value::stored::StoredValueError;
use catchment_value::stored::varint::{read_signed, read_signed_as, read_unsigned_as, write_signed, write_unsigned};

/// The position of a row. Fields are compared in the order of their declaration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowOrder {
    /// The event time, in epoch milliseconds.
    pub time_ms: i64,
    /// The partition of the source record.
    pub partition: i32,
    /// The offset of the source record.
    pub offset: i64,
    /// Distinguishes the source topics.
    pub topic_hash: u32,
    /// Distinguishes the rows that come from one source record.
    pub index: u32,
}

impl RowOrder {
    pub(crate) const SORTABLE_BYTES: usize = 28;

    /// Bytes that sort as `self` does.
    #[inline]
    pub(crate) fn to_sortable_bytes(self) -> [u8; Self::SORTABLE_BYTES] {
        let mut bytes = [0; Self::SORTABLE_BYTES];
        bytes[..8].copy_from_slice(&(self.time_ms ^ i64::MIN).to_be_bytes());
        bytes[8..12].copy_from_slice(&(self.partition ^ i32::MIN).to_be_bytes());
        bytes[12..20].copy_from_slice(&(self.offset ^ i64::MIN).to_be_bytes());
        bytes[20..24].copy_from_slice(&self.topic_hash.to_be_bytes());
        bytes[24..].copy_from_slice(&self.index.to_be_bytes());
        bytes
    }

    pub(crate) fn write(self, output: &mut Vec<u8>) {
        write_signed(self.time_ms, output);
        write_signed(self.partition.into(), output);
        write_signed(self.offset, output);
        write_unsigned(self.topic_hash.into(), output);
        write_unsigned(self.index.into(), output);
    }

    /// Splits `row` into its order and its encoded value. Comparing both decides even between equal orders.
    pub(crate) fn split_row(mut row: &[u8]) -> Result<(Self, &[u8]), StoredValueError> {
        let order = Self {
            time_ms: read_signed(&mut row)?,
            partition: read_signed_as(&mut row)?,
            offset: read_signed(&mut row)?,
            topic_hash: read_unsigned_as(&mut row)?,
            index: read_unsigned_as(&mut row)?,
        };
        Ok((order, row))
    }
}
