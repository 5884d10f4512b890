//! The broker traits on Apache Kafka, through rdkafka.
//!
//! This crate must not know topologies, processors or actors.

mod advice;
mod callbacks;
mod cluster;
mod committer;
mod connection;
mod consumer;
mod drain;
mod epoch_history;
mod errors;
mod fetch_pacer;
mod fetch_sizer;
mod fetcher;
mod ffi;
mod identity;
mod instance_ids;
mod member;
mod oauth;
mod producer;
mod quota;
mod retry;
mod round_trip;
mod send_window;
mod settings;
mod static_membership;
mod topic_creation;
mod transaction;

pub use cluster::Kafka;
