//! Records the output of each step, within limits that protect the node's memory.

use std::sync::Mutex;

use catchment_processors::{Arena, Failure, Item, Observed, Observer};
use serde_json::{Value, json};

use super::secrets::{RecordParts, SecretGuard};
use crate::background::lock;
use crate::records::{MAX_HEADERS, describe_value, truncate_label};
use crate::response::ApiError;

/// A loop can run many more steps, which are only counted.
const MAX_STEPS: usize = 100;
const MAX_RECORDS_PER_STEP: usize = 5;
/// The total size of the recorded steps as JSON. One step may exceed it.
const MAX_RECORDED_BYTES: usize = 1 << 20;

pub struct StepRecorder(Mutex<Recording>);

#[derive(Default)]
pub struct Recording {
    pub steps: Vec<Value>,
    pub omitted_step_count: usize,
    byte_count: usize,
    guard: SecretGuard,
}

impl StepRecorder {
    pub fn new(edited_paths: Vec<String>) -> Self {
        Self(Mutex::new(Recording { guard: SecretGuard::new(edited_paths), ..Recording::default() }))
    }

    /// Calls `read` with the secrets that the steps have used so far.
    pub fn with_guard<T>(&self, read: impl FnOnce(&SecretGuard) -> T) -> T {
        read(&lock(&self.0).guard)
    }

    /// Fails if edited text could read a secret.
    pub fn take_recording(&self) -> Result<Recording, ApiError> {
        let recording = std::mem::take(&mut *lock(&self.0));
        match recording.guard.get_exposed_path() {
            Some(path) => Err(ApiError::bad_request(format!(
                "{path} puts a secret into the record or its metadata, so the playground runs no edit after it; \
                 edit the topology file instead, or start the node with --unmask NAME if the variable is no secret"
            ))),
            None => Ok(recording),
        }
    }
}

impl Observer for StepRecorder {
    fn step<'a>(&self, step: &Observed<'_, 'a>, arena: &'a Arena) {
        let (recording, after) = (&mut *lock(&self.0), step.after.unwrap_or_default());
        recording.guard.observe_step(step.path, &list_parts(step.before, arena), &list_parts(after, arena));
        let guard = &recording.guard;
        if recording.steps.len() == MAX_STEPS || recording.byte_count >= MAX_RECORDED_BYTES {
            recording.omitted_step_count += 1;
            return;
        }
        let failure = step.after.map_or_else(Some, |items| items.iter().find_map(|item| item.failure));
        let passed = after.iter().filter(|item| item.failure.is_none());
        let records =
            passed.clone().take(MAX_RECORDS_PER_STEP).map(|item| describe_item(item, step.before, arena, guard));
        let description = json!({
            "path": step.path, "name": step.name, "label": step.label,
            "failure": failure.map(|failure| describe_failure(failure, guard)),
            "records": records.collect::<Value>(), "record_count": passed.count(),
        });
        recording.byte_count += description.to_string().len();
        recording.steps.push(description);
    }

    fn has_stopped(&self) -> bool {
        false
    }
}

/// It does not call `Message::bytes`, whose cached result would change how later steps run.
fn get_content<'a>(Item { message, .. }: &Item<'a>, arena: &'a Arena) -> &'a [u8] {
    let bytes = message.raw_bytes().map_or_else(|| message.json(arena)?.to_json(arena), Ok);
    bytes.unwrap_or_else(|error| error.text().as_bytes())
}

fn list_metadata<'a>(item: &Item<'a>, arena: &'a Arena) -> Vec<(&'a str, &'a [u8])> {
    item.message.all_meta(arena).iter().map(|(key, value)| (key, value.to_text(arena).unwrap_or_default())).collect()
}

fn list_parts<'a>(items: &[Item<'a>], arena: &'a Arena) -> RecordParts<'a> {
    RecordParts {
        contents: items.iter().map(|item| get_content(item, arena)).collect(),
        metadata: items.iter().flat_map(|item| list_metadata(item, arena)).collect(),
    }
}

/// The value of `item`, and how its metadata differs from that of the first record of `before`.
fn describe_item<'a>(item: &Item<'a>, before: &[Item<'a>], arena: &'a Arena, guard: &SecretGuard) -> Value {
    let old = before.first().map(|item| list_metadata(item, arena)).unwrap_or_default();
    let new = list_metadata(item, arena);
    let assigned = new.iter().filter(|entry| !old.contains(entry)).map(|(key, value)| (key, Some(*value)));
    let deleted = old.iter().filter(|(key, _)| new.iter().all(|(other, _)| other != key)).map(|(key, _)| (key, None));
    let describe_label = |bytes: &[u8]| truncate_label(&guard.mask_bytes(bytes));
    let changes = assigned.chain(deleted).take(MAX_HEADERS);
    let changes = changes
        .map(|(key, value)| json!({ "name": describe_label(key.as_bytes()), "value": value.map(describe_label) }));
    json!({ "value": describe_value(&guard.mask_bytes(get_content(item, arena))), "metadata": changes.collect::<Value>() })
}

pub fn describe_failure(failure: &Failure<'_>, guard: &SecretGuard) -> Value {
    json!({ "what": guard.mask_text(failure.what), "path": failure.path, "is_untested": failure.is_untested() })
}
