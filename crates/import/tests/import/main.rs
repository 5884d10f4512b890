mod columns;
mod files;
mod layout;
mod properties;

use catchment_import::{ImportError, Options, Source, TableOptions};

/// Returns the records of a file, each as `key=value` or `value`, and its notes.
fn import_file(
    name: &str,
    content: impl AsRef<[u8]>,
    options: &Options,
) -> Result<(Vec<String>, Vec<String>), ImportError> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    std::fs::write(&path, content).unwrap();
    let mut records = Vec::new();
    let result = Source::open(Some(&path), options).and_then(|mut source| {
        source.for_each(|catchment_import::FileRecord { key, value, .. }| {
            let key = key.map(|key| format!("{}=", String::from_utf8_lossy(key))).unwrap_or_default();
            records.push(key + &String::from_utf8_lossy(value));
            Ok::<_, ImportError>(())
        })?;
        source.check()
    });
    assert_eq!(records.len() as u64, result.as_ref().map_or(0, |summary| summary.records));
    result.map(|summary| (records, summary.notes)).map_err(|error| ImportError { file: name.into(), ..error })
}

/// Returns the records followed by the notes, or else only the error.
fn read_file_with(name: &str, content: impl AsRef<[u8]>, options: &Options) -> Vec<String> {
    match import_file(name, content, options) {
        Ok((records, notes)) => records.into_iter().chain(notes.iter().map(|note| format!("note: {note}"))).collect(),
        Err(error) => vec![error.to_string()],
    }
}

fn read_file(name: &str, content: impl AsRef<[u8]>) -> Vec<String> {
    read_file_with(name, content, &Options::default())
}

fn read_csv_with(content: &str, table: TableOptions) -> Vec<String> {
    read_file_with("in.csv", content, &Options { table, ..Options::default() })
}

#[track_caller]
fn assert_rejected(name: &str, content: impl AsRef<[u8]>, expected_prefix: &str) {
    let error = import_file(name, content, &Options::default()).unwrap_err().to_string();
    assert!(error.starts_with(expected_prefix), "{error}");
}

/// Asserts that the CSV `content` is rejected at `line`, with help that names `flag`.
#[track_caller]
fn assert_ambiguous(content: &str, line: u64, flag: &str) {
    let error = import_file("in.csv", content, &Options::default()).expect_err(content);
    assert!(error.line == Some(line) && error.help.contains(flag), "{content}\n{error}");
}

#[test]
fn the_documented_example_is_accurate() {
    let blocks: Vec<_> = include_str!("../../../../docs/input-files.md").split("```").collect();
    let find_block = |language| blocks.iter().find_map(|block| block.strip_prefix(language)).unwrap();
    assert_eq!(read_file("in.csv", find_block("csv\n")).join("\n"), find_block("text\n").trim_end());
}
