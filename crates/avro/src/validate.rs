//! Validates a value in one pass, and notes the offsets of its records' fields on a tape.

use catchment_schema::{DecimalBudget, DecodeError, LogicalType};
use catchment_value::limits::{MAX_BYTES, MAX_ELEMENTS, MAX_VALUE_DEPTH};
use catchment_value::stack::with_stack_at;
use catchment_value::{Arena, Decimal};
use uuid::Uuid;

use crate::schema::{Kind, Logical, Node, NodeId, Primitive, Record, Schema, Shortcut};
use crate::wire;

/// An array item that takes no bytes, such as null, costs no input, so only this many may exceed the input's length.
const MAX_EMPTY_ITEMS: usize = 1 << 16;
/// The same for the tape, since a field or a whole record may take no bytes either.
const BASE_SLOT_LIMIT: usize = 1 << 18;
const SLOTS_PER_BYTE: usize = 16;

/// The position after a value.
type End = Result<usize, Box<DecodeError>>;

/// Checks that `bytes` are exactly one value of `schema`, and returns the slots of its records in pre-order.
#[inline]
pub(crate) fn validate<'a>(schema: &Schema, bytes: &[u8], arena: &'a Arena) -> Result<&'a [u32], Box<DecodeError>> {
    if bytes.len() > MAX_BYTES {
        return Err(DecodeError::new(MAX_BYTES, format!("it exceeds the limit of {MAX_BYTES} bytes")));
    }
    let remaining_items = bytes.len() + MAX_EMPTY_ITEMS;
    let decimal_budget = DecimalBudget::new(bytes.len());
    let mut validator =
        Validator { schema, bytes, arena, tape: &mut [], tape_length: 0, remaining_items, decimal_budget };
    let end = match &schema[schema.root] {
        Node { kind: Kind::Record(id), logical: None, .. } => validator.skip_record(&schema[*id], 0, 1)?,
        _ => validator.skip_value(schema.root, 0, 0)?,
    };
    if end < bytes.len() {
        let reason = format!("{} bytes follow the end of the schema's value", bytes.len() - end);
        return Err(DecodeError::new(end, reason));
    }
    Ok(validator.tape)
}

struct Validator<'s, 'a> {
    schema: &'s Schema,
    bytes: &'s [u8],
    arena: &'a Arena,
    tape: &'a mut [u32],
    tape_length: usize,
    remaining_items: usize,
    decimal_budget: DecimalBudget,
}

impl Validator<'_, '_> {
    fn skip_value(&mut self, node: NodeId, position: usize, depth: usize) -> End {
        let schema = self.schema;
        let node = &schema[node];
        match &node.kind {
            Kind::Union(branches) => {
                let (index, position) = read_index(self.bytes, position, branches.len(), "union branch")?;
                self.skip_value(branches[index], position, depth)
            }
            Kind::Array(_) | Kind::Map(_) | Kind::Record(_) if depth >= MAX_VALUE_DEPTH => {
                Err(DecodeError::new(position, format!("values nest more than {MAX_VALUE_DEPTH} deep")))
            }
            Kind::Array(item) => with_stack_at(depth, || self.skip_blocks(*item, false, position, depth + 1)),
            Kind::Map(item) => with_stack_at(depth, || self.skip_blocks(*item, true, position, depth + 1)),
            Kind::Record(id) if node.logical.is_none() => {
                with_stack_at(depth, || self.skip_record(&schema[*id], position, depth + 1))
            }
            _ => check_scalar(node, self.bytes, position, |scale| self.decimal_budget.charge(scale.into(), position)),
        }
    }

    fn skip_record(&mut self, record: &Record, mut position: usize, depth: usize) -> End {
        let (bytes, field_count) = (self.bytes, record.shortcuts.len());
        let base = self.allocate_slots(record.slot_count, position)?;
        let mut index = 0;
        loop {
            let slots = &mut self.tape[base..base + field_count];
            for (slot, shortcut) in slots[index..].iter_mut().zip(&record.shortcuts[index..]) {
                *slot = position as u32;
                let Some(end) = skip_by_shortcut(*shortcut, bytes, position) else { break };
                (position, index) = (end, index + 1);
            }
            let Some(field) = record.fields.get(index) else { break };
            if let Some(link_slot) = field.link_slot {
                self.tape[base + link_slot] = (self.tape_length - base) as u32;
            }
            let end = self.skip_value(field.node, position, depth);
            position = end.map_err(|error| error.in_field(record.get_field_name(index)))?;
            index += 1;
        }
        self.tape[base + field_count] = position as u32;
        self.tape[base + field_count + 1] = (self.tape_length - base) as u32;
        Ok(position)
    }

    /// Returns the index of the first of `count` new slots.
    #[inline(always)]
    fn allocate_slots(&mut self, count: usize, position: usize) -> End {
        let base = self.tape_length;
        self.tape_length += count;
        if base == 0 {
            self.tape = self.arena.bump().alloc_slice_fill_copy(count, 0);
        } else if self.tape_length > self.tape.len() {
            self.grow_tape(position)?;
        }
        Ok(base)
    }

    #[inline(never)]
    fn grow_tape(&mut self, position: usize) -> Result<(), Box<DecodeError>> {
        let limit = BASE_SLOT_LIMIT + SLOTS_PER_BYTE * self.bytes.len();
        if self.tape_length > limit {
            let reason = format!("there are too many nested records and fields for {} bytes", self.bytes.len());
            return Err(DecodeError::new(position, reason));
        }
        let grown = self.arena.bump().alloc_slice_fill_copy((self.tape_length * 2).clamp(64, limit), 0);
        grown[..self.tape.len()].copy_from_slice(self.tape);
        self.tape = grown;
        Ok(())
    }

    fn skip_blocks(&mut self, item: NodeId, has_keys: bool, mut position: usize, depth: usize) -> End {
        let bytes = self.bytes;
        let mut total_count = 0_usize;
        loop {
            let block_start = position;
            let (signed_count, mut items_start) = read_long(bytes, position)?;
            if signed_count == 0 {
                return Ok(items_start);
            }
            let mut declared_size = None;
            if signed_count < 0 {
                let (size, end) = read_long(bytes, items_start)?;
                (declared_size, items_start) = (Some(size), end);
            }
            let count = usize::try_from(signed_count.unsigned_abs()).unwrap_or(usize::MAX);
            total_count = total_count.saturating_add(count);
            if count > self.remaining_items {
                let reason = format!("the block's item count is too large for {} bytes", bytes.len());
                return Err(DecodeError::new(block_start, reason));
            }
            if total_count > MAX_ELEMENTS {
                return Err(DecodeError::new(block_start, format!("there are more than {MAX_ELEMENTS} items")));
            }
            self.remaining_items -= count;
            position = items_start;
            for _ in 0..count {
                if has_keys {
                    position = skip_primitive(Primitive::String, bytes, position).map_err(DecodeError::in_element)?;
                }
                position = self.skip_value(item, position, depth).map_err(DecodeError::in_element)?;
            }
            if declared_size.is_some_and(|size| size != (position - items_start) as i64) {
                return Err(DecodeError::new(block_start, "the block's size is not that of its items"));
            }
        }
    }
}

/// `None` leaves the field to the general path, which also explains any error.
#[inline(always)]
fn skip_by_shortcut(shortcut: Shortcut, bytes: &[u8], mut position: usize) -> Option<usize> {
    if let Some(null_tag) = shortcut.null_tag {
        let tag = *bytes.get(position)?;
        position += 1;
        if tag != null_tag ^ 2 {
            return (tag == null_tag).then_some(position);
        }
    }
    find_primitive_end(shortcut.primitive?, bytes, position)
}

#[inline(always)]
fn find_primitive_end(primitive: Primitive, bytes: &[u8], position: usize) -> Option<usize> {
    let skip = |size: usize| (position + size <= bytes.len()).then_some(position + size);
    match primitive {
        Primitive::Int | Primitive::Long => match bytes.get(position..position + 2) {
            // Whether a small number has one byte or two is unpredictable, so this does not branch on it.
            Some(&[first, second]) if first & second < 0x80 => Some(position + 1 + usize::from(first >> 7)),
            _ => {
                let (value, end) = wire::read_long(bytes, position)?;
                (primitive == Primitive::Long || i32::try_from(value).is_ok()).then_some(end)
            }
        },
        Primitive::String => {
            wire::read_bytes(bytes, position).and_then(|(text, end)| wire::is_utf8(text).then_some(end))
        }
        Primitive::Bytes => Some(wire::read_bytes(bytes, position)?.1),
        Primitive::Boolean => (*bytes.get(position)? <= 1).then_some(position + 1),
        Primitive::Float => skip(4),
        Primitive::Double => skip(8),
    }
}

#[inline]
fn skip_primitive(primitive: Primitive, bytes: &[u8], position: usize) -> End {
    find_primitive_end(primitive, bytes, position).ok_or_else(|| explain_invalid_primitive(primitive, bytes, position))
}

#[cold]
fn explain_invalid_primitive(primitive: Primitive, bytes: &[u8], position: usize) -> Box<DecodeError> {
    let rest = &bytes[position..];
    let reason = match (primitive, wire::read_long(bytes, position)) {
        _ if rest.is_empty() => format!("expected {primitive}, but the input ends"),
        (Primitive::Boolean, _) => "a boolean is neither 0 nor 1".to_owned(),
        (Primitive::Float | Primitive::Double, _) => format!("the input ends within {primitive}"),
        (_, None) if rest.len() < 10 => format!("the input ends within {primitive}"),
        (_, None) => "a variable-length integer has more than 64 bits".to_owned(),
        (Primitive::Int | Primitive::Long, _) => "an int has more than 32 bits".to_owned(),
        (_, Some((..0, _))) => format!("the length of {primitive} is negative"),
        _ if wire::read_bytes(bytes, position).is_some() => "the string is not UTF-8".to_owned(),
        _ => format!("the length of {primitive} exceeds the remaining input"),
    };
    DecodeError::new(position, reason)
}

#[inline]
fn read_long(bytes: &[u8], position: usize) -> Result<(i64, usize), Box<DecodeError>> {
    wire::read_long(bytes, position).ok_or_else(|| explain_invalid_primitive(Primitive::Long, bytes, position))
}

/// Reads an index below `count`. `role` says what it selects.
#[inline]
fn read_index(bytes: &[u8], position: usize, count: usize, role: &str) -> Result<(usize, usize), Box<DecodeError>> {
    let (index, end) = read_long(bytes, position)?;
    let out_of_range = || DecodeError::new(position, format!("the {role} index is not one of the schema's {count}"));
    Ok((usize::try_from(index).ok().filter(|index| *index < count).ok_or_else(out_of_range)?, end))
}

/// Validates a value of a logical type, or of any type but an array, a map, a union and a record.
pub(crate) fn skip_scalar(node: &Node, bytes: &[u8], position: usize) -> End {
    check_scalar(node, bytes, position, |_| Ok(()))
}

/// Like [`skip_scalar`], and calls `check_scale` if the value is a decimal.
fn check_scalar(
    node: &Node,
    bytes: &[u8],
    position: usize,
    check_scale: impl FnOnce(i32) -> Result<(), Box<DecodeError>>,
) -> End {
    let end = match &node.kind {
        Kind::Primitive(primitive) => skip_primitive(*primitive, bytes, position)?,
        Kind::Fixed(size) if position + size <= bytes.len() => position + size,
        Kind::Fixed(_) => return Err(DecodeError::new(position, format!("the input ends within {node}"))),
        Kind::Enum { symbols, .. } => read_index(bytes, position, symbols.as_slice().len(), "enum symbol")?.1,
        // The only record with a logical type is a decimal's scale and bytes.
        Kind::Record(_) => skip_primitive(Primitive::Bytes, bytes, skip_primitive(Primitive::Int, bytes, position)?)?,
        Kind::Null | Kind::Array(_) | Kind::Map(_) | Kind::Union(_) => position,
    };
    let Some(logical) = node.logical else { return Ok(end) };
    let get_content = |start| match node.kind {
        Kind::Fixed(_) => &bytes[start..end],
        _ => wire::read_bytes(bytes, start).unwrap_or_default().0,
    };
    let (unscaled, scale) = match logical {
        Logical::Shared(LogicalType::Decimal { scale, .. }) => (get_content(position), scale),
        Logical::Shared(LogicalType::VariableScaleDecimal) => {
            let (scale, start) = read_long(bytes, position)?;
            (get_content(start), scale as i32)
        }
        Logical::BigDecimal => wire::split_big_decimal(get_content(position))
            .ok_or_else(|| DecodeError::new(position, "the big-decimal is not an unscaled integer and a scale"))?,
        Logical::Uuid if node.name.is_none() && Uuid::try_parse_ascii(get_content(position)).is_err() => {
            return Err(DecodeError::new(position, "the string is not a UUID"));
        }
        _ => return Ok(end),
    };
    Decimal::check_unscaled_bytes(unscaled, scale).map_err(|error| DecodeError::new(position, error.to_string()))?;
    check_scale(scale)?;
    Ok(end)
}
