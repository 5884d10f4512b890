//! Validates the format keys of a stream, and compiles them.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use catchment_config::{Diagnostic, Span, Spanned};
use catchment_registry::Version;
use catchment_schema::{SchemaError, SchemaSource, UnknownFields};

use crate::cache::SchemaCache;
use crate::codec::{Decoder, Encoder, Schema, SelectedSchema};
use crate::definition::{FormatDefinition, PartDefinition, Substitute};
use crate::derivation::Derivation;
use crate::deserializer::Deserializer;
use crate::files::load_schema;
use crate::framing::Part;
use crate::serializer::{SchemaOrigin, Serializer};
use crate::settings::{Format, Framing, SubjectStrategy};
use crate::stream::{Serde, StreamFormat};

/// What a stream's format is compiled with.
pub struct StreamContext<'c> {
    pub stream: &'c str,
    pub topic: &'c str,
    /// The topology's directory.
    pub directory: &'c Path,
    pub cache: &'c Arc<SchemaCache>,
    /// Present if SQL queries write the stream.
    pub derivation: Option<&'c Arc<Derivation>>,
}

fn get_value<T: Copy>(setting: &Option<Spanned<T>>) -> Option<T> {
    setting.as_ref().map(|setting| setting.value)
}

/// Fails at the first of `settings` that is present.
fn refuse_settings<'s>(
    settings: impl IntoIterator<Item = Option<&'s Span>>,
    reason: &str,
    help: &str,
) -> Result<(), Diagnostic> {
    let unused = settings.into_iter().flatten().next();
    unused.map_or(Ok(()), |span| Err(Diagnostic::at(span, format!("this has no effect {reason}")).help(help)))
}

impl FormatDefinition {
    /// Returns `None` for a [plain](Self::is_plain) stream. It reads schema files, but contacts no registry.
    pub fn compile(&self, context: &StreamContext<'_>) -> Result<Option<StreamFormat>, Diagnostic> {
        let mut revision_inputs = BTreeSet::new();
        let value = match &self.substitute {
            Some(substitute) => Some(compile_substitute(substitute).map_err(|error| Diagnostic::new(error.0))?),
            None => self.compile_part(Part::Value, &self.value, context, &mut revision_inputs)?,
        };
        let key = self.compile_part(Part::Key, &self.key, context, &mut revision_inputs)?;
        let serdes = || value.iter().chain(&key);
        if !serdes().any(|serde| serde.deserializer.is_framed()) {
            let framing = self.framing.as_ref().filter(|framing| framing.value != Framing::None);
            let spans = [
                framing.map(|it| &it.span),
                self.subject_strategy.as_ref().map(|it| &it.span),
                self.register.as_ref().map(|it| &it.span),
            ];
            refuse_settings(spans, "on a stream that uses no schema registry", "set `format`, or remove it")?;
        }
        if !serdes().any(|serde| matches!(serde.format, Format::Avro | Format::Protobuf)) {
            let help = "a JSON Schema decides that with `additionalProperties`";
            refuse_settings([self.unknown_fields.as_ref().map(|it| &it.span)], "without avro or protobuf", help)?;
        }
        let (stream, revision_inputs) = (context.stream.to_owned(), revision_inputs.into_iter().collect());
        Ok((!self.is_plain()).then_some(StreamFormat { stream, value, key, revision_inputs }))
    }

    fn validate_part(&self, part: Part, keys: &PartDefinition, is_framed: bool) -> Result<(), Diagnostic> {
        let (format, prefix) = (get_value(&keys.format), part.get_key_prefix());
        let [subject, version, message] =
            [&keys.subject, &keys.version, &keys.message].map(|it| it.as_ref().map(|it| it.span()));
        let help = format!("set `{prefix}format`, or remove it");
        if !is_framed {
            refuse_settings([subject, version], "without a schema registry", &help)?;
        }
        if format != Some(Format::Protobuf) {
            refuse_settings([message], "without protobuf", &help)?;
        }
        if part == Part::Key && format.is_none() {
            refuse_settings([keys.schema.as_ref().map(|it| it.span())], "on keys that stay bytes", &help)?;
        }
        match keys.schema {
            Some(_) => refuse_settings([version], &format!("beside `{prefix}schema`"), "remove one of the two"),
            None => Ok(()),
        }
    }

    fn compile_part(
        &self,
        part: Part,
        keys: &PartDefinition,
        context: &StreamContext<'_>,
        revision_inputs: &mut BTreeSet<Arc<str>>,
    ) -> Result<Option<Serde>, Diagnostic> {
        let framing = get_value(&self.framing).filter(|_| get_value(&keys.format) != Some(Format::Json));
        let is_framed = get_value(&keys.format).is_some_and(|it| it != Format::Json) && framing != Some(Framing::None);
        self.validate_part(part, keys, is_framed)?;
        let Some(Spanned { value: format, span }) = keys.format.clone() else { return Ok(None) };
        if part == Part::Value && format == Format::Json {
            return Ok(None);
        }
        let unknown_fields = get_value(&self.unknown_fields).map_or(UnknownFields::Fault, Into::into);
        let local = load_local_schema(format, keys, context.directory)?;
        let texts = [&keys.subject, &keys.version, &keys.message].map(|text| text.as_ref().map(|it| it.written()));
        let settings = (framing, get_value(&self.subject_strategy), unknown_fields, texts);
        revision_inputs.insert(format!("{} {part} {format} {settings:?}", context.stream).into());
        local.iter().for_each(|(source, _)| collect_texts(source, revision_inputs));

        let (schema, message) = (local.as_ref().map(|(_, schema)| schema), keys.message.as_ref().map(|it| it.as_str()));
        let at_schema =
            |error: SchemaError| Diagnostic::at(keys.schema.as_ref().map_or(&span, |node| node.span()), error.0);
        let encoder = schema.map(|schema| Encoder::new(schema, message, unknown_fields).map_err(at_schema)).transpose();
        let (deserializer, serializer) = if is_framed {
            let subject = self.resolve_subject(part, keys, schema, context.topic);
            let reader = schema.map(|schema| (schema.clone(), message.map(str::to_owned)));
            let known_subject = subject.clone().unwrap_or_else(|_| format!("{}-{part}", context.topic));
            // Each topic that a pattern matches has a subject of its own.
            let known_subject = Some(known_subject)
                .filter(|subject| !subject.starts_with(context.topic) || !context.topic.contains('*'));
            let schema_type = Some(format.get_schema_type());
            let is_registered_at_start = get_value(&self.register).unwrap_or(true);
            let may_derive = part == Part::Value && keys.version.is_none() && is_registered_at_start;
            let origin = match (local.clone(), context.derivation.filter(|it| may_derive && !it.is_copy)) {
                (Some((source, schema)), _) => SchemaOrigin::Local { source, schema, is_registered_at_start },
                (None, Some(derivation)) => SchemaOrigin::Derived(Arc::clone(derivation), format.get_schema_type()),
                (None, None) => SchemaOrigin::Subject(parse_version(keys)?, schema_type),
            };
            let serializer = encoder.and(subject).map(|subject| {
                let (position, message) = ((part, framing.unwrap_or(Framing::Prefix)), message.map(str::to_owned));
                Serializer::framed(position, context.cache, (subject, origin), message, unknown_fields)
            });
            (Deserializer::framed(part, context.cache, schema_type, reader, known_subject), serializer)
        } else {
            if schema.is_none() && format != Format::Json {
                let help = format!("give the stream a `{}schema`", part.get_key_prefix());
                return Err(
                    Diagnostic::at(&span, "with `framing: none` the records do not name their schema").help(help)
                );
            }
            let decoder =
                schema.map_or(Ok(Decoder::Json(None)), |it| Decoder::unframed(it, message)).map_err(at_schema)?;
            let encoder = encoder?.unwrap_or(Encoder::Json(None));
            (Deserializer::unframed(part, decoder), Ok(Serializer::unframed(part, encoder)))
        };
        let has_own_schema = local.is_some() || keys.subject.is_some() || keys.version.is_some();
        let (schema, message) = (local.map(|(_, schema)| schema), message.map(str::to_owned));
        Ok(Some(Serde { part, format, deserializer, serializer, schema, message, has_own_schema, framing }))
    }

    fn resolve_subject(
        &self,
        part: Part,
        keys: &PartDefinition,
        schema: Option<&Schema>,
        topic: &str,
    ) -> Result<String, Diagnostic> {
        let strategy = match (&keys.subject, &self.subject_strategy) {
            (Some(subject), _) => return Ok(subject.as_str().to_owned()),
            (None, Some(strategy)) if strategy.value != SubjectStrategy::Topic => strategy,
            (None, _) => return Ok(format!("{topic}-{part}")),
        };
        let message = keys.message.as_ref().map(|it| it.as_str());
        let name =
            schema.map_or(message.map(str::to_owned), |schema| schema.find_record_name(message)).ok_or_else(|| {
                Diagnostic::at(&strategy.span, format!("this strategy needs the name of the {part}'s type")).help(
                    format!(
                        "give the stream a `{0}schema` with a name or title, or a `{0}subject`",
                        part.get_key_prefix()
                    ),
                )
            })?;
        Ok(if strategy.value == SubjectStrategy::Record { name } else { format!("{topic}-{name}") })
    }
}

fn compile_substitute(substitute: &Substitute) -> Result<Serde, SchemaError> {
    let (decoder, encoder) = match substitute {
        Substitute::Unframed(SelectedSchema { schema, message }) => (
            Decoder::unframed(schema, message.as_deref())?,
            Encoder::new(schema, message.as_deref(), UnknownFields::Fault)?,
        ),
        Substitute::Recorder(recorder) => (Decoder::Json(None), Encoder::Recorder(recorder.clone())),
    };
    Ok(Serde {
        part: Part::Value,
        format: Format::Json,
        deserializer: Deserializer::unframed(Part::Value, decoder),
        serializer: Ok(Serializer::unframed(Part::Value, encoder)),
        schema: None,
        message: None,
        has_own_schema: true,
        framing: None,
    })
}

fn load_local_schema(
    format: Format,
    keys: &PartDefinition,
    directory: &Path,
) -> Result<Option<(Arc<SchemaSource>, Schema)>, Diagnostic> {
    let Some(node) = &keys.schema else { return Ok(None) };
    let source = load_schema(node, format.get_schema_type(), directory)?;
    let schema = Schema::parse(format.get_schema_type(), &source).map_err(|error| node.error(error.0))?;
    if let Schema::Avro(schema) = &schema {
        schema.check_conformance().map_err(|error| node.error(error.0))?;
    }
    if let (Schema::Protobuf(schema), Some(message)) = (&schema, &keys.message) {
        schema.find_message(Some(message.as_str())).map_err(|error| message.error(error.0))?;
    }
    Ok(Some((source, schema)))
}

fn parse_version(keys: &PartDefinition) -> Result<Version, Diagnostic> {
    match &keys.version {
        Some(text) if !text.as_str().eq_ignore_ascii_case("latest") => {
            let number = text.as_str().parse().ok().filter(|number| *number > 0);
            number.map(Version::Number).ok_or_else(|| text.error("expected `latest`, or a version number from 1"))
        }
        _ => Ok(Version::Latest),
    }
}

fn collect_texts(source: &SchemaSource, texts: &mut BTreeSet<Arc<str>>) {
    if texts.insert(source.text.as_str().into()) {
        source.references.iter().for_each(|(_, referenced)| collect_texts(referenced, texts));
    }
}
