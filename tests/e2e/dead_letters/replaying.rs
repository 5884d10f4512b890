//! Where dead letters are replayed, and that each is sent once.

use super::*;

fn create_originals(count: u64, key_count: u64) -> Vec<Record> {
    (0..count).map(|id| Record::of(good(id)).with_key((id % key_count).to_string())).collect()
}

fn rename_connector(letter: &Record, name: &str) -> Record {
    let mut letter = letter.clone();
    let header = letter.headers.iter_mut().find(|(name, _)| name == "__connect.errors.connector.name").unwrap();
    header.1 = Some(name.into());
    letter
}

#[test]
fn a_replay_that_is_killed_and_repeated_sends_each_once() {
    let (job, count) = (create_job(1), 6000);
    // Each key has many dead letters, so those that were replayed must not supersede the rest.
    fail_records(&job, &create_originals(count, 7));
    for _ in 0..2 {
        let start = job.kafka().ends("in")[0];
        let replay = spawn_faults(&job, "replay", &["--all", "--rate", "20"]);
        // A transaction has 5 records and a marker, so at least one has committed.
        wait_until("the replay to be under way", || job.kafka().ends("in")[0] > start + 12);
        replay.kill();
    }
    let replayed_count = run_faults(&job, "replay", &["--all"])[0]["replayed"].as_u64().unwrap();
    assert!((1..count).contains(&replayed_count), "{replayed_count}");
    assert_eq!(run_faults(&job, "replay", &["--all"])[0]["replayed"], 0);

    let records = job.kafka().read("in");
    let replayed_ids: Vec<_> = records[count as usize..].iter().map(|it| it.json()["id"].as_u64().unwrap()).collect();
    assert_eq!(replayed_ids, Vec::from_iter(0..count));
    assert_eq!(count_states(&job), [0, count, 0]);
    assert_eq!(job.kafka().setting("dlq.triage", "cleanup.policy"), "compact");
}

#[test]
fn a_replay_gives_its_notice_first_and_stops_at_superseded_dead_letters() {
    let job = create_job(1);
    fail_records(&job, &create_originals(3, 3));
    job.kafka().produce("in", &[Record::of(good(9)).with_key("1")]);
    let stderr = spawn_faults(&job, "replay", &["--all"]).wait().expect(1).stderr;
    let (notice, error) = stderr.split_once("error: ").unwrap();
    assert_has(notice, &["Every consumer", "read_committed", &job.expand("The destination is \"T.in\"")]);
    assert_has(error, &["for 1 of the 3 faults", "--superseded skip"]);

    let report = run_faults(&job, "replay", &["--dry-run", "--superseded", "skip"]).remove(0);
    assert_eq!([&report["would_replay"], &report["untested"], &report["superseded"]], [2, 2, 1]);
    assert_eq!((job.kafka().ends("in"), job.kafka().partitions("dlq.triage")), (vec![4], 0));

    assert_eq!(run_faults(&job, "replay", &["--all", "--superseded", "skip"])[0]["replayed"], 2);
    assert_eq!(run_faults(&job, "discard", &["--key", "1"])[0]["discarded"], 1);
    assert_eq!((numbers(&job.kafka().read("in")[4..], "id"), count_states(&job)), (vec![0, 2], [0, 2, 1]));
}

#[test]
fn a_repeated_dead_letter_is_closed_without_being_sent() {
    let job = create_job(1);
    let letters = fail_records(&job, &create_originals(2, 2));
    job.kafka().produce("dlq", &[letters[0].clone(), letters[1].clone(), rename_connector(&letters[1], "other")]);
    assert_eq!(run_faults(&job, "replay", &["--all", "--limit", "1"])[0]["replayed"], 1);
    let report = run_faults(&job, "replay", &["--all"]).remove(0);
    assert_eq!([&report["replayed"], &report["duplicates"]], [1, 3]);
    assert_eq!((numbers(&job.kafka().read("in")[2..], "id"), count_states(&job)), (vec![0, 1], [0, 5, 0]));
}

#[test]
fn each_destination_gets_a_record_once_if_several_consumers_failed_on_it() {
    let job = create_job(1);
    job.kafka().create("other", 1, &[]);
    let letter = fail_records(&job, &create_originals(1, 1)).remove(0);
    job.kafka().produce("dlq", &["b", "c", "d"].map(|name| rename_connector(&letter, name)));
    for (connector, destination, expected) in [
        ("sink", &["--to", "T.other"][..], [1, 0]),
        ("b", &[], [1, 0]),
        ("c", &["--to", "T.other"], [0, 1]),
        ("d", &["--to", "T.in"], [0, 1]),
    ] {
        let condition = format!("this._error.stage == {connector:?}");
        let report = run_faults(&job, "replay", &[&["--where", &condition], destination].concat()).remove(0);
        assert_eq!([&report["replayed"], &report["duplicates"]], expected, "{connector}");
    }
    assert_eq!(["in", "other"].map(|topic| job.kafka().read(topic).len()), [2, 1]);
}

#[test]
fn dead_letters_with_no_usable_topic_need_a_destination() {
    let job = create_job(1);
    job.kafka().produce("dlq", &[Record::of(good(0))]);
    assert_has(&spawn_faults(&job, "replay", &["--all"]).wait().expect(1).stderr, &["add --to TOPIC"]);

    let name_topic = |(id, topic): (u64, &str)| {
        Record::of(good(id)).with_header("dead-letter-topic", Some(job.expand(topic).as_bytes()))
    };
    job.kafka().produce("dlq", &[(1, "T.in"), (2, "T.missing"), (3, "T.dlq"), (4, "T.dlq.triage")].map(name_topic));
    let report = spawn_faults(&job, "replay", &["--all", "--json"]).wait().expect(1).lines().remove(0);
    assert_eq!([&report["replayed"], &report["refused"]], [1, 4]);

    for (destination, status, message) in [("T.missing", 1, "has no topic"), ("T.dlq", 2, "cannot replay to")] {
        assert_has(
            &spawn_faults(&job, "replay", &["--all", "--to", destination]).wait().expect(status).stderr,
            &[message],
        );
    }
    job.kafka().create("other", 3, &[]);
    assert_eq!(run_faults(&job, "replay", &["--all", "--to", "T.other"])[0]["replayed"], 4);
    assert_eq!(["in", "other"].map(|topic| numbers(&job.kafka().read(topic), "id")), [vec![1], vec![0, 2, 3, 4]]);
    assert_eq!(job.kafka().partitions("missing"), 0);
}

#[test]
fn a_record_that_retention_would_delete_gets_the_time_of_its_replay() {
    let (job, now_ms) = (create_job(1), catchment_record::now_ms());
    job.kafka().create("other", 1, &[("retention.ms", "7200000")]);
    let [old, recent] = [now_ms - 7_000_000, now_ms - 1000];
    fail_records(&job, &[old, recent].map(|timestamp| Record { timestamp, ..Record::of("{}") }));
    run_faults(&job, "replay", &["--all", "--to", "T.other"]);
    let timestamps: Vec<_> = job.kafka().read("other").iter().map(|record| record.timestamp).collect();
    assert!(timestamps[0] >= now_ms && timestamps[1] == recent, "{timestamps:?}");
}

#[test]
fn the_state_topic_can_be_named_and_must_keep_its_rows() {
    let job = create_job(1);
    fail_records(&job, &create_originals(1, 1));
    let stderr = spawn_faults(&job, "discard", &["--all", "--state-topic", "T.in"]).wait().expect(1).stderr;
    assert_has(&stderr, &["would forget its state"]);
    assert_eq!(run_faults(&job, "discard", &["--all", "--state-topic", "T.states"])[0]["discarded"], 1);
    assert_eq!(run_faults(&job, "list", &["--state-topic", "T.states"])[0]["discarded"], 1);
    assert_eq!((job.kafka().partitions("dlq.triage"), job.kafka().ends("in")), (0, vec![1]));
}
