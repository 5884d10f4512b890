//! The topology and the filters, which all four commands take.

use std::path::PathBuf;
use std::sync::Arc;

use catchment_broker::Broker;
use catchment_plan::LogicalPlan;
use catchment_plan::Time;
use catchment_triage::{FaultFilter, FaultIndex, FaultSearch, GroupId, Reason, Triage, open_state_topic, text};
use clap::Args;

use super::terminal::TerminalObserver;
use crate::app::App;
use crate::output::counted;
use crate::partial_load::Requirements;
use crate::target::{Access, ConnectionOptions, DeadLetterOptions, Target, caller, existing_control};

/// Clap would take a `Vec<u8>` for a list of numbers.
type Key = Box<[u8]>;

#[derive(Args)]
pub struct Selector {
    /// The topology file, unless --topic is given
    #[arg(required_unless_present = "topic", conflicts_with_all = ["topic", "config", "convention", "state_topic"])]
    topology: Option<PathBuf>,
    #[command(flatten)]
    connection: ConnectionOptions,
    #[command(flatten)]
    dead_letters: DeadLetterOptions,
    /// The value of `replay --to`.
    #[arg(skip)]
    pub replay_topic: Option<String>,
    /// Whether the command runs the topology's steps, as a dry run does, and so needs all of its variables.
    #[arg(skip)]
    pub runs_steps: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Args)]
#[command(next_help_heading = "Filters (the first six may be repeated)")]
struct Filters {
    /// Faults of this stage or collector
    #[arg(long, value_name = "NAME")]
    stage: Vec<String>,
    /// Faults with this code
    #[arg(long, allow_negative_numbers = true)]
    code: Vec<i64>,
    /// Faults of this group, as `faults list` names it
    #[arg(long)]
    group: Vec<GroupId>,
    /// The fault with this id, with or without the attempt at its end
    #[arg(long)]
    id: Vec<String>,
    /// Faults with this key: text, hex:DIGITS or base64:TEXT. With a key_format, also its decoded form
    #[arg(long, allow_negative_numbers = true, value_parser = |key: &str| text::decode_label(key).map(Key::from))]
    key: Vec<Key>,
    /// Faults with this text, in any letter case, in the key, the value, a header or the error message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    contains: Vec<String>,
    /// Faults for which this Bloblang query gives true, such as 'this.total > 100 && @kafka_key != null'
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    /// Open faults whose source has a later record with the same key
    #[arg(long, conflicts_with = "not_superseded")]
    only_superseded: bool,
    /// All faults but those
    #[arg(long)]
    not_superseded: bool,
    /// Faults from this time on: 2027-01-02T14:00:00Z, a date in UTC, or a time ago such as 90m or 2d
    #[arg(long, value_name = "TIME", value_parser = parse_time_ms)]
    since: Option<i64>,
    /// Faults before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time_ms)]
    until: Option<i64>,
}

fn parse_time_ms(text: &str) -> Result<i64, &'static str> {
    text.parse().map(Time::resolve_ms)
}

impl Selector {
    pub fn to_filter(&self) -> FaultFilter {
        let Filters { stage, code, group, id, key, since, until, .. } = &self.filters;
        FaultFilter {
            stages: stage.clone(),
            codes: code.clone(),
            groups: group.clone(),
            ids: id.iter().cloned().collect(),
            keys: key.iter().map(|key| key.to_vec()).collect(),
            since_ms: *since,
            until_ms: *until,
            ..FaultFilter::default()
        }
    }

    pub fn has_filter(&self) -> bool {
        let Filters { contains, condition, only_superseded, not_superseded, .. } = &self.filters;
        let has_search = !contains.is_empty() || condition.is_some();
        has_search || *only_superseded || *not_superseded || self.to_filter() != FaultFilter::default()
    }

    /// Whether the selected faults are superseded, if a flag decides it.
    pub fn get_superseded(&self) -> Option<bool> {
        (self.filters.only_superseded || self.filters.not_superseded).then_some(self.filters.only_superseded)
    }

    /// Passes `operation` a filter that matches the selected faults.
    pub fn with_triage(
        &self,
        app: &App<'_>,
        operation: impl FnOnce(&Triage<'_>, FaultFilter) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.with_search(app, |triage, filter, search| match search.is_empty() {
            true => operation(triage, filter),
            false => operation(triage, build_index(triage, filter, search)?.to_filter()),
        })
    }

    pub fn with_search(
        &self,
        app: &App<'_>,
        operation: impl FnOnce(&Triage<'_>, FaultFilter, FaultSearch) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let search = FaultSearch::new(&self.filters.contains, self.filters.condition.as_deref(), app.registry)?;
        let (topology, broker) = self.open_log(app)?;
        let control = match topology.get_dead_letters() {
            Some(dead_letters) => open_state_topic(&*broker, dead_letters)?,
            None => existing_control(&*broker, &topology)?,
        };
        let triage = Triage { topology: &topology, control, by: &caller() };
        let mut filter = triage.resolve_keys(&self.to_filter())?;
        if let Some(is_superseded) = self.get_superseded() {
            let superseded = Some(triage.find_superseded(&filter, &mut TerminalObserver::new())?);
            *if is_superseded { &mut filter.included } else { &mut filter.excluded } = superseded;
        }
        operation(&triage, filter, search)
    }

    fn open_log(&self, app: &App<'_>) -> anyhow::Result<(LogicalPlan, Arc<dyn Broker>)> {
        let Some(path) = &self.topology else {
            return self.dead_letters.open(app, &self.connection, self.replay_topic.as_deref());
        };
        let target = Target::new(path.clone(), self.connection.clone());
        let topology = match self.runs_steps {
            true => target.load(app, &prometheus::Registry::new())?,
            false => target.load_partial(app, Requirements::default())?,
        };
        self.filters.stage.iter().try_for_each(|name| topology.stage(name).map(drop))?;
        match self.runs_steps {
            true => target.open(&topology, Access::Read).map(|broker| (topology, broker)),
            false => target.open_partial(app, topology, Requirements::default()),
        }
    }
}

/// Indexes the selected faults, and warns of those that `search` could not test.
pub fn build_index(triage: &Triage<'_>, filter: FaultFilter, search: FaultSearch) -> anyhow::Result<FaultIndex> {
    let index = FaultIndex::search(triage, filter, search, &mut TerminalObserver::new())?;
    if let Some(Reason { message, example, .. }) = index.untested.reasons.iter().max_by_key(|reason| reason.count) {
        let faults = counted(index.untested.total, "fault");
        tracing::warn!("the search left out {faults} that it could not test, such as {example}: {message}");
    }
    Ok(index)
}
