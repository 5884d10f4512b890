//! Records that a partition has a committed offset before any of its records is processed.

use catchment_control::BegunPartitions;

use super::config::Result;
use super::state::Worker;

impl Worker {
    /// Commits the start offsets of the newly assigned partitions that the control topic does not list, and lists them.
    ///
    /// In the other order, a crash in between would look like expired offsets.
    pub(super) async fn record_begun_partitions(&mut self) -> Result<()> {
        if self.unrecorded_tasks.is_empty() {
            return Ok(());
        }
        self.commit_completed(&[]).await?;
        let (context, owned_tasks) = (&self.config.context, self.tasks.list_tasks());
        for (topic_index, topic) in self.input_topics.iter().enumerate() {
            let tasks =
                self.unrecorded_tasks.iter().filter(|it| it.topic_index == topic_index && owned_tasks.contains(it));
            let partitions = tasks.map(|task| task.partition.0).collect();
            let row = BegunPartitions { topic: topic.name.clone(), topic_id: topic.id, partitions };
            if !row.partitions.is_empty() {
                context.control().set_row(&format!("{}/{}", context.stage().id, uuid::Uuid::new_v4()), Some(&row))?;
            }
        }
        self.unrecorded_tasks.clear();
        Ok(())
    }
}
