//! Compiles a scenario's topology.

use std::future::poll_fn;
use std::path::Path;
use std::task::Poll;

use catchment_config::Diagnostic;
use catchment_plan::{LoadOptions, Stage, TablePlan};
use catchment_processors::{Action, Builder, Context, Flow, Message, Problem, Registry, WaitingProcessor};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::events::print_trace;
use crate::scenario::{Aggregate, Config, FunctionSet, Join, Step, Window, choose_one};

pub const IDLE_MS: i64 = 5000;
pub const MAX_OUTPUT_BYTES: usize = 2000;

/// Waits for a random number of polls, so that executions complete in any order.
#[derive(Deserialize, JsonSchema)]
struct WaitStep {}

impl catchment_processors::Config for WaitStep {
    fn build(self, _: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(Action::waiting(self))
    }
}

impl WaitingProcessor for WaitStep {
    async fn process<'a>(&'a self, _: &mut Message<'a>, _: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let mut polls = 0..choose_one(&[0, 0, 1, 2, 6]);
        poll_fn(|context| {
            context.waker().wake_by_ref();
            polls.next().map_or(Poll::Ready(Ok(Flow::Keep)), |_| Poll::Pending)
        })
        .await
    }
}

thread_local! {
    static REGISTRY: Registry = Registry::default().with::<WaitStep>("wait");
}

fn format_steps(step: Step, config: &Config) -> Vec<String> {
    let select_key = |computed: &'static str| if config.has_computed_key { computed } else { "" };
    let key = select_key("key: '${! this.group }',");
    match step {
        Step::Dedupe { within_ms } => vec![format!("dedupe: {{ {key} within: {within_ms}ms }}")],
        Step::WithState { ttl_ms } => {
            let ttl = ttl_ms.map_or("forever".to_owned(), |ttl_ms| format!("{ttl_ms}ms"));
            let steps = "[mutation: root.previous = @state, mutation: meta state = this.id]";
            vec![format!("with_state: {{ {key} ttl: {ttl}, processors: {steps} }}")]
        }
        Step::Cache { .. } => {
            let key = if config.has_computed_key { "${! this.group }" } else { "${! @kafka_key }" };
            vec![
                "mutation: meta document = content().string()".to_owned(),
                format!("cache: {{ resource: seen, operator: exists, key: '{key}' }}"),
                "mapping: 'root = @document.parse_json().merge({\"exists\": this})'".to_owned(),
                format!("cache: {{ resource: seen, operator: set, key: '{key}', value: x }}"),
            ]
        }
        Step::Lookup { is_temporal, keeps_missing } => {
            let (key, missing) = (select_key("key: this.group,"), if keeps_missing { "keep" } else { "fault" });
            vec![format!("lookup: {{ table: rates, {key} into: rate, as_of: {is_temporal}, missing: {missing} }}")]
        }
        Step::Join(Join { before_ms, after_ms, is_left_outer }) => vec![format!(
            "join: {{ with: payments, {} within: {{ before: {before_ms}ms, after: {after_ms}ms }}, into: right, \
             type: {}, corrections: {} }}",
            select_key("on: { left: this.group, right: this.group },"),
            if is_left_outer { "left" } else { "inner" },
            format_corrections(config),
        )],
    }
}

fn format_corrections(config: &Config) -> &'static str {
    if config.has_corrections { "1d" } else { "0s" }
}

fn format_aggregate(aggregate: Aggregate, config: &Config) -> String {
    let late = if aggregate.corrects_late_records { "correct" } else { "fault" };
    let emit = if aggregate.emits_changes { "changes" } else { "final" };
    let options = format!("corrections: {}, late: {late}, emit: {emit}", format_corrections(config));
    let window = match aggregate.window {
        Window::Fixed { size_ms, every_ms } if size_ms == every_ms => {
            format!("window: {{ tumbling: {size_ms}ms }}, {options}")
        }
        Window::Fixed { size_ms, every_ms } => {
            format!("window: {{ hopping: {size_ms}ms, every: {every_ms}ms }}, {options}")
        }
        Window::Session { gap_ms } => format!("window: {{ session: {gap_ms}ms }}, {options}"),
        Window::Running { has_ttl } => format!("ttl: {}", if has_ttl { "1d" } else { "forever" }),
    };
    let mut values =
        "count: count, bits: {sum: this.bit}, least: {min: this.amount}, after: {max: this.after}".to_owned();
    if aggregate.functions >= FunctionSet::Ordered {
        values += ", first: {first: this.id}, last: {last: this.id}";
    }
    if aggregate.functions >= FunctionSet::Unbounded {
        values += ", ids: {collect: this.id}, distinct: {count_distinct: this.amount}";
    }
    format!("aggregate: {{ by: {{ group: this.group }}, {window}, values: {{ {values} }} }}")
}

fn list_steps(config: &Config) -> Vec<String> {
    let fail_if = |flag| format!("mapping: 'root = if this.{flag} == 1 {{ throw(\"not fixed\") }} else {{ this }}'");
    let wait_if = |waits: bool| waits.then(|| "wait: {}".to_owned());
    let mut aggregate = config.aggregate.map(|aggregate| format_aggregate(aggregate, config));
    let mut steps = vec!["mapping: 'root = if this.filtered { deleted() } else { this }'".to_owned()];
    steps.extend(wait_if(config.waits_before).into_iter().chain([fail_if("before")]));
    steps.extend(config.step.map_or_else(|| Vec::from_iter(aggregate.take()), |step| format_steps(step, config)));
    // After an operator, a step that waits has a repartition. So rows fail on either side of one.
    let waits_first = config.waits_after && config.starts_with_operator() && config.has_computed_key;
    steps.extend(wait_if(waits_first).into_iter().chain([fail_if("after")]));
    steps.extend(wait_if(config.waits_after && !waits_first).into_iter().chain(aggregate));
    if !config.starts_with_operator() && config.aggregate.is_none() {
        let padding = "x".repeat(MAX_OUTPUT_BYTES);
        steps.push(format!("mutation: 'root.padding = if this.oversized == 1 {{ \"{padding}\" }} else {{ null }}'"));
    }
    steps
}

pub fn compile_stage(config: &Config) -> (Stage, Option<TablePlan>) {
    let idle = if config.has_idleness { format!("{IDLE_MS}ms") } else { "100d".to_owned() };
    let query = r#"'if this.untimed == 1 { throw("not fixed") } else { this.time }'"#;
    let time = format!("{{ time: {query}, max_delay: {}ms, idle: {idle} }}", config.max_delay_ms);
    let (other_stream, resources) = match config.step {
        Some(Step::Join(_)) => (format!("payments: {time}"), String::new()),
        Some(Step::Lookup { .. }) => (format!("changes: {time}"), "tables: { rates: { from: changes } }".to_owned()),
        Some(Step::Cache { ttl_ms }) => {
            let ttl_ms = ttl_ms.unwrap_or(0);
            (String::new(), format!("cache_resources: [{{ label: seen, memory: {{ default_ttl: {ttl_ms}ms }} }}]"))
        }
        _ => Default::default(),
    };
    let steps = list_steps(config).join("\n      - ");
    let text = format!(
        "name: simulation
streams:
  orders: {time}
  {other_stream}
{resources}
stages:
  keyed:
    from: orders
    to: results
    tombstones: drop
    processors:
      - {steps}
"
    );
    print_trace(format_args!("{text}"));
    let plan = REGISTRY.with(|registry| {
        let metrics = &prometheus::Registry::new();
        let options = LoadOptions { environment: &|_| None, registry, metrics, brokers_overridden: true };
        catchment_topology::load_text(Path::new("simulation.yaml"), &text, &options)
    });
    let mut plan = plan.unwrap_or_else(|diagnostics| panic!("{diagnostics}"));
    (plan.stages.into_iter().find(|stage| stage.name == "keyed").unwrap(), plan.tables.pop())
}
