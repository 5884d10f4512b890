//! Shows a record's headers and position as metadata, and turns metadata back into a record.

use std::cell::{Cell, LazyCell};

use bumpalo::collections::Vec as ArenaVec;
use catchment_bloblang::{Arena, BaseMeta, Message, MetaEdits, Object, Value};
use catchment_formats::Part;
use catchment_record::{Header, Input, Record};
use catchment_secrets::{Scope, has_credentials};

use crate::credentials::mask_in;
use crate::stage_info::StageInfo;
use crate::{Kind, Problem};

pub(crate) const KEY: &str = "kafka_key";
pub(crate) const TOMBSTONE: &str = "kafka_tombstone";
/// What `with_state` shows its steps.
pub(crate) const STATE: &str = "state";
const HTTP_STATUS: &str = "http_status_code";
pub(crate) const LAST_ERROR: &str = "_last_error";
pub(crate) const HTTP_ERROR: &str = "http_error";

/// What the `debezium` step sets. They hold unmasked data, so they are never Kafka or HTTP headers.
pub(crate) const DEBEZIUM_KEYS: [&str; 6] =
    ["debezium_op", "debezium_table", "debezium_time", "debezium_before", "debezium_source", "debezium_unavailable"];

/// The keys that tell of the record itself, in place of any header of the same name.
const RECORD_KEYS: [&str; 6] = [KEY, "kafka_topic", "kafka_partition", "kafka_offset", "kafka_timestamp_ms", TOMBSTONE];

/// Whether Catchment gives this key a meaning of its own, and so never writes it as a header.
pub(crate) fn is_reserved(key: &str) -> bool {
    RECORD_KEYS.contains(&key) || [LAST_ERROR, HTTP_ERROR, HTTP_STATUS].contains(&key)
}

fn value_of(bytes: Option<&[u8]>) -> Value<'_> {
    bytes.map_or(Value::Null, |bytes| str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::string))
}

fn bytes_of<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Option<&'a [u8]>, Problem<'a>> {
    Ok(if value.is_absent() { None } else { Some(value.to_text(arena)?) })
}

/// One input as the steps of a stage see it.
pub(crate) struct InputView<'a> {
    pub stage: &'a StageInfo,
    pub input: &'a Input<'a>,
    pub arena: &'a Arena,
    /// Present if the stream has a `key_format`, and the key is not null.
    pub decoded_key: Cell<Option<&'a Value<'a>>>,
    /// Whether the stream's `format` has decoded the value.
    pub has_decoded_value: Cell<bool>,
}

impl<'a> BaseMeta<'a> for InputView<'a> {
    fn get(&self, key: &str) -> Option<Value<'a>> {
        let (input, record) = (self.input, &self.input.record);
        Some(match key {
            KEY => self.decoded_key.get().map_or_else(|| value_of(record.key), |key| *key),
            "kafka_topic" => Value::string(input.topic),
            "kafka_partition" => Value::Int(input.partition.0.into()),
            "kafka_offset" => Value::Int(input.offset.0),
            "kafka_timestamp_ms" => Value::Int(record.timestamp),
            TOMBSTONE => Value::Bool(record.value.is_none()),
            _ => value_of(record.headers.iter().rfind(|header| header.name == key.as_bytes())?.value),
        })
    }

    fn for_each(&self, visit: &mut dyn FnMut(&'a str, Value<'a>)) {
        for header in self.input.record.headers {
            if let Ok(name) = str::from_utf8(header.name) {
                visit(name, value_of(header.value));
            }
        }
        for key in RECORD_KEYS {
            visit(key, self.get(key).unwrap_or_default());
        }
    }
}

/// Carries an earlier step's new key, or its tombstone, over a mapping that replaced all metadata.
pub(crate) fn keep_record_edits<'a>(before: &MetaEdits<'a>, after: &mut Message<'a>, arena: &'a Arena) {
    for key in [KEY, TOMBSTONE] {
        if let Some(value) = edit_of(before, key)
            && after.meta_edits().is_some_and(|edits| edit_of(edits, key).is_none())
        {
            after.set_meta(arena, key, value);
        }
    }
}

/// Whether `message` has no content, because `input` is a tombstone or a step has made it one.
pub(crate) fn is_tombstone(message: &Message<'_>, input: &Input<'_>) -> bool {
    let is_flagged = || message.meta(TOMBSTONE).and_then(Value::as_bool) == Some(true);
    if input.record.value.is_none() { message.is_untouched() } else { is_flagged() }
}

/// The status that a step has set for the reply. A header of that name has no say in it.
#[cold]
pub(crate) fn http_status<'a>(message: &Message<'a>, arena: &'a Arena) -> Result<Option<u16>, Problem<'a>> {
    let value = message.meta_edits().and_then(|edits| edits.set.get(HTTP_STATUS)).unwrap_or(Value::Null);
    let read = |text| str::from_utf8(text).ok()?.parse().ok().filter(|status| (200..600).contains(status));
    let unfit = Problem::new(Kind::Mapping, "http_status_code must be a whole number from 200 to 599");
    bytes_of(value, arena)?.map(|text| read(text).ok_or(unfit)).transpose()
}

/// What was assigned to `key`, or null if it was deleted by name.
fn edit_of<'a>(edits: &MetaEdits<'a>, key: &str) -> Option<Value<'a>> {
    edits.set.get(key).or_else(|| edits.deleted.get(key).map(|_| Value::Null))
}

impl<'a> InputView<'a> {
    /// The input as the first step sees it. A tombstone's content is empty.
    #[inline]
    pub fn read_message(&'a self) -> Message<'a> {
        Message::new(self.arena, self.input.record.value.unwrap_or_default(), Some(self))
    }

    /// The key that a step has given `message`, which is absent if it was deleted. `meta = @` gives none.
    pub fn find_assigned_key(&self, message: &Message<'a>) -> Option<Value<'a>> {
        let edits = message.meta_edits()?;
        let is_as_read = |key: &Value<'a>| self.get(KEY).is_some_and(|read| read.equals(*key, self.arena) == Ok(true));
        edit_of(edits, KEY).filter(|key| edits.copied.get(KEY).is_none() || !is_as_read(key))
    }

    /// Gives a copy of the input the key and headers of `message`, and returns whether that is a tombstone.
    #[inline(always)]
    pub fn write_metadata(&'a self, message: &Message<'a>, record: &mut Record<'a>) -> Result<bool, Problem<'a>> {
        let mut is_tombstone = self.input.record.value.is_none() && message.is_untouched();
        if let Some(edits) = message.meta_edits() {
            is_tombstone = self.apply_edits(edits, record)?.unwrap_or(is_tombstone);
        }
        if !self.stage.credentials.is_empty() {
            record.headers = self.remove_credentials(record.headers, message);
        }
        Ok(is_tombstone)
    }

    /// Removes the headers that feed a credential, and those that contain the value of such a key.
    #[inline(never)]
    fn remove_credentials(&'a self, headers: &[Header<'a>], message: &Message<'a>) -> &'a [Header<'a>] {
        let credentials = &self.stage.credentials;
        // A step may have deleted or replaced the input's value after copying it.
        let secrets = LazyCell::new(|| {
            let mut secrets = credentials.list_secrets(message, self.arena);
            secrets.extend(credentials.list_secrets(&self.read_message(), self.arena));
            secrets
        });
        let kept = headers.iter().copied().filter(|header| {
            let name = String::from_utf8_lossy(header.name);
            if credentials.contains(&name) {
                return false;
            }
            let value = String::from_utf8_lossy(header.value.unwrap_or_default());
            let has_secret =
                !credentials.public_keys.contains(&*name) && secrets.iter().any(|secret| secret.occurs_in(&value));
            if has_secret {
                self.stage.warn_about_header(&name, "is not written; to write it, list it in `public_metadata`");
            }
            !has_secret
        });
        ArenaVec::from_iter_in(kept, self.arena.bump()).into_bump_slice()
    }

    /// Masks the credentials in the `value` that a step has assigned to the header `name`.
    fn mask_header(&self, name: &str, value: Option<&'a [u8]>) -> Option<&'a [u8]> {
        let Some(text) = value.filter(|_| has_credentials()).and_then(|bytes| str::from_utf8(bytes).ok()) else {
            return value;
        };
        let masked = mask_in(self.arena, text, Scope::Credentials, &[]);
        if masked != text {
            self.stage.warn_about_header(name, "is masked; if the variable holds no secret, name it in --unmask");
        }
        Some(masked.as_bytes())
    }

    /// Sets the key and the headers, and gives what was assigned to `kafka_tombstone`.
    fn apply_edits(&'a self, edits: &MetaEdits<'a>, record: &mut Record<'a>) -> Result<Option<bool>, Problem<'a>> {
        record.headers = self.headers(edits)?;
        if let Some(key) = edit_of(edits, KEY)
            && let key = bytes_of(key, self.arena)?
            && key != record.key
        {
            // A schema id header describes the old key.
            Part::Key.write(record, key, None, self.arena.bump());
        }
        match edits.set.get(TOMBSTONE) {
            None | Some(Value::Null) => Ok(None),
            // `meta = @` copies the flag of a tombstone, which must not discard the content that a step has given it.
            Some(Value::Bool(true)) if self.input.record.value.is_none() && edits.copied.get(TOMBSTONE).is_some() => {
                Ok(None)
            }
            Some(Value::Bool(is_tombstone)) => Ok(Some(is_tombstone)),
            Some(other) => {
                let what = self.arena.join(&["kafka_tombstone must be true or false, but is ", other.described()]);
                Err(Problem::new(Kind::Mapping, what))
            }
        }
    }

    fn headers(&'a self, edits: &MetaEdits<'a>) -> Result<&'a [Header<'a>], Problem<'a>> {
        let arena = self.arena;
        let is_hidden = |name: &str| is_reserved(name) || self.stage.hidden_keys.iter().any(|hidden| hidden == name);
        // `meta = @.without("x")` assigns every other key the value that it had, which must not merge its repeats.
        let as_read = if edits.cleared { self.read_message().all_meta(arena) } else { Object::EMPTY };
        let mut headers = ArenaVec::new_in(arena.bump());
        let mut placed = Object::EMPTY;
        for header in self.input.record.headers {
            let name = str::from_utf8(header.name).ok();
            let Some((name, value)) = name.and_then(|name| Some((name, edits.set.get(name)?))) else {
                if !edits.cleared && name.is_none_or(|name| edits.deleted.get(name).is_none()) {
                    headers.push(*header);
                }
                continue;
            };
            if is_hidden(name) {
                continue;
            }
            let value = bytes_of(value, arena)?;
            if as_read.get(name).is_some_and(|read| read.as_bytes() == value) {
                headers.push(*header);
            } else if placed.get(name).is_none() {
                headers.push(Header { value: self.mask_header(name, value), ..*header });
            }
            placed = placed.set(arena, name, Value::Null);
        }
        for (name, value) in edits.set.iter().filter(|(name, _)| !is_hidden(name) && placed.get(name).is_none()) {
            headers.push(Header { name: name.as_bytes(), value: self.mask_header(name, bytes_of(value, arena)?) });
        }
        Ok(headers.into_bump_slice())
    }
}
