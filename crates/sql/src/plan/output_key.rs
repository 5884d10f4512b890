//! The record key of a query's rows: `PARTITION BY`, or the key columns of its target.

use catchment_value::Key;

use super::expression::{Compiled, Scope, label};
use super::grouping::choose_field_name;
use super::planner::Planner;
use super::projection::{Output, Projection, find_default_name};
use super::relation::Relation;
use crate::syntax::Select;

impl Planner<'_> {
    pub fn compile_output_key(
        &self,
        scope: &mut Scope<'_>,
        relation: &Relation,
        (select, output): (&Select, &Output<'_>),
        projection: &mut Projection,
    ) -> Compiled<()> {
        let is_grouped = scope.grouping.is_some();
        if let Some(first) = select.partition_by.first() {
            relation.refuse_updates("PARTITION BY", &self.to_span(&first.at))?;
            if is_grouped {
                let error = self.file.error(&first.at, "PARTITION BY is not supported with GROUP BY");
                return Err(error.help("the rows are keyed by their group, or by the key columns of the target"));
            }
            for value in &select.partition_by {
                let name = find_default_name(self.file, value).unwrap_or_else(|| label(&value.tree).into());
                let name =
                    choose_field_name(&name, |name| projection.step.key.iter().any(|(key, _)| *key.name == *name));
                projection.step.key.push((Key::new(&name), Some(scope.value(value.into())?)));
            }
            projection.shape.edit_columns(|column| column.key_index = None);
            return Ok(());
        }
        let Some(target) = output.target.map(|target| target.source).filter(|it| it.key_part_count > 0) else {
            return Ok(());
        };
        let list_names = |shape: &super::shape::Shape, count| {
            shape
                .find_key_columns(count)
                .map(|columns| columns.iter().map(|it| it.get_name().to_owned()).collect::<Vec<_>>())
        };
        let names = list_names(&target.shape, target.key_part_count).unwrap_or_default();
        // The key then stays as it is, so that a tombstone still deletes its row.
        let is_same_key = !is_grouped
            && !relation.has_aggregate()
            && relation.inputs[0].source.settings.has_object_key == target.settings.has_object_key
            && list_names(&projection.shape, relation.key_part_count).as_ref() == Some(&names);
        projection.step.key = names.iter().map(|name| (Key::new(name), None)).collect();
        (projection.step.has_object_key, projection.step.is_key_default) =
            (target.settings.has_object_key, is_same_key);
        Ok(())
    }
}
