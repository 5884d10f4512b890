//! Format detection, JSON, keys and limits.

use catchment_import::{Format, Options, Source};

use crate::{assert_rejected, read_file, read_file_with};

fn create_key_options(path: &str) -> Options {
    Options { key: Some(path.into()), ..Options::default() }
}

#[test]
fn a_malformed_line_is_sent_unchanged_at_any_position() {
    let good = r#"{"a": 1.10}"#;
    for malformed in ["{\"a\":", "[", "[1, 2", "[1,2]", "oops, not json", "{", " {\"a\":004} "] {
        for name in ["in.jsonl", "in.json", "in"] {
            for lines in [[malformed, good, good], [good, malformed, good], [good, good, malformed]] {
                assert_eq!(read_file(name, lines.join("\n")), lines, "{name}");
            }
        }
    }
    assert_eq!(read_file("in.jsonl", b"\"\xC3\x28\""), ["\"\u{fffd}(\""]);
    assert_eq!(read_file("in", "oops, not json\n"), ["oops, not json"]);
}

#[test]
fn boms_line_endings_and_blank_lines_make_no_difference() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for (name, clean) in [("in.jsonl", "{\"é\":1}\n"), ("in.json", "[\n{\"é\":1}\n]\n"), ("in.csv", "é\n1\n")] {
        for end in ["\n", "\r\n", "\r", "\n \n"] {
            let saved = format!("\u{feff}{}", clean.replace('\n', end));
            assert_eq!(read_file(name, &saved), [r#"{"é":1}"#], "{saved:?}");
            assert_eq!(read_file(name, utf16(&saved)), [r#"{"é":1}"#], "{saved:?}");
        }
        assert_eq!(read_file(name, ""), [""; 0]);
    }
}

#[test]
fn json_in_any_layout_gives_one_line_a_record() {
    let records = [r#"{"z":123456789012345678901234567890.10,"a":" \" \\"}"#, r#"{"b":[1,{}]}"#];
    let first = "{\n  \"z\": 123456789012345678901234567890.10,\n  \"a\": \" \\\" \\\\\"\n}";
    for content in [
        format!("[{}]", records.join(",")),
        format!("[{}]", records.join(",\n")),
        format!("[\n{first},\n{{\"b\": [ 1, {{ }} ]}}\n]\n"),
        format!("{first}\n{}", records[1]),
        records.concat(),
    ] {
        assert_eq!(read_file("in.json", &content), records, "{content}");
        assert_eq!(read_file("in", &content), records, "{content}");
    }
}

#[test]
fn a_multiline_array_is_json_under_any_extension() {
    assert_eq!(read_file("in.jsonl", "[\n{\"a\":1},\n{\"a\":2}\n]\n"), [r#"{"a":1}"#, r#"{"a":2}"#]);
    assert_rejected("in.json", "```json\n[\n  1\n]\n```\n", "in.json:1: invalid JSON");
}

#[test]
fn no_element_is_truncated_at_a_buffer_boundary() {
    let elements: Vec<_> = (0..60_000).map(|n| [format!("{n}.25e+1"), format!("\"é{n}\"")][n % 2].clone()).collect();
    for shift in 0..10 {
        assert!(read_file("in.json", format!("[{}{}]", " ".repeat(shift), elements.join(","))) == elements);
    }
}

#[test]
fn a_malformed_json_document_sends_nothing() {
    assert_rejected("in.json", "[\n{\"a\":1},\n{\"a\":2}\n", "in.json:4: the file ends before the array's closing `]`");
    assert_rejected("in.json", r#"[{"a":1},{"a"#, "in.json:1: the file ends in the middle of a JSON value");
    assert_rejected("in.json", "[{\"a\":1},\n{\"a\":2},\n]", "in.json:3: invalid JSON: a comma before");
    assert_rejected(
        "in",
        "{\n  \"a\": 1\n  \"b\": 2\n}",
        "in:3: invalid JSON: expected `,` or `}`\nhelp: fix the JSON",
    );
    assert_rejected("in.json", b"[\n\"\xE9\"]", "in.json:2: the text is not UTF-8");
}

#[test]
fn the_format_option_overrides_the_extension() {
    let options = |format| Options { format: Some(format), ..Options::default() };
    assert_eq!(read_file_with("in.json", "[1,2]", &options(Format::JsonLines)), ["[1,2]"]);
    assert_eq!(read_file_with("in.csv", "a,b\n1,x\n", &options(Format::Tsv)), [r#"{"a,b":"1,x"}"#]);
}

#[test]
fn a_binary_file_is_rejected_with_its_type() {
    assert_rejected("in.jsonl.gz", b"\x1F\x8B\x08", "in.jsonl.gz: the file is compressed");
    assert_rejected("in.csv", b"PK\x03\x04", "in.csv: the file is a workbook");
    assert_rejected("in.csv", b"a\0,\0b\0", "in.csv: the file is binary, or UTF-16 with no byte-order mark");
}

#[test]
fn a_record_over_the_limit_sends_nothing() {
    let (long, options) = ("x".repeat(60), Options { max_record_bytes: 100, ..create_key_options("a") });
    for (name, content) in [
        ("in.jsonl", format!("{{\"a\":1}}\n\n{long}{long}")),
        ("in.jsonl", format!("{{\"a\":1}}\n\n{{\"a\":\"{long}\"}}")),
        ("in.json", format!("[{{\"a\":1}},\n\n\"{long}{long}\"]")),
        ("in.csv", format!("a\nx\n\"{long}\n{long}\n")),
    ] {
        let error = &read_file_with(name, content, &options)[0];
        assert!(error.contains(":3: the record that begins here is larger than the limit of 100 bytes"), "{error}");
    }
}

#[test]
fn the_key_is_a_fields_text_or_digits() {
    let lines =
        [r#"{"u":{"id":"\u00e9"}}"#, r#"{"u.id":9007199254740993}"#, r#"{"u":{"id":null}}"#, r#"{"u":{"id":1}"#];
    let keys = ["é=", "9007199254740993=", "", ""];
    let expected: Vec<_> = keys.iter().zip(lines).map(|(key, line)| format!("{key}{line}")).collect();
    assert_eq!(read_file_with("in.jsonl", lines.join("\n"), &create_key_options("u.id")), expected);
    assert_eq!(read_file_with("in.csv", "id\n007\n", &create_key_options("id")), [r#"007={"id":"007"}"#]);
}

#[test]
fn a_key_that_no_record_has_is_rejected_with_a_suggestion() {
    assert_eq!(
        read_file_with("in.jsonl", r#"{"plane":{"tailnum":"N1"},"dest":"IAH"}"#, &create_key_options("TailNun")),
        ["in.jsonl: no record has the key's field, \"TailNun\"\nhelp: did you mean --key \"plane.tailnum\"?"]
    );
}

#[test]
fn the_summary_has_the_files_hash_and_later_growth_is_ignored() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "abc").unwrap();
    let mut source = Source::open(Some(file.path()), &Options::default()).unwrap();
    std::fs::write(&file, "abc\nmore").unwrap();
    let summary = source.check().unwrap();
    assert_eq!((summary.records, summary.bytes), (1, 3));
    assert_eq!(summary.sha256, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}
