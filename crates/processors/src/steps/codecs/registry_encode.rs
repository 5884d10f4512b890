use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use catchment_config::{Diagnostic, Spanned, Text};
use catchment_formats::{LookupError, SchemaCache, SubjectEncoder, UnknownFieldPolicy};
use catchment_schema::UnknownFields;
use lru::LruCache;
use schemars::JsonSchema;
use serde::Deserialize;

use super::content::{INFER, UNWRAPPED_UNIONS, describe_format_error, read_value, refuse_false, remove_id_header};
use super::lookup::{Lookup, report_outage, spawn_request};
use super::registry_keys::RegistryConfig;
use crate::metadata::is_tombstone;
use crate::{Action, Builder, Context, Flow, Kind, Message, Problem, Template, TemplateText, WaitingProcessor};

const MAX_CACHED_SUBJECTS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
/// How long a subject that is missing or unusable is not requested again.
const REJECTION_LIFETIME: Duration = Duration::from_secs(2);

/// Encodes the record's content with the latest schema of a subject, and puts the schema's id before it. It takes
/// whatever `schema_registry_decode` gives, also after a mapping. For a whole stream, prefer
/// [`format`](schemas.md), which is faster. A tombstone passes unchanged.
///
/// Content that does not fit the schema fails the record, with the kind `schema`. While the registry is unavailable,
/// the [circuit breaker](outages.md) holds the records whose subject is not cached. It also holds them while a
/// constant `subject` does not exist; a computed one that does not exist fails the record.
///
/// ```yaml
/// - schema_registry_encode:
///     url: https://registry.example.com
///     subject: ${! @kafka_topic }-value
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RegistryEncode {
    /// The subject whose schema to use.
    subject: TemplateText,
    /// How often the latest version is requested again. The cached one serves until that succeeds.
    #[schemars(extend("default" = "10m"))]
    refresh_period: Option<catchment_config::Duration>,
    /// The Protobuf message to write. The default is the first top-level message that holds the content.
    message: Option<Text>,
    /// What becomes of a field that the schema lacks.
    #[schemars(extend("default" = "fault"))]
    unknown_fields: Option<UnknownFieldPolicy>,
    /// How Avro is encoded.
    #[serde(default)]
    avro: AvroKeys,
    /// The former name of `avro.raw_json`.
    avro_raw_json: Option<Spanned<bool>>,
    /// Not supported: give the output stream a `schema`.
    schema_metadata: Option<Text>,
    /// Has no effect without `schema_metadata`.
    #[serde(rename = "format")]
    _format: Option<Text>,
    /// Has no effect without `schema_metadata`.
    #[serde(rename = "normalize")]
    _normalize: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AvroKeys {
    /// Only `true` is supported: unions are not wrapped.
    #[schemars(extend("default" = true))]
    raw_json: Option<Spanned<bool>>,
    /// Has no effect. Whatever steps came before, a string is base64 for bytes, and digits for a decimal.
    #[serde(rename = "input_encoding")]
    _input_encoding: Option<InputEncoding>,
    /// Has no effect without `schema_metadata`.
    #[serde(rename = "record_name")]
    _record_name: Option<Text>,
    /// Has no effect without `schema_metadata`.
    #[serde(rename = "namespace")]
    _namespace: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum InputEncoding {
    Auto,
    AvroJson,
    Native,
}

impl RegistryConfig for RegistryEncode {
    fn build(self, lookup: Lookup, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        refuse_false(self.avro.raw_json.or(self.avro_raw_json).as_ref(), UNWRAPPED_UNIONS)?;
        if let Some(key) = self.schema_metadata.filter(|key| !key.as_str().is_empty()) {
            return Err(key.error("`schema_metadata` is not supported").help(INFER));
        }
        let subjects = Arc::new(Subjects {
            cache: Arc::clone(&lookup.cache),
            message: self.message.map(|message| message.as_str().to_owned()),
            unknown_fields: self.unknown_fields.map(Into::into).unwrap_or_default(),
            refresh_period: self.refresh_period.map_or(Duration::from_secs(600), |period| period.0),
            entries: Mutex::new(LruCache::sparse(MAX_CACHED_SUBJECTS)),
        });
        Ok(Action::waiting(Encoding { subject: builder.template(&self.subject)?, subjects, lookup }))
    }
}

type Fetched = Result<Arc<SubjectEncoder>, LookupError>;

struct Entry {
    fetched: Fetched,
    fetched_at: Instant,
    is_refreshing: bool,
}

/// The latest schema of each subject.
struct Subjects {
    cache: Arc<SchemaCache>,
    message: Option<String>,
    unknown_fields: UnknownFields,
    refresh_period: Duration,
    entries: Mutex<LruCache<String, Entry>>,
}

impl Subjects {
    fn lock_entries(&self) -> MutexGuard<'_, LruCache<String, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It starts a refresh in the background if one is due.
    fn find_cached(self: &Arc<Self>, subject: &str) -> Option<Fetched> {
        let mut entries = self.lock_entries();
        let entry = entries.get_mut(subject)?;
        let age = entry.fetched_at.elapsed();
        if entry.fetched.is_ok() && age >= self.refresh_period && !entry.is_refreshing {
            entry.is_refreshing = true;
            let (subjects, subject) = (Arc::clone(self), subject.to_owned());
            spawn_request(move || drop(subjects.fetch_latest(subject)));
        }
        (entry.fetched.is_ok() || age < REJECTION_LIFETIME).then(|| entry.fetched.clone())
    }

    /// Blocks while it fetches. A failed refresh keeps the cached schema for another period.
    fn fetch_latest(&self, subject: String) -> Fetched {
        let fetched = SubjectEncoder::fetch(&self.cache, &subject, self.message.as_deref(), self.unknown_fields);
        let mut entries = self.lock_entries();
        let fetched = match (fetched, entries.pop(&subject).and_then(|entry| entry.fetched.ok())) {
            (Ok(encoder), _) => Ok(Arc::new(encoder)),
            (Err(_), Some(cached)) => Ok(cached),
            (Err(error @ LookupError::Unavailable { .. }), None) => return Err(error),
            (Err(error), None) => Err(error),
        };
        entries.put(subject, Entry { fetched: fetched.clone(), fetched_at: Instant::now(), is_refreshing: false });
        fetched
    }
}

struct Encoding {
    subject: Template,
    subjects: Arc<Subjects>,
    lookup: Lookup,
}

impl Encoding {
    #[cold]
    fn describe_lookup_error<'a>(&self, error: LookupError, cx: &Context<'a>) -> Problem<'a> {
        // The text of an error names the subject, which may come from the record.
        match error {
            _ if self.subject.as_static().is_some() => report_outage(&error, None, cx),
            LookupError::Unavailable { .. } => report_outage(&error, Some("the schema registry is unavailable"), cx),
            _ => Problem {
                shape: Some("the subject has no usable schema"),
                ..Problem::display(Kind::Schema, error, cx.arena())
            },
        }
    }
}

impl WaitingProcessor for Encoding {
    const SUPPORTS_DRY_RUN: bool = true;

    async fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        if is_tombstone(message, cx.input()) {
            return Ok(Flow::Keep);
        }
        let (arena, subject) = (cx.arena(), self.subject.text(message, cx)?);
        let fetched = match self.subjects.find_cached(subject) {
            Some(fetched) => fetched,
            None => {
                let (subjects, subject) = (Arc::clone(&self.subjects), subject.to_owned());
                let request = move || subjects.find_cached(&subject).unwrap_or_else(|| subjects.fetch_latest(subject));
                self.lookup.run_request(cx, request).await
            }
        };
        let encoder = fetched.map_err(|error| self.describe_lookup_error(error, cx))?;
        let value = read_value(message, encoder.is_text(), arena)?;
        let bytes = encoder.encode(value, arena).map_err(|error| describe_format_error(error, arena))?;
        *message = message.with_bytes(arena, bytes);
        remove_id_header(message, arena);
        Ok(Flow::Keep)
    }
}
