//! Turns a query's operations into the steps of a stage, as a YAML file would have them.

use std::collections::HashMap;
use std::sync::Arc;

use catchment_aggregate::Function;
use catchment_config::{Node, Span};
use catchment_processors::ForeignQuery;
use catchment_value::{Key, OwnedValue, Value};

use super::options::StateOptions;
use super::relation::{Aggregate, AggregateValue, Chain, Lookup, Operation, StreamJoin, UNBOUNDED_MS, WindowJoin};
use super::source::to_query_node;
use crate::run::{self, Base, Branch, Input, STEP_NAME, Scalar, SelectChain, Selector, Transform, fields};
use crate::syntax::Window;

/// In the rows of two aggregates that share a step, the index of their side.
const SIDE_FIELD: &str = "sql:side";

pub(super) fn build_map<'k>(span: &Span, entries: impl IntoIterator<Item = (&'k str, Node)>) -> Node {
    Node::map(span, entries.into_iter().map(|(key, value)| (Node::literal(value.span(), key), value)).collect())
}

pub(super) struct StepBuilder<'b> {
    span: &'b Span,
    options: &'b StateOptions,
    steps: Vec<Node>,
    /// How many steps of each processor there are.
    counts: HashMap<&'static str, usize>,
}

pub(super) fn build_steps(chain: &Chain, options: &StateOptions, span: &Span) -> Node {
    let mut builder = StepBuilder { span, options, steps: Vec::new(), counts: HashMap::new() };
    chain.operations.iter().for_each(|operation| builder.add_operation(operation));
    Node::list(span, builder.steps)
}

/// The transforms of stateless `operations`, and their part of the revision.
fn list_transforms(operations: &[Operation]) -> (Vec<Transform>, String) {
    let (transforms, definitions): (Vec<_>, Vec<_>) = operations
        .iter()
        .map(|operation| match operation {
            Operation::Transform(transform, definition) => (transform.clone(), definition.clone()),
            Operation::Union(chains) => {
                build_union(chains.iter().map(|it| (select_streams(it), list_transforms(&it.operations))))
            }
            _ => unreachable!("a branch has no keyed step"),
        })
        .unzip();
    (transforms, definitions.join(" | "))
}

fn select_streams(chain: &Chain) -> Selector {
    Selector::Streams(chain.sources.iter().map(|source| source.shape.name.clone()).collect())
}

fn build_union(branches: impl Iterator<Item = (Selector, (Vec<Transform>, String))>) -> (Transform, String) {
    let describe = |(selector, (transforms, definition))| {
        (format!("({selector:?} {definition})"), Branch { selector, transforms })
    };
    let (definitions, branches): (String, Vec<_>) = branches.map(describe).unzip();
    (Transform::Union(branches.into()), definitions)
}

/// `operations`, and then a projection to `columns`.
fn project_branch(operations: &[Operation], columns: Vec<(String, Arc<Scalar>)>) -> (Vec<Transform>, String) {
    let (mut transforms, mut definition) = list_transforms(operations);
    definition.extend(columns.iter().map(|(name, query)| format!(" {name:?} {}", query.text)));
    let assignments =
        columns.into_iter().map(|(name, query)| (Key::new(&name), Some(Input::Shared(query).into()))).collect();
    transforms.push(Transform::Select(Arc::new(run::Select { base: Base::Empty, assignments, ..Default::default() })));
    (transforms, definition)
}

/// `text` goes into the fingerprint of the state.
fn read_field(name: &str, text: &str) -> Arc<Scalar> {
    Arc::new(Scalar { node: run::Node::Field(Key::new(name)), text: format!("{name} of {text}") })
}

impl StepBuilder<'_> {
    fn to_literal(&self, text: &str) -> Node {
        Node::literal(self.span, text)
    }

    fn to_duration(&self, length_ms: i64) -> Node {
        self.to_literal(&format!("{length_ms}ms"))
    }

    fn add_transform(&mut self, (transform, definition): (Transform, String)) {
        self.steps.push(build_map(self.span, [(STEP_NAME, Node::compiled(self.span, &definition, transform))]));
    }

    /// A key whose value is `None` is left out.
    fn add_step<const N: usize>(&mut self, processor: &'static str, keys: [(&str, Option<Node>); N]) {
        let count = *self.counts.entry(processor).and_modify(|count| *count += 1).or_insert(1);
        let label = (count > 1).then(|| ("label", self.to_literal(&format!("{processor}_{count}"))));
        let config = build_map(self.span, keys.into_iter().filter_map(|(key, value)| Some((key, value?))));
        self.steps.push(build_map(self.span, [(processor, config)].into_iter().chain(label)));
    }

    fn add_operation(&mut self, operation: &Operation) {
        match operation {
            Operation::Transform(..) | Operation::Union(_) => {
                let (mut transforms, definition) = list_transforms(std::slice::from_ref(operation));
                self.add_transform((transforms.remove(0), definition));
            }
            Operation::Lookup(lookup) => self.add_lookup(lookup),
            Operation::Join(join) => self.add_join(join),
            Operation::WindowJoin(join) => self.add_window_join(join),
            Operation::Dedupe(key) => {
                let within = self.to_duration(self.options.ttl_ms.unwrap_or(UNBOUNDED_MS));
                self.add_step("dedupe", [("key", Some(to_query_node(key, self.span))), ("within", Some(within))]);
            }
            Operation::Aggregate(aggregate) => self.add_aggregate(aggregate),
            Operation::Rank(aggregate, expansion) => {
                self.add_aggregate(aggregate);
                self.add_transform((Transform::ExpandRanks(Arc::clone(expansion)), "ranks".to_owned()));
            }
        }
    }

    fn add_lookup(&mut self, Lookup { table, key, field, is_outer, is_temporal }: &Lookup) {
        let missing = self.options.missing.clone().unwrap_or_else(|| self.to_literal("drop"));
        self.add_step(
            "lookup",
            [
                ("table", Some(self.to_literal(&table.shape.name))),
                ("key", Some(to_query_node(key, self.span))),
                ("into", Some(self.to_literal(field))),
                ("missing", Some(if *is_outer { self.to_literal("keep") } else { missing })),
                ("as_of", is_temporal.then(|| self.to_literal("true"))),
            ],
        );
    }

    fn add_join(&mut self, StreamJoin { right, keys, within, field, is_outer }: &StreamJoin) {
        let (transforms, definition) = list_transforms(&right.operations);
        let selects = transforms
            .into_iter()
            .filter_map(|it| if let Transform::Select(select) = it { Some(select) } else { None });
        let prepare: Arc<dyn ForeignQuery> = Arc::new(SelectChain(selects.collect()));
        let bounds =
            within.map(|it| self.to_duration(self.options.ttl_ms.filter(|_| it == UNBOUNDED_MS).unwrap_or(it)));
        let keys = keys.each_ref().map(|key| to_query_node(key, self.span));
        self.add_step(
            "join",
            [
                ("with", Some(self.to_literal(&right.sources[0].shape.name))),
                ("prepare", (!right.operations.is_empty()).then(|| prepare.into_node(self.span, &definition))),
                ("on", Some(build_map(self.span, ["left", "right"].into_iter().zip(keys)))),
                ("within", Some(build_map(self.span, ["before", "after"].into_iter().zip(bounds)))),
                ("into", Some(self.to_literal(field))),
                ("type", is_outer.then(|| self.to_literal("left"))),
                ("corrections", self.options.corrections.clone()),
            ],
        );
    }

    fn add_aggregate(&mut self, Aggregate { keys, values, window, emits_changes, retention_ms }: &Aggregate) {
        let span = self.span;
        let build_value = |AggregateValue { function, query, .. }: &AggregateValue| match query {
            None => self.to_literal("count"),
            Some(query) => Node::map(
                span,
                vec![(Node::compiled(span, &format!("{function:?}"), *function), to_query_node(query, span))],
            ),
        };
        let lengths = match *window {
            None => Vec::new(),
            Some(Window::Fixed { size_ms, every_ms }) if size_ms == every_ms => vec![("tumbling", size_ms)],
            Some(Window::Fixed { size_ms, every_ms }) => vec![("hopping", size_ms), ("every", every_ms)],
            Some(Window::Session { gap_ms }) => vec![("session", gap_ms)],
        };
        let ttl = self.options.ttl_ms.map_or_else(|| self.to_literal("forever"), |ttl_ms| self.to_duration(ttl_ms));
        let corrections = self.options.corrections.clone().or(retention_ms.map(|it| self.to_duration(it)));
        self.add_step(
            "aggregate",
            [
                ("by", Some(build_map(span, keys.iter().map(|(name, query)| (&**name, to_query_node(query, span)))))),
                ("values", Some(build_map(span, values.iter().map(|value| (&*value.name, build_value(value)))))),
                (
                    "window",
                    window.map(|_| build_map(span, lengths.iter().map(|(key, it)| (*key, self.to_duration(*it))))),
                ),
                ("ttl", window.is_none().then_some(ttl)),
                ("emit", emits_changes.then(|| self.to_literal("changes"))),
                ("corrections", window.and(corrections)),
                ("late", window.and(self.options.late.clone())),
            ],
        );
    }

    fn add_window_join(&mut self, WindowJoin { sides, keys, window, pairs }: &WindowJoin) {
        let find_aggregate = |side: &Chain| side.operations.iter().position(|it| matches!(it, Operation::Aggregate(_)));
        let aggregate_indices = find_aggregate(&sides[0]).zip(find_aggregate(&sides[1])).map(<[_; 2]>::from);
        if let Some(indices) = aggregate_indices {
            self.add_shared_aggregate(sides, indices);
        }
        let branches = sides.iter().enumerate().map(|(index, side)| {
            let record = (
                fields::SIDES[index].to_owned(),
                Arc::new(Scalar { node: Input::Record.into(), text: "*".to_owned() }),
            );
            let columns = pairs.key_fields.iter().cloned().zip(keys[index].iter().cloned()).chain([record]).collect();
            match aggregate_indices {
                Some(indices) => (
                    Selector::Field(SIDE_FIELD, index as i64),
                    project_branch(&side.operations[indices[index] + 1..], columns),
                ),
                None => (select_streams(side), project_branch(&side.operations, columns)),
            }
        });
        self.add_transform(build_union(branches));
        let read_key = |(index, name): (usize, &String)| {
            (name.clone(), read_field(name, &format!("{} = {}", keys[0][index].text, keys[1][index].text)))
        };
        let collect = |name: &str| AggregateValue {
            name: name.to_owned(),
            function: Function::Collect,
            query: Some(read_field(name, "*")),
        };
        self.add_aggregate(&Aggregate {
            keys: pairs.key_fields.iter().enumerate().map(read_key).collect(),
            values: fields::SIDES.map(collect).into(),
            window: Some(*window),
            ..Aggregate::default()
        });
        let condition = pairs.condition.as_ref().map_or("", |condition| &condition.label);
        self.add_transform((
            Transform::ExpandPairs(Arc::clone(pairs)),
            format!("pairs {:?} {condition}", pairs.is_outer),
        ));
    }

    /// Runs the aggregates at `indices` of both sides as one, whose groups are told apart by their side.
    fn add_shared_aggregate(&mut self, sides: &[Chain; 2], indices: [usize; 2]) {
        let mut shared = Aggregate {
            keys: vec![(SIDE_FIELD.to_owned(), read_field(SIDE_FIELD, "the join"))],
            ..Aggregate::default()
        };
        let mut branches = Vec::new();
        for (side_index, (side, index)) in sides.iter().zip(indices).enumerate() {
            let Operation::Aggregate(own) = &side.operations[index] else {
                unreachable!("the index is that of an aggregate")
            };
            let tag = OwnedValue::new(Value::Int(side_index as i64)).expect("an integer has no depth");
            let tag = Scalar { node: run::Node::Constant(Box::new(tag)), text: side_index.to_string() };
            let mut columns = vec![(SIDE_FIELD.to_owned(), Arc::new(tag))];
            // Both sides may use a field of the same name, since their groups are apart. A value's name has its function.
            for (name, query) in &own.keys {
                columns.push((name.clone(), Arc::clone(query)));
                if shared.keys.iter().all(|(other, _)| other != name) {
                    shared.keys.push((name.clone(), read_field(name, &query.text)));
                }
            }
            for value @ AggregateValue { name, query, .. } in &own.values {
                columns.extend(query.iter().map(|query| (name.clone(), Arc::clone(query))));
                if shared.values.iter().all(|other| other.name != *name || other.function != value.function) {
                    shared.values.push(AggregateValue {
                        query: query.as_ref().map(|it| read_field(name, &it.text)),
                        ..value.clone()
                    });
                }
            }
            shared.window = own.window;
            branches.push((select_streams(side), project_branch(&side.operations[..index], columns)));
        }
        self.add_transform(build_union(branches.into_iter()));
        self.add_aggregate(&shared);
    }
}
