//! Finds the schemas that must be fetched before a batch of records can be decoded.

use std::sync::Arc;
use std::time::Instant;

use bumpalo::Bump;
use catchment_formats::{LookupError, Part, SchemaId, StreamFormat};
use catchment_processors::stateful::{Content, ForwardedRecord};
use catchment_record::{Input, Record, RecordBatch};

use crate::context::{InputKind, TaskContext};
use crate::exchange::batch::BatchEntry;
use crate::exchange::batch::find_batch;
use crate::execution::view_record;

pub struct MissingSchemas {
    /// The index in the batch of the first record that needs one.
    pub first_index: usize,
    requests: Vec<SchemaRequest>,
}

struct SchemaRequest {
    format: Arc<StreamFormat>,
    part: Part,
    /// The topic of the first record. It stands in for the subject, where the format is that of a pattern.
    topic: String,
    ids: Vec<SchemaId>,
}

impl MissingSchemas {
    fn add_id(&mut self, format: &Arc<StreamFormat>, part: Part, topic: &str, id: SchemaId) {
        match self.requests.iter_mut().find(|it| Arc::ptr_eq(&it.format, format) && it.part == part) {
            Some(request) if request.ids.contains(&id) => {}
            Some(request) => request.ids.push(id),
            None => self.requests.push(SchemaRequest {
                format: Arc::clone(format),
                part,
                topic: topic.to_owned(),
                ids: vec![id],
            }),
        }
    }

    /// Blocks while it asks the registry, so a worker calls it on another thread.
    pub fn fetch(&self) -> Result<(), LookupError> {
        self.requests.iter().try_for_each(|SchemaRequest { format, part, topic, ids }| {
            format.get_serde(*part).map_or(Ok(()), |serde| serde.deserializer.fetch_schemas_for_topic(ids, Some(topic)))
        })
    }
}

impl TaskContext<'_> {
    /// The records that `input` carries, if it is from a repartition topic, and they may need a schema.
    #[inline]
    fn list_forwarded<'a>(&self, input: &Input<'a>, arena: &'a Bump) -> Vec<ForwardedRecord<'a>> {
        if self.pipeline.get_dataflow().is_none_or(|flow| flow.find_repartitioned_step(input.topic).is_none()) {
            return Vec::new();
        }
        let record: &Record<'a> = &input.record;
        let Some(mut entries) = find_batch(record) else {
            return Vec::from_iter(ForwardedRecord::from_record(record, arena));
        };
        // The values in a batch have been decoded.
        if self.pipeline.get_formats().iter_inputs().all(|format| format.key.is_none()) {
            return Vec::new();
        }
        let read_record =
            |entry| if let BatchEntry::Record(bytes) = entry { ForwardedRecord::read_from(bytes, arena) } else { None };
        std::iter::from_fn(|| BatchEntry::read_from(&mut entries)).filter_map(read_record).collect()
    }

    /// Examines the records of `batch` from `start_index` on. They were fetched at `fetched_at`.
    pub fn find_missing_schemas(
        &self,
        batch: &RecordBatch,
        start_index: usize,
        fetched_at: Instant,
        arena: &Bump,
    ) -> Option<MissingSchemas> {
        let formats = Some(self.pipeline.get_formats()).filter(|formats| formats.has_inputs())?;
        let mut missing = None;
        for index in start_index..batch.len() {
            let fetched = batch.get(index, arena);
            let topic_index = fetched.source.topic_index;
            let is_redelivered = topic_index >= self.input_count() || self.input_kind == InputKind::Redelivery;
            let input = view_record(&fetched, self.get_topic_name(topic_index), is_redelivered).input;
            let record = &input.record;
            let own_parts = formats
                .find_input(input.topic)
                .into_iter()
                .flat_map(|format| format.iter_serdes().map(move |serde| (format, serde, record)));
            let original = formats.find_fault_original(&input, arena);
            let original_value = original.as_ref().and_then(|(format, it)| Some((*format, format.value.as_ref()?, it)));
            let forwarded = self.list_forwarded(&input, arena);
            let forwarded_parts = forwarded.iter().flat_map(|ForwardedRecord { input, content, .. }| {
                let serdes = formats
                    .find_input(input.topic)
                    .into_iter()
                    .flat_map(move |format| format.iter_serdes().map(move |serde| (format, serde, &input.record)));
                serdes.filter(move |(_, serde, _)| serde.part == Part::Key || matches!(content, Content::AsRead))
            });
            for (format, serde, record) in own_parts.chain(original_value).chain(forwarded_parts) {
                // A record is often replayed just after its schema has been registered.
                if let Some(id) = serde.deserializer.find_missing_schema(record, fetched_at, is_redelivered)
                    && !self.is_skipped((fetched.source, fetched.offset))
                {
                    let create = || MissingSchemas { first_index: index, requests: Vec::new() };
                    missing.get_or_insert_with(create).add_id(format, serde.part, input.topic, id);
                }
            }
        }
        missing
    }
}
