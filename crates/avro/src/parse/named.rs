//! Names, and the types that have one: records, enums and fixed.

use catchment_schema::LogicalType;
use catchment_value::limits::MAX_BYTES;
use catchment_value::{FieldNames, Object, Value};
use foldhash::HashSet;

use super::types::{Parsed, Parser, Scope, parse_primitive};
use crate::schema::{Field, Kind, Logical, Name, NodeId, Record, RecordId, Schema, Shortcut, strip_namespace};

/// Each name repeats its namespace, so a longer one would make memory quadratic in the length of the text.
const MAX_NAME_BYTES: usize = 1_000;

fn qualify_name(name: &str, namespace: &str, scope: Scope<'_>) -> Parsed<String> {
    if name.len() + namespace.len() > MAX_NAME_BYTES {
        return Err(scope.build_error(format_args!("a name has more than {MAX_NAME_BYTES} bytes")));
    }
    Ok(match name.strip_prefix('.') {
        Some(absolute) => absolute.to_owned(),
        None if name.contains('.') || namespace.is_empty() => name.to_owned(),
        None => format!("{namespace}.{name}"),
    })
}

fn read_strings(value: Value<'_>) -> Option<Vec<&str>> {
    value.as_array()?.iter().map(Value::as_str).collect()
}

fn parse_aliases<'a>(object: Object<'a>, scope: Scope<'_>) -> Parsed<Vec<&'a str>> {
    match object.get("aliases") {
        None | Some(Value::Null) => Ok(Vec::new()),
        Some(_) => scope.get_attribute(object, "aliases", "an array of names", read_strings),
    }
}

impl<'a> Parser<'a> {
    pub fn find_named_type(&mut self, name: &str, scope: Scope<'_>) -> Parsed<NodeId> {
        let full = qualify_name(name, scope.namespace, scope)?;
        // As in Avro's Java library, a name that is not in the enclosing namespace may be in the null namespace.
        if let Some(node) = self.named_nodes.get(&*full).or_else(|| self.named_nodes.get(name)) {
            return Ok(*node);
        }
        let Some(undefined_names) = &mut self.undefined_names else {
            return Err(scope.build_error(format_args!(
                "`{full}` is not a type; use null, boolean, int, long, float, double, bytes or string, or define it \
                 before its first use or in a reference"
            )));
        };
        undefined_names.push(full.clone());
        Ok(self.add_named_node(Kind::Fixed(0), Name { full: full.into(), aliases: HashSet::default() }))
    }

    fn add_named_node(&mut self, kind: Kind, name: Name) -> NodeId {
        self.named_nodes.insert(name.full.clone(), NodeId(self.schema.nodes.len()));
        self.add_node(kind, Some(name))
    }

    fn parse_name(&mut self, object: Object<'a>, scope: Scope<'_>) -> Parsed<Name> {
        let name =
            scope.get_attribute(object, "name", "a name", |name| name.as_str().filter(|name| !name.is_empty()))?;
        let namespace = object.get("namespace").and_then(Value::as_str).unwrap_or(scope.namespace);
        let full = qualify_name(name, namespace, scope)?;
        if parse_primitive(&full).is_some() {
            return Err(scope.build_error(format_args!("`{full}` is a primitive type; choose another name")));
        }
        // Two references may each contain the same type, so only a repeat within one document is an error.
        if self.named_nodes.get(&*full).is_some_and(|node| node.0 >= self.first_own_node) {
            return Err(scope.build_error(format_args!(
                "`{full}` is defined twice, or used before its definition; define it at its first use, and refer to \
                 it by name after that"
            )));
        }
        self.note_invalid_identifier(strip_namespace(&full), scope);
        let aliases = parse_aliases(object, scope)?.into_iter().map(|alias| strip_namespace(alias).into()).collect();
        Ok(Name { full: full.into(), aliases })
    }

    fn note_invalid_identifier(&mut self, name: &str, scope: Scope<'_>) {
        let is_valid = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_valid {
            self.schema.nonconformance.get_or_insert_with(|| {
                scope.build_error(format_args!(
                    "`{name}` is not a valid name; use letters, digits and `_`, and do not start with a digit"
                ))
            });
        }
    }

    /// `role` is "field" or "symbol".
    fn index_names(&mut self, names: &[&str], role: &str, scope: Scope<'_>) -> Parsed<FieldNames> {
        let mut distinct = HashSet::default();
        for name in names {
            self.note_invalid_identifier(name, scope);
            if !distinct.insert(name) {
                return Err(scope.build_error(format_args!("the {role} `{name}` is listed twice; rename one")));
            }
        }
        Ok(FieldNames::new(names.iter().copied()))
    }

    pub fn parse_fixed(&mut self, object: Object<'a>, scope: Scope<'_>) -> Parsed<NodeId> {
        let name = self.parse_name(object, scope)?;
        let scope = Scope { type_name: &name.full, ..Scope::default() };
        let read_size = |size: Value<'_>| usize::try_from(size.as_i64()?).ok().filter(|size| *size <= MAX_BYTES);
        let size = scope.get_attribute(object, "size", &format!("an integer from 0 to {MAX_BYTES}"), read_size)?;
        Ok(self.add_named_node(Kind::Fixed(size), name))
    }

    pub fn parse_enum(&mut self, object: Object<'a>, scope: Scope<'_>) -> Parsed<NodeId> {
        let name = self.parse_name(object, scope)?;
        let scope = Scope { type_name: &name.full, ..Scope::default() };
        let symbols = scope.get_attribute(object, "symbols", "an array of names", read_strings)?;
        let symbols = self.index_names(&symbols, "symbol", scope)?;
        let default = object.get("default").map(|default| symbols.find_name(default.as_str()?));
        if default == Some(None) {
            self.schema.nonconformance.get_or_insert(scope.build_error("\"default\" must be one of the symbols"));
        }
        Ok(self.add_named_node(Kind::Enum { symbols, default: default.flatten() }, name))
    }

    pub fn parse_record(&mut self, object: Object<'a>, scope: Scope<'_>) -> Parsed<NodeId> {
        let name = self.parse_name(object, scope)?;
        let full_name = name.full.clone();
        let namespace = full_name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let scope = Scope { namespace, type_name: &full_name, ..Scope::default() };
        let read_objects = |fields: Value<'a>| fields.as_array()?.iter().map(Value::as_object).collect();
        let objects: Vec<_> = scope.get_attribute(object, "fields", "an array of objects", read_objects)?;
        let get_name = |field: &Object<'a>| scope.get_attribute(*field, "name", "a name for each field", Value::as_str);
        let field_names: Vec<_> = objects.iter().map(get_name).collect::<Parsed<_>>()?;
        let names = self.index_names(&field_names, "field", scope)?;

        // The record is defined before its fields, which may refer to it.
        let id = RecordId(self.schema.records.len());
        let node = self.add_named_node(Kind::Record(id), name);
        let mut slot_count = objects.len() + 2;
        self.schema.records.push(Record { id, node, names, fields: [].into(), shortcuts: [].into(), slot_count });
        self.defaults.push(objects.iter().map(|field| field.get("default")).collect());

        let mut fields = Vec::with_capacity(objects.len());
        for (object, field_name) in objects.into_iter().zip(field_names) {
            let scope = Scope { field_name: Some(field_name), ..scope };
            let node = self.parse_type(scope.get_attribute(object, "type", "a type", Some)?, scope)?;
            let link_slot = self.schema[node].has_records.then_some(slot_count);
            slot_count += usize::from(link_slot.is_some());
            let aliases = parse_aliases(object, scope)?.into_iter().map(Into::into).collect();
            let default_json = object.get("default").and_then(|json| self.format_json(json));
            fields.push(Field { node, aliases, default: Err("it has no default"), default_json, link_slot });
        }
        let shortcuts = fields.iter().map(|field| build_shortcut(&self.schema, field.node)).collect();
        let record = &mut self.schema.records[id.0];
        (record.fields, record.shortcuts, record.slot_count) = (fields.into(), shortcuts, slot_count);
        Ok(node)
    }
}

fn build_shortcut(schema: &Schema, node: NodeId) -> Shortcut {
    let is_null = |node: NodeId| matches!(schema[node].kind, Kind::Null);
    let (node, null_tag) = match &schema[node].kind {
        Kind::Union(branches) => match **branches {
            [first, second] if is_null(first) => (&schema[second], Some(0)),
            [first, second] if is_null(second) => (&schema[first], Some(2)),
            _ => return Shortcut::default(),
        },
        _ => (&schema[node], None),
    };
    let needs_validation = matches!(
        node.logical,
        Some(Logical::Uuid | Logical::BigDecimal | Logical::Shared(LogicalType::Decimal { .. }))
    );
    match node.kind {
        Kind::Primitive(primitive) if !needs_validation => {
            Shortcut { primitive: Some(primitive), null_tag, is_logical: node.logical.is_some() }
        }
        _ => Shortcut::default(),
    }
}
