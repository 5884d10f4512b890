//! A case for each processor.

use std::cell::RefCell;
use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, anyhow, ensure};
use catchment_bloblang::compression::Codec;
use catchment_processors::stateful::{Effects, StateReader, StateSession, StoredEntry};
use catchment_processors::{Arena, Destination, Failure, Outcome, Output, Registry};
use catchment_record::{Input, Offset, Partition, Record};
use catchment_topology::{LoadOptions, load_text};
use serde_json::json;

use crate::{Job, Row};

/// Each processor's steps. `EDIT` is a mutation that sets one field, `ITEMS` makes a record of each item, and `ENCODE`
/// encodes with the registry's schema.
const CASES: &[(&str, &str)] = &[
    ("aggregate", "{aggregate: {by: {id: this.id}, window: {tumbling: 1m}, values: {total: {sum: this.id}}}}"),
    ("archive", "ITEMS, {archive: {format: json_array}}"),
    ("avro", "{avro: {operator: from_json, encoding: binary, schema_path: schemas/order.avsc}}"),
    ("bloblang", "{bloblang: root.count = this.items.length()}"),
    ("bounds_check", "{bounds_check: {}}"),
    ("branch", "{branch: {processors: [EDIT], result_map: root.copy = this.next}}"),
    ("cache", "{cache: {resource: shared, operator: set, key: '${! this.id }', value: x, same_partition: true}}"),
    ("cached", "{cached: {cache: shared, key: '${! @kafka_topic }', processors: [EDIT]}}"),
    ("catch", "{fail: {message: no}}, {catch: [EDIT]}"),
    ("compress", "{compress: {algorithm: gzip}}"),
    (
        "debezium",
        r#"{mapping: 'root = {"op": "c", "before": null, "after": this, "source": {"table": "orders"}}'}, {debezium: {}}"#,
    ),
    ("decompress", "{decompress: {algorithm: gzip}}"),
    ("dedupe", "{dedupe: {key: '${! this.id }', within: 1h, same_partition: true}}"),
    ("fail", "{fail: {message: 'order ${! this.id } is wrong'}}"),
    ("for_each", "ITEMS, {for_each: [EDIT]}"),
    ("http", "{http: {url: '${ECHO}'}}"),
    ("javascript", "{javascript: {code: 'benthos.v0_msg_set_structured(benthos.v0_msg_as_structured().items)'}}"),
    ("join", "{join: {with: other, within: 1m, into: other, on: {left: this.id, right: this.id}}}"),
    ("json_schema", "{json_schema: {schema: {properties: {items: {items: {required: [id, price]}}}}}}"),
    ("log", "{log: {level: DEBUG, message: 'order ${! this.id } is below the level that is logged'}}"),
    ("lookup", "{lookup: {table: empty, key: this.id, into: row, missing: keep}}"),
    ("mapping", "{mapping: 'root.total = this.items.map_each(item -> item.price).sum()'}"),
    ("metric", "{metric: {type: counter, name: orders, labels: {id: '${! this.id }'}}}"),
    ("mutation", "EDIT"),
    ("noop", "{noop: {}}"),
    ("processors", "{processors: [EDIT]}"),
    ("protobuf", "{protobuf: {operator: from_json, message: Order, import_paths: [schemas]}}"),
    ("rate_limit", "{rate_limit: {resource: shared}}"),
    ("resource", "{resource: shared}"),
    ("retry", "{retry: {processors: [EDIT]}}"),
    ("schema_registry_decode", "ENCODE, {schema_registry_decode: {url: '${ECHO}'}}"),
    ("schema_registry_encode", "ENCODE"),
    ("sleep", "{sleep: {duration: 0s}}"),
    ("split", "ITEMS, {split: {size: 10}}"),
    ("switch", "{switch: [{check: this.id < 0, processors: []}, {processors: [EDIT]}]}"),
    ("try", "{try: [EDIT]}"),
    ("try_catch", "{try_catch: {processors: [{fail: {message: no}}], catch: [EDIT]}}"),
    ("unarchive", "ITEMS"),
    ("while", "{while: {check: this.id < 10, processors: [{mutation: root.id = this.id + 1}]}}"),
    (
        "with_state",
        "{with_state: {key: '${! this.id }', ttl: 1h, same_partition: true, processors: [{mutation: meta state = 1}]}}",
    ),
];

const TOPOLOGY: &str = "
name: bench
processor_resources: [{label: shared, mutation: root.next = this.id + 1}]
cache_resources: [{label: shared, memory: {}}]
tables: {empty: {from: rows}}
rate_limit_resources: [{label: shared, local: {count: 1000000000}}]
stages: {only: {from: in, to: out, tombstones: drop, processors: [STEPS]}}";

/// A keyed step is timed up to its effects, without its store and its repartition. Every key is new.
struct EmptyTask;

impl StateReader for EmptyTask {
    fn read_entry<'a>(&self, _: usize, _: &[u8], _: &'a Arena) -> Option<StoredEntry<'a>> {
        None
    }
}

impl Destination for EmptyTask {
    fn refusal<'a>(&self, _: &Input<'_>, _: &Output<'a>, _: &'a bumpalo::Bump) -> Option<Failure<'a>> {
        None
    }
}

/// All processors but those that need a database.
pub fn list_timed_processors() -> Vec<String> {
    let needs_database = |name: &&str| ["sql_insert", "sql_raw", "sql_select"].contains(name);
    Registry::default().names().filter(|name| !needs_database(name)).map(str::to_owned).collect()
}

pub fn rows() -> anyhow::Result<Vec<Row>> {
    let echo = start_echo_server()?;
    let row = |name: &str| {
        let (_, steps) = CASES.iter().find(|(it, _)| *it == name).context("add one to benches/steps")?;
        let (small, large) = (job(name, steps, 2, &echo)?, job(name, steps, 1_000, &echo)?);
        anyhow::Ok(Row { name: format!("processor {name}"), small, large, growth: "an order of 1,000 items" })
    };
    list_timed_processors().iter().map(|name| row(name).with_context(|| format!("{name} has no case"))).collect()
}

fn job(name: &str, steps: &str, items: u32, echo: &str) -> anyhow::Result<Job> {
    let steps = steps.replace("EDIT", "{mutation: root.next = this.id + 1}");
    let steps = steps.replace("ITEMS", "{mapping: root = this.items}, {unarchive: {format: json_array}}");
    let steps = steps.replace("ENCODE", "{schema_registry_encode: {url: '${ECHO}', subject: orders}}");
    let (registry, metrics) = (&Registry::default(), &prometheus::Registry::new());
    let options = LoadOptions { environment: &|_| Some(echo.to_owned()), registry, metrics, brokers_overridden: true };
    let topology = load_text(
        concat!(env!("CARGO_MANIFEST_DIR"), "/bench.yaml").as_ref(),
        &TOPOLOGY.replace("STEPS", &steps),
        &options,
    );
    let pipeline = topology.map_err(|mistakes| anyhow!("{mistakes}"))?.stage("only")?.pipeline.clone();

    let item = |id| json!({ "id": id, "name": format!("item number {id}"), "price": f64::from(id) + 0.25 });
    let mut value = json!({ "id": 7, "items": (0..items).map(item).collect::<Vec<_>>() }).to_string().into_bytes();
    let bytes = value.len();
    if name == "decompress" {
        Codec::Gzip.compress(-1, &std::mem::take(&mut value), &mut value)?;
    }
    let (mut arena, runtime) = (Arena::new(), tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let effects = RefCell::new(Effects::default());
    let mut is_written = move || {
        arena.reset();
        let record = Record { value: Some(black_box(&value)), ..Record::default() };
        let input = Input { topic: "in", partition: Partition(0), offset: Offset(0), record };
        if let Some(dataflow) = pipeline.get_dataflow() {
            effects.borrow_mut().clear();
            let source = &dataflow.sources[0];
            let mut session = StateSession::new(dataflow.get_source_segment(source), &EmptyTask, &effects, 0);
            session.time_policy = source.time_policy.as_ref();
            let outcome = pipeline.process_with_state(&input, &arena, &EmptyTask, &session);
            return !matches!(black_box(outcome), Outcome::Faulted(_)) && !effects.borrow().is_empty();
        }
        let outcome = match pipeline.waits() {
            true => runtime.block_on(pipeline.process(&input, &arena)),
            false => pipeline.process_now(&input, &arena),
        };
        matches!(black_box(outcome), Outcome::Written(_))
    };
    let expected = name != "fail";
    ensure!(is_written() == expected, "its record has the wrong outcome");
    Ok(Job { bytes, operation: Box::new(move || assert_eq!(is_written(), expected)) })
}

fn start_echo_server() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/", listener.local_addr()?);
    thread::spawn(move || listener.incoming().flatten().for_each(|socket| drop(thread::spawn(|| echo(socket)))));
    Ok(url)
}

/// Returns each request's body. To a GET it responds as a schema registry that has one schema.
fn echo(socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut socket = BufReader::new(socket);
    loop {
        let head: Vec<_> = socket.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        if head.first().is_some_and(|line| line.starts_with("GET ")) {
            let body = json!({ "id": 1, "version": 1, "schema": include_str!("../schemas/order.avsc") }).to_string();
            write!(socket.get_mut(), "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
            continue;
        }
        let lengths: Vec<u64> =
            head.iter().filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).collect();
        let [length] = lengths[..] else { return Ok(()) };
        let mut response = format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n").into_bytes();
        socket.by_ref().take(length).read_to_end(&mut response)?;
        socket.get_mut().write_all(&response)?;
    }
}
