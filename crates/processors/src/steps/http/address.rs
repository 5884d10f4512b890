//! A URL in which what comes from the record stays text.

use catchment_bloblang::TemplatePart;
use catchment_config::{Diagnostic, Spanned};
use catchment_http::parse_http_url;
use catchment_secrets::is_credential_name;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use reqwest::Url;

use crate::{Builder, Context, Kind, Message, Problem, Template, TemplateText};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What `escape_url_query` and `escape_url_path` made must not be escaped twice.
const ESCAPED_AGAIN: &AsciiSet = &ESCAPED.remove(b'%').remove(b'+');

const NO_URL: &str = "expected a URL that starts with http:// or https://";

pub(super) enum Address {
    Fixed(Url),
    /// The user has chosen to let the record say where the request goes.
    Whole(Template),
    /// A fixed host, and for each expression the characters to escape.
    Parts(Template, Vec<&'static AsciiSet>),
}

impl Address {
    pub fn compile(url: &Spanned<TemplateText>, builder: &mut Builder<'_>) -> Result<Self, Diagnostic> {
        let template = builder.template(&url.value)?;
        let reads = template.get_meta_reads().iter();
        let credentials = reads.filter(|(_, offset)| is_in_credential_parameter(&url.value.as_str()[..*offset]));
        builder.uses.credentials.keys.extend(credentials.map(|(key, _)| key.clone()));
        let no_url = || Diagnostic::at(&url.span, NO_URL);
        match template.parts() {
            [] => Err(no_url()),
            [TemplatePart::Literal(text)] => parse_http_url(text).map(Self::Fixed).ok_or_else(no_url),
            [TemplatePart::Expression(_)] => Ok(Self::Whole(template)),
            [TemplatePart::Literal(start), ..] if is_past_host(start) => {
                parse_http_url(start).ok_or_else(no_url)?;
                let escapes = |source: &str| if source.contains(".escape_url_") { ESCAPED_AGAIN } else { ESCAPED };
                let sets = url.value.as_str().split("${!").skip(1).map(escapes).collect();
                Ok(Self::Parts(template, sets))
            }
            _ => Err(Diagnostic::at(&url.span, "here a record could change the host that is called").help(
                "put each ${! … } after the `/` that ends the host; \
                 to let the record choose the host, make the whole URL one ${! … }",
            )),
        }
    }

    pub fn of<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<Url, Problem<'a>> {
        let url = match self {
            Self::Fixed(url) => Some(url.clone()),
            Self::Whole(template) => parse_http_url(template.text(message, cx)?),
            Self::Parts(template, sets) => parse_http_url(&fill(template, sets, message, cx)?),
        };
        url.ok_or(Problem::new(Kind::Http, "`url` did not give a URL that starts with http:// or https://"))
    }
}

/// Whether the last query parameter that starts in `prefix` has the name of a credential.
fn is_in_credential_parameter(prefix: &str) -> bool {
    let parameter = prefix.rsplit_once(['?', '&']).and_then(|(_, parameter)| parameter.split_once('='));
    parameter.is_some_and(|(name, _)| is_credential_name(name))
}

/// Whether `value`, of the query parameter `name` in the template `url_source`, comes from the record's content alone.
pub(super) fn is_from_content(url_source: &str, name: &str, value: &str) -> bool {
    let source = url_source.replace("&&", "");
    let mut parameters = source.split('&').flat_map(|part| [Some(part), part.split_once('?').map(|(_, query)| query)]);
    let expression = parameters.find_map(|parameter| parameter?.strip_prefix(name)?.strip_prefix('='));
    !source.contains(value)
        && expression.is_some_and(|expression| {
            // A quote ends the literal in `"…?key=" + this.id`.
            (expression.starts_with("${!") || expression.starts_with('"'))
                && !["@", "meta(", "metadata(", "env(", "file(", "file_rel("]
                    .iter()
                    .any(|read| expression.contains(read))
        })
}

fn is_past_host(start: &str) -> bool {
    start.split_once("://").is_some_and(|(_, rest)| rest.trim_start_matches(['/', '\\']).contains(['/', '?', '#']))
}

fn fill<'a>(
    template: &'a Template,
    sets: &[&'static AsciiSet],
    message: &Message<'a>,
    cx: &Context<'a>,
) -> Result<String, Problem<'a>> {
    let (mut url, mut starts) = (String::new(), Vec::new());
    for part in template.parts() {
        match part {
            TemplatePart::Literal(text) => url += text,
            TemplatePart::Expression(expression) => {
                let set = sets[starts.len()];
                starts.push(url.len());
                url.extend(percent_encode(template.part(expression, message, cx)?, set));
            }
        }
    }
    // No escape keeps these segments from naming another resource.
    let path = url.split(['?', '#']).next().unwrap_or_default();
    for (before, after) in starts.into_iter().filter_map(|start| path.split_at_checked(start)) {
        let from = before.rfind(['/', '\\']).map_or(0, |slash| slash + 1);
        let segment = &path[from..before.len() + after.find(['/', '\\']).unwrap_or(after.len())];
        // Some servers decode `%2F` before they resolve a path.
        let decoded = percent_decode_str(segment).decode_utf8_lossy();
        if matches!(&*decoded, "" | ".") || decoded.split(['/', '\\']).any(|piece| piece == "..") {
            return Err(Problem::new(Kind::Http, "the record makes a segment of the URL's path empty, `.` or `..`"));
        }
    }
    Ok(url)
}
