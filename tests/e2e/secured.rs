//! Logging in to a secured cluster as docs/security.md says, and the ACLs that `topics` lists.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::secured::{PASSWORD, grant, read, token};
use crate::harness::*;

/// A job whose `kafka:` is the example of that name in the manual, with its secrets in the job's directory.
fn logged_in(example: &str, listener: &str, stages: &str) -> Job {
    let section = blocks("docs/security.md", &format!("yaml {example}")).remove(0).replace("/run/secrets/", "");
    // The file names the cluster, so the harness must give no --brokers.
    let mut job = Job::new(Log::Embedded, &(section + stages));
    for (file, content) in [("ca.pem", "ca.pem"), ("client.pem", "admin.pem"), ("client.key", "admin.key")] {
        job.write(file, read(content));
    }
    job.write("password", format!("\u{feff}{PASSWORD}\r\n"));
    job.write("token", token("admin", 600) + "\n");
    job.environment =
        vec![("KAFKA_BROKERS", read(listener)), ("KAFKA_USER", "admin".into()), ("KAFKA_PASSWORD", PASSWORD.into())];
    job
}

fn edit(job: &Job, from: &str, to: &str) {
    let text = std::fs::read_to_string(job.directory.path().join("job.yaml")).unwrap();
    assert!(text.contains(from), "{text}");
    job.write("job.yaml", text.replace(from, to));
}

#[track_caller]
fn works(job: &Job) {
    job.send("in", [good(1), bad(2)]);
    assert_eq!(job.drain().counts("double"), [1, 0, 1]);
    assert_eq!(numbers(&job.read("out"), "id"), [1]);
}

/// Each of these calls fails, with the cause and with no secret, even in the fullest log.
#[track_caller]
fn refuses(job: &Job, calls: &[&[&str]], cause: &[&str]) {
    let spawn = |call: &&[&str]| job.spawn(call[0], &[&call[1..], &["--log-level", "debug"]].concat(), good(1));
    for process in calls.iter().map(spawn).collect::<Vec<_>>() {
        let Ended { stdout, stderr, .. } = process.wait().expect(1);
        let errors: String = stderr.lines().filter(|line| !line.contains("DEBUG")).collect();
        assert_has(&errors, cause);
        assert!(!(stdout + &stderr).contains("horse"), "{stderr}");
    }
}

const CHECK: &[&str] = &["check", "--cluster"];
const DRAIN: &[&str] = &["run", "--drain"];
const EVERY_COMMAND: &[&[&str]] =
    &[CHECK, &["run"], &["send", "T.in"], &["read", "T.out"], &["status"], &["pause", "double"]];

#[test]
fn tls_verifies_the_broker() {
    let mut job = logged_in("tls", "tls", DOUBLE);
    works(&job);
    job.write("ca.pem", read("untrusted.pem"));
    refuses(&job, &[CHECK], &["certificate verify failed", "ssl.ca.location"]);

    edit(&job, "ssl.ca.location: ca.pem", "debug: security");
    let log = job.spawn("status", &["--log-level", "debug"], "").wait().expect(1).stderr;
    assert_has(&log, &["default CA certificate location", "/etc/", "certificate verify failed"]);
    job.environment.push(("SSL_CERT_FILE", secured::path("ca.pem").display().to_string()));
    job.spawn("status", &[], "").wait().expect(0);

    edit(&job, "security.protocol: SSL", "security.protocol: PLAINTEXT");
    refuses(&job, &[CHECK], &["security.protocol"]);
}

#[test]
fn mutual_tls_needs_a_certificate_that_the_broker_trusts() {
    let job = logged_in("mtls", "mtls", DOUBLE);
    works(&job);
    job.write("client.pem", read("untrusted.pem"));
    job.write("client.key", read("untrusted.key"));
    refuses(&job, &[CHECK], &["ssl.certificate.location"]);
}

#[test]
fn sasl_plain_takes_a_password_from_the_environment() {
    let mut job = logged_in("plain", "plain", DOUBLE);
    works(&job);
    job.environment.push(("KAFKA_PASSWORD", "wrong-horse".into()));
    refuses(&job, EVERY_COMMAND, &["Invalid username or password"]);
}

#[test]
fn scram_takes_a_password_from_a_file() {
    let job = logged_in("scram", "scram", DOUBLE);
    works(&job);
    job.write("password", "wrong-horse");
    refuses(&job, &[CHECK], &["invalid credentials"]);
    edit(&job, "SCRAM-SHA-512", "SCRAM-SHA-256");
    refuses(&job, &[CHECK], &["sasl.mechanism"]);
    job.write("password", "\n");
    assert_has(
        &job.spawn("status", &[], "").wait().expect(2).stderr,
        &["cannot read password: it is empty", "job.yaml:"],
    );
}

#[test]
fn a_token_file_is_read_again_before_its_token_expires() {
    let job = logged_in("token", "oauth", DOUBLE);
    job.send("in", [good(1)]);
    let (life, began) = (12, std::time::Instant::now());
    job.write("token", token("admin", life));
    let node = job.start(&[]);
    wait_until("the first token to be read", || node.log().contains("using Kafka"));
    job.write("token", token("admin", 600));
    node.await_settled("double", 1);
    wait_until("the first token to expire", || began.elapsed().as_secs() > life as u64 + 1);
    job.wait_for_heartbeat();
    // New workers describe their topics, so this takes the admin client as well as consumers and producers.
    ["pause", "resume"].iter().for_each(|verb| _ = job.spawn(verb, &["double"], "").wait().expect(0));
    job.send("in", [good(2)]);
    node.await_settled("double", 2);
    assert!(!node.terminate().expect(0).stderr.contains("token"));

    job.write("token", token("admin", -5));
    refuses(&job, &[CHECK], &["the token has expired"]);
    job.write("token", "wrong-horse");
    refuses(&job, &[CHECK], &["SASL authentication error"]);
}

#[test]
fn a_token_that_cannot_be_refreshed_shows_in_health() {
    let job = logged_in("token", "oauth", DOUBLE);
    job.send("in", [good(1)]);
    let node = job.start(&[]);
    node.await_settled("double", 1);
    std::fs::remove_file(job.directory.path().join("token")).unwrap();
    wait_until("the warning", || node.metric("catchment_warnings", &[("kind", "client")]) == Some(1.0));
    assert_has(&node.get("/healthz").1, &["double running", "warning: ", "token"]);
}

/// Starts an OIDC provider that grants short-lived tokens to `admin`. Gives its URL and a count of them.
fn provider() -> (String, Arc<AtomicUsize>) {
    let (listener, granted) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let (url, count) = (format!("http://{}/token", listener.local_addr().unwrap()), Arc::clone(&granted));
    let (login, form) =
        (BASE64_STANDARD.encode(format!("admin:{PASSWORD}")), b"grant_type=client_credentials&scope=kafka");
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let (mut request, mut body) = (BufReader::new(&socket), vec![0; form.len()]);
            let head: String = request.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            let (status, reply) = match request.read_exact(&mut body).is_ok() && head.contains(&login) && body == form {
                true => (200, json!({ "access_token": token("admin", 12), "expires_in": 12 })),
                false => (401, json!({ "error": "invalid_client", "error_description": "wrong-horse is wrong" })),
            };
            count.fetch_add((status == 200).into(), Ordering::Relaxed);
            _ = write!(socket, "HTTP/1.0 {status} -\r\n\r\n{reply}");
        }
    });
    (url, granted)
}

#[test]
fn an_oidc_provider_grants_and_renews_tokens() {
    let (mut job, (url, granted)) = (logged_in("oidc", "oauth", DOUBLE), provider());
    job.environment.push(("TOKEN_URL", url));
    job.send("in", [good(1)]);
    let (before, node) = (granted.load(Ordering::Relaxed), job.start(&[]));
    wait_until("the node's first token to expire", || granted.load(Ordering::Relaxed) >= before + 4);
    job.send("in", [good(2)]);
    node.await_settled("double", 2);
    job.write("password", "wrong-horse");
    refuses(&job, &[CHECK], &["401", "invalid_client", "sasl.oauthbearer.client.id"]);
}

fn as_guest(stages: &str) -> (Job, Vec<Value>) {
    let mut job = logged_in("plain", "plain", stages);
    job.environment.push(("KAFKA_USER", "guest".into()));
    let listing: Value = serde_json::from_str(&job.spawn("topics", &["--json"], "").wait().expect(0).stdout).unwrap();
    (job, listing["acls"].as_array().unwrap().clone())
}

/// Runs something as `admin`. That it takes a while also lets earlier grants reach the broker.
fn as_admin(job: &mut Job, work: impl FnOnce(&Job)) {
    job.environment.push(("KAFKA_USER", "admin".into()));
    work(job);
    job.environment.pop();
}

#[test]
fn the_listed_acls_are_enough_for_the_main_job() {
    let example = |file: &str| std::fs::read_to_string(root().join("topology").join(file)).unwrap();
    let (job, acls) = as_guest(&example("flights.yaml").replace("name: flights\n", "").replace("flights.", "T."));
    refuses(&job, &[CHECK, &["run"], &["send", "T.raw"], &["read", "T.raw"]], &["`catchment topics` lists the ACLs"]);
    grant(&acls);
    let call = |verb, arguments: &[&str]| job.spawn(verb, arguments, "").wait().expect(0);
    wait_until("the ACLs to apply", || job.spawn("check", &["--cluster"], "").wait().status == Some(0));

    job.write("flights.jsonl", example("flights.jsonl"));
    let run = job.try_drain(&["--input", "T.raw=flights.jsonl"]).expect(0);
    assert_eq!(Summary::of(&run).counts("enrich"), [2920, 0, 87]);
    assert_eq!(["enriched", "errors", "!enrich"].map(|stream| job.read(stream).len()), [2920, 87, 87]);

    let node = job.start(&[]);
    job.wait_for_heartbeat();
    call("pause", &["enrich"]);
    call("seek", &["enrich", "--to", "latest"]);
    call("resume", &["enrich"]);
    job.send("raw", example("flights.jsonl").lines().take(1));
    node.await_settled("enrich", 1);
    call("faults replay", &["--stage", "enrich", "--limit", "5", "--wait"]);
    node.await_settled("enrich", 6);
    assert!(!call("status", &[]).stdout.contains("warning"));
    let logs = run.stderr + &node.terminate().expect(0).stderr;
    assert!(!logs.contains("uthoriz") && !logs.contains("denied"), "{logs}");
}

#[test]
fn running_needs_no_right_to_make_topics_or_to_read_an_inputs_settings() {
    let stages = "
streams: {T.to.a: {}}
stages:
  split: {from: T.in, tombstones: drop, retry: {delays: [1s]}, to: [{stream: 'T.to.${! \"a\" }', allow: 'T.to.*'}]}
";
    let (mut job, acls) = as_guest(stages);
    grant(acls.iter().filter(|acl| acl["for"] == "run"));
    as_admin(&mut job, |job| job.send("in", [good(1)]));
    refuses(&job, &[DRAIN], &["Create is denied"]);
    as_admin(&mut job, |job| {
        job.drain();
        job.send("in", [good(2)]);
    });
    edit(&job, "kafka:\n", "kafka:\n  create_topics: false\n");
    assert_eq!(job.drain().counts("split"), [1, 0, 0]);
    refuses(&job, &[&["send", "T.in"], &["read", "T.to.a"]], &["is denied", &job.name]);
}

#[test]
fn the_listed_acls_are_enough_for_patterns_and_created_topics() {
    let stages = "
stages:
  split: {from: T.in, tombstones: drop, to: [{stream: 'T.to.${! this.id }', allow: 'T.to.*', create: {}}]}
  merge: {from: {pattern: 'T.to.*'}, to: T.out}
";
    let (mut job, acls) = as_guest(stages);
    grant(acls.iter().filter(|acl| acl["for"] == "run" || acl["for"] == "create_topics"));
    as_admin(&mut job, |job| job.send("in", [good(1), good(2)]));
    wait_until("the ACLs to apply", || job.spawn("check", &["--cluster"], "").wait().status == Some(0));
    assert_eq!(job.drain().counts("merge"), [2, 0, 0]);
}

#[test]
fn each_missing_acl_is_named() {
    let cases: [(&str, &str, &[&[&str]], &str); 5] = [
        ("T.double", "Read", &[DRAIN, CHECK, &["seek", "double", "--to", "latest"]], "group \"T.double\""),
        ("T.", "Write", &[DRAIN, CHECK, &["send", "T.in"]], "ransactional"),
        ("T.in", "Read", &[DRAIN, CHECK, &["read", "T.in"]], "T.in"),
        ("T.out", "Write", &[DRAIN, CHECK], "T.out"),
        ("T.out", "DescribeConfigs", &[DRAIN, CHECK], "settings of topic \"T.out\""),
    ];
    for (name, operation, calls, cause) in cases {
        let (mut job, mut acls) = as_guest(DOUBLE);
        for acl in acls.iter_mut().filter(|acl| acl["name"] == job.expand(name)) {
            acl["operations"].as_array_mut().unwrap().retain(|granted| granted != operation);
        }
        grant(&acls);
        as_admin(&mut job, |job| job.send("in", [good(1)]));
        refuses(&job, &calls[..1], &["is denied", &job.expand(cause)]);
        job.spawn("pause", &["double"], "").wait().expect(0);
        refuses(&job, &calls[1..], &["is denied", &job.expand(cause)]);
    }
}

#[test]
fn a_missing_delete_acl_shows_in_health_and_in_the_cluster_check() {
    let (job, acls) = as_guest(DOUBLE);
    let mut without_delete = acls.clone();
    for acl in &mut without_delete {
        acl["operations"].as_array_mut().unwrap().retain(|granted| granted != "Delete");
    }
    grant(&without_delete);
    wait_until("the ACLs to apply", || job.spawn("send", &["T.in"], bad(1)).wait().status == Some(0));
    job.drain();
    job.faults("replay", &["--all"]);
    let denial = job.expand("Delete on topic \"T.double.replay\" is denied");
    refuses(&job, &[CHECK], &[&denial]);
    let node = job.start(&[]);
    node.await_settled("double", 1);
    wait_until("the warning", || node.get("/healthz").1.contains(&format!("warning: double: {denial}")));
    grant(&acls);
    wait_until("the warning to end", || !node.get("/healthz").1.contains(&denial));
    job.spawn("check", &["--cluster"], "").wait().expect(0);
}
