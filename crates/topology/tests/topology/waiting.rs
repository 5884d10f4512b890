//! The steps that wait, on a clock that only the test moves.

use std::time::Duration;

use catchment_processors::Arena;
use expect_test::expect;
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::harness::{check, input, load, refused, runtime, show, topology_of, value};

/// Runs each round's records together, and shows each outcome with the milliseconds at which it came.
fn timed(yaml: &str, rounds: &[&[&str]]) -> String {
    let topology = load(&topology_of(yaml));
    let (stage, arena) = (&topology.stages[0], &Arena::new());
    runtime().block_on(async {
        let (start, mut shown) = (Instant::now(), String::new());
        for round in rounds {
            let one = async |text: &&str| {
                let input = input("in", value(text));
                let outcome = show(stage, &stage.pipeline.process(&input, arena).await);
                format!("{:05} {outcome}", start.elapsed().as_millis())
            };
            shown.extend(join_all(round.iter().map(one)).await);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        shown
    })
}

fn with(resources: &str, steps: &str) -> String {
    format!("name: t\n{resources}\nstages: {{s: {{from: in, to: out, tombstones: drop, processors: {steps}}}}}")
}

#[test]
fn records_sleep_side_by_side() {
    expect![[r#"
        02000 out <- 2s
        00050 out <- 50ms
        00000 out <- -1s
        00000 fault limit -11 at stages.s.processors.0 (sleep): a sleep may last an hour at most
        00000 fault mapping -2 at stages.s.processors.0 (sleep): expected a length of time, such as 500ms, 5s or 1m30s
    "#]]
    .assert_eq(&timed("- sleep: {duration: '${! content() }'}", &[&["2s", "50ms", "-1s", "2h", "soon"]]));
    refused(
        "- sleep: {duration: 5}",
        expect![[r#"
        error: expected a length of time, such as 500ms, 5s or 1m30s
         --> t.yaml:8:27
          |
        8 |       - sleep: {duration: 5}
          |                           ^
    "#]],
    );
}

#[test]
fn each_attempt_starts_from_the_record_as_it_entered() {
    let steps = r#"
        - retry:
            processors:
              - mutation: root.n = this.n + 1
              - mutation: root.try = if counter() < 3 { throw("not yet") } else { "done" }
        - mutation: |
            root.waited = @backoff_duration >= 625000000 && @backoff_duration <= 1875000000
            meta backoff_duration = deleted()
    "#;
    check(
        steps,
        &[r#"{"n":0}"#],
        expect![[r#"
        out <- {"n":1,"try":"done","waited":true} [retry_count=2]
    "#]],
    );
}

#[test]
fn attempts_end_by_count_or_by_time() {
    let steps = |keys: &str, report: &str| {
        format!("- retry: {{{keys}, processors: [{{fail: {{message: no}}}}]}}\n- catch: [{{mapping: {report}}}]")
    };
    let counted = timed(&steps("max_retries: 3", "'root = [error(), @retry_count]'"), &[&["x"]]);
    assert!(counted.contains(r#"out <- ["no",3]"#), "{counted}");
    let shown = timed(&steps("backoff: {max_elapsed_time: 30s, max_interval: 1s}", "root = 1"), &[&["x"]]);
    let end: u64 = shown[..5].parse().unwrap();
    assert!((28_000..=30_100).contains(&end), "{shown}");
}

#[test]
fn a_failure_that_outlasts_the_attempts_is_the_fault() {
    let steps = "- retry: {max_retries: 2, processors: [{fail: {message: no, code: 4, transient: true}}]}";
    check(
        steps,
        &["x"],
        expect![[r#"
        fault rejected 4 at stages.s.processors.0.retry.processors.0 (fail, transient): no
    "#]],
    );
    expect![[r#"
        00000 fault rejected -4 at stages.s.processors.0.retry.processors.0 (fail, unrecoverable): no
    "#]]
    .assert_eq(&timed("- retry: {processors: [{fail: {message: no, unrecoverable: true}}]}", &[&["x"]]));
}

#[test]
fn a_rate_limit_is_shared_by_the_steps_that_name_it() {
    let limit = "rate_limit_resources: [{label: l, local: {count: 4, interval: 10s}}]";
    let steps = "[{rate_limit: {resource: l}}, {rate_limit: {resource: l}}]";
    let mut times: Vec<_> = timed(&with(limit, steps), &[&["x"; 5]]).lines().map(|it| it[..5].to_owned()).collect();
    times.sort();
    assert_eq!(times, ["00000", "00000", "10000", "10000", "20000"]);
}

const SLOW_COUNT: &str = "{sleep: {duration: 100ms}}, {mapping: \"root = counter()\\nmeta made = true\"}";

#[test]
fn a_key_is_worked_out_once_until_it_expires() {
    let steps = format!("[{{cached: {{cache: c, key: '${{! content() }}', processors: [{SLOW_COUNT}]}}}}]");
    let yaml = with("cache_resources: [{label: c, memory: {default_ttl: 1500ms}}]", &steps);
    expect![[r#"
        00100 out <- 1 [made=true]
        00100 out <- 1 [made=true]
        01100 out <- 1 [made=true]
        01200 out <- 2 [made=true]
        02300 out <- 3 [made=true]
    "#]]
    .assert_eq(&timed(&yaml, &[&["a", "a"], &["a", "b"], &["a"]]));
}

#[test]
fn a_full_cache_forgets_what_was_used_longest_ago() {
    let steps = "[{cached: {cache: c, key: '${! content() }', processors: [{mapping: root = counter()}]}}]";
    let yaml = with("cache_resources: [{label: c, memory: {max_bytes: 600}}]", steps);
    check(
        &yaml,
        &["a", "b", "a", "c", "a", "b"],
        expect![[r#"
        out <- 1
        out <- 2
        out <- 1
        out <- 3
        out <- 1
        out <- 4
    "#]],
    );
}

#[test]
fn a_cached_decimal_stays_exact() {
    let work = r#"{mapping: "root.price = \"0.10\".decimal()\nmeta rate = \"0.20\".decimal()"}"#;
    let total = r#"{mapping: "root = [this.price * 3, @rate + 0.1]\nmeta = deleted()"}"#;
    let steps = format!("[{{cached: {{cache: c, key: k, processors: [{work}]}}}}, {total}]");
    check(
        &with("cache_resources: [{label: c, memory: {}}]", &steps),
        &["1", "2"],
        expect![[r#"
        out <- [0.30,0.30]
        out <- [0.30,0.30]
    "#]],
    );
}

#[test]
fn a_cache_never_gives_a_record_the_metadata_of_another() {
    let cached = r#"{cached: {cache: c, key: k, processors: [{mutation: 'meta = @.without("x")'}]}}"#;
    let steps = format!("[{{mutation: meta own = this}}, {cached}, {{mapping: \"root = @own\\nmeta = deleted()\"}}]");
    check(
        &with("cache_resources: [{label: c, memory: {}}]", &steps),
        &["1", "2"],
        expect![[r#"
        out <- 1
        out <- 2
    "#]],
    );
}

#[test]
fn failures_and_skipped_results_are_not_kept() {
    let work = r#"{mapping: 'root = match counter() { 1 => throw("first"), _ => this }'}"#;
    let steps = format!("[{{cached: {{cache: c, key: k, skip_on: errored() || this == 2, processors: [{work}]}}}}]");
    check(
        &with("cache_resources: [{label: c, memory: {}}]", &steps),
        &["x"; 4],
        expect![[r#"
        fault mapping -2 at stages.s.processors.0.cached.processors.0 (mapping): failed assignment (line 1): first
        out <- 2
        out <- 3
        out <- 3
    "#]],
    );
}

#[test]
fn a_hit_never_carries_another_records_content_or_metadata() {
    let steps = "[{mutation: meta own = content()}, {cached: {cache: c, key: k, processors: [{mutation: meta n = counter()}]}}]";
    check(
        &with("cache_resources: [{label: c, memory: {}}]", steps),
        &["a", "b"],
        expect![[r#"
        out <- a [own=a] [n=1]
        out <- b [own=b] [n=1]
    "#]],
    );
}

#[test]
fn resources_that_are_lacking_are_refused() {
    let resources = "cache_resources:\n- {label: a, redis: {}}\n- {label: b, memory: {shards: 2}}\n\
        rate_limit_resources:\n- {label: slow, local: {}}";
    refused(
        &with(resources, "\n [{rate_limit: {resource: slwo}}]"),
        expect![[r#"
        error: "redis" is not supported here
         --> t.yaml:3:14
          |
        3 | - {label: a, redis: {}}
          |              ^^^^^
        help: use `memory: {default_ttl, max_bytes}`

        error: "shards" is not supported here
         --> t.yaml:4:23
          |
        4 | - {label: b, memory: {shards: 2}}
          |                       ^^^^^^
        help: remove it: all workers of a node share one table

        error: nothing in `rate_limit_resources` is labelled "slwo"
         --> t.yaml:8:27
          |
        8 |  [{rate_limit: {resource: slwo}}]}}
          |                           ^^^^
        help: did you mean "slow"?
    "#]],
    );
}

#[test]
fn an_entry_whose_own_time_has_passed_is_never_used() {
    let steps = "[{cached: {cache: c, key: k, ttl: '${! content() }', processors: [{mapping: root = counter()}]}}]";
    check(
        &with("cache_resources: [{label: c, memory: {}}]", steps),
        &["-5s", "0s", "1h", "1h"],
        expect![[r#"
        out <- 1
        out <- 2
        out <- 3
        out <- 3
    "#]],
    );
}

/// Takes a while for each record, and fails the one that takes no time.
const UNEVEN: &str =
    "{sleep: {duration: '${! content() }'}}, {mutation: 'root = if content() == \"0s\" { throw(\"no\") }'}";

#[test]
fn a_step_that_fails_for_one_record_is_undone_for_those_that_passed_it() {
    let steps = format!(
        "- unarchive: {{format: lines}}\n\
         - retry: {{parallel: true, max_retries: 1, processors: [{UNEVEN}]}}\n  undo: [note: '${{! content() }}']"
    );
    check(
        &steps,
        &["1s\n0s\n2s"],
        expect![[r#"
        noted 2s
        noted 1s
        fault mapping -2 at stages.s.processors.1.retry.processors.1 (mutation): failed assignment (line 1): no
    "#]],
    );
}

#[test]
fn records_in_flight_finish_when_another_stops_the_stage_and_so_can_be_undone() {
    let steps = "
        - unarchive: {format: lines}
        - retry:
            parallel: true
            processors:
              - sleep: {duration: '${! content() }'}
                undo: [note: '${! content() }']
              - fail: {message: no, unrecoverable: true}
    ";
    check(
        steps,
        &["1s\n2s"],
        expect![[r#"
        noted 2s
        noted 1s
        fault rejected -4 at stages.s.processors.1.retry.processors.1 (fail, unrecoverable): no
    "#]],
    );
}
