//! Listing, showing, exporting and discarding faults.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

/// Fails each record with a message that quotes it.
const REJECT: &str = "
stages:
  validate:
    from: T.in
    processors:
      - label: strict
        fail: {message: '${! this.why }', code: 17}
    to: T.out
";

fn run_faults_command(job: &Job, verb: &str, arguments: &[&str]) -> String {
    job.spawn(&format!("faults {verb}"), arguments, "").wait().expect(0).stdout
}

fn faults_are_grouped_by_the_shape_of_their_message(log: Log) {
    let job = Job::new(log, REJECT);
    job.send("in", (0..30).map(|id| json!({ "why": format!("customer {}", Random(id).letters(9)) }).to_string()));
    job.drain();
    let [group] = &job.faults("list", &[])[..] else { panic!("not one group") };
    assert_eq!((&group["stage"], &group["code"], &group["open"]), (&json!("validate"), &json!(17), &json!(30)));
    assert_eq!((&group["shape"], &group["label"]), (&json!("${! this.why }"), &json!("strict")));
    assert!(group["first_seen"].as_str() <= group["last_seen"].as_str());
    let listing = run_faults_command(&job, "list", &[]);
    assert_has(&listing, &[group["group"].as_str().unwrap(), "stages.validate.processors.0 (strict)"]);
    assert!(!listing.contains("customer"));
    if log == Log::Kafka {
        assert_has(&listing, &["in 29d"]);
    }

    let third = job.faults("show", &[])[3]["id"].as_str().unwrap().to_owned();
    let without_attempt = third.strip_suffix("/1").unwrap();
    let group = group["group"].as_str().unwrap();
    for (filter, open) in [
        (["--group", group], 30),
        (["--group", "0123456789"], 0),
        (["--code", "-2"], 0),
        (["--id", &third], 1),
        (["--id", without_attempt], 1),
        (["--since", "1h"], 30),
        (["--until", "1h"], 0),
        (["--until", "2999-01-01T00:00:00Z"], 30),
    ] {
        assert_eq!(job.states(&filter), [open, 0, 0], "{filter:?}");
    }
}

fn a_discarded_fault_is_never_replayed_and_says_who_closed_it(log: Log) {
    let mut job = Job::new(log, DOUBLE);
    job.environment.push(("USER", "ada".to_owned()));
    job.send("in", [bad(0), good(1), bad(2)]);
    job.drain();
    let id = job.faults("show", &[])[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(job.faults("discard", &["--id", &id])[0]["discarded"], 1);
    assert_eq!(job.faults("discard", &["--id", &id])[0]["discarded"], 0);
    assert_eq!(job.faults("replay", &["--all"])[0]["replayed"], 1);
    assert_eq!(job.states(&[]), [0, 1, 1]);
    assert_has(&run_faults_command(&job, "show", &["--id", &id]), &["discarded by ada@"]);
    assert_eq!(job.faults("show", &["--state", "replayed"])[0]["value"], bad(2));
    assert_eq!(run_faults_command(&job, "show", &[]), "No open fault matches.\n");
}

on_both_logs!(
    faults_are_grouped_by_the_shape_of_their_message,
    a_discarded_fault_is_never_replayed_and_says_who_closed_it
);

#[test]
fn a_fault_is_shown_with_its_exact_bytes_beside_the_failing_line() {
    let steps = "processors:\n      - mutation: |\n          root.seen = true\n          root.twice = this.n * 2";
    let job = Job::new(Log::Kafka, &DOUBLE.replace("processors: [{mutation: root.twice = this.n * 2}]", steps));
    let digits = r#"{"a":228930314431312345,"b":9007199254740993,"c":-9223372036854775808,"d":18446744073709551615,"e":123456789012345.678901234567890}"#;
    let keyed = Record::of(digits).with_key([0, 0, 0, 0, 0, 0, 0, 0xFF]);
    let keyed = keyed.with_header("t", Some(b"1")).with_header("x", Some(&[0xC3, 0x28])).with_header("t", None);
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &[Record::of([0xC3, 0x28]).with_key("plain"), keyed]);
    job.drain();

    let key = "hex:00000000000000ff";
    let shown = run_faults_command(&job, "show", &["--key", key]);
    assert_has(
        &shown,
        &[digits, key, "t=1\nheader  x=hex:c328\nheader  t\n", "job.yaml:9:", "root.twice = this.n * 2"],
    );
    assert!(!shown.contains("plain") && !shown.contains("root.seen"), "{shown}");
    assert_has(&run_faults_command(&job, "show", &["--csv"]), &[&digits.replace('"', "\"\"")]);
    let exported = job.faults("show", &[]);
    assert_eq!((&exported[0]["key"], &exported[0]["value"]), (&json!("plain"), &json!("base64:wyg=")));
    assert_eq!((&exported[1]["key"], &exported[1]["value"]), (&json!(key), &json!(digits)));
    assert_eq!(job.faults("show", &["--key", "base64:AAAAAAAAAP8="]), exported[1..]);
}

#[test]
fn a_records_text_stays_text_on_a_terminal_and_in_a_spreadsheet() {
    let job = Job::new(Log::Kafka, REJECT);
    let (escapes, formula) = ("\u{1b}[2J\u{9b}31m\u{7}\r\u{7f}\u{202e}", "=HYPERLINK(\"x\",\"y\")");
    let record = |why: &str, key: &str| {
        Record::of(json!({ "why": why }).to_string()).with_key(key).with_header(key, Some(why.as_bytes()))
    };
    job.kafka().create("in", 1, &[]);
    let raw = Record::of(escapes);
    job.kafka().produce(
        "in",
        &[record(escapes, escapes), record(formula, "@SUM(A1)"), record("-2+3", "9007199254740993"), raw],
    );
    job.drain();

    for arguments in [&[][..], &["--json"], &["--csv"]] {
        let output = run_faults_command(&job, "show", arguments).replace("\r\n", "\n");
        assert!(
            !output.contains(|it: char| it != '\n' && escapes.contains(it) && !it.is_ascii_graphic()),
            "{output:?}"
        );
    }
    assert_eq!(job.faults("show", &[])[0]["what"], escapes);
    let cells =
        [r#","'=HYPERLINK(""x"",""y"")","#, r#","'@SUM(A1)","#, r#","'-2+3","#, r#","'9007199254740993","#, ",17,"];
    assert_has(&run_faults_command(&job, "show", &["--csv"]), &cells);
    assert_has(&run_faults_command(&job, "list", &["--csv"]), &["group,stage,code,open,", r#","validate",17,4,0,0,"#]);
}

#[test]
fn invalid_records_on_a_fault_topic_are_counted_and_never_replayed() {
    let job = Job::new(Log::Kafka, &format!("{DOUBLE}{COLLECT}"));
    job.send("in", [bad(0)]);
    job.drain();
    let [fault] = job.read_exactly("!double");
    let cut = &fault.text()[..fault.text().len() - 9];
    let invalid = [Record::of("junk"), Record::default(), Record::of(r#"{"_error":1}"#), Record::of(cut)];
    job.kafka().produce("double.faults", &invalid);
    assert_eq!(job.drain().counts("errors"), [0, 0, 4]);

    assert_has(&job.spawn("faults list", &[], "").wait().expect(0).stderr, &["4 records without a valid envelope"]);
    assert_eq!([job.states(&["--stage", "double"]), job.states(&["--stage", "errors"])], [[1, 0, 0], [4, 0, 0]]);
    assert_eq!(job.faults("replay", &["--stage", "double"])[0]["replayed"], 1);
    assert_eq!(job.drain().counts("errors"), [1, 0, 0]);
}

#[test]
fn the_number_of_groups_is_bounded() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.send("in", [bad(0)]);
    job.drain();
    let [fault] = job.read_exactly("!double");
    let with_code = |code| Record::of(fault.text().replace(r#""code":-2"#, &format!(r#""code":{code}"#)));
    job.kafka().produce("double.faults", &(0..1100).map(with_code).collect::<Vec<_>>());
    let groups = job.faults("list", &[]);
    assert_eq!((groups.len(), &groups[0]["group"], &groups[0]["open"]), (1001, &json!("other"), &json!(101)));
    assert_eq!(job.states(&["--code", "1099"]), [1, 0, 0]);
    job.spawn("faults discard", &["--group", "other"], "").wait().expect(2);
}

/// The rows of the control topic that hold faults' states.
fn list_status_rows(job: &Job) -> Vec<Value> {
    let rows = job.kafka().read("control").into_iter().map(|row| (row.key.clone().unwrap(), row));
    let latest: std::collections::BTreeMap<_, _> = rows.filter(|(key, _)| key.starts_with(b"triage/")).collect();
    latest.values().filter(|row| row.value.is_some()).map(Record::json).collect()
}

#[test]
fn state_goes_when_its_faults_expire_or_their_topic_is_recreated() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 1, &[]);
    let fail = |count| {
        job.send("in", (0..count).map(bad));
        job.drain();
    };
    fail(3);
    job.faults("discard", &["--all"]);
    job.kafka().delete("double.faults");
    job.kafka().create("double.faults", 1, &[]);
    fail(5);
    assert_eq!(job.states(&[]), [5, 0, 0]);
    assert_eq!(job.faults("discard", &["--all"])[0]["discarded"], 5);
    let before = list_status_rows(&job);
    assert_eq!(before.len(), 1);

    job.kafka().delete_before("double.faults", 2);
    assert_eq!(job.states(&[]), [0, 0, 3]);
    job.kafka().delete_before("double.faults", job.kafka().ends("double.faults")[0]);
    fail(1);
    assert_eq!(job.faults("discard", &["--all"])[0]["discarded"], 1);
    assert!(list_status_rows(&job).len() == 1 && list_status_rows(&job) != before);
}

#[test]
fn an_invalid_argument_changes_nothing() {
    let job = Job::new(Log::Embedded, DOUBLE);
    job.send("in", [bad(0)]);
    job.drain();
    job.write("broken.blobl", "root = (");
    for (verb, arguments, expected) in [
        ("replay", &[][..], "--all"),
        ("discard", &["--yes"], "--all"),
        ("discard", &["--stage", "duble"], "did you mean \"double\""),
        ("replay", &["--key", "hex:0"], "two hexadecimal digits"),
        ("replay", &["--since", "yesterday"], "10m"),
        ("replay", &["--all", "--mapping", "broken.blobl"], "broken.blobl:1"),
    ] {
        assert_has(&job.spawn(&format!("faults {verb}"), arguments, "").wait().expect(2).stderr, &[expected]);
    }
    assert_eq!(job.states(&[]), [1, 0, 0]);
}

#[test]
fn on_a_terminal_it_asks_first() {
    let job = Job::new(Log::Embedded, DOUBLE);
    job.send("in", [bad(0), bad(1), bad(2)]);
    job.drain();
    let on_terminal = |call: &str, answer: &str| {
        let mut script = Command::new("script");
        let call = format!("'{}' faults {call} job.yaml --all", job.binary.display());
        Process::spawn(
            script.args(["-qec", &call, "/dev/null"]).current_dir(&job.directory).env("SHELL", "/bin/sh"),
            answer,
        )
        .wait()
    };
    assert_has(&on_terminal("discard", "\n").expect(1).stdout, &["Discard 3 faults? [y/N]"]);
    assert_has(&on_terminal("replay --limit 1", "y\n").expect(0).stdout, &["Replay 1 fault? [y/N]"]);
    assert_eq!(job.states(&[]), [2, 1, 0]);
    assert!(!on_terminal("discard --yes", "").expect(0).stdout.contains("[y/N]"));
    assert_eq!(job.states(&[]), [0, 1, 2]);
}
