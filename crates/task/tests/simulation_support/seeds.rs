//! Runs a simulation with many seeds.
//!
//! `CATCHMENT_SIMULATION_SEED=17` runs that seed alone and prints its events. `CATCHMENT_SIMULATION_SEED_COUNT=100000`
//! runs more seeds than the default.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::num::NonZero;
use std::panic::catch_unwind;

use super::history::History;

const SEED_VARIABLE: &str = "CATCHMENT_SIMULATION_SEED";
const SEED_COUNT_VARIABLE: &str = "CATCHMENT_SIMULATION_SEED_COUNT";
const DEFAULT_SEED_COUNT: u64 = 2000;
const MAX_REPORTED_FAILURES: usize = 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Violation<Invariant> {
    pub invariant: Invariant,
    pub message: String,
}

/// Returns a [`Violation`] of the named invariant unless the condition holds. The crate's root must have `Invariant`.
macro_rules! ensure {
    ($condition:expr, $invariant:ident, $($message:tt)*) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            let invariant = $crate::Invariant::$invariant;
            return Err($crate::support::seeds::Violation { invariant, message: format!($($message)*) });
        }
    };
}
pub(crate) use ensure;

fn read_variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a non-negative integer, but is {text:?}")))
}

/// Takes the seed, a bug to plant, and whether to print the events.
type RunSeed<Bug, Invariant> = fn(u64, Option<Bug>, bool) -> Result<History, Violation<Invariant>>;

pub struct SeedRunner<Bug, Invariant>(pub RunSeed<Bug, Invariant>);

impl<Bug: Copy + Debug, Invariant: Debug + PartialEq> SeedRunner<Bug, Invariant> {
    /// Returns the names of the events that occurred, or a message that names `seed`.
    fn check_seed(&self, seed: u64, is_traced: bool) -> Result<BTreeSet<&'static str>, String> {
        match catch_unwind(|| self.0(seed, None, is_traced)) {
            Ok(Ok(history)) => Ok(history.into_iter().map(|(_, name)| name).collect()),
            Ok(Err(Violation { invariant, message })) => {
                Err(format!("{SEED_VARIABLE}={seed}: {invariant:?} is violated: {message}"))
            }
            Err(_) => Err(format!("{SEED_VARIABLE}={seed}: panicked")),
        }
    }

    /// Asserts that no seed violates an invariant, and that each of `event_names` occurs in 1% of them.
    pub fn assert_all_seeds_pass(&self, event_names: &[&str]) {
        if let Some(seed) = read_variable(SEED_VARIABLE) {
            self.check_seed(seed, true).unwrap_or_else(|message| panic!("{message}"));
            return;
        }
        let seed_count = read_variable(SEED_COUNT_VARIABLE).unwrap_or(DEFAULT_SEED_COUNT);
        let thread_count = std::thread::available_parallelism().map_or(1, NonZero::get);
        let results: Vec<_> = std::thread::scope(|scope| {
            let check_share = |first| (first..seed_count).step_by(thread_count).map(|it| self.check_seed(it, false));
            let spawn_share = |first| scope.spawn(move || check_share(first).collect::<Vec<_>>());
            let threads: Vec<_> = (0..thread_count as u64).map(spawn_share).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        let failures: Vec<_> = results.iter().filter_map(|result| result.as_ref().err().cloned()).collect();
        let reported = failures[..failures.len().min(MAX_REPORTED_FAILURES)].join("\n");
        assert!(failures.is_empty(), "{} of {seed_count} seeds failed:\n{reported}", failures.len());
        // The invariants prove little about a path that the seeds have stopped reaching.
        for name in event_names {
            let count = results.iter().flatten().filter(|names| names.contains(name)).count() as u64;
            println!("{name} occurred in {count} of {seed_count} seeds");
            assert!(count >= seed_count / 100, "{name} occurred in fewer than 1% of the seeds");
        }
    }

    pub fn assert_deterministic(&self) {
        for seed in 0..20 {
            assert_eq!(self.0(seed, None, false), self.0(seed, None, false), "seed {seed}");
        }
    }

    /// Asserts that some seed violates `expected` with `bug`, and violates nothing without it.
    pub fn assert_bug_is_caught(&self, bug: Bug, expected: Invariant) {
        let is_caught = |seed: &u64| self.0(*seed, Some(bug), false).is_err_and(|it| it.invariant == expected);
        let seed = (0..DEFAULT_SEED_COUNT).find(is_caught);
        let seed = seed.unwrap_or_else(|| panic!("no seed violates {expected:?} with {bug:?}"));
        println!("seed {seed} catches {bug:?}");
        assert_eq!(self.0(seed, None, false).err(), None, "seed {seed} fails without {bug:?} too");
    }
}
