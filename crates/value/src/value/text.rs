//! Values as text, the way Go writes them.

use super::Value;
use crate::float_text::write_float_as_text;
use crate::{Arena, JsonStyle, RuntimeError, Time};

impl<'a> Value<'a> {
    /// The bytes of a string or byte array, a timestamp in RFC 3339, or a date as `YYYY-MM-DD`.
    #[inline]
    pub fn as_text(self, arena: &'a Arena) -> Option<&'a [u8]> {
        match self {
            Self::String(bytes) | Self::Bytes(bytes) => Some(bytes),
            Self::Time(_) | Self::Date(_) => self.to_text(arena).ok(),
            _ => None,
        }
    }

    /// The text form of any value: a string as it is, and an array or object as canonical JSON.
    pub fn to_text(self, arena: &'a Arena) -> Result<&'a [u8], RuntimeError<'a>> {
        match self {
            Self::String(bytes) | Self::Bytes(bytes) => Ok(bytes),
            Self::NumberText(text) => Ok(text.as_bytes()),
            Self::Decimal(decimal) => Ok(decimal.as_str().as_bytes()),
            _ => arena.build_bytes(|out| self.write_text(out)),
        }
    }

    /// Appends what [`Value::to_text`] gives.
    pub fn write_text(self, out: &mut Vec<u8>) -> Result<(), RuntimeError<'static>> {
        match self {
            Self::String(bytes) | Self::Bytes(bytes) => out.extend_from_slice(bytes),
            Self::Float(float) => write_float_as_text(float, out),
            Self::Time(time) => time.write_rfc3339(out),
            Self::Date(days) => Time::from_date(days).write_date(out),
            _ => return self.write_json_styled(out, JsonStyle::CANONICAL),
        }
        Ok(())
    }
}
