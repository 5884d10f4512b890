//! `check`, `graph`, `send`, `read` and `eval`, with their exit statuses.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn check_works_offline_and_makes_nothing() {
    let job = Job::new(Log::Embedded, &format!("{DOUBLE}{COLLECT}"));
    job.call(&["check", "job.yaml"], "").expect(0);
    assert!(!job.directory.path().join(".catchment").exists());
}

#[test]
fn a_bad_topology_is_status_2_with_its_place_and_a_hint() {
    let whole = format!("{DOUBLE}{COLLECT}");
    for (from, to, expected) in [
        ("processors:", "procesors:", &["job.yaml:6:5", "processors"][..]),
        ("this.n * 2", "this.n * * 2", &["job.yaml:6:"]),
        ("'!double'", "'!doubel'", &["job.yaml:10:", "!double"]),
        ("to: T.errors", "to: T.in", &["job.yaml:", "creates a cycle"]),
        ("T.out", "${NOT_SET}", &["job.yaml:7:", "NOT_SET"]),
    ] {
        let job = Job::new(Log::Embedded, &whole.replace(from, to));
        for verb in ["check", "run"] {
            let refusal = job.spawn(verb, &[], "").wait().expect(2);
            assert_has(&refusal.stderr, expected);
            assert_eq!(refusal.stdout, "");
        }
    }
}

#[test]
fn a_bad_call_is_status_2() {
    let job = Job::new(Log::Embedded, DOUBLE);
    assert_has(&job.call(&["check", "absent.yaml"], "").expect(2).stderr, &["absent.yaml"]);
    job.call(&["frobnicate"], "").expect(2);
    job.try_drain(&["--input", "no-equals-sign"]).expect(2);
    assert_has(&job.try_drain(&["--stages", "doubel"]).expect(2).stderr, &["double"]);
}

#[test]
fn unset_brokers_are_an_error_unless_a_flag_names_the_log() {
    let job = Job::new(Log::Embedded, &format!("kafka:\n  brokers: ${{KAFKA_BROKERS}}{DOUBLE}"));
    assert_has(&job.spawn("send", &["T.in"], good(1)).wait().expect(2).stderr, &["KAFKA_BROKERS"]);
    job.spawn("send", &["T.in", "--data", "here"], good(1)).wait().expect(0);
    assert!(job.directory.path().join("here").is_dir());
}

#[test]
fn graph_draws_stages_streams_and_faults() {
    let job = Job::new(Log::Embedded, &format!("{DOUBLE}{COLLECT}"));
    for (format, opening) in [("mermaid", "flowchart"), ("dot", "digraph")] {
        let drawing = job.call(&["graph", "job.yaml", "--format", format], "").expect(0).stdout;
        assert_has(&drawing, &[opening, &job.expand("T.in"), "double", "!double", &job.expand("T.errors")]);
    }
}

fn send_takes_each_format_and_read_gives_it_back(log: Log) {
    let job = Job::new(log, DOUBLE);
    job.write("in.csv", "\u{feff}id;n\r\n007;1,5\r\n");
    job.write("in.json", "[\n  {\"id\": 2, \"n\": 1.50}\n]");
    job.write("in.jsonl", b"{\"id\": \"c\"}\r\n\n{\"id\":\xFF\n");
    for file in ["in.csv", "in.json", "in.jsonl"] {
        job.spawn("send", &["T.in", file, "--key", "id"], "").wait().expect(0);
    }

    let expected = [
        Record::of(r#"{"id":"007","n":1.5}"#).with_key("007"),
        Record::of(r#"{"id":2,"n":1.50}"#).with_key("2"),
        Record::of(r#"{"id": "c"}"#).with_key("c"),
        Record::of(b"{\"id\":\xFF"),
    ];
    let stored = job.read("in");
    assert_eq!(stored.iter().map(|record| Record { timestamp: 0, ..record.clone() }).collect::<Vec<_>>(), expected);
    let read = |flags: &[&str]| job.spawn("read", &[&["T.in"], flags].concat(), "").wait().expect(0).stdout;
    assert_eq!(read(&["--json"]).lines().map(Record::from_listing).collect::<Vec<_>>(), stored);
    assert_eq!(read(&[]).lines().take(3).collect::<Vec<_>>(), texts(&expected[..3]));
}

#[test]
fn text_files_may_have_a_bom_or_be_utf16() {
    let job = Job::new(Log::Embedded, DOUBLE);
    let yaml = "name: t\nstreams: {a: {schema: schema.json}}\nstages:\n  s:\n    from: a\n    to: b\n    processors:\n      \
                - javascript: {file: script.js}\n      - mapping: from \"double.blobl\"\n";
    let files = [
        ("files.yaml", yaml),
        ("schema.json", r#"{"required":["n"]}"#),
        ("script.js", "benthos.v0_msg_set_structured({n: benthos.v0_msg_as_structured().n + 1});"),
        ("double.blobl", "root.n = this.n * 2"),
        ("records.jsonl", "{\"n\":20}\n"),
        ("copy.sql", "CREATE STREAM a (n INT); CREATE STREAM b (n INT); INSERT INTO b SELECT n FROM a;"),
    ];
    let encode_utf8 = |text: &str| text.as_bytes().to_vec();
    let encode_utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for encode in [encode_utf8, encode_utf16] {
        for (name, text) in files {
            job.write(name, encode(&format!("\u{feff}{text}")));
        }
        let trace = job.call(&["trace", "files.yaml", "s", "records.jsonl"], "").expect(0);
        assert_has(&trace.stdout, &[r#"{"n":42}"#]);
        assert_has(&job.call(&["eval", "double.blobl"], "{\"n\":2}\n").expect(0).stdout, &[r#"{"n":4}"#]);
        assert_has(&job.call(&["check", "copy.sql"], "").expect(0).stdout, &["1 stage"]);
    }
}

#[test]
fn mappings_and_input_may_have_any_line_terminator() {
    let job = Job::new(Log::Embedded, "stages: {s: {from: a, to: b, processors: [mapping: from \"main.blobl\"]}}");
    for terminator in ["\n", "\r\n", "\r"] {
        job.write("maps.blobl", ["# Helpers", "map double {", "  root = this * 2", "}"].join(terminator));
        job.write("main.blobl", ["import \"maps.blobl\"", "root.n = this.n.apply(\"double\")", ""].join(terminator));
        let input = [r#"{"n":1}"#, "", r#"{"n":21}"#, "{}"].join(terminator);
        let evaluation = job.call(&["eval", "main.blobl"], &input).expect(1);
        assert_eq!(evaluation.stdout, "{\"n\":2}\n{\"n\":42}\n");
        assert_has(&evaluation.stderr, &["line 4: "]);
        assert_has(&job.call(&["trace", "job.yaml", "s"], &input).expect(1).stdout, &[r#"{"n":2}"#, r#"{"n":42}"#]);
    }
    assert_eq!(job.call(&["eval", "main.blobl"], "{\"n\":\r1}\n").expect(0).stdout, "{\"n\":2}\n");
}

#[test]
fn table_flags_resolve_an_ambiguous_file() {
    let job = Job::new(Log::Embedded, DOUBLE);
    job.write("titled.csv", "Sales, May\nid:tail:n:note\n1:NA:1.234:x\n2:-999:5");
    job.write("headerless.csv", "3,NA\n");
    assert_has(&job.spawn("send", &["T.in", "headerless.csv"], "").wait().expect(1).stderr, &[".csv:1", "--columns"]);
    for arguments in [
        "T.in titled.csv --header-line 2 --delimiter : --decimal-mark comma --null NA --null -999 --text-column id \
         --allow-truncated",
        "T.in headerless.csv --columns id,country",
    ] {
        job.spawn("send", &arguments.split(' ').collect::<Vec<_>>(), "").wait().expect(0);
    }
    let expected = [
        r#"{"id":"1","tail":null,"n":1234,"note":"x"}"#,
        r#"{"id":"2","tail":null,"n":5,"note":null}"#,
        r#"{"id":3,"country":"NA"}"#,
    ];
    assert_eq!(texts(&job.read("in")), expected);
}

fn a_file_that_cannot_be_read_whole_sends_nothing(log: Log) {
    let job = Job::new(log, DOUBLE);
    job.send("in", [good(0)]);
    job.write("cut.json", format!("[\n{}", format!("{},\n", good(1)).repeat(50_000)));
    job.write("huge.jsonl", format!("{}\n\"{}\"", good(1), "x".repeat(2 << 20)));
    job.write("good.jsonl", good(1));
    for (arguments, expected) in [
        (&["T.in", "cut.json"][..], "cut.json:50002"),
        (&["T.in", "huge.jsonl"], "huge.jsonl:2"),
        (&["T.in", "absent.csv"], "absent.csv"),
        (&["T.in", "good.jsonl", "--key", "idd"], "did you mean"),
    ] {
        assert_has(&job.spawn("send", arguments, "").wait().expect(1).stderr, &[expected]);
    }
    job.try_drain(&["--input", "T.in=good.jsonl", "--input", "T.in=cut.json"]).expect(1);
    job.read_exactly::<1>("in");
}

#[test]
fn read_gives_one_line_for_a_value_of_several() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 1, &[]);
    job.kafka()
        .produce("in", &[Record::of("{\n  \"n\": 1\n}"), Record::default().with_key([0xFF]).with_header("h", None)]);
    assert_eq!(job.spawn("read", &["T.in"], "").wait().expect(0).stdout.lines().count(), 2);
    let listing = job.spawn("read", &["T.in", "--json"], "").wait().expect(0).stdout;
    assert_eq!(listing.lines().map(Record::from_listing).collect::<Vec<_>>(), job.read("in"));
}

fn eval(mapping: &str, flags: &[&str], input: impl AsRef<[u8]>) -> Ended {
    let job = Job::new(Log::Embedded, DOUBLE);
    job.write("m.blobl", mapping);
    job.call(&[&["eval", "m.blobl"], flags].concat(), input)
}

#[test]
fn eval_maps_each_line() {
    assert_eq!(eval("root.b = this.a", &[], "{\"a\":1}\n \n{\"a\":2}\n").expect(0).stdout, "{\"b\":1}\n{\"b\":2}\n");
    assert_eq!(eval("root.b = this.a", &["--mutation"], "{\"a\":1}").expect(0).stdout, "{\"a\":1,\"b\":1}\n");
    assert_eq!(eval("root.b = this.a", &["--raw"], "{\n\"a\":1}").expect(0).stdout, "{\"b\":1}\n");
}

#[test]
fn eval_tells_values_drops_and_errors_apart() {
    let mapping = "meta seen = @given\nroot = if this.n == 0 { deleted() } else { this.n * 2 }";
    let run = eval(mapping, &["--json", "--meta", r#"{"given":"g"}"#], [good(1), good(0), bad(2)].join("\n")).expect(1);
    let results: Vec<Value> = run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(results[..2], [json!({"value": "2", "meta": {"given": "g", "seen": "g"}}), json!({"dropped": true})]);
    assert_has(results[2]["error"].as_str().unwrap(), &["this.n"]);
    assert_has(
        &eval("root = content()", &["--json", "--raw"], b"\xFF").expect(0).stdout,
        &[r#""value_base64":"/w==""#],
    );
}

#[test]
fn eval_of_a_mapping_that_does_not_compile_is_status_2() {
    assert_has(&eval("root.a = 1\nroot.b = this.", &[], "{}").expect(2).stderr, &["m.blobl:2:"]);
}

on_both_logs!(send_takes_each_format_and_read_gives_it_back, a_file_that_cannot_be_read_whole_sends_nothing);
