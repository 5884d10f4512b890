//! Passes outcomes to the caller, and queues the records of repartition topics.

use std::collections::VecDeque;
use std::rc::Rc;

use bumpalo::Bump;
use catchment_processors::Outcome;
use catchment_record::{FetchedRecord, Input, Offset, Partition, Record, RecordBatch, TopicPartition};

use crate::context::TaskContext;
use crate::sink::{InternalTopic, OutcomeSink, RecordRole, Settlement, TaskRecord};
use crate::state_failure::StateFailure;

/// The end of one segment of a stage, for one record.
pub struct SettledRecord<'a> {
    /// The record as its fault would hold it.
    pub input: &'a Input<'a>,
    /// It is `Written` with no outputs where the record has gone on to a repartition topic, or into an operator's state.
    pub outcome: &'a Outcome<'a>,
    /// Whether it is a row that an aggregate or a join has written, and so no input of the stage.
    pub is_row: bool,
}

pub type LocalObserver<'o> = dyn FnMut(&SettledRecord<'_>) + 'o;

pub(super) struct LocalSink<'v, 'r, 'o> {
    context: Rc<TaskContext<'v>>,
    observer: &'r mut LocalObserver<'o>,
    /// The unread records of all repartition topics, in the order in which they were sent. They have no offsets yet.
    pub repartitioned: VecDeque<RecordBatch>,
}

impl<'v, 'r, 'o> LocalSink<'v, 'r, 'o> {
    pub fn new(context: &Rc<TaskContext<'v>>, observer: &'r mut LocalObserver<'o>) -> Self {
        Self { context: Rc::clone(context), observer, repartitioned: VecDeque::new() }
    }

    pub fn report_outcome(&mut self, role: RecordRole, input: &Input<'_>, outcome: &Outcome<'_>) {
        let is_row = match role {
            RecordRole::Input | RecordRole::BatchEntry => false,
            RecordRole::Row => true,
            RecordRole::Forwarded => {
                let dataflow = self.context.get_dataflow();
                dataflow.find_repartitioned_step(input.topic).is_some_and(|index| dataflow.takes_rows(index))
            }
        };
        (self.observer)(&SettledRecord { input, outcome, is_row });
    }
}

impl OutcomeSink for LocalSink<'_, '_, '_> {
    type Error = StateFailure;

    fn settle_as<'a>(
        &mut self,
        role: RecordRole,
        record: &TaskRecord<'a>,
        outcome: &Outcome<'a>,
        _: &'a Bump,
    ) -> Result<Settlement, StateFailure> {
        self.report_outcome(role, &record.input, outcome);
        Ok(if let Outcome::Faulted(_) = outcome { Settlement::Failed } else { Settlement::Succeeded })
    }

    /// Changelogs are discarded, since no store is ever restored.
    fn send_internal(
        &mut self,
        topic: InternalTopic,
        partition: Partition,
        record: &Record<'_>,
    ) -> Result<(), StateFailure> {
        if let InternalTopic::Repartition(step_index) = topic {
            let name = self.context.get_dataflow().steps[step_index].repartition_topic.as_deref();
            let topic_index = name.and_then(|name| self.context.find_topic(name)).expect("the stage reads the topic");
            let source = TopicPartition::new(topic_index, partition);
            let fetched = FetchedRecord { source, offset: Offset(0), record: *record };
            self.repartitioned.push_back(RecordBatch::from_record(&fetched));
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        false
    }
}
