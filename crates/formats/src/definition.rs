//! The unvalidated format keys of a stream, with their source spans.

use catchment_config::{Node, Spanned, Text};

use crate::codec::SelectedSchema;
use crate::recorder::Recorder;
use crate::settings::{Format, Framing, SubjectStrategy, UnknownFieldPolicy};

/// The keys that exist for the value and, after `key_`, for the key.
#[derive(Clone, Default)]
pub struct PartDefinition {
    pub format: Option<Spanned<Format>>,
    /// An inline schema, or the path of a file.
    pub schema: Option<Node>,
    pub subject: Option<Text>,
    /// `latest` or a number.
    pub version: Option<Text>,
    pub message: Option<Text>,
}

#[derive(Clone, Default)]
pub struct FormatDefinition {
    pub value: PartDefinition,
    pub key: PartDefinition,
    pub subject_strategy: Option<Spanned<SubjectStrategy>>,
    pub framing: Option<Spanned<Framing>>,
    pub register: Option<Spanned<bool>>,
    pub unknown_fields: Option<Spanned<UnknownFieldPolicy>>,
    /// If present, the other keys are absent.
    pub substitute: Option<Substitute>,
}

/// A format for a stream's values with which sample records run through a stage, and which needs no registry.
#[derive(Clone)]
pub enum Substitute {
    Unframed(SelectedSchema),
    Recorder(Recorder),
}

impl FormatDefinition {
    /// Whether values are plain JSON, which a step parses only when it needs to.
    pub fn has_json_values(&self) -> bool {
        self.substitute.is_none() && self.value.format.as_ref().is_none_or(|format| format.value == Format::Json)
    }

    /// Whether values are plain JSON and keys are bytes.
    pub fn is_plain(&self) -> bool {
        self.has_json_values() && self.key.format.is_none()
    }
}
