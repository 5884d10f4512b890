use std::io::{self, Write};
use std::time::Duration;

use catchment_record::now_ms;
use catchment_triage::text::escape_control_characters;
use catchment_triage::{Cause, FaultGroup};
use clap::Args;
use indicatif::{HumanCount, HumanDuration};
use serde_json::{Value, json};

use super::export::{self, format_time};
use super::select::{Selector, build_index};
use crate::app::App;
use crate::output::{counted, stdout};

const COLUMNS: &[&str] = &[
    "group",
    "stage",
    "code",
    "open",
    "replayed",
    "discarded",
    "kind",
    "name",
    "label",
    "path",
    "shape",
    "first_seen",
    "last_seen",
    "expires_at",
];

/// Group faults by cause, those with the most open faults first
#[derive(Args)]
pub struct List {
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    selector: Selector,
}

impl List {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        self.selector.with_search(app, |triage, filter, search| {
            let index = build_index(triage, filter, search)?;
            let (groups, mut out) = (index.list_groups(), stdout());
            if self.csv {
                export::write_header(&mut out, COLUMNS)?;
                groups.iter().try_for_each(|group| export::write_row(&mut out, COLUMNS, &to_json(group)))?;
            } else if app.json {
                groups.iter().try_for_each(|group| export::write_line(&mut out, &to_json(group)))?;
            } else if groups.is_empty() {
                let is_filtered = self.selector.has_filter();
                writeln!(out, "{}", if is_filtered { "No fault matches." } else { "There are no faults." })?;
            } else {
                write_table(&mut out, &groups)?;
            }
            out.flush()?;
            for stage in index.summarize_stages().iter().filter(|stage| stage.invalid_count > 0) {
                let records = counted(stage.invalid_count, "record");
                tracing::warn!("skipped {records} without a valid envelope on the fault topic of \"{}\"", stage.stage);
            }
            Ok(())
        })
    }
}

fn to_json(group: &FaultGroup) -> Value {
    let Cause { code, kind, name, label, path, shape } = &group.cause;
    json!({
        "group": group.group, "stage": group.stage, "code": code,
        "open": group.open, "replayed": group.replayed, "discarded": group.discarded,
        "kind": kind, "name": name, "label": label, "path": path, "shape": shape,
        "first_seen": format_time(group.first_ms), "last_seen": format_time(group.last_ms), "expires_at": group.expires_ms.map(format_time),
    })
}

fn write_table(out: &mut impl Write, groups: &[&FaultGroup]) -> io::Result<()> {
    let format_duration = |ms: i64| format!("{:#}", HumanDuration(Duration::from_millis(ms.max(0) as u64)));
    let ago = |time_ms: i64| format!("{} ago", format_duration(now_ms().saturating_sub(time_ms)));
    let expiry = |time_ms: i64| match time_ms.saturating_sub(now_ms()) {
        ..=0 => "now".to_owned(),
        remaining @ 172_800_000.. => format!("in {}d", remaining / 86_400_000),
        remaining => format!("in {}", format_duration(remaining)),
    };
    let width = groups.iter().map(|group| group.stage.len()).max().unwrap_or(0).max(5);
    let line = |[group, stage, code, open, replayed, discarded, first, last, expires]: [&str; 9]| {
        let counts = format!("{code:>5}  {open:>10}  {replayed:>10}  {discarded:>10}");
        format!("{group:10}  {stage:width$}  {counts}  {first:>8}  {last:>8}  {expires}")
    };
    let headers = ["GROUP", "STAGE", "CODE", "OPEN", "REPLAYED", "DISCARDED", "FIRST", "LAST", "EXPIRES"];
    writeln!(out, "{}", line(headers))?;
    for group in groups {
        let Cause { code, label, path, shape, .. } = &group.cause;
        let [open, replayed, discarded] =
            [group.open, group.replayed, group.discarded].map(|n| HumanCount(n).to_string());
        let (id, first, last) = (group.group.to_string(), ago(group.first_ms), ago(group.last_ms));
        let expires = group.expires_ms.map_or("-".to_owned(), expiry);
        writeln!(
            out,
            "{}",
            line([&id, &group.stage, &code.to_string(), &open, &replayed, &discarded, &first, &last, &expires])
        )?;
        let step = if label.is_empty() { path.clone() } else { format!("{path} ({label})") };
        for detail in [&step, shape].into_iter().filter(|detail| !detail.is_empty()) {
            writeln!(out, "    {}", escape_control_characters(detail))?;
        }
    }
    Ok(())
}
