//! The batch model: what the documentation promises for a whole input. It uses nothing of the product.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::scenario::{Aggregate, Defect, FunctionSet, InputRecord, Join, Scenario, Step, Window};

/// A record in an aggregate, which counts in its windows that end after `watermark_ms`.
pub struct AggregateInput<'s> {
    pub record: &'s InputRecord,
    pub watermark_ms: i64,
}

/// The group, and the bounds of its window if it has one.
pub type WindowId = (Option<usize>, Option<(i64, i64)>);

impl Scenario {
    fn uses_event_time(&self) -> bool {
        let is_timed =
            |it: Aggregate| !matches!(it.window, Window::Running { .. }) || it.functions >= FunctionSet::Ordered;
        match self.config.step {
            None => self.config.aggregate.is_some_and(is_timed),
            Some(Step::WithState { ttl_ms } | Step::Cache { ttl_ms }) => ttl_ms.is_some(),
            Some(Step::Lookup { is_temporal, .. }) => is_temporal,
            Some(Step::Dedupe { .. } | Step::Join(_)) => true,
        }
    }

    fn is_future(&self, record: &InputRecord) -> bool {
        self.uses_event_time() && record.time_ms > crate::events::START_TIME_MS
    }

    fn has_unreadable_time(&self, record: &InputRecord) -> bool {
        self.uses_event_time() && record.defect == Some(Defect::UnreadableTime)
    }

    /// The watermark of the record's partition before it.
    pub fn get_watermark(&self, record: &InputRecord) -> i64 {
        let is_shown = |other: &&InputRecord| {
            (other.is_right, other.partition) == (record.is_right, record.partition)
                && !self.is_future(other)
                && !self.has_unreadable_time(other)
        };
        let earlier = self.records[..record.id].iter().filter(is_shown);
        earlier.map(|other| other.time_ms - self.config.max_delay_ms).max().unwrap_or(i64::MIN)
    }

    /// The time from which a value's TTL counts.
    pub fn get_current_time(&self, record: &InputRecord) -> i64 {
        record.time_ms.max(self.get_watermark(record))
    }

    /// The kind of the record's fault before or at the first keyed step, at its first attempt or in a replay.
    ///
    /// Whether a replay is late depends on when it happens, so that is not predicted.
    pub fn predict_early_fault(&self, record: &InputRecord, is_replay: bool) -> Option<&'static str> {
        let watermark_ms = if is_replay { i64::MIN } else { self.get_watermark(record) };
        let (time_ms, has_key) = (record.time_ms, self.config.get_key(record).is_some());
        match self.config.step {
            _ if self.has_unreadable_time(record) && !is_replay => Some("mapping"),
            _ if self.is_future(record) => Some("future"),
            _ if record.is_filtered => None,
            _ if record.defect == Some(Defect::FailsBefore) && !is_replay => Some("mapping"),
            None => (!is_replay && self.is_late_for_aggregate(record)).then_some("late"),
            Some(Step::Join(join)) => {
                let is_joined = has_key || (join.is_left_outer && !record.is_right);
                let last_match_ms = time_ms + if record.is_right { join.before_ms } else { join.after_ms };
                (is_joined && last_match_ms < watermark_ms).then_some("late")
            }
            Some(Step::Lookup { keeps_missing: true, .. }) => None,
            Some(_) if !has_key => Some("null_key"),
            Some(Step::Lookup { .. }) => self.find_table_row(record).is_none().then_some("missing"),
            Some(Step::Dedupe { within_ms }) => (time_ms + within_ms <= watermark_ms).then_some("late"),
            Some(_) => None,
        }
    }

    /// The kind of the record's fault at its first attempt, if the first keyed step passes it on.
    pub fn predict_later_fault(&self, record: &InputRecord) -> Option<&'static str> {
        match record.defect {
            _ if record.is_filtered || self.config.starts_with_operator() => None,
            Some(Defect::FailsAfter) => Some("mapping"),
            Some(Defect::Oversized) => Some("too_large"),
            _ => self.is_late_for_aggregate(record).then_some("late"),
        }
    }

    fn is_late_for_aggregate(&self, record: &InputRecord) -> bool {
        let Some(aggregate) = self.config.aggregate.filter(|it| !it.corrects_late_records) else { return false };
        let last_end_ms = match aggregate.window {
            Window::Fixed { size_ms, every_ms } => record.time_ms / every_ms * every_ms + size_ms,
            Window::Session { gap_ms } => record.time_ms + gap_ms,
            Window::Running { .. } => return false,
        };
        last_end_ms <= self.get_watermark(record)
    }

    /// The index of the table's record that a lookup finds.
    pub fn find_table_row(&self, record: &InputRecord) -> Option<usize> {
        let (rows, key) = (&self.table_records, self.config.get_key(record)?);
        let indices = (0..rows.len()).filter(|index| rows[*index].key == key);
        match self.config.step {
            Some(Step::Lookup { is_temporal: true, .. }) => {
                indices.filter(|index| rows[*index].time_ms <= record.time_ms).max_by_key(|index| rows[*index].time_ms)
            }
            _ => indices.max(),
        }
    }

    /// Each left record's id with that of a match, or with `None` where a left join finds none.
    pub fn compute_pairs(&self, join: Join, records: &[&InputRecord]) -> BTreeSet<(usize, Option<usize>)> {
        let mut pairs = BTreeSet::new();
        for left in records.iter().filter(|record| !record.is_right) {
            let (key, times) =
                (self.config.get_key(left), left.time_ms - join.before_ms..=left.time_ms + join.after_ms);
            let is_match = |it: &InputRecord| self.config.get_key(it) == key && times.contains(&it.time_ms);
            let matches: Vec<_> = records.iter().filter(|it| it.is_right && key.is_some() && is_match(it)).collect();
            pairs.extend(matches.iter().map(|right| (left.id, Some(right.id))));
            pairs.extend((matches.is_empty() && join.is_left_outer).then_some((left.id, None)));
        }
        pairs
    }
}

/// The values of each window's last row.
pub fn compute_rows(aggregate: Aggregate, mut inputs: Vec<AggregateInput<'_>>) -> BTreeMap<WindowId, Value> {
    inputs.sort_by_key(|AggregateInput { record, .. }| (record.time_ms, record.partition, record.id));
    let mut windows = BTreeMap::<WindowId, Vec<&InputRecord>>::new();
    for AggregateInput { record, watermark_ms } in inputs {
        let (group, time_ms) = (record.group, record.time_ms);
        match aggregate.window {
            Window::Running { .. } => windows.entry((group, None)).or_default().push(record),
            Window::Fixed { size_ms, every_ms } => {
                let starts = (0..size_ms / every_ms).map(|index| (time_ms / every_ms - index) * every_ms);
                for start_ms in starts.filter(|start_ms| start_ms + size_ms > watermark_ms) {
                    windows.entry((group, Some((start_ms, start_ms + size_ms)))).or_default().push(record);
                }
            }
            Window::Session { gap_ms } => {
                let is_open = |id: &&WindowId| id.0 == group && id.1.is_some_and(|(_, end_ms)| time_ms <= end_ms);
                let open = windows.keys().find(is_open).copied();
                let start_ms = open.and_then(|(_, bounds)| bounds).map_or(time_ms, |(start_ms, _)| start_ms);
                let mut records = open.and_then(|id| windows.remove(&id)).unwrap_or_default();
                records.push(record);
                windows.insert((group, Some((start_ms, time_ms + gap_ms))), records);
            }
        }
    }
    windows.into_iter().map(|(id, records)| (id, compute_values(aggregate.functions, &records))).collect()
}

fn compute_values(functions: FunctionSet, records: &[&InputRecord]) -> Value {
    let ids: Vec<_> = records.iter().map(|record| record.id).collect();
    let amounts: BTreeSet<_> = records.iter().map(|record| record.amount).collect();
    let bits: u64 = ids.iter().map(|id| 1u64 << id).sum();
    let mut values = json!({ "count": ids.len(), "bits": bits, "least": amounts.first() });
    if functions >= FunctionSet::Ordered {
        (values["first"], values["last"]) = (json!(ids.first()), json!(ids.last()));
    }
    if functions >= FunctionSet::Unbounded {
        (values["ids"], values["distinct"]) = (json!(ids), json!(amounts.len()));
    }
    values
}
