//! Finds the files under a directory that have tests.

use std::fs;
use std::path::{Path, PathBuf};

use catchment_config::{Diagnostic, Node};

const TEST_FILE_SUFFIX: &str = "_benthos_test";
const TEST_FILE_EXTENSIONS: [&str; 2] = ["yaml", "yml"];
const SKIPPED_DIRECTORIES: [&str; 2] = ["node_modules", "target"];

/// The paths of the files that may hold tests of the topology at `path`.
pub(crate) fn list_test_paths(path: &Path) -> [PathBuf; 2] {
    let stem = path.file_stem().unwrap_or_default().display();
    TEST_FILE_EXTENSIONS.map(|extension| path.with_file_name(format!("{stem}{TEST_FILE_SUFFIX}.{extension}")))
}

/// The files for [`run_tests`](crate::run_tests) at any depth under `directory`, sorted by path.
///
/// Hidden entries and links to directories are skipped.
pub fn find_tested_files(directory: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let files = list_files(directory)?;
    let is_topology = |path: &&PathBuf| has_extension(path, &["yaml", "yml", "sql"]);
    let mut paired_test_paths = Vec::new();
    let mut tested_files = Vec::new();
    for path in files.iter().filter(is_topology) {
        let test_paths: Vec<_> = list_test_paths(path).into_iter().filter(|it| it.exists()).collect();
        tested_files.extend((!test_paths.is_empty()).then(|| path.clone()));
        paired_test_paths.extend(test_paths);
    }
    paired_test_paths.sort();
    let unpaired_files = files.iter().filter(|path| paired_test_paths.binary_search(path).is_err());
    tested_files.extend(unpaired_files.filter(|path| has_own_tests(path)).cloned());
    tested_files.sort();
    tested_files.dedup();
    Ok(tested_files)
}

fn list_files(root: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let (mut files, mut directories) = (Vec::new(), vec![root.to_owned()]);
    while let Some(directory) = directories.pop() {
        let describe = |error| Diagnostic::new(format!("cannot read the directory {}: {error}", directory.display()));
        for entry in fs::read_dir(&directory).map_err(describe)? {
            let entry = entry.map_err(describe)?;
            let (name, path) = (entry.file_name(), entry.path());
            if name.as_encoded_bytes().starts_with(b".") {
                continue;
            }
            if !entry.file_type().map_err(describe)?.is_dir() {
                files.extend(path.is_file().then_some(path));
            } else if !SKIPPED_DIRECTORIES.iter().any(|skipped| name == *skipped) {
                directories.push(path);
            }
        }
    }
    Ok(files)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|actual| extensions.iter().any(|expected| actual.eq_ignore_ascii_case(expected)))
}

/// A file that may have tests and cannot be read or parsed counts, so that its error is reported.
fn has_own_tests(path: &Path) -> bool {
    let is_yaml = has_extension(path, &TEST_FILE_EXTENSIONS);
    if !is_yaml && !has_extension(path, &["json"]) {
        return false;
    }
    let Ok(text) = catchment_config::read_text(path) else { return is_yaml };
    if !text.contains("tests") {
        return false;
    }
    match catchment_config::parse(&path.display().to_string(), &text, &|_| None) {
        Ok(root) => has_catchment_tests(&root),
        Err(_) => text.lines().any(|line| line.starts_with("tests:")) || (!is_yaml && text.contains("\"input_batch")),
    }
}

/// Other tools, such as promtool and dbt, also have a top-level key `tests`.
fn has_catchment_tests(root: &Node) -> bool {
    let Some((_, tests)) = root.entry("tests") else { return false };
    let has_any_key = |node: &Node, keys: &[&str]| keys.iter().any(|key| node.entry(key).is_some());
    let is_topology = has_any_key(root, &["stages", "collectors", "pipeline"]);
    match tests.items() {
        Ok(cases) => cases.iter().any(|case| is_topology || has_any_key(case, &["input_batch", "input_batches"])),
        Err(_) => is_topology,
    }
}
