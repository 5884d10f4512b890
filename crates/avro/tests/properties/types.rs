//! Random schemas, and later versions of them.

use fastrand::Rng;

/// The primitives and logical types, with their base type, of which a union may have only one.
pub const SCALARS: &[(&str, &str)] = &[
    ("null", "null"),
    ("boolean", "boolean"),
    ("int", "int"),
    ("long", "long"),
    ("float", "float"),
    ("double", "double"),
    ("bytes", "bytes"),
    ("string", "string"),
    ("date", "int"),
    ("time-millis", "int"),
    ("time-micros", "long"),
    ("timestamp-millis", "long"),
    ("timestamp-micros", "long"),
    ("timestamp-nanos", "long"),
    ("local-timestamp-millis", "long"),
    ("local-timestamp-micros", "long"),
    ("local-timestamp-nanos", "long"),
    ("decimal", "bytes"),
    ("uuid", "string"),
];

/// The precision and scale of every decimal.
const DECIMAL_ATTRIBUTES: &str = r#","precision":38,"scale":3"#;

#[derive(Clone, Debug)]
pub enum Type {
    Scalar(&'static str, &'static str),
    Fixed {
        id: u32,
        size: usize,
        logical: Option<&'static str>,
    },
    Enum {
        id: u32,
        symbols: Vec<String>,
    },
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    Record {
        id: u32,
        fields: Vec<Field>,
    },
    /// A union of null and the enclosing record with this id.
    Recursive(u32),
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub field_type: Type,
    pub default: Option<&'static str>,
}

impl Type {
    /// `parent` is the id of the enclosing record.
    pub fn generate(rng: &mut Rng, depth: usize, parent: Option<u32>) -> Self {
        let id = rng.u32(..);
        match rng.usize(..if depth == 0 { 8 } else { 15 }) {
            0..6 => rng.choice(SCALARS).map(|(name, base)| Self::Scalar(name, base)).unwrap(),
            6 => {
                let choices = [(3, None), (16, Some("decimal")), (16, Some("uuid")), (12, Some("duration"))];
                rng.choice(choices).map(|(size, logical)| Self::Fixed { id, size, logical }).unwrap()
            }
            7 => Self::Enum { id, symbols: (0..rng.usize(1..20)).map(|index| format!("S{id}_{index}")).collect() },
            8 => Self::Array(Self::generate(rng, depth - 1, parent).into()),
            9 => Self::Map(Self::generate(rng, depth - 1, parent).into()),
            10 if let Some(parent) = parent => Self::Recursive(parent),
            10..13 => Self::build_union((0..rng.usize(1..5)).map(|_| Self::generate(rng, depth - 1, parent))),
            _ => Self::generate_record(rng, depth - 1),
        }
    }

    pub fn generate_record(rng: &mut Rng, depth: usize) -> Self {
        let (id, field_count) = (rng.u32(..), rng.usize(1..6));
        let build_field = |index| Field {
            name: format!("f{id}_{index}"),
            field_type: Self::generate(rng, depth, Some(id)),
            default: None,
        };
        Self::Record { id, fields: (0..field_count).map(build_field).collect() }
    }

    /// A union of those `candidates` that it may have, or null if there are none.
    fn build_union(candidates: impl Iterator<Item = Self>) -> Self {
        let mut branches: Vec<Self> = Vec::new();
        for candidate in candidates.filter(|candidate| !matches!(candidate, Self::Union(_) | Self::Recursive(_))) {
            if branches.iter().all(|branch| branch.get_branch_name() != candidate.get_branch_name()) {
                branches.push(candidate);
            }
        }
        if branches.is_empty() { Self::Scalar("null", "null") } else { Self::Union(branches) }
    }

    fn get_branch_name(&self) -> String {
        match self {
            Self::Scalar(_, base) => (*base).to_owned(),
            Self::Fixed { id, .. } | Self::Enum { id, .. } | Self::Record { id, .. } => format!("T{id}"),
            Self::Array(_) => "array".to_owned(),
            _ => "map".to_owned(),
        }
    }

    /// A version that can read this one. It reorders fields, branches and symbols, and if `is_lossy` it also promotes
    /// types, and removes and adds fields.
    pub fn evolve(&self, rng: &mut Rng, is_lossy: bool) -> Self {
        let mut evolved = self.clone();
        let may_promote = is_lossy && rng.bool();
        match &mut evolved {
            Self::Scalar(name, base) if may_promote => {
                let targets: &[&str] = match *name {
                    "int" => &["long", "float", "double"],
                    "long" => &["float", "double"],
                    "float" => &["double"],
                    "string" => &["bytes"],
                    _ => &[],
                };
                if let Some(target) = rng.choice(targets) {
                    (*name, *base) = (target, target);
                }
            }
            Self::Enum { symbols, .. } => rng.shuffle(symbols),
            Self::Array(item) | Self::Map(item) => **item = item.evolve(rng, is_lossy),
            Self::Union(branches) => {
                for branch in branches.iter_mut().filter(|branch| !matches!(branch, Self::Scalar(..))) {
                    *branch = branch.evolve(rng, is_lossy);
                }
                rng.shuffle(branches);
            }
            Self::Record { id, fields } => {
                fields.iter_mut().for_each(|field| field.field_type = field.field_type.evolve(rng, is_lossy));
                if is_lossy && rng.bool() {
                    fields.truncate(rng.usize(1..=fields.len()));
                    let (name, default) = rng.choice([("long", "7"), ("string", r#""é""#), ("null", "null")]).unwrap();
                    fields.push(Field {
                        name: format!("added{id}"),
                        field_type: Self::Scalar(name, name),
                        default: Some(default),
                    });
                }
                if rng.bool() {
                    rng.shuffle(fields);
                }
            }
            _ => {}
        }
        evolved
    }

    pub fn to_json(&self) -> String {
        let format_logical = |name: &str| {
            format!(r#","logicalType":"{name}"{}"#, if name == "decimal" { DECIMAL_ATTRIBUTES } else { "" })
        };
        match self {
            Self::Scalar(name, base) if name == base => format!(r#""{name}""#),
            Self::Scalar(name, base) => format!(r#"{{"type":"{base}"{}}}"#, format_logical(name)),
            Self::Fixed { id, size, logical } => {
                format!(
                    r#"{{"type":"fixed","name":"T{id}","size":{size}{}}}"#,
                    logical.map(format_logical).unwrap_or_default()
                )
            }
            Self::Enum { id, symbols } => format!(r#"{{"type":"enum","name":"T{id}","symbols":{symbols:?}}}"#),
            Self::Array(item) => format!(r#"{{"type":"array","items":{}}}"#, item.to_json()),
            Self::Map(item) => format!(r#"{{"type":"map","values":{}}}"#, item.to_json()),
            Self::Union(branches) => format!("[{}]", branches.iter().map(Self::to_json).collect::<Vec<_>>().join(",")),
            Self::Recursive(id) => format!(r#"["null","T{id}"]"#),
            Self::Record { id, fields } => {
                let format_field = |field: &Field| {
                    let default = field.default.map(|json| format!(r#","default":{json}"#)).unwrap_or_default();
                    format!(r#"{{"name":"{}","type":{}{default}}}"#, field.name, field.field_type.to_json())
                };
                let fields: Vec<_> = fields.iter().map(format_field).collect();
                format!(r#"{{"type":"record","name":"T{id}","fields":[{}]}}"#, fields.join(","))
            }
        }
    }
}
