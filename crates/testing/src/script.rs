//! The items of a test's input, which are records, rows of tables, and actions on the clock, windows and faults.

use std::path::Path;

use catchment_config::{Diagnostic, Span, Spanned, Text};
use catchment_plan::{LogicalPlan, Stage};
use catchment_processors::Arena;
use catchment_record::Input;

use crate::case::{InputKeys, RecordKeys};
use crate::given::{self, RecordDefaults};

pub(crate) enum Action<'a> {
    Process(Input<'a>),
    WriteRow {
        table: Text,
        keys: RecordKeys,
    },
    AdvanceClock {
        duration_ms: i64,
    },
    CloseWindows,
    /// `number` counts outputs from 1. `keys` may give another value.
    Replay {
        number: Spanned<usize>,
        keys: RecordKeys,
    },
}

/// Converts the items, and moves the default timestamp of records with each `advance`.
pub(crate) fn parse_actions<'a>(
    items: Vec<Spanned<InputKeys>>,
    (topology, stage): (&LogicalPlan, &'a Stage),
    mut now_ms: i64,
    directory: &Path,
    arena: &'a Arena,
) -> Result<Vec<(Span, Action<'a>)>, Diagnostic> {
    let (mut actions, mut offset) = (Vec::new(), 0);
    for Spanned { value: item, span } in items {
        let InputKeys { content, json_content, file_content, metadata, time, .. } = item;
        let keys = RecordKeys { content, json_content, file_content, metadata, time };
        let require_no_record = |key: &str| match keys.has_value() || keys.has_attributes() {
            true => Err(Diagnostic::at(&span, format!("an item with `{key}` is no record, and takes no other key"))
                .help("move the record to an item of its own")),
            false => Ok(()),
        };
        let action = match (item.stream, item.table, item.advance, item.close_windows, item.replay) {
            (stream, None, None, None, None) => {
                let topic = match &stream {
                    Some(name) => given::find_input_topic(stage, arena.bump().alloc_str(name.as_str()))
                        .map_err(|it| it.or_at(name.span()))?,
                    None => given::get_default_topic(stage),
                };
                let defaults = RecordDefaults { topic, offset, timestamp: now_ms };
                offset += 1;
                Action::Process(given::from_keys(
                    &keys,
                    &span,
                    stage.pipeline.get_formats(),
                    defaults,
                    directory,
                    arena,
                )?)
            }
            (None, Some(table), None, None, None) => {
                crate::tables::find_table(topology, &table)?;
                Action::WriteRow { table, keys }
            }
            (None, None, Some(duration), None, None) => {
                require_no_record("advance")?;
                let duration_ms = duration.0.as_millis().try_into().unwrap_or(i64::MAX);
                now_ms = now_ms.saturating_add(duration_ms);
                if now_ms > MAX_CLOCK_MS {
                    return Err(Diagnostic::at(&span, "`advance` moves the clock past the year 9999"));
                }
                Action::AdvanceClock { duration_ms }
            }
            (None, None, None, Some(true), None) => {
                require_no_record("close_windows").map(|()| Action::CloseWindows)?
            }
            (None, None, None, Some(false), None) => {
                return Err(Diagnostic::at(&span, "`close_windows` can only be true")
                    .help("to leave windows open at the end, set `keep_windows_open: true` on the test"));
            }
            (None, None, None, None, Some(_)) if keys.has_attributes() => {
                return Err(Diagnostic::at(&span, "a replayed record keeps its `metadata` and `time`")
                    .help("give only `replay`, or also a new value such as `json_content`"));
            }
            (None, None, None, None, Some(number)) => Action::Replay { number, keys },
            _ => {
                let message = "give only one of `stream`, `table`, `advance`, `close_windows` and `replay`";
                return Err(Diagnostic::at(&span, message));
            }
        };
        actions.push((span, action));
    }
    Ok(actions)
}

/// The end of the year 9999.
const MAX_CLOCK_MS: i64 = 253_402_300_799_999;
