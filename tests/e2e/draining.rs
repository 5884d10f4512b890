//! `--drain` ends when all input has settled in every stage, and no sooner.

use serde_json::{Value, json};

use crate::harness::*;

const CHAIN: &str = "
streams:
  T.in: {partitions: 2}
stages:
  first: {from: T.in, processors: [{mutation: root.a = 1}], to: T.a}
  second: {from: T.a, processors: [{mutation: root.b = 1}], to: T.b}
  double: {from: T.b, processors: [{mutation: root.twice = this.n * 2}], to: T.out}
";

fn a_chain_drains_completely_100_times_in_100(log: Log) {
    let twenty_runs = || {
        let job = Job::new(log, &format!("{CHAIN}{COLLECT}"));
        for run in 0..20 {
            job.write("in.jsonl", [good(2 * run), good(2 * run + 1), bad(run)].join("\n"));
            let summary = Summary::of(&job.try_drain(&["--input", "T.in=in.jsonl"]).expect(0));
            assert_eq!([summary.counts("double"), summary.counts("errors")], [[2, 0, 1], [1, 0, 0]], "run {run}");
        }
        assert_eq!(numbers(&job.read("out"), "id"), (0..40).collect::<Vec<_>>());
        assert_eq!(numbers(&job.read("errors"), "id"), (0..20).collect::<Vec<_>>());
    };
    std::thread::scope(|scope| (0..5).for_each(|_| _ = scope.spawn(twenty_runs)));
}

/// What the mapping of `topology/flights.yaml` must give, or `None` for a flight that it must fault.
fn enriched(mut flight: Value) -> Option<Value> {
    let (air_time, delay) = (flight["air_time"].as_f64()?, flight["arr_delay"].as_i64()?);
    flight["route"] = json!(format!("{}-{}", flight["origin"].as_str()?, flight["dest"].as_str()?));
    flight["speed_mph"] = json!((flight["distance"].as_f64()? * 60.0 / air_time).round() as i64);
    flight["late"] = json!(delay > 15);
    flight["carrier"] = json!(flight["carrier"].as_str()?.to_lowercase());
    flight.as_object_mut()?.shift_remove("time_hour");
    Some(flight)
}

fn the_flights_sample_is_enriched_once(log: Log) {
    let file = |name| std::fs::read_to_string(root().join("topology").join(name)).unwrap();
    let job = Job::new(log, &file("flights.yaml").replace("name: flights\n", "").replace("flights.", "T."));
    let sample = file("flights.jsonl");
    job.write("flights.jsonl", &sample);
    let run = || Summary::of(&job.try_drain(&["--input", "T.raw=flights.jsonl"]).expect(0));

    let first = run();
    assert_eq!([first.counts("enrich"), first.counts("errors")], [[2920, 0, 87], [87, 0, 0]]);
    let cause = &first.stage("enrich")["causes"][0];
    assert_eq!((&cause["count"], &cause["kind"]), (&json!(87), &json!("mapping")));
    let second = run();
    assert_eq!([second.counts("enrich"), second.counts("errors")], [[0; 3]; 2]);
    assert_has(&second.0["notes"].to_string(), &[if log == Log::Embedded { "--fresh" } else { "already" }]);

    let sorted = |mut lines: Vec<String>| {
        lines.sort_unstable();
        lines
    };
    let (mut outputs, mut failed) = (Vec::new(), Vec::new());
    for line in sample.lines() {
        match enriched(serde_json::from_str(line).unwrap()) {
            Some(flight) => outputs.push(flight.to_string()),
            None => failed.push(line.to_owned()),
        }
    }
    assert!(sorted(job.read("enriched").iter().map(|record| record.text().into()).collect()) == sorted(outputs));
    let original = |row: &Record| {
        let (fields, columns) = row.text().split_once(r#","errMsg":"#).unwrap();
        assert_has(columns, &["air_time", r#""errCode":-2,"errStage":"enrich"}"#]);
        format!("{fields}}}")
    };
    assert_eq!(sorted(job.read("errors").iter().map(original).collect()), sorted(failed));
}

#[test]
fn fresh_empties_the_embedded_log() {
    let job = Job::new(Log::Embedded, DOUBLE);
    job.write("in.jsonl", good(1));
    for _ in 0..2 {
        let run = job.try_drain(&["--input", "T.in=in.jsonl", "--fresh"]).expect(0);
        assert_eq!(Summary::of(&run).counts("double"), [1, 0, 0]);
    }
    job.read_exactly::<1>("out");
}

#[test]
fn fresh_is_refused_on_kafka() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.send("in", [good(1)]);
    assert_has(&job.try_drain(&["--fresh"]).expect(2).stderr, &["--fresh"]);
    job.read_exactly::<1>("in");
}

on_both_logs!(a_chain_drains_completely_100_times_in_100, the_flights_sample_is_enriched_once);
