//! The SQL processors, on a real PostgreSQL server.

mod config;
mod connections;
mod outages;
mod statements;
mod types;

use crate::harness::postgres::Postgres;
use crate::harness::*;

/// A job on the embedded log whose one stage, `store`, has `steps` between `T.in` and `T.out`.
fn create_job(server: &Postgres, steps: &str) -> Job {
    Job::new(Log::Embedded, &server.expand(&format_topology(steps)))
}

fn format_topology(steps: &str) -> String {
    format!("stages:\n  store:\n    from: T.in\n    processors: [{steps}]\n    to: T.out\n")
}

/// The `what` of each fault of the stage `store`.
fn list_fault_messages(job: &Job) -> Vec<String> {
    job.read("!store").iter().map(|record| record.fault().envelope.what.to_string()).collect()
}

const CREATE_ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, n int NOT NULL CONSTRAINT positive CHECK (n > 0));";
const UPSERT_ITEM: &str = "{label: upsert, sql_insert: {CONNECTION, table: items, columns: [id, n], \
    args_mapping: 'root = [this.id, this.n]', suffix: 'ON CONFLICT (id) DO UPDATE SET n = excluded.n'}}";

fn format_item(id: u64, n: impl std::fmt::Display) -> String {
    format!(r#"{{"id":{id},"n":{n}}}"#)
}
