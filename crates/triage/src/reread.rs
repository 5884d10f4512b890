//! Which records a stage has settled again after a seek. That closes their earlier faults, as a replay does.

use std::collections::BTreeMap;

use catchment_broker::Broker;
use catchment_control::{ControlTable, InputPartition, PassProgress};
use catchment_envelope::{Origin, Source};
use catchment_plan::Stage;
use catchment_record::Offset;
use catchment_task::Pass;

use crate::error::Result;

/// A pass, with the [`Origin::topic_id`] of its input.
type TopicPass = (Option<String>, Pass);

/// The passes of one stage, by input topic and partition.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct RereadIndex(BTreeMap<String, BTreeMap<i32, Vec<TopicPass>>>);

impl RereadIndex {
    pub fn read(broker: &dyn Broker, table: &ControlTable, stage: &Stage) -> Result<Self> {
        let mut index = Self::default();
        for progress in PassProgress::list_all(broker, table, stage)? {
            let (pass, InputPartition { topic, topic_id, partition }) = (progress.get_settled(), progress.input);
            index.0.entry(topic).or_default().entry(partition).or_default().push((topic_id, pass));
        }
        Ok(index)
    }

    /// The passes over a partition of `topic` that came after `origin`, sorted by id.
    #[inline]
    pub fn list_later_passes(&self, topic: &str, partition: i32, origin: Origin<'_>) -> impl Iterator<Item = &Pass> {
        let passes = self.0.get(topic).and_then(|partitions| partitions.get(&partition)).into_iter().flatten();
        passes.filter(move |(id, pass)| id.as_deref() == origin.topic_id && pass.id > origin.pass).map(|(_, pass)| pass)
    }

    /// The id of the first pass after `origin` that has settled the record at `source`.
    #[inline]
    pub fn find_pass(&self, source: &Source<'_>, origin: Origin<'_>) -> Option<i64> {
        let passes = self.list_later_passes(&source.topic, source.partition, origin);
        Pass::find_reread(passes, origin.pass, Offset(source.offset)).map(|pass| pass.id)
    }
}
