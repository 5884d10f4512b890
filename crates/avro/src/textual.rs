//! Converts between Avro's binary encoding and its JSON encoding, which wraps unions and spells bytes as code points.

use catchment_schema::EncodeError;
use catchment_value::stack::with_stack_at;
use catchment_value::{Arena, Value};

use crate::cursor::Cursor;
use crate::schema::{Kind, Node, NodeId, Primitive, Record, Schema};
use crate::wire;

type Written = Result<(), Box<EncodeError>>;

impl Schema {
    /// The JSON encoding of `bytes`, which an [`Encoder`](crate::Encoder) of this schema has written.
    pub fn convert_to_textual<'a>(&'a self, bytes: &'a [u8], arena: &'a Arena) -> Value<'a> {
        read_textual(&mut Cursor { schema: self, bytes, position: 0, tape: &[] }, self.root, 0, arena)
    }

    /// Appends the binary encoding of `textual`, which is a value in the JSON encoding.
    pub fn convert_to_binary(&self, textual: Value<'_>, out: &mut Vec<u8>) -> Written {
        self.write_textual(textual, self.root, 0, out)
    }

    fn write_textual(&self, value: Value<'_>, node: NodeId, depth: usize, out: &mut Vec<u8>) -> Written {
        let write_child =
            |value, node, out: &mut _| with_stack_at(depth, || self.write_textual(value, node, depth + 1, out));
        let create_error = |found: &str| EncodeError::mismatch(self.describe(node), found);
        match (&self[node].kind, value) {
            (Kind::Union(branches), _) => {
                let (name, member) = match value {
                    Value::Null => ("null", value),
                    Value::Object(object) if object.len() == 1 => object.iter().next().expect("it has one member"),
                    _ => return Err(create_error("a value that is not wrapped as {\"TYPE\": VALUE}")),
                };
                let index = branches.iter().position(|branch| get_branch_name(&self[*branch]) == name);
                let index = index.ok_or_else(|| create_error("the name of no branch"))?;
                wire::write_size(index, out);
                write_child(member, branches[index], out)?;
            }
            (Kind::Record(id), Value::Object(object)) => {
                let Record { names, fields, .. } = &self[*id];
                if let Some((name, _)) = object.iter().find(|(name, _)| names.find_name(name).is_none()) {
                    return Err(EncodeError::new("the schema has no such field").in_field(name));
                }
                for (name, field) in names.as_slice().iter().zip(fields) {
                    match (object.get(name), &field.default) {
                        (Some(member), _) => write_child(member, field.node, out).map_err(|it| it.in_field(name))?,
                        (None, Ok(default)) => out.extend_from_slice(default),
                        (None, Err(_)) => {
                            return Err(EncodeError::mismatch(self.describe(field.node), "no value").in_field(name));
                        }
                    }
                }
            }
            (Kind::Array(item), Value::Array(array)) => {
                wire::write_size(array.len(), out);
                array.iter().try_for_each(|it| write_child(it, *item, out)).map_err(EncodeError::in_element)?;
                out.extend((!array.is_empty()).then_some(0));
            }
            (Kind::Map(item), Value::Object(object)) => {
                wire::write_size(object.len(), out);
                for (key, member) in object.iter() {
                    wire::write_bytes(key.as_bytes(), out);
                    write_child(member, *item, out).map_err(EncodeError::in_element)?;
                }
                out.extend((!object.is_empty()).then_some(0));
            }
            (kind, _) => write_scalar(value, kind, out).ok_or_else(|| create_error(value.described()))?,
        }
        Ok(())
    }
}

/// `None` if `value` is not of that `kind`.
fn write_scalar(value: Value<'_>, kind: &Kind, out: &mut Vec<u8>) -> Option<()> {
    let read_bytes = || value.as_str()?.chars().map(|it| u8::try_from(it).ok()).collect::<Option<Vec<_>>>();
    let read_float = || value.as_f64().or_else(|| wire::parse_non_finite(value.as_bytes()?));
    match kind {
        Kind::Null => return matches!(value, Value::Null).then_some(()),
        Kind::Primitive(Primitive::Boolean) => out.push(value.as_bool()?.into()),
        Kind::Primitive(Primitive::Int) => wire::write_long(i32::try_from(value.as_i64()?).ok()?.into(), out),
        Kind::Primitive(Primitive::Long) => wire::write_long(value.as_i64()?, out),
        Kind::Primitive(Primitive::Float) => {
            let double = read_float().filter(|double| double.is_finite() == (*double as f32).is_finite())?;
            out.extend((double as f32).to_le_bytes());
        }
        Kind::Primitive(Primitive::Double) => out.extend(read_float()?.to_le_bytes()),
        Kind::Primitive(Primitive::String) => wire::write_bytes(value.as_str()?.as_bytes(), out),
        Kind::Primitive(Primitive::Bytes) => wire::write_bytes(&read_bytes()?, out),
        Kind::Fixed(size) => out.extend(read_bytes().filter(|bytes| bytes.len() == *size)?),
        Kind::Enum { symbols, .. } => wire::write_size(symbols.find_name(value.as_str()?)?, out),
        Kind::Array(_) | Kind::Map(_) | Kind::Union(_) | Kind::Record(_) => return None,
    }
    Some(())
}

fn read_textual<'a>(cursor: &mut Cursor<'a>, node: NodeId, depth: usize, arena: &'a Arena) -> Value<'a> {
    let schema = cursor.schema;
    let read_child = |cursor: &mut _, node| with_stack_at(depth, || read_textual(cursor, node, depth + 1, arena));
    let format_bytes =
        |bytes: &[u8]| Value::string_in(arena, &bytes.iter().copied().map(char::from).collect::<String>());
    let format_float = |float: f64, finite| match float {
        f64::INFINITY => Value::string("Infinity"),
        f64::NEG_INFINITY => Value::string("-Infinity"),
        _ if float.is_nan() => Value::string("NaN"),
        _ => finite,
    };
    match &schema[node].kind {
        Kind::Union(_) => {
            let branch = cursor.read_branch(node);
            match read_child(cursor, branch) {
                Value::Null => Value::Null,
                member => Value::object(arena, [(get_branch_name(&schema[branch]), member)]),
            }
        }
        Kind::Record(id) => {
            let fields = schema[*id].names.as_slice().iter().zip(&schema[*id].fields);
            Value::object(arena, fields.map(|(name, field)| (&**name, read_child(cursor, field.node))))
        }
        Kind::Array(item) => {
            let mut items = Vec::new();
            cursor.for_each_item(|cursor| items.push(read_child(cursor, *item)));
            Value::array(arena, items)
        }
        Kind::Map(item) => {
            let mut members = Vec::new();
            cursor.for_each_item(|cursor| {
                let key = str::from_utf8(cursor.read_bytes()).expect("the encoder writes keys in UTF-8");
                members.push((key, read_child(cursor, *item)));
            });
            Value::object(arena, members)
        }
        _ => match cursor.read_base(&schema[node]) {
            Value::Bytes(bytes) => format_bytes(bytes),
            value @ Value::Float(float) => format_float(float, value),
            value => value,
        },
    }
}

/// The key under which a union wraps a value of this type.
fn get_branch_name(node: &Node) -> &str {
    match (&node.name, &node.kind) {
        (Some(name), _) => &name.full,
        (_, Kind::Array(_)) => "array",
        (_, Kind::Map(_)) => "map",
        (_, Kind::Primitive(Primitive::Boolean)) => "boolean",
        (_, Kind::Primitive(Primitive::Int)) => "int",
        (_, Kind::Primitive(Primitive::Long)) => "long",
        (_, Kind::Primitive(Primitive::Float)) => "float",
        (_, Kind::Primitive(Primitive::Double)) => "double",
        (_, Kind::Primitive(Primitive::Bytes)) => "bytes",
        (_, Kind::Primitive(Primitive::String)) => "string",
        _ => "null",
    }
}
