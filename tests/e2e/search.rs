//! `--contains` and `--where` select faults by their contents, across causes.

use serde_json::json;

use crate::harness::*;

/// Faults every record, under one of two causes.
const TOPOLOGY: &str = "
streams: {T.in: {partitions: 1}}
stages:
  validate:
    from: T.in
    fault_payload: PAYLOAD
    processors:
      - switch:
          - {check: this.id % 2 == 0, processors: [{fail: {message: 'no stock', code: 1}}]}
          - processors: [{fail: {message: 'card ${! this.id * 111 } declined', code: 2}}]
    to: T.out
";

const VALUES: [&str; 5] = [
    r#"{"id":0,"name":"Jos\u00e9","total":50}"#,
    r#"{"id":1,"name":"JOSÉ","total":150}"#,
    r#"{"id":2,"name":"Ada","total":250}"#,
    r#"{"id":3,"name":"Grace"}"#,
    "plain text from Ada",
];

fn create_job(log: Log, payload: &str) -> Job {
    let job = Job::new(log, &TOPOLOGY.replace("PAYLOAD", payload));
    job.send("in", VALUES);
    job.drain();
    job
}

/// The source offsets of the open faults that match. `list` must count as many.
#[track_caller]
fn find_offsets(job: &Job, filter: &[&str]) -> Vec<u64> {
    let offsets: Vec<_> = job.faults("show", filter).iter().map(|fault| fault["offset"].as_u64().unwrap()).collect();
    assert_eq!(job.states(filter)[0], offsets.len() as u64, "{filter:?}");
    offsets
}

#[test]
fn a_search_sees_the_original_and_the_message_but_not_the_envelope() {
    for payload in ["inline", "reference"] {
        let job = create_job(Log::Embedded, payload);
        let offsets = find_offsets(&job, &[]);
        let id = job.faults("show", &[])[2]["id"].as_str().unwrap().to_owned();
        let cases: [(&[&str], &[usize]); 12] = [
            (&["--contains", "josé"], &[0, 1]),
            (&["--contains", "ada"], &[2, 4]),
            (&["--contains", "grace", "--contains", "card 111"], &[1, 3]),
            (&["--contains", "validate"], &[]),
            (&["--contains", VALUES[2], "--contains", "150}"], &[1, 2]),
            (&["--contains", id.strip_suffix("/1").unwrap()], &[2]),
            (&["--contains", "ada", "--code", "1"], &[2]),
            (&["--where", "this.total > 100"], &[1, 2]),
            (&["--where", "this.total > 100", "--contains", "josé"], &[1]),
            (&["--where", r#"this._error.code == 2 || this._error.kind == "decode""#], &[1, 3, 4]),
            (&["--where", r#"content().has_prefix("plain")"#], &[4]),
            (&["--where", r#"content().has_prefix("plain") && @last_error == null"#], &[4]),
        ];
        for (filter, indexes) in cases {
            let expected: Vec<_> = indexes.iter().map(|index| offsets[*index]).collect();
            assert_eq!(find_offsets(&job, filter), expected, "{payload}: {filter:?}");
        }
    }
}

#[test]
fn a_search_sees_keys_and_headers() {
    let job = Job::new(Log::Kafka, &TOPOLOGY.replace("PAYLOAD", "inline"));
    let create_record = |key: &str| Record::of(r#"{"id":0}"#).with_key(key);
    let records = [create_record("c-16"), create_record("c-17"), create_record("c-18").with_header("t", Some(b"eu-x"))];
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &records);
    job.drain();
    let list_keys =
        |filter: &[&str]| -> Vec<_> { job.faults("show", filter).iter().map(|it| it["key"].clone()).collect() };
    assert_eq!(list_keys(&["--contains", "C-17"]), [json!("c-17")]);
    assert_eq!(list_keys(&["--contains", "eu-x"]), [json!("c-18")]);
    assert_eq!(list_keys(&["--where", r#"@kafka_key == "c-17" || @t == "eu-x""#]), [json!("c-17"), json!("c-18")]);
}

fn replay_and_discard_act_only_on_the_matches(log: Log) {
    let job = create_job(log, "inline");
    assert_eq!(job.faults("discard", &["--contains", "nobody"])[0]["discarded"], 0);
    assert_eq!(job.faults("discard", &["--contains", "ada"])[0]["discarded"], 2);
    assert_eq!(job.faults("replay", &["--where", "this.id == 1"])[0]["replayed"], 1);
    assert_eq!(job.states(&[]), [2, 1, 2]);
    assert_eq!(job.states(&["--contains", "josé"]), [1, 1, 0]);

    // The replayed record fails again, and counts once.
    job.drain();
    assert_eq!(job.states(&["--contains", "josé"]), [2, 0, 0]);
}

on_both_logs!(replay_and_discard_act_only_on_the_matches);

#[test]
fn a_search_that_cannot_work_is_reported() {
    let job = create_job(Log::Embedded, "inline");
    let run_list = |filter: &[&str], status| job.spawn("faults list", filter, "").wait().expect(status).stderr;
    assert_has(&run_list(&["--where", "this.total > 100"], 0), &["left out 2 faults that it could not test"]);
    assert_has(&run_list(&["--where", "this.total >"], 2), &["condition:1:"]);
    assert_has(&run_list(&["--where", " "], 2), &["the condition is empty"]);
    assert_has(&run_list(&["--contains", ""], 2), &["would match every fault"]);
}
