//! Failures: how they travel, who catches them, and what is undone.

use std::sync::Arc;

use expect_test::expect;

use crate::harness::{check, input, load, settle, topology_of, value};

#[test]
fn a_failure_skips_the_rest_and_names_its_step() {
    check(
        r#"
        - label: double
          mutation: root.n = this.n * 2
        - note: reached
        "#,
        &[r#"{"n":2}"#, r#"{"n":"private"}"#, r#"{"n":"#],
        expect![[r#"
            noted reached
            out <- {"n":4}
            fault mapping -2 at stages.s.processors.0 (mutation, double): failed assignment (line 1): cannot multiply a string (this.n) by a number
            fault decode -1 at stages.s.processors.0 (mutation, double): failed assignment (line 1): the content is not valid JSON: it ends too early at byte 5
        "#]],
    );
}

#[test]
fn fail_gives_its_message_code_and_marks() {
    check(
        r#"
        - switch:
            - check: this == 1
              processors: [fail: {message: "order ${! this } is invalid", code: 17}]
            - check: this == 2
              processors: [fail: {message: busy, transient: true}]
            - processors: [fail: {message: "${! this.length() }", code: 9, unrecoverable: true}]
        "#,
        &["1", "2", "3"],
        expect![[r#"
            fault rejected 17 at stages.s.processors.0.switch.0.processors.0 (fail): order 1 is invalid
            fault rejected -4 at stages.s.processors.0.switch.1.processors.0 (fail, transient): busy
            fault rejected 9 at stages.s.processors.0.switch.2.processors.0 (fail, unrecoverable): rejected, with a message that failed: failed interpolation: this.length(): expected a string, an array or an object, got a number
        "#]],
    );
}

#[test]
fn try_catch_moves_the_failure_into_metadata() {
    check(
        r#"
        - try_catch:
            processors:
              - mutation: root.seen = true
              - label: guard
                fail: {message: invalid, code: 17}
              - note: reached
            catch:
              - mutation: |
                  root.error = @error
                  root.same = meta("error").what
                  root.cleared = [error(), errored()]
        - mutation: root.later = [@error.code, @_last_error]
        "#,
        &["{}"],
        expect![[r#"
            out <- {"seen":true,"error":{"what":"invalid","name":"fail","label":"guard","path":"stages.s.processors.0.try_catch.processors.1","code":17,"kind":"rejected","stage":"s","topology":"t"},"same":"invalid","cleared":[null,false],"later":[17,"invalid"]}
            caught 1
        "#]],
    );
}

#[test]
fn an_empty_catch_swallows_and_its_key_is_no_header() {
    check(
        r#"
        - try_catch: {processors: [fail: {message: first}], error_metadata: why}
        - try_catch: {processors: [fail: {message: second}], catch: []}
        - mapping: root = [@why.what, @error.what]
        "#,
        &["{}"],
        expect![[r#"
            out <- ["first","second"]
            caught 2
        "#]],
    );
}

#[test]
fn the_key_is_cleared_on_entry_but_the_last_error_stays_until_deleted() {
    check(
        r#"
        - try_catch: {processors: [fail: {message: old}]}
        - try_catch: {processors: [note: "${! @error } ${! @_last_error }"]}
        - mutation: meta _last_error = deleted()
        - mapping: root = [@error, @_last_error]
        "#,
        &["{}"],
        expect![[r#"
            noted null old
            out <- [null,null]
            caught 1
        "#]],
    );
}

#[test]
fn the_innermost_block_handles_and_a_failure_in_its_catch_goes_outward() {
    check(
        r#"
        - try_catch:
            processors:
              - try_catch:
                  processors: [fail: {message: inner}]
                  catch:
                    - fail: {message: "while handling ${! @error.what }"}
                    - note: reached
            catch:
              - mapping: root = [@error.what, @error.path]
        "#,
        &["{}"],
        expect![[r#"
            out <- ["while handling inner","stages.s.processors.0.try_catch.processors.0.try_catch.catch.0"]
            caught 2
        "#]],
    );
}

#[test]
fn restore_gives_catch_the_record_as_it_entered() {
    check(
        r#"
        - try_catch:
            restore: true
            processors:
              - mutation: meta touched = "yes"
              - explode: {}
              - mapping: root = this * 2
            catch:
              - mapping: root = [this, @touched]
        "#,
        &["[1,2]", r#"[1,"a","b"]"#],
        expect![[r#"
            out <- 2 [touched=yes]
            out <- 4 [touched=yes]
            out <- [[1,"a","b"],null]
            caught 1
        "#]],
    );
}

#[test]
fn rethrow_raises_the_original_whatever_catch_did() {
    check(
        r#"
        - try_catch:
            rethrow: true
            processors: [fail: {message: original, code: 5}]
            catch:
              - mapping: |
                  meta = deleted()
                  root = match this { 1 => deleted(), 2 => throw("fresh"), _ => this }
        "#,
        &["0", "1", "2"],
        expect![[r#"
            fault rejected 5 at stages.s.processors.0.try_catch.processors.0 (fail): original
            caught 1
            fault rejected 5 at stages.s.processors.0.try_catch.processors.0 (fail): original
            caught 1
            fault mapping -2 at stages.s.processors.0.try_catch.catch.0 (mapping): failed assignment (line 2): fresh
            caught 1
        "#]],
    );
}

#[test]
fn an_outer_catch_gets_what_is_rethrown() {
    check(
        r#"
        - try_catch:
            rethrow: true
            processors: [fail: {message: original}]
            catch: [mutation: root.inner = true]
        - catch: [mutation: root.outer = error()]
        "#,
        &["{}"],
        expect![[r#"
            out <- {"inner":true,"outer":"original"}
            caught 2
        "#]],
    );
}

#[test]
fn a_failure_skips_forward_to_the_next_catch_of_its_list() {
    check(
        r#"
        - label: first
          mutation: root.n = this.n + 1
        - processors:
            - note: second
            - catch: [note: not mine]
        - catch:
            - mapping: root = [errored(), error_source_label(), error_source_name(), error_source_path()]
            - for_each: [note: "${! error() == @_last_error }"]
        - note: after
        "#,
        &[r#"{"n":1}"#, "{}"],
        expect![[r#"
            noted second
            noted after
            out <- {"n":2}
            noted true
            noted after
            out <- [true,"first","mutation","stages.s.processors.0"]
            caught 1
        "#]],
    );
}

#[test]
fn a_failure_in_a_catch_goes_to_a_later_catch_or_out() {
    check(
        r#"
        - try: [fail: {message: one}, note: reached]
        - catch: [fail: {message: "two after ${! error() }"}]
        - noop: {}
        - catch: [fail: {message: "three after ${! error() }"}]
        "#,
        &["{}"],
        expect![[r#"
            fault rejected -4 at stages.s.processors.3.catch.0 (fail): three after two after one
            caught 2
        "#]],
    );
}

#[test]
fn a_catch_can_match_the_text_in_any_case() {
    check(
        r#"
        - try: [fail: {message: "${! content() }"}]
        - catch:
            - switch:
                - check: '@_last_error.re_match("(?i)timed out")'
                  processors: [note: slow]
                - processors: [fail: {message: "call failed: ${! @_last_error }"}]
        "#,
        &["Timed Out", "refused"],
        expect![[r#"
            noted slow
            out <- Timed Out
            caught 1
            fault rejected -4 at stages.s.processors.1.catch.0.switch.1.processors.0 (fail): call failed: refused
            caught 1
        "#]],
    );
}

#[test]
fn a_catch_does_nothing_after_a_success_and_a_pair_is_disabled_together() {
    check(
        r#"
        - try: [note: tried]
        - catch: [note: caught]
        - {try: [fail: {message: left out}], enabled: false}
        - {catch: [note: left out], enabled: false}
        - {label: "", try_catch: {processors: [], catch: [], error_metadata: error}}
        - try_catch: {}
        - mapping: root = [@error, @_last_error]
        "#,
        &["{}"],
        expect![[r#"
            noted tried
            out <- [null,null]
        "#]],
    );
}

#[test]
fn a_catch_may_have_a_label_a_timeout_and_an_undo() {
    check(
        r#"
        - try: [fail: {message: first}]
        - {catch: [mutation: meta failed = 1], label: mend, timeout: 1h, undo: [note: unmended]}
        - fail: {message: "failed is ${! @failed }, after ${! @_last_error }"}
        "#,
        &["{}"],
        expect![[r#"
            noted unmended
            fault rejected -4 at stages.s.processors.2 (fail): failed is 1, after first
            caught 1
        "#]],
    );
}

#[test]
fn the_error_functions_are_null_in_the_catch_of_a_try_catch() {
    check(
        r#"
        - fail: {message: outer}
        - catch:
            - try_catch:
                processors: [{fail: {message: inner}, label: mine}]
                catch: [mapping: "root = [error(), error_source_name(), error_source_label(), error_source_path()]"]
        "#,
        &["{}"],
        expect![[r#"
            out <- [null,null,null,null]
            caught 2
        "#]],
    );
}

#[test]
fn a_late_failure_is_handled_by_the_innermost_block_whose_key_the_outer_shares() {
    check(
        r#"
        - try_catch:
            processors:
              - try_catch: {processors: [{pause: 2s, timeout: 1s}], catch: [note: inner]}
              - note: went on
            catch: [note: outer]
        - mapping: root = [@error.kind, @error.label]
        "#,
        &["{}"],
        expect![[r#"
            noted inner
            noted went on
            out <- ["timeout",""]
            caught 1
        "#]],
    );
}

#[test]
fn a_failed_expression_can_be_caught_and_its_text_is_only_its_own() {
    check(
        r#"
        - try: [{label: build, mapping: root = this.n * 2}]
        - catch: [mapping: "root = [@_last_error, error_source_label()]"]
        "#,
        &["{}"],
        expect![[r#"
            out <- ["failed assignment (line 1): cannot multiply null (this.n) by a number","build"]
            caught 1
        "#]],
    );
}

#[test]
fn a_catch_gets_the_one_failure_itself_from_within_any_steps() {
    check(
        r#"
        - try_catch:
            processors:
              - explode: {}
              - for_each: [try: [processors: [{fail: {message: inner, code: 3}, label: mine}]]]
            catch: [mapping: 'root = @error.with("what", "name", "label", "code")']
        "#,
        &["[1]"],
        expect![[r#"
            out <- {"what":"inner","name":"fail","label":"mine","code":3}
            caught 1
        "#]],
    );
}

#[test]
fn a_catch_after_a_block_with_no_catch_finds_nothing_left() {
    check(
        r#"
        - try_catch: {processors: [fail: {message: swallowed}]}
        - catch: [note: caught again]
        - mapping: root = @_last_error
        "#,
        &["{}"],
        expect![[r#"
            out <- swallowed
            caught 1
        "#]],
    );
}

#[test]
fn a_resource_can_be_a_catch() {
    check(
        r#"
        name: t
        processor_resources:
          - {label: risky, processors: [fail: {message: no}]}
          - {label: recover, catch: [mapping: root = error_source_path()]}
        stages:
          s: {from: in, to: out, processors: [resource: risky, {resource: recover, timeout: 1h}]}
        "#,
        &["{}"],
        expect![[r#"
            out <- processor_resources.risky.processors.0
            caught 1
        "#]],
    );
}

#[test]
fn an_unrecoverable_failure_passes_every_catch() {
    check(
        r#"
        - try_catch:
            processors:
              - branch: {processors: [fail: {message: broken, unrecoverable: true}]}
              - catch: [note: inner]
            catch: [note: outer]
        - catch: [note: last]
        "#,
        &["{}"],
        expect![[r#"
            fault rejected -4 at stages.s.processors.0.try_catch.processors.0.branch.processors.0 (fail, unrecoverable): broken
        "#]],
    );
}

#[test]
fn a_panic_passes_every_catch_and_never_quotes_the_record() {
    check(
        r#"
        - try_catch:
            processors:
              - switch:
                  - {check: this == 1, processors: [{panic: literal, label: mine}]}
                  - {check: this == 2, processors: [pause: 1s, panic: quoting]}
        "#,
        &["1", "2", "3"],
        expect![[r#"
            fault panic -9 at stages.s.processors.0.try_catch.processors.0.switch.0.processors.0 (panic, mine): the processor panicked: a bug
            fault panic -9 at stages.s.processors.0.try_catch.processors.0.switch.1.processors.1 (panic): the processor panicked
            out <- 3
        "#]],
    );
}

#[test]
fn one_failed_part_faults_the_whole_input_at_once() {
    check(
        r#"
        - explode: {}
        - for_each:
            - mapping: root = this * 2
            - note: ${! this }
        "#,
        &["[1,2]", r#"[1,"x",3]"#],
        expect![[r#"
            noted 2
            noted 4
            out <- 2
            out <- 4
            noted 2
            fault mapping -2 at stages.s.processors.1.for_each.0 (mapping): failed assignment (line 1): cannot multiply a string (this) by a number
        "#]],
    );
}

#[test]
fn each_part_is_caught_alone_and_keeps_its_place() {
    check(
        r#"
        - try_catch:
            processors:
              - explode: {}
              - mapping: root = this * 2
            catch:
              - mapping: root = "caught " + this
        "#,
        &[r#"[1,"x",3,"y"]"#],
        expect![[r#"
            out <- 2
            out <- caught x
            out <- 6
            out <- caught y
            caught 2
        "#]],
    );
}

#[test]
fn failed_parts_skip_a_step_that_takes_the_whole_batch() {
    check(
        r#"
        - explode: {}
        - mapping: root = this * 2
        - join: {}
        - catch: []
        "#,
        &[r#"["x",1,"y",2]"#, r#"["x","y"]"#],
        expect![[r#"
            out <- "x"
            out <- [2,4]
            out <- "y"
            caught 2
            out <- "x"
            out <- "y"
            caught 2
        "#]],
    );
}

#[test]
fn undos_run_newest_first_even_from_a_block_that_was_caught() {
    check(
        r#"
        - mapping: root = {"booked":this}
          undo: [note: "cancel ${! content() } because ${! error() }"]
        - try_catch:
            processors:
              - mutation: root.paid = true
                undo: [note: "refund ${! content() }"]
              - fail: {message: caught}
                undo: [note: never succeeded]
        - switch: [{check: this.booked == 2, processors: [fail: {message: late}]}]
        "#,
        &["1", "2"],
        expect![[r#"
            out <- {"booked":1,"paid":true}
            caught 1
            noted refund {"booked":2,"paid":true}
            noted cancel {"booked":2} because late
            fault rejected -4 at stages.s.processors.2.switch.0.processors.0 (fail): late
            caught 1
        "#]],
    );
}

#[test]
fn a_failed_undo_is_noted_and_the_others_still_run() {
    check(
        r#"
        - {noop: {}, undo: [note: oldest]}
        - {noop: {}, undo: [panic: literal]}
        - {noop: {}, undo: [pause: 1s, fail: {message: cannot refund}]}
        - fail: {message: original}
        "#,
        &["{}"],
        expect![[r#"
            noted oldest
            fault rejected -4 at stages.s.processors.3 (fail): original
            undo failed at stages.s.processors.2.undo.1: cannot refund
            undo failed at stages.s.processors.1.undo.0: the processor panicked: a bug
        "#]],
    );
}

#[test]
fn undos_run_for_each_part_and_when_no_route_matches() {
    check(
        r#"
        name: t
        stages:
          s:
            from: in
            tombstones: drop
            processors:
              - explode: {}
              - mapping: root = if this == 2 { deleted() } else { this * 10 }
                undo: [note: "${! this }"]
            to: [{check: this == 10, stream: out}]
        "#,
        &["[1,2,3]"],
        expect![[r#"
            noted 30
            noted 2
            noted 10
            fault no_route -10 at stages.s.to (route): the record matches no route
        "#]],
    );
}

#[test]
fn a_step_that_waits_too_long_fails_as_it_entered() {
    check(
        r#"
        - timeout: 1s
          processors:
            - mutation: root.touched = true
            - switch: [{check: this.slow, processors: [pause: 2s]}]
        - catch: [mutation: root.why = error()]
        - {pause: 500ms, timeout: 100ms, enabled: false}
        "#,
        &[r#"{"slow":false}"#, r#"{"slow":true}"#],
        expect![[r#"
            out <- {"slow":false,"touched":true}
            out <- {"slow":true,"why":"timed out after 1s"}
            caught 1
        "#]],
    );
}

#[test]
fn a_timeout_is_transient_and_counts_for_each_part() {
    check(
        r#"
        - explode: {}
        - {pause: 600ms, timeout: 1s}
        - {mapping: "root = [batch_index(), batch_size()]", timeout: 1h}
        - switch: [{check: this.1 == 1, processors: [{pause: 1m, timeout: 1.5s, label: call}]}]
        "#,
        &["[1,2,3]", "[1]"],
        expect![[r#"
            out <- [0,3]
            out <- [1,3]
            out <- [2,3]
            fault timeout -6 at stages.s.processors.3.switch.0.processors.0 (pause, call, transient): timed out after 1.5s
        "#]],
    );
}

#[test]
fn a_timeout_of_a_step_that_only_computes_is_not_transient() {
    check(
        r#"
        - {mapping: "root = range(0, 1000).map_each(n -> n * this).sum()", timeout: 1ns}
        "#,
        &["2"],
        expect![[r#"
            fault timeout -6 at stages.s.processors.0 (mapping): timed out after 1ns
        "#]],
    );
}

#[test]
fn a_variable_in_a_mapping_is_not_quoted_by_its_failure() {
    check(
        r#"
        - mapping: root = this.${SECRET} * 2
        "#,
        &[r#"{"n":1}"#],
        expect![[r#"
            fault mapping -2 at stages.s.processors.0 (mapping): failed assignment (line 1): cannot multiply null (this.${SECRET}) by a number
        "#]],
    );
}

#[test]
fn log_and_log_error_write_lines_and_leave_the_record_alone() {
    let topology = load(&topology_of(
        r#"
        - log: {message: "got ${! this.n }"}
        - log: {level: warn, fields_mapping: root.n = this.n, fields: {topic: "${! @kafka_topic }"}}
        - log: {level: DEBUG, message: too fine}
        - log: {message: "${! this.n.uppercase() }"}
        - try_catch: {processors: [fail: {message: quiet}]}
        - try_catch: {processors: [fail: {message: loud}], log_error: true}
        - try_catch: {processors: [fail: {message: "card ${! this.n }"}], log_error: true}
        - log: {message: "${! throw(content()) }"}
        - metric: {type: gauge, name: g, value: "${! throw(content()) }"}
        "#,
    ));
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .without_time()
        .with_ansi(false)
        .with_writer(Arc::new(file.reopen().unwrap()))
        .finish();
    let run = || settle(&topology.stages[0], &input("in", value(r#"{"n":1}"#)));
    let shown = tracing::subscriber::with_default(subscriber, run);
    expect![[r#"
         INFO catchment::user: got 1 stage="s" path="stages.s.processors.0"
         WARN catchment::user:  stage="s" path="stages.s.processors.1" fields="{\"n\":1,\"topic\":\"in\"}"
        ERROR catchment_processors::steps::log: cannot make a log line: failed interpolation: this.n.uppercase(): expected a string, got a number stage="s" path="stages.s.processors.3"
         WARN catchment_processors::steps::try_catch: handled a failure: loud stage="s" path="stages.s.processors.5.try_catch.processors.0" kind="rejected" code=-4
         WARN catchment_processors::steps::try_catch: handled a failure: card ${! this.n } stage="s" path="stages.s.processors.6.try_catch.processors.0" kind="rejected" code=-4
        ERROR catchment_processors::steps::log: cannot make a log line: throw(…) stage="s" path="stages.s.processors.7"
        ERROR catchment_processors::steps::metric: cannot write a metric: throw(…) stage="s" path="stages.s.processors.8"
        out <- {"n":1}
        caught 3
    "#]].assert_eq(&(std::fs::read_to_string(file).unwrap() + &shown));
}
