//! Runs one step's statements.
//!
//! A write is an explicit transaction whose `COMMIT` is sent only after its statements have succeeded. So a write that
//! was abandoned either never commits, or already holds its row locks, and cannot overwrite the one that replaces it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use catchment_value::{Array, OwnedValue, RuntimeError, Value};
use futures_util::TryStreamExt;
use futures_util::future::{join, join_all};
use tokio_postgres::Statement;
use tokio_postgres::error::SqlState;

use crate::decode::{Rows, check_columns};
use crate::dsn::Dsn;
use crate::encode::Parameter;
use crate::error::{Error, ErrorClass};
use crate::io_thread::run_on_io_thread;
use crate::pool::{Connection, Pool, PoolSettings};
use crate::sql::InsertTemplate;

/// How often a call is repeated at once after a deadlock, a serialization failure or a schema change.
const MAX_IMMEDIATE_RETRIES: usize = 2;

/// The values of one row or of one statement's parameters. Clones share them.
#[derive(Clone)]
pub struct Arguments {
    values: Arc<OwnedValue>,
    count: usize,
}

impl Arguments {
    pub fn new(values: Array<'_>) -> Result<Self, RuntimeError<'static>> {
        Ok(Self { values: Arc::new(OwnedValue::new(Value::Array(values))?), count: values.len() })
    }

    pub fn get_size_bytes(&self) -> usize {
        self.values.get_size_bytes()
    }
}

pub struct Query {
    pub sql: String,
    /// Whether its rows are the result of the call. At most one query of an operation sets it.
    pub returns_rows: bool,
}

pub enum Operation {
    /// Takes any number of [`Arguments`], one for each row, and inserts them in one transaction.
    Insert(InsertTemplate),
    /// Takes one [`Arguments`], and needs no transaction.
    Select(String),
    /// Takes one [`Arguments`] for each query, any number of times, and runs them in order in one transaction.
    Transaction(Vec<Query>),
}

/// One execution of a prepared statement.
struct Execution<'a> {
    statement: Statement,
    /// Its parameters are the concatenation of these.
    arguments: &'a [Arguments],
    returns_rows: bool,
}

/// An operation with a connection pool of its own.
pub struct Database {
    pool: Pool,
    operation: Operation,
    timeout: Duration,
    max_result_bytes: usize,
    begin_sql: String,
}

impl Database {
    /// Opens no connection. `timeout` limits connecting, and separately each call.
    pub fn new(
        dsn: Dsn,
        settings: PoolSettings,
        operation: Operation,
        timeout: Duration,
        max_result_bytes: usize,
    ) -> Arc<Self> {
        // The server releases the locks of a client that is frozen or cut off.
        let idle_timeout_ms = timeout.as_millis().clamp(1, i32::MAX as u128);
        let begin_sql = format!("BEGIN; SET LOCAL idle_in_transaction_session_timeout = {idle_timeout_ms}");
        Arc::new(Self { pool: Pool::new(dsn, settings), operation, timeout, max_result_bytes, begin_sql })
    }

    /// Returns the rows, if the operation has a result. Dropping the future cancels the call.
    pub async fn call(self: &Arc<Self>, arguments: Vec<Arguments>) -> Result<Option<Rows>, Error> {
        let database = Arc::clone(self);
        run_on_io_thread(async move {
            let connection = database.pool.acquire(database.timeout).await?;
            let result = tokio::time::timeout(database.timeout, database.run_with_retries(&connection, &arguments));
            let result = result.await.unwrap_or_else(|_| Err(Error::from_timeout(database.timeout)));
            match result.as_ref().map_err(|error| error.class) {
                Err(ErrorClass::Timeout | ErrorClass::TooLarge | ErrorClass::Unavailable) => drop(connection),
                _ => connection.release(),
            }
            result
        })
        .await
    }

    async fn run_with_retries(&self, connection: &Connection, arguments: &[Arguments]) -> Result<Option<Rows>, Error> {
        let (mut retry_count, mut max_row_count) = (0, usize::MAX);
        loop {
            let error = match self.run_once(connection, arguments, max_row_count).await {
                Ok(rows) => return Ok(rows),
                Err(error) => error,
            };
            // One statement cannot update a row twice, so an upsert with a repeated key takes one for each row.
            if error.sqlstate == Some(SqlState::CARDINALITY_VIOLATION)
                && matches!(self.operation, Operation::Insert(_))
                && arguments.len().min(max_row_count) > 1
            {
                max_row_count = 1;
                continue;
            }
            let is_retried = retry_count < MAX_IMMEDIATE_RETRIES
                && match (error.class, error.get_sqlstate().and_then(|code| code.get(..2))) {
                    (_, Some("40")) => true,
                    (_, Some("23")) => false,
                    (ErrorClass::Rejected | ErrorClass::Denied, _) => self.evict_stale_statements(connection).await?,
                    _ => false,
                };
            if !is_retried {
                return Err(error);
            }
            retry_count += 1;
        }
    }

    /// A prepared statement keeps its parameters' types after `ALTER TABLE`, and would reject values that now fit.
    ///
    /// Returns whether the types have changed.
    async fn evict_stale_statements(&self, connection: &Connection) -> Result<bool, Error> {
        let texts = match &self.operation {
            Operation::Insert(template) => vec![template.select_statement(1).0],
            Operation::Select(sql) => vec![sql.as_str()],
            Operation::Transaction(queries) => queries.iter().map(|query| query.sql.as_str()).collect(),
        };
        for sql in texts {
            let cached = prepare_cached(connection, sql).await?;
            let current = connection.prepare(sql).await.map_err(describe_prepare_error)?;
            if !have_equal_types(&cached, &current) {
                connection.statement_cache.clear();
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn run_once(
        &self,
        connection: &Connection,
        arguments: &[Arguments],
        max_row_count: usize,
    ) -> Result<Option<Rows>, Error> {
        let executions = self.prepare_executions(connection, arguments, max_row_count).await?;
        // The driver sends each request when it is first polled, so all of them share one round trip.
        let pipeline = join_all(executions.iter().map(|execution| self.execute(connection, execution)));
        // After the first error, the server fails each later statement of the transaction too.
        let select_result = |results: Vec<Result<Option<Rows>, Error>>| {
            results.into_iter().try_fold(None, |rows, result| result.map(|later_rows| later_rows.or(rows)))
        };
        if let Operation::Select(_) = self.operation {
            return select_result(pipeline.await);
        }
        let (begin_result, results) = join(connection.batch_execute(&self.begin_sql), pipeline).await;
        begin_result.map_err(|error| Error::from_setup("cannot begin a transaction", &error))?;
        let result = select_result(results);
        match result.as_ref().map_err(|error| error.class) {
            Ok(_) => connection.batch_execute("COMMIT").await.map_err(|error| Error::from_execution(&error, 0))?,
            // The caller closes the connection.
            Err(ErrorClass::TooLarge | ErrorClass::Unavailable) => {}
            Err(_) => {
                let rollback = connection.batch_execute("ROLLBACK").await;
                rollback.map_err(|error| Error::from_setup("cannot roll a transaction back", &error))?;
            }
        }
        result
    }

    async fn prepare_executions<'a>(
        &self,
        connection: &Connection,
        mut arguments: &'a [Arguments],
        max_row_count: usize,
    ) -> Result<Vec<Execution<'a>>, Error> {
        if let Operation::Insert(template) = &self.operation {
            // `evict_stale_statements` needs this one to be no newer than the others.
            prepare_cached(connection, template.select_statement(1).0).await?;
        }
        let mut executions = Vec::new();
        while !arguments.is_empty() {
            let ((sql, row_count), returns_rows) = match &self.operation {
                Operation::Insert(template) => (template.select_statement(arguments.len().min(max_row_count)), false),
                Operation::Select(sql) => ((sql.as_str(), 1), true),
                Operation::Transaction(queries) => {
                    let query = &queries[executions.len() % queries.len()];
                    ((query.sql.as_str(), 1), query.returns_rows)
                }
            };
            let statement = prepare_cached(connection, sql).await?;
            if returns_rows {
                check_columns(statement.columns())?;
            }
            let (rows, rest) = arguments.split_at(row_count);
            let expected = statement.params().len() / row_count;
            if let Some(Arguments { count, .. }) = rows.iter().find(|row| row.count != expected) {
                let summary =
                    format!("`args_mapping` gave an array of length {count}, but the statement needs {expected}");
                return Err(Error::rejected(summary));
            }
            executions.push(Execution { statement, arguments: rows, returns_rows });
            arguments = rest;
        }
        Ok(executions)
    }

    async fn execute(&self, connection: &Connection, execution: &Execution<'_>) -> Result<Option<Rows>, Error> {
        let Execution { statement, arguments, returns_rows } = execution;
        let describe = |error| Error::from_execution(&error, arguments[0].count);
        let parameters = list_parameters(arguments);
        if !returns_rows {
            return connection.execute_raw(statement, parameters).await.map(|_| None).map_err(describe);
        }
        let mut stream = pin!(connection.query_raw(statement, parameters).await.map_err(describe)?);
        let mut rows = Rows::default();
        while let Some(row) = stream.try_next().await.map_err(describe)? {
            rows.push(row);
            if rows.get_size_bytes() > self.max_result_bytes {
                let summary = format!("the result is larger than `max_result_bytes`, {}", self.max_result_bytes);
                return Err(Error::new(ErrorClass::TooLarge, summary));
            }
        }
        Ok(Some(rows))
    }
}

fn list_parameters(arguments: &[Arguments]) -> Vec<Parameter<'_>> {
    let mut parameters = Vec::with_capacity(arguments.len() * arguments[0].count);
    for Arguments { values, count } in arguments {
        parameters.extend((0..*count).map(|index| Parameter { values, index }));
    }
    parameters
}

fn have_equal_types(first: &Statement, second: &Statement) -> bool {
    let list_types = |statement: &Statement| {
        let parameters = statement.params().iter().map(|data_type| (String::new(), data_type.oid(), 0));
        let columns = statement.columns().iter();
        let columns = columns.map(|column| (column.name().to_owned(), column.type_().oid(), column.type_modifier()));
        parameters.chain(columns).collect::<Vec<_>>()
    };
    list_types(first) == list_types(second)
}

async fn prepare_cached(connection: &Connection, sql: &str) -> Result<Statement, Error> {
    connection.prepare_cached(sql).await.map_err(describe_prepare_error)
}

fn describe_prepare_error(error: tokio_postgres::Error) -> Error {
    Error::from_setup("PostgreSQL cannot prepare the statement", &error)
}
