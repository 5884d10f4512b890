//! LEB128 integers and length-prefixed bytes. Each reader consumes from the front of `input`.

use super::StoredValueError;

/// Appends 1 to 10 bytes.
#[inline]
pub fn write_unsigned(mut integer: u64, output: &mut Vec<u8>) {
    while integer >= 0x80 {
        output.push(integer as u8 | 0x80);
        integer >>= 7;
    }
    output.push(integer as u8);
}

/// Appends the zigzag encoding, in which a small magnitude is short.
#[inline]
pub fn write_signed(integer: i64, output: &mut Vec<u8>) {
    write_unsigned((integer << 1 ^ integer >> 63) as u64, output);
}

/// Appends `bytes` after their length.
#[inline]
pub fn write_bytes(bytes: &[u8], output: &mut Vec<u8>) {
    write_unsigned(bytes.len() as u64, output);
    output.extend_from_slice(bytes);
}

/// Like [`write_bytes`], for the bytes that `write` appends.
#[inline(always)]
pub fn write_delimited<T>(output: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let prefix_index = output.len();
    output.push(0);
    let result = write(output);
    match output.len() - prefix_index - 1 {
        length @ ..0x80 => output[prefix_index] = length as u8,
        length => write_long_prefix(length, prefix_index, output),
    }
    result
}

/// Replaces the one byte at `prefix_index` with `length`, which is the number of bytes after it.
#[inline(never)]
fn write_long_prefix(length: usize, prefix_index: usize, output: &mut Vec<u8>) {
    let end = output.len();
    write_unsigned(length as u64, output);
    let mut buffer = [0; 10];
    let prefix = &mut buffer[..output.len() - end];
    prefix.copy_from_slice(&output[end..]);
    output.pop();
    output.copy_within(prefix_index + 1..end, prefix_index + prefix.len());
    output[prefix_index..][..prefix.len()].copy_from_slice(prefix);
}

/// Reads `N` bytes that have no length prefix.
#[inline]
pub fn read_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], StoredValueError> {
    let (bytes, rest) = input.split_first_chunk().ok_or(StoredValueError::DAMAGED)?;
    *input = rest;
    Ok(*bytes)
}

/// Reads what [`write_unsigned`] wrote.
#[inline(always)]
pub fn read_unsigned(input: &mut &[u8]) -> Result<u64, StoredValueError> {
    let [mut byte] = read_array(input)?;
    let (mut integer, mut shift) = (u64::from(byte & 0x7f), 0);
    while byte >= 0x80 {
        [byte] = read_array(input)?;
        shift += 7;
        if shift == 63 && byte > 1 {
            return Err(StoredValueError::DAMAGED);
        }
        integer |= u64::from(byte & 0x7f) << shift;
    }
    Ok(integer)
}

/// Reads what [`write_signed`] wrote.
#[inline(always)]
pub fn read_signed(input: &mut &[u8]) -> Result<i64, StoredValueError> {
    read_unsigned(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Like [`read_unsigned`], for an integer that must fit `T`.
#[inline(always)]
pub fn read_unsigned_as<T: TryFrom<u64>>(input: &mut &[u8]) -> Result<T, StoredValueError> {
    read_unsigned(input)?.try_into().map_err(|_| StoredValueError::DAMAGED)
}

/// Like [`read_signed`], for an integer that must fit `T`.
#[inline(always)]
pub fn read_signed_as<T: TryFrom<i64>>(input: &mut &[u8]) -> Result<T, StoredValueError> {
    read_signed(input)?.try_into().map_err(|_| StoredValueError::DAMAGED)
}

/// Reads what [`write_bytes`] wrote.
#[inline(always)]
pub fn read_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], StoredValueError> {
    let length = read_unsigned_as(input)?;
    let (bytes, rest) = input.split_at_checked(length).ok_or(StoredValueError::DAMAGED)?;
    *input = rest;
    Ok(bytes)
}
