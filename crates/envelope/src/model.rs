//! The `_error` object, as a type.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::Kind;

/// A fault's `_error` object. Fields that a later version adds are ignored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope<'a> {
    /// The envelope's version.
    pub v: u32,
    /// Names this fault within its topology: `stage/topic/partition/offset/attempt`, or a UUID where the source is no
    /// topic.
    #[serde(borrow)]
    pub id: Cow<'a, str>,
    /// Why the record failed.
    #[serde(borrow)]
    pub what: Cow<'a, str>,
    /// `what` without anything that came from the record, where the two differ. Faults are grouped by it.
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Cow<'a, str>>,
    /// The user's code, or the negative one of the kind.
    pub code: i64,
    /// The kind's name. It is text because later versions may add kinds: see [`Envelope::known_kind`].
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
    #[serde(borrow)]
    pub topology: Cow<'a, str>,
    /// A hash of the stage's definition.
    #[serde(borrow)]
    pub revision: Cow<'a, str>,
    #[serde(borrow)]
    pub stage: Cow<'a, str>,
    /// The type of the step that failed, such as `mapping`.
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    /// That step's label, or empty.
    #[serde(borrow)]
    pub label: Cow<'a, str>,
    /// That step's place in the topology file.
    #[serde(borrow)]
    pub path: Cow<'a, str>,
    #[serde(borrow)]
    pub source: Source<'a>,
    /// When the record failed, in RFC 3339 and UTC.
    #[serde(borrow)]
    pub failed_at: Cow<'a, str>,
    /// How many times the stage has tried the record, from 1.
    pub attempt: u32,
    /// See [`Origin::topic_id`].
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub source_topic_id: Option<Cow<'a, str>>,
    /// See [`Origin::pass`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pass: Option<i64>,
    #[serde(borrow)]
    pub node: Cow<'a, str>,
    /// The compensations that failed in their turn.
    #[serde(borrow, default, skip_serializing_if = "Vec::is_empty")]
    pub failed_undos: Vec<FailedUndo<'a>>,
    pub payload: Payload,
    /// The original value in base64, under [`Payload::Base64`].
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub raw: Option<Cow<'a, str>>,
    /// The original value's length in bytes, under [`Payload::Reference`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub length: Option<u64>,
    /// The original value's SHA-256 in hexadecimal, under [`Payload::Reference`].
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Cow<'a, str>>,
    /// What there was no room for: `key`, `headers`, or some of the `failed_undos`.
    #[serde(borrow, default, skip_serializing_if = "Vec::is_empty")]
    pub omitted: Vec<Cow<'a, str>>,
}

impl Envelope<'_> {
    /// The kind, unless it comes from a later version.
    pub fn known_kind(&self) -> Option<Kind> {
        Kind::from_name(&self.kind)
    }

    pub fn get_origin(&self) -> Origin<'_> {
        Origin { topic_id: self.source_topic_id.as_deref(), pass: self.pass.unwrap_or(0) }
    }
}

/// Distinguishes the reads that share a topic name, partition and offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin<'a> {
    /// The source topic's id. `None` stands for the topic that the stage first read under that name.
    pub topic_id: Option<&'a str>,
    /// 0 at first. Each seek starts a pass over the input partition that has a greater number.
    pub pass: i64,
}

/// Where the original was read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source<'a> {
    #[serde(borrow)]
    pub topic: Cow<'a, str>,
    pub partition: i32,
    pub offset: i64,
    /// The original's timestamp in milliseconds since the Unix epoch, or -1 where it had none.
    pub timestamp: i64,
}

/// An `undo` that failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedUndo<'a> {
    /// The place, in the topology file, of the undo step that failed.
    #[serde(borrow)]
    pub path: Cow<'a, str>,
    #[serde(borrow)]
    pub what: Cow<'a, str>,
}

/// How a fault record holds the original value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Payload {
    /// The original is the fault's value without its last member, `_error`.
    Inline,
    /// The original is in `raw`.
    Base64,
    /// The original is a tombstone.
    Null,
    /// The original is only at `source`.
    Reference,
}

impl Payload {
    /// The name that envelopes use.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Inline => "inline",
            Self::Base64 => "base64",
            Self::Null => "null",
            Self::Reference => "reference",
        }
    }
}
