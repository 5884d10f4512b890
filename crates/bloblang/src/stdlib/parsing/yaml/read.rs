//! Builds a value from YAML events.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use catchment_text::strip_bom;
use granit_parser::{Event, Options, Parser, ScalarStyle, StrInput, Tag};

use super::scalar::resolve;
use crate::limits::{MAX_ELEMENTS, MAX_VALUE_DEPTH};
use crate::stdlib::{Call, Outcome};
use crate::{Object, RuntimeError, Value};
use catchment_value::Fallible;
use catchment_value::stack::with_stack_at;

pub(super) fn document<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let text = simdutf8::basic::from_utf8(strip_bom(call.target_bytes()?))
        .map_err(|_| call.fail("the text is not valid UTF-8"))?;
    call.arena.charge_steps(text.len())?;
    let mut options = Options::default();
    (options.flow_nesting_limit, options.block_nesting_limit) = (MAX_VALUE_DEPTH + 1, MAX_VALUE_DEPTH + 1);
    options.strict_indentation = false;
    let parser = Parser::new_from_str_with_options(text, options);
    let (mut reader, mut document) = (Reader { call, parser, anchors: HashMap::new(), size: 0 }, None);
    while let Some(event) = reader.next_node()? {
        match (document, reader.node(event, 0)?) {
            (None, value) => document = Some(value),
            _ => return Err(call.fail("the text has more than one YAML document")),
        }
    }
    Ok(document.unwrap_or_default())
}

struct Reader<'r, 'c, 'a> {
    call: &'r Call<'c, 'a>,
    parser: Parser<'a, StrInput<'a>>,
    /// An alias shares the anchor's value, but counts for its whole size.
    anchors: HashMap<usize, (Value<'a>, usize)>,
    size: usize,
}

impl<'a> Reader<'_, '_, 'a> {
    /// The start of the next node, or `None` at the end of a collection or of the text.
    fn next_node(&mut self) -> Fallible<'a, Option<Event<'a>>> {
        for event in &mut self.parser {
            // The parser's own text may quote the input.
            let at = |error: granit_parser::ScanError| {
                format!("line {}, column {}", error.marker().line(), error.marker().col() + 1)
            };
            match event.map_err(|error| self.call.fail_with(&["the text is not valid YAML at ", &at(error)]))?.0 {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                event if event.is_node() => return Ok(Some(event)),
                _ => {}
            }
        }
        Ok(None)
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Outcome<'a> {
        let (anchor, size_before) = (event.anchor_id(), self.size);
        self.size += 1;
        let value = match event {
            Event::Scalar { value, style, tag, .. } => self.scalar(self.keep(value), style, tag.as_deref())?,
            Event::Alias { anchor_id, .. } => {
                let (value, size) =
                    *self.anchors.get(&anchor_id).ok_or_else(|| self.call.fail("a YAML anchor contains itself"))?;
                self.size += size;
                value
            }
            _ if depth >= MAX_VALUE_DEPTH => return Err(RuntimeError::TOO_DEEP),
            Event::SequenceStart { .. } => with_stack_at(depth, || self.sequence(depth))?,
            _ => with_stack_at(depth, || self.mapping(depth))?,
        };
        self.call.arena.check_element_count(self.size.min(MAX_ELEMENTS + 1))?;
        self.anchors.extend(anchor.map(|anchor| (anchor, (value, self.size - size_before))));
        Ok(value)
    }

    fn keep(&self, text: Cow<'a, str>) -> &'a str {
        match text {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => self.call.arena.bump().alloc_str(&text),
        }
    }

    fn scalar(&self, text: &'a str, style: ScalarStyle, tag: Option<&Tag>) -> Outcome<'a> {
        let (arena, unfit) = (self.call.arena, || self.call.fail("a YAML scalar does not suit its tag"));
        let Some(tag) = tag else {
            return Ok(if matches!(style, ScalarStyle::Plain { .. }) { resolve(arena, text) } else { text.into() });
        };
        match (tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref().unwrap_or_default(), resolve(arena, text)) {
            ("binary", _) => {
                let bytes = arena.build_bytes(|out| {
                    BASE64_STANDARD.decode_vec(text.replace(['\r', '\n'], ""), out).map_err(|_| unfit())
                });
                bytes.map(Value::String)
            }
            ("float", Value::Int(integer)) => Ok((integer as f64).into()),
            ("null", value @ Value::Null)
            | ("bool", value @ Value::Bool(_))
            | ("int", value @ (Value::Int(_) | Value::Uint(_)))
            | ("float", value @ Value::Float(_))
            | ("timestamp", value @ Value::Time(_)) => Ok(value),
            ("null" | "bool" | "int" | "float" | "timestamp", _) => Err(unfit()),
            _ => Ok(text.into()),
        }
    }

    fn sequence(&mut self, depth: usize) -> Outcome<'a> {
        let mut items = bumpalo::collections::Vec::new_in(self.call.arena.bump());
        while let Some(event) = self.next_node()? {
            items.push(self.node(event, depth + 1)?);
        }
        Ok(items.into())
    }

    fn mapping(&mut self, depth: usize) -> Outcome<'a> {
        let (call, mut members, mut merged) = (self.call, Object::EMPTY, None);
        while let Some(event) = self.next_node()? {
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = match self.node(event, depth + 1)? {
                Value::Array(_) | Value::Object(_) => return Err(call.fail("a YAML key is not a scalar")),
                key => crate::stdlib::parsing::key(call, key.to_text(call.arena)?)?,
            };
            let value = self.next_node()?.map_or(Ok(Value::Null), |event| self.node(event, depth + 1))?;
            if if is_merge { merged.replace(value).is_some() } else { members.get(key).is_some() } {
                return Err(call.fail("a YAML mapping has the same key twice"));
            } else if !is_merge {
                members = members.set(call.arena, key, value);
            }
        }
        let sources = merged.map(|merged| merged.as_array().map_or(vec![merged], |array| array.iter().collect()));
        for source in sources.unwrap_or_default() {
            for (key, value) in source.as_object().ok_or_else(|| call.fail("`<<` can only merge mappings"))?.iter() {
                if members.get(key).is_none() {
                    members = members.set(call.arena, key, value);
                }
            }
        }
        Ok(members.into())
    }
}
