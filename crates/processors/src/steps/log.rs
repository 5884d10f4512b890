use catchment_config::{Diagnostic, Entries, Text};
use schemars::JsonSchema;
use serde::Deserialize;
use tracing::Level;

use crate::{Action, Builder, Config, Context, Flow, Kind, Mapping, MappingText, Message};
use crate::{Problem, Processor, Template, TemplateText, Value};

const TARGET: &str = "catchment::user";

/// Writes a line to the log, with the target `catchment::user`. It never changes or fails the record: if the line
/// cannot be made, the reason is logged. A record that is read again after an aborted transaction is logged again.
///
/// ```yaml
/// - log:
///     level: WARN
///     message: order ${! this.id } is late
///     fields_mapping: root.offset = @kafka_offset
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Log {
    /// `TRACE`, `DEBUG`, `INFO`, `WARN` or `ERROR`, in any letter case.
    #[schemars(extend("default" = "INFO"))]
    level: Option<Text>,
    /// The line's text.
    message: Option<TemplateText>,
    /// Gives an object, which is logged as JSON under `fields`.
    fields_mapping: Option<MappingText>,
    /// More members of that object, each a template.
    #[serde(default)]
    fields: Entries<TemplateText>,
}

impl Config for Log {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let level = |text: Text| {
            let level = text.as_str().parse().ok().filter(|_| text.as_str().starts_with(char::is_alphabetic));
            level.ok_or_else(|| text.error("expected one of: TRACE, DEBUG, INFO, WARN, ERROR"))
        };
        let fields = self.fields.0.iter().map(|(name, text)| Ok((name.as_str().to_owned(), builder.template(text)?)));
        Ok(Action::new(Compiled {
            fields: fields.collect::<Result<_, Diagnostic>>()?,
            level: self.level.map_or(Ok(Level::INFO), level)?,
            message: self.message.map(|text| builder.template(&text)).transpose()?,
            fields_mapping: builder.optional(self.fields_mapping.as_ref(), Builder::query)?,
        }))
    }
}

struct Compiled {
    level: Level,
    message: Option<Template>,
    fields_mapping: Option<Mapping>,
    fields: Vec<(String, Template)>,
}

impl Compiled {
    /// The line's text, and its fields as JSON.
    fn line<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<(&'a str, Option<&'a str>), Problem<'a>> {
        let text = self.message.as_ref().map_or(Ok(""), |template| template.text(message, cx))?;
        let mapped = self.fields_mapping.as_ref().map_or(Ok(Value::Nothing), |fields| fields.query(message, cx))?;
        let mut fields = match mapped {
            Value::Object(fields) => fields,
            Value::Nothing => Default::default(),
            _ => return Err(Problem::new(Kind::Mapping, "`fields_mapping` must give an object")),
        };
        for (name, template) in &self.fields {
            fields = fields.set(cx.arena(), name, template.text(message, cx)?.into());
        }
        let json = (!fields.is_empty()).then(|| Value::Object(fields).to_json(cx.arena())).transpose()?;
        let json = json.and_then(|json| str::from_utf8(json).ok());
        Ok((cx.mask_secrets(text, message), json.map(|json| cx.mask_secrets(json, message))))
    }
}

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let (stage, path) = (cx.stage(), cx.path());
        // An event's level is a constant.
        macro_rules! log_at {
            ($($level:ident)*) => {$(
                if self.level == Level::$level && tracing::enabled!(target: TARGET, Level::$level) {
                    match self.line(message, cx) {
                        Ok((text, fields)) => {
                            tracing::event!(target: TARGET, Level::$level, stage, path, fields, "{text}");
                        }
                        Err(problem) => tracing::error!(stage, path, "cannot make a log line: {}", problem.shape()),
                    }
                }
            )*};
        }
        if !cx.is_dry_run() {
            log_at!(TRACE DEBUG INFO WARN ERROR);
        }
        Ok(Flow::Keep)
    }
}
