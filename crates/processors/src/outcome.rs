//! What becomes of a record.

use std::fmt::{Display, Write};

use bumpalo::Bump;
use bumpalo::collections::String as ArenaString;
use catchment_bloblang::Arena;
use catchment_envelope::{Cause, FailedUndo, Kind};
use catchment_formats::FormatError;
use catchment_record::{Input, Record};
use catchment_secrets::{Scope, mask};

use crate::monitor::StepId;

/// The text of the failure that ends a dry run, which is known by its address.
pub(crate) static UNTESTED: &str = "a dry run calls no outside service";

const MAX_EXCERPT_BYTES: usize = 256;

/// How one input settles.
#[must_use]
#[derive(Clone, Copy, Debug)]
pub enum Outcome<'a> {
    /// One output or more, which are written together or not at all.
    Written(&'a [Output<'a>]),
    Dropped,
    Faulted(Failure<'a>),
    /// It is on a fault topic that the stage reads, but belongs to the faults of another stream.
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Output<'a> {
    /// An index into the stage's outputs. A stage with no `to` has none, and then this is 0.
    pub route: usize,
    /// The stream's name, where the route computes it.
    pub computed: Option<&'a str>,
    pub record: Record<'a>,
    /// `@http_status_code`, in a stage that replies to requests.
    pub http_status: Option<u16>,
    /// The JSON to reply with, where the record's value is in another format.
    pub reply_body: Option<&'a [u8]>,
    /// Whether the previous output is the same record, on an earlier route.
    pub is_copy: bool,
}

/// Where outputs go. It is asked while an input's undos can still run.
pub trait Destination {
    /// The failure of an output of `input` that it will not take.
    fn refusal<'a>(&self, input: &Input<'_>, output: &Output<'a>, arena: &'a Bump) -> Option<Failure<'a>>;
}

/// Takes every output.
pub(crate) struct Anywhere;

impl Destination for Anywhere {
    fn refusal<'a>(&self, _: &Input<'_>, _: &Output<'a>, _: &'a Bump) -> Option<Failure<'a>> {
        None
    }
}

/// What went wrong, as a processor tells it. Its text must not quote the record.
#[derive(Clone, Copy, Debug)]
pub struct Problem<'a> {
    pub what: &'a str,
    /// What stands for `what` in logs and summaries, where `what` is the user's own and may quote the record.
    pub shape: Option<&'a str>,
    pub code: i64,
    pub kind: Kind,
    /// It passes every catch and stops the stage.
    pub unrecoverable: bool,
    /// Trying again may help.
    pub transient: bool,
    /// It is transient only while no other record passes the step, as when credentials have been revoked.
    pub is_access_denied: bool,
    /// It says nothing about the record, so it passes every catch.
    pub is_outage: bool,
    pub http_error: Option<&'a HttpError<'a>>,
}

/// A response whose status failed the record. A catch reads it as `@http_error`.
#[derive(Debug)]
pub struct HttpError<'a> {
    pub status: u16,
    pub body: &'a str,
}

impl HttpError<'_> {
    /// The start of the body, on one line. Secrets are masked first, since truncation would split one.
    fn format_excerpt(&self) -> String {
        let masked = mask(self.body, Scope::Variables, &[]);
        let words = masked.split(|character: char| character.is_whitespace() || character.is_control());
        let mut excerpt = words.filter(|word| !word.is_empty()).take(MAX_EXCERPT_BYTES).collect::<Vec<_>>().join(" ");
        if excerpt.len() > MAX_EXCERPT_BYTES {
            excerpt.replace_range(excerpt.floor_char_boundary(MAX_EXCERPT_BYTES).., "…");
        }
        excerpt
    }
}

impl<'a> Problem<'a> {
    /// A problem with its kind's own code.
    pub fn new(kind: Kind, what: &'a str) -> Self {
        Self {
            what,
            shape: None,
            code: kind.code(),
            kind,
            unrecoverable: false,
            transient: false,
            is_access_denied: false,
            is_outage: false,
            http_error: None,
        }
    }

    /// The same, with text that is formatted into the arena.
    pub fn display(kind: Kind, what: impl Display, arena: &'a Arena) -> Self {
        Self::new(kind, format_in(arena, what))
    }

    #[cold]
    pub fn from_format_error(error: &FormatError, arena: &'a Arena) -> Self {
        let kind = if let FormatError::Malformed(_) = error { Kind::Decode } else { Kind::Schema };
        let what = format_in(arena, error);
        // The path of a field that the schema lacks ends with a name from the record.
        let around_path = what.split_once("field `").zip(what.rsplit_once("`: "));
        let around_path = around_path.filter(|(_, (_, reason))| reason.contains("has no such field"));
        let shape = around_path.map(|((before, _), (_, reason))| arena.join(&[before, reason]));
        Self { unrecoverable: matches!(error, FormatError::Unbound(_)), shape, ..Self::new(kind, what) }
    }

    /// The text without anything that came from the record, which alone may be logged.
    pub(crate) fn shape(&self) -> &'a str {
        self.shape.unwrap_or_else(|| match self.kind {
            Kind::Decode => self.what.rsplit_once(" at byte ").map_or(self.what, |(text, _)| text),
            Kind::Rejected => "the step rejected the record",
            Kind::Script => "the script failed",
            _ => self.what,
        })
    }
}

pub(crate) fn format_in(arena: &Arena, value: impl Display) -> &str {
    let mut text = ArenaString::with_capacity_in(128, arena.bump());
    // Writing to memory fails only if `value` gives up, and then what it wrote is all there is.
    let _ = write!(text, "{value}");
    text.into_bump_str()
}

/// A problem, with the step that had it.
#[derive(Clone, Copy, Debug)]
pub struct Failure<'a> {
    pub what: &'a str,
    /// The same without anything that came from the record, for logs and summaries.
    pub shape: &'a str,
    pub code: i64,
    pub kind: Kind,
    /// The step's type, such as `mapping`.
    pub name: &'a str,
    /// The step's own label, or empty.
    pub label: &'a str,
    /// The step's place in the file, such as `stages.parser.processors.0`.
    pub path: &'a str,
    pub unrecoverable: bool,
    pub transient: bool,
    /// See [`Problem::is_access_denied`].
    pub is_access_denied: bool,
    pub http_error: Option<&'a HttpError<'a>>,
    /// Whether any `undo` has run.
    pub undone: bool,
    pub failed_undos: &'a [FailedUndo<'a>],
    /// Whether the input is a JSON object with no `_error` key, where a step has already found out.
    pub input_is_plain_object: Option<bool>,
}

impl<'a> Failure<'a> {
    /// A failure to write what the steps have made.
    pub fn outside_steps(kind: Kind, what: &'a str, path: &'a str) -> Self {
        let (unrecoverable, transient, undone, failed_undos, input_is_plain_object) = Default::default();
        let (shape, code, name, label) = (what, kind.code(), "route", "");
        Self {
            what,
            shape,
            code,
            kind,
            name,
            label,
            path,
            unrecoverable,
            transient,
            is_access_denied: false,
            http_error: None,
            undone,
            failed_undos,
            input_is_plain_object,
        }
    }

    /// Appends the start of the failed response, if there is one, to `what`.
    pub(crate) fn with_response_excerpt(self, arena: &'a Arena) -> Self {
        let excerpt = self.http_error.map(HttpError::format_excerpt).filter(|excerpt| !excerpt.is_empty());
        excerpt.map_or(self, |excerpt| Self { what: arena.join(&[self.what, ": ", &excerpt]), ..self })
    }

    /// The step that failed. It is valid only for the failure that the pipeline returned, and not for a copy of its path.
    pub fn step_id(&self) -> StepId {
        StepId::from_path(self.path)
    }

    /// Whether a dry run ended here, at a step that needs the outside world.
    pub fn is_untested(&self) -> bool {
        std::ptr::eq(self.what, UNTESTED)
    }

    /// This failure as the fault writer takes it, at the first attempt.
    pub fn cause(&self) -> Cause<'a> {
        let Self { what, shape, code, kind, name, label, path, failed_undos, .. } = *self;
        Cause { shape: Some(shape), code, name, label, path, failed_undos, ..Cause::new(kind, what) }
    }
}

/// A failure that nothing can catch, on its way out of the stage. Pass it on with `?`.
#[derive(Debug)]
pub struct Halt<'a>(pub(crate) &'a Failure<'a>);
