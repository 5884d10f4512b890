//! A processor that takes the position of a step's own, and keeps that step's type, label and path in its failures.

use std::sync::Arc;

use crate::{Context, Flow, Message, Problem, Processor, WaitingProcessor};

/// It is [attached](catchment_config::Node::compiled) to the key that names the step's processor.
#[derive(Clone)]
pub(crate) struct Precompiled(Arc<dyn Processor>);

impl Precompiled {
    pub fn new(processor: impl Processor) -> Self {
        Self(Arc::new(processor))
    }
}

/// A stage runs a step that waits differently: for example, only its fault quotes an HTTP response.
impl WaitingProcessor for Precompiled {
    async fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        self.0.process(message, cx)
    }
}
