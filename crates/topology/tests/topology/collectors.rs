//! Collectors, and the fault streams that they read.

use catchment_record::{Header, Record};
use expect_test::{Expect, expect};

use crate::harness::{input, load, settle, value};

fn fault(fields: &str, source: &str, payload: &str) -> String {
    let cause = r#""v":1,"id":"parser/in/0/17/1","what":"invalid","code":17,"kind":"rejected","topology":"t""#;
    let step = r#""revision":"9f2c41d0","stage":"parser","name":"fail","label":"","path":"stages.parser.processors.0""#;
    let source = format!(r#""source":{{"topic":"{source}","partition":0,"offset":17,"timestamp":0}}"#);
    let rest = format!(r#""failed_at":"2027-01-02T14:00:00.123Z","attempt":1,"node":"n1","payload":"{payload}""#);
    format!(r#"{{{fields}"_error":{{{cause},{step},{source},{rest}}}}}"#)
}

fn usual() -> String {
    fault(r#""A":10,"B":20,"#, "in", "inline")
}

#[track_caller]
fn collect(keys: &str, records: &[Record<'_>], expected: Expect) {
    let stages = "stages: {parser: {from: [in, other], to: out}}";
    let topology = load(&format!("name: t\n{stages}\ncollectors: {{errors: {{to: rows, {keys}}}}}"));
    let rows = records.iter().map(|record| settle(&topology.stages[1], &input("t.parser.faults", *record)));
    expected.assert_eq(&rows.collect::<String>());
}

#[test]
fn columns_are_renamed_and_key_and_headers_pass() {
    let (fault, headers) = (usual(), &[Header { name: b"traceparent", value: Some(b"00-1") }]);
    let record = Record { key: Some(b"k"), headers, ..value(&fault) };
    collect(
        "from: !parser, message: errMsg, code: errCode, stage: errStage",
        &[record],
        expect![[r#"
        rows <- {"A":10,"B":20,"errMsg":"invalid","errCode":17,"errStage":"parser"} key=k [traceparent=00-1]
    "#]],
    );
}

#[test]
fn a_key_left_out_is_the_usual_column_and_one_with_no_value_drops_it() {
    collect(
        "from: !parser, code: , stage: ''",
        &[value(&usual())],
        expect![[r#"
        rows <- {"A":10,"B":20,"msg":"invalid"}
    "#]],
    );
}

#[test]
fn more_columns_come_from_a_map_or_a_list() {
    collect(
        "from: !parser, payload: none, columns: {at: source.offset}",
        &[value(&usual())],
        expect![[r#"
        rows <- {"msg":"invalid","code":17,"stage":"parser","at":17}
    "#]],
    );
    collect(
        "from: !parser, payload: text, columns: [kind, source.topic]",
        &[value(&usual())],
        expect![[r#"
        rows <- {"raw":"{\"A\":10,\"B\":20}","msg":"invalid","code":17,"stage":"parser","kind":"rejected","source_topic":"in"}
    "#]],
    );
}

#[test]
fn a_row_that_does_not_fit_the_schema_is_the_collectors_fault() {
    let misfit = fault(r#""A":"ten","#, "in", "inline");
    collect(
        "from: !parser, schema: {msg: string, A: int, C: 'int?'}",
        &[value(&usual()), value(&misfit)],
        expect![[r#"
            rows <- {"msg":"invalid","A":10,"C":null}
            fault schema -3 at collectors.errors (collector): the row does not fit the collector's schema: "A" must be int, but is a string
        "#]],
    );
}

#[test]
fn a_tombstones_fault_gives_a_row_and_junk_gives_a_fault() {
    let of_tombstone = fault("", "in", "null");
    let records = [value(&of_tombstone), value("junk"), Record { value: None, ..value("") }];
    collect(
        "from: !parser",
        &records,
        expect![[r#"
        rows <- {"raw":null,"msg":"invalid","code":17,"stage":"parser"}
        fault decode -1 at collectors.errors (collector): not a fault record: the value is not a JSON object
        fault decode -1 at collectors.errors (collector): not a fault record: the value is not a JSON object
    "#]],
    );
}

#[test]
fn a_streams_faults_are_those_from_its_topic() {
    let (ours, theirs) = (usual(), fault("", "other", "inline"));
    collect(
        "from: !in",
        &[value(&ours), value(&theirs), value("junk")],
        expect![[r#"
        rows <- {"A":10,"B":20,"msg":"invalid","code":17,"stage":"parser"}
        skipped
        fault decode -1 at collectors.errors (collector): not a fault record: the value is not a JSON object
    "#]],
    );
    collect(
        "from: [!in, !parser]",
        &[value(&theirs)],
        expect![[r#"
        rows <- {"msg":"invalid","code":17,"stage":"parser"}
    "#]],
    );
}
