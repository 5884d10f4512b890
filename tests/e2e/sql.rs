//! The example topologies in SQL.

use serde_json::json;

use crate::harness::*;

fn example(name: &str) -> String {
    std::fs::read_to_string(root().join("topology").join(name)).unwrap()
}

/// The example with the job's name before each of these streams, since the tests share a cluster.
fn job(log: Log, name: &str, streams: &[&str]) -> Job {
    Job::in_sql(log, &streams.iter().fold(example(name), |sql, stream| sql.replace(stream, &format!("T.{stream}"))))
}

fn fault_stream(log: Log, action: &str) -> Job {
    let job = job(log, "fault_stream.sql", &["InputStream", "ProcessingStream", "OutputStream", "ErrorStream"]);
    let sql = std::fs::read_to_string(job.directory.path().join(job.file)).unwrap();
    let lines = sql.lines().filter(|line| action == "stream" || !line.contains('!'));
    job.write(job.file, lines.collect::<Vec<_>>().join("\n").replace("'stream'", &format!("'{action}'")));
    job.send("InputStream", example("fault_stream.jsonl").lines());
    job
}

fn a_function_that_throws_sends_its_record_to_the_fault_stream(log: Log) {
    let job = fault_stream(log, "stream");
    job.send("ProcessingStream", [r#"{"data":5}"#]);
    job.drain();

    let mut results = texts(&job.read("OutputStream")).into_iter().map(str::to_owned).collect::<Vec<_>>();
    results.sort();
    assert_eq!(results, [r#"{"result":"HELLO"}"#, r#"{"result":"WORLD"}"#]);
    let mut errors = job.read_exactly::<2>("ErrorStream").map(|record| record.json());
    errors.sort_by_key(|row| row["data"].is_number());
    let [thrown, misfit] = errors.map(|row| json!([row["data"], row["_error"]["kind"], row["_error"]["what"]]));
    assert_eq!(thrown, json!(["", "script", "ProcessData: empty"]));
    assert_eq!(
        misfit,
        json!([5, "schema", job.expand("`data` of T.ProcessingStream must be string, but is a number")])
    );
}

fn the_action_log_logs_the_failure_and_drops_the_record(log: Log) {
    let job = fault_stream(log, "log");
    let run = job.try_drain(&[]).expect(0);
    assert_has(&run.stderr, &["dropped a failed record: the function ProcessData failed"]);
    assert_eq!(Summary::of(&run).counts(&job.expand("T.ProcessingStream_to_T.OutputStream")), [2, 1, 0]);
}

fn flights_in_sql_gives_what_flights_in_yaml_does(log: Log) {
    let streams = ["flights.raw", "flights.enriched", "flights.errors"];
    let yaml =
        Job::new(log, &example("flights.yaml").replace("name: flights\n", "").replace(" flights.", " T.flights."));
    let [from_yaml, from_sql] = [yaml, job(log, "flights.sql", &streams)].map(|job| {
        job.send("flights.raw", example("flights.jsonl").lines());
        assert_eq!(job.drain().counts("enrich"), [2_920, 0, 87]);
        let without_cause = |row: &Record| {
            let mut row = row.json();
            assert!(row["errMsg"].take().is_string() && row["errCode"].take().is_i64(), "{row}");
            row.to_string()
        };
        let mut rows: Vec<_> = job.read("flights.errors").iter().map(without_cause).collect();
        rows.extend(job.read("flights.enriched").iter().map(|flight| flight.text().to_owned()));
        rows.sort();
        rows
    });
    assert_eq!(from_sql.len(), 3_007);
    assert_eq!(from_sql, from_yaml);
}

fn a_replay_corrects_the_window_of_a_query(log: Log) {
    let format_topology = |price: &str| {
        format!(
            "CREATE STREAM T.bids WITH (time = 'at', max_delay = '0s', partitions = 1);
             CREATE TABLE T.people (id long PRIMARY KEY, name string);
             INSERT INTO T.totals SELECT p.name, SUM(b.price) AS total
             FROM (SELECT buyer, window_start, {price} AS price FROM TUMBLE(TABLE T.bids, DESCRIPTOR(at), INTERVAL '1' SECOND)) b
             JOIN T.people p ON p.id = b.buyer GROUP BY p.name, window_start HAVING SUM(b.price) < 10;"
        )
    };
    let job = Job::in_sql(log, &format_topology("price + 0"));
    job.send("people", [r#"{"id":1,"name":"Ada"}"#, r#"{"id":2,"name":"Bo"}"#]);
    let bids = [(1, "3", 0), (2, "4", 0), (1, r#""5""#, 0), (2, r#""9""#, 0), (1, "0", 5000)];
    job.send("bids", bids.map(|(buyer, price, at)| format!(r#"{{"buyer":{buyer},"price":{price},"at":{at}}}"#)));
    job.drain();
    let list_rows = || {
        let rows = job.read("totals").into_iter().map(|row| row.value.map(|value| String::from_utf8(value).unwrap()));
        let mut rows: Vec<_> = rows.map(Option::unwrap_or_default).collect();
        rows.sort();
        rows
    };
    let (ada, bo) = (r#"{"name":"Ada","total":3}"#, r#"{"name":"Bo","total":4}"#);
    assert_eq!(list_rows(), [ada, bo]);

    job.write(job.file, format!("SET name = '{}';\n{}", job.name, job.expand(&format_topology("CAST(price AS long)"))));
    job.faults("replay", &["--all", "--yes"]);
    job.drain();
    // The total of Bo no longer passes HAVING, so its row is deleted.
    assert_eq!(list_rows(), ["", ada, r#"{"name":"Ada","total":8}"#, bo]);
}

on_both_logs!(
    a_replay_corrects_the_window_of_a_query,
    a_function_that_throws_sends_its_record_to_the_fault_stream,
    the_action_log_logs_the_failure_and_drops_the_record,
    flights_in_sql_gives_what_flights_in_yaml_does,
);
