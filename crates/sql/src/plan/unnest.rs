//! `UNNEST` after `FROM`.

use std::sync::Arc;

use catchment_value::Key;
use sqlparser::ast::{Expr, Value};

use super::expression::{Compiled, Term};
use super::names::find_element_type;
use super::planner::Planner;
use super::relation::{Changes, Operation, Relation};
use super::shape::{Binding, Shape, ShapeColumn};
use crate::file::{ByteRange, refuse_repeats};
use crate::nested_types::{DeclaredType, Members};
use crate::run::{Node, Origin, Transform, Unnest, UnnestedArray};
use crate::syntax::{Expression, Join, JoinCondition, JoinKind};
use crate::types::Type;

impl Planner<'_> {
    /// Notes that the next operation makes several rows of one, which then share its key.
    pub fn start_expansion(&self, relation: &mut Relation, at: &ByteRange) -> Compiled<()> {
        relation.refuse_updates("UNNEST or EXPLODE", &self.to_span(at))?;
        relation.changes = Changes::Never;
        Ok(())
    }

    pub fn push_unnest(
        &self,
        relation: &mut Relation,
        join: &Join,
        array: &Expression,
        has_ordinality: bool,
    ) -> Compiled<()> {
        let (table, is_outer) = (&join.table, join.kind == JoinKind::Left);
        let is_unconditional = match &join.condition {
            JoinCondition::On(condition) => {
                matches!(&condition.tree, Expr::Value(it) if it.value == Value::Boolean(true))
            }
            other => matches!(other, JoinCondition::None),
        };
        if !is_unconditional || !(is_outer || join.kind == JoinKind::Inner) {
            let error =
                self.file.error(&join.at, "UNNEST is supported only after CROSS JOIN, or LEFT JOIN with ON TRUE");
            return Err(error.help("put a condition after WHERE"));
        }
        self.start_expansion(relation, &table.at)?;
        self.push_filter(relation, &[])?;
        let mut scope = self.create_scope(relation);
        let query = Arc::new(scope.compile_scalar(Term::from(array))?);
        let declared = scope.find_declared_type(&array.tree).unwrap_or(Type::Any.into());
        let (element, is_map) =
            (find_element_type(&declared).unwrap_or(Type::Any.into()), declared.kind == Type::Object);
        let (field, ordinal) =
            (relation.add_hidden_field("element"), has_ordinality.then(|| relation.add_hidden_field("ordinal")));

        refuse_repeats(self.file, &table.columns, "named")?;
        let mut names: Vec<_> = table.columns.iter().map(|name| name.text.clone()).collect();
        let ordinal_name =
            names.pop_if(|_| has_ordinality && table.columns.len() > 1).unwrap_or("ordinality".to_owned());
        let members: Vec<(String, DeclaredType)> = match &element.members {
            _ if is_map => vec![("key".to_owned(), Type::String.into()), ("value".to_owned(), element.clone())],
            Members::Fields(fields) => fields.to_vec(),
            _ => Vec::new(),
        };
        let read_element = || Node::Field(Key::new(&field));
        let mut columns: Vec<_> = if !members.is_empty() && (names.is_empty() || names.len() == members.len()) {
            let to_column = |(index, (member, declared)): (usize, &(String, DeclaredType))| {
                let node = Node::Member(Box::new(read_element()), Key::new(member));
                ShapeColumn::new(names.get(index).unwrap_or(member), declared.clone(), Origin::Computed(node))
            };
            members.iter().enumerate().map(to_column).collect()
        } else if let Some(name) =
            names.first().or(table.alias.as_ref().map(|it| &it.text)).filter(|_| names.len() < 2 && !is_map)
        {
            vec![ShapeColumn::new(name, element, Origin::Computed(read_element()))]
        } else {
            let error =
                self.file.error(&table.at, "expected a name for the element, or one for each of its declared fields");
            return Err(error.help("write UNNEST(items) AS t (item), and then item.price"));
        };
        columns.extend(
            ordinal
                .iter()
                .map(|it| ShapeColumn::new(&ordinal_name, Type::Long, Origin::Computed(Node::Field(Key::new(it))))),
        );

        let definition = format!("unnest {} {is_outer}", query.text);
        let arrays = vec![UnnestedArray { array: query, field: Key::new(&field), is_map }];
        let unnest = Unnest { arrays, ordinal: ordinal.as_deref().map(Key::new), is_outer };
        relation.chain.operations.push(Operation::Transform(Transform::Unnest(Arc::new(unnest)), definition));
        let qualifier = table.alias.as_ref().map_or("", |alias| &alias.text);
        relation.bindings.push(Binding::new(qualifier, Shape::new("UNNEST", columns)));
        Ok(())
    }
}
