//! One input file, from opening it to yielding its records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::document::DocumentReader;
use crate::error::{ImportError, ReadError};
use crate::format::detect_format;
use crate::head::Head;
use crate::key;
use crate::lines::LineReader;
use crate::options::{Delimiter, Format, Options};
use crate::reader::RecordReader;
use crate::table::Table;

const BUFFER_BYTES: usize = 128 * 1024;
/// Bounds the memory for detection when `max_record_bytes` is large.
const MAX_HEAD_BYTES: usize = 16 * 1024 * 1024;

/// What a file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub records: u64,
    /// The file's size.
    pub bytes: u64,
    /// The file's hash, in hexadecimal.
    pub sha256: String,
    /// Warnings about skipped titles, padded rows, renamed columns and unexpected column types.
    pub notes: Vec<String>,
}

/// One record of a file.
#[derive(Clone, Copy, Debug)]
pub struct FileRecord<'a> {
    pub key: Option<&'a [u8]>,
    /// The key's field, as the value has it.
    pub key_json: Option<&'a str>,
    pub value: &'a [u8],
    file: &'a str,
    line: u64,
}

impl FileRecord<'_> {
    /// An error at the line on which this record begins.
    pub fn create_error(&self, cause: impl Into<String>, help: impl Into<String>) -> ImportError {
        ReadError::at(self.line, cause, help).in_file(self.file)
    }
}

/// An open input file.
pub struct Source {
    name: String,
    file: Snapshot,
    layout: Layout,
    options: Options,
    checked: bool,
}

enum Layout {
    Lines { terminator: u8 },
    Document,
    Table(Box<Table>),
}

/// A file as long as it was when opened, so that one which grows meanwhile gives the same records each time.
struct Snapshot {
    file: File,
    length: u64,
}

impl Snapshot {
    fn open(path: Option<&Path>) -> Result<Self, ReadError> {
        let file = match path.map(File::open).transpose()? {
            Some(file) if file.metadata()?.is_file() => file,
            Some(pipe) => spool(pipe)?,
            None => spool(io::stdin().lock())?,
        };
        Ok(Self { length: file.metadata()?.len(), file })
    }

    fn open_bytes(&self) -> io::Result<impl Read> {
        (&self.file).rewind()?;
        Ok((&self.file).take(self.length))
    }

    fn open_text(&self) -> io::Result<impl BufRead> {
        Ok(BufReader::with_capacity(BUFFER_BYTES, catchment_text::decode(self.open_bytes()?)))
    }

    fn compute_sha256(&self) -> io::Result<String> {
        let (mut bytes, mut hash) = (BufReader::with_capacity(BUFFER_BYTES, self.open_bytes()?), Sha256::new());
        while let chunk @ [_, ..] = bytes.fill_buf()? {
            hash.update(chunk);
            let length = chunk.len();
            bytes.consume(length);
        }
        Ok(hex::encode(hash.finalize()))
    }
}

/// Copies a stream that can be read only once to a temporary file.
fn spool(mut from: impl Read) -> Result<File, ReadError> {
    let mut file = tempfile::tempfile().map_err(|error| {
        ReadError::new(
            format!("cannot make a temporary copy: {error}"),
            "set TMPDIR to a directory that you may write to",
        )
    })?;
    io::copy(&mut from, &mut file)?;
    Ok(file)
}

impl Source {
    /// Opens a file, or reads all of standard input where `path` is `None` or `-`.
    pub fn open(path: Option<&Path>, options: &Options) -> Result<Self, ImportError> {
        let path = path.filter(|&path| path != Path::new("-"));
        let name = path.map_or("standard input".into(), |path| path.display().to_string());
        let opened = Snapshot::open(path).and_then(|file| Ok((Self::detect_layout(&file, path, options)?, file)));
        let (layout, file) = opened.map_err(|error| error.in_file(&name))?;
        Ok(Self { name, file, layout, options: options.clone(), checked: false })
    }

    fn detect_layout(file: &Snapshot, path: Option<&Path>, options: &Options) -> Result<Layout, ReadError> {
        let limit = options.max_record_bytes;
        let head = Head::read(file.open_text()?, limit.min(MAX_HEAD_BYTES) + BUFFER_BYTES)?;
        Ok(match options.format.map_or_else(|| detect_format(path, &head, &options.table), Ok)? {
            Format::JsonLines => Layout::Lines { terminator: catchment_text::detect_line_terminator(&head.text) },
            Format::Json => Layout::Document,
            format @ (Format::Csv | Format::Tsv) => {
                let mut table_options = options.table.clone();
                if format == Format::Tsv {
                    table_options.delimiter.get_or_insert(Delimiter(b'\t'));
                }
                Layout::Table(Box::new(Table::infer(&head, file.open_text()?, &table_options, &options.fields, limit)?))
            }
        })
    }

    /// Reads the whole file, and finds whatever would stop [`Source::for_each`] halfway.
    pub fn check(&mut self) -> Result<Summary, ImportError> {
        let summary = self.summarize().map_err(|error| error.in_file(&self.name))?;
        self.checked = true;
        Ok(summary)
    }

    fn summarize(&self) -> Result<Summary, ReadError> {
        let (limit, path) = (self.options.max_record_bytes, self.options.key.as_deref());
        let (mut reader, mut value, mut records) = (self.open_records()?, Vec::new(), 0);
        let mut search = path.map(key::FieldSearch::new);
        while let Some(line) = reader.read_record(&mut value)? {
            records += 1;
            search.iter_mut().for_each(|search| search.add_record(&value));
            // A key is no longer than the value that it comes from, so most records need not be parsed here.
            let key_length =
                || path.and_then(|path| key::to_key_text(key::find_key_json(&value, path)?)).map_or(0, |key| key.len());
            if value.len() > limit / 2 && value.len() + key_length() > limit {
                return Err(ReadError::too_large(line, limit));
            }
        }
        search.map_or(Ok(()), key::FieldSearch::finish)?;
        let notes = if let Layout::Table(table) = &self.layout { table.notes.clone() } else { Vec::new() };
        Ok(Summary { records, bytes: self.file.length, sha256: self.file.compute_sha256()?, notes })
    }

    /// Calls `each` with every record, in order. The file is checked first, if it has not been.
    pub fn for_each<E: From<ImportError>>(
        &mut self,
        mut each: impl FnMut(FileRecord<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.checked {
            self.check()?;
        }
        let add_file_name = |error: ReadError| error.in_file(&self.name);
        let (mut reader, mut value) = (self.open_records().map_err(add_file_name)?, Vec::new());
        while let Some(line) = reader.read_record(&mut value).map_err(add_file_name)? {
            let key_json = self.options.key.as_deref().and_then(|path| key::find_key_json(&value, path));
            let key_text = key_json.and_then(key::to_key_text);
            let key = key_text.as_deref().map(str::as_bytes);
            each(FileRecord { key, key_json, value: &value, file: &self.name, line })?;
        }
        Ok(())
    }

    fn open_records(&self) -> Result<Box<dyn RecordReader + '_>, ReadError> {
        let (text, limit) = (self.file.open_text()?, self.options.max_record_bytes);
        Ok(match &self.layout {
            &Layout::Lines { terminator } => Box::new(LineReader { text, terminator, limit, line: 0 }),
            Layout::Document => Box::new(DocumentReader::new(text, limit)),
            Layout::Table(table) => Box::new(table.open_records(text, limit)?),
        })
    }
}
