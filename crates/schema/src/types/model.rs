//! The type tree.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::slice;

use super::names::{is_identifier, make_unique};
use crate::{LogicalType, TimeUnit};

/// The precision of a decimal that has no declared one. It is the greatest that most databases have.
pub const DEFAULT_DECIMAL_PRECISION: u32 = 38;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Avro,
    Protobuf,
    JsonSchema,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum DataType {
    #[default]
    Null,
    Bool,
    Int32,
    Int64,
    Uint64,
    Float32,
    Float64,
    String,
    Bytes,
    Uuid,
    Logical(LogicalType),
    Array(Box<Self>),
    Map(Box<Self>),
    /// Two or more distinct types, of which none is a union.
    Union(Vec<Self>),
    /// A key of [`TypeTree::definitions`].
    Named(String),
    /// Any JSON value.
    Any,
    /// A scalar that `language` spells as `text`, and that is `neutral` in any other.
    Verbatim {
        language: Language,
        text: String,
        neutral: Box<Self>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Definition {
    Record(Vec<Field>),
    Enum(Vec<Symbol>),
    /// Avro's `fixed`, with the JSON of its attributes, and its type in any other language.
    Fixed {
        attributes: String,
        neutral: DataType,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Field {
    pub name: String,
    pub data_type: DataType,
    /// Whether a record may lack it.
    pub is_optional: bool,
    /// The JSON of its default in Avro.
    pub avro_default: Option<String>,
    /// Its number in the Protobuf message that it comes from.
    pub protobuf_number: Option<i32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Symbol {
    pub name: String,
    /// Its number in the Protobuf enum that it comes from.
    pub protobuf_number: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TypeTree {
    pub root: DataType,
    /// By full name. Some may be unused.
    pub definitions: BTreeMap<String, Definition>,
    /// The Protobuf numbers that a new field or symbol must not have, by the full name of its definition.
    pub reserved_numbers: BTreeMap<String, Vec<RangeInclusive<i32>>>,
    /// The field names that a Protobuf message reserves, by its full name.
    pub reserved_names: BTreeMap<String, Vec<String>>,
}

impl DataType {
    /// The type that has the values of all `types`.
    pub fn from_branches(types: impl IntoIterator<Item = Self>) -> Self {
        let mut branches = Vec::new();
        for data_type in types {
            for branch in data_type.get_branches() {
                if !branches.contains(branch) {
                    branches.push(branch.clone());
                }
            }
        }
        match branches.len() {
            _ if branches.contains(&Self::Any) => Self::Any,
            0 | 1 => branches.pop().unwrap_or_default(),
            _ => Self::Union(branches),
        }
    }

    /// The branches of a union, or else the type itself.
    pub fn get_branches(&self) -> &[Self] {
        if let Self::Union(branches) = self { branches } else { slice::from_ref(self) }
    }

    pub fn is_nullable(&self) -> bool {
        self.get_branches().iter().any(|branch| matches!(branch, Self::Null | Self::Any))
    }

    /// Whether it, or one of its branches, is a timestamp in nanoseconds.
    pub fn has_nanoseconds(&self) -> bool {
        match self {
            Self::Union(branches) => branches.iter().any(Self::has_nanoseconds),
            Self::Verbatim { neutral, .. } => neutral.has_nanoseconds(),
            _ => *self == Self::Logical(LogicalType::Timestamp(TimeUnit::Nanos)),
        }
    }

    #[must_use]
    pub fn with_null(self) -> Self {
        if self.is_nullable() { self } else { Self::from_branches([Self::Null, self]) }
    }

    #[must_use]
    pub fn without_null(&self) -> Self {
        Self::from_branches(self.get_branches().iter().filter(|branch| **branch != Self::Null).cloned())
    }
}

impl Field {
    pub fn new(name: &str, data_type: DataType) -> Self {
        Self { name: name.to_owned(), data_type, ..Self::default() }
    }
}

impl TypeTree {
    /// Adds `definition` as `name`, with a number after that if it is taken.
    pub fn add_definition(&mut self, name: &str, definition: Definition) -> DataType {
        let name = make_unique(name, |name| self.definitions.contains_key(name));
        self.definitions.insert(name.clone(), definition);
        DataType::Named(name)
    }

    /// The fields of `data_type`, if it is a record.
    pub fn get_fields(&self, data_type: &DataType) -> Option<&[Field]> {
        match data_type {
            DataType::Named(name) if let Definition::Record(fields) = &self.definitions[name] => Some(fields),
            _ => None,
        }
    }

    /// The type as any language but its own has it.
    pub fn get_neutral<'t>(&'t self, data_type: &'t DataType) -> &'t DataType {
        match data_type {
            DataType::Verbatim { neutral, .. } => neutral,
            DataType::Named(name) if let Definition::Fixed { neutral, .. } = &self.definitions[name] => neutral,
            _ => data_type,
        }
    }

    /// `start` and all the types within it. Each definition is entered once.
    pub(super) fn list_reachable<'t>(&'t self, start: &'t DataType) -> Vec<&'t DataType> {
        let (mut reached, mut entered, mut index) = (vec![start], BTreeSet::new(), 0);
        while let Some(data_type) = reached.get(index).copied() {
            match data_type {
                DataType::Array(item) | DataType::Map(item) => reached.push(item),
                DataType::Union(branches) => reached.extend(branches),
                DataType::Named(name) if entered.insert(name) => {
                    reached.extend(self.get_fields(data_type).into_iter().flatten().map(|field| &field.data_type));
                }
                _ => {}
            }
            index += 1;
        }
        reached
    }

    /// Whether `language` can describe `data_type`. Avro has no type for any value, and restricts field names.
    pub(super) fn is_expressible(&self, data_type: &DataType, language: Language) -> bool {
        language != Language::Avro
            || self.list_reachable(data_type).into_iter().all(|inner| {
                *self.get_neutral(inner) != DataType::Any
                    && self.get_fields(inner).into_iter().flatten().all(|field| is_identifier(&field.name))
            })
    }

    /// A copy whose root, if it is a record, has the name `name`, unless another type that it uses has that name.
    pub(super) fn rename_root(&self, name: &str) -> Self {
        let mut renamed = self.clone();
        if let Some(fields) = self.get_fields(&self.root).filter(|_| self.root != DataType::Named(name.to_owned())) {
            if !self.list_reachable(&self.root).contains(&&DataType::Named(name.to_owned())) {
                renamed.definitions.remove(name);
            }
            renamed.root = renamed.add_definition(name, Definition::Record(fields.to_vec()));
            if let DataType::Named(new_name) = &renamed.root {
                renamed.reserved_numbers.insert(new_name.clone(), self.get_reserved_numbers(&self.root).to_vec());
            }
        }
        renamed
    }
}
