//! Compares keys by their decoded values, since the bytes of a key include its schema id.

use std::collections::BTreeSet;

use catchment_envelope::source_topic;
use catchment_formats::Serde;
use catchment_plan::Stage;
use catchment_processors::{Arena, Value};
use catchment_record::{Input, Record};

use crate::context::Triage;
use crate::dead_letters::find_format;
use crate::error::Result;
use crate::filter::FaultFilter;
use crate::observer::{Phase, ProgressReporter};
use crate::scanner::{ResumableScanner, break_if};

/// Present if `stage` reads `topic` with a `key_format`.
pub(crate) fn find_key_serde<'s>(stage: &'s Stage, topic: &str) -> Option<&'s Serde> {
    stage.pipeline.get_formats().find_input(topic)?.key.as_ref()
}

/// The canonical text of the key of `record`, or its bytes if it does not decode. It blocks while it fetches a schema.
#[inline]
pub(crate) fn normalize_key<'a>(
    serde: Option<&'a Serde>,
    record: &Record<'a>,
    arena: &'a Arena,
) -> Result<Option<&'a [u8]>> {
    let Some(Serde { deserializer, .. }) = serde else { return Ok(record.key) };
    deserializer.fetch_schema_of(record)?;
    let decoded = deserializer.decode(record, arena).unwrap_or_default();
    Ok(decoded.and_then(|key| key.to_text(arena).ok()).or(record.key))
}

impl Triage<'_> {
    /// Adds to `filter` the bytes of each fault's key that decodes to one of its keys.
    ///
    /// It reads the fault topics of the stages that have a `key_format`.
    pub fn resolve_keys(&self, filter: &FaultFilter) -> Result<FaultFilter> {
        let (mut found, mut arena) = (BTreeSet::new(), Arena::new());
        let expected_keys: BTreeSet<_> = filter.keys.iter().flat_map(|key| [key.clone(), canonicalize(key)]).collect();
        for stage in filter.select_stages(self.topology)? {
            let detects_formats = stage.dead_letters.as_ref().is_some_and(|it| it.format_detector.is_some());
            let has_key_format = stage.pipeline.get_formats().iter_inputs().any(|it| it.key.is_some());
            if expected_keys.is_empty() || !(detects_formats || has_key_format) {
                continue;
            }
            let Some(topic) = self.broker().describe_topic(&stage.fault_topic)? else { continue };
            let (ranges, mut result) = (self.broker().list_offsets(&topic)?, Ok(()));
            let mut scanner = ResumableScanner::for_faults(self.broker(), stage, &topic, ranges);
            scanner.scan(&mut ProgressReporter::new(&mut (), Phase::Reading, &stage.name), |fetched| {
                arena.reset();
                let serde = fetched.record.value.and_then(source_topic).and_then(|topic| {
                    let (partition, offset, record) = (fetched.source.partition, fetched.offset, fetched.record);
                    let input = Input { topic: &topic, partition, offset, record };
                    find_format(stage, &input)?.0.key.as_ref()
                });
                result = normalize_key(serde, &fetched.record, &arena).map(|key| {
                    if key.is_some_and(|key| expected_keys.contains(key)) {
                        found.extend(fetched.record.key.map(<[u8]>::to_vec));
                    }
                });
                break_if(result.is_err())
            })?;
            result?;
        }
        Ok(FaultFilter { keys: filter.keys.iter().cloned().chain(found).collect(), ..filter.clone() })
    }
}

/// The canonical text of `key` if it is JSON, in which the order of an object's fields is fixed.
fn canonicalize(key: &[u8]) -> Vec<u8> {
    let arena = Arena::new();
    Value::parse_json(&arena, key).and_then(|json| json.to_text(&arena)).unwrap_or(key).to_vec()
}
