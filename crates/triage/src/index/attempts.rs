//! Finds the faults whose records failed again or were read again, in a few bytes per fault.
//!
//! Within one source partition and one attempt, faults are mostly in the order of their sources. Two sets of offsets
//! then pair up by rank, and replace a map from each fault to its source.

use std::collections::BTreeMap;
use std::ops::Range;

use catchment_envelope::{Origin, Source};
use catchment_record::Offset;
use roaring::RoaringTreemap;

use crate::reread::RereadIndex;

/// How many of the latest runs are searched before a new one is started.
const MAX_SEARCHED_RUNS: usize = 64;

/// Faults of one partition whose source offsets ascend with their own offsets.
#[derive(Clone, Default)]
struct SortedRun {
    faults: RoaringTreemap,
    sources: RoaringTreemap,
    last_source: u64,
}

impl SortedRun {
    /// The faults whose source offsets are in `sources`.
    fn select_faults(&self, sources: &RoaringTreemap) -> RoaringTreemap {
        if self.sources.is_disjoint(sources) {
            return RoaringTreemap::new();
        }
        let pairs = self.faults.iter().zip(&self.sources);
        pairs.filter(|(_, source)| sources.contains(*source)).map(|(fault, _)| fault).collect()
    }
}

fn to_unsigned(range: &Range<Offset>) -> Range<u64> {
    range.start.0 as u64..range.end.0 as u64
}

/// A pass, and an attempt within it. A later one compares greater.
type Attempt = (i64, u32);

#[derive(Clone)]
struct SourceTopic {
    name: String,
    /// See [`Origin::topic_id`].
    topic_id: Option<String>,
    /// By source partition, attempt, and the faults' partition.
    runs: BTreeMap<(i32, Attempt, usize), Vec<SortedRun>>,
}

#[derive(Clone, Default)]
pub struct AttemptIndex {
    topics: Vec<SourceTopic>,
    /// Whether a later attempt was inserted since the last call of [`Self::take_failed_again`].
    has_new_attempts: bool,
}

impl AttemptIndex {
    #[inline]
    pub fn insert(&mut self, partition: usize, offset: u64, source: &Source<'_>, origin: Origin<'_>, attempt: u32) {
        // A dead letter may name no offset.
        if source.offset < 0 {
            return;
        }
        let is_source =
            |topic: &SourceTopic| topic.name == source.topic && topic.topic_id.as_deref() == origin.topic_id;
        let SourceTopic { runs, .. } = match self.topics.iter().position(is_source) {
            Some(index) => &mut self.topics[index],
            None => self.topics.push_mut(SourceTopic {
                name: source.topic.to_string(),
                topic_id: origin.topic_id.map(str::to_owned),
                runs: BTreeMap::new(),
            }),
        };
        let attempt = (origin.pass, attempt);
        let (runs, source) = (runs.entry((source.partition, attempt, partition)).or_default(), source.offset as u64);
        let run = match (runs.len().saturating_sub(MAX_SEARCHED_RUNS)..runs.len())
            .find(|&index| runs[index].last_source < source)
        {
            Some(index) => &mut runs[index],
            None => runs.push_mut(SortedRun::default()),
        };
        run.faults.insert(offset);
        run.sources.insert(source);
        run.last_source = source;
        self.has_new_attempts |= attempt > (0, 1);
    }

    /// Removes the faults of `partition` before `start`.
    pub fn remove_before(&mut self, partition: usize, start: u64) {
        for (_, runs) in
            self.topics.iter_mut().flat_map(|topic| &mut topic.runs).filter(|((_, _, index), _)| *index == partition)
        {
            runs.retain_mut(|run| {
                let first = run.sources.select(run.faults.remove_range(..start));
                first.map(|first| run.sources.remove_range(..first)).is_some()
            });
        }
    }

    /// For each partition: the faults whose source has a fault of a later attempt. `None` if they have not changed.
    pub fn take_failed_again(&mut self, partitions: usize) -> Option<Vec<RoaringTreemap>> {
        if !std::mem::take(&mut self.has_new_attempts) {
            return None;
        }
        let mut failed_again = vec![RoaringTreemap::new(); partitions];
        for SourceTopic { runs, .. } in &self.topics {
            let (mut later, mut same_attempt, mut last) = (RoaringTreemap::new(), RoaringTreemap::new(), None);
            for (&(source, attempt, partition), runs) in runs.iter().rev() {
                match last.replace((source, attempt)) {
                    Some(same) if same == (source, attempt) => {}
                    Some((same, _)) if same == source => later |= std::mem::take(&mut same_attempt),
                    _ => (later, same_attempt) = Default::default(),
                }
                for run in runs {
                    failed_again[partition] |= run.select_faults(&later);
                    same_attempt |= &run.sources;
                }
            }
        }
        Some(failed_again)
    }

    /// For each partition: the faults whose source a later pass has settled.
    pub fn find_reread(&self, rereads: &RereadIndex, partitions: usize) -> Vec<RoaringTreemap> {
        let mut faults = vec![RoaringTreemap::new(); partitions];
        for SourceTopic { name, topic_id, runs } in &self.topics {
            for (&(source, (pass, _), partition), runs) in runs {
                let (mut sources, mut removed) = (RoaringTreemap::new(), Vec::new());
                for pass in rereads.list_later_passes(name, source, Origin { topic_id: topic_id.as_deref(), pass }) {
                    removed.extend(pass.removed.iter().map(to_unsigned));
                    let mut settled = RoaringTreemap::new();
                    settled.insert_range(to_unsigned(&pass.offsets));
                    removed.iter().for_each(|range| _ = settled.remove_range(range.clone()));
                    sources |= settled;
                }
                runs.iter().for_each(|run| faults[partition] |= run.select_faults(&sources));
            }
        }
        faults
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_equals_an_exhaustive_search() {
        for seed in 0..20 {
            let (mut random, mut attempts) = (fastrand::Rng::with_seed(seed), AttemptIndex::default());
            let mut fault = |offset| {
                let topic = ["a", "b"][random.usize(..2)].into();
                let source = Source { topic, partition: random.i32(0..2), offset: random.i64(0..40), timestamp: 0 };
                (random.usize(..3), offset, source, (random.i64(0..2), random.u32(1..4)))
            };
            let mut faults: Vec<_> = (0..300).map(&mut fault).collect();
            faults.iter().for_each(|(partition, offset, source, (pass, attempt))| {
                attempts.insert(*partition, *offset, source, Origin { topic_id: None, pass: *pass }, *attempt)
            });
            attempts.remove_before(1, 100);
            faults.retain(|(partition, offset, ..)| *partition != 1 || *offset >= 100);

            let mut expected = vec![RoaringTreemap::new(); 3];
            for (partition, offset, source, attempt) in &faults {
                if faults.iter().any(|other| other.2 == *source && other.3 > *attempt) {
                    expected[*partition].insert(*offset);
                }
            }
            assert_eq!(attempts.take_failed_again(3), Some(expected), "seed {seed}");
        }
    }
}
