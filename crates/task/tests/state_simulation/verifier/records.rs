//! Checks the steps that pass records on. Each takes the records that have reached the step and are no open faults.
//!
//! Kafka fixes the order of a key's records only where no repartition or replay intervenes. Elsewhere the result must
//! be that of some order.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Verdict, Verifier, Violation, ensure, read_index};
use crate::scenario::InputRecord;

impl Verifier<'_> {
    fn index_outputs(&self) -> Result<BTreeMap<usize, &Value>, Violation> {
        let mut outputs = BTreeMap::new();
        for value in self.outputs.iter().flat_map(|output| &output.value) {
            let id = read_index(&value["id"]).unwrap();
            ensure!(outputs.insert(id, value).is_none(), SettledOnce, "record {id} was written twice");
        }
        Ok(outputs)
    }

    /// The outputs by id, which must be those of exactly `records`.
    fn require_outputs(&self, records: &[&InputRecord]) -> Result<BTreeMap<usize, &Value>, Violation> {
        let (outputs, expected) = (self.index_outputs()?, records.iter().map(|record| record.id).collect::<Vec<_>>());
        ensure!(outputs.keys().eq(&expected), SettledOnce, "expected outputs {expected:?}, got {:?}", outputs.keys());
        Ok(outputs)
    }

    fn list_same_key<'r>(&self, record: &InputRecord, records: &[&'r InputRecord]) -> Vec<&'r InputRecord> {
        let config = &self.scenario.config;
        records.iter().copied().filter(|other| config.get_key(other) == config.get_key(record)).collect()
    }

    /// Whether `records` reach the step in the order of their ids.
    fn is_ordered(&self, records: &[&InputRecord]) -> bool {
        records.iter().all(|record| record.partition == records[0].partition && !self.is_replayed(record))
    }

    /// Returns the records that have passed.
    pub(super) fn check_dedupe<'r>(
        &self,
        within_ms: i64,
        records: &[&'r InputRecord],
    ) -> Result<Vec<&'r InputRecord>, Violation> {
        let bits: u64 = match self.scenario.config.aggregate {
            Some(_) => self.collect_last_rows().values().fold(0u64, |bits, row| bits | row["bits"].as_u64().unwrap()),
            None => self.index_outputs()?.keys().map(|id| 1u64 << id).sum(),
        };
        let passed: Vec<_> = records.iter().copied().filter(|record| bits >> record.id & 1 == 1).collect();
        ensure!(passed.len() == bits.count_ones() as usize, SettledOnce, "a faulted or filtered record has passed");
        for record in records {
            let (id, has_passed) = (record.id, bits >> record.id & 1 == 1);
            let mut duplicates = self.list_same_key(record, &passed);
            duplicates.retain(|other| other.id != id && (other.time_ms - record.time_ms).abs() < within_ms);
            if has_passed {
                ensure!(duplicates.is_empty(), Dedupe, "records {id} and {} have both passed", duplicates[0].id);
                let is_expected = self.is_replayed(record) || self.scenario.predict_later_fault(record).is_none();
                ensure!(is_expected, Faults, "record {id} should have been a fault");
            } else {
                let may_precede = |other: &&InputRecord| other.id < id || !self.is_ordered(&[*other, *record]);
                ensure!(duplicates.iter().any(may_precede), Dedupe, "record {id} was dropped, but is no duplicate");
            }
        }
        Ok(passed)
    }

    /// `with_state` writes the id that it had stored, and `cache` writes whether the key existed.
    pub(super) fn check_stored_values(&self, ttl_ms: Option<i64>, records: &[&InputRecord]) -> Verdict {
        let (scenario, outputs, mut overwritten) = (self.scenario, self.require_outputs(records)?, BTreeSet::new());
        let get_previous = |record: &InputRecord| read_index(&outputs[&record.id]["previous"]);
        let has_value = |record: &InputRecord| get_previous(record).is_some() || outputs[&record.id]["exists"] == true;
        let is_live = |writer: &InputRecord, reader: &InputRecord| {
            ttl_ms.is_none_or(|ttl_ms| scenario.get_current_time(writer) + ttl_ms > scenario.get_current_time(reader))
        };
        for record in records {
            let (id, same_key) = (record.id, self.list_same_key(record, records));
            if self.is_ordered(&same_key) {
                let expected = same_key.iter().rfind(|other| other.id < id).filter(|other| is_live(other, record));
                let expected = expected.map(|other| other.id);
                let is_equal = has_value(record) == expected.is_some()
                    && get_previous(record).is_none_or(|previous| Some(previous) == expected);
                ensure!(is_equal, StoredValues, "expected the value of {expected:?} in {}", outputs[&id]);
            }
            let first_count = same_key.iter().filter(|other| !has_value(other)).count();
            ensure!(
                first_count == 1 || (first_count > 1 && ttl_ms.is_some()),
                StoredValues,
                "{first_count} records with the key of record {id} have found no value"
            );
            if let Some(writer) = get_previous(record).map(|previous| &scenario.records[previous]) {
                let is_valid = same_key.iter().any(|other| other.id == writer.id)
                    && overwritten.insert(writer.id)
                    && (writer.id < id || !self.is_ordered(&[writer, *record]))
                    && (is_live(writer, record) || self.is_replayed(writer) || self.is_replayed(record));
                ensure!(is_valid, StoredValues, "in no order does record {id} read the value of record {}", writer.id);
            }
        }
        Ok(())
    }

    pub(super) fn check_lookup(&self, records: &[&InputRecord]) -> Verdict {
        for (id, output) in self.require_outputs(records)? {
            let expected = self.scenario.find_table_row(&self.scenario.records[id]);
            ensure!(read_index(&output["rate"]["index"]) == expected, LookupRows, "expected {expected:?} in {output}");
        }
        Ok(())
    }
}
