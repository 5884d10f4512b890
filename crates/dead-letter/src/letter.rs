//! What a dead letter says about its failure, in any convention.

use catchment_record::Record;

const MAX_TOPIC_LENGTH: usize = 249;

/// A text that the dead letter lacks is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeadLetter<'a> {
    /// The record that failed, without the error headers.
    pub original: Record<'a>,
    /// Where `original` was read.
    pub topic: &'a str,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    /// The name of the convention, such as `kafka-connect`.
    pub convention: &'a str,
    /// The connector or the consumer group.
    pub consumer: &'a str,
    /// The class and the message of the outermost exception.
    pub exception: &'a str,
    pub message: &'a str,
    /// Those of its cause. They count only if `stack_trace` names no cause.
    pub cause_exception: &'a str,
    pub cause_message: &'a str,
    pub stack_trace: &'a str,
    pub code: Option<i64>,
}

/// Whether Kafka allows `name` for a topic.
pub fn is_valid_topic(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
        && name.len() <= MAX_TOPIC_LENGTH
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Parses decimal text, or a big-endian integer of 4 or 8 bytes. A negative number, which means "unknown", gives `None`.
///
/// The forms are distinct in practice, since a binary partition, offset or timestamp starts with a zero byte.
pub(crate) fn parse_unsigned(bytes: &[u8]) -> Option<i64> {
    let is_text = bytes.iter().all(|byte| byte.is_ascii_graphic() || *byte == b' ');
    let number = match is_text {
        true => str::from_utf8(bytes).ok()?.trim().parse().ok()?,
        false if let Ok(bytes) = bytes.try_into() => i32::from_be_bytes(bytes).into(),
        false => i64::from_be_bytes(bytes.try_into().ok()?),
    };
    (number >= 0).then_some(number)
}

/// The longest prefix of `bytes` that is UTF-8. A tool that truncates a header may split a character.
pub(crate) fn decode_text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_else(|error| str::from_utf8(&bytes[..error.valid_up_to()]).unwrap_or_default())
}
