use std::sync::Arc;
use std::time::Instant;

use catchment_config::{Diagnostic, Duration, Spanned, Text};
use catchment_formats::{Deserializer, Part, SchemaId};
use catchment_protobuf::ValueStyle;
use catchment_record::{Header, Record};
use catchment_value::Value;
use schemars::JsonSchema;
use serde::Deserialize;

use super::content::{INFER, UNWRAPPED_UNIONS, describe_format_error, refuse_false, remove_id_header};
use super::lookup::{Lookup, report_outage};
use super::registry_keys::RegistryConfig;
use crate::metadata::is_tombstone;
use crate::{Action, Builder, Context, Flow, Kind, MappingText, Message, Problem, WaitingProcessor};

const SCHEMA_ID: &str = "schema_id";

/// Decodes Avro, Protobuf or JSON that names its schema in a registry, in a prefix or in the header
/// `__value_schema_id`. The id goes into `@schema_id`, which is not written as a header. For a whole stream, prefer
/// [`format`](schemas.md), which is faster. A tombstone passes unchanged.
///
/// While the registry is unavailable, the [circuit breaker](outages.md) holds the records whose schema is not cached.
/// An id that the registry does not have fails the record, with the kind `decode`.
///
/// Values differ from Redpanda Connect's defaults, so that mappings can compute with them. Avro's unions are not
/// wrapped. Logical types, Debezium's among them, are decimals, dates and timestamps. Protobuf's 64-bit integers are
/// numbers, and its zeros are not omitted.
///
/// ```yaml
/// - schema_registry_decode:
///     url: https://registry.example.com
///     protobuf: { use_proto_names: true }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RegistryDecode {
    /// How Avro is decoded.
    #[serde(default)]
    avro: AvroKeys,
    /// The former name of `avro.raw_unions`.
    avro_raw_json: Option<Spanned<bool>>,
    /// How Protobuf is decoded.
    #[serde(default)]
    protobuf: ProtobufKeys,
    /// The schema of content that has no id. For Protobuf it selects the first message.
    default_schema_id: Option<u32>,
    /// Has no effect: an id's schema never changes, so it stays cached.
    #[serde(rename = "cache_duration")]
    _cache_duration: Option<Duration>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AvroKeys {
    /// Only `true` is supported.
    #[schemars(extend("default" = true))]
    raw_unions: Option<Spanned<bool>>,
    /// Only `true` is supported.
    #[schemars(extend("default" = true))]
    preserve_logical_types: Option<Spanned<bool>>,
    /// Only `true` is supported.
    #[schemars(extend("default" = true))]
    translate_kafka_connect_types: Option<Spanned<bool>>,
    /// Not supported: convert the fields in a step after this one.
    mapping: Option<Spanned<MappingText>>,
    /// Not supported: `catchment infer` prints a schema for an output.
    store_schema_metadata: Option<Text>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ProtobufKeys {
    /// Gives fields the schema's names, instead of lowerCamelCase.
    #[serde(default)]
    use_proto_names: bool,
    /// Gives enums as numbers.
    #[serde(default)]
    use_enum_numbers: bool,
    /// Keeps every unset field, as zero or as null.
    #[serde(default)]
    emit_unpopulated: bool,
    /// Keeps the fields that are zero or empty.
    #[schemars(extend("default" = true))]
    emit_default_values: Option<bool>,
    /// Has no effect: content becomes JSON text only where that is needed.
    #[serde(rename = "serialize_to_json")]
    _serialize_to_json: Option<bool>,
}

impl AvroKeys {
    fn check_support(&self) -> Result<(), Diagnostic> {
        const CONVERTED_TYPES: &str = "decimals, dates and timestamps are always values of those types";
        refuse_false(self.raw_unions.as_ref(), UNWRAPPED_UNIONS)?;
        refuse_false(self.preserve_logical_types.as_ref(), CONVERTED_TYPES)?;
        refuse_false(self.translate_kafka_connect_types.as_ref(), CONVERTED_TYPES)?;
        if let Some(mapping) = &self.mapping {
            let help = "Debezium's types need none; convert other fields in a `mutation` after this step";
            return Err(Diagnostic::at(&mapping.span, "`avro.mapping` is not supported").help(help));
        }
        match self.store_schema_metadata.as_ref().filter(|key| !key.as_str().is_empty()) {
            Some(key) => Err(key.error("`avro.store_schema_metadata` is not supported").help(INFER)),
            None => Ok(()),
        }
    }
}

impl RegistryConfig for RegistryDecode {
    fn build(self, lookup: Lookup, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        self.avro.check_support()?;
        refuse_false(self.avro_raw_json.as_ref().filter(|_| self.avro.raw_unions.is_none()), UNWRAPPED_UNIONS)?;
        let ProtobufKeys { use_proto_names, use_enum_numbers, emit_unpopulated, emit_default_values, .. } =
            self.protobuf;
        builder.hide_metadata(SCHEMA_ID);
        Ok(Action::waiting(Decoding {
            deserializer: Arc::new(Deserializer::framed(Part::Value, &lookup.cache, None, None, None)),
            lookup,
            style: ValueStyle {
                uses_json_names: !use_proto_names,
                uses_enum_numbers: use_enum_numbers,
                omits_zeros: !emit_unpopulated && emit_default_values == Some(false),
                omits_nulls: !emit_unpopulated,
            },
            default_header: self.default_schema_id.map(catchment_formats::create_id_header),
        }))
    }
}

struct Decoding {
    deserializer: Arc<Deserializer>,
    lookup: Lookup,
    style: ValueStyle,
    /// The value of a schema id header that names `default_schema_id`.
    default_header: Option<Vec<u8>>,
}

impl Decoding {
    /// The content as a record that names its schema, and that schema's id.
    fn frame_content<'a>(
        &'a self,
        message: &Message<'a>,
        cx: &Context<'a>,
    ) -> Result<(Record<'a>, SchemaId), Problem<'a>> {
        // The input's header describes only the input's own value.
        let headers = if message.is_untouched() { cx.input().record.headers } else { &[] };
        let mut record = Record { value: Some(message.bytes(cx.arena())?), headers, ..Record::default() };
        if self.deserializer.find_schema_id(&record).is_none() {
            let (name, value) = (Part::Value.get_header_name().as_bytes(), self.default_header.as_deref());
            record.headers = cx.arena().bump().alloc_slice_copy(&[Header { name, value }]);
        }
        let missing = "the content is not in the schema registry's framing: expected a schema id at byte 0";
        Ok((record, self.deserializer.find_schema_id(&record).ok_or(Problem::new(Kind::Decode, missing))?))
    }
}

impl WaitingProcessor for Decoding {
    const SUPPORTS_DRY_RUN: bool = true;

    async fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        if is_tombstone(message, cx.input()) {
            return Ok(Flow::Keep);
        }
        let (arena, read_at) = (cx.arena(), Instant::now());
        let (record, id) = self.frame_content(message, cx)?;
        if self.deserializer.is_schema_missing(id, read_at, false) {
            let (deserializer, topic) = (Arc::clone(&self.deserializer), cx.input().topic.to_owned());
            let request = move || match deserializer.is_schema_missing(id, read_at, false) {
                true => deserializer.fetch_schemas_for_topic(&[id], Some(&topic)),
                false => Ok(()),
            };
            self.lookup.run_request(cx, request).await.map_err(|error| report_outage(&error, None, cx))?;
        }
        let value = self.deserializer.decode(&record, arena).map_err(|error| describe_format_error(error, arena))?;
        *message = message.with_value(arena, self.style.apply(value.unwrap_or_default(), arena)?);
        remove_id_header(message, arena);
        let id = match id {
            SchemaId::Number(number) => Value::Int(number.into()),
            guid => Value::string_in(arena, &guid.to_string()),
        };
        message.set_meta(arena, SCHEMA_ID, id);
        Ok(Flow::Keep)
    }
}
