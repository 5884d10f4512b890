//! The nodes that the planner adds to expressions, and an expression as the query of a keyed step.

use std::sync::Arc;

use catchment_aggregate::{Aggregator, Function, RowOrder};
use catchment_processors::{Context, ForeignQuery, Kind, Message, Problem};
use catchment_value::stored::to_epoch_millis;
use catchment_value::{Arena, Array, Key, Time, Value};

use super::node::{Node, Outcome, Row};
use super::{Column, read_record};
use crate::functions::time;
use crate::types::Type;

pub(crate) enum Input {
    /// Read on demand, where the step has not read all columns first.
    Column(Arc<Column>),
    /// The whole record.
    Record,
    /// An expression over the joined record in a field. It is null if that is.
    Joined(Key, Box<Node>),
    /// A member of a value that has been checked, as its declared type.
    Fit(Type, Box<Node>),
    /// A timestamp, or its text, as milliseconds since 1970. A number is taken to be that already.
    EpochMillis(Box<Node>),
    /// The reverse.
    Timestamp(Box<Node>),
    Array(Box<[Node]>),
    /// An array, or null if an element is.
    CompleteArray(Box<[Node]>),
    /// The second element of each pair in an array.
    Payloads(Box<Node>),
    /// A function, with an aggregator that has only it, over the elements of an array.
    Fold(Function, Box<Aggregator>, Box<Node>),
    Shared(Arc<Scalar>),
}

pub(super) fn to_timestamp(time_ms: i64, arena: &Arena) -> Value<'_> {
    Value::Time(arena.bump().alloc(Time::from_millis(time_ms)))
}

impl From<Input> for Node {
    fn from(input: Input) -> Self {
        Self::Input(input)
    }
}

impl Input {
    #[inline]
    pub(super) fn evaluate<'a>(&'a self, row: &Row<'_, 'a>) -> Outcome<'a> {
        match self {
            Self::Column(column) => column.read(row),
            Self::Shared(scalar) => row.eval(&scalar.node),
            Self::Joined(field, node) => match row.record.get_key(field) {
                Some(Value::Object(record)) => Row { record, ..*row }.eval(node),
                _ => Ok(Value::Null),
            },
            _ => self.evaluate_other(row),
        }
    }

    #[inline(never)]
    fn evaluate_other<'a>(&'a self, row: &Row<'_, 'a>) -> Outcome<'a> {
        let arena = row.arena;
        let fail = |reason: &str| &*arena.bump().alloc(Problem::new(Kind::Mapping, arena.join(&[reason])));
        Ok(match self {
            Self::Column(_) | Self::Shared(_) | Self::Joined(..) => self.evaluate(row)?,
            Self::Record => row.record.into(),
            Self::Fit(kind, node) => row.eval(node).map(|value| kind.fit(value, arena).unwrap_or(value))?,
            Self::EpochMillis(node) => match row.eval(node)? {
                value @ (Value::Null | Value::Int(_)) => value,
                text @ Value::String(_) => {
                    let time = time::instant(text, arena).map_err(fail)?;
                    to_epoch_millis(time).map_err(|error| fail(error.0))?.into()
                }
                value => to_epoch_millis(value).map_err(|error| fail(error.0))?.into(),
            },
            Self::Timestamp(node) => row.eval(node)?.as_i64().map_or(Value::Null, |it| to_timestamp(it, arena)),
            Self::Array(nodes) | Self::CompleteArray(nodes) => {
                let mut items = bumpalo::collections::Vec::with_capacity_in(nodes.len(), arena.bump());
                for node in nodes {
                    items.push(row.eval(node)?);
                }
                let is_null = matches!(self, Self::CompleteArray(_)) && items.iter().any(|item| item.is_absent());
                if is_null { Value::Null } else { Value::Array(Array::from_vec(items)) }
            }
            Self::Payloads(node) => row.eval(node)?.as_array().map_or(Value::Null, |pairs| {
                Value::array(arena, pairs.iter().filter_map(|pair| pair.as_array()?.get(1)))
            }),
            Self::Fold(function, aggregator, node) => {
                let (mut partial, mut state) = (Vec::new(), Vec::new());
                let elements = row.eval(node)?.as_array().into_iter().flat_map(Array::iter);
                // The null gives the state its form even if there are no elements.
                for element in elements.chain([Value::Null]) {
                    let is_ranked = matches!(function, Function::Top(_)) && !element.is_absent();
                    let element = if is_ranked { Value::array(arena, [element; 2]) } else { element };
                    let encoded = aggregator.encode_row(&[element], RowOrder::default(), arena, &mut partial);
                    encoded.and_then(|()| aggregator.merge(&mut state, &partial)).map_err(|it| fail(&it.reason))?;
                }
                aggregator.finish(arena.bump().alloc_slice_copy(&state), arena).map_err(|it| fail(&it.reason))?[0]
            }
        })
    }
}

/// An expression that reads its columns on demand.
pub(crate) struct Scalar {
    pub node: Node,
    /// Equal only for expressions that give the same values.
    pub text: String,
}

impl ForeignQuery for Scalar {
    fn evaluate<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<Value<'a>, Problem<'a>> {
        let arena = cx.arena();
        let row = Row { record: read_record(message, arena)?, columns: &[], message: *message, cx, arena };
        // These two are most keys and values of keyed steps.
        match &self.node {
            Node::Field(key) => Ok(row.record.get_key(key).unwrap_or_default()),
            Node::Input(Input::Column(column)) => column.read(&row).map_err(|problem| *problem),
            node => row.eval(node).map_err(|problem| *problem),
        }
    }
}
