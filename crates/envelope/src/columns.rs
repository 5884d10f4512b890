//! What a collector's rows hold.

use crate::json::Assemble;
use crate::keyword::{UnknownName, keyword_enum};
use crate::{ColumnType, Envelope};

/// The settings of a [`Collector`](crate::Collector). The default gives the columns `msg`, `code` and `stage`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Columns {
    /// The name of the column for `what`. `None` drops it.
    pub message: Option<String>,
    /// The name of the column for `code`. `None` drops it.
    pub code: Option<String>,
    /// The name of the column for `stage`. `None` drops it.
    pub stage: Option<String>,
    /// More columns, each a name and the envelope field that fills it.
    pub columns: Vec<(String, Field)>,
    pub payload: PayloadColumns,
    /// The row's fields, in order, with their types. Other fields are left out.
    pub schema: Option<Vec<(String, ColumnType)>>,
}

impl Default for Columns {
    fn default() -> Self {
        Self {
            message: Some("msg".into()),
            code: Some("code".into()),
            stage: Some("stage".into()),
            columns: Vec::new(),
            payload: PayloadColumns::Fields,
            schema: None,
        }
    }
}

/// Why [`Columns`] cannot make rows.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ColumnsError {
    #[error("two columns are named {0:?}: rename one")]
    Repeated(String),
    #[error("a column is named \"raw\", which is kept for the original: rename it, or set `payload: none`")]
    Raw,
    #[error("the schema has no fields: list some, or remove it")]
    EmptySchema,
    #[error(
        "the schema requires {0:?}, which no row can have: it is no column, and `payload` leaves out the original's fields"
    )]
    NeverFilled(String),
}

keyword_enum! {
    /// How a row holds the original.
    PayloadColumns, "payload" {
        /// An object's own fields, and anything else in `raw`.
        Fields = "fields",
        /// Always in `raw`.
        Text = "text",
        /// Not at all.
        None = "none",
    }
}

keyword_enum! {
    /// A field of the envelope that can fill a column.
    Field, "envelope field" {
        Version = "v",
        Id = "id",
        What = "what",
        Code = "code",
        Kind = "kind",
        Topology = "topology",
        Revision = "revision",
        Stage = "stage",
        Name = "name",
        Label = "label",
        Path = "path",
        Source = "source",
        SourceTopic = "source.topic",
        SourcePartition = "source.partition",
        SourceOffset = "source.offset",
        SourceTimestamp = "source.timestamp",
        FailedAt = "failed_at",
        Attempt = "attempt",
        Node = "node",
        FailedUndos = "failed_undos",
        Payload = "payload",
        Length = "length",
        Sha256 = "sha256",
        Omitted = "omitted",
    }
}

impl Field {
    /// Appends this field's value as JSON.
    pub(crate) fn put(self, envelope: &Envelope<'_>, out: &mut Vec<u8>) {
        fn put_any(out: &mut Vec<u8>, value: &impl serde::Serialize) {
            serde_json::to_writer(out, value).expect("an envelope's fields are valid JSON");
        }
        match self {
            Self::Version => out.put_number(envelope.v),
            Self::Id => out.put_string(&envelope.id),
            Self::What => out.put_string(&envelope.what),
            Self::Code => out.put_number(envelope.code),
            Self::Kind => out.put_string(&envelope.kind),
            Self::Topology => out.put_string(&envelope.topology),
            Self::Revision => out.put_string(&envelope.revision),
            Self::Stage => out.put_string(&envelope.stage),
            Self::Name => out.put_string(&envelope.name),
            Self::Label => out.put_string(&envelope.label),
            Self::Path => out.put_string(&envelope.path),
            Self::Source => put_any(out, &envelope.source),
            Self::SourceTopic => out.put_string(&envelope.source.topic),
            Self::SourcePartition => out.put_number(envelope.source.partition),
            Self::SourceOffset => out.put_number(envelope.source.offset),
            Self::SourceTimestamp => out.put_number(envelope.source.timestamp),
            Self::FailedAt => out.put_string(&envelope.failed_at),
            Self::Attempt => out.put_number(envelope.attempt),
            Self::Node => out.put_string(&envelope.node),
            Self::FailedUndos => put_any(out, &envelope.failed_undos),
            Self::Payload => out.put_string(envelope.payload.as_str()),
            Self::Length => put_any(out, &envelope.length),
            Self::Sha256 => put_any(out, &envelope.sha256),
            Self::Omitted => put_any(out, &envelope.omitted),
        }
    }
}
