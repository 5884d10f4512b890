//! Rebuilds what newly assigned tasks must know of their retry and replay topics to keep the order for each key.

use std::collections::BTreeMap;

use catchment_record::{FetchedRecord, Offset, TopicPartition};

use super::TaskManager;
use crate::execution::view_record;
use crate::order::KeyOrder;
use crate::task::TaskPosition;

impl TaskManager<'_> {
    /// Call it before [`Self::assign`] with each record of a retry topic, from the lowest position in `starts` to the
    /// high watermark. The passes of those tasks must be known.
    pub fn restore_retry(&mut self, fetched: &FetchedRecord<'_>, starts: &BTreeMap<TopicPartition, TaskPosition>) {
        let context = &*self.context;
        let record = view_record(fetched, context.get_topic_name(fetched.source.topic_index), true);
        let index = context.get_redelivery_index(fetched.source);
        if let Some(id) = context.find_owner(&record)
            && starts.get(&id).is_some_and(|start| fetched.offset >= start.redeliveries[index])
        {
            let order = self.restored_orders.entry(id).or_insert_with(|| KeyOrder::new(&context.indexed_retry_count));
            order.restore_retry(context, id, (&record, index));
        }
    }

    /// Call it before [`Self::assign`] under `order: strict`, with the high watermark of the task's replay partition.
    /// The task settles those replays before it reads its input, whose records they would otherwise still hold.
    pub fn restore_replay_end(&mut self, id: TopicPartition, end: Offset) {
        let create_order = || KeyOrder::new(&self.context.indexed_retry_count);
        self.restored_orders.entry(id).or_insert_with(create_order).replay_end = end;
    }
}
