//! The control topic: a compacted table of JSON values, which every node and command shares.

use std::collections::{BTreeMap, HashSet};

use bumpalo::Bump;
use catchment_broker::{
    Broker, Error, IsolationLevel, ProducerConfig, Result, TopicScanner, TransactionalProducer, scan_topic,
};
use catchment_record::{Offset, Partition, Partitioning, Record, RecordBatch, Topic, now_ms};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A type of value in the control topic. Its keys are its prefix, a slash and a name.
///
/// Rows outlive the build that wrote them, so a field that is added needs a default.
pub trait Row: Serialize + DeserializeOwned {
    const PREFIX: &str;
}

fn make_key<R: Row>(name: &str) -> String {
    format!("{}/{name}", R::PREFIX)
}

#[derive(Clone)]
pub struct ControlTopic<'a> {
    pub broker: &'a dyn Broker,
    pub topic: Topic,
}

/// The latest value of each key.
#[derive(Clone, Default)]
pub struct ControlTable {
    rows: BTreeMap<String, Vec<u8>>,
    /// The offset up to which the topic has been read.
    pub end: Offset,
    /// How it is updated. With `ReadUncommitted`, only the rows of [`ControlTopic::set_row`] are reliable.
    pub isolation_level: IsolationLevel,
}

impl ControlTable {
    pub fn apply_batch(&mut self, batch: &RecordBatch) {
        let arena = Bump::new();
        for fetched in (0..batch.len()).map(|index| batch.get(index, &arena)) {
            let key = String::from_utf8_lossy(fetched.record.key.unwrap_or_default()).into_owned();
            match fetched.record.value {
                Some(value) => self.rows.insert(key, value.to_vec()),
                None => self.rows.remove(&key),
            };
            self.end = fetched.offset.next();
        }
    }

    pub fn get<R: Row>(&self, name: &str) -> Result<Option<R>> {
        let key = make_key::<R>(name);
        self.rows.get(&key).map(|value| parse_row(&key, value)).transpose()
    }

    /// The names of one type's rows that begin with `name_prefix`.
    pub fn list_names<R: Row>(&self, name_prefix: &str) -> impl Iterator<Item = &str> + use<'_, R> {
        let first = make_key::<R>(name_prefix);
        let keys = self.rows.range(first.clone()..).map(|(key, _)| key).take_while(move |key| key.starts_with(&first));
        keys.map(|key| &key[R::PREFIX.len() + 1..])
    }

    /// Those rows, each with its name.
    pub fn list_rows<R: Row>(&self, name_prefix: &str) -> Result<Vec<(&str, R)>> {
        self.list_names::<R>(name_prefix).map(|name| Ok((name, self.get(name)?.expect("it was just listed")))).collect()
    }
}

/// Calls [`ControlTopic::read_uncommitted_table`] when the table is first needed.
pub struct LazyTable<'a> {
    pub control: &'a ControlTopic<'a>,
    table: Option<ControlTable>,
}

impl<'a> LazyTable<'a> {
    pub fn new(control: &'a ControlTopic<'a>) -> Self {
        Self { control, table: None }
    }

    pub fn read(&mut self) -> Result<&ControlTable> {
        let table = self.table.take().map_or_else(|| self.control.read_uncommitted_table(), Ok)?;
        Ok(self.table.insert(table))
    }
}

fn parse_row<R: Row>(key: &str, value: &[u8]) -> Result<R> {
    serde_json::from_slice(value)
        .map_err(|error| Error::Fatal(format!("cannot read \"{key}\" in the control topic: {error}")))
}

fn encode_row<R: Row, T>(name: &str, row: Option<&R>, send: impl FnOnce(&Record<'_>) -> T) -> T {
    let (key, value) = (make_key::<R>(name), row.map(|row| serde_json::to_vec(row).expect("rows are plain data")));
    send(&Record { key: Some(key.as_bytes()), value: value.as_deref(), headers: &[], timestamp: now_ms() })
}

impl ControlTopic<'_> {
    /// Reads the topic up to its high watermark.
    pub fn read_table(&self) -> Result<ControlTable> {
        let mut table = ControlTable::default();
        self.update_table(&mut table)?;
        Ok(table)
    }

    /// The same, without waiting for open transactions, such as that of a killed `faults replay`.
    pub fn read_uncommitted_table(&self) -> Result<ControlTable> {
        let mut table = ControlTable { isolation_level: IsolationLevel::ReadUncommitted, ..ControlTable::default() };
        self.update_table(&mut table)?;
        Ok(table)
    }

    /// Applies the records from `table.end` to the high watermark. A topic with no partitions is empty.
    pub fn update_table(&self, table: &mut ControlTable) -> Result<()> {
        if self.topic.partitions == 0 {
            return Ok(());
        }
        let mut ranges = self.broker.list_offsets(&self.topic)?;
        ranges[0].start = table.end.clamp(ranges[0].start, ranges[0].end);
        if !ranges[0].is_empty() {
            let mut scanner =
                TopicScanner::open_with_isolation(self.broker, &self.topic, &ranges, table.isolation_level)?;
            let mut batch = RecordBatch::default();
            while scanner.read_batch(&mut batch)? {
                table.apply_batch(&batch);
            }
        }
        table.end = ranges[0].end;
        Ok(())
    }

    /// Copies `backup`, the committed rows of a deleted control topic, to this one. Returns how many were copied.
    ///
    /// A key that has been written here since is left alone, and so any number of nodes may call it.
    pub fn restore_rows(&self, backup: &ControlTable) -> Result<usize> {
        let config = ProducerConfig::new(format!("{}.restore", self.topic.name), [self.topic.clone()]);
        let (mut producer, mut written_keys) = (self.broker.open_producer(&config)?, HashSet::new());
        scan_topic(self.broker, &self.topic, &self.broker.list_offsets(&self.topic)?, |fetched| {
            written_keys.extend(fetched.record.key.map(<[u8]>::to_vec));
            Ok::<_, Error>(())
        })?;
        let missing: Vec<_> = backup.rows.iter().filter(|(key, _)| !written_keys.contains(key.as_bytes())).collect();
        for (key, value) in &missing {
            let record = Record { key: Some(key.as_bytes()), value: Some(value), headers: &[], timestamp: now_ms() };
            producer.send(0, Partitioning::Fixed(Partition(0)), &record)?;
        }
        producer.commit().map(|()| missing.len())
    }

    /// Sets a row, or with `None` removes it.
    pub fn set_row<R: Row>(&self, name: &str, row: Option<&R>) -> Result<()> {
        encode_row(name, row, |record| self.broker.produce_record(&self.topic, record))
    }

    /// The same, in a transaction whose producer has the control topic at `topic_index`.
    pub fn send_row<R: Row>(
        producer: &mut dyn TransactionalProducer,
        topic_index: usize,
        name: &str,
        row: Option<&R>,
    ) -> Result<()> {
        encode_row(name, row, |record| producer.send(topic_index, Partitioning::ByKey { fallback: 0 }, record))
    }
}
