//! Checks values against a JSON Schema.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, Keyword, PatternOptions, Registry, ValidationError, Validator};
use jsonschema_graph::{NodeId, Position, SchemaGraph};
use serde_json::Value as Json;

use crate::limits::{
    MAX_APPLIED_SUBSCHEMAS, MAX_BYTES, MAX_ELEMENTS, MAX_MEMORY, MAX_SCHEMA_REFERENCES, MAX_SOURCE_BYTES,
    MAX_VALUE_DEPTH,
};
use crate::{Arena, ErrorKind, Number, RuntimeError, Value};
use catchment_value::Fallible;
use catchment_value::stack::with_stack_at;

/// The validator recurses through the value and the schema together, and at each level of the value it may follow
/// every reference.
const STACK_FOR_A_LEVEL: usize = 64 << 10;
const STACK_FOR_A_REFERENCE: usize = if cfg!(debug_assertions) { 4 << 10 } else { 512 };

/// The keywords that try a subschema and may go on if it fails.
const CHOICES: [&str; 4] = ["anyOf", "oneOf", "not", "if"];

/// A compiled schema. It never fetches a reference, and its patterns match in linear time.
#[derive(Debug)]
pub struct Schema {
    validator: Validator,
    /// To explain a failed `anyOf` the library explains each branch, which through references takes time exponential
    /// in the value's depth. Such a schema is explained by this copy, which ignores [`CHOICES`].
    without_choices: Option<Validator>,
    references: usize,
}

impl Schema {
    /// Compiles JSON text. A schema that names no `$schema` is read as draft 7, or failing that as draft 4.
    ///
    /// The error may quote the schema.
    pub fn compile(text: &[u8]) -> Result<Self, String> {
        if text.len() > MAX_SOURCE_BYTES {
            return Err(format!("the schema is larger than {} MiB", MAX_SOURCE_BYTES >> 20));
        }
        let json: Json = serde_json::from_slice(text).map_err(|error| format!("the schema is not JSON: {error}"))?;
        let references = count_keys(&json, &["$ref", "$dynamicRef", "$recursiveRef"]);
        if references > MAX_SCHEMA_REFERENCES {
            return Err(format!("the schema has more than {MAX_SCHEMA_REFERENCES} references"));
        }
        let branches_out = references > 0 && count_keys(&json, &["anyOf", "oneOf"]) > 0;
        stacker::grow((8 << 20) + references * STACK_FOR_A_LEVEL, || {
            let is_over = |draft| most_applied(&json, draft).is_some_and(|most| most > MAX_APPLIED_SUBSCHEMAS);
            if references > 0 && [Draft::Draft7.detect(&json), Draft::Draft4].into_iter().any(is_over) {
                return Err(format!(
                    "through its references the schema applies more than {MAX_APPLIED_SUBSCHEMAS} subschemas to one \
                     value; refer to each part once"
                ));
            }
            let without_choices = branches_out.then(|| build(&json, &CHOICES)).transpose()?;
            Ok(Self { validator: build(&json, &[])?, without_choices, references })
        })
    }

    /// Fails unless `value` matches. The error names the first rule that it breaks, and nothing of the value.
    pub fn check<'a>(&self, arena: &'a Arena, value: Value<'a>) -> Result<(), RuntimeError<'a>> {
        let mut copier = Copier { arena, elements: 0, bytes: 0, deepest: 0 };
        let json = copier.copy(value, 0)?;
        arena.charge_steps(copier.elements)?;
        let stack = (copier.deepest + 2) * (STACK_FOR_A_LEVEL + self.references * STACK_FOR_A_REFERENCE);
        if stack > MAX_MEMORY {
            return Err(RuntimeError::OUT_OF_MEMORY);
        }
        let broken = stacker::maybe_grow(stack, stack, move || {
            (!self.validator.is_valid(&json)).then(|| {
                let error = self.without_choices.as_ref().unwrap_or(&self.validator).validate(&json).err();
                error.map_or_else(|| "an `anyOf`, `oneOf`, `not` or `if`".to_owned(), |error| broken_rule(&error))
            })
        });
        broken.map_or(Ok(()), |rule| Err(RuntimeError::new(arena, ErrorKind::Mapping, &[MISMATCH, " at ", &rule])))
    }
}

fn count_keys(json: &Json, wanted: &[&str]) -> usize {
    match json {
        Json::Array(items) => items.iter().map(|item| count_keys(item, wanted)).sum(),
        Json::Object(members) => members
            .iter()
            .map(|(key, value)| usize::from(wanted.contains(&key.as_str())) + count_keys(value, wanted))
            .sum(),
        _ => 0,
    }
}

/// The most subschemas that apply to one value. References that double at each level make that exponential, and the
/// validator does not always remember what it has tried. Gives `None` for a broken reference, which [`build`] explains.
fn most_applied(json: &Json, draft: Draft) -> Option<usize> {
    fn applied(graph: &SchemaGraph<'_>, node: NodeId, known: &mut [usize]) -> usize {
        if known[node.index()] == 0 {
            // A way that comes back here ends here.
            known[node.index()] = 1;
            let edges = graph.edges(node).iter().filter(|edge| edge.position == Position::Instance);
            known[node.index()] = edges.fold(1, |sum, edge| applied(graph, edge.target, known).saturating_add(sum));
        }
        known[node.index()]
    }
    let base = "json-schema:///";
    let registry = Registry::new().draft(draft).add(base, draft.create_resource_ref(json)).ok()?.prepare().ok()?;
    let resolver = registry.resolver(jsonschema::uri::from_str(base).ok()?);
    let resolver = resolver.in_subresource(draft.create_resource_ref(json)).ok()?;
    let graph = SchemaGraph::build(resolver.lookup("#").ok()?).ok()?;
    let mut known = vec![0; graph.nodes().count()];
    graph.nodes().map(|node| applied(&graph, node, &mut known)).max()
}

fn build(json: &Json, ignored: &[&str]) -> Result<Validator, String> {
    let options =
        jsonschema::options().offline().should_validate_formats(true).with_pattern_options(PatternOptions::regex());
    // Drafts before 2019 lack this format, and Benthos checks it in all of them.
    let options = options.with_format("uuid", |text: &str| text.len() == 36 && uuid::Uuid::try_parse(text).is_ok());
    let options = ignored
        .iter()
        .fold(options, |options, keyword| options.with_keyword(*keyword, |_, _, _| Ok(Box::new(Ignored))));
    let as_draft = |draft| options.clone().with_draft(draft).build(json);
    let built = match json.get("$schema") {
        Some(Json::String(name)) if !name.contains("//json-schema.org/schema") => options.build(json),
        _ => as_draft(Draft::Draft7).or_else(|error| as_draft(Draft::Draft4).map_err(|_| error)),
    };
    built.map_err(|error| match error.kind() {
        ValidationErrorKind::Referencing(_) => format!("a reference must lead to a part of the schema itself: {error}"),
        _ => format!("the schema is not valid at `#{}`: {error}", error.instance_path()),
    })
}

struct Ignored;

impl<'i> Keyword<'i> for Ignored {
    fn validate(&self, _: &'i Json) -> Result<(), ValidationError<'i>> {
        Ok(())
    }

    fn is_valid(&self, _: &'i Json) -> bool {
        true
    }
}

pub(crate) const MISMATCH: &str = "the value does not match the schema";

/// The library's own texts quote the value and its keys, so only what comes from the schema is used.
fn broken_rule(error: &ValidationError<'_>) -> String {
    let place = error.schema_path();
    match error.kind() {
        ValidationErrorKind::Required { property } => format!("`#{place}`: {property} is missing"),
        ValidationErrorKind::Type { .. } => format!("`#{place}`: {}", error.masked_with("it")),
        _ => format!("`#{place}`"),
    }
}

/// Copies a value into the tree that the validator reads. Values share parts, so the copy is measured as it grows.
struct Copier<'a> {
    arena: &'a Arena,
    elements: usize,
    bytes: usize,
    deepest: usize,
}

impl<'a> Copier<'a> {
    fn copy(&mut self, value: Value<'a>, depth: usize) -> Fallible<'a, Json> {
        (self.elements, self.deepest) = (self.elements + 1, self.deepest.max(depth));
        if depth > MAX_VALUE_DEPTH {
            return Err(RuntimeError::TOO_DEEP);
        } else if self.elements > MAX_ELEMENTS {
            return Err(RuntimeError::TOO_MANY_ELEMENTS);
        }
        with_stack_at(depth, || {
            Ok(match value {
                Value::Null | Value::Delete | Value::Nothing => Json::Null,
                Value::Bool(value) => value.into(),
                Value::String(text) => self.text(text)?.into(),
                Value::Array(array) => array.iter().map(|item| self.copy(item, depth + 1)).collect::<Result<_, _>>()?,
                Value::Object(object) => Json::Object(
                    (object.iter().map(|(key, value)| Ok((self.text(key.as_bytes())?, self.copy(value, depth + 1)?))))
                        .collect::<Fallible<'a, _>>()?,
                ),
                Value::Decimal(decimal)
                    if let Some(integer) = decimal.to_i128().and_then(serde_json::Number::from_i128) =>
                {
                    integer.into()
                }
                Value::Bytes(_) | Value::Time(_) | Value::Date(_) => {
                    let quoted = value.to_json(self.arena)?;
                    self.text(&quoted[1..quoted.len() - 1])?.into()
                }
                _ => match value.as_number() {
                    Some(Number::Int(integer)) => integer.into(),
                    Some(Number::Uint(integer)) => integer.into(),
                    _ => value.as_f64().filter(|float| float.is_finite()).ok_or(RuntimeError::NOT_FINITE)?.into(),
                },
            })
        })
    }

    fn text(&mut self, text: &[u8]) -> Fallible<'a, String> {
        self.bytes += text.len();
        if self.bytes > MAX_BYTES {
            return Err(RuntimeError::TOO_MANY_BYTES);
        }
        str::from_utf8(text).map(str::to_owned).map_err(|_| RuntimeError::NOT_UTF8)
    }
}
