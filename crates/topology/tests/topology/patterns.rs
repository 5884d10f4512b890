//! Inputs by pattern, the `create` of a computed route, and the times in `start` and `end`.

use catchment_plan::{Format, OnError, Start, Time};
use expect_test::expect;

use crate::harness::{input, load, settle, try_load, value};

#[test]
fn a_pattern_matches_no_internal_topic() {
    let plan = load("name: t\nstages: {s: {from: {pattern: ['*.*', '*s']}, to: out}}");
    let is_read = |topic: &&str| plan.stages[0].find_input(topic).is_some();
    let own = ["t.control", "t.s.faults", "t.gone.retry.1", "t.s.replay", "t.s.x.changelog", "__consumer_offsets"];
    let topics = own.into_iter().chain(["_schemas", "out", "t.orders", "users"]);
    assert_eq!(topics.filter(is_read).collect::<Vec<_>>(), ["t.orders", "users"]);
}

#[test]
fn a_named_stream_takes_the_settings_of_its_pattern_unless_it_has_its_own() {
    let plan = load(
        "
        name: t
        streams:
          'pg.public.*': {on_error: log, schema: {required: [id]}}
          pg.public.sized: {partitions: 2}
          pg.public.own: {on_error: stop, format: json}
        stages:
          s: {from: [other, {pattern: 'pg.*'}], to: out}
        ",
    );
    let stage = &plan.stages[0];
    let describe = |topic| {
        let is_checked = settle(stage, &input(topic, value("{}"))).contains("fault schema");
        (stage.find_input(topic).unwrap().on_error, is_checked)
    };
    assert_eq!(
        ["pg.public.new", "pg.public.sized", "pg.public.own", "pg.audit.new", "other"].map(describe),
        [
            (OnError::Log, true),
            (OnError::Log, true),
            (OnError::Stop, false),
            (OnError::Stream, false),
            (OnError::Stream, false)
        ]
    );
}

#[test]
fn a_stage_with_a_pattern_follows_each_stage_that_can_write_a_matching_topic() {
    let plan = load(
        "
        name: t
        stages:
          merge: {from: {pattern: 'eu.*'}, to: out}
          constant: {from: in, to: eu.fixed}
          computed: {from: in, tombstones: drop, to: [{stream: '${! @region }.orders', allow: '*.orders'}]}
        ",
    );
    expect![[r##"
        flowchart LR
          n0["constant"]
          n1["computed"]
          n2["merge"]
          n3(["!constant"])
          n4(["!computed"])
          n5(["!merge"])
          n6(["eu.fixed"])
          n7(["out"])
          n8(["in"])
          n9(["eu.#42;"])
          n10(["#42;.orders"])
          n8 --> n0
          n0 --> n6
          n0 -.-> n3
          n8 --> n1
          n1 --> n10
          n10 --> n9
          n1 -.-> n4
          n6 --> n2
          n9 --> n2
          n2 --> n7
          n2 -.-> n5
    "##]]
    .assert_eq(&plan.graph(Format::Mermaid));
    assert_eq!(plan.stages.iter().map(|stage| &stage.name).collect::<Vec<_>>(), ["constant", "computed", "merge"]);
}

#[test]
fn mistakes_in_patterns_and_ranges_are_refused() {
    let computed = |create: &str| format!("{{check: this.a, stream: 'o.${{! @t }}', allow: 'o.*', {create}}}");
    let route_to = |routes: String| format!("stages: {{s: {{from: in, tombstones: drop, to: [{routes}]}}}}");
    let read = |from: &str, keys: &str| format!("stages: {{s: {{from: {from}, to: out, {keys}}}}}");
    let declare = |streams: &str| format!("streams: {{{streams}}}\n{}", read("in", ""));
    for (yaml, expected) in [
        (read("{pattern: 'o*'}", ""), "\"o*\" can match \"out\", which stage \"s\" writes"),
        (read("{pattern: 'pg\\..*'}", ""), "there is no other wildcard"),
        (read("{pattern: pg}", ""), "is not a pattern"),
        (read("'pg.*'", ""), "write `from: {pattern: 'pg.*'}`"),
        (read("{pattern: 'pg.*'}", "order: strict"), "a pattern can match several topics"),
        (read("{pattern: 'pg.*'}", "tombstones: drop, processors: [dedupe: {within: 1h}]"), "cannot read a pattern"),
        (route_to(computed("")).replace("from: in", "from: {pattern: '*.raw'}"), "can match \"o.*\""),
        ("stages: {a: {from: {pattern: 'x.*'}, to: y}, b: {from: y, to: x.1}}".to_owned(), "creates a cycle"),
        (declare("'a.*': {}, '*.b': {}"), "can match the same topic"),
        (declare("'a.*': {partitions: 2}"), "takes no `topic`"),
        (route_to(computed("")) + "\nstreams: {'o.*': {format: avro}}", "cannot write the format"),
        (route_to(computed("create: {max_topics: 10001}")), "expected at most 10000"),
        (route_to(format!("{}, {}", computed("create: {}"), computed(""))), "differ in `create`"),
        (route_to("{stream: out, create: {}}".to_owned()), "is constant"),
        (read("in", "start: 2027-01-04, end: 2027-01-04"), "`end` is not after `start`"),
        (read("in", "start: 10m, end: 1h"), "`end` is not after `start`"),
        (read("in", "end: earliest"), "expected latest, or a time"),
        (read("{generate: {mapping: root = 1}}", "end: latest"), "`end` needs a stream"),
    ] {
        let shown = try_load(&format!("name: t\n{yaml}")).expect_err(&yaml).to_string();
        assert!(shown.contains(expected), "{shown}");
    }
}

#[test]
fn a_time_is_an_instant_a_date_or_a_duration() {
    let resolve = |text: &str| text.parse().map(Time::resolve_ms);
    assert_eq!(["1970-01-02", "1970-01-02T01:00:00+01:00"].map(resolve), [Ok(86_400_000); 2]);
    for (text, age_ms) in [("now", 0), ("10m", 600_000), ("1h30m", 5_400_000), ("2d", 172_800_000)] {
        let (before_ms, time_ms) = (catchment_record::now_ms(), resolve(text).unwrap());
        assert!((before_ms..=catchment_record::now_ms()).contains(&(time_ms + age_ms)), "{text}");
    }
    for text in ["", "10", "2027-01-04T10:00", "2027-02-30", "20270104", "19000y", "yesterday"] {
        assert!(resolve(text).is_err(), "{text}");
    }
    assert!("1969-12-31".parse::<Start>().is_err());
}
