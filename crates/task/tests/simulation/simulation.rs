//! The seeded scheduler: it advances the clock, injects failures, and interleaves the workers with the broker.

use std::rc::Rc;
use std::sync::Arc;

use catchment_plan::Stage;
use catchment_record::FetchedRecord;
use catchment_task::CircuitBreaker;

use crate::broker::Broker;
use crate::events::{self, History, advance_clock, get_time_ms, log_event, print_trace};
use crate::group::WORKER_COUNT;
use crate::injection::{FailureRates, PlantedBug, draw_bool};
use crate::replay::ReplayCommand;
use crate::scenario::{Scenario, build_record};
use crate::service;
use crate::stage::compile_stage;
use crate::verifier::Verifier;
use crate::violation::Violation;
use crate::worker::{Cluster, Worker};

/// Longer than a task keeps an idle key index.
const CLOCK_JUMP_MS: i64 = 61_000;
/// After this long without progress, the operator considers `resume --skip`.
const SKIP_DELAY_MS: i64 = 8000;
const LIVENESS_TIMEOUT_MS: i64 = 180_000;
/// The longest tick once failures have stopped. Ticks grow to this while nothing settles.
const MAX_IDLE_TICK_MS: i64 = 1500;
const TICKS_AFTER_RESTART: usize = 6;

struct WorkerSlot {
    /// `None` between a crash and the restart.
    worker: Option<Worker>,
    breaker: Arc<CircuitBreaker>,
    /// It is frozen, or not restarted, before this time.
    resume_ms: i64,
}

struct Simulation {
    scenario: Rc<Scenario>,
    stage: Stage,
    cluster: Cluster,
    slots: [WorkerSlot; WORKER_COUNT],
    verifier: Verifier,
    produced_count: usize,
    replay: Option<ReplayCommand>,
}

pub fn run_seed(seed: u64, planted_bug: Option<PlantedBug>, is_traced: bool) -> Result<History, Violation> {
    fastrand::seed(seed);
    events::start_history(0, is_traced);
    let mut simulation = Simulation::new(Scenario::generate(), planted_bug);
    simulation.run_with_failures()?;
    simulation.run_until_settled()?;
    simulation.restart_workers()?;
    Ok(events::take_history())
}

impl Simulation {
    fn new(scenario: Scenario, planted_bug: Option<PlantedBug>) -> Self {
        let scenario = Rc::new(scenario);
        let config = &scenario.config;
        print_trace(format_args!("{config:?}"));
        service::start_service(&scenario);
        let shared_breaker = config.is_breaker_shared.then(Arc::default);
        let create_slot =
            |_| WorkerSlot { worker: None, breaker: shared_breaker.clone().unwrap_or_default(), resume_ms: 0 };
        let (broker, failure_rates) = (Broker::new(&config.list_tasks()), config.failure_rates);
        Self {
            stage: compile_stage(config, config.is_key_ordered && planted_bug != Some(PlantedBug::IgnoreKeyOrder)),
            cluster: Cluster { broker, failure_rates, planted_bug, skipped: Vec::new(), last_epoch: 0 },
            slots: std::array::from_fn(create_slot),
            verifier: Verifier::new(&scenario),
            produced_count: 0,
            replay: None,
            scenario,
        }
    }

    /// A clock jump does not count towards `failures_end_ms`, so that it does not end this phase.
    fn run_with_failures(&mut self) -> Result<(), Violation> {
        let (max_tick_ms, mut elapsed_ms) = (self.scenario.config.max_tick_ms, 0);
        while elapsed_ms < self.scenario.config.failures_end_ms {
            let tick_ms = fastrand::i64(0..=max_tick_ms);
            elapsed_ms += tick_ms;
            advance_clock(tick_ms);
            self.produce_records(elapsed_ms);
            self.inject_failures();
            self.advance_replay();
            self.run_tick()?;
        }
        Ok(())
    }

    fn run_until_settled(&mut self) -> Result<(), Violation> {
        let start_ms = get_time_ms();
        self.cluster.failure_rates = FailureRates::default();
        while self.verifier.list_pending().next().is_some() {
            let idle_ms = get_time_ms() - self.verifier.last_progress_ms.max(start_ms);
            advance_clock(fastrand::i64(0..=self.scenario.config.max_tick_ms.max(idle_ms / 2).min(MAX_IDLE_TICK_MS)));
            if idle_ms > SKIP_DELAY_MS {
                self.skip_held_records();
            }
            self.run_tick()?;
            self.verifier.check_progress(start_ms, LIVENESS_TIMEOUT_MS)?;
        }
        Ok(())
    }

    /// A redelivered record whose position was not committed with its outcome would now settle again.
    fn restart_workers(&mut self) -> Result<(), Violation> {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            slot.worker = None;
            self.cluster.broker.group.leave(index);
        }
        (0..TICKS_AFTER_RESTART).try_for_each(|_| {
            advance_clock(MAX_IDLE_TICK_MS);
            self.run_tick()
        })
    }

    fn produce_records(&mut self, elapsed_ms: i64) {
        while let Some(record) =
            self.scenario.records.get(self.produced_count).filter(|it| it.produced_ms <= elapsed_ms)
        {
            let (key, value) = (record.key.map(|key| [key]), self.scenario.encode_value(self.produced_count));
            let fetched =
                FetchedRecord { source: record.task, offset: record.offset, record: build_record(&key, &value) };
            self.cluster.broker.get_log(record.task).append(&fetched);
            log_event!(Produced, "record {}, {record:?}", self.produced_count);
            self.produced_count += 1;
        }
    }

    fn inject_failures(&mut self) {
        let (rates, group) = (self.cluster.failure_rates, &mut self.cluster.broker.group);
        if draw_bool(rates.rebalance) {
            group.rebalance();
        }
        if draw_bool(rates.freeze) {
            let index = fastrand::usize(..WORKER_COUNT);
            self.slots[index].resume_ms = get_time_ms() + self.scenario.config.max_tick_ms * fastrand::i64(1..12);
            log_event!(Frozen, "worker {index}, until {} ms", self.slots[index].resume_ms);
            if draw_bool(0.8) {
                group.evict(index);
            }
        }
        if draw_bool(rates.clock_jump) {
            advance_clock(CLOCK_JUMP_MS);
            log_event!(ClockJumped, "by {CLOCK_JUMP_MS} ms");
        }
    }

    /// One `replay` command runs at a time.
    fn advance_replay(&mut self) {
        let (scenario, broker) = (&self.scenario, &mut self.cluster.broker);
        if self.replay.is_none() && draw_bool(0.2) {
            self.replay = ReplayCommand::select_faults(scenario, self.produced_count, broker, &self.verifier);
        }
        if let Some(command) = self.replay.take_if(|_| draw_bool(0.1)) {
            command.send_records(scenario, broker, &mut self.verifier);
        }
    }

    /// Skips the records that the workers name, where nothing could have told them from an outage.
    fn skip_held_records(&mut self) {
        for worker in self.slots.iter().filter_map(|slot| slot.worker.as_ref()) {
            for position in worker.outages.iter().map(|outage| outage.position) {
                if let Some(id) = self.scenario.find_record(position.0, position.1)
                    && !self.cluster.skipped.contains(&position)
                    && self.verifier.is_indistinguishable_from_outage(id, &worker.epochs)
                {
                    log_event!(Skipped, "record {id}");
                    self.cluster.skipped.push(position);
                    self.verifier.last_progress_ms = get_time_ms();
                }
            }
        }
    }

    fn run_tick(&mut self) -> Result<(), Violation> {
        service::deliver_responses();
        for _ in 0..2 * WORKER_COUNT {
            let index = fastrand::usize(..WORKER_COUNT);
            let is_zombie = self.cluster.broker.group.is_zombie(index);
            self.run_worker(index);
            service::take_new_calls().into_iter().try_for_each(|call| self.verifier.check_call(call, is_zombie))?;
            let Cluster { broker, failure_rates, .. } = &mut self.cluster;
            if draw_bool(0.6)
                && let Some(transaction) = broker.finish_commit(fastrand::usize(..WORKER_COUNT), failure_rates)
            {
                self.verifier.check_commit(&transaction, broker)?;
            }
        }
        Ok(())
    }

    fn run_worker(&mut self, index: usize) {
        let (slot, config) = (&mut self.slots[index], &self.scenario.config);
        // A new producer waits until the transaction of its predecessor has ended.
        if get_time_ms() < slot.resume_ms || (slot.worker.is_none() && self.cluster.broker.is_committing(index)) {
            return;
        }
        let worker = slot.worker.get_or_insert_with(|| {
            self.cluster.broker.group.join(index);
            Worker::new(index, &self.scenario, &self.stage, &slot.breaker)
        });
        if worker.run_iteration(&mut self.cluster).is_break() {
            log_event!(Crashed, "worker {index}");
            (slot.worker, slot.resume_ms) = (None, get_time_ms() + config.max_tick_ms * fastrand::i64(0..6));
            if !config.is_breaker_shared {
                slot.breaker = Arc::default();
            }
            self.cluster.broker.group.leave(index);
        }
    }
}
