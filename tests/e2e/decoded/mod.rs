//! Each command sees decoded values, on streams that have a format.

mod checking;
mod collecting;
mod files;
mod testing;
mod triage;

use serde_json::{Value, json};

use crate::harness::registry::Registry;
use crate::harness::*;

const ORDER_SCHEMA: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "long"},
    {"name": "zip", "type": "string"},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 2}},
    {"name": "note", "type": ["null", "string"], "default": null}]}"#;

const KEY_SCHEMA: &str = r#"{"type": "record", "name": "OrderKey", "fields": [{"name": "id", "type": "long"}]}"#;

const ORDER_PROTO: &str = r#"syntax = "proto3"; message Order { int64 id = 1; string zip = 2; bytes digest = 3; }"#;

/// A port on which nothing listens.
const UNREACHABLE_REGISTRY: &str = "http://127.0.0.1:1";

/// A job with `order.avsc`, `key.avsc` and `order.proto`. On Kafka its registry is the shared one, by `REGISTRY_URL`.
fn create_job(log: Log, topology: &str) -> Job {
    let mut job = Job::new(log, "");
    rewrite_topology(&job, topology);
    if log == Log::Kafka {
        job.environment.push(("REGISTRY_URL", Registry::get_shared().url.clone()));
    }
    for (file, text) in [("order.avsc", ORDER_SCHEMA), ("key.avsc", KEY_SCHEMA), ("order.proto", ORDER_PROTO)] {
        job.write(file, text);
    }
    job
}

fn rewrite_topology(job: &Job, topology: &str) {
    job.rewrite(&format!("schema_registry: {{url: '${{REGISTRY_URL}}'}}\n{topology}"));
}

/// The JSON of an order, as it is decoded.
fn format_order(id: u64, price: &str) -> String {
    format!(r#"{{"id":{id},"zip":"02134","price":{price},"note":null}}"#)
}

#[track_caller]
fn run_command(job: &Job, verb: &str, arguments: &[&str], input: &str, expected_status: i32) -> Ended {
    job.spawn(verb, arguments, input).wait().expect(expected_status)
}

/// What `read` prints, sorted.
#[track_caller]
fn read_lines(job: &Job, arguments: &[&str]) -> Vec<String> {
    let mut lines: Vec<_> = run_command(job, "read", arguments, "", 0).stdout.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

/// The exact records of a stream.
#[track_caller]
fn read_raw(job: &Job, stream: &str) -> Vec<Record> {
    read_lines(job, &[stream, "--json", "--raw"]).iter().map(|line| Record::from_listing(line)).collect()
}
