use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;

use catchment_envelope::Envelope;
use catchment_formats::DecodedRecord;
use catchment_plan::LogicalPlan;
use catchment_processors::Arena;
use catchment_record::Header;
use catchment_triage::text::{encode_label, encode_value, escape_control_characters};
use catchment_triage::{FaultDetails, FaultFilter, FaultSet, FaultState, ProgressObserver, Triage, render_excerpt};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::export::{self, format_time};
use super::select::Selector;
use super::terminal::TerminalObserver;
use crate::app::App;
use crate::exit::suggest_raw;
use crate::output::stdout;

/// The default limits of the text output: the number of faults, and the bytes of a value.
const DEFAULT_LIMIT: u64 = 10;
const MAX_VALUE_BYTES: usize = 4096;

/// Superseded faults are marked if that needs no more than this many records of each topic.
const MAX_MARKING_RECORDS: u64 = 1_000_000;

const COLUMNS: &[&str] = &[
    "id",
    "state",
    "closed_by",
    "closed_at",
    "group",
    "stage",
    "code",
    "kind",
    "what",
    "name",
    "label",
    "path",
    "failed_at",
    "attempt",
    "topic",
    "partition",
    "offset",
    "timestamp",
    "key",
    "headers",
    "value",
    "unavailable",
    "superseded",
];

#[derive(Clone, Copy, ValueEnum)]
enum StateFilter {
    Open,
    Replayed,
    Discarded,
    All,
}

/// Show each fault's original beside the failing expression, or export faults with --json or --csv
#[derive(Args)]
pub struct Show {
    /// Which faults to show [default: open, or all with --id or --key]
    #[arg(long)]
    state: Option<StateFilter>,
    /// The maximum number to show [default: 10, or all with --json or --csv]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Do not decode keys and values that have a format: show their exact bytes
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    selector: Selector,
}

impl Show {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let filter = self.selector.to_filter();
        let default_state =
            if filter.ids.is_empty() && filter.keys.is_empty() { StateFilter::Open } else { StateFilter::All };
        let states: &[FaultState] = match self.state.unwrap_or(default_state) {
            StateFilter::Open => &[FaultState::Open],
            StateFilter::Replayed => &[FaultState::Replayed],
            StateFilter::Discarded => &[FaultState::Discarded],
            StateFilter::All => &[FaultState::Open, FaultState::Replayed, FaultState::Discarded],
        };
        let is_export = self.csv || app.json;
        let limit = self.limit.unwrap_or(if is_export { u64::MAX } else { DEFAULT_LIMIT });
        self.selector.with_triage(app, |triage, filter| {
            // A progress bar would interleave with the output.
            let mut observer: Box<dyn ProgressObserver> =
                if io::stdout().is_terminal() { Box::new(()) } else { Box::new(TerminalObserver::new()) };
            let (mut out, mut shown, mut arena, mut written) = (stdout(), 0, Arena::new(), Ok(()));
            if self.csv {
                export::write_header(&mut out, COLUMNS)?;
            }
            let superseded = self.find_superseded(triage, &filter);
            triage.visit_faults(&filter, states, &mut *observer, |mut fault| {
                shown += 1;
                if self.raw {
                    fault.input.record = fault.raw_record;
                }
                let is_listed = |faults: &FaultSet| faults.contains(&fault.stage.fault_topic, fault.position);
                let is_superseded = self.selector.get_superseded().or(superseded.as_ref().map(is_listed));
                let is_superseded = is_superseded.filter(|_| fault.state == FaultState::Open);
                arena.reset();
                let decoded = if self.raw { Ok(DecodedRecord::default()) } else { fault.decode(&arena) };
                written = decoded.map_err(suggest_raw).and_then(|decoded| {
                    Ok(match (self.csv, app.json) {
                        (true, _) => export::write_row(&mut out, COLUMNS, &to_json(&fault, &decoded, is_superseded)),
                        (_, true) => export::write_line(&mut out, &to_json(&fault, &decoded, is_superseded)),
                        _ => write_text(&mut out, triage.topology, &fault, &decoded, is_superseded),
                    }?)
                });
                if written.is_err() || shown == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            written?;
            if !is_export && shown == 0 {
                writeln!(out, "No {}fault matches.", if states == [FaultState::Open] { "open " } else { "" })?;
            } else if self.limit.is_none() && shown == limit {
                writeln!(out, "These are the first {limit}. For more, give --limit, --json or --csv.")?;
            }
            Ok(out.flush()?)
        })
    }

    /// `None` if it is not known. The faults are still shown to a user who may not read their sources.
    fn find_superseded(&self, triage: &Triage<'_>, filter: &FaultFilter) -> Option<FaultSet> {
        if self.raw || self.selector.get_superseded().is_some() {
            return None;
        }
        let result = triage.find_superseded_within(filter, MAX_MARKING_RECORDS);
        let reason = match result {
            Ok(Some(faults)) => return Some(faults),
            Ok(None) => "the check is long, and --only-superseded or --not-superseded makes it".to_owned(),
            Err(error) => error.to_string(),
        };
        tracing::warn!("superseded faults are not marked: {reason}");
        None
    }
}

fn to_json(
    FaultDetails { stage, group, state, stamp, envelope, input, first_input, stack_trace, unavailable_reason, .. }: &FaultDetails<
        '_,
    >,
    decoded: &DecodedRecord<'_>,
    is_superseded: Option<bool>,
) -> Value {
    let Envelope { id, code, kind, what, name, label: step, path, failed_at, attempt, revision, node, .. } = envelope;
    let header =
        |header: &Header<'_>| json!({ "name": encode_label(header.name), "value": header.value.map(encode_label) });
    let record = decoded.replace_parts(&input.record);
    let mut row = json!({
        "id": id, "state": state,
        "closed_by": stamp.as_ref().map(|stamp| &stamp.by), "closed_at": stamp.as_ref().map(|stamp| format_time(stamp.at_ms)),
        "group": group, "stage": stage.name, "code": code, "kind": kind, "what": what,
        "name": name, "label": step, "path": path, "failed_undos": envelope.failed_undos,
        "failed_at": failed_at, "attempt": attempt, "revision": revision, "node": node,
        "topic": input.topic, "partition": input.partition.0, "offset": input.offset.0,
        "timestamp": input.record.timestamp, "key": record.key.map(encode_label),
        "headers": input.record.headers.iter().map(header).collect::<Value>(),
        "value": record.value.map(encode_value), "unavailable": unavailable_reason, "superseded": is_superseded,
    });
    let additions = [
        ("raw_key", decoded.key.text.and(input.record.key).map(|key| encode_label(key).into_owned())),
        ("raw_value", decoded.value.text.and(input.record.value).map(|value| encode_value(value).into_owned())),
        ("decode_error", decoded.find_error().map(ToString::to_string)),
    ];
    additions.into_iter().filter(|(_, text)| text.is_some()).for_each(|(name, text)| row[name] = text.into());
    if stage.dead_letters.is_some() {
        (row["consumer"], row["stack_trace"]) = (envelope.stage.as_ref().into(), (*stack_trace).into());
    }
    if let Some(first) = first_input.filter(|first| !stage.is_repartition_topic(first.topic)) {
        row["first_source"] = json!({ "topic": first.topic, "partition": first.partition.0, "offset": first.offset.0 });
    }
    row
}

fn write_text(
    out: &mut impl Write,
    topology: &LogicalPlan,
    fault: &FaultDetails<'_>,
    decoded: &DecodedRecord<'_>,
    is_superseded: Option<bool>,
) -> io::Result<()> {
    let FaultDetails { group, state, stamp, envelope, input, unavailable_reason, .. } = fault;
    let Envelope { id, code, kind, what, name, label: step, path, failed_at, attempt, node, .. } = envelope;
    let mut line = |head: &str, text: &str| writeln!(out, "{head:8}{}", escape_control_characters(text));
    let state = format!("{state:?}").to_lowercase();
    let by =
        stamp.as_ref().map(|stamp| format!(" by {} at {}", stamp.by, format_time(stamp.at_ms))).unwrap_or_default();
    let mark = if is_superseded == Some(true) { ", superseded by a later record with its key" } else { "" };
    line("fault", &format!("{id}, in group {group}: {state}{by}{mark}"))?;
    let is_dead_letter = fault.stage.dead_letters.is_some();
    let location = if is_dead_letter { format!("in {} ({node})", envelope.stage) } else { format!("on {node}") };
    line("failed", &format!("{failed_at} {location}, at attempt {attempt}"))?;
    match (input.topic, input.offset.0) {
        ("", _) => line("source", "(unknown)")?,
        (topic, ..0) => line("source", topic)?,
        (topic, offset) => line("source", &format!("offset {offset} of partition {} of {topic}", input.partition))?,
    }
    let record = decoded.replace_parts(&input.record);
    record.key.iter().try_for_each(|key| line("key", &encode_label(key)))?;
    for Header { name, value } in input.record.headers {
        line(
            "header",
            &value.map_or_else(
                || encode_label(name).into(),
                |value| format!("{}={}", encode_label(name), encode_label(value)),
            ),
        )?;
    }
    match (unavailable_reason, record.value) {
        (Some(unavailable_reason), _) => line("value", &format!("({unavailable_reason})"))?,
        (None, None) => line("value", "(a tombstone)")?,
        (None, Some(bytes)) => {
            let text = str::from_utf8(bytes).map_or_else(|_| encode_value(bytes), Into::into);
            let shown = &text[..text.floor_char_boundary(MAX_VALUE_BYTES)];
            let rest = format!("… ({} bytes in all, which --json gives)", bytes.len());
            line("value", &format!("{shown}{}", if shown.len() < text.len() { &rest } else { "" }))?;
        }
    }
    let decode_error = decoded.find_error().map(ToString::to_string).filter(|error| error != what);
    decode_error.iter().try_for_each(|error| line("decode", error))?;
    line("error", &format!("{what} ({kind}, code {code})"))?;
    envelope.failed_undos.iter().try_for_each(|undo| line("undo", &format!("{} failed: {}", undo.path, undo.what)))?;
    if is_dead_letter {
        for (index, text) in fault.stack_trace.unwrap_or_default().lines().enumerate() {
            line(if index == 0 { "trace" } else { "" }, &text.replace('\t', "    "))?;
        }
        return writeln!(out);
    }
    line("step", &format!("{path} ({name}{}{step})", if step.is_empty() { "" } else { " " }))?;
    match render_excerpt(topology, fault) {
        Some(excerpt) => excerpt.lines().try_for_each(|text| line("", text))?,
        None if !fault.stage.is_defined_as(&envelope.revision) => line("", "the stage has changed in the file since")?,
        None => {}
    }
    writeln!(out)
}
