//! Keyed steps, event time and tables, from outside.

mod changes;
mod complaints;
mod corrections;
mod failed_rows;
mod formats;
mod projections;
mod refusals;
mod steps;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::*;

/// Counts and sums the records of each `k` in windows of 10 s.
const WINDOW: &str = "{aggregate: {by: {k: this.k}, window: {tumbling: 10s}, values: {n: count, sum: {sum: this.v}}}}";

/// One stage, `s`, from `in` to `out`. `stream` adds to the keys of `in`, whose time is the field `t`.
fn format_topology(stream: &str, steps: &str, stage: &str) -> String {
    format!(
        "streams:\n  T.in: {{time: this.t, max_delay: 1s, {stream}}}\n  T.other: {{partitions: 1, time: this.t, max_delay: 1s}}\n\
         stages:\n  s: {{from: T.in, to: T.out, processors: [{steps}], {stage}}}\n"
    )
}

/// A record at `seconds` past 1970.
fn format_event(key: &str, seconds: i64, value: impl Into<Value>) -> String {
    json!({"k": key, "t": seconds * 1000, "v": value.into()}).to_string()
}

/// Sends records whose key is their field `k`.
fn send_keyed(job: &Job, stream: &str, lines: impl IntoIterator<Item = String>) {
    let input: String = lines.into_iter().map(|line| line + "\n").collect();
    job.spawn("send", &[&format!("T.{stream}"), "--key", "k"], input).wait().expect(0);
}

fn close_windows(job: &Job) -> Summary {
    Summary::of(&job.try_drain(&["--close-windows"]).expect(0))
}

fn find_correction_number(record: &Record) -> Option<u32> {
    let (_, value) = record.headers.iter().find(|(name, _)| name == "catchment-correction")?;
    Some(str::from_utf8(value.as_deref().unwrap()).unwrap().parse().unwrap())
}

/// Each row of [`WINDOW`] as `KEY@START n=N sum=SUM`, with `#NUMBER` if it is a correction, sorted.
fn list_rows(job: &Job) -> Vec<String> {
    let describe = |record: &Record| {
        let (row, correction) = (record.json(), find_correction_number(record).map(|number| format!(" #{number}")));
        let start = row["window_start"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
        format!(
            "{}@{start} n={} sum={}{}",
            row["k"].as_str().unwrap(),
            row["n"],
            row["sum"],
            correction.unwrap_or_default()
        )
    };
    let mut rows: Vec<_> = job.read("out").iter().map(describe).collect();
    rows.sort();
    rows
}

/// The last value of each key of `out`, as a compacted topic would keep it.
fn read_last_rows(job: &Job) -> BTreeMap<Vec<u8>, String> {
    let mut rows = BTreeMap::new();
    for record in job.read("out") {
        match record.value {
            Some(_) => rows.insert(record.key.clone().unwrap(), record.text().to_owned()),
            None => rows.remove(&record.key.unwrap()),
        };
    }
    rows
}

fn list_fault_kinds(job: &Job) -> Vec<String> {
    job.read("!s").iter().map(|record| record.fault().envelope.kind.to_string()).collect()
}

fn list_sorted_values(job: &Job, stream: &str) -> Vec<String> {
    let mut values: Vec<_> = job.read(stream).iter().map(|record| record.text().to_owned()).collect();
    values.sort();
    values
}
