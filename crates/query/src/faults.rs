//! Counts the records that fault, by cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use catchment_processors::stateful::ForwardedRecord;
use catchment_processors::{Arena, Failure, Kind};
use catchment_record::Input;

/// Further causes are distinguished by their kind alone.
const MAX_CAUSE_COUNT: usize = 32;

#[derive(Debug)]
pub struct FaultCause {
    pub count: u64,
    pub kind: Kind,
    /// It quotes no record.
    pub message: String,
    /// Such as `orders partition 0 offset 17`, or `record 18 of orders.csv`.
    pub first_position: String,
}

pub(crate) struct FaultCounter<'q> {
    /// By the topic that stands for the file.
    file_paths: &'q BTreeMap<String, &'q Path>,
    causes: Vec<FaultCause>,
}

impl<'q> FaultCounter<'q> {
    pub fn new(file_paths: &'q BTreeMap<String, &'q Path>) -> Self {
        Self { file_paths, causes: Vec::new() }
    }

    /// `is_repartition_topic` identifies the topics whose records are not at their source position.
    pub fn add_fault(&mut self, input: &Input<'_>, failure: &Failure<'_>, is_repartition_topic: impl Fn(&str) -> bool) {
        let find_cause = |message| self.causes.iter().position(|it| it.kind == failure.kind && it.message == message);
        let has_own_entry = self.causes.len() < MAX_CAUSE_COUNT || find_cause(failure.shape).is_some();
        let message = if has_own_entry { failure.shape } else { "other causes" };
        if let Some(index) = find_cause(message) {
            self.causes[index].count += 1;
            return;
        }
        let arena = Arena::new();
        let forwarded = ForwardedRecord::from_record(&input.record, arena.bump());
        let source = forwarded.filter(|_| is_repartition_topic(input.topic)).map_or(*input, |it| it.input);
        let first_position = match self.file_paths.get(source.topic) {
            Some(path) => format!("record {} of {}", source.offset.0 + 1, path.display()),
            None if is_repartition_topic(source.topic) => "a row of an aggregate".to_owned(),
            None => format!("{} partition {} offset {}", source.topic, source.partition.0, source.offset.0),
        };
        self.causes.push(FaultCause { count: 1, kind: failure.kind, message: message.to_owned(), first_position });
    }

    /// The most frequent cause comes first.
    pub fn into_causes(mut self) -> Vec<FaultCause> {
        self.causes.sort_by_key(|cause| Reverse(cause.count));
        self.causes
    }
}
