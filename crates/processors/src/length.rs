//! A length of time that may depend on the record.

use std::time::Duration;

use catchment_config::{Diagnostic, Spanned};

use crate::{Builder, Context, Kind, Message, Problem, Template, TemplateText};

const EXPECTED: &str = "expected a length of time, such as 500ms, 5s or 1m30s";

pub(crate) enum Length {
    Fixed(Duration),
    Computed(Template),
}

impl Length {
    pub fn compile(text: &Spanned<TemplateText>, builder: &mut Builder<'_>) -> Result<Self, Diagnostic> {
        let template = builder.template(&text.value)?;
        match template.as_static() {
            Some(fixed) => parse(fixed).map(Self::Fixed).ok_or_else(|| Diagnostic::at(&text.span, EXPECTED)),
            None => Ok(Self::Computed(template)),
        }
    }

    pub fn of<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<Duration, Problem<'a>> {
        match self {
            Self::Fixed(length) => Ok(*length),
            Self::Computed(template) => parse(template.text(message, cx)?).ok_or(Problem::new(Kind::Mapping, EXPECTED)),
        }
    }
}

/// A negative length is a time that has passed, and so no wait.
fn parse(text: &str) -> Option<Duration> {
    Some(catchment_config::parse_duration(text)?.try_into().unwrap_or_default())
}
