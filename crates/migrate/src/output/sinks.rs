//! Converts the `http_client`, `sql_insert` and `sql_raw` outputs to the steps of a stage that writes no topic.

use catchment_config::Node;

use super::OutputConverter;
use crate::context::{create_literal, create_map, create_true};
use crate::delivery::Delivery;
use crate::fields::{Component, Fields};
use crate::steps::{convert_step, convert_steps};

impl OutputConverter<'_, '_> {
    pub(super) fn convert_sink(&mut self, component: &Component) -> Delivery {
        let Component { key, config, .. } = component;
        let mut fields = Fields::new(config, self.context);
        let (kind, (mut steps, added_key)) = match component.get_kind() {
            "http_client" => {
                if let Some((key, _)) = fields.take_entry("propagate_response") {
                    self.context.note_ignored(&key, "`propagate_response`: a Kafka input takes no response");
                }
                ("http", self.convert_http_batching(&mut fields))
            }
            kind => {
                if let Some((key, _)) = fields.take_entry("max_in_flight") {
                    self.context.note_ignored(&key, "`max_in_flight`: `conn_max_open` limits the connections");
                }
                // The output discards rows, and with a list of `queries` each has its own `exec_only`.
                let is_query = kind == "sql_raw" && config.entry("query").is_some();
                fields.take("exec_only");
                (kind, (self.convert_batching(&mut fields), is_query.then(|| ("exec_only", create_true()))))
            }
        };
        let mut entries = fields.into_entries();
        entries.extend(added_key.map(|(name, value)| (self.context.create_text(key, name), value)));
        let step = key.with_entries(vec![(self.context.create_text(key, kind), config.with_entries(entries))]);
        steps.push(convert_step(&step, self.context));
        Delivery { steps, has_processors: true, ..Delivery::default() }
    }

    /// The steps before the request, and its `batching`. Only a batch that `archive` joins is one request.
    fn convert_http_batching(&mut self, fields: &mut Fields) -> (Vec<Node>, Option<(&'static str, Node)>) {
        let Some((key, policy)) = fields.take_entry("batching") else { return (Vec::new(), None) };
        let mut policy = Fields::new(&policy, self.context);
        let mut processors = policy.take_list("processors");
        let limit_keys = ["count", "byte_size", "period"];
        let Some(archive) = processors.pop_if(|last| last.entry("archive").is_some()) else {
            let ignored_keys = [&limit_keys[..], &["check", "jitter"]].concat();
            policy.finish(&[(&ignored_keys, "without `archive`, each record is one request")], self.context);
            return (convert_steps(&processors, self.context), None);
        };
        let mut archive = Fields::new(&archive, self.context);
        let mut archive_config = Fields::new(&archive.take("archive").unwrap_or(create_map::<&str>([])), self.context);
        let format = archive_config.take("format").unwrap_or_else(|| create_literal("json_array"));
        archive_config.finish(&[], self.context);
        archive.finish(&[(&["label"], "`archive` became the `format` of the batch")], self.context);

        let limits: Vec<_> = limit_keys.into_iter().filter_map(|name| Some((name, policy.take(name)?))).collect();
        policy.finish(&[(&["jitter"], "a batch is sent after exactly `period`")], self.context);
        let message = "a batch has at most 100 records and 1 MiB unless it sets these limits, and one record for each \
                       key; a refused batch is sent again in parts, to find the records at fault";
        self.context.note_changed(&key, message);
        let batching = create_map(limits.into_iter().chain([("format", format)]));
        (convert_steps(&processors, self.context), Some(("batching", batching)))
    }
}
