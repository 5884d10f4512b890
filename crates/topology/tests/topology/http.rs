//! The `http` processor, against servers of the test's own.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};

use catchment_processors::Arena;
use expect_test::expect;
use futures_util::future::join_all;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use crate::harness::{SECRET, input, load, refused, show, topology_of, value};
use crate::server::{Server, reply};

/// Runs all the records at once, in real time, with `URL` standing for the server's.
pub fn run(server: &Server, yaml: &str, values: &[&str]) -> String {
    run_at(&server.url, yaml, values)
}

pub fn run_at(url: &str, yaml: &str, values: &[&str]) -> String {
    let topology = load(&topology_of(&yaml.replace("URL", url)));
    let (stage, arena) = (&topology.stages[0], Arena::new());
    let inputs: Vec<_> = values.iter().map(|text| input("in", value(text))).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let outcomes = runtime.block_on(join_all(inputs.iter().map(|input| stage.pipeline.process(input, &arena))));
    let shown: String = outcomes.iter().map(|outcome| show(stage, outcome)).collect();
    assert!(!shown.contains(SECRET) && !shown.contains("Private"), "{shown}");
    shown
}

fn echo() -> Server {
    Server::start(|request| reply("200", &request.body.to_uppercase()))
}

/// Answers with the status that the body names.
fn statuses() -> Server {
    Server::start(|request| reply(&request.body, ""))
}

#[test]
fn the_row_before_a_change_is_not_forwarded() {
    let server = Server::start(|_| reply("200", "done"));
    let steps = r#"
        - debezium: {}
        - mutation: meta table = @debezium_table
        - http: { url: URL, metadata: { include_patterns: [".*"] } }
    "#;
    let event = r#"{"op":"u","before":{"email":"old"},"after":{},"source":{"table":"users"}}"#;
    assert_eq!(run(&server, steps, &[event]), "out <- done [table=users]\n");
    let [request] = &server.requests()[..] else { panic!("expected one request") };
    assert_eq!(["table", "debezium_before"].map(|name| request.header(name)), [Some("users"), None]);
}

#[test]
fn the_response_replaces_the_content() {
    let server = Server::start(|_| reply("201\nX-Region: eu\nX-Other: 1\nkafka_key: stolen", "made"));
    let steps = r#"
        - mutation: |
            meta trace = "t1"
            meta host = "elsewhere"
            meta other = 1
        - http:
            url: URL/orders
            verb: put
            headers: { X-Id: "${! this.id }" }
            metadata: { include_prefixes: [trace, host] }
            extract_headers: { include_patterns: ["-region$", "^kafka"] }
            basic_auth: { enabled: true, username: me, password: "${SECRET}" }
        - mapping: root = [content().string(), @http_status_code]
    "#;
    expect![[r#"
        out <- ["made",201] [trace=t1] [host=elsewhere] [other=1] [x-region=eu]
    "#]]
    .assert_eq(&run(&server, steps, &[r#"{"id":7}"#]));
    let [request] = &server.requests()[..] else { panic!("expected one request") };
    assert_eq!((&*request.line, &*request.body), ("PUT /orders", r#"{"id":7}"#));
    let headers = ["x-id", "trace", "other", "authorization", "content-type", "host"].map(|name| request.header(name));
    let (basic, host) = (Some("Basic bWU6aHVudGVyMg=="), server.url.strip_prefix("http://"));
    assert_eq!(headers, [Some("7"), Some("t1"), None, basic, Some("application/octet-stream"), host]);
}

#[test]
fn a_status_decides_the_failure_and_the_attempts() {
    let server = statuses();
    let keys = "retries: 2, retry_period: 1ms, drop_on: [404], successful_on: [409], transient_on: [423]";
    let steps = format!("- http: {{url: 'URL/${{SECRET}}?key=${{SECRET}}', {keys}}}");
    let codes = ["400", "401", "404", "408", "423", "429", "503"];
    expect![[r#"
        fault http -5 at stages.s.processors.0 (http): the server answered 400 Bad Request
        fault http -5 at stages.s.processors.0 (http, transient): the server answered 401 Unauthorized
        fault http -5 at stages.s.processors.0 (http): the server answered 404 Not Found
        fault http -5 at stages.s.processors.0 (http, transient): the server answered 408 Request Timeout
        fault http -5 at stages.s.processors.0 (http, transient): the server answered 423 Locked
        fault http -5 at stages.s.processors.0 (http, transient): the server answered 429 Too Many Requests
        fault http -5 at stages.s.processors.0 (http, transient): the server answered 503 Service Unavailable
    "#]]
    .assert_eq(&run(&server, &steps, &codes));
    let requests = server.requests();
    assert_eq!(codes.map(|code| requests.iter().filter(|request| request.body == code).count()), [1, 1, 1, 3, 3, 3, 3]);
    let status =
        "- http: {url: URL, retries: 0, successful_on: [409]}\n- catch: []\n- mapping: root = @http_status_code";
    assert_eq!(run(&server, status, &["409", "500"]), "out <- 409\nout <- 500\n");
}

#[test]
fn a_later_attempt_may_succeed() {
    let calls = AtomicUsize::new(0);
    let server = Server::start(move |_| reply(["503", "429", "200"][calls.fetch_add(1, Ordering::Relaxed)], "ok"));
    assert_eq!(run(&server, "- http: {url: URL, retry_period: 1ms}", &["x"]), "out <- ok\n");
    assert_eq!(server.connections(), 1);
}

#[test]
fn no_answer_is_transient_and_quotes_no_url() {
    let silent = Server::start(|_| Vec::new());
    expect![[r#"
        fault timeout -6 at stages.s.processors.0 (http, transient): the request timed out after 50ms
    "#]]
    .assert_eq(&run(&silent, "- http: {url: URL, retries: 0, timeout: 50ms}", &["x"]));

    // A socket that is bound and does not listen keeps its port, and refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://me:${{SECRET}}@{}/?key=${{SECRET}}", socket.local_addr().unwrap());
    let shown = run(&silent, &format!("- http: {{url: '{url}', retries: 0}}"), &["x"]);
    assert!(shown.contains("(http, transient): cannot connect: Connection refused"), "{shown}");
}

#[test]
fn a_records_text_stays_text_in_a_url() {
    let server = echo();
    let steps = "- http: {verb: GET, url: 'URL/a/${! content() }/b?q=${! content() }&z=1', max_in_flight: 1}";
    expect![[r#"
        out <- 
        fault http -5 at stages.s.processors.0 (http): the record makes a segment of the URL's path empty, `.` or `..`
        fault http -5 at stages.s.processors.0 (http): the record makes a segment of the URL's path empty, `.` or `..`
        fault http -5 at stages.s.processors.0 (http): the record makes a segment of the URL's path empty, `.` or `..`
    "#]]
    .assert_eq(&run(&server, steps, &["w/x?y=1&z#é +%2e", "../x", ".", ""]));
    expect![[r#"
        [
            "GET /a/w%2Fx%3Fy%3D1%26z%23%C3%A9%20%2B%252e/b?q=w%2Fx%3Fy%3D1%26z%23%C3%A9%20%2B%252e&z=1",
        ]
    "#]]
    .assert_debug_eq(&server.lines());

    let escaped = "- http: {verb: GET, url: 'URL/?a=${! content().escape_url_query() }&b=${! content() }'}";
    run(&server, escaped, &["1 &2"]);
    run(&server, "- http: {verb: GET, url: '${! content() }'}", &[&format!("{}/a/b?c=d", server.url)]);
    assert_eq!(server.lines(), ["GET /?a=1+%262&b=1%20%262", "GET /a/b?c=d"]);
}

#[test]
fn a_record_cannot_choose_the_host_unasked() {
    for url in
        ["http://localhost${! this.a }", "http://${! this.a }.localhost/", "${! this.a }/b", "http:///${! this.a }"]
    {
        let mistake = crate::harness::try_load(&topology_of(&format!("- http: {{url: '{url}'}}"))).unwrap_err();
        assert!(mistake.to_string().contains("a record could change the host"), "{mistake}");
    }
}

#[test]
fn a_records_text_cannot_add_a_header() {
    let server = echo();
    let steps = "- http: {url: URL, headers: {X-Name: '${! content() }'}}";
    expect![[r#"
        fault http -5 at stages.s.processors.0 (http): the value of the header x-name has a line break or a control character
    "#]].assert_eq(&run(&server, steps, &["a\r\nX-Admin: 1"]));
    assert!(server.requests().is_empty());
}

#[test]
fn credentials_follow_a_redirect_only_on_the_same_host() {
    let other = echo();
    let away = format!("307\nlocation: {}/there", other.url);
    let server = Server::start(move |request| match &*request.line {
        "POST /start" => reply("308\nlocation: /moved", ""),
        "POST /moved" => reply(&away, ""),
        _ => reply("303\nlocation: /loop", ""),
    });
    let keys = "headers: {X-Key: '${SECRET}'}, basic_auth: {username: me}, retries: 0";
    assert_eq!(run(&server, &format!("- http: {{url: URL/start, {keys}}}"), &["x"]), "out <- X\n");
    let secrets = |server: &Server| -> Vec<_> {
        let has = |it: &crate::server::Request| ["x-key", "authorization"].map(|name| it.header(name).is_some());
        server.requests().iter().map(has).collect()
    };
    assert_eq!((secrets(&server), secrets(&other)), (vec![[true; 2]; 2], vec![[false; 2]]));

    assert!(run(&server, "- http: {url: URL/loop}", &["x"]).contains("redirected more than 10 times"));
    assert_eq!(server.lines()[..2], ["POST /loop", "GET /loop"]);
    assert!(run(&server, "- http: {url: URL/start, follow_redirects: false, retries: 0}", &["x"]).contains("308"));
}

#[test]
fn requests_overlap_up_to_the_bound_and_keep_their_order() {
    let values: Vec<_> = (0..24).map(|number| number.to_string()).collect();
    let expected: String = values.iter().map(|value| format!("out <- {value}\n")).collect();
    let whole = format!("[{}]", values.join(","));
    for (before, values) in
        [("", values.iter().map(String::as_str).collect()), ("- unarchive: {format: json_array}\n", vec![&*whole])]
    {
        // Nothing is answered until four requests are open.
        let together = Barrier::new(4);
        let server = Server::start(move |request| (together.wait(), reply("200", &request.body)).1);
        let steps = format!("{before}- http: {{url: URL, max_in_flight: 4, parallel: true, timeout: 60s}}");
        assert_eq!(run(&server, &steps, &values), expected);
        assert!(server.connections() < 24, "connections are used again");
    }
}

#[test]
fn no_more_than_the_bound_are_open() {
    let (open, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = Arc::clone(&most);
    let server = Server::start(move |_| {
        seen.fetch_max(open.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        // This leaves room for a request too many to arrive.
        std::thread::sleep(std::time::Duration::from_millis(5));
        open.fetch_sub(1, Ordering::SeqCst);
        reply("200", "")
    });
    run(&server, "- http: {url: URL, max_in_flight: 2, timeout: 60s}", &["x"; 20]);
    assert!(matches!(most.load(Ordering::SeqCst), 1 | 2));
}

#[test]
fn a_long_response_fails_the_record() {
    expect![[r#"
        out <- FOUR
        fault http -5 at stages.s.processors.0 (http): the response is longer than `max_response_bytes`, which is 4
    "#]]
    .assert_eq(&run(&echo(), "- http: {url: URL, max_response_bytes: 4}", &["four", "seven"]));
}

#[test]
fn a_proxy_gets_the_request() {
    let (proxy, target) = (echo(), echo());
    assert_eq!(run(&proxy, &format!("- http: {{url: {}/a, proxy_url: URL}}", target.url), &["x"]), "out <- X\n");
    assert_eq!((proxy.lines(), target.connections()), (vec![format!("POST {}/a", target.url)], 0));
}

#[test]
fn tls_checks_the_server_and_shows_a_certificate() {
    let make = |name: &str| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let (ours, theirs, misnamed) = (make("client"), make("127.0.0.1"), make("elsewhere"));
    let directory = tempfile::tempdir().unwrap();
    let files = [("ca", theirs.cert.pem()), ("cert", ours.cert.pem()), ("key", ours.signing_key.serialize_pem())];
    for (name, text) in files.into_iter().chain([("misnamed", misnamed.cert.pem())]) {
        std::fs::write(directory.path().join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    let call = |server: &Server, keys: &str| {
        let keys = keys.replace("DIR", directory.path().to_str().unwrap());
        run(server, &format!("- http: {{url: URL, retries: 0, tls: {{enabled: true, {keys}}}}}"), &["x"])
    };
    let serve = |shown: &rcgen::CertifiedKey<rcgen::KeyPair>, demands_certificate: bool| {
        #[allow(deprecated, reason = "the product uses ring")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(ours.cert.der().clone()).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
        let verifier = if demands_certificate { verifier } else { verifier.allow_unauthenticated() };
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let key = shown.signing_key.serialize_der().try_into().unwrap();
        let config = config.with_client_cert_verifier(verifier.build().unwrap());
        let config = config.with_single_cert(vec![shown.cert.der().clone()], key).unwrap();
        Server::start_with(Some(config), |_| reply("200", "safe"))
    };

    let (open, closed, impostor) = (serve(&theirs, false), serve(&theirs, true), serve(&misnamed, false));
    assert!(call(&open, "").contains("cannot connect: invalid peer certificate"));
    assert_eq!(call(&open, "skip_cert_verify: true"), "out <- safe\n");
    assert_eq!(call(&open, &format!("root_cas: {:?}", theirs.cert.pem())), "out <- safe\n");
    let wrong_name = call(&impostor, "root_cas_file: DIR/misnamed");
    assert!(wrong_name.contains("invalid peer certificate") && !wrong_name.contains("127.0.0.1"), "{wrong_name}");
    assert!(call(&closed, "root_cas_file: DIR/ca").starts_with("fault http"));
    let mutual = "root_cas_file: DIR/ca, client_certs: [{cert_file: DIR/cert, key_file: DIR/key}]";
    assert_eq!(call(&closed, mutual), "out <- safe\n");
}

#[test]
fn what_is_lacking_or_broken_is_refused() {
    refused(
        "
        - http: {url: 'http://localhost/', oauth2: {}}
        - http: {url: 'localhost/${SECRET}'}
        - http: {url: 'http://localhost/', tls: {root_cas: nonsense}}
        - http: {url: 'http://localhost/', rate_limit: slow}
        ",
        expect![[r#"
            error: oauth2 needs client_id
             --> t.yaml:8:50
              |
            8 |       - http: {url: 'http://localhost/', oauth2: {}}
              |                                                  ^
            help: give token_url, client_id and client_secret

            error: expected a URL that starts with http:// or https://
             --> t.yaml:9:21
              |
            9 |       - http: {url: 'localhost/${SECRET}'}
              |                     ^^^^^^^^^^^^^^^^^^^^^

            error: expected certificates in PEM
              --> t.yaml:10:58
               |
            10 |       - http: {url: 'http://localhost/', tls: {root_cas: nonsense}}
               |                                                          ^^^^^^^^

            error: nothing in `rate_limit_resources` is labelled "slow"
              --> t.yaml:11:54
               |
            11 |       - http: {url: 'http://localhost/', rate_limit: slow}
               |                                                      ^^^^
            help: define it there, at the top level of the file
        "#]],
    );
}
