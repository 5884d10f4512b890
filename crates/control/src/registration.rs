//! Decides, before a stage runs, where it starts, and records what must be known of it once it has changed.

use std::collections::BTreeMap;

use catchment_broker::{Broker, Error, Result};
use catchment_plan::{LogicalPlan, Stage, Start};
use catchment_record::Topic;

use crate::backlog::find_start_offsets;
use crate::inputs::list_input_topics;
use crate::rows::Registration;
use crate::start_lookup::StartLookup;
use crate::table::{ControlTable, ControlTopic};

/// The registrations of the stages that have left the file, each with its id.
pub type RemovedStages = Vec<(String, Registration)>;

pub fn list_removed_stages(table: &ControlTable, plan: &LogicalPlan) -> Result<RemovedStages> {
    let current: std::collections::HashSet<_> = plan.stages.iter().map(|stage| stage.id.as_str()).collect();
    // A name with a slash is a version lock.
    let removed = table.list_names::<Registration>("").filter(|id| !id.contains('/') && !current.contains(id));
    removed.map(|id| Ok((id.to_owned(), table.get(id)?.unwrap_or_default()))).collect()
}

/// Brings the registrations of `stages` up to date, and returns them in the same order.
pub fn register_stages(
    control: &ControlTopic<'_>,
    table: &mut ControlTable,
    plan: &LogicalPlan,
    stages: &[Stage],
) -> Result<Vec<Registration>> {
    let (removed, mut needs_lookup) = (list_removed_stages(table, plan)?, false);
    for stage in stages.iter().filter(|stage| stage.start != Start::Earliest) {
        let known: Registration = table.get(&stage.id)?.unwrap_or_default();
        needs_lookup |= known.start != format_start(stage.start)
            || known.patterns != list_patterns(stage)
            || stage.iter_streams().any(|input| known.inputs.get(&input.topic).is_none_or(Vec::is_empty));
    }
    let lookup = needs_lookup.then(|| StartLookup::announce(control)).transpose()?;
    let compute = |stage: &Stage| Ok((stage.id.clone(), compute_registration(control.broker, table, &removed, stage)?));
    let mut registrations: BTreeMap<_, _> = stages.iter().map(compute).collect::<Result<_>>()?;
    if let Some(lookup) = &lookup {
        lookup.merge_concurrent(table, &mut registrations)?;
    }
    for (id, registration) in &registrations {
        if table.get(id)?.as_ref() != Some(registration) {
            control.set_row(id, Some(registration))?;
        }
    }
    Ok(stages.iter().map(|stage| registrations[&stage.id].clone()).collect())
}

/// Adds `topics`, which the patterns of a running stage match, to its registration, and returns that.
///
/// Nodes may overwrite each other's additions. Each calls this whenever its list changes, so the last write is complete.
pub fn register_matched_topics(control: &ControlTopic<'_>, stage: &Stage, topics: &[String]) -> Result<Registration> {
    let Some(known) = control.read_uncommitted_table()?.get::<Registration>(&stage.id)? else {
        return Err(Error::Unavailable("the control topic has no registration of the stage".to_owned()));
    };
    let mut registration = known.clone();
    for name in topics {
        record_first_topic_id(control.broker, &mut registration, name)?;
        registration.inputs.entry(name.clone()).or_default();
    }
    if registration != known {
        control.set_row(&stage.id, Some(&registration))?;
    }
    Ok(registration)
}

fn record_first_topic_id(broker: &dyn Broker, registration: &mut Registration, name: &str) -> Result<()> {
    if !registration.first_topic_ids.contains_key(name) {
        let topic = broker.describe_topic(name)?.filter(|topic| topic.id.is_known());
        registration.first_topic_ids.extend(topic.map(|topic| (topic.name, topic.id)));
    }
    Ok(())
}

fn list_patterns(stage: &Stage) -> Vec<String> {
    stage.input_patterns.iter().map(|pattern| pattern.get_text().to_owned()).collect()
}

fn format_start(start: Start) -> String {
    match start {
        Start::Earliest => "earliest".to_owned(),
        Start::Latest => "latest".to_owned(),
        Start::Time(time) => time.to_string(),
    }
}

/// What a stage's registration would be. Fails if the stage looks like one that was renamed.
pub fn compute_registration(
    broker: &dyn Broker,
    table: &ControlTable,
    removed: &RemovedStages,
    stage: &Stage,
) -> Result<Registration> {
    let known =
        table.get(&stage.id)?.unwrap_or(Registration { has_only_task_offsets: true, ..Registration::default() });
    let mut retry_topics = known.retry_topics.max(stage.retry_delays.len());
    // With no registration the control topic may have been recreated, and a retired retry topic may hold records.
    while known.group.is_empty() && matches!(broker.describe_topic(&stage.retry_topic(retry_topics + 1)), Ok(Some(_))) {
        retry_topics += 1;
    }
    let start = format_start(stage.start);
    let (group, patterns, end) = (stage.group.clone(), list_patterns(stage), known.resolve_end(stage));
    let mut registration = Registration { group, start, retry_topics, patterns, end, ..known.clone() };
    for name in &list_input_topics(broker, stage)? {
        record_first_topic_id(broker, &mut registration, name)?;
        if stage.is_repartition_topic(name) {
            continue;
        }
        let former_readers =
            || removed.iter().filter(|(_, former)| !stage.start_stated && former.inputs.contains_key(name));
        let starts = registration.inputs.entry(name.clone()).or_default();
        // `start` was applied to the topics that the pattern matched then. A later one is read from its first record.
        if registration.start == known.start && stage.reads_by_pattern(name) && known.has_matched(name) {
            continue;
        }
        if stage.start == Start::Earliest && starts.is_empty() && former_readers().next().is_none() {
            continue;
        }
        // A node that dies before its first commit must not move the start past what has arrived since.
        if !starts.is_empty() && registration.start == known.start {
            continue;
        }
        let topic = broker.require_topic(name)?;
        if has_offsets(broker, &stage.group, &topic)? {
            continue;
        }
        for (id, former) in former_readers() {
            if has_offsets(broker, &former.group, &topic)? {
                return Err(Error::Fatal(format!(
                    "{} \"{}\" has not read \"{name}\" before, but \"{id}\", which is no longer in the file, has. If it \
                     was renamed, add `id: {id}` to go on from there. If it is new, add `start: earliest` or `start: latest`",
                    stage.role, stage.name,
                )));
            }
        }
        // `latest` or a time is looked up once for the whole cluster. A worker that did so when it was assigned a
        // partition would skip what arrived in between, and the first records of a partition that is added later.
        *starts = match stage.start {
            Start::Earliest => Vec::new(),
            other => find_start_offsets(broker, &topic, other)?.into_iter().map(|offset| offset.0).collect(),
        };
        registration.start_topic_ids.extend(topic.id.is_known().then(|| (name.clone(), topic.id)));
    }
    Ok(registration)
}

fn has_offsets(broker: &dyn Broker, group: &str, topic: &Topic) -> Result<bool> {
    Ok(broker.fetch_committed(group, topic)?.iter().any(Option::is_some))
}
