//! Where a task stands in its stage's dataflow.

use catchment_processors::stateful::{Dataflow, Position, Segment};

/// What a task's input is to the stage's dataflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// The index of a stream among the sources.
    Source(usize),
    /// The index of the keyed step whose repartition topic it is.
    Repartition(usize),
}

impl Binding {
    pub fn find(dataflow: &Dataflow, topic: &str) -> Option<Self> {
        let source_index = dataflow.sources.iter().position(|source| source.topic == topic);
        source_index.map(Self::Source).or_else(|| dataflow.find_repartitioned_step(topic).map(Self::Repartition))
    }

    /// The steps that its records run, or in an operator's task those that its rows run.
    #[inline]
    pub fn get_segment(self, dataflow: &Dataflow) -> &Segment {
        match self {
            Self::Source(index) => dataflow.get_source_segment(&dataflow.sources[index]),
            Self::Repartition(index) => dataflow.get_segment(index, Position::AfterStep),
        }
    }

    /// The keyed steps whose stores its task has. In a repartition's task, that step is the first.
    pub fn list_store_steps(self, dataflow: &Dataflow) -> Vec<usize> {
        match self {
            Self::Repartition(index) if dataflow.steps[index].operator.is_some() => vec![index],
            _ => self.get_segment(dataflow).store_steps.clone(),
        }
    }
}
