use std::sync::Arc;

use catchment_config::{Diagnostic, Later, Node, Shape, Spanned, Text};
use catchment_formats::{Schema, SchemaType, UnknownFieldPolicy, load_schema};
use catchment_protobuf::ValueStyle;
use schemars::JsonSchema;
use serde::Deserialize;

use super::content::{Conversion, Operator};
use crate::metadata::is_tombstone;
use crate::{Action, Builder, Config, Context, Flow, Kind, Message, Problem, Processor};

/// Converts the record's content from or to Avro that has no schema id. For a whole stream, prefer
/// [`format: avro` with `framing: none`](schemas.md). A tombstone passes unchanged.
///
/// Values are those of a stream's format. Unlike in Redpanda Connect, unions are not wrapped, and logical types are
/// decimals, dates and timestamps.
///
/// ```yaml
/// - avro:
///     operator: from_json
///     encoding: binary
///     schema: '{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}'
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Avro {
    /// `to_json` decodes, and `from_json` encodes.
    operator: Operator,
    /// `binary`, or `textual` for Avro's JSON encoding. `single` is not supported.
    #[schemars(extend("default" = "textual"))]
    encoding: Option<Spanned<Encoding>>,
    /// The schema, as keys and values or as JSON text.
    schema: Option<Node>,
    /// A file that holds it, with or without `file://`. It is never fetched from a URL.
    schema_path: Option<Later<Text>>,
    /// What `from_json` does with a field that the schema lacks.
    #[schemars(extend("default" = "fault"))]
    unknown_fields: Option<UnknownFieldPolicy>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    Textual,
    Binary,
    Single,
}

impl Config for Avro {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let is_textual = match self.encoding {
            Some(Spanned { value: Encoding::Single, span }) => {
                let help = "remove the ten bytes of the header with `root = content().slice(10)`, and use `binary`";
                return Err(Diagnostic::at(&span, "the single-object encoding is not supported").help(help));
            }
            Some(Spanned { value: Encoding::Binary, .. }) => false,
            _ => true,
        };
        let is_given = |node: &Node| !matches!(node.shape(), Shape::Scalar(""));
        let node = match (self.schema.filter(is_given), self.schema_path.map(|path| path.node).filter(is_given)) {
            (Some(node), None) | (None, Some(node)) => node,
            _ => return Err(Diagnostic::new("give one of `schema` and `schema_path`")),
        };
        let source = load_schema(&node, SchemaType::Avro, builder.setting().directory)?;
        let mut pending_sources = vec![&source];
        while let Some(source) = pending_sources.pop() {
            if builder.uses.imports.insert(source.text.as_str().into()) {
                pending_sources.extend(source.references.iter().map(|(_, reference)| reference));
            }
        }
        let schema = catchment_avro::Schema::parse(&source).map_err(|error| node.error(error.0))?;
        let unknown_fields = self.unknown_fields.map(Into::into).unwrap_or_default();
        let parsed = Schema::Avro(Arc::clone(&schema));
        let binary = Conversion::new(self.operator, (&parsed, None), ValueStyle::default(), unknown_fields)
            .map_err(|error| node.error(error.0))?;
        Ok(if is_textual { Action::new(Textual { schema, binary }) } else { Action::new(binary) })
    }
}

/// Converts between the JSON encoding and values through the binary encoding.
struct Textual {
    schema: Arc<catchment_avro::Schema>,
    binary: Conversion,
}

impl Processor for Textual {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        if is_tombstone(message, cx.input()) {
            return Ok(Flow::Keep);
        }
        let (arena, mut converted) = (cx.arena(), *message);
        if let Conversion::Decode(..) = self.binary {
            let textual = message.json(arena)?;
            let bytes = arena.build_unmetered(|out| self.schema.convert_to_binary(textual, out)).map_err(|error| {
                Problem::display(Kind::Decode, format_args!("not valid in Avro's JSON encoding: {error}"), arena)
            })?;
            converted = message.with_bytes(arena, bytes);
        }
        let flow = self.binary.process(&mut converted, cx)?;
        if let Conversion::Encode(_) = self.binary {
            converted = message.with_value(arena, self.schema.convert_to_textual(converted.bytes(arena)?, arena));
        }
        *message = converted;
        Ok(flow)
    }
}
