//! Generated files, each checked against an independent model.

use catchment_import::{Format, Options};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

use crate::import_file;

/// Cells that resemble units, remarks, totals and null markers, or that need quotes.
const CELLS: &[&str] = &["NA", "-", "None", "ERR", "kg", "(m)", "Total", "# x", "7", "007", "é", "x, y", "x;\"y\"\nz"];

fn parse_records(records: &[String]) -> Vec<Value> {
    records.iter().map(|record| serde_json::from_str(record).expect(record)).collect()
}

/// Returns the value of `cell` in a `column` of [`CELLS`].
fn compute_expected_value(cell: &str, column: &[&str]) -> Value {
    let is_numeric = column.contains(&"7") && column.iter().all(|cell| ["7", "NA", "-", "None"].contains(cell));
    match cell {
        "7" if is_numeric => json!(7),
        _ if is_numeric => Value::Null,
        _ => json!(cell),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(2013),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_row_below_the_header_becomes_a_record_with_its_cells(
        rows in vec(vec(select(CELLS), 1..=3), 1..5),
        delimiter in select(&[",", ";", "\t", "|"][..]),
        terminator in select(&["\n", "\r\n", "\n\n"][..]),
    ) {
        let mut content = ["a", "b", "c"].join(delimiter) + terminator;
        let mut expected = vec![Map::new(); rows.len()];
        for (row, record) in rows.iter().zip(&mut expected) {
            let quote_cell = |cell: &&str| match cell.contains([',', ';']) {
                true => format!("\"{}\"", cell.replace('"', "\"\"")),
                false => cell.to_string(),
            };
            content += &(row.iter().map(quote_cell).collect::<Vec<_>>().join(delimiter) + terminator);
            for (index, name) in ["a", "b", "c"].into_iter().enumerate() {
                let column: Vec<_> = rows.iter().filter_map(|row| row.get(index).copied()).collect();
                let value = row.get(index).map_or(Value::Null, |cell| compute_expected_value(cell, &column));
                record.insert(name.into(), value);
            }
        }
        let (records, _) = import_file("in.csv", &content, &Options::default())?;
        prop_assert_eq!(parse_records(&records), expected.into_iter().map(Value::Object).collect::<Vec<_>>());
    }

    #[test]
    fn json_is_accepted_exactly_when_serde_json_accepts_it(
        elements in vec(r#"(1|-0\.5|null|" a\\" "|\{ "k": \[1, 2\]\}|\[\]|\{|"|,|) ?\n?"#, 0..4),
    ) {
        let content = format!("[{}]", elements.join(","));
        let options = Options { format: Some(Format::Json), ..Options::default() };
        let actual = import_file("in.json", &content, &options).ok().map(|(records, _)| parse_records(&records));
        prop_assert_eq!(actual, serde_json::from_str::<Vec<Value>>(&content).ok());
    }

    #[test]
    fn arbitrary_csv_gives_objects_with_equal_keys_or_an_error_with_a_line(
        content in r#"(a|é|1|0|e|-|\.|,|;|"|""| |\n|\r|\[|\]|\{|\}|:|#|sep=){0,30}"#,
    ) {
        match import_file("in.csv", &content, &Options::default()) {
            Ok((records, _)) => {
                let records = parse_records(&records);
                let keys: Vec<Vec<_>> = records.iter().map(|record| record.as_object().unwrap().keys().collect()).collect();
                prop_assert!(keys.iter().all(|record_keys| !record_keys.is_empty() && *record_keys == keys[0]));
            }
            Err(error) => {
                let line_count = content.replace("\r\n", "\n").split(['\r', '\n']).count() as u64;
                prop_assert!(error.line.is_some_and(|line| (1..=line_count).contains(&line)), "{}", error);
            }
        }
    }
}
