//! Sends a file to a stream in one transaction, for `send` and for `run --input`.

use std::num::NonZeroU64;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use catchment_broker::{Broker, Error, ProducerConfig, TransactionalProducer};
use catchment_config::Diagnostic;
use catchment_control::{ControlTopic, Provisioner, Row};
use catchment_import::{DecimalMark, Delimiter, FileRecord, Format, Options, Source, Summary, TableOptions};
use catchment_plan::LogicalPlan;
use catchment_processors::Arena;
use catchment_record::{Partitioning, Record, Topic, now_ms};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::file_encoding::FileEncoding;
use crate::signals::Interrupt;

/// Records with no key go to each partition in runs of this many, so that a small file keeps its order.
const STICKY_RECORD_COUNT: u64 = 500;

#[derive(Args)]
pub struct FileOptions {
    #[command(flatten)]
    import: ImportOptions,
    /// Do not encode in the stream's format: each line is a value's exact bytes, as text, base64:TEXT or hex:DIGITS
    #[arg(long, conflicts_with = "format")]
    raw: bool,
}

#[derive(Args)]
pub struct ImportOptions {
    /// The field of each record that is its key, such as `id` or `customer.id`
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
    /// jsonl, json, csv or tsv [default: by the file's extension, else by its content]
    #[arg(long)]
    format: Option<Format>,
    /// CSV: the character between cells, or `tab` [default: detected]
    #[arg(long, value_name = "CHARACTER")]
    delimiter: Option<Delimiter>,
    /// CSV: the line of the header, counting from 1. Earlier lines are skipped
    #[arg(long, value_name = "LINE")]
    header_line: Option<NonZeroU64>,
    /// CSV: the column names of a file that has no header, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', conflicts_with = "header_line")]
    columns: Vec<String>,
    /// CSV: point or comma [default: detected]
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<DecimalMark>,
    /// CSV: a cell text that is null in every column, such as NA. Repeatable
    #[arg(long = "null", value_name = "MARKER", allow_negative_numbers = true)]
    null_markers: Vec<String>,
    /// CSV: a column that is text even if its cells are numbers or booleans. Repeatable
    #[arg(long = "text-column", value_name = "NAME")]
    text_columns: Vec<String>,
    /// CSV: accept a last row that has too few cells and no line terminator
    #[arg(long)]
    allow_truncated: bool,
}

impl ImportOptions {
    pub fn to_options(&self, max_record_bytes: usize) -> Options {
        let table = TableOptions {
            delimiter: self.delimiter,
            header_line: self.header_line,
            column_names: self.columns.clone(),
            decimal_mark: self.decimal_mark,
            null_markers: self.null_markers.clone(),
            text_columns: self.text_columns.clone(),
            allow_truncated: self.allow_truncated,
        };
        Options { format: self.format, key: self.key.clone(), max_record_bytes, table, fields: Vec::new() }
    }
}

impl FileOptions {
    fn to_import_options(&self, max_record_bytes: usize, encoding: &FileEncoding) -> Options {
        let options = self.import.to_options(encoding.get_text_limit(max_record_bytes));
        let format = if self.raw { Some(Format::JsonLines) } else { options.format };
        Options { format, fields: encoding.get_fields().to_vec(), ..options }
    }
}

/// What the control topic keeps of a file that `--input` has sent.
#[derive(Serialize, Deserialize)]
struct Receipt {
    records: u64,
}

impl Row for Receipt {
    const PREFIX: &str = "input";
}

/// A file that has been read whole, and the topic that it is for.
pub struct Upload {
    source: Source,
    encoding: FileEncoding,
    topic: Topic,
    pub summary: Summary,
    /// Whether a quota has aborted an attempt.
    is_throttled: bool,
}

/// The topic of a stream that records may be sent to.
pub fn resolve_input_topic(topology: &LogicalPlan, stream: &str) -> Result<String, Diagnostic> {
    let mut resolved = topology.resolve(stream)?;
    if resolved.is_faults {
        return Err(Diagnostic::new(format!("{stream:?} holds faults, which only a stage writes"))
            .help("send to the stage's input"));
    }
    Ok(resolved.topics.remove(0))
}

impl Upload {
    /// Creates the topic if it is missing, registers the stream's schemas, and checks the file, or standard input.
    pub fn prepare(
        provisioner: &mut Provisioner<'_>,
        topology: &LogicalPlan,
        stream: &str,
        file: Option<&Path>,
        options: &FileOptions,
    ) -> anyhow::Result<Self> {
        let (topic, _) = provisioner.ensure_stream(&resolve_input_topic(topology, stream)?)?;
        let encoding = match options.raw {
            true => FileEncoding::Raw,
            false => {
                FileEncoding::bind(topology.resolve_output_format(stream)?.as_ref(), options.import.key.is_some())?
            }
        };
        let max_record_bytes = topic.max_record_bytes.saturating_sub(Record::FRAMING);
        let mut source = Source::open(file, &options.to_import_options(max_record_bytes, &encoding))?;
        let summary = source.check()?;
        summary.notes.iter().for_each(|note| tracing::warn!("{note}"));
        let mut upload = Self { source, encoding, topic, summary, is_throttled: false };
        if !matches!(upload.encoding, FileEncoding::Unchanged) {
            upload.visit_records(|_, _| Ok(()))?;
        }
        Ok(upload)
    }

    pub fn send(&mut self, broker: &dyn Broker, topology: &LogicalPlan, interrupt: &Interrupt) -> anyhow::Result<()> {
        let id = format!("{}.send.{}", topology.namespace, uuid::Uuid::new_v4());
        self.retry_if_throttled(|upload| {
            let mut producer = broker.open_producer(
                &ProducerConfig::new(&id, [upload.topic.clone()]).with_timeout(upload.get_transaction_timeout()),
            )?;
            upload.write(&mut *producer, interrupt).context("nothing was sent")?;
            Ok(producer.commit()?)
        })
    }

    /// A file is one transaction, so under a quota it needs a longer timeout.
    fn retry_if_throttled<T>(&mut self, send: impl Fn(&mut Self) -> anyhow::Result<T>) -> anyhow::Result<T> {
        match send(self) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::TransactionAbortable(_))) => {
                self.is_throttled = true;
                send(self)
            }
            result => result,
        }
    }

    /// Sends the file unless one with the same bytes has gone to this topic before. Says whether it did.
    pub fn send_once(&mut self, control: &ControlTopic<'_>, interrupt: &Interrupt) -> anyhow::Result<bool> {
        let mut retry_at = Instant::now();
        while !self.was_sent(control)? {
            ensure!(!interrupt.has_come(), "interrupted");
            if Instant::now() < retry_at {
                std::thread::sleep(Duration::from_millis(500));
                continue;
            }
            match self.retry_if_throttled(|upload| upload.try_send(control, interrupt)) {
                // Another node was started with the same files, and has taken over.
                Err(error) if matches!(error.downcast_ref(), Some(Error::Fenced(_))) => {
                    retry_at = Instant::now() + self.get_transaction_timeout();
                }
                result => return result,
            }
        }
        Ok(false)
    }

    fn get_receipt_name(&self) -> String {
        format!("{}/{}", self.topic.name, self.summary.sha256)
    }

    /// A receipt outlives a topic that was recreated, so it counts only if the topic has that many offsets.
    fn was_sent(&self, control: &ControlTopic<'_>) -> anyhow::Result<bool> {
        let receipt = control.read_table()?.get::<Receipt>(&self.get_receipt_name())?;
        let written_count = self.count_written(control.broker)?;
        Ok(receipt.is_some_and(|receipt| receipt.records <= written_count))
    }

    fn count_written(&self, broker: &dyn Broker) -> anyhow::Result<u64> {
        Ok(broker.list_offsets(&self.topic)?.iter().map(|kept| kept.end.0 as u64).sum())
    }

    fn try_send(&mut self, control: &ControlTopic<'_>, interrupt: &Interrupt) -> anyhow::Result<bool> {
        // Opening the producer first settles whether an earlier try at a file for this topic has committed.
        let (id, topics) = (format!("{}.input.{}", control.topic.name, self.topic.name), [&self.topic, &control.topic]);
        let mut producer = control.broker.open_producer(
            &ProducerConfig::new(id, topics.map(Topic::clone)).with_timeout(self.get_transaction_timeout()),
        )?;
        if self.was_sent(control)? {
            return Ok(false);
        }
        // Once this file is in, other files' old receipts would look true.
        if self.count_written(control.broker)? == 0 {
            let table = control.read_table()?;
            let stale = table.list_rows::<Receipt>(&format!("{}/", self.topic.name))?;
            stale.iter().try_for_each(|(name, _)| control.set_row::<Receipt>(name, None))?;
        }
        self.write(&mut *producer, interrupt).context("nothing was sent")?;
        ControlTopic::send_row(
            &mut *producer,
            1,
            &self.get_receipt_name(),
            Some(&Receipt { records: self.summary.records }),
        )?;
        producer.commit()?;
        Ok(true)
    }

    /// Enough at 1 MB a second, or under a quota, up to the most that a broker allows by default.
    fn get_transaction_timeout(&self) -> Duration {
        let seconds = if self.is_throttled { u64::MAX } else { 20 + self.summary.bytes / 1_000_000 };
        Duration::from_secs(seconds.min(900))
    }

    fn write(&mut self, producer: &mut dyn TransactionalProducer, interrupt: &Interrupt) -> anyhow::Result<()> {
        self.visit_records(|index, record| {
            ensure!(index % STICKY_RECORD_COUNT != 0 || !interrupt.has_come(), "interrupted");
            Ok(producer.send(0, Partitioning::ByKey { fallback: (index / STICKY_RECORD_COUNT) as u32 }, record)?)
        })
    }

    /// Calls `visit` with the index of each record, and the record as the topic will have it.
    fn visit_records(&mut self, mut visit: impl FnMut(u64, &Record<'_>) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let (mut index, mut timestamp, mut arena) = (0, 0, Arena::new());
        self.source.for_each(|file_record: FileRecord<'_>| {
            if index % STICKY_RECORD_COUNT == 0 {
                timestamp = now_ms();
            }
            arena.reset();
            let record = Record { timestamp, ..self.encoding.encode(&file_record, &arena)? };
            if let Err(refusal) = self.topic.check_record(&record, timestamp) {
                let help = if record.key.is_none() { "; --key names the field that is the key" } else { "" };
                bail!("topic \"{}\" would refuse record {}: {refusal}{help}", self.topic.name, index + 1);
            }
            visit(index, &record)?;
            index += 1;
            Ok(())
        })
    }
}
