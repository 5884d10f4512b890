//! Runs records through a topology that keeps state, and shows what it writes.

use catchment_plan::LogicalPlan;
use catchment_processors::{Arena, Outcome};
use catchment_record::{Input, Offset, Partition, Record};
use catchment_task::{LocalDriver, SettledRecord};
use futures_util::FutureExt;

/// The clock, and the timestamp of each record: the start of 2020.
const NOW_MS: i64 = 1_577_836_800_000;

/// A stream, a key and a value.
type Entry = (String, Option<Vec<u8>>, Option<Vec<u8>>);

pub struct StatefulRun<'p> {
    plan: &'p LogicalPlan,
    drivers: Vec<LocalDriver<'p, 'p>>,
    next_offset: i64,
    pub transcript: String,
}

impl<'p> StatefulRun<'p> {
    pub fn new(plan: &'p LogicalPlan) -> Self {
        let drivers = plan.stages.iter().map(|stage| LocalDriver::new(stage, NOW_MS)).collect();
        Self { plan, drivers, next_offset: 0, transcript: String::new() }
    }

    /// `stream` is `NAME` or `NAME[KEY]`. The name `windows` closes all of them.
    pub fn send(&mut self, stream: &str, value: &str) {
        self.transcript += &format!("{stream} -> {value}\n");
        if stream == "windows" {
            return (0..self.drivers.len()).for_each(|index| self.drive_stage(index, None));
        }
        let (name, key) = stream.strip_suffix(']').and_then(|it| it.split_once('[')).unzip();
        self.deliver((name.unwrap_or(stream).into(), key.map(Vec::from), (value != "<null>").then(|| value.into())));
    }

    fn deliver(&mut self, (stream, key, value): Entry) {
        let record = Record { key: key.as_deref(), value: value.as_deref(), timestamp: NOW_MS, ..Record::default() };
        self.next_offset += 1;
        let offset = Offset(self.next_offset);
        for (index, stage) in self.plan.stages.iter().enumerate() {
            let Some(source) = stage.inputs.iter().find(|input| input.stream == stream) else { continue };
            let input = Input { topic: &source.topic, partition: Partition(0), offset, record };
            match self.plan.tables.iter().find(|table| table.stage_id.as_ref() == Some(&stage.id)) {
                None => self.drive_stage(index, Some(&input)),
                Some(table) => {
                    if let Err(failure) = table.apply_record(&input, &Arena::new()) {
                        self.transcript += &format!("fault {}: {}\n", failure.kind, failure.what);
                    }
                }
            }
        }
    }

    /// With no `input`, it closes the windows.
    fn drive_stage(&mut self, index: usize, input: Option<&Input<'_>>) {
        let (target, mut results) = (self.plan.stages[index].outputs.first(), Vec::new());
        let mut observe = |settled: &SettledRecord<'_>| match settled.outcome {
            Outcome::Written(outputs) => results.extend(outputs.iter().map(|output| {
                Ok((
                    target.unwrap().stream.clone(),
                    output.record.key.map(Vec::from),
                    output.record.value.map(Vec::from),
                ))
            })),
            Outcome::Faulted(failure) => results.push(Err(format!("fault {}: {}\n", failure.kind, failure.what))),
            _ => {}
        };
        match input {
            Some(input) => self.drivers[index].process(input, &mut observe).now_or_never(),
            None => self.drivers[index].close_windows(&mut observe).now_or_never(),
        }
        .expect("no SQL step waits")
        .unwrap();
        for result in results {
            let Ok(entry @ (stream, key, value)): &Result<Entry, _> = &result else {
                self.transcript += &result.unwrap_err();
                continue;
            };
            let key = key.as_ref().map(|key| format!("[{}]", String::from_utf8_lossy(key))).unwrap_or_default();
            let value = String::from_utf8_lossy(value.as_deref().unwrap_or(b"<null>"));
            self.transcript += &format!("{stream}{key} <- {value}\n");
            self.deliver(entry.clone());
        }
    }
}
