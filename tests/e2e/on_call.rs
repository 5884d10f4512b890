//! Commands that run no step work without the application's variables, secret files and services.

use crate::harness::*;

on_both_logs!(an_incident_is_handled_without_the_application_s_secrets);

const TOPOLOGY: &str = "
streams:
  T.in: {partitions: '${PARTITION_COUNT}'}
stages:
  call:
    from: T.in
    processors:
      - dedupe: {key: '${! this.id }', within: 1h, same_partition: true}
      - http: {url: '${API_URL}', headers: {X-Key: '${API_KEY}', X-Token: '${file:token.txt}'}}
    to: T.out
";

#[track_caller]
fn run_command(job: &Job, verb: &str, arguments: &[&str]) -> String {
    job.spawn(verb, arguments, "").wait().expect(0).stdout
}

#[track_caller]
fn assert_requires(job: &Job, verb: &str, arguments: &[&str], variable: &str) {
    let error = job.spawn(verb, arguments, "").wait().expect(2).stderr;
    assert_has(&error, &[&format!("the environment variable {variable} is not set")]);
}

fn an_incident_is_handled_without_the_application_s_secrets(log: Log) {
    let service = Service::echo(|body| if body.contains('x') { 400 } else { 200 });
    let mut job = Job::new(log, TOPOLOGY);
    job.write("token.txt", "a-secret-token");
    job.environment = vec![("PARTITION_COUNT", "1".into())];
    job.send("in", [good(0), bad(1), bad(2)]);
    job.environment.extend([("API_URL", service.url), ("API_KEY", "a-secret-key".into())]);
    let expected_listings = ["topics", "graph"].map(|verb| run_command(&job, verb, &[]));
    let node = job.start(&[]);
    node.await_settled("call", 3);
    job.wait_for_heartbeat();

    std::fs::remove_file(job.directory.path().join("token.txt")).unwrap();
    job.environment.truncate(1);
    assert_eq!(["topics", "graph"].map(|verb| run_command(&job, verb, &[])), expected_listings);
    job.environment.clear();
    assert_requires(&job, "topics", &[], "PARTITION_COUNT");
    assert_requires(&job, "check", &[], "API_URL");
    assert_requires(&job, "faults replay", &["--dry-run"], "API_URL");

    let status = job.get_status();
    assert_eq!(status["warnings"].as_array().unwrap().len(), 0, "the revision must be the node's: {status}");
    assert_eq!(run_command(&job, "read", &["T.out"]).trim(), good(0));
    assert_has(&run_command(&job, "explain", &[]), &["http"]);
    assert_has(&run_command(&job, "state", &["call"]), &["dedupe"]);
    assert_has(&run_command(&job, "faults show", &[]), &["400 Bad Request"]);
    assert_eq!(job.faults("replay", &["--all", "--limit", "1", "--wait"])[0]["failed"], 1);
    assert_eq!(job.faults("discard", &["--all"])[0]["discarded"], 2);
    assert_eq!(job.states(&[])[0], 0);
    assert_has(&run_command(&job, "pause", &["call"]), &["Paused call."]);
    assert_has(&run_command(&job, "seek", &["call", "--to", "latest"]), &["a lag of 0"]);
    assert_has(&run_command(&job, "resume", &["call"]), &["Resumed call."]);
}

#[test]
fn a_registry_s_credentials_are_needed_only_to_decode() {
    let job = Job::in_sql(
        Log::Embedded,
        "CREATE STREAM orders WITH (format = 'avro') (id long);
         INSERT INTO orders SELECT CAST(id AS long) AS id FROM lines;",
    );
    job.spawn("send", &["lines"], "{\"id\":1}\n{\"id\":\"x\"}\n").wait().expect(0);
    job.drain();
    let settings = "SET schema_registry.url = 'http://127.0.0.1:1'; SET schema_registry.bearer_token = '${TOKEN}';";
    job.write(
        job.file,
        format!("{settings}\n{}", std::fs::read_to_string(job.directory.path().join(job.file)).unwrap()),
    );

    assert_eq!(job.get_status()["stages"][0]["lag"], 0);
    assert_eq!(job.states(&[]), [1, 0, 0]);
    assert_eq!(run_command(&job, "read", &["orders", "--raw"]).lines().count(), 1);
    let error = job.spawn("read", &["orders"], "").wait().expect(1).stderr;
    assert_has(&error, &["the environment variable TOKEN is not set", "--raw"]);
}

#[test]
fn a_missing_input_is_never_created_with_a_placeholder() {
    let mut job =
        Job::new(Log::Embedded, &format!("streams: {{T.in: {{partitions: '${{COUNT}}'}}, T.other: {{}}}}{DOUBLE}"));
    job.environment = vec![("COUNT", "2".into())];
    job.send("other", [good(0)]);
    job.environment.clear();
    assert_requires(&job, "pause", &["double"], "COUNT");
}

#[test]
fn each_open_cause_has_an_age_until_its_faults_are_closed() {
    let job = Job::new(Log::Embedded, DOUBLE);
    job.send("in", [bad(0), "not JSON".to_owned()]);
    let node = job.start(&[]);
    node.await_settled("double", 2);
    let groups: Vec<_> = job.faults("list", &[]).iter().map(|it| it["group"].as_str().unwrap().to_owned()).collect();
    let has_series = |group: &String| node.metric("catchment_fault_cause_age_seconds", &[("group", group)]).is_some();
    wait_until("a series for both causes", || groups.iter().map(has_series).eq([true, true]));
    job.faults("discard", &["--group", &groups[0]]);
    wait_until("a series for only the open cause", || groups.iter().map(has_series).eq([false, true]));
}
