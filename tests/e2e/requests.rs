//! The `http` source.

use std::io::Read;
use std::net::TcpStream;
use std::sync::{Mutex, mpsc};

use crate::harness::*;

/// A job whose stage `api` has these further keys of its source, and these of its own.
fn api(log: Log, source: &str, keys: &str) -> Job {
    Job::new(log, &format!("stages:\n  api: {{from: {{http: {{listen: '127.0.0.1:0', {source}}}}}, {keys}}}\n"))
}

const DOUBLING: &str = "processors: [mutation: root.twice = this.n * 2], to: T.out";

fn start(job: &Job) -> (Process, Client) {
    let node = job.start(&[]);
    let client = Client::of(&node);
    (node, client)
}

/// A stage that calls a service, which says when a call has come and answers it when told to.
fn held(log: Log, source: &str) -> (Job, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((came, has_come), (release, released)) = (mpsc::channel(), mpsc::channel());
    let released = Mutex::new(released);
    let service = Service::echo(move |_| {
        _ = came.send(());
        _ = released.lock().unwrap().recv();
        200
    });
    let keys = format!("processors: [http: {{url: '{}', timeout: 5m}}], to: T.out", service.url);
    (api(log, source, &keys), has_come, release)
}

fn the_documented_listener_answers_as_its_page_says(log: Log) {
    let page = blocks("docs/sources.md", "yaml")[0].replace(":8080", ":0").replace("to: orders", "to: T.orders");
    let job = Job::new(log, &page);
    let (_node, client) = start(&job);
    let headers = "TraceParent: 00-1\r\nAuthorization: secret\r\ntraceparent: 00-2\r\n";
    let reply = Reply::from(client.begin("POST /orders?x=1", headers, r#"{"price":2,"quantity":3}"#));
    assert_eq!(reply.parts(), (201, r#"{"price":2,"quantity":3,"total":6}"#));
    assert_has(&reply.head, &["content-type: application/json", "x-content-type-options: nosniff"]);
    let [written] = job.read_exactly("orders");
    let expected = Record::of(&reply.body).with_header("traceparent", Some(b"00-1"));
    assert_eq!(
        (written.value, written.headers),
        (expected.value.clone(), expected.with_header("traceparent", Some(b"00-2")).headers)
    );
}

fn an_uncaught_failure_gives_500_and_the_id_of_a_committed_fault(log: Log) {
    let job = api(log, "", DOUBLING);
    let (node, client) = start(&job);
    // Text that is no object is kept in base64, which makes the largest fault.
    let bodies = [bad(1), "x".repeat(1_000_000), String::new()];
    let replies = bodies.each_ref().map(|body| client.post("/", body).expect(500, "faulted").json());
    let faults = job.read_exactly::<3>("!api");
    for ((reply, fault), body) in replies.iter().zip(&faults).zip(&bodies) {
        let envelope = fault.fault().envelope;
        assert_eq!(reply["id"], *envelope.id);
        assert_eq!(envelope.id.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
        assert_eq!(envelope.source.topic, job.expand("T.api.http"));
        assert!(fault.original() == body.as_bytes());
    }
    node.await_settled("api", 3);
    assert_eq!(Summary::of(&job.try_drain(&[]).expect(0)).0["notes"].as_array().unwrap().len(), 1);
}

fn all_that_is_confirmed_survives_a_kill(log: Log) {
    let job = api(log, "", &format!("{DOUBLING}, workers: 2"));
    let (node, client) = start(&job);
    std::thread::scope(|scope| {
        for ids in (0..8).map(|thread| thread * 25..(thread + 1) * 25) {
            let answered = move |id| (client.post("/", &good(id)).json()["twice"].as_u64(), id);
            scope.spawn(move || ids.map(answered).for_each(|(twice, id)| assert_eq!(twice, Some(2 * id))));
        }
    });
    node.kill();
    assert_eq!(numbers(&job.read("out"), "id"), (0..200).collect::<Vec<_>>());
}

fn an_aborted_request_is_processed_again(log: Log) {
    let job = api(log, "", DOUBLING).with_injected_faults("abort-once");
    let (node, client) = start(&job);
    assert_eq!(client.post("/", &good(1)).status, 200);
    assert_eq!(numbers(&job.read("out"), "id"), [1]);
    assert_eq!(node.metric("catchment_commits_total", &[("result", "aborted")]), Some(1.0));
}

fn a_commit_that_is_not_confirmed_is_said_to_be_unknown(log: Log) {
    let job = api(log, "", DOUBLING).with_injected_faults("unconfirmed-once");
    let (_node, client) = start(&job);
    client.post("/", &good(1)).expect(503, "unknown");
    wait_until("the stage to recover", || client.post("/", &good(2)).status == 200);
    assert_eq!(numbers(&job.read("out"), "id"), [1, 2]);
}

fn a_request_in_flight_is_answered_on_sigterm(log: Log) {
    let (job, has_come, release) = held(log, "");
    let (node, client) = start(&job);
    let (_idle, request) = (client.open(""), client.begin("POST /", "", &good(1)));
    has_come.recv_timeout(TIMEOUT).unwrap();
    let ending = std::thread::spawn(|| node.terminate());
    wait_until("the listener to close", || TcpStream::connect(client.address()).is_err());
    release.send(()).unwrap();
    assert_eq!(Reply::from(request).parts(), (200, &*good(1)));
    ending.join().unwrap().expect(0);
    assert_eq!(numbers(&job.read("out"), "id"), [1]);
}

fn a_paused_or_stopped_stage_answers_503(log: Log) {
    let job = api(log, "", &format!("{DOUBLING}, on_error: stop"));
    let (node, client) = start(&job);
    let steer = |verb, state| {
        job.spawn(verb, &["api"], "").wait().expect(0);
        node.await_state("api", state);
    };
    steer("pause", "paused");
    assert_has(&client.post("/", &good(1)).expect(503, "not_committed").body, &["paused"]);
    steer("resume", "running");
    client.post("/", &bad(2)).expect(503, "not_committed");
    node.await_state("api", "stopped");
    assert!(node.log().contains("`catchment resume` tries again") && !node.log().contains("--skip"), "{}", node.log());
    assert_has(&client.post("/", &good(3)).expect(503, "not_committed").body, &["stopped"]);
    steer("resume", "running");
    assert_eq!(client.post("/", &good(4)).status, 200);
    assert_eq!((numbers(&job.read("out"), "id"), job.read("!api")), (vec![4], vec![]));
}

fn a_transient_failure_is_not_held(log: Log) {
    let busy = "processors: [fail: {message: busy, transient: true}]";
    let job = api(log, "", busy);
    let (_node, client) = start(&job);
    client.post("/", "{}").expect(500, "faulted");
}

fn a_request_that_is_retried_gets_202_and_keeps_its_source(log: Log) {
    let job = api(log, "", "processors: [fail: {message: busy, transient: true}], retry: {delays: [10ms]}");
    let (node, client) = start(&job);
    client.post("/", &good(1)).expect(202, "retrying");
    node.await_settled("api", 1);
    let [fault] = job.read_exactly("!api");
    let envelope = fault.fault().envelope;
    assert_eq!((envelope.attempt, envelope.id.len(), &*envelope.source.topic), (2, 36, &*job.expand("T.api.http")));
    assert_eq!(fault.original(), good(1).as_bytes());
}

fn a_faulted_request_is_replayed_once_with_its_bytes_and_headers(log: Log) {
    let job = api(log, "headers: [traceparent]", DOUBLING);
    let (node, client) = start(&job);
    let bodies = [bad(1), "no JSON".to_owned(), String::new()];
    let fail =
        |body: &String| Reply::from(client.begin("POST /", "traceparent: 00-1\r\n", body)).expect(500, "faulted");
    let ids = bodies.each_ref().map(|body| fail(body).json()["id"].as_str().unwrap().to_owned());
    node.terminate().expect(0);

    assert_eq!(job.faults("replay", &["--id", &ids[0]])[0]["replayed"], 1);
    assert_eq!(job.drain().counts("api"), [0, 0, 1]);
    assert_eq!(job.states(&[]), [3, 0, 0], "its new fault takes the place of the old");

    job.rewrite("stages: {api: {from: {http: {listen: '127.0.0.1:0'}}, to: T.out}}");
    assert_eq!([(); 2].map(|()| job.faults("replay", &["--all"])[0]["replayed"].as_u64()), [Some(3), Some(0)]);
    assert_eq!(job.drain().counts("api"), [3, 0, 0]);
    let written = job.read_exactly::<3>("out");
    for body in &bodies {
        let sent = Record::of(body).with_header("traceparent", Some(b"00-1"));
        assert!(written.iter().any(|it| (&it.value, &it.headers) == (&sent.value, &sent.headers)), "{body:?}");
    }
}

on_both_logs!(
    the_documented_listener_answers_as_its_page_says,
    an_uncaught_failure_gives_500_and_the_id_of_a_committed_fault,
    all_that_is_confirmed_survives_a_kill,
    an_aborted_request_is_processed_again,
    a_commit_that_is_not_confirmed_is_said_to_be_unknown,
    a_request_in_flight_is_answered_on_sigterm,
    a_paused_or_stopped_stage_answers_503,
    a_transient_failure_is_not_held,
    a_faulted_request_is_replayed_once_with_its_bytes_and_headers,
    a_request_that_is_retried_gets_202_and_keeps_its_source,
);

#[test]
fn while_the_broker_is_unreachable_even_a_stage_with_no_output_answers_503() {
    let job = api(Log::Embedded, "", "").with_injected_faults("");
    let (node, client) = start(&job);
    assert_eq!(client.post("/", "echo").parts(), (200, "echo"));
    job.write("outage", "");
    node.await_state("api", "waiting");
    assert_has(&client.post("/", "echo").expect(503, "not_committed").body, &["the broker is unreachable"]);
    std::fs::remove_file(job.directory.path().join("outage")).unwrap();
    wait_until("the stage to recover", || client.post("/", "echo").status == 200);
}

#[test]
fn the_status_comes_from_the_steps_and_never_from_the_client() {
    let mapping = "'meta http_status_code = this.status | deleted()\n\n    root = if this.drop == true { deleted() }'";
    let job =
        api(Log::Embedded, "headers: [http_status_code]", &format!("processors: [mutation: {mapping}], on_error: log"));
    let (_node, client) = start(&job);
    assert_eq!(Reply::from(client.begin("POST /", "http_status_code: 418\r\n", "{}")).status, 200);
    assert_eq!(client.post("/", r#"{"status":"404"}"#).parts(), (404, r#"{"status":"404"}"#));
    assert_eq!(client.post("/", r#"{"drop":true}"#).parts(), (204, ""));
    assert!(client.post("/", r#"{"status":101}"#).expect(500, "dropped").json()["id"].is_null());
}

#[test]
fn what_does_not_fit_is_refused_and_is_no_record() {
    let job = api(Log::Embedded, "path: /in, max_body_bytes: 4, allowed_verbs: [put, POST]", "to: T.out");
    let (_node, client) = start(&job);
    client.post("/other", "1").expect(404, "not_committed");
    assert_has(&Reply::from(client.begin("GET /in", "", "")).expect(405, "not_committed").head, &["allow: PUT, POST"]);
    client.post("/in", "12345").expect(413, "not_committed");
    let chunked = "POST /in HTTP/1.1\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n3\r\n123\r\n";
    Reply::from(client.open(&format!("{chunked}2\r\n45\r\n0\r\n\r\n"))).expect(413, "not_committed");
    Reply::from(client.open(&format!("{chunked}junk\r\n"))).expect(400, "not_committed");
    assert_eq!(Reply::from(client.begin("POST /in", &format!("x: {}\r\n", "x".repeat(17_000)), "1")).status, 431);
    assert_eq!(Reply::from(client.begin("PUT /in", "", "1234")).status, 200);
    assert_eq!(texts(&job.read("out")), ["1234"]);
}

#[test]
fn slow_and_idle_clients_lose_their_connections() {
    let job = api(Log::Embedded, "timeout: 1s, max_connections: 1", "");
    let (_node, client) = start(&job);
    let silent = ["", "POST / HTTP/1.1\r\nx: ", "GET / HTTP/1.1\r\n\r\n"].map(|bytes| client.open(bytes));
    // Each is served only once the one before it has been closed.
    Reply::from(client.open("POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\n1")).expect(408, "not_committed");
    for mut socket in silent {
        socket.set_nonblocking(true).and_then(|()| socket.read_to_end(&mut Vec::new())).unwrap();
    }
}

#[test]
fn a_late_request_says_whether_it_may_still_commit_and_one_too_many_is_refused() {
    let (job, has_come, release) = held(Log::Embedded, "timeout: 3s, max_in_flight: 2");
    let (node, client) = start(&job);
    node.await_state("api", "running");
    let taken = client.begin("POST /", "", &good(1));
    has_come.recv_timeout(TIMEOUT).unwrap();
    let others = [2, 3].map(|id| client.begin("POST /", "", &good(id)));
    Reply::from(taken).expect(503, "unknown");
    let replies = others.map(Reply::from);
    let accepted_index = replies.iter().position(|reply| reply.json()["outcome"] == "unknown").unwrap();
    assert_has(&replies[accepted_index].body, &["did not settle in time"]);
    assert_has(&replies[1 - accepted_index].body, &["not_committed", "too many requests"]);
    drop(release);
    node.await_settled("api", 2);
    node.terminate().expect(0);
    assert_eq!(numbers(&job.read("out"), "id"), [1, 2 + accepted_index as u64]);
}

#[test]
fn a_taken_port_and_a_fault_topic_with_no_room_stop_the_run() {
    let job = api(Log::Embedded, "", "");
    let (_node, client) = start(&job);
    let second =
        Job::new(Log::Embedded, &format!("stages: {{api: {{from: {{http: {{listen: '{}'}}}}}}}}", client.address()));
    assert_has(&second.try_drain(&[]).expect(1).stderr, &["stage \"api\" cannot listen on"]);
    let cramped = "streams: {T.api.faults: {config: {max.message.bytes: 100000}}}";
    let third =
        Job::new(Log::Embedded, &format!("{cramped}\nstages: {{api: {{from: {{http: {{listen: '127.0.0.1:0'}}}}}}}}"));
    assert_has(&third.try_drain(&[]).expect(1).stderr, &["would lose faults", "lower max_body_bytes"]);
}
