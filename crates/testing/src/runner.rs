//! Finds a file's tests and runs each.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use catchment_bloblang::{Object, OwnedValue};
use catchment_config::{Diagnostic, Diagnostics, Environment, Later, Node, Spanned};
use catchment_loader::TopologyFile;
use catchment_plan::{LoadOptions, LogicalPlan, Stage};
use catchment_processors::stateful::{Content, ForwardedRecord};
use catchment_processors::{Arena, Context, Flow, Message, Outcome, Problem, Processor, Registry, Value};
use catchment_record::{Input, Record, now_ms};
use catchment_task::{LocalDriver, SettledRecord};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::case::{Case, OutputKeys, RecordKeys, parse_time};
use crate::conditions::{Actual, judge};
use crate::discovery::list_test_paths;
use crate::formats::{SchemaLookup, decode_record, encode_input};
use crate::script::{Action, parse_actions};
use crate::tables::TableWriter;
use crate::{given, target};

/// What came of one test.
#[derive(Serialize)]
pub struct Verdict {
    pub name: String,
    /// Its file, line and column.
    pub place: String,
    pub passed: bool,
    /// What did not hold. In a difference, `-` is what was expected and `+` what came.
    pub failures: Vec<String>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {}", if self.passed { "ok    " } else { "FAILED" }, self.name)?;
        self.failures.iter().try_for_each(|failure| writeln!(f, "  {}", failure.replace('\n', "\n    ")))
    }
}

/// Runs the `tests` of the file at `path`, and those of `NAME_benthos_test.yaml` beside it.
///
/// An error is a mistake in a topology or in how a test is written.
pub fn run_tests(
    path: &Path,
    registry: &Registry,
    environment: Environment<'_>,
    schemas: &SchemaLookup<'_>,
) -> Result<Vec<Verdict>, Diagnostics> {
    let registry = &registry.clone().with::<Probe>(target::PROBE);
    let (runtime, files) = (crate::runtime()?, Files::read(path, environment)?);
    if files.tests.is_empty() {
        let help = format!("add `tests:` to it, or to {}", list_test_paths(path)[0].display());
        return Err(Diagnostic::new(format!("{} has no tests", path.display())).help(help).into());
    }
    let mut verdicts = Vec::new();
    for (index, node) in files.tests.iter().enumerate() {
        let own: BTreeMap<String, String> = node.entry("environment").map_or(Ok(BTreeMap::new()), |it| it.1.parse())?;
        let environment = &|name: &str| own.get(name).cloned().or_else(|| environment(name));
        let again = (!own.is_empty()).then(|| Files::read(path, environment)).transpose()?;
        let files = again.as_ref().unwrap_or(&files);
        let case: Case = files.tests.get(index).unwrap_or(node).parse()?;

        let target =
            target::resolve(&case, &files.topology, path, environment).map_err(|error| error.or_at(node.span()))?;
        let (registry, metrics) = (&registry.clone().with_variables(own.clone()), &prometheus::Registry::new());
        let options = LoadOptions { environment, registry, metrics, brokers_overridden: true };
        let topology = catchment_plan::compile(target.definition, &target.path, &options)?;
        let stage = topology.stage(&target.stage)?;
        schemas.bind_stage(&topology, stage)?;
        let name = case.name.clone();
        let directory = path.parent().unwrap_or(path);
        let failures = runtime.block_on(run_case(case, node, (&topology, stage), schemas, directory))?;
        verdicts.push(Verdict { name, place: node.span().to_string(), passed: failures.is_empty(), failures });
    }
    Ok(verdicts)
}

struct Files {
    topology: TopologyFile,
    tests: Vec<Node>,
}

impl Files {
    fn read(path: &Path, environment: Environment<'_>) -> Result<Self, Diagnostics> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Beside {
            tests: Vec<Node>,
        }
        let topology = TopologyFile::read(path, environment)?;
        let mut tests =
            topology.get_document().entry("tests").map_or(Ok(&[][..]), |(_, tests)| tests.items())?.to_vec();
        for file in list_test_paths(path).iter().filter(|file| file.exists()) {
            tests.extend(catchment_config::read(file, environment)?.parse::<Beside>()?.tests);
        }
        Ok(Self { topology, tests })
    }
}

async fn run_case(
    case: Case,
    node: &Node,
    (topology, stage): (&LogicalPlan, &Stage),
    schemas: &SchemaLookup<'_>,
    directory: &Path,
) -> Result<Vec<String>, Diagnostic> {
    let (arena, start_ms) = (Arena::new(), case.clock.as_ref().map_or_else(|| Ok(now_ms()), parse_time)?);
    let items = case.input_batches.into_iter().flatten().chain(case.input_batch).collect();
    let (actions, mut driver) =
        (parse_actions(items, (topology, stage), start_ms, directory, &arena)?, LocalDriver::new(stage, start_ms));
    if !actions.iter().any(|(_, action)| matches!(action, Action::Process(_))) {
        return Err(node.error("this test has no input, so it cannot fail").help("add `input_batch: [{content: …}]`"));
    }
    for (span, action) in &actions {
        if let Action::Process(input) = action {
            driver.declare_partition(input).map_err(|error| Diagnostic::at(span, error.to_string()))?;
        }
    }
    let mut tables = TableWriter::new(topology, schemas, directory);
    tables.load_tables(stage, &case.tables)?;

    let expected = case.output_batches.iter().flatten().collect();
    let (outputs, failures, error) = Default::default();
    let mut checker = OutputChecker { stage, node, directory, arena: &arena, expected, outputs, failures, error };
    let last_action = (!case.keep_windows_open).then(|| (node.span().clone(), Action::CloseWindows));
    for (span, action) in actions.into_iter().chain(last_action) {
        let result = match action {
            Action::Process(input) => driver.process(&input, &mut |it| checker.check_outcome(it)).await,
            Action::WriteRow { table, keys } => Ok(tables.write_row(&table, &keys, &span)?),
            Action::AdvanceClock { duration_ms } => {
                driver.advance_clock(driver.get_time() + duration_ms, &mut |it| checker.check_outcome(it)).await
            }
            Action::CloseWindows => driver.close_windows(&mut |it| checker.check_outcome(it)).await,
            Action::Replay { number, keys } => match checker.take_fault(&number, &keys) {
                Ok(input) => driver.replay(&input, &mut |it| checker.check_outcome(it)).await,
                // The fault may be missing because the stage has not done what the test expects.
                Err(_) if !checker.failures.is_empty() => return Ok(checker.failures),
                Err(error) => return Err(error),
            },
        };
        result.map_err(|error| Diagnostic::at(&span, error.to_string()))?;
        checker.error.take().map_or(Ok(()), Err)?;
    }
    let missing = checker.expected.iter().skip(checker.outputs.len());
    checker.failures.extend(missing.map(|keys| format!("{}: nothing came out for this", keys.node.span())));
    Ok(checker.failures)
}

/// Compares each output with its conditions, in order.
struct OutputChecker<'a> {
    stage: &'a Stage,
    node: &'a Node,
    directory: &'a Path,
    arena: &'a Arena,
    expected: Vec<&'a Later<OutputKeys>>,
    /// For each output so far: its record, if it is a fault that has not been replayed.
    outputs: Vec<Option<Input<'a>>>,
    failures: Vec<String>,
    /// The first mistake in the conditions.
    error: Option<Diagnostic>,
}

impl<'a> OutputChecker<'a> {
    fn check_outcome(&mut self, &SettledRecord { input, outcome, .. }: &SettledRecord<'_>) {
        let bump = self.arena.bump();
        for actual in list_results(self.stage, input, outcome, &PROBED.take(), &Arena::new()) {
            let Input { topic, partition, offset, record } = *input;
            let copy_input = || Input { topic: bump.alloc_str(topic), partition, offset, record: record.copy_to(bump) };
            self.outputs.push(actual.route.is_err().then(copy_input));
            let number = self.outputs.len();
            let Some(keys) = self.expected.get(number - 1) else {
                let (span, summary) = (self.node.span(), actual.summary());
                self.failures.push(format!("{span}: output {number}: expected no more, got {summary}"));
                continue;
            };
            let describe = |text| format!("{}: output {number}: {text}", keys.node.span());
            match keys.parse().and_then(|keys| judge(keys, &actual, self.directory)) {
                Ok(unmet) => self.failures.extend(unmet.into_iter().map(describe)),
                Err(error) => _ = self.error.get_or_insert(error),
            }
        }
    }

    /// Closes the fault that was output `number`, and returns its record, with the value of `keys` if that has one.
    fn take_fault(&mut self, number: &Spanned<usize>, keys: &RecordKeys) -> Result<Input<'a>, Diagnostic> {
        let (Spanned { value: number, span }, count) = (number, self.outputs.len());
        let fault = number.checked_sub(1).and_then(|index| self.outputs.get_mut(index)?.take());
        let mut input = fault.ok_or_else(|| {
            Diagnostic::at(span, format!("output {number} is not an open fault")).help(format!(
                "`replay` takes the number of an earlier output, counted from 1; the count at this item is {count}"
            ))
        })?;
        if keys.has_value() {
            input.record.value = Some(given::read_value(keys, span, self.directory, self.arena)?);
            let forwarded = find_forwarded(self.stage, &input, self.arena);
            let source = forwarded.filter(|it| matches!(it.content, Content::AsRead)).map(|it| it.input.topic);
            let mut encoded = Input { topic: source.unwrap_or(input.topic), ..input };
            encode_input(self.stage.pipeline.get_formats(), &mut encoded, None, self.arena)
                .map_err(|message| Diagnostic::at(span, message))?;
            input.record = encoded.record;
        }
        Ok(input)
    }
}

fn find_forwarded<'a>(stage: &Stage, input: &Input<'a>, arena: &'a Arena) -> Option<ForwardedRecord<'a>> {
    stage.is_repartition_topic(input.topic).then(|| ForwardedRecord::from_record(&input.record, arena.bump()))?
}

fn list_results<'a>(
    stage: &'a Stage,
    input: &Input<'a>,
    outcome: &Outcome<'a>,
    probed: &'a [OwnedValue],
    arena: &'a Arena,
) -> Vec<Actual<'a>> {
    let formats = stage.pipeline.get_formats();
    let create_actual = |record: Record<'a>, probed, route| Actual {
        content: record.value.unwrap_or_default(),
        metadata: metadata(&record, probed),
        stage: &stage.name,
        route,
    };
    match outcome {
        Outcome::Written(outputs) => (outputs.iter())
            .scan(0, |record_count, output| {
                *record_count += usize::from(!output.is_copy);
                let record = decode_record(formats.find_output(output), &output.record, arena);
                Some(create_actual(record, probed.get(*record_count - 1), Ok(stage.stream_of(output))))
            })
            .collect(),
        Outcome::Faulted(failure) => {
            let record = find_forwarded(stage, input, arena).map_or(input.record, |it| it.input.record);
            let decoded = formats.decode_to_text(input, arena).unwrap_or_default();
            vec![create_actual(decoded.replace_parts(&record), None, Err(*failure))]
        }
        Outcome::Dropped | Outcome::Skipped => Vec::new(),
    }
}

/// What the last step saw, or else the headers, with the key and the tombstone as they are written.
fn metadata(record: &Record<'_>, probed: Option<&OwnedValue>) -> OwnedValue {
    fn text(bytes: Option<&[u8]>) -> Value<'_> {
        bytes.map_or(Value::Null, Value::String)
    }
    let arena = &Arena::new();
    let probed = probed.and_then(|probed| probed.get().as_object());
    let named = record.headers.iter().filter_map(|header| Some((str::from_utf8(header.name).ok()?, header.value)));
    let seen = probed.unwrap_or_else(|| named.fold(Object::EMPTY, |all, (key, it)| all.set(arena, key, text(it))));
    let all =
        seen.set(arena, "kafka_key", text(record.key)).set(arena, "kafka_tombstone", record.value.is_none().into());
    OwnedValue::new(all.into()).expect("what the probe could copy can be copied again")
}

thread_local! {
    static PROBED: RefCell<Vec<OwnedValue>> = const { RefCell::new(Vec::new()) };
}

#[derive(Deserialize, JsonSchema)]
struct Probe {}

impl Processor for Probe {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let metadata = OwnedValue::new(message.all_meta(cx.arena()).into())?;
        PROBED.with_borrow_mut(|all| all.push(metadata));
        Ok(Flow::Keep)
    }
}
