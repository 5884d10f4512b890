//! The enumerated settings that definitions and compiled stages share.

use std::fmt;
use std::str::FromStr;

use catchment_config::{Diagnostic, Spanned, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::time::{TIME_HELP, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Stage,
    Collector,
    /// It writes the faults of a table, once for the cluster.
    Table,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stage => "stage",
            Self::Collector => "collector",
            Self::Table => "table",
        })
    }
}

/// How the records of a stream that have the same key relate to each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Semantics {
    /// A later record replaces an earlier one with the same key, so the order for each key is preserved.
    #[default]
    Updates,
    /// Records are independent. Replay makes no superseded check, and calls and retries do not wait for the key.
    Events,
}

/// What the later records of a key wait for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// They wait for an earlier record that is being retried, and continue once it is a fault.
    #[default]
    Retries,
    /// They also wait for an open fault: each becomes a fault of kind `held`.
    Strict,
}

/// How a record with an uncaught failure is handled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnError {
    /// It is written to the stage's fault topic.
    #[default]
    Stream,
    /// The failure is logged and the record is dropped.
    Log,
    /// The stage stops at that record.
    Stop,
}

/// Where a stage starts on a partition for which it has no committed offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    Time(Time),
}

impl Start {
    /// Parses `text` as [`FromStr`] does, and reports an error at its span.
    pub fn parse_spanned(text: &Text) -> Result<Spanned<Self>, Diagnostic> {
        let to_diagnostic = |help| text.error("expected earliest, latest, or a time since 1970").help(help);
        Ok(Spanned { value: text.as_str().parse().map_err(to_diagnostic)?, span: text.span().clone() })
    }
}

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.parse::<Time>()) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            (_, Ok(time)) if time.resolve_ms() >= 0 => Ok(Self::Time(time)),
            _ => Err(TIME_HELP),
        }
    }
}

/// Whether a fault contains the original value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FaultPayload {
    /// The fault contains the value, unless that exceeds the size limit of the fault topic.
    #[default]
    Inline,
    /// The fault contains only the value's topic, partition, offset, length and hash.
    Reference,
}
