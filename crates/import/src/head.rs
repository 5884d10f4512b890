//! The prefix of a file from which its format and layout are detected.

use std::io::{self, Read};

/// The number of lines or rows that detection examines.
pub(crate) const SAMPLE_SIZE: usize = 100;

/// The beginning of a file's decoded text.
pub(crate) struct Head {
    pub text: Vec<u8>,
    /// Whether `text` is the whole file.
    pub is_complete: bool,
}

impl Head {
    pub fn read(text: impl Read, max_bytes: usize) -> io::Result<Self> {
        let mut prefix = Vec::new();
        let length = text.take(max_bytes as u64).read_to_end(&mut prefix)?;
        Ok(Self { text: prefix, is_complete: length < max_bytes })
    }

    /// Returns the first [`SAMPLE_SIZE`] non-blank lines, without trailing whitespace.
    pub fn sample_lines(&self) -> Vec<&[u8]> {
        let terminator = catchment_text::detect_line_terminator(&self.text);
        let lines = self.text.split(|&byte| byte == terminator).map(<[u8]>::trim_ascii_end);
        lines.filter(|line| !line.is_empty()).take(SAMPLE_SIZE).collect()
    }
}
