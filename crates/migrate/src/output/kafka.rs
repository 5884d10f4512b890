//! Converts a Kafka output to a topic, and a step that sets the key and the headers.

use catchment_config::Node;

use super::OutputConverter;
use crate::cluster::{CONNECTION_TUNING, Cluster, PRODUCER_TUNING};
use crate::context::find_word;
use crate::delivery::{Delivery, Destination, Selection};
use crate::fields::{Component, Fields, IgnoredKeys};
use crate::template::{Template, list_assigned_literals, quote_string};

const IGNORED_KEYS: IgnoredKeys<'_> = &[
    CONNECTION_TUNING,
    (PRODUCER_TUNING, "records are written in transactions, within the topic's size limit"),
    (&["allow_auto_topic_creation"], "`run` creates missing topics, unless `kafka.create_topics` is false"),
    (&["inject_tracing_map"], "there is no tracer"),
];

impl OutputConverter<'_, '_> {
    pub(super) fn convert_kafka(&mut self, component: &Component) -> Delivery {
        let Component { key: origin, config, .. } = component;
        let mut fields = Fields::new(config, self.context);
        let mut cluster = Cluster::parse(&mut fields, self.context);
        fields.take("compression").into_iter().for_each(|codec| cluster.set_compression(codec));
        self.cluster.merge(cluster, origin, self.context);

        let (topic, key) = (fields.take("topic"), fields.take("key"));
        self.note_partitioning(component, &mut fields, key.is_some());
        self.note_timestamp(origin, &mut fields);
        let header_statements = self.convert_headers(component, &mut fields);
        let batch_steps = self.convert_batching(&mut fields);
        fields.finish(IGNORED_KEYS, self.context);

        let mut delivery = self.create_kafka_delivery(origin, topic.as_ref(), key.as_ref(), header_statements);
        delivery.prepend_processors(batch_steps);
        delivery
    }

    fn create_kafka_delivery(
        &mut self,
        origin: &Node,
        topic: Option<&Node>,
        key: Option<&Node>,
        header_statements: Vec<String>,
    ) -> Delivery {
        let Some(topic) = topic else { return self.create_stub(origin, "this output has no `topic`") };
        if let Some(stub) = [origin, topic].into_iter().find_map(|node| self.context.replace_if_rejected(node)) {
            return Delivery::create_terminal(stub);
        }
        let key_template = Template::parse(key.map_or("", Node::written));
        let (Some(topic_template), Some(key_template)) = (Template::parse(topic.written()), key_template) else {
            return self.create_stub(origin, "a `${! … }` in `topic` or `key` is not closed, or is escaped");
        };

        // The templates may read metadata that the header statements delete, so they are evaluated first.
        let (mut variables, mut assignments) = (Vec::new(), header_statements);
        if key.is_none() {
            assignments.push("meta kafka_key = deleted()".to_owned());
        } else if key_template.get_metadata_key() != Some("kafka_key") {
            variables.push(format!("let key = {}", key_template.to_query()));
            assignments.push("meta kafka_key = $key".to_owned());
        }
        let mut delivery = Delivery::from_topic(topic.clone());
        if !topic_template.is_constant() {
            let Some(selection) = self.select_topics(topic, &topic_template) else {
                let help = "write a route `{stream, allow}`, whose pattern does not match the input";
                return self.create_stub(topic, format!("this `topic` has no constant prefix or suffix; {help}"));
            };
            variables.push(format!("let topic = {}", topic_template.to_query()));
            assignments.push("meta kafka_topic = $topic.string()".to_owned());
            delivery.destination = Destination::Selected(selection);
        }
        variables.extend(assignments);
        delivery.steps.extend((!variables.is_empty()).then(|| self.context.create_mutation(origin, &variables)));
        delivery
    }

    /// The topics that a computed `topic` may name.
    fn select_topics(&mut self, topic: &Node, template: &Template<'_>) -> Option<Selection> {
        let (pattern, mut selection) = (template.to_pattern(), Selection::default());
        if !pattern.trim_matches('*').is_empty() {
            let message = "a computed topic must exist, unless you add `create` to its route";
            self.context.note_changed(topic, message);
            selection.patterns.push(self.context.create_text(topic, &pattern));
            return Some(selection);
        }
        let literals = list_assigned_literals(self.context.root, template.get_metadata_key()?);
        let topics = literals.iter().map(|name| self.context.create_text(topic, name)).collect();
        selection.merge(Selection { topics, patterns: Vec::new() });
        let names: Vec<&str> = selection.topics.iter().map(Node::written).collect();
        let message = format!("this `topic` became routes to {}; any other value is a fault", names.join(", "));
        (!names.is_empty()).then(|| self.context.note_changed(topic, message))?;
        Some(selection)
    }

    /// The statements that leave only the metadata which the output writes as headers.
    fn convert_headers(&mut self, component: &Component, fields: &mut Fields) -> Vec<String> {
        let filter = fields.take("metadata").unwrap_or_else(|| component.config.with_entries(Vec::new()));
        let mut filter = Fields::new(&filter, self.context);
        let mut list_conditions = |key, method| -> Vec<String> {
            let format_condition = |it: &Node| format!("header.key.{method}({})", quote_string(it.written()));
            filter.take_list(key).iter().map(format_condition).collect()
        };
        let mut statements = Vec::new();
        // The `kafka` output writes all metadata by default, and the others write none.
        let writes_input_metadata = if component.get_kind() == "kafka" {
            let excluded = list_conditions("exclude_prefixes", "has_prefix").join(" || ");
            statements.extend((!excluded.is_empty()).then(|| format!("meta = @.filter(header -> !({excluded}))")));
            !excluded.contains("\"kafka_\"")
        } else {
            let prefixes = list_conditions("include_prefixes", "has_prefix");
            let included = [prefixes, list_conditions("include_patterns", "re_match")].concat().join(" || ");
            let includes_all = included.contains("re_match(\".*\")");
            if included.is_empty() {
                statements.push("meta = deleted()".to_owned());
            } else if !includes_all {
                statements.push(format!("meta = @.filter(header -> {included})"));
            }
            includes_all || included.contains("kafka")
        };
        if writes_input_metadata {
            let message = "`kafka_key`, `kafka_topic` and the other input metadata are not written as headers";
            self.context.note_changed(&component.key, message);
        }
        filter.finish(&[], self.context);
        if let Some(headers) = fields.take("static_headers") {
            for (name, value) in Fields::new(&headers, self.context).into_entries() {
                statements.push(format!("meta {} = {}", quote_string(name.written()), quote_string(value.written())));
            }
        }
        statements
    }

    fn note_partitioning(&mut self, component: &Component, fields: &mut Fields, has_key: bool) {
        let (partitioner, mut partition) = (fields.take("partitioner"), fields.take_entry("partition"));
        let default = if component.get_kind() == "kafka" { "fnv1a_hash" } else { "murmur2_hash" };
        let origin = partitioner.as_ref().unwrap_or(&component.key);
        match partitioner.as_ref().map_or(default, Node::written) {
            "manual" => {
                let origin = partition.take().map_or_else(|| origin.clone(), |(key, _)| key);
                self.context.note_unsupported(&origin, "a record's partition is chosen by its key, never manually");
            }
            name if name != "murmur2_hash" && has_key => {
                let message = format!("keys are partitioned by murmur2, not {name}, so a key may change its partition");
                self.context.note_changed(origin, message);
            }
            _ => {}
        }
        if let Some((key, _)) = partition {
            self.context.note_ignored(&key, "`partition`: it applies only to `partitioner: manual`");
        }
        if let Some((key, _)) = fields.take_entry("custom_topic_creation") {
            let message = "`custom_topic_creation`: a new topic has the input's partitions, unless `streams` sets them";
            self.context.note_changed(&key, message);
        }
    }

    fn note_timestamp(&mut self, origin: &Node, fields: &mut Fields) {
        let is_input_time =
            |it: &Node| ["kafka_timestamp_ms", "kafka_timestamp_unix"].iter().any(|key| find_word(it, key).is_some());
        match [fields.take("timestamp_ms"), fields.take("timestamp")].into_iter().flatten().next() {
            None => self.context.note_changed(origin, "a record keeps its input's timestamp, not the time of writing"),
            Some(it) if is_input_time(&it) => {
                self.context.note_changed(&it, "a record keeps its input's exact timestamp")
            }
            Some(it) => self.context.note_unsupported(&it, "a record keeps its input's timestamp, which no step sets"),
        }
    }
}
