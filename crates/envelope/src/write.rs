//! Turns a failed input into its fault record.
//!
//! In a storm every record comes through here, so the JSON is assembled by hand in a buffer that is used again.
//! A property test holds it to [`Envelope`](crate::Envelope).

use std::io::Write;

use bumpalo::Bump;
use catchment_record::{Input, Record};
use jiff::Timestamp;

use crate::json::{self, Assemble, ERROR_KEY};
use crate::{FailedUndo, Kind, Origin, Reference, VERSION};

// These caps count escaped bytes. Together they keep every envelope within `FaultWriter::MIN_LIMIT`.
const MOST_WHAT: usize = 1024;
const MOST_NAME: usize = 256;
const MOST_UNDOS: usize = 16;

/// Why a record failed, and at which step.
#[derive(Clone, Copy, Debug)]
pub struct Cause<'a> {
    /// The message. It is cut to 1 KiB.
    pub what: &'a str,
    /// The message without anything that came from the record, if that may differ.
    pub shape: Option<&'a str>,
    pub code: i64,
    pub kind: Kind,
    /// The step's type, such as `mapping`.
    pub name: &'a str,
    pub label: &'a str,
    pub path: &'a str,
    /// Counts from 1.
    pub attempt: u32,
    pub origin: Origin<'a>,
    pub failed_undos: &'a [FailedUndo<'a>],
}

impl<'a> Cause<'a> {
    /// A first failure with its kind's own code, at no step in particular.
    pub fn new(kind: Kind, what: &'a str) -> Self {
        let (shape, name, label, path, origin, failed_undos) = Default::default();
        Self { what, shape, code: kind.code(), kind, name, label, path, attempt: 1, origin, failed_undos }
    }
}

/// How much of the original a fault record may hold.
#[derive(Clone, Copy, Debug)]
pub struct WriteOptions<'o> {
    /// The fault topic's `max.message.bytes`: at least [`FaultWriter::MIN_LIMIT`].
    pub limit: usize,
    /// Never copy the value.
    pub reference_only: bool,
    /// Whether the value is a valid UTF-8 JSON object with no BOM and no `_error` key, where the caller has parsed
    /// it already. `None` costs a parse.
    pub known_json_object: Option<bool>,
    /// What a value in another format than JSON decodes to: a compact JSON object with no `_error` key.
    pub decoded_fields: Option<&'o [u8]>,
}

/// Writes the fault records of one stage.
#[derive(Clone, Debug)]
pub struct FaultWriter {
    /// From the envelope's key to the topic in its `id`.
    opening: Vec<u8>,
    /// From the end of `kind` to the start of `name`.
    identity: Vec<u8>,
    node: Vec<u8>,
    /// The last time of failure, with its text. A batch's faults mostly share one.
    clock: (Option<i64>, Vec<u8>),
    envelope: Vec<u8>,
    next_id: Option<String>,
    next_reference: Option<Reference>,
}

impl FaultWriter {
    /// The least limit under which every fault record is sure to fit.
    pub const MIN_LIMIT: usize = 16 * 1024;

    /// The limit that a fault topic needs in order to hold whole any record of up to `input_limit` bytes.
    pub const fn limit_for(input_limit: usize) -> usize {
        json::base64_length(input_limit).saturating_add(Self::MIN_LIMIT)
    }

    pub fn new(topology: &str, revision: &str, stage: &str, node: &str) -> Self {
        let join = |parts: &[(&str, &str)], end: &str| {
            let mut out = Vec::new();
            for (before, text) in parts {
                out.put(before);
                out.put_capped(text, MOST_NAME);
            }
            out.put(end);
            out
        };
        let identity = [(r#"","topology":""#, topology), (r#"","revision":""#, revision), (r#"","stage":""#, stage)];
        Self {
            opening: join(&[(&id_key(), stage)], "/"),
            identity: join(&identity, r#"","name":""#),
            node: join(&[(r#","node":""#, node)], "\""),
            clock: (None, Vec::new()),
            envelope: Vec::new(),
            next_id: None,
            next_reference: None,
        }
    }

    /// Gives the next fault this `id`, for a record from a source that has no offsets.
    pub fn name_next(&mut self, id: &str) {
        self.next_id = Some(id.to_owned());
    }

    /// Says what the source holds, for a next fault whose value has been changed since. A reference is then to that.
    pub fn refer_next(&mut self, source: Reference) {
        self.next_reference = Some(source);
    }

    /// The fault record of `input`, whose [`Record::size`] is always within the limit.
    ///
    /// What does not fit is given up in this order: the value, which becomes a reference; the headers; the key.
    pub fn write<'a>(
        &mut self,
        input: &Input<'a>,
        cause: &Cause<'_>,
        now_ms: i64,
        options: WriteOptions<'_>,
        arena: &'a Bump,
    ) -> Record<'a> {
        self.describe(input, cause, now_ms);
        let (cut_undos, source) = (cause.failed_undos.len() > MOST_UNDOS, self.next_reference.take());
        let mut fault = Record { value: None, timestamp: now_ms, ..input.record };
        let room = |fault: &Record<'_>| options.limit.saturating_sub(fault.size());

        match input.record.value {
            None => self.envelope.put(r#","payload":"null""#),
            Some(value) => {
                if !options.reference_only
                    && let Some(whole) = self.embed(value, options, cut_undos, room(&fault), arena)
                {
                    return Record { value: Some(whole), ..fault };
                }
                let Reference { length, sha256 } = source.unwrap_or_else(|| Reference::to(value));
                self.envelope.put(r#","payload":"reference","length":"#);
                self.envelope.put_number(length);
                self.envelope.put(r#","sha256":"#);
                self.envelope.put_string(&sha256);
            }
        }

        let (key, headers, unclosed) = (fault.key, fault.headers, self.envelope.len());
        for (keeps_key, keeps_headers) in [(true, true), (true, false), (false, true), (false, false)] {
            fault.key = key.filter(|_| keeps_key);
            fault.headers = if keeps_headers { headers } else { &[] };
            self.envelope.truncate(unclosed);
            self.close(key.is_some() && !keeps_key, !headers.is_empty() && !keeps_headers, cut_undos);
            if self.envelope.len() + "{}".len() <= room(&fault) {
                break;
            }
        }
        Record { value: Some(concat(arena, &[b"{", &self.envelope, b"}"])), ..fault }
    }

    /// Starts the envelope, with every field that does not depend on the payload.
    fn describe(&mut self, input: &Input<'_>, cause: &Cause<'_>, now_ms: i64) {
        if self.clock.0 != Some(now_ms) {
            self.clock.0 = Some(now_ms);
            self.clock.1.clear();
            let time = Timestamp::from_millisecond(now_ms).unwrap_or(Timestamp::UNIX_EPOCH);
            write!(self.clock.1, r#"}},"failed_at":"{time:.3}","attempt":"#).expect("writing to memory cannot fail");
        }
        let out = &mut self.envelope;
        let since = |out: &Vec<u8>, start: usize| start..out.len();
        out.clear();
        out.extend_from_slice(&self.opening);
        out.put_capped(input.topic, MOST_NAME);
        let topic = since(out, self.opening.len());
        if let Some(topic_id) = cause.origin.topic_id {
            out.put("@");
            out.put_capped(topic_id, MOST_NAME);
        }
        out.put("/");
        out.put_number(input.partition.0);
        out.put("/");
        let offset_start = out.len();
        out.put_number(input.offset.0);
        let offset = since(out, offset_start);
        out.put("/");
        out.put_number(cause.attempt);
        let id_end = out.len();
        out.put(r#"","what":""#);
        out.put_capped(cause.what, MOST_WHAT);
        if let Some(shape) = cause.shape.filter(|shape| *shape != cause.what) {
            out.put(r#"","shape":""#);
            out.put_capped(shape, MOST_WHAT);
        }
        out.put(r#"","code":"#);
        out.put_number(cause.code);
        out.put(r#","kind":""#);
        out.put(cause.kind.as_str());
        out.extend_from_slice(&self.identity);
        out.put_capped(cause.name, MOST_NAME);
        out.put(r#"","label":""#);
        out.put_capped(cause.label, MOST_NAME);
        out.put(r#"","path":""#);
        out.put_capped(cause.path, MOST_NAME);
        out.put(r#"","source":{"topic":""#);
        out.extend_from_within(topic);
        out.put(r#"","partition":"#);
        out.put_number(input.partition.0);
        out.put(r#","offset":"#);
        out.extend_from_within(offset);
        out.put(r#","timestamp":"#);
        out.put_number(input.record.timestamp);
        out.extend_from_slice(&self.clock.1);
        out.put_number(cause.attempt);
        if let Some(topic_id) = cause.origin.topic_id {
            out.put(r#","source_topic_id":""#);
            out.put_capped(topic_id, MOST_NAME);
            out.put("\"");
        }
        if cause.origin.pass != 0 {
            out.put(r#","pass":"#);
            out.put_number(cause.origin.pass);
        }
        out.extend_from_slice(&self.node);
        if !cause.failed_undos.is_empty() {
            for (index, undo) in cause.failed_undos.iter().take(MOST_UNDOS).enumerate() {
                out.put(if index == 0 { r#","failed_undos":[{"path":""# } else { r#",{"path":""# });
                out.put_capped(&undo.path, MOST_NAME);
                out.put(r#"","what":""#);
                out.put_capped(&undo.what, MOST_NAME);
                out.put("\"}");
            }
            out.put("]");
        }
        if let Some(id) = self.next_id.take() {
            let mut start = id_key().into_bytes();
            start.put_capped(&id, MOST_NAME);
            out.splice(..id_end, start);
        }
    }

    /// The fault's value with the whole original in it. Where that exceeds `room`, the envelope is left as it was.
    fn embed<'a>(
        &mut self,
        value: &[u8],
        options: WriteOptions<'_>,
        cut_undos: bool,
        room: usize,
        arena: &'a Bump,
    ) -> Option<&'a [u8]> {
        if value.len() > room {
            return None;
        }
        let described = self.envelope.len();
        let (before, after);
        if json::has_braces(value) && options.known_json_object.unwrap_or_else(|| can_be_inline(value)) {
            self.envelope.put(r#","payload":"inline""#);
            (before, after) = split_object(value);
        } else {
            self.envelope.put(r#","payload":"base64","raw":""#);
            self.envelope.put_base64(value);
            self.envelope.put("\"");
            (before, after) = split_object(options.decoded_fields.unwrap_or(b"{}"));
        }
        let comma: &[u8] = if before.trim_ascii_end().ends_with(b"{") { b"" } else { b"," };
        self.close(false, false, cut_undos);
        if before.len() + comma.len() + self.envelope.len() + after.len() > room {
            self.envelope.truncate(described);
            return None;
        }
        Some(concat(arena, &[before, comma, &self.envelope, after]))
    }

    /// Ends the envelope, saying what was left out.
    #[inline]
    fn close(&mut self, key: bool, headers: bool, undos: bool) {
        if key || headers || undos {
            self.envelope.put(r#","omitted":["#);
            for (omitted, name) in [(key, r#""key","#), (headers, r#""headers","#), (undos, r#""failed_undos","#)] {
                self.envelope.put(if omitted { name } else { "" });
            }
            self.envelope.pop();
            self.envelope.put("]");
        }
        self.envelope.put("}");
    }
}

/// The start of an envelope, up to the text of its `id`.
fn id_key() -> String {
    format!(r#""{ERROR_KEY}":{{"v":{VERSION},"id":""#)
}

/// Splits a JSON object before its closing brace.
fn split_object(object: &[u8]) -> (&[u8], &[u8]) {
    object.split_at(object.trim_ascii_end().len() - 1)
}

fn can_be_inline(value: &[u8]) -> bool {
    let mut taken = false;
    str::from_utf8(value)
        .is_ok_and(|text| json::members(text, |member| taken |= json::unquote(member.key) == ERROR_KEY))
        && !taken
}

#[inline]
fn concat<'a>(arena: &'a Bump, parts: &[&[u8]]) -> &'a [u8] {
    let mut whole = bumpalo::collections::Vec::new_in(arena);
    whole.extend_from_slices_copy(parts);
    whole.into_bump_slice()
}
