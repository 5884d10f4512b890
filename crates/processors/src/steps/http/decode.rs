//! Removes a response's content codings, and transcodes its text to UTF-8.

use std::borrow::Cow;

use catchment_bloblang::compression::{Codec, CodecError};
use catchment_text::TranscodeError;
use mime::Mime;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, TRANSFER_ENCODING};

/// The messages quote no header, since a server may echo a record in one.
#[derive(Debug, thiserror::Error)]
pub(super) enum DecodeError {
    #[error("the response has a content coding other than gzip, deflate and zstd; remove it from `Accept-Encoding`")]
    UnknownCoding,
    #[error("the response is not valid in its content coding")]
    Corrupt,
    #[error("the response is longer than `max_response_bytes`, which is {0}")]
    TooLarge(usize),
    #[error("cannot decode the response: {0}")]
    Charset(#[from] TranscodeError),
}

/// Returns `body` as `headers` say that it must be read. It is borrowed if they change nothing.
pub(super) fn decode_body<'b>(
    headers: &HeaderMap,
    body: &'b [u8],
    max_bytes: usize,
) -> Result<Cow<'b, [u8]>, DecodeError> {
    let mut body = Cow::Borrowed(body);
    // The response to `HEAD` has the headers of a body that it lacks.
    if body.is_empty() {
        return Ok(body);
    }
    let values = headers.get_all(CONTENT_ENCODING).iter().chain(headers.get_all(TRANSFER_ENCODING));
    let codings: Vec<_> = values.flat_map(|value| value.as_bytes().split(|byte| *byte == b',')).collect();
    for coding in codings.into_iter().rev() {
        let codec = match coding.trim_ascii().to_ascii_lowercase().as_slice() {
            b"" | b"identity" | b"chunked" => continue,
            b"gzip" | b"x-gzip" => Codec::Gzip,
            b"deflate" if has_zlib_header(&body) => Codec::Zlib,
            // RFC 9110 section 8.4.1.2 notes that some servers omit the zlib wrapper.
            b"deflate" => Codec::Flate,
            b"zstd" => Codec::Zstd,
            _ => return Err(DecodeError::UnknownCoding),
        };
        let mut decoded = Vec::new();
        codec.decompress_up_to(max_bytes, &body, &mut decoded).map_err(|error| match error {
            CodecError::TooLarge => DecodeError::TooLarge(max_bytes),
            _ => DecodeError::Corrupt,
        })?;
        body = Cow::Owned(decoded);
    }
    if let Some(media_type) = find_text_type(headers)
        && let Some(charset) = media_type.get_param(mime::CHARSET)
        && !is_mislabelled_json(&media_type, &body)
        && let Some(text) = catchment_text::transcode(&body, charset.as_str())?
    {
        body = Cow::Owned(text.into_bytes());
    }
    if body.len() > max_bytes { Err(DecodeError::TooLarge(max_bytes)) } else { Ok(body) }
}

/// Makes `headers` describe the result of [`decode_body`], since `extract_headers` may copy them to the output.
pub(super) fn update_headers(headers: &mut HeaderMap, decoded_length: usize) {
    headers.remove(CONTENT_ENCODING);
    if let Some(length) = headers.get_mut(reqwest::header::CONTENT_LENGTH) {
        *length = decoded_length.into();
    }
    if let Some(media_type) = find_text_type(headers).filter(|it| it.get_param(mime::CHARSET).is_some()) {
        let value = format!("{}; charset=utf-8", media_type.essence_str());
        headers.insert(CONTENT_TYPE, value.parse().expect("a media type is a valid header value"));
    }
}

fn has_zlib_header(body: &[u8]) -> bool {
    body.first_chunk().is_some_and(|header| header[0] & 0x0f == 8 && u16::from_be_bytes(*header).is_multiple_of(31))
}

/// Some servers add a `charset` to every type, including images and archives.
fn find_text_type(headers: &HeaderMap) -> Option<Mime> {
    // RFC 9110 allows white space around `;`, and empty parameters. The parser does not.
    let parts = headers.get(CONTENT_TYPE)?.to_str().ok()?.split(';').map(str::trim).filter(|part| !part.is_empty());
    let media_type: Mime = parts.collect::<Vec<_>>().join("; ").parse().ok()?;
    let syntax = media_type.suffix().unwrap_or(media_type.subtype()).as_str().trim_start_matches("x-");
    let is_text = matches!(syntax, "json" | "ndjson" | "xml" | "yaml" | "csv" | "javascript" | "www-form-urlencoded");
    (is_text || media_type.type_() == mime::TEXT).then_some(media_type)
}

/// JSON has no `charset` parameter (RFC 8259 section 11), so valid UTF-8 overrides one. In UTF-16 it has NUL bytes.
fn is_mislabelled_json(media_type: &Mime, body: &[u8]) -> bool {
    media_type.suffix().unwrap_or(media_type.subtype()) == mime::JSON
        && str::from_utf8(body).is_ok()
        && !body.contains(&0)
}
