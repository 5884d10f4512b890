//! Catchment with injected faults, to show that the verifiers detect them and that supervisors recover from them.
//!
//! `INJECTED_FAULTS` lists them, separated by commas:
//!
//! | Fault | Effect |
//! |---|---|
//! | `commit-early` | Commits offsets in a transaction of their own, before the outputs. |
//! | `skip-rewind` | Ignores each seek to an offset that has already been fetched. |
//! | `slow-commit` | Sleeps before each commit that has outputs. |
//! | `panic-once` | Panics in the first worker that sends its third record. |
//! | `panic-always` | Panics in every worker that sends a record. |
//! | `panic-supervisor` | Stops a stage once, and panics in the supervisor as it records that. |
//! | `panic-root` | With `panic-supervisor`, panics in the root actor as it restarts that supervisor. |
//! | `panic-follower` | Panics once in the thread that follows the control topic. |
//! | `panic-maintenance` | Panics once in a supervisor's periodic maintenance. |
//! | `abort-once` | Aborts the first transaction of a stage that has a source. |
//! | `unconfirmed-once` | Commits that transaction, and reports that the broker is unavailable. |
//!
//! No topic can be described while a file named `outage` exists. The processor `panic_at` panics at a given text.

mod broker;
mod faults;
mod fetcher;
mod processor;
mod producer;

use std::sync::Arc;

fn main() -> std::process::ExitCode {
    catchment::fault_injection::BROKER_DECORATOR.get_or_init(|| |inner| Arc::new(broker::FaultyBroker { inner }));
    catchment::main(&catchment::processors::Registry::default().with::<processor::PanicAt>("panic_at"))
}
