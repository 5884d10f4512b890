//! Prints each committed fault of a topic: `consume_faults BROKERS TOPIC GROUP`.
//!
//! Of Catchment it needs only `catchment-envelope`.

use catchment_envelope::{Fault, Original};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [brokers, topic, group] = &arguments[..] else { Err("usage: consume_faults BROKERS TOPIC GROUP")? };
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", group)
        // The record of an aborted fault is processed again, and may well succeed.
        .set("isolation.level", "read_committed")
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.offset.store", "false")
        .create()?;
    consumer.subscribe(&[topic])?;
    for message in consumer.iter() {
        // The client mends most errors by itself.
        let Ok(message) = message.inspect_err(|error| eprintln!("{error}")) else { continue };
        let Fault { envelope, original } = Fault::parse(message.payload().unwrap_or_default())?;
        let original = match original {
            Original::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            Original::Null | Original::Reference(_) => None,
        };
        let (id, code, what) = (envelope.id, envelope.code, envelope.what);
        println!("{}", serde_json::json!({ "id": id, "code": code, "what": what, "original": original }));
        consumer.store_offset_from_message(&message)?;
    }
    Ok(())
}
