//! `test`, `trace` and `schema`, which need no log.

use serde_json::Value;

use crate::harness::*;

const STAGE: &str = "stages:\n  double: {from: in, to: out, processors: [{mutation: root.n = this.n * 2}]}\n";

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_status_of_test_tells_a_failure_from_a_mistake() {
    let test = |condition: &str| {
        let case =
            format!("{{name: doubles, input_batch: [{{json_content: {{n: 2}}}}], output_batches: [[{condition}]]}}");
        Job::new(Log::Embedded, &format!("{STAGE}tests: [{case}]")).call(&["test", "job.yaml", "--json"], "")
    };
    assert_eq!(lines(&test("json_equals: {n: 4}").expect(0).stdout)[0]["passed"], true);
    let failed = lines(&test("json_equals: {n: 5}").expect(1).stdout);
    assert_has(failed[0]["failures"][0].as_str().unwrap(), &["- root.n: 5", "+ root.n: 4"]);
    assert_eq!(test("json_equal: 4").expect(2).stdout, "");
}

#[test]
fn a_directory_runs_every_file_that_has_tests() {
    let job = Job::new(Log::Embedded, STAGE);
    assert_has(&job.call(&["test", "."], "").expect(2).stderr, &["no file under . has tests"]);

    let format_tests = |name: &str, expected: u64| {
        format!(
            "tests: [{{name: {name}, input_batch: [{{json_content: {{n: 2}}}}], \
             output_batches: [[{{json_equals: {{n: {expected}}}}}]]}}]"
        )
    };
    for directory in ["sql/nested", ".hidden"] {
        std::fs::create_dir_all(job.directory.path().join(directory)).unwrap();
    }
    job.write("inline.yaml", format!("name: inline\n{STAGE}{}", format_tests("inline", 4)));
    job.write("sql/nested/job.sql", "INSERT INTO doubled SELECT n * 2 AS n FROM numbers;");
    job.write("sql/nested/job_benthos_test.yml", format_tests("beside", 4));
    job.write(".hidden/job.yaml", format!("name: hidden\n{STAGE}{}", format_tests("hidden", 5)));
    job.write("promtool.yml", "tests: [{interval: 1m}]");
    job.write("template.yaml", "{{ not YAML");
    let verdicts = lines(&job.call(&["test", "./...", "--json"], "").expect(0).stdout);
    assert_eq!(verdicts.iter().map(|verdict| &verdict["name"]).collect::<Vec<_>>(), ["inline", "beside"]);

    job.write("job_benthos_test.yaml", format_tests("failing", 5));
    let report = job.call(&["test", "."], "").expect(1).stdout;
    assert_has(&report, &["./job.yaml\nFAILED failing", "3 tests in 3 files, 1 failed."]);

    job.write("broken.yaml", "stages: [\ntests:\n");
    let ended = job.call(&["test", "."], "").expect(2);
    assert_has(&ended.stdout, &["./broken.yaml: not run", "3 tests in 3 files", "1 more file could not be run."]);
    assert_has(&ended.stderr, &["broken.yaml:"]);
}

#[test]
fn a_trace_goes_on_past_a_fault_unless_told_to_break() {
    let job = Job::new(Log::Embedded, STAGE);
    let outcomes = |flags: &[&str]| {
        let input = "\u{feff}{\"n\":1}\r\n\r\n{}\r\n{\"n\":3}";
        let ended = job.call(&[&["trace", "job.yaml", "double", "--json"], flags].concat(), input).expect(1);
        lines(&ended.stdout).iter().map(|it| format!("{} {}", it["line"], it["outcome"])).collect::<Vec<_>>()
    };
    assert_eq!(outcomes(&[]), [r#"1 "written""#, r#"3 "faulted""#, r#"4 "written""#]);
    assert_eq!(outcomes(&["--break-on-error"]), [r#"1 "written""#, r#"3 "stopped""#]);
    job.call(&["trace", "job.yaml", "doubel"], "").expect(2);
}

#[test]
fn a_stateful_sql_stage_is_tested_and_traced() {
    let job = Job::in_sql(
        Log::Embedded,
        "CREATE STREAM bids (bidder long, price long, at timestamp, WATERMARK FOR at AS at - INTERVAL '5' SECOND);
         CREATE TABLE people WITH (file = 'people.csv') (id long PRIMARY KEY, name string);
         @info(name = 'totals') INSERT INTO sums SELECT p.name, SUM(b.price) AS total
         FROM TUMBLE(TABLE bids, DESCRIPTOR(at), INTERVAL '1' MINUTE) b JOIN people p ON p.id = b.bidder
         GROUP BY p.name, window_start, window_end;",
    );
    job.write("people.csv", "id,name\n1,Ada\n");
    let [first, second] = [2, 3].map(|price| format!(r#"{{"bidder":1,"price":{price},"at":"2026-01-01T00:00:00Z"}}"#));
    let run_test = |expected_total: u64| {
        let tests = format!(
            "tests:
              - name: sums
                tables: {{people: [{{json_content: {{id: 1, name: Bob}}}}]}}
                input_batch: [{{json_content: {first}}}, {{json_content: {second}}}]
                output_batches: [[{{json_equals: {{name: Bob, total: {expected_total}}}}}]]"
        );
        job.write("job_benthos_test.yaml", tests);
        job.call(&["test", job.file], "")
    };
    run_test(5).expect(0);
    assert_has(&run_test(6).expect(1).stdout, &["- root.total: 6", "+ root.total: 5"]);

    let trace = job.call(&["trace", job.file, "totals"], format!("{first}\n{second}\n")).expect(0).stdout;
    assert_has(&trace, &["lookup", "aggregate", "\"Ada\"", "root.total: 5", "written to sums"]);
}

#[test]
fn schema_prints_the_published_file() {
    let printed = Job::new(Log::Embedded, STAGE).call(&["schema"], "").expect(0).stdout;
    assert!(printed == std::fs::read_to_string(root().join("topology/topology.schema.json")).unwrap());
}
