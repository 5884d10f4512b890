//! Tests of aggregates and windows through their public interface.

mod functions;
mod limits;
mod model;
mod stored_format;
mod top;
mod windows;

use catchment_aggregate::{AggregateError, Aggregator, RowOrder};
use catchment_value::{Arena, Decimal, Value};

const MAX_STATE_BYTES: usize = 1 << 20;

fn parse_decimal<'a>(arena: &'a Arena, text: &str) -> Value<'a> {
    Value::Decimal(Decimal::parse(arena, text).unwrap())
}

fn merge_row<'a>(
    aggregator: &Aggregator,
    state: &mut Vec<u8>,
    values: &[Value<'a>],
    offset: i64,
    arena: &'a Arena,
) -> Result<(), AggregateError> {
    let mut partial = Vec::new();
    aggregator.encode_row(values, RowOrder { offset, ..RowOrder::default() }, arena, &mut partial)?;
    aggregator.merge(state, &partial)
}

/// The results with their types.
fn format_results(aggregator: &Aggregator, state: &[u8]) -> Vec<String> {
    aggregator.finish(state, &Arena::new()).unwrap().iter().map(|result| format!("{result:?}")).collect()
}

/// Merges `partials` in a random order and grouping.
fn merge_randomly(aggregator: &Aggregator, mut partials: Vec<Vec<u8>>, random: &mut fastrand::Rng) -> Vec<u8> {
    partials.push(Vec::new());
    let target_count = random.usize(1..=partials.len());
    random.shuffle(&mut partials);
    while partials.len() > 1 {
        let partial = partials.swap_remove(random.usize(..partials.len().min(target_count + 1)).max(1));
        let target_index = random.usize(..partials.len().min(target_count));
        aggregator.merge(&mut partials[target_index], &partial).unwrap();
    }
    partials.remove(0)
}
