//! `${VAR}`, `${VAR:default}` and `${file:PATH}`.

use std::ops::Range;
use std::path::Path;

use crate::limits::MAX_EXPANDED_BYTES;

/// The largest file that `${file:PATH}` reads.
const MAX_SECRET_BYTES: usize = 1 << 20;

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A part of a scalar that was replaced.
#[derive(Clone)]
pub(crate) struct Replaced {
    pub written: Range<usize>,
    pub value: Range<usize>,
    /// The variable's name, or `file:PATH`. It is `None` where the value is in the file itself, as a default is.
    pub secret_name: Option<String>,
    /// Whether the value is the reference itself, because the variable is not set or its file cannot be read.
    pub is_missing: bool,
}

/// A variable that cannot be replaced. It is a mistake only once its scalar is read.
#[derive(Clone)]
pub(crate) struct Unresolved {
    pub written: Range<usize>,
    pub message: String,
    pub help: String,
}

#[derive(Clone)]
pub(crate) struct Substituted {
    pub value: String,
    pub replaced: Vec<Replaced>,
    /// The first of `replaced` that is missing.
    pub missing: Option<Unresolved>,
}

/// The message and the help of an invalid reference.
type ReferenceError = (String, String);

/// `directory` is the base of relative paths in `${file:PATH}`. If it is `None`, no file is read.
pub(crate) fn substitute(
    written: &str,
    environment: Environment<'_>,
    directory: Option<&Path>,
) -> Result<Substituted, Unresolved> {
    let mut out = Substituted { value: String::new(), replaced: Vec::new(), missing: None };
    let mut copied = 0;
    for (start, _) in written.match_indices("${") {
        if start < copied {
            continue;
        }
        let locate_error = |end, (message, help)| Unresolved { written: start..end, message, help };
        let reference = Reference::parse(&written[start..]).map_err(|error| locate_error(written.len(), error))?;
        let Some(reference) = reference else { continue };
        let end = start + reference.length;
        reference.validate().map_err(|error| locate_error(end, error))?;
        let (value, is_missing) = match reference.resolve(environment, directory) {
            Ok(value) => (value, false),
            Err(error) => {
                out.missing.get_or_insert_with(|| locate_error(end, error));
                (written[start..end].to_owned(), true)
            }
        };
        out.value.push_str(&written[copied..start]);
        copied = end;
        let range = out.value.len()..out.value.len() + value.len();
        let secret_name = reference.get_secret_name(&value).filter(|_| !is_missing);
        out.replaced.push(Replaced { written: start..end, value: range, secret_name, is_missing });
        out.value.push_str(&value);
        if out.value.len() > MAX_EXPANDED_BYTES {
            let message = format!("variables expand this value past the limit of {} MiB", MAX_EXPANDED_BYTES >> 20);
            return Err(locate_error(end, (message, "use fewer or shorter variables".to_owned())));
        }
    }
    out.value.push_str(&written[copied..]);
    Ok(out)
}

/// Returns the text of the file at `path`, without trailing line breaks.
fn read_secret(path: &str, directory: Option<&Path>) -> Result<String, String> {
    let path = directory.ok_or("only a file may refer to another")?.join(path);
    let text = catchment_text::read_file(&path, MAX_SECRET_BYTES).map_err(|error| error.to_string())?;
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err("it is empty".to_owned()),
        value => Ok(value.to_owned()),
    }
}

/// Returns the index of the first `}` in `text` that matches no `{` in it.
fn find_closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1_isize;
    text.bytes().position(|byte| {
        depth += isize::from(byte == b'{') - isize::from(byte == b'}');
        depth == 0
    })
}

struct Reference<'a> {
    name: &'a str,
    default: Option<&'a str>,
    /// Written `${{NAME}}`, which stands for the text `${NAME}`.
    escaped: bool,
    length: usize,
}

impl<'a> Reference<'a> {
    /// Parses the reference that `text` starts with. Returns `None` for `${! … }` and a regular expression's `${1}`.
    fn parse(text: &'a str) -> Result<Option<Self>, ReferenceError> {
        let escaped = text.starts_with("${{");
        let (opening, closing) = if escaped { ("${{", "}}") } else { ("${", "}") };
        let body = &text[opening.len()..];
        let rest = body.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.');
        let name = &body[..body.len() - rest.len()];
        if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            return Ok(None);
        }
        let (default, rest) = match rest.strip_prefix(':') {
            Some(rest) => {
                let (default, rest) = rest.split_at(find_closing_brace(rest).unwrap_or(rest.len()));
                (Some(default), rest)
            }
            None => (None, rest),
        };
        match rest.strip_prefix(closing) {
            Some(rest) => Ok(Some(Self { name, default, escaped, length: text.len() - rest.len() })),
            None if default.is_none() => Ok(None),
            None => Err((
                format!("the reference to {name} has no closing {closing:?}"),
                "balance the braces; if the default contains \" #\", put quotes around the whole value".to_owned(),
            )),
        }
    }

    fn get_secret_name(&self, value: &str) -> Option<String> {
        match (self.name, self.default) {
            (_, default) if self.escaped || default == Some(value) => None,
            ("file", Some(path)) => Some(format!("file:{path}")),
            (name, _) => Some(name.to_owned()),
        }
    }

    fn validate(&self) -> Result<(), ReferenceError> {
        let default = self.default.filter(|_| !self.escaped && self.name != "file");
        default.map_or(Ok(()), |default| validate_default(self.name, default))
    }

    fn resolve(&self, environment: Environment<'_>, directory: Option<&Path>) -> Result<String, ReferenceError> {
        let Self { name, default, .. } = *self;
        if self.escaped {
            return Ok(default.map_or_else(|| format!("${{{name}}}"), |default| format!("${{{name}:{default}}}")));
        }
        if let ("file", Some(path)) = (name, default) {
            let help = "it must hold the value, as UTF-8; a relative path starts from this file's directory";
            return read_secret(path, directory)
                .map_err(|cause| (format!("cannot read {path}: {cause}"), help.to_owned()));
        }
        match (environment(name), default) {
            (Some(value), None) => Ok(value),
            (Some(value), Some(_)) if !value.is_empty() => Ok(value),
            (_, Some(default)) => Ok(default.to_owned()),
            (None, None) => Err((
                format!("the environment variable {name} is not set"),
                format!("set it, or give a default as ${{{name}:default}}; ${{{{{name}}}}} is the text ${{{name}}}"),
            )),
        }
    }
}

/// Rejects shell syntax in the `default` of the variable `name`, which would otherwise become part of the value.
fn validate_default(name: &str, default: &str) -> Result<(), ReferenceError> {
    if default.starts_with('-') && default.parse::<f64>().is_err() {
        let help = format!("write ${{{name}:default}}, without the dash");
        return Err(("a default does not take the shell's \":-\"".to_owned(), help));
    }
    if default.contains("${") {
        return Err(("a default cannot hold another variable".to_owned(), "give the default as plain text".to_owned()));
    }
    // Stripping the quotes would be wrong in a mapping, where it turns a string literal into a field path.
    if default.trim_start().starts_with(['"', '\'']) {
        let help = format!("put the quotes around the whole reference: \"${{{name}:default}}\"");
        return Err((format!("the default of {name} starts with a quote"), help));
    }
    Ok(())
}
