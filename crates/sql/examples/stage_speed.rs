//! Times the first stage of each topology on one core, with no broker: from a record's bytes to its outcome.
//!
//! `cargo run --release -p catchment-sql --example stage_speed -- JSON_LINES_FILE TOPOLOGY…`

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use catchment_loader::load;
use catchment_plan::{LoadOptions, Stage};
use catchment_processors::{Arena, Outcome, Registry};
use catchment_record::{Input, Offset, Partition, Record};

const BATCH: usize = 500;
const ROUNDS: usize = 9;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (input, paths) = arguments.split_first().ok_or("usage: stage_speed JSON_LINES_FILE TOPOLOGY…")?;
    let input = std::fs::read_to_string(input)?;
    let lines: Vec<&str> = input.lines().collect();
    for path in paths {
        let (registry, metrics) = (&Registry::default(), &prometheus::Registry::new());
        let options = LoadOptions { environment: &|_| None, registry, metrics, brokers_overridden: true };
        let topology = load(path.as_ref(), &options).map_err(|mistakes| mistakes.to_string())?;
        let (mut arena, mut total, mut faults) = (Arena::new(), Duration::ZERO, 0);
        for batch in lines.chunks(BATCH) {
            // The best round leaves out the moments when another process had the core.
            let rounds = (0..ROUNDS).map(|_| time(&topology.stages[0], batch, &mut arena));
            let (best, faulted) = rounds.min().unwrap_or_default();
            (total, faults) = (total + best, faults + faulted);
        }
        let each = total.as_nanos() as f64 / lines.len() as f64;
        println!("{path}: {} records, {faults} faults, {each:.1} ns each", lines.len());
    }
    Ok(())
}

#[inline(never)]
fn time(stage: &Stage, batch: &[&str], arena: &mut Arena) -> (Duration, usize) {
    let (start, mut faults) = (Instant::now(), 0);
    for line in batch {
        let record = Record { value: Some(line.as_bytes()), ..Record::default() };
        let input = Input { topic: &stage.inputs[0].topic, partition: Partition(0), offset: Offset(0), record };
        faults += usize::from(matches!(black_box(stage.pipeline.process_now(&input, arena)), Outcome::Faulted(_)));
        arena.reset();
    }
    (start.elapsed(), faults)
}
