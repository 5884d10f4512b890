//! Change data capture into PostgreSQL, on real services that fail in turn.

mod service;
mod source;

use std::collections::BTreeSet;

use self::service::{CLIENT_SECRET, CustomerService, SLOW_CUSTOMER, UNKNOWN_CUSTOMER};
use self::source::{Order, SourceTable};
use crate::harness::postgres::{PASSWORD, Postgres};
use crate::harness::registry::Registry;
use crate::harness::*;

const CREATE_TABLE: &str = "CREATE TABLE orders (
    source text, id bigint, customer_id bigint NOT NULL, tier text NOT NULL,
    total numeric(18, 2) NOT NULL CHECK (total >= 0), updated_at timestamp NOT NULL, PRIMARY KEY (source, id))";
const SELECT_ROWS: &str =
    "SELECT source, id, customer_id, tier, total, to_char(updated_at, 'YYYY-MM-DD HH24:MI:SS.US') FROM orders";

/// The calls' timeouts are long, so that a loaded machine cannot make a valid record look bad.
const TOPOLOGY: &str = r#"
kafka: {properties: {session.timeout.ms: 4000, transaction.timeout.ms: 5000}}
schema_registry: {url: '${REGISTRY_URL}'}
streams:
  'T.pg.public.*': {format: avro, key_format: avro}
stages:
  store:
    from: {pattern: 'T.pg.public.*'}
    tombstones: drop
    processors:
      - debezium: {}
      - switch:
          - check: '@debezium_op == "d"'
            processors:
              - sql_raw:
                  driver: postgres
                  dsn: ${DATABASE_DSN}
                  timeout: 5m
                  query: DELETE FROM orders WHERE source = $1 AND id = $2
                  args_mapping: root = [@debezium_table, this.id]
                  exec_only: true
          - processors:
              - branch:
                  processors:
                    - label: lookup
                      http:
                        url: http://${SERVICE_ADDRESS}/customers/${! this.customer_id }
                        verb: GET
                        timeout: 5m
                        retry_period: 50ms
                        oauth2:
                          client_key: sink
                          client_secret: ${CLIENT_SECRET}
                          token_url: http://${SERVICE_ADDRESS}/token
                  result_map: root.tier = this.tier
              - label: upsert
                sql_insert:
                  driver: postgres
                  dsn: ${DATABASE_DSN}
                  timeout: 5m
                  table: orders
                  columns: [source, id, customer_id, tier, total, updated_at]
                  args_mapping: root = [@debezium_table, this.id, this.customer_id, this.tier, this.total, this.updated_at]
                  suffix: >-
                    ON CONFLICT (source, id) DO UPDATE SET (customer_id, tier, total, updated_at) =
                    (excluded.customer_id, excluded.tier, excluded.total, excluded.updated_at)
"#;

/// The rows from this id on are invalid.
const FIRST_INVALID_ID: u64 = 1000;

/// The source's tables, and the faults that their invalid rows must cause.
#[derive(Default)]
struct Workload {
    tables: Vec<SourceTable>,
    /// The id of each invalid row, with the kind of its fault.
    expected_faults: BTreeSet<(u64, String)>,
}

impl Workload {
    fn add_table(&mut self, job: &Job, name: &'static str) {
        self.tables.push(SourceTable::create(job, name, self.tables.len() as u64));
    }

    /// Changes every table, with two invalid rows in the middle of each one's changes.
    fn publish_changes(&mut self, job: &Job) {
        for table in &mut self.tables {
            table.apply_random_changes(50);
            for (customer_id, total_cents, kind) in [(1, -100, "database"), (UNKNOWN_CUSTOMER, 100, "http")] {
                let id = FIRST_INVALID_ID + self.expected_faults.len() as u64;
                table.apply_change(id, Some(Order { customer_id, total_cents }));
                self.expected_faults.insert((id, kind.to_owned()));
            }
            table.apply_random_changes(50);
            table.publish_changes(job);
        }
    }

    fn list_valid_rows(&self) -> BTreeSet<String> {
        let rows = self.tables.iter().flat_map(SourceTable::format_rows);
        rows.filter(|(id, _)| *id < FIRST_INVALID_ID).map(|(_, row)| row).collect()
    }
}

fn select_rows(database: &Postgres) -> BTreeSet<String> {
    database.run_sql(SELECT_ROWS).into_iter().collect()
}

#[test]
fn the_table_equals_its_source_after_new_topics_two_outages_and_a_killed_node() {
    let (mut database, mut service) = (Postgres::start(CREATE_TABLE), CustomerService::start());
    let mut job = Job::new(Log::Kafka, TOPOLOGY);
    job.environment = vec![
        ("REGISTRY_URL", Registry::get_shared().url.clone()),
        ("DATABASE_DSN", database.get_dsn()),
        ("SERVICE_ADDRESS", service.address.to_string()),
        ("CLIENT_SECRET", CLIENT_SECRET.to_owned()),
    ];
    let mut workload = Workload::default();
    let wait_for_table = |database: &Postgres, workload: &Workload| {
        wait_until("the table to equal its source", || select_rows(database) == workload.list_valid_rows());
    };
    workload.add_table(&job, "orders_eu");
    workload.publish_changes(&job);
    let node = job.start(&["--node-id", "first"]);
    wait_for_table(&database, &workload);

    // A topic appears, and the database crashes under load.
    workload.add_table(&job, "orders_us");
    workload.publish_changes(&job);
    database.crash();
    workload.publish_changes(&job);
    node.wait_for_outage("store", "upsert");
    database.restart();
    wait_for_table(&database, &workload);

    // Another topic appears, and the service stops under load. It has then forgotten its tokens.
    workload.add_table(&job, "orders_apac");
    workload.publish_changes(&job);
    service.stop();
    workload.publish_changes(&job);
    node.wait_for_outage("store", "lookup");
    service.restart();
    wait_for_table(&database, &workload);

    // One lookup holds back its partition's offset, so the node dies with written rows that it has not committed.
    workload.tables[0].apply_change(FIRST_INVALID_ID - 1, Some(Order { customer_id: SLOW_CUSTOMER, total_cents: 1 }));
    workload.publish_changes(&job);
    wait_until("all other rows", || workload.list_valid_rows().difference(&select_rows(&database)).count() == 1);
    let mut logs = node.log();
    node.kill();
    service.release_slow_customer();
    workload.publish_changes(&job);
    logs += &job.try_drain(&["--node-id", "second"]).expect(0).stderr;

    assert_eq!(select_rows(&database), workload.list_valid_rows());
    let faults = job.read("!store");
    let describe_fault =
        |record: &Record| (record.json()["after"]["id"].as_u64().unwrap(), record.fault().envelope.kind.to_string());
    assert_eq!(faults.iter().map(describe_fault).collect::<BTreeSet<_>>(), workload.expected_faults);
    assert_eq!(faults.len(), workload.expected_faults.len());
    let reports = logs + &texts(&faults).concat();
    assert!(!reports.contains(PASSWORD) && !reports.contains(CLIENT_SECRET));
}
