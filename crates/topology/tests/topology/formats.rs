//! Archives, compression, schemas, bounds and metrics.

use catchment_processors::Registry;
use catchment_record::Record;
use catchment_topology::{LoadOptions, load_text};
use expect_test::expect;

use crate::harness::{check, check_records, input, load, refused, settle, topology_of, value};

fn outcome(steps: &str, text: &str) -> String {
    settle(&load(&topology_of(steps)).stages[0], &input("in", value(text)))
}

#[test]
fn text_formats_come_apart() {
    check(
        "- unarchive: {format: json_array}",
        &[r#"[1.50,"a",{"b": 2}]"#, "[]", "{}", "[1"],
        expect![[r#"
        out <- 1.50
        out <- "a"
        out <- {"b":2}
        dropped
        fault decode -1 at stages.s.processors.0 (unarchive): expected an array, but the content is an object
        fault decode -1 at stages.s.processors.0 (unarchive): the content is not valid JSON: it ends too early at byte 2
    "#]],
    );
    check(
        "- unarchive: {format: json_documents}",
        &["\u{feff}{\"a\":1.0}\r\n[2] 3", "1 {"],
        expect![[r#"
        out <- {"a":1.0}
        out <- [2]
        out <- 3
        fault decode -1 at stages.s.processors.0 (unarchive): the content is not JSON documents: EOF while parsing an object at line 1 column 3
    "#]],
    );
    check(
        "- unarchive: {format: lines}",
        &["a\nb\n"],
        expect![[r#"
        out <- a
        out <- b
        out <- 
    "#]],
    );
    check(
        "- unarchive: {format: 'csv:;'}",
        &["\u{feff}a;b\r\n1;\"x;y\"\r\n", "a;b\n1"],
        expect![[r#"
        out <- {"a":"1","b":"x;y"}
        fault decode -1 at stages.s.processors.0 (unarchive): row 2 has more or fewer fields than the first
    "#]],
    );
}

#[test]
fn what_is_archived_comes_apart_again() {
    let round = |format: &str, keys: &str| {
        let steps = format!("- archive: {{format: {format}{keys}}}\n- unarchive: {{format: {format}}}");
        outcome(&format!("- unarchive: {{format: json_array}}\n{steps}"), "[1,22]")
    };
    for format in ["binary", "lines", "json_array"] {
        assert_eq!(round(format, ""), "out <- 1\nout <- 22\n", "{format}");
    }
    for format in ["tar", "zip"] {
        let expected = "out <- 1 [archive_filename=d/1]\nout <- 22 [archive_filename=d/22]\n";
        assert_eq!(round(format, ", path: 'd/${! this }'"), expected, "{format}");
        assert!(round(format, ", path: '../${! this }'").contains("has `..` in it"), "{format}");
        assert!(
            outcome(&format!("- unarchive: {{format: {format}}}"), &"junk".repeat(200)).starts_with("fault decode")
        );
    }
    let joined =
        |format: &str| outcome(&format!("- unarchive: {{format: lines}}\n- archive: {{format: {format}}}"), "a\nbc");
    assert_eq!(joined("concatenate"), "out <- abc\n");
    assert_eq!(joined("binary"), "out <- \0\0\0\x02\0\0\0\x01a\0\0\0\x02bc\n");
    assert!(joined("json_array").starts_with("fault decode"));
    assert!(outcome("- unarchive: {format: binary}", "\x7f\x7f\x7f\x7f\0\0\0\x09a").starts_with("fault decode"));
}

#[test]
fn archive_is_refused_where_it_could_only_join_separate_inputs() {
    refused(
        "- try: [{archive: {format: lines}}]\n- unarchive: {format: lines}",
        expect![[r#"
        error: `archive` cannot join separate inputs, since each settles alone
         --> t.yaml:8:34
          |
        8 |       - try: [{archive: {format: lines}}]
          |                                  ^^^^^
        help: put it after an `unarchive`; to wrap one record, use `mapping: root = [this]`
    "#]],
    );
    let nested = "- try: [{unarchive: {format: lines}}]\n- processors: [{archive: {format: concatenate}}]";
    assert_eq!(outcome(nested, "a\nb"), "out <- ab\n");
}

#[test]
fn split_makes_batches_for_the_steps_after_it() {
    let steps = "
        - unarchive: {format: lines}
        - split: {size: 3, byte_size: 4}
        - mapping: root = content().string() + batch_index().string()
        - archive: {format: concatenate}
    ";
    check(
        steps,
        &["a\nb\nc\nd\neeeee\nf\ng"],
        expect![[r#"
        out <- a0b1c2
        out <- d0
        out <- eeeee0
        out <- f0g1
    "#]],
    );
}

#[test]
fn bounds_drop_records_and_batches() {
    let steps = "- unarchive: {format: lines}\n- bounds_check: {max_part_size: 2, max_parts: 3}";
    check(
        steps,
        &["abc\n\nab", "a\nb\nc\nd"],
        expect![[r#"
        out <- ab
        dropped
    "#]],
    );
}

#[test]
fn what_is_compressed_comes_back() {
    let text = "again ".repeat(100);
    for algorithm in ["gzip", "pgzip", "zlib", "flate", "snappy", "lz4", "zstd"] {
        let (pack, unpack) =
            (format!("- compress: {{algorithm: {algorithm}}}"), format!("- decompress: {{algorithm: {algorithm}}}"));
        assert_eq!(outcome(&format!("{pack}\n{unpack}"), &text), format!("out <- {text}\n"));
        assert_eq!(outcome(&format!("{pack}\n- mapping: root = content().length() < 100"), &text), "out <- true\n");
        assert!(outcome(&unpack, "\u{7f}junk").starts_with("fault decode"), "{algorithm}");
    }
    refused(
        "- compress: {algorithm: gzip, level: 12}\n- decompress: {algorithm: gzp}",
        expect![[r#"
        error: `level` must be from 0 to 9, or -1 for the default
         --> t.yaml:8:9
          |
        8 |       - compress: {algorithm: gzip, level: 12}
          |         ^^^^^^^^

        error: unknown algorithm "gzp"
         --> t.yaml:9:33
          |
        9 |       - decompress: {algorithm: gzp}
          |                                 ^^^
        help: did you mean "gzip"?
    "#]],
    );
}

#[test]
fn what_would_grow_past_a_limit_is_a_fault() {
    let grown = "- mapping: root = content().repeat(2000)\n- decompress: {algorithm: gzip}";
    let shown = outcome(&format!("- compress: {{algorithm: gzip}}\n{grown}"), &"a".repeat(100_000));
    assert!(shown.starts_with("fault limit") && shown.contains("128 MiB"), "{shown:.200}");
    check(
        "- unarchive: {format: lines}",
        &[&"\n".repeat(1_000_000)],
        expect![[r#"
        fault limit -11 at stages.s.processors.0 (unarchive): there are over 1000000 parts
    "#]],
    );

    let mut tar = [0; 512];
    tar[0] = b'a';
    tar[124..135].copy_from_slice(b"02000000000");
    tar[148..156].fill(b' ');
    let sum: u32 = tar.iter().map(|byte| u32::from(*byte)).sum();
    tar[148..154].copy_from_slice(format!("{sum:06o}").as_bytes());
    check_records(
        "- unarchive: {format: tar}",
        &[Record { value: Some(&tar), ..value("") }],
        expect![[r#"
        fault limit -11 at stages.s.processors.0 (unarchive): the files are larger than 128 MiB
    "#]],
    );
}

#[test]
fn a_schema_failure_names_the_rule_and_not_the_record() {
    let steps = r#"- json_schema: {schema: '{"required": ["id"], "properties": {"id": {"type": "integer"}}}'}"#;
    check(
        steps,
        &[r#"{"id":1}"#, r#"{"id":"private"}"#, "{}", "{"],
        expect![[r#"
        out <- {"id":1}
        fault schema -3 at stages.s.processors.0 (json_schema): the value does not match the schema at `#/properties/id/type`: it is not of type "integer"
        fault schema -3 at stages.s.processors.0 (json_schema): the value does not match the schema at `#/required`: "id" is missing
        fault decode -1 at stages.s.processors.0 (json_schema): the content is not valid JSON: it ends too early at byte 1
    "#]],
    );
    refused(
        "- json_schema: {schema_path: 'https://localhost/s.json'}\n- json_schema: {schema: {type: 5}}",
        expect![[r#"
            error: a schema is never fetched
             --> t.yaml:8:36
              |
            8 |       - json_schema: {schema_path: 'https://localhost/s.json'}
              |                                    ^^^^^^^^^^^^^^^^^^^^^^^^^^
            help: save it beside the topology, and name that file

            error: the schema is not valid at `#/type`: 5 is not valid under any of the schemas listed in the 'anyOf' keyword
             --> t.yaml:9:32
              |
            9 |       - json_schema: {schema: {type: 5}}
              |                                ^^^^
        "#]],
    );
}

#[test]
fn a_streams_schema_holds_for_what_is_read_and_written() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("out.json");
    std::fs::write(&file, "\u{feff}{\"properties\": {\"n\": {\"maximum\": 5}}}\r\n").unwrap();
    let yaml = format!(
        "name: t\nstreams: {{in: {{schema: {{required: [n]}}}}, out: {{schema: {}}}}}\n\
         stages: {{s: {{from: in, to: out, processors: [{{mutation: root.n = this.n * 2}}, {{catch: []}}]}}}}",
        file.display()
    );
    let records =
        [value(r#"{"n":2}"#), value(r#"{"n":3}"#), value("{}"), value("x"), Record { value: None, ..value("") }];
    check_records(
        &yaml,
        &records,
        expect![[r#"
        out <- {"n":4}
        fault schema -3 at streams.out.schema (schema): the value does not match the schema at `#/properties/n/maximum`
        fault schema -3 at streams.in.schema (schema): the value does not match the schema at `#/required`: "n" is missing
        fault schema -3 at streams.in.schema (schema): the content is not valid JSON: expected a value at byte 0
        out <- <null>
    "#]],
    );
    let before = load(&yaml).stages[0].revision.clone();
    std::fs::write(&file, "{}").unwrap();
    assert_ne!(load(&yaml).stages[0].revision, before);
}

fn scrape(steps: &str, values: impl IntoIterator<Item = String>) -> Vec<String> {
    let (registry, metrics) = (&Registry::default(), &prometheus::Registry::new());
    let options = LoadOptions { environment: &|_| None, registry, metrics, brokers_overridden: false };
    let topology = load_text("t.yaml".as_ref(), &topology_of(steps), &options).unwrap();
    for text in values {
        assert_eq!(settle(&topology.stages[0], &input("in", value(&text))), format!("out <- {text}\n"));
    }
    let text = prometheus::TextEncoder::new().encode_to_string(&metrics.gather()).unwrap();
    text.lines().filter(|line| !line.starts_with('#') && !line.contains("_bucket")).map(str::to_owned).collect()
}

#[test]
fn metrics_of_each_type_leave_the_record_alone() {
    let steps = "
        - metric: {type: counter, name: seen}
        - metric: {type: counter, name: seen}
        - metric: {type: counter_by, name: sum, value: '${! content() }'}
        - metric: {type: gauge, name: last, value: '${! content() }'}
        - metric: {type: timing, name: took, value: '${! content() }'}
    ";
    expect![[r#"
        last{stage="s",topology="t"} -2
        seen{stage="s",topology="t"} 6
        sum{stage="s",topology="t"} 500000000
        took_sum{stage="s",topology="t"} 0.5
        took_count{stage="s",topology="t"} 1"#]]
    .assert_eq(&scrape(steps, ["500000000", "-2", "NaN"].map(str::to_owned)).join("\n"));
    refused(
        "- metric: {type: counter, name: a-b}\n- metric: {type: gauge, name: a}",
        expect![[r#"
        error: the name of a metric or a label has only letters, digits and `_`, and starts with no digit
         --> t.yaml:8:39
          |
        8 |       - metric: {type: counter, name: a-b}
          |                                       ^^^

        error: this type needs a `value`
         --> t.yaml:9:9
          |
        9 |       - metric: {type: gauge, name: a}
          |         ^^^^^^
    "#]],
    );
}

#[test]
fn labels_are_bounded() {
    let values = (0..1_500).map(|number| number.to_string()).chain(["x".repeat(200), "0".to_owned()]);
    let lines = scrape("- metric: {type: counter, name: seen, labels: {id: '${! content() }'}}", values);
    assert_eq!(lines.len(), 1_001);
    for series in [r#"seen{id="_other",stage="s",topology="t"} 501"#, r#"seen{id="0",stage="s",topology="t"} 2"#] {
        assert!(lines.iter().any(|line| line == series), "{series}");
    }
}

#[test]
fn no_file_of_an_archive_is_lost_without_a_fault() {
    let edited = |format: &str, edit: &str| {
        let pack = format!("- archive: {{format: {format}, path: 'file${{! this }}'}}");
        let steps = format!("{pack}\n- mapping: root = {edit}\n- unarchive: {{format: {format}}}");
        outcome(&format!("- unarchive: {{format: json_array}}\n{steps}"), "[1,2]")
    };
    let clash = edited("zip", r#"content().replace_all("file2", "file1")"#);
    assert!(clash.starts_with("fault decode") && clash.contains("two files of one name"), "{clash}");
    assert_eq!(edited("tar", "content().repeat(2)").matches("out <- ").count(), 4);
    assert!(edited("tar", r#"content() + "more""#).starts_with("fault decode"));
    assert!(edited("tar", r#""""#).starts_with("fault decode"));
}

#[test]
fn the_records_of_one_input_share_one_limit_on_memory() {
    for step in ["hoard: {}", "retry: {parallel: true, processors: [hoard: {}]}"] {
        let steps = format!("- unarchive: {{format: lines}}\n- {step}");
        assert_eq!(outcome(&steps, "a\nb").matches("out <- ").count(), 2);
        let shown = outcome(&steps, &"a\n".repeat(20));
        assert!(shown.starts_with("fault limit") && shown.contains("512 MiB"), "{shown}");
    }
}
