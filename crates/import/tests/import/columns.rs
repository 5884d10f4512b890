//! Column types and null markers.

use catchment_import::{DecimalMark, TableOptions};

use crate::{assert_ambiguous, read_csv_with, read_file};

fn create_mark_options(mark: DecimalMark) -> TableOptions {
    TableOptions { decimal_mark: Some(mark), ..TableOptions::default() }
}

fn create_text_options(name: &str) -> TableOptions {
    TableOptions { text_columns: vec![name.into()], ..TableOptions::default() }
}

#[test]
fn a_column_has_one_type_and_loses_no_digit() {
    assert_eq!(
        read_file("in.csv", "zip,id,ok,sum\n10001,9007199254740993,TRUE,\"1,234.50\"\n02134,1e-3,false,.5\n"),
        [
            r#"{"zip":"10001","id":9007199254740993,"ok":true,"sum":1234.50}"#,
            r#"{"zip":"02134","id":1e-3,"ok":false,"sum":0.5}"#,
            r#"note: column "zip" is text, because line 3 is not a number"#,
        ]
    );
}

#[test]
fn default_null_markers_apply_only_to_numbers_and_booleans() {
    for marker in ["NA", "\"NA\"", "N/A", "null", "None", "NaN", "-"] {
        let records = read_file("in.csv", format!("country,n,ok\n{marker},{marker},{marker}\nNO,\"1\",true\n"));
        assert_eq!(records[0], format!(r#"{{"country":"{}","n":null,"ok":null}}"#, marker.trim_matches('"')));
    }
    let note = r#"note: column "country" keeps NA as text, first on line 2; --null NA makes it null"#;
    assert_eq!(read_file("in.csv", "country\nNA\n"), [r#"{"country":"NA"}"#, note]);
}

#[test]
fn explicit_null_markers_apply_to_every_column() {
    let options = TableOptions { null_markers: vec!["NA".into(), "?".into(), "-999".into()], ..Default::default() };
    assert_eq!(
        read_csv_with("tail,n\nNA,?\nna,-999\n?,1\n", options),
        [r#"{"tail":null,"n":null}"#, r#"{"tail":"na","n":null}"#, r#"{"tail":null,"n":1}"#]
    );
}

#[test]
fn a_text_column_keeps_numbers_and_default_null_markers() {
    let expected = [r#"{"a":"1.10","b":1}"#, r#"{"a":"-","b":2}"#];
    assert_eq!(read_csv_with("a,b\n1.10,1\n-,2\n", create_text_options("a")), expected);
    let error = &read_csv_with("a,b\n1,2\n", create_text_options("c"))[0];
    assert!(error.starts_with(r#"in.csv:1: --text-column names "c", which is not a column"#), "{error}");
}

#[test]
fn the_decimal_mark_is_detected_where_it_is_unambiguous() {
    assert_eq!(read_file("in.csv", "a;b\n1,234;1.000,5\n"), [r#"{"a":1.234,"b":1000.5}"#]);
    assert_eq!(read_file("in.csv", "a;b\n192.168.100.200;1.000,5\n")[0], r#"{"a":"192.168.100.200","b":1000.5}"#);
    assert_eq!(read_file("in.csv", "a;b\n1.234;0.5\n"), [r#"{"a":1.234,"b":0.5}"#]);
    assert_eq!(read_file("in.csv", "a;b\n1\u{a0}234,5;x\n"), [r#"{"a":1234.5,"b":"x"}"#]);
    assert_eq!(read_file("in.csv", "a,b\n1.234,x\n"), [r#"{"a":1.234,"b":"x"}"#]);
}

#[test]
fn an_ambiguous_number_is_an_error() {
    for content in [
        "a;b\n1,234;x\n",
        "a;b\n1.234;x\n",
        "a;b\n1.234;0,5\n",
        "b;a\n1.234,50;52.520\n2,50;48.137\n",
        "b,a\n\"1,234.50\",\"101,102\"\n2.5,\"200,300\"\n",
        "a;b\n1.234;1 000,5\n",
        "a,b\n\"1,234\",0.5\n",
        "a,b\n\"1,5\",x\n",
        "a,b\n12e3,x\n",
    ] {
        assert_ambiguous(content, 2, "--decimal-mark");
        assert_ambiguous(content, 2, r#"--text-column "a""#);
    }
    let content = "a;b\n1.234;x\n";
    assert_eq!(read_csv_with(content, create_mark_options(DecimalMark::Point)), [r#"{"a":1.234,"b":"x"}"#]);
    assert_eq!(read_csv_with(content, create_mark_options(DecimalMark::Comma)), [r#"{"a":1234,"b":"x"}"#]);
    assert_eq!(read_csv_with(content, create_text_options("a")), [r#"{"a":"1.234","b":"x"}"#]);
}

#[test]
fn digit_groups_without_a_fraction_stay_text() {
    let note =
        r#"note: column "a" is text, because line 2 has digit groups and no fraction; --decimal-mark makes it numbers"#;
    for cell in ["601 234 567", "192.168.100.200"] {
        assert_eq!(read_file("in.csv", format!("a;b\n{cell};0,5\n")), [&format!(r#"{{"a":"{cell}","b":0.5}}"#), note]);
    }
    assert_eq!(read_csv_with("a\n\"1,234,567\"\n", create_mark_options(DecimalMark::Point)), [r#"{"a":1234567}"#]);
}

#[test]
fn a_column_with_conflicting_decimal_marks_stays_text() {
    let content = "a;b\n1,5;x\n2.5;y\n";
    let expected = [r#"{"a":"1,5","b":"x"}"#, r#"{"a":"2.5","b":"y"}"#];
    for (options, reason) in [
        (TableOptions::default(), "line 2 needs a decimal comma, and line 3 a decimal point"),
        (create_mark_options(DecimalMark::Comma), "line 3 is not a number under the given --decimal-mark"),
    ] {
        let note = format!(r#"note: column "a" is text, because {reason}"#);
        assert_eq!(read_csv_with(content, options), [expected[0], expected[1], &note]);
    }
}

#[test]
fn a_quoted_cell_keeps_whitespace_and_a_lone_cr() {
    assert_eq!(read_file("in.csv", "a,b\r\n\" x\ry \",\"p\r\nq\"\r\n"), [r#"{"a":" x\ry ","b":"p\nq"}"#]);
}
