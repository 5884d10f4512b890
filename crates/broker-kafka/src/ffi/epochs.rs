//! The leader epochs in a list of partitions.

use catchment_record::LeaderEpoch;
use rdkafka::TopicPartitionList;
use rdkafka::bindings as sys;

/// The leader epoch of each element, in order.
pub fn get_leader_epochs(list: &TopicPartitionList) -> Vec<Option<LeaderEpoch>> {
    // SAFETY: the list is live, and the index is within it.
    let get_epoch = |index| unsafe { sys::rd_kafka_topic_partition_get_leader_epoch((*list.ptr()).elems.add(index)) };
    (0..list.count()).map(get_epoch).map(|epoch| (epoch >= 0).then_some(LeaderEpoch(epoch))).collect()
}

/// `epochs` has one item for each element, in order.
pub fn set_leader_epochs(list: &mut TopicPartitionList, epochs: impl IntoIterator<Item = Option<LeaderEpoch>>) {
    for (index, epoch) in (0..list.count()).zip(epochs) {
        let epoch = epoch.map_or(-1, |epoch| epoch.0);
        // SAFETY: the list is live and borrowed exclusively, and the index is within it.
        unsafe { sys::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems.add(index), epoch) };
    }
}
