//! JSON Lines: each line is sent unchanged, so that a stage can fault a malformed one.

use std::io::{BufRead, Read};

use crate::error::ReadError;
use crate::reader::RecordReader;

pub(crate) struct LineReader<R> {
    pub text: R,
    pub terminator: u8,
    pub limit: usize,
    pub line: u64,
}

impl<R: BufRead> RecordReader for LineReader<R> {
    fn read_record(&mut self, value: &mut Vec<u8>) -> Result<Option<u64>, ReadError> {
        let max_line_bytes = (self.limit as u64).saturating_add("\r\n".len() as u64);
        loop {
            value.clear();
            if (&mut self.text).take(max_line_bytes).read_until(self.terminator, value)? == 0 {
                return Ok(None);
            }
            self.line += 1;
            value.pop_if(|last| *last == b'\n');
            value.pop_if(|last| *last == b'\r');
            if value.len() > self.limit {
                return Err(ReadError::too_large(self.line, self.limit));
            }
            if !value.trim_ascii().is_empty() {
                return Ok(Some(self.line));
            }
        }
    }
}
