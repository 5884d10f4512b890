//! The state of one encoding, its limits, and arrays and maps.

use catchment_schema::EncodeError;
use catchment_value::limits::{MAX_BYTES, MAX_VALUE_DEPTH};
use catchment_value::stack::with_stack_at;
use catchment_value::{Arena, Array, Object, Value};

use super::Encoder;
use super::plan::PlanCache;
use crate::scalar::{Written, write_scalar};
use crate::schema::{Kind, NodeId, Schema};
use crate::wire;

/// Nested unions can take exponentially many attempts, and a value may take no bytes, so the number of values that are
/// visited is limited by the bytes that are written.
const BASE_VISIT_LIMIT: usize = 1 << 18;
const VISITS_PER_BYTE: usize = 256;

/// How far the encoded value may differ from the given one. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Leniency {
    Exact,
    /// Parses text, and rounds a float or a time.
    ConvertScalars,
    FillDefaults,
    DropUnknownFields,
}

pub(super) struct Writer<'e, 'a> {
    pub schema: &'e Schema,
    pub plans: &'e PlanCache,
    pub arena: &'a Arena,
    pub out: &'e mut Vec<u8>,
    pub leniency: Leniency,
    pub visit_count: usize,
    /// The greatest length that `out` had before a failed attempt was removed from it.
    pub peak_length: usize,
    start_length: usize,
    depth: usize,
}

impl<'e, 'a> Writer<'e, 'a> {
    #[inline]
    pub fn new(encoder: &'e Encoder, arena: &'a Arena, out: &'e mut Vec<u8>) -> Self {
        let Encoder { ref schema, ref plans, leniency, .. } = *encoder;
        let start_length = out.len();
        Self { schema, plans, arena, out, leniency, visit_count: 0, peak_length: 0, start_length, depth: 0 }
    }

    pub fn write_value(&mut self, value: Value<'a>, id: NodeId) -> Written {
        let schema = self.schema;
        let node = &schema[id];
        self.visit_count += 1;
        match (&node.kind, value) {
            (Kind::Record(record), Value::Object(object)) if node.logical.is_none() => {
                self.write_nested(|writer| writer.write_record(object, &schema[*record]))
            }
            (Kind::Union(branches), _) => self.write_union(value, id, branches),
            (Kind::Array(item), Value::Array(array)) => {
                self.write_array(array, |writer, _, value| writer.write_value(value, *item))
            }
            (Kind::Map(item), Value::Object(object)) => {
                self.write_map(object, |writer, _, value| writer.write_value(value, *item))
            }
            _ => write_scalar(value, node, self.leniency == Leniency::Exact, self.arena, self.out),
        }
    }

    /// Runs `write` one level deeper, unless a limit has been reached.
    #[inline(always)]
    pub fn write_nested(&mut self, write: impl FnOnce(&mut Self) -> Written) -> Written {
        if self.depth >= MAX_VALUE_DEPTH {
            return Err(EncodeError::new(format!("values nest more than {MAX_VALUE_DEPTH} deep")));
        }
        self.check_visit_count()?;
        self.depth += 1;
        let result = with_stack_at(self.depth, || write(self));
        self.depth -= 1;
        result.and_then(|()| self.check_length())
    }

    #[inline(always)]
    fn check_length(&self) -> Written {
        if self.out.len() - self.start_length > MAX_BYTES {
            return Err(EncodeError::new(format!("the encoded value exceeds the limit of {MAX_BYTES} bytes")));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn check_visit_count(&self) -> Written {
        let get_length = || self.peak_length.max(self.out.len()) - self.start_length;
        if self.visit_count > BASE_VISIT_LIMIT && self.visit_count - BASE_VISIT_LIMIT > VISITS_PER_BYTE * get_length() {
            return Err(EncodeError::new(
                "encoding visits too many values for its size; give the records of a union different field names",
            ));
        }
        Ok(())
    }

    /// `write_item` takes each item with its index.
    pub fn write_array(
        &mut self,
        array: Array<'a>,
        mut write_item: impl FnMut(&mut Self, usize, Value<'a>) -> Written,
    ) -> Written {
        self.write_block(array.len(), array.iter().enumerate(), |writer, (index, item)| write_item(writer, index, item))
    }

    /// `write_item` takes each value with its key, which has been written.
    pub fn write_map(
        &mut self,
        object: Object<'a>,
        mut write_item: impl FnMut(&mut Self, &'a str, Value<'a>) -> Written,
    ) -> Written {
        self.write_block(object.len(), object.iter(), |writer, (key, item)| {
            wire::write_bytes(key.as_bytes(), writer.out);
            write_item(writer, key, item)
        })
    }

    fn write_block<T>(
        &mut self,
        count: usize,
        items: impl Iterator<Item = T>,
        mut write_item: impl FnMut(&mut Self, T) -> Written,
    ) -> Written {
        self.write_nested(|writer| {
            if count > 0 {
                wire::write_size(count, writer.out);
            }
            for item in items {
                write_item(writer, item).map_err(EncodeError::in_element)?;
                writer.check_length()?;
            }
            writer.out.push(0);
            Ok(())
        })
    }
}
