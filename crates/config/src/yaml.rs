//! Builds the tree from the YAML parser's events.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use crate::file::read_text;
use crate::limits::{MAX_DEPTH, MAX_EXPANDED_BYTES};
use crate::node::Content;
use crate::text::{Scalar, Style};
use crate::variables::substitute;
use crate::{Diagnostic, Environment, Node, Shape, Source, Span};

/// Reads a YAML or JSON file.
pub fn read(path: &Path, environment: Environment<'_>) -> Result<Node, Diagnostic> {
    parse_from(Some(path), &path.display().to_string(), &read_text(path)?, environment)
}

/// Parses YAML or JSON text, which diagnostics will call `name`. It may come from anyone, so it reads no file.
pub fn parse(name: &str, text: &str, environment: Environment<'_>) -> Result<Node, Diagnostic> {
    parse_from(None, name, text, environment)
}

fn parse_from(file: Option<&Path>, name: &str, text: &str, environment: Environment<'_>) -> Result<Node, Diagnostic> {
    let directory = file.and_then(Path::parent);
    let source = Source::new(name, text);
    let parser = Parser::new_from_str(&source.text);
    let mut reader = Reader { source: &source, parser, environment, directory, anchors: HashMap::new(), expanded: 0 };
    let mut document = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd { .. }, _) => {
                return document.ok_or_else(|| Diagnostic::new(format!("{name} is empty")));
            }
            (event, span) if event.is_node() => {
                let (node, _) = reader.node(event, span, 0)?;
                if !matches!(node.shape(), Shape::Null) && document.replace(node.clone()).is_some() {
                    return Err(node.error("a second YAML document starts here").help("keep one document in a file"));
                }
            }
            _ => {}
        }
    }
}

struct Anchored {
    node: Node,
    bytes: usize,
    height: usize,
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    parser: Parser<'a, StrInput<'a>>,
    environment: Environment<'a>,
    directory: Option<&'a Path>,
    anchors: HashMap<usize, Anchored>,
    expanded: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, granit_parser::Span), Diagnostic> {
        match self.parser.next() {
            Some(event) => event.map_err(|error| self.syntax_error(&error)),
            None => Err(Diagnostic::new(format!("{} ends too soon", self.source.name))),
        }
    }

    fn syntax_error(&self, error: &ScanError) -> Diagnostic {
        let text = &self.source.text;
        let at = text.char_indices().nth(error.marker().index()).map_or(text.trim_end().len(), |(at, _)| at);
        let span = Span::new(self.source, at..at);
        // One of these hides a key or an item, and the parser notices only some lines later.
        let hides_syntax = |(at, _): &(usize, &str)| text[..*at].trim_end_matches(' ').ends_with([':', '-', '\n']);
        if let Some((at, _)) = text[..span.line().1.end].match_indices('\u{a0}').find(hides_syntax) {
            let message = "this is a no-break space (U+00A0), which YAML reads as text";
            return Diagnostic::at(&Span::new(self.source, at..at + 1), message)
                .help("type a plain space in its place");
        }
        let line = &text[span.line().1];
        let diagnostic = Diagnostic::at(&span, format!("this is not valid YAML: {}", error.info()));
        if line.trim_start_matches(' ').starts_with('\t') {
            diagnostic.help("indent with spaces, not tabs")
        } else if line.starts_with("```") {
            diagnostic.help("remove the Markdown fence")
        } else if line.contains("${") || line.contains(['@', '!', '=']) {
            diagnostic
                .help("put quotes around a value that starts with @ or !, has \": \" in it, or is inside { } or [ ]")
        } else {
            diagnostic
        }
    }

    fn span(&self, span: granit_parser::Span) -> Span {
        Span::new(self.source, span.byte_range().unwrap_or(0..0))
    }

    /// Reads the node that `event` starts, and gives it with its height.
    fn node(&mut self, event: Event<'a>, at: granit_parser::Span, depth: usize) -> Result<(Node, usize), Diagnostic> {
        let span = self.span(at);
        let (anchor, before) = (event.anchor_id(), self.expanded);
        let tag = event.tag().zip(at.tag_span()).map(|(tag, at)| (tag, self.span(at)));
        self.grow(&span, 1, depth)?;
        let (node, height) = match (&event, tag) {
            (Event::Scalar { value, style, .. }, tag) => {
                self.grow(&span, value.len(), depth)?;
                (self.scalar(value, *style, span, tag)?, 0)
            }
            (_, Some((_, tag))) => return Err(misplaced_tag(&tag)),
            (Event::SequenceStart { .. }, _) => {
                let (items, height) = self.children(depth)?;
                (Node { span, content: Content::List(items.into()) }, height)
            }
            (Event::MappingStart { .. }, _) => {
                let (children, height) = self.children(depth)?;
                let span = children.first().map_or(span, |key| key.span.clone());
                (Node { span, content: Content::Map(entries(&children)?.into()) }, height)
            }
            _ => {
                let found = event.alias_id().and_then(|id| self.anchors.get(&id));
                let found = found.ok_or_else(|| Diagnostic::at(&span, "an alias cannot be inside what it names"))?;
                let (node, bytes, height) = (found.node.clone(), found.bytes, found.height);
                self.grow(&span, bytes, depth + height)?;
                (node, height)
            }
        };
        if let Some(id) = anchor {
            self.anchors.insert(id, Anchored { node: node.clone(), bytes: self.expanded - before, height });
        }
        Ok((node, height))
    }

    fn grow(&mut self, span: &Span, bytes: usize, depth: usize) -> Result<(), Diagnostic> {
        self.expanded += bytes;
        if depth > MAX_DEPTH {
            return Err(Diagnostic::at(span, format!("this nests deeper than the limit of {MAX_DEPTH} levels")));
        }
        if self.expanded > MAX_EXPANDED_BYTES {
            let limit = MAX_EXPANDED_BYTES >> 20;
            return Err(Diagnostic::at(span, format!("aliases expand the file past the limit of {limit} MiB")));
        }
        Ok(())
    }

    fn children(&mut self, depth: usize) -> Result<(Vec<Node>, usize), Diagnostic> {
        let (mut children, mut height) = (Vec::new(), 0);
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => return Ok((children, height + 1)),
                (event, span) if event.is_node() => {
                    let (child, below) = self.node(event, span, depth + 1)?;
                    children.push(child);
                    height = height.max(below);
                }
                _ => {}
            }
        }
    }

    fn scalar(
        &self,
        text: &str,
        style: ScalarStyle,
        span: Span,
        tag: Option<(&Tag, Span)>,
    ) -> Result<Node, Diagnostic> {
        let (text, style) = match style {
            ScalarStyle::Plain { implicit: true, .. } => ("", Style::Plain),
            ScalarStyle::Plain { .. } => (text, Style::Plain),
            ScalarStyle::SingleQuoted { .. } => (text, Style::SingleQuoted),
            ScalarStyle::DoubleQuoted { .. } => (text, Style::DoubleQuoted),
            _ => (text, Style::Block),
        };
        let (written, style, span) = match tag {
            None => (text.to_owned(), style, span),
            Some((tag, _)) if tag.is_yaml_core_schema_tag("str") && style == Style::Plain => {
                (text.to_owned(), Style::Block, span)
            }
            Some((tag, _)) if tag.is_yaml_core_schema() => (text.to_owned(), style, span),
            // To YAML, an unquoted `!enrich` is a tag on a missing value.
            Some((_, tag)) if text.is_empty() && style == Style::Plain => (tag.text().to_owned(), style, tag),
            Some((_, tag)) => return Err(misplaced_tag(&tag)),
        };
        let substituted = substitute(&written, self.environment, self.directory);
        let scalar =
            Scalar { span: span.clone(), style, written, substituted, allows_placeholders: false, attached: None };
        Ok(Node { span, content: Content::Scalar(Arc::new(scalar)) })
    }
}

fn misplaced_tag(tag: &Span) -> Diagnostic {
    Diagnostic::at(tag, "YAML reads this \"!\" as a tag on what follows").help("put quotes around the whole value")
}

/// Pairs keys with values, and brings in what `<<` merges, which gives way to the map's own keys.
fn entries(children: &[Node]) -> Result<Vec<(Node, Node)>, Diagnostic> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for [key, value] in children.as_chunks().0 {
        let Shape::Scalar(name) = key.shape() else { return Err(key.mismatch("a key")) };
        if !seen.insert(name) {
            return Err(key.error(format!("the key {name:?} is given twice")).help("remove or rename one of them"));
        }
        match (name, value.shape()) {
            ("<<", Shape::List(maps)) => merged.extend(maps),
            ("<<", _) => merged.push(value),
            // A missing value has no place of its own to point at.
            (_, Shape::Null) => entries.push((key.clone(), Node { span: key.span.clone(), ..value.clone() })),
            _ => entries.push((key.clone(), value.clone())),
        }
    }
    for map in merged {
        entries.extend(map.entries()?.iter().filter(|(key, _)| seen.insert(key.written())).cloned());
    }
    Ok(entries)
}
