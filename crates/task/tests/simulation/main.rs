//! Deterministic simulation of partition tasks.
//!
//! Two model workers drive the real `TaskManager`, `Executor` and `OutcomeWriter` against an in-memory transactional
//! log and a model service, on a virtual clock. The seed determines the scenario, the schedule and every failure.
//!
//! [`support::seeds`] says how to choose the seeds.

mod broker;
mod events;
mod fetcher;
mod group;
mod injection;
mod replay;
mod scenario;
mod service;
mod simulation;
mod stage;
#[path = "../simulation_support/mod.rs"]
mod support;
mod verifier;
mod violation;
mod worker;

use injection::PlantedBug;
use support::seeds::SeedRunner;
use violation::Invariant;

const RUNNER: SeedRunner<PlantedBug, Invariant> = SeedRunner(simulation::run_seed);

#[test]
fn invariants_hold_for_every_seed() {
    RUNNER.assert_all_seeds_pass(events::EVENT_NAMES);
}

#[test]
fn a_seed_determines_its_history() {
    RUNNER.assert_deterministic();
}

#[test]
fn committing_past_unreceived_records_is_caught() {
    RUNNER.assert_bug_is_caught(PlantedBug::AdvancePastUnreceivedRecords, Invariant::NoLoss);
}

#[test]
fn keeping_staged_outputs_after_an_abort_is_caught() {
    RUNNER.assert_bug_is_caught(PlantedBug::KeepStagedOutputsOnAbort, Invariant::NoDuplicate);
}

#[test]
fn an_unfenced_zombie_is_caught() {
    RUNNER.assert_bug_is_caught(PlantedBug::CommitWithoutGeneration, Invariant::NoDuplicate);
}

#[test]
fn concurrent_calls_for_one_key_are_caught() {
    RUNNER.assert_bug_is_caught(PlantedBug::IgnoreKeyOrder, Invariant::CallOrder);
}

#[test]
fn a_replay_without_its_key_scan_is_caught() {
    RUNNER.assert_bug_is_caught(PlantedBug::SkipKeyScan, Invariant::ReplayOrder);
}

#[test]
fn a_task_that_forgets_its_waiting_keys_is_caught() {
    RUNNER.assert_bug_is_caught(PlantedBug::SkipRetryScan, Invariant::RetryOrder);
}

#[test]
fn a_stall_behind_a_poison_record_is_caught() {
    RUNNER.assert_bug_is_caught(PlantedBug::NeverFetchOverBudget, Invariant::Liveness);
}
