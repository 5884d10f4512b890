//! Checks the rows of joins and aggregates.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Output, Verdict, Verifier, Violation, ensure, read_index};
use crate::model::{AggregateInput, WindowId, compute_rows};
use crate::scenario::{Aggregate, Defect, InputRecord, Join, Window};

fn split_row(row: &Value) -> (WindowId, Value) {
    let parse_time = |name: &str| Some(row[name].as_str()?.parse::<jiff::Timestamp>().unwrap().as_millisecond());
    let mut values = row.as_object().unwrap().clone();
    values.retain(|name, _| !["group", "window_start", "window_end", "after"].contains(&name.as_str()));
    ((read_index(&row["group"]), parse_time("window_start").zip(parse_time("window_end"))), values.into())
}

impl Verifier<'_> {
    /// What a compacted output topic would hold, by key.
    pub(super) fn collect_last_rows(&self) -> BTreeMap<&str, &Value> {
        let last: BTreeMap<_, _> = self.outputs.iter().map(|output| (&*output.key, &output.value)).collect();
        last.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).collect()
    }

    /// Returns the left record of each row.
    pub(super) fn check_join(&self, join: Join, records: &[&InputRecord]) -> Result<Vec<&InputRecord>, Violation> {
        let expected = self.scenario.compute_pairs(join, records);
        let left_records = expected.iter().map(|(id, _)| &self.scenario.records[*id]).collect();
        if self.scenario.config.aggregate.is_some() {
            return Ok(left_records);
        }
        let (mut written, mut corrected) = (BTreeSet::new(), BTreeSet::new());
        for Output { value, correction_number, .. } in &self.outputs {
            let row = value.as_ref().unwrap();
            let pair @ (left, right) = (read_index(&row["id"]).unwrap(), read_index(&row["right"]["id"]));
            // The rows of a record that fails after the join are replayed in any order.
            if self.scenario.records[left].defect != Some(Defect::FailsAfter) {
                let replaces_row = right.is_some() && written.contains(&(left, None)) && !corrected.contains(&left);
                ensure!(*correction_number == u32::from(replaces_row), Corrections, "{row}: {correction_number}");
            }
            ensure!(right.is_some() || !corrected.contains(&left), Corrections, "{row} follows its correction");
            ensure!(written.insert(pair), SettledOnce, "the pair {pair:?} was written twice");
            corrected.extend((*correction_number > 0).then_some(left));
        }
        ensure!(corrected.is_empty() || self.allows_corrections(), Corrections, "{corrected:?} were released early");
        written.retain(|(left, right)| right.is_some() || !corrected.contains(left));
        let differences: Vec<_> = written.symmetric_difference(&expected).collect();
        ensure!(differences.is_empty(), JoinRows, "these pairs are missing or unexpected: {differences:?}");
        Ok(left_records)
    }

    pub(super) fn check_aggregate(&self, aggregate: Aggregate, records: &[&InputRecord]) -> Verdict {
        let is_never_late = aggregate.corrects_late_records || self.scenario.config.get_join().is_some();
        let inputs = records.iter().map(|record| {
            let counts_in_all = is_never_late || self.is_replayed(record);
            AggregateInput {
                record,
                watermark_ms: if counts_in_all { i64::MIN } else { self.scenario.get_watermark(record) },
            }
        });
        let expected = compute_rows(aggregate, inputs.collect());
        let actual: BTreeMap<_, _> = self.collect_last_rows().into_values().map(split_row).collect();
        for id in expected.keys().chain(actual.keys()) {
            let (expected, actual) = (expected.get(id).unwrap_or(&Value::Null), actual.get(id).unwrap_or(&Value::Null));
            ensure!(expected == actual, WindowRows, "window {id:?}: expected {expected}, got {actual}");
        }
        self.check_correction_numbers(aggregate)
    }

    fn check_correction_numbers(&self, aggregate: Aggregate) -> Verdict {
        let may_correct = self.allows_corrections() || aggregate.corrects_late_records || self.row_fault_count > 0;
        let mut last_numbers = BTreeMap::new();
        for Output { key, correction_number: number, .. } in &self.outputs {
            if aggregate.emits_changes && *number == 0 {
                // Only a session can be open again after a correction.
                let is_reopened = last_numbers.contains_key(key) && !matches!(aggregate.window, Window::Session { .. });
                ensure!(!is_reopened, Corrections, "the row {key} has no correction number after a correction");
                continue;
            }
            let previous = last_numbers.insert(key, *number);
            let is_valid = match aggregate.window {
                Window::Running { .. } => *number == 0,
                Window::Fixed { .. } if !may_correct => *number == 0 && previous.is_none(),
                // A window that closed with no records has a correction as its first row.
                Window::Fixed { .. } if self.row_fault_count == 0 => {
                    previous.map_or(*number <= 1, |it| *number == it + 1)
                }
                // A session continues the numbers of those that it replaces, and a replaced row is not replayed.
                _ => previous < Some(*number),
            };
            ensure!(is_valid, Corrections, "the row {key} has correction number {number} after {previous:?}");
        }
        Ok(())
    }
}
