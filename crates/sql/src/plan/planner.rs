//! Compiles a query with its views, subqueries and unions.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::Arc;

use catchment_config::{Diagnostic, Span};
use catchment_value::stack::with_stack;

use super::expression::{Compiled, Scope, Term};
use super::projection::{Naming, Output};
use super::relation::{Changes, Operation, Relation, Windows, merge_inputs};
use super::shape::{Binding, Role, Shape, ShapeColumn};
use super::source::{Source, TimeOrigin};
use super::streams::Catalog;
use crate::file::{ByteRange, File, Name};
use crate::run::{Column, Origin};
use crate::syntax::{Query, Select, TableReference, TableSource, View};
use crate::types::Type;

/// How deeply subqueries and views may nest.
const MAX_DEPTH: usize = 32;
/// The most `SELECT`s and joins in one statement, with a view counted wherever it is used.
const MAX_PARTS: usize = 1_000;

/// What lasts through the compilation of one statement.
#[derive(Default)]
pub(super) struct StatementState {
    /// The window functions whose columns are used as values, and so must be computed for each record.
    pub assigned_windows: RefCell<HashSet<usize>>,
    part_count: Cell<usize>,
    /// For `FROM 'path'`: the name of the stream that stands for each file, and its path.
    pub files: RefCell<Vec<(String, String)>>,
}

/// The views of `WITH` that a query can name.
#[derive(Clone, Copy)]
struct LocalViews<'p> {
    views: &'p [View],
    outer: Option<&'p Self>,
}

#[derive(Clone, Copy)]
pub(super) struct Planner<'p> {
    pub catalog: &'p Catalog<'p>,
    /// The file that has the query.
    pub file: &'p File<'p>,
    pub state: &'p StatementState,
    /// Whether the query ends at the present end of its inputs.
    pub is_ad_hoc: bool,
    pub has_ttl: bool,
    local_views: Option<&'p LocalViews<'p>>,
    depth: usize,
}

impl<'p> Planner<'p> {
    pub fn new(catalog: &'p Catalog<'p>, file: &'p File<'p>, state: &'p StatementState) -> Self {
        Self { catalog, file, state, is_ad_hoc: false, has_ttl: false, local_views: None, depth: 0 }
    }

    pub fn to_span(self, at: &ByteRange) -> Span {
        self.file.span(at)
    }

    pub fn create_scope<'s>(&'s self, relation: &'s Relation) -> Scope<'s> {
        let mut scope = Scope::new(self.file, &self.catalog.functions, &relation.bindings);
        if let Windows::Pending(pending) = &relation.windows {
            scope.unassigned_windows = pending.unassigned_id.map(|id| (id, &self.state.assigned_windows));
        }
        scope
    }

    pub fn count_part(&self, at: &ByteRange) -> Compiled<()> {
        self.state.part_count.update(|count| count + 1);
        if self.state.part_count.get() <= MAX_PARTS {
            return Ok(());
        }
        let error = self.file.error(at, format!("the statement has more than {MAX_PARTS} SELECTs and joins"));
        Err(error.help("a view counts wherever it is used; write a part to a stream, and read that"))
    }

    /// Returns the rows of each `SELECT`, which each become a stage.
    pub fn compile_statement(&self, query: &Query, output: &Output<'_>) -> Compiled<Vec<Relation>> {
        // Whether a window's columns are used as values is known only once the queries around it have been compiled.
        loop {
            let assigned_count = self.state.assigned_windows.borrow().len();
            self.state.part_count.set(0);
            let relations = self.compile_branches(query, output, &[]);
            if self.state.assigned_windows.borrow().len() == assigned_count {
                return relations;
            }
        }
    }

    fn compile_branches(&self, query: &Query, output: &Output<'_>, conditions: &[Term<'_>]) -> Compiled<Vec<Relation>> {
        if let Some(at) = query.final_clause.as_ref().filter(|_| !(self.is_ad_hoc && output.is_final)) {
            let error = self.file.error(at, "ORDER BY and LIMIT are supported only at the end of a `catchment query`");
            return Err(error.help("a stream has no end; for the top rows of each window, use ROW_NUMBER() OVER (…)"));
        }
        let local_views = LocalViews { views: &query.views, outer: self.local_views };
        let planner = Planner { local_views: Some(&local_views), ..*self };
        let is_union = query.selects.len() > 1;
        let (mut relations, mut output) = (Vec::new(), Output { is_union, ..output.clone() });
        for select in &query.selects {
            let relation =
                with_stack(|| planner.compile_select(select, &output, if is_union { &[] } else { conditions }))?;
            let shape = &relation.bindings[0].shape;
            if is_union {
                relation.refuse_updates("UNION ALL", &self.to_span(&select.at))?;
                self.assign_windows(&relation);
            }
            // The other branches go by position.
            if output.names.is_empty() && shape.is_declared() && output.target.is_none_or(|it| it.source.shape.is_open)
            {
                output.names =
                    shape.iter_names().map(|name| Name { text: name.to_owned(), at: select.at.clone() }).collect();
            }
            relations.push(relation);
        }
        Ok(relations)
    }

    /// Has the rows copied for each of their windows, which no operation will group them by.
    pub fn assign_windows(&self, relation: &Relation) {
        if let Windows::Pending(pending) = &relation.windows {
            self.state.assigned_windows.borrow_mut().extend(pending.unassigned_id);
        }
    }

    fn enter(&self, at: &ByteRange) -> Compiled<Self> {
        if self.depth < MAX_DEPTH {
            return Ok(Self { depth: self.depth + 1, ..*self });
        }
        let error = self.file.error(at, format!("views and subqueries nest more than {MAX_DEPTH} levels deep here"));
        Err(error.help("a view cannot use itself"))
    }

    /// `conditions` are those of the query that reads its rows.
    fn compile_subquery(&self, query: &Query, names: &[Name], conditions: &[Term<'_>]) -> Compiled<Relation> {
        let output = Output { names: names.to_vec(), naming: Naming::ByText, ..Output::default() };
        let mut relations = self.compile_branches(query, &output, if names.is_empty() { conditions } else { &[] })?;
        if relations.len() == 1 { Ok(relations.remove(0)) } else { self.merge_branches(relations, &query.selects) }
    }

    fn merge_branches(&self, relations: Vec<Relation>, selects: &[Select]) -> Compiled<Relation> {
        let shapes: Vec<_> = relations.iter().map(|relation| &relation.bindings[0].shape).collect();
        let shape = merge_shapes(&shapes);
        let (mut inputs, mut chains) = (Vec::new(), Vec::new());
        for (relation, select) in relations.into_iter().zip(selects) {
            if relation.chain.operations.iter().any(|it| !matches!(it, Operation::Transform(..) | Operation::Union(_)))
            {
                let error =
                    self.file.error(&select.at, "UNION ALL in a subquery is not supported on joins and aggregates");
                return Err(error.help("insert the union into a stream, and select from that"));
            }
            merge_inputs(&mut inputs, relation.inputs)?;
            chains.push(relation.chain);
        }
        let binding = Binding { has_metadata: true, ..Binding::new("", shape) };
        Ok(Relation::new(inputs, vec![Operation::Union(chains)], vec![binding]))
    }

    /// Gives a relation with one binding.
    pub fn compile_table_reference(&self, table: &TableReference, conditions: &[Term<'_>]) -> Compiled<Relation> {
        let mut relation = match &table.source {
            TableSource::Subquery(query) => {
                self.enter(&table.at)?.compile_subquery(query, &table.columns, conditions)?
            }
            _ if let Some(name) = table.columns.first() => {
                return Err(self.file.error(&name.at, "only a subquery and UNNEST take a list of columns"));
            }
            source => self.compile_table_source(source, &table.at, conditions)?,
        };
        if let Some(alias) = &table.alias {
            relation.bindings[0].qualifier.clone_from(&alias.text);
        }
        Ok(relation)
    }

    pub fn compile_table_source(
        &self,
        source: &TableSource,
        at: &ByteRange,
        conditions: &[Term<'_>],
    ) -> Compiled<Relation> {
        match source {
            TableSource::Subquery(query) => self.enter(at)?.compile_subquery(query, &[], conditions),
            TableSource::Windows(function) => self.compile_window_function(function),
            TableSource::Unnest { .. } => Err(self.file.error(at, "UNNEST must follow the stream that has the array")),
            TableSource::File(path) if self.is_ad_hoc => Ok(self.read_file(path)),
            TableSource::File(path) => Err(self
                .file
                .error(&path.at, "only `catchment query` reads a file after FROM")
                .help("write its records to a stream with `catchment send`; a stream's name takes double quotes")),
            TableSource::Named(name) if let Some(relation) = self.compile_view(name, conditions)? => Ok(relation),
            TableSource::Named(name) => Ok(Relation::from_source(self.find_source(name)?, self.to_span(&name.at))),
        }
    }

    fn read_file(&self, path: &Name) -> Relation {
        let files = &mut *self.state.files.borrow_mut();
        let name = format!("query.file{}", files.iter().position(|(_, it)| *it == path.text).unwrap_or(files.len()));
        if files.iter().all(|(other, _)| *other != name) {
            files.push((name.clone(), path.text.clone()));
        }
        Relation::from_source(Arc::new(Source::new(&name, Vec::new(), Default::default())), self.to_span(&path.at))
    }

    fn compile_view(&self, name: &Name, conditions: &[Term<'_>]) -> Compiled<Option<Relation>> {
        let mut scopes = std::iter::successors(self.local_views, |scope| scope.outer);
        let local = scopes.find_map(|scope| {
            let index = scope.views.iter().rposition(|view| view.name.text == name.text)?;
            Some((&scope.views[index], LocalViews { views: &scope.views[..index], outer: scope.outer }))
        });
        let (view, planner) = match (&local, self.catalog.views.get(&*name.text)) {
            (Some((view, earlier)), _) => (*view, Planner { local_views: Some(earlier), ..self.enter(&name.at)? }),
            (None, Some(view)) => {
                (*view, Planner { file: self.catalog.file, local_views: None, ..self.enter(&name.at)? })
            }
            (None, None) => return self.refuse_misspelt_view(name).map(|()| None),
        };
        let mut relation = planner.compile_subquery(&view.query, &view.columns, conditions)?;
        let binding = &mut relation.bindings[0];
        (binding.qualifier, binding.shape.name) = (name.text.clone(), name.text.clone());
        Ok(Some(relation))
    }

    fn refuse_misspelt_view(&self, name: &Name) -> Compiled<()> {
        let mut views = std::iter::successors(self.local_views, |scope| scope.outer).flat_map(|scope| scope.views);
        views.find(|view| view.name.text.eq_ignore_ascii_case(&name.text)).map_or(Ok(()), |view| {
            Err(self.file.error(&name.at, format!("{:?} differs from {:?} only in case", name.text, view.name.text)))
        })
    }

    /// A stream that `CREATE … AS SELECT` declares has the columns of that query.
    pub fn find_source(&self, name: &Name) -> Compiled<Arc<Source>> {
        let declared = self.catalog.find_source(self.file, name)?;
        let Some(insert) = self.catalog.defining_inserts.get(&*name.text) else { return Ok(declared) };
        if let Some(source) = self.catalog.derived_sources.borrow().get(&name.text) {
            return Ok(Arc::clone(source));
        }
        // A query that reads its own output finds this, and is refused later as a cycle.
        self.catalog.derived_sources.borrow_mut().insert(name.text.clone(), Arc::clone(&declared));
        let state = StatementState::default();
        let planner = Planner::new(self.catalog, self.catalog.file, &state);
        let output = Output { naming: Naming::Numbered, is_final: true, ..Output::default() };
        let source = self.enter(&name.at).and_then(|Planner { depth, .. }| {
            let relations = Planner { depth, has_ttl: true, ..planner }.compile_statement(&insert.query, &output)?;
            planner.derive_source(&declared, &relations, &insert.at).map(Arc::new)
        });
        let mut derived_sources = self.catalog.derived_sources.borrow_mut();
        derived_sources.remove(&name.text);
        source.inspect(|source| drop(derived_sources.insert(name.text.clone(), Arc::clone(source))))
    }

    fn derive_source(&self, declared: &Source, relations: &[Relation], at: &ByteRange) -> Result<Source, Diagnostic> {
        let (first, name) = (&relations[0], &declared.shape.name);
        let shape = merge_shapes(&relations.iter().map(|relation| &relation.bindings[0].shape).collect::<Vec<_>>());
        let has_key = first.bindings[0].shape.find_key_columns(first.key_part_count).is_some() && relations.len() == 1;
        let columns = shape.get_columns().iter().zip(first.bindings[0].shape.get_columns()).map(|(merged, own)| {
            let (key, declared) = (catchment_value::Key::new(merged.get_name()), merged.column.declared.clone());
            let column =
                Column { key, declared, is_required: false, origin: Origin::Field, stream: name.as_str().into() };
            let is_first = |index: &usize| {
                first.bindings[0].shape.find_key_columns(index + 1).is_some_and(|it| std::ptr::eq(it[*index], own))
            };
            ShapeColumn { key_index: own.key_index.filter(|index| has_key && is_first(index)), ..column.into() }
        });
        let (columns, mut settings) = (columns.collect(), declared.settings.clone());

        // A record keeps its timestamp, which is not its event time where a column has that.
        let has_own_time = |relation: &&Relation| {
            relation.iter_copied_inputs().any(|it| it.time_origin != TimeOrigin::RecordTimestamp)
        };
        let is_time = |name: &&str| {
            relations.iter().all(|relation| {
                let shape = &relation.bindings[0].shape;
                shape.find_index(name).is_some_and(|index| relation.is_event_time(&shape.get_columns()[index], false))
            })
        };
        let inherited = relations.iter().find(has_own_time).filter(|_| settings.time_column.is_none());
        if let Some(input) = inherited.map(|relation| &relation.inputs[0]) {
            let passed = if let TimeOrigin::Column(column) = &input.time_origin { Some(&**column) } else { None };
            let is_removed =
                |name: &str| relations.iter().any(|it| it.bindings[0].shape.removed_fields.iter().any(|it| it == name));
            let passed = passed.filter(|name| !is_removed(name));
            let column =
                shape.iter_names().find(is_time).or(passed.filter(|_| shape.is_open && !shape.open_sources.is_empty()));
            settings.time_column = column.map(|column| Name { text: column.to_owned(), at: at.clone() });
            let is_row_time = column
                .and_then(|it| shape.find_index(it))
                .is_some_and(|it| shape.get_columns()[it].column.declared.kind == Type::Long);
            settings.time_format = input.source.settings.time_format.clone().filter(|_| !is_row_time);
            settings.time.max_delay = settings.time.max_delay.or(input.time.max_delay);
        }
        let is_time_lost = inherited.is_some() && settings.time_column.is_none();
        let mut source = Source { is_table: first.changes == Changes::Always, ..Source::new(name, columns, settings) };
        source.shape.is_open = shape.is_open;
        if is_time_lost {
            (source.time_origin, source.row_time) = (TimeOrigin::Lost, None);
        }
        source.compile_time_column(self.catalog.file, &self.catalog.functions)
    }
}

/// The columns that the branches of a union have in common.
fn merge_shapes(shapes: &[&Shape]) -> Shape {
    let first = shapes[0];
    let merge_column = |column: &ShapeColumn| {
        let others: Vec<_> =
            shapes.iter().map(|shape| shape.find_index(column.get_name()).map(|it| &shape.get_columns()[it])).collect();
        let has_one_type =
            others.iter().all(|other| other.is_some_and(|it| it.column.declared == column.column.declared));
        let declared = if has_one_type { column.column.declared.clone() } else { Type::Any.into() };
        let sources = others.iter().map(|other| other.map(|it| it.sources.clone()).filter(|it| !it.is_empty()));
        let sources = sources.collect::<Option<Vec<_>>>().unwrap_or_default().concat();
        ShapeColumn { sources, role: Role::Plain, ..ShapeColumn::new(column.get_name(), declared, Origin::Field) }
    };
    let mut shape = Shape::new(&first.name, first.get_columns().iter().map(merge_column));
    shape.is_open = shapes.iter().any(|shape| shape.is_open);
    if shapes.iter().all(|it| !it.open_sources.is_empty() && it.iter_names().all(|name| first.has_column(name))) {
        shape.open_sources = shapes.iter().flat_map(|shape| shape.open_sources.clone()).collect();
    }
    shape
}
