//! Runs a record through each of several queries that it is an input of.

use bumpalo::collections::Vec as ArenaVec;
use catchment_processors::{Builder, Context, Flow, Message, Problem, Processor};

use super::{Shared, Transform, read_record, replace_message};

pub(crate) struct Branch {
    pub selector: Selector,
    pub transforms: Vec<Transform>,
}

/// Which records a branch takes.
#[derive(Clone, Debug)]
pub(crate) enum Selector {
    /// Those that were read from one of these streams.
    Streams(Vec<String>),
    /// Those in which this field has this value.
    Field(&'static str, i64),
}

struct CompiledBranch {
    selector: Selector,
    /// Those of [`Selector::Streams`].
    topics: Vec<String>,
    steps: Vec<Shared<dyn Processor>>,
}

pub(super) struct Union(Vec<CompiledBranch>);

impl Union {
    pub fn new(branches: &[Branch], builder: &mut Builder<'_>) -> Self {
        let compile_branch = |Branch { selector, transforms }: &Branch| CompiledBranch {
            selector: selector.clone(),
            topics: match selector {
                Selector::Streams(streams) => streams.iter().flat_map(|it| builder.list_input_topics(it)).collect(),
                Selector::Field(..) => Vec::new(),
            },
            steps: transforms.iter().map(|transform| transform.build_processor(builder)).collect(),
        };
        Self(branches.iter().map(compile_branch).collect())
    }
}

fn run_steps<'a>(
    steps: &'a [Shared<dyn Processor>],
    mut message: Message<'a>,
    rows: &mut ArenaVec<'a, Message<'a>>,
    cx: &Context<'a>,
) -> Result<(), Problem<'a>> {
    for (index, step) in steps.iter().enumerate() {
        match step.process(&mut message, cx)? {
            Flow::Keep | Flow::Tombstone => {}
            Flow::Drop => return Ok(()),
            Flow::Split(parts) => {
                cx.check_limits()?;
                return parts.iter().try_for_each(|part| run_steps(&steps[index + 1..], *part, rows, cx));
            }
        }
    }
    rows.push(message);
    Ok(())
}

impl Processor for Union {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let mut rows = ArenaVec::new_in(cx.arena().bump());
        for branch in &self.0 {
            let is_selected = match branch.selector {
                Selector::Streams(_) => branch.topics.iter().any(|topic| topic == cx.input().topic),
                Selector::Field(name, expected) => {
                    read_record(message, cx.arena())?.get(name).and_then(|value| value.as_i64()) == Some(expected)
                }
            };
            if is_selected {
                run_steps(&branch.steps, *message, &mut rows, cx)?;
            }
        }
        Ok(replace_message(message, rows))
    }
}
