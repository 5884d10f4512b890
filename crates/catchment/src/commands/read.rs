use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use catchment_broker::scan_topic;
use catchment_envelope::source_topic;
use catchment_formats::{DecodedPart, DecodedRecord, Part, StreamFormat};
use catchment_plan::LogicalPlan;
use catchment_processors::Arena;
use catchment_record::{FetchedRecord, Header, Record};
use catchment_triage::text::encode_line;
use clap::Args;
use serde_json::{Map, Value, json};

use crate::app::App;
use crate::exit::suggest_raw;
use crate::output::{counted, put_bytes, stdout, write_json, write_line};
use crate::partial_load::Requirements;
use crate::target::{Access, Target};

/// Print a stream's committed records, one value a line, up to its present end
///
/// Avro and Protobuf are decoded to JSON. A tombstone prints as `null`, and a line break within a value as a space.
/// With --json a line also has the record's position, key and headers.
#[derive(Args)]
pub struct Read {
    #[command(flatten)]
    target: Target,
    /// A stream, or '!name' for the faults of a stage or of a stream
    stream: String,
    /// Do not decode: print exact bytes, as base64:TEXT where they are not one line of text
    #[arg(long)]
    raw: bool,
}

impl Read {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let topology = self.target.load_partial(app, Requirements::default())?;
        let stream = topology.resolve(&self.stream)?;
        let broker = self.target.open(&topology, Access::Read)?;
        let (mut out, mut arena, mut undecodable_count) = (stdout(), Arena::new(), 0);
        let stream_format = topology.find_format(&self.stream);
        for name in &stream.topics {
            let missing = || format!("{} has no topic \"{name}\" yet; run the topology first", broker.location());
            let topic = broker.describe_topic(name)?.with_context(missing)?;
            scan_topic(&*broker, &topic, &broker.list_offsets(&topic)?, |entry| {
                let source = || entry.record.value.and_then(source_topic);
                if stream.source_topic.as_deref().is_some_and(|expected| source().as_deref() != Some(expected)) {
                    return anyhow::Ok(());
                }
                arena.reset();
                let decode = |part, format: Option<_>| match format.filter(|_| !self.raw) {
                    Some(format) => StreamFormat::decode_part_to_text(format, part, &entry.record, &arena),
                    None => Ok(DecodedPart::default()),
                };
                let key_format = match (app.json, stream.is_faults) {
                    (false, _) => None,
                    (true, false) => stream_format,
                    (true, true) => find_source_format(&topology, &entry.record),
                };
                let decoded = DecodedRecord {
                    key: decode(Part::Key, key_format.map(Arc::as_ref)).map_err(suggest_raw)?,
                    value: decode(Part::Value, stream_format.map(Arc::as_ref)).map_err(suggest_raw)?,
                };
                undecodable_count += u64::from(decoded.find_error().is_some());
                match app.json {
                    true => Ok(write_json(&mut out, &describe_record(name, &entry, &decoded))?),
                    false => Ok(self.write_value(&mut out, entry.record.value, &decoded.value)?),
                }
            })?;
        }
        out.flush()?;
        if undecodable_count > 0 {
            tracing::warn!("{} did not decode; each is shown with its cause", counted(undecodable_count, "record"));
        }
        Ok(())
    }

    fn write_value(&self, out: &mut impl Write, bytes: Option<&[u8]>, decoded: &DecodedPart<'_>) -> io::Result<()> {
        match (bytes, &decoded.error) {
            (None, _) => writeln!(out, "null"),
            (Some(bytes), _) if self.raw => writeln!(out, "{}", encode_line(bytes)),
            (Some(bytes), Some(error)) => write_json(
                out,
                &json!({ "_error": { "what": error.to_string(), "raw": BASE64_STANDARD.encode(bytes) } }),
            ),
            (Some(bytes), None) => write_line(out, decoded.text.unwrap_or(bytes)),
        }
    }
}

/// A fault has the key of its original.
fn find_source_format<'t>(topology: &'t LogicalPlan, fault: &Record<'_>) -> Option<&'t Arc<StreamFormat>> {
    let topic = source_topic(fault.value?)?;
    topology.stages.iter().find_map(|stage| stage.pipeline.get_formats().find_input(&topic))
}

fn describe_record(topic: &str, fetched: &FetchedRecord<'_>, decoded: &DecodedRecord<'_>) -> Map<String, Value> {
    let describe_header = |header: &Header<'_>| {
        let mut object = Map::new();
        put_bytes(&mut object, "name", Some(header.name));
        put_bytes(&mut object, "value", header.value);
        Value::Object(object)
    };
    let (FetchedRecord { source, offset, .. }, record) = (fetched, decoded.replace_parts(&fetched.record));
    let position = [("topic", topic.into()), ("partition", source.partition.0.into()), ("offset", offset.0.into())];
    let mut object: Map<_, _> = position.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    object.insert("timestamp".to_owned(), record.timestamp.into());
    put_bytes(&mut object, "key", record.key);
    object.insert("headers".to_owned(), record.headers.iter().map(describe_header).collect());
    put_bytes(&mut object, "value", record.value);
    for (name, part) in [("key_error", &decoded.key), ("value_error", &decoded.value)] {
        object.extend(part.error.as_ref().map(|error| (name.to_owned(), error.to_string().into())));
    }
    object
}
