//! What a user is told of each mistake.

use catchment_topology::load_text;
use expect_test::expect;

use crate::harness::{refused, topology_of, try_load, with_options};

#[test]
fn broken_yaml() {
    refused(
        r#"
        name: t
        streams:
          in: {partitions: ${N:4}}
        "#,
        expect![[r#"
            error: this is not valid YAML: while parsing a flow mapping, did not find expected ',' or '}'
             --> t.yaml:3:21
              |
            3 |   in: {partitions: ${N:4}}
              |                     ^
            help: put quotes around a value that starts with @ or !, has ": " in it, or is inside { } or [ ]
        "#]],
    );
}

#[test]
fn a_no_break_space_from_a_web_page() {
    refused(
        "name:\u{a0}t\nstages: {}",
        expect![[r#"
        error: this is a no-break space (U+00A0), which YAML reads as text
         --> t.yaml:1:6
          |
        1 | name: t
          |      ^
        help: type a plain space in its place
    "#]],
    );
}

#[test]
fn a_key_given_twice() {
    refused(
        r#"
        name: t
        stages:
          s: {from: a, to: b}
          s: {from: c, to: d}
        "#,
        expect![[r#"
            error: the key "s" is given twice
             --> t.yaml:4:3
              |
            4 |   s: {from: c, to: d}
              |   ^
            help: remove or rename one of them
        "#]],
    );
}

#[test]
fn a_check_that_yaml_takes_for_a_tag() {
    refused(
        r#"
        - switch:
            - check: !this.a && this.b
              processors: []
        "#,
        expect![[r#"
            error: YAML reads this "!" as a tag on what follows
             --> t.yaml:9:20
              |
            9 |           - check: !this.a && this.b
              |                    ^^^^^^^
            help: put quotes around the whole value
        "#]],
    );
}

#[test]
fn mistakes_in_several_places_come_together() {
    refused(
        r#"
        name: t
        streams:
          in: {partitions: many}
          out: {partitions: 0}
        stages:
          a: {from: in, too: out}
          b: {from: in}
          c: {from: in, to: out, on_error: drop}
          d: {from: in, to: out, start: 2027-13-02}
          e: {from: in, to: [x, {stream: y}]}
        collectors:
          errors: {from: !a, to: rows, columns: [sorce.offset]}
        "#,
        expect![[r#"
            error: expected a whole number
             --> t.yaml:3:20
              |
            3 |   in: {partitions: many}
              |                    ^^^^

            error: expected 1 or more
             --> t.yaml:4:21
              |
            4 |   out: {partitions: 0}
              |                     ^

            error: unknown key "too"
             --> t.yaml:6:17
              |
            6 |   a: {from: in, too: out}
              |                 ^^^
            help: did you mean "to"?

            error: stage "b" has no `to`
             --> t.yaml:7:3
              |
            7 |   b: {from: in}
              |   ^
            help: name the stream that it writes; only a stage whose last step has a side effect, such as `http` or `sql_insert`, may omit `to`, and any other needs `to: []` to write nothing

            error: expected one of: stream, log, stop
             --> t.yaml:8:36
              |
            8 |   c: {from: in, to: out, on_error: drop}
              |                                    ^^^^

            error: expected earliest, latest, or a time since 1970
             --> t.yaml:9:33
              |
            9 |   d: {from: in, to: out, start: 2027-13-02}
              |                                 ^^^^^^^^^^
            help: write a time with its offset from UTC, such as 2027-01-02T14:00:00Z, a date in UTC, such as 2027-01-02, or a duration before now, such as 10m or 2d

            error: expected a stream, a list of streams or a list of routes
              --> t.yaml:10:21
               |
            10 |   e: {from: in, to: [x, {stream: y}]}
               |                     ^
            help: [a, b] writes each record to both; routes look like [{check: this.late, stream: late}, {stream: rest}]

            error: "sorce.offset" is not a field of `_error`
              --> t.yaml:12:42
               |
            12 |   errors: {from: !a, to: rows, columns: [sorce.offset]}
               |                                          ^^^^^^^^^^^^
            help: did you mean "source.offset"?
        "#]],
    );
}

#[test]
fn a_config_of_redpanda_connect() {
    refused(
        r#"
        pipeline:
          processors: []
        "#,
        expect![[r#"
            error: "pipeline" is not supported here
             --> t.yaml:1:1
              |
            1 | pipeline:
              | ^^^^^^^^
            help: put its processors in a stage: `stages: {NAME: {from: TOPIC, processors: […], to: TOPIC}}`
        "#]],
    );
}

#[test]
fn handling_that_is_not_strict() {
    refused(
        r#"
        name: t
        error_handling: {strict: false}
        stages: {s: {from: in, to: out}}
        "#,
        expect![[r#"
            error: failure handling is always strict, so that a failed record is never written as a successful one
             --> t.yaml:2:26
              |
            2 | error_handling: {strict: false}
              |                          ^^^^^
            help: remove this; to let a failed record continue, put its steps in a `try_catch` with an empty `catch`
        "#]],
    );
}

#[test]
fn a_bad_mapping_is_shown_inside_its_scalar() {
    refused(
        r#"
        - mutation: | # Edits in place.
            root.a = "é"

            root.b = this.name.upercase()
        - mapping: "root.a = \"\u00e9\"\nroot.b = nwo()"
        - mapping: 'root.a = "it''s ${SIX}".lenght()'
        - mapping: >
            root.a = 1 +
            nwo()
        - mapping: root.a = (1 +
        - fail: {message: "order ${! this.id.strng() } failed"}
        "#,
        expect![[r#"
            error: there is no method called `upercase`
              --> t.yaml:11:30
               |
            11 |           root.b = this.name.upercase()
               |                              ^^^^^^^^
            help: did you mean `uppercase`?

            error: there is no function called `nwo`
              --> t.yaml:12:49
               |
            12 |       - mapping: "root.a = \"\u00e9\"\nroot.b = nwo()"
               |                                                 ^^^

            error: there is no method called `lenght`
              --> t.yaml:13:43
               |
            13 |       - mapping: 'root.a = "it''s ${SIX}".lenght()'
               |                                           ^^^^^^
            help: did you mean `length`?

            error: there is no function called `nwo`
              --> t.yaml:16:11
               |
            16 |           nwo()
               |           ^^^

            error: expected an expression, found the end of the mapping
              --> t.yaml:17:31
               |
            17 |       - mapping: root.a = (1 +
               |                               ^

            error: there is no method called `strng`
              --> t.yaml:18:44
               |
            18 |       - fail: {message: "order ${! this.id.strng() } failed"}
               |                                            ^^^^^
            help: did you mean `string`?
        "#]],
    );
}

#[test]
fn a_variable_is_never_shown() {
    refused(
        r#"
        name: t
        stages:
          a: {from: "!${SECRET}", to: "${SECRET}/x"}
          b: {from: in, to: out, workers: "${SECRET}"}
          c: {from: in, to: out, on_error: "${SECRET}"}
          d: {from: in, to: out, processors: [mapping: "root = ${SECRET}()", resource: "${SECRET}"]}
          e: {from: in, to: out, "${SECRET}": 1}
        "#,
        expect![[r#"
            error: stage "a" reads "!${SECRET}", but no stage or stream has that name
             --> t.yaml:3:13
              |
            3 |   a: {from: "!${SECRET}", to: "${SECRET}/x"}
              |             ^^^^^^^^^^^^
            help: the choices are: !b, !c, !d, !e, !in

            error: "${SECRET}/x" cannot name a topic
             --> t.yaml:3:31
              |
            3 |   a: {from: "!${SECRET}", to: "${SECRET}/x"}
              |                               ^^^^^^^^^^^^^
            help: Kafka allows only a-z, A-Z, 0-9, ".", "_" and "-" in the name of a topic

            error: expected a whole number
             --> t.yaml:4:35
              |
            4 |   b: {from: in, to: out, workers: "${SECRET}"}
              |                                   ^^^^^^^^^^^

            error: expected one of: stream, log, stop
             --> t.yaml:5:36
              |
            5 |   c: {from: in, to: out, on_error: "${SECRET}"}
              |                                    ^^^^^^^^^^^

            error: this does not compile with the value of ${SECRET}
             --> t.yaml:6:56
              |
            6 |   d: {from: in, to: out, processors: [mapping: "root = ${SECRET}()", resource: "${SECRET}"]}
              |                                                        ^^^^^^^^^
            help: the value goes into the source as it is; to use it as text, call env("NAME") instead

            error: no resource is labelled "${SECRET}"
             --> t.yaml:6:80
              |
            6 |   d: {from: in, to: out, processors: [mapping: "root = ${SECRET}()", resource: "${SECRET}"]}
              |                                                                                ^^^^^^^^^^^
            help: define it under `processor_resources`

            error: unknown key "${SECRET}"
             --> t.yaml:7:26
              |
            7 |   e: {from: in, to: out, "${SECRET}": 1}
              |                          ^^^^^^^^^^^
        "#]],
    );
}

#[test]
fn a_password_on_the_line_is_never_shown() {
    refused(
        r#"
        name: t
        kafka:
          brokers: localhost:9092
          properties: {acks: 1, sasl.password: hunter2}
        stages:
          s:
            from: in
            to: out
            processors:
              - fetch: {url: "https://me:hunter2@example.com/"}
              - fetch: {"Authorization": "Bearer ${TOKEN:hunter2}"}
        "#,
        expect![[r#"
            error: the property "acks" cannot be set
             --> t.yaml:4:16
              |
            4 |   properties: {acks: 1, sasl.password: ********
              |                ^^^^
            help: transactions need each record written once, in order, to all replicas

            error: unknown processor "fetch"
              --> t.yaml:10:9
               |
            10 |       - fetch: {url: "https://*************************
               |         ^^^^^
            help: did you mean "catch"?

            error: unknown processor "fetch"
              --> t.yaml:11:9
               |
            11 |       - fetch: {"Authorization": **************************
               |         ^^^^^
            help: did you mean "catch"?
        "#]],
    );
}

#[test]
fn a_password_is_hidden_in_whatever_form_it_was_pasted() {
    for line in [
        "sasl.password=hunter2",
        "sasl.password = hunter2",
        "sasl.password hunter2",
        "sasl.jaas.config=PlainLoginModule required username=\"me\" password=\"hunter2\";",
        "{url: 'https://me:a/hunter2@example.com/'}",
        "{url: 'https://example.com/?token=hunter2'}",
        "{headers: {X-ApiKey: hunter2}}",
    ] {
        let yaml = format!("name: t\nkafka:\n  brokers: b:9092\n  properties:\n    client.id: me\n    {line}\n");
        let shown = try_load(&yaml).expect_err("the topology is refused").to_string();
        assert!(shown.contains("*******") && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn a_value_in_place_of_keys_is_told_the_keys() {
    refused(
        "- fail: out of stock",
        expect![[r#"
            error: expected keys with values
             --> t.yaml:8:15
              |
            8 |       - fail: out of stock
              |               ^^^^^^^^^^^^
            help: the keys are: message, code, unrecoverable, transient
        "#]],
    );
}

#[test]
fn unset_and_empty_variables() {
    refused(
        r#"
        name: t
        kafka:
          brokers: ${EMPTY}
          properties:
            sasl.username: app-${USER_NAME}
            sasl.password: ${PASSWORD}
            client.id: ${ID:-me}
        stages: {s: {from: in, to: out}}
        "#,
        expect![[r#"
            error: `kafka.brokers` is empty
             --> t.yaml:3:12
              |
            3 |   brokers: ${EMPTY}
              |            ^^^^^^^^
            help: give `kafka.brokers` a value, or pass --brokers HOSTS, or --data DIR for the embedded log

            error: the environment variable USER_NAME is not set
             --> t.yaml:5:24
              |
            5 |     sasl.username: app-${USER_NAME}
              |                        ^^^^^^^^^^^^
            help: set it, or give a default as ${USER_NAME:default}; ${{USER_NAME}} is the text ${USER_NAME}

            error: the environment variable PASSWORD is not set
             --> t.yaml:6:20
              |
            6 |     sasl.password: ${PASSWORD}
              |                    ^^^^^^^^^^^
            help: set it, or give a default as ${PASSWORD:default}; ${{PASSWORD}} is the text ${PASSWORD}

            error: a default does not take the shell's ":-"
             --> t.yaml:7:16
              |
            7 |     client.id: ${ID:-me}
              |                ^^^^^^^^^
            help: write ${ID:default}, without the dash
        "#]],
    );
}

#[test]
fn properties_that_break_the_promise_under_other_names() {
    refused(
        r#"
        name: t
        kafka:
          brokers: localhost:9092
          properties:
            topic.request.required.acks: 1
            auto.commit.enable: true
        stages: {s: {from: in, to: out}}
        "#,
        expect![[r#"
            error: the property "topic.request.required.acks" cannot be set
             --> t.yaml:5:5
              |
            5 |     topic.request.required.acks: 1
              |     ^^^^^^^^^^^^^^^^^^^^^^^^^^^
            help: transactions need each record written once, in order, to all replicas

            error: the property "auto.commit.enable" cannot be set
             --> t.yaml:6:5
              |
            6 |     auto.commit.enable: true
              |     ^^^^^^^^^^^^^^^^^^
            help: offsets are committed in the same transaction as the outputs
        "#]],
    );
}

#[test]
fn unknown_and_ambiguous_fault_streams() {
    refused(
        r#"
        name: t
        stages:
          enrich: {from: in, to: orders}
          orders: {from: orders, to: out}
        collectors:
          errors:
            from: [!enrihc, !orders, !out, in]
            to: rows
        "#,
        expect![[r#"
            error: collector "errors" reads "!enrihc", but no stage or stream has that name
             --> t.yaml:7:12
              |
            7 |     from: [!enrihc, !orders, !out, in]
              |            ^^^^^^^
            help: did you mean "!enrich"?

            error: collector "errors" reads "!orders", but both a stage and a stream have that name
             --> t.yaml:7:21
              |
            7 |     from: [!enrihc, !orders, !out, in]
              |                     ^^^^^^^
            help: rename one of them

            error: collector "errors" reads "!out", but no stage reads that stream, so it has no faults
             --> t.yaml:7:30
              |
            7 |     from: [!enrihc, !orders, !out, in]
              |                              ^^^^
            help: for the faults of the stage that writes it, name that stage

            error: collector "errors" reads "in", which is not a fault stream
             --> t.yaml:7:36
              |
            7 |     from: [!enrihc, !orders, !out, in]
              |                                    ^^
            help: did you mean "!in"? For another tool's dead-letter topic, add `dead_letters: true`
        "#]],
    );
}

#[test]
fn a_stage_that_reads_its_own_faults() {
    refused(
        r#"
        name: t
        stages:
          s: {from: [in, !in], to: out}
        "#,
        expect![[r#"
            error: this input creates a cycle, in which records would loop indefinitely: stage "s" → "!in" → stage "s"
             --> t.yaml:3:18
              |
            3 |   s: {from: [in, !in], to: out}
              |                  ^^^
            help: write to a new stream; to retry a record, use a loop or a catch inside the stage
        "#]],
    );
}

#[test]
fn a_cycle_through_faults_and_another_name_for_a_topic() {
    refused(
        r#"
        name: t
        streams:
          again: {topic: in}
        stages:
          first: {from: start, to: in}
          a: {from: in, to: middle}
          b: {from: middle, to: out}
        collectors:
          errors: {from: !b, to: again}
        "#,
        expect![[r#"
            error: this input creates a cycle, in which records would loop indefinitely: stage "a" → "middle" → stage "b" → "!b" → collector "errors" → "in" → stage "a"
             --> t.yaml:6:13
              |
            6 |   a: {from: in, to: middle}
              |             ^^
            help: write to a new stream; to retry a record, use a loop or a catch inside the stage
        "#]],
    );
}

#[test]
fn writing_to_a_fault_or_control_topic() {
    refused(
        r#"
        name: t
        stages:
          a: {from: in, to: !b}
          b: {from: in, to: t.a.faults}
          c: {from: in, to: t.control}
        "#,
        expect![[r#"
            error: stage "a" writes to "!b", which is a fault stream
             --> t.yaml:3:21
              |
            3 |   a: {from: in, to: !b}
              |                     ^^
            help: to make a fault of a record, use the `fail` processor

            error: stage "b" writes to "t.a.faults", which is a fault stream
             --> t.yaml:4:21
              |
            4 |   b: {from: in, to: t.a.faults}
              |                     ^^^^^^^^^^
            help: to make a fault of a record, use the `fail` processor

            error: "t.control" is the topology's control topic
             --> t.yaml:5:21
              |
            5 |   c: {from: in, to: t.control}
              |                     ^^^^^^^^^
            help: use another name
        "#]],
    );
}

#[test]
fn an_undeclared_retry_or_replay_topic_cannot_be_used() {
    let load_reader = |topic: &str| {
        try_load(&format!("name: t\nstages: {{a: {{id: x.y, from: in, to: out}}, b: {{from: {topic}, to: out}}}}"))
    };
    for topic in ["t.x.y.replay", "t.x.y.retry.2"] {
        let error = load_reader(topic).unwrap_err().to_string();
        assert!(error.contains(r#"only stage "a" may read"#), "{error}");
    }
    for topic in ["t.a.replay", "t.x.y.retry.last", "other.x.y.replay"] {
        load_reader(topic).unwrap();
    }
}

#[test]
fn names_that_cannot_be_used() {
    refused(
        r#"
        name: t
        stages:
          my stage: {from: in, to: out}
          s: {from: [in, in], to: out}
        collectors:
          s: {from: other.s.faults, to: rows}
        "#,
        expect![[r#"
            error: "my stage" cannot name a stage
             --> t.yaml:3:3
              |
            3 |   my stage: {from: in, to: out}
              |   ^^^^^^^^
            help: Kafka allows only a-z, A-Z, 0-9, ".", "_" and "-" in the name of a topic

            error: stage "s" already reads this topic, as "in"
             --> t.yaml:4:18
              |
            4 |   s: {from: [in, in], to: out}
              |                  ^^
            help: remove one of the two

            error: a stage is already named "s"
             --> t.yaml:6:3
              |
            6 |   s: {from: other.s.faults, to: rows}
              |   ^
            help: rename one: each needs a group and a fault topic of its own
        "#]],
    );
}

#[test]
fn tombstones_must_be_stated_for_routes_and_new_keys() {
    refused(
        r#"
        name: t
        processor_resources: [{label: rekey, mutation: meta kafka_key = this.id}]
        stages:
          routed: {from: in, to: [{check: this.late, stream: late}]}
          rekeyed: {from: in, to: out, processors: [try: [resource: rekey]]}
          cleared: {from: in, to: out, processors: [mutation: meta = deleted()]}
        "#,
        expect![[r#"
            error: stage "routed" has routes, so it must set `tombstones`
             --> t.yaml:4:3
              |
            4 |   routed: {from: in, to: [{check: this.late, stream: late}]}
              |   ^^^^^^
            help: a record with a null value that is forwarded unprocessed may delete the wrong row; set `tombstones` to `drop`, `pass` or `process`

            error: stage "rekeyed" assigns kafka_key, so it must set `tombstones`
             --> t.yaml:5:3
              |
            5 |   rekeyed: {from: in, to: out, processors: [try: [resource: rekey]]}
              |   ^^^^^^^
            help: a record with a null value that is forwarded unprocessed may delete the wrong row; set `tombstones` to `drop`, `pass` or `process`
        "#]],
    );
}

#[test]
fn a_route_that_nothing_reaches() {
    refused(
        r#"
        name: t
        stages:
          s: {from: in, tombstones: drop, to: [{stream: rest}, {check: this.late, stream: late}]}
        "#,
        expect![[r#"
            error: no record can reach this route
             --> t.yaml:3:83
              |
            3 |   s: {from: in, tombstones: drop, to: [{stream: rest}, {check: this.late, stream: late}]}
              |                                                                                   ^^^^
            help: the previous route has no `check`, so it matches every record; put that one last, or give it `continue: true`
        "#]],
    );
}

#[test]
fn malformed_steps() {
    refused(
        r#"
        - maping: root = this
        - dedupe: {cache: keys, key: x}
        - aws_lambda: {}
        - label: lonely
        - mapping: root = this
          mutation: root = this
        - fail:
          message: not indented
        - try_catch: {procesors: []}
        - {noop: {}, timeout: 5}
        - noop
        - log: {level: loud}
        - mapping: ""
        "#,
        expect![[r#"
            error: unknown processor "maping"
             --> t.yaml:8:9
              |
            8 |       - maping: root = this
              |         ^^^^^^
            help: did you mean "mapping"?

            error: nothing in `cache_resources` is labelled "keys"
             --> t.yaml:9:25
              |
            9 |       - dedupe: {cache: keys, key: x}
              |                         ^^^^
            help: define it there, at the top level of the file

            error: there is no "aws_lambda" processor here
              --> t.yaml:10:9
               |
            10 |       - aws_lambda: {}
               |         ^^^^^^^^^^
            help: write it as a processor of your own in Rust, or put it behind a service that the stage calls

            error: this step names no processor
              --> t.yaml:11:9
               |
            11 |       - label: lonely
               |         ^^^^^
            help: a step looks like `- mapping: root = this`

            error: this step is already a `mapping`
              --> t.yaml:13:9
               |
            13 |         mutation: root = this
               |         ^^^^^^^^
            help: start a new step with `- mutation:`

            error: unknown key "message" in a step
              --> t.yaml:15:9
               |
            15 |         message: not indented
               |         ^^^^^^^
            help: if it is a key of `fail`, indent it further

            error: unknown key "procesors"
              --> t.yaml:16:21
               |
            16 |       - try_catch: {procesors: []}
               |                     ^^^^^^^^^
            help: did you mean "processors"?

            error: expected a length of time
              --> t.yaml:17:29
               |
            17 |       - {noop: {}, timeout: 5}
               |                             ^
            help: write a number with its unit, such as 500ms, 5s or 1m30s

            error: expected a step
              --> t.yaml:18:9
               |
            18 |       - noop
               |         ^^^^
            help: a step looks like `- mapping: root = this`

            error: expected one of: TRACE, DEBUG, INFO, WARN, ERROR
              --> t.yaml:19:22
               |
            19 |       - log: {level: loud}
               |                      ^^^^

            error: the mapping is empty
              --> t.yaml:20:18
               |
            20 |       - mapping: ""
               |                  ^
            help: `root = this` passes a record on as it is
        "#]],
    );
}

#[test]
fn misplaced_catches() {
    refused(
        r#"
        - catch: []
        - {try: [], enabled: false}
        - catch: []
        - catch: []
        - processors: [catch: []]
        "#,
        expect![[r#"
            error: this catch has no step before it
             --> t.yaml:8:9
              |
            8 |       - catch: []
              |         ^^^^^
            help: put it after the steps that may fail, in the same list

            error: this catch follows a step that is disabled
              --> t.yaml:10:9
               |
            10 |       - catch: []
               |         ^^^^^
            help: disable both, or neither

            error: this catch follows another catch
              --> t.yaml:11:9
               |
            11 |       - catch: []
               |         ^^^^^
            help: join the two; to guard the steps of a catch, put a `try_catch` inside it

            error: this catch has no step before it
              --> t.yaml:12:22
               |
            12 |       - processors: [catch: []]
               |                      ^^^^^
            help: put it after the steps that may fail, in the same list
        "#]],
    );
}

#[test]
fn asking_for_the_error_outside_a_catch() {
    refused(
        r#"
        - mapping: root = this
        - switch:
            - check: this.a && errored()
              processors: []
        "#,
        expect![[r#"
            error: this asks about a failure outside any catch, where there never is one
              --> t.yaml:10:30
               |
            10 |           - check: this.a && errored()
               |                              ^^^^^^^^^
            help: a failed record skips to the next catch: move this into a `catch`, or read @error after a `try_catch`
        "#]],
    );
}

#[test]
fn mistakes_with_resources() {
    refused(
        r#"
        name: t
        processor_resources:
          - {label: a, try: [resource: b]}
          - {label: b, resource: a}
          - {label: why, mapping: root = error()}
          - {noop: {}}
        stages:
          s: {from: in, to: out, processors: [resource: whi, resource: why]}
        "#,
        expect![[r#"
            error: the resource "a" uses itself
             --> t.yaml:4:26
              |
            4 |   - {label: b, resource: a}
              |                          ^
            help: to repeat steps, use `while`

            error: this asks about a failure outside any catch, where there never is one
             --> t.yaml:5:34
              |
            5 |   - {label: why, mapping: root = error()}
              |                                  ^^^^^^^
            help: a failed record skips to the next catch: move this into a `catch`, or read @error after a `try_catch`

            error: a resource needs a `label`, by which stages use it
             --> t.yaml:6:6
              |
            6 |   - {noop: {}}
              |      ^^^^

            error: no resource is labelled "whi"
             --> t.yaml:8:49
              |
            8 |   s: {from: in, to: out, processors: [resource: whi, resource: why]}
              |                                                 ^^^
            help: did you mean "why"?
        "#]],
    );
}

#[test]
fn an_undo_within_an_undo() {
    refused(
        r#"
        - {noop: {}, undo: [{noop: {}, undo: []}]}
        "#,
        expect![[r#"
            error: a step of this `undo` has an `undo` of its own, which could never run
             --> t.yaml:8:10
              |
            8 |       - {noop: {}, undo: [{noop: {}, undo: []}]}
              |          ^^^^
        "#]],
    );
}

#[test]
fn a_bad_mapping_is_shown_inside_the_file_that_it_imports() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("maps.blobl"), "map tidy {\n  root = this.trm()\n}\n").unwrap();
    let path = directory.path().join("t.yaml");
    let yaml = topology_of("- mapping: |\n    import \"maps.blobl\"\n    root = this.apply(\"tidy\")");
    let shown = with_options(false, |options| load_text(&path, &yaml, options)).unwrap_err().to_string();
    expect![[r#"
        error: there is no method called `trm`
         --> DIR/maps.blobl:2:15
          |
        2 |   root = this.trm()
          |               ^^^
        help: did you mean `trim`?"#]]
    .assert_eq(&shown.replace(directory.path().to_str().unwrap(), "DIR"));
}

#[test]
fn limits_of_size_and_nesting() {
    let first = |yaml: &str| try_load(yaml).unwrap_err().iter().next().unwrap().message.clone();
    let nested = |depth, open: &str, close: &str| format!("{}{}", open.repeat(depth), close.repeat(depth));
    let steps = |depth| topology_of(&format!("- try: [{}]", nested(depth, "{try: [", "]}")));
    let aliases: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let resources: String = (0..5_000).map(|n| format!("- {{label: r{n}, resource: r{}}}\n", n + 1)).collect();
    assert!(try_load(&steps(31)).is_ok());
    let messages = [
        first(&steps(32)),
        first(&format!("name: t\nstages: {{s: {{from: a, to: b}}}}\nprocessor_resources:\n{resources}")),
        first(&nested(200, "[", "]")),
        first(&format!("a0: &a0 x\n{aliases}")),
        first(&topology_of("- noop: {}").replace("name: t", &format!("name: {}", "t".repeat(241)))),
    ];
    expect![[r#"
        [
            "steps nest deeper here than the limit of 32",
            "steps nest deeper here than the limit of 32",
            "this nests deeper than the limit of 128 levels",
            "aliases expand the file past the limit of 16 MiB",
            "this name results in a topic name of 252 characters",
        ]
    "#]]
    .assert_debug_eq(&messages);
}
