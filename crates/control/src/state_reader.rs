//! Reads a keyed step's committed state from its changelog, with no node and in bounded memory.

use std::collections::BTreeMap;
use std::ops::Range;

use catchment_broker::{Broker, Error, Result, scan_topic};
use catchment_processors::stateful::{KeyedStep, Operator};
use catchment_processors::{Arena, Value};
use catchment_record::{Offset, Partition, Topic};
use catchment_state::decode_changelog_key;
use catchment_task::describe_state_entry;
use catchment_value::stored::encode_key;

/// What an entry takes in memory besides its key and value.
const ENTRY_OVERHEAD_BYTES: usize = 96;

/// Selects entries by the value of their key, so that `17`, `17.0` and `"17"` are equal.
pub struct KeyFilter<'k>(pub &'k str);

fn get_group_fields(step: &KeyedStep) -> Option<&[String]> {
    match &step.operator {
        Some(Operator::Aggregate { field_names, group_field_count, .. }) => Some(&field_names[..*group_field_count]),
        _ => None,
    }
}

fn is_equal_key<'a>(left: Value<'a>, right: Value<'a>, arena: &'a Arena) -> bool {
    matches!((encode_key(left, arena), encode_key(right, arena)), (Ok(left), Ok(right)) if left == right)
}

/// Whether `value` is an object whose names are all among `fields`.
fn names_fields(value: Option<Value<'_>>, fields: &[String]) -> bool {
    matches!(value, Some(Value::Object(object)) if object.iter().all(|(name, _)| fields.iter().any(|it| it == name)))
}

impl KeyFilter<'_> {
    fn parse_json<'a>(&'a self, arena: &'a Arena) -> Option<Value<'a>> {
        Value::parse_json(arena, self.0.as_bytes()).ok()
    }

    /// Fails if no key of `step` has this form.
    pub fn check_step(&self, step: &KeyedStep) -> std::result::Result<(), String> {
        match get_group_fields(step) {
            Some([]) => Err(format!("the aggregate \"{}\" has no `by`, and so no keys; leave --key out", step.name)),
            Some(fields) if fields.len() > 1 && !names_fields(self.parse_json(&Arena::new()), fields) => Err(format!(
                "--key for the aggregate \"{}\" must be a JSON object with some of these fields: {}",
                step.name,
                fields.join(", ")
            )),
            _ => Ok(()),
        }
    }

    fn matches<'a>(&'a self, step: &KeyedStep, entry: Value<'a>, arena: &'a Arena) -> bool {
        let parsed = self.parse_json(arena);
        let get_field = |value: Value<'a>, name: &str| match value {
            Value::Object(object) => object.get(name).unwrap_or_default(),
            _ => Value::Null,
        };
        let is_expected = |key| {
            is_equal_key(key, Value::string(self.0), arena)
                || parsed.is_some_and(|parsed| is_equal_key(key, parsed, arena))
        };
        let key = get_field(entry, "key");
        match (get_group_fields(step), parsed) {
            (None, _) => is_expected(key),
            (Some(fields), Some(Value::Object(expected))) if names_fields(parsed, fields) => {
                expected.iter().all(|(name, value)| is_equal_key(get_field(key, name), value, arena))
            }
            (Some([field]), _) => is_expected(get_field(key, field)),
            (Some(_), _) => false,
        }
    }
}

/// The latest values of the lowest keys from `start` on that fit in `max_bytes`.
struct KeyRange {
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    start: Vec<u8>,
    /// The lowest key that was evicted. Records from there on are ignored.
    end: Option<Vec<u8>>,
    size_bytes: usize,
    max_bytes: usize,
}

impl KeyRange {
    fn new(start: Vec<u8>, max_bytes: usize) -> Self {
        Self { entries: BTreeMap::new(), start, end: None, size_bytes: 0, max_bytes }
    }

    fn contains(&self, key: &[u8]) -> bool {
        *key >= *self.start && self.end.as_deref().is_none_or(|end| key < end)
    }

    fn apply_record(&mut self, key: &[u8], value: Option<&[u8]>) {
        let get_size = |key: &[u8], value: &[u8]| key.len() + value.len() + ENTRY_OVERHEAD_BYTES;
        let previous = match value {
            Some(value) => self.entries.insert(key.to_vec(), value.to_vec()),
            None => self.entries.remove(key),
        };
        self.size_bytes += value.map_or(0, |value| get_size(key, value));
        self.size_bytes -= previous.map_or(0, |previous| get_size(key, &previous));
        // One entry always stays, so that each scan makes progress.
        while self.size_bytes > self.max_bytes
            && self.entries.len() > 1
            && let Some((key, value)) = self.entries.pop_last()
        {
            self.size_bytes -= get_size(&key, &value);
            self.end = Some(key);
        }
    }
}

pub struct StateReader<'a> {
    pub broker: &'a dyn Broker,
    pub step: &'a KeyedStep,
    pub filter: Option<&'a KeyFilter<'a>>,
    /// A partition whose state is larger is scanned once for each part of this size.
    pub memory_bytes: usize,
}

impl StateReader<'_> {
    /// Calls `visit` with each entry as a JSON object, one partition after another.
    pub fn read_entries<E: From<Error>>(
        &self,
        mut visit: impl FnMut(&[u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let (topic, mut arena) = (self.broker.require_topic(&self.step.changelog_topic)?, Arena::new());
        for partition in (0..).map(Partition).take(topic.partitions) {
            let mut next_start = Some(Vec::new());
            while let Some(start) = next_start {
                let range = self.scan_range(&topic, partition, start)?;
                for (key, value) in &range.entries {
                    arena.reset();
                    if let Some(Value::Object(entry)) = describe_state_entry(self.step, key, value, &arena) {
                        let origin =
                            [("step", Value::string(&self.step.name)), ("partition", Value::Int(partition.0.into()))];
                        let line = Value::object(&arena, origin.into_iter().chain(entry.iter())).to_json(&arena);
                        visit(line.map_err(|_| self.describe_error(partition, "an entry cannot be written as JSON"))?)?;
                    }
                }
                next_start = range.end;
            }
        }
        Ok(())
    }

    fn describe_error(&self, partition: Partition, cause: impl std::fmt::Display) -> Error {
        Error::Fatal(format!("cannot read partition {partition} of \"{}\": {cause}", self.step.changelog_topic))
    }

    fn scan_range(&self, topic: &Topic, partition: Partition, start: Vec<u8>) -> Result<KeyRange> {
        // Each scan needs the current end, since compaction removes a value once a later one follows it.
        let ends = self.broker.list_stable_offsets(topic)?;
        let select = |(index, (range, end)): (usize, (Range<Offset>, Offset))| {
            range.start..if index == partition.index() { end.max(range.start) } else { range.start }
        };
        let offsets: Vec<_> = self.broker.list_offsets(topic)?.into_iter().zip(ends).enumerate().map(select).collect();
        let (mut range, mut arena) = (KeyRange::new(start, self.memory_bytes), Arena::new());
        scan_topic(self.broker, topic, &offsets, |fetched| {
            let key = decode_changelog_key(fetched.record.key.unwrap_or_default());
            if let Some(key) = key.map_err(|error| self.describe_error(partition, error))?
                && range.contains(key)
            {
                arena.reset();
                let is_selected = |value: &&[u8]| {
                    self.filter.is_none_or(|filter| {
                        let entry = describe_state_entry(self.step, key, value, &arena);
                        entry.is_some_and(|entry| filter.matches(self.step, entry, &arena))
                    })
                };
                range.apply_record(key, fetched.record.value.filter(is_selected));
            }
            Ok::<_, Error>(())
        })?;
        Ok(range)
    }
}
