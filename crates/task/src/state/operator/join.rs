//! An interval join.
//!
//! Records are stored by key and by a bucket of time, in pages of a bounded size, and a record reads at most two
//! buckets. Page 0 has both sides, so most keys need one read. After it the left side has the odd pages and the right
//! side the even ones, so the cost of a record does not grow with the records of its own side. In page 0 the right
//! records come first, so that a left record, which often has many like it, need not pass those.

use std::ops::RangeInclusive;

use crate::state_failure::StateFailure;
use catchment_envelope::Kind;
use catchment_processors::stateful::{Content, ForwardedRecord, Operator, Position};
use catchment_processors::wire::{WireReader, WireWriter};
use catchment_processors::{Arena, FieldPath, Value};

use super::{OperatorRun, Refusal, Verdict, add_correction_header};
use crate::sink::OutcomeSink;
use crate::state::ENTRY_PREFIX;
use crate::state::row_versions::RowVersion;
use crate::state::timers::{CLOCK_QUEUE, CLOSE_QUEUE, EXPIRY_QUEUE, round_up};

/// A page of this size takes no more records.
const FULL_FIRST_PAGE_BYTES: usize = 8 << 10;
const FULL_PAGE_BYTES: usize = 64 << 10;
/// All the rows of one record are in one transaction.
const MAX_MATCHES: usize = 100_000;
const MAX_MATCHED_BYTES: usize = 256 << 20;

const RIGHT: u8 = 1;
const MATCHED: u8 = 2;
/// A left record whose row has been written with no match.
const RELEASED: u8 = 4;

/// One record of a page.
#[derive(Clone, Copy)]
pub struct StoredRecord<'a> {
    /// Where its flags are in the page.
    position: usize,
    flags: u8,
    pub time_ms: i64,
    pub bytes: &'a [u8],
}

impl<'a> StoredRecord<'a> {
    pub fn iter_page(page: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut input = page;
        std::iter::from_fn(move || {
            let position = page.len() - input.len();
            Some(Self { position, flags: input.take_byte()?, time_ms: input.take_int()?, bytes: input.take_bytes()? })
        })
    }

    pub fn is_right(&self) -> bool {
        self.flags & RIGHT != 0
    }
}

/// Returns the bucket, and the key of the page's records.
pub fn parse_page_key(key: &[u8]) -> Option<(i64, &[u8])> {
    let mut input = key.get(1..)?;
    let (bucket, _page) = (input.take_int()?, input.take_int()?);
    Some((bucket, input))
}

/// The page at `index` among those that only one side has.
fn get_side_page(is_right: bool, index: i64) -> i64 {
    2 * index + 1 + i64::from(is_right)
}

/// A left record's row is written at most this long after its time, where `span_ms` is the length of its interval.
pub fn get_max_release_delay(span_ms: i64) -> i64 {
    span_ms + span_ms / 16 + 1
}

/// The parts of [`Operator::Join`].
#[derive(Clone, Copy)]
struct JoinConfig<'c> {
    before_ms: i64,
    after_ms: i64,
    into: &'c FieldPath,
    is_left_outer: bool,
    corrections_ms: i64,
}

impl JoinConfig<'_> {
    /// A record can match others until the watermark is this far past it, since they may be late by their own bound.
    fn get_span(&self) -> i64 {
        self.before_ms + self.after_ms
    }

    fn get_bucket_length(&self) -> i64 {
        (2 * self.get_span()).max(1000)
    }
}

/// A stored record of the other side, copied out of its page.
struct Match<'a> {
    record: StoredRecord<'a>,
    bucket: i64,
    page: i64,
}

impl<'r, S: OutcomeSink> OperatorRun<'r, '_, S> {
    fn get_join(&self) -> JoinConfig<'r> {
        let Operator::Join { before_ms, after_ms, into, is_left_outer, corrections_ms, .. } = self.operator else {
            unreachable!("only a join's task has pages")
        };
        let (before_ms, after_ms, is_left_outer) = (*before_ms, *after_ms, *is_left_outer);
        JoinConfig { before_ms, after_ms, into, is_left_outer, corrections_ms: *corrections_ms }
    }

    #[inline]
    fn set_page_key(&mut self, bucket: i64, page: i64, state_key: &[u8]) {
        self.key.clear();
        self.key.push(ENTRY_PREFIX);
        self.key.put_int(bucket);
        self.key.put_int(page);
        self.key.extend_from_slice(state_key);
    }

    /// Adds the matches in one bucket, and returns whether its page 0 is full, or `None` past the limits.
    fn find_matches<'a>(
        &mut self,
        (bucket, state_key): (i64, &[u8]),
        (is_right, times): (bool, &RangeInclusive<i64>),
        matches: &mut bumpalo::collections::Vec<'a, Match<'a>>,
        arena: &'a Arena,
    ) -> Result<Option<bool>, StateFailure> {
        for page in std::iter::once(0).chain((0..).map(|index| get_side_page(!is_right, index))) {
            self.set_page_key(bucket, page, state_key);
            let records = self.store.get(&self.key)?.unwrap_or_default();
            let candidates = StoredRecord::iter_page(records).take_while(|it| is_right || it.is_right());
            for found in candidates.filter(|it| it.is_right() != is_right && times.contains(&it.time_ms)) {
                let StoredRecord { position, flags, time_ms, bytes } = found;
                let record = StoredRecord { position, flags, time_ms, bytes: arena.bump().alloc_slice_copy(bytes) };
                matches.push(Match { record, bucket, page });
            }
            if matches.len() > MAX_MATCHES || arena.used_bytes() > MAX_MATCHED_BYTES {
                break;
            }
            if records.len() < if page == 0 { FULL_FIRST_PAGE_BYTES } else { FULL_PAGE_BYTES } {
                return Ok(Some(page > 0));
            }
        }
        Ok(None)
    }

    /// The first page of one side that is not full, by exponential search.
    fn find_open_page(&mut self, bucket: i64, state_key: &[u8], is_right: bool) -> Result<i64, StateFailure> {
        // The pages before `low` are full, and the one at `high` is not.
        let (mut low, mut high) = (0_i64, None);
        while high != Some(low) {
            let index = high.map_or(2 * low, |high| low.midpoint(high));
            self.set_page_key(bucket, get_side_page(is_right, index), state_key);
            match self.store.get(&self.key)?.unwrap_or_default().len() < FULL_PAGE_BYTES {
                true => high = Some(index),
                false => low = index + 1,
            }
        }
        Ok(get_side_page(is_right, low))
    }

    /// Writes the record's pairs, and stores it. `encoded` is `record` as its batch has it.
    pub(super) fn join_record<'a>(
        &mut self,
        record: &'a ForwardedRecord<'a>,
        encoded: Option<&[u8]>,
        arena: &'a Arena,
    ) -> Result<Verdict, S::Error>
    where
        'r: 'a,
    {
        let (join, time_ms, state_key) = (self.get_join(), record.time_ms, record.state_key);
        let is_right = self.is_right_record(record);
        let refuse = |kind, what: &str| Ok(Err(Refusal { kind, what: what.to_owned() }));
        // Its source has checked one that comes in a batch, but `replay --mapping` may have changed another.
        let fits = |content| is_right || join.into.set_field(content, Value::Null, arena).is_ok();
        if encoded.is_none() && !record.parse_content(arena).is_some_and(fits) {
            return refuse(Kind::Decode, "the record is not JSON, or has no place for `into`");
        }
        if state_key.first() == Some(&0) {
            return self.write_pair(record, None, None, arena).map(Ok);
        }
        let (back_ms, ahead_ms) =
            if is_right { (join.after_ms, join.before_ms) } else { (join.before_ms, join.after_ms) };
        let (times, bucket_ms) = (time_ms - back_ms..=time_ms + ahead_ms, join.get_bucket_length());
        if *times.start() < self.progress.deleted_through_ms {
            return refuse(
                Kind::Late,
                "the records that it could match have expired; the step's `corrections` keeps them longer",
            );
        }

        let (own_bucket, mut own_page, mut matches) =
            (time_ms.div_euclid(bucket_ms), 0, bumpalo::collections::Vec::new_in(arena.bump()));
        for bucket in times.start().div_euclid(bucket_ms)..=times.end().div_euclid(bucket_ms) {
            let Some(has_side_pages) =
                self.find_matches((bucket, state_key), (is_right, &times), &mut matches, arena)?
            else {
                return refuse(
                    Kind::Limit,
                    "the record has over 100,000 matches, or 256 MiB of them; narrow `within` or `on`",
                );
            };
            if bucket == own_bucket && has_side_pages {
                own_page = self.find_open_page(bucket, state_key, is_right)?;
            }
        }
        let right_content = if is_right && !matches.is_empty() { record.parse_content(arena) } else { None };
        for Match { record: other, bucket, page } in &matches {
            let other_record = read_stored(other.bytes, arena)?;
            if !is_right {
                self.write_pair(record, other_record.parse_content(arena), None, arena)?;
                continue;
            }
            let other_record = ForwardedRecord { is_redelivered: record.is_redelivered, ..other_record };
            self.write_pair(&other_record, right_content, (other.flags == RELEASED).then_some(other), arena)?;
            if join.is_left_outer && other.flags & MATCHED == 0 {
                self.set_page_key(*bucket, *page, state_key);
                let Ok(()) = self.store.update(&self.key, |records| {
                    let _: () = records[other.position] |= MATCHED;
                    Ok::<_, !>(())
                })?;
            }
        }

        let flags = if is_right {
            RIGHT
        } else if matches.is_empty() {
            0
        } else {
            MATCHED
        };
        let Ok(encoded) = encoded.map_or_else(
            || {
                arena.build_unmetered(|output| {
                    record.write_to(output);
                    Ok::<_, !>(())
                })
            },
            Ok,
        );
        self.set_page_key(own_bucket, own_page, state_key);
        let Ok(is_new_page) = self.store.update(&self.key, |records| {
            let previous_length = records.len();
            let first_left = (is_right && own_page == 0)
                .then(|| StoredRecord::iter_page(records).find(|it| !it.is_right()))
                .and_then(|found| Some(found?.position));
            records.reserve(encoded.len() + 16);
            records.push(flags);
            records.put_int(time_ms);
            records.put_bytes(encoded);
            if let Some(position) = first_left {
                records[position..].rotate_left(previous_length - position);
            }
            Ok::<_, !>(previous_length == 0)
        })?;
        if is_new_page {
            self.store.schedule_timer(EXPIRY_QUEUE, (own_bucket + 1) * bucket_ms + join.get_span(), &self.key);
        }
        if join.is_left_outer && flags == 0 {
            self.store.schedule_timer(
                CLOSE_QUEUE,
                round_up(time_ms + join.get_span() + 1, join.get_span().min(16_000)),
                &self.key,
            );
        }
        Ok(Ok(()))
    }

    /// `released` is `left` as it is stored, if this is its row with no match or the pair that corrects that row.
    fn write_pair<'a>(
        &mut self,
        left: &ForwardedRecord<'a>,
        right: Option<Value<'a>>,
        released: Option<&StoredRecord<'_>>,
        arena: &'a Arena,
    ) -> Result<(), S::Error>
    where
        'r: 'a,
    {
        let into = self.get_join().into;
        let pair = left.parse_content(arena).and_then(|it| into.set_field(it, right.unwrap_or_default(), arena).ok());
        let Some(pair) = pair else {
            let what = "the stored record has no place for `into`, which has changed".to_owned();
            return self.fault_summary(left, &Refusal { kind: Kind::Mapping, what }, arena);
        };
        let (position, content) = (Position::AfterStep, Content::Row(arena.bump().alloc(pair)));
        let mut row = ForwardedRecord { position, content, watermark_ms: i64::MIN, state_key: &[], ..*left };
        if let Some(StoredRecord { bytes, time_ms, .. }) = released {
            let version = RowVersion::new(bytes, *time_ms, right.is_some().into()).encode();
            row.row_versions = arena.bump().alloc_slice_copy(&[left.row_versions, &version].concat());
            if right.is_some() {
                row.input.record.headers = add_correction_header(row.input.record.headers, 1, arena);
            }
        }
        self.write_row(row, arena)
    }

    pub(super) fn fire_join_timer(&mut self, queue: u8, key: &[u8], arena: &Arena) -> Result<(), S::Error> {
        let join = self.get_join();
        if join.is_left_outer {
            let through_ms = if queue == CLOSE_QUEUE { self.closing_ms } else { i64::MAX };
            let page = arena.bump().alloc_slice_copy(self.store.get(key)?.unwrap_or_default());
            for left in
                StoredRecord::iter_page(page).filter(|it| it.flags == 0 && it.time_ms + join.get_span() < through_ms)
            {
                let Ok(()) = self.store.update(key, |records| {
                    let _: () = records[left.position] = RELEASED;
                    Ok::<_, !>(())
                })?;
                self.write_pair(&read_stored(left.bytes, arena)?, None, Some(&left), arena)?;
            }
        }
        if queue == EXPIRY_QUEUE && join.corrections_ms > 0 {
            self.store.schedule_timer(
                CLOCK_QUEUE,
                round_up(self.now_ms + join.corrections_ms, join.corrections_ms),
                key,
            );
        } else if queue != CLOSE_QUEUE {
            let (bucket, _) = parse_page_key(key).ok_or(StateFailure::Malformed("a join's timer"))?;
            self.progress.deleted_through_ms =
                self.progress.deleted_through_ms.max((bucket + 1) * join.get_bucket_length());
            self.store.delete(key);
        }
        Ok(())
    }
}

fn read_stored<'a>(bytes: &'a [u8], arena: &'a Arena) -> Result<ForwardedRecord<'a>, StateFailure> {
    ForwardedRecord::read_from(bytes, arena.bump()).ok_or(StateFailure::Malformed("a join's record"))
}
