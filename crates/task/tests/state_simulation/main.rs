//! Deterministic simulation of stages with keyed steps.
//!
//! Model workers drive the real `TaskManager`, `Executor` and `OutcomeWriter` against an in-memory transactional log, on
//! a virtual clock. The seed determines the topology, the input, the schedule and every failure. What has been committed
//! in the end is compared with a batch model that shares no code with the product.
//!
//! [`support::seeds`] says how to choose the seeds.

mod broker;
mod events;
mod model;
mod scenario;
mod simulation;
mod stage;
#[path = "../simulation_support/mod.rs"]
mod support;
mod verifier;
mod worker;

use broker::PlantedBug;
use support::seeds::SeedRunner;
use verifier::Invariant;

const RUNNER: SeedRunner<PlantedBug, Invariant> = SeedRunner(simulation::run_seed);

#[test]
fn results_equal_the_model_for_every_seed() {
    RUNNER.assert_all_seeds_pass(events::EVENT_NAMES);
}

#[test]
fn a_seed_determines_its_history() {
    RUNNER.assert_deterministic();
}

#[test]
fn a_lost_watermark_is_caught() {
    RUNNER.assert_bug_is_caught(PlantedBug::DiscardEventTime, Invariant::Faults);
}

#[test]
fn a_missing_restore_is_caught_in_each_kind_of_step() {
    for invariant in [Invariant::Dedupe, Invariant::StoredValues, Invariant::WindowRows, Invariant::JoinRows] {
        RUNNER.assert_bug_is_caught(PlantedBug::SkipRestore, invariant);
    }
}

#[test]
fn a_lookup_ahead_of_its_table_is_caught() {
    RUNNER.assert_bug_is_caught(PlantedBug::ReportTableAsIdle, Invariant::LookupRows);
}

#[test]
fn an_unfenced_zombie_is_caught() {
    RUNNER.assert_bug_is_caught(PlantedBug::CommitWithoutGeneration, Invariant::SettledOnce);
}

#[test]
fn a_window_that_closes_early_is_caught() {
    RUNNER.assert_bug_is_caught(PlantedBug::CloseWindowsEarly, Invariant::Corrections);
}

#[test]
fn state_that_is_never_deleted_is_caught() {
    RUNNER.assert_bug_is_caught(PlantedBug::DiscardChangelogTombstones, Invariant::BoundedState);
}
