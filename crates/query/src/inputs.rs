//! Reads the topics and files of a query, up to the ends that they had when it started.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use catchment_broker::{Broker, TopicScanner};
use catchment_import::{Options, Source};
use catchment_processors::{Arena, StageFormats};
use catchment_record::{FetchedRecord, Input, Offset, Partition, Record, RecordBatch, Topic};

use crate::error::{QueryError, Stop};

enum InputSource<'b> {
    File(Box<Source>),
    Topic { broker: &'b dyn Broker, topic: Topic, ranges: Vec<Range<Offset>> },
}

struct TopicScan<'t> {
    topic_name: &'t str,
    scanner: TopicScanner,
    read_count: u64,
    /// It includes transaction markers and compacted records.
    offset_count: u64,
}

impl TopicScan<'_> {
    fn get_progress(&self) -> f64 {
        self.read_count as f64 / self.offset_count as f64
    }
}

pub(crate) struct Inputs<'b> {
    /// By topic. One that is absent has no records.
    sources: BTreeMap<String, InputSource<'b>>,
    /// The timestamp of each record of a file.
    start_ms: i64,
}

impl<'b> Inputs<'b> {
    pub fn new(start_ms: i64) -> Self {
        Self { sources: BTreeMap::new(), start_ms }
    }

    /// The records of the file at `path` become partition 0 of `topic_name`.
    pub fn add_file(&mut self, topic_name: &str, path: &Path, options: &Options) -> Result<(), QueryError> {
        let mut source = Source::open(Some(path), options)?;
        source.check()?.notes.iter().for_each(|note| tracing::warn!("{note}"));
        self.sources.insert(topic_name.to_owned(), InputSource::File(Box::new(source)));
        Ok(())
    }

    /// Fixes the offsets of the topic that will be read. It must exist unless it `is_optional`.
    pub fn add_topic(&mut self, broker: &'b dyn Broker, name: &str, is_optional: bool) -> Result<(), QueryError> {
        match broker.describe_topic(name)? {
            Some(topic) => {
                let ranges = broker.list_offsets(&topic)?;
                self.sources.insert(name.to_owned(), InputSource::Topic { broker, topic, ranges });
                Ok(())
            }
            None if is_optional => Ok(()),
            None => Err(QueryError::MissingTopic { location: broker.location(), topic: name.to_owned() }),
        }
    }

    pub fn get_partition_count(&self, topic_name: &str) -> usize {
        match self.sources.get(topic_name) {
            Some(InputSource::Topic { topic, .. }) => topic.partitions,
            Some(InputSource::File(_)) | None => 1,
        }
    }

    /// Visits the records of `topic_names`, each partition in order, after fetching the schemas that `formats` needs.
    ///
    /// Files come first. Topics advance at the same relative rate, so that a join's state can expire meanwhile.
    pub fn visit_records(
        &mut self,
        topic_names: &[&str],
        formats: &StageFormats,
        mut visit: impl FnMut(&Input<'_>) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let mut scans = Vec::new();
        for &topic_name in topic_names {
            match self.sources.get_mut(topic_name) {
                Some(InputSource::File(source)) => {
                    let mut next_offset = Offset(0);
                    source.for_each(|file_record| {
                        let (key, value) = (file_record.key, Some(file_record.value));
                        let record = Record { key, value, headers: &[], timestamp: self.start_ms };
                        let offset = next_offset;
                        next_offset = offset.next();
                        visit(&Input { topic: topic_name, partition: Partition(0), offset, record })
                    })?;
                }
                Some(InputSource::Topic { broker, topic, ranges }) if !ranges.iter().all(Range::is_empty) => {
                    let offset_count = ranges.iter().map(|range| range.start.distance_to(range.end)).sum();
                    let scanner = TopicScanner::open(*broker, topic, ranges)?;
                    scans.push(TopicScan { topic_name, scanner, read_count: 0, offset_count });
                }
                Some(InputSource::Topic { .. }) | None => {}
            }
        }

        let (mut batch, mut arena) = (RecordBatch::default(), Arena::new());
        while let Some((scan_index, scan)) = scans
            .iter_mut()
            .enumerate()
            .min_by(|(_, one), (_, other)| one.get_progress().total_cmp(&other.get_progress()))
        {
            if !scan.scanner.read_batch(&mut batch)? {
                scans.remove(scan_index);
                continue;
            }
            scan.read_count += batch.len() as u64;
            arena.reset();
            for index in 0..batch.len() {
                let FetchedRecord { source, offset, record } = batch.get(index, arena.bump());
                let input = Input { topic: scan.topic_name, partition: source.partition, offset, record };
                if formats.has_inputs() {
                    formats.fetch_schemas_of(&input, arena.bump())?;
                }
                visit(&input)?;
            }
        }
        Ok(())
    }
}
