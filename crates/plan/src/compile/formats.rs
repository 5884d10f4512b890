//! Compiles the formats of streams, and finds those that each stage uses.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use catchment_config::{Diagnostic, Diagnostics};
use catchment_formats::{Derivation, Format, SchemaCache, Serde, StreamContext, StreamFormat};
use catchment_processors::{Allowed, StageFormats, TopicSelector};

use super::wiring::Connections;
use crate::definition::StreamDefinition;
use crate::{Role, names};

/// By stream name. Each has its topic.
pub(super) type FormatCatalog = BTreeMap<String, (String, Arc<StreamFormat>)>;

/// By fault topic.
pub(super) type FaultFormats = BTreeMap<String, OriginalFormats>;

/// The formats of the records that have failed in one stage.
pub(super) struct OriginalFormats {
    /// A fault has the key of its original.
    keys: Option<Arc<StreamFormat>>,
    /// Each source topic whose values have types that JSON lacks.
    values: Vec<(TopicSelector, Arc<StreamFormat>)>,
}

pub(super) fn compile_formats<'s>(
    streams: impl Iterator<Item = &'s StreamDefinition>,
    derivations: &[Arc<Derivation>],
    directory: &Path,
    cache: &Arc<SchemaCache>,
    errors: &mut Diagnostics,
) -> FormatCatalog {
    let mut catalog = FormatCatalog::new();
    for stream in streams {
        let (name, topic) = (stream.name.as_str(), stream.get_topic().as_str());
        if topic.ends_with(names::FAULTS_SUFFIX) && !stream.format.is_plain() {
            errors.push(stream.name.error("fault records are always JSON").help("remove this stream's format"));
        }
        let derivation = derivations.iter().find(|derivation| derivation.stream == name);
        let compiled =
            errors.keep(stream.format.compile(&StreamContext { stream: name, topic, directory, cache, derivation }));
        catalog.extend(compiled.flatten().map(|format| (name.to_owned(), (topic.to_owned(), Arc::new(format)))));
    }
    for derivation in derivations {
        derivation.connect(|source| {
            let format = catalog.get(source).map(|(_, format)| Arc::clone(format));
            Box::new(move || format.as_ref().and_then(|it| it.value.as_ref()).map_or(Ok(None), Serde::find_schema))
        });
    }
    catalog
}

fn iter_input_formats(
    catalog: &FormatCatalog,
    connections: &Connections,
) -> impl Iterator<Item = (TopicSelector, Arc<StreamFormat>)> {
    let streams = connections.list_input_streams().into_iter();
    streams.filter_map(|(stream, topics)| Some((topics, Arc::clone(&catalog.get(stream)?.1))))
}

/// `stages` has each stage's fault topic and connections.
pub(super) fn find_fault_formats<'s>(
    catalog: &FormatCatalog,
    stages: impl Iterator<Item = (String, &'s Connections)>,
) -> FaultFormats {
    let formats = stages.map(|(fault_topic, connections)| {
        let inputs = connections.iter_inputs_and_patterns().map(|(input, _)| catalog.get(&input.stream));
        let all_formats = inputs.map(|input| Some(&*input?.1)).collect::<Option<Vec<_>>>();
        let keys = all_formats.and_then(|formats| StreamFormat::merge_keys(&formats)).map(Arc::new);
        let is_typed = |serde: &Serde| matches!(serde.format, Format::Avro | Format::Protobuf);
        let values = iter_input_formats(catalog, connections).filter(|(_, it)| it.value.as_ref().is_some_and(is_typed));
        (fault_topic, OriginalFormats { keys, values: values.collect() })
    });
    formats.collect()
}

pub(super) fn find_stage_formats(
    (catalog, fault_formats): (&FormatCatalog, &FaultFormats),
    connections: &Connections,
    role: Role,
) -> Result<StageFormats, Diagnostic> {
    let mut formats = StageFormats::default();
    iter_input_formats(catalog, connections).for_each(|(topics, format)| formats.add_input(topics, &format));
    for (index, output) in connections.outputs.iter().enumerate() {
        catalog.get(&output.stream).into_iter().for_each(|(_, format)| formats.add_output(index, format));
    }
    for pattern in &connections.patterns {
        for (stream, (topic, format)) in catalog {
            let names = [stream, topic].into_iter().filter(|name| *name == stream || !catalog.contains_key(*name));
            let allowed = names.filter(|name| pattern.topic_of(name) == topic && pattern.refusal(name).is_none());
            allowed.for_each(|name| formats.add_computed_output(name, format));
        }
    }
    let encodes_keys = formats.iter_outputs().any(|format| format.key.is_some());
    let fault_inputs = connections.inputs.iter().filter_map(|(input, _)| fault_formats.get_key_value(&input.topic));
    for (fault_topic, OriginalFormats { keys, values }) in fault_inputs {
        // A fault's key may be malformed, so it is decoded only where it must be encoded.
        if let Some(format) = keys.as_ref().filter(|_| encodes_keys) {
            formats.add_input(fault_topic.as_str(), format);
        }
        // A collector copies the text of the fields.
        for (sources, format) in values.iter().filter(|_| role != Role::Collector) {
            formats.add_fault_source(fault_topic, sources.clone(), format);
        }
    }
    let serdes = formats.iter_outputs().flat_map(|format| format.iter_serdes());
    let unwritable = serdes.filter_map(|serde| serde.serializer.as_ref().err()).next().cloned();
    unwritable.map_or(Ok(formats), Err)
}
