use std::io::{Cursor, Read};

use bumpalo::collections::Vec as ArenaVec;
use catchment_bloblang::limits::MAX_BYTES;
use catchment_bloblang::{Env, Mapping, Options};
use catchment_config::{Diagnostic, Text};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Action, Arena, Builder, Config, Context, Flow, Kind, Message, Problem, Processor, Value};

const MAX_PARTS: usize = 1_000_000;
const FORMATS: [&str; 8] = ["json_array", "json_map", "json_documents", "lines", "csv", "binary", "tar", "zip"];

/// Makes several records of one, each with its key and metadata. They are all written, or the input is faulted. Content
/// in another format fails with the kind `decode`. More than 1,000,000 records, or files of more than 128 MiB together,
/// fail with the kind `limit`. So does an input whose records take more than 512 MiB of memory in the steps that follow.
///
/// | Format | Gives a record for |
/// |---|---|
/// | `json_array` | Each element. An empty array drops the input. |
/// | `json_map` | Each value of an object, with its key in `@archive_key`. |
/// | `json_documents` | Each of several JSON documents in a row. |
/// | `lines` | The text between line feeds. A last line feed gives an empty record. |
/// | `csv`, `csv:X` | Each row after the header, as an object of strings. `X` is the delimiter. |
/// | `binary` | Each part of what `archive` writes as `binary`. |
/// | `tar`, `zip` | Each regular file, with its name in `@archive_filename`. A `zip` with one name twice fails. |
///
/// ```yaml
/// - unarchive: { format: json_map }
/// ```
///
/// ```text
/// in -> {"a":{"n":1},"b":2.50}
/// out <- {"n":1} [archive_key=a]
/// out <- 2.50 [archive_key=b]
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Unarchive {
    /// One of the formats above.
    format: Text,
}

impl Config for Unarchive {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        builder.splits();
        let name = &self.format;
        Ok(Action::new(match name.as_str() {
            "json_array" => Format::JsonArray,
            "json_map" => Format::JsonMap,
            "json_documents" => Format::JsonDocuments,
            "lines" => Format::Lines,
            "binary" => Format::Binary,
            "tar" => Format::Tar,
            "zip" => Format::Zip,
            "csv" => csv(","),
            other => match other.strip_prefix("csv:") {
                Some(delimiter) if delimiter.chars().count() == 1 && !delimiter.contains(['"', '\r', '\n']) => {
                    csv(delimiter)
                }
                Some(_) => return Err(name.error("a delimiter is one character, and not a quote or a line break")),
                None => return Err(name.error(format!("unknown format {name}")).suggest(name.written(), FORMATS)),
            },
        }))
    }
}

fn csv(delimiter: &str) -> Format {
    let source = format!("root = content().parse_csv(delimiter: {})", serde_json::Value::from(delimiter));
    Format::Csv(Box::new(Mapping::compile(&source, &Options::default()).expect("a string in JSON is one in Bloblang")))
}

enum Format {
    JsonArray,
    JsonMap,
    JsonDocuments,
    Lines,
    Csv(Box<Mapping>),
    Binary,
    Tar,
    Zip,
}

impl Processor for Format {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let arena = cx.arena();
        let mut parts = Parts { whole: *message, made: ArenaVec::new_in(arena.bump()), unpacked: 0, arena };
        match self {
            Self::JsonArray => parts.elements(message.json(arena)?),
            Self::JsonMap => parts.members(message.json(arena)?),
            Self::JsonDocuments => parts.documents(catchment_text::strip_bom(message.bytes(arena)?)),
            Self::Lines => message.bytes(arena)?.split(|byte| *byte == b'\n').try_for_each(|line| parts.raw(line)),
            Self::Csv(rows) => {
                parts.elements(rows.query(message.with_bytes(arena, message.bytes(arena)?), &Env::new(arena)).map_err(
                    |error| {
                        match Problem::from(error) {
                            problem if problem.kind == Kind::Limit => problem,
                            // The text starts with a mapping that the user has never seen.
                            Problem { what, .. } => {
                                Problem::new(Kind::Decode, what.rsplit("): ").next().unwrap_or(what))
                            }
                        }
                    },
                )?)
            }
            Self::Binary => parts.binary(message.bytes(arena)?),
            Self::Tar => parts.tar(message.bytes(arena)?),
            Self::Zip => parts.zip(message.bytes(arena)?),
        }?;
        Ok(Flow::Split(parts.made.into_bump_slice()))
    }
}

struct Parts<'a> {
    whole: Message<'a>,
    made: ArenaVec<'a, Message<'a>>,
    /// The bytes in all files so far.
    unpacked: usize,
    arena: &'a Arena,
}

type Done<'a> = Result<(), Problem<'a>>;

/// The libraries' own errors may quote the content, so they are not passed on.
fn damaged(what: &'static str) -> Problem<'static> {
    Problem::new(Kind::Decode, what)
}

/// Counts the entries of a zip's central directory. Each has 46 bytes, then a name, an extra field and a comment.
fn zip_entries(mut directory: &[u8]) -> usize {
    let entries = std::iter::from_fn(|| {
        let fixed = directory.split_off(..46).filter(|fixed| fixed.starts_with(b"PK\x01\x02"))?;
        let lengths = [28, 30, 32].map(|at| usize::from(u16::from_le_bytes([fixed[at], fixed[at + 1]])));
        directory.split_off(..lengths.iter().sum::<usize>())
    });
    entries.count()
}

impl<'a> Parts<'a> {
    fn add(&mut self, part: Message<'a>) -> Done<'a> {
        if self.made.len() == MAX_PARTS {
            return Err(Problem::display(Kind::Limit, format_args!("there are over {MAX_PARTS} parts"), self.arena));
        }
        self.made.push(part);
        Ok(())
    }

    fn named(&mut self, mut part: Message<'a>, key: &'a str, name: &'a [u8]) -> Done<'a> {
        part.set_meta(self.arena, key, Value::String(name));
        self.add(part)
    }

    fn raw(&mut self, bytes: &'a [u8]) -> Done<'a> {
        self.add(self.whole.with_bytes(self.arena, bytes))
    }

    fn expected(&self, what: &str, found: Value<'_>) -> Problem<'a> {
        Problem::new(Kind::Decode, self.arena.join(&["expected ", what, ", but the content is ", found.described()]))
    }

    fn elements(&mut self, value: Value<'a>) -> Done<'a> {
        let array = value.as_array().ok_or_else(|| self.expected("an array", value))?;
        array.iter().try_for_each(|element| self.add(self.whole.with_value(self.arena, element)))
    }

    fn members(&mut self, value: Value<'a>) -> Done<'a> {
        let object = value.as_object().ok_or_else(|| self.expected("an object", value))?;
        (object.iter())
            .try_for_each(|(key, it)| self.named(self.whole.with_value(self.arena, it), "archive_key", key.as_bytes()))
    }

    fn documents(&mut self, text: &'a [u8]) -> Done<'a> {
        for document in serde_json::Deserializer::from_slice(text).into_iter::<&RawValue>() {
            let document = document.map_err(|error| {
                Problem::display(Kind::Decode, format_args!("the content is not JSON documents: {error}"), self.arena)
            })?;
            self.raw(document.get().as_bytes())?;
        }
        Ok(())
    }

    /// A count, then each part's length and bytes. Numbers have 32 bits, high byte first.
    fn binary(&mut self, mut rest: &'a [u8]) -> Done<'a> {
        let broken = damaged("the content is not a binary archive, or is cut short");
        let number = |rest: &mut &[u8]| Some(u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?) as usize);
        for _ in 0..number(&mut rest).ok_or(broken)? {
            let length = number(&mut rest).ok_or(broken)?;
            self.raw(rest.split_off(..length).ok_or(broken)?)?;
        }
        if rest.is_empty() { Ok(()) } else { Err(broken) }
    }

    fn tar(&mut self, content: &[u8]) -> Done<'a> {
        let broken = damaged("the content is not a tar archive, or is damaged");
        let mut archive = tar::Archive::new(Some(content).filter(|content| !content.is_empty()).ok_or(broken)?);
        // Reading on past the end mark leaves nothing unread: what follows is another archive, or damage.
        archive.set_ignore_zeros(true);
        for entry in archive.entries().map_err(|_| broken)? {
            let entry = entry.map_err(|_| broken)?;
            let kind = entry.header().entry_type();
            if kind.is_file() || kind.is_gnu_sparse() || kind.is_contiguous() {
                let name = entry.path_bytes().into_owned();
                self.file(&name, entry.size(), entry, broken)?;
            }
        }
        Ok(())
    }

    fn zip(&mut self, content: &[u8]) -> Done<'a> {
        let broken = damaged("the content is not a zip archive that is stored or deflated, or is damaged");
        let mut archive = zip::ZipArchive::new(Cursor::new(content)).map_err(|_| broken)?;
        // The library keeps one entry for each name.
        if zip_entries(content.get(archive.central_directory_start() as usize..).ok_or(broken)?) > archive.len() {
            return Err(damaged("the zip archive has two files of one name, and one would be lost"));
        }
        for index in 0..archive.len() {
            let entry = archive.by_index(index).map_err(|_| broken)?;
            if entry.is_file() {
                let name = entry.name_raw().to_owned();
                self.file(&name, entry.size(), entry, broken)?;
            }
        }
        Ok(())
    }

    fn file(&mut self, name: &[u8], size: u64, file: impl Read, broken: Problem<'a>) -> Done<'a> {
        if size > (MAX_BYTES - self.unpacked) as u64 {
            let what = format_args!("the files are larger than {} MiB", MAX_BYTES >> 20);
            return Err(Problem::display(Kind::Limit, what, self.arena));
        }
        // The size is only what the archive claims, so room is made as bytes come.
        let mut content = Vec::new();
        file.take(size + 1).read_to_end(&mut content).ok().filter(|read| *read as u64 == size).ok_or(broken)?;
        self.unpacked += content.len();
        let bump = self.arena.bump();
        let part = self.whole.with_bytes(self.arena, bump.alloc_slice_copy(&content));
        self.named(part, "archive_filename", bump.alloc_slice_copy(name))
    }
}
