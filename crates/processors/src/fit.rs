//! JSON Schemas that records must fit: those of streams, and that of the `json_schema` step.

use std::sync::Arc;

use catchment_bloblang::{ErrorKind, json_schema};
use catchment_config::{Diagnostic, Node};
use catchment_formats::{SchemaType, read_schema_text};

use crate::stage_info::Identity;
use crate::topic_selector::TopicSelector;
use crate::{Builder, Context, Halt, Kind, Message, Output, Problem};

pub(crate) struct Fit(json_schema::Schema);

impl Fit {
    /// Takes keys and values, text that is JSON, or the name of a file.
    pub fn compile(node: &Node, builder: &Builder<'_>) -> Result<(Self, String), Diagnostic> {
        let (json, path) = read_schema_text(node, SchemaType::Json, builder.setting().directory)?;
        if let Some(path) = path {
            node.span().record_referenced_file(&path, &json);
        }
        let schema = json_schema::Schema::compile(json.as_bytes()).map_err(|mistake| node.error(mistake))?;
        Ok((Self(schema), json))
    }

    pub fn check<'a>(&self, message: &Message<'a>, cx: &Context<'a>) -> Result<(), Problem<'a>> {
        let value = message.json(cx.arena())?;
        cx.arena().begin_evaluation();
        self.0.check(cx.arena(), value).map_err(|error| match error.kind() {
            ErrorKind::TooLarge | ErrorKind::Timeout => error.into(),
            _ => Problem::new(Kind::Schema, error.text()),
        })
    }
}

/// The `schema` of a stream, for all the stages that read or write it.
#[derive(Clone)]
pub(crate) struct StreamSchema(Arc<(Fit, Identity, String)>);

impl StreamSchema {
    pub fn compile(stream: &str, node: &Node, builder: &Builder<'_>) -> Result<Self, Diagnostic> {
        let (fit, json) = Fit::compile(node, builder)?;
        let identity = Identity { name: "schema", label: String::new(), path: format!("streams.{stream}.schema") };
        Ok(Self(Arc::new((fit, identity, json))))
    }

    /// The schema as JSON.
    pub fn text(&self) -> &str {
        &self.0.2
    }

    /// The check is no step of the stage, so no catch sees its failure.
    fn check<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<(), Halt<'a>> {
        let (fit, identity, _) = &*self.0;
        let cx = cx.enter(identity, false);
        fit.check(message, &cx).map_err(|problem| match problem.kind {
            Kind::Decode => cx.halt(Problem::new(Kind::Schema, problem.what)),
            _ => cx.halt(problem),
        })
    }
}

/// The schemas of one stage's streams. A tombstone fits any.
#[derive(Default)]
pub(crate) struct StreamSchemas {
    pub inputs: Vec<(TopicSelector, StreamSchema)>,
    /// By index into the stage's outputs.
    pub outputs: Vec<(usize, StreamSchema)>,
}

impl StreamSchemas {
    pub fn check_input<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<(), Halt<'a>> {
        let input = cx.input();
        let mut applying =
            self.inputs.iter().filter(|(topics, _)| topics.matches(input.topic) && input.record.value.is_some());
        applying.try_for_each(|(_, schema)| schema.check(message, cx))
    }

    pub fn check_output<'a>(
        &'a self,
        output: &Output<'a>,
        message: &Message<'a>,
        cx: &Context<'a>,
    ) -> Result<(), Halt<'a>> {
        let mut applying = self.outputs.iter().filter(|(to, _)| *to == output.route && output.record.value.is_some());
        applying.try_for_each(|(_, schema)| schema.check(message, cx))
    }
}
