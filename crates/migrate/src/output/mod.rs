//! Converts a tree of outputs.

mod branches;
mod fallback;
mod kafka;
mod sinks;

use catchment_config::Node;

use crate::cluster::Cluster;
use crate::context::{Context, create_literal, create_map};
use crate::delivery::{Delivery, StageSet};
use crate::fields::{Component, Fields, IgnoredKeys, list_items};
use crate::steps::{convert_step, convert_steps, create_drop_step};

/// Resources can refer to each other in a cycle, or expand exponentially.
const MAX_OUTPUTS: usize = 1000;
const MAX_OUTPUT_DEPTH: usize = 32;

const RETRY_KEYS: IgnoredKeys<'_> =
    &[(&["max_retries", "backoff"], "the stage waits during an outage, and any other failure is a fault")];

pub(crate) struct OutputConverter<'o, 'c> {
    pub context: &'o mut Context<'c>,
    pub cluster: Cluster,
    pub stage_set: StageSet,
    /// The labels of the `output_resources` that are used.
    pub used_resources: Vec<String>,
    output_count: usize,
    depth: usize,
}

impl<'o, 'c> OutputConverter<'o, 'c> {
    pub fn new(cluster: Cluster, context: &'o mut Context<'c>) -> Self {
        Self { context, cluster, stage_set: StageSet::default(), used_resources: Vec::new(), output_count: 0, depth: 0 }
    }

    pub fn convert(&mut self, output: &Node) -> Delivery {
        self.output_count += 1;
        if self.output_count > MAX_OUTPUTS || self.depth >= MAX_OUTPUT_DEPTH {
            let message = format!("there are over {MAX_OUTPUTS} outputs, or they nest over {MAX_OUTPUT_DEPTH} deep");
            return self.create_stub(output, message);
        }
        let Some(component) = Component::parse(output, self.context) else {
            return self.create_stub(output, "expected an output");
        };
        self.depth += 1;
        let mut delivery = self.convert_component(&component);
        self.depth -= 1;
        delivery.prepend_processors(convert_steps(&component.processors, self.context));
        delivery
    }

    fn convert_component(&mut self, component: &Component) -> Delivery {
        let Component { key, config, .. } = component;
        match component.get_kind() {
            _ if component.is_kafka() => self.convert_kafka(component),
            "http_client" | "sql_insert" | "sql_raw" => self.convert_sink(component),
            "switch" => self.convert_switch(component),
            "broker" => self.convert_broker(component),
            // Benthos 3 called it `try`.
            "fallback" | "try" => self.convert_fallback(key, &list_items(config)),
            // A failed record never reaches an output.
            "reject_errored" => self.convert(config),
            "retry" => {
                let fields = Fields::new(config, self.context);
                self.convert_wrapped(component, fields, RETRY_KEYS)
            }
            "drop_on" => {
                let mut fields = Fields::new(config, self.context);
                for condition in ["error", "error_patterns", "back_pressure"] {
                    fields.take(condition);
                }
                let message =
                    "`drop_on`: no record is dropped; a failed one is a fault, unless you set `on_error: log`";
                self.context.note_changed(key, message);
                self.convert_wrapped(component, fields, &[])
            }
            "resource" => match self.context.find_resource("output_resources", config) {
                Some(resource) => {
                    self.used_resources.push(config.written().to_owned());
                    self.convert(&resource)
                }
                None => {
                    self.create_stub(key, "this label is not in `output_resources`; copy the resource into the file")
                }
            },
            "drop" => Delivery::create_terminal(create_drop_step()),
            "reject" => {
                let step = create_map([("fail", create_map([("message", config.clone())]))]);
                Delivery::create_terminal(convert_step(&step, self.context))
            }
            "stdout" => self.convert_stdout(key),
            kind => self.create_stub(
                key,
                format!("there is no `{kind}` output; write to a topic, and deliver it with another tool"),
            ),
        }
    }

    /// Converts the `output` among `fields`.
    fn convert_wrapped(&mut self, wrapper: &Component, mut fields: Fields, ignored_keys: IgnoredKeys<'_>) -> Delivery {
        let output = fields.take("output");
        fields.finish(ignored_keys, self.context);
        self.convert(output.as_ref().unwrap_or(&wrapper.key))
    }

    pub fn convert_stdout(&mut self, origin: &Node) -> Delivery {
        let topic = format!("{}.stdout", self.context.topology_name);
        let message = format!("standard output became the topic {topic}, which `catchment read` prints");
        self.context.note_changed(origin, message);
        Delivery::from_topic(create_literal(&topic))
    }

    fn create_stub(&mut self, origin: &Node, message: impl Into<String>) -> Delivery {
        Delivery::create_terminal(self.context.replace_with_stub(origin, message))
    }

    /// The processors of the batch policy among `fields`, which otherwise changes no record.
    fn convert_batching(&mut self, fields: &mut Fields) -> Vec<Node> {
        let Some(policy) = fields.take("batching") else { return Vec::new() };
        let mut fields = Fields::new(&policy, self.context);
        let steps = convert_steps(&fields.take_list("processors"), self.context);
        let limits = ["count", "byte_size", "period", "check", "jitter"];
        fields.finish(&[(&limits, "Catchment sizes this output's batches")], self.context);
        steps
    }
}
