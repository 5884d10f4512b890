//! Batches, transactions, and the examples of the manual.

use super::*;

#[test]
fn a_rejected_batch_faults_only_its_invalid_records_and_inserts_the_others_once() {
    // With no primary key, a row that was inserted twice would show.
    let server = Postgres::start(&CREATE_ITEMS.replace("PRIMARY KEY", ""));
    let job = create_job(
        &server,
        "sql_insert: {CONNECTION, table: items, columns: [id, n], \
         args_mapping: 'root = if this.id == 250 { [this.id] } else { [this.id, this.n] }'}",
    );
    let get_value = |id| match id {
        7 => "-1",
        8 => "null",
        120 => r#""private-value""#,
        _ => "1",
    };
    job.send("in", (0..300).map(|id| format_item(id, get_value(id))));
    let node = job.start(&["--log-level", "debug"]);
    node.await_settled("store", 300);

    assert_eq!(server.run_sql("SELECT count(*), count(DISTINCT id) FROM items"), ["296|296"]);
    let faults = job.read("!store");
    assert_eq!(numbers(&faults, "id"), [7, 8, 120, 250]);
    assert!(faults.iter().all(|record| record.fault().envelope.kind == "database"));
    let messages = list_fault_messages(&job);
    assert_has(&messages[0], &[r#"SQLSTATE 23514 (check violation), constraint "positive""#]);
    assert_has(&messages[1], &[r#"SQLSTATE 23502 (not-null violation), column "n""#]);
    assert_has(&messages[2], &["SQLSTATE 22P02", "argument 2", "private-value"]);
    assert_has(&messages[3], &["gave an array of length 1, but the statement needs 2"]);
    let transaction_count: u64 = server.run_sql("SELECT count(DISTINCT xmin::text) FROM items")[0].parse().unwrap();
    assert!(transaction_count < 150, "{transaction_count} transactions");
    assert!(node.metric("catchment_calls_total", &[("result", "rejected"), ("status", "23514")]) >= Some(1.0));
    assert!(!node.terminate().expect(0).stderr.contains("private-value"));
}

#[test]
fn the_last_row_of_a_repeated_primary_key_wins_when_records_have_no_kafka_key() {
    let server = Postgres::start(CREATE_ITEMS);
    let job = create_job(&server, &UPSERT_ITEM.replace("table:", "batching: {count: 64}, table:"));
    // The invalid record has the last batch bisected.
    job.send("in", (1..=500).map(|n| format_item(n % 3, if n == 490 { 0 } else { n })));
    assert_eq!(job.drain().counts("store"), [499, 0, 1]);
    assert_eq!(server.run_sql("SELECT * FROM items ORDER BY id"), ["0|498", "1|499", "2|500"]);
}

#[test]
fn the_rows_of_one_input_and_the_statements_of_one_step_are_atomic() {
    let server = Postgres::start(&format!("{CREATE_ITEMS} CREATE TABLE audit (id int);"));
    let job =
        create_job(&server, &format!("mapping: root = this.rows, unarchive: {{format: json_array}}, {UPSERT_ITEM}"));
    job.send("in", [r#"{"rows":[{"id":1,"n":1},{"id":2,"n":0}]}"#, r#"{"rows":[{"id":3,"n":1},{"id":4,"n":1}]}"#]);
    assert_eq!(job.drain().counts("store"), [1, 0, 1]);
    assert_eq!(server.run_sql("SELECT id FROM items ORDER BY id"), ["3", "4"]);

    let job = create_job(
        &server,
        "sql_raw: {CONNECTION, queries: [
          {query: 'INSERT INTO audit VALUES ($1)', args_mapping: 'root = [this.id]'},
          {query: 'UPDATE items SET n = $2 WHERE id = $1 RETURNING n', args_mapping: 'root = [this.id, this.n]'}]}",
    );
    job.send("in", [format_item(3, 0), format_item(4, 9)]);
    assert_eq!(job.drain().counts("store"), [1, 0, 1]);
    assert_eq!(texts(&job.read("out")), [r#"[{"n":9}]"#]);
    assert_eq!(server.run_sql("SELECT id FROM audit"), ["4"]);
}

#[test]
fn the_examples_of_the_manual_upsert_delete_and_look_up() {
    let server = Postgres::start(
        "CREATE TABLE orders (id bigint PRIMARY KEY, status text, total numeric(10, 2));
         CREATE TABLE customers (id text, name text, credit numeric);
         INSERT INTO customers VALUES ('c1', 'Ann', 10.50);",
    );
    let examples = blocks("docs/postgresql.md", "yaml");
    let localize =
        |example: &str| example.replace("postgres://shop:${DB_PASSWORD}@db.example.com/shop", &server.get_dsn());

    let job =
        Job::new(Log::Kafka, &localize(&examples[0]).replace("name: shop\n", "").replace("from: orders", "from: T.in"));
    let create_order =
        |id: &str, status: &str| Record::of(format!(r#"{{"status":"{status}","total":19.90}}"#)).with_key(id);
    let create_delete = |id: &str| Record::default().with_key(id);
    let records = [
        create_order("1", "new"),
        create_order("2", "new"),
        create_order("3", "new"),
        create_delete("2"),
        create_delete("3"),
        create_order("1", "paid"),
        create_order("3", "'); DROP TABLE orders; --"),
    ];
    job.kafka().create("in", 1, &[]);
    // The second pass is what a crash before the commit of the offsets would repeat.
    for _ in 0..2 {
        job.kafka().produce("in", &records);
        assert_eq!(job.drain().counts("store")[2], 0);
        let expected = ["1|paid|19.90", "3|'); DROP TABLE orders; --|19.90"];
        assert_eq!(server.run_sql("SELECT * FROM orders ORDER BY id"), expected);
    }

    let steps = localize(&examples[1]).replace('\n', "\n    ");
    let job = Job::new(
        Log::Embedded,
        &format!("stages:\n  store:\n    from: T.in\n    to: T.out\n    processors:\n    {steps}"),
    );
    job.send("in", [r#"{"customer_id":"c1"}"#, r#"{"customer_id":"' OR true --"}"#]);
    job.drain();
    let expected = [
        r#"{"customer_id":"c1","customer":{"name":"Ann","credit":10.50}}"#,
        r#"{"customer_id":"' OR true --","customer":null}"#,
    ];
    assert_eq!(texts(&job.read("out")), expected);
}

#[test]
fn init_scripts_run_first_and_a_widened_column_takes_effect_without_a_restart() {
    let server = Postgres::start("");
    let keys = "init_files: [schema.sql], init_statement: 'INSERT INTO items VALUES (0, 1)', table:";
    let job = create_job(&server, &UPSERT_ITEM.replace("table:", keys));
    job.write("schema.sql", format!("\u{feff}{CREATE_ITEMS}\r\n"));
    job.send("in", [format_item(1, 1)]);
    let node = job.start(&[]);
    node.await_settled("store", 1);
    server.run_sql("ALTER TABLE items ALTER n TYPE bigint");
    job.send("in", [format_item(2, 5_000_000_000_u64)]);
    node.await_settled("store", 2);
    assert_eq!(server.run_sql("SELECT * FROM items ORDER BY id"), ["0|1", "1|1", "2|5000000000"]);
}

#[test]
fn a_result_past_its_limit_faults_the_record() {
    let server = Postgres::start("");
    let job = create_job(
        &server,
        "sql_select: {CONNECTION, table: 'generate_series(1, 100000) n', columns: [n], suffix: 'LIMIT ?', \
         args_mapping: 'root = [this]', max_result_bytes: 1000, conn_max_open: 1}",
    );
    job.send("in", ["100000", "2", "0"]);
    assert_eq!(job.drain().counts("store"), [2, 0, 1]);
    assert_eq!(texts(&job.read("out")), [r#"[{"n":1},{"n":2}]"#, "[]"]);
    assert_eq!(job.read("!store")[0].fault().envelope.kind, "limit");
}

#[test]
fn a_dry_run_and_a_mocked_test_write_nothing_and_a_replay_does() {
    let server = Postgres::start(CREATE_ITEMS);
    let tests = "    fault_payload: reference\ntests:\n  - {name: mocked, mocks: {upsert: {noop: {}}}, \
        input_batch: [json_content: {id: 5, n: 5}], output_batches: [[json_equals: {id: 5, n: 5}]]}\n";
    let job = Job::new(Log::Embedded, &server.expand(&(format_topology(UPSERT_ITEM) + tests)));
    job.send("in", [format_item(1, r#""private-value""#)]);
    job.drain();
    assert!(!job.read("!store")[0].text().contains("private-value"));
    server.run_sql("ALTER TABLE items DROP CONSTRAINT positive, ALTER n TYPE text");

    job.call(&["test", job.file], "").expect(0);
    assert_has(&job.spawn("faults replay", &["--dry-run"], "").wait().stdout, &["1 could not be tested"]);
    assert_eq!(server.run_sql("SELECT count(*) FROM items"), ["0"]);
    job.faults("replay", &["--all"]);
    job.drain();
    assert_eq!(server.run_sql("SELECT * FROM items"), ["1|private-value"]);
}
