//! `catchment explain`.

use serde_json::json;

use crate::harness::*;

/// The output with `T` in place of the job's name. The log does not exist.
fn explain(job: &Job) -> String {
    job.call(&["explain", job.file], "").expect(0).stdout.replace(&job.name, "T")
}

#[test]
fn the_commands_page_shows_the_plan_of_the_delays_example() {
    let example = blocks("docs/commands.md", "console").into_iter().find(|it| it.starts_with("$ catchment explain"));
    let job = Job::new(Log::Embedded, "");
    let mut command = job.command(&["explain", "topology/delays.yaml"]);
    let output = Process::spawn(command.current_dir(root()), "").wait().expect(0).stdout;
    assert_eq!(format!("$ catchment explain topology/delays.yaml\n{output}"), example.unwrap());
}

#[test]
fn each_kind_of_state_is_listed_with_its_bound() {
    let job = Job::new(
        Log::Embedded,
        "
kafka: {brokers: '${BROKERS_THAT_ARE_NOT_SET}'}
streams:
  orders: {topic: shop.orders, time: this.at, max_delay: 90s}
  rates: {time: this.since}
tables:
  prices: {from: rates, history: 2d, max_bytes: 67108864}
cache_resources:
  - {label: names, memory: {default_ttl: 1h}}
stages:
  pay:
    from: orders
    processors:
      - lookup: {table: prices, key: this.currency, into: rate, as_of: true}
        timeout: 1s
      - join: {with: payments, within: {before: 0s, after: 10m}, into: payment, type: left}
      - aggregate: {window: {hopping: 1h, every: 5m}, values: {n: count}, corrections: 0s}
    to: paid
  visit:
    from: clicks
    order: strict
    processors:
      - try:
          - dedupe: {within: 36500d}
      - label: visits
        with_state: {ttl: forever, processors: [{mutation: meta state = 1}]}
      - cache: {resource: names, operator: set, key: '${! @kafka_key }', value: x}
    to: visits
  total:
    from: clicks
    processors: [{aggregate: {by: {user: this.user}, values: {n: count}, ttl: 30d}}]
    to: totals
collectors:
  errors: {from: '!total', to: errors}
",
    );
    let output = explain(&job);
    assert_has(
        &output,
        &[
            "table prices
  input   rates, event time this.since, max_delay 10s
  faults  T.prices.table.faults
",
            "stage pay
  input   orders (topic shop.orders), event time this.at, max_delay 1m30s
  input   payments, event time the record's timestamp, max_delay 10s
  table   prices from topic rates, in memory, bounded by max_bytes 64.0 MiB, and history 2d
  step 1  lookup: prices by this.currency into rate, as of the event time
  step 2  join: left, with payments
            repartition through T.pay.join.repartition
            state in T.pay.join.changelog, bounded by within 0s before and 10m after
  step 3  aggregate: values n; hopping window 1h every 5m
            repartition through T.pay.aggregate.repartition
            state in T.pay.aggregate.changelog, bounded by the hopping window 1h every 5m, and corrections 0s
  output  paid
  faults  T.pay.faults
",
            "  step 1  try
            state in T.visit.dedupe.changelog, unbounded: nothing expires (within 100 years or more)
  step 2  with_state (visits): by the record key
            state in T.visit.visits.changelog, unbounded: nothing expires (ttl forever)
  step 3  cache: set in names by ${! @kafka_key }
            state in T.visit.names.changelog, bounded by ttl 1h
  state   T.visit.order.strict.changelog, bounded by the number of open faults, under order: strict
",
            "stage total
  input   clicks
  step 1  aggregate: by user; values n; no window
            repartition through T.total.aggregate.repartition
            state in T.total.aggregate.changelog, bounded by ttl 30d
",
            "collector errors
  input   !total (topic T.total.faults)
  output  errors
",
        ],
    );
    assert!(!job.directory.path().join(".catchment").exists());

    let [plan] = &job.call(&["explain", job.file, "--json"], "").expect(0).lines()[..] else { panic!("one line") };
    let stage = plan["stages"].as_array().unwrap().iter().find(|stage| stage["name"] == "visit").unwrap();
    let expected = json!([{
        "repartition_topic": null,
        "changelog_topic": job.expand("T.visit.visits.changelog"),
        "is_bounded": false,
        "retention": "ttl forever",
    }]);
    assert_eq!(stage["steps"][1]["state"], expected);
}

#[test]
fn variables_stay_unsubstituted() {
    let mut job = Job::new(
        Log::Embedded,
        r#"
kafka: {brokers: 'localhost:9092', properties: {sasl.password: '${PASSWORD}'}}
streams:
  clicks: {time: 'this.get("${FIELD}")'}
stages:
  unique:
    from: clicks
    tombstones: drop
    processors:
      - mutation: root.token = "${PASSWORD}"
      - dedupe: {key: '${SALT} ${! this.id }', within: 1h}
    to: 'out-${API_TOKEN}'
"#,
    );
    job.environment = ["PASSWORD", "FIELD", "SALT", "API_TOKEN"].map(|name| (name, format!("secret-{name}"))).into();
    let (text, json) = (explain(&job), job.call(&["explain", job.file, "--json"], "").expect(0).stdout);
    assert_has(&text, &[r#"event time this.get("${FIELD}")"#, "dedupe: by ${SALT} ${! this.id }", "out-${API_TOKEN}"]);
    assert!(!text.contains("secret") && !json.contains("secret"), "{text}{json}");
}

#[test]
fn a_sql_topology_is_explained() {
    let job = Job::in_sql(
        Log::Embedded,
        "INSERT INTO totals SELECT country, COUNT(*) AS n FROM orders WHERE total > 10 GROUP BY country;",
    );
    let expected_parts = [
        "stage orders_to_totals\n  input   orders\n  step 1  sql: ",
        "total > 10",
        "repartition through T.orders_to_totals.aggregate.repartition\n",
        "state in T.orders_to_totals.aggregate.changelog, unbounded: nothing expires (ttl forever)\n",
        "  output  totals\n",
    ];
    assert_has(&explain(&job), &expected_parts);
}

#[test]
fn the_event_time_that_a_query_chooses_is_shown() {
    let query = "INSERT INTO b SELECT COUNT(*) FROM a GROUP BY TUMBLE(seen, INTERVAL '1' HOUR);";
    assert_has(&explain(&Job::in_sql(Log::Embedded, query)), &[r#"event time "seen", max_delay 10s"#]);
}
