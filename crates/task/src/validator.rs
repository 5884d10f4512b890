//! Predicts whether a stage's topics would refuse its outputs.

use std::cell::Cell;
use std::rc::Rc;

use bumpalo::Bump;
use catchment_envelope::Kind;
use catchment_plan::{Pattern, Role, Stage};
use catchment_processors::{Destination, Failure, Output};
use catchment_record::{Input, Record, Refusal, Topic};

use crate::computed::{ComputedTopic, ComputedTopics, TopicLookupError};

/// The topics of a stage's outputs. The pipeline checks against them before it finishes, while its undos can still run.
pub struct OutputValidator<'v> {
    pub(crate) topics: Vec<Topic>,
    /// The `route` of the first of `patterns`.
    first_computed_route: usize,
    patterns: Vec<Pattern>,
    computed: ComputedTopics<'v>,
    /// The `path` of a failure at an output.
    path: String,
    now_ms: Cell<i64>,
}

impl<'v> OutputValidator<'v> {
    /// `topics` are those of the stage's outputs, and `lookup` describes one that a computed route names.
    pub fn new(
        stage: &Stage,
        topics: Vec<Topic>,
        now_ms: i64,
        lookup: impl Fn(&str) -> Result<Option<Topic>, TopicLookupError> + 'v,
    ) -> Self {
        let section = if stage.role == Role::Collector { "collectors" } else { "stages" };
        Self {
            topics,
            first_computed_route: stage.outputs.len(),
            patterns: stage.patterns.clone(),
            computed: ComputedTopics::new(Box::new(lookup)),
            path: format!("{section}.{}.to", stage.name),
            now_ms: Cell::new(now_ms),
        }
    }

    /// For a run with no broker.
    pub fn accept_all(stage: &Stage) -> Self {
        Self::new(stage, Vec::new(), 0, |_| Err(TopicLookupError("there is no broker".to_owned())))
    }

    /// Sets the time that record timestamps are compared with.
    pub fn set_time(&self, now_ms: i64) {
        self.now_ms.set(now_ms);
    }

    #[inline]
    pub(crate) fn get_time(&self) -> i64 {
        self.now_ms.get()
    }

    /// Has each computed topic described again, in case its settings have changed.
    pub fn clear_cache(&self) {
        self.computed.clear();
    }

    /// An input that is over the topic's limit has passed a broker compressed, so its outputs are judged compressed too.
    /// A smaller input that a step has grown past the limit is not.
    #[inline]
    pub(crate) fn check_output(&self, topic: &Topic, input: &Input<'_>, output: &Record<'_>) -> Result<(), Refusal> {
        match topic.check_record(output, self.get_time()) {
            Err(Refusal::TooLarge { limit, .. }) if input.record.size() > limit => {
                topic.check_compressed_record(output, self.get_time())
            }
            result => result,
        }
    }

    /// The topic of a computed output, or the failure of an output that it would refuse or that has none.
    pub(crate) fn check_computed<'a>(
        &self,
        input: &Input<'_>,
        output: &Output<'_>,
        arena: &'a Bump,
    ) -> Result<Result<Rc<ComputedTopic>, Failure<'a>>, TopicLookupError> {
        let pattern = &self.patterns[output.route - self.first_computed_route];
        let Some(found) = self.computed.find_topic(pattern, output.computed.unwrap_or_default(), self.get_time())?
        else {
            let reason = pattern.template.as_ref().map_or_default(|template| {
                format!(
                    ": {} topics match already (create.max_topics), or an existing name differs only in \".\" and \"_\"",
                    template.max_topics
                )
            });
            let what = format!(
                "the stream computed for \"{}\" has no topic, and none is created for it{reason}",
                pattern.text
            );
            return Ok(Err(self.make_failure(Kind::Refused, &what, arena)));
        };
        let checked = self.check_output(&found.topic, input, &output.record);
        Ok(checked.map(|()| found).map_err(|refusal| self.describe_refusal(&pattern.text, refusal, arena)))
    }

    #[cold]
    pub(crate) fn describe_refusal<'a>(&self, topic: &str, refusal: Refusal, arena: &'a Bump) -> Failure<'a> {
        let prefix = format!("cannot write to topic \"{topic}\"");
        let what = format!("{prefix}: {refusal}");
        match refusal {
            Refusal::TooLarge { limit, .. } => Failure {
                shape: arena.alloc_str(&format!("{prefix}: the record is over its max.message.bytes of {limit}")),
                ..self.make_failure(Kind::TooLarge, &what, arena)
            },
            _ => self.make_failure(Kind::Refused, &what, arena),
        }
    }

    /// The failure of a record whose output is not written.
    pub(crate) fn make_failure<'a>(&self, kind: Kind, what: &str, arena: &'a Bump) -> Failure<'a> {
        Failure::outside_steps(kind, arena.alloc_str(what), arena.alloc_str(&self.path))
    }
}

impl Destination for OutputValidator<'_> {
    fn refusal<'a>(&self, input: &Input<'_>, output: &Output<'a>, arena: &'a Bump) -> Option<Failure<'a>> {
        if output.computed.is_some() {
            // An outage is no refusal, and occurs again when the output is written.
            return self.check_computed(input, output, arena).ok()?.err();
        }
        let topic = self.topics.get(output.route)?;
        let refusal = self.check_output(topic, input, &output.record).err()?;
        Some(self.describe_refusal(&topic.name, refusal, arena))
    }
}
