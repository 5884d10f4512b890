//! Times every Bloblang function and method, and every processor, on a small and a large input.
//!
//! One operation makes a message from bytes, runs the mapping or the steps, and writes the result as bytes.

mod language;
mod processors;

use std::io::{self, BufRead};
use std::time::{Duration, Instant};

use anyhow::bail;
use serde_json::Value;

use crate::language::Case;

/// The product's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "usage: catchment-bench [WORD]      a table of all that has WORD in its name
       catchment-bench --examples  the documented examples as JSON Lines, each with `ns`
       catchment-bench --cases     adds `ns` to JSON Lines with `mapping`, `input` and `meta` on standard input";

const ROUND: Duration = Duration::from_millis(15);
const ROUNDS: usize = 5;

/// Something to time.
struct Job {
    bytes: usize,
    operation: Box<dyn FnMut()>,
}

/// A function, method or processor, on both inputs.
struct Row {
    name: String,
    small: Job,
    large: Job,
    /// How the large input was made.
    growth: &'static str,
}

impl Job {
    /// The nanoseconds that one operation takes, in the median round.
    fn time(&mut self) -> f64 {
        let mut round = |count: u32| {
            let start = Instant::now();
            (0..count).for_each(|_| (self.operation)());
            start.elapsed()
        };
        let mut count = 1;
        while round(count) < ROUND {
            count *= 2;
        }
        let mut rounds = [(); ROUNDS].map(|()| round(count));
        rounds.sort();
        rounds[ROUNDS / 2].as_nanos() as f64 / f64::from(count)
    }
}

fn main() -> anyhow::Result<()> {
    match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => table(""),
        [word] if !word.starts_with('-') => table(word),
        [flag] if flag == "--examples" => language::examples().try_for_each(annotate),
        [flag] if flag == "--cases" => {
            io::stdin().lock().lines().try_for_each(|line| annotate(serde_json::from_str(&line?)?))
        }
        _ => bail!(USAGE),
    }
}

fn table(word: &str) -> anyhow::Result<()> {
    println!("{:<32} {:>7} {:>10} {:>9} {:>12}  large input", "", "bytes", "ns", "bytes", "ns");
    for Row { name, mut small, mut large, growth } in language::rows()?.into_iter().chain(processors::rows()?) {
        if name.contains(word) {
            let (little, much) = (small.time(), large.time());
            println!("{name:<32} {:>7} {little:>10.0} {:>9} {much:>12.0}  {growth}", small.bytes, large.bytes);
        }
    }
    Ok(())
}

/// Prints the case with its time, or with the reason that it has none.
fn annotate(mut line: Value) -> anyhow::Result<()> {
    match Case::from_json(&line).job() {
        Ok(mut job) => line["ns"] = job.time().into(),
        Err(error) => line["error"] = error.to_string().into(),
    }
    println!("{line}");
    Ok(())
}

#[test]
fn every_function_method_and_processor_has_cases_that_run() {
    let expected = catchment_bloblang::stdlib::declarations().len() + processors::list_timed_processors().len();
    assert_eq!(language::rows().unwrap().len() + processors::rows().unwrap().len(), expected);
}
