//! The field into which `lookup` and `join` put a row.

use catchment_bloblang::{Arena, Value};
use catchment_config::{Diagnostic, Text};

use crate::{Kind, Problem};

const MAX_DEPTH: usize = 32;

/// Field names, from the outermost.
#[derive(Clone, Debug)]
pub struct FieldPath(Vec<String>);

impl FieldPath {
    pub(crate) fn parse(text: &Text) -> Result<Self, Diagnostic> {
        let names: Vec<_> = text.as_str().split('.').map(str::to_owned).collect();
        if names.iter().any(String::is_empty) || names.len() > MAX_DEPTH || matches!(&*names[0], "this" | "root") {
            return Err(text.error("expected the name of a field").help("write it as `airline` or `details.airline`"));
        }
        Ok(Self(names))
    }

    /// Returns `record` with `value` in this field. Objects that are missing on the way are created.
    #[inline]
    pub fn set_field<'a>(
        &'a self,
        record: Value<'a>,
        value: Value<'a>,
        arena: &'a Arena,
    ) -> Result<Value<'a>, Problem<'a>> {
        set_nested(&self.0, record, value, arena)
    }
}

fn set_nested<'a>(
    names: &'a [String],
    parent: Value<'a>,
    value: Value<'a>,
    arena: &'a Arena,
) -> Result<Value<'a>, Problem<'a>> {
    let Some((name, rest)) = names.split_first() else { return Ok(value) };
    let Some(object) = parent.as_object() else {
        let what = format_args!("cannot set the field `{name}` of `into` in {}", parent.described());
        return Err(Problem::display(Kind::Mapping, what, arena));
    };
    let child = match rest {
        [] => value,
        _ => {
            let existing = object.get(name).filter(|child| !child.is_absent());
            set_nested(rest, existing.unwrap_or(Value::Object(Default::default())), value, arena)?
        }
    };
    Ok(Value::Object(object.set(arena, name, child)))
}
