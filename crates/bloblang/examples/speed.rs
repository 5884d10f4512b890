//! Times one mapping on one core: parsing, mapping and writing each line of a file.
//!
//! `cargo run --release -p catchment-bloblang --example speed -- MAPPING_FILE JSON_LINES_FILE [--mutation]`

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use catchment_bloblang::{Arena, Env, Mapping, Message, Options};

/// Lines are timed in groups, each after it was copied, as a worker's batch has just been fetched.
const GROUP: usize = 500;
const ROUNDS: usize = 7;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [mapping, input, flags @ ..] = arguments.as_slice() else {
        return Err("usage: speed MAPPING_FILE JSON_LINES_FILE [--mutation]".into());
    };
    let mapping = Mapping::compile(&std::fs::read_to_string(mapping)?, &Options::default())?;
    let run = if flags == ["--mutation"] { Mapping::mutate } else { Mapping::map };
    let input = std::fs::read(input)?;
    let lines: Vec<&[u8]> = input.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).collect();

    let (mut arena, mut failed) = (Arena::new(), 0);
    // Each group counts with its best round, which leaves out the moments when another process had the core.
    let mut best = vec![Duration::MAX; lines.len().div_ceil(GROUP)];
    for _ in 0..ROUNDS {
        failed = 0;
        for (group, best) in lines.chunks(GROUP).zip(&mut best) {
            let group: Vec<Vec<u8>> = group.iter().map(|line| line.to_vec()).collect();
            let start = Instant::now();
            for line in &group {
                let output = run(&mapping, Message::new(&arena, line, None), &Env::new(&arena));
                let bytes = output.and_then(|output| output.map(|output| output.bytes(&arena)).transpose());
                failed += usize::from(black_box(bytes).is_err());
                arena.reset();
            }
            *best = start.elapsed().min(*best);
        }
    }
    let total: Duration = best.iter().sum();
    println!("{} records, {failed} failed, {} ns each", lines.len(), total.as_nanos() / lines.len().max(1) as u128);
    Ok(())
}
