//! Which failures are one cause, and the failing line that `faults show` prints for each.

use expect_test::{Expect, expect};
use serde_json::json;

use crate::harness::*;

/// Creates a job whose one stage has `steps`.
fn create_job(steps: &str) -> Job {
    Job::new(Log::Embedded, &format!("stages:\n  s:\n    from: T.in\n    to: T.out\n    processors:{steps}"))
}

/// Sends two records with different personal data for each `n` below `case_count`, and checks each cause's count,
/// shape and failing line.
fn check_causes(job: &Job, case_count: u32, expected: Expect) {
    let names = ["PERSON ada", "PERSON grace hopper"];
    job.send("in", (0..case_count).flat_map(|n| names.map(|name| json!({ "n": n, "name": name }).to_string())));
    let run = job.try_drain(&[]).expect(0);
    assert!(!(run.stdout + &run.stderr).contains("PERSON"));
    let format_cause = |cause: &serde_json::Value| {
        let shown = job.spawn("faults show", &["--group", cause["group"].as_str().unwrap()], "").wait().expect(0);
        let mut excerpt = shown.stdout.split_once("--> ").unwrap().1.lines();
        let location = excerpt.next().unwrap().rsplit_once(':').unwrap().0.rsplit('/').next().unwrap();
        let line = excerpt.nth(1).unwrap().split_once('|').unwrap().1.trim();
        format!("{} of {}\n    {location}: {line}\n", cause["open"], cause["shape"].as_str().unwrap())
    };
    let mut causes: Vec<String> = job.faults("list", &[]).iter().map(format_cause).collect();
    causes.sort();
    assert!(!causes.concat().contains("PERSON"));
    expected.assert_eq(&causes.concat());
}

#[test]
fn each_javascript_error_is_one_cause_with_its_line() {
    let job = create_job(" [javascript: {file: check.js}]");
    job.write(
        "check.js",
        r#"class Invalid extends Error {}
const order = benthos.v0_msg_as_structured();
if (order.n === 0) throw new Error("no items");
if (order.n === 1) throw new Error("unknown customer " + order.name);
if (order.n === 2) throw new Invalid(`customer ${order.name} is blocked`);
if (order.n === 3) throw new RangeError(order.name);
if (order.n === 4) order.address.city;
if (order.n === 5) order.tags[order.name];
if (order.n === 6) JSON.parse(order.name);
if (order.n === 7) throw "rejected: " + order.name;
if (order.n === 8) throw Object.assign(new Error(order.name), { name: order.name });
if (order.n === 9) JSON.parse(`["${order.name}" 1]`);
"#,
    );
    check_causes(
        &job,
        10,
        expect![[r#"
        2 of Error: no items (line 3)
            check.js:3: if (order.n === 0) throw new Error("no items");
        2 of Error: unknown customer … (line 4)
            check.js:4: if (order.n === 1) throw new Error("unknown customer " + order.name);
        2 of Error: … (line 11)
            check.js:11: if (order.n === 8) throw Object.assign(new Error(order.name), { name: order.name });
        2 of Invalid: customer … is blocked (line 5)
            check.js:5: if (order.n === 2) throw new Invalid(`customer ${order.name} is blocked`);
        2 of RangeError: … (line 6)
            check.js:6: if (order.n === 3) throw new RangeError(order.name);
        2 of SyntaxError: Expected '…' after array element in JSON (line 12)
            check.js:12: if (order.n === 9) JSON.parse(`["${order.name}" 1]`);
        2 of SyntaxError: unexpected token: '…' (line 9)
            check.js:9: if (order.n === 6) JSON.parse(order.name);
        2 of TypeError: cannot read property 'city' of undefined (line 7)
            check.js:7: if (order.n === 4) order.address.city;
        2 of TypeError: cannot read property '…' of undefined (line 8)
            check.js:8: if (order.n === 5) order.tags[order.name];
        2 of thrown value: rejected: … (line 10)
            check.js:10: if (order.n === 7) throw "rejected: " + order.name;
    "#]],
    );
}

#[test]
fn an_engine_error_that_the_script_rewrites_is_not_quoted() {
    let steps = "
      - javascript:
          code: |
            const order = benthos.v0_msg_as_structured();
            try {
              order.address.city;
            } catch (error) {
              error.message += ' for ' + order.name;
              throw error;
            }";
    check_causes(
        &create_job(steps),
        1,
        expect![[r#"
        2 of TypeError: … (line 3)
            job.yaml:11: order.address.city;
    "#]],
    );
}

#[test]
fn a_bloblang_error_has_the_line_of_its_expression() {
    let steps = r#"
      - mapping: |
          import "maps.blobl"
          map check {
            root = if this.n == 3 { throw(this.name) } else if this.n == 4 {
              throw(this.name + "!")
            }
          }
          root = {
            "a": if this.n == 0 { this.name * 2 },
            "b": if this.n == 1 { this.name.
              number().
              round() },
            "c": if this.n == 2 { this.apply("imported") },
            "d": this.apply("check"),
            "e": this.name.number().catch(0),
          }
      - branch:
          request_map: root = this
          processors: [noop: {}]
          result_map: |
            root.a = 1
            root.b = this.e.uppercase()"#;
    let job = create_job(steps);
    job.write("maps.blobl", "map imported {\n  root.a = 1\n  root.b = this.name.floor()\n}\n");
    check_causes(
        &job,
        6,
        expect![[r#"
        2 of failed assignment (line 10): this.name.number(): the text is not a number, or is too large for a float
            job.yaml:17: number().
        2 of failed assignment (line 12): in map imported (line 3 of maps.blobl): this.name.floor(): expected a number, got a string
            maps.blobl:3: root.b = this.name.floor()
        2 of failed assignment (line 13): in map check (line 3): throw(…)
            job.yaml:10: root = if this.n == 3 { throw(this.name) } else if this.n == 4 {
        2 of failed assignment (line 13): in map check (line 4): throw(…)
            job.yaml:11: throw(this.name + "!")
        2 of failed assignment (line 8): cannot multiply a string (this.name) by a number
            job.yaml:15: "a": if this.n == 0 { this.name * 2 },
        2 of result mapping failed: failed assignment (line 2): this.e.uppercase(): expected a string, got a number
            job.yaml:28: root.b = this.e.uppercase()
    "#]],
    );
}

#[test]
fn a_json_schema_error_has_the_line_of_its_rule() {
    let steps = r##"
      - json_schema:
          schema:
            definitions:
              a/b:
                minimum: 1
            properties:
              n: {$ref: '#/definitions/a~1b'}
      - json_schema:
          schema: |
            {"properties": {"n": {"allOf": [
              {"type": "integer"},
              {"minimum": 2}]}}}
      - json_schema: {schema_path: order.json}"##;
    let job = create_job(steps);
    job.write("order.json", "{\n  \"type\": \"object\",\n  \"required\": [\"id\"]\n}\n");
    check_causes(
        &job,
        3,
        expect![[r#"
        2 of the value does not match the schema at `#/definitions/a~1b/minimum`
            job.yaml:11: minimum: 1
        2 of the value does not match the schema at `#/properties/n/allOf/1/minimum`
            job.yaml:18: {"minimum": 2}]}}}
        2 of the value does not match the schema at `#/required`: "id" is missing
            order.json:3: "required": ["id"]
    "#]],
    );
}
