//! Processors of a user's own, which the other tests build on.

use std::cell::RefCell;

use catchment_config::{Diagnostic, Duration};
use catchment_processors::{Action, Batch, Block, Builder, Config, Context, Flow, Halt, Kind, Message, Problem};
use catchment_processors::{Processor, Registry, Template, TemplateText, Value, WaitingProcessor};
use schemars::JsonSchema;
use serde::Deserialize;

thread_local! {
    /// What `note` has seen.
    pub static NOTES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub fn registry() -> Registry {
    let registry = Registry::default().with::<Explode>("explode").with::<Join>("join").with::<Note>("note");
    registry.with::<Panic>("panic").with::<Pause>("pause").with::<Hoard>("hoard")
}

/// Makes a record of each element of an array.
#[derive(Deserialize, JsonSchema)]
struct Explode {}

impl Processor for Explode {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let array = message.json(cx.arena())?.as_array().ok_or(Problem::new(Kind::Decode, "not an array"))?;
        let parts: Vec<_> = array.iter().map(|element| message.with_value(cx.arena(), element)).collect();
        Ok(Flow::Split(cx.arena().bump().alloc_slice_copy(&parts)))
    }
}

/// Makes one array of a batch.
#[derive(Deserialize, JsonSchema)]
struct Join {}

impl Config for Join {
    fn build(self, _: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(Action::all(self))
    }
}

impl Block for Join {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let all = Value::array(cx.arena(), batch.iter().map(|item| item.message.json(cx.arena()).unwrap()));
        batch.truncate(1);
        batch[0].message = batch[0].message.with_value(cx.arena(), all);
        Ok(())
    }
}

/// A side effect that a test can see.
#[derive(Deserialize, JsonSchema)]
struct Note(TemplateText);

struct Noting(Template);

impl Config for Note {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(Action::new(Noting(builder.template(&self.0)?)))
    }
}

impl Processor for Noting {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let text = self.0.text(message, cx)?;
        NOTES.with_borrow_mut(|notes| notes.push(text.to_owned()));
        Ok(Flow::Keep)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Panic {
    Literal,
    Quoting,
}

impl Processor for Panic {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        match self {
            Self::Literal => panic!("a bug"),
            Self::Quoting => panic!("cannot take {}", message.bytes(cx.arena())?.escape_ascii()),
        }
    }
}

/// Waits.
#[derive(Deserialize, JsonSchema)]
struct Pause(Duration);

impl Config for Pause {
    fn build(self, _: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(Action::waiting(self))
    }
}

impl WaitingProcessor for Pause {
    async fn process<'a>(&'a self, _: &mut Message<'a>, _: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        tokio::time::sleep(self.0.0).await;
        Ok(Flow::Keep)
    }
}

/// Takes 100 MiB of the arena, and never touches it.
#[derive(Deserialize, JsonSchema)]
struct Hoard {}

impl Processor for Hoard {
    fn process<'a>(&'a self, _: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        cx.arena().bump().alloc_layout(std::alloc::Layout::array::<u8>(100 << 20).unwrap());
        Ok(Flow::Keep)
    }
}

#[test]
fn the_schema_of_a_step_has_every_registered_processor() {
    let mut generator = schemars::SchemaGenerator::default();
    registry().define_step(&mut generator);
    let schema = generator.into_root_schema_for::<catchment_processors::StepList>().to_value();
    let step = schema.pointer(schema["items"]["$ref"].as_str().unwrap().trim_start_matches('#')).unwrap();
    assert_eq!(step["properties"]["pause"]["description"], "Waits.");
    assert_eq!(step["properties"]["try_catch"]["properties"]["catch"]["items"], schema["items"]);
    assert_eq!(step["properties"]["enabled"]["type"][0], "boolean");
}
