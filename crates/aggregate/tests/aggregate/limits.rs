//! The limit on the size of a state.

use catchment_aggregate::Function::*;
use catchment_aggregate::{Aggregator, RowOrder};
use catchment_value::{Arena, Value};

use crate::{format_results, merge_row};

#[test]
fn a_full_state_refuses_new_values_and_accepts_repeats() {
    let (aggregator, arena) = (Aggregator::new(vec![CountRows, CountDistinct], 8_000), Arena::new());
    let mut state = Vec::new();
    let merge_key = |state: &mut Vec<u8>, key| merge_row(&aggregator, state, &[Value::Int(key); 2], 0, &arena);
    let mut distinct_count = 0;
    while merge_key(&mut state, distinct_count).is_ok() {
        merge_key(&mut state, distinct_count).unwrap();
        assert!(state.len() <= 8_000);
        distinct_count += 1;
    }
    assert!(state.len() > 7_500, "{}", state.len());
    let full_state = state.clone();
    let error = merge_key(&mut state, distinct_count).unwrap_err();
    assert_eq!((error.function_index, error.is_limit, &state), (Some(1), true, &full_state));
    (0..distinct_count).for_each(|key| merge_key(&mut state, key).unwrap());
    aggregator.merge(&mut state, &full_state).unwrap();
    assert!(state.len() <= 8_000);
    assert_eq!(format_results(&aggregator, &state), [5, 1].map(|factor| format!("Int({})", factor * distinct_count)));
}

#[test]
fn repeats_within_a_partial_do_not_count_against_the_limit() {
    let (aggregator, arena) = (Aggregator::new(vec![CountDistinct], 400), Arena::new());
    let (mut state, mut partial) = (Vec::new(), Vec::new());
    merge_row(&aggregator, &mut state, &[Value::Bytes(&[0; 300])], 0, &arena).unwrap();
    for _ in 0..7 {
        merge_row(&aggregator, &mut partial, &[Value::Bytes(&[1; 20])], 0, &arena).unwrap();
    }
    aggregator.merge(&mut state, &partial).unwrap();
    assert_eq!(format_results(&aggregator, &state), ["Int(2)"]);
}

#[test]
fn collect_stops_at_the_limit_and_keeps_its_rows() {
    let (aggregator, arena) = (Aggregator::new(vec![Last, Collect], 4_000), Arena::new());
    assert!(!aggregator.is_bounded());
    let (mut state, values) = (Vec::new(), [Value::Bytes(&[0; 900]), "item".into()]);
    let row_count =
        (0..).take_while(|offset| merge_row(&aggregator, &mut state, &values, *offset, &arena).is_ok()).count();
    assert!((3_600..=4_000).contains(&state.len()), "{}", state.len());
    assert_eq!(aggregator.finish(&state, &Arena::new()).unwrap()[1].as_array().unwrap().len(), row_count);
}

#[test]
fn a_value_beyond_its_share_fails_in_its_row() {
    let arena = Arena::new();
    for function in [First, Last, Min, Max, GroupField, Collect, CountDistinct, CollectDistinct] {
        let aggregator = Aggregator::new(vec![Min, function], 1_000);
        let values = [Value::Null, Value::Bytes(&[0; 750])];
        let error = aggregator.encode_row(&values, RowOrder::default(), &arena, &mut Vec::new()).unwrap_err();
        assert_eq!((error.function_index, error.is_limit), (Some(1), true), "{function:?}");
    }
}

#[test]
fn percentiles_never_fail_and_stay_within_a_sufficient_limit() {
    for (max_state_bytes, max_length) in [(100, 90_000), (280_000, 180_000)] {
        let (aggregator, arena) = (Aggregator::new(vec![Percentile(0.5)], max_state_bytes), Arena::new());
        assert!(aggregator.is_bounded());
        let (mut state, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
        for _ in 0..10_000 {
            merge_row(&aggregator, &mut state, &[random.f64().into()], 0, &arena).unwrap();
            assert!(state.len() <= max_length);
        }
    }
}

/// A merge that keeps the start of the state as it was has only appended to it.
#[test]
fn large_states_are_rewritten_a_logarithmic_number_of_times() {
    for function in [CountDistinct, Collect, CollectDistinct, Percentile(0.5)] {
        let (aggregator, arena) = (Aggregator::new(vec![Last, function], 1 << 20), Arena::new());
        let (mut state, mut rewrite_count) = (Vec::new(), 0);
        for offset in 0..5_000 {
            let prefix = state[..state.len().saturating_sub(40)].to_vec();
            let values = [Value::Bytes(&[0; 9][..offset as usize % 10]), Value::Int(-offset)];
            merge_row(&aggregator, &mut state, &values, offset, &arena).unwrap();
            rewrite_count += usize::from(!state.starts_with(&prefix));
        }
        assert!(rewrite_count < 20, "{function:?}: {rewrite_count}");
    }
}
