//! Makes the tree for a front end other than YAML.

use std::any::Any;
use std::sync::Arc;

use crate::node::Content;
use crate::text::{Scalar, Style};
use crate::variables::{Substituted, substitute};
use crate::{Environment, Node, Span};

impl Node {
    /// Text that stands for itself, whatever it holds.
    pub fn literal(span: &Span, text: &str) -> Self {
        Self::of(verbatim(span, text))
    }

    /// Text in which variables are substituted. `span` takes in its quotes, if it is `quoted`.
    pub fn with_variables(span: &Span, text: &str, quoted: bool, environment: Environment<'_>) -> Self {
        let style = if quoted { Style::SingleQuoted } else { Style::Block };
        Self::of(Scalar {
            style,
            substituted: substitute(text, environment, Some(span.source.directory())),
            ..verbatim(span, text)
        })
    }

    /// A [`Self::literal`] with what it has been compiled to, which [`Self::attached`] gives back.
    pub fn compiled(span: &Span, text: &str, compiled: impl Any + Send + Sync) -> Self {
        Self::of(Scalar { attached: Some(Arc::new(compiled)), ..verbatim(span, text) })
    }

    pub fn attached<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let Content::Scalar(scalar) = &self.content else { return None };
        scalar.attached.clone()?.downcast().ok()
    }

    pub fn list(span: &Span, items: Vec<Self>) -> Self {
        Self { span: span.clone(), content: Content::List(items.into()) }
    }

    /// The caller sees to it that no key repeats.
    pub fn map(span: &Span, entries: Vec<(Self, Self)>) -> Self {
        Self { span: span.clone(), content: Content::Map(entries.into()) }
    }

    fn of(scalar: Scalar) -> Self {
        Self { span: scalar.span.clone(), content: Content::Scalar(Arc::new(scalar)) }
    }
}

fn verbatim(span: &Span, text: &str) -> Scalar {
    let substituted = Ok(Substituted { value: text.to_owned(), replaced: Vec::new(), missing: None });
    Scalar {
        span: span.clone(),
        style: Style::Block,
        written: text.to_owned(),
        substituted,
        allows_placeholders: false,
        attached: None,
    }
}
