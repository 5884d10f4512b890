//! Compares [`Function::Top`] with a sort of all rows.

use std::cmp::Ordering;

use catchment_aggregate::{Aggregator, Function, Ranking, RowOrder, Ties};
use catchment_value::{Arena, Narrow, Time, Value};
use fastrand::Rng;

use crate::{MAX_STATE_BYTES, format_results, merge_randomly, merge_row, parse_decimal};

const ALL_TIES: [Ties; 4] = [Ties::Earliest, Ties::Latest, Ties::Rank, Ties::DenseRank];

/// Classes of equal values, in ascending order.
fn list_value_classes(arena: &Arena) -> Vec<Vec<Value<'_>>> {
    let (to_decimal, to_number) = (|text| parse_decimal(arena, text), Value::NumberText);
    vec![
        vec![false.into()],
        vec![true.into()],
        vec![f64::NEG_INFINITY.into()],
        vec![to_decimal("-1e401")],
        vec![to_decimal("-9e400"), to_number("-9e400")],
        vec![Value::Int(i64::MIN), Value::Float(-9_223_372_036_854_775_808.0)],
        vec![Value::Int(i64::MIN + 1)],
        vec![to_number("-9223372036854775806.5")],
        vec![Value::Int(i64::MIN + 2)],
        vec![to_decimal("-1e-400")],
        vec![Value::Int(0), Value::Float(-0.0), to_number("0e5"), to_decimal("0.00000000000000000000")],
        vec![to_decimal("1e-400")],
        vec![to_number("0.09999999999999999999")],
        vec![0.1.into(), Value::Narrow(Narrow::Float(0.1)), to_number("1e-1"), to_decimal("0.10")],
        vec![to_number("0.10000000000000000001"), to_decimal("0.100000000000000000010")],
        vec![to_number("0.100000000000000000011")],
        vec![Value::Int(1 << 53), to_number("9007199254740992.0")],
        vec![Value::Int((1 << 53) + 1)],
        vec![Value::Int(i64::MAX)],
        vec![Value::Uint(1 << 63), Value::Float(9_223_372_036_854_775_808.0)],
        vec![f64::INFINITY.into()],
        vec![Value::Time(&Time { seconds: -1, nanos: 0, offset: 7_200, zone: "" })],
        vec![Value::Date(0), Value::Time(&Time { seconds: 0, nanos: 0, offset: 60, zone: "" })],
        vec!["".into()],
        vec!["\0".into()],
        vec!["a".into(), Value::Bytes(b"a")],
        vec!["a\0".into()],
        vec!["a\0\0".into()],
        vec!["a\u{1}".into()],
        vec![Value::Bytes(b"a\xff")],
        vec![Value::array(arena, [])],
        vec![Value::object(arena, [])],
    ]
}

struct Row {
    /// For each sort value, the index of its class, or `None` for null.
    class_indices: Vec<Option<usize>>,
    order: RowOrder,
    payload: String,
}

fn compare_rows(ranking: Ranking, left: &Row, right: &Row) -> Ordering {
    let compare_at = |index: usize| {
        let (ordering, mask) = match (left.class_indices[index], right.class_indices[index]) {
            (Some(left), Some(right)) => (left.cmp(&right), ranking.descending_mask),
            (left, right) => (left.is_none().cmp(&right.is_none()), ranking.nulls_first_mask),
        };
        if mask >> index & 1 == 1 { ordering.reverse() } else { ordering }
    };
    (0..left.class_indices.len()).map(compare_at).fold(Ordering::Equal, Ordering::then)
}

fn rank_by_sorting(ranking: Ranking, rows: &mut [Row]) -> Vec<(i64, String)> {
    rows.sort_by_key(|row| row.order);
    if ranking.ties == Ties::Latest {
        rows.reverse();
    }
    rows.sort_by(|left, right| compare_rows(ranking, left, right));
    let mut ranked = Vec::new();
    for (group_index, peers) in rows.chunk_by(|left, right| compare_rows(ranking, left, right).is_eq()).enumerate() {
        let better_count = ranked.len();
        for row in peers {
            let rank = 1 + match ranking.ties {
                Ties::Earliest | Ties::Latest => ranked.len(),
                Ties::Rank => better_count,
                Ties::DenseRank => group_index,
            };
            ranked.push((rank as i64, row.payload.clone()));
        }
    }
    ranked.retain(|(rank, _)| *rank <= ranking.limit.into());
    ranked
}

/// `None` if the result is over the limit.
fn read_ranking(aggregator: &Aggregator, state: &[u8]) -> Option<Vec<(i64, String)>> {
    let arena = Arena::new();
    let results = aggregator.finish(state, &arena).inspect_err(|error| assert!(error.is_limit, "{error}")).ok()?;
    let read_pair = |pair: Value<'_>| match pair.as_array().unwrap().iter().collect::<Vec<_>>()[..] {
        [Value::Int(rank), Value::String(payload)] => (rank, String::from_utf8(payload.to_vec()).unwrap()),
        ref other => panic!("expected a rank and a payload, but got {other:?}"),
    };
    Some(results[0].as_array().unwrap().iter().map(read_pair).collect())
}

#[test]
fn every_merge_tree_gives_the_result_of_a_sort() {
    let mut overflow_count = 0;
    for seed in 0..1_000 {
        let (random, arena) = (&mut Rng::with_seed(seed), &Arena::new());
        let (limit, ties) = (random.choice([0, 1, 1, 2, 5, 1_000]).unwrap(), random.choice(ALL_TIES).unwrap());
        let ranking = Ranking { limit, descending_mask: random.u32(..), nulls_first_mask: random.u32(..), ties };
        let (sort_value_count, max_state_bytes) = random
            .choice([(1, 4_000), (1, 4_000), (1, MAX_STATE_BYTES), (2, MAX_STATE_BYTES), (32, MAX_STATE_BYTES)])
            .unwrap();
        let aggregator = Aggregator::new(vec![Function::Top(ranking)], max_state_bytes);
        let classes = list_value_classes(arena);
        let first_index = random.usize(..classes.len());
        let last_index = random.usize(first_index..classes.len());

        let (mut rows, mut partials) = (Vec::new(), Vec::new());
        for index in 0..random.u32(..60) {
            let generate_class = |_| (random.u8(..8) > 0).then(|| random.usize(first_index..=last_index));
            let class_indices: Vec<_> = (0..sort_value_count).map(generate_class).collect();
            let (time_ms, partition, offset) = (random.i64(-2..2), random.i32(-1..2), random.i64(-1..2));
            let order = RowOrder { time_ms, partition, offset, topic_hash: random.u32(..2), index };
            let payload = format!("{index:0$}", random.usize(..40));
            let choose_value =
                |class: &Option<usize>| class.map_or(Value::Null, |it| *random.choice(&classes[it]).unwrap());
            let input =
                Value::array(arena, class_indices.iter().map(choose_value).chain([arena.join(&[&payload]).into()]));
            aggregator.encode_row(&[input], order, arena, partials.push_mut(Vec::new())).unwrap();
            rows.push(Row { class_indices, order, payload });
        }
        let [state, other_state] = [(); 2].map(|()| merge_randomly(&aggregator, partials.clone(), random));
        assert!(state == other_state && state.len() <= max_state_bytes, "seed {seed}");
        let expected = rank_by_sorting(ranking, &mut rows);
        match read_ranking(&aggregator, &state) {
            Some(actual) => assert_eq!(actual, expected, "seed {seed}"),
            None => {
                assert!(max_state_bytes < MAX_STATE_BYTES && expected.len() > 6, "seed {seed}");
                overflow_count += 1;
            }
        }
    }
    assert!(overflow_count > 5, "{overflow_count}");
}

fn create_aggregator(limit: u32, ties: Ties, max_state_bytes: usize) -> Aggregator {
    let ranking = Ranking { limit, descending_mask: 1, nulls_first_mask: 0, ties };
    Aggregator::new(vec![Function::Top(ranking)], max_state_bytes)
}

#[test]
fn ties_over_the_limit_fail_only_while_they_are_in_the_result() {
    let (aggregator, arena, mut state) = (create_aggregator(1, Ties::Rank, 4_000), &Arena::new(), Vec::new());
    assert!(aggregator.is_bounded());
    for offset in 0..1_000 {
        merge_row(&aggregator, &mut state, &[Value::array(arena, [Value::Int(1), "tie".into()])], offset, arena)
            .unwrap();
        assert!(state.len() <= 4_000);
    }
    assert_eq!(read_ranking(&aggregator, &state), None);
    merge_row(&aggregator, &mut state, &[Value::array(arena, [Value::Int(2), "best".into()])], 0, arena).unwrap();
    assert_eq!(read_ranking(&aggregator, &state), Some(vec![(1, "best".to_owned())]));
    assert!(state.len() < 60, "{}", state.len());
}

#[test]
fn payloads_keep_their_types_and_null_is_skipped() {
    let (aggregator, arena, mut state) = (create_aggregator(5, Ties::Earliest, 4_000), &Arena::new(), Vec::new());
    let time = Value::Time(&Time { seconds: 5, nanos: 1, offset: 60, zone: "" });
    let payloads = [time, parse_decimal(arena, "1.50"), Value::Null];
    merge_row(&aggregator, &mut state, &[Value::Null], 0, arena).unwrap();
    assert_eq!(read_ranking(&aggregator, &state), Some(Vec::new()));
    for (payload, offset) in payloads.into_iter().zip(0..) {
        merge_row(&aggregator, &mut state, &[Value::array(arena, [Value::Null, payload])], offset, arena).unwrap();
    }
    let pairs = payloads.into_iter().zip(1..).map(|(payload, rank)| Value::array(arena, [Value::Int(rank), payload]));
    assert_eq!(format_results(&aggregator, &state), [format!("{:?}", Value::array(arena, pairs))]);
}

#[test]
fn an_invalid_or_oversized_input_fails_in_its_row() {
    let (aggregator, arena) = (create_aggregator(1, Ties::Earliest, 4_000), &Arena::new());
    for (input, expected, is_limit) in [
        (Value::Int(1), "expected an array", false),
        (Value::array(arena, [Value::Null]), "expected an array", false),
        (Value::array(arena, [Value::Null; 34]), "expected an array", false),
        (Value::array(arena, [f64::NAN.into(), Value::Null]), "NaN cannot be compared", false),
        (Value::array(arena, [Value::Null, Value::Bytes(&[0; 500])]), "the value takes", true),
    ] {
        let error = merge_row(&aggregator, &mut Vec::new(), &[input], 0, arena).unwrap_err();
        assert!(error.reason.starts_with(expected) && error.is_limit == is_limit, "{error:?}");
    }
}
