//! The `batching` key of the `http` processor, and the metrics of its calls.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use catchment_processors::Arena;
use catchment_topology::load_text;
use expect_test::expect;
use futures_util::future::{join_all, select};

use crate::harness::{input, load, topology_of, try_load, value, with_options};
use crate::http::run;
use crate::server::{Server, reply};

/// The bodies of the requests since the last call, sorted, since batches are sent concurrently.
fn list_bodies(server: &Server) -> Vec<String> {
    let mut bodies: Vec<_> = server.requests().into_iter().map(|request| request.body).collect();
    bodies.sort();
    bodies
}

fn create_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn a_batch_ends_by_count_by_size_or_when_no_record_is_ready() {
    let server = Server::start(|_| reply("200", "ignored"));
    let outcomes = run(&server, "- http: {url: URL, batching: {count: 2, period: ''}}", &["1", "2", "3", "4", "5"]);
    assert_eq!(outcomes, "out <- 1\nout <- 2\nout <- 3\nout <- 4\nout <- 5\n");
    assert_eq!(list_bodies(&server), ["[1,2]", "[3,4]", "[5]"]);

    run(&server, "- http: {url: URL, batching: {count: 0, byte_size: 4}}", &["1", "22", "33", "44444", "5"]);
    assert_eq!(list_bodies(&server), ["[1,22]", "[33]", "[44444]", "[5]"]);
}

#[test]
fn a_batch_waits_for_its_period_until_it_is_full() {
    let server = Server::start(|_| reply("200", ""));
    let steps = "- sleep: {duration: '${! content() }ms'}\n- http: {url: URL, batching: {count: 2, period: 1h}}";
    run(&server, steps, &["1", "50"]);
    assert_eq!(list_bodies(&server), ["[1,50]"]);
    assert_eq!(run(&server, "- http: {url: URL, batching: {period: 1ms}}", &["1"]), "out <- 1\n");
}

#[test]
fn only_records_with_the_same_url_and_headers_share_a_batch() {
    let server = Server::start(|_| reply("200", ""));
    let steps = "- http: {url: 'URL/${! this % 2 }', headers: {X-Large: '${! this > 4 }'}, batching: {}}";
    run(&server, steps, &["1", "2", "3", "4", "5"]);
    assert_eq!(list_bodies(&server), ["[1,3]", "[2,4]", "[5]"]);
}

#[test]
fn a_record_cannot_change_the_structure_of_the_body() {
    let server = Server::start(|_| reply("200", ""));
    for (format, expected_faults, expected_body, expected_type) in [
        ("json_array", 1, "[1,[2]]", "application/json"),
        ("lines", 1, "1\n3,4\n", "application/x-ndjson"),
        ("concatenate", 0, "1[\n2]3,4", "application/octet-stream"),
    ] {
        let outcomes =
            run(&server, &format!("- http: {{url: URL, batching: {{format: {format}}}}}"), &["1", "[\n2]", "3,4"]);
        assert_eq!(outcomes.matches("fault ").count(), expected_faults, "{outcomes}");
        let [request] = &server.requests()[..] else { panic!("expected one request") };
        assert_eq!((&*request.body, request.header("content-type")), (expected_body, Some(expected_type)));
    }
}

#[test]
fn a_refused_batch_is_bisected_to_the_record_at_fault() {
    // Without a circuit breaker a transient failure is final, so it is bisected too.
    for status in ["422", "500"] {
        let server = Server::start(move |request| reply(if request.body.contains('3') { status } else { "200" }, ""));
        let outcomes = run(&server, "- http: {url: URL, retries: 0, batching: {}}", &["1", "2", "3", "4", "5", "6"]);
        let is_faulted: Vec<_> = outcomes.lines().map(|line| line.contains(status)).collect();
        assert_eq!(is_faulted, [false, false, true, false, false, false], "{outcomes}");
        assert_eq!(list_bodies(&server), ["[1,2,3,4,5,6]", "[1,2,3]", "[1]", "[2,3]", "[2]", "[3]", "[4,5,6]"]);
    }
}

#[test]
fn every_record_of_a_large_batch_gets_its_own_result() {
    let server = Server::start(|request| reply(if request.body.contains('7') { "400" } else { "200" }, &request.body));
    let values: Vec<_> = (0..150).map(|number| number.to_string()).collect();
    let values: Vec<_> = values.iter().map(String::as_str).collect();
    let outcomes = run(&server, "- http: {url: URL, timeout: 60s, batching: {split_response: true}}", &values);
    assert_eq!(outcomes.lines().count(), values.len());
    for (outcome, value) in outcomes.lines().zip(values) {
        let expected = if value.contains('7') { format!("Bad Request: [{value}]") } else { format!("out <- {value}") };
        assert!(outcome.ends_with(&expected), "{value}: {outcome}");
    }
}

#[test]
fn ordered_batches_and_their_halves_are_sent_oldest_first() {
    let server = Server::start(|request| reply(if request.body.contains('2') { "400" } else { "200" }, ""));
    run(&server, "- http: {url: URL, batching: {count: 4, ordered: true}}", &["1", "2", "3", "4", "5", "6"]);
    let bodies: Vec<_> = server.requests().into_iter().map(|request| request.body).collect();
    assert_eq!(bodies, ["[1,2,3,4]", "[1,2]", "[1]", "[2]", "[3,4]", "[5,6]"]);
}

#[test]
fn a_rate_limited_batch_is_retried_whole() {
    let request_count = AtomicUsize::new(0);
    let server = Server::start(move |_| reply(["429", "200"][request_count.fetch_add(1, Ordering::Relaxed)], ""));
    assert_eq!(
        run(&server, "- http: {url: URL, retry_period: 1ms, batching: {}}", &["1", "2"]),
        "out <- 1\nout <- 2\n"
    );
    assert_eq!(list_bodies(&server), ["[1,2]", "[1,2]"]);
}

#[test]
fn each_record_gets_its_element_of_a_split_response() {
    let server = Server::start(|request| match request.body.contains('x') {
        true => reply("400", ""),
        false => reply("200", &request.body.to_uppercase().replace('\n', "\r\n")),
    });
    for format in ["json_array", "lines"] {
        let steps = format!("- http: {{url: URL, batching: {{format: {format}, split_response: true}}}}");
        expect![[r#"
            fault http -5 at stages.s.processors.0 (http): the server answered 400 Bad Request
            out <- "A"
            out <- {"B":[1,2]}
            out <- "C"
        "#]]
        .assert_eq(&run(&server, &steps, &[r#""x""#, r#""a""#, r#"{"b":[1,2]}"#, r#""c""#]));
    }
}

#[test]
fn a_response_that_cannot_be_split_faults_the_batch_without_another_request() {
    for (body, expected) in [("[1]", "fewer elements"), ("[1,2,3]", "more elements"), ("{}", "not a JSON array")] {
        let server = Server::start(move |_| reply("200", body));
        let outcomes = run(&server, "- http: {url: URL, batching: {split_response: true}}", &["1", "2"]);
        assert_eq!((outcomes.matches(expected).count(), server.requests().len()), (2, 1), "{outcomes}");
    }
}

#[test]
fn a_cancelled_record_is_not_sent_again() {
    // The record at index 0 sends the batch, so another must take over.
    for (cancelled_index, expected_body) in [(0, "[2,3]"), (1, "[1,3]")] {
        let (request_count, cancellation) = (Arc::new(AtomicUsize::new(0)), Arc::new(Barrier::new(2)));
        let server = Server::start({
            let (request_count, cancellation) = (Arc::clone(&request_count), Arc::clone(&cancellation));
            move |_| {
                if request_count.fetch_add(1, Ordering::SeqCst) > 0 {
                    return reply("200", "");
                }
                cancellation.wait();
                reply("429", "")
            }
        });
        let steps = format!("- http: {{url: '{}', timeout: 60s, retry_period: 1ms, batching: {{}}}}", server.url);
        let (topology, arena) = (load(&topology_of(&steps)), Arena::new());
        let inputs = ["1", "2", "3"].map(|text| input("in", value(text)));
        create_runtime().block_on(async {
            let process = |input| Box::pin(topology.stages[0].pipeline.process(input, &arena));
            let mut executions: Vec<_> = inputs.iter().map(process).collect();
            let first_request = Box::pin(async {
                while request_count.load(Ordering::SeqCst) == 0 {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            });
            select(join_all(&mut executions), first_request).await;
            drop(executions.remove(cancelled_index));
            cancellation.wait();
            join_all(executions).await;
        });
        assert_eq!(list_bodies(&server), ["[1,2,3]", expected_body]);
    }
}

#[test]
fn invalid_batching_keys_are_refused() {
    for (keys, expected) in [
        ("batching: {count: 5000}", "`count` is 5000, but a batch has at most 4096 records"),
        ("batching: {check: 'true'}", "a batch ends by `count`, `byte_size` or `period`"),
        ("batching: {period: soon}", "a length of time"),
        ("batching: {format: concatenate, split_response: true}", "cannot split a response"),
        ("batching: {}, verb: GET", "a GET request has no body"),
    ] {
        let steps = format!("- http: {{url: 'http://127.0.0.1:1', {keys}}}");
        let message = try_load(&topology_of(&steps)).expect_err(keys).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

/// Runs `values` through `steps` concurrently, and returns the metrics in the text format.
fn collect_metrics(steps: &str, values: &[String]) -> String {
    with_options(false, |options| {
        let (topology, arena) = (load_text(Path::new("t.yaml"), &topology_of(steps), options).unwrap(), Arena::new());
        let inputs: Vec<_> = values.iter().map(|text| input("in", value(text))).collect();
        let executions = inputs.iter().map(|input| topology.stages[0].pipeline.process(input, &arena));
        create_runtime().block_on(join_all(executions));
        prometheus::TextEncoder::new().encode_to_string(&options.metrics.gather()).unwrap()
    })
}

#[test]
fn each_attempt_is_counted_by_result_and_status() {
    let server = Server::start(|request| reply(&request.body[1..4], ""));
    let steps = format!("- {{label: sink, http: {{url: '{}', retries: 0, batching: {{}}}}}}", server.url);
    let metrics = collect_metrics(&steps, &["400", "503", "200", "200"].map(String::from));
    let is_shown = |line: &&str| line.starts_with("catchment") && !line.contains("_bucket") && !line.contains("_sum");
    expect![[r#"
        catchment_call_duration_seconds_count{processor="sink",stage="s",topology="t"} 5
        catchment_call_records_total{processor="sink",stage="s",topology="t"} 10
        catchment_calls_total{processor="sink",result="failed",stage="s",status="503",topology="t"} 1
        catchment_calls_total{processor="sink",result="rejected",stage="s",status="400",topology="t"} 3
        catchment_calls_total{processor="sink",result="success",stage="s",status="200",topology="t"} 1
    "#]]
    .assert_eq(&metrics.split_inclusive('\n').filter(is_shown).collect::<String>());
}

#[test]
fn a_step_has_a_bounded_number_of_statuses() {
    let server = Server::start(|request| reply(&request.body, ""));
    let statuses: Vec<_> = (430..470).map(|status| status.to_string()).collect();
    let metrics = collect_metrics(&format!("- http: {{url: '{}', timeout: 60s}}", server.url), &statuses);
    assert_eq!(metrics.matches("catchment_calls_total{").count(), 33, "{metrics}");
    assert!(metrics.contains(r#"status="other",topology="t"} 8"#), "{metrics}");
}
