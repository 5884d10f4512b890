//! Compiled messages, fields and enums. They refer to each other by index, since types may be recursive.

use std::ops::RangeInclusive;

use catchment_schema::LogicalType;
use catchment_value::FieldNames;
use foldhash::HashMap;

use super::copy_plan::CopyPlanCache;
use crate::wire;

pub(crate) struct Types {
    pub messages: Box<[Message]>,
    pub enums: Box<[Enum]>,
    pub message_indices: HashMap<Box<str>, u32>,
}

impl Types {
    /// The type of a field whose kind is [`Kind::Message`] or [`Kind::Group`].
    #[inline]
    pub fn get_message_of(&self, field: &Field) -> &Message {
        &self.messages[field.type_index as usize]
    }

    /// The type of a field whose kind is [`Kind::Enum`].
    #[inline]
    pub fn get_enum_of(&self, field: &Field) -> &Enum {
        &self.enums[field.type_index as usize]
    }

    pub fn find_message(&self, full_name: &str) -> Option<&Message> {
        self.message_indices.get(full_name).map(|index| &self.messages[*index as usize])
    }
}

pub(crate) struct Message {
    pub index: u32,
    /// Unique in the process.
    pub unique_id: u64,
    pub full_name: Box<str>,
    /// In the order of their numbers, as `names` are.
    pub fields: Box<[Field]>,
    pub names: FieldNames,
    /// Field indices by lowerCamelCase name.
    pub json_names: HashMap<Box<str>, u32>,
    /// By field number, up to a bound that is proportional to the count of fields.
    pub slots: Box<[Slot]>,
    pub oneofs: Box<[Oneof]>,
    pub required_fields: Box<[u32]>,
    /// Whether this message, or one that it can contain, has a required field.
    pub contains_required_field: bool,
    pub is_map_entry: bool,
    pub reserved_numbers: Box<[RangeInclusive<i32>]>,
    pub reserved_names: Box<[String]>,
    pub well_known: Option<WellKnown>,
    pub copy_plans: CopyPlanCache,
}

impl Message {
    #[inline(always)]
    pub fn find_slot(&self, number: u32) -> Slot {
        self.slots.get(number as usize).copied().unwrap_or_else(|| Slot::search(&self.fields, number))
    }

    /// Whether some sets of its fields are invalid.
    #[inline]
    pub fn has_constraints(&self) -> bool {
        !self.oneofs.is_empty() || !self.required_fields.is_empty()
    }

    /// `name` is the schema's, or its lowerCamelCase form.
    pub fn find_field_index(&self, name: &str) -> Option<u32> {
        self.names.find_name(name).map(|index| index as u32).or_else(|| self.json_names.get(name).copied())
    }

    pub fn find_field(&self, number: u32) -> Option<&Field> {
        self.fields.get(self.find_slot(number).field_index as usize)
    }
}

/// What the validating pass needs to know about one field number.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// The count of fields, if the number is unknown.
    pub field_index: u32,
    pub kind: Kind,
    /// It matches no tag if the number is unknown.
    pub wire_type: u8,
    pub is_in_oneof: bool,
}

impl Slot {
    #[inline(never)]
    pub fn search(fields: &[Field], number: u32) -> Self {
        let Ok(index) = fields.binary_search_by_key(&number, |field| field.number) else {
            return Self {
                field_index: fields.len() as u32,
                kind: Kind::Bytes,
                wire_type: u8::MAX,
                is_in_oneof: false,
            };
        };
        let Field { kind, oneof, .. } = fields[index];
        Self { field_index: index as u32, kind, wire_type: kind.get_wire_type(), is_in_oneof: oneof.is_some() }
    }
}

pub(crate) struct Oneof {
    pub name: Box<str>,
    pub field_indices: Box<[u32]>,
}

pub(crate) struct Field {
    pub name: Box<str>,
    /// The name in lowerCamelCase.
    pub json_name: Box<str>,
    pub number: u32,
    pub kind: Kind,
    /// The index of its message or enum.
    pub type_index: u32,
    pub cardinality: Cardinality,
    pub oneof: Option<u32>,
    /// The payload that a singular field has while it is unset. `None` reads as null.
    pub default: Option<Box<[u8]>>,
    pub logical_type: Option<LogicalType>,
    /// The width of Kafka Connect's `int8` and `int16`.
    pub integer_bits: Option<u8>,
}

impl Field {
    /// Whether being unset differs from being zero.
    pub fn has_presence(&self) -> bool {
        matches!(self.cardinality, Cardinality::Optional | Cardinality::Required)
    }

    pub fn is_packable(&self) -> bool {
        !self.cardinality.is_singular()
            && matches!(self.kind.get_wire_type(), wire::VARINT | wire::FIXED_32 | wire::FIXED_64)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cardinality {
    /// Singular, and omitted from the bytes if it is zero.
    Implicit,
    Optional,
    Required,
    Repeated {
        is_packed: bool,
    },
    Map,
}

impl Cardinality {
    pub fn is_singular(self) -> bool {
        matches!(self, Self::Implicit | Self::Optional | Self::Required)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Bool,
    String,
    /// A string of proto2, which need not be UTF-8.
    UncheckedString,
    Bytes,
    Enum,
    Message,
    Group,
}

impl Kind {
    #[inline]
    pub fn get_wire_type(self) -> u8 {
        match self {
            Self::Double | Self::Fixed64 | Self::Sfixed64 => wire::FIXED_64,
            Self::Float | Self::Fixed32 | Self::Sfixed32 => wire::FIXED_32,
            Self::String | Self::UncheckedString | Self::Bytes | Self::Message => wire::LENGTH_DELIMITED,
            Self::Group => wire::START_GROUP,
            Self::Int32 | Self::Int64 | Self::Uint32 | Self::Uint64 => wire::VARINT,
            Self::Sint32 | Self::Sint64 | Self::Bool | Self::Enum => wire::VARINT,
        }
    }

    #[inline]
    pub fn is_message(self) -> bool {
        matches!(self, Self::Message | Self::Group)
    }

    /// Appends the payload of a number, given as the bits of a float or as a sign-extended integer.
    #[inline(always)]
    pub fn write_number(self, bits: u64, out: &mut Vec<u8>) {
        match self {
            Self::Double | Self::Fixed64 | Self::Sfixed64 => out.extend_from_slice(&bits.to_le_bytes()),
            Self::Float | Self::Fixed32 | Self::Sfixed32 => out.extend_from_slice(&(bits as u32).to_le_bytes()),
            Self::Sint32 | Self::Sint64 => wire::write_varint(wire::encode_zigzag(bits as i64), out),
            _ => wire::write_varint(bits, out),
        }
    }

    /// The type with its article, for error messages.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Double => "a double",
            Self::Float => "a float",
            Self::Int32 => "an int32",
            Self::Int64 => "an int64",
            Self::Uint32 => "a uint32",
            Self::Uint64 => "a uint64",
            Self::Sint32 => "an sint32",
            Self::Sint64 => "an sint64",
            Self::Fixed32 => "a fixed32",
            Self::Fixed64 => "a fixed64",
            Self::Sfixed32 => "an sfixed32",
            Self::Sfixed64 => "an sfixed64",
            Self::Bool => "a bool",
            Self::String | Self::UncheckedString => "a string",
            Self::Bytes => "bytes",
            Self::Enum => "an enum",
            Self::Message => "a message",
            Self::Group => "a group",
        }
    }
}

pub(crate) struct Enum {
    pub full_name: Box<str>,
    /// In the order of their numbers, each with the first of its aliases.
    pub values: Box<[(i32, Box<str>)]>,
    pub numbers: HashMap<Box<str>, i32>,
    pub reserved_numbers: Box<[RangeInclusive<i32>]>,
}

impl Enum {
    #[inline]
    pub fn find_name(&self, number: i32) -> Option<&str> {
        let is_dense = self.values.get(number as usize).is_some_and(|value| value.0 == number);
        let search = || self.values.binary_search_by_key(&number, |value| value.0).ok();
        Some(&self.values[if is_dense { number as usize } else { search()? }].1)
    }

    #[inline]
    pub fn find_number(&self, name: &[u8]) -> Option<i32> {
        let scanned = self.values.iter().take(8).find(|value| value.1.as_bytes() == name);
        scanned.map(|value| value.0).or_else(|| self.numbers.get(str::from_utf8(name).ok()?).copied())
    }
}

/// A message whose value is not an object of its fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WellKnown {
    Any,
    Date,
    Duration,
    FieldMask,
    TimeOfDay,
    Timestamp,
    /// `google.protobuf.Value`.
    JsonValue,
    /// The wrappers, `Struct` and `ListValue`, each of which stands for its only field.
    Wrapper,
    /// `google.type.Decimal`.
    TextDecimal,
    /// Confluent's `Decimal` and Debezium's `VariableScaleDecimal`, with the indices of their fields.
    BinaryDecimal {
        unscaled_index: u8,
        scale_index: u8,
    },
}
