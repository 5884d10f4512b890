//! A table that has been compiled, and how records become its rows.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use catchment_import::{ImportError, Options, Source};
use catchment_processors::stateful::TimePolicy;
use catchment_processors::{Arena, Failure, Outcome, Pipeline, Table};
use catchment_record::{Input, Offset, Partition, Record};

#[derive(Clone)]
pub enum TableSource {
    File(PathBuf),
    Topic { name: String, time_policy: Arc<TimePolicy> },
}

#[derive(Clone)]
pub struct TablePlan {
    /// It is empty until the caller loads it.
    pub rows: Arc<Table>,
    pub source: TableSource,
    /// The stage that writes its faults, if it is from a stream.
    pub stage_id: Option<String>,
    /// The most memory that its rows may take.
    pub max_bytes: usize,
    /// How long a replaced row is kept, if a step reads the table with `as_of`.
    pub history_ms: i64,
    pub pipeline: Arc<Pipeline>,
}

impl fmt::Debug for TablePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rows.fmt(f)
    }
}

impl TablePlan {
    /// Adds, replaces or deletes a row, and returns its event time. The schemas of `input` must have been fetched.
    pub fn apply_record<'a>(&'a self, input: &'a Input<'a>, arena: &'a Arena) -> Result<i64, Box<Failure<'a>>> {
        match self.pipeline.process_now(input, arena) {
            Outcome::Written([output]) => {
                Ok(self.rows.apply_update(output.record.value.unwrap_or_default(), input.partition))
            }
            Outcome::Faulted(failure) => Err(Box::new(failure)),
            _ => unreachable!("a table's pipeline writes one update for each record, or fails"),
        }
    }

    /// Fails if the rows have outgrown `max_bytes`.
    pub fn check_size(&self) -> Result<(), String> {
        let (name, limit) = (&self.rows.name, self.max_bytes);
        match self.rows.get_size_bytes() <= limit {
            true => Ok(()),
            false => Err(format!("table \"{name}\" needs over {limit} bytes of memory; raise its `max_bytes`")),
        }
    }

    /// Reads the rows of a table that is from a file, and returns the notes on that file. Any other table has none.
    pub fn load_file(&self) -> Result<Vec<String>, ImportError> {
        let TableSource::File(path) = &self.source else { return Ok(Vec::new()) };
        let (mut source, mut arena) = (Source::open(Some(path), &Options::default())?, Arena::new());
        let notes = source.check()?.notes;
        self.rows.clear();
        source.for_each(|row| {
            arena.reset();
            let record = Record { value: Some(row.value), ..Record::default() };
            let input = Input { topic: &self.rows.name, partition: Partition(0), offset: Offset(0), record };
            self.apply_record(&input, &arena).map_err(|failure| {
                let cause = format!("table \"{}\" cannot use this row: {}", self.rows.name, failure.what);
                row.create_error(cause, "fix the row, or the table's `key`")
            })?;
            self.check_size().map_err(|cause| row.create_error(cause, "or remove rows or columns from the file"))
        })?;
        Ok(notes)
    }
}
