//! The steps that hold other steps.

use catchment_processors::{Arena, Outcome};
use expect_test::expect;
use futures_util::future::join_all;

use crate::harness::{check, input, load, runtime, show, topology_of, value};

#[test]
fn mapping_starts_empty_and_mutation_edits() {
    check(
        r#"
        - mutation: root.b = this.a + 1
        - bloblang: root.kept = this
        - mapping: root = if this.kept.a == 0 { deleted() }
        "#,
        &[r#"{"z":1.50,"a":1}"#, r#"{"a":0}"#],
        expect![[r#"
            out <- {"kept":{"z":1.50,"a":1,"b":2}}
            dropped
        "#]],
    );
}

#[test]
fn a_disabled_step_is_left_out() {
    check(
        r#"
        - fail: {message: "${UNSET}"}
          enabled: ${OFF:false}
        - {try: [fail: {message: no}], enabled: false}
        - {catch: [note: no], enabled: false}
        - {note: yes, enabled: true}
        "#,
        &["{}"],
        expect![[r#"
            noted yes
            out <- {}
        "#]],
    );
}

#[test]
fn switch_takes_the_first_match_and_keeps_the_order() {
    check(
        r#"
        - explode: {}
        - switch:
            - check: this % 2 == 0
              processors: [mapping: 'root = ["even", this, batch_size()]']
            - check: this < 5
              processors: [mapping: "root = [this, this]", explode: {}]
        "#,
        &["[1,2,3,4,5]"],
        expect![[r#"
            out <- 1
            out <- 1
            out <- ["even",2,2]
            out <- 3
            out <- 3
            out <- ["even",4,2]
            out <- 5
        "#]],
    );
}

#[test]
fn switch_falls_through_and_continues() {
    check(
        r#"
        - switch:
            - {check: this == 1, processors: [note: a], fallthrough: true}
            - {check: this == 2, processors: [note: b], continue: true}
            - {check: this == 3, processors: [note: c]}
            - {check: "", processors: [note: d], fallthrough: true}
        "#,
        &["1", "2", "3", "4"],
        expect![[r#"
            noted a
            noted b
            noted d
            out <- 1
            noted b
            noted d
            out <- 2
            noted c
            out <- 3
            noted d
            out <- 4
        "#]],
    );
}

#[test]
fn a_check_that_gives_no_bool_fails_the_record() {
    check(
        r#"
        - switch:
            - {check: this.late, processors: []}
            - {processors: [note: rest]}
        "#,
        &["{}", r#"{"late":1}"#, "junk"],
        expect![[r#"
            fault mapping -2 at stages.s.processors.0 (switch): the check must give true or false, but gave null
            fault mapping -2 at stages.s.processors.0 (switch): the check must give true or false, but gave a number
            fault decode -1 at stages.s.processors.0 (switch): failed assignment (line 1): the content is not valid JSON: expected a value at byte 0
        "#]],
    );
}

#[test]
fn nested_switches_keep_the_order_around_failed_parts() {
    check(
        r#"
        - explode: {}
        - mapping: root = this + 0
        - switch:
            - check: this > 2
              processors:
                - switch: [{check: this > 4, processors: [mapping: root = 0 - this]}]
        - catch: []
        "#,
        &[r#"[5,"x",1,3,6,2]"#],
        expect![[r#"
            out <- -5
            out <- "x"
            out <- 1
            out <- 3
            out <- -6
            out <- 2
            caught 1
        "#]],
    );
}

#[test]
fn processors_shares_the_batch_and_for_each_does_not() {
    check(
        r#"
        - explode: {}
        - processors: [note: "together ${! batch_index() }/${! batch_size() }"]
        - for_each: [note: "alone ${! batch_index() }/${! batch_size() }"]
        - mapping: root = json().from_all().sum()
        "#,
        &["[1,2]", "[]"],
        expect![[r#"
            noted together 0/2
            noted together 1/2
            noted alone 0/1
            noted alone 0/1
            out <- 3
            out <- 3
            dropped
        "#]],
    );
}

#[test]
fn branch_maps_its_result_into_the_record() {
    check(
        r#"
        - branch:
            request_map: root = this.text.or(deleted())
            processors:
              - mapping: |
                  root.length = content().length()
                  meta inner = "result"
            result_map: |
              root.length = this.length
              root.metadata = [metadata("inner"), @inner]
        - branch: {processors: [mapping: 'meta lost = "yes"', mapping: root = 1]}
        "#,
        &[r#"{"text":"hello"}"#, "{}"],
        expect![[r#"
            out <- {"text":"hello","length":5,"metadata":["result",null]}
            out <- {}
        "#]],
    );
}

#[test]
fn a_failure_in_a_branch_fails_the_record() {
    check(
        r#"
        - branch:
            request_map: root = if this == 1 { throw("request") } else { this }
            processors:
              - mapping: root = match this { 2 => throw("step"), 3 => deleted(), _ => this }
            result_map: root = throw("result")
        "#,
        &["1", "2", "3", "4"],
        expect![[r#"
            fault mapping -2 at stages.s.processors.0 (branch): request mapping failed: failed assignment (line 1): request
            fault mapping -2 at stages.s.processors.0.branch.processors.0 (mapping): processors failed: failed assignment (line 1): step
            fault mapping -2 at stages.s.processors.0 (branch): a branch's processors must leave one record, but left 0
            fault mapping -2 at stages.s.processors.0 (branch): result mapping failed: failed assignment (line 1): result
        "#]],
    );
}

#[test]
fn while_goes_round_until_its_check_or_its_limit_ends_it() {
    check(
        r#"
        - while: {check: this < 10, max_loops: 3, processors: [mapping: root = this * 2]}
        - while: {check: "false", at_least_once: true, processors: [mapping: root = this + 100]}
        "#,
        &["1", "3", "50", r#""x""#],
        expect![[r#"
            out <- 108
            out <- 112
            out <- 150
            fault mapping -2 at stages.s.processors.0 (while): failed assignment (line 1): cannot compare a string (this) with a number
        "#]],
    );
}

#[test]
fn parts_made_in_a_loop_go_round_alone_in_order() {
    check(
        r#"
        - while: {check: this.type() == "array", processors: [explode: {}]}
        "#,
        &["[[1,[2]],3,[],[4]]"],
        expect![[r#"
            out <- 1
            out <- 2
            out <- 3
            out <- 4
        "#]],
    );
}

#[test]
fn an_endless_loop_faults_its_record() {
    check(
        r#"
        - while: {check: "true", processors: []}
        "#,
        &["{}"],
        expect![[r#"
            fault limit -11 at stages.s.processors.0 (while): the loop did not end in 100000 rounds; set `max_loops` to allow more
        "#]],
    );
}

#[test]
fn records_that_wait_share_an_arena_and_overlap() {
    let topology = load(&topology_of(
        "
        - try_catch:
            processors:
              - pause: 1s
              - mapping: root = this * 2
              - pause: 1s
        ",
    ));
    let stage = &topology.stages[0];
    let inputs = ["1", "null", "3"].map(|text| input("in", value(text)));
    let arena = Arena::new();
    let (outcomes, took) = runtime().block_on(async {
        let start = tokio::time::Instant::now();
        (join_all(inputs.iter().map(|input| stage.pipeline.process(input, &arena))).await, start.elapsed())
    });
    assert_eq!(took.as_secs(), 2, "on the runtime's own clock");
    assert_eq!(
        outcomes.iter().map(|outcome| show(stage, outcome)).collect::<String>(),
        "out <- 2\nout <- null\nout <- 6\n"
    );
}

#[test]
fn a_stage_waits_only_if_a_step_that_it_can_reach_does() {
    let topology = load(
        "
        name: t
        processor_resources: [{label: slow, pause: 1s}]
        stages:
          plain: {from: a, to: b, processors: [{noop: {}, timeout: 1s}, {pause: 1s, enabled: false}]}
          nested: {from: a, to: b, processors: [try: [resource: slow]]}
          undoing: {from: a, to: b, processors: [{noop: {}, undo: [pause: 1s]}]}
        ",
    );
    assert_eq!(topology.stages.iter().map(|stage| stage.pipeline.waits()).collect::<Vec<_>>(), [false, true, true]);
}

#[test]
fn a_loop_is_charged_for_its_own_memory_alone() {
    let steps = "- while: {check: this > 0, processors: [hoard: {}, pause: 1s, mapping: root = this - 1]}";
    let topology = load(&topology_of(steps));
    let stage = &topology.stages[0];
    let inputs = ["3", "1000", "3"].map(|text| input("in", value(text)));
    let arena = Arena::new();
    let outcomes = runtime().block_on(join_all(inputs.iter().map(|input| stage.pipeline.process(input, &arena))));
    expect![[r#"
        out <- 0
        fault limit -11 at stages.s.processors.0 (while): the record needs more than 512 MiB of memory
        out <- 0
    "#]]
    .assert_eq(&outcomes.iter().map(|outcome| show(stage, outcome)).collect::<String>());
}

#[test]
fn no_record_allocates_on_the_heap_whether_it_passes_fails_or_is_caught() {
    let topology = load(&topology_of(
        "
        - try_catch: {processors: [mutation: root.b = this.a * 2], catch: [mutation: meta why = @error.kind]}
        - switch: [{check: this.a == 0, processors: [fail: {message: 'no ${! this.a }'}]}]
        ",
    ));
    let inputs = [r#"{"a":1}"#, r#"{"a":"x"}"#, r#"{"a":0}"#, "junk"].map(|text| input("in", value(text)));
    let mut arena = Arena::new();
    let mut round = || {
        let faulted = |input| matches!(topology.stages[0].pipeline.process_now(input, &arena), Outcome::Faulted(_));
        assert_eq!(inputs.each_ref().map(faulted), [false, false, true, true]);
        arena.reset();
    };
    // The arena grows to its working size first.
    (0..5).for_each(|_| round());
    assert_eq!(allocation_counter::measure(round).count_total, 0);
}
