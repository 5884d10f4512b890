//! The console: who may use it, its API, and the metrics that share its index. `tests/console` has the browser tests.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::*;

const TOKEN: &str = "correct-horse-battery";
const JSON: &str = "content-type: application/json";
const PROBES: [&str; 3] = ["GET /metrics", "GET /healthz", "GET /readyz"];
/// Each kind of request that the console answers.
const GUARDED: [&str; 17] = [
    "GET /",
    "GET /main.js",
    "GET /api/overview",
    "GET /api/groups/30",
    "GET /api/faults/double/other/open/0",
    "GET /api/fault/double/0/0/value",
    "GET /api/steps/double",
    "POST /api/search",
    "POST /api/trace",
    "GET /api/jobs",
    "POST /api/jobs/dismiss",
    "GET /api/job",
    "POST /api/job",
    "POST /api/job/cancel",
    "POST /api/playground",
    "POST /api/reload",
    "POST /api/stages/double/pause",
];

/// [`DOUBLE`], which now lets a text through.
fn get_fixed_topology() -> String {
    DOUBLE.replace("this.n * 2", "(this.n * 2).catch(0)")
}

/// A node's port on this machine.
pub struct Console(u16);

impl Console {
    pub fn connect(node: &Process) -> Self {
        Self(wait_for("the node to listen", || {
            let log = node.log();
            let line = log.split_once("listening on http://")?.1.split_once('\n')?.0;
            line.rsplit(':').next()?.trim().parse().ok()
        }))
    }

    /// Returns the status, the head and the body. `line` is the method and the path.
    fn send_request(&self, line: &str, headers: &[&str], body: &str) -> (u16, String, String) {
        let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", self.0)).unwrap(), String::new());
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let request = format!("{line} HTTP/1.0\r\ncontent-length: {}\r\n{headers}\r\n{body}", body.len());
        socket.set_read_timeout(Some(TIMEOUT)).and_then(|()| socket.write_all(request.as_bytes())).unwrap();
        socket.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), head.into(), body.into())
    }

    fn get_status(&self, line: &str, headers: &[&str]) -> u16 {
        self.send_request(line, headers, "").0
    }

    fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.send_request(&format!("GET /api/{path}"), &[], "").2).unwrap()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value, expected: u16) -> Value {
        let (status, _, body) = self.send_request(&format!("POST /api/{path}"), &[JSON], &body.to_string());
        assert_eq!(status, expected, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Waits until the first group has so many open, replayed and discarded faults.
    #[track_caller]
    fn wait_for_group(&self, counts: [u64; 3]) -> Value {
        let has_counts =
            |group: &Value| ["open", "replayed", "discarded"].map(|it| group[it].as_u64()) == counts.map(Some);
        wait_for("the counts", || Some(self.get("groups/30")["groups"][0].clone()).filter(has_counts))
    }

    fn list_faults(&self, group: &Value, state: &str) -> Value {
        self.get(&format!("faults/double/{}/{state}/0", group["group"].as_str().unwrap()))["faults"].take()
    }

    /// Runs a job on the stage `double`, and returns its result.
    #[track_caller]
    fn run_job(&self, mut request: Value) -> Value {
        request["stage"] = "double".into();
        self.post("job", request, 200);
        wait_for("the job to end", || Some(self.get("job")["result"].take()).filter(Value::is_object))
    }
}

fn with_variable(mut job: Job, name: &'static str, value: &str) -> Job {
    job.environment.push((name, value.to_owned()));
    job
}

fn create_idle_job() -> Job {
    Job::new(Log::Embedded, &format!("streams: {{T.in: {{}}}}{DOUBLE}"))
}

fn start_on_all_addresses(job: &Job, arguments: &[&str]) -> Process {
    let node = Process::spawn(job.command(&["run", job.file, "--listen", "0.0.0.0:0"]).args(arguments), "");
    let console = Console::connect(&node);
    wait_until("the probes to answer anyone", || PROBES.iter().all(|line| console.get_status(line, &[]) == 200));
    node
}

#[test]
fn on_loopback_other_hosts_and_origins_are_refused() {
    let job = create_idle_job();
    let node = job.start(&[]);
    let console = Console::connect(&node);
    for host in ["localhost:9464", "127.0.0.1:1", "[::1]:9464"] {
        let (origin, host) = (format!("origin: http://{host}"), format!("host: {host}"));
        assert_eq!(console.get_status("POST /api/job/cancel", &[&host, &origin, JSON]), 200);
    }
    for line in GUARDED {
        for host in ["host: example.test", "host: localhost.example.test", "host: 127.0.0.1.example.test:9464"] {
            assert_eq!(console.get_status(line, &[host, JSON]), 403, "{line} with {host}");
        }
        for header in
            ["origin: http://example.test", "origin: http://localhost:2", "origin: null", "sec-fetch-site: same-site"]
        {
            let expected = if line == "GET /" { 200 } else { 403 };
            assert_eq!(
                console.get_status(line, &["host: localhost:1", header, JSON]),
                expected,
                "{line} with {header}"
            );
        }
    }
    assert_eq!(console.get_status("POST /api/reload", &["content-type: text/plain"]), 415);
    assert_has(
        &console.send_request("GET /", &[], "").1,
        &["default-src 'none'; script-src 'self';", "frame-ancestors 'none'"],
    );
}

#[test]
fn on_other_addresses_it_is_off_without_a_token() {
    let job = with_variable(create_idle_job(), "CATCHMENT_TOKEN", "");
    let node = start_on_all_addresses(&job, &[]);
    for line in GUARDED {
        let (status, _, body) =
            Console::connect(&node).send_request(line, &["host: localhost", "authorization: Bearer ", JSON], "");
        assert_eq!(status, 403, "{line}");
        assert_has(&body, &["CATCHMENT_TOKEN"]);
    }
}

#[test]
fn a_token_guards_all_but_the_probes_and_is_never_shown() {
    let job = create_idle_job();
    job.write("token", format!("\u{feff}{TOKEN}\r\n"));
    let node = start_on_all_addresses(&job, &["--token-file", "token", "--log-level", "trace"]);
    let (console, bearer) = (Console::connect(&node), format!("authorization: Bearer {TOKEN}"));
    let basic = |pair: &str| format!("authorization: Basic {}", BASE64_STANDARD.encode(pair));
    for line in GUARDED {
        for invalid in ["accept: */*", &bearer[..bearer.len() - 1], &format!("{bearer}s"), &basic(&format!("{TOKEN}:"))]
        {
            assert_eq!(console.get_status(line, &[invalid, JSON]), 401, "{line} with {invalid}");
        }
    }
    assert_eq!(console.get_status("GET /", &[&bearer, "host: example.test"]), 200);
    assert_eq!(console.get_status("POST /api/reload", &[&bearer, JSON, "host: a.test", "origin: https://b.test"]), 403);
    let discard = r#"{"action":"discard","stage":"double"}"#;
    assert_has(
        &console.send_request("POST /api/job", &[&basic(&format!("ada:{TOKEN}")), JSON], discard).2,
        &[r#""by":"ada@console""#],
    );
    assert!(!node.terminate().expect(0).stderr.contains(TOKEN));

    let job = with_variable(job, "CATCHMENT_TOKEN", "hunter2");
    let (refusal, help) = (job.start(&[]).wait().expect(2).stderr, job.call(&["run", "--help"], "").expect(0).stdout);
    assert_has(&refusal, &["at least 16"]);
    assert!(!(refusal + &help).contains("hunter2"));
}

fn open_faults_are_counted_once_somebody_scrapes(log: Log) {
    let job = Job::new(log, DOUBLE);
    job.send("in", [good(1), bad(2), bad(3)]);
    job.drain();
    let node = job.start(&[]);
    let metric = |name| node.metric(name, &[("topology", &*job.name), ("stage", "double")]);
    assert_eq!(metric("catchment_faults_open"), None, "nothing is read before the first scrape, which does not wait");
    wait_until("the count", || metric("catchment_faults_open") == Some(2.0));
    assert!(metric("catchment_fault_oldest_age_seconds").is_some_and(|age| age > 0.0 && age < 3600.0));
    if log == Log::Kafka {
        job.kafka().reconfigure("double.faults", ("retention.ms", "7200000"));
        let is_near = |left| (3600.0..7200.0).contains(&left);
        wait_until("the new expiry", || metric("catchment_fault_expiry_seconds").is_some_and(is_near));
    }
    assert_eq!(Console::connect(&node).run_job(json!({ "action": "discard" }))["report"]["fault_count"], 2);
    wait_until("the count to fall", || metric("catchment_faults_open") == Some(0.0));
    assert_eq!(metric("catchment_fault_oldest_age_seconds"), Some(0.0));
    assert_eq!(metric("catchment_fault_expiry_seconds"), None);
}

fn a_fix_is_tried_reloaded_and_replayed(log: Log) {
    let job = Job::new(log, DOUBLE);
    job.send("in", [good(1), bad(2), bad(3), bad(4)]);
    let node = job.start(&[]);
    let console = Console::connect(&node);
    let group = console.wait_for_group([3, 0, 0]);
    assert_eq!(group["trend"].as_array().unwrap().iter().filter_map(Value::as_u64).sum::<u64>(), 3);
    assert_eq!(console.run_job(json!({ "action": "dry_run" }))["report"]["failed"]["total"], 3);
    assert_eq!(console.post("reload", json!({}), 200)["reloaded"], false);

    job.wait_for_heartbeat();
    job.rewrite(&get_fixed_topology());
    wait_until("the change to be seen", || console.get("overview")["file"]["stages"] == json!(["double"]));
    assert_eq!(console.run_job(json!({ "action": "dry_run" }))["report"]["passed"], 3);
    assert_eq!(console.run_job(json!({ "action": "replay" }))["needs"], "force");
    assert_eq!(console.post("reload", json!({}), 200)["reloaded"], true);

    let id = &console.list_faults(&group, "open")[0]["id"];
    assert_eq!(console.run_job(json!({ "action": "discard", "id": id }))["report"]["fault_count"], 1);
    assert_eq!(console.run_job(json!({ "action": "replay", "until_ms": 1 }))["report"]["fault_count"], 0);
    assert_eq!(console.run_job(json!({ "action": "replay", "limit": 1 }))["report"]["passed"], 1);
    assert_eq!(console.run_job(json!({ "action": "replay", "group": group["group"] }))["report"]["passed"], 1);
    let discarded = &console.list_faults(&console.wait_for_group([0, 2, 1]), "discarded")[0];
    assert_eq!((&discarded["id"], &discarded["stamp"]["by"]), (id, &"console".into()));
    job.send("in", [bad(5)]);
    node.await_settled("double", 3);
    node.terminate().expect(0);
    assert_eq!(numbers(&job.read("out"), "id"), [1, 2, 3, 5]);
}

fn reloads_under_load_lose_and_repeat_nothing(log: Log) {
    let topology = |version: u64| {
        let source = "{generate: {mapping: root.id = @kafka_offset, interval: 1ms}}";
        format!(
            "stages:\n  make: {{from: {source}, to: T.in}}\n  mark: {{from: T.in, processors: [mutation: root.v = {version}], to: T.out}}"
        )
    };
    let job = Job::new(log, &topology(0));
    let node = job.start(&[]);
    for version in 1..=2 {
        node.await_settled("mark", 50);
        job.rewrite(&topology(version));
        assert_eq!(Console::connect(&node).post("reload", json!({}), 200)["reloaded"], true);
    }
    node.await_settled("mark", 50);
    node.terminate().expect(0);
    let written = job.read("out");
    assert_eq!(numbers(&written, "id"), Vec::from_iter(0..written.len() as u64));
    let mut versions = numbers(&written, "v");
    versions.dedup();
    assert_eq!(versions, [0, 1, 2]);
}

on_both_logs!(
    open_faults_are_counted_once_somebody_scrapes,
    a_fix_is_tried_reloaded_and_replayed,
    reloads_under_load_lose_and_repeat_nothing,
);

#[test]
fn a_file_that_cannot_run_leaves_the_node_as_it_is() {
    let job = Job::new(Log::Embedded, DOUBLE);
    job.send("in", [good(1)]);
    let node = job.start(&[]);
    node.await_settled("double", 1);
    let refused = |part: &str| assert_has(&Console::connect(&node).post("reload", json!({}), 409).to_string(), &[part]);
    for (text, part) in [
        (DOUBLE.replace("* 2", "*"), "job.yaml:6"),
        (DOUBLE.replace("double", "twofold"), "id: double"),
        (DOUBLE.replace("T.in", "{http: {listen: '127.0.0.1:0', path: /in}}"), "restart"),
    ] {
        job.rewrite(&text);
        refused(part);
    }
    job.write(job.file, format!("name: other{}", job.expand(DOUBLE)));
    refused("restart");
    job.rewrite(DOUBLE);
    job.send("in", [good(2)]);
    node.await_settled("double", 2);
}

#[test]
fn one_job_runs_at_a_time_and_can_be_cancelled() {
    let job = Job::new(Log::Embedded, DOUBLE);
    job.send("in", [bad(1)]);
    let node = job.start(&[]);
    let console = Console::connect(&node);
    console.wait_for_group([1, 0, 0]);
    for invalid in
        [json!({ "grup": "0" }), json!({ "group": "0" }), json!({ "limit": 1 }), json!({ "stage": "triple" })]
    {
        let mut request = json!({ "action": "discard", "stage": "double" });
        request.as_object_mut().unwrap().extend(invalid.as_object().unwrap().clone());
        console.post("job", request, 400);
    }
    console.post("stages/double/pause", json!({}), 200);
    node.await_state("double", "paused");
    console.post("job", json!({ "action": "replay", "stage": "double" }), 200);
    wait_until("the replay to wait for the stage", || console.get("job")["progress"]["phase"] == "waiting");
    console.post("job", json!({ "action": "discard", "stage": "double" }), 409);
    console.post("job/cancel", json!({}), 200);
    wait_until("the job to end", || console.get("job")["result"]["error"] == "cancelled");
    console.post("stages/double/resume", json!({}), 200);
    node.await_settled("double", 2);
}

#[test]
fn a_fault_is_shown_exactly_and_the_playground_reaches_nothing_else() {
    let job = with_variable(Job::new(Log::Kafka, DOUBLE), "SECRET", "opensesame");
    let value = r#"{ "n":"x", "big":123456789012345678901234567890, "cost":1.10 }"#;
    job.write("secret.blobl", r#"root = "opensesame""#);
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &[Record::of(value).with_key(b"\0\xff").with_header("trace", Some(b"abc"))]);
    let node = job.start(&[]);
    let console = Console::connect(&node);
    let fault = &console.list_faults(&console.wait_for_group([1, 0, 0]), "open")[0];
    assert_eq!((&fault["record"]["key"], &fault["record"]["value"]["text"]), (&"hex:00ff".into(), &value.into()));
    assert_has(fault["excerpt"].as_str().unwrap(), &["job.yaml:6", "root.twice = this.n * 2"]);

    let run = |mapping: &str, status| {
        let request =
            json!({ "stage": "double", "position": fault["position"], "processor": "mapping", "mapping": mapping });
        console.post("playground", request, status)
    };
    let mapped = run("root = [this.big, @trace]", 200);
    assert_eq!(mapped["record"]["value"]["text"], r#"[123456789012345678901234567890,"abc"]"#);
    assert_eq!(run("root = deleted()", 200)["outcome"], "dropped");
    assert_eq!(run("root = range(0, 1000000000000)", 200)["outcome"], "faulted");
    assert_has(&run("root = 1\nroot = this.nope()", 400).to_string(), &["mapping:2"]);
    for (mapping, status) in [
        (r#"root = env("SECRET")"#, 400),
        (r#"root = "${SECRET}""#, 200),
        (r#"root = file("secret.blobl")"#, 400),
        (r#"root = """${file:secret.blobl}""""#, 200),
        (r#"from "secret.blobl""#, 400),
        (r#"root = count("shared")"#, 400),
        (r#"root = this.bloblang("root = env(\"SECRET\") # " + this.n)"#, 200),
    ] {
        assert!(!run(mapping, status).to_string().contains("opensesame"), "{mapping}");
    }
}
