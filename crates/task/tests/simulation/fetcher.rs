//! The model of a fetcher, which returns partitions in any order and with any delay.

use std::collections::BTreeMap;

use bumpalo::Bump;
use catchment_record::{Offset, RecordBatch, TopicPartition};
use catchment_task::FetchChanges;

use crate::broker::Broker;
use crate::events::log_event;
use crate::injection::draw_bool;

#[derive(Default)]
pub struct Fetcher {
    /// The next offset of each assigned partition.
    pub positions: BTreeMap<TopicPartition, Offset>,
}

impl Fetcher {
    pub fn apply_changes(&mut self, changes: FetchChanges) {
        for source in changes.unassign {
            self.positions.remove(&source);
        }
        self.positions.extend(changes.assign);
    }

    pub fn fetch(&mut self, broker: &mut Broker, batch: &mut RecordBatch, max_records: usize) {
        batch.clear();
        let mut behind: Vec<_> =
            self.positions.iter_mut().filter(|(source, next)| **next < broker.get_log(**source).end).collect();
        fastrand::shuffle(&mut behind);
        let arena = Bump::new();
        for (source, next) in behind.into_iter().filter(|_| draw_bool(0.7)) {
            let (log, start) = (broker.get_log(*source), *next);
            let mut records = log.read_from(start, &arena);
            records.by_ref().take(fastrand::usize(..=max_records - batch.len())).for_each(|it| batch.push(&it));
            *next = records.next().map_or(log.end, |unfetched| unfetched.offset);
            log_event!(Fetched, "{}/{} from {start} to {next}", source.topic_index, source.partition);
        }
    }
}
