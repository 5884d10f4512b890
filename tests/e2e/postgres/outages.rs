//! Failures that are not a record's fault.

use super::*;
use crate::harness::postgres::PASSWORD;

fn count_backends(server: &Postgres, wait_event: &str) -> usize {
    server.run_sql(&format!("SELECT pid FROM pg_stat_activity WHERE wait_event = '{wait_event}'")).len()
}

/// Starts a session that holds the lock of the row `id` until its backend ends.
fn lock_row(server: &Postgres, id: u64) -> Process {
    let session = server.spawn_sql(&format!("BEGIN; INSERT INTO items VALUES ({id}, 1); SELECT pg_sleep(600);"));
    wait_until("the row to be locked", || count_backends(server, "PgSleep") == 1);
    session
}

#[test]
fn the_stage_waits_through_each_kind_of_outage_and_faults_nothing() {
    let mut server = Postgres::start("CREATE ROLE writer LOGIN PASSWORD 'previous'");
    let topology = server.expand(&format_topology(UPSERT_ITEM)).replace("app:", "writer:");
    let job = Job::new(Log::Embedded, &topology.replace("table:", "timeout: 5m, table:"));
    job.send("in", [format_item(0, 1)]);
    let node = job.start(&["--log-level", "debug"]);
    for (cause, repair) in [
        ("password authentication failed", format!("ALTER ROLE writer PASSWORD '{PASSWORD}'")),
        (r#"relation "items" does not exist"#, CREATE_ITEMS.to_owned()),
        ("SQLSTATE 42501 (insufficient privilege)", "GRANT ALL ON items TO writer".to_owned()),
    ] {
        node.wait_for_log(cause);
        node.await_state("store", "waiting");
        server.run_sql(&repair);
    }
    node.await_settled("store", 1);

    let _session = lock_row(&server, 1);
    job.send("in", (1..40).map(|id| format_item(id, 1)));
    wait_until("the insert to wait for the lock", || count_backends(&server, "transactionid") == 1);
    server.crash();
    node.wait_for_outage("store", "upsert");
    let reports = [job.get_status().to_string(), node.get("/metrics").1, node.get("/api/overview").1];
    server.restart();
    node.await_settled("store", 40);

    assert_eq!(server.run_sql("SELECT count(*) FROM items"), ["40"]);
    assert_eq!(job.read("!store"), []);
    let explanation = job.call(&["explain", job.file], "").expect(0).stdout;
    for text in reports.into_iter().chain([explanation, node.terminate().expect(0).stderr]) {
        assert!(!text.contains(PASSWORD), "{text}");
    }
}

#[test]
fn a_write_that_timed_out_never_commits() {
    // A table that records every committed write shows one that lands late.
    let server = Postgres::start(&format!("{CREATE_ITEMS} CREATE TABLE audit (n int);"));
    let job = create_job(
        &server,
        "sql_raw: {CONNECTION, timeout: 2s, exec_only: true, args_mapping: 'root = [this.id, this.n]', query: \
         'WITH added AS (INSERT INTO items VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET n = excluded.n RETURNING n) \
          INSERT INTO audit TABLE added'}",
    );
    let _session = lock_row(&server, 1);
    job.send("in", [format_item(1, 7)]);
    let node = job.start(&[]);
    node.wait_for_log("the statement timed out after 2s");
    node.kill();
    server.run_sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
    let list_backends = || server.run_sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'catchment'");
    wait_until("the node's backends to exit", || list_backends().is_empty());
    assert_eq!(server.run_sql("TABLE audit"), [""; 0]);
    assert_eq!(job.drain().counts("store"), [1, 0, 0]);
}

#[test]
fn a_row_that_a_policy_denies_is_faulted_alone() {
    let server = Postgres::start(&format!(
        "{CREATE_ITEMS} CREATE ROLE writer LOGIN PASSWORD '{PASSWORD}'; GRANT ALL ON items TO writer;
         ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY allowed ON items USING (id <> 5);"
    ));
    let job = Job::new(Log::Embedded, &server.expand(&format_topology(UPSERT_ITEM)).replace("app:", "writer:"));
    job.send("in", (0..20).map(|id| format_item(id, 1)));
    job.start(&[]).await_settled("store", 20);
    assert_eq!(numbers(&job.read("!store"), "id"), [5]);
    assert_eq!(server.run_sql("SELECT count(*) FROM items"), ["19"]);
}
