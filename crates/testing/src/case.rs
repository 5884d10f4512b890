//! The keys of a test.

use std::path::Path;

use catchment_config::{Diagnostic, Duration, Entries, Later, Node, Spanned, Text, given};
use catchment_plan::Time;
use catchment_value::stored::to_epoch_millis;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// A unit test: records go through a stage, or some of its steps, and what comes out must meet conditions.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    pub name: String,
    /// Variables for this test, over those of the process.
    #[serde(default)]
    #[allow(dead_code, reason = "it is read first, on its own, since the other keys may use its variables")]
    environment: Entries<String>,
    /// A stage's name, a step's label, a JSON pointer, or FILE#POINTER. Left out, it is the only stage.
    pub target_processors: Option<Text>,
    /// A file of Bloblang to test, in place of `target_processors`.
    pub target_mapping: Option<Text>,
    /// Steps to put in place of others, each by its label or JSON pointer. A `fail` with a `status` or a `kind` fails
    /// as the mocked step would.
    #[serde(default)]
    pub mocks: Entries<Node>,
    /// The rows of tables, by name. A table from a file that is not named here has the rows of that file.
    #[serde(default)]
    pub tables: Entries<Vec<Spanned<RecordKeys>>>,
    /// The time at which the clock starts: RFC 3339 text or epoch milliseconds. The default is the present.
    pub clock: Option<Spanned<TimeValue>>,
    /// Leaves windows open after the last input, instead of closing them.
    #[serde(default)]
    pub keep_windows_open: bool,
    /// The records to read, and the actions between them.
    #[serde(default)]
    pub input_batch: Vec<Spanned<InputKeys>>,
    /// Several lists of them.
    #[serde(default)]
    pub input_batches: Vec<Vec<Spanned<InputKeys>>>,
    /// The conditions on each record or fault that comes out, in order.
    #[serde(default)]
    pub output_batches: Vec<Vec<Later<OutputKeys>>>,
}

/// Defines a struct that has the keys of a record before its own. `serde(flatten)` excludes `deny_unknown_fields`.
macro_rules! define_with_record_keys {
    ($(#[$attribute:meta])* struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct $name {
            /// The record's value, as text.
            pub content: Option<String>,
            /// The record's value, which is written as JSON.
            #[serde(default, deserialize_with = "given")]
            pub json_content: Option<Later<Value>>,
            /// A file that holds the record's value.
            pub file_content: Option<Text>,
            /// Its headers, and `kafka_key`, `kafka_tombstone` and the like.
            #[serde(default)]
            pub metadata: Entries<Value>,
            $($fields)*
        }
    };
}

define_with_record_keys! {
    struct InputKeys {
        /// Its timestamp: RFC 3339 text or epoch milliseconds. The default is the test's clock.
        pub time: Option<Spanned<TimeValue>>,
        /// The input stream that it is read from, such as a join's `with`. The default is the stage's first.
        pub stream: Option<Text>,
        /// The table to which it is written, as a row.
        pub table: Option<Text>,
        /// In place of a record: moves the clock on by this duration.
        pub advance: Option<Duration>,
        /// In place of a record: closes every window.
        pub close_windows: Option<bool>,
        /// Replays the fault that was this output of the test, counted from 1. A value given here replaces the fault's.
        pub replay: Option<Spanned<usize>>,
    }
}

define_with_record_keys! {
    /// A row of a table.
    struct RecordKeys {
        /// Its timestamp: RFC 3339 text or epoch milliseconds. The default is the highest time of the rows before it.
        pub time: Option<Spanned<TimeValue>>,
    }
}

impl RecordKeys {
    pub fn has_value(&self) -> bool {
        self.content.is_some() || self.json_content.is_some() || self.file_content.is_some()
    }

    pub fn has_attributes(&self) -> bool {
        self.time.is_some() || !self.metadata.0.is_empty()
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct TimeValue(#[schemars(extend("type" = ["string", "integer"]))] Value);

/// In epoch milliseconds.
pub(crate) fn parse_time(Spanned { value: TimeValue(time), span }: &Spanned<TimeValue>) -> Result<i64, Diagnostic> {
    let value = match time {
        Value::String(text) if let Ok(Time::Absolute(time_ms)) = text.parse() => catchment_value::Value::Int(time_ms),
        Value::String(text) => catchment_value::Value::string(text),
        other => other.as_i64().map_or_default(catchment_value::Value::Int),
    };
    to_epoch_millis(value).ok().filter(|time_ms| *time_ms >= 0).ok_or_else(|| {
        Diagnostic::at(span, "expected a time from 1970 to 9999")
            .help("write RFC 3339 text such as 2026-01-01T10:00:00Z, or epoch milliseconds")
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OutputKeys {
    /// The value is this text.
    pub content_equals: Option<String>,
    /// The value matches this regular expression.
    pub content_matches: Option<Text>,
    /// The value is this JSON.
    #[serde(default, deserialize_with = "given")]
    pub json_equals: Option<Later<Value>>,
    /// The value has all that this JSON has.
    #[serde(default, deserialize_with = "given")]
    pub json_contains: Option<Later<Value>>,
    /// The value is this file's content.
    pub file_equals: Option<Text>,
    /// The value is this file's JSON.
    pub file_json_equals: Option<Text>,
    /// The value has all that this file's JSON has.
    pub file_json_contains: Option<Text>,
    /// These metadata keys have these values. With no value, a key must be missing.
    #[serde(default)]
    pub metadata_equals: Entries<Value>,
    /// A Bloblang query that must give true.
    pub bloblang: Option<Text>,
    /// The stream that the record is written to.
    pub route: Option<Text>,
    /// The input is faulted, and the fault is like this.
    #[serde(default, deserialize_with = "given")]
    pub fault: Option<FaultKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FaultKeys {
    pub code: Option<i64>,
    /// The failure's whole text.
    pub what: Option<String>,
    /// A part of that text.
    pub what_contains: Option<String>,
    /// Such as `mapping` or `rejected`.
    pub kind: Option<String>,
    /// Whether another attempt may succeed, so that the circuit breaker and the retry topics would apply.
    pub transient: Option<bool>,
    pub stage: Option<String>,
    /// The type of the step that failed, such as `http`.
    pub name: Option<String>,
    /// The label of the step that failed.
    pub label: Option<String>,
    /// The place of that step, such as `stages.enrich.processors.0`.
    pub path: Option<String>,
}

pub(crate) fn read_file(name: &Text, directory: &Path) -> Result<Vec<u8>, Diagnostic> {
    std::fs::read(directory.join(name.as_str())).map_err(|error| name.error(format!("cannot read {name}: {error}")))
}
