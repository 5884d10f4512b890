//! A parsed schema: a graph of types that refer to each other by index.

use std::{fmt, mem, ops};

use catchment_schema::{LogicalType, SchemaError};
use catchment_value::FieldNames;
use foldhash::HashSet;

/// An Avro schema, with the named types of its references.
#[derive(Debug, Default)]
pub struct Schema {
    /// Unique in the process, so that an encoder can cache its plans for records of this schema.
    pub(crate) id: u64,
    pub(crate) root: NodeId,
    pub(crate) nodes: Vec<Node>,
    pub(crate) records: Vec<Record>,
    pub(crate) nonconformance: Option<SchemaError>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecordId(pub usize);

#[derive(Debug)]
pub(crate) struct Node {
    pub kind: Kind,
    pub logical: Option<Logical>,
    /// Present for a record, an enum and a fixed.
    pub name: Option<Name>,
    /// The JSON of a fixed, or of a primitive that has a logical type.
    pub json: Option<String>,
    /// Whether it is a record, or has one among its items or branches.
    pub has_records: bool,
    /// Whether it has an array or map whose items are a union in which a value may fit several branches.
    pub has_union_items: bool,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Null,
    Primitive(Primitive),
    Fixed(usize),
    Enum { symbols: FieldNames, default: Option<usize> },
    Array(NodeId),
    Map(NodeId),
    Union(Box<[NodeId]>),
    Record(RecordId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Logical {
    Shared(LogicalType),
    BigDecimal,
    Uuid,
    Duration,
}

/// The members of a `duration`, each a little-endian `u32`.
pub(crate) const DURATION_FIELDS: [&str; 3] = ["months", "days", "milliseconds"];

#[derive(Debug)]
pub(crate) struct Name {
    pub full: Box<str>,
    /// Without their namespaces, which resolution ignores.
    pub aliases: HashSet<Box<str>>,
}

/// A record type. Validation gives each of its values `slot_count` slots of a tape: the offset of each field, the end
/// offset, the number of slots including those of nested records, and then each [`Field::link_slot`].
#[derive(Debug)]
pub(crate) struct Record {
    pub id: RecordId,
    pub node: NodeId,
    pub names: FieldNames,
    pub fields: Box<[Field]>,
    /// By field index, and apart from `fields` so that validation reads few cache lines.
    pub shortcuts: Box<[Shortcut]>,
    pub slot_count: usize,
}

#[derive(Debug)]
pub(crate) struct Field {
    pub node: NodeId,
    pub aliases: Box<[Box<str>]>,
    /// The encoded default, or why there is none.
    pub default: Result<Box<[u8]>, &'static str>,
    pub default_json: Option<String>,
    /// If the field has records: the slot that holds the distance to the first one's slots.
    pub link_slot: Option<usize>,
}

/// How to handle a field that is a primitive, or a union of null and a primitive, without visiting its node.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shortcut {
    /// `None` for any other field, and for a logical type that needs validation of its own.
    pub primitive: Option<Primitive>,
    /// The encoded index of the null branch, which is 0 or 2.
    pub null_tag: Option<u8>,
    pub is_logical: bool,
}

impl Schema {
    /// The full name of the top-level type, if it is a named type.
    pub fn get_full_name(&self) -> Option<&str> {
        self[self.root].name.as_ref().map(|name| &*name.full)
    }

    /// Whether the top-level type is `string`, which may be nullable, or `bytes`, with no logical type.
    pub fn is_text(&self) -> bool {
        let is_plain = |node: &Node, primitive| {
            node.logical.is_none() && matches!(node.kind, Kind::Primitive(own) if own == primitive)
        };
        let root = &self[self.root];
        match &root.kind {
            Kind::Union(branches) => {
                let mut others = branches.iter().map(|id| &self[*id]).filter(|it| !matches!(it.kind, Kind::Null));
                others.next().is_some_and(|node| is_plain(node, Primitive::String)) && others.next().is_none()
            }
            _ => is_plain(root, Primitive::String) || is_plain(root, Primitive::Bytes),
        }
    }

    /// Whether the top-level type is `bytes`, with or without a logical type.
    pub fn is_bytes(&self) -> bool {
        matches!(self[self.root].kind, Kind::Primitive(Primitive::Bytes))
    }

    /// Fails for the first invalid name or default. [`Schema::parse`] accepts those, since registries hold such schemas
    /// and their records can be decoded.
    pub fn check_conformance(&self) -> Result<(), SchemaError> {
        self.nonconformance.clone().map_or(Ok(()), Err)
    }

    /// The index among `branches` of the type that `source`, from any schema, is a version of.
    pub(crate) fn find_same_branch(&self, branches: &[NodeId], source: &Node) -> Option<usize> {
        let find = |is_same_name: fn(&Name, &Name) -> bool| {
            branches.iter().position(|branch| {
                let branch = &self[*branch];
                branch.has_kind_of(source)
                    && branch
                        .name
                        .as_ref()
                        .zip(source.name.as_ref())
                        .is_none_or(|(own, other)| is_same_name(own, other))
            })
        };
        find(|own, other| own.full == other.full).or_else(|| find(Name::accepts))
    }

    /// Whether `node`, or a branch of it, is `bytes` with no logical type.
    pub(crate) fn has_plain_bytes(&self, node: NodeId) -> bool {
        match &self[node].kind {
            Kind::Union(branches) => branches.iter().any(|branch| self.has_plain_bytes(*branch)),
            kind => matches!(kind, Kind::Primitive(Primitive::Bytes)) && self[node].logical.is_none(),
        }
    }

    /// The type as a sentence needs it: "a long", "null or a string".
    pub(crate) fn describe(&self, node: NodeId) -> String {
        const MAX_SHOWN_BRANCHES: usize = 8;
        let Kind::Union(branches) = &self[node].kind else { return self[node].to_string() };
        let shown: Vec<_> = branches.iter().take(MAX_SHOWN_BRANCHES).map(|branch| self[*branch].to_string()).collect();
        match branches.len() {
            0 => "an empty union".to_owned(),
            1..=MAX_SHOWN_BRANCHES => shown.join(" or "),
            count => format!("{} or one of {} more types", shown.join(" or "), count - MAX_SHOWN_BRANCHES),
        }
    }
}

impl ops::Index<NodeId> for Schema {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl ops::Index<RecordId> for Schema {
    type Output = Record;

    #[inline(always)]
    fn index(&self, id: RecordId) -> &Record {
        &self.records[id.0]
    }
}

impl Node {
    /// Whether both are the same primitive, or both are records, arrays and so on.
    pub fn has_kind_of(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::Primitive(own), Kind::Primitive(other)) => own == other,
            (own, other) => mem::discriminant(own) == mem::discriminant(other),
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.kind, Kind::Primitive(Primitive::Int | Primitive::Long))
    }

    pub fn get_full_name(&self) -> &str {
        self.name.as_ref().map_or("", |name| &name.full)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.get_full_name();
        match (self.logical, &self.kind) {
            (Some(Logical::Shared(logical)), _) => logical.fmt(f),
            (Some(Logical::BigDecimal), _) => f.write_str("a decimal"),
            (Some(Logical::Uuid), _) => f.write_str("a UUID"),
            (Some(Logical::Duration), _) => f.write_str("a duration"),
            (None, Kind::Null) => f.write_str("null"),
            (None, Kind::Primitive(primitive)) => primitive.fmt(f),
            (None, Kind::Fixed(size)) => write!(f, "the fixed `{name}` of {size} bytes"),
            (None, Kind::Enum { .. }) => write!(f, "the enum `{name}`"),
            (None, Kind::Array(_)) => f.write_str("an array"),
            (None, Kind::Map(_)) => f.write_str("a map"),
            (None, Kind::Union(_)) => f.write_str("a union"),
            (None, Kind::Record(_)) => write!(f, "the record `{name}`"),
        }
    }
}

impl fmt::Display for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "a boolean",
            Self::Int => "an int",
            Self::Long => "a long",
            Self::Float => "a float",
            Self::Double => "a double",
            Self::Bytes => "bytes",
            Self::String => "a string",
        })
    }
}

/// The part of `name` after its namespace.
pub(crate) fn strip_namespace(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, simple)| simple)
}

impl Name {
    /// Whether a reader's type with this name resolves a writer's type with the name `writer`.
    pub fn accepts(&self, writer: &Self) -> bool {
        let simple = strip_namespace(&writer.full);
        strip_namespace(&self.full) == simple || self.aliases.contains(simple)
    }
}

impl Record {
    #[inline]
    pub fn get_field_name(&self, index: usize) -> &str {
        &self.names.as_slice()[index]
    }

    /// The index in `source` of this record's field at `index`, by its name or else by an alias.
    pub fn find_source_field(&self, index: usize, source: &Self) -> Option<usize> {
        let mut aliases = self.fields[index].aliases.iter().filter(|alias| self.names.find_name(alias).is_none());
        let find = |name: &str| source.names.find_name(name);
        find(self.get_field_name(index)).or_else(|| aliases.find_map(|alias| find(alias)))
    }
}
