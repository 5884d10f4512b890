use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use catchment_bloblang::{Arena, BaseMeta, CompileError, Env, Mapping, Message, Options, RuntimeError, Value, limits};
use catchment_config::{Diagnostic, Source, Span, read_text};
use clap::Args;
use serde_json::value::RawValue;
use serde_json::{Map, json};

use crate::app::App;
use crate::exit::Reported;
use crate::lines::LineReader;
use crate::output::{put_bytes, stdout, write_json};

/// Run a mapping on each line of standard input
///
/// Exit status: 1 if a record failed, 2 if the mapping does not compile.
#[derive(Args)]
pub struct Eval {
    /// A file of Bloblang
    mapping_file: PathBuf,
    /// Take all of the input as one record
    #[arg(long)]
    raw: bool,
    /// Edit the input, as the `mutation` processor does, rather than build a new record
    #[arg(long)]
    mutation: bool,
    /// Each record's metadata, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = json_object)]
    meta: Option<String>,
}

fn json_object(text: &str) -> Result<String, String> {
    match Value::parse_json(&Arena::new(), text.as_bytes()).map(Value::as_object) {
        Ok(Some(_)) => Ok(text.to_owned()),
        _ => Err(r#"give a JSON object, such as '{"region":"eu"}'"#.to_owned()),
    }
}

/// Compiles a file of Bloblang, whose imports start from its directory.
fn compile(path: &Path) -> Result<Mapping, Diagnostic> {
    let text = read_text(path)?;
    let options = Options { base_dir: path.parent().unwrap_or(path).to_owned(), ..Options::default() };
    Mapping::compile(&text, &options).map_err(|CompileError { message, help, span, file }| {
        let (path, text) = file.map_or((path.to_owned(), text.clone()), |file| (file.path, file.text));
        Diagnostic { message, help, span: Some(Span::new(&Source::new(path.display().to_string(), text), span)) }
    })
}

impl Eval {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let mapping = compile(&self.mapping_file)?;
        let (stdin, mut out) = (io::stdin().lock(), stdout());
        let (mut record, mut arena, mut has_failed) = (Vec::new(), Arena::new(), false);
        let mut evaluate = |line_number: u64, record: &[u8], mut out: &mut dyn Write| {
            arena.reset();
            let result = self.apply(&mapping, record, &arena);
            has_failed |= result.is_err();
            match result {
                result if app.json => describe(&mut out, result, &arena),
                Ok(Some((value, _))) => out.write_all(value).and_then(|()| out.write_all(b"\n")),
                Ok(None) => Ok(()),
                Err(error) => writeln!(io::stderr(), "line {line_number}: {error}"),
            }
        };
        if self.raw {
            let length = stdin.take(limits::MAX_BYTES as u64 + 1).read_to_end(&mut record)?;
            anyhow::ensure!(length <= limits::MAX_BYTES, "the input is over {} MiB", limits::MAX_BYTES >> 20);
            evaluate(1, &record, &mut out)?;
        } else {
            // At a terminal, the decoder would wait for the three bytes of a BOM.
            let text: Box<dyn Read> =
                if stdin.is_terminal() { Box::new(stdin) } else { Box::new(catchment_text::decode(stdin)) };
            let mut lines = LineReader::new(text)?;
            while let Some(line_number) = lines.read_line(&mut record)? {
                if !record.trim_ascii().is_empty() {
                    evaluate(line_number, &record, &mut out)?;
                }
                // Someone may be typing, and waiting for the result.
                if lines.is_buffer_empty() {
                    out.flush()?;
                }
            }
        }
        out.flush()?;
        if has_failed { Err(Reported.into()) } else { Ok(()) }
    }

    fn apply<'a>(&'a self, mapping: &'a Mapping, record: &'a [u8], arena: &'a Arena) -> Mapped<'a> {
        let meta = self.meta.as_ref().map(|text| Value::parse_json(arena, text.as_bytes())).transpose()?;
        let meta = meta.and_then(Value::as_object).map(|object| arena.bump().alloc(object) as &dyn BaseMeta<'a>);
        let (message, env) = (Message::new(arena, record, meta), Env::new(arena));
        let mapped = if self.mutation { mapping.mutate(message, &env) } else { mapping.map(message, &env) }?;
        mapped.map(|message| Ok((message.bytes(arena)?, message))).transpose()
    }
}

/// A record's new content and its message, or `None` if it was dropped.
type Mapped<'a> = Result<Option<(&'a [u8], Message<'a>)>, RuntimeError<'a>>;

fn describe<'a>(out: &mut impl Write, mapped: Mapped<'a>, arena: &'a Arena) -> io::Result<()> {
    #[derive(serde::Serialize)]
    struct Described<'a> {
        #[serde(flatten)]
        value: Map<String, serde_json::Value>,
        meta: &'a RawValue,
    }
    let (bytes, message) = match mapped {
        Ok(Some(mapped)) => mapped,
        Ok(None) => return write_json(out, &json!({ "dropped": true })),
        Err(error) => return write_json(out, &json!({ "error": error.text() })),
    };
    // What JSON cannot hold, such as NaN, is shown as the text that its header would get.
    let writable = |(key, value): (&'a str, Value<'a>)| match value.to_json(arena) {
        Ok(_) => (key, value),
        Err(_) => (key, Value::string_in(arena, &String::from_utf8_lossy(value.to_text(arena).unwrap_or_default()))),
    };
    let meta = match Value::object(arena, message.all_meta(arena).iter().map(writable)).to_json(arena) {
        Ok(meta) => serde_json::from_slice(meta)?,
        Err(error) => return describe(out, Err(error), arena),
    };
    let mut value = Map::new();
    put_bytes(&mut value, "value", Some(bytes));
    write_json(out, &Described { value, meta })
}
