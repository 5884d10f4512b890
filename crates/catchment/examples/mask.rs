//! All of Catchment, with one more processor: `- mask: {field: card}`.

use catchment::processors::{Context, Flow, Kind, Message, Problem, Processor, Registry, Value};

/// Replaces a field's value with stars.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Mask {
    /// The field to hide.
    field: String,
}

impl Processor for Mask {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let object = message.json(cx.arena())?.as_object().ok_or(Problem::new(Kind::Decode, "expected an object"))?;
        *message = message.with_value(cx.arena(), Value::Object(object.set(cx.arena(), &self.field, "****".into())));
        Ok(Flow::Keep)
    }
}

fn main() -> std::process::ExitCode {
    catchment::main(&Registry::default().with::<Mask>("mask"))
}
