//! The API of `catchment console --topic`.

use super::*;

fn get_json(console: &Process, path: &str) -> Option<Value> {
    let (status, body) = console.get(path);
    (status == 200).then(|| serde_json::from_str(&body).unwrap())
}

#[test]
fn the_console_lists_dead_letters_and_writes_nothing_until_it_replays() {
    let job = create_job(1);
    fail_records(&job, &[0, 1].map(|id| Record::of(good(id))));
    let arguments = ["console", "--topic", "T.dlq", "--brokers", &bootstrap(), "--listen", "127.0.0.1:0"];
    let console = Process::spawn(&mut job.command(&arguments), "");
    let wait_for_open_count = |count: u64| {
        let has_count = |overview: &Value| overview["stages"][0]["faults"]["open"] == count;
        wait_for("the open dead letters to be counted", || get_json(&console, "/api/overview").filter(has_count))
    };
    let overview = wait_for_open_count(2);
    assert_eq!((&overview["error"], &overview["dead_letters"]["topic"]), (&Value::Null, &job.expand("T.dlq").into()));
    assert_has(overview["dead_letters"]["replay_notice"].as_str().unwrap(), &["read_committed"]);
    assert_eq!(console.post_json(&job.expand("/api/stages/T.dlq/pause"), "{}").0, 400);
    assert_eq!(job.kafka().partitions("dlq.triage"), 0);

    let (status, body) = console.post_json("/api/job", &job.expand(r#"{"action":"replay","stage":"T.dlq"}"#));
    assert_eq!(status, 200, "{body}");
    wait_for_open_count(0);
    assert_eq!(numbers(&job.kafka().read("in"), "id"), [0, 0, 1, 1]);
    console.terminate().expect(0);
}
