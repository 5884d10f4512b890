use std::sync::Arc;

use catchment_config::{Diagnostic, Entries, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::shared::{Family, OWN_LABELS, Sort};
use crate::{Action, Builder, Config, Context, Flow, Kind, Message, Problem, Processor, Template, TemplateText};

/// Writes to a metric of your own at `/metrics`, with the labels `topology` and `stage`. It never changes or fails the
/// record: if a value or label cannot be made, the reason is logged. A record that is read again after an aborted
/// transaction counts again.
///
/// A metric has at most 1,000 series. Further records count under the label value `_other`, and so does a value longer
/// than 128 bytes.
///
/// ```yaml
/// - metric:
///     type: counter_by
///     name: miles_total
///     labels: { carrier: "${! this.carrier }" }
///     value: ${! this.distance }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Metric {
    /// `counter` adds 1, `counter_by` adds `value`, and `gauge` is set to it. `timing` takes nanoseconds, and is a
    /// histogram in seconds.
    r#type: Type,
    /// The metric's name, which cannot start with `catchment_` or `process_`.
    name: Text,
    /// More labels, each a template.
    #[serde(default)]
    labels: Entries<TemplateText>,
    /// A number, for every type but `counter`.
    value: Option<TemplateText>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Type {
    Counter,
    CounterBy,
    Gauge,
    Timing,
}

impl Config for Metric {
    fn build(mut self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let (name, value) = (&self.name, self.value.filter(|value| !value.as_str().is_empty()));
        if ["catchment_", "process_"].iter().any(|prefix| name.as_str().starts_with(prefix)) {
            return Err(name.error("names that start like this are Catchment's own").help("choose another"));
        }
        match (self.r#type, &value) {
            (Type::Counter, Some(_)) => {
                return Err(Diagnostic::new("a `counter` takes no `value`").help("use `counter_by`"));
            }
            (Type::CounterBy | Type::Gauge | Type::Timing, None) => {
                return Err(Diagnostic::new("this type needs a `value`"));
            }
            _ => {}
        }
        self.labels.0.sort_by(|(one, _), (other, _)| one.as_str().cmp(other.as_str()));
        let (names, texts): (Vec<_>, Vec<_>) = self.labels.0.iter().map(|(name, text)| (name, text)).unzip();
        if let Some(taken) = names.iter().find(|name| OWN_LABELS.contains(&name.as_str()) || name.as_str() == "le") {
            return Err(taken.error(format!("the label {taken} is taken")).help("rename it"));
        }
        let (sort, unit) = match self.r#type {
            Type::Counter | Type::CounterBy => (Sort::Counter, 1.0),
            Type::Gauge => (Sort::Gauge, 1.0),
            Type::Timing => (Sort::Histogram, 1e9),
        };
        let (names, setting): (Vec<_>, _) = (names.into_iter().map(Text::as_str).collect(), builder.setting());
        Ok(Action::new(Compiled {
            family: setting
                .shared
                .families
                .get(name.as_str(), sort, &names, setting.metrics)
                .map_err(|it| name.error(it))?,
            labels: texts.into_iter().map(|text| builder.template(text)).collect::<Result<_, _>>()?,
            value: value.map(|value| builder.template(&value)).transpose()?,
            may_be_negative: sort == Sort::Gauge,
            unit,
        }))
    }
}

struct Compiled {
    family: Arc<Family>,
    labels: Vec<Template>,
    value: Option<Template>,
    may_be_negative: bool,
    unit: f64,
}

impl Compiled {
    fn record<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<(), Problem<'a>> {
        let text = self.value.as_ref().map_or(Ok("1"), |value| value.text(message, cx))?;
        let value =
            text.parse().ok().filter(|value: &f64| value.is_finite() && (self.may_be_negative || *value >= 0.0));
        let value =
            value.ok_or(Problem::new(Kind::Mapping, "`value` must be a number, and negative only for a gauge"))?;
        let mut labels = bumpalo::vec![in cx.arena().bump(); cx.topology(), cx.stage()];
        for label in &self.labels {
            labels.push(cx.mask_secrets(label.text(message, cx)?, message));
        }
        self.family.record(&mut labels, value / self.unit);
        Ok(())
    }
}

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        if !cx.is_dry_run()
            && let Err(problem) = self.record(message, cx)
        {
            tracing::error!(stage = cx.stage(), path = cx.path(), "cannot write a metric: {}", problem.shape());
        }
        Ok(Flow::Keep)
    }
}
