use catchment_config::{Diagnostic, Duration, Source, Span, Text, read_text};
use catchment_javascript::{DEFAULT_TIME_LIMIT, Script, ScriptError, SyntaxError};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Action, Builder, Config, Context, Flow, Kind, Message, Problem, Processor, metadata};

/// Runs [JavaScript](javascript.md) on each record, which it reads and changes through `benthos`. A failure's kind is
/// `script`, and none of the script's changes stays.
///
/// ```yaml
/// - javascript:
///     code: |
///       const order = benthos.v0_msg_as_structured();
///       order.total = order.items.reduce((sum, item) => sum + item.price, 0);
///       benthos.v0_msg_set_structured(order);
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct JavaScript {
    /// The program. Give this or `file`.
    code: Option<Text>,
    /// A file that holds the program, from the topology's directory.
    file: Option<Text>,
    /// The CPU time that one record may take, before a `timeout` failure. Left out, it is a second.
    time_limit: Option<Duration>,
}

impl Config for JavaScript {
    const REFUSED_KEYS: &[(&str, &str)] =
        &[("global_folders", "a script loads no modules; bundle them into one file, and name that in `file`")];

    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let (code, locate): (String, Box<dyn Fn(usize) -> Span>) = match (self.code.clone(), &self.file) {
            (Some(code), None) => (code.as_str().to_owned(), Box::new(move |at| code.locate(at..at + 1))),
            (None, Some(file)) => {
                let path = builder.setting().directory.join(file.as_str());
                let code = read_text(&path).map_err(|error| error.or_at(file.span()))?;
                builder.depends_on(&code);
                file.span().record_referenced_file(&path, &code);
                let source = Source::new(path.display().to_string(), &code);
                (code, Box::new(move |at| Span::new(&source, at..at + 1)))
            }
            _ => return Err(Diagnostic::new("`javascript` takes either `code` or `file`")),
        };
        if let Some(at) = code.find("benthos.v0_fetch") {
            return Err(
                Diagnostic::at(&locate(at), "a script cannot reach the network").help("use the `http` processor")
            );
        }
        let time_limit = self.time_limit.map_or(DEFAULT_TIME_LIMIT, |limit| limit.0);
        let script = Script::program(&code, time_limit).map_err(|SyntaxError { message, at }| {
            // The engine's message may quote the value of a variable.
            let has_variables = self.code.is_some_and(|code| code.variables().next().is_some());
            let reason = if has_variables { String::new() } else { format!(": {message}") };
            Diagnostic::at(&locate(at), format!("this is not valid JavaScript{reason}"))
        })?;
        builder.uses.assigns_key |= code.contains("v0_msg_set_meta") && code.contains(metadata::KEY);
        Ok(Action::new(Compiled { script }))
    }
}

struct Compiled {
    script: Script,
}

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        *message =
            self.script.edit(*message, cx.arena()).map_err(|ScriptError { message: what, shape, is_timeout }| {
                let kind = if is_timeout { Kind::Timeout } else { Kind::Script };
                Problem { shape: Some(cx.arena().join(&[&shape])), ..Problem::display(kind, what, cx.arena()) }
            })?;
        Ok(Flow::Keep)
    }
}
