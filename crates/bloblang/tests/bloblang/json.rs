//! Mappings give the same result on lazily parsed JSON as on a plain tree.

use std::cell::RefCell;

use catchment_bloblang::{Arena, Env, Mapping, Message, Options};
use proptest::prelude::*;
use serde_json::Value as Json;

use crate::documents::{document, to_tree};
use crate::{seeded, show};

const MAPPINGS: &[&str] = &[
    "root = [this.a, this.b.a, this.c.b.a, this.a.0, this.ab, this.thirteen_char, this.\"é\", this.\"\"]",
    "root.a = deleted()\nroot.c = this.b\nroot.new = this.a\nroot.a = [this.c]",
    "root = this\nroot.b.a = 1\nroot.b.b = deleted()\nroot.\"q\\\"\" = root.b.c",
    "root = this.without(\"b\", \"a.c\").merge(this.with(\"a\", \"c.a\"))",
    "root = [this.length(), this.keys(), this.string(), this == this.assign({}), this.exists(\"a.b\")]",
    "root = this.map_each(it -> it.value.or(0)).filter(it -> it.value.a != 0).collapse()",
    "root.sum = this.a + this.b\nroot.b = this.sum.type()",
];

#[test]
fn warm_predictions_a_cold_arena_and_a_plain_tree_give_the_same_result() {
    let mappings: Vec<_> =
        MAPPINGS.iter().map(|source| Mapping::compile(source, &Options::default()).unwrap()).collect();
    let warm = RefCell::new(Arena::new());
    // Untouched input keeps its escapes, so outputs are compared by their values and the order of their keys.
    let normal = |output: String| serde_json::from_str::<Json>(&output).map_or(output, |json| json.to_string());
    proptest!(seeded(400), |(text in document())| {
        let mut warm = warm.borrow_mut();
        for (mapping, run) in mappings.iter().flat_map(|mapping| [Mapping::map, Mapping::mutate].map(|run| (mapping, run))) {
            let cold = Arena::new();
            let from_text = |arena| show(arena, run(mapping, Message::new(arena, text.as_bytes(), None), &Env::new(arena)));
            let expected = from_text(&cold);
            prop_assert_eq!(&from_text(&warm), &expected);

            let message = Message::new(&cold, text.as_bytes(), None);
            let tree = message.with_value(&cold, to_tree(&cold, message.json(&cold).unwrap()));
            prop_assert_eq!(normal(show(&cold, run(mapping, tree, &Env::new(&cold)))), normal(expected));
        }
        warm.reset();
    });
}

#[test]
fn integers_are_read_and_written_exactly() {
    let (mapping, arena) = (Mapping::compile("root = [this.n + 0]", &Options::default()).unwrap(), Arena::new());
    let sizes =
        (0..19).flat_map(|power| [-1, 0, 1].map(|near| 10_i64.pow(power) + near)).chain((0..1200).map(|n| n * 83_777));
    for integer in sizes.flat_map(|size| [size, -size]) {
        let input = arena.bump().alloc_str(&format!(r#"{{"n":{integer},"pad":0}}"#));
        let output = mapping.map(Message::new(&arena, input.as_bytes(), None), &Env::new(&arena));
        assert_eq!(show(&arena, output), format!("[{integer}]"));
    }
}
