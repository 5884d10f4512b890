//! The model of the `replay` command, which checks for later records first and sends its records some time after.

use bumpalo::Bump;
use catchment_record::Input;
use catchment_task::{KeyCheck, RetryMetadata};

use crate::broker::Broker;
use crate::events::{get_time_ms, log_event};
use crate::injection::draw_bool;
use crate::scenario::{RecordId, Scenario, build_record};
use crate::stage::INPUT_TOPICS;
use crate::verifier::Verifier;

pub struct ReplayCommand {
    /// In source order.
    selected: Vec<(RecordId, KeyCheck)>,
}

impl ReplayCommand {
    /// Selects open faults whose later records, among the first `produced_count`, are all open faults too.
    pub fn select_faults(
        scenario: &Scenario,
        produced_count: usize,
        broker: &mut Broker,
        verifier: &Verifier,
    ) -> Option<Self> {
        let is_superseded = |id: RecordId| {
            scenario
                .list_same_key(id)
                .any(|other| (id..produced_count).contains(&other) && !verifier.is_open_fault(other))
        };
        let ids = (0..produced_count).filter(|id| verifier.is_open_fault(*id) && !is_superseded(*id) && draw_bool(0.8));
        let add_check = |id: RecordId| {
            (id, KeyCheck { end: broker.get_log(scenario.records[id].task).end, started_ms: get_time_ms() })
        };
        let selected: Vec<_> = ids.map(add_check).collect();
        (!selected.is_empty()).then_some(Self { selected })
    }

    /// Closes the faults and writes their records to the replay topic, atomically.
    pub fn send_records(self, scenario: &Scenario, broker: &mut Broker, verifier: &mut Verifier) {
        for (id, key_check) in self.selected {
            let (task, offset, arena) = (scenario.records[id].task, scenario.records[id].offset, Bump::new());
            let (key, value) = (scenario.records[id].key.map(|key| [key]), scenario.encode_value(id));
            let record = build_record(&key, &value);
            let input = Input { topic: INPUT_TOPICS[task.topic_index], partition: task.partition, offset, record };
            let attempt = verifier.reopen_record(id);
            let metadata = RetryMetadata { attempt, key_check: Some(key_check), ..RetryMetadata::default() };
            let target = scenario.config.get_redelivery_partition(task, scenario.config.get_replay_index());
            broker.append(target, metadata.wrap(&input, get_time_ms(), &arena));
            log_event!(Replayed, "record {id}, attempt {attempt}, {key_check:?}");
        }
    }
}
