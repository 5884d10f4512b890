//! The fields that a scan extracts from each fault, and the cause that it is grouped by.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use catchment_envelope::{Envelope, Fault, Glance, Origin, Source};
use foldhash::HashMap;
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

/// How many serialized causes are cached, so that each is parsed once.
const MAX_CACHED_CAUSES: usize = 8192;

/// Identifies a cause in one stage. It is a hash, so it is the same in every run and on every machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(Option<[u8; 5]>);

impl GroupId {
    /// The faults whose causes came after a stage's first [`MAX_GROUPS`](crate::MAX_GROUPS). No filter accepts it.
    pub const OTHER: Self = Self(None);

    pub(crate) fn new(stage_id: &str, envelope: &Envelope<'_>) -> Self {
        let Cause { code, kind, name, label, path, shape } = Cause::from(envelope);
        let parts = serde_json::to_vec(&(stage_id, code, kind, name, label, path, shape)).expect("plain data");
        Self(Sha256::digest(parts).first_chunk().copied())
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map_or("other".to_owned(), hex::encode))
    }
}

impl FromStr for GroupId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match hex::FromHex::from_hex(text) {
            Ok(bytes) => Ok(Self(Some(bytes))),
            Err(_) if text == "other" => Ok(Self::OTHER),
            Err(_) => Err("a group is ten hexadecimal digits, as `faults list` prints them"),
        }
    }
}

impl Serialize for GroupId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What the faults of a group share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Cause {
    pub code: i64,
    pub kind: String,
    /// The step's type, label and path in the topology.
    pub name: String,
    pub label: String,
    pub path: String,
    /// The message, without anything that came from a record.
    pub shape: String,
}

impl From<&Envelope<'_>> for Cause {
    fn from(envelope: &Envelope<'_>) -> Self {
        let Envelope { code, kind, name, label, path, shape, what, .. } = envelope;
        let [kind, name, label, path, shape] =
            [kind, name, label, path, shape.as_ref().unwrap_or(what)].map(|text| text.to_string());
        Self { code: *code, kind, name, label, path, shape }
    }
}

pub(crate) struct FaultSummary<'a> {
    pub id: Cow<'a, [u8]>,
    pub group: GroupId,
    pub code: i64,
    pub source: Source<'a>,
    /// See [`Origin`].
    pub topic_id: Option<Cow<'a, str>>,
    pub pass: i64,
    pub attempt: u32,
    /// The two slices of the original value, if they can be found without a full parse.
    pub inline: Option<[&'a [u8]; 2]>,
}

impl FaultSummary<'_> {
    #[inline]
    pub fn get_origin(&self) -> Origin<'_> {
        Origin { topic_id: self.topic_id.as_deref(), pass: self.pass }
    }
}

/// Parses the faults of one stage.
pub(crate) struct FaultParser<'s> {
    stage_id: &'s str,
    cause_cache: HashMap<Box<[u8]>, (GroupId, i64)>,
}

impl<'s> FaultParser<'s> {
    pub fn new(stage_id: &'s str) -> Self {
        Self { stage_id, cause_cache: HashMap::default() }
    }

    /// Returns `None` for a record that is not a fault.
    #[inline]
    pub fn parse<'a>(&mut self, value: Option<&'a [u8]>) -> Option<FaultSummary<'a>> {
        let glance = Glance::at(value?);
        if let Some(Glance { id, cause, topic, partition, offset, timestamp, attempt, origin, inline }) = glance
            && let Some(&(group, code)) = self.cause_cache.get(cause)
        {
            let source = Source { topic: topic.into(), partition, offset, timestamp };
            let (topic_id, Origin { pass, .. }) = (origin.topic_id.map(Cow::Borrowed), origin);
            return Some(FaultSummary { id: id.into(), group, code, source, topic_id, pass, attempt, inline });
        }
        self.parse_envelope(value?, glance)
    }

    #[cold]
    fn parse_envelope<'a>(&mut self, value: &'a [u8], glance: Option<Glance<'a>>) -> Option<FaultSummary<'a>> {
        let envelope = Fault::parse(value).ok()?.envelope;
        let group = GroupId::new(self.stage_id, &envelope);
        let Envelope { id, code, source, source_topic_id: topic_id, pass, attempt, .. } = envelope;
        if self.cause_cache.len() == MAX_CACHED_CAUSES {
            self.cause_cache.clear();
        }
        // A cause that Catchment writes is never this long.
        self.cause_cache.extend(glance.filter(|it| it.cause.len() < 4096).map(|it| (it.cause.into(), (group, code))));
        let (id, pass) = (id.into_owned().into_bytes().into(), pass.unwrap_or(0));
        Some(FaultSummary { id, group, code, source, topic_id, pass, attempt, inline: None })
    }
}
