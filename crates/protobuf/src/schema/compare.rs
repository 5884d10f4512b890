//! Compares the message types of two schemas.

use std::collections::HashSet;

use catchment_schema::UnknownFields;

use super::copy_plan::{CopyPlan, Transfer};
use super::model::{Field, Kind, Message, Types};

/// A pair of schemas, of which `source` wrote the bytes that `target` is to describe.
#[derive(Clone, Copy)]
pub(crate) struct SchemaPair<'s> {
    pub source: &'s Types,
    pub target: &'s Types,
}

impl<'s> SchemaPair<'s> {
    #[cold]
    pub fn create_copy_plan(self, source: &Message, target: &Message, unknown_fields: UnknownFields) -> CopyPlan {
        let drops_unknown_fields = unknown_fields == UnknownFields::Drop;
        let must_convert = |field| drops_unknown_fields && self.may_contain_unknown_fields(field);
        let mut copy_sources = vec![None; target.fields.len()];
        let (mut transfers, mut converted_fields, mut missing_fields) = (Vec::new(), Vec::new(), Vec::new());
        for (source_index, field) in (0..).zip(&source.fields) {
            transfers.push(match target.find_field_index(&field.name) {
                Some(index) if !must_convert(field) && self.can_copy(field, &target.fields[index as usize]) => {
                    copy_sources[index as usize] = Some(source_index);
                    Transfer::Copy(index)
                }
                Some(index) => {
                    converted_fields.push((source_index, index));
                    Transfer::Convert(index)
                }
                None => {
                    missing_fields.push(source_index);
                    Transfer::Missing
                }
            });
        }
        let is_added = |field: &Field| source.names.find_name(&field.name).is_none();
        CopyPlan {
            transfers: transfers.into(),
            converted_fields: converted_fields.into(),
            missing_fields: missing_fields.into(),
            copy_sources: copy_sources.into(),
            first_added_field: target.fields.iter().position(is_added).unwrap_or(0),
            keeps_unknown_fields: !drops_unknown_fields && source.full_name == target.full_name,
        }
    }

    /// Whether the source's `field` holds messages that a later version of the schema may extend.
    fn may_contain_unknown_fields(self, field: &Field) -> bool {
        field.kind.is_message() && {
            let message = self.source.get_message_of(field);
            message.well_known.is_none()
                && (!message.is_map_entry || self.may_contain_unknown_fields(&message.fields[1]))
        }
    }

    fn can_copy(self, source: &Field, target: &Field) -> bool {
        let find_difference = |source: &Message, target: &Message| {
            let mut field_pairs = source.fields.iter().zip(&target.fields);
            let is_same = (source.full_name == target.full_name || source.is_map_entry && target.is_map_entry)
                && source.fields.len() == target.fields.len()
                && field_pairs.all(|(source, target)| source.oneof == target.oneof && self.is_same(source, target));
            (!is_same).then_some(())
        };
        self.is_same(source, target)
            && (!source.kind.is_message()
                || std::ptr::eq(self.source, self.target) && source.type_index == target.type_index
                || self.search_pairs(source.type_index, target.type_index, find_difference).is_none())
    }

    /// Whether two fields are declared alike, apart from the contents of a message type.
    fn is_same(self, source: &Field, target: &Field) -> bool {
        (&source.name, source.number, source.kind, source.cardinality, &source.default)
            == (&target.name, target.number, target.kind, target.cardinality, &target.default)
            && (source.logical_type, source.integer_bits) == (target.logical_type, target.integer_bits)
            && (source.kind != Kind::Enum
                || self.source.get_enum_of(source).values == self.target.get_enum_of(target).values)
    }

    /// Describes a field number for which the `target` message would misread what the `source` message wrote.
    pub fn find_incompatibility(self, source: &Message, target: &Message) -> Option<String> {
        self.search_pairs(source.index, target.index, |source, target| {
            source.fields.iter().find_map(|written| {
                let read = target.find_field(written.number)?;
                let (written_type, read_type) = if !is_readable_as(written.kind, read.kind) {
                    (written.kind.describe(), read.kind.describe())
                } else if read.cardinality.is_singular() && !written.cardinality.is_singular() {
                    ("repeated", "singular")
                } else {
                    return None;
                };
                Some(format!(
                    "field number {} is {written_type} in the writer's {}.{}, but {read_type} in the reader's {}.{}",
                    written.number, source.full_name, written.name, target.full_name, read.name
                ))
            })
        })
    }

    /// Applies `inspect` to two messages, and to each pair that they contain under one field number, until it gives
    /// a result.
    fn search_pairs<T>(
        self,
        source_index: u32,
        target_index: u32,
        inspect: impl Fn(&'s Message, &'s Message) -> Option<T>,
    ) -> Option<T> {
        let mut pending_pairs = vec![(source_index, target_index)];
        let mut visited_pairs = HashSet::new();
        while let Some(pair) = pending_pairs.pop() {
            if !visited_pairs.insert(pair) {
                continue;
            }
            let (source, target) = (&self.source.messages[pair.0 as usize], &self.target.messages[pair.1 as usize]);
            if let Some(result) = inspect(source, target) {
                return Some(result);
            }
            for field in source.fields.iter().filter(|field| field.kind.is_message()) {
                let other = target.find_field(field.number).filter(|other| other.kind.is_message());
                pending_pairs.extend(other.map(|other| (field.type_index, other.type_index)));
            }
        }
        None
    }
}

/// Protobuf's rules for changing a field's type. A value that the new type cannot hold fails when it is decoded.
fn is_readable_as(written: Kind, read: Kind) -> bool {
    const COMPATIBLE_KINDS: [&[Kind]; 6] = [
        &[Kind::Int32, Kind::Int64, Kind::Uint32, Kind::Uint64, Kind::Bool, Kind::Enum],
        &[Kind::Sint32, Kind::Sint64],
        &[Kind::Fixed32, Kind::Sfixed32],
        &[Kind::Fixed64, Kind::Sfixed64],
        &[Kind::String, Kind::UncheckedString, Kind::Bytes],
        &[Kind::Message, Kind::Bytes],
    ];
    written == read || COMPATIBLE_KINDS.iter().any(|kinds| kinds.contains(&written) && kinds.contains(&read))
}
