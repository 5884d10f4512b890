//! The formats of the streams that a stage reads and writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use bumpalo::Bump;
use catchment_envelope::{Fault, Original};
use catchment_formats::{DecodedRecord, LookupError, Part, Serde, Serializer, StreamFormat};
use catchment_record::{Input, Record};

use crate::stage_info::Identity;
use crate::state_access::{Content, ForwardedRecord};
use crate::topic_selector::TopicSelector;
use crate::{Arena, Output};

/// A stream's format, with the steps to which its failures are attributed.
#[derive(Clone)]
pub(crate) struct FormattedStream {
    pub format: Arc<StreamFormat>,
    value_identity: Identity,
    key_identity: Identity,
}

impl FormattedStream {
    fn new(format: &Arc<StreamFormat>) -> Self {
        let [value_identity, key_identity] = [Part::Value, Part::Key].map(|part| Identity {
            name: "format",
            label: String::new(),
            path: format!("streams.{}.{}format", format.stream, part.get_key_prefix()),
        });
        Self { format: Arc::clone(format), value_identity, key_identity }
    }

    pub fn get_identity(&self, part: Part) -> &Identity {
        if part == Part::Key { &self.key_identity } else { &self.value_identity }
    }
}

/// The streams of one stage whose values are not plain JSON, or whose keys are not bytes.
#[derive(Default)]
pub struct StageFormats {
    inputs: Vec<(TopicSelector, FormattedStream)>,
    /// By index into the stage's outputs.
    outputs: BTreeMap<usize, FormattedStream>,
    /// By each name that a computed route may give the stream.
    computed: BTreeMap<String, FormattedStream>,
    /// By fault topic and source topic.
    fault_sources: Vec<((String, TopicSelector), Arc<StreamFormat>)>,
    /// By dead-letter topic. The collector's step decodes these values.
    dead_letter_inputs: Vec<(String, Arc<StreamFormat>)>,
    pub(crate) assigns_fields: bool,
    pub(crate) assigns_key: bool,
}

impl StageFormats {
    pub fn add_input(&mut self, topics: impl Into<TopicSelector>, format: &Arc<StreamFormat>) {
        self.inputs.push((topics.into(), FormattedStream::new(format)));
    }

    /// The stage reads `fault_topic`, which has faults of records that were read from `sources` in `format`.
    pub fn add_fault_source(&mut self, fault_topic: &str, sources: TopicSelector, format: &Arc<StreamFormat>) {
        self.fault_sources.push(((fault_topic.to_owned(), sources), Arc::clone(format)));
    }

    /// Returns the format of the dead-letter `topic`, and stops applying it on input, where it would fault the records
    /// that failed for being malformed. Keys are still decoded if an output must encode them.
    pub(crate) fn defer_decoding(&mut self, topic: &str) -> Option<Arc<StreamFormat>> {
        let index = self.inputs.iter().position(|(topics, _)| topics.matches(topic))?;
        let format = self.inputs.remove(index).1.format;
        if self.iter_outputs().any(|output| output.key.is_some())
            && let Some(keys) = StreamFormat::merge_keys(&[&format])
        {
            self.add_input(topic, &Arc::new(keys));
        }
        self.dead_letter_inputs.push((topic.to_owned(), Arc::clone(&format)));
        Some(format)
    }

    /// `index` is that of the stream among the stage's outputs.
    pub fn add_output(&mut self, index: usize, format: &Arc<StreamFormat>) {
        self.outputs.insert(index, FormattedStream::new(format));
    }

    /// A computed route may give `name` for a stream with this format.
    pub fn add_computed_output(&mut self, name: &str, format: &Arc<StreamFormat>) {
        self.computed.insert(name.to_owned(), FormattedStream::new(format));
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.inputs.is_empty() && self.outputs.is_empty() && self.computed.is_empty()
    }

    #[inline]
    pub fn has_inputs(&self) -> bool {
        !self.inputs.is_empty() || self.has_fault_sources() || !self.dead_letter_inputs.is_empty()
    }

    #[inline]
    pub(crate) fn has_fault_sources(&self) -> bool {
        !self.fault_sources.is_empty()
    }

    /// The failed record and its format, if `input` is a dead letter, or a fault that has that record's decoded fields.
    pub fn find_fault_original<'a>(
        &self,
        input: &Input<'a>,
        arena: &'a Bump,
    ) -> Option<(&Arc<StreamFormat>, Record<'a>)> {
        if let Some((_, format)) = self.dead_letter_inputs.iter().find(|(topic, _)| topic == input.topic) {
            return Some((format, input.record));
        }
        let has_fields = |value: &&[u8]| self.has_fault_sources() && catchment_envelope::has_fields(value);
        let Fault { envelope, original } = Fault::parse(input.record.value.filter(has_fields)?).ok()?;
        let is_source = |(fault_topic, sources): &(String, TopicSelector)| {
            fault_topic == input.topic && sources.matches(&envelope.source.topic)
        };
        let (_, format) = self.fault_sources.iter().find(|(topics, _)| is_source(topics))?;
        let Original::Bytes(bytes) = original else { return None };
        Some((format, Record { value: Some(arena.alloc_slice_copy(&bytes)), ..input.record }))
    }

    /// Blocks while it fetches the schemas of one input that has just been read.
    pub fn fetch_schemas_of<'a>(&self, input: &Input<'a>, arena: &'a Bump) -> Result<(), LookupError> {
        if let Some((format, original)) = self.find_fault_original(input, arena) {
            format.value.iter().try_for_each(|serde| serde.deserializer.fetch_schema_of(&original))?;
        }
        match self.find_record_format(input) {
            None => Ok(()),
            Some((format, true)) => format.fetch_schemas_of(&input.record),
            Some((format, false)) => {
                format.key.iter().try_for_each(|it| it.deserializer.fetch_schema_of(&input.record))
            }
        }
    }

    #[inline]
    pub(crate) fn find_input_stream(&self, topic: &str) -> Option<&FormattedStream> {
        self.inputs.iter().find(|(topics, _)| topics.matches(topic)).map(|(_, stream)| stream)
    }

    #[inline]
    pub(crate) fn find_output_stream(&self, output: &Output<'_>) -> Option<&FormattedStream> {
        output.computed.map_or_else(|| self.outputs.get(&output.route), |name| self.computed.get(name))
    }

    /// The format in which the stage reads `topic`.
    #[inline]
    pub fn find_input(&self, topic: &str) -> Option<&Arc<StreamFormat>> {
        self.find_input_stream(topic).map(|stream| &stream.format)
    }

    /// The format in which `output` has been written.
    pub fn find_output(&self, output: &Output<'_>) -> Option<&Arc<StreamFormat>> {
        self.find_output_stream(output).map(|stream| &stream.format)
    }

    pub fn iter_inputs(&self) -> impl Iterator<Item = &Arc<StreamFormat>> {
        self.inputs.iter().map(|(_, stream)| &stream.format)
    }

    pub fn iter_outputs(&self) -> impl Iterator<Item = &Arc<StreamFormat>> {
        self.outputs.values().chain(self.computed.values()).map(|stream| &stream.format)
    }

    /// Whether the stage may do nothing but copy the parts that `output` would encode.
    fn may_only_copy(&self, output: &Serde) -> bool {
        let is_assigned = if output.part == Part::Key { self.assigns_key } else { self.assigns_fields };
        let mut inputs = self.iter_inputs().filter_map(|format| format.get_serde(output.part));
        !is_assigned && inputs.any(|input| output.can_copy_from(input))
    }

    /// Calls `visit` for each output's serializers, as the errors are consumed. A subject may be missing where records
    /// may only be copied.
    fn visit_serializers(
        &self,
        visit: fn(&Serializer) -> Result<(), LookupError>,
    ) -> impl Iterator<Item = LookupError> {
        let serdes = self.iter_outputs().flat_map(|format| format.iter_serdes().map(move |serde| (format, serde)));
        serdes.filter_map(move |(format, serde)| match serde.get_serializer().and_then(visit).err()? {
            LookupError::MissingSubject(_) if self.may_only_copy(serde) => None,
            error => Some(error.prefixed(&format!("cannot write stream {:?}", format.stream))),
        })
    }

    /// Registers or looks up the schemas of all outputs, unless that has been done. It blocks meanwhile.
    pub fn bind_outputs(&self) -> Result<(), LookupError> {
        self.visit_serializers(Serializer::bind).next().map_or(Ok(()), Err)
    }

    /// Finds each reason why [`Self::bind_outputs`] would fail, and changes nothing in the registry. It blocks meanwhile.
    pub fn check_outputs(&self) -> impl Iterator<Item = LookupError> {
        self.visit_serializers(Serializer::check_binding)
    }

    /// [`Self::bind_outputs`] for a dry run. It changes nothing in the registry, so no output may be written.
    pub fn bind_outputs_locally(&self) -> Result<(), LookupError> {
        self.check_outputs().chain(self.visit_serializers(Serializer::bind_locally)).next().map_or(Ok(()), Err)
    }

    /// The ids that have been looked up for outputs that have no `schema`.
    pub fn list_looked_up_ids(&self) -> impl Iterator<Item = u32> {
        let serdes = self.iter_outputs().flat_map(|format| format.iter_serdes());
        serdes.filter_map(|serde| serde.serializer.as_ref().ok()?.get_looked_up_id())
    }

    /// The format of `input`. A record of a repartition topic has that of its first source.
    ///
    /// The flag says whether the value is in that format too, which it no longer is once a step has edited it.
    pub fn find_record_format(&self, input: &Input<'_>) -> Option<(&Arc<StreamFormat>, bool)> {
        let find_source = || {
            let arena = Bump::new();
            let forwarded = ForwardedRecord::from_record(&input.record, &arena)?;
            Some((self.find_input(forwarded.input.topic)?, matches!(forwarded.content, Content::AsRead)))
        };
        self.find_input(input.topic).map(|format| (format, true)).or_else(|| self.has_inputs().then(find_source)?)
    }

    /// The decoder of the value of `input`, unless that is plain JSON.
    pub fn find_value_serde(&self, input: &Input<'_>) -> Option<&Serde> {
        self.find_record_format(input).filter(|(_, is_value_encoded)| *is_value_encoded)?.0.value.as_ref()
    }

    /// Decodes those parts of `input` that are in a format. It blocks while it fetches a schema.
    pub fn decode_to_text<'a>(&'a self, input: &Input<'a>, arena: &'a Arena) -> Result<DecodedRecord<'a>, LookupError> {
        match self.find_record_format(input) {
            None => Ok(DecodedRecord::default()),
            Some((format, true)) => format.decode_to_text(&input.record, arena),
            Some((format, false)) => {
                let key = format.decode_part_to_text(Part::Key, &input.record, arena)?;
                Ok(DecodedRecord { key, ..DecodedRecord::default() })
            }
        }
    }
}
