use std::io::{self, Cursor, Write};

use catchment_bloblang::limits::MAX_BYTES;
use catchment_config::{Diagnostic, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Action, Batch, Block, Builder, Config, Context, Halt, Item, Kind, Message, Problem};
use crate::{Template, TemplateText, Value};

/// Joins the records that one input has become into one, with the key and metadata of the first. It cannot join separate
/// inputs, since each settles on its own, so it is refused unless a step before it makes several records of one.
///
/// ```yaml
/// - unarchive: { format: lines }
/// - mapping: root.word = content().string()
/// - archive: { format: json_array }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Archive {
    /// `concatenate` puts nothing between records and `lines` a line feed. `binary` gives their number, then each
    /// one's length and bytes.
    format: Spanned<Format>,
    /// Each file's name in a `tar` or `zip`, which must be relative and have no `..`. Left out, it is the record's index.
    path: Option<Spanned<TemplateText>>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    JsonArray,
    Lines,
    Concatenate,
    Binary,
    Tar,
    Zip,
}

impl Config for Archive {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let (format, path) = (self.format.value, self.path.filter(|path| !path.value.as_str().is_empty()));
        if let Some(path) = path.as_ref().filter(|_| !matches!(format, Format::Tar | Format::Zip)) {
            return Err(Diagnostic::at(&path.span, "only `tar` and `zip` have names for their files").help("remove it"));
        }
        builder.uses.joins = Some(self.format.span);
        Ok(Action::all(Compiled { format, path: path.map(|path| builder.template(&path.value)).transpose()? }))
    }
}

struct Compiled {
    format: Format,
    path: Option<Template>,
}

impl Block for Compiled {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        match self.join(cx.messages(batch), &cx) {
            Ok(message) => *batch = cx.batch([Item { message, ..batch[0] }]),
            Err(problem) => batch.iter_mut().try_for_each(|item| cx.fail(item, problem))?,
        }
        Ok(())
    }
}

impl Compiled {
    fn join<'a>(&'a self, messages: &'a [Message<'a>], cx: &Context<'a>) -> Result<Message<'a>, Problem<'a>> {
        let arena = cx.arena();
        type WriteFiles = fn(&[&str], &[&[u8]]) -> io::Result<Vec<u8>>;
        let files = |write: WriteFiles| {
            // The libraries' own errors quote the name.
            let unfit = Problem::new(Kind::Mapping, "`path` gave a name twice, or one that the format cannot hold");
            write(&self.names(messages, cx)?, &contents(messages, cx)?).map_err(|_| unfit)
        };
        let joined = match self.format {
            Format::JsonArray => {
                let value = |message: &Message<'a>| cx.check_limits().and_then(|()| Ok(message.json(arena)?));
                let values = messages.iter().map(value).collect::<Result<Vec<_>, _>>()?;
                return Ok(messages[0].with_value(arena, Value::array(arena, values)));
            }
            Format::Lines => contents(messages, cx)?.join(&b'\n'),
            Format::Concatenate => contents(messages, cx)?.concat(),
            Format::Binary => binary(&contents(messages, cx)?),
            Format::Tar => files(tar)?,
            Format::Zip => files(zip)?,
        };
        Ok(messages[0].with_bytes(arena, arena.bump().alloc_slice_copy(&joined)))
    }

    fn names<'a>(&'a self, messages: &'a [Message<'a>], cx: &Context<'a>) -> Result<Vec<&'a str>, Problem<'a>> {
        let name = |(index, message): (usize, &Message<'a>)| {
            let Some(path) = &self.path else { return Ok(&*cx.arena().bump().alloc_str(&index.to_string())) };
            cx.check_limits()?;
            let name = path.text(message, &cx.among(messages, index))?;
            // Whoever unpacks the archive must not be led out of their directory.
            let escapes = name.split(['/', '\\']).any(|part| matches!(part, "" | "..")) || name.get(1..2) == Some(":");
            let unfit = Problem::new(Kind::Mapping, "`path` gave a name that is empty or absolute, or has `..` in it");
            if escapes { Err(unfit) } else { Ok(name) }
        };
        messages.iter().enumerate().map(name).collect()
    }
}

fn contents<'a>(messages: &[Message<'a>], cx: &Context<'a>) -> Result<Vec<&'a [u8]>, Problem<'a>> {
    let mut total = 0;
    let content = |message: &Message<'a>| {
        let bytes = message.bytes(cx.arena())?;
        total += bytes.len();
        let what = format_args!("the records are larger than {} MiB together", MAX_BYTES >> 20);
        if total <= MAX_BYTES { Ok(bytes) } else { Err(Problem::display(Kind::Limit, what, cx.arena())) }
    };
    messages.iter().map(content).collect()
}

fn binary(contents: &[&[u8]]) -> Vec<u8> {
    let mut joined = (contents.len() as u32).to_be_bytes().to_vec();
    for content in contents {
        joined.extend((content.len() as u32).to_be_bytes());
        joined.extend(*content);
    }
    joined
}

fn tar(names: &[&str], contents: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in names.iter().zip(contents) {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, name, *content)?;
    }
    archive.into_inner()
}

fn zip(names: &[&str], contents: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in names.iter().zip(contents) {
        archive.start_file(name, zip::write::SimpleFileOptions::default())?;
        archive.write_all(content)?;
    }
    Ok(archive.finish()?.into_inner())
}
