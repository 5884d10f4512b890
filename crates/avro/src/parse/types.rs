//! The parser's state, and the types that have no name.

use std::fmt;

use catchment_schema::SchemaError;
use catchment_value::stack::with_stack;
use catchment_value::{Arena, Array, Object, Value};
use foldhash::{HashMap, HashSet};

use super::logical::parse_logical_type;
use crate::schema::{Kind, Name, Node, NodeId, Primitive, Schema};

const MAX_TEXT_BYTES: usize = 16 << 20;
/// Arrays, maps and unions with no record between them. Code that stops at records may recurse this deep unchecked.
const MAX_UNNAMED_DEPTH: usize = 64;
const MAX_BRANCH_COUNT: usize = 10_000;

pub(super) type Parsed<T> = Result<T, SchemaError>;

pub(super) struct Parser<'a> {
    arena: &'a Arena,
    pub schema: Schema,
    pub named_nodes: HashMap<Box<str>, NodeId>,
    /// The nodes below this index come from references.
    pub first_own_node: usize,
    /// The JSON of each default, by record and field index.
    pub defaults: Vec<Vec<Option<Value<'a>>>>,
    /// If present, an undefined name is added here and is no error.
    pub undefined_names: Option<Vec<String>>,
}

/// Where in the schema a type is.
#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'s> {
    pub namespace: &'s str,
    /// The full name of the enclosing named type, or an empty string.
    pub type_name: &'s str,
    pub field_name: Option<&'s str>,
    pub unnamed_depth: usize,
}

impl Scope<'_> {
    pub fn build_error(self, reason: impl fmt::Display) -> SchemaError {
        SchemaError(match (self.type_name, self.field_name) {
            ("", _) => reason.to_string(),
            (type_name, None) => format!("type `{type_name}`: {reason}"),
            (type_name, Some(field_name)) => format!("field `{field_name}` of `{type_name}`: {reason}"),
        })
    }

    /// The attribute `key` of `object`, which `convert` must accept. `expected` describes what it accepts.
    pub fn get_attribute<'a, T>(
        self,
        object: Object<'a>,
        key: &str,
        expected: &str,
        convert: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Parsed<T> {
        let value =
            object.get(key).ok_or_else(|| self.build_error(format_args!("\"{key}\" is missing; add {expected}")))?;
        convert(value).ok_or_else(|| self.build_error(format_args!("\"{key}\" must be {expected}")))
    }
}

pub(super) fn parse_primitive(name: &str) -> Option<Kind> {
    Some(Kind::Primitive(match name {
        "null" => return Some(Kind::Null),
        "boolean" => Primitive::Boolean,
        "int" => Primitive::Int,
        "long" => Primitive::Long,
        "float" => Primitive::Float,
        "double" => Primitive::Double,
        "bytes" => Primitive::Bytes,
        "string" => Primitive::String,
        _ => return None,
    }))
}

impl<'a> Parser<'a> {
    pub fn new(arena: &'a Arena) -> Self {
        let (schema, named_nodes, defaults) = Default::default();
        Self { arena, schema, named_nodes, first_own_node: 0, defaults, undefined_names: None }
    }

    pub fn parse_document(&mut self, text: &'a str) -> Parsed<NodeId> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(SchemaError(format!("the schema has more than {MAX_TEXT_BYTES} bytes")));
        }
        let json = Value::parse_json(self.arena, text.as_bytes());
        self.first_own_node = self.schema.nodes.len();
        self.parse_type(
            json.map_err(|error| SchemaError(format!("cannot parse the Avro schema: {error}")))?,
            Scope::default(),
        )
    }

    pub fn parse_type(&mut self, json: Value<'a>, scope: Scope<'_>) -> Parsed<NodeId> {
        if scope.unnamed_depth > MAX_UNNAMED_DEPTH {
            return Err(scope.build_error(format_args!(
                "arrays, maps and unions nest more than {MAX_UNNAMED_DEPTH} deep with no record between them"
            )));
        }
        let inner = Scope { unnamed_depth: scope.unnamed_depth + 1, ..scope };
        with_stack(|| match json {
            Value::Array(branches) => self.parse_union(branches, inner),
            Value::Object(object) => self.parse_object(object, inner),
            _ if let Some(name) = json.as_str() => match parse_primitive(name) {
                Some(kind) => Ok(self.add_node(kind, None)),
                None => self.find_named_type(name, scope),
            },
            _ => Err(scope.build_error(format_args!(
                "a type is a name in quotes, an object or an array, but this is {}",
                json.described()
            ))),
        })
    }

    fn parse_object(&mut self, object: Object<'a>, scope: Scope<'_>) -> Parsed<NodeId> {
        let get_type = |key| scope.get_attribute(object, key, "a type", Some);
        let type_json = get_type("type")?;
        let node = match type_json.as_str() {
            Some("record" | "error") => self.parse_record(object, scope)?,
            Some("enum") => self.parse_enum(object, scope)?,
            Some("fixed") => self.parse_fixed(object, scope)?,
            Some("array") => {
                let items = self.parse_type(get_type("items")?, scope)?;
                self.add_node(Kind::Array(items), None)
            }
            Some("map") => {
                let values = self.parse_type(get_type("values")?, scope)?;
                self.add_node(Kind::Map(values), None)
            }
            Some(name) if let Some(kind) = parse_primitive(name) => self.add_node(kind, None),
            _ => return self.parse_type(type_json, scope),
        };
        let logical = parse_logical_type(object, &self.schema, node);
        let has_json = match self.schema[node].kind {
            Kind::Primitive(_) => logical.is_some(),
            ref kind => matches!(kind, Kind::Fixed(_)),
        };
        let json = has_json.then(|| self.format_json(object.into())).flatten();
        let parsed = &mut self.schema.nodes[node.0];
        (parsed.logical, parsed.json) = (logical, json);
        Ok(node)
    }

    fn parse_union(&mut self, json: Array<'a>, scope: Scope<'_>) -> Parsed<NodeId> {
        if json.len() > MAX_BRANCH_COUNT {
            return Err(scope.build_error(format_args!("a union has more than {MAX_BRANCH_COUNT} branches")));
        }
        let branches: Box<[NodeId]> =
            json.iter().map(|branch| self.parse_type(branch, scope)).collect::<Parsed<_>>()?;
        let (mut named, mut unnamed) = (HashSet::default(), Vec::<&Node>::new());
        for id in &branches {
            let branch = &self.schema[*id];
            if matches!(branch.kind, Kind::Union(_)) {
                return Err(scope.build_error("a union has a union as a branch; list all branches in one array"));
            }
            let is_repeated = match branch.name {
                Some(_) => !named.insert(*id),
                None => unnamed.iter().any(|other| branch.has_kind_of(other)),
            };
            if is_repeated {
                return Err(scope.build_error(format_args!(
                    "a union has two branches with the type of {branch}; remove one, or wrap it in a record"
                )));
            }
            unnamed.extend(branch.name.is_none().then_some(branch));
        }
        Ok(self.add_node(Kind::Union(branches), None))
    }

    pub fn format_json(&self, json: Value<'a>) -> Option<String> {
        Some(str::from_utf8(json.to_json(self.arena).ok()?).ok()?.to_owned())
    }

    pub fn add_node(&mut self, kind: Kind, name: Option<Name>) -> NodeId {
        let schema = &self.schema;
        let is_ambiguous = |node: NodeId| match &schema[node].kind {
            Kind::Union(branches) => branches.iter().filter(|id| !matches!(schema[**id].kind, Kind::Null)).count() > 1,
            _ => false,
        };
        let (has_records, has_union_items) = match &kind {
            Kind::Array(item) | Kind::Map(item) => {
                (schema[*item].has_records, schema[*item].has_union_items || is_ambiguous(*item))
            }
            Kind::Union(branches) => (
                branches.iter().any(|branch| schema[*branch].has_records),
                branches.iter().any(|branch| schema[*branch].has_union_items),
            ),
            kind => (matches!(kind, Kind::Record(_)), false),
        };
        self.schema.nodes.push(Node { kind, logical: None, name, json: None, has_records, has_union_items });
        NodeId(self.schema.nodes.len() - 1)
    }
}
