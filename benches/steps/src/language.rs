//! Cases for the functions and methods, which are made from their documented examples.

use std::hint::black_box;

use anyhow::{Context, anyhow};
use catchment_bloblang::stdlib::{Declaration, Example, Kind, declarations, find};
use catchment_bloblang::{Arena, BaseMeta, Env, Mapping, Message, Options, RuntimeError};
use serde_json::{Value, json};

use crate::{Job, Row};

/// How many times a large input has what the example has once.
const GROWTH: usize = 500;

#[derive(Clone)]
pub struct Case {
    mapping: String,
    input: String,
    /// A JSON object, or empty.
    meta: String,
    /// Whether the mapping is meant to fail, as `throw` is.
    fails: bool,
}

impl Case {
    pub fn from_json(line: &Value) -> Self {
        let text = |key: &str| line[key].as_str().unwrap_or_default().to_owned();
        let meta = if line["meta"].is_object() { line["meta"].to_string() } else { String::new() };
        Self { mapping: text("mapping"), input: text("input"), meta, fails: line["outcome"] == "runtime_error" }
    }

    /// Compiles the mapping, and makes sure that it ends as it should.
    pub fn job(self) -> anyhow::Result<Job> {
        let mapping = Mapping::compile(&self.mapping, &Options::default()).map_err(|error| anyhow!(error.message))?;
        let mut arena = Arena::new();
        match self.apply(&mapping, &arena) {
            Err(error) if !self.fails => return Err(anyhow!("{error}")),
            Ok(()) if self.fails => return Err(anyhow!("the mapping did not fail")),
            _ => {}
        }
        let bytes = self.input.len();
        let operation = move || {
            arena.reset();
            black_box(self.apply(&mapping, &arena).is_ok());
        };
        Ok(Job { bytes, operation: Box::new(operation) })
    }

    fn apply<'a>(&'a self, mapping: &'a Mapping, arena: &'a Arena) -> Result<(), RuntimeError<'a>> {
        let mut meta = None;
        if !self.meta.is_empty() {
            let object = catchment_bloblang::Value::parse_json(arena, self.meta.as_bytes())?.as_object();
            meta = Some(arena.bump().alloc(object.unwrap_or_default()) as &dyn BaseMeta<'a>);
        }
        let input = Message::new(arena, black_box(self.input.as_bytes()), meta);
        black_box(mapping.map(input, &Env::new(arena))?.map(|output| output.bytes(arena)).transpose()?);
        Ok(())
    }

    /// Larger cases, from the most telling to the least. The first that runs is taken.
    fn grown(&self) -> Vec<(&'static str, Self)> {
        let with = |input: String| Self { input, ..self.clone() };
        let Ok(json) = serde_json::from_str::<Value>(&self.input) else {
            // The first and the last character may be quotes.
            let inside = self.input.get(1..self.input.len().saturating_sub(1)).unwrap_or_default();
            let inputs = [self.input.repeat(GROWTH), self.input.replacen(inside, &inside.repeat(GROWTH), 1)];
            return inputs.map(|input| ("longer content", with(input))).into();
        };
        let calls = Self {
            mapping: format!("map one {{\n{}\n}}\nroot = this.map_each(item -> item.apply(\"one\"))", self.mapping),
            ..with(Value::from(vec![json.clone(); GROWTH]).to_string())
        };
        let mut cases = vec![
            ("longer arrays and strings", with(lengthen(&json).to_string())),
            ("many calls", calls),
            ("a wider record", with(widen(&json).to_string())),
        ];
        cases.retain(|(_, case)| case.input.len() >= GROWTH);
        cases
    }
}

/// Repeats the outermost arrays and strings.
fn lengthen(value: &Value) -> Value {
    match value {
        Value::String(text) => text.repeat(GROWTH).into(),
        Value::Array(items) => items.iter().cycle().take(items.len() * GROWTH).cloned().collect(),
        Value::Object(members) => members.iter().map(|(key, value)| (key, lengthen(value))).collect(),
        other => other.clone(),
    }
}

fn widen(value: &Value) -> Value {
    let mut members = value.as_object().cloned().unwrap_or_default();
    members.extend((0..GROWTH).map(|index| (format!("field{index}"), index.into())));
    members.into()
}

fn name_of(declaration: &Declaration) -> String {
    format!("{}{}()", if declaration.kind == Kind::Method { "." } else { "" }, declaration.name)
}

fn line_of(example: &Example) -> Value {
    let outcome = if example.output.starts_with("error: ") { "runtime_error" } else { "value" };
    let meta: Option<Value> = serde_json::from_str(example.meta).ok();
    json!({ "mapping": example.mapping, "input": example.input, "meta": meta, "outcome": outcome })
}

pub fn examples() -> impl Iterator<Item = Value> {
    declarations().iter().flat_map(|declaration| {
        declaration.examples.iter().enumerate().map(|(index, example)| {
            let mut line = line_of(example);
            line["id"] = format!("{}/{index}", name_of(declaration)).into();
            line
        })
    })
}

pub fn rows() -> anyhow::Result<Vec<Row>> {
    let (mut rows, mut lacking) = (Vec::new(), String::new());
    for declaration in declarations() {
        match row(declaration) {
            Ok(row) => rows.push(row),
            Err(error) => lacking += &format!("{} has no case: {error}\n", name_of(declaration)),
        }
    }
    if lacking.is_empty() { Ok(rows) } else { Err(anyhow!(lacking)) }
}

fn row(declaration: &Declaration) -> anyhow::Result<Row> {
    // A deprecated name borrows the examples of the one that replaces it.
    let successor = declaration.replaced_by.and_then(|name| find(declaration.kind, name));
    let source = successor.filter(|_| declaration.examples.is_empty()).unwrap_or(declaration);
    let cases = source.examples.iter().map(|example| {
        let mapping = example.mapping.replace(&format!("{}(", source.name), &format!("{}(", declaration.name));
        Case { mapping, ..Case::from_json(&line_of(example)) }
    });
    let small = cases.min_by_key(|case| case.fails).context("it has no example")?;
    let large = small.grown().into_iter().find_map(|(growth, case)| Some((growth, case.job().ok()?)));
    let (growth, large) = large.context("its example runs on no larger input")?;
    Ok(Row { name: name_of(declaration), small: small.job()?, large, growth })
}
