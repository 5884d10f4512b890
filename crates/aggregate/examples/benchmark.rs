//! Prints the time for each row: `cargo run --release -p catchment-aggregate --example benchmark`.

use std::hint::black_box;
use std::time::Instant;

use catchment_aggregate::Function::{self, *};
use catchment_aggregate::{Aggregator, FixedWindows, Ranking, RowOrder, Ties};
use catchment_value::stored::{decode_value, encode_key, encode_value, to_epoch_millis};
use catchment_value::{Arena, Value};

const ROW_COUNT: i64 = 100_000;

/// Prints the fastest of several runs. Each starts with an empty buffer, whose final length is printed too.
fn measure_rows(name: &str, mut process_row: impl FnMut(i64, &mut Vec<u8>, &Arena)) {
    let mut arena = Arena::new();
    let run_once = |_| {
        let (mut buffer, start) = (Vec::new(), Instant::now());
        for index in 0..ROW_COUNT {
            process_row(black_box(index), &mut buffer, &arena);
            arena.reset();
        }
        (start.elapsed(), buffer.len())
    };
    let (elapsed, length) = (0..9).map(run_once).min().expect("there are several runs");
    println!("{:7.1} ns {length:8} bytes  {name}", elapsed.as_nanos() as f64 / ROW_COUNT as f64);
}

fn measure_functions<const N: usize>(
    name: &str,
    functions: [Function; N],
    create_value: impl Fn(i64) -> Value<'static>,
) {
    let (aggregator, mut partial) = (Aggregator::new(functions.to_vec(), 8 << 20), Vec::new());
    measure_rows(&format!("{functions:?} of {name}"), |index, state, arena| {
        let value = match create_value(index * 7_919 % 100_003) {
            Value::Int(integer) => Value::Int(integer),
            other => other.deep_copy(arena.bump(), 0).unwrap(),
        };
        let values = functions.map(|function| if function == GroupField { Value::Int(1_007) } else { value });
        let order = RowOrder { time_ms: 1_700_000_000_000 + index, offset: index, ..RowOrder::default() };
        aggregator.encode_row(&values, order, arena, &mut partial).unwrap();
        aggregator.merge(state, &partial).unwrap();
    });
}

/// A row of Nexmark's query 15: two ids that mostly repeat, each counted in total and in one of three price ranges.
fn measure_distinct_counts() {
    let (aggregator, mut partial) =
        (Aggregator::new([[CountRows; 4], [CountDistinct; 4], [CountDistinct; 4]].concat(), 900_000), Vec::new());
    let mut random = fastrand::Rng::with_seed(1);
    measure_rows("eight distinct counts of recent ids", |index, state, arena| {
        let mut values = [Value::Null; 12];
        let range_index = random.usize(1..4);
        for (first_index, id) in [(4, index / 46 + random.i64(0..1_000)), (8, index / 15 + random.i64(0..100))] {
            (values[first_index], values[first_index + range_index]) = (Value::Int(id), Value::Int(id));
        }
        aggregator.encode_row(&values, RowOrder::default(), arena, &mut partial).unwrap();
        aggregator.merge(state, &partial).unwrap();
    });
}

fn main() {
    measure_distinct_counts();
    measure_functions("integers", [GroupField, CountRows, Sum, Max], Value::Int);
    measure_functions("integers", [GroupField, Avg, Min], Value::Int);
    measure_functions("floats", [Sum, Max], |number| Value::Float(number as f64 / 7.0));
    measure_functions("JSON numbers", [Sum, Max], |number| Value::NumberText(["19.99", "0.5"][number as usize % 2]));
    for function in [Last, CountDistinct, Collect, Percentile(0.99)] {
        measure_functions("integers", [function], Value::Int);
    }
    for (limit, ties) in [(1, Ties::Rank), (100, Ties::Earliest)] {
        let top = Top(Ranking { limit, descending_mask: 1, nulls_first_mask: 0, ties });
        let (aggregator, mut partial) = (Aggregator::new(vec![top], 8 << 20), Vec::new());
        measure_rows(&format!("top {limit} by {ties:?}"), |index, state, arena| {
            let input = Value::array(arena, [Value::Int(index * 7_919 % 100_003), Value::Bytes(&[0; 100])]);
            aggregator
                .encode_row(&[input], RowOrder { offset: index, ..RowOrder::default() }, arena, &mut partial)
                .unwrap();
            aggregator.merge(state, &partial).unwrap();
        });
    }
    for (name, zone) in [("UTC", None), ("New York", jiff::tz::TimeZone::get("America/New_York").ok())] {
        let windows = FixedWindows::new(60_000, 60_000, zone).unwrap();
        measure_rows(&format!("tumbling window in {name}"), |index, _, _| {
            windows.visit_windows(1_700_000_000_000 + index, |start, end| _ = black_box((start, end)));
        });
    }
    measure_rows("integer key", |index, _, arena| _ = black_box(encode_key(Value::Int(index), arena)));
    measure_rows("RFC 3339", |_, _, _| _ = black_box(to_epoch_millis(black_box("2024-03-10T07:15:42.123Z".into()))));
    let json = br#"{"auction":1007,"bidder":2001,"price":73134520,"channel":"channel-7568","at":1700000000000}"#;
    measure_rows("parse JSON, encode and decode it", |_, bytes, arena| {
        bytes.clear();
        encode_value(Value::parse_json(arena, json).unwrap(), arena, bytes).unwrap();
        black_box(decode_value(&mut &bytes[..], arena).unwrap());
    });
}
