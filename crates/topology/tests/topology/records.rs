//! Keys, headers, tombstones and routes.

use catchment_record::{Header, Record};
use expect_test::expect;

use crate::harness::{check, check_records, input, load, settle, topology_of, value};

const HEADERS: &[Header<'_>] = &[
    Header { name: b"t", value: Some(b"1") },
    Header { name: b"x", value: None },
    Header { name: b"t", value: Some(b"2") },
    Header { name: b"\xff", value: Some(b"") },
    Header { name: b"bin", value: Some(b"\xc3\x28") },
];

fn full(text: &str) -> Record<'_> {
    Record { key: Some(b"\x00\xff"), headers: HEADERS, ..value(text) }
}

fn tombstone() -> Record<'static> {
    Record { key: Some(b"k"), value: None, headers: &HEADERS[..1], ..value("") }
}

#[test]
fn key_and_headers_pass_unchanged() {
    check_records(
        r#"
        - mapping: root.a = 1
        "#,
        &[full("{}")],
        expect![[r#"
            out <- {"a":1} key=\x00\xff [t=1] [x=<null>] [t=2] [\xff=] [bin=\xc3(]
        "#]],
    );
}

#[test]
fn metadata_is_the_headers_and_the_records_place() {
    check_records(
        r#"
        - mapping: root = [@, @t, @kafka_key.type()]
        "#,
        &[full("{}")],
        expect![[r#"
            out <- [{"t":"2","x":null,"bin":"wyg=","kafka_key":"AP8=","kafka_topic":"in","kafka_partition":3,"kafka_offset":17,"kafka_timestamp_ms":1000,"kafka_tombstone":false},"2","bytes"] key=\x00\xff [t=1] [x=<null>] [t=2] [\xff=] [bin=\xc3(]
        "#]],
    );
}

#[test]
fn an_assigned_header_keeps_its_place_and_new_ones_go_last() {
    check_records(
        r#"
        - mutation: |
            meta count = 5
            meta t = "one"
            meta x = deleted()
            meta object = {"a": [1]}
            meta nothing = null
        "#,
        &[full("{}")],
        expect![[r#"
            out <- {} key=\x00\xff [t=one] [\xff=] [bin=\xc3(] [count=5] [object={"a":[1]}] [nothing=<null>]
        "#]],
    );
}

#[test]
fn clearing_metadata_keeps_the_key() {
    check_records(
        r#"
        - mutation: meta = deleted()
        "#,
        &[full("{}")],
        expect![[r#"
            out <- {} key=\x00\xff
        "#]],
    );
}

#[test]
fn clearing_metadata_keeps_an_earlier_steps_new_key() {
    check_records(
        r#"
        - mutation: meta kafka_key = "new"
        - mutation: meta = deleted()
        "#,
        &[full("{}")],
        expect![[r#"
            out <- {} key=new
        "#]],
    );
}

#[test]
fn copying_metadata_keeps_repeats_nulls_and_the_key() {
    check_records(
        r#"
        - mutation: meta = @.without("bin")
        "#,
        &[full("{}")],
        expect![[r#"
            out <- {} key=\x00\xff [t=1] [x=<null>] [t=2]
        "#]],
    );
}

#[test]
fn assigning_the_key_rekeys_and_own_keys_are_no_headers() {
    check_records(
        r#"
        - mutation: |
            meta kafka_key = this.key.or(deleted())
            meta kafka_topic = "other"
            meta http_status_code = 200
            meta _last_error = "x"
        "#,
        &[r#"{"key":"a"}"#, r#"{"key":7}"#, "{}"].map(|text| Record { key: Some(b"old"), ..value(text) }),
        expect![[r#"
            out <- {"key":"a"} key=a
            out <- {"key":7} key=7
            out <- {}
        "#]],
    );
}

#[test]
fn a_mapping_can_make_a_tombstone() {
    check(
        r#"
        - mutation: meta kafka_tombstone = this.gone
        "#,
        &[r#"{"gone":true}"#, r#"{"gone":false}"#, r#"{"gone":"yes"}"#],
        expect![[r#"
            out <- <null>
            out <- {"gone":false}
            fault mapping -2 at stages.s.to (route): kafka_tombstone must be true or false, but is a string
        "#]],
    );
}

#[test]
fn content_that_cannot_be_written_is_a_fault() {
    check(
        r#"
        - mapping: root.text = content().string().slice(0, 1)
        "#,
        &["é"],
        expect![[r#"
            fault mapping -2 at stages.s.to (route): cannot write a string that is not valid UTF-8 as JSON; use .bytes() or .encode() for binary data
        "#]],
    );
}

#[test]
fn a_tombstone_skips_the_steps_but_an_empty_value_does_not() {
    check_records(
        r#"
        name: t
        stages:
          s: {from: in, to: out, processors: [mapping: root.a = 1]}
        "#,
        &[tombstone(), value("")],
        expect![[r#"
            out <- <null> key=k [t=1]
            out <- {"a":1}
        "#]],
    );
}

#[test]
fn tombstones_can_be_dropped() {
    check_records(
        r#"
        name: t
        stages:
          s: {from: in, to: out, processors: [mapping: root.a = 1], tombstones: drop}
        "#,
        &[tombstone()],
        expect![[r#"
            dropped
        "#]],
    );
}

#[test]
fn a_processed_tombstone_stays_null_until_its_content_is_set() {
    check_records(
        r#"
        - mutation: meta seen = @kafka_tombstone
        - mapping: root = if @kafka_key == "fill" { "" }
        "#,
        &[tombstone(), Record { key: Some(b"fill"), ..tombstone() }],
        expect![[r#"
            out <- <null> key=k [t=1] [seen=true]
            out <-  key=fill [t=1] [seen=true]
        "#]],
    );
}

#[test]
fn the_first_matching_route_is_taken_and_none_is_a_fault() {
    check(
        r#"
        name: t
        stages:
          s:
            from: in
            tombstones: drop
            to:
              - {check: this.n > 10, stream: big}
              - {check: this.n > 0, stream: small}
              - {check: this.n < -10, stream: big}
        "#,
        &[r#"{"n":11}"#, r#"{"n":1}"#, r#"{"n":-11}"#, r#"{"n":0}"#, "{}"],
        expect![[r#"
            big <- {"n":11}
            small <- {"n":1}
            big <- {"n":-11}
            fault no_route -10 at stages.s.to (route): the record matches no route
            fault mapping -2 at stages.s.to.0 (route): failed assignment (line 1): cannot compare null (this.n) with a number
        "#]],
    );
}

#[test]
fn a_tombstone_is_routed_by_its_metadata_alone() {
    check_records(
        r#"
        name: t
        stages:
          s:
            from: in
            tombstones: pass
            to: [{check: this.late, stream: late}, {check: '@kafka_key == "k"', stream: k}, {stream: rest}]
        "#,
        &[tombstone(), Record { key: None, ..tombstone() }, value("")],
        expect![[r#"
            k <- <null> key=k [t=1]
            rest <- <null> [t=1]
            fault decode -1 at stages.s.to.0 (route): failed assignment (line 1): the content is not valid JSON: it is empty
        "#]],
    );
}

#[test]
fn copying_all_metadata_does_not_keep_a_processed_tombstone_null() {
    let tombstone = Record { value: None, ..value("") };
    for (mappings, expected) in [
        (&["meta = @\\nroot = 1"][..], "1"),
        (&["meta = @.without(\\\"x\\\")", "root = 1"], "1"),
        (&["root = 1", "meta = @", "meta = @"], "1"),
        (&["meta = @"], "<null>"),
        (&["meta = @\\nmeta kafka_tombstone = true\\nroot = 1"], "<null>"),
        (&["meta kafka_tombstone = true\\nroot = 1", "meta = @"], "<null>"),
    ] {
        let steps: String = mappings.iter().map(|mapping| format!("- mapping: \"{mapping}\"\n")).collect();
        let stage = &load(&topology_of(&steps)).stages[0];
        assert_eq!(settle(stage, &input("in", tombstone)), format!("out <- {expected}\n"), "{steps}");
    }
}
