//! Which faults an operation applies to.

use std::collections::BTreeSet;

use catchment_config::Diagnostic;
use catchment_plan::{LogicalPlan, Stage};
use catchment_record::{FetchedRecord, Topic};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::position::FaultSet;
use crate::summary::{FaultSummary, GroupId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FaultState {
    Open,
    Replayed,
    Discarded,
}

/// A fault matches if it has one of the values of each list that is not empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FaultFilter {
    /// The names of stages and collectors.
    pub stages: Vec<String>,
    pub codes: Vec<i64>,
    pub groups: Vec<GroupId>,
    /// With or without the attempt at the end.
    pub ids: BTreeSet<String>,
    pub keys: BTreeSet<Vec<u8>>,
    /// The start of the range of failure times.
    pub since_ms: Option<i64>,
    /// The end of the time range, exclusive.
    pub until_ms: Option<i64>,
    /// If present, only these faults match.
    pub included: Option<FaultSet>,
    pub excluded: Option<FaultSet>,
}

impl FaultFilter {
    /// The matching stages, upstream first.
    pub(crate) fn select_stages<'t>(&self, topology: &'t LogicalPlan) -> Result<Vec<&'t Stage>> {
        self.stages.iter().try_for_each(|name| topology.stage(name).map(drop))?;
        if self.groups.contains(&GroupId::OTHER) {
            let diagnostic = Diagnostic::new("\"other\" stands for many causes, and cannot be used as a filter");
            return Err(diagnostic.help("narrow the list by code or by time, to see the groups in it").into());
        }
        Ok(topology.stages.iter().filter(|stage| is_empty_or_any(&self.stages, |name| *name == stage.name)).collect())
    }

    #[inline]
    pub(crate) fn matches(&self, topic: &Topic, fetched: &FetchedRecord<'_>, fault: &FaultSummary<'_>) -> bool {
        let record = &fetched.record;
        let has_id = |id: &str| self.ids.contains(id) || strip_attempt(id).is_some_and(|id| self.ids.contains(id));
        let is_in = |faults: &FaultSet| faults.get_positions(topic).is_some_and(|it| it.contains(fetched.into()));
        is_empty_or_any(&self.codes, |code| *code == fault.code)
            && is_empty_or_any(&self.groups, |group| *group == fault.group)
            && (self.ids.is_empty() || str::from_utf8(&fault.id).is_ok_and(has_id))
            && (self.keys.is_empty() || record.key.is_some_and(|key| self.keys.contains(key)))
            && self.since_ms.is_none_or(|since| record.timestamp >= since)
            && self.until_ms.is_none_or(|until| record.timestamp < until)
            && self.included.as_ref().is_none_or(is_in)
            && !self.excluded.as_ref().is_some_and(is_in)
    }
}

/// A fault's `id` without the attempt at its end, if it has one.
pub(crate) fn strip_attempt(id: &str) -> Option<&str> {
    id.rsplit_once('/').filter(|(_, suffix)| suffix.bytes().all(|byte| byte.is_ascii_digit())).map(|(prefix, _)| prefix)
}

#[inline]
fn is_empty_or_any<T>(list: &[T], predicate: impl FnMut(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(predicate)
}
