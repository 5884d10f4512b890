//! Objects and arrays are persistent: no write shows through another copy.

use catchment_value::{Arena, Array, Object, OwnedValue, Value};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::create_seeded_config;

type Model = Vec<(String, i64)>;

fn assert_same(object: Object<'_>, model: &Model) {
    let members: Model = object.iter().map(|(key, value)| (key.to_owned(), value.as_i64().unwrap())).collect();
    assert_eq!((&members, object.len()), (model, model.len()));
    assert!(model.iter().all(|(key, value)| object.get(key).and_then(Value::as_i64) == Some(*value)));
    let (mut written, expected) = (Vec::new(), to_json(model));
    Value::from(object).write_json(&mut written).unwrap();
    assert_eq!(Value::String(&written).as_str(), Some(&*expected));
}

fn to_json(model: &Model) -> String {
    format!("{{{}}}", model.iter().map(|(key, value)| format!("\"{key}\":{value}")).collect::<Vec<_>>().join(","))
}

#[test]
fn every_version_of_an_object_keeps_its_members_and_their_order() {
    let write = (prop::option::weighted(0.1, any::<Index>()), 0..30, prop::option::weighted(0.7, 0..100_i64));
    proptest!(create_seeded_config(120), |(parsed in 0..24_i64, writes in prop::collection::vec(write, 0..120))| {
        let arena = Arena::new();
        let model: Model = (0..parsed).map(|key| (format!("k{key}"), key)).collect();
        let first = Value::parse_json(&arena, arena.bump().alloc_str(&to_json(&model)).as_bytes()).unwrap();
        let mut versions = vec![(first.as_object().unwrap(), model)];
        for (older, key, value) in writes {
            let (object, mut model) = versions[older.map_or(versions.len() - 1, |it| it.index(versions.len()))].clone();
            let key = &*arena.bump().alloc_str(&format!("k{key}"));
            match (model.iter().position(|member| member.0 == key), value) {
                (Some(place), Some(value)) => model[place].1 = value,
                (Some(place), None) => _ = model.remove(place),
                (None, value) => model.extend(value.map(|value| (key.to_owned(), value))),
            }
            let object = value.map_or_else(|| object.remove(&arena, key), |value| object.set(&arena, key, value.into()));
            prop_assert_eq!(object.get(key).and_then(Value::as_i64), value);
            versions.push((object, model));
        }
        versions.iter().for_each(|(object, model)| assert_same(*object, model));
    });
}

#[test]
fn an_owned_value_outlives_its_arena_and_is_shared_between_threads() {
    let owned = {
        let arena = Arena::new();
        OwnedValue::new(Value::parse_json(&arena, br#"{"list":[1],"text":"a\n"}"#).unwrap()).unwrap()
    };
    std::thread::scope(|scope| {
        for number in 0..4_i64 {
            let owned = &owned;
            scope.spawn(move || {
                let (arena, object) = (Arena::new(), owned.get().as_object().unwrap());
                let list: Array<'_> = object.get("list").unwrap().as_array().unwrap();
                let edited = Value::from(object.set(&arena, "list", list.push(&arena, number.into()).into()));
                assert_eq!(
                    edited.to_json(&arena).unwrap(),
                    format!(r#"{{"list":[1,{number}],"text":"a\n"}}"#).as_bytes()
                );
            });
        }
    });
    assert_eq!(format!("{:?}", owned.get().as_object().unwrap().get("list").unwrap()), "Array([Int(1)])");
}
