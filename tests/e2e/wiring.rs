//! Several inputs, routes, and fault streams as inputs.

use serde_json::json;

use crate::harness::*;

fn routes_take_the_first_match_and_fault_the_rest(log: Log) {
    let topology = "
stages:
  sort:
    from: [T.a, T.b]
    tombstones: drop
    processors: [{mutation: 'root = if this.id == 4 { deleted() }'}]
    to:
      - {check: this.n > 100, stream: T.large}
      - {check: this.n > 10, stream: T.medium}
";
    let job = Job::new(log, topology);
    job.send("a", [good(200), good(20), good(4)]);
    job.send("b", [good(300), good(2)]);
    let summary = job.drain();

    assert_eq!(summary.counts("sort"), [3, 1, 1]);
    assert_eq!(summary.stage("sort")["outputs"], json!({job.expand("T.large"): 2, job.expand("T.medium"): 1}));
    assert_eq!([numbers(&job.read("large"), "id"), numbers(&job.read("medium"), "id")], [vec![200, 300], vec![20]]);
    let [record] = job.read_exactly("!sort");
    let envelope = record.fault().envelope;
    assert_eq!([envelope.kind, envelope.source.topic], ["no_route", &job.expand("T.b")]);
}

fn a_streams_faults_are_those_of_its_records_in_every_stage(log: Log) {
    let topology = "
stages:
  both: {from: [T.a, T.b], processors: [{mutation: root.twice = this.n * 2}], to: T.out}
  one: {from: T.a, processors: [{mutation: root.twice = this.n * 2}], to: T.out}
collectors:
  errors: {from: '!T.a', to: T.errors, message: , code: }
";
    let job = Job::new(log, topology);
    job.send("a", [bad(1)]);
    job.send("b", [bad(2)]);
    job.drain();
    let mut rows = job.read_exactly::<2>("errors").map(|row| row.text().to_owned());
    rows.sort();
    assert_eq!(rows, [r#"{"id":1,"n":"x","stage":"both"}"#, r#"{"id":1,"n":"x","stage":"one"}"#]);
    assert_eq!(job.spawn("read", &["!T.b"], "").wait().expect(0).stdout.lines().count(), 1);
}

fn a_stage_that_reads_faults_may_mend_them_or_fail_again(log: Log) {
    let mend =
        "  mend: {from: '!double', processors: [{mapping: root.id = this.id + this._error.attempt}], to: T.mended}";
    let job = Job::new(log, &format!("{DOUBLE}{mend}"));
    job.send("in", [&bad(1), "broken"]);
    job.drain();
    assert_eq!(texts(&job.read("mended")), [r#"{"id":2}"#]);
    let ([_, first], [second]) = (job.read_exactly("!double"), job.read_exactly("!mend"));
    assert_eq!(Some(second.original()), first.value);
}

fn a_row_that_does_not_fit_goes_to_the_collectors_own_faults(log: Log) {
    let collectors = "
collectors:
  errors:
    from: '!double'
    to: T.errors
    columns: {offset: source.offset}
    schema: {id: int, offset: long, note: 'string?'}
";
    let job = Job::new(log, &format!("{DOUBLE}{collectors}"));
    job.send("in", [&bad(1), r#"{"id":"one"}"#]);
    job.drain();
    assert_eq!(texts(&job.read("errors")), [r#"{"id":1,"offset":0,"note":null}"#]);
    assert_eq!(job.read_exactly::<1>("!errors")[0].fault().envelope.kind, "schema");
}

#[test]
fn junk_on_a_fault_topic_is_faulted_once() {
    let job = Job::new(Log::Kafka, &format!("streams: {{T.in: {{}}}}{DOUBLE}{COLLECT}"));
    job.kafka().create("double.faults", 1, &[]);
    job.kafka().produce("double.faults", &[Record::of("junk")]);
    job.drain();
    job.drain();
    assert_eq!(job.read_exactly::<1>("!errors")[0].original(), b"junk");
}

on_both_logs!(
    routes_take_the_first_match_and_fault_the_rest,
    a_streams_faults_are_those_of_its_records_in_every_stage,
    a_stage_that_reads_faults_may_mend_them_or_fail_again,
    a_row_that_does_not_fit_goes_to_the_collectors_own_faults,
);
