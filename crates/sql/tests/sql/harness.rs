//! Loads a topology, runs records, and shows what came of them as text.

use std::path::{Path, PathBuf};

use catchment_plan::{LoadOptions, LogicalPlan, Stage};
use catchment_processors::{Arena, Outcome, Registry};
use catchment_record::{Input, Offset, Partition, Record};

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A refusal is given as it would be printed.
pub fn load_as(path: impl AsRef<Path>, text: &str) -> Result<LogicalPlan, String> {
    let environment = |name: &str| name.starts_with("KAFKA_").then(|| format!("value of {name}"));
    let (registry, metrics) = (&Registry::default(), &prometheus::Registry::new());
    let options = LoadOptions { environment: &environment, registry, metrics, brokers_overridden: false };
    let is_yaml = path.as_ref().extension() == Some("yaml".as_ref());
    let load_text = if is_yaml { catchment_topology::load_text } else { catchment_sql::load_text };
    load_text(path.as_ref(), text, &options).map_err(|mistakes| format!("{mistakes}\n"))
}

pub fn load(sql: &str) -> Result<LogicalPlan, String> {
    load_as("shop.sql", sql)
}

/// Gives the value that the stage wrote, or else what it did instead. `<null>` stands for a tombstone.
pub fn settle(stage: &Stage, value: &str) -> Result<String, String> {
    let value = (value != "<null>").then_some(value.as_bytes());
    let record = Record { key: Some(b"k1"), value, timestamp: 1_000, ..Record::default() };
    let input = Input { topic: &stage.inputs[0].topic, partition: Partition(3), offset: Offset(17), record };
    let text = |bytes: Option<&[u8]>| str::from_utf8(bytes.unwrap_or(b"<null>")).unwrap().to_owned();
    match stage.pipeline.process_now(&input, &Arena::new()) {
        Outcome::Written([output]) => {
            let headers = output.record.headers.iter().map(|h| format!(" [{}={}]", text(Some(h.name)), text(h.value)));
            Ok(text(output.record.value) + &headers.collect::<String>())
        }
        Outcome::Faulted(failure) => {
            assert!(!failure.shape.contains("secret"), "a record's text would reach the log: {}", failure.shape);
            Err(format!("fault {}: {}", failure.kind, failure.what))
        }
        Outcome::Dropped => Err("dropped".to_owned()),
        other => panic!("{other:?}"),
    }
}

/// Follows a record from `stream` through every stage that it reaches, other than as a fault.
pub fn follow(topology: &LogicalPlan, stream: &str, value: &str) -> String {
    let readers = topology.stages.iter().filter(|stage| stage.inputs.iter().any(|input| input.stream == stream));
    let outcomes = readers.map(|stage| match (settle(stage, value), &stage.outputs[0].stream) {
        (Ok(written), target) => format!("{target} <- {written}\n{}", follow(topology, target, &written)),
        (Err(instead), _) => instead + "\n",
    });
    outcomes.collect()
}

/// The JSON that an expression gives for a record, or the first line of its fault or refusal.
pub fn evaluate(expression: &str, record: &str) -> String {
    let written = load(&format!("INSERT INTO out SELECT {expression} AS x FROM src"))
        .and_then(|topology| settle(&topology.stages[0], record));
    match written {
        Ok(object) => object[r#"{"x":"#.len()..object.len() - 1].to_owned(),
        Err(instead) => instead.lines().next().unwrap().to_owned(),
    }
}
