//! What must be recorded before a stage's offsets are altered: how far its passes have got, and which records a
//! truncation has removed. The next pass must not close their faults or replace their retries.

use std::collections::BTreeMap;

use catchment_broker::{Broker, Error, Result, scan_topic};
use catchment_envelope::{Fault, Origin};
use catchment_plan::Stage;
use catchment_record::{Offset, Topic};
use catchment_task::RetryMetadata;

use crate::operator::Operator;
use crate::pass::{InputPartition, PassProgress};
use crate::redelivery::RedeliveryConfig;
use crate::rows::Registration;
use crate::table::ControlTable;

const ROW_WRITER: &str = "seek";

impl Operator<'_> {
    fn get_origin_topic_id(&self, topic: &Topic) -> Result<Option<String>> {
        Ok(self.table.get::<Registration>(&self.stage.id)?.and_then(|it| it.get_origin_topic_id(topic)))
    }

    /// Records the progress of the passes over `topic`, which only the offsets that are about to be altered may show.
    pub(crate) fn record_passes(&self, topic: &Topic) -> Result<()> {
        let (broker, topic_id) = (self.control.broker, self.get_origin_topic_id(topic)?);
        let mut passes = PassProgress::fetch_committed(broker, self.stage, topic, topic_id.as_deref())?;
        // Where the offsets have expired, a pass has got at least as far as its last fault or retry.
        let committed = broker.fetch_committed(&self.stage.group, topic)?;
        let mut expired = PassProgress::list_recorded(self.table, self.stage)?;
        expired.retain(|PassProgress { input, .. }| {
            (&input.topic, &input.topic_id) == (&topic.name, &topic_id)
                && committed.get(input.partition as usize).is_some_and(Option::is_none)
        });
        expired.sort_by_key(|pass| (pass.id, pass.next));
        let mut expired: BTreeMap<_, _> = expired.into_iter().map(|it| ((it.input.partition, it.id), it)).collect();
        expired.retain(|_, pass| !pass.is_complete());
        if !expired.is_empty() {
            scan_failures(
                broker,
                self.table,
                self.stage,
                (&topic.name, topic_id.as_deref()),
                |partition, offset, pass_id| {
                    if let Some(pass) = expired.get_mut(&(partition, pass_id)).filter(|pass| pass.next <= offset) {
                        *pass = pass.advance_to(Offset(offset + 1));
                    }
                },
            )?;
        }
        passes.extend(expired.into_values());
        passes.iter().try_for_each(|pass| pass.record(self.control, self.stage, ROW_WRITER))
    }

    /// Records that `partition` of the input `topic` has lost its records from `offset` on.
    pub(crate) fn record_truncation(&self, topic: &Topic, partition: i32, offset: i64) -> Result<()> {
        let last_id = PassProgress::list_recorded(self.table, self.stage)?.last().map_or(0, |pass| pass.id);
        let input = InputPartition { topic: topic.name.clone(), topic_id: self.get_origin_topic_id(topic)?, partition };
        let pass = PassProgress::empty(input, PassProgress::get_next_id(last_id));
        pass.record_removed(self.control, self.stage, &[(offset, i64::MAX)])
    }
}

/// Calls `visit` with the source partition, offset and pass of each fault, retry and replay of an input.
///
/// `topic_id` is the input's [`Origin::topic_id`].
pub fn scan_failures(
    broker: &dyn Broker,
    table: &ControlTable,
    stage: &Stage,
    (topic_name, topic_id): (&str, Option<&str>),
    mut visit: impl FnMut(i32, i64, i64),
) -> Result<()> {
    let mut visit_own = |name: &str, origin: Origin<'_>, partition, offset| {
        if name == topic_name && origin.topic_id == topic_id {
            visit(partition, offset, origin.pass);
        }
    };
    let layout = RedeliveryConfig::read(table, stage)?.resolve(broker, stage)?;
    let redelivery_topics = layout.topics.into_iter().map(|redelivery| redelivery.topic);
    for scanned in redelivery_topics.chain(broker.describe_topic(&stage.fault_topic)?) {
        scan_topic(broker, &scanned, &broker.list_offsets(&scanned)?, |fetched| {
            if scanned.name != stage.fault_topic {
                if let Some((metadata, input)) = RetryMetadata::unwrap(&fetched.record) {
                    visit_own(input.topic, metadata.origin, input.partition.0, input.offset.0);
                }
            } else if let Some(Ok(Fault { envelope, .. })) = fetched.record.value.map(Fault::parse) {
                let source = &envelope.source;
                visit_own(&source.topic, envelope.get_origin(), source.partition, source.offset);
            }
            Ok(())
        })
        .map_err(Error::retry_if_out_of_range)?;
    }
    Ok(())
}
