//! Reads the records of `eval` and `trace` from a stream, one on each line.

use std::io::{BufRead, BufReader, Chain, Cursor, Read};

use catchment_bloblang::limits::MAX_BYTES;

const BUFFER_BYTES: usize = 64 << 10;

pub struct LineReader<R> {
    input: Chain<Cursor<Vec<u8>>, BufReader<R>>,
    terminator: u8,
    line_number: u64,
}

impl<R: Read> LineReader<R> {
    /// Blocks until the first LF, since only input that has none is split at CR.
    pub fn new(text: R) -> std::io::Result<Self> {
        let (mut rest, mut head) = (BufReader::with_capacity(BUFFER_BYTES, text), Vec::new());
        rest.by_ref().take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut head)?;
        let terminator = catchment_text::detect_line_terminator(&head);
        Ok(Self { input: Cursor::new(head).chain(rest), terminator, line_number: 0 })
    }

    /// Replaces `line` with the next line, without its terminator. Returns its number, or `None` at the end.
    pub fn read_line(&mut self, line: &mut Vec<u8>) -> anyhow::Result<Option<u64>> {
        line.clear();
        let length = self.input.by_ref().take(MAX_BYTES as u64 + 1).read_until(self.terminator, line)?;
        self.line_number += 1;
        anyhow::ensure!(length <= MAX_BYTES, "line {} is over {} MiB", self.line_number, MAX_BYTES >> 20);
        line.pop_if(|last| *last == b'\n');
        line.pop_if(|last| *last == b'\r');
        Ok((length > 0).then_some(self.line_number))
    }

    /// Whether the next line may have to be waited for.
    pub fn is_buffer_empty(&self) -> bool {
        let (head, rest) = self.input.get_ref();
        head.position() == head.get_ref().len() as u64 && rest.buffer().is_empty()
    }
}
