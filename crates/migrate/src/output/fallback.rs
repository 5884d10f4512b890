//! Converts a `fallback` output, and any other output for failed records.

use catchment_config::Node;

use super::OutputConverter;
use crate::context::{create_list, create_literal, create_map, create_true, find_word};
use crate::delivery::{DeadLetter, Delivery, Destination};

/// Each further output nests a step or a stage.
const MAX_FALLBACKS: usize = 8;

/// Outputs that only keep or discard a failed record, as the fault topic does.
const REPLACED_BY_FAULT_TOPIC: [&str; 4] = ["drop", "file", "reject", "stdout"];

/// Turns a fault record back into the original, with the failure's text in `@fallback_error`.
const RESTORE_ORIGINAL: &str = r#"meta fallback_error = this._error.what
meta kafka_topic = this._error.source.topic
meta kafka_partition = this._error.source.partition
meta kafka_offset = this._error.source.offset
root = match {
  this._error.payload == "inline" => this.without("_error"),
  this._error.payload == "base64" => this._error.raw.decode("base64"),
  this._error.payload == "null" => "",
  _ => throw("the fault has only a reference to its record"),
}"#;

impl OutputConverter<'_, '_> {
    pub(super) fn convert_fallback(&mut self, origin: &Node, outputs: &[Node]) -> Delivery {
        let Some((primary, mut alternatives)) = outputs.split_first().filter(|_| outputs.len() <= MAX_FALLBACKS) else {
            return self.create_stub(origin, format!("a `fallback` must have from 1 to {MAX_FALLBACKS} outputs"));
        };
        let earlier_stage_count = self.stage_set.stages.len();
        let mut delivery = self.convert(primary);
        let other_stages = self.stage_set.stages[earlier_stage_count..].iter().map(|(name, _)| name.clone()).collect();

        while let [alternative, later @ ..] = alternatives
            && matches!(delivery.destination, Destination::None)
            && ["http_client", "sql_insert", "sql_raw"].iter().any(|kind| alternative.entry(kind).is_some())
        {
            let set_error = create_map([("mutation", create_literal("meta fallback_error = @error.what"))]);
            let catch = create_list([set_error].into_iter().chain(self.convert(alternative).steps));
            let keys = [("processors", create_list(delivery.steps)), ("restore", create_true()), ("catch", catch)];
            (delivery.steps, delivery.is_terminal) = (vec![create_map([("try_catch", create_map(keys))])], false);
            alternatives = later;
        }
        let dead_letter = self.convert_dead_letter(alternatives);
        delivery.dead_letters.extend(dead_letter.map(|delivery| DeadLetter { delivery, other_stages }));
        delivery
    }

    /// Converts the `outputs` that a failed record tries in turn. Returns `None` if the fault topic replaces them.
    pub(super) fn convert_dead_letter(&mut self, outputs: &[Node]) -> Option<Delivery> {
        let output = outputs.first()?;
        if outputs.len() == 1
            && let Some((key, _)) = REPLACED_BY_FAULT_TOPIC.iter().find_map(|kind| output.entry(kind))
        {
            let message = format!(
                "failed records stay on the stage's fault topic for `catchment faults`, in place of this `{}` output \
                 and its processors",
                key.written()
            );
            self.context.note_changed(key, message);
            return None;
        }
        self.depth += 1;
        let mut delivery = self.convert_fallback(output, outputs);
        self.depth -= 1;
        let difference =
            "it gets every fault of the stage, as the stage read the record, and no record during an outage";
        if delivery.get_only_topic().is_some() {
            let columns =
                "each is a JSON row with the columns `msg`, `code` and `stage`, and keeps its key and headers";
            self.context.note_changed(output, format!("this output became a collector: {difference}; {columns}"));
            return Some(delivery);
        }
        self.context.note_changed(output, format!("this output became a stage that reads faults: {difference}"));
        if ["error", "errored"].iter().any(|function| delivery.steps.iter().any(|it| find_word(it, function).is_some()))
        {
            // Only a catch may call `error()`. In a list of its own, it sees no failure of the restoring step.
            let fail = create_map([("fail", create_map([("message", create_literal("${! @fallback_error }"))]))]);
            let pair = create_list([fail, create_map([("catch", create_list(delivery.steps))])]);
            delivery.steps = vec![create_map([("processors", pair)])];
        }
        delivery.prepend_processors(vec![create_map([("mutation", create_literal(RESTORE_ORIGINAL))])]);
        Some(delivery)
    }
}
