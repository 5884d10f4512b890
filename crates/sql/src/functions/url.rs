//! Functions of URLs, on Bloblang's parser. As in ksqlDB and Flink, an invalid URL gives null.

use catchment_bloblang::stdlib::shared::{Url, escape_url_query, split_query, unescape_url};
use catchment_value::{Arena, Value};

use super::parameter::Parameter;
use super::text::read_bytes;
use super::{Answer, Builtin, InvalidArgument, build_string, preparing, strict, wrap_closure};

type SelectPart = for<'a> fn(&Url<'a>, &'a Arena) -> Option<&'a [u8]>;

/// The parts that `PARSE_URL` names.
const PARTS: [(&str, SelectPart); 8] = [
    ("PROTOCOL", |url, arena| Some(arena.bump().alloc_slice_fill_iter(url.scheme.iter().map(u8::to_ascii_lowercase)))),
    ("AUTHORITY", |url, _| url.authority),
    ("USERINFO", |url, _| url.user_info),
    ("HOST", |url, _| Some(split_port(url.host).0)),
    ("PATH", |url, _| Some(get_path(url))),
    ("QUERY", |url, _| url.query),
    ("REF", |url, _| url.fragment),
    ("FILE", |url, arena| match url.query {
        Some(query) => Some(arena.bump().alloc_slice_copy(&[get_path(url), b"?", query].concat())),
        None => Some(get_path(url)),
    }),
];

pub(super) static FUNCTIONS: &[Builtin] = &[
    preparing(&["PARSE_URL"], 2..=3, |literals| {
        if literals.len() == 3 {
            let part = Parameter::new(literals, 1, |name, _| {
                name.eq_ignore_ascii_case("QUERY")
                    .then_some(())
                    .ok_or_else(|| InvalidArgument::new("only the part QUERY takes a key"))
            })?;
            return wrap_closure(move |args, arena| {
                part.get(args, arena)?;
                let key = read_bytes(args[2], arena)?;
                select_raw(args[0], arena, |url| {
                    split_query(url.query?).find(|(name, value)| *name == key && value.is_some())?.1
                })
            });
        }
        let part = Parameter::new(literals, 1, |name, _| {
            let part = PARTS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
            part.map(|(_, select)| *select).ok_or_else(|| {
                InvalidArgument::new("unknown part of a URL")
                    .help("the parts are PROTOCOL, AUTHORITY, USERINFO, HOST, PATH, QUERY, REF and FILE")
            })
        })?;
        wrap_closure(move |args, arena| {
            let select = *part.get(args, arena)?;
            select_raw(args[0], arena, |url| select(url, arena))
        })
    }),
    strict(&["URL_EXTRACT_PROTOCOL"], 1..=1, |args, arena| select_raw(args[0], arena, |url| Some(url.scheme))),
    strict(&["URL_EXTRACT_HOST"], 1..=1, |args, arena| {
        select_text(args[0], arena, |url| Some(split_port(url.host).0).filter(|host| !host.is_empty()))
    }),
    strict(&["URL_EXTRACT_PORT"], 1..=1, |args, arena| {
        let port = select_text(args[0], arena, |url| split_port(url.host).1)?;
        Ok(port.as_str().and_then(|digits| digits.parse().ok()).map_or(Value::Null, Value::Int))
    }),
    strict(&["URL_EXTRACT_PATH"], 1..=1, |args, arena| {
        select_text(args[0], arena, |url| unescape_url(arena, url.path, false).filter(|_| url.opaque.is_empty()))
    }),
    strict(&["URL_EXTRACT_QUERY"], 1..=1, |args, arena| {
        select_text(args[0], arena, |url| unescape_url(arena, url.query?, false))
    }),
    strict(&["URL_EXTRACT_FRAGMENT"], 1..=1, |args, arena| {
        select_text(args[0], arena, |url| unescape_url(arena, url.fragment?, false))
    }),
    strict(&["URL_EXTRACT_PARAMETER"], 2..=2, |args, arena| {
        let key = read_bytes(args[1], arena)?;
        select_text(args[0], arena, |url| {
            let (_, value) = split_query(url.query?).find(|(name, _)| unescape_url(arena, name, true) == Some(key))?;
            unescape_url(arena, value?, true)
        })
    }),
    strict(&["URL_ENCODE", "URL_ENCODE_PARAM"], 1..=1, |args, arena| {
        let text = read_bytes(args[0], arena)?;
        build_string(arena, |output| escape_url_query(text, output))
    }),
    strict(&["URL_DECODE", "URL_DECODE_PARAM"], 1..=1, |args, arena| {
        convert_lossily(unescape_url(arena, read_bytes(args[0], arena)?, true), arena)
    }),
];

fn get_path<'a>(url: &Url<'a>) -> &'a [u8] {
    if url.opaque.is_empty() { url.path } else { url.opaque }
}

/// Splits `host:port`. The colons of an IPv6 address are inside brackets.
fn split_port(host: &[u8]) -> (&[u8], Option<&[u8]>) {
    match memchr::memrchr(b':', host) {
        Some(index) if !host.ends_with(b"]") => (&host[..index], Some(&host[index + 1..])),
        _ => (host, None),
    }
}

/// A part of an absolute URL, without decoding.
fn select_raw<'a>(text: Value<'a>, arena: &'a Arena, select: impl FnOnce(&Url<'a>) -> Option<&'a [u8]>) -> Answer<'a> {
    select_text(text, arena, |url| if url.scheme.is_empty() { None } else { select(url) })
}

/// A part of an absolute or relative URL.
fn select_text<'a>(text: Value<'a>, arena: &'a Arena, select: impl FnOnce(&Url<'a>) -> Option<&'a [u8]>) -> Answer<'a> {
    convert_lossily(Url::parse(arena, read_bytes(text, arena)?).ok().and_then(|url| select(&url)), arena)
}

/// Percent escapes can encode invalid UTF-8, which becomes U+FFFD as in Java.
fn convert_lossily<'a>(decoded: Option<&'a [u8]>, arena: &'a Arena) -> Answer<'a> {
    match decoded {
        Some(bytes) if str::from_utf8(bytes).is_err() => {
            build_string(arena, |output| output.extend(String::from_utf8_lossy(bytes).bytes()))
        }
        _ => Ok(decoded.map_or(Value::Null, Value::String)),
    }
}
