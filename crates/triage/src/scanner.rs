//! A scan that can be suspended, and that skips the records that retention deletes meanwhile.

use std::ops::{ControlFlow, Range};

use bumpalo::Bump;
use catchment_broker::{Broker, Error, TopicScanner};
use catchment_dead_letter::Convention;
use catchment_plan::Stage;
use catchment_processors::Arena;
use catchment_record::{FetchedRecord, Input, Offset, RecordBatch, Topic};

use crate::error::Result;
use crate::observer::ProgressReporter;

/// One range for each partition.
pub(crate) type OffsetRanges = Vec<Range<Offset>>;

pub(crate) struct ResumableScanner<'a> {
    broker: &'a dyn Broker,
    topic: &'a Topic,
    remaining: OffsetRanges,
    total: u64,
    reader: Option<TopicScanner>,
    batch: RecordBatch,
    next_index: usize,
    /// If present, the records are dead letters, and are visited as fault records.
    convention: Option<&'a Convention>,
}

pub(crate) fn count_offsets(ranges: &[Range<Offset>]) -> u64 {
    ranges.iter().map(|range| (range.end.0 - range.start.0).max(0) as u64).sum()
}

/// Extends `range`, which may be empty, to contain `offset`.
pub(crate) fn extend_range(range: &mut Range<Offset>, offset: Offset) {
    *range =
        if range.is_empty() { offset..offset.next() } else { range.start.min(offset)..range.end.max(offset.next()) };
}

#[inline]
pub(crate) fn break_if(condition: bool) -> ControlFlow<()> {
    if condition { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

impl<'a> ResumableScanner<'a> {
    pub fn new(broker: &'a dyn Broker, topic: &'a Topic, ranges: OffsetRanges) -> Self {
        Self {
            broker,
            topic,
            total: count_offsets(&ranges),
            remaining: ranges,
            reader: None,
            batch: RecordBatch::default(),
            next_index: 0,
            convention: None,
        }
    }

    /// A scanner of `topic`, which is the fault topic of `stage`.
    pub fn for_faults(broker: &'a dyn Broker, stage: &'a Stage, topic: &'a Topic, ranges: OffsetRanges) -> Self {
        Self { convention: stage.dead_letters.as_ref().map(|it| &it.convention), ..Self::new(broker, topic, ranges) }
    }

    /// Calls `visit` until it breaks. Returns `false` at the end of the ranges.
    #[inline]
    pub fn scan(
        &mut self,
        progress: &mut ProgressReporter<'_>,
        mut visit: impl FnMut(FetchedRecord<'_>) -> ControlFlow<()>,
    ) -> Result<bool> {
        let (mut arena, mut conversion) = (Bump::new(), self.convention.map(|it| (it, Arena::new())));
        loop {
            while self.next_index < self.batch.len() {
                let mut fetched = self.batch.get(self.next_index, &arena);
                if let Some((convention, fault_arena)) = &mut conversion {
                    fault_arena.reset();
                    let FetchedRecord { source, offset, record } = fetched;
                    let input = Input { topic: &self.topic.name, partition: source.partition, offset, record };
                    fetched.record = convention.convert_to_fault(&input, fault_arena);
                }
                self.next_index += 1;
                self.remaining[fetched.source.partition.0 as usize].start = fetched.offset.next();
                if visit(fetched).is_break() {
                    return Ok(true);
                }
            }
            arena.reset();
            progress.report(self.total - count_offsets(&self.remaining), self.total)?;
            if !self.read_batch()? {
                progress.report(self.total, self.total)?;
                return Ok(false);
            }
        }
    }

    fn read_batch(&mut self) -> Result<bool> {
        self.next_index = 0;
        while count_offsets(&self.remaining) > 0 {
            let reader = match &mut self.reader {
                Some(reader) => reader,
                None => self.reader.insert(TopicScanner::open(self.broker, self.topic, &self.remaining)?),
            };
            match reader.read_batch(&mut self.batch) {
                Err(Error::OffsetOutOfRange(gap)) if gap.requested < gap.available.start => {
                    self.remaining[gap.partition.0 as usize].start = gap.available.start;
                    self.reader = None;
                }
                result => return Ok(result?),
            }
        }
        self.batch = RecordBatch::default();
        Ok(false)
    }
}
