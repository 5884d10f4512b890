//! Compiles a scenario's stage, whose `service` step calls the model service.

use std::path::Path;

use catchment_config::Diagnostic;
use catchment_plan::{LoadOptions, Stage};
use catchment_processors::{
    Action, Arena, Builder, Config, Context, Flow, Kind, Message, Outcome, Problem, Processor, Registry,
    WaitingProcessor,
};
use catchment_record::{Input, Offset, Partition, Record};
use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::scenario::{self, StageKind, parse_record_id};
use crate::service::{Response, start_call, wait_for_response};

pub const INPUT_TOPICS: [&str; 2] = ["orders", "returns"];

#[derive(Deserialize, JsonSchema)]
struct ServiceConfig {
    waits: bool,
}

struct ServiceStep;

impl Config for ServiceConfig {
    fn build(self, _: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(if self.waits { Action::waiting(ServiceStep) } else { Action::new(ServiceStep) })
    }
}

fn convert_response<'a>(response: Response) -> Result<Flow<'a>, Problem<'a>> {
    match response {
        Response::Success => Ok(Flow::Keep),
        Response::Unavailable => Err(Problem { transient: true, ..Problem::new(Kind::Http, "status 503") }),
        Response::Timeout => Err(Problem { transient: true, ..Problem::new(Kind::Timeout, "no response") }),
        Response::Rejected => Err(Problem::new(Kind::Http, "status 400")),
    }
}

impl Processor for ServiceStep {
    fn process<'a>(&'a self, _: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        convert_response(start_call(parse_record_id(cx.input().record.value).expect("a value has an id")).response)
    }
}

impl WaitingProcessor for ServiceStep {
    async fn process<'a>(&'a self, _: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        // The record that fills the cache has no id.
        let Some(id) = parse_record_id(cx.input().record.value) else { return Ok(Flow::Keep) };
        let call = start_call(id);
        wait_for_response(&call).await;
        cx.reserve_memory(call.response_bytes).await;
        cx.arena().bump().alloc_layout(std::alloc::Layout::array::<u8>(call.response_bytes).unwrap());
        convert_response(call.response)
    }
}

/// Every miss has a key of its own, since a record that waits for another's result does so on the system clock.
const CACHED_STEP: &str = r#"cached:
                cache: responses
                key: '${! if content().has_prefix("CacheHit") { "hit" } else { counter() } }'
                processors: [service: { waits: true }]"#;

thread_local! {
    static REGISTRY: Registry = Registry::default().with::<ServiceConfig>("service");
}

pub fn compile_stage(config: &scenario::Config, is_key_ordered: bool) -> Stage {
    let step = match config.stage_kind {
        StageKind::Synchronous => "service: { waits: false }",
        StageKind::Waiting => "service: { waits: true }",
        StageKind::Cached => CACHED_STEP,
    };
    let (inputs, semantics) = (&INPUT_TOPICS[..config.input_count], if is_key_ordered { "updates" } else { "events" });
    let streams: Vec<_> = inputs.iter().map(|name| format!("{name}: {{ semantics: {semantics} }}")).collect();
    let delays: Vec<_> = config.retry_delays_ms.iter().map(|delay_ms| format!("{delay_ms}ms")).collect();
    let retry = if delays.is_empty() { String::new() } else { format!("retry: {{ delays: {delays:?} }}") };
    let (streams, has_breaker) = (streams.join(", "), config.has_breaker);
    let text = format!(
        r#"
name: simulation
streams: {{ {streams} }}
cache_resources: [{{ label: responses, memory: {{ default_ttl: 0s }} }}]
stages:
  enrich:
    from: {inputs:?}
    to: enriched
    breaker: {has_breaker}
    {retry}
    processors:
      - switch:
          - check: content().has_prefix("Drop")
            processors: [mapping: root = deleted()]
          - check: '!content().has_prefix("Bypass")'
            processors:
            - {step}
"#
    );
    let plan = REGISTRY.with(|registry| {
        let metrics = &prometheus::Registry::new();
        let options = LoadOptions { environment: &|_| None, registry, metrics, brokers_overridden: true };
        catchment_topology::load_text(Path::new("simulation.yaml"), &text, &options)
    });
    let stage = plan.unwrap_or_else(|diagnostics| panic!("{diagnostics}")).stages.remove(0);
    if config.stage_kind == StageKind::Cached {
        fill_cache(&stage);
    }
    stage
}

fn fill_cache(stage: &Stage) {
    let (record, arena) = (Record { value: Some(b"CacheHit"), ..Record::default() }, Arena::new());
    let input = Input { topic: INPUT_TOPICS[0], partition: Partition(0), offset: Offset(0), record };
    let outcome = stage.pipeline.process(&input, &arena).now_or_never();
    assert!(matches!(outcome, Some(Outcome::Written(_))), "the record that fills the cache ended as {outcome:?}");
}
