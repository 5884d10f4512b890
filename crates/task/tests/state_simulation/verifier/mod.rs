//! Collects the committed outputs and faults, and compares them with the model.

mod operators;
mod records;

use bumpalo::Bump;
use catchment_envelope::{Fault, Original};
use serde_json::Value;

use crate::broker::{Destination, StoredRecord};
use crate::events::log_event;
use crate::scenario::{InputRecord, Scenario, Step, draw_bool};
pub(crate) use crate::support::seeds::ensure;

/// A record whose fault persists is replayed this often.
const MAX_REPLAY_COUNT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    SettledOnce,
    /// Exactly the predicted records are faults, each of the predicted kind.
    Faults,
    Dedupe,
    StoredValues,
    LookupRows,
    JoinRows,
    WindowRows,
    /// A row is written again only for a cause, and with a higher correction number.
    Corrections,
    BoundedState,
    Liveness,
}

pub type Violation = crate::support::seeds::Violation<Invariant>;
pub type Verdict = Result<(), Violation>;

pub struct OpenFault {
    pub record: StoredRecord,
    /// `None` for a row.
    record_id: Option<usize>,
}

struct Output {
    key: String,
    /// `None` is a tombstone.
    value: Option<Value>,
    /// 0 without the header.
    correction_number: u32,
}

pub struct Verifier<'s> {
    scenario: &'s Scenario,
    outputs: Vec<Output>,
    open_faults: Vec<OpenFault>,
    /// By record id.
    fault_kinds: Vec<Vec<String>>,
    replay_counts: Vec<usize>,
    row_fault_count: usize,
}

fn read_index(value: &Value) -> Option<usize> {
    value.as_u64().map(|index| index as usize)
}

impl<'s> Verifier<'s> {
    pub fn new(scenario: &'s Scenario) -> Self {
        let (fault_kinds, replay_counts) = (vec![Vec::new(); scenario.records.len()], vec![0; scenario.records.len()]);
        Self { scenario, outputs: Vec::new(), open_faults: Vec::new(), fault_kinds, replay_counts, row_fault_count: 0 }
    }

    pub fn add_results(&mut self, results: Vec<(Destination, StoredRecord)>) -> Verdict {
        results.into_iter().try_for_each(|(destination, record)| match destination {
            Destination::Fault => self.add_fault(&record),
            _ => {
                self.add_output(&record);
                Ok(())
            }
        })
    }

    fn add_output(&mut self, stored: &StoredRecord) {
        let arena = Bump::new();
        let record = stored.view(&arena);
        let to_text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or_default().to_vec()).unwrap();
        let header = record.headers.iter().find(|header| header.name == b"catchment-correction");
        let (key, correction_number) = (to_text(record.key), header.map_or(0, |it| to_text(it.value).parse().unwrap()));
        let value: Option<Value> = record.value.map(|bytes| serde_json::from_slice(bytes).unwrap());
        match &value {
            None => log_event!(Retracted, "{key}, number {correction_number}"),
            Some(value) if correction_number > 0 => log_event!(Corrected, "{value}, number {correction_number}"),
            Some(value) => log_event!(Written, "{value}"),
        }
        self.outputs.push(Output { key, value, correction_number });
    }

    fn add_fault(&mut self, stored: &StoredRecord) -> Verdict {
        let arena = Bump::new();
        let record = stored.view(&arena);
        let Fault { envelope, original } = Fault::parse(record.value.unwrap()).unwrap();
        let Original::Bytes(bytes) = original else { panic!("a fault must have the record's bytes") };
        let (value, kind, what): (Value, _, _) =
            (serde_json::from_slice(&bytes).unwrap(), &envelope.kind, &envelope.what);
        let record_id = read_index(&value["id"]).filter(|_| value.get("right").is_none());
        if let Some(id) = record_id {
            match &**kind {
                "late" => log_event!(FaultedAsLate, "record {id}: {what}"),
                _ => log_event!(Faulted, "record {id}: {what}"),
            }
            ensure!(!self.has_open_fault(id), SettledOnce, "record {id} has two open faults");
            let is_first_read = envelope.attempt == 1 && ["orders", "payments"].contains(&&*envelope.source.topic);
            let is_original = bytes == self.scenario.records[id].encode_value();
            ensure!(is_original || !is_first_read, Faults, "the fault of record {id} has other bytes: {value}");
            self.fault_kinds[id].push(kind.to_string());
        } else {
            log_event!(RowFaulted, "{value}: {what}");
            ensure!(value["after"] == 1 && kind == "mapping", Faults, "the row {value} is a {kind} fault: {what}");
            self.row_fault_count += 1;
        }
        self.open_faults.push(OpenFault { record: StoredRecord::new(&record), record_id });
        Ok(())
    }

    /// Closes each fault that may be replayed with `probability`, and returns those.
    pub fn take_replayable_faults(&mut self, probability: f32) -> Vec<OpenFault> {
        let config = &self.scenario.config;
        let is_selected = |fault: &mut OpenFault| match fault.record_id {
            _ if !config.has_replays => false,
            Some(id) => self.replay_counts[id] < MAX_REPLAY_COUNT && draw_bool(probability),
            None => draw_bool(probability),
        };
        let faults: Vec<_> = self.open_faults.extract_if(.., is_selected).collect();
        faults.iter().filter_map(|fault| fault.record_id).for_each(|id| self.replay_counts[id] += 1);
        faults
    }

    fn has_open_fault(&self, id: usize) -> bool {
        self.fault_kinds[id].len() > self.replay_counts[id]
    }

    fn is_replayed(&self, record: &InputRecord) -> bool {
        self.replay_counts[record.id] > 0
    }

    /// Whether a result may have been written before all of its records had arrived.
    fn allows_corrections(&self) -> bool {
        self.scenario.config.has_idleness || self.replay_counts.iter().any(|count| *count > 0)
    }

    fn check_faults(&self, record: &InputRecord) -> Verdict {
        let (scenario, id, kinds) = (self.scenario, record.id, &self.fault_kinds[record.id]);
        let (early, is_dedupe) =
            (scenario.predict_early_fault(record, false), matches!(scenario.config.step, Some(Step::Dedupe { .. })));
        let (expected, actual) = (early.or(scenario.predict_later_fault(record)), kinds.first().map(String::as_str));
        // `check_dedupe` decides whether it could be dropped.
        let is_dropped = is_dedupe && early.is_none() && actual.is_none();
        ensure!(actual == expected || is_dropped, Faults, "record {id}: expected {expected:?}, got {actual:?}");

        // A fault after `dedupe` retains its key, so that its replay can be checked.
        let may_be_late = if is_dedupe { early.is_some() } else { !scenario.config.has_corrections };
        let may_be_late = may_be_late && (is_dedupe || scenario.config.starts_with_operator());
        let expected = scenario.predict_early_fault(record, true);
        for actual in (1..=self.replay_counts[id]).map(|index| kinds.get(index).map(String::as_str)) {
            let is_allowed = actual == expected || (may_be_late && expected.is_none() && actual == Some("late"));
            ensure!(is_allowed, Faults, "the replay of record {id}: expected {expected:?}, got {actual:?}");
        }
        Ok(())
    }

    /// All of the first `produced_count` records must have settled, and all windows must have closed.
    pub fn check_results(&self, produced_count: usize, success_count: u64) -> Verdict {
        let (config, records) = (&self.scenario.config, &self.scenario.records[..produced_count]);
        records.iter().try_for_each(|record| self.check_faults(record))?;
        let settled = || records.iter().filter(|record| !self.has_open_fault(record.id));
        let accepted: Vec<_> = settled().filter(|record| !record.is_filtered).collect();
        let passed = match config.step {
            None => accepted,
            Some(Step::Dedupe { within_ms }) => self.check_dedupe(within_ms, &accepted)?,
            Some(Step::Join(join)) => self.check_join(join, &accepted)?,
            Some(Step::WithState { ttl_ms } | Step::Cache { ttl_ms }) => {
                self.check_stored_values(ttl_ms, &accepted).map(|()| accepted)?
            }
            Some(Step::Lookup { .. }) => self.check_lookup(&accepted).map(|()| accepted)?,
        };
        config.aggregate.map_or(Ok(()), |aggregate| self.check_aggregate(aggregate, &passed))?;
        // A replayed row may count too.
        let (least, most) = (settled().count() as u64, (settled().count() + self.row_fault_count) as u64);
        ensure!(
            (least..=most).contains(&success_count),
            SettledOnce,
            "{least} records were written or dropped, but {success_count} were counted"
        );
        Ok(())
    }
}
