//! Compares random merge trees with a plain computation over all rows.

use std::collections::BTreeSet;

use catchment_aggregate::Function::{self, *};
use catchment_aggregate::{Aggregator, RowOrder};
use catchment_value::{Arena, Value};
use fastrand::Rng;

use crate::{MAX_STATE_BYTES, format_results, merge_randomly, parse_decimal};

const FUNCTIONS: [Function; 13] = [
    CountRows,
    Count,
    CountDistinct,
    Sum,
    Min,
    Max,
    Avg,
    First,
    Last,
    Collect,
    CollectDistinct,
    Percentile(0.3),
    GroupField,
];

/// A row's order, and its value in any type with the same number as a float. Floats add these quarters exactly.
fn generate_row<'a>(random: &mut Rng, index: u32, arena: &'a Arena) -> (RowOrder, Option<(Value<'a>, f64)>) {
    let (time_ms, partition, offset) = (random.i64(-2..2), random.i32(-1..2), random.i64(0..3));
    let number = f64::from(random.i32(-100..100)) / 4.0;
    let value = match random.u8(..6) {
        0 => None,
        1 => Some((number.into(), number)),
        2 => Some((parse_decimal(arena, &format!("{number:.2}")), number)),
        3 => Some((Value::NumberText(arena.join(&[&format!("{number:.3}")])), number)),
        _ => Some((Value::Int(number as i64), (number as i64) as f64)),
    };
    (RowOrder { time_ms, partition, offset, topic_hash: random.u32(..2), index }, value)
}

fn compute_quantile(sorted: &[f64], fraction: f64) -> f64 {
    let rank = (sorted.len() - 1) as f64 * fraction;
    let (low, high) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    if low == high { low } else { low * (1.0 - rank.fract()) + high * rank.fract() }
}

fn check_against_model(function: Function, row_count: usize, ordered: &[(Value<'_>, f64)], actual: Value<'_>) -> bool {
    let mut numbers: Vec<f64> = ordered.iter().map(|(_, number)| number + 0.0).collect();
    numbers.sort_by(f64::total_cmp);
    let (sum, count) = (numbers.iter().sum::<f64>(), numbers.len() as f64);
    let values: Vec<_> = ordered.iter().map(|(value, _)| value).collect();
    let expected = match function {
        CountRows => row_count as f64,
        Count => count,
        CountDistinct => numbers.chunk_by(|left, right| left == right).count() as f64,
        Collect => return format!("{actual:?}") == format!("Array({values:?})"),
        CollectDistinct => {
            numbers.dedup();
            return actual.as_array().unwrap().iter().map(|item| item.as_f64().unwrap()).eq(numbers);
        }
        Top(_) => unreachable!("`top.rs` has its model"),
        _ if numbers.is_empty() => return matches!(actual, Value::Null),
        First => return format!("{actual:?}") == format!("{:?}", values[0]),
        Last => return format!("{actual:?}") == format!("{:?}", values[values.len() - 1]),
        Sum => sum,
        Avg => sum / count,
        Min | GroupField => numbers[0],
        Max => numbers[numbers.len() - 1],
        Percentile(fraction) => compute_quantile(&numbers, fraction),
    };
    actual.as_f64() == Some(expected)
}

#[test]
fn every_merge_tree_gives_the_result_of_the_model() {
    for seed in 0..300 {
        let (random, arena) = (&mut Rng::with_seed(seed), &Arena::new());
        let functions: Vec<_> = (0..random.usize(1..6)).map(|_| random.choice(FUNCTIONS).unwrap()).collect();
        let aggregator = Aggregator::new(functions.clone(), MAX_STATE_BYTES);
        let max_row_count = random.choice([4, 200]).unwrap();
        let mut rows: Vec<_> =
            (0..random.u32(..max_row_count)).map(|index| generate_row(random, index, arena)).collect();
        let mut partials = vec![Vec::new(); rows.len()];
        for ((order, value), partial) in rows.iter().zip(&mut partials) {
            let values = vec![value.map_or(Value::Null, |(value, _)| value); functions.len()];
            aggregator.encode_row(&values, *order, arena, partial).unwrap();
        }
        let [state, other_state] = [(); 2].map(|()| merge_randomly(&aggregator, partials.clone(), random));
        assert_eq!(format_results(&aggregator, &state), format_results(&aggregator, &other_state), "seed {seed}");
        rows.sort_by_key(|(order, _)| (order.time_ms, order.partition, order.offset, order.topic_hash, order.index));
        let ordered: Vec<_> = rows.iter().filter_map(|(_, value)| *value).collect();
        for (function, actual) in functions.iter().zip(aggregator.finish(&state, &Arena::new()).unwrap()) {
            assert!(
                check_against_model(*function, rows.len(), &ordered, *actual),
                "seed {seed}: {function:?} {actual:?}"
            );
        }
    }
}

/// The results of `functions` that each take `floats`.
fn aggregate_floats(functions: &[Function], floats: &[f64], random: &mut Rng) -> Vec<f64> {
    let (aggregator, arena) = (Aggregator::new(functions.to_vec(), MAX_STATE_BYTES), Arena::new());
    let mut partials = vec![Vec::new(); floats.len()];
    for (float, partial) in floats.iter().zip(&mut partials) {
        aggregator.encode_row(&vec![(*float).into(); functions.len()], RowOrder::default(), &arena, partial).unwrap();
    }
    let state = merge_randomly(&aggregator, partials, random);
    aggregator.finish(&state, &Arena::new()).unwrap().iter().map(|result| result.as_f64().unwrap()).collect()
}

/// One IEEE 754 addition or division is correctly rounded, so it is the reference where the other rows cancel.
#[test]
fn float_sums_and_means_are_correctly_rounded() {
    for seed in 0..2_000 {
        let random = &mut Rng::with_seed(seed);
        let any_exponent = random.u64(..2_044);
        let base_exponent = random.choice([0, 2_043, any_exponent]).unwrap();
        let mut generate_float =
            |exponents| f64::from_bits(random.u64(..2) << 63 | random.u64(exponents) << 52 | random.u64(..1 << 52));
        let [left, right] = [(); 2].map(|()| generate_float(base_exponent..base_exponent + 4));
        let cancelled = generate_float(0..2_047);
        let sum = aggregate_floats(&[Sum], &[left, right, cancelled, -cancelled], random);
        assert_eq!(sum, [left + right], "seed {seed}");
        let mean = aggregate_floats(&[Avg], &[left, right, -right, cancelled, -cancelled, 0.0], random);
        assert_eq!(mean, [left / 6.0], "seed {seed}");
    }
}

#[test]
fn percentiles_drop_the_fewest_bits_that_fit() {
    for (seed, row_count) in [(0, 8_192), (1, 8_193), (2, 20_000)] {
        let random = &mut Rng::with_seed(seed);
        let floats: Vec<f64> = (0..row_count).map(|_| random.f64() * 2e3 - 1e3).collect();
        let truncate_bits = |bit_count: u32| floats.iter().map(move |float| float.to_bits() >> bit_count << bit_count);
        let bit_count = (0..).find(|bit_count| BTreeSet::from_iter(truncate_bits(*bit_count)).len() <= 8_192).unwrap();
        assert_eq!(bit_count == 0, row_count == 8_192);
        let mut sorted: Vec<f64> = truncate_bits(bit_count).map(f64::from_bits).collect();
        sorted.sort_by(f64::total_cmp);
        let expected = [0.1, 0.99].map(|fraction| compute_quantile(&sorted, fraction));
        assert_eq!(aggregate_floats(&[Percentile(0.1), Percentile(0.99)], &floats, random), expected, "seed {seed}");
    }
}
