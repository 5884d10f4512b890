//! The types of attributes, and casts between them.

use std::fmt;

use catchment_config::Diagnostic;
use catchment_value::limits::MAX_DECIMAL_DIGITS;
use catchment_value::{Arena, Decimal, Number, Rounding, Value};

use crate::functions::{Failed, text, time};

/// A float above this may be a whole number only because it was rounded.
const EXACT_IN_FLOAT: f64 = (1_u64 << 53) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    String,
    Int,
    Long,
    Double,
    /// With no width, it holds any decimal and keeps its scale.
    Decimal(Option<DecimalWidth>),
    Bool,
    Timestamp,
    Date,
    Object,
    Array,
    Any,
}

/// The arguments of `decimal(precision, scale)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DecimalWidth {
    pub precision: u16,
    pub scale: u16,
}

impl DecimalWidth {
    /// Parses `10, 2` or `10`.
    fn parse(arguments: &str) -> Result<Self, Diagnostic> {
        let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
        match (precision.trim().parse(), scale.trim().parse()) {
            (Ok(precision @ 1..), Ok(scale)) if usize::from(precision) <= MAX_DECIMAL_DIGITS && scale <= precision => {
                Ok(Self { precision, scale })
            }
            _ => Err(Diagnostic::new(format!(
                "a decimal's precision must be from 1 to {MAX_DECIMAL_DIGITS}, and its scale from 0 to its precision"
            ))
            .help("decimal(10, 2) has ten digits, of which two are after the point")),
        }
    }

    /// Rounds half away from zero, and fails if too many digits are before the point.
    fn round<'a>(self, decimal: Decimal<'a>, arena: &'a Arena) -> Option<Decimal<'a>> {
        let rounded = decimal.round(self.scale.into(), Rounding::HalfUp, arena).ok()?;
        (rounded.count_integer_digits() <= u32::from(self.precision - self.scale)).then_some(rounded)
    }

    fn is_rounding_needed(self, decimal: Decimal<'_>) -> bool {
        decimal.normalize().scale() > self.scale.into()
    }
}

/// The first name of each type is the one that messages use.
const NAMES: &[(&str, Type)] = &[
    ("string", Type::String),
    ("varchar", Type::String),
    ("text", Type::String),
    ("char", Type::String),
    ("int", Type::Int),
    ("smallint", Type::Int),
    ("tinyint", Type::Int),
    ("integer", Type::Int),
    ("long", Type::Long),
    ("bigint", Type::Long),
    ("double", Type::Double),
    ("float", Type::Double),
    ("real", Type::Double),
    ("number", Type::Double),
    ("decimal", Type::Decimal(None)),
    ("numeric", Type::Decimal(None)),
    ("dec", Type::Decimal(None)),
    ("bool", Type::Bool),
    ("boolean", Type::Bool),
    ("timestamp", Type::Timestamp),
    ("timestamp_ltz", Type::Timestamp),
    ("date", Type::Date),
    ("object", Type::Object),
    ("array", Type::Array),
    ("any", Type::Any),
];

impl Type {
    pub fn named(name: &str) -> Result<Self, Diagnostic> {
        let lower = name.to_lowercase();
        let base = lower.split(['(', '<']).next().unwrap_or_default().trim_end_matches(" precision");
        match NAMES.iter().find(|(known, _)| *known == base) {
            Some((_, Self::Decimal(_))) if let Some((_, arguments)) = lower.split_once('(') => {
                DecimalWidth::parse(arguments.trim_end_matches(')')).map(|width| Self::Decimal(Some(width)))
            }
            // Neither limits a value, as in Flink.
            Some((_, kind @ (Self::String | Self::Timestamp))) if !lower.contains(['<', '[']) => Ok(*kind),
            Some(_) if lower.contains(['(', '<']) => {
                Err(Diagnostic::new("this type takes no length or element type here")
                    .help(format!("write {base} alone")))
            }
            Some((_, kind)) => Ok(*kind),
            None if base == "time" => Err(Diagnostic::new("there is no type for a time of day")
                .help("use a timestamp, and DATE_FORMAT(time, 'HH:mm:ss')")),
            None => {
                Err(Diagnostic::new(format!("unknown type {base:?}")).suggest(base, NAMES.iter().map(|(name, _)| name)))
            }
        }
    }

    /// The value as this type, if it is one. Null is of every type.
    #[inline(always)]
    pub fn fit<'a>(self, value: Value<'a>, arena: &'a Arena) -> Option<Value<'a>> {
        if self.takes_unchanged(&value) { Some(value) } else { self.fit_other(value, arena) }
    }

    /// Whether [`Self::fit`] gives `value` itself. It is false for some values of which that holds too.
    #[inline(always)]
    pub fn takes_unchanged(self, value: &Value<'_>) -> bool {
        match *value {
            Value::Null => true,
            Value::String(_) => matches!(self, Self::String | Self::Any),
            Value::Int(integer) => {
                matches!(self, Self::Long | Self::Double | Self::Any)
                    || (self == Self::Int && i32::try_from(integer).is_ok())
            }
            Value::Time(_) => matches!(self, Self::Timestamp | Self::Any),
            _ => self == Self::Any,
        }
    }

    #[inline(never)]
    fn fit_other<'a>(self, value: Value<'a>, arena: &'a Arena) -> Option<Value<'a>> {
        match (self, value) {
            (Self::Bool, Value::Bool(_)) | (Self::Object, Value::Object(_)) => Some(value),
            (Self::Array, Value::Array(_)) => Some(value),
            (Self::Double, Value::Decimal(_)) => value.as_f64().map(Value::Float),
            (Self::Double, _) if value.as_big_integer().is_some() => {
                value.as_number_or_whole_float().map(Value::from).or_else(|| value.as_f64().map(|_| value))
            }
            (Self::Double, _) => value.as_f64().map(|_| value),
            (Self::Decimal(None), _) => value.to_decimal(arena).map(Value::Decimal),
            (Self::Decimal(Some(width)), _) => {
                let decimal = value.to_decimal(arena).filter(|decimal| !width.is_rounding_needed(*decimal))?;
                width.round(decimal, arena).map(Value::Decimal)
            }
            (Self::Int | Self::Long, Value::Decimal(_)) => self.integer(Number::Int(value.as_i64()?)),
            (Self::Int | Self::Long, _) => self.integer(value.as_number().filter(|number| number.whole().is_some())?),
            (Self::String, Value::Time(_) | Value::Date(_)) => value.as_text(arena).map(Value::String),
            (Self::Timestamp, _) => time::instant(value, arena).ok(),
            (Self::Date, Value::Date(_)) => Some(value),
            (Self::Date, Value::String(text)) if text.len() == "2013-01-01".len() => time::date(value, arena).ok(),
            _ => None,
        }
    }

    /// Cuts off the fraction.
    fn integer<'a>(self, number: Number) -> Option<Value<'a>> {
        let is_exact = !matches!(number, Number::Float(float) if float.abs() >= EXACT_IN_FLOAT);
        let integer = i64::try_from(number.truncated().filter(|_| is_exact)?).ok()?;
        (self == Self::Long || i32::try_from(integer).is_ok()).then_some(Value::Int(integer))
    }

    /// What a value that does not fit is, for a sentence that goes "must be int, but is …".
    pub fn misfit<'a>(self, value: Value<'a>, arena: &'a Arena) -> &'static str {
        match (self, value, value.as_number()) {
            (Self::Decimal(Some(width)), ..)
                if value.to_decimal(arena).is_some_and(|it| width.is_rounding_needed(it)) =>
            {
                "a number with more digits after the point; ROUND or CAST rounds it"
            }
            (Self::Int | Self::Long, Value::Decimal(decimal), _) if decimal.normalize().scale() > 0 => {
                "a number with a fraction"
            }
            (Self::Decimal(_), ..) | (Self::Int | Self::Long | Self::Double, Value::Decimal(_), _)
                if value.is_number() =>
            {
                "a number out of its range"
            }
            (Self::Int | Self::Long, _, Some(Number::Float(float))) if float.fract() != 0.0 => {
                "a number with a fraction"
            }
            (Self::Int | Self::Long, _, Some(_)) | (Self::Int | Self::Long | Self::Double, Value::NumberText(_), _) => {
                "a number out of its range"
            }
            (Self::Timestamp | Self::Date, Value::String(_), _) => "a string of another form",
            _ => value.described(),
        }
    }

    pub fn cast<'a>(self, value: Value<'a>, arena: &'a Arena) -> Result<Value<'a>, Failed<'a>> {
        let number = || match value {
            Value::Bool(value) => Some(Number::Int(value.into())),
            _ => value.as_number().or_else(|| Number::parse(value.as_str()?.trim())),
        };
        let round = || {
            let big_integer =
                || value.as_f64().or_else(|| Value::parse_big_integer(arena, value.as_str()?.trim())?.as_f64());
            number().map(Number::to_f64).or_else(big_integer)
        };
        let cast = match (self, value) {
            (_, Value::Null) => Some(value),
            (Self::String, _) => Some(Value::String(text::render(value, arena)?)),
            (Self::Decimal(width), _) => {
                let decimal = match value {
                    Value::String(_) => value.as_str().and_then(|text| Decimal::parse(arena, text.trim()).ok()),
                    Value::Bool(value) => Value::Int(value.into()).to_decimal(arena),
                    _ => value.to_decimal(arena),
                };
                decimal
                    .and_then(|decimal| width.map_or(Some(decimal), |width| width.round(decimal, arena)))
                    .map(Value::Decimal)
            }
            (Self::Int | Self::Long, Value::Decimal(_)) => {
                value.as_truncated().and_then(Number::from_i128).and_then(|number| self.integer(number))
            }
            (Self::Int | Self::Long, _) => number().and_then(|number| self.integer(number)),
            (Self::Double, _) => round().map(Value::Float),
            (Self::Bool, Value::String(text)) => match text.trim_ascii().to_ascii_lowercase().as_slice() {
                b"true" | b"t" | b"yes" | b"1" => Some(true.into()),
                b"false" | b"f" | b"no" | b"0" => Some(false.into()),
                _ => None,
            },
            (Self::Bool, Value::Decimal(decimal)) => Some((!decimal.is_zero()).into()),
            (Self::Bool, _) => round().map(|float| (float != 0.0).into()),
            (Self::Date, _) => time::date(value, arena).ok(),
            (Self::Object | Self::Array, Value::String(json)) => {
                Value::parse_json(arena, json).ok().and_then(|parsed| self.fit(parsed, arena))
            }
            _ => self.fit(value, arena),
        };
        cast.ok_or_else(|| {
            let found = if value.is_number() {
                "this number"
            } else if value.as_str().is_some() {
                "this string"
            } else {
                value.described()
            };
            arena.join(&["cannot cast ", found, " to ", &self.to_string()])
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(Some(DecimalWidth { precision, scale })) => write!(f, "decimal({precision}, {scale})"),
            _ => f.write_str(NAMES.iter().find(|(_, kind)| kind == self).map_or("", |(name, _)| name)),
        }
    }
}
