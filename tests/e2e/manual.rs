//! The examples in the README and the manual do what they say.

use std::process::Command;

use crate::harness::*;

/// Runs shell commands in the job's directory, with the binary on their path, and gives what they printed.
fn run_script(job: &Job, script: &str) -> String {
    let script = script.replace("--drain", "--drain --listen 127.0.0.1:0");
    let path = format!("{}:/usr/bin:/bin", job.binary.parent().unwrap().display());
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).current_dir(&job.directory).env_clear().env("PATH", path);
    Process::spawn(&mut shell, "").wait().expect(0).stdout
}

fn create_job_with_examples() -> Job {
    let job = Job::new(Log::Embedded, "");
    let copied = Command::new("cp").arg("-R").arg(root().join("topology")).arg(job.directory.path()).status();
    assert!(copied.unwrap().success());
    job
}

/// Runs a page's calls of the binary in order, beside a copy of `topology/`, and gives what they printed.
///
/// Those that need the reader's own cluster or never end are left out, and so are the commands that build and test.
fn follow(page: &str) -> String {
    let job = create_job_with_examples();
    let script = blocks(page, "sh").concat().replace("\\\n", " ").replace("cargo run --release --", "catchment");
    let ends = |line: &str| !line.contains("catchment run") || line.contains("--drain");
    let calls = script.lines().filter(|line| line.contains("catchment ") && !line.starts_with("cargo "));
    let mut printed = String::new();
    for call in calls.filter(|line| ends(line) && !line.contains("--brokers")) {
        printed += &run_script(&job, call);
    }
    printed
}

#[test]
fn the_readme_runs_the_main_job() {
    assert_has(
        &follow("README.md"),
        &["2,920", "87", "2  written to orders.priced", "43  written to delays.by_airline"],
    );
}

#[test]
fn the_schemas_page_prices_orders_exactly() {
    assert_has(&follow("docs/schemas.md"), &[r#""total":59.97}"#, r#""unit_price":0.10,"quantity":3,"total":0.30}"#]);
}

#[test]
fn the_personal_data_page_discards_the_faults_that_it_found() {
    assert_has(&follow("docs/personal-data.md"), &["Discarded 1 fault."]);
}

#[test]
fn the_examples_page_runs_the_main_job() {
    assert_eq!(follow("topology/README.md").matches(r#""errStage":"enrich""#).count(), 87);
}

#[test]
fn the_testing_page_tests_and_traces_the_main_job() {
    assert_has(&follow("docs/testing.md"), &["2 tests, 0 failed.", "+ root.route: ", "written to flights.enriched"]);
}

fn the_collector_on_the_faults_page_gives_its_row(log: Log) {
    let stages = "stages:\n  parser: {from: T.in, processors: [{fail: {message: invalid, code: 17}}], to: T.out}\n";
    let collectors = blocks("docs/faults.md", "yaml")[0].replace("to: errors", "to: T.errors");
    let job = Job::new(log, &format!("{stages}{collectors}"));
    job.send("in", [r#"{"A":10,"B":20}"#]);
    job.drain();
    assert_eq!(texts(&job.read("errors")), [r#"{"A":10,"B":20,"errMsg":"invalid","errCode":17,"errStage":"parser"}"#]);
}

on_both_logs!(the_collector_on_the_faults_page_gives_its_row);

#[test]
fn the_commands_page_sends_runs_and_reads() {
    let output = follow("docs/commands.md");
    assert_eq!(output.matches(r#""topic":"flights.enrich.faults""#).count(), 87);
    assert_has(&output, &["message OrdersPriced {", "confluent.type.Decimal total = 5;"]);
}

#[test]
fn the_commands_page_shows_what_its_queries_print() {
    let job = create_job_with_examples();
    run_script(&job, "catchment run topology/flights.yaml --input flights.raw=topology/flights.jsonl --drain");
    let example = blocks("docs/commands.md", "console").into_iter().find(|it| it.starts_with("$ catchment query"));
    for call in example.unwrap().split("$ ").skip(1) {
        let (command, expected) = call.split_once('\n').unwrap();
        assert_eq!(run_script(&job, command), expected);
    }
}

#[test]
fn the_operating_page_runs_a_starter_and_resets_its_offsets() {
    let output = follow("docs/operating.md");
    assert_has(&output, &["Wrote flights.yaml", "2,920  written to flights.enriched"]);
    assert_has(&output, &["Paused enrich.", "a lag of 3007", "paused", "Resumed enrich."]);
}

#[test]
fn the_monitoring_page_lists_every_metric() {
    let job = Job::new(Log::Embedded, DOUBLE);
    job.send("in", [bad(0)]);
    let node = job.start(&[]);
    node.await_settled("double", 1);
    let (page, metrics) = (std::fs::read_to_string(root().join("docs/monitoring.md")).unwrap(), node.get("/metrics").1);
    let names: Vec<_> =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE catchment_")?.split(' ').next()).collect();
    assert!(names.len() >= 10, "{metrics}");
    names.iter().for_each(|name| assert_has(&page, &[&format!("`catchment_{name}`")]));
}

#[test]
fn init_overwrites_nothing_and_completions_know_the_commands() {
    let job = Job::new(Log::Embedded, "");
    job.write("flights.jsonl", "mine");
    assert_has(&job.call(&["init"], "").expect(1).stderr, &["flights.jsonl exists, so nothing was written"]);
    assert!(!job.directory.path().join("flights.yaml").exists());
    assert_has(&job.call(&["completions", "bash"], "").expect(0).stdout, &["resume", "--drain"]);
}

#[test]
fn the_triage_page_replays_and_discards() {
    assert_has(&follow("docs/triage.md"), &["87 would fail", "Replayed 10 faults.", "Discarded 77 faults."]);
}

/// Runs each `sh` block of a page, checks the block that follows against what it printed, and gives the last output.
fn follow_tutorial(page: &str) -> String {
    let (job, page) = (create_job_with_examples(), std::fs::read_to_string(root().join(page)).unwrap());
    let mut printed = String::new();
    for (language, block) in page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()) {
        match language {
            "sh" => printed = run_script(&job, block),
            "yaml" => {}
            // An ellipsis stands for what differs from run to run.
            _ => assert_has(&printed, &block.split(['\n', '…']).map(str::trim).collect::<Vec<_>>()),
        }
    }
    printed
}

#[test]
fn the_tutorials_print_what_they_show() {
    assert_has(&follow_tutorial("docs/tutorial.md"), &[r#""total":25"#]);
    assert_eq!(follow_tutorial("docs/windows.md").lines().count(), 2);
}

#[test]
fn the_backfills_page_repairs_a_bad_deploy() {
    assert_eq!(follow_tutorial("docs/backfills.md").matches(r#""total":12"#).count(), 1);
}

#[test]
fn the_security_page_lists_topics_and_acls() {
    assert_has(&follow("docs/security.md"), &["flights.enrich.faults: faults; partitions: 4", "flights. (prefixed)"]);
}
