//! The schema registry's framings: a schema id before the bytes of a value or key, or in a header.
//!
//! In either position the id is the byte 0 and a 32-bit number, or the byte 1 and a GUID. Protobuf's message indexes
//! follow it.

use std::fmt;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use catchment_record::{Header, Record};
use catchment_registry::SchemaId;

const NUMBER_MAGIC: u8 = 0;
const GUID_MAGIC: u8 = 1;

/// The half of a record that a format applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

impl Part {
    #[inline]
    pub fn get_bytes<'a>(self, record: &Record<'a>) -> Option<&'a [u8]> {
        if self == Self::Key { record.key } else { record.value }
    }

    /// The prefix of this part's keys in a stream's definition.
    pub fn get_key_prefix(self) -> &'static str {
        if self == Self::Key { "key_" } else { "" }
    }

    /// The name of this part's schema id header.
    pub fn get_header_name(self) -> &'static str {
        if self == Self::Key { "__key_schema_id" } else { "__value_schema_id" }
    }

    /// Sets this part of `record`, and replaces its schema id headers with `id_header`.
    #[inline]
    pub fn write<'a>(
        self,
        record: &mut Record<'a>,
        bytes: Option<&'a [u8]>,
        id_header: Option<&'a [u8]>,
        bump: &'a Bump,
    ) {
        *(if self == Self::Key { &mut record.key } else { &mut record.value }) = bytes;
        let name = self.get_header_name().as_bytes();
        if id_header.is_some() || record.headers.iter().any(|header| header.name == name) {
            let others = record.headers.iter().copied().filter(|header| header.name != name);
            let added = id_header.map(|value| Header { name, value: Some(value) });
            record.headers = ArenaVec::from_iter_in(others.chain(added), bump).into_bump_slice();
        }
    }

    /// The last schema id header of this part.
    #[inline]
    pub fn find_id_header<'a>(self, record: &Record<'a>) -> Option<&'a [u8]> {
        record.headers.iter().rfind(|header| header.name == self.get_header_name().as_bytes())?.value
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Key { "key" } else { "value" })
    }
}

/// Splits the schema id off `bytes`.
#[inline]
pub(crate) fn read_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (&NUMBER_MAGIC, rest) => {
            rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest))
        }
        (&GUID_MAGIC, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(*id), rest)),
        _ => None,
    }
}

pub(crate) fn write_id(id: SchemaId, out: &mut Vec<u8>) {
    match id {
        SchemaId::Number(number) => out.extend([NUMBER_MAGIC].into_iter().chain(number.to_be_bytes())),
        SchemaId::Guid(guid) => out.extend([GUID_MAGIC].into_iter().chain(guid)),
    }
}

/// The value of a schema id header that names `id` and, if that is a Protobuf schema, its first message.
pub fn create_id_header(id: u32) -> Vec<u8> {
    let mut header = Vec::new();
    write_id(SchemaId::Number(id), &mut header);
    header.push(0);
    header
}

/// The id that `part` of `record` names. A header takes precedence over a prefix, as in Confluent's clients.
#[inline]
pub(crate) fn find_id(part: Part, record: &Record<'_>) -> Option<SchemaId> {
    let bytes = part.get_bytes(record)?;
    Some(read_id(part.find_id_header(record).unwrap_or(bytes))?.0)
}

/// Whether the value of `record` appears to be in either framing.
pub fn is_framed(record: &Record<'_>) -> bool {
    find_id(Part::Value, record).is_some()
}
