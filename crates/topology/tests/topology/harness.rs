//! Loads YAML, runs records, and shows what came of them as text.

use std::fmt::Write;
use std::path::Path;

use catchment_plan::{LogicalPlan, Stage};
use catchment_processors::{Arena, Outcome, take_caught};
use catchment_record::{Input, Offset, Partition, Record};
use catchment_topology::{Diagnostics, LoadOptions};
use expect_test::Expect;

use crate::own_processors::{NOTES, registry};

pub const SECRET: &str = "hunter2";

pub fn with_options<T>(brokers_overridden: bool, work: impl FnOnce(&LoadOptions<'_>) -> T) -> T {
    let environment = |name: &str| {
        let variables = [("SECRET", SECRET), ("EMPTY", ""), ("SIX", "6"), ("TRICKY", "a: [b, \"c\"] # ${SIX}\n- d")];
        variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
    };
    let (registry, metrics) = (&registry(), &prometheus::Registry::new());
    work(&LoadOptions { environment: &environment, registry, metrics, brokers_overridden })
}

/// Takes away the indentation that a literal has in Rust source.
fn dedent(text: &str) -> String {
    let Some(text) = text.strip_prefix('\n') else { return text.to_owned() };
    let margin = &text[..text.len() - text.trim_start_matches(' ').len()];
    text.trim_end().lines().map(|line| format!("{}\n", line.strip_prefix(margin).unwrap_or(line))).collect()
}

pub fn try_load(yaml: &str) -> Result<LogicalPlan, Diagnostics> {
    with_options(false, |options| catchment_topology::load_text(Path::new("t.yaml"), &dedent(yaml), options))
}

#[track_caller]
pub fn load(yaml: &str) -> LogicalPlan {
    try_load(yaml).unwrap_or_else(|diagnostics| panic!("{diagnostics}"))
}

/// A topology whose stage `s` has these steps. Other YAML is taken for a whole topology.
pub fn topology_of(yaml: &str) -> String {
    let yaml = dedent(yaml);
    if !yaml.starts_with("- ") {
        return yaml;
    }
    let steps: String = yaml.lines().map(|line| format!("      {line}\n")).collect();
    format!("name: t\nstages:\n  s:\n    from: in\n    to: out\n    tombstones: process\n    processors:\n{steps}")
}

pub fn value(text: &str) -> Record<'_> {
    Record { value: Some(text.as_bytes()), timestamp: 1_000, ..Record::default() }
}

pub fn input<'a>(topic: &'a str, record: Record<'a>) -> Input<'a> {
    Input { topic, partition: Partition(3), offset: Offset(17), record }
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Runs one input through a stage, and shows the outcome with any side effects.
pub fn settle(stage: &Stage, input: &Input<'_>) -> String {
    let arena = Arena::new();
    let outcome = match stage.pipeline.waits() {
        true => runtime().block_on(stage.pipeline.process(input, &arena)),
        false => stage.pipeline.process_now(input, &arena),
    };
    let mut shown: String = NOTES.take().iter().map(|note| format!("noted {note}\n")).collect();
    shown += &show(stage, &outcome);
    match take_caught() {
        0 => shown,
        count => shown + &format!("caught {count}\n"),
    }
}

pub fn show(stage: &Stage, outcome: &Outcome<'_>) -> String {
    let text = |bytes: Option<&[u8]>| match bytes {
        Some(bytes) => str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), str::to_owned),
        None => "<null>".to_owned(),
    };
    let mut shown = String::new();
    match outcome {
        Outcome::Dropped => shown += "dropped\n",
        Outcome::Skipped => shown += "skipped\n",
        Outcome::Written(outputs) => {
            for output in *outputs {
                let record = output.record;
                assert_eq!(record.timestamp, 1_000, "the timestamp passes unchanged");
                shown += &format!("{} <- {}", stage.stream_of(output), text(record.value));
                shown.extend(record.key.map(|key| format!(" key={}", text(Some(key)))));
                shown.extend(record.headers.iter().map(|h| format!(" [{}={}]", text(Some(h.name)), text(h.value))));
                shown += "\n";
            }
        }
        Outcome::Faulted(failure) => {
            write!(shown, "fault {} {} at {} ({}", failure.kind, failure.code, failure.path, failure.name).unwrap();
            let marks = [(!failure.label.is_empty(), failure.label), (failure.unrecoverable, "unrecoverable")];
            let marks = marks.into_iter().chain([(failure.transient, "transient")]);
            shown.extend(marks.filter(|(is_set, _)| *is_set).map(|(_, mark)| format!(", {mark}")));
            writeln!(shown, "): {}", failure.what).unwrap();
            shown.extend(
                failure.failed_undos.iter().map(|undo| format!("undo failed at {}: {}\n", undo.path, undo.what)),
            );
        }
    }
    shown
}

/// Runs records through the last stage of a topology, or through a list of steps.
#[track_caller]
pub fn check_records(yaml: &str, records: &[Record<'_>], expected: Expect) {
    let topology = load(&topology_of(yaml));
    let stage = topology.stages.last().unwrap();
    let shown: String = records.iter().map(|record| settle(stage, &input(&stage.inputs[0].topic, *record))).collect();
    expected.assert_eq(&shown);
}

#[track_caller]
pub fn check(yaml: &str, values: &[&str], expected: Expect) {
    check_records(yaml, &values.iter().map(|text| value(text)).collect::<Vec<_>>(), expected);
}

#[track_caller]
pub fn refused(yaml: &str, expected: Expect) {
    let shown = try_load(&topology_of(yaml)).expect_err("the topology is refused").to_string();
    assert!(!shown.contains(SECRET), "{shown}");
    expected.assert_eq(&(shown + "\n"));
}
