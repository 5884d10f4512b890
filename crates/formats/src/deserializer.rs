//! Decodes the values or keys of one stream, each with the schema that its record names.

mod as_written;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use catchment_protobuf::MessageId;
use catchment_record::Record;
use catchment_registry::{RegistryError, SchemaId, SchemaType, Version};
use catchment_value::{Arena, Value};

use crate::append_map::AppendMap;
use crate::cache::{FetchedSchema, SchemaCache};
use crate::codec::{Decoder, Schema, describe_error};
use crate::error::{FormatError, LookupError};
use crate::framing::{Part, find_id, read_id};

/// How long the registry's "no such id" also holds for records that were read after it.
const UNKNOWN_ID_LIFETIME: Duration = Duration::from_secs(2);
/// How long an id stays on record as unknown, so that it is not given [`REPLICATION_DELAY`] again.
const UNKNOWN_ID_RETENTION: Duration = Duration::from_secs(600);
const MAX_UNKNOWN_IDS: usize = 65_536;
/// A replica of the registry may not have a new id yet, so an unknown one is requested again after this long.
const REPLICATION_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Deserializer {
    part: Part,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Fixed(Arc<Decoder>),
    Registry(Arc<RegistrySource>),
}

struct RegistrySource {
    cache: Arc<SchemaCache>,
    /// `None` accepts every type.
    schema_type: Option<SchemaType>,
    reader: Option<Schema>,
    message: Option<String>,
    subject: Option<String>,
    decoders: AppendMap<Result<Decoder, FormatError>>,
    /// When the last request for each unknown id was started.
    unknown_ids: Mutex<HashMap<SchemaId, Instant>>,
    without_reader: OnceLock<Deserializer>,
}

/// A value or key, taken apart.
pub(crate) struct Frame<'a> {
    decoder: &'a Decoder,
    message: Option<MessageId>,
    /// The schema id and the message indexes, as a prefix or a header has them.
    pub locator: &'a [u8],
    pub is_in_header: bool,
    pub body: &'a [u8],
}

impl Deserializer {
    /// For records with no framing.
    pub fn unframed(part: Part, decoder: Decoder) -> Self {
        Self { part, source: Source::Fixed(Arc::new(decoder)) }
    }

    /// For records that name a schema of `schema_type`, or of any type. `reader` is the schema to resolve them to,
    /// with the name of its Protobuf message. `subject` selects the context, and identifies the right registry.
    pub fn framed(
        part: Part,
        cache: &Arc<SchemaCache>,
        schema_type: Option<SchemaType>,
        reader: Option<(Schema, Option<String>)>,
        subject: Option<String>,
    ) -> Self {
        let ((reader, message), cache) = (reader.unzip(), Arc::clone(cache));
        let (message, decoders, unknown_ids) = (message.flatten(), AppendMap::new(), Mutex::default());
        let source = RegistrySource {
            cache,
            schema_type,
            reader,
            message,
            subject,
            decoders,
            unknown_ids,
            without_reader: OnceLock::new(),
        };
        Self { part, source: Source::Registry(Arc::new(source)) }
    }

    pub fn is_framed(&self) -> bool {
        matches!(self.source, Source::Registry(_))
    }

    /// The id that `record` names.
    #[inline]
    pub fn find_schema_id(&self, record: &Record<'_>) -> Option<SchemaId> {
        find_id(self.part, record).filter(|_| self.is_framed())
    }

    /// The id that must be passed to [`Self::fetch_schemas`] before `record` is decoded, if any.
    ///
    /// `read_at` is when `record` was read. If `is_strict`, an id counts as unknown only on a later response.
    #[inline]
    pub fn find_missing_schema(&self, record: &Record<'_>, read_at: Instant, is_strict: bool) -> Option<SchemaId> {
        self.find_schema_id(record).filter(|id| self.is_schema_missing(*id, read_at, is_strict))
    }

    /// Like [`Self::find_missing_schema`], for a record that names `id`.
    #[inline]
    pub fn is_schema_missing(&self, id: SchemaId, read_at: Instant, is_strict: bool) -> bool {
        let Source::Registry(source) = &self.source else { return false };
        let lifetime = if is_strict { Duration::ZERO } else { UNKNOWN_ID_LIFETIME };
        source.decoders.get(id).is_none()
            && source.lock_unknown_ids().get(&id).is_none_or(|checked_at| *checked_at + lifetime < read_at)
    }

    /// Blocks until the registry has given, or has denied having, the schema of each of `ids`.
    pub fn fetch_schemas(&self, ids: &[SchemaId]) -> Result<(), LookupError> {
        self.fetch_schemas_for_topic(ids, None)
    }

    /// Like [`Self::fetch_schemas`]. If the deserializer has no subject, the right registry has that of `topic`.
    pub fn fetch_schemas_for_topic(&self, ids: &[SchemaId], topic: Option<&str>) -> Result<(), LookupError> {
        let Source::Registry(source) = &self.source else { return Ok(()) };
        let started_at = Instant::now();
        let mut unknown = source.fetch_decoders(ids)?;
        if unknown.iter().any(|id| !source.lock_unknown_ids().contains_key(id)) {
            std::thread::sleep(REPLICATION_DELAY);
            unknown = source.fetch_decoders(&unknown)?;
        }
        let Some(first_unknown) = unknown.first() else { return Ok(()) };
        let subject = source.subject.clone().or_else(|| Some(format!("{}-{}", topic?, self.part)));
        source.verify_registry(*first_unknown, subject.as_deref())?;
        let mut unknown_ids = source.lock_unknown_ids();
        let is_full = unknown_ids.len() >= MAX_UNKNOWN_IDS;
        unknown_ids.retain(|_, checked_at| !is_full && checked_at.elapsed() < UNKNOWN_ID_RETENTION);
        unknown_ids.extend(unknown.iter().map(|id| (*id, started_at)));
        Ok(())
    }

    /// Blocks while it fetches the schema of one record that has just been read.
    pub fn fetch_schema_of(&self, record: &Record<'_>) -> Result<(), LookupError> {
        self.find_missing_schema(record, Instant::now(), false).map_or(Ok(()), |id| self.fetch_schemas(&[id]))
    }

    /// Decodes this part of `record`. A null one gives `None`.
    #[inline]
    pub fn decode<'a>(&'a self, record: &Record<'a>, arena: &'a Arena) -> Result<Option<Value<'a>>, FormatError> {
        let Some(bytes) = self.part.get_bytes(record) else { return Ok(None) };
        let decode =
            |Frame { decoder, message, body, .. }| decoder.decode(message, body, bytes.len() - body.len(), arena);
        self.read_frame(record, bytes).and_then(decode).map(Some).map_err(|error| self.name_part(error))
    }

    #[cold]
    fn name_part(&self, error: FormatError) -> FormatError {
        match error {
            FormatError::Malformed(reason) => FormatError::Malformed(format!("the {} is {reason}", self.part)),
            other => FormatError::Mismatch(format!("cannot decode the {}: {other}", self.part)),
        }
    }

    /// `bytes` is this part of `record`.
    #[inline]
    pub(crate) fn read_frame<'a>(&'a self, record: &Record<'a>, bytes: &'a [u8]) -> Result<Frame<'a>, FormatError> {
        let source = match &self.source {
            Source::Fixed(decoder) => {
                return Ok(Frame { decoder, message: None, locator: &[], is_in_header: false, body: bytes });
            }
            Source::Registry(source) => source,
        };
        let header = self.part.find_id_header(record);
        let framed = header.unwrap_or(bytes);
        let (id, after_id) = read_id(framed).ok_or_else(|| describe_missing_id(header.is_some()))?;
        let unknown =
            || FormatError::Malformed(format!("framed with schema id {id}, which the registry does not have"));
        let decoder = source.decoders.get(id).ok_or_else(unknown)?.as_ref().map_err(FormatError::clone)?;
        let id_length = framed.len() - after_id.len();
        let (message, indexes_length) =
            decoder.read_indexes(after_id).map_err(|error| describe_error("Protobuf", *error, id_length))?;
        let (locator, rest) = framed.split_at(id_length + indexes_length);
        let body = if header.is_some() { bytes } else { rest };
        Ok(Frame { decoder, message, locator, is_in_header: header.is_some(), body })
    }
}

#[cold]
fn describe_missing_id(has_header: bool) -> FormatError {
    FormatError::Malformed(match has_header {
        true => "framed by a schema id header that holds no id".to_owned(),
        false => "not in the schema registry's framing (without a registry, set `framing: none` and `schema`): \
                  expected a schema id at byte 0"
            .to_owned(),
    })
}

impl RegistrySource {
    fn lock_unknown_ids(&self) -> MutexGuard<'_, HashMap<SchemaId, Instant>> {
        self.unknown_ids.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns those of `ids` that the registry does not have.
    fn fetch_decoders(&self, ids: &[SchemaId]) -> Result<Vec<SchemaId>, LookupError> {
        let mut unknown = Vec::new();
        for &id in ids {
            match self.cache.fetch_schema(id, self.subject.as_deref().unwrap_or_default())? {
                Some(writer) => self.decoders.insert_with(id, || self.compile_decoder(id, &writer)),
                None => unknown.push(id),
            }
        }
        Ok(unknown)
    }

    fn compile_decoder(&self, id: SchemaId, writer: &FetchedSchema) -> Result<Decoder, FormatError> {
        let describe = |problem: String| FormatError::Mismatch(format!("the schema with id {id} {problem}"));
        let writer = writer.as_ref().map_err(|error| describe(format!("is invalid: {error}")))?;
        // In a test, JSON stands in for a schema that is not available.
        let expected_type = self.schema_type.filter(|_| self.cache.find_local_schema(id).is_none());
        if let Some(expected) = expected_type.filter(|expected| *expected != writer.get_type()) {
            return Err(describe(format!("is of type {}, but the stream's format is {expected}", writer.get_type())));
        }
        Decoder::new(writer, self.reader.as_ref(), self.message.as_deref())
            .map_err(|error| describe(format!("cannot be read as the stream's schema: {error}")))
    }

    /// A registry that knows neither another id of this stream nor its subject is probably the wrong one.
    fn verify_registry(&self, unknown_id: SchemaId, subject: Option<&str>) -> Result<(), LookupError> {
        let Some(subject) = subject.filter(|_| self.decoders.is_empty()) else { return Ok(()) };
        let registry = self.cache.get_registry()?;
        match registry.fetch_version(subject, Version::Latest) {
            Ok(_) => Ok(()),
            Err(RegistryError::SubjectNotFound(_)) => Err(LookupError::Invalid(format!(
                "{} has neither schema id {unknown_id} nor the subject {subject:?}, so it is \
                 probably not the one that the producer uses; check its URL",
                registry.get_location()
            ))),
            Err(error) => Err(error.into()),
        }
    }
}
