//! What the task stores with an aggregate's state.

const FIXED_BYTES: usize = 21;

const DIRTY: u8 = 1;
const CLOSED: u8 = 2;
const EARLY_ROW_PENDING: u8 = 4;
const EARLY_ROW_WRITTEN: u8 = 8;
/// The count of early rows precedes the fixed part.
const HAS_EARLY_ROW_COUNT: u8 = 16;

/// Whether the present state of an open window is written before it closes, as `emit: changes` asks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EarlyRow {
    #[default]
    None,
    /// A timer writes it at the next commit.
    Pending,
    Written,
}

/// Follows an aggregate's state in its stored value, so that the state can grow in place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trailer {
    /// The window. A running aggregate has its expiry in `end_ms`.
    pub start_ms: i64,
    pub end_ms: i64,
    /// The number of its last correction. A running aggregate counts its rows here.
    pub revision: u32,
    /// Whether it has changed since it closed, or has never closed. For a running aggregate, since its last row.
    pub is_dirty: bool,
    /// Whether its window has closed, so that it closes next with a correction.
    pub has_closed: bool,
    pub early_row: EarlyRow,
    /// The number of its rows that were no corrections, or 0 if it has had no early row.
    pub early_row_count: u32,
}

impl Trailer {
    #[inline]
    pub fn split_from(value: &[u8]) -> Option<(&[u8], Self)> {
        let (mut state, bytes) = value.split_last_chunk::<FIXED_BYTES>()?;
        let (has_flag, mut count_bytes) = (|flag: u8| bytes[20] & flag != 0, &[0; 4]);
        if has_flag(HAS_EARLY_ROW_COUNT) {
            (state, count_bytes) = state.split_last_chunk()?;
        }
        let trailer = Self {
            start_ms: i64::from_le_bytes(*bytes.first_chunk()?),
            end_ms: i64::from_le_bytes(*bytes[8..].first_chunk()?),
            revision: u32::from_le_bytes(*bytes[16..].first_chunk()?),
            is_dirty: has_flag(DIRTY),
            has_closed: has_flag(CLOSED),
            early_row: match (has_flag(EARLY_ROW_PENDING), has_flag(EARLY_ROW_WRITTEN)) {
                (true, _) => EarlyRow::Pending,
                (_, true) => EarlyRow::Written,
                _ => EarlyRow::None,
            },
            early_row_count: u32::from_le_bytes(*count_bytes),
        };
        Some((state, trailer))
    }

    /// Removes the trailer of `value`. An empty value has none.
    #[inline]
    pub(super) fn pop_from(value: &mut Vec<u8>) -> Option<Self> {
        let (state, trailer) = Self::split_from(value)?;
        value.truncate(state.len());
        Some(trailer)
    }

    #[inline]
    pub(super) fn push_to(&self, value: &mut Vec<u8>) {
        let mut flags = (u8::from(self.is_dirty) * DIRTY) | (u8::from(self.has_closed) * CLOSED);
        flags |= match self.early_row {
            EarlyRow::None => 0,
            EarlyRow::Pending => EARLY_ROW_PENDING,
            EarlyRow::Written => EARLY_ROW_WRITTEN,
        };
        if self.early_row_count > 0 {
            value.extend(self.early_row_count.to_le_bytes());
            flags |= HAS_EARLY_ROW_COUNT;
        }
        value.extend(self.start_ms.to_le_bytes());
        value.extend(self.end_ms.to_le_bytes());
        value.extend(self.revision.to_le_bytes());
        value.push(flags);
    }
}
