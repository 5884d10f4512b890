//! The primitives of the stored formats: zigzag varints and length-prefixed bytes.

/// Appends fields to a buffer.
pub trait WireWriter {
    fn put_int(&mut self, value: i64);
    fn put_optional(&mut self, bytes: Option<&[u8]>);

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_optional(Some(bytes));
    }
}

impl WireWriter for Vec<u8> {
    #[inline]
    fn put_int(&mut self, value: i64) {
        let mut rest = ((value << 1) ^ (value >> 63)) as u64;
        while rest >= 0x80 {
            self.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.push(rest as u8);
    }

    #[inline]
    fn put_optional(&mut self, bytes: Option<&[u8]>) {
        self.put_int(bytes.map_or(-1, |bytes| bytes.len() as i64));
        self.extend_from_slice(bytes.unwrap_or_default());
    }
}

/// Consumes fields from the front of a slice. Each method returns `None` if the bytes are malformed.
pub trait WireReader<'a> {
    fn take_byte(&mut self) -> Option<u8>;
    fn take_int(&mut self) -> Option<i64>;
    fn take_optional(&mut self) -> Option<Option<&'a [u8]>>;

    #[inline]
    fn take_bytes(&mut self) -> Option<&'a [u8]> {
        self.take_optional()?
    }

    #[inline]
    fn take_text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.take_bytes()?).ok()
    }
}

impl<'a> WireReader<'a> for &'a [u8] {
    #[inline]
    fn take_byte(&mut self) -> Option<u8> {
        self.split_off_first().copied()
    }

    #[inline]
    fn take_int(&mut self) -> Option<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = self.take_byte()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    #[inline]
    fn take_optional(&mut self) -> Option<Option<&'a [u8]>> {
        match self.take_int()? {
            -1 => Some(None),
            length => self.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_read_back_and_truncated_ones_do_not() {
        let (numbers, mut buffer) = ([0, -1, 63, 64, i64::MIN, i64::MAX], Vec::new());
        numbers.iter().for_each(|number| buffer.put_int(*number));
        buffer.put_optional(None);
        buffer.put_bytes(b"key");
        assert_eq!(buffer[..5], [0, 1, 126, 128, 1]);

        let mut input = &buffer[..];
        assert_eq!(numbers.map(|_| input.take_int().unwrap()), numbers);
        assert_eq!(input.take_optional(), Some(None));
        assert_eq!((&input[..3]).take_bytes(), None);
        assert_eq!(input.take_text(), Some("key"));
    }
}
