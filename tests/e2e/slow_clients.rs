//! Clients of the `http` source that stall must not keep others from being served.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;

use crate::harness::*;

/// The timeout outlasts the test, so only an eviction can free what a stalled client holds.
fn start_node(limits: &str) -> (Job, Process, Client) {
    let source = format!("{{http: {{listen: '127.0.0.1:0', timeout: 10m, {limits}}}}}");
    let job = Job::new(Log::Embedded, &format!("stages: {{api: {{from: {source}, to: T.out}}}}"));
    let node = job.start(&[]);
    let client = Client::of(&node);
    node.await_state("api", "running");
    (job, node, client)
}

fn is_closed(mut socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    !socket.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn others_are_served_while_clients_stall_in_every_phase() {
    let stalled_requests = [
        "",
        "POST / HTTP/1.1\r\nx: ",
        "POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\n1",
        "POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n1\r\n1\r\n",
        "GET / HTTP/1.1\r\n\r\n",
    ];
    let (job, _node, client) = start_node("max_in_flight: 4, max_connections: 8");
    for (id, request) in (0..).zip(stalled_requests) {
        let _stalled: Vec<_> = (0..12).map(|_| client.open(request)).collect();
        assert_eq!(client.post("/", &good(id)).parts(), (200, &*good(id)), "{request:?}");
    }
    assert_eq!(numbers(&job.read("out"), "id"), [0, 1, 2, 3, 4]);
}

#[test]
fn incomplete_bodies_share_a_limit_and_the_slowest_is_closed() {
    let (_job, _node, client) = start_node("max_in_flight: 2, max_body_bytes: 100");
    let request = format!("POST / HTTP/1.1\r\ncontent-length: 100\r\n\r\n{}", "x".repeat(99));
    let stalled: Vec<_> = (0..5).map(|_| client.open(&request)).collect();
    let count_open = || stalled.iter().filter(|socket| !is_closed(socket)).count();
    wait_until("three uploads to be closed", || count_open() == 2);
    assert_eq!(client.post("/", &"y".repeat(100)).status, 200);
    wait_until("one more to be closed", || count_open() == 1);
}
