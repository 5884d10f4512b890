//! A join with a table, which is a `lookup`.

use std::sync::Arc;

use catchment_config::{self as config, Span};
use catchment_plan::{TableDefinition, TableOrigin};
use catchment_processors::ForeignQuery;
use catchment_value::{Key, Value};

use super::expression::{Compiled, Term, constant};
use super::join::JoinContext;
use super::planner::Planner;
use super::relation::{Changes, Lookup, Operation, Relation};
use super::shape::{Role, ShapeColumn};
use super::source::{Source, to_query_node};
use crate::run::{self, Base, Input, Labelled, Node, Scalar, SelectChain};

impl Planner<'_> {
    pub fn join_table(
        &self,
        mut left: Relation,
        mut right: Relation,
        mut context: JoinContext<'_>,
    ) -> Compiled<Relation> {
        let (join, is_outer) = (context.join, context.check_kind(self)?);
        let (table, span) = (Arc::clone(&right.inputs[0].source), self.to_span(&join.table.at));
        if left.changes == Changes::Always && !left.has_aggregate() {
            let error =
                self.file.error(&join.at, "a join of two tables would need retractions, which are not supported");
            return Err(error.help("declare the left topic as a stream, whose records then each look up the table"));
        }
        if join.within.is_some() {
            return Err(self.file.error(&join.at, "WITHIN applies only to a join of two streams").help("remove it"));
        }
        let key_columns =
            table.shape.find_key_columns(table.key_part_count).filter(|it| !it.is_empty()).ok_or_else(|| {
                let error = self.file.error(
                    &join.table.at,
                    format!("the rows of {} replace each other, but its columns lack their key", table.shape.name),
                );
                error.help("only a result with no window, which selects all of its GROUP BY, can be joined")
            })?;
        let mut key_parts = Vec::new();
        for column in &key_columns {
            let equalities = &mut context.conditions.equalities;
            let index = equalities
                .iter()
                .position(|it| it.columns[1].as_ref().is_some_and(|it| it.get_name() == column.get_name()));
            key_parts.push(index.map(|index| equalities.remove(index).operands[0]).ok_or_else(|| {
                let error = self
                    .file
                    .error(&join.at, "a join with a table on other columns than its primary key is not supported");
                error.help(format!(
                    "add a condition that {:?} of {} equals a value of the left side",
                    column.get_name(),
                    table.shape.name
                ))
            })?);
        }

        let left_conditions = if is_outer { Vec::new() } else { std::mem::take(&mut context.conditions.one_sided[0]) };
        self.push_filter(&mut left, &left_conditions)?;
        let is_processing_time = |left: &Relation, term: Term<'_>| {
            self.create_scope(left)
                .find_time_column(term.tree)
                .is_some_and(|column| column.role == Role::ProcessingTime)
        };
        let time = join.table.as_of.as_deref().map(Term::from).filter(|term| !is_processing_time(&left, *term));
        time.map(|term| self.use_event_time(&mut left, term)).transpose()?;
        let (key, field) = (self.compile_join_key(&left, &key_parts)?, left.add_hidden_field("join"));
        self.define_table(&table, &key_columns, &span)?;
        let mut binding = right.bindings.remove(0).nest_in(&field);
        binding.shape.edit_columns(|column| *column = column.copy_to_field(column.get_name()));
        left.bindings.push(binding);
        // A row that no longer has a match must delete the one that had.
        let deletes_unmatched = !is_outer && left.changes == Changes::Always;
        let lookup = Lookup {
            table: Arc::clone(&table),
            key,
            field: field.clone(),
            is_outer: is_outer || deletes_unmatched,
            is_temporal: time.is_some(),
        };
        left.chain.operations.push(Operation::Lookup(lookup));

        if deletes_unmatched {
            let label = |node| Labelled { node, label: "the table has a row".into() };
            let is_missing = label(Node::IsNull(Box::new(Node::Field(Key::new(&field)))));
            let filter = Some(label(Node::Not(Box::new(is_missing))));
            left.push_select(run::Select { filter, ..Default::default() }, false, "matched".to_owned());
        }
        let remaining = context.conditions.take_remaining();
        if !is_outer {
            return self.push_filter(&mut left, &remaining).map(|()| left);
        }
        let mut scope = self.create_scope(&left);
        if let Some(condition) = scope.compile_conditions(&remaining)? {
            let (branch, definition) = ((condition, Node::Field(Key::new(&field))), scope.definition);
            let row =
                Node::Case { subject: None, branches: Box::new([branch]), otherwise: Box::new(constant(Value::Null)?) };
            left.push_select(
                run::Select { assignments: vec![(Key::new(&field), Some(row))], ..Default::default() },
                true,
                definition,
            );
        }
        Ok(left)
    }

    fn define_table(&self, table: &Source, key_columns: &[&ShapeColumn], span: &Span) -> Compiled<()> {
        let (name, tables) = (&table.shape.name, &mut *self.catalog.tables.borrow_mut());
        if tables.iter().any(|other| other.name.as_str() == name) {
            return Ok(());
        }
        let node = match key_columns {
            [only] => only.to_node(),
            parts => Input::CompleteArray(parts.iter().map(|column| column.to_node()).collect()).into(),
        };
        let text = key_columns.iter().map(|column| column.get_name()).collect::<Vec<_>>().join(", ");
        let check =
            run::Select { source: Arc::clone(&table.schema), base: Base::CompletedRecord, ..Default::default() };
        let row: Arc<dyn ForeignQuery> = Arc::new(SelectChain(vec![Arc::new(check)]));
        let name = config::Node::literal(span, name).text()?;
        tables.push(TableDefinition {
            origin: table.settings.file.clone().map_or_else(|| TableOrigin::Stream(name.clone()), TableOrigin::File),
            name,
            key: Some(to_query_node(&Arc::new(Scalar { node, text }), span).parse()?),
            row: Some(row.into_node(span, "*").parse()?),
            history: table.settings.history,
            max_bytes: table.settings.max_bytes,
            revision_input: config::Node::literal(span, &table.definition),
        });
        Ok(())
    }
}
