//! The compiled form of a mapping.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Operator, Site};
use crate::Key;
use crate::OwnedValue;

/// A whole mapping.
#[derive(Default)]
pub(crate) struct Program {
    pub(crate) main: Block,
    pub(crate) maps: HashMap<String, Block, foldhash::fast::RandomState>,
}

impl Program {
    /// The field, if the whole program is `root = this.field`, as most keys and values of keyed steps are.
    #[inline]
    pub(crate) fn find_sole_field(&self) -> Option<&Key> {
        let [Statement { action: Action::Assign(Target::Root { path, .. }, node), .. }] = &self.main.statements[..]
        else {
            return None;
        };
        match (node, path.is_empty()) {
            (Node::Field(Field { source: Source::This, path }), true) if let [key] = &path[..] => Some(key),
            _ => None,
        }
    }
}

/// The mapping's own statements, or those of one map.
#[derive(Default)]
pub(crate) struct Block {
    pub(crate) statements: Vec<Statement>,
    /// The name of each variable's slot. A lambda parameter's has none.
    pub(crate) locals: Vec<Option<String>>,
}

pub(crate) struct Statement {
    pub(crate) action: Action,
    /// `None` in a template.
    pub(crate) location: Option<Location>,
    pub(crate) is_in_map: bool,
}

/// The prefix of a statement's errors: the failing line, and in a map its name and file.
pub(crate) struct Location {
    pub(crate) before_line: Box<str>,
    pub(crate) after_line: Box<str>,
    /// The byte offset of the statement in its source.
    pub(crate) offset: usize,
    /// The byte offset of each line of that source.
    pub(crate) line_starts: Arc<[usize]>,
}

pub(crate) enum Action {
    Assign(Target, Node),
    If(Vec<(Labelled, Vec<Statement>)>, Vec<Statement>),
}

pub(crate) enum Target {
    Root { path: Vec<Key>, label: Box<str> },
    Variable(usize),
    Meta(Box<str>),
    AllMeta,
}

/// An expression, and how an error names it.
pub(crate) struct Labelled {
    pub(crate) node: Node,
    /// Such as ` (this.price)`, to follow a type. It is empty for a constant.
    pub(crate) label: Box<str>,
    /// The byte offset of its end in the source, which is on the line of the operator that follows.
    pub(crate) end_offset: usize,
}

/// Where a path starts.
pub(crate) enum Source {
    This,
    Root,
    Parameter(usize),
    Expression(Box<Node>),
}

pub(crate) struct Field {
    pub(crate) source: Source,
    pub(crate) path: Vec<Key>,
}

pub(crate) struct Binary {
    pub(crate) operator: Operator,
    pub(crate) left: Labelled,
    pub(crate) right: Labelled,
    /// The exact value of an operand that consists of number literals. It is used if the other operand is a decimal.
    pub(crate) exact_left: Option<OwnedValue>,
    pub(crate) exact_right: Option<OwnedValue>,
    /// Whether the value of an operand may come from a [`Node::LiteralBranch`].
    pub(crate) has_literal_branch: bool,
}

pub(crate) enum Pattern {
    Any,
    Equals(OwnedValue),
    Test(Node),
}

pub(crate) struct Match {
    pub(crate) subject: Option<Node>,
    pub(crate) cases: Vec<(Pattern, Node)>,
}

pub(crate) enum ObjectKey {
    Fixed(Box<str>),
    Computed(Labelled),
}

/// An expression.
#[repr(u8)]
pub(crate) enum Node {
    Constant(OwnedValue),
    Field(Field),
    Binary(Box<Binary>),
    Call(Box<Site>),
    /// A variable's slot, the error for when it is not defined, and its byte offset in the source.
    Variable(usize, Box<(String, usize)>),
    Meta(Box<str>),
    AllMeta,
    Not(Box<Labelled>),
    If(Vec<(Labelled, Node)>, Option<Box<Node>>),
    Match(Box<Match>),
    /// A branch of `if`, `match` or `|` that consists of number literals: its value, and its exact value.
    LiteralBranch(Box<[OwnedValue; 2]>),
    Array(Vec<Node>),
    Object(Vec<(ObjectKey, Node)>),
    /// The parameter's slot, and the body.
    Lambda(usize, Box<Node>),
    /// `target.(body)`.
    Within(Box<(Node, Node)>),
    /// Makes sure of the stack. One stands after every few levels, so shallow expressions have none.
    Deeper(Box<Node>),
}
