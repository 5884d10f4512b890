//! The JSON document in one of a test's `json_` keys.

use catchment_config::{Diagnostic, Node, Shape};
use catchment_value::{Arena, Decimal};
use serde_json::Value;

use crate::diff;

/// The document as one line of JSON. As in Redpanda Connect, a string that holds JSON stands for that JSON.
pub(crate) fn read_document(node: &Node) -> Result<String, Diagnostic> {
    let json = write_json(node)?;
    let embedded = serde_json::from_str::<String>(&json).ok().and_then(|text| diff::compact_json(text.as_bytes()));
    Ok(embedded.unwrap_or(json))
}

/// A number that a float would round keeps its digits.
fn write_json(node: &Node) -> Result<String, Diagnostic> {
    Ok(match node.shape() {
        Shape::List(items) => format!("[{}]", items.iter().map(write_json).collect::<Result<Vec<_>, _>>()?.join(",")),
        Shape::Map(entries) => {
            let members = entries
                .iter()
                .map(|(key, value)| Ok(format!("{}:{}", Value::String(key.parse()?), write_json(value)?)));
            format!("{{{}}}", members.collect::<Result<Vec<_>, Diagnostic>>()?.join(","))
        }
        Shape::Null | Shape::Scalar(_) => match node.parse::<Value>()? {
            number
                if number.is_f64()
                    && let Ok(decimal) = Decimal::parse(&Arena::new(), node.text()?.as_str())
                    && !decimal.is_float_lossless() =>
            {
                decimal.as_str().to_owned()
            }
            scalar => scalar.to_string(),
        },
    })
}
