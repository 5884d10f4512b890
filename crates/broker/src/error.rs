//! Errors, typed by what the caller does next.

use std::fmt;
use std::ops::Range;

use catchment_record::{Offset, Partition, Topic};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The broker will never accept some record of this transaction. Abort, and continue without that record.
    #[error("{0}")]
    RecordRejected(String),
    /// A rebalance, a quota or a new client invalidated this transaction. Abort, and read its records again.
    #[error("{0}")]
    TransactionAbortable(String),
    /// The broker is unreachable or the outcome is unknown. A request may still arrive, so trust no offset until a new
    /// producer with the same transactional id has fenced this one.
    #[error("{0}")]
    Unavailable(String),
    /// The transaction timed out, another producer has taken this transactional id, or another member has this
    /// instance id. Reconnect under another transactional id, and with no instance id.
    #[error("{0}")]
    Fenced(String),
    /// The next record to read is not in the log. Retrying will not help.
    #[error("{0}")]
    OffsetOutOfRange(Box<OffsetOutOfRange>),
    /// Retrying will not help.
    #[error("{0}")]
    Fatal(String),
}

impl Error {
    /// Ends the text of every error that a missing ACL causes.
    pub const DENIED: &str = "is denied to this user; `catchment topics` lists the ACLs that the topology needs";

    pub fn topic_deleted(topic: &str) -> Self {
        Self::Fatal(format!(
            "topic \"{topic}\" has been deleted; create it again, or restart a node to have it created"
        ))
    }

    pub fn out_of_range(topic: &str, partition: Partition, requested: Offset, available: Range<Offset>) -> Self {
        let topic = topic.to_owned();
        Self::OffsetOutOfRange(Box::new(OffsetOutOfRange {
            topic,
            partition,
            requested,
            available,
            truncated_at: None,
        }))
    }

    /// For a scan that starts at offsets which it has just listed: records deleted in between are no loss.
    #[must_use]
    pub fn retry_if_out_of_range(self) -> Self {
        match self {
            Self::OffsetOutOfRange(range) => {
                Self::Unavailable(format!("records of \"{}\" were deleted during a scan", range.topic))
            }
            other => other,
        }
    }

    /// Fails unless the broker has described the settings of `topic`, which a producer depends on.
    pub fn require_settings(topic: &Topic) -> Result<()> {
        if topic.has_settings {
            return Ok(());
        }
        Err(Self::Unavailable(format!(
            "cannot read the settings of topic \"{}\": authorization failed. DescribeConfigs {}",
            topic.name,
            Self::DENIED
        )))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffsetOutOfRange {
    pub topic: String,
    pub partition: Partition,
    pub requested: Offset,
    pub available: Range<Offset>,
    /// Where the log diverges from the one that was read, if leader epochs show that.
    pub truncated_at: Option<Offset>,
}

impl fmt::Display for OffsetOutOfRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, partition, requested, available: Range { start, end }, truncated_at } = self;
        if let Some(truncated_at) = truncated_at {
            write!(
                f,
                "partition {partition} of \"{topic}\" was truncated to offset {truncated_at}, as by an unclean "
            )?;
            write!(f, "leader election, after it had been read up to offset {requested}")
        } else if requested < start {
            let (missed, last) = (start.0 - requested.0, start.0 - 1);
            write!(f, "{missed} records were missed: retention removed offsets {requested} to {last} of partition ")?;
            write!(f, "{partition} of \"{topic}\" before they were read")
        } else {
            write!(f, "offset {requested} is past the end ({end}) of partition {partition} of \"{topic}\", ")?;
            write!(f, "so the topic was recreated or truncated")
        }
    }
}
