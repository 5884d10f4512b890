//! Recognizes what Debezium writes in place of a value that the database's log lacks, such as an unchanged TOAST value.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use catchment_config::{Diagnostic, Text};
use catchment_schema::{LogicalType, TimeUnit};
use catchment_value::{Arena, Array, Object, Value};
use md5::{Digest, Md5};

const DEFAULT_PLACEHOLDER: &str = "__debezium_unavailable_value";

pub(super) struct Placeholder {
    bytes: Vec<u8>,
    /// As text, in each of the connector's encodings of bytes, and as the JSON of an `hstore`.
    texts: [String; 5],
    /// The only element of an array of UUIDs: the version 3 UUID of `bytes`.
    uuid: String,
}

impl Placeholder {
    /// As in the connector's setting, `hex:` introduces arbitrary bytes.
    pub fn compile(setting: Option<&Text>) -> Result<Self, Diagnostic> {
        let text = setting.map_or(DEFAULT_PLACEHOLDER, Text::as_str);
        let bytes = text.strip_prefix("hex:").map_or(text.into(), |digits| hex::decode(digits).unwrap_or_default());
        if let Some(setting) = setting.filter(|_| bytes.is_empty()) {
            return Err(setting.error("expected text that is not empty, or `hex:` and pairs of hexadecimal digits"));
        }
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let hstore = serde_json::json!({ &text: &text }).to_string();
        Ok(Self {
            texts: [text, STANDARD.encode(&bytes), URL_SAFE.encode(&bytes), hex::encode(&bytes), hstore],
            uuid: uuid::Builder::from_md5_bytes(Md5::digest(&bytes).into()).into_uuid().to_string(),
            bytes,
        })
    }

    /// `row` without the columns that hold the placeholder, whose names are appended to `removed`.
    pub fn remove_from<'a>(&self, row: Object<'a>, removed: &mut Vec<&'a str>, arena: &'a Arena) -> Object<'a> {
        let start = removed.len();
        removed.extend(row.iter().filter(|(_, value)| self.matches(*value, arena)).map(|(column, _)| column));
        removed[start..].iter().fold(row, |row, column| row.remove(arena, column))
    }

    fn matches<'a>(&self, value: Value<'a>, arena: &'a Arena) -> bool {
        match value {
            Value::Array(array) => self.matches_element(array) || self.matches_each_byte(array, arena),
            // An `hstore` as a map.
            Value::Object(map) => map.len() == 1 && map.get(&self.texts[0]).is_some_and(|it| self.matches_scalar(it)),
            _ => self.matches_scalar(value),
        }
    }

    fn matches_scalar(&self, value: Value<'_>) -> bool {
        match value {
            Value::String(text) => self.texts.iter().any(|known| known.as_bytes() == text),
            Value::Bytes(bytes) => bytes == self.bytes,
            _ => false,
        }
    }

    /// An array of text, bytes or UUIDs holds the placeholder as its only element.
    fn matches_element(&self, array: Array<'_>) -> bool {
        array.len() == 1 && array.iter().all(|it| self.matches_scalar(it) || it.as_str() == Some(&self.uuid))
    }

    /// An array of numbers, dates or times has one element for each signed byte. That of a date or time is its base.
    fn matches_each_byte<'a>(&self, array: Array<'a>, arena: &'a Arena) -> bool {
        let matches_byte = |(element, byte): (Value<'a>, &u8)| {
            let expected = Some(i64::from(byte.cast_signed()));
            let time_types = [TimeUnit::Millis, TimeUnit::Micros, TimeUnit::Nanos]
                .into_iter()
                .flat_map(|unit| [LogicalType::Timestamp(unit), LogicalType::TimeOfDay(unit)]);
            let mut bases = time_types.chain([LogicalType::Date]).filter_map(|it| it.to_base(element, arena).ok());
            element.as_i64() == expected || bases.any(|base| base.as_i64() == expected)
        };
        array.len() == self.bytes.len() && array.iter().zip(&self.bytes).all(matches_byte)
    }
}
