//! Mappings and templates as steps use them: their mistakes have places, and their errors have shapes.

use std::sync::Arc;

use catchment_bloblang::{self as bloblang, ErrorKind, Message, RuntimeError, Value};
use catchment_config::{Node, Span, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, Flow, Kind, Problem, metadata};

/// Bloblang in a config, which [`mapping`](crate::Builder::mapping) or [`query`](crate::Builder::query) compiles.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(inline, title = "mapping", description = "")]
pub struct MappingText(pub(crate) Text);

/// Text with `${! … }` in a config, which [`template`](crate::Builder::template) compiles.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(inline, title = "template", description = "")]
pub struct TemplateText(pub(crate) Text);

/// A query in another language than Bloblang, which its front end has compiled.
pub trait ForeignQuery: Send + Sync + 'static {
    fn evaluate<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<Value<'a>, Problem<'a>>;
}

impl dyn ForeignQuery {
    /// A node that a step takes as a query or a key. Queries with the same `text` must give the same values.
    pub fn into_node(self: Arc<Self>, span: &Span, text: &str) -> Node {
        // White space is significant to a fingerprint only between double quotes.
        Node::compiled(span, &format!("{text:?}"), self)
    }
}

impl MappingText {
    /// The source as the file has it, with no variable substituted.
    pub fn get_written(&self) -> &str {
        self.0.written()
    }
}

impl From<Text> for TemplateText {
    fn from(text: Text) -> Self {
        Self(text)
    }
}

impl TemplateText {
    pub(crate) fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl<'a> From<RuntimeError<'a>> for Problem<'a> {
    fn from(error: RuntimeError<'a>) -> Self {
        let kind = match error.kind() {
            ErrorKind::Decode => Kind::Decode,
            ErrorKind::Mapping | ErrorKind::Thrown => Kind::Mapping,
            ErrorKind::TooLarge => Kind::Limit,
            ErrorKind::Timeout => Kind::Timeout,
        };
        Self::new(kind, error.text())
    }
}

/// Some source as the file has it.
pub(crate) struct Origin {
    pub written: String,
}

impl Origin {
    pub(crate) fn of(text: &Text) -> Self {
        Self { written: text.written().to_owned() }
    }

    /// Gives a thrown error a shape that cannot quote the record.
    fn problem<'a>(&self, error: RuntimeError<'a>, cx: &Context<'a>) -> Problem<'a> {
        let problem = Problem::from(error);
        if error.kind() == ErrorKind::Thrown {
            // Thrown text that stands in the source word for word cannot have come from the record.
            let (location, thrown) = problem.what.split_at(self.measure_location(problem.what));
            let shape = (!self.written.contains(thrown)).then(|| cx.arena().join(&[location, "throw(…)"]));
            return Problem { shape, ..problem };
        }
        problem
    }

    /// The length of the prefix of `what` that names the failing line, and the map if the source declares it.
    fn measure_location(&self, what: &str) -> usize {
        fn skip_line_number(text: &str) -> Option<&str> {
            text.strip_prefix(" (line ")?.trim_start_matches(|it: char| it.is_ascii_digit()).strip_prefix("): ")
        }
        let Some(rest) = what.strip_prefix("failed assignment").and_then(skip_line_number) else { return 0 };
        let map_name = rest.strip_prefix("in ").and_then(|map| Some(map.split_at(map.find(" (line ")?)));
        let declared_map = map_name.filter(|(name, _)| name.starts_with("map ") && self.written.contains(name));
        what.len() - declared_map.and_then(|(_, line)| skip_line_number(line)).unwrap_or(rest).len()
    }
}

pub(crate) enum MappingBody {
    Bloblang(bloblang::Mapping),
    /// Only [`query`](crate::Builder::query) gives one.
    Foreign(Arc<dyn ForeignQuery>),
}

/// A compiled mapping.
pub struct Mapping {
    pub(crate) body: MappingBody,
    pub(crate) origin: Origin,
    /// Whether it reads a change's operation or table.
    pub(crate) selects_changes: bool,
    /// Whether it may assign `meta state` and also drop the record.
    pub(crate) drops_with_state: bool,
}

impl Mapping {
    #[inline(always)]
    pub(crate) fn get_bloblang(&self) -> &bloblang::Mapping {
        match &self.body {
            MappingBody::Bloblang(mapping) => mapping,
            MappingBody::Foreign(_) => unreachable!("a foreign query does not edit a record"),
        }
    }

    /// Gives the record new content, or drops it. After a failure it is as it was.
    #[inline]
    pub fn map<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        if self.drops_with_state {
            return self.apply_keeping_metadata(false, message, cx);
        }
        self.settle(self.get_bloblang().map(*message, &cx.env()), message, cx)
    }

    /// Edits the record, or drops it. After a failure it is as it was.
    #[inline]
    pub fn mutate<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        if self.drops_with_state {
            return self.apply_keeping_metadata(true, message, cx);
        }
        self.settle(self.get_bloblang().mutate(*message, &cx.env()), message, cx)
    }

    /// Leaves the assigned metadata in a record that is dropped, where `with_state` finds it.
    #[inline(never)]
    fn apply_keeping_metadata<'a>(
        &'a self,
        is_mutation: bool,
        message: &mut Message<'a>,
        cx: &Context<'a>,
    ) -> Result<Flow<'a>, Problem<'a>> {
        let result = self.get_bloblang().apply(is_mutation, *message, &cx.env()).map(|(output, is_dropped)| {
            *message = if is_dropped { output } else { *message };
            (!is_dropped).then_some(output)
        });
        self.settle(result, message, cx)
    }

    /// Edits `target` while `this` reads `source`. Deleting the root leaves `target` as it is.
    pub fn map_onto<'a>(
        &'a self,
        source: &Message<'a>,
        target: &mut Message<'a>,
        cx: &Context<'a>,
    ) -> Result<(), Problem<'a>> {
        self.settle(self.get_bloblang().map_onto(*target, *source, &cx.env()), target, cx).map(|_| ())
    }

    /// The value that the mapping gives.
    pub fn query<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<Value<'a>, Problem<'a>> {
        match &self.body {
            MappingBody::Bloblang(it) => it.query(*message, &cx.env()).map_err(|error| self.origin.problem(error, cx)),
            MappingBody::Foreign(query) => query.evaluate(message, cx),
        }
    }

    /// The answer of a `check`, which must be true or false.
    pub fn test<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<bool, Problem<'a>> {
        let value = self.query(message, cx)?;
        self.record_selection(cx);
        let what = || cx.arena().join(&["the check must give true or false, but gave ", value.described()]);
        value.as_bool().ok_or_else(|| Problem::new(Kind::Mapping, what()))
    }

    #[inline]
    fn record_selection(&self, cx: &Context<'_>) {
        if self.selects_changes {
            cx.allow_dropping_deletes();
        }
    }

    #[inline(always)]
    fn settle<'a>(
        &self,
        result: Result<Option<Message<'a>>, RuntimeError<'a>>,
        message: &mut Message<'a>,
        cx: &Context<'a>,
    ) -> Result<Flow<'a>, Problem<'a>> {
        let earlier_edits = message.meta_edits();
        match result {
            Ok(Some(after)) => *message = after,
            Ok(None) => {
                self.record_selection(cx);
                return Ok(Flow::Drop);
            }
            Err(error) => return Err(self.origin.problem(error, cx)),
        }
        if let Some(edits) = earlier_edits {
            metadata::keep_record_edits(edits, message, cx.arena());
        }
        Ok(Flow::Keep)
    }
}

/// A compiled template.
pub struct Template {
    pub(crate) compiled: bloblang::Template,
    pub(crate) origin: Origin,
}

impl Template {
    /// The text, if it is the same for every record.
    pub fn as_static(&self) -> Option<&str> {
        self.compiled.as_static()
    }

    /// The template as the file has it.
    pub fn written(&self) -> &str {
        &self.origin.written
    }

    /// See [`Facts::meta_reads`].
    pub(crate) fn get_meta_reads(&self) -> &[(String, usize)] {
        self.compiled.facts().meta_reads()
    }

    /// The pieces in order, for a step that must escape what comes from the record.
    pub fn parts(&self) -> &[bloblang::TemplatePart] {
        self.compiled.parts()
    }

    /// What one of [`Self::parts`] gives for this record.
    pub fn part<'a>(
        &self,
        expression: &'a bloblang::Expression,
        message: &Message<'a>,
        cx: &Context<'a>,
    ) -> Result<&'a [u8], Problem<'a>> {
        expression.render(*message, &cx.env()).map_err(|error| self.origin.problem(error, cx))
    }

    /// The value of one of [`Self::parts`] for this record.
    pub(crate) fn evaluate_part<'a>(
        &self,
        expression: &'a bloblang::Expression,
        message: &Message<'a>,
        cx: &Context<'a>,
    ) -> Result<Value<'a>, Problem<'a>> {
        expression.value(*message, &cx.env()).map_err(|error| self.origin.problem(error, cx))
    }

    pub fn bytes<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<&'a [u8], Problem<'a>> {
        self.compiled.render(*message, &cx.env()).map_err(|error| self.origin.problem(error, cx))
    }

    /// Text for people to read, with U+FFFD for what is not UTF-8.
    pub fn text<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<&'a str, Problem<'a>> {
        let bytes = self.bytes(message, cx)?;
        Ok(str::from_utf8(bytes).unwrap_or_else(|_| cx.arena().bump().alloc_str(&String::from_utf8_lossy(bytes))))
    }
}
