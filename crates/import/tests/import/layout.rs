//! The delimiter, the header and the rows of a table.

use std::num::NonZeroU64;

use catchment_import::{Options, TableOptions};

use crate::{assert_ambiguous, assert_rejected, import_file, read_csv_with, read_file, read_file_with};

fn create_header_options(line: u64) -> TableOptions {
    TableOptions { header_line: NonZeroU64::new(line), ..TableOptions::default() }
}

fn read_records(name: &str, content: &str) -> Vec<String> {
    import_file(name, content, &Options::default()).expect(content).0
}

#[test]
fn every_dialect_gives_the_same_records() {
    let expected = [r#"{"id":1,"name":"a, b","price":1.50}"#, r#"{"id":2,"name":"c","price":null}"#];
    for content in [
        "id,name,price\n1,\"a, b\",1.50\n2,c,\n",
        "id;name;price\n1;a, b;1,50\n2;c;NA",
        "id\tname\tprice\n1\ta, b\t1.50\n\t\t\n2\tc\t#N/A\n",
        "id | name | price\n1 | a, b | 1.50\n2 | c | \n",
        "sep=;\nid;name;price;;\n1;a, b;1.50;;\n2;c;;;\n",
        "\"id\",\" name \",\"price\"\n\"1\",\"a, b\",\"1.50\",\n\"2\",\"c\",\"NA\",\n",
    ] {
        assert_eq!(read_file("in.csv", content), expected, "{content}");
        assert_eq!(read_file("in", content), expected, "{content}");
    }
}

#[test]
fn a_delimiter_inside_cells_does_not_split_them() {
    assert_eq!(read_file("in.csv", "a,b\nx,p;q\ny,r;s\n"), [r#"{"a":"x","b":"p;q"}"#, r#"{"a":"y","b":"r;s"}"#]);
    assert_eq!(read_file("in.csv", "a\np;q\nr\n"), [r#"{"a":"p;q"}"#, r#"{"a":"r"}"#]);
}

#[test]
fn two_equally_plausible_delimiters_are_an_error() {
    let content = "name,size|unit\nbolt,4|mm\n";
    assert_ambiguous(content, 1, "--delimiter");
    let options = TableOptions { delimiter: Some(",".parse().unwrap()), ..TableOptions::default() };
    assert_eq!(read_csv_with(content, options), [r#"{"name":"bolt","size|unit":"4|mm"}"#]);
}

#[test]
fn a_title_above_the_header_is_skipped_with_a_note() {
    for title in ["Sales", "Sales,,", "# exported", "# exported\n# by Ada", "Sales\nMay 2024\n", "Sales,,\n,,"] {
        let header_line = title.split('\n').count() + 1;
        let note = format!("note: line {header_line} is the header, and the lines above it are skipped as a title");
        assert_eq!(read_file("in.csv", format!("{title}\na,b,c\n1,x,3\n")), [r#"{"a":1,"b":"x","c":3}"#, &note]);
    }
    for title in ["Contacts\n", "# Exported: 2024-05-01\n# Source: CRM"] {
        let content = format!("{title}\nname,city\nAda,London\n");
        assert_eq!(read_records("in.csv", &content), [r#"{"name":"Ada","city":"London"}"#]);
    }
}

#[test]
fn rows_that_may_be_a_title_or_records_are_an_error() {
    for (content, line) in [
        ("name\nAda\nSmith, John\n", 3),
        ("name\nAda\nSmith, John\nDoe, Jane\n", 3),
        ("# name\nSmith, John\nLee, Ann\n", 2),
        ("# name\nSmith,John\nLee,Ann\n", 2),
        ("name\nSmith,John\nDoe,Jane\n", 2),
        ("name\n\nSmith, John\nDoe, Jane\n", 3),
        ("address\nOak Lane\nMain Street,north\nHigh Street,12\n", 3),
        ("address\nMain Street, north\nHigh Street, 12\n", 2),
        ("name,\nAda,NA\nBob,3\n", 2),
        ("Sales, by month\na,b,c\n1,2,3\n", 2),
        ("Details,,Values\nid,name,price\n1,x,2\n", 1),
    ] {
        assert_ambiguous(content, line, "--header-line");
    }
}

#[test]
fn header_line_selects_the_header() {
    let content = "name\nSmith,John\nDoe,Jane\n";
    assert_eq!(
        read_csv_with(content, create_header_options(1)),
        [r#"{"name":"Smith,John"}"#, r#"{"name":"Doe,Jane"}"#]
    );
    assert_eq!(read_csv_with(content, create_header_options(2)), [r#"{"Smith":"Doe","John":"Jane"}"#]);
    assert_eq!(read_csv_with("\"Sales; May\r\n\r\na,b\r\n1,2", create_header_options(3)), [r#"{"a":1,"b":2}"#]);
    for line in [2, 9] {
        let error = &read_csv_with("a\n\nb\n", create_header_options(line))[0];
        assert!(error.starts_with(&format!("in.csv:{line}: --header-line names a line that is blank")), "{error}");
    }
}

#[test]
fn a_first_row_with_typed_values_is_an_error() {
    for first_row in ["1,x", "Ada,1990", "1,2", "\"7\",\"x\"", "007,x", "2024-01-15T10:00:00Z,x", "x,true", "x,$3"] {
        let content = format!("{first_row}\ny,z\n");
        assert_ambiguous(&content, 1, "--header-line 1");
        assert_ambiguous(&content, 1, "--columns");
    }
    assert_eq!(read_csv_with("land,2023\nNO,1\n", create_header_options(1)), [r#"{"land":"NO","2023":1}"#]);
    let options = TableOptions { column_names: vec!["name".into(), "born".into()], ..TableOptions::default() };
    let expected = [r#"{"name":"Ada","born":1990}"#, r#"{"name":"Bob","born":1985}"#];
    assert_eq!(read_csv_with("Ada;1990\nBob;1985\n", options), expected);
}

#[test]
fn a_row_that_resembles_units_is_a_record() {
    assert_eq!(
        read_file("in.csv", "id,status\n-,ERR\n1,200\n"),
        [
            r#"{"id":null,"status":"ERR"}"#,
            r#"{"id":1,"status":"200"}"#,
            r#"note: column "status" is text, because line 2 is not a number"#
        ]
    );
    let note = "note: line 2: only empty cells and null markers, and sent as a record like every other row";
    assert_eq!(read_file("in.csv", "a,b\n,-\nx,1\n"), [r#"{"a":null,"b":null}"#, r#"{"a":"x","b":1}"#, note]);
    for row in [",kg,$", ",-,-", "(text),[kg],[EUR]", "nut,light,cheap"] {
        assert_eq!(read_records("in.csv", &format!("name,mass,price\n{row}\nbolt,2,1.50\n")).len(), 2, "{row}");
    }
}

#[test]
fn a_short_last_row_is_a_record() {
    let note = "note: line 3: fewer cells than the header, so the last fields are null";
    let expected = [r#"{"name":"Ada","age":36}"#, r#"{"name":"Cy","age":null}"#, note];
    assert_eq!(read_file("in.csv", "name,age\nAda,36\nCy\n"), expected);

    let unterminated = "name,age\nAda,36\nCy";
    assert_ambiguous(unterminated, 3, "--allow-truncated");
    assert_eq!(read_csv_with(unterminated, TableOptions { allow_truncated: true, ..Default::default() }), expected);
}

#[test]
fn a_row_labelled_total_is_a_record() {
    let note = "note: line 3: labelled as a total, and sent as a record like every other row";
    assert_eq!(
        read_file("in.csv", "a,b\nShell,1\nTotal,2\n"),
        [r#"{"a":"Shell","b":1}"#, r#"{"a":"Total","b":2}"#, note]
    );
}

#[test]
fn a_repeated_header_is_an_error_or_a_record() {
    let content = "a,b\nx,y\na,b\n";
    assert_ambiguous(content, 3, "--header-line 1");
    assert_eq!(read_csv_with(content, create_header_options(1)), [r#"{"a":"x","b":"y"}"#, r#"{"a":"a","b":"b"}"#]);
}

#[test]
fn only_blank_rows_are_skipped() {
    let note = "note: line 3 and 1 more: skipped as blank, because it contains only delimiters";
    assert_eq!(read_file("in.csv", "a,b\n\n,\n1,2\n \n,\n"), [r#"{"a":1,"b":2}"#, note]);
    assert_eq!(read_file("in.csv", "a\n\"\"\nx\n"), [r#"{"a":null}"#, r#"{"a":"x"}"#]);
}

#[test]
fn every_column_gets_a_unique_name() {
    assert_eq!(read_records("in.csv", ",a,a,a_2\n1,2,3,4\n"), [r#"{"column_1":1,"a":2,"a_3":3,"a_2":4}"#]);
    assert_eq!(read_csv_with("a,,c\n1,2,3\n", create_header_options(1))[0], r#"{"a":1,"column_2":2,"c":3}"#);
}

#[test]
fn a_malformed_table_sends_nothing() {
    assert_rejected(
        "in.csv",
        "a,b\r\n\"x\r\ny\",2\r\n3,4,5\r\n",
        "in.csv:4: the row has 3 cells, but the header has 2",
    );
    assert_rejected("in.csv", "a,b\nx,y,z\nx,y,z\n", "in.csv:2: the row has 3 cells");
    assert_rejected("in.csv", "a,b\n1,\"x\n2,y\n", "in.csv:2: cell 2 opens a quote");
    assert_rejected("in.csv", "a,b\n1,\"x\n2,\"y\"\n", "in.csv:2: cell 2 opens a quote");
    assert_rejected("in.csv", b"a,b\n1,caf\xE9\n", "in.csv:2: the text is not UTF-8");
}

#[test]
fn irregular_text_of_unknown_format_is_not_a_table() {
    assert_rejected("in", "started, waiting\nready\n", "in:1: the format is ambiguous");
    assert_eq!(read_file("in", "name\nAda\n"), ["name", "Ada"]);
    let options = Options { table: create_header_options(1), ..Options::default() };
    assert_eq!(read_file_with("in", "name\nAda\n", &options), [r#"{"name":"Ada"}"#]);
}
