use catchment::processors::{Context, Flow, Message, Problem, Processor};

/// Panics at a record that has this text, and quotes it.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct PanicAt(String);

impl Processor for PanicAt {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let content = String::from_utf8_lossy(message.bytes(cx.arena())?);
        assert!(!content.contains(&self.0), "cannot take {content}");
        Ok(Flow::Keep)
    }
}
