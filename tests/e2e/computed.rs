//! Routes that compute their stream, and the example of change data capture.

use crate::harness::*;

const BY_TABLE: &str = "
streams: {T.to.a: {partitions: 2}, T.to.small: {config: {max.message.bytes: '2000'}}, T.to.b: {topic: T.renamed}}
stages:
  last: {from: T.to.a, to: T.out}
  split:
    from: T.in
    tombstones: drop
    to: [{check: this.table == null, stream: T.rest}, {stream: 'T.${! this.table }', allow: 'T.to.*'}]
";

fn row(id: u64, table: &str) -> String {
    format!(r#"{{"id":{id},"table":"{table}"}}"#)
}

fn records_go_where_they_say_within_the_pattern(log: Log) {
    let job = Job::new(log, BY_TABLE);
    let large = format!(r#"{{"id":8,"table":"to.small","pad":"{}"}}"#, Random(1).letters(6000));
    let tables = ["to.a", "to.b", "to.small", "to.a", "to.private", "private", "to.private name"];
    job.send("in", (0..).zip(tables).map(|(id, table)| row(id, table)).chain([good(7), large]));
    let run = job.try_drain(&[]).expect(0);
    let summary = Summary::of(&run);
    assert_eq!(summary.counts("split"), [5, 0, 4]);
    assert_eq!(summary.stage("split")["outputs"][job.expand("T.to.*")], 4);
    // The reader of a covered topic is drained after the stage that may write it, wherever it stands in the file.
    assert_eq!(numbers(&job.read("out"), "id"), [0, 3]);
    assert_eq!(["renamed", "to.small", "rest"].map(|stream| numbers(&job.read(stream), "id")), [[1], [2], [7]]);

    let faults: Vec<_> = job.read("!split").iter().map(|fault| fault.json()["_error"].clone()).collect();
    let causes =
        [("refused", "has no topic"), ("no_route", "outside"), ("no_route", "not a valid"), ("too_large", "2000")];
    for (fault, (kind, what)) in faults.iter().zip(causes) {
        assert_has(&fault.to_string(), &[kind, what, &job.expand("T.to.*")]);
    }
    assert!(!format!("{faults:?}{run:?}").contains("private"));

    // A topic that someone else has made is written to from then on.
    job.send("to.private", [good(9)]);
    job.send("in", [row(10, "to.private")]);
    assert_eq!(job.drain().counts("split"), [1, 0, 0]);
    assert_eq!(numbers(&job.read("to.private"), "id"), [9, 10]);
}

fn generated_records_take_a_computed_route_once(log: Log) {
    let job = Job::new(
        log,
        "
streams: {T.to.0: {}, T.to.1: {config: {max.message.bytes: '2000'}}}
stages:
  make:
    from: {generate: {mapping: root.id = @kafka_offset, count: 4}}
    tombstones: drop
    to: [{stream: 'T.to.${! this.id % 2 }', allow: 'T.to.*'}]
",
    );
    job.drain();
    job.drain();
    assert_eq!(["to.0", "to.1"].map(|stream| numbers(&job.read(stream), "id")), [[0, 2], [1, 3]]);
}

fn the_cdc_example_copies_no_personal_data(log: Log) {
    let example = |file: &str| std::fs::read_to_string(root().join("topology").join(file)).unwrap();
    let (topology, events) = (example("cdc.yaml"), example("cdc.jsonl"));
    let mut job = Job::new(log, &topology.replace("name: cdc\n", "").replace("shop.", "T.shop.").replace("cdc.", "T."));
    job.environment.push(("MASK_KEY", "a key".into()));
    job.send("changes", events.lines());
    let run = job.try_drain(&["--log-level", "debug"]).expect(0);
    assert_eq!(Summary::of(&run).counts("unwrap"), [6, 1, 3]);

    let customers = job.read("shop.customers");
    let rows: Vec<_> = customers.iter().map(|it| (it.key.as_deref().unwrap(), it.value.is_some())).collect();
    assert_eq!(rows, [(&b"1"[..], true), (b"2", true), (b"1", true), (b"2", false)]);
    assert_eq!(customers[0].json()["email"], customers[2].json()["email"], "a masked value can still be joined on");
    let orders = job.read("shop.orders").into_iter().map(|order| String::from_utf8(order.value.unwrap()).unwrap());
    assert_eq!(
        orders.collect::<Vec<_>>(),
        [
            r#"{"id":10,"customer_id":1,"total":25.50,"ordered_on":"2027-01-02"}"#,
            r#"{"id":11,"customer_id":1,"total":-19.99,"ordered_on":"2027-01-03"}"#,
        ]
    );

    let (faults, errors) = (job.read("!unwrap"), job.read("errors"));
    assert_eq!((faults.len(), errors.len()), (3, 3));
    assert!(faults.iter().all(|fault| fault.json()["_error"]["payload"] == "reference"));
    let mut written = format!("{run:?}");
    for Record { key, value, headers, .. } in [customers, job.read("shop.orders"), faults, errors].concat() {
        let parts = [key, value].into_iter().chain(headers.into_iter().map(|(_, value)| value));
        written.extend(parts.flatten().map(|bytes| String::from_utf8(bytes).unwrap()));
    }
    for personal in ["Quill", "Marsh", "Okafor", "example.com", "555-01", "5550199", "Harbour"] {
        assert!(events.contains(personal) && !written.contains(personal), "{personal} is in:\n{written}");
    }
}

on_both_logs!(
    records_go_where_they_say_within_the_pattern,
    generated_records_take_a_computed_route_once,
    the_cdc_example_copies_no_personal_data,
);
