//! Works out the columns that a `SELECT` writes.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use catchment_value::Key;
use sqlparser::ast::{AccessExpr, Expr};

use super::expression::{Alias, Compiled, Scope, Term, label};
use super::literals::parse_numeric_literal;
use super::names::{find_path, strip_parentheses};
use super::relation::Relation;
use super::shape::{Shape, ShapeColumn};
use super::source::{Source, digest};
use super::windows::WINDOW_FIELDS;
use crate::file::{ByteRange, File, Name, refuse_repeats};
use crate::run::{self, Base, Merge, Origin, Schema};
use crate::syntax::{Expression, Item, Select, SortKey, Star, TableSource};
use crate::types::Type;

/// What is expected of the rows of a `SELECT`.
#[derive(Clone, Default)]
pub(super) struct Output<'o> {
    pub target: Option<Target<'o>>,
    /// The names that the columns take by position.
    pub names: Vec<Name>,
    pub naming: Naming,
    /// Whether the rows leave the stage.
    pub is_final: bool,
    pub is_union: bool,
    pub sort_keys: &'o [SortKey],
}

#[derive(Clone, Copy)]
pub(super) struct Target<'t> {
    pub name: &'t Name,
    pub source: &'t Source,
}

/// What a computed column with no alias is called.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Naming {
    /// It takes the name of its function, and is refused if it has none.
    #[default]
    Strict,
    /// It takes that name if it is free, or else `KSQL_COL_0` and so on, as in ksqlDB.
    Numbered,
    ByText,
}

pub(super) struct Projection {
    pub step: run::Select,
    pub shape: Shape,
    /// What the step depends on besides its expressions.
    context: String,
}

/// One column of the output.
enum Cell<'q> {
    Value(&'q Expression, Option<&'q Name>),
    /// One that a `*` stands for, by the index of its binding and its index there.
    Column(usize, usize, &'q ByteRange),
}

pub(super) fn iter_values(select: &Select) -> impl Iterator<Item = &Expression> {
    select.items.iter().filter_map(|item| if let Item::Value(value, _) = item { Some(&**value) } else { None })
}

/// Whether the text of `value` has the word `name`, other than after a dot or as a function.
pub(super) fn reads_name(file: &File<'_>, value: &Expression, name: &str) -> bool {
    let (text, is_in_word) = (&file.text[value.at.clone()], |it: char| it.is_alphanumeric() || it == '_');
    text.match_indices(name).any(|(index, _)| {
        let (before, after) = (&text[..index], &text[index + name.len()..]);
        !(before.ends_with(is_in_word) || before.ends_with(['.', '\'']) || before.ends_with("->"))
            && !(after.starts_with(is_in_word) || after.starts_with('('))
    })
}

pub(super) fn list_aliases<'q>(file: &File<'_>, select: &'q Select) -> Vec<Alias<'q>> {
    let to_alias = |item: &'q Item| {
        let Item::Value(value, Some(name)) = item else { return None };
        let is_ranking = |value: &Expression| matches!(&value.tree, Expr::Function(call) if call.over.is_some());
        let is_input_name = iter_values(select).any(|other| !is_ranking(other) && reads_name(file, other, &name.text));
        Some(Alias { name: &name.text, tree: &value.tree, is_input_name })
    };
    select.items.iter().filter_map(to_alias).collect()
}

/// Each `*`, with the indices of the bindings that it covers.
fn list_stars<'q>(scope: &Scope<'_>, select: &'q Select) -> Compiled<Vec<(&'q Star, Range<usize>)>> {
    let (file, mut stars) = (scope.file, Vec::<(&Star, Range<usize>)>::new());
    for item in &select.items {
        let Item::Star(star) = item else { continue };
        if scope.grouping.is_some() {
            return Err(file.error(&star.at, "`*` cannot be selected from groups").help("name the columns"));
        }
        let covered = match &star.qualifier {
            None => 0..scope.bindings.len(),
            Some(name) => {
                let index =
                    scope.bindings.iter().position(|binding| binding.qualifier == name.text).ok_or_else(|| {
                        let unknown = file.error(&name.at, format!("{:?} is not the stream after FROM", name.text));
                        unknown.help("the fields of a nested object must be named one by one")
                    })?;
                index..index + 1
            }
        };
        if stars.iter().any(|(_, other)| other.start < covered.end && covered.start < other.end) {
            return Err(file.error(&star.at, "a query takes one `*` for each stream"));
        }
        let names = || star.except.iter().chain(star.replace.iter().map(|(_, name)| name));
        for name in names() {
            let found = scope.bindings[covered.clone()].iter().map(|binding| binding.shape.find_column(file, name));
            found.reduce(Result::or).transpose()?;
        }
        refuse_repeats(file, names(), "named")?;
        stars.push((star, covered));
    }
    Ok(stars)
}

pub(super) fn project(
    scope: &mut Scope<'_>,
    relation: &Relation,
    select: &Select,
    output: &Output<'_>,
) -> Compiled<Projection> {
    let (stars, bindings) = (list_stars(scope, select)?, scope.bindings);
    let target = output.target.filter(|target| target.source.shape.is_declared());
    // Without declared attributes, a `*` has no order, so its fields can only go by name.
    let open_star = stars
        .iter()
        .find_map(|(star, covered)| Some((*star, bindings[covered.clone()].iter().find(|it| it.shape.is_open)?)));
    let is_by_position = !output.names.is_empty() || (target.is_some() && open_star.is_none());
    if let Some((star, binding)) = open_star.filter(|_| is_by_position) {
        let unordered = scope.file.error(&star.at, "the columns of this `*` have no order");
        return Err(unordered.help(format!("declare the attributes of {}, or name the columns", binding.shape.name)));
    }
    let first = &bindings[0];
    let can_keep_record =
        !is_by_position && first.field.is_none() && (first.shape.is_open || relation.source_schema.is_some());
    let kept_star = stars.iter().find(|(_, covered)| can_keep_record && covered.contains(&0)).map(|(star, _)| *star);
    let source = relation
        .source_schema
        .clone()
        .filter(|_| scope.grouping.is_none() && (!relation.is_checked || kept_star.is_some()));
    scope.checked_column_count = source.as_ref().map_or(0, |schema| schema.columns.len());

    let mut projection = Projection {
        step: run::Select {
            source: source.unwrap_or_default(),
            base: if kept_star.is_some() { Base::CompletedRecord } else { Base::Empty },
            target: target.map(|it| Arc::new(Schema { columns: it.source.iter_stored_columns().cloned().collect() })),
            ..Default::default()
        },
        shape: Shape::new("the subquery", []),
        context: format!(
            "{} {} {:?}",
            relation.inputs[0].source.definition,
            output.target.map_or_else(|| digest("[]"), |target| target.source.definition.clone()),
            match (&select.from.alias, &select.from.source) {
                (None, TableSource::Named(name)) => &name.text,
                _ => &first.qualifier,
            }
        ),
    };
    let mut cells = kept_star.map(|star| projection.keep_record(star, scope)).unwrap_or_default();
    let kept_names: HashSet<_> = projection.shape.iter_names().map(str::to_owned).collect();
    let replaced_count = kept_star.map_or(0, |star| star.replace.len());
    let mut stars = stars.iter();
    for item in &select.items {
        match item {
            Item::Value(value, alias) => cells.push(Cell::Value(value, alias.as_ref())),
            Item::Star(star) => {
                let covered = stars.next().map(|(_, covered)| covered.clone()).unwrap_or_default();
                for index in covered.filter(|index| *index > 0 || kept_star.is_none()) {
                    projection.expand_star(star, index, scope, &mut cells)?;
                }
            }
        }
    }

    let names = is_by_position.then(|| list_positional_names(scope.file, cells.len(), select, output)).transpose()?;
    let mut given_names = HashSet::new();
    for (index, cell) in cells.iter().enumerate() {
        let is_taken =
            |name: &str| given_names.contains(name) || (index >= replaced_count && kept_names.contains(name));
        let (column, node) = compile_cell(scope, cell, is_by_position, output.is_final)?;
        let name = match &names {
            Some(names) => names[index].clone(),
            None => name_cell(scope, cell, output.naming, is_taken)?,
        };
        if is_taken(&name.text) {
            return Err(match kept_names.contains(&name.text) && !given_names.contains(&name.text) {
                true => (scope.file.error(&name.at, format!("{:?} is also among the columns of `*`", name.text)))
                    .help(format!("to change it, write * REPLACE (… AS {})", name.text)),
                false => (scope.file.error(&name.at, format!("{:?} is selected twice", name.text)))
                    .help("give one of them another name with AS"),
            });
        }
        projection.shape.set_column(match node {
            Some(_) => ShapeColumn { is_shadowed: false, ..column.copy_to_field(&name.text) },
            None => ShapeColumn::from_window(&name.text, column.role, WINDOW_FIELDS),
        });
        projection.step.assignments.extend(node.map(|node| (Key::new(&name.text), Some(node))));
        given_names.insert(name.text);
    }
    Ok(projection)
}

impl Projection {
    /// Starts the output as the record, and returns the cells that change or complete the first binding.
    fn keep_record<'q>(&mut self, star: &'q Star, scope: &Scope<'_>) -> Vec<Cell<'q>> {
        let source = &scope.bindings[0].shape;
        // Removals come first, since a column that is left out may be selected anew.
        self.step.assignments.extend(star.except.iter().map(|name| (Key::new(&name.text), None)));
        self.shape.is_open = source.is_open;
        (self.shape.is_registered, self.shape.open_sources) = (source.is_registered, source.open_sources.clone());
        self.shape.removed_fields =
            source.removed_fields.iter().chain(star.except.iter().map(|it| &it.text)).cloned().collect();
        let left_out: HashSet<_> = star.except.iter().map(|name| &*name.text).collect();
        let mut cells: Vec<_> = star.replace.iter().map(|(value, name)| Cell::Value(value, Some(name))).collect();
        for (index, column) in
            source.get_columns().iter().enumerate().filter(|(_, it)| !left_out.contains(it.get_name()))
        {
            if index < scope.checked_column_count || !column.column.is_computed() {
                self.shape.set_column(column.copy_to_field(column.get_name()));
            } else if star.replace.iter().all(|(_, name)| name.text != column.get_name()) {
                cells.push(Cell::Column(0, index, &star.at));
            }
        }
        cells
    }

    fn expand_star<'q>(
        &mut self,
        star: &'q Star,
        binding_index: usize,
        scope: &Scope<'_>,
        cells: &mut Vec<Cell<'q>>,
    ) -> Compiled<()> {
        let (binding, keeps_record) = (&scope.bindings[binding_index], self.step.base != Base::Empty);
        let columns = binding.shape.get_columns();
        let shadowed =
            columns.iter().filter(|it| it.is_shadowed && star.qualifier.is_none()).map(ShapeColumn::get_name);
        let mut left_out: HashSet<_> = star.except.iter().map(|name| &*name.text).chain(shadowed).collect();
        // Where either side's fields are not known, only the records show which names collide.
        let merged_field =
            binding.field.as_ref().filter(|_| binding.shape.is_open || (keeps_record && self.shape.is_open));
        if let Some((_, name)) =
            star.replace.first().filter(|_| merged_field.is_some() || (keeps_record && star.qualifier.is_none()))
        {
            let error = scope.file.error(&name.at, "REPLACE is not supported on this `*`");
            return Err(error.help("qualify the `*`, or leave the column out with EXCEPT and select it anew"));
        }
        for (index, column) in columns.iter().enumerate() {
            if left_out.contains(column.get_name()) || (merged_field.is_some() && !column.column.is_computed()) {
                continue;
            }
            cells.push(match star.replace.iter().find(|(_, name)| name.text == column.get_name()) {
                Some((value, name)) => Cell::Value(value, Some(name)),
                None => Cell::Column(binding_index, index, &star.at),
            });
        }
        if let Some(field) = merged_field {
            let (except, prefix) = (left_out.drain().map(str::to_owned).collect(), format!("{}_", binding.qualifier));
            self.step.merges.push(Merge { field: Key::new(field), except, prefix });
            self.context += &format!(" {field}");
            self.shape.is_open = true;
            self.shape.open_sources.clear();
        }
        Ok(())
    }

    /// Returns the field of each key of `ORDER BY`. One that is not selected is added to the output.
    pub fn add_sort_fields(
        &mut self,
        scope: &mut Scope<'_>,
        select: &Select,
        output: &Output<'_>,
    ) -> Compiled<Vec<String>> {
        let mut add_field = |(index, SortKey { value, .. }): (usize, &SortKey)| {
            if let Some(ordinal) = parse_numeric_literal::<usize>(&value.tree) {
                let column = self.shape.get_columns().get(ordinal.wrapping_sub(1)).filter(|_| self.shape.is_declared());
                let unknown = || scope.file.error(&value.at, format!("the query has no column {ordinal}"));
                return column.map(|column| column.get_name().to_owned()).ok_or_else(unknown);
            }
            let text = find_path(&value.tree)
                .and_then(<[_]>::as_array)
                .map_or_else(|| label(&value.tree).into(), |[it]| it.value.clone());
            if self.shape.has_column(&text) {
                return Ok(text);
            }
            if select.is_distinct || (output.is_union && self.shape.is_declared()) {
                return Err(scope
                    .file
                    .error(&value.at, "with DISTINCT or UNION ALL, ORDER BY takes only selected columns"));
            }
            let field = format!("{}order{index}", run::fields::PREFIX);
            self.step.assignments.push((Key::new(&field), Some(scope.value(value.into())?)));
            Ok(field)
        };
        output.sort_keys.iter().enumerate().map(&mut add_field).collect()
    }

    /// The text that stands for the step in its stage's revision. `expressions` has all that was compiled for it.
    pub fn format_definition(&self, expressions: &str) -> String {
        let names: Vec<_> = self.step.assignments.iter().map(|(key, value)| (&key.name, value.is_some())).collect();
        format!("{}{expressions} {} {names:?}", self.context, self.step.base != Base::Empty)
    }
}

/// Returns what is known of the cell, and its value. A window's column has none while it is only passed on.
fn compile_cell(
    scope: &mut Scope<'_>,
    cell: &Cell<'_>,
    is_by_position: bool,
    is_final: bool,
) -> Compiled<(ShapeColumn, Option<run::Node>)> {
    let column = match *cell {
        Cell::Column(binding_index, index, _) => scope.bindings[binding_index].shape.get_columns()[index].clone(),
        Cell::Value(value, _) => scope.find_time_column(&value.tree).unwrap_or_else(|| {
            let kind = match strip_parentheses(&value.tree) {
                Expr::Cast { data_type, .. } => Type::named(&data_type.to_string()).unwrap_or(Type::Any),
                _ => Type::Any,
            };
            ShapeColumn::new("", kind, Origin::Field)
        }),
    };
    if column.role.is_window() && scope.unassigned_windows.is_some() && scope.grouping.is_none() && !is_final {
        return Ok((column, None));
    }
    let node = match *cell {
        Cell::Value(value, _) => scope.value(Term::from(value))?,
        Cell::Column(binding_index, index, _) => {
            if is_by_position {
                scope.definition += &format!(" #{index};");
            }
            scope.read_column(binding_index, &column)
        }
    };
    Ok((column, Some(node)))
}

fn name_cell(scope: &Scope<'_>, cell: &Cell<'_>, naming: Naming, is_taken: impl Fn(&str) -> bool) -> Compiled<Name> {
    let qualify = |binding_index: usize, name: &str| match is_taken(name) && scope.bindings.len() > 1 {
        true => format!("{}_{name}", scope.bindings[binding_index].qualifier),
        false => name.to_owned(),
    };
    let value = match *cell {
        Cell::Value(_, Some(alias)) => return Ok(alias.clone()),
        Cell::Value(value, None) => value,
        Cell::Column(binding_index, index, at) => {
            let name = scope.bindings[binding_index].shape.get_columns()[index].get_name();
            return Ok(Name { text: qualify(binding_index, name), at: at.clone() });
        }
    };
    let text = match (find_path(&value.tree), find_default_name(scope.file, value), naming) {
        (Some(path), Some(name), _) => Some(qualify(scope.resolve(path).map_or(0, |it| it.binding_index), &name)),
        (_, name, Naming::Strict) => name,
        (_, Some(name), Naming::Numbered) if !is_taken(&name) => Some(name),
        (.., Naming::Numbered) => (0..).map(|index| format!("KSQL_COL_{index}")).find(|name| !is_taken(name)),
        (_, Some(name), _) if matches!(value.tree, Expr::CompoundFieldAccess { .. }) && !is_taken(&name) => Some(name),
        _ => std::iter::successors(Some(label(&value.tree).into()), |name| Some(format!("{name}_")))
            .find(|it: &String| !is_taken(it)),
    };
    let unnamed = || scope.file.error(&value.at, "this column needs a name").help("add AS and a name after it");
    Ok(Name { text: text.ok_or_else(unnamed)?, at: value.at.clone() })
}

/// The name of the field or the function that `value` is.
pub(super) fn find_default_name(file: &File<'_>, value: &Expression) -> Option<String> {
    let mut tree = &value.tree;
    loop {
        tree = match tree {
            Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => inner,
            Expr::CompoundFieldAccess { access_chain, .. } if let Some(AccessExpr::Dot(last)) = access_chain.last() => {
                last
            }
            Expr::Identifier(name) => break Some(name.value.clone()),
            Expr::CompoundIdentifier(names) => break names.last().map(|name| name.value.clone()),
            Expr::Function(call) => {
                break call.name.0.last().and_then(|name| name.as_ident()).map(|name| name.value.clone());
            }
            Expr::Trim { .. }
            | Expr::Substring { .. }
            | Expr::Ceil { .. }
            | Expr::Floor { .. }
            | Expr::Position { .. }
            | Expr::Extract { .. } => {
                break file.text[value.at.clone()]
                    .split(|c: char| !c.is_alphabetic())
                    .next()
                    .filter(|_| std::ptr::eq(tree, &value.tree))
                    .map(str::to_owned);
            }
            _ => break None,
        };
    }
}

fn list_positional_names(
    file: &File<'_>,
    column_count: usize,
    select: &Select,
    output: &Output<'_>,
) -> Compiled<Vec<Name>> {
    refuse_repeats(file, &output.names, "named")?;
    let selected = format!("the query selects {column_count} column{}", if column_count == 1 { "" } else { "s" });
    let Some(Target { name: target, source }) = output.target else {
        return match output.names.len() {
            count if count == column_count => Ok(output.names.clone()),
            count => Err(file.error(&select.at, format!("{selected}, where {count} are expected"))),
        };
    };
    for name in &output.names {
        if source.shape.find_column(file, name)?.column.is_computed() {
            return Err(file.error(&name.at, format!("{:?} is computed, and so takes no value", name.text)));
        }
    }
    let to_name = |column: &Arc<run::Column>| Name { text: column.key.name.to_string(), at: target.at.clone() };
    let names = if output.names.is_empty() {
        source.iter_stored_columns().map(to_name).collect()
    } else {
        output.names.clone()
    };
    if names.len() != column_count {
        return Err(file
            .error(&target.at, format!("{selected}, but {} takes {}", target.text, names.len()))
            .help("columns go by position; to give only some, list them: INSERT INTO s (a, b)"));
    }
    let given: HashSet<_> = names.iter().map(|name| name.text.as_str()).collect();
    match source.iter_stored_columns().find(|column| column.is_required && !given.contains(&*column.key.name)) {
        Some(missing) => {
            Err(file.error(&target.at, format!("{:?} is NOT NULL, but is given no value", missing.key.name)))
        }
        None => Ok(names),
    }
}
