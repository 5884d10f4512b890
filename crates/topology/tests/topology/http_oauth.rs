//! The `oauth2` key of the `http` processor, against a mock provider.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use catchment_processors::Arena;

use crate::harness::{input, load, show, topology_of, try_load, value};
use crate::http::run;
use crate::server::{Server, reply};

/// Issues `token-1`, `token-2` and so on, and responds with 503 after `max_token_count`.
fn start_provider(lifetime_seconds: u32, max_token_count: usize) -> Server {
    let issued_count = AtomicUsize::new(0);
    Server::start(move |_| match issued_count.fetch_add(1, Ordering::SeqCst) + 1 {
        number if number > max_token_count => reply("503", "hunter2"),
        number => reply("200", &format!(r#"{{"access_token":"token-{number}","expires_in":{lifetime_seconds}}}"#)),
    })
}

fn format_step(provider: &Server, keys: &str) -> String {
    let oauth2 = format!(
        "enabled: true, token_url: '{}', client_key: app, client_secret: '${{SECRET}}', scopes: [read, write], \
         endpoint_params: {{audience: [api]}}",
        provider.url
    );
    format!("- http: {{url: URL, timeout: 60s, retries: 0, oauth2: {{{oauth2}}}, {keys}}}")
}

fn start_token_echo() -> Server {
    Server::start(|request| reply("200", request.header("authorization").unwrap_or("none")))
}

#[test]
fn concurrent_records_share_one_token_request() {
    let provider = start_provider(3600, 9);
    assert_eq!(run(&start_token_echo(), &format_step(&provider, ""), &["x"; 20]), "out <- Bearer token-1\n".repeat(20));
    let [request] = &provider.requests()[..] else { panic!("expected one token request") };
    assert_eq!(request.header("authorization"), Some("Basic YXBwOmh1bnRlcjI="));
    assert_eq!(request.body, "grant_type=client_credentials&scope=read+write&audience=api");
}

#[test]
fn a_rejected_token_is_replaced_once_for_all_records() {
    for keys in ["", "batching: {count: 5}"] {
        let provider = start_provider(3600, 9);
        let server = Server::start(|request| match request.header("authorization") {
            Some("Bearer token-2") => reply("200", "1"),
            _ => reply("401", ""),
        });
        assert_eq!(run(&server, &format_step(&provider, keys), &["1"; 20]), "out <- 1\n".repeat(20));
        assert_eq!(provider.requests().len(), 2);
    }
}

#[test]
fn a_token_is_masked_in_the_response_that_rejects_it() {
    let server = Server::start(|request| reply("401", request.header("authorization").unwrap()));
    let outcome = run(&server, &format_step(&start_provider(3600, 9), ""), &["x"]);
    assert!(outcome.ends_with("(http, transient): the server answered 401 Unauthorized: ***\n"), "{outcome}");
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn an_expiring_token_is_replaced_without_a_rejection() {
    let (server, provider) = (start_token_echo(), start_provider(2, 99));
    let topology = load(&topology_of(&format_step(&provider, "").replace("URL", &server.url)));
    let (stage, record, start) = (&topology.stages[0], input("in", value("x")), Instant::now());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let call = || show(stage, &runtime.block_on(stage.pipeline.process(&record, &Arena::new())));
    let mut outcome = call();
    while outcome == "out <- Bearer token-1\n" && start.elapsed() < Duration::from_secs(60) {
        std::thread::sleep(Duration::from_millis(20));
        outcome = call();
    }
    assert_eq!(outcome, "out <- Bearer token-2\n");
}

#[test]
fn a_failure_of_the_provider_is_an_outage_that_no_catch_handles() {
    let (server, provider) = (start_token_echo(), start_provider(3600, 0));
    let outcome = run(&server, &(format_step(&provider, "") + "\n- catch: []"), &["x"]);
    let expected = format!("(http, transient): cannot get a token from {}: the response has status 503", provider.url);
    assert!(outcome.contains(&expected), "{outcome}");
    assert!(server.requests().is_empty());
}

#[test]
fn oauth2_can_be_disabled_and_excludes_other_methods() {
    let (server, provider) = (start_token_echo(), start_provider(3600, 0));
    assert_eq!(run(&server, "- http: {url: URL, oauth2: {enabled: false, client_key: ''}}", &["x"]), "out <- none\n");
    for keys in ["basic_auth: {username: a}", "headers: {Authorization: b}"] {
        let steps = format_step(&provider, keys).replace("URL", &server.url);
        let message = try_load(&topology_of(&steps)).expect_err(keys).to_string();
        assert!(message.contains("more than one method of authentication"), "{message}");
    }
}
