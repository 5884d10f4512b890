//! What one worker sends to repartition topics. All of it is flushed before each commit.

pub mod batch;
mod combiner;
pub mod frontier;

use catchment_envelope::Kind;
use catchment_processors::stateful::{Dataflow, Effect, Effects, ForwardedRecord, Operator, Partial};
use catchment_processors::{Arena, Failure};
use catchment_record::{Partition, Record, Topic, get_partition_for_key};

use self::batch::{BatchEntry, to_batch_record};
use self::combiner::Combiner;
use crate::sink::{InternalTopic, OutcomeSink};

/// A partition's batch is sent before it would pass this size.
const MAX_BATCH_BYTES: usize = 128 << 10;
/// All batches are sent once they hold this much together.
const MAX_BUFFERED_BYTES: usize = 2 << 20;
const MAX_COMBINER_BYTES: usize = 12 << 20;
/// Covers the framing of a batch that holds one entry.
const BATCH_OVERHEAD_BYTES: usize = 256;

/// The batches of one repartition topic.
struct Outbox {
    step_index: usize,
    topic: Topic,
    batches: Vec<Vec<u8>>,
    buffered_bytes: usize,
}

impl Outbox {
    #[inline]
    fn add_entry<S: OutcomeSink>(
        &mut self,
        partition: Partition,
        entry: &BatchEntry<'_>,
        now_ms: i64,
        sink: &mut S,
    ) -> Result<(), S::Error> {
        let batch = &mut self.batches[partition.index()];
        let start = batch.len();
        entry.write_to(batch);
        self.buffered_bytes += batch.len() - start;
        if batch.len() > MAX_BATCH_BYTES && start > 0 {
            let record = to_batch_record(&batch[..start], now_ms);
            sink.send_internal(InternalTopic::Repartition(self.step_index), partition, &record)?;
            self.buffered_bytes -= batch.drain(..start).len();
        }
        if self.buffered_bytes > MAX_BUFFERED_BYTES { self.flush(now_ms, sink) } else { Ok(()) }
    }

    fn flush<S: OutcomeSink>(&mut self, now_ms: i64, sink: &mut S) -> Result<(), S::Error> {
        let retained_bytes = 2 * MAX_BUFFERED_BYTES / self.batches.len();
        for (partition, batch) in (0..).map(Partition).zip(&mut self.batches).filter(|(_, it)| !it.is_empty()) {
            sink.send_internal(
                InternalTopic::Repartition(self.step_index),
                partition,
                &to_batch_record(batch, now_ms),
            )?;
            batch.clear();
            batch.shrink_to(retained_bytes);
        }
        self.buffered_bytes = 0;
        Ok(())
    }

    fn flush_combiner<S: OutcomeSink>(
        &mut self,
        combiner: &mut Combiner,
        now_ms: i64,
        sink: &mut S,
    ) -> Result<(), S::Error> {
        for partial in combiner.iter_partials() {
            let partition = get_partition_for_key(partial.group, self.topic.partitions);
            self.add_entry(partition, &BatchEntry::Partial(partial), now_ms, sink)?;
        }
        combiner.clear();
        Ok(())
    }
}

/// By the index of the keyed step.
#[derive(Default)]
pub struct Exchange(Vec<Option<(Outbox, Combiner)>>);

fn to_record<'a>(forwarded: &'a [u8], arena: &'a Arena) -> Record<'a> {
    ForwardedRecord::read_from(forwarded, arena.bump()).expect("a step has just written it").to_record(arena)
}

impl Exchange {
    /// `topics` must include the repartition topics of `dataflow`.
    pub fn new(dataflow: &Dataflow, topics: &[Topic]) -> Self {
        let outboxes = dataflow.steps.iter().enumerate().map(|(step_index, step)| {
            let topic = topics.iter().find(|topic| Some(&topic.name) == step.repartition_topic.as_ref())?.clone();
            let batches = vec![Vec::new(); topic.partitions];
            Some((Outbox { step_index, topic, batches, buffered_bytes: 0 }, Combiner::default()))
        });
        Self(outboxes.collect())
    }

    #[inline]
    fn get_outbox(&mut self, step_index: usize) -> &mut (Outbox, Combiner) {
        self.0[step_index].as_mut().expect("records are sent only to a step that has a repartition topic")
    }

    /// The failure of an input whose record its repartition topic would refuse.
    #[inline]
    pub fn find_refusal<'a>(
        &mut self,
        dataflow: &'a Dataflow,
        effects: &Effects,
        now_ms: i64,
        arena: &'a Arena,
    ) -> Option<Failure<'a>> {
        effects.iter().filter(|(effect, ..)| *effect == Effect::Forward).find_map(|(_, step_index, _, record)| {
            let (step, topic) = (&dataflow.steps[step_index], &self.get_outbox(step_index).0.topic);
            let (kind, reason) = if record.len() + BATCH_OVERHEAD_BYTES > topic.max_record_bytes {
                (Kind::TooLarge, format!("the record is over its max.message.bytes of {}", topic.max_record_bytes))
            } else if step.operator.is_none() {
                (Kind::Refused, topic.check_record(&to_record(record, arena), now_ms).err()?.to_string())
            } else {
                return None;
            };
            Some(step.make_failure(kind, arena.join(&["cannot write to topic \"", &topic.name, "\": ", &reason])))
        })
    }

    /// Takes the effects of an input that has settled. Those on stores are ignored.
    #[inline]
    pub fn send_effects<S: OutcomeSink>(
        &mut self,
        dataflow: &Dataflow,
        effects: &Effects,
        now_ms: i64,
        arena: &Arena,
        sink: &mut S,
    ) -> Result<(), S::Error> {
        for (effect, step_index, key, value) in effects.iter() {
            match (effect, &dataflow.steps[step_index].operator) {
                (
                    Effect::Aggregate { time_ms, first_end_ms, last_end_ms },
                    Some(Operator::Aggregate { aggregator, .. }),
                ) => {
                    let (outbox, combiner) = self.get_outbox(step_index);
                    let partial = Partial { time_ms, first_end_ms, group: key, state: value };
                    combiner.add_partial(aggregator, &partial, last_end_ms);
                    if combiner.size_bytes() > MAX_COMBINER_BYTES {
                        outbox.flush_combiner(combiner, now_ms, sink)?;
                    }
                }
                (Effect::Forward, operator) => {
                    let (outbox, _) = self.get_outbox(step_index);
                    let partition = get_partition_for_key(key, outbox.topic.partitions);
                    match operator {
                        Some(_) => outbox.add_entry(partition, &BatchEntry::Record(value), now_ms, sink)?,
                        // Its steps may wait, and a task that buffers records needs an offset for each.
                        None => sink.send_internal(
                            InternalTopic::Repartition(step_index),
                            partition,
                            &to_record(value, arena),
                        )?,
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Announces a row that `effects` forward to all partitions, where the row that it replaces may be in another.
    pub fn announce_replacement<S: OutcomeSink>(
        &mut self,
        dataflow: &Dataflow,
        (effects, row_versions): (&Effects, &[u8]),
        now_ms: i64,
        sink: &mut S,
    ) -> Result<(), S::Error> {
        match effects.iter().find(|(effect, ..)| *effect == Effect::Forward) {
            Some((_, step_index, ..)) if dataflow.may_separate_row_versions(step_index) => {
                self.broadcast(step_index, &BatchEntry::Replacement(row_versions), now_ms, sink)
            }
            _ => Ok(()),
        }
    }

    /// Adds `entry` for every partition of the step's topic, after all that has been sent to it.
    pub fn broadcast<S: OutcomeSink>(
        &mut self,
        step_index: usize,
        entry: &BatchEntry<'_>,
        now_ms: i64,
        sink: &mut S,
    ) -> Result<(), S::Error> {
        let (outbox, combiner) = self.get_outbox(step_index);
        outbox.flush_combiner(combiner, now_ms, sink)?;
        (0..outbox.topic.partitions as i32)
            .try_for_each(|index| outbox.add_entry(Partition(index), entry, now_ms, sink))
    }

    pub fn flush<S: OutcomeSink>(&mut self, now_ms: i64, sink: &mut S) -> Result<(), S::Error> {
        self.0.iter_mut().flatten().try_for_each(|(outbox, combiner)| {
            outbox.flush_combiner(combiner, now_ms, sink)?;
            outbox.flush(now_ms, sink)
        })
    }

    pub fn discard(&mut self) {
        for (outbox, combiner) in self.0.iter_mut().flatten() {
            combiner.clear();
            outbox.batches.iter_mut().for_each(Vec::clear);
            outbox.buffered_bytes = 0;
        }
    }
}
