//! What a reader of untyped text, such as CSV, needs to know about the fields of a schema.

/// A field of a schema's top-level record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldSummary {
    pub name: String,
    pub field_type: FieldType,
    pub is_nullable: bool,
}

/// A field's type in JSON, apart from null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldType {
    /// A string, or bytes.
    Text,
    Number,
    Boolean,
    /// An array or an object.
    Container,
    /// Any other, or one of several: a timestamp, for example, is text or a number.
    Other,
}
