//! Flattens fault records into rows.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use crate::json::{self, Assemble, Member};
use crate::read::Scanned;
use crate::{ColumnType, Columns, ColumnsError, Field, Kind, Original, ParseError, Payload, PayloadColumns};

const RAW: &str = "raw";
// These mark a `raw` that is not the original's text. Text that begins with one is encoded too, so none is ambiguous.
const ENCODED: &str = "base64:";
const REFERENCE: &str = "reference:";

/// Why a fault gives no row.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CollectError {
    #[error(transparent)]
    NotAFault(#[from] ParseError),
    #[error("the row does not fit the collector's schema: {field:?} must be {expected}, but is {found}")]
    Schema { field: String, expected: ColumnType, found: &'static str },
}

impl CollectError {
    /// The kind of the fault that this error makes in its turn.
    pub fn kind(&self) -> Kind {
        match self {
            Self::NotAFault(_) => Kind::Decode,
            Self::Schema { .. } => Kind::Schema,
        }
    }
}

/// Makes one flat JSON object of each fault: the original's fields, then columns from the envelope.
#[derive(Clone, Debug)]
pub struct Collector {
    columns: Vec<(String, Field)>,
    payload: PayloadColumns,
    schema: Option<Schema>,
}

#[derive(Clone, Debug)]
struct Schema {
    fields: Vec<(String, ColumnType)>,
    positions: HashMap<String, usize>,
}

impl Collector {
    pub fn new(settings: &Columns) -> Result<Self, ColumnsError> {
        let usual = [(&settings.message, Field::What), (&settings.code, Field::Code), (&settings.stage, Field::Stage)];
        let usual = usual.into_iter().filter_map(|(name, field)| Some((name.clone()?, field)));
        let columns: Vec<_> = usual.chain(settings.columns.iter().cloned()).collect();
        let names = positions(&columns)?;
        if settings.payload != PayloadColumns::None && names.contains_key(RAW) {
            return Err(ColumnsError::Raw);
        }
        let can_fill = |name: &str| match settings.payload {
            PayloadColumns::Fields => true,
            PayloadColumns::Text => name == RAW || names.contains_key(name),
            PayloadColumns::None => names.contains_key(name),
        };
        let schema = match &settings.schema {
            None => None,
            Some(fields) if fields.is_empty() => return Err(ColumnsError::EmptySchema),
            Some(fields) => match fields.iter().find(|(name, kind)| kind.check(None).is_err() && !can_fill(name)) {
                Some((name, _)) => return Err(ColumnsError::NeverFilled(name.clone())),
                None => Some(Schema { positions: positions(fields)?, fields: fields.clone() }),
            },
        };
        Ok(Self { columns, payload: settings.payload, schema })
    }

    /// The row for the value of a fault record.
    pub fn row<'a>(&self, fault: &[u8], arena: &'a Bump) -> Result<&'a [u8], CollectError> {
        let decoded;
        let mut members = ArenaVec::with_capacity_in(32, arena);
        let scanned = Scanned::new(fault, |member| members.push(member))?;
        // The fields beside a base64 payload are those that it decodes to.
        let payload = scanned.envelope.payload;
        let has_fields = payload == Payload::Inline || (payload == Payload::Base64 && !members.is_empty());
        let inline = self.payload == PayloadColumns::Fields && has_fields;
        let mut row = Vec::with_capacity(fault.len());
        row.put("{");

        if !inline {
            members.clear();
        }
        if !inline && self.payload != PayloadColumns::None {
            decoded = scanned.original()?;
            let text = match &decoded {
                Original::Bytes(bytes) if self.payload == PayloadColumns::Fields => {
                    str::from_utf8(catchment_text::strip_bom(bytes)).ok()
                }
                _ => None,
            };
            if !text.is_some_and(|text| json::members(text, |member| members.push(member))) {
                members.clear();
                put_raw(&mut row, &decoded, &scanned);
            }
        }
        for member in &members {
            put_member(&mut row, member.key, member.value);
        }

        let renamed = self.renamed(&members);
        for (index, (name, field)) in self.columns.iter().enumerate() {
            row.put_string(renamed.get(index).unwrap_or(name));
            row.put(":");
            field.put(&scanned.envelope, &mut row);
            row.put(",");
        }
        close(&mut row);
        if let Some(schema) = &self.schema {
            row = schema.fit(&row, arena)?;
        }
        Ok(arena.alloc_slice_copy(&row))
    }

    /// The columns' names beside these members, or nothing where no name is taken.
    fn renamed(&self, members: &[Member<'_>]) -> Vec<String> {
        let keys = || members.iter().map(|member| json::unquote(member.key));
        if !keys().any(|key| self.columns.iter().any(|(name, _)| *name == key)) {
            return Vec::new();
        }
        let original: HashSet<Cow<'_, str>> = keys().collect();
        let mut names: Vec<String> = self.columns.iter().map(|(name, _)| name.clone()).collect();
        for index in 0..names.len() {
            if original.contains(names[index].as_str()) {
                let mut name = names[index].clone();
                while original.contains(name.as_str()) || names.contains(&name) {
                    name.insert(0, '_');
                }
                names[index] = name;
            }
        }
        names
    }
}

impl Schema {
    /// The row with the schema's fields alone, in its order.
    fn fit(&self, row: &[u8], arena: &Bump) -> Result<Vec<u8>, CollectError> {
        let values = arena.alloc_slice_fill_copy(self.fields.len(), None);
        json::members(str::from_utf8(row).expect("a row is made of text"), |member| {
            if let Some(&position) = self.positions.get(&*json::unquote(member.key)) {
                values[position] = Some(member.value);
            }
        });
        let mut fitted = Vec::with_capacity(row.len());
        fitted.put("{");
        for ((name, expected), value) in self.fields.iter().zip(values) {
            let misfit = |found| CollectError::Schema { field: name.clone(), expected: *expected, found };
            expected.check(*value).map_err(misfit)?;
            fitted.put_string(name);
            put_member(&mut fitted, "", value.unwrap_or("null"));
        }
        close(&mut fitted);
        Ok(fitted)
    }
}

fn positions<T>(named: &[(String, T)]) -> Result<HashMap<String, usize>, ColumnsError> {
    let mut positions = HashMap::new();
    for (position, (name, _)) in named.iter().enumerate() {
        if positions.insert(name.clone(), position).is_some() {
            return Err(ColumnsError::Repeated(name.clone()));
        }
    }
    Ok(positions)
}

fn put_member(row: &mut Vec<u8>, key: &str, value: &str) {
    row.put(key);
    row.put(":");
    row.put(value);
    row.put(",");
}

fn put_raw(row: &mut Vec<u8>, original: &Original, fault: &Scanned<'_>) {
    row.put_string(RAW);
    row.put(":");
    match original {
        Original::Null => row.put("null"),
        Original::Reference(_) => {
            let source = &fault.envelope.source;
            row.put_string(&format!("{REFERENCE}{}/{}/{}", source.topic, source.partition, source.offset));
        }
        Original::Bytes(bytes) => match str::from_utf8(bytes) {
            Ok(text) if !text.starts_with(ENCODED) && !text.starts_with(REFERENCE) => row.put_string(text),
            _ => {
                row.put("\"");
                row.put(ENCODED);
                row.put_base64(bytes);
                row.put("\"");
            }
        },
    }
    row.put(",");
}

fn close(row: &mut Vec<u8>) {
    row.pop_if(|last| *last == b',');
    row.put("}");
}
