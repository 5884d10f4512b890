//! URLs and forms, split as Go splits them. A WHATWG parser would rewrite the parts, and refuse a relative URL.

use std::net::Ipv6Addr;

use catchment_text::strip_bom;
use percent_encoding::{AsciiSet, percent_encode};

use crate::stdlib::escaping::{BAD_PERCENT, RESERVED_IN_SEGMENT, unescape_url};
use crate::stdlib::{Call, Library, Outcome};
use crate::{Arena, Object, Value};

const RESERVED_IN_PATH: &AsciiSet = &RESERVED_IN_SEGMENT.remove(b'/').remove(b';').remove(b',');
const RESERVED_IN_FRAGMENT: &AsciiSet =
    &RESERVED_IN_PATH.remove(b'?').remove(b'!').remove(b'(').remove(b')').remove(b'*');

type Parsed<T> = Result<T, &'static str>;

pub(super) fn declare(library: &mut Library) {
    library
        .method(
            "parse_url",
            "A URL's `scheme`, `opaque`, `host`, `path`, `raw_path`, `raw_query`, `fragment` and `raw_fragment`, and any `user`.",
        )
        .example(
            r#"root = this.link.parse_url().with("host", "path", "raw_query")"#,
            r#"{"link":"https://example.com:8443/a%20b?page=2"}"#,
            r#"{"host":"example.com:8443","path":"/a b","raw_query":"page=2"}"#,
        )
        .run(|call| {
            let text = call.target_text()?;
            call.arena.charge_steps(text.len() / 16)?;
            parse_url(call.arena, text).map_err(|reason| call.fail_with(&["the text is not a URL: ", reason]))
        });
    library
        .method("parse_form_url_encoded", "The fields of a form or a URL's query. One that repeats becomes an array.")
        .example(
            "root = content().parse_form_url_encoded()",
            "to=New+York&via=a&via=b",
            r#"{"to":"New York","via":["a","b"]}"#,
        )
        .run(parse_form);
}

fn cut(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    memchr::memchr(separator, text).map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

/// The key and the value of each field of a form or a query, both still escaped. A field with no `=` has no value.
pub fn split_query(text: &[u8]) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
    text.split(|byte| *byte == b'&').filter(|field| !field.is_empty()).map(|field| cut(field, b'='))
}

fn parse_form<'a>(call: &mut Call<'_, 'a>) -> Outcome<'a> {
    let (text, arena, mut fields) = (strip_bom(call.target_text()?), call.arena, Object::EMPTY);
    if text.contains(&b';') {
        return Err(call.fail("a `;` must be escaped; only `&` separates fields"));
    }
    let unescape = |text| unescape_url(arena, text, true).ok_or_else(|| call.fail(BAD_PERCENT));
    for (key, value) in split_query(text) {
        arena.charge_steps(1)?;
        let (key, value) = (super::key(call, unescape(key)?)?, Value::String(unescape(value.unwrap_or_default())?));
        let value = match fields.get(key) {
            None => value,
            Some(Value::Array(earlier)) => earlier.push(arena, value).into(),
            Some(earlier) => Value::array(arena, [earlier, value]),
        };
        fields = fields.set(arena, key, value);
    }
    Ok(fields.into())
}

/// The components of a URL. Only `host` is decoded.
pub struct Url<'a> {
    /// Empty in a relative URL.
    pub scheme: &'a [u8],
    /// What follows the scheme if no `/` does, as in `mailto:`.
    pub opaque: &'a [u8],
    pub authority: Option<&'a [u8]>,
    pub user_info: Option<&'a [u8]>,
    /// With the port, if there is one.
    pub host: &'a [u8],
    pub path: &'a [u8],
    pub query: Option<&'a [u8]>,
    pub fragment: Option<&'a [u8]>,
}

impl<'a> Url<'a> {
    /// Validates the scheme, host and port. The error never quotes `text`.
    pub fn parse(arena: &'a Arena, text: &'a [u8]) -> Parsed<Self> {
        let (text, fragment) = cut(text, b'#');
        if text.iter().any(u8::is_ascii_control) {
            return Err("it has a control character");
        }
        let is_scheme = |name: &[u8]| {
            name.first().is_some_and(u8::is_ascii_alphabetic)
                && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
        };
        let (scheme, rest) = match cut(text, b':') {
            (name, Some(rest)) if is_scheme(name) => (name, rest),
            _ => (&b""[..], text),
        };
        let (path, query) = cut(rest, b'?');
        let mut url = Self { scheme, opaque: b"", authority: None, user_info: None, host: b"", path, query, fragment };
        if !scheme.is_empty() && !path.starts_with(b"/") {
            url.opaque = std::mem::take(&mut url.path);
        } else if cut(path, b'/').0.contains(&b':') {
            return Err("what stands before the `:` is no scheme");
        } else if let Some(rest) = path.strip_prefix(b"//").filter(|rest| !scheme.is_empty() || !rest.starts_with(b"/"))
        {
            let authority = cut(rest, b'/').0;
            let at = memchr::memrchr(b'@', authority);
            url.path = &rest[authority.len()..];
            url.host = parse_host(arena, &authority[at.map_or(0, |at| at + 1)..])?;
            (url.authority, url.user_info) = (Some(authority), at.map(|at| &authority[..at]));
        }
        Ok(url)
    }
}

fn parse_url<'a>(arena: &'a Arena, text: &'a [u8]) -> Parsed<Value<'a>> {
    let Url { scheme, opaque, user_info, host, path, query, fragment, .. } = Url::parse(arena, text)?;
    let user = user_info.map(|user_info| parse_user(arena, user_info)).transpose()?;
    let (path, raw_path) = if path == b"*" && query.is_none() {
        (path, &b""[..])
    } else {
        decoded_and_raw(arena, path, RESERVED_IN_PATH)?
    };
    let (fragment, raw_fragment) = decoded_and_raw(arena, fragment.unwrap_or_default(), RESERVED_IN_FRAGMENT)?;
    let scheme = arena.bump().alloc_slice_fill_iter(scheme.iter().map(u8::to_ascii_lowercase));
    let parts = [
        ("scheme", &*scheme),
        ("opaque", opaque),
        ("host", host),
        ("path", path),
        ("raw_path", raw_path),
        ("raw_query", query.unwrap_or_default()),
        ("fragment", fragment),
        ("raw_fragment", raw_fragment),
    ];
    Ok(Value::object(
        arena,
        parts.map(|(name, text)| (name, Value::String(text))).into_iter().chain(user.map(|user| ("user", user))),
    ))
}

/// The raw text is given only where escaping the decoded text would not bring it back.
fn decoded_and_raw<'a>(arena: &'a Arena, raw: &'a [u8], reserved: &'static AsciiSet) -> Parsed<(&'a [u8], &'a [u8])> {
    let decoded = unescape_url(arena, raw, false).ok_or(BAD_PERCENT)?;
    Ok((
        decoded,
        if percent_encode(decoded, reserved).flat_map(str::bytes).eq(raw.iter().copied()) { b"" } else { raw },
    ))
}

fn parse_user<'a>(arena: &'a Arena, text: &'a [u8]) -> Parsed<Value<'a>> {
    if !text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-._:~!$&'()*+,;=%@".contains(byte)) {
        return Err("the user or password has a character that must be escaped");
    }
    let member = |key, text| unescape_url(arena, text, false).map(|text| (key, Value::String(text))).ok_or(BAD_PERCENT);
    let (name, password) = cut(text, b':');
    Ok(Value::object(
        arena,
        [member("name", name)?].into_iter().chain(password.map(|text| member("password", text)).transpose()?),
    ))
}

fn parse_host<'a>(arena: &'a Arena, text: &'a [u8]) -> Parsed<&'a [u8]> {
    let is_port = |port: &[u8]| port.is_empty() || port[0] == b':' && port[1..].iter().all(u8::is_ascii_digit);
    let is_well_formed = match memchr::memrchr(b'[', text) {
        Some(1..) => false,
        Some(0) => {
            let (address, port) = cut(&text[1..], b']');
            let address =
                str::from_utf8(cut(address, b'%').0).ok().and_then(|address| address.parse::<Ipv6Addr>().ok());
            address.is_some() && port.is_some_and(is_port)
        }
        None => memchr::memrchr(b':', text).is_none_or(|at| is_port(&text[at..])),
    };
    let is_allowed = |(at, byte): (usize, &u8)| match byte {
        b'%' => text[at..].starts_with(b"%25") || text.get(at + 1).is_some_and(|digit| *digit >= b'8'),
        _ => !byte.is_ascii() || byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:[]<>\"".contains(byte),
    };
    let host = unescape_url(arena, text, false).filter(|_| is_well_formed && text.iter().enumerate().all(is_allowed));
    host.ok_or("the host or port is not valid")
}
