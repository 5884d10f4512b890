//! `faults replay` and `faults discard`.

use std::cmp::Reverse;
use std::io::Write;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use catchment_config::Diagnostic;
use catchment_plan::{MappingMode, StandaloneMapping};
use catchment_processors::Tombstones;
use catchment_triage::text::escape_control_characters;
use catchment_triage::{Reason, ReasonCounts, ReplayMapping, ReplayOptions, Report, SupersededPolicy};
use clap::builder::TypedValueParser;
use clap::{Args, ValueEnum};
use indicatif::HumanCount;
use serde_json::{Value, json};

use super::export::write_line;
use super::select::Selector;
use super::terminal::TerminalObserver;
use crate::app::App;
use crate::exit::Reported;
use crate::output::{counted, stdout};
use crate::target::parse_topic;

const MAX_REASONS_SHOWN: usize = 10;

#[derive(Args)]
struct Scope {
    /// Select every open fault, if no filter is given
    #[arg(long)]
    all: bool,
    /// Do not ask for confirmation on a terminal
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    selector: Selector,
}

impl Scope {
    fn require_filter(&self, verb: &str) -> Result<(), Diagnostic> {
        if self.all || self.selector.has_filter() {
            return Ok(());
        }
        Err(Diagnostic::new(format!("say which faults to {verb}"))
            .help("give a filter, such as --stage, --group, --id, --key or --contains, or --all"))
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum IfSuperseded {
    /// Leave it open
    Skip,
    /// Replay it anyway
    Send,
}

/// Send open faults to the stage at which they failed, or dead letters to their original topics, each exactly once
///
/// Exit status: 1 if a fault could not be sent, or the replay ended early. Running it again is always safe.
#[derive(Args)]
pub struct Replay {
    /// Report their outcomes under the topology in the file. Writes nothing, and calls no outside service
    #[arg(long)]
    dry_run: bool,
    /// Send at most N faults
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Send at most N faults per second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..).try_map(NonZeroU32::try_from))]
    rate: Option<NonZeroU32>,
    /// Wait until the stage has settled them, and report their outcomes
    #[arg(long, conflicts_with = "topic")]
    wait: bool,
    /// With --topic: send the records to this topic, instead of each one's original topic
    #[arg(long, value_name = "TOPIC", conflicts_with = "topology", value_parser = parse_topic)]
    to: Option<String>,
    /// What to do with a fault whose source has a later record with the same key
    #[arg(long)]
    superseded: Option<IfSuperseded>,
    /// Transform each record with this Bloblang file before it is sent
    #[arg(long, value_name = "FILE")]
    mapping: Option<PathBuf>,
    /// Continue even if a node runs another revision of the stage than the file has, or the faults' states were lost
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    scope: Scope,
}

impl Replay {
    pub fn run(mut self, app: &App<'_>) -> anyhow::Result<()> {
        self.scope.selector.replay_topic = self.to.take();
        self.scope.selector.runs_steps = self.dry_run;
        if !self.dry_run {
            self.scope.require_filter("replay")?;
        }
        let mapping = self.mapping.as_deref().map(|file| compile_mapping_file(file, app)).transpose()?;
        let superseded = self.superseded.map(|choice| match choice {
            IfSuperseded::Skip => SupersededPolicy::Skip,
            IfSuperseded::Send => SupersededPolicy::Send,
        });
        let Self { limit, rate, force, wait, .. } = self;
        let options = ReplayOptions { limit, rate, superseded, mapping: mapping.as_ref(), force, wait };
        self.scope.selector.with_triage(app, |triage, filter| {
            let report = match self.dry_run {
                true => triage.dry_run(&filter, &options, &mut TerminalObserver::new())?,
                false => triage.replay(
                    &filter,
                    &options,
                    &mut TerminalObserver::with_confirmation("Replay", self.scope.yes)?,
                )?,
            };
            let (json, lines) = (self.to_json(&report), self.format_report(&report));
            let has_refused = report.refused.total > 0 && !self.dry_run;
            print_report(app, report, json, &lines)?;
            if has_refused { Err(Reported.into()) } else { Ok(()) }
        })
    }

    fn to_json(&self, report: &Report) -> Value {
        let has_outcomes = self.dry_run || report.waited;
        let has_split = has_outcomes && !report.is_filtered_partial;
        let Report { fault_count, passed, filtered, failed, untested, superseded, dropped, refused, .. } = report;
        json!({
            "dry_run": self.dry_run,
            if self.dry_run { "would_replay" } else { "replayed" }: fault_count,
            "passed": has_outcomes.then_some(passed),
            "written": has_split.then_some(passed - filtered), "filtered": has_split.then_some(filtered),
            "failed": has_outcomes.then_some(failed.total),
            "untested": untested.total, "superseded": superseded, "dropped": dropped, "refused": refused.total,
            "duplicates": report.duplicates,
            "reasons": { "failed": failed.reasons, "untested": untested.reasons, "refused": refused.reasons },
        })
    }

    fn format_report(&self, report: &Report) -> Vec<String> {
        let faults = counted(report.fault_count, "fault");
        let [passed, failed, untested] = [report.passed, report.failed.total, report.untested.total].map(HumanCount);
        let mut lines = vec![match (self.dry_run, report.waited) {
            (true, _) => format!(
                "Dry run of {faults}: {passed} would pass, {failed} would fail, {untested} could not be tested."
            ),
            (_, true) => format!("Replayed {faults}: {passed} passed, {failed} failed again."),
            _ => format!("Replayed {faults}."),
        }];
        if report.filtered > 0 && !report.is_filtered_partial {
            let [written, filtered] = [report.passed - report.filtered, report.filtered].map(HumanCount);
            lines.push(format!("Of those that pass, the stage writes {written} and drops {filtered}."));
        }
        lines.extend(format_reasons(&report.failed).chain(format_reasons(&report.untested)));
        let format_left_open = |count: u64, reason: &str| {
            (count > 0).then(|| format!("Left open, {reason}: {}.", counted(count, "fault")))
        };
        if self.superseded.is_none() && self.dry_run && report.superseded > 0 {
            let count = HumanCount(report.superseded);
            lines.push(format!("For {count} of them a later record has the same key, so a replay needs --superseded."));
        } else {
            lines.extend(format_left_open(report.superseded, "superseded by a later record with the same key"));
        }
        if report.duplicates > 0 {
            lines.push(format!(
                "Not sent, as duplicates of one that is replayed: {}.",
                counted(report.duplicates, "fault")
            ));
        }
        lines.extend(format_left_open(report.dropped, "deleted by the mapping"));
        lines.extend(
            format_left_open(report.refused.total, "refused").into_iter().chain(format_reasons(&report.refused)),
        );
        lines
    }
}

fn format_reasons(reasons: &ReasonCounts) -> impl Iterator<Item = String> {
    let mut most_frequent: Vec<_> = reasons.reasons.iter().collect();
    most_frequent.sort_by_key(|reason| Reverse(reason.count));
    most_frequent.truncate(MAX_REASONS_SHOWN);
    let rest = reasons.total - most_frequent.iter().map(|reason| reason.count).sum::<u64>();
    let line = |Reason { count, location, message, example }: &Reason| {
        format!("  {} at {location}: {message} (such as {example})", HumanCount(*count))
    };
    most_frequent.into_iter().map(line).chain((rest > 0).then(|| format!("  {} for other reasons", HumanCount(rest))))
}

fn compile_mapping_file(path: &Path, app: &App<'_>) -> anyhow::Result<ReplayMapping> {
    let text = &catchment_config::read_text(path)?;
    let mapping = StandaloneMapping { path, text, mode: MappingMode::Mapping, tombstones: Tombstones::Pass };
    Ok(ReplayMapping::new(mapping.compile(app.registry)?))
}

/// Close open faults without sending them. They stay on their topic until it expires them
#[derive(Args)]
pub struct Discard {
    #[command(flatten)]
    scope: Scope,
}

impl Discard {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        self.scope.require_filter("discard")?;
        self.scope.selector.with_triage(app, |triage, filter| {
            let report =
                triage.discard(&filter, &mut TerminalObserver::with_confirmation("Discard", self.scope.yes)?)?;
            let (json, line) = (
                json!({ "discarded": report.fault_count }),
                format!("Discarded {}.", counted(report.fault_count, "fault")),
            );
            print_report(app, report, json, &[line])
        })
    }
}

/// Prints the result, even if the operation ended early.
fn print_report(app: &App<'_>, report: Report, mut json: Value, lines: &[String]) -> anyhow::Result<()> {
    let mut out = stdout();
    json["finished"] = report.error.is_none().into();
    match app.json {
        true => write_line(&mut out, &json)?,
        false => lines.iter().try_for_each(|line| writeln!(out, "{}", escape_control_characters(line)))?,
    }
    out.flush()?;
    report.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    match report.error {
        Some(error) => anyhow::bail!("{error}\nhelp: `catchment faults list` shows what is still open"),
        None => Ok(()),
    }
}
