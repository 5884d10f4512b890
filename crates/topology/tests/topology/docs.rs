//! Keeps the manual true.

use std::fs;
use std::path::{Path, PathBuf};

use catchment_processors::Registry;
use catchment_topology::{LoadOptions, load_text};
use expect_test::expect_file;

use crate::harness::{input, settle, topology_of, value};

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")
}

#[test]
fn the_reference_page_is_up_to_date() {
    expect_file![docs().join("processors.md")].assert_eq(&Registry::default().reference());
}

/// An example is a list of steps, or a topology that may leave out its name and its stages.
fn complete(example: &str) -> String {
    let yaml = topology_of(example);
    let usual = [("name:", "name: example\n"), ("stages:", "stages: {parser: {from: in, to: out}}\n")];
    let missing = usual.into_iter().filter(|(key, _)| !yaml.lines().any(|line| line.starts_with(key)));
    missing.fold(yaml.clone(), |yaml, (_, line)| yaml + line)
}

/// Where a `text` block that starts with `in -> ` follows an example, each such line is run through the first stage,
/// and the lines below it are the outcome.
#[test]
fn every_yaml_example_loads_and_gives_what_its_page_says() {
    let options = LoadOptions {
        environment: &|_| Some("1".to_owned()),
        registry: &Registry::default(),
        metrics: &prometheus::Registry::new(),
        brokers_overridden: false,
    };
    let (mut loaded, mut run) = (0, 0);
    for page in fs::read_dir(docs()).unwrap().map(|entry| entry.unwrap().path()) {
        let text = if page.extension() == Some("md".as_ref()) { fs::read_to_string(&page).unwrap() } else { continue };
        for example in text.split("```yaml\n").skip(1) {
            let (yaml, after) = example.split_once("```").unwrap();
            let options = LoadOptions { metrics: &prometheus::Registry::new(), ..options };
            let topology =
                load_text(&page, &complete(yaml), &options).unwrap_or_else(|error| panic!("{yaml}\n{error}"));
            loaded += 1;
            let Some(session) = after.trim_start().strip_prefix("```text\nin -> ") else { continue };
            for case in session.split_once("```").unwrap().0.split("in -> ") {
                let (record, expected) = case.split_once('\n').unwrap();
                let shown = settle(&topology.stages[0], &input("in", value(record)));
                let outcome: String = shown.split_inclusive('\n').filter(|line| !line.starts_with("caught ")).collect();
                assert_eq!(outcome, expected, "in {}", page.display());
                run += 1;
            }
        }
    }
    assert!(loaded > 0 && run > 0, "no examples were found");
}
