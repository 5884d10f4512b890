//! The pass over a message's bytes, which validates them and locates its fields.

use std::ops::Range;

use catchment_schema::{DecimalBudget, DecodeError};
use catchment_value::Arena;
use catchment_value::stack::with_stack_at;

use super::runs::{MessageView, RunBuilder, RunSink, VALIDATED};
use super::short_field::scan_short_field;
use crate::schema::model::{Field, Kind, Message, Slot, Types, WellKnown};
use crate::wire::{self, Cursor, DecodeResult};

/// Locates the fields of a message that has been validated. Several `payloads` are merged.
#[inline]
pub(super) fn index_message<'a>(
    message: &'a Message,
    bytes: &'a [u8],
    payloads: impl Iterator<Item = Range<usize>>,
    arena: &'a Arena,
) -> MessageView<'a> {
    let mut payloads = payloads.peekable();
    let mut runs = RunBuilder::new(message, payloads.peek().map_or(0, Range::len), arena);
    for payload in payloads {
        let mut cursor = Cursor::new(bytes, payload);
        while !cursor.is_at_end() {
            let start = cursor.offset;
            let skip_other = |mut cursor: Cursor<'_>| {
                let (number, wire_type) = cursor.read_tag().expect(VALIDATED);
                cursor.read_payload(number, wire_type, 0).expect(VALIDATED);
                (message.find_slot(number), cursor.offset)
            };
            let (slot, end) = scan_short_field(&message.slots, bytes, start).unwrap_or_else(|| skip_other(cursor));
            runs.add_occurrence(slot, start, end);
            cursor.offset = end;
        }
    }
    runs.finish(message, bytes)
}

pub(crate) struct Validator<'a> {
    types: &'a Types,
    bytes: &'a [u8],
    decimal_budget: DecimalBudget,
    /// Some encoders write a negative int32 in five bytes. Under another schema the same bytes may be a large int64.
    pub accepts_short_negatives: bool,
}

impl<'a> Validator<'a> {
    #[inline]
    pub fn new(types: &'a Types, bytes: &'a [u8]) -> Self {
        Self { types, bytes, decimal_budget: DecimalBudget::new(bytes.len()), accepts_short_negatives: false }
    }

    /// Validates all of the bytes as `message`.
    #[inline]
    pub fn validate_record(&self, message: &'a Message, arena: &'a Arena) -> DecodeResult<MessageView<'a>> {
        let mut runs = RunBuilder::new(message, self.bytes.len(), arena);
        self.scan_fields(message, 0..self.bytes.len(), 1, &mut runs)?;
        let view = runs.finish(message, self.bytes);
        if message.contains_required_field {
            self.check_required_fields(view, self.bytes.len(), 1, arena)?;
        }
        Ok(view)
    }

    /// Validates `range` as fields of `message`, whether or not its required ones are among them.
    #[inline(never)]
    pub fn validate_fields(&self, message: &Message, range: Range<usize>, depth: usize) -> DecodeResult<()> {
        wire::check_depth(depth, range.start)?;
        with_stack_at(depth, || self.scan_fields(message, range.clone(), depth, &mut ()))?;
        match message.well_known {
            Some(WellKnown::TextDecimal) => self.charge_decimal(&message.fields[0], range),
            Some(WellKnown::BinaryDecimal { scale_index, .. }) => {
                self.charge_decimal(&message.fields[usize::from(scale_index)], range)
            }
            _ => Ok(()),
        }
    }

    /// Charges the budget for the validated decimal in `range`, whose `field` is its scale or its text.
    #[inline(never)]
    fn charge_decimal(&self, field: &Field, range: Range<usize>) -> DecodeResult<()> {
        let mut cursor = Cursor::new(self.bytes, range);
        while !cursor.is_at_end() {
            let (number, wire_type) = cursor.read_tag()?;
            let payload = cursor.read_payload(number, wire_type, 0)?;
            let scale = match field.kind {
                _ if number != field.number => continue,
                Kind::Int32 => (Cursor::new(self.bytes, payload.clone()).read_varint()? as i32).into(),
                _ => {
                    let parts =
                        str::from_utf8(&self.bytes[payload.clone()]).ok().and_then(|text| text.split_once(['e', 'E']));
                    parts.and_then(|(_, exponent)| exponent.parse().ok()).unwrap_or(0)
                }
            };
            self.decimal_budget.charge(scale, payload.start)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn scan_fields(
        &self,
        message: &Message,
        range: Range<usize>,
        depth: usize,
        sink: &mut impl RunSink,
    ) -> DecodeResult<()> {
        let (slots, bytes, mut start) = (&*message.slots, self.bytes, range.start);
        while start < range.end {
            let (slot, end) = match scan_short_field(slots, bytes, start) {
                Some((slot, end)) if end <= range.end => (slot, end),
                _ => self.scan_field(message, start..range.end, depth)?,
            };
            sink.add_occurrence(slot, start, end);
            start = end;
        }
        Ok(())
    }

    /// Validates the occurrence at the start of `range`. Returns its slot and the offset of its end.
    #[inline(never)]
    fn scan_field(&self, message: &Message, range: Range<usize>, depth: usize) -> DecodeResult<(Slot, usize)> {
        let (start, mut cursor) = (range.start, Cursor::new(self.bytes, range));
        let (number, wire_type) = cursor.read_tag()?;
        let slot = message.find_slot(number);
        let field = message.fields.get(slot.field_index as usize);
        let result = match field {
            None => cursor.read_payload(number, wire_type, depth).map(drop),
            Some(field) if wire_type == slot.wire_type => match slot.kind {
                Kind::String => cursor.read_length_delimited().and_then(|payload| self.check_utf8(payload)),
                Kind::UncheckedString | Kind::Bytes => cursor.read_length_delimited().map(drop),
                Kind::Message | Kind::Group => cursor
                    .read_payload(number, wire_type, depth)
                    .and_then(|payload| self.validate_fields(self.types.get_message_of(field), payload, depth + 1)),
                kind => self.scan_number(kind, &mut cursor),
            },
            Some(field) if wire_type == wire::LENGTH_DELIMITED && field.is_packable() => {
                cursor.read_length_delimited().and_then(|payload| self.scan_packed(field.kind, payload))
            }
            Some(field) => {
                let (expected, found) = (field.kind.describe(), wire::describe_wire_type(wire_type));
                Err(DecodeError::new(start, format!("expected {expected}, but found {found}")))
            }
        };
        result.map(|()| (slot, cursor.offset)).map_err(|error| add_path(error, field))
    }

    fn scan_packed(&self, kind: Kind, payload: Range<usize>) -> DecodeResult<()> {
        let mut cursor = Cursor::new(self.bytes, payload);
        while !cursor.is_at_end() {
            self.scan_number(kind, &mut cursor)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn scan_number(&self, kind: Kind, cursor: &mut Cursor<'_>) -> DecodeResult<()> {
        let start = cursor.offset;
        match kind {
            Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => cursor.read_fixed(8).map(drop),
            Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => cursor.read_fixed(4).map(drop),
            Kind::Int32 | Kind::Enum | Kind::Uint32 | Kind::Sint32 => match cursor.read_varint()? {
                ..0x8000_0000 => Ok(()),
                bits => self.check_32_bits(kind, bits, start),
            },
            _ => cursor.read_varint().map(drop),
        }
    }

    /// Other parsers truncate a varint that its field cannot hold.
    #[inline(never)]
    fn check_32_bits(&self, kind: Kind, bits: u64, offset: usize) -> DecodeResult<()> {
        let is_short = u32::try_from(bits).is_ok();
        let fits = match kind {
            Kind::Int32 | Kind::Enum => i32::try_from(bits as i64).is_ok() || is_short && self.accepts_short_negatives,
            _ => is_short,
        };
        let create_error = || DecodeError::new(offset, format!("the value is out of range for {}", kind.describe()));
        fits.then_some(()).ok_or_else(create_error)
    }

    #[inline(always)]
    fn check_utf8(&self, payload: Range<usize>) -> DecodeResult<()> {
        let (start, text) = (payload.start, &self.bytes[payload]);
        let result = simdutf8::compat::from_utf8(text).map(drop);
        result.map_err(|error| DecodeError::new(start + error.valid_up_to(), "the string is not UTF-8"))
    }

    /// It is a pass of its own, since a required field may be in any of the occurrences that merge into a message.
    #[inline(never)]
    fn check_required_fields(
        &self,
        view: MessageView<'a>,
        end_offset: usize,
        depth: usize,
        arena: &'a Arena,
    ) -> DecodeResult<()> {
        let fields = &view.message.fields;
        if let Some(index) = view.message.required_fields.iter().find(|it| view.find_runs(**it as usize).is_empty()) {
            let error = DecodeError::new(end_offset, "the field is required, but missing from the message that ends");
            return Err(error.in_field(&fields[*index as usize].name));
        }
        for runs in view.runs.chunk_by(|left, right| left[0] == right[0]) {
            let Some(field) = fields.get(runs[0][0] as usize).filter(|field| field.kind.is_message()) else { continue };
            let child = self.types.get_message_of(field);
            if !child.contains_required_field {
                continue;
            }
            let check_child = |view, end| {
                let result = with_stack_at(depth, || self.check_required_fields(view, end, depth + 1, arena));
                result.map_err(|error| add_path(error, Some(field)))
            };
            let payloads = view.iter_occurrences(runs).map(|occurrence| occurrence.payload);
            if field.cardinality.is_singular() {
                check_child(index_message(child, self.bytes, payloads, arena), runs[runs.len() - 1][2] as usize)?;
                continue;
            }
            for payload in payloads {
                check_child(index_message(child, self.bytes, std::iter::once(payload.clone()), arena), payload.end)?;
            }
        }
        Ok(())
    }
}

#[cold]
fn add_path(error: Box<DecodeError>, field: Option<&Field>) -> Box<DecodeError> {
    match field {
        Some(field) if !field.cardinality.is_singular() => error.in_element().in_field(&field.name),
        Some(field) => error.in_field(&field.name),
        None => error,
    }
}
