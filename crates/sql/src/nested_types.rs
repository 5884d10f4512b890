//! `STRUCT<…>`, `ARRAY<…>` and `MAP<…>`: what is declared of the parts of a value.

use std::sync::Arc;

use catchment_value::{Arena, Object, Value};

use crate::types::Type;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeclaredType {
    pub kind: Type,
    pub members: Members,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Members {
    Any,
    /// Those of a struct.
    Fields(Arc<[(String, DeclaredType)]>),
    /// The elements of an array, or the values of a map.
    Elements(Arc<DeclaredType>),
}

/// A part of a value that does not have its declared type.
pub(crate) struct Mismatch {
    /// From the value to the part, such as `[…].price`.
    pub path: String,
    /// Continues a sentence that starts with the part.
    pub predicate: String,
}

impl From<Type> for DeclaredType {
    fn from(kind: Type) -> Self {
        Self { kind, members: Members::Any }
    }
}

impl Mismatch {
    #[cold]
    pub fn from_type<'a>(kind: Type, value: Value<'a>, arena: &'a Arena) -> Self {
        Self { path: String::new(), predicate: format!("must be {kind}, but is {}", kind.misfit(value, arena)) }
    }

    /// For the absent field `name` of `object`, if another field differs from it only in case.
    pub fn from_spelling(object: Object<'_>, name: &str, is_declared: impl Fn(&str) -> bool) -> Option<Self> {
        let (found, _) = object.iter().find(|(other, _)| other.eq_ignore_ascii_case(name) && !is_declared(other))?;
        Some(Self { path: String::new(), predicate: format!("is spelled `{found}` in the record; names are exact") })
    }

    fn prepend(self, step: &str) -> Self {
        Self { path: step.to_owned() + &self.path, ..self }
    }
}

impl DeclaredType {
    /// Checks the parts of `value`, which has been found to be of [`Self::kind`].
    pub fn check_members<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Result<(), Mismatch> {
        let check_element = |element: &Self, value| element.check(value, arena).map_err(|it| it.prepend("[…]"));
        match (&self.members, value) {
            (Members::Elements(element), Value::Array(array)) => {
                array.iter().try_for_each(|it| check_element(element, it))
            }
            (Members::Elements(element), Value::Object(map)) => {
                map.iter().try_for_each(|it| check_element(element, it.1))
            }
            (Members::Fields(fields), Value::Object(object)) => fields.iter().try_for_each(|(name, declared)| {
                let is_declared = |name: &str| fields.iter().any(|(other, _)| other == name);
                let result = match object.get(name) {
                    Some(member) => declared.check(member, arena),
                    None => Mismatch::from_spelling(object, name, is_declared).map_or(Ok(()), Err),
                };
                result.map_err(|mismatch| mismatch.prepend(&format!(".{name}")))
            }),
            _ => Ok(()),
        }
    }

    fn check<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Result<(), Mismatch> {
        self.kind.fit(value, arena).ok_or_else(|| Mismatch::from_type(self.kind, value, arena))?;
        self.check_members(value, arena)
    }
}
