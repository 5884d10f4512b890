//! Converts the `switch` and `broker` outputs to routes, to a `switch` step, or to more stages.

use std::slice;

use catchment_config::Node;

use super::OutputConverter;
use crate::context::{create_list, create_literal, create_map, create_true, find_word};
use crate::delivery::{DeadLetter, Delivery, Destination, Selection};
use crate::fields::{Component, Fields, remove_duplicates};
use crate::steps::create_drop_step;
use crate::template::quote_string;
use crate::yaml::render_node;

/// The metadata that an intermediate topic would change, each with the method that restores its type from a header.
const POSITION_KEYS: [(&str, &str); 3] =
    [("kafka_topic", ""), ("kafka_partition", ".int64().catch(null)"), ("kafka_offset", ".int64().catch(null)")];

struct Case {
    output: Node,
    check: Option<Node>,
    /// Whether a record that matches also tries the later cases.
    continues: bool,
    delivery: Delivery,
}

impl OutputConverter<'_, '_> {
    pub(super) fn convert_broker(&mut self, component: &Component) -> Delivery {
        let mut fields = Fields::new(&component.config, self.context);
        let (outputs, pattern) = (fields.take_list("outputs"), fields.take("pattern"));
        let is_fan_out = pattern.as_ref().is_none_or(|pattern| pattern.written().starts_with("fan_out"));
        if let Some(copies) = fields.take("copies").filter(|copies| copies.written() != "1") {
            match is_fan_out {
                true => self.context.note_unsupported(&copies, "`copies`: a record is written to each output once"),
                false => self.context.note_ignored(&copies, "`copies`: set `workers` on the stage"),
            }
        }
        let batch_steps = self.convert_batching(&mut fields);
        fields.finish(&[], self.context);
        if outputs.is_empty() || (!is_fan_out && outputs.len() > 1) {
            let message = "a `broker` is imported only with one output, or with several and a `fan_out` pattern";
            return self.create_stub(pattern.as_ref().unwrap_or(&component.key), message);
        }
        if let Some(pattern) = pattern.filter(|pattern| pattern.written().contains("sequential")) {
            self.context.note_changed(&pattern, "the outputs get a record in no particular order");
        }
        let create_case = |output: Node| Case { delivery: self.convert(&output), output, check: None, continues: true };
        let cases = outputs.into_iter().map(create_case).collect();
        let mut delivery = self.combine_cases(cases, false);
        delivery.prepend_processors(batch_steps);
        delivery
    }

    pub(super) fn convert_switch(&mut self, component: &Component) -> Delivery {
        let mut fields = Fields::new(&component.config, self.context);
        let is_strict = fields.take_flag("strict_mode", self.context) == Some(true);
        let (mut cases, mut dead_letters) = (Vec::new(), Vec::new());
        // Whether records that have not failed, and records that have, can reach the next case.
        let (mut reaches_valid, mut reaches_failed) = (true, true);
        for node in fields.take_list("cases") {
            let mut case_fields = Fields::new(&node, self.context);
            let (check, output) = (case_fields.take("check"), case_fields.take("output").unwrap_or(node.clone()));
            let continues = case_fields.take_flag("continue", self.context) == Some(true);
            case_fields.finish(&[], self.context);
            let condition = check.as_ref().map(|check| check.written().split_whitespace().collect::<String>());
            match condition.as_deref() {
                Some("errored()") | None if reaches_failed && (condition.is_some() || !reaches_valid) => {
                    let delivery = self.convert_dead_letter(slice::from_ref(&output));
                    dead_letters.extend(delivery.map(|delivery| DeadLetter { delivery, other_stages: Vec::new() }));
                    reaches_failed = continues;
                }
                _ if !reaches_valid && reaches_failed => {
                    self.context
                        .note_unsupported(&node, "a `check` on failed records is not imported; read the faults");
                }
                _ if !reaches_valid => self.context.note_ignored(&node, "no record reaches this case"),
                Some("!errored()") | None => {
                    reaches_valid = continues;
                    reaches_failed &= continues || condition.is_some();
                    cases.push(Case { delivery: self.convert(&output), output, check: None, continues });
                }
                Some(_) => cases.push(match check.as_ref().and_then(|it| self.context.replace_if_rejected(it)) {
                    Some(stub) => {
                        let delivery = Delivery::create_terminal(stub);
                        Case { delivery, output, check: Some(create_literal("true")), continues: false }
                    }
                    None => Case { delivery: self.convert(&output), output, check, continues },
                }),
            }
        }
        fields.finish(&[(&["retry_until_success"], "the stage waits during an outage")], self.context);
        if cases.iter().any(|case| case.check.is_some()) {
            let message = "a record whose `check` fails is a fault, and does not try the later cases";
            self.context.note_changed(&component.key, message);
        }
        let mut delivery = self.combine_cases(cases, is_strict);
        delivery.dead_letters.extend(dead_letters);
        delivery
    }

    /// A record that matches no case is dropped, or with `is_strict` is a fault.
    fn combine_cases(&mut self, mut cases: Vec<Case>, is_strict: bool) -> Delivery {
        if let [Case { check: None, .. }] = cases[..] {
            return cases.remove(0).delivery;
        }
        if let Some(last) = cases.last_mut() {
            last.continues = false;
        }
        let drops_unmatched = !is_strict && cases.iter().all(|case| case.check.is_some());
        let is_exclusive = cases.iter().all(|case| !case.continues);
        let has_common_steps = has_common_steps(&cases);
        if is_exclusive && (drops_unmatched || !has_common_steps) {
            return self.create_switch_step(cases, is_strict);
        }
        let mut delivery = Delivery::default();
        if has_common_steps {
            delivery.steps = cases[0].delivery.steps.clone();
            delivery.has_processors = cases[0].delivery.has_processors;
        } else {
            delivery.steps.extend(self.create_position_step());
            self.move_to_stages(&mut cases);
        }
        if drops_unmatched {
            let checks = cases.iter().filter_map(|case| case.check.clone());
            let kept = checks.map(|check| create_map([("check", check), ("processors", create_list([]))]));
            let dropped = create_map([("processors", create_list([create_drop_step()]))]);
            delivery.prepend_processors(vec![create_map([("switch", create_list(kept.chain([dropped])))])]);
        }
        let mut topics = cases.iter().flat_map(|case| case.delivery.get_plain_topics()).flatten().cloned().collect();
        for topic in remove_duplicates(&mut topics).iter().filter(|_| !is_exclusive) {
            self.context.note_changed(topic, "a record that two outputs send to this topic is written to it once");
        }
        delivery.destination = create_routes(&cases);
        delivery
    }

    /// Runs the steps of the one matching case in this stage, and lets them select the topic.
    fn create_switch_step(&mut self, cases: Vec<Case>, is_strict: bool) -> Delivery {
        let has_default = cases.iter().any(|case| case.check.is_none());
        let is_sink = |it: &Delivery| matches!(it.destination, Destination::None) && it.dead_letters.is_empty();
        let has_topics = !cases.iter().all(|case| is_sink(&case.delivery));
        let (mut selection, mut branches) = (Selection::default(), Vec::new());
        for Case { output, check, mut delivery, .. } in cases {
            let has_one_destination = match &delivery.destination {
                Destination::Topics(topics) => topics.len() == 1,
                Destination::Routes(_) => false,
                Destination::None | Destination::Selected(_) => true,
            };
            if !has_one_destination || !delivery.dead_letters.is_empty() {
                let topic = self.move_to_stage(&output, delivery, None);
                delivery =
                    Delivery { steps: Vec::from_iter(self.create_position_step()), ..Delivery::from_topic(topic) };
            }
            match delivery.destination {
                Destination::Topics(topics) => {
                    let statement = format!("meta kafka_topic = {}", quote_string(topics[0].written()));
                    delivery.steps.push(self.context.create_mutation(&topics[0], &[statement]));
                    selection.merge(Selection { topics, patterns: Vec::new() });
                }
                Destination::Selected(selected) => selection.merge(selected),
                _ => delivery.steps.extend((has_topics && !delivery.is_terminal).then(create_drop_step)),
            }
            let processors = ("processors", create_list(delivery.steps));
            branches.push(create_map(check.map(|check| ("check", check)).into_iter().chain([processors])));
        }
        if !has_default {
            let fail = || create_map([("fail", create_map([("message", create_literal("no case matches"))]))]);
            branches
                .push(create_map([("processors", create_list([if is_strict { fail() } else { create_drop_step() }]))]));
        }
        Delivery {
            steps: vec![create_map([("switch", create_list(branches))])],
            has_processors: true,
            destination: if has_topics { Destination::Selected(selection) } else { Destination::None },
            ..Delivery::default()
        }
    }

    /// Gives each case that is more than topics a stage of its own. The cases of a fan-out share one topic.
    fn move_to_stages(&mut self, cases: &mut [Case]) {
        let is_fan_out = cases.iter().all(|case| case.check.is_none());
        let mut shared_topic = None;
        for Case { output, delivery, .. } in cases {
            if delivery.get_plain_topics().is_none() || !delivery.steps.is_empty() {
                let topic = self.move_to_stage(output, std::mem::take(delivery), shared_topic.clone());
                delivery.destination =
                    Destination::Topics(Vec::from_iter(shared_topic.is_none().then(|| topic.clone())));
                shared_topic = is_fan_out.then_some(topic);
            }
        }
    }

    /// Adds a stage for `delivery` that reads `topic`, or else a new topic, and returns that topic.
    fn move_to_stage(&mut self, output: &Node, mut delivery: Delivery, topic: Option<Node>) -> Node {
        let name = self.stage_set.reserve_name("output");
        let topic = topic.unwrap_or_else(|| create_literal(&format!("{}.{name}.input", self.context.topology_name)));
        let restore_key = |(key, method)| format!("meta {key} = @source_{key}{method}\nmeta source_{key} = deleted()");
        let statements: Vec<String> = self.list_used_position_keys().map(restore_key).collect();
        delivery.steps.splice(..0, (!statements.is_empty()).then(|| self.context.create_mutation(&topic, &statements)));
        let message = format!(
            "this output became the stage `{name}`, with its own faults; it reads the new topic {}, whose headers \
             carry all metadata as text",
            topic.written()
        );
        self.context.note_changed(output, message);
        self.stage_set.add_stage(&name, vec![("from", topic.clone())], delivery, self.context);
        topic
    }

    /// A step that copies the input's position to headers, for the stage behind an intermediate topic.
    fn create_position_step(&self) -> Option<Node> {
        let statements: Vec<_> =
            self.list_used_position_keys().map(|(it, _)| format!("meta source_{it} = @{it}")).collect();
        (!statements.is_empty()).then(|| self.context.create_mutation(&create_list([]), &statements))
    }

    fn list_used_position_keys(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        POSITION_KEYS.into_iter().filter(|(key, _)| find_word(self.context.root, key).is_some())
    }
}

/// Whether all cases write topics after the same steps, and these can run before the checks.
fn has_common_steps(cases: &[Case]) -> bool {
    let render_steps = |case: &Case| render_node(&create_list(case.delivery.steps.clone()));
    let Some((first, first_steps)) = cases.first().map(|first| (&first.delivery, render_steps(first))) else {
        return false;
    };
    let may_read_changes =
        |check: &Node| first.has_processors || check.written().contains('@') || check.written().contains("meta");
    cases.iter().all(|case| {
        let is_check_affected = !first.steps.is_empty() && case.check.as_ref().is_some_and(may_read_changes);
        case.delivery.get_plain_topics().is_some() && !is_check_affected && render_steps(case) == first_steps
    })
}

/// The routes of `cases`, each of which has only topics.
fn create_routes(cases: &[Case]) -> Destination {
    let list_topics = |case: &Case| case.delivery.get_plain_topics().unwrap_or_default().to_vec();
    if cases.iter().all(|case| case.check.is_none()) {
        return Destination::Topics(cases.iter().flat_map(list_topics).collect());
    }
    let mut routes = Vec::new();
    for case in cases {
        let mut topics = list_topics(case).into_iter().peekable();
        while let Some(topic) = topics.next() {
            let continues = case.continues || topics.peek().is_some();
            let check = case.check.clone().or_else(|| continues.then(|| create_literal("true")));
            let keys = [
                check.map(|it| ("check", it)),
                Some(("stream", topic)),
                continues.then(|| ("continue", create_true())),
            ];
            routes.push(create_map(keys.into_iter().flatten()));
        }
    }
    Destination::Routes(routes)
}
