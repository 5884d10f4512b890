//! Writes the reference page from the doc comments of the processors' configs.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::options::StepOptions;
use crate::{Registry, missing};

const OPENING: &str = "# Processors

<!-- Made from the doc comments in crates/processors.
Rewrite it with: UPDATE_EXPECT=1 cargo test -p catchment-topology -->

Each item of a `processors` list is a step: one processor, with any of the keys below. A mapping is Bloblang, and a
template is text in which `${! … }` holds a Bloblang query. [Handling failure](failure.md) tells what becomes of a
record when a step fails.
";

impl Registry {
    /// The reference page of these processors, in Markdown.
    pub fn reference(&self) -> String {
        let mut generator =
            SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
        let mut page = OPENING.to_owned();
        page += &section("Keys of any step", StepOptions::json_schema(&mut generator).as_value());
        for (name, entry) in &self.entries {
            page += &section(&format!("`{name}`"), (entry.schema)(&mut generator).as_value());
        }
        page += "\n## Processors that Catchment lacks\n";
        page += "\nA topology that uses one of these from Redpanda Connect is refused.\n";
        page += "\n| Processor | Instead |\n|---|---|\n";
        page.extend(missing::rows().map(|(names, advice)| format!("| {names} | {advice} |\n")));
        page
    }
}

fn section(title: &str, schema: &Value) -> String {
    let mut text = format!("\n## {title}\n\n{}\n", schema["description"].as_str().unwrap_or_default());
    let rows = rows("", schema);
    if !rows.is_empty() {
        text += "\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n";
        text += &rows;
    }
    text
}

/// A row for each key, and for each key below it.
fn rows(prefix: &str, schema: &Value) -> String {
    let schema = schema.get("items").unwrap_or(schema);
    let mut text = String::new();
    for (key, field) in schema["properties"].as_object().into_iter().flatten() {
        let default = match &field["default"] {
            _ if schema["required"].as_array().is_some_and(|keys| keys.iter().any(|name| name == key)) => {
                "required".into()
            }
            Value::Null => String::new(),
            Value::String(text) => format!("`{text}`"),
            value => format!("`{value}`"),
        };
        let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|");
        text += &format!("| `{prefix}{key}` | {} | {default} | {meaning} |\n", type_of(field));
        text += &rows(&format!("{prefix}{key}."), field);
    }
    text
}

fn type_of(schema: &Value) -> String {
    let several =
        |key: &str| schema[key].as_array().map(|all| all.iter().filter(|one| !one.is_null() && *one != "null"));
    let word = |value: &Value| value.as_str().unwrap_or("any").to_owned();
    let names: Vec<String> = if let Some(title) = schema.get("title") {
        vec![word(title)]
    } else if let Some(constant) = schema.get("const") {
        vec![format!("`{}`", word(constant))]
    } else if let Some(choices) = several("enum") {
        choices.map(|choice| format!("`{}`", word(choice))).collect()
    } else if let Some(choices) = several("oneOf").or_else(|| several("anyOf")) {
        choices.filter(|choice| choice["type"] != "null").map(type_of).collect()
    } else {
        several("type").map_or_else(|| vec![word(&schema["type"])], |types| types.map(word).collect())
    };
    names.join(", ")
}
