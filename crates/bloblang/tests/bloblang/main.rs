//! Tests of the language through its public interface.

mod api;
mod decimals;
mod differences;
mod docs;
#[path = "../../../value/tests/value/documents.rs"]
mod documents;
mod errors;
mod formats;
mod generators;
mod integers;
mod json;
mod language;
mod limits;
mod quirks;
mod text;
mod time;

use catchment_bloblang::{Arena, BaseMeta, Env, Mapping, Message, Options, RuntimeError, Value};
use proptest::test_runner::{Config, RngSeed};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Map,
    Mutate,
}

/// The output's content, or `dropped`, or `error: …`, or `compile error: …`.
fn run_as(mode: Mode, mapping: &str, meta: &str, input: &[u8]) -> String {
    let mapping = match Mapping::compile(mapping, &Options::default()) {
        Ok(mapping) => mapping,
        Err(error) => return format!("compile error: {error}"),
    };
    let arena = Arena::new();
    let meta = (!meta.is_empty()).then(|| {
        let object = Value::parse_json(&arena, meta.as_bytes()).unwrap().as_object().unwrap();
        arena.bump().alloc(object) as &dyn BaseMeta<'_>
    });
    let (message, env) = (Message::new(&arena, input, meta), Env::new(&arena));
    show(&arena, if mode == Mode::Map { mapping.map(message, &env) } else { mapping.mutate(message, &env) })
}

fn show<'a>(arena: &'a Arena, result: Result<Option<Message<'a>>, RuntimeError<'a>>) -> String {
    match result.and_then(|output| output.map(|output| output.bytes(arena)).transpose()) {
        Ok(Some(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
        Ok(None) => "dropped".to_owned(),
        Err(error) => format!("error: {error}"),
    }
}

fn map(mapping: &str, input: &str) -> String {
    run_as(Mode::Map, mapping, "", input.as_bytes())
}

fn mutate(mapping: &str, input: &str) -> String {
    run_as(Mode::Mutate, mapping, "", input.as_bytes())
}

#[track_caller]
fn check(mapping: &str, input: &str, expected: &str) {
    assert_eq!(map(mapping, input), expected, "{mapping}");
}

/// Checks that the mapping compiles, and fails at run time with `reason` in its error.
#[track_caller]
fn fails(mapping: &str, input: &str, reason: &str) {
    let result = map(mapping, input);
    assert!(result.starts_with("error: ") && result.contains(reason), "{mapping} gave {result:.300}");
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(20_130_101), failure_persistence: None, ..Config::default() }
}
