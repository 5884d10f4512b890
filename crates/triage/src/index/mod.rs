//! A topology's faults by cause, in a few bytes of memory each.

mod attempts;
mod stage;
mod time_index;

use std::cmp::Reverse;

use catchment_plan::Stage;
use catchment_record::Topic;
use serde::Serialize;

use crate::context::Triage;
use crate::error::Result;
use crate::filter::{FaultFilter, FaultState};
use crate::observer::ProgressReporter;
use crate::observer::{Phase, ProgressObserver};
use crate::position::{FaultSet, PositionSet, RecordPosition};
use crate::report::ReasonCounts;
use crate::search::FaultSearch;
use crate::status::FaultStatusIndex;
use crate::summary::{Cause, GroupId};
use stage::StageIndex;

/// The maximum number of groups in a stage, besides [`GroupId::OTHER`].
pub const MAX_GROUPS: usize = 1000;

/// The faults of one cause. One that failed again counts once, under its last cause.
///
/// Times are in milliseconds since the Unix epoch. Those of the oldest faults may be up to a minute early.
#[derive(Clone, Debug, Serialize)]
pub struct FaultGroup {
    pub group: GroupId,
    pub stage: String,
    #[serde(flatten)]
    pub cause: Cause,
    pub open: u64,
    pub replayed: u64,
    pub discarded: u64,
    pub first_ms: i64,
    pub last_ms: i64,
    pub oldest_open_ms: Option<i64>,
    /// The time from which retention may delete the oldest open fault.
    pub expires_ms: Option<i64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct StageSummary {
    pub stage: String,
    pub open: u64,
    pub oldest_open_ms: Option<i64>,
    pub expires_ms: Option<i64>,
    /// How many records on its fault topic are not faults.
    pub invalid_count: u64,
}

/// One page of a group's faults. [`Triage::fetch_details`] reads them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FaultPage {
    pub positions: Vec<RecordPosition>,
    /// The number of faults on all pages.
    pub total: u64,
}

/// The faults that match a filter, as of the last [`FaultIndex::refresh`].
#[derive(Clone, Default)]
pub struct FaultIndex {
    filter: FaultFilter,
    search: FaultSearch,
    stages: Vec<StageIndex>,
    /// The faults that the search could not test, and that therefore do not match.
    pub untested: ReasonCounts,
}

impl FaultIndex {
    /// An index that is empty until it is refreshed.
    pub fn new(filter: FaultFilter) -> Self {
        Self { filter, ..Self::default() }
    }

    /// Builds the index of the faults that match both `filter` and `search`, in one scan.
    pub fn search(
        triage: &Triage<'_>,
        filter: FaultFilter,
        search: FaultSearch,
        observer: &mut dyn ProgressObserver,
    ) -> Result<Self> {
        let mut index = Self { filter, search, ..Self::default() };
        index.refresh(triage, observer).map(|()| index)
    }

    /// A filter that matches exactly the faults of this index, in any state.
    pub fn to_filter(&self) -> FaultFilter {
        let mut included = FaultSet::default();
        for stage in &self.stages {
            let mut positions = PositionSet::default();
            for (partition, offsets) in stage.members.values().flat_map(|members| &members.offsets) {
                positions.insert_all(*partition as i32, offsets);
            }
            included.insert(&stage.topic, positions);
        }
        FaultFilter { included: Some(included), ..self.filter.clone() }
    }

    /// Reads the new faults, and the states of all. After an error, the next call resumes.
    pub fn refresh(&mut self, triage: &Triage<'_>, observer: &mut dyn ProgressObserver) -> Result<()> {
        let (broker, stages) = (triage.broker(), self.filter.select_stages(triage.topology)?);
        for stage in &stages {
            let Some(topic) = broker.describe_topic(&stage.fault_topic)? else {
                self.stages.retain(|index| index.name != stage.name);
                continue;
            };
            let index = match self.stages.iter().position(|index| index.name == stage.name) {
                Some(index) => &mut self.stages[index],
                None => self.stages.push_mut(StageIndex::new(stage, topic.clone())),
            };
            index.update_topic(stage, topic);
            index.read_new_faults(
                &triage.control,
                stage,
                (&self.filter, &self.search),
                &mut self.untested,
                &mut ProgressReporter::new(observer, Phase::Reading, &stage.name),
            )?;
        }
        // The states are read last. A replay commits before its next attempt, so the two faults are never both open.
        let table = triage.control.read_table()?;
        self.stages
            .iter_mut()
            .try_for_each(|index| index.update_states(&triage.control, triage.topology.stage(&index.name)?, &table))
    }

    /// The groups, those with the most open faults first.
    pub fn list_groups(&self) -> Vec<&FaultGroup> {
        let mut groups: Vec<_> = self.stages.iter().flat_map(|stage| &stage.groups).collect();
        groups.sort_by_key(|it| (Reverse(it.open), Reverse(it.replayed + it.discarded), &it.stage, it.group));
        groups
    }

    /// Each stage and collector that has a fault topic.
    pub fn summarize_stages(&self) -> Vec<StageSummary> {
        let summary = |StageIndex { name, groups, partitions, .. }: &StageIndex| StageSummary {
            stage: name.clone(),
            open: groups.iter().map(|group| group.open).sum(),
            oldest_open_ms: groups.iter().filter_map(|group| group.oldest_open_ms).min(),
            expires_ms: groups.iter().filter_map(|group| group.expires_ms).min(),
            invalid_count: partitions.iter().map(|partition_index| partition_index.invalid.len()).sum(),
        };
        self.stages.iter().map(summary).collect()
    }

    /// How many failures a group had in each of `bucket_count` intervals of `bucket_ms`, in any state.
    ///
    /// Intervals should start on whole seconds, and on whole minutes if they are over an hour old.
    pub fn compute_trend(
        &self,
        stage: &str,
        group: GroupId,
        from_ms: i64,
        bucket_ms: i64,
        bucket_count: usize,
    ) -> Vec<u64> {
        let mut counts = vec![0; bucket_count];
        let Some((index, members)) = self.get_stage(stage).and_then(|it| Some((it, it.members.get(&group)?))) else {
            return counts;
        };
        for (partition, offsets) in &members.offsets {
            let count_before = |bucket: i64| {
                let time = from_ms.saturating_add(bucket.saturating_mul(bucket_ms.max(0)));
                index.partitions[*partition].times.find_offset(time).checked_sub(1).map_or(0, |last| offsets.rank(last))
            };
            let mut earlier = count_before(0);
            for (count, next) in counts.iter_mut().zip((1..).map(count_before)) {
                *count += next - std::mem::replace(&mut earlier, next);
            }
        }
        counts
    }

    /// A group's faults that are in `state`, by partition, the newest first.
    pub fn get_page(&self, stage: &str, group: GroupId, state: FaultState, skip: u64, limit: usize) -> FaultPage {
        let mut page = FaultPage::default();
        let Some((index, members)) = self.get_stage(stage).and_then(|it| Some((it, it.members.get(&group)?))) else {
            return page;
        };
        for partition in 0..index.partitions.len() {
            let Some(offsets) = members.offsets.get(&partition) else { continue };
            let offsets = index.filter_by_state(partition, offsets, state);
            let ranks = (0..offsets.len().saturating_sub(skip.saturating_sub(page.total))).rev();
            let found = ranks.take(limit - page.positions.len()).filter_map(|rank| offsets.select(rank));
            page.positions
                .extend(found.map(|offset| RecordPosition { partition: partition as i32, offset: offset as i64 }));
            page.total += offsets.len();
        }
        page
    }

    /// Whether the fault was replayed, and its record has failed again.
    pub fn has_failed_again(&self, stage: &Stage, position: RecordPosition) -> bool {
        self.get_stage(&stage.name).is_some_and(|index| {
            let partition_index = index.partitions.get(position.partition as usize);
            let (offset, state) = (position.offset as u64, index.status.get_row_state(position));
            partition_index.is_some_and(|it| {
                it.failed_again.contains(offset)
                    && (state == FaultState::Replayed || (state == FaultState::Open && it.reread.contains(offset)))
            })
        })
    }

    pub(crate) fn get_status(&self, stage: &Stage) -> Option<(&Topic, &FaultStatusIndex)> {
        self.get_stage(&stage.name).map(|index| (&index.topic, &index.status))
    }

    fn get_stage(&self, name: &str) -> Option<&StageIndex> {
        self.stages.iter().find(|index| index.name == name)
    }
}
