//! The parts of the wire format that need no schema.

use std::ops::Range;

use catchment_schema::DecodeError;

/// How deeply messages may nest in a record. Google's parsers accept 100 levels.
pub const MAX_DEPTH: usize = 300;

pub(crate) const VARINT: u8 = 0;
pub(crate) const FIXED_64: u8 = 1;
pub(crate) const LENGTH_DELIMITED: u8 = 2;
pub(crate) const START_GROUP: u8 = 3;
pub(crate) const END_GROUP: u8 = 4;
pub(crate) const FIXED_32: u8 = 5;

pub(crate) type DecodeResult<T> = Result<T, Box<DecodeError>>;

pub(crate) fn describe_wire_type(wire_type: u8) -> &'static str {
    match wire_type {
        VARINT => "a varint",
        FIXED_64 => "a fixed 64-bit value",
        LENGTH_DELIMITED => "a length-delimited value",
        START_GROUP => "a group",
        END_GROUP => "the end of a group",
        FIXED_32 => "a fixed 32-bit value",
        _ => "an invalid wire type",
    }
}

#[inline(always)]
pub(crate) fn check_depth(depth: usize, offset: usize) -> DecodeResult<()> {
    if depth > MAX_DEPTH { Err(DecodeError::new(offset, describe_depth_limit())) } else { Ok(()) }
}

#[cold]
pub(crate) fn describe_depth_limit() -> String {
    format!("messages nest more than {MAX_DEPTH} levels deep")
}

/// Reads `bytes` from `offset`. Offsets count from the start of the record, also within a nested message.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    pub offset: usize,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8], range: Range<usize>) -> Self {
        Self { bytes: &bytes[..range.end], offset: range.start }
    }

    #[inline(always)]
    pub fn is_at_end(&self) -> bool {
        self.offset >= self.bytes.len()
    }

    #[inline(always)]
    pub fn read_varint(&mut self) -> DecodeResult<u64> {
        if let Some(&byte @ ..0x80) = self.bytes.get(self.offset) {
            self.offset += 1;
            return Ok(byte.into());
        }
        if let Some(&[low, high @ ..0x80]) = self.bytes.get(self.offset..self.offset + 2) {
            self.offset += 2;
            return Ok(u64::from(low & 0x7f) | u64::from(high) << 7);
        }
        let (start, mut value) = (self.offset, 0);
        for (index, &byte) in self.bytes[start..].iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 && (index < 9 || byte < 2) {
                self.offset += index + 1;
                return Ok(value);
            }
        }
        let is_truncated = self.bytes.len() - start < 10;
        Err(DecodeError::new(start, if is_truncated { "a varint is truncated" } else { "a varint exceeds 64 bits" }))
    }

    /// The field number and the wire type.
    #[inline(always)]
    pub fn read_tag(&mut self) -> DecodeResult<(u32, u8)> {
        let start = self.offset;
        match u32::try_from(self.read_varint()?) {
            Ok(tag @ 8..) => Ok((tag >> 3, tag as u8 & 7)),
            _ => Err(DecodeError::new(start, "a field number is not between 1 and 536870911")),
        }
    }

    #[inline(always)]
    pub fn read_fixed(&mut self, length: u64) -> DecodeResult<Range<usize>> {
        #[cold]
        fn create_error(offset: usize, length: u64, remaining: usize) -> Box<DecodeError> {
            DecodeError::new(offset, format!("a value of {length} bytes is truncated to {remaining}"))
        }
        let (start, remaining) = (self.offset, self.bytes.len() - self.offset);
        if length > remaining as u64 {
            return Err(create_error(start, length, remaining));
        }
        self.offset += length as usize;
        Ok(start..self.offset)
    }

    #[inline(always)]
    pub fn read_length_delimited(&mut self) -> DecodeResult<Range<usize>> {
        let length = self.read_varint()?;
        self.read_fixed(length)
    }

    /// The payload that follows the tag of field `number`, without its length or its end tag.
    #[inline(always)]
    pub fn read_payload(&mut self, number: u32, wire_type: u8, depth: usize) -> DecodeResult<Range<usize>> {
        let start = self.offset;
        match wire_type {
            VARINT => self.read_varint().map(|_| start..self.offset),
            FIXED_64 => self.read_fixed(8),
            LENGTH_DELIMITED => self.read_length_delimited(),
            FIXED_32 => self.read_fixed(4),
            _ => {
                let payload_end;
                (payload_end, self.offset) = self.find_group_end(number, wire_type, depth + 1)?;
                Ok(start..payload_end)
            }
        }
    }

    /// The offsets before and after the end tag.
    #[cold]
    fn find_group_end(mut self, number: u32, wire_type: u8, depth: usize) -> DecodeResult<(usize, usize)> {
        let start = self.offset;
        if wire_type != START_GROUP {
            let reason = format!("unexpected wire type {wire_type} for field number {number}");
            return Err(DecodeError::new(start.saturating_sub(1), reason));
        }
        check_depth(depth, start)?;
        while !self.is_at_end() {
            let payload_end = self.offset;
            match self.read_tag()? {
                tag if tag == (number, END_GROUP) => return Ok((payload_end, self.offset)),
                (number, wire_type) => self.read_payload(number, wire_type, depth)?,
            };
        }
        Err(DecodeError::new(start, format!("the group with field number {number} has no end tag")))
    }
}

#[inline(always)]
pub(crate) fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub(crate) fn write_tag(number: u32, wire_type: u8, out: &mut Vec<u8>) {
    write_varint(u64::from(number) << 3 | u64::from(wire_type), out);
}

#[inline(always)]
pub(crate) fn encode_zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
pub(crate) fn decode_zigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}
