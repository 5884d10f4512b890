//! Creates a topic with as many of its optional settings as the broker accepts.

use catchment_broker::{Error, NewTopic, Result};
use catchment_record::Topic;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::advice::VERSION_REQUIREMENT;
use crate::callbacks::Context;
use crate::errors::{CodedError, ErrorClass};
use crate::ffi::send_create_topics;
use crate::retry::{REQUEST_TIMEOUT, retry_until_deadline};

const SIZE_KEY: &str = "max.message.bytes";

/// Succeeds also if the topic exists.
pub fn create_topic(admin: &Client<Context>, topic: &NewTopic) -> Result<()> {
    let result = match send_request(admin, topic, false) {
        Err(refusal) if is_refusal(&refusal) && !topic.optional_keys.is_empty() => {
            find_accepted_settings(admin, topic).and_then(|accepted| send_request(admin, &accepted, false))
        }
        result => result,
    };
    let prefix = format!("cannot create topic \"{}\"", topic.name);
    match result {
        Ok(()) | Err(CodedError { code: Code::TopicAlreadyExists, .. }) => Ok(()),
        Err(CodedError { code: Code::TopicAuthorizationFailed, .. }) => {
            Err(Error::Fatal(format!("{prefix}: Create {}", Error::DENIED)))
        }
        Err(error @ CodedError { code: Code::UnsupportedFeature | Code::UnsupportedVersion, .. }) => {
            Err(Error::Fatal(format!("{prefix}: {error}. {VERSION_REQUIREMENT}")))
        }
        Err(error) if is_refusal(&error) || error.get_class() == ErrorClass::Fatal => Err(Error::Fatal(format!(
            "{prefix}: {error}; check its partitions, replicas and config, or create it yourself"
        ))),
        Err(error) => Err(Error::Unavailable(format!("{prefix}: {error}"))),
    }
}

/// Whether the broker may have refused one of the topic's settings.
fn is_refusal(error: &CodedError) -> bool {
    matches!(error.code, Code::PolicyViolation | Code::InvalidConfig | Code::InvalidRequest)
}

/// The client does not repeat an admin request whose broker has disconnected, although another could answer it.
fn send_request(admin: &Client<Context>, topic: &NewTopic, validate_only: bool) -> std::result::Result<(), CodedError> {
    let request = |_| send_create_topics(admin, topic, validate_only, 2 * REQUEST_TIMEOUT);
    retry_until_deadline(REQUEST_TIMEOUT, request, |error| error.code == Code::BrokerTransportFailure)
}

/// A refusal names its setting only in free text, if at all. So the optional settings are validated one at a time.
fn find_accepted_settings(admin: &Client<Context>, topic: &NewTopic) -> std::result::Result<NewTopic, CodedError> {
    let mut accepted = topic.clone();
    accepted.config.retain(|key, _| !topic.optional_keys.contains(key));
    send_request(admin, &accepted, true)?;
    // Adds the setting to `accepted`, or returns the broker's refusal.
    let mut try_setting = |key: &str, value: String| {
        let mut candidate = accepted.clone();
        candidate.config.insert(key.to_owned(), value);
        match send_request(admin, &candidate, true) {
            Ok(()) => accepted = candidate,
            Err(error) => return if is_refusal(&error) { Ok(Some(error)) } else { Err(error) },
        }
        Ok(None)
    };
    for (key, value) in topic.config.iter().filter(|(key, _)| topic.optional_keys.contains(*key)) {
        let Some(refusal) = try_setting(key, value.clone())? else { continue };
        tracing::warn!("creating topic \"{}\" without {key}={value}, which the broker refuses: {refusal}", topic.name);
        if key == SIZE_KEY {
            // A binary search for the largest limit that the broker accepts.
            let (mut low, mut high) = (Topic::DEFAULT_MAX_RECORD_BYTES, value.parse().unwrap_or(0));
            while low + 1 < high {
                let middle = low.midpoint(high);
                *(if try_setting(key, middle.to_string())?.is_none() { &mut low } else { &mut high }) = middle;
            }
        }
    }
    Ok(accepted)
}
