//! Compiles source text, in one pass, to the tree that [`crate::eval`] runs.

mod calls;
mod cursor;
mod expressions;
mod imports;
mod literals;
mod operators;
mod statements;
mod template;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cursor::Cursor;
pub(crate) use template::compile_template;

use crate::eval::{Labelled, Node, Program, evaluate_constant, is_overflow};
use crate::limits::MAX_EXPRESSION_DEPTH;
use crate::{Arena, CompileError, Facts, Options, OwnedValue, Value};
use catchment_value::stack::with_stack;

type Parsed<T> = Result<T, CompileError>;

/// How many levels of an expression may be evaluated between two checks of the stack.
const LEVELS_BETWEEN_CHECKS: usize = 8;

/// The most characters with which an error names an expression.
const MAX_LABEL_LENGTH: usize = 100;

pub(crate) fn compile_mapping(source: &str, options: &Options) -> Parsed<(Program, Facts)> {
    let mut session = Session::new(options);
    let program = Parser::new(source, None, &mut session).mapping()?;
    Ok((program, session.facts))
}

/// The key of the map `name` in [`Facts::meta_dependencies`]. `None` stands for any map.
fn format_map_key(name: Option<&str>) -> String {
    format!("map {}", name.unwrap_or("*"))
}

/// What the files of one mapping share.
struct Session<'o> {
    options: &'o Options,
    facts: Facts,
    /// For working out constants.
    arena: Arena,
    /// The files that are being compiled, outermost first.
    open_files: Vec<PathBuf>,
    /// Each literal key of an object in the current assignment, with the range of `meta_reads` that its value added.
    object_entries: Vec<(String, Range<usize>)>,
    /// Whether the current assignment calls `deleted`.
    calls_deleted: bool,
}

impl<'o> Session<'o> {
    fn new(options: &'o Options) -> Self {
        Self {
            options,
            facts: Facts::default(),
            arena: Arena::new(),
            open_files: Vec::new(),
            object_entries: Vec::new(),
            calls_deleted: false,
        }
    }
}

/// The names of the mapping itself, or of one map.
#[derive(Default)]
struct Names {
    map: Option<String>,
    locals: Vec<Option<String>>,
    variables: HashMap<String, usize>,
    /// The metadata keys from which each variable's slot is computed.
    meta_sources: HashMap<usize, BTreeSet<String>>,
    /// The lambda parameters in scope, with their slots.
    parameters: Vec<(String, usize)>,
}

impl Names {
    fn variable(&mut self, name: &str) -> usize {
        *self.variables.entry(name.to_owned()).or_insert_with(|| {
            self.locals.push(Some(name.to_owned()));
            self.locals.len() - 1
        })
    }

    fn parameter(&self, name: &str) -> Option<usize> {
        self.parameters.iter().find(|(parameter, _)| parameter == name).map(|(_, slot)| *slot)
    }
}

/// Compiles one file.
struct Parser<'s, 'o> {
    cursor: Cursor<'s>,
    /// The byte offset of each line.
    line_starts: Arc<[usize]>,
    /// The path, if the file was imported.
    file: Option<&'s Path>,
    session: &'s mut Session<'o>,
    names: Names,
    nesting: usize,
    /// Where a `{` after `match` is known to open an object, so that it is never tried as cases twice.
    object_subjects: HashSet<usize>,
}

/// A compiled expression, and what the expressions around it need to know.
struct Expr {
    node: Node,
    span: Range<usize>,
    /// How an error names it. String literals are left out, since they may be secrets.
    label: String,
    depth: Depth,
    /// For a number literal, or arithmetic on literals alone, its exact value as a decimal.
    exact: Option<OwnedValue>,
    /// Whether its value may come from a [`Node::LiteralBranch`].
    has_literal_branch: bool,
}

/// The most levels below an expression: in all, and before a check of the stack.
#[derive(Clone, Copy, Default)]
struct Depth {
    total: usize,
    unchecked: usize,
}

impl Depth {
    /// Counts `child` in, and gives its node, behind a check of the stack if it is time for one.
    fn adopt(&mut self, child: Expr) -> Node {
        let needs_check = child.depth.unchecked >= LEVELS_BETWEEN_CHECKS;
        self.total = self.total.max(child.depth.total + 1);
        self.unchecked = self.unchecked.max(if needs_check { 1 } else { child.depth.unchecked + 1 });
        if needs_check { Node::Deeper(Box::new(child.node)) } else { child.node }
    }

    fn adopt_labelled(&mut self, child: Expr) -> Labelled {
        let label =
            if child.is_constant() { child.describe_unset_variable() } else { format!(" ({})", child.bare_label()) };
        let label = label.into();
        Labelled { label, end_offset: child.span.end, node: self.adopt(child) }
    }
}

impl Expr {
    fn is_constant(&self) -> bool {
        matches!(self.node, Node::Constant(_))
    }

    /// This expression as a branch of `if`, `match` or `|`, which keeps the exact value of number literals.
    fn into_branch(mut self) -> Self {
        match (self.exact.take(), self.node) {
            (Some(exact), Node::Constant(value)) if !matches!(value.get(), Value::Int(_)) => {
                Self { node: Node::LiteralBranch(Box::new([value, exact])), has_literal_branch: true, ..self }
            }
            (_, node) => Self { node, ..self },
        }
    }

    /// Such as ` (env("KEY") is not set)` if this is such a call, and otherwise empty.
    fn describe_unset_variable(&self) -> String {
        let is_null = matches!(&self.node, Node::Constant(value) if matches!(value.get(), Value::Null));
        let label = self.bare_label();
        if is_null && label.starts_with("env(") { format!(" ({label} is not set)") } else { String::new() }
    }

    /// Whether it gives all metadata as an object.
    fn is_all_meta(&self) -> bool {
        matches!(self.label.as_str(), "@" | "metadata()" | "meta()" | "root_meta()")
    }

    /// The label without brackets that enclose all of it.
    fn bare_label(&self) -> &str {
        let inside = self.label.strip_prefix('(').and_then(|label| label.strip_suffix(')'));
        inside.filter(|inside| !inside.contains('(')).unwrap_or(&self.label)
    }
}

impl<'s, 'o> Parser<'s, 'o> {
    fn new(source: &'s str, file: Option<&'s Path>, session: &'s mut Session<'o>) -> Self {
        let (names, object_subjects) = Default::default();
        let line_starts = [0].into_iter().chain(source.match_indices('\n').map(|(offset, _)| offset + 1)).collect();
        Self { cursor: Cursor::new(source), line_starts, file, session, names, nesting: 0, object_subjects }
    }

    /// The directory from which this file's relative paths start.
    fn directory(&self) -> &'s Path
    where
        'o: 's,
    {
        self.file.and_then(Path::parent).unwrap_or(&self.session.options.base_dir)
    }

    fn record_meta_read(&mut self, key: &str) {
        self.session.facts.meta_reads.push((key.to_owned(), self.cursor.at));
    }

    fn too_deep(span: Range<usize>) -> CompileError {
        CompileError::new(span, "the mapping nests or chains more than 1,000 levels deep")
            .help("split the expression with `let`, or look values up in an object")
    }

    /// Parses something that may contain itself.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.nesting >= MAX_EXPRESSION_DEPTH {
            return Err(Self::too_deep(self.cursor.next_span()));
        }
        self.nesting += 1;
        let parsed = with_stack(|| parse(self));
        self.nesting -= 1;
        parsed
    }

    /// An expression that runs from `start` to the cursor.
    fn finish(&self, start: usize, node: Node, mut label: String, depth: Depth) -> Parsed<Expr> {
        let span = start..self.cursor.at;
        if depth.total > MAX_EXPRESSION_DEPTH {
            return Err(Self::too_deep(span));
        }
        if let Some((cut, _)) = label.char_indices().nth_back(MAX_LABEL_LENGTH) {
            label.replace_range(..cut, "…");
        }
        Ok(Expr { node, span, label, depth, exact: None, has_literal_branch: false })
    }

    /// Replaces an expression whose parts are all constant with its value.
    fn fold(&mut self, expr: Expr) -> Parsed<Expr> {
        let folded = evaluate_constant(&self.session.arena, &expr.node, |outcome| {
            match outcome.and_then(|value| OwnedValue::new(value)) {
                Ok(value) => Ok(Some(value)),
                Err(error) if is_overflow(error) => Ok(None),
                Err(error) => Err(CompileError::new(expr.span.clone(), error.text())),
            }
        })?;
        self.session.arena.reset();
        Ok(match folded {
            Some(value) => Expr { node: Node::Constant(value), depth: Depth::default(), ..expr },
            None => expr,
        })
    }
}
