//! A record that a test sends or has read.

use base64::prelude::{BASE64_STANDARD, Engine};
use catchment_envelope::{Fault, Original};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// Zero is sent as the present time.
    pub timestamp: i64,
}

impl Record {
    pub fn of(value: impl AsRef<[u8]>) -> Self {
        Self { value: Some(value.as_ref().to_vec()), ..Self::default() }
    }

    pub fn with_key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().to_vec()), ..self }
    }

    pub fn with_header(mut self, name: &str, value: Option<&[u8]>) -> Self {
        self.headers.push((name.into(), value.map(<[u8]>::to_vec)));
        self
    }

    /// Parses a line of `catchment read --json`.
    pub fn from_listing(line: &str) -> Self {
        let bytes = |object: &Value, name: &str| match object[format!("{name}_base64")].as_str() {
            Some(encoded) => Some(BASE64_STANDARD.decode(encoded).unwrap()),
            None => object[name].as_str().map(Vec::from),
        };
        let listed: Value = serde_json::from_str(line).unwrap();
        let header = |header: &Value| (header["name"].as_str().unwrap().into(), bytes(header, "value"));
        Self {
            partition: listed["partition"].as_i64().unwrap() as i32,
            key: bytes(&listed, "key"),
            value: bytes(&listed, "value"),
            headers: listed["headers"].as_array().unwrap().iter().map(header).collect(),
            timestamp: listed["timestamp"].as_i64().unwrap(),
        }
    }

    pub fn text(&self) -> &str {
        str::from_utf8(self.value.as_deref().expect("a tombstone")).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    pub fn fault(&self) -> Fault<'_> {
        Fault::parse(self.text().as_bytes()).unwrap()
    }

    /// The bytes that a fault record holds.
    pub fn original(&self) -> Vec<u8> {
        match self.fault().original {
            Original::Bytes(bytes) => bytes,
            other => panic!("the fault holds no bytes, but {other:?}"),
        }
    }
}

/// One field of each record, sorted.
pub fn numbers(records: &[Record], field: &str) -> Vec<u64> {
    let mut numbers: Vec<_> = records.iter().map(|record| record.json()[field].as_u64().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

pub fn texts(records: &[Record]) -> Vec<&str> {
    records.iter().map(Record::text).collect()
}
