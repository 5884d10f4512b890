mod table;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::bail;
use bytesize::ByteSize;
use catchment_config::Diagnostic;
use catchment_query::{FaultCause, QueryError, QueryResult, QueryRunner};
use catchment_triage::text::escape_control_characters;
use clap::Args;

use super::run::parse_memory;
use crate::app::App;
use crate::output::{counted, stdout, write_line};
use crate::target::{Access, ConnectionOptions, Target};
use crate::upload::ImportOptions;

const MAX_FILE_RECORD_BYTES: usize = 16 << 20;

/// Run one SQL query over streams, fault streams or files, up to their present end
///
/// It prints a table, or with --json one object a line. It only reads: no topic, group, offset or schema is written.
/// Records that fault are counted on standard error, and do not change the exit status.
#[derive(Args)]
#[command(allow_missing_positional = true)]
pub struct Query {
    /// The topology file, in YAML or SQL. A query that reads only files needs none
    topology: Option<PathBuf>,
    /// Such as 'SELECT _error.code, COUNT(*) FROM !enrich GROUP BY 1', or "SELECT * FROM 'flights.csv' LIMIT 5"
    query: String,
    #[command(flatten)]
    connection: ConnectionOptions,
    /// The limit on the memory for tables, state and result rows
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_memory)]
    memory: ByteSize,
    #[command(flatten, next_help_heading = "Files")]
    file_options: ImportOptions,
}

impl Query {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        if self.topology.is_none() && Path::new(&self.query).is_file() {
            let help = format!("catchment query {} 'SELECT * FROM STREAM LIMIT 10'", self.query);
            bail!(Diagnostic::new("expected a query after the topology file").help(help));
        }
        let target = Target::new(self.topology.clone().unwrap_or_default(), self.connection);
        let (query, plan) = target.load_query(app, self.topology.as_deref(), &self.query)?;
        let runner = QueryRunner::new(&query, &plan);
        let broker = match runner.list_topics().first() {
            None => None,
            Some(topic) if self.topology.is_none() && !target.names_log() => {
                bail!(Diagnostic::new(format!("the query reads the stream {topic:?}, but no topology is given")).help(
                    "put the topology file before the query, or give --brokers or --data; \
                     to read a file, put its path in single quotes: FROM 'orders.csv'"
                ))
            }
            Some(_) => Some(target.open(&plan, Access::Read)?),
        };

        let mut out = stdout();
        let mut write_json_row = |row: &[u8]| write_line(&mut out, row);
        let file_options = self.file_options.to_options(MAX_FILE_RECORD_BYTES);
        let writer = app.json.then_some(&mut write_json_row as _);
        let QueryResult { rows, fault_causes } = runner.run(broker.as_deref(), &file_options, self.memory, writer);
        let printed = rows.map_err(convert_error).and_then(|rows| {
            match app.json {
                true => rows.iter().try_for_each(|row| write_line(&mut out, row))?,
                false => table::write_table(&mut out, query.columns.as_deref(), &rows)?,
            }
            Ok(out.flush()?)
        });
        report_faults(&fault_causes);
        printed
    }
}

/// Unwraps the errors whose type decides the exit status or the message.
fn convert_error(error: QueryError) -> anyhow::Error {
    match error {
        QueryError::Output(error) => error.into(),
        QueryError::Import(error) => error.into(),
        other => other.into(),
    }
}

/// It bypasses the log, so that no log level hides an incomplete result.
fn report_faults(causes: &[FaultCause]) {
    if causes.is_empty() {
        return;
    }
    let total_count = causes.iter().map(|cause| cause.count).sum();
    let mut report = format!("warning: the result omits {} that faulted:\n", counted(total_count, "record"));
    for FaultCause { count, kind, message, first_position } in causes {
        let line = format!("{count:>9}  {}: {message} (first at {first_position})", kind.as_str());
        report.extend([&*escape_control_characters(&line), "\n"]);
    }
    _ = std::io::stderr().write_all(report.as_bytes());
}
