//! Builds each of `processor_resources` once, for all the steps that use it.

use std::mem;

use catchment_config::{Diagnostic, Node, Text};

use crate::builder::Built;
use crate::options::StepOptions;
use crate::{Builder, StepList, Steps, Uses};

pub(crate) struct Resource {
    label: Text,
    node: Node,
    state: ResourceState,
}

enum ResourceState {
    Unbuilt,
    Building,
    /// With the cause of its first [unknown step](super::placeholders::UnknownStep), if it has one.
    Built(Built, Box<Uses>, Option<Diagnostic>),
}

impl Builder<'_> {
    /// Builds them all, so that a mistake in one that no stage uses is found too.
    pub(crate) fn build_resources(&mut self, resources: &StepList) {
        let labels: Vec<_> = resources.0.iter().map(|node| self.declare_resource(node)).collect();
        for label in labels {
            let built = label.and_then(|label| self.resource(&label));
            self.errors.keep(built);
        }
        self.uses = Uses::default();
    }

    fn declare_resource(&mut self, node: &Node) -> Result<Text, Diagnostic> {
        let label = node.parse::<StepOptions>()?.label.filter(|label| !label.as_str().is_empty());
        let label = label.ok_or_else(|| node.error("a resource needs a `label`, by which stages use it"))?;
        let resource = Resource { label: label.clone(), node: node.clone(), state: ResourceState::Unbuilt };
        match self.resources.insert(label.as_str().to_owned(), resource) {
            Some(_) => Err(label.error(format!("two resources are labelled {label}")).help("rename one of them")),
            None => Ok(label),
        }
    }

    /// The resource with this label, as a list of one step, or of none if it is disabled.
    pub(crate) fn resource(&mut self, label: &Text) -> Result<Steps, Diagnostic> {
        let Some(resource) = self.resources.get_mut(label.as_str()) else {
            let known = self.resources.values().map(|resource| resource.label.written());
            let unknown = label.error(format!("no resource is labelled {label}"));
            return Err(unknown.help("define it under `processor_resources`").suggest(label.written(), known));
        };
        let (written, node) = (resource.label.written().to_owned(), resource.node.clone());
        let (built, uses) = match &resource.state {
            ResourceState::Built(built, uses, unknown) => {
                unknown.iter().for_each(|cause| self.declarations.add_unknown_step(cause.clone()));
                (built.clone(), Uses::clone(uses))
            }
            ResourceState::Building => {
                return Err(label
                    .error(format!("the resource {label} uses itself"))
                    .help("to repeat steps, use `while`"));
            }
            ResourceState::Unbuilt => {
                resource.state = ResourceState::Building;
                let (outer, unknown_count) = (mem::take(&mut self.uses), self.declarations.unknown_steps.len());
                let built = self.step(&node, format!("processor_resources.{written}"));
                let uses = mem::replace(&mut self.uses, outer);
                let unknown = self.declarations.unknown_steps.get(unknown_count).map(|step| step.cause.clone());
                let state = ResourceState::Built(built.clone(), Box::new(uses.clone()), unknown);
                self.resources.entry(label.as_str().to_owned()).and_modify(|resource| resource.state = state);
                (built, uses)
            }
        };
        self.uses.add(uses);
        self.uses.resources.insert(written, node);
        Ok(Steps::new(if let Built::Step(step) = built { vec![step] } else { Vec::new() }))
    }
}
