//! Shows a record after each step.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use catchment_config::Diagnostic;
use catchment_plan::Stage;
use catchment_processors::stateful::Position;
use catchment_processors::{Arena, Failure, Item, Observed, Observer, Outcome, Registry};
use catchment_record::now_ms;
use catchment_secrets::{Scope, mask};
use catchment_task::{LocalDriver, SettledRecord};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::diff::{self, Change};
use crate::formats::{decode_record, encode_input};
use crate::given::{self, RecordDefaults};

/// A loop can take many more, which are counted and not shown.
const MAX_STEPS: usize = 10_000;

/// Runs records through a stage that was compiled with its [`Self::registry`].
pub struct Tracer {
    watcher: Arc<Watcher>,
    runtime: tokio::runtime::Runtime,
}

impl Tracer {
    pub fn new(breaks_on_error: bool) -> Result<Self, Diagnostic> {
        Ok(Self { watcher: Arc::new(Watcher { breaks_on_error, seen: Mutex::default() }), runtime: crate::runtime()? })
    }

    pub fn registry(&self, registry: &Registry) -> Registry {
        registry.clone().observed(self.watcher.clone())
    }

    /// If `stage` has formats, [`SchemaLookup::bind_stage`](crate::SchemaLookup::bind_stage) must have bound them.
    pub fn start_stage<'t>(&'t self, stage: &'t Stage) -> StageTracer<'t> {
        StageTracer { tracer: self, stage, driver: LocalDriver::new(stage, now_ms()) }
    }
}

/// Traces records through one stage. They share its state.
pub struct StageTracer<'t> {
    tracer: &'t Tracer,
    stage: &'t Stage,
    driver: LocalDriver<'t, 't>,
}

impl StageTracer<'_> {
    /// Traces the record on line `line` of `stream`, by default the stage's first input. `metadata` gives its headers,
    /// and `kafka_key` and the like.
    pub fn trace_record(
        &mut self,
        stream: Option<&str>,
        line: u64,
        value: &[u8],
        metadata: &Map<String, Value>,
    ) -> Result<Trace, Diagnostic> {
        let (arena, formats) = (Arena::new(), self.stage.pipeline.get_formats());
        let topic =
            stream.map_or(Ok(given::get_default_topic(self.stage)), |it| given::find_input_topic(self.stage, it))?;
        let mut input = RecordDefaults { topic, offset: line as i64 - 1, timestamp: now_ms() }.create_input(value);
        for (key, value) in metadata {
            given::set_metadata(&mut input, key, value, &arena).map_err(Diagnostic::new)?;
        }
        let locate = |message| Diagnostic::new(format!("line {line}: {message}"));
        encode_input(formats, &mut input, metadata.get("kafka_key"), &arena).map_err(locate)?;

        let text = decode_record(formats.find_input(input.topic), &input.record, &arena).value;
        let (stream, text) = (stream.map(str::to_owned), Some(diff::text(text.unwrap_or_default())));
        let mut trace = Trace { line: Some(line), stream, input: text, ..Trace::default() };
        let observer = &mut |settled: &SettledRecord<'_>| trace.add_segment(self.stage, &self.tracer.watcher, settled);
        let result = self.tracer.runtime.block_on(async {
            self.driver.advance_clock(now_ms(), observer).await?;
            self.driver.process(&input, observer).await
        });
        result.map_err(|error| locate(error.to_string()))?;
        Ok(trace)
    }

    /// Closes every window, and returns the trace of their rows if there are any.
    pub fn close_windows(&mut self) -> Result<Option<Trace>, Diagnostic> {
        let mut trace = Trace::default();
        let observer = &mut |settled: &SettledRecord<'_>| trace.add_segment(self.stage, &self.tracer.watcher, settled);
        let result = self.tracer.runtime.block_on(self.driver.close_windows(observer));
        result.map_err(|error| Diagnostic::new(error.to_string()))?;
        Ok(Some(trace).filter(|trace| !trace.rows.is_empty()))
    }
}

struct Watcher {
    breaks_on_error: bool,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// The value before the first step.
    first_value: Option<String>,
    steps: Vec<Step>,
    steps_left_out: usize,
    stopped: Option<Failed>,
}

impl Watcher {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Watcher {
    fn step<'a>(&self, step: &Observed<'_, 'a>, arena: &'a Arena) {
        let failure = step.after.map_or_else(Some, |items| items.iter().find_map(|item| item.failure));
        let mut seen = self.seen();
        seen.stopped = failure.filter(|_| self.breaks_on_error).map(Failed::from);
        if seen.steps.len() == MAX_STEPS {
            seen.steps_left_out += 1;
            return;
        }
        if seen.first_value.is_none() {
            seen.first_value = step.before.first().map(|item| Snapshot::of(item, arena).value);
        }
        let good = step.after.unwrap_or_default().iter().filter(|item| item.failure.is_none());
        let records: Vec<_> = good.map(|item| Snapshot::of(item, arena)).collect();
        let changes = match (step.before, records.as_slice()) {
            ([before], [after]) => Snapshot::of(before, arena).changes(after),
            _ => Vec::new(),
        };
        let (path, name, label) = (step.path.to_owned(), step.name.to_owned(), step.label.to_owned());
        let (given, failure) = (step.before.len(), failure.map(Failed::from));
        seen.steps.push(Step {
            repartition: None,
            path,
            name,
            label,
            given,
            records,
            changes,
            failure,
            is_stored: false,
        });
    }

    fn has_stopped(&self) -> bool {
        self.seen().stopped.is_some()
    }
}

/// One input's way through a stage, and the rows that it has caused. At the end of the input, only rows.
#[derive(Default, Serialize)]
pub struct Trace {
    line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<String>,
    input: Option<String>,
    #[serde(flatten)]
    route: Route,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rows: Vec<Row>,
}

/// The steps of an input or a row, and what became of it.
#[derive(Default, Serialize)]
struct Route {
    steps: Vec<Step>,
    steps_left_out: usize,
    #[serde(flatten)]
    end: Option<End>,
}

#[derive(Serialize)]
struct Row {
    /// Its value before its first step, if it has one.
    input: Option<String>,
    /// The repartition topic of the task that ran its last segment.
    #[serde(skip)]
    topic: String,
    #[serde(flatten)]
    route: Route,
}

impl Trace {
    fn iter_ends(&self) -> impl Iterator<Item = &End> {
        self.route.end.iter().chain(self.rows.iter().flat_map(|row| &row.route.end))
    }

    pub fn is_faulted(&self) -> bool {
        self.iter_ends().any(|end| matches!(end, End::Faulted { .. }))
    }

    /// Whether it broke off at a failure.
    pub fn has_stopped(&self) -> bool {
        self.iter_ends().any(|end| matches!(end, End::Stopped { .. }))
    }

    /// Adds the steps that `watcher` has seen since the last segment ended.
    fn add_segment(&mut self, stage: &Stage, watcher: &Watcher, settled: &SettledRecord<'_>) {
        let Seen { first_value, mut steps, steps_left_out, stopped } = std::mem::take(&mut *watcher.seen());
        if self.has_stopped() {
            watcher.seen().stopped = stopped;
            return;
        }
        let end = match &stopped {
            Some(failure) => End::Stopped { failure: failure.clone() },
            None => End::from_outcome(stage, settled.outcome, watcher.breaks_on_error),
        };
        // The records that are still in a repartition topic must run no step either.
        if let End::Stopped { failure } = &end {
            watcher.seen().stopped = Some(failure.clone());
        }
        if let (End::Stored, Some(last)) = (&end, steps.last_mut()) {
            last.is_stored = matches!(last.name.as_str(), "aggregate" | "join");
        }
        // A row that goes on through a repartition topic is continued by the next segment that reads that topic.
        let topic = settled.input.topic;
        let is_continued =
            |row: &Row| matches!(row.route.end, Some(End::Stored)) && find_next_topic(stage, &row.topic) == Some(topic);
        let route = match self.rows.iter().position(is_continued) {
            _ if !settled.is_row => &mut self.route,
            Some(index) => {
                topic.clone_into(&mut self.rows[index].topic);
                &mut self.rows[index].route
            }
            None => {
                let row = Row { input: first_value, topic: topic.to_owned(), route: Route::default() };
                &mut self.rows.push_mut(row).route
            }
        };
        if let Some(first) = steps.first_mut().filter(|_| route.end.is_some()) {
            // An aggregate runs on both sides of its repartition topic.
            route.steps.pop_if(|last| last.is_stored && last.path == first.path);
            first.repartition = Some(topic.to_owned());
        }
        route.steps.extend(steps);
        route.steps_left_out += steps_left_out;
        route.end = Some(match route.end.take() {
            Some(earlier) => earlier.merge(end),
            None => end,
        });
    }
}

/// The repartition topic to which the rows of the task of `topic` go on, unless an operator consumes them there.
fn find_next_topic<'s>(stage: &'s Stage, topic: &str) -> Option<&'s str> {
    let dataflow = stage.pipeline.get_dataflow()?;
    let segment = dataflow.get_segment(dataflow.find_repartitioned_step(topic)?, Position::AfterStep);
    let step = &dataflow.steps[segment.next_step?];
    step.repartition_topic.as_deref().filter(|_| step.operator.is_none())
}

#[derive(Serialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
enum End {
    Written {
        outputs: Vec<Written>,
    },
    /// It is in a repartition topic, or in the state of an aggregate or a join.
    Stored,
    Dropped,
    Skipped,
    Faulted {
        failure: Failed,
    },
    Stopped {
        failure: Failed,
    },
}

impl End {
    fn from_outcome(stage: &Stage, outcome: &Outcome<'_>, breaks_on_error: bool) -> Self {
        let (formats, arena) = (stage.pipeline.get_formats(), Arena::new());
        match outcome {
            Outcome::Faulted(failure) if breaks_on_error => Self::Stopped { failure: failure.into() },
            Outcome::Faulted(failure) => Self::Faulted { failure: failure.into() },
            Outcome::Dropped => Self::Dropped,
            Outcome::Skipped => Self::Skipped,
            Outcome::Written([]) => Self::Stored,
            Outcome::Written(outputs) => {
                let written = outputs.iter().map(|output| {
                    let record = decode_record(formats.find_output(output), &output.record, &arena);
                    let [key, value] = [record.key, record.value].map(|bytes| bytes.map(diff::text));
                    Written { stream: stage.stream_of(output).to_owned(), key, value }
                });
                Self::Written { outputs: written.collect() }
            }
        }
    }

    /// One input may become several records before a repartition. A failure of any is reported, and else all outputs.
    fn merge(self, later: Self) -> Self {
        match (self, later) {
            (_, later @ Self::Stopped { .. }) => later,
            (earlier @ Self::Faulted { .. }, _) | (earlier @ Self::Written { .. }, Self::Dropped) => earlier,
            (Self::Written { mut outputs }, Self::Written { outputs: more }) => {
                outputs.extend(more);
                Self::Written { outputs }
            }
            (_, later) => later,
        }
    }
}

#[derive(Serialize)]
struct Written {
    stream: String,
    key: Option<String>,
    value: Option<String>,
}

#[derive(Serialize)]
struct Step {
    /// The repartition topic through which the record has come to this step.
    #[serde(skip_serializing_if = "Option::is_none")]
    repartition: Option<String>,
    path: String,
    name: String,
    label: String,
    /// How many records it was given.
    given: usize,
    /// Those that it left, but for any that failed.
    records: Vec<Snapshot>,
    changes: Vec<Change>,
    failure: Option<Failed>,
    /// Whether it is an aggregate or a join that has taken the record.
    #[serde(skip)]
    is_stored: bool,
}

#[derive(Clone, Serialize)]
struct Failed {
    what: String,
    kind: &'static str,
    code: i64,
    path: String,
}

impl From<&Failure<'_>> for Failed {
    fn from(&Failure { what, kind, code, path, .. }: &Failure<'_>) -> Self {
        Self { what: what.to_owned(), kind: kind.as_str(), code, path: path.to_owned() }
    }
}

#[derive(Serialize)]
struct Snapshot {
    value: String,
    meta: Value,
}

impl Snapshot {
    fn of<'a>(Item { message, .. }: &Item<'a>, arena: &'a Arena) -> Self {
        let shown = |value: catchment_processors::Value<'a>| {
            let json = value.to_json(arena).ok().and_then(|json| str::from_utf8(json).ok());
            let json = json.map(|json| mask(json, Scope::Credentials, &[]));
            let json = json.map(|json| serde_json::from_str(&json).unwrap_or_else(|_| json.into()));
            json.unwrap_or_else(|| Value::from(diff::text(value.to_text(arena).unwrap_or_default())))
        };
        // A message keeps the bytes that it is written as, and must run the same with a trace as without.
        let bytes = message.raw_bytes().map_or_else(|| message.json(arena)?.to_json(arena), Ok);
        Self {
            value: bytes.map_or_else(|error| format!("<{}>", error.text()), diff::text),
            meta: message.all_meta(arena).iter().map(|(key, value)| (key, shown(value))).collect(),
        }
    }

    fn changes(&self, after: &Self) -> Vec<Change> {
        let content = |it: &Self| {
            diff::compact_json(it.value.as_bytes()).unwrap_or_else(|| Value::from(it.value.as_str()).to_string())
        };
        let mut changes = diff::compare_json("root", &content(self), &content(after));
        changes.extend(diff::compare_json("@", &self.meta.to_string(), &after.meta.to_string()));
        changes
    }
}

/// Text from a record, in which no control character reaches the terminal.
fn tame(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, code {}): {}", self.kind, self.code, tame(&self.what))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = if self.label.is_empty() { String::new() } else { format!(" {:?}", self.label) };
        self.repartition.iter().try_for_each(|topic| writeln!(f, "  through {topic}"))?;
        writeln!(f, "  {} ({}{label})", self.path, self.name)?;
        for line in self.changes.iter().map(Change::to_string).collect::<String>().lines() {
            writeln!(f, "    {}", tame(line))?;
        }
        match (self.records.as_slice(), &self.failure) {
            ([], None) if self.is_stored => writeln!(f, "    taken")?,
            ([], None) => writeln!(f, "    dropped")?,
            ([_], None) if self.given == 1 && self.changes.is_empty() => writeln!(f, "    no change")?,
            (records, _) => records.iter().try_for_each(|record| writeln!(f, "    = {}", tame(&record.value)))?,
        }
        self.failure.iter().try_for_each(|failure| writeln!(f, "    failed {failure}"))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| step.fmt(f))?;
        if self.steps_left_out > 0 {
            writeln!(f, "  and {} more steps", self.steps_left_out)?;
        }
        self.end.iter().try_for_each(|end| match end {
            End::Written { outputs } => outputs.iter().try_for_each(|Written { stream, value, .. }| {
                writeln!(f, "  written to {stream}: {}", value.as_deref().map_or("a tombstone".into(), tame))
            }),
            End::Stored => writeln!(f, "  stored in state"),
            End::Dropped => writeln!(f, "  dropped"),
            End::Skipped => writeln!(f, "  skipped: it is the fault of another stream"),
            End::Faulted { failure } => writeln!(f, "  faulted at {} {failure}", failure.path),
            End::Stopped { failure } => writeln!(f, "  stopped at {} {failure}", failure.path),
        })
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stream = self.stream.as_ref().map(|stream| format!(" of {stream}")).unwrap_or_default();
        match self.line.zip(self.input.as_ref()) {
            Some((line, input)) => write!(f, "line {line}{stream}: {}\n{}", tame(input), self.route)?,
            None => writeln!(f, "end of input: all windows close")?,
        }
        self.rows.iter().try_for_each(|Row { input, route, .. }| {
            writeln!(f, "  row{}", input.as_ref().map(|input| format!(": {}", tame(input))).unwrap_or_default())?;
            route.to_string().lines().try_for_each(|line| writeln!(f, "  {line}"))
        })
    }
}
