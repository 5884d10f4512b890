//! Resolves the names in an expression to columns and their members.

use catchment_config::{Diagnostic, did_you_mean};
use catchment_value::Key;
use sqlparser::ast::{AccessExpr, Expr, Ident, Subscript};

use super::aggregates::find_call;
use super::expression::{Compiled, Scope, label};
use super::fault_types::check_error_members;
use super::shape::{Binding, Role, ShapeColumn};
use super::source::ERROR;
use crate::file::Name;
use crate::nested_types::{DeclaredType, Members};
use crate::run::{Input, Node, Origin};
use crate::syntax::to_byte_range;
use crate::types::Type;

/// A column, and the members below it that the name goes on to.
pub(super) struct Resolved<'n> {
    pub binding_index: usize,
    pub column: ShapeColumn,
    pub members: &'n [Ident],
}

pub(super) fn to_name(identifier: &Ident) -> Name {
    Name { text: identifier.value.clone(), at: to_byte_range(identifier.span) }
}

pub(super) fn strip_parentheses(mut tree: &Expr) -> &Expr {
    while let Expr::Nested(inner) = tree {
        tree = inner;
    }
    tree
}

/// The parts of `a` or `a.b.c`.
pub(super) fn find_path(tree: &Expr) -> Option<&[Ident]> {
    match strip_parentheses(tree) {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(names) => Some(names),
        _ => None,
    }
}

/// Leaves out the binding's name or alias, which takes several parts where it holds dots.
fn strip_qualifier<'n>(binding: &Binding, names: &'n [Ident]) -> Option<&'n [Ident]> {
    let mut expected = &*binding.qualifier;
    for (index, name) in names.iter().enumerate() {
        match expected.strip_prefix(&*name.value)? {
            "" if index + 1 < names.len() && !binding.shape.has_column(&names[0].value) => {
                return Some(&names[index + 1..]);
            }
            rest => expected = rest.strip_prefix('.')?,
        }
    }
    None
}

/// ksqlDB's `ROWTIME` and the like, and `$rowtime` of Confluent's Flink. It is `Some(None)` where it is not known.
fn find_pseudocolumn(binding: &Binding, name: &str) -> Option<Option<ShapeColumn>> {
    let read_metadata = |key: &str| {
        binding.has_metadata.then(|| ShapeColumn::new(name, Type::Any, Origin::Computed(Node::Meta(key.into()))))
    };
    let derive = |column: ShapeColumn, kind: Type, node: Node| ShapeColumn {
        sources: column.sources,
        ..ShapeColumn::new(name, kind, Origin::Computed(node))
    };
    let column = match &*name.to_uppercase() {
        "ROWTIME" => binding.row_time.clone(),
        "$ROWTIME" => binding.row_time.clone().map(|it| {
            let node = Input::Timestamp(Box::new(it.to_node())).into();
            derive(it, Type::Timestamp, node)
        }),
        "ROWKEY" => read_metadata("kafka_key"),
        "ROWPARTITION" => read_metadata("kafka_partition"),
        "ROWOFFSET" => read_metadata("kafka_offset"),
        _ => return None,
    };
    // Where the fields are not declared, one may have this name.
    Some(column.map(|column| match binding.shape.is_open {
        true => {
            let node = Node::Coalesce(Box::new([Node::Field(Key::new(name)), column.to_node()]));
            derive(column, Type::Any, node)
        }
        false => column,
    }))
}

impl<'s> Scope<'s> {
    pub fn resolve<'n>(&self, names: &'n [Ident]) -> Compiled<Resolved<'n>> {
        let qualified =
            self.bindings.iter().enumerate().find_map(|(index, it)| Some((index, strip_qualifier(it, names)?)));
        let (binding_index, names) =
            qualified.map_or_else(|| self.find_binding(&names[0]).map(|it| (it, names)), Ok)?;
        let (binding, name) = (&self.bindings[binding_index], to_name(&names[0]));
        let column = match find_pseudocolumn(binding, &name.text).filter(|_| !binding.shape.has_column(&name.text)) {
            Some(column) => column.ok_or_else(|| {
                let error = self.file.error(&name.at, format!("{} is not known for these rows", name.text));
                error.help("select it under another name in a subquery on a stream; a table has no such column")
            })?,
            None if matches!(&*name.text.to_uppercase(), "WINDOWSTART" | "WINDOWEND")
                && !binding.shape.has_column(&name.text)
                && binding.shape.is_declared() =>
            {
                let error = self
                    .file
                    .error(&name.at, format!("{} is known only in a query with a window and GROUP BY", name.text));
                return Err(error.help("select it there under another name"));
            }
            None => binding.shape.find_column(self.file, &name).map_err(|error| {
                let may_be_text =
                    names[0].quote_style == Some('"') && did_you_mean(&name.text, binding.shape.iter_names()).is_none();
                if may_be_text { error.help("text takes single quotes") } else { error }
            })?,
        };
        Ok(Resolved { binding_index, column, members: &names[1..] })
    }

    /// The binding that an unqualified name belongs to.
    fn find_binding(&self, name: &Ident) -> Compiled<usize> {
        let list_bindings = |test: &dyn Fn(&Binding) -> bool| -> Vec<usize> {
            (0..self.bindings.len()).filter(|index| test(&self.bindings[*index])).collect()
        };
        let declares = |it: &Binding| {
            it.shape.find_index(&name.value).is_some_and(|index| !it.shape.get_columns()[index].is_shadowed)
        };
        let mut candidates = list_bindings(&declares);
        let is_misspelt = |it: &&Binding| it.qualifier != name.value && it.qualifier.eq_ignore_ascii_case(&name.value);
        if let Some(binding) =
            self.bindings.iter().find(is_misspelt).filter(|_| candidates.is_empty() && self.bindings.len() > 1)
        {
            let message = format!("{:?} differs from {:?} only in case", name.value, binding.qualifier);
            return Err(self.file.error(&to_byte_range(name.span), message));
        }
        if candidates.is_empty() && find_pseudocolumn(&self.bindings[0], &name.value).is_none() {
            candidates = list_bindings(&|binding| binding.shape.is_open);
            if candidates.is_empty() && self.bindings.len() > 1 {
                let known =
                    self.bindings.iter().flat_map(|binding| binding.shape.iter_names().chain([&*binding.qualifier]));
                let message = format!("nothing after FROM has the name or the attribute {:?}", name.value);
                return Err(self.file.error(&to_byte_range(name.span), message).suggest(&name.value, known));
            }
        }
        match candidates[..] {
            [] => Ok(0),
            [only] => Ok(only),
            [first, second, ..] => {
                let [first, second] =
                    [first, second].map(|index| format!("{}.{}", self.bindings[index].qualifier, name.value));
                let error = self.file.error(&to_byte_range(name.span), format!("{:?} is ambiguous", name.value));
                Err(error.help(format!("write {first} or {second}")))
            }
        }
    }

    /// The column that `tree` is, if it is no more than that.
    pub fn find_column(&self, tree: &Expr) -> Option<ShapeColumn> {
        if let Some(column) = self.find_grouped_column(tree) {
            return Some(column);
        }
        if let Some(aliased) = self.find_alias(tree) {
            return self.with_no_aliases(|scope| scope.find_column(aliased));
        }
        let resolved = self.resolve(find_path(tree).filter(|_| self.grouping.is_none())?).ok()?;
        resolved.members.is_empty().then_some(resolved.column)
    }

    /// [`Self::find_column`], to which `PROCTIME()` is a column too.
    pub fn find_time_column(&self, tree: &Expr) -> Option<ShapeColumn> {
        match find_call(tree) {
            Some((name, _)) if name == "PROCTIME" => Some(ShapeColumn {
                role: Role::ProcessingTime,
                ..ShapeColumn::new(&name, Type::Timestamp, Origin::Field)
            }),
            _ => self.find_column(tree),
        }
    }

    /// The declared type of a column, or of a member of one.
    pub fn find_declared_type(&self, tree: &Expr) -> Option<DeclaredType> {
        let Resolved { column, members, .. } = self.resolve(find_path(tree)?).ok()?;
        let find_member = |of, name| self.compile_member((Node::Column(0), Some(of)), name).ok()?.1;
        members.iter().try_fold(column.column.declared.clone(), find_member)
    }

    /// What the alias `tree` selects. A column of the input takes precedence, unless the rows are grouped.
    pub fn find_alias(&self, tree: &Expr) -> Option<&'s Expr> {
        let Expr::Identifier(name) = tree else { return None };
        let aliases = self.aliases.take();
        let alias = aliases.iter().find(|alias| alias.name == name.value).copied();
        self.aliases.set(aliases);
        let is_column = alias?.is_input_name || self.bindings.iter().any(|it| it.shape.has_column(&name.value));
        alias.filter(|_| !is_column || self.grouping.is_some()).map(|alias| alias.tree)
    }

    fn with_no_aliases<T>(&self, work: impl FnOnce(&Self) -> T) -> T {
        let aliases = self.aliases.take();
        let result = work(self);
        self.aliases.set(aliases);
        result
    }

    pub fn read_column(&mut self, binding_index: usize, column: &ShapeColumn) -> Node {
        let binding = &self.bindings[binding_index];
        self.usage.binding_indices.insert(binding_index);
        self.usage.has_derived_column |= matches!(column.column.origin, Origin::Key { .. } | Origin::Computed(_));
        if column.role.is_window()
            && let Some((id, assigned_ids)) = self.unassigned_windows
        {
            assigned_ids.borrow_mut().insert(id);
        }
        let index = binding
            .shape
            .find_index(column.get_name())
            .filter(|it| binding_index == 0 && *it < self.checked_column_count);
        match (&binding.field, index) {
            (Some(field), _) => Input::Joined(Key::new(field), Box::new(column.to_node())).into(),
            (None, Some(index)) => Node::Column(index),
            (None, None) => column.to_node(),
        }
    }

    /// A column, perhaps after the stream's name, and the parts below it.
    pub fn compile_path(&mut self, names: &[Ident], chain: &[AccessExpr], tree: &Expr) -> Compiled {
        let Resolved { binding_index, column, members } = self.resolve(names)?;
        if self.grouping.is_some() {
            let error = self.error(tree, format!("{:?} is neither in GROUP BY nor in an aggregate", label(tree)));
            return Err(error.help("add it to GROUP BY, or choose one of its values, as with MAX or LAST_VALUE"));
        }
        if column.get_name() == ERROR && self.bindings[binding_index].shape.name.starts_with('!') {
            check_error_members(self.file, members)?;
        }
        self.usage.has_unqualified_name |= members.len() + 1 == names.len();
        let root = self.read_column(binding_index, &column);
        self.compile_access((root, Some(column.column.declared.clone())), members, chain, tree)
    }

    /// `root` is a value, with its type if that is declared.
    pub fn compile_access(
        &mut self,
        root: (Node, Option<DeclaredType>),
        members: &[Ident],
        chain: &[AccessExpr],
        tree: &Expr,
    ) -> Compiled {
        let levels = members.len() + chain.len();
        self.deeper(levels)?;
        let root = members.iter().try_fold(root, |of, name| self.compile_member(of, name))?;
        let (node, declared) = chain.iter().try_fold(root, |(of, declared), access| match access {
            AccessExpr::Dot(Expr::Identifier(name)) => self.compile_member((of, declared), name),
            AccessExpr::Subscript(Subscript::Index { index }) => match self.node(index)? {
                Node::Constant(zero) if zero.get().as_i64() == Some(0) => {
                    Err(self.error(index, "the first element is at 1"))
                }
                index => Ok((
                    Node::Element(Box::new([of, index]), label(tree)),
                    declared.as_ref().and_then(find_element_type),
                )),
            },
            _ => Err(self.error(tree, "expected the name of a field after a dot, or one subscript in brackets")),
        })?;
        self.depth -= levels;
        Ok(match declared.filter(|it| levels > 0 && it.kind != Type::Any) {
            Some(declared) => Input::Fit(declared.kind, Box::new(node)).into(),
            None => node,
        })
    }

    fn compile_member(
        &self,
        (of, declared): (Node, Option<DeclaredType>),
        name: &Ident,
    ) -> Compiled<(Node, Option<DeclaredType>)> {
        let member_type = match declared.as_ref().map(|it| &it.members) {
            Some(Members::Fields(fields)) => Some(self.find_field_type(fields, name)?),
            _ => declared.filter(|it| it.kind == Type::Object).as_ref().and_then(find_element_type),
        };
        Ok((Node::Member(Box::new(of), Key::new(&name.value)), member_type))
    }

    fn find_field_type(&self, fields: &[(String, DeclaredType)], name: &Ident) -> Result<DeclaredType, Diagnostic> {
        fields.iter().find(|(known, _)| *known == name.value).map(|(_, declared)| declared.clone()).ok_or_else(|| {
            let unknown =
                self.file.error(&to_byte_range(name.span), format!("this struct has no field {:?}", name.value));
            unknown.suggest(&name.value, fields.iter().map(|(known, _)| known))
        })
    }
}

pub(super) fn find_element_type(declared: &DeclaredType) -> Option<DeclaredType> {
    if let Members::Elements(element) = &declared.members { Some(DeclaredType::clone(element)) } else { None }
}
