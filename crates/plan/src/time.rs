//! The one syntax for a point in time, in a topology and on the command line.

use std::fmt;
use std::str::FromStr;

use catchment_config::{Diagnostic, Spanned, Text};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, SpanFieldwise, Timestamp};

pub(crate) const TIME_HELP: &str = "write a time with its offset from UTC, such as 2027-01-02T14:00:00Z, a date in UTC, \
                                    such as 2027-01-02, or a duration before now, such as 10m or 2d";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    /// Milliseconds since the Unix epoch.
    Absolute(i64),
    /// This long before the call to [`Self::resolve_ms`].
    Relative(SpanFieldwise),
}

fn subtract_from_now(span: Span) -> Option<i64> {
    Some(Timestamp::now().to_zoned_datetime(TimeZone::UTC).checked_sub(span).ok()?.timestamp().as_millisecond())
}

/// jiff also parses a date with a time of day as a `Date`, and would discard that time.
fn parse_date(text: &str) -> Option<Timestamp> {
    let date = text.parse::<Date>().ok().filter(|date| date.to_string() == text)?;
    format!("{date}T00:00:00Z").parse().ok()
}

impl Time {
    /// Milliseconds since the Unix epoch.
    pub fn resolve_ms(self) -> i64 {
        match self {
            Self::Absolute(time_ms) => time_ms,
            Self::Relative(span) => subtract_from_now(span.0).unwrap_or_default(),
        }
    }

    /// Parses the `end` of a stage, for which `latest` is `now`.
    pub fn parse_end(text: &Text) -> Result<Spanned<Self>, Diagnostic> {
        let parsed = if text.as_str() == "latest" { "now" } else { text.as_str() }.parse();
        let value = parsed.map_err(|help| text.error("expected latest, or a time").help(help))?;
        Ok(Spanned { value, span: text.span().clone() })
    }
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(timestamp) = text.parse::<Timestamp>().ok().or_else(|| parse_date(text)) {
            return Ok(Self::Absolute(timestamp.as_millisecond()));
        }
        // It would be meant as a time in the future.
        if text.starts_with('+') {
            return Err(TIME_HELP);
        }
        let span = if text == "now" { Some(Span::new()) } else { text.parse().ok().map(Span::abs) };
        let span = span.filter(|span| subtract_from_now(*span).is_some()).ok_or(TIME_HELP)?;
        Ok(Self::Relative(span.fieldwise()))
    }
}

/// One word, which the control topic stores to detect a change of `start` or `end`. It does not depend on the clock.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absolute(time_ms) => write!(f, "{time_ms}"),
            Self::Relative(span) => write!(f, "{}", span.0),
        }
    }
}
