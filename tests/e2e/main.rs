//! Tests of the `catchment` binary from outside. Run them through `tests/run`, which starts their Kafka.

#[macro_use]
mod harness;

mod breaker;
mod bytes;
mod cluster;
mod commands;
mod computed;
mod console;
mod control_topic;
mod delivery;
mod draining;
mod extending;
mod generating;
mod index;
mod inputs;
mod limits;
mod links;
mod manual;
mod observing;
mod operating;
mod ordering;
mod pages;
mod placement;
mod planning;
mod policies;
mod recreation;
mod refusals;
mod relocation;
mod replay;
mod requests;
mod restarts;
mod secured;
mod seeking;
mod size;
mod slow_clients;
mod sql;
mod superseded;
mod testing;
mod topics;
mod triage;
mod truncation;
mod upgrade;
mod validation;
mod wiring;
