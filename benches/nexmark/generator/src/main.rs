//! Prints the events of one type among the first `EVENT_COUNT` of the Nexmark benchmark, as JSON Lines.
//!
//! The events come from RisingWave's `nexmark` crate (Apache-2.0), which seeds each with its number. So equal arguments
//! give equal output.

use std::io::{BufWriter, Write};

use anyhow::{Context, bail};
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{Event, EventType};

const USAGE: &str = "usage: nexmark-events person|auction|bid EVENT_COUNT EVENTS_PER_SECOND";
/// 2024-12-31T23:59:00Z, so that the queries that group by day get two days from any input of over a minute.
const BASE_TIME_MS: u64 = 1_735_689_540_000;

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [event_type, event_count, events_per_second] = arguments.as_slice() else { bail!(USAGE) };
    let event_type = match event_type.as_str() {
        "person" => EventType::Person,
        "auction" => EventType::Auction,
        "bid" => EventType::Bid,
        _ => bail!(USAGE),
    };
    let event_count: u64 = event_count.parse().context("EVENT_COUNT must be an integer")?;
    let rate: std::num::NonZeroUsize =
        events_per_second.parse().context("EVENTS_PER_SECOND must be a positive integer")?;

    let config = NexmarkConfig {
        base_time: BASE_TIME_MS,
        first_rate: rate.get(),
        next_rate: rate.get(),
        ..NexmarkConfig::default()
    };
    let mut generator = EventGenerator::new(config).with_type_filter(event_type);
    let mut output = BufWriter::new(std::io::stdout().lock());
    while generator.global_offset() < event_count
        && let Some(event) = generator.next()
    {
        match event {
            Event::Person(person) => serde_json::to_writer(&mut output, &person),
            Event::Auction(auction) => serde_json::to_writer(&mut output, &auction),
            Event::Bid(bid) => serde_json::to_writer(&mut output, &bid),
        }?;
        output.write_all(b"\n")?;
    }
    Ok(output.flush()?)
}
