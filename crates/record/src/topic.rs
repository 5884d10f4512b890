//! Topics, and the settings that decide which records they accept.

use std::fmt;

use crate::compression::fits_compressed;
use crate::{Record, TopicId};

/// A topic as it was when the broker described it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    pub id: TopicId,
    pub partitions: usize,
    pub max_record_bytes: usize,
    pub compacted: bool,
    /// `None` keeps records for ever.
    pub retention_ms: Option<i64>,
    /// The size at which a partition starts to lose its oldest records.
    pub retention_bytes: Option<i64>,
    /// Whether the broker has described its settings. If not, those here are Kafka's defaults.
    pub has_settings: bool,
    /// How long a record is safe from compaction.
    pub segment_ms: i64,
    /// How long compaction keeps a tombstone.
    pub delete_retention_ms: i64,
    max_ahead_ms: i64,
    max_behind_ms: i64,
}

impl Topic {
    /// Kafka's default for `max.message.bytes`.
    pub const DEFAULT_MAX_RECORD_BYTES: usize = 1_048_588;

    /// `setting` looks up a topic setting under Kafka's name.
    pub fn new<'a>(name: &str, partitions: usize, setting: impl Fn(&str) -> Option<&'a str>) -> Self {
        let number = |key| setting(key).and_then(|text| text.parse::<i64>().ok()).filter(|n| *n >= 0);
        let policy = setting("cleanup.policy").unwrap_or("delete");
        let retention = |key| number(key).filter(|_| policy.contains("delete"));
        let uses_append_time = setting("message.timestamp.type") == Some("LogAppendTime");
        let tolerance = |key| number(key).filter(|_| !uses_append_time).unwrap_or(i64::MAX);
        Self {
            name: name.to_owned(),
            id: TopicId::default(),
            partitions,
            max_record_bytes: number("max.message.bytes").map_or(Self::DEFAULT_MAX_RECORD_BYTES, |n| n as usize),
            compacted: policy.contains("compact"),
            retention_ms: retention("retention.ms"),
            retention_bytes: retention("retention.bytes"),
            has_settings: true,
            segment_ms: number("segment.ms").unwrap_or(7 * 24 * 3_600_000),
            delete_retention_ms: number("delete.retention.ms").unwrap_or(24 * 3_600_000),
            max_ahead_ms: tolerance("message.timestamp.after.max.ms"),
            max_behind_ms: tolerance("message.timestamp.before.max.ms"),
        }
    }

    /// A description that also stands for any later topic of this name.
    #[must_use]
    pub fn without_id(&self) -> Self {
        Self { id: TopicId::default(), ..self.clone() }
    }

    /// Predicts whether the topic would refuse a record, which is far cheaper than aborting a transaction.
    ///
    /// Size is judged before compression.
    #[inline]
    pub fn check_record(&self, record: &Record<'_>, now_ms: i64) -> Result<(), Refusal> {
        let size = record.size();
        if size > self.max_record_bytes {
            return Err(Refusal::TooLarge { size, limit: self.max_record_bytes });
        }
        self.check_key_and_timestamp(record, now_ms)
    }

    /// [`Self::check_record`], which also accepts a record that is within the limit only when it is compressed alone.
    #[inline]
    pub fn check_compressed_record(&self, record: &Record<'_>, now_ms: i64) -> Result<(), Refusal> {
        match self.check_record(record, now_ms) {
            Err(Refusal::TooLarge { limit, .. }) if fits_compressed(record, limit) => {
                self.check_key_and_timestamp(record, now_ms)
            }
            result => result,
        }
    }

    #[inline]
    fn check_key_and_timestamp(&self, record: &Record<'_>, now_ms: i64) -> Result<(), Refusal> {
        if self.compacted && record.key.is_none() {
            Err(Refusal::NoKey)
        } else if record.timestamp.saturating_sub(now_ms) > self.max_ahead_ms {
            Err(Refusal::TooFarAhead { limit_ms: self.max_ahead_ms })
        } else if record.timestamp >= 0 && now_ms - record.timestamp > self.max_behind_ms {
            Err(Refusal::TooFarBehind { limit_ms: self.max_behind_ms })
        } else {
            Ok(())
        }
    }
}

/// Why a topic does not accept a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    TooLarge { size: usize, limit: usize },
    NoKey,
    TooFarAhead { limit_ms: i64 },
    TooFarBehind { limit_ms: i64 },
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge { size, limit } => {
                write!(f, "the record takes {size} bytes, and the topic's max.message.bytes is {limit}")
            }
            Self::NoKey => f.write_str("the record has no key, and the topic is compacted"),
            Self::TooFarAhead { limit_ms } => {
                write!(f, "the record's timestamp is more than {limit_ms} ms ahead (message.timestamp.after.max.ms)")
            }
            Self::TooFarBehind { limit_ms } => {
                write!(f, "the record's timestamp is more than {limit_ms} ms old (message.timestamp.before.max.ms)")
            }
        }
    }
}
