//! Runs the stateless parts of a query on a record.

mod columns;
mod expand;
mod input;
mod like;
mod node;
mod script;
mod select;
mod union;

use std::sync::Arc;

use catchment_config::Diagnostic;
use catchment_processors::{Action, Builder, Config, Context, Flow, Kind, Message, Problem, Processor};
use catchment_value::{Arena, Object, Value};
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use columns::{Column, Origin, Schema};
pub(crate) use expand::{AssignWindows, ExpandPairs, ExpandRanks, Unnest, UnnestedArray, fields};
pub(crate) use input::{Input, Scalar};
pub(crate) use like::{Pattern, Rules};
pub(crate) use node::{Labelled, Node};
pub(crate) use script::{Body, UserFunction};
pub(crate) use select::{Base, FilterMiss, Merge, Select, SelectChain};
pub(crate) use union::{Branch, Selector};

/// The `name` in the faults of a query's stateless steps.
pub(crate) const STEP_NAME: &str = "sql";

/// The pipeline replaces this text with one that names the limit.
const CPU_TIME_EXCEEDED: &str = "the CPU time limit is exceeded";

const RECORD_KEY: &str = "kafka_key";

/// What one `sql` step does.
#[derive(Clone)]
pub(crate) enum Transform {
    Select(Arc<Select>),
    Unnest(Arc<Unnest>),
    AssignWindows(Arc<AssignWindows>),
    ExpandRanks(Arc<ExpandRanks>),
    ExpandPairs(Arc<ExpandPairs>),
    Union(Arc<[Branch]>),
}

impl Transform {
    /// For `catchment explain`.
    fn describe(&self) -> String {
        match self {
            Self::Select(select) => select.describe(),
            Self::Unnest(_) => "a row for each element".to_owned(),
            Self::AssignWindows(_) => "a row for each window".to_owned(),
            Self::ExpandRanks(_) => "a row for each rank".to_owned(),
            Self::ExpandPairs(_) => "a row for each pair of the window".to_owned(),
            Self::Union(branches) => format!("the rows of {} queries", branches.len()),
        }
    }

    fn build_processor(&self, builder: &mut Builder<'_>) -> Shared<dyn Processor> {
        let (processor, assigns_key): (Arc<dyn Processor>, _) = match self {
            Self::Select(select) => (select.clone(), select.changes_key()),
            Self::Unnest(unnest) => (unnest.clone(), false),
            Self::AssignWindows(windows) => (windows.clone(), false),
            Self::ExpandRanks(ranks) => (ranks.clone(), ranks.key_fields.is_some()),
            Self::ExpandPairs(pairs) => (pairs.clone(), false),
            Self::Union(branches) => (Arc::new(union::Union::new(branches, builder)), false),
        };
        if assigns_key {
            builder.declare_key_assignment();
        }
        Shared(processor)
    }
}

/// The config of the step: a node that has its [`Transform`] attached.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Step(catchment_config::Node);

impl Config for Step {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let transform: Arc<Transform> =
            self.0.attached().ok_or_else(|| self.0.error("this step can only come from an INSERT"))?;
        Ok(Action::new(transform.build_processor(builder)).with_description(transform.describe()))
    }
}

struct Shared<P: ?Sized>(Arc<P>);

impl<P: Processor + ?Sized> Processor for Shared<P> {
    #[inline]
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        self.0.process(message, cx)
    }
}

#[inline(always)]
fn read_record<'a>(message: &Message<'a>, arena: &'a Arena) -> Result<Object<'a>, Problem<'a>> {
    match message.json(arena)? {
        Value::Object(record) => Ok(record),
        other => {
            let what = arena.join(&["a record must be a JSON object, but this is ", other.described()]);
            Err(Problem::new(Kind::Schema, what))
        }
    }
}

/// Puts `rows` in the place of `message`.
fn replace_message<'a>(message: &mut Message<'a>, rows: bumpalo::collections::Vec<'a, Message<'a>>) -> Flow<'a> {
    match rows.into_bump_slice() {
        [] => Flow::Drop,
        [row] => {
            *message = *row;
            Flow::Keep
        }
        rows => Flow::Split(rows),
    }
}
