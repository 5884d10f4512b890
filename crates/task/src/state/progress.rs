//! What a task that reads a repartition topic stores besides its keys.

use catchment_processors::wire::{WireReader, WireWriter};

use crate::exchange::frontier::UpstreamFrontiers;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The highest strict watermark so far.
    pub strict_ms: i64,
    /// The latest end of a window whose row has been written.
    pub closed_through_ms: i64,
    /// The latest end of a window whose time for corrections is over.
    pub uncorrectable_through_ms: i64,
    /// State up to this time may have been deleted.
    pub deleted_through_ms: i64,
    /// Numbers rows, which have no offsets, and sessions.
    pub next_sequence: i64,
    /// How many windows have a row still to write.
    pub open_window_count: i64,
    /// A transaction may end within a batch: this is its offset, and the number of its bytes that are processed.
    pub batch_offset: i64,
    pub batch_cursor: i64,
    pub upstream: UpstreamFrontiers,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            strict_ms: i64::MIN,
            closed_through_ms: i64::MIN,
            uncorrectable_through_ms: i64::MIN,
            deleted_through_ms: i64::MIN,
            next_sequence: 0,
            open_window_count: 0,
            batch_offset: -1,
            batch_cursor: 0,
            upstream: UpstreamFrontiers::default(),
        }
    }
}

impl Progress {
    pub fn take_sequence(&mut self) -> i64 {
        self.next_sequence += 1;
        self.next_sequence - 1
    }

    /// Windows that end up to this time have closed, whether or not they had records.
    pub fn get_closed_time(&self) -> i64 {
        self.closed_through_ms.max(self.strict_ms)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut output = Vec::new();
        let times = [self.strict_ms, self.closed_through_ms, self.uncorrectable_through_ms, self.deleted_through_ms];
        let counters = [self.next_sequence, self.open_window_count, self.batch_offset, self.batch_cursor];
        times.into_iter().chain(counters).for_each(|number| output.put_int(number));
        self.upstream.write_to(&mut output);
        output
    }

    pub fn decode(mut input: &[u8]) -> Option<Self> {
        Some(Self {
            strict_ms: input.take_int()?,
            closed_through_ms: input.take_int()?,
            uncorrectable_through_ms: input.take_int()?,
            deleted_through_ms: input.take_int()?,
            next_sequence: input.take_int()?,
            open_window_count: input.take_int()?,
            batch_offset: input.take_int()?,
            batch_cursor: input.take_int()?,
            upstream: UpstreamFrontiers::read_from(input)?,
        })
    }
}
