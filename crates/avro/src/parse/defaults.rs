//! Encodes the fields' defaults, which are in Avro's JSON form, once for each schema.

use catchment_value::Value;
use catchment_value::stack::with_stack_at;

use super::types::Scope;
use crate::schema::{Kind, NodeId, Primitive, Schema};
use crate::{validate, wire};

/// A record's default takes the defaults of the fields that it omits, which may be cyclic or grow exponentially.
const MAX_DEPTH: usize = 256;
const BASE_BUDGET: usize = 1 << 18;
const BUDGET_PER_TEXT_BYTE: usize = 16;

/// Sets each field's `default` from `defaults`, which has the JSON by record and field index.
pub(super) fn encode_defaults(schema: &mut Schema, defaults: &[Vec<Option<Value<'_>>>], text_length: usize) {
    let mut budget = BASE_BUDGET + BUDGET_PER_TEXT_BYTE * text_length;
    for (record_index, record_defaults) in defaults.iter().enumerate() {
        for (index, json) in record_defaults.iter().enumerate() {
            let Some(json) = *json else { continue };
            let record = &schema.records[record_index];
            let node = record.fields[index].node;
            let mut writer = DefaultWriter { schema, defaults, budget, out: Vec::new() };
            let default = match writer.write(json, node, 0) {
                Some(()) => Ok(writer.out.into()),
                None if writer.budget == 0 => Err("its default expands to a value that is too large"),
                None => Err("its default is not a value of its type"),
            };
            budget = writer.budget;
            if let (Err(reason), None) = (&default, &schema.nonconformance) {
                let (type_name, field_name) = (schema[record.node].get_full_name(), record.get_field_name(index));
                let scope = Scope { type_name, field_name: Some(field_name), ..Scope::default() };
                schema.nonconformance =
                    Some(scope.build_error(format_args!("{reason}; expected {}", schema.describe(node))));
            }
            schema.records[record_index].fields[index].default = default;
        }
    }
}

struct DefaultWriter<'s, 'a> {
    schema: &'s Schema,
    defaults: &'s [Vec<Option<Value<'a>>>],
    /// The values and bytes that the schema's defaults may still take.
    budget: usize,
    out: Vec<u8>,
}

impl<'a> DefaultWriter<'_, 'a> {
    fn charge(&mut self, cost: usize) -> Option<()> {
        self.budget = self.budget.saturating_sub(cost);
        (self.budget > 0).then_some(())
    }

    fn write(&mut self, json: Value<'a>, node: NodeId, depth: usize) -> Option<()> {
        self.charge(1 + json.as_bytes().map_or(0, <[u8]>::len))?;
        (depth < MAX_DEPTH).then_some(())?;
        let (schema, start) = (self.schema, self.out.len());
        let write_child = |writer: &mut Self, json, node| with_stack_at(depth, || writer.write(json, node, depth + 1));
        match &schema[node].kind {
            Kind::Null => matches!(json, Value::Null).then_some(())?,
            Kind::Primitive(primitive) => write_primitive(json, *primitive, &mut self.out)?,
            Kind::Fixed(size) => self.out.extend(read_code_points(json).filter(|bytes| bytes.len() == *size)?),
            Kind::Enum { symbols, .. } => wire::write_size(symbols.find_name(json.as_str()?)?, &mut self.out),
            Kind::Array(item) => {
                let array = json.as_array()?;
                self.write_block(array.len(), |writer| {
                    array.iter().try_for_each(|json| write_child(writer, json, *item))
                })?;
            }
            Kind::Map(item) => {
                let object = json.as_object()?;
                self.write_block(object.len(), |writer| {
                    object.iter().try_for_each(|(key, json)| {
                        writer.charge(key.len())?;
                        wire::write_bytes(key.as_bytes(), &mut writer.out);
                        write_child(writer, json, *item)
                    })
                })?;
            }
            Kind::Union(branches) => {
                branches.iter().enumerate().find_map(|(index, branch)| {
                    self.out.truncate(start);
                    wire::write_size(index, &mut self.out);
                    write_child(self, json, *branch)
                })?;
            }
            Kind::Record(id) => {
                let (object, record) = (json.as_object()?, &schema[*id]);
                for (index, field) in record.fields.iter().enumerate() {
                    let json = object.get(record.get_field_name(index)).or(self.defaults[id.0][index])?;
                    write_child(self, json, field.node)?;
                }
            }
        }
        // This rejects an int beyond 32 bits, and bytes that are no value of the logical type.
        let is_scalar = schema[node].logical.is_some() || schema[node].is_integer();
        (!is_scalar || validate::skip_scalar(&schema[node], &self.out, start).is_ok()).then_some(())
    }

    fn write_block(&mut self, count: usize, write_items: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        if count > 0 {
            wire::write_size(count, &mut self.out);
            write_items(self)?;
        }
        self.out.push(0);
        Some(())
    }
}

fn write_primitive(json: Value<'_>, primitive: Primitive, out: &mut Vec<u8>) -> Option<()> {
    let read_float = || json.with_signed_zero().as_f64().or_else(|| wire::parse_non_finite(json.as_bytes()?));
    match primitive {
        Primitive::Boolean => out.push(json.as_bool()?.into()),
        Primitive::Int | Primitive::Long => wire::write_long(json.as_i64()?, out),
        Primitive::Float => out.extend((read_float()? as f32).to_le_bytes()),
        Primitive::Double => out.extend(read_float()?.to_le_bytes()),
        Primitive::Bytes => wire::write_bytes(&read_code_points(json)?, out),
        Primitive::String => wire::write_bytes(json.as_str()?.as_bytes(), out),
    }
    Some(())
}

/// Avro's JSON has each byte as the code point with its value.
fn read_code_points(json: Value<'_>) -> Option<Vec<u8>> {
    json.as_str()?.chars().map(|character| u8::try_from(character).ok()).collect()
}
