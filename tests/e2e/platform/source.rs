//! A model of a source table, which writes its changes as Debezium does with Avro.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::service::get_tier;
use crate::harness::registry::{Registry, add_prefix};
use crate::harness::{Job, Random, Record};

const PARTITION_COUNT: u64 = 2;
/// Random changes go to so few rows that each has many.
const ROW_COUNT: u64 = 40;
/// 2027-01-01T00:00:00Z.
const START_MICROS: i64 = 1_798_761_600_000_000;

#[derive(Clone, Copy)]
pub struct Order {
    pub customer_id: u64,
    pub total_cents: i64,
}

pub struct SourceTable {
    name: &'static str,
    key_schema_id: u32,
    value_schema_id: u32,
    /// Each row with the number of the change that wrote it.
    rows: BTreeMap<u64, (Order, i64)>,
    change_count: i64,
    random: Random,
    unsent: Vec<Record>,
}

fn build_envelope_schema(namespace: &str) -> Value {
    let total = json!({"type": "bytes", "logicalType": "decimal", "precision": 18, "scale": 2,
        "connect.name": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "2"}});
    let row = json!({"type": "record", "name": "Value", "fields": [
        {"name": "id", "type": "long"},
        {"name": "customer_id", "type": ["null", "long"], "default": null},
        {"name": "total", "type": ["null", total], "default": null},
        {"name": "updated_at", "default": null,
         "type": ["null", {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}]},
    ]});
    let source = json!({"type": "record", "name": "Source", "namespace": "io.debezium.connector.postgresql",
        "fields": [{"name": "ts_ms", "type": "long"}, {"name": "table", "type": "string"}]});
    json!({"type": "record", "name": "Envelope", "namespace": namespace, "fields": [
        {"name": "before", "type": ["null", row], "default": null},
        {"name": "after", "type": ["null", "Value"], "default": null},
        {"name": "source", "type": source},
        {"name": "op", "type": "string"},
    ]})
}

fn encode_long(value: i64) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), ((value << 1) ^ (value >> 63)) as u64);
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

fn encode_bytes(bytes: &[u8]) -> Vec<u8> {
    [&encode_long(bytes.len() as i64), bytes].concat()
}

/// A union of null and one other type.
fn encode_optional(value: Option<Vec<u8>>) -> Vec<u8> {
    [encode_long(value.is_some().into()), value.unwrap_or_default()].concat()
}

/// The `before` of a delete has only the primary key.
fn encode_row(id: u64, row: Option<(Order, i64)>) -> Vec<u8> {
    let columns = [
        row.map(|(order, _)| encode_long(order.customer_id as i64)),
        row.map(|(order, _)| encode_bytes(&order.total_cents.to_be_bytes())),
        row.map(|(_, change_number)| encode_long(START_MICROS + change_number)),
    ];
    [encode_long(id as i64), columns.map(encode_optional).concat()].concat()
}

impl SourceTable {
    /// Creates the table's topic, and registers its schemas.
    pub fn create(job: &Job, name: &'static str, seed: u64) -> Self {
        let topic = format!("pg.public.{name}");
        job.kafka().create(&topic, PARTITION_COUNT as i32, &[]);
        let (registry, topic) = (Registry::get_shared(), job.kafka().name(&topic));
        let key =
            json!({"type": "record", "name": "Key", "namespace": topic, "fields": [{"name": "id", "type": "long"}]});
        let [key_schema_id, value_schema_id] = [("key", key), ("value", build_envelope_schema(&topic))]
            .map(|(part, schema)| registry.register_schema(&format!("{topic}-{part}"), "AVRO", &schema.to_string()));
        let (rows, change_count, unsent) = Default::default();
        Self { name, key_schema_id, value_schema_id, rows, change_count, random: Random(seed), unsent }
    }

    /// Inserts or updates the row `id`, or deletes it if `order` is `None`.
    pub fn apply_change(&mut self, id: u64, order: Option<Order>) {
        self.change_count += 1;
        let row = order.map(|order| (order, self.change_count));
        let operation = match row {
            Some(row) => self.rows.insert(id, row).map_or("c", |_| "u"),
            None => self.rows.remove(&id).map(|_| "d").expect("only an existing row is deleted"),
        };
        let envelope = [
            encode_optional(row.is_none().then(|| encode_row(id, None))),
            encode_optional(row.is_some().then(|| encode_row(id, row))),
            encode_long(START_MICROS / 1000),
            encode_bytes(self.name.as_bytes()),
            encode_bytes(operation.as_bytes()),
        ];
        let tombstone = Record { partition: (id % PARTITION_COUNT) as i32, ..Record::default() }
            .with_key(add_prefix(self.key_schema_id, &encode_long(id as i64)));
        self.unsent
            .push(Record { value: Some(add_prefix(self.value_schema_id, &envelope.concat())), ..tombstone.clone() });
        self.unsent.extend(row.is_none().then_some(tombstone));
    }

    pub fn apply_random_changes(&mut self, count: usize) {
        for _ in 0..count {
            let (id, is_delete) = (self.random.below(ROW_COUNT), self.random.below(4) == 0);
            // More digits than a float holds.
            let total_cents = 10_000_000_000_000_000 + self.random.below(1_000_000) as i64;
            let order = Order { customer_id: self.random.below(100), total_cents };
            self.apply_change(id, (!is_delete || !self.rows.contains_key(&id)).then_some(order));
        }
    }

    /// Produces the changes since the last call.
    pub fn publish_changes(&mut self, job: &Job) {
        job.kafka().produce(&format!("pg.public.{}", self.name), &std::mem::take(&mut self.unsent));
    }

    /// The rows as `psql` prints them from the sink's table, each with its id.
    pub fn format_rows(&self) -> impl Iterator<Item = (u64, String)> {
        self.rows.iter().map(|(id, (Order { customer_id, total_cents }, change_number))| {
            let (total, tier) = (format!("{}.{:02}", total_cents / 100, total_cents % 100), get_tier(*customer_id));
            (*id, format!("{}|{id}|{customer_id}|{tier}|{total}|2027-01-01 00:00:00.{change_number:06}", self.name))
        })
    }
}
