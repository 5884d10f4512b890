//! Runs one seed: first with failures, then without them until all has settled, and then until all state has expired.

use bumpalo::Bump;
use catchment_envelope::{Fault, Original};
use catchment_plan::{Stage, TablePlan};
use catchment_processors::Arena;
use catchment_record::{Input, Offset, Partition, Record, TopicPartition};
use catchment_task::{Drain, RetryMetadata};
use serde_json::json;

use crate::broker::{Broker, Member, PlantedBug, is_progress_key};
use crate::events::{History, START_TIME_MS, advance_clock, get_time_ms, log_event, print_trace};
use crate::events::{start_history, take_history};
use crate::scenario::{Scenario, Step, Window, choose_one, draw_bool};
use crate::stage::{IDLE_MS, compile_stage};
use crate::verifier::{Invariant, OpenFault, Verdict, Verifier, Violation, ensure};
use crate::worker::Worker;

/// Longer than the intervals at which frontiers and corrections are written.
const ROUND_MS: i64 = 1100;
/// Enough for a frontier to pass through every repartition topic.
const QUIET_ROUND_COUNT: usize = 5;
const MAX_ROUND_COUNT: usize = 300;
/// Longer than `corrections`, and than the time for which a fault retains a key or a row's marker.
const EXPIRY_DELAY_MS: i64 = 36 * 86_400_000;

struct Simulation<'s> {
    scenario: &'s Scenario,
    stage: Stage,
    table: Option<TablePlan>,
    broker: Broker,
    workers: Vec<Worker>,
    verifier: Verifier<'s>,
    produced_count: usize,
    table_record_count: usize,
}

pub fn run_seed(seed: u64, planted_bug: Option<PlantedBug>, is_traced: bool) -> Result<History, Violation> {
    fastrand::seed(seed);
    start_history(START_TIME_MS, is_traced);
    let scenario = &Scenario::generate();
    print_trace(format_args!("{:?}", scenario.config));
    let (stage, table) = compile_stage(&scenario.config);
    let broker = Broker::new(&scenario.config, &stage, planted_bug);
    let workers = (0..scenario.config.worker_count).map(|index| Worker::new(index, &stage, &broker)).collect();
    let verifier = Verifier::new(scenario);
    let mut simulation =
        Simulation { scenario, stage, table, broker, workers, verifier, produced_count: 0, table_record_count: 0 };
    simulation.run_with_failures()?;
    simulation.close_windows()?;
    simulation.verifier.check_results(simulation.produced_count, simulation.broker.success_count)?;
    simulation.expire_state()?;
    simulation.verifier.check_results(simulation.produced_count, simulation.broker.success_count)?;
    Ok(take_history())
}

impl Simulation<'_> {
    fn produce_records(&mut self, end_index: usize) {
        for input in &self.scenario.records[self.produced_count..end_index.max(self.produced_count)] {
            print_trace(format_args!("produced {input:?}"));
            let (key, value) = (input.key.map(|key| key.to_string()), input.encode_value());
            let key = key.as_ref().map(String::as_bytes);
            let topic_index = self.broker.find_topic(if input.is_right { "payments" } else { "orders" });
            let record = Record { key, value: Some(&value), headers: &[], timestamp: START_TIME_MS };
            self.broker.append_record(TopicPartition::new(topic_index, Partition(input.partition as i32)), &record);
            self.produced_count += 1;
        }
    }

    /// Does what the table's follower does. The table is idle once it has all of its records.
    fn follow_table(&mut self, record_count: usize) {
        let (Some(table), records) = (&self.table, &self.scenario.table_records) else { return };
        let end_index = records.len().min(self.table_record_count.saturating_add(record_count));
        let start_index = std::mem::replace(&mut self.table_record_count, end_index);
        for (index, row) in records[..end_index].iter().enumerate().skip(start_index) {
            let key = row.key.to_string();
            let value = json!({ "index": index, "time": row.time_ms }).to_string();
            let (key, value) = (Some(key.as_bytes()), Some(value.as_bytes()));
            let record = Record { key, value, headers: &[], timestamp: START_TIME_MS };
            let input = Input { topic: "changes", partition: Partition(0), offset: Offset(index as i64), record };
            table.apply_record(&input, &Arena::new()).map_err(|failure| failure.what.to_owned()).unwrap();
        }
        let highest_ms = records[..end_index].iter().map(|record| record.time_ms).max();
        let watermark_ms = highest_ms.map_or(i64::MIN, |time_ms| time_ms - self.scenario.config.max_delay_ms);
        let is_idle = end_index == records.len() || self.broker.has_bug(PlantedBug::ReportTableAsIdle);
        table.rows.set_watermark(if is_idle { i64::MAX } else { watermark_ms });
    }

    /// Does what `replay --mapping` does, with a mapping that fixes every defect.
    fn replay_fault(&mut self, fault: &OpenFault) {
        let arena = Bump::new();
        let stored = fault.record.view(&arena);
        let Fault { envelope, original: Original::Bytes(bytes) } = Fault::parse(stored.value.unwrap()).unwrap() else {
            panic!("a fault must have the record's bytes")
        };
        let fix_defect = |text: String, flag| text.replace(&format!("\"{flag}\":1"), &format!("\"{flag}\":0"));
        let value =
            ["before", "after", "oversized", "untimed"].into_iter().fold(String::from_utf8(bytes).unwrap(), fix_defect);
        log_event!(Replayed, "{value}");
        let (source, partition) = (&envelope.source, Partition(envelope.source.partition));
        let record = Record { value: Some(value.as_bytes()), timestamp: source.timestamp, ..stored };
        let input = Input { topic: &source.topic, partition, offset: Offset(source.offset), record };
        let metadata = RetryMetadata { attempt: envelope.attempt + 1, ..RetryMetadata::default() };
        let target = self.broker.replay_topic.get_partition(partition);
        let target = TopicPartition::new(self.broker.input_topics.len(), target);
        self.broker.append_record(target, &metadata.wrap(&input, get_time_ms(), &arena));
    }

    /// Returns whether it has replayed any.
    fn replay_faults(&mut self, probability: f32) -> bool {
        let faults = self.verifier.take_replayable_faults(probability);
        faults.iter().for_each(|fault| self.replay_fault(fault));
        !faults.is_empty()
    }

    fn set_drain(&mut self, closes_windows: bool) {
        let drain = closes_windows.then_some(Drain { closes_windows });
        self.workers.iter_mut().for_each(|worker| worker.set_drain(drain));
    }

    fn inject_failure(&mut self, index: usize) {
        match fastrand::u8(..4) {
            0 => {
                log_event!(Crashed, "worker {index}");
                self.broker.evict_member(index);
                self.broker.members[index] = Member::default();
                self.workers[index] = Worker::new(index, &self.stage, &self.broker);
            }
            1 => {
                log_event!(Evicted, "worker {index}");
                self.broker.evict_member(index);
                self.broker.rebalance();
            }
            _ => self.broker.rebalance(),
        }
    }

    fn run_with_failures(&mut self) -> Verdict {
        let (config, regular_count) = (&self.scenario.config, self.scenario.regular_count);
        let is_temporal = matches!(config.step, Some(Step::Lookup { is_temporal: true, .. }));
        self.follow_table(if is_temporal { 0 } else { usize::MAX });
        // The input is anything from live traffic to a backlog. Where no partition becomes idle, the final records
        // may follow at once, so that the last windows close while failures are injected.
        let burst_size = choose_one(&[1, 2, 4, 100]);
        let end_index = if config.has_idleness || draw_bool(0.5) { regular_count } else { self.scenario.closing_count };
        for _ in 0..(regular_count / burst_size * 2 + 16) * config.worker_count.min(2) {
            if draw_bool(0.5) {
                self.produce_records(end_index.min(self.produced_count + burst_size));
                self.follow_table(fastrand::usize(..3));
            }
            advance_clock(choose_one(&[0, 10, 60, 300]));
            if draw_bool(0.06) {
                log_event!(Paused, "the input pauses");
                advance_clock(IDLE_MS + choose_one(&[0, 4000, 15_000]));
            }
            let index = fastrand::usize(..config.worker_count);
            if draw_bool(config.failure_rate * 2.0) {
                self.inject_failure(index);
            }
            if self.broker.has_bug(PlantedBug::CloseWindowsEarly) {
                self.set_drain(draw_bool(0.2));
            }
            self.workers[index].failure_rate = Some(config.failure_rate);
            self.workers[index].run_iteration(&mut self.broker);
            if draw_bool(0.7) {
                self.broker.resolve_commit(index, !draw_bool(config.failure_rate));
            }
            self.verifier.add_results(std::mem::take(&mut self.broker.results))?;
            if draw_bool(0.1) {
                self.replay_faults(0.6);
            }
        }
        self.set_drain(false);
        self.produce_records(end_index);
        self.follow_table(usize::MAX);
        Ok(())
    }

    /// Runs without failures until nothing changes, and no fault is left to replay.
    fn run_until_settled(&mut self) -> Verdict {
        let mut quiet_count = 0;
        for _ in 0..MAX_ROUND_COUNT {
            let change_count = self.broker.change_count;
            for (index, worker) in self.workers.iter_mut().enumerate() {
                worker.failure_rate = None;
                worker.run_iteration(&mut self.broker);
                self.broker.resolve_commit(index, true);
            }
            self.verifier.add_results(std::mem::take(&mut self.broker.results))?;
            advance_clock(ROUND_MS);
            let is_quiet =
                self.broker.change_count == change_count && !self.workers.iter().any(Worker::has_buffered_records);
            quiet_count = if is_quiet && !self.replay_faults(1.0) { quiet_count + 1 } else { 0 };
            if quiet_count == QUIET_ROUND_COUNT {
                return Ok(());
            }
        }
        Err(Violation { invariant: Invariant::Liveness, message: format!("not settled in {MAX_ROUND_COUNT} rounds") })
    }

    /// Closes the last windows by idleness, by a drain or by the watermark.
    fn close_windows(&mut self) -> Verdict {
        if self.scenario.config.has_idleness {
            // Each task on the way sends an idle frontier only every 30 s.
            let is_chain = self.scenario.config.step.is_some() && self.scenario.config.aggregate.is_some();
            for _ in 0..if is_chain { 3 } else { 1 } {
                self.run_until_settled()?;
                advance_clock(600_000);
            }
        } else if draw_bool(0.3) {
            self.run_until_settled()?;
            log_event!(Drained, "windows close");
            self.set_drain(true);
        } else {
            self.produce_records(self.scenario.closing_count);
        }
        self.run_until_settled()?;
        let open_count: u64 = self.workers.iter().map(Worker::count_open_windows).sum();
        ensure!(open_count == 0, Liveness, "{open_count} windows are reported as open");
        self.set_drain(false);
        Ok(())
    }

    fn expire_state(&mut self) -> Verdict {
        let config = &self.scenario.config;
        if matches!(config.step, Some(Step::WithState { ttl_ms: None } | Step::Cache { ttl_ms: None }))
            || config.aggregate.is_some_and(|aggregate| aggregate.window == Window::Running { has_ttl: false })
        {
            return Ok(());
        }
        self.produce_records(self.scenario.records.len());
        self.run_until_settled()?;
        // The timers must survive a restore too.
        self.broker.rebalance();
        advance_clock(EXPIRY_DELAY_MS);
        self.run_until_settled()?;
        let mut keys = self.broker.changelogs.values().flat_map(|changelog| changelog.keys());
        let remaining = keys.find(|key| !is_progress_key(key));
        ensure!(remaining.is_none(), BoundedState, "a changelog still has the key {remaining:?}");
        Ok(())
    }
}
