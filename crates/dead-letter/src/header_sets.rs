//! The error headers of the tools that need no mapping.

use catchment_bloblang::Arena;
use catchment_record::{Header, Record};

use crate::letter::{DeadLetter, decode_text, parse_unsigned};

/// Header names, of which the first that a record has is read.
type Names = &'static [&'static str];

struct HeaderSet {
    convention: &'static str,
    /// Every header that starts with one of these is an error header, and is not replayed.
    prefixes: Names,
    /// Whether the tool writes its headers before those of the original, which may have an earlier failure's.
    is_prepended: bool,
    topic: Names,
    partition: Names,
    offset: Names,
    timestamp: Names,
    consumer: Names,
    exception: Names,
    message: Names,
    cause_exception: Names,
    cause_message: Names,
    stack_trace: Names,
    /// The headers that hold the bytes of a key or a value which could not be deserialized.
    key: Names,
    value: Names,
    /// The header that earlier versions write instead, once for each such part, and the one that marks a key among them.
    key_or_value: Names,
    key_marker: Names,
}

const EMPTY: HeaderSet = HeaderSet {
    convention: "",
    prefixes: &[],
    is_prepended: false,
    topic: &[],
    partition: &[],
    offset: &[],
    timestamp: &[],
    consumer: &[],
    exception: &[],
    message: &[],
    cause_exception: &[],
    cause_message: &[],
    stack_trace: &[],
    key: &[],
    value: &[],
    key_or_value: &[],
    key_marker: &[],
};

/// A replayed record that kept `retry_topic-attempts` would skip its retries.
const SPRING_PREFIXES: Names = &[
    "kafka_dlt-",
    "kafka_original-",
    "kafka_exception-",
    "kafka_key-exception-",
    "retry_topic-",
    "springDeserializerException",
];

static HEADER_SETS: [HeaderSet; 5] = [
    // `DeadLetterQueueReporter`.
    HeaderSet {
        convention: "kafka-connect",
        prefixes: &["__connect.errors."],
        topic: &["__connect.errors.topic"],
        partition: &["__connect.errors.partition"],
        offset: &["__connect.errors.offset"],
        consumer: &["__connect.errors.connector.name"],
        exception: &["__connect.errors.exception.class.name"],
        message: &["__connect.errors.exception.message"],
        stack_trace: &["__connect.errors.exception.stacktrace"],
        ..EMPTY
    },
    // `DeadLetterPublishingRecoverer`.
    HeaderSet {
        convention: "spring-kafka",
        prefixes: SPRING_PREFIXES,
        topic: &["kafka_dlt-original-topic"],
        partition: &["kafka_dlt-original-partition"],
        offset: &["kafka_dlt-original-offset"],
        timestamp: &["kafka_dlt-original-timestamp"],
        consumer: &["kafka_dlt-original-consumer-group"],
        exception: &["kafka_dlt-exception-fqcn", "kafka_dlt-key-exception-fqcn"],
        message: &["kafka_dlt-exception-message", "kafka_dlt-key-exception-message"],
        cause_exception: &["kafka_dlt-exception-cause-fqcn"],
        stack_trace: &["kafka_dlt-exception-stacktrace", "kafka_dlt-key-exception-stacktrace"],
        ..EMPTY
    },
    // `DeadLetterPublishingRecovererFactory`, which serves `@RetryableTopic`.
    HeaderSet {
        convention: "spring-kafka",
        prefixes: SPRING_PREFIXES,
        topic: &["kafka_original-topic"],
        partition: &["kafka_original-partition"],
        offset: &["kafka_original-offset"],
        timestamp: &["kafka_original-timestamp"],
        consumer: &["kafka_dlt-original-consumer-group"],
        exception: &["kafka_exception-fqcn", "kafka_key-exception-fqcn"],
        message: &["kafka_exception-message", "kafka_key-exception-message"],
        cause_exception: &["kafka_exception-cause-fqcn"],
        stack_trace: &["kafka_exception-stacktrace", "kafka_key-exception-stacktrace"],
        ..EMPTY
    },
    // `ExceptionHandlerUtils`, from KIP-1034.
    HeaderSet {
        convention: "kafka-streams",
        prefixes: &["__streams.errors."],
        topic: &["__streams.errors.topic"],
        partition: &["__streams.errors.partition"],
        offset: &["__streams.errors.offset"],
        exception: &["__streams.errors.exception"],
        message: &["__streams.errors.message"],
        stack_trace: &["__streams.errors.stacktrace"],
        ..EMPTY
    },
    // `KafkaDeadLetterQueue` and `DeserializationFailureHandler`.
    HeaderSet {
        convention: "smallrye",
        prefixes: &["dead-letter-", "deserialization-failure-"],
        is_prepended: true,
        topic: &["dead-letter-topic", "deserialization-failure-topic"],
        partition: &["dead-letter-partition"],
        offset: &["dead-letter-offset"],
        exception: &["dead-letter-exception-class-name"],
        message: &["deserialization-failure-reason", "dead-letter-reason"],
        cause_exception: &["dead-letter-cause-class-name"],
        cause_message: &["dead-letter-cause"],
        key: &["deserialization-failure-key-data"],
        value: &["deserialization-failure-value-data"],
        key_or_value: &["deserialization-failure-data"],
        key_marker: &["deserialization-failure-key"],
        ..EMPTY
    },
];

impl HeaderSet {
    fn is_identified_by(&self, header: &Header<'_>) -> bool {
        [self.topic, self.exception, self.message].into_iter().flatten().any(|name| name.as_bytes() == header.name)
    }

    fn find_value<'a>(&self, names: Names, headers: &[Header<'a>]) -> Option<&'a [u8]> {
        names.iter().find_map(|name| {
            let mut matches = headers.iter().filter(|header| header.name == name.as_bytes());
            if self.is_prepended { matches.next() } else { matches.next_back() }?.value
        })
    }

    /// The bytes of the key and of the value, each if it could not be deserialized. The key is deserialized first.
    fn find_undeserialized<'a>(&self, headers: &[Header<'a>]) -> [Option<&'a [u8]>; 2] {
        let parts = [self.key, self.value].map(|names| self.find_value(names, headers));
        if parts != [None, None] {
            return parts;
        }
        let is_part = |header: &&Header<'a>| self.key_or_value.iter().any(|name| name.as_bytes() == header.name);
        let mut parts = headers.iter().filter(is_part).filter_map(|header| header.value);
        let key = self.find_value(self.key_marker, headers).and_then(|_| parts.next());
        [key, parts.next()]
    }
}

/// Reads the error headers of `record`. If it has those of several tools, the last header decides.
pub(crate) fn read_headers<'a>(record: &Record<'a>, arena: &'a Arena) -> DeadLetter<'a> {
    let find_set = |header| HEADER_SETS.iter().find(|set| set.is_identified_by(header));
    let Some(set) = record.headers.iter().rev().find_map(find_set) else {
        return DeadLetter { original: *record, ..DeadLetter::default() };
    };
    let get_bytes = |names| set.find_value(names, record.headers);
    let get_text = |names| get_bytes(names).map_or("", decode_text);
    let get_number = |names| get_bytes(names).and_then(parse_unsigned);
    let is_original = |header: &Header<'_>| !set.prefixes.iter().any(|it| header.name.starts_with(it.as_bytes()));
    let headers: Vec<_> = record.headers.iter().copied().filter(is_original).collect();
    let [key, value] = set.find_undeserialized(record.headers);
    // The headers of a tool that prepends them come first whether it failed first or last.
    let find_topic = |other: &HeaderSet| other.find_value(other.topic, record.headers).filter(|_| other.is_prepended);
    let is_ambiguous = HEADER_SETS.iter().filter_map(find_topic).any(|topic| Some(topic) != get_bytes(set.topic));
    DeadLetter {
        original: Record {
            key: key.or(record.key),
            value: value.or(record.value),
            headers: arena.bump().alloc_slice_copy(&headers),
            timestamp: get_number(set.timestamp).unwrap_or(record.timestamp),
        },
        topic: if is_ambiguous { "" } else { get_text(set.topic) },
        partition: get_number(set.partition).and_then(|number| number.try_into().ok()),
        offset: get_number(set.offset),
        convention: set.convention,
        consumer: get_text(set.consumer),
        exception: get_text(set.exception),
        message: get_text(set.message),
        cause_exception: get_text(set.cause_exception),
        cause_message: get_text(set.cause_message),
        stack_trace: get_text(set.stack_trace),
        code: None,
    }
}
