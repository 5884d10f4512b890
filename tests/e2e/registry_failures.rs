//! What a stage does when the registry is down, is the wrong one, or lacks an id.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::registry::{Registry, add_prefix};
use crate::harness::*;

const DEFAULT_OUTAGE: Duration = Duration::from_secs(2);
const PARTITION_COUNT: u64 = 4;

/// A record of `id`, and of `version` more fields that are null and take no bytes.
fn build_schema(version: usize) -> String {
    let extra_fields =
        (0..version).map(|index| json!({"name": format!("extra{index}"), "type": "null", "default": null}));
    let fields: Vec<_> = [json!({"name": "id", "type": "long"})].into_iter().chain(extra_fields).collect();
    json!({"type": "record", "name": "Event", "fields": fields}).to_string()
}

fn encode_long(number: u64) -> Vec<u8> {
    let (mut rest, mut bytes) = (number << 1, Vec::new());
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    [bytes, vec![rest as u8]].concat()
}

fn create_record(schema_id: u32, id: u64) -> Record {
    Record::of(add_prefix(schema_id, &encode_long(id)))
}

/// One stage, `convert`, from `T.in` in Avro to `T.out`.
fn build_topology(url: &str, output_keys: &str, mapping: &str) -> String {
    format!(
        "schema_registry: {{url: '{url}'}}
streams: {{T.in: {{format: avro}}, T.out: {{{output_keys}}}}}
stages:
  convert: {{from: T.in, processors: [mapping: '{mapping}'], to: T.out}}"
    )
}

fn create_job(url: &str, output_keys: &str, partition_count: u64) -> Job {
    let job = Job::new(Log::Kafka, &build_topology(url, output_keys, "root.id = this.id"));
    job.kafka().create("in", partition_count as i32, &[]);
    job
}

fn register_version(registry: &Registry, job: &Job, version: usize) -> u32 {
    registry.register_schema(&job.expand("T.in-value"), "AVRO", &build_schema(version))
}

#[track_caller]
fn await_cause(node: &Process, expected: &str) {
    wait_until(&format!("/healthz to say {expected:?}"), || node.get("/healthz").1.contains(expected));
    node.await_state("convert", "waiting");
}

/// Forwards connections to a registry, or closes them at once.
struct Proxy {
    url: String,
    is_open: Arc<AtomicBool>,
}

impl Proxy {
    fn start(registry: &Registry) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let upstream = registry.url.split('/').nth(2).unwrap().to_owned();
        let url = registry.url.replace(&upstream, &listener.local_addr().unwrap().to_string());
        let proxy = Self { url, is_open: Arc::new(AtomicBool::new(true)) };
        let is_open = Arc::clone(&proxy.is_open);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| is_open.load(Ordering::SeqCst)) {
                let Ok(server) = TcpStream::connect(&upstream) else { continue };
                for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
                {
                    std::thread::spawn(move || std::io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
                }
            }
        });
        proxy
    }

    fn set_open(&self, is_open: bool) {
        self.is_open.store(is_open, Ordering::SeqCst);
    }
}

/// With `CATCHMENT_TEST_OUTAGE_SECONDS`, the test starts a registry of its own and kills it for that long. Otherwise only
/// the proxy goes down, since each start of a registry takes ten seconds.
#[test]
fn an_outage_under_load_faults_and_loses_nothing() {
    let kill_duration =
        std::env::var("CATCHMENT_TEST_OUTAGE_SECONDS").ok().map(|it| Duration::from_secs(it.parse().unwrap()));
    let registry = if kill_duration.is_some() { Registry::start_private() } else { Registry::get_shared() };
    let proxy = Proxy::start(&registry);
    let job = create_job(&proxy.url, "", PARTITION_COUNT);
    let schema_ids = [0, 1].map(|version| register_version(&registry, &job, version));
    let mut record_count = 0;
    let mut produce_batch = |schema_ids: &[u32]| {
        let create = |id: u64| Record {
            partition: (id % PARTITION_COUNT) as i32,
            ..create_record(schema_ids[(id / 10) as usize % schema_ids.len()], id)
        };
        job.kafka().produce("in", &(record_count..record_count + 100).map(create).collect::<Vec<_>>());
        record_count += 100;
        record_count
    };
    let node = job.start(&[]);
    node.await_settled("convert", produce_batch(&schema_ids[..1]));

    if kill_duration.is_some() {
        registry.kill()
    } else {
        proxy.set_open(false)
    }
    // A schema that the node has seen needs no registry.
    node.await_settled("convert", produce_batch(&schema_ids[..1]));
    produce_batch(&schema_ids);
    await_cause(&node, &format!("GET /schemas/ids/{} to the schema registry at {} failed", schema_ids[1], proxy.url));
    let end = Instant::now() + kill_duration.unwrap_or(DEFAULT_OUTAGE);
    while Instant::now() < end {
        produce_batch(&schema_ids);
        std::thread::sleep(Duration::from_millis(50));
    }
    node.await_state("convert", "waiting");

    if kill_duration.is_some() {
        // It restarts with no schemas, which the node must not see.
        proxy.set_open(false);
        registry.restart();
        assert_eq!([0, 1].map(|version| register_version(&registry, &job, version)), schema_ids);
    }
    proxy.set_open(true);
    let total_count = produce_batch(&schema_ids);
    node.await_settled("convert", total_count);
    node.await_state("convert", "running");
    node.terminate().expect(0);
    assert_eq!(job.read("!convert"), []);
    let ids: Vec<_> = job.read("out").iter().map(|record| record.json()["id"].as_u64().unwrap()).collect();
    for partition in 0..PARTITION_COUNT {
        let is_in_partition = |id: &u64| id % PARTITION_COUNT == partition;
        assert!(ids.iter().copied().filter(is_in_partition).eq((0..total_count).filter(is_in_partition)));
    }
}

#[test]
fn a_node_that_starts_in_an_outage_waits_to_register_its_schema() {
    let registry = Registry::get_shared();
    let proxy = Proxy::start(&registry);
    proxy.set_open(false);
    let job = create_job(&proxy.url, &format!("format: avro, schema: {}", build_schema(0)), 1);
    job.kafka().produce("in", &[create_record(register_version(&registry, &job, 0), 7)]);
    let node = job.start(&[]);
    await_cause(&node, &proxy.url);
    proxy.set_open(true);
    node.await_settled("convert", 1);
    let output_id = registry.fetch_latest(&job.expand("T.out-value"))["id"].as_u64().unwrap() as u32;
    assert_eq!(job.read_exactly::<1>("out")[0].value, create_record(output_id, 7).value);
}

#[test]
fn a_wrong_url_registry_or_password_makes_the_stage_wait() {
    let registry = Registry::get_shared();
    let empty_registry = Service::route(|request_line, _| {
        (404, json!({"error_code": if request_line.contains("/schemas/") { 40403 } else { 40401 }}).to_string())
    });
    let denying_registry = Service::respond(|_| (401, String::new()));
    let job = create_job(&registry.url, "", 1);
    job.kafka().produce("in", &[create_record(register_version(&registry, &job, 0), 7)]);
    for (url, expected) in [
        (format!("{}/wrong", registry.url), "check the registry's URL"),
        (empty_registry.url, "probably not the one"),
        (denying_registry.url.replace("//", "//ann:hunter2@"), "401 Unauthorized"),
    ] {
        let node = job.start(&["--registry", &url, "--log-level", "debug"]);
        await_cause(&node, expected);
        let log = node.get("/healthz").1 + &node.terminate().expect(0).stderr;
        assert!(!log.contains("hunter2"), "{log}");
    }
    assert_eq!(job.drain().counts("convert"), [1, 0, 0]);
    assert_eq!(job.read("!convert"), []);
}

#[test]
fn an_unknown_id_faults_one_record_and_faults_replay_byte_for_byte() {
    let registry = Registry::get_shared();
    let job = create_job(&registry.url, "format: avro", 1);
    let check = |condition: &str| format!(r#"root = if {condition} {{ throw("rejected") }}"#);
    job.rewrite(&build_topology(&registry.url, "format: avro", &check("this.id == 1")));
    let schema_id = register_version(&registry, &job, 0);
    // No encoder writes the number 1 in three bytes, so only a copy of the original can equal this record.
    let rejected = Record::of(add_prefix(schema_id, b"\x82\x80\x00")).with_key(b"\xff").with_header("h", Some(b"\0"));
    let (unknown, valid) = (create_record(8_888_888, 2), create_record(schema_id, 3));
    job.kafka().produce("in", &[rejected.clone(), unknown.clone(), valid.clone()]);
    assert_eq!(job.drain().counts("convert"), [1, 0, 2]);
    let [first_fault, second_fault] = job.read_exactly("!convert");
    assert_eq!([&rejected.value, &unknown.value], [&Some(first_fault.original()), &Some(second_fault.original())]);
    assert_has(&second_fault.fault().envelope.what, &["8888888"]);

    job.rewrite(&build_topology(&registry.url, "format: avro", &check("this.id == 0")));
    job.faults("replay", &["--all"]);
    assert_eq!(job.drain().counts("convert"), [1, 0, 1]);
    let [first, replayed] = job.read_exactly("out");
    assert_eq!((first.value, replayed.value, replayed.key), (valid.value, rejected.value, rejected.key));
    assert!(replayed.headers.contains(&rejected.headers[0]));
    assert_eq!(Some(job.read_exactly::<3>("!convert")[2].original()), unknown.value);
}

#[test]
fn the_header_framing_reads_and_writes_guids() {
    let registry = Service::route(|request_line, _| match request_line {
        "GET /schemas/guids/11111111-1111-1111-1111-111111111111" => {
            (200, json!({"schema": build_schema(1)}).to_string())
        }
        _ if request_line.ends_with(".out-value/versions/latest") => {
            let guid = "22222222-2222-2222-2222-222222222222";
            (200, json!({"id": 5, "guid": guid, "version": 1, "schema": build_schema(0)}).to_string())
        }
        _ => (404, json!({"error_code": 40403}).to_string()),
    });
    let job = create_job(&registry.url, "format: avro, framing: header", 1);
    let create = |guid_byte: u8, id| {
        Record::of(encode_long(id)).with_header("__value_schema_id", Some(&[[1].as_slice(), &[guid_byte; 16]].concat()))
    };
    let prefixed = Record::of([[1].as_slice(), &[0x11; 16], &encode_long(8)].concat());
    job.kafka().produce("in", &[create(0x11, 7), prefixed, create(0x33, 9)]);
    assert_eq!(job.drain().counts("convert"), [2, 0, 1]);
    for (output, expected) in job.read_exactly::<2>("out").into_iter().zip([create(0x22, 7), create(0x22, 8)]) {
        assert_eq!((output.value, output.headers), (expected.value, expected.headers));
    }
    let [fault] = job.read_exactly("!convert");
    assert_has(&fault.fault().envelope.what, &["33333333-3333-3333-3333-333333333333"]);
}
