//! Results on standard output.

use std::io::{self, BufWriter, StdoutLock, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::HumanCount;
use serde::Serialize;
use serde_json::{Map, Value};

pub fn stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

pub fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

/// Writes `bytes` as one line, with a space for each line break. In JSON that keeps the meaning.
///
/// A `BufWriter` gets the line in one write, so a process that is killed leaves no partial line in a file.
pub fn write_line(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    let spaced = bytes.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte });
    out.write_all(&spaced.chain(*b"\n").collect::<Vec<_>>())
}

/// Prints a result of one piece: `text`, or with `--json` its other form.
pub fn print(as_json: bool, json: &impl Serialize, text: &str) -> anyhow::Result<()> {
    let mut out = stdout();
    if as_json { write_json(&mut out, json) } else { writeln!(out, "{}", text.trim_end()) }?;
    Ok(out.flush()?)
}

/// Puts bytes under `name` as text, or under `name_base64` where they are not UTF-8.
pub fn put_bytes(object: &mut Map<String, Value>, name: &str, bytes: Option<&[u8]>) {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| BASE64_STANDARD.encode(bytes))).transpose() {
        Ok(text) => object.insert(name.to_owned(), text.into()),
        Err(encoded) => object.insert(format!("{name}_base64"), encoded.into()),
    };
}

/// A count and its noun, such as "1 stage" or "2,000 records".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
