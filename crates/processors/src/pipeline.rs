//! A compiled stage or collector.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use catchment_bloblang::{Arena, Message};
use catchment_record::Input;
use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::boxed::Boxed;
use crate::context::Run;
use crate::fault_fields::restore_field_types;
use crate::fit::StreamSchemas;
use crate::formats::StageFormats;
use crate::metadata::http_status;
use crate::monitor::{ExecutionMonitor, RunMode};
use crate::outcome::{Anywhere, UNTESTED};
use crate::stage_info::{Identity, StageInfo};
use crate::stateful::{Content, Dataflow, StateSession};
use crate::transcoding::{Transcoder, decode_input};
use crate::{
    Batch, Context, Destination, Failure, Halt, Item, Kind, Mapping, Outcome, Output, Problem, StepOutline, Steps,
    Template,
};

/// What becomes of a record that has no value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tombstones {
    /// It skips the processors and is written.
    #[default]
    Pass,
    /// It is dropped.
    Drop,
    /// The processors see empty content, which stays null unless they change it.
    Process,
}

/// Which records of its fault topics a stage takes.
#[derive(Clone, Debug, Default)]
pub struct SourceFilter {
    /// Each fault topic, with the `source.topic` that it may have, or `None` for any.
    allowed: Vec<(String, Option<String>)>,
}

impl SourceFilter {
    /// Takes the faults on `topic` that come from `source`, or all of them.
    pub fn allow(&mut self, topic: &str, source: Option<&str>) {
        self.allowed.push((topic.to_owned(), source.map(str::to_owned)));
    }

    fn skips(&self, input: &Input<'_>) -> bool {
        let sources = || self.allowed.iter().filter(|(topic, _)| topic == input.topic).map(|(_, source)| source);
        if sources().next().is_none() || sources().any(Option::is_none) {
            return false;
        }
        // Junk has no source, and is taken so that it is seen.
        let source = input.record.value.and_then(catchment_envelope::source_topic);
        source.is_some_and(|source| !sources().flatten().any(|allowed| *allowed == source))
    }
}

/// The streams that a computed route may name.
pub trait Allowed: Send + Sync {
    /// Why a name is not among them. The text must not quote it, since it comes from a record.
    fn refusal(&self, name: &str) -> Option<String>;

    /// The topic of a stream that the route has computed.
    fn topic_of<'a>(&'a self, stream: &'a str) -> &'a str;
}

pub(crate) struct CompiledRoute {
    pub identity: Identity,
    pub check: Option<Mapping>,
    pub output: usize,
    pub constant_topic: String,
    pub computed: Option<(Template, Arc<dyn Allowed>)>,
    pub continues: bool,
}

impl CompiledRoute {
    /// The topic of `output`, which has taken this route.
    fn get_topic<'a>(&'a self, output: &Output<'a>) -> &'a str {
        match (&self.computed, output.computed) {
            (Some((_, allowed)), Some(stream)) => allowed.topic_of(stream),
            _ => &self.constant_topic,
        }
    }
}

/// The stream that a computed route gives for a record. It is kept out of the way of ordinary routes.
#[inline(never)]
fn compute<'a>(
    (name, allowed): &'a (Template, Arc<dyn Allowed>),
    message: &Message<'a>,
    cx: &Context<'a>,
) -> Result<&'a str, Problem<'a>> {
    let name = name.text(message, cx)?;
    allowed.refusal(name).map_or(Ok(name), |why| Err(Problem::display(Kind::NoRoute, why, cx.arena())))
}

/// A compiled stage or collector: its rule for tombstones, its steps and its routes.
pub struct Pipeline {
    pub(crate) stage: StageInfo,
    pub(crate) filter: SourceFilter,
    pub(crate) tombstones: Tombstones,
    pub(crate) steps: Steps,
    /// Those of `steps` that run under [`Tombstones::Pass`].
    pub(crate) tombstone_steps: Steps,
    /// Present if the stage has keyed steps or reads event time. Its segments then take the place of `steps`.
    pub(crate) dataflow: Option<Dataflow>,
    pub(crate) routes: Vec<CompiledRoute>,
    /// Whether a record may take several routes.
    pub(crate) fans_out: bool,
    pub(crate) waits: bool,
    pub(crate) concurrency: usize,
    pub(crate) replies: bool,
    pub(crate) schemas: StreamSchemas,
    pub(crate) formats: StageFormats,
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("stage", &self.stage.name).field("waits", &self.waits).finish_non_exhaustive()
    }
}

impl Pipeline {
    /// Whether a step may await. If so, [`Self::process`] needs a tokio runtime with timers and I/O.
    pub fn waits(&self) -> bool {
        self.waits
    }

    /// How many inputs must run at once for its steps' batches to fill. It is zero if no step sends batches.
    pub fn get_required_concurrency(&self) -> usize {
        self.concurrency
    }

    #[inline]
    pub fn get_dataflow(&self) -> Option<&Dataflow> {
        self.dataflow.as_ref()
    }

    /// Whether its last step, apart from a `catch`, acts outside the record.
    pub fn ends_with_side_effect(&self) -> bool {
        let last = self.steps.iter().filter(|step| step.identity.name != "catch").last();
        last.is_some_and(|step| {
            step.action.calls_for_effect || matches!(step.identity.name, "log" | "metric" | "cache")
        })
    }

    /// Its top-level steps, in order.
    pub fn list_step_outlines(&self) -> Vec<StepOutline> {
        self.steps.iter().map(|step| step.build_outline()).collect()
    }

    pub fn get_formats(&self) -> &StageFormats {
        &self.formats
    }

    /// Replaces the formats of a mapping that runs outside any topology.
    pub fn set_formats(&mut self, formats: StageFormats) {
        self.formats = formats;
    }

    /// Makes each output a reply too, with a status.
    #[must_use]
    pub fn replying(self) -> Self {
        Self { replies: true, ..self }
    }

    /// Limits the CPU time of each input. Time spent waiting, or polling other inputs, is not counted.
    ///
    /// An input that exceeds `cpu_limit` becomes a fault of kind `timeout`, which is not transient and bypasses every
    /// catch. Its undos then share a second budget of the same size.
    #[must_use]
    pub fn with_cpu_limit(self, cpu_limit: Duration) -> Self {
        Self { stage: StageInfo { cpu_limit, ..self.stage }, ..self }
    }

    /// Sets whether the fault of an `http` step quotes the response, which may echo the record.
    #[must_use]
    pub fn with_response_excerpts(self, quotes_responses: bool) -> Self {
        Self { stage: StageInfo { quotes_responses, ..self.stage }, ..self }
    }

    /// Settles one input. Many calls may be in flight on one thread, and share an arena.
    pub fn process<'a>(&'a self, input: &'a Input<'a>, arena: &'a Arena) -> impl Future<Output = Outcome<'a>> {
        self.run(input, arena, &Anywhere, RunMode::Plain, None)
    }

    /// [`Self::process`], which reports to `monitor`, and runs the undos also where `to` refuses an output.
    pub fn execute<'a>(
        &'a self,
        input: &'a Input<'a>,
        arena: &'a Arena,
        to: &dyn Destination,
        monitor: &'a dyn ExecutionMonitor,
        state: Option<&'a StateSession<'a>>,
    ) -> impl Future<Output = Outcome<'a>> {
        self.run(input, arena, to, RunMode::Monitored(monitor), state)
    }

    /// A dry run of one input, which needs no runtime. At a step that needs the outside world it ends in a failure
    /// that [`Failure::is_untested`].
    pub fn dry_run<'a>(&'a self, input: &'a Input<'a>, arena: &'a Arena, to: &dyn Destination) -> Outcome<'a> {
        self.dry_run_with_state(input, arena, to, None)
    }

    /// [`Self::dry_run`] of one segment, if `state` is present.
    pub fn dry_run_with_state<'a>(
        &'a self,
        input: &'a Input<'a>,
        arena: &'a Arena,
        to: &dyn Destination,
        state: Option<&'a StateSession<'a>>,
    ) -> Outcome<'a> {
        match self.run(input, arena, to, RunMode::DryRun, state).now_or_never() {
            Some(Outcome::Written(outputs)) => {
                let refusal = outputs.iter().find_map(|output| to.refusal(input, output, arena.bump()));
                refusal.map_or(Outcome::Written(outputs), Outcome::Faulted)
            }
            Some(outcome) => outcome,
            None => Outcome::Faulted(Failure::outside_steps(Kind::Http, UNTESTED, "a step that waits")),
        }
    }

    async fn run<'a>(
        &'a self,
        input: &'a Input<'a>,
        arena: &'a Arena,
        to: &dyn Destination,
        mode: RunMode<'a>,
        state: Option<&'a StateSession<'a>>,
    ) -> Outcome<'a> {
        match self.begin(input, arena, mode, state) {
            Begun::Rest(rest) => match self.finish(rest, to).await {
                // A catch may pass `what` on to a client, so only the fault gets the excerpt.
                Outcome::Faulted(failure) if self.stage.quotes_responses => {
                    Outcome::Faulted(failure.with_response_excerpt(arena))
                }
                outcome => outcome,
            },
            Begun::Settled(result) => outcome(result),
            Begun::Skipped => Outcome::Skipped,
        }
    }

    /// [`Self::process`], without a runtime.
    ///
    /// # Panics
    ///
    /// If a step waits, which it does only where [`Self::waits`] is true.
    #[inline]
    pub fn process_now<'a>(&'a self, input: &'a Input<'a>, arena: &'a Arena) -> Outcome<'a> {
        self.process_now_for(input, arena, &Anywhere)
    }

    /// [`Self::process_now`], which runs the undos also where `to` refuses an output.
    #[inline]
    pub fn process_now_for<'a>(&'a self, input: &'a Input<'a>, arena: &'a Arena, to: &dyn Destination) -> Outcome<'a> {
        self.run_now(input, arena, to, None)
    }

    /// [`Self::process_now_for`] of the segment of `state`, which must not wait.
    #[inline(never)]
    pub fn process_with_state<'a>(
        &'a self,
        input: &'a Input<'a>,
        arena: &'a Arena,
        to: &dyn Destination,
        state: &'a StateSession<'a>,
    ) -> Outcome<'a> {
        self.run_now(input, arena, to, Some(state))
    }

    /// The event time of an input from a stream, if it can be read. No step runs.
    pub fn read_time<'a>(&'a self, input: &'a Input<'a>, arena: &'a Arena, state: &'a StateSession<'a>) -> Option<i64> {
        let run = Run::start(&self.stage, input, arena, RunMode::DryRun, Some(&state.access));
        _ = run.execute(|| self.read_input(run, Some(state)));
        state.effects.borrow().time_ms
    }

    #[inline(always)]
    fn run_now<'a>(
        &'a self,
        input: &'a Input<'a>,
        arena: &'a Arena,
        to: &dyn Destination,
        state: Option<&'a StateSession<'a>>,
    ) -> Outcome<'a> {
        match self.begin(input, arena, RunMode::Plain, state) {
            Begun::Rest(rest) => {
                pin!(self.finish(rest, to)).now_or_never().expect("a pipeline that waits must be awaited")
            }
            Begun::Settled(result) => outcome(result),
            Begun::Skipped => Outcome::Skipped,
        }
    }

    /// Does all that needs no future. Making and polling futures would cost a simple stage more than its steps do.
    #[inline(always)]
    fn begin<'a>(
        &'a self,
        input: &'a Input<'a>,
        arena: &'a Arena,
        mode: RunMode<'a>,
        state: Option<&'a StateSession<'a>>,
    ) -> Begun<'a> {
        let (input, steps, tombstone_steps) = match state {
            None => (input, &self.steps, &self.tombstone_steps),
            Some(StateSession { segment, access, .. }) => {
                (access.forwarded.map_or(input, |it| &it.input), &segment.steps, &segment.tombstone_steps)
            }
        };
        let steps = match (input.record.value, self.tombstones) {
            (Some(_), _) if !self.filter.allowed.is_empty() && !is_forwarded(state) && self.filter.skips(input) => {
                return Begun::Skipped;
            }
            (Some(_), _) | (None, Tombstones::Process) => steps,
            (None, Tombstones::Pass) => tombstone_steps,
            (None, Tombstones::Drop) => {
                state.into_iter().for_each(|state| _ = self.read_time(input, arena, state));
                return Begun::Settled(Ok(&[]));
            }
        };
        let run = Run::start(&self.stage, input, arena, mode, state.map(|state| &state.access));
        let begun = run.execute(|| {
            let mut batch = Batch::with_capacity_in(1, arena.bump());
            let message = self.read_input(run, state)?;
            if !self.schemas.inputs.is_empty() && !is_forwarded(state) {
                self.schemas.check_input(&message, &run.context())?;
            }
            batch.push(Item::new(message));
            // Nothing guards these steps, so a failure comes back as a halt, and is never left in the batch.
            Ok(match steps.advance(0, &mut batch, &run.context())? {
                Some(next) => Begun::Rest(Rest { run, steps, items: batch.into_bump_slice(), next }),
                None => Begun::Settled(self.outputs(run, &batch)),
            })
        });
        begun.unwrap_or_else(|halt| Begun::Settled(Err(halt)))
    }

    /// The input as the first step sees it. It also reads the event time.
    #[inline(always)]
    fn read_input<'a>(
        &'a self,
        run: &'a Run<'a>,
        state: Option<&'a StateSession<'a>>,
    ) -> Result<Message<'a>, Halt<'a>> {
        let (cx, forwarded) = (run.context(), state.and_then(|state| state.forwarded));
        let is_as_read = forwarded.is_none_or(|forwarded| matches!(forwarded.content, Content::AsRead));
        let mut message = match self.formats.find_input_stream(run.view.input.topic) {
            Some(stream) => decode_input(stream, &run.view, is_as_read, &cx)?,
            None => run.view.read_message(),
        };
        if self.formats.has_fault_sources() && is_as_read {
            message = restore_field_types(&self.formats, &run.view, message);
        }
        if let Some(forwarded) = forwarded {
            let restored = forwarded.restore_content(message, cx.arena());
            message = restored.and_then(|it| forwarded.restore_metadata(it, cx.arena())).map_err(|it| cx.halt(it))?;
        }
        run.as_read.set(Some(message));
        if let Some(state) = state
            && let Some(policy) = state.time_policy
        {
            let time_ms = policy.read_time(&message, state.now_ms, &cx)?;
            state.time_ms.set(time_ms.unwrap_or(run.view.input.record.timestamp.min(state.now_ms)));
            state.effects.borrow_mut().time_ms = time_ms;
        }
        Ok(message)
    }

    async fn finish<'a>(&'a self, Rest { run, steps, items, next }: Rest<'a>, to: &dyn Destination) -> Outcome<'a> {
        let work = pin!(async {
            let mut batch = run.context().batch(items.iter().copied());
            steps.run_from(next, &mut batch, run.context()).await?;
            let (outputs, bump) = (self.outputs(run, &batch)?, run.view.arena.bump());
            let refusal =
                run.has_undos().then(|| outputs.iter().find_map(|output| to.refusal(run.view.input, output, bump)));
            refusal.flatten().map_or(Ok(outputs), |failure| Err(Halt(bump.alloc(failure))))
        });
        match run.drive(work).await {
            Err(Halt(failure)) if run.has_undos() => Outcome::Faulted(Failure {
                undone: true,
                failed_undos: Boxed::new(run.view.arena, run.undo(failure)).await,
                ..*failure
            }),
            result => outcome(result),
        }
    }

    #[inline(always)]
    fn outputs<'a>(&'a self, run: &'a Run<'a>, batch: &[Item<'a>]) -> Result<&'a [Output<'a>], Halt<'a>> {
        let ([item], false) = (batch, self.fans_out) else { return self.several_outputs(run, batch) };
        let (message, cx) = (&item.message, &run.context());
        let output = run.view.arena.bump().alloc(self.build_output(run, message, cx)?);
        for route in &self.routes {
            if self.take_route(route, run, output, message, cx)? {
                return Ok(std::slice::from_ref(output));
            }
        }
        Err(report_no_route(cx))
    }

    fn several_outputs<'a>(&'a self, run: &'a Run<'a>, batch: &[Item<'a>]) -> Result<&'a [Output<'a>], Halt<'a>> {
        let cx = run.context();
        let messages = cx.messages(batch);
        let mut outputs = bumpalo::collections::Vec::<Output<'a>>::with_capacity_in(batch.len(), run.view.arena.bump());
        let mut topics = bumpalo::collections::Vec::new_in(run.view.arena.bump());
        for entry in cx.iter_within_limits(messages) {
            let (index, message) = entry?;
            let cx = &cx.among(messages, index);
            topics.clear();
            let unrouted = self.build_output(run, message, cx)?;
            for route in &self.routes {
                let mut output = Output { is_copy: !topics.is_empty(), ..unrouted };
                if self.take_route(route, run, &mut output, message, cx)? {
                    let topic = route.get_topic(&output);
                    if !topics.contains(&topic) {
                        topics.push(topic);
                        outputs.push(output);
                    }
                    if !route.continues {
                        break;
                    }
                }
            }
            if topics.is_empty() {
                return Err(report_no_route(cx));
            }
        }
        Ok(outputs.into_bump_slice())
    }

    /// The output of `message`, before it has a route.
    #[inline(always)]
    fn build_output<'a>(
        &'a self,
        run: &'a Run<'a>,
        message: &Message<'a>,
        cx: &Context<'a>,
    ) -> Result<Output<'a>, Halt<'a>> {
        let record = run.view.input.record;
        let mut output =
            Output { route: 0, computed: None, record, http_status: None, reply_body: None, is_copy: false };
        let is_tombstone = run.view.write_metadata(message, &mut output.record).map_err(|problem| cx.halt(problem))?;
        output.record.value = match is_tombstone {
            true => None,
            // The encoding depends on the route.
            false if !self.formats.is_empty() => Some(&[]),
            false => Some(message.bytes(run.view.arena).map_err(|error| cx.halt(error.into()))?),
        };
        if self.replies {
            output.http_status = http_status(message, run.view.arena).map_err(|problem| cx.halt(problem))?;
        }
        Ok(output)
    }

    /// If `message` matches `route`, completes `output` for it, and returns `true`.
    #[inline(always)]
    fn take_route<'a>(
        &'a self,
        route: &'a CompiledRoute,
        run: &'a Run<'a>,
        output: &mut Output<'a>,
        message: &Message<'a>,
        cx: &Context<'a>,
    ) -> Result<bool, Halt<'a>> {
        let mut matches = route.check.as_ref().map_or(Ok(true), |check| check.test(message, cx));
        if let (Some(computed), Ok(true)) = (&route.computed, &matches) {
            matches = compute(computed, message, cx).map(|name| output.computed = Some(name)).map(|()| true);
        }
        match matches {
            Ok(true) => {
                output.route = route.output;
                if !self.schemas.outputs.is_empty() {
                    self.schemas.check_output(output, message, cx)?;
                }
                if !self.formats.is_empty() {
                    self.encode_output(run, output, message, cx)?;
                }
                Ok(true)
            }
            Ok(false) => Ok(false),
            // A tombstone has no content, so a check on the content is not one that it can match.
            Err(problem) if problem.kind == Kind::Decode && output.record.value.is_none() => Ok(false),
            Err(problem) => Err(cx.enter(&route.identity, false).halt(problem)),
        }
    }

    #[inline(never)]
    fn encode_output<'a>(
        &'a self,
        run: &'a Run<'a>,
        output: &mut Output<'a>,
        message: &Message<'a>,
        cx: &Context<'a>,
    ) -> Result<(), Halt<'a>> {
        let (view, is_tombstone) = (&run.view, output.record.value.is_none());
        let (source, target) =
            (self.formats.find_input_stream(view.input.topic), self.formats.find_output_stream(output));
        if self.replies && target.is_some() && !is_tombstone {
            output.reply_body = Some(message.bytes(view.arena).map_err(|error| cx.halt(error.into()))?);
        }
        Transcoder { source, target, view, message }.encode(&mut output.record, is_tombstone, cx)
    }
}

#[cold]
fn report_no_route<'a>(cx: &Context<'a>) -> Halt<'a> {
    cx.halt(Problem::new(Kind::NoRoute, "the record matches no route"))
}

#[inline(always)]
fn is_forwarded(state: Option<&StateSession<'_>>) -> bool {
    state.is_some_and(|state| state.forwarded.is_some())
}

enum Begun<'a> {
    Settled(Result<&'a [Output<'a>], Halt<'a>>),
    Skipped,
    Rest(Rest<'a>),
}

/// An input that has come to the step at `next`, which needs a future.
struct Rest<'a> {
    run: &'a Run<'a>,
    steps: &'a Steps,
    items: &'a [Item<'a>],
    next: usize,
}

#[inline(always)]
fn outcome<'a>(result: Result<&'a [Output<'a>], Halt<'a>>) -> Outcome<'a> {
    match result {
        Ok([]) => Outcome::Dropped,
        Ok(outputs) => Outcome::Written(outputs),
        Err(Halt(failure)) => Outcome::Faulted(*failure),
    }
}
