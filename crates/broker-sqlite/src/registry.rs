//! The schema registry of the embedded log. It has no compatibility rules, and accepts any new version.

use std::error::Error;
use std::path::{Path, PathBuf};

use catchment_registry::{RegistryError, SchemaDocument, SchemaId, SchemaRegistry, SubjectVersion, Version};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use sha2::{Digest, Sha256};

use crate::store::LOCK_TIMEOUT;

pub const REGISTRY_FILE: &str = "schemas.sqlite";

/// A change to the tables or to the JSON of a document needs a migration.
const FORMAT_VERSION: i32 = 1;
/// `guid` is a hash of `document`, which is JSON as in a registration request.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS schemas (id INTEGER PRIMARY KEY, guid BLOB NOT NULL UNIQUE, document TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS versions (
        subject TEXT, version INTEGER, id INTEGER NOT NULL, PRIMARY KEY (subject, version)) WITHOUT ROWID;";

type StorageResult<T> = Result<T, Box<dyn Error>>;

/// Schemas in a file that several processes may use at once, or in memory.
pub struct EmbeddedRegistry {
    directory: Option<PathBuf>,
    /// Holds the schemas if there is no `directory`. Otherwise it stays empty, and stands in for a missing file.
    memory: Mutex<Option<Connection>>,
}

impl EmbeddedRegistry {
    /// The file in `directory` is created at the first registration.
    pub fn open(directory: &Path) -> Self {
        Self { directory: Some(directory.to_owned()), memory: Mutex::default() }
    }

    pub fn in_memory() -> Self {
        Self { directory: None, memory: Mutex::default() }
    }

    fn run_queries<T>(
        &self,
        creates_file: bool,
        queries: impl FnOnce(&mut Connection) -> StorageResult<T>,
    ) -> Result<T, RegistryError> {
        let run = || match &self.directory {
            Some(directory) if creates_file || directory.join(REGISTRY_FILE).try_exists()? => {
                std::fs::create_dir_all(directory)?;
                queries(&mut prepare_tables(Connection::open(directory.join(REGISTRY_FILE))?)?)
            }
            _ => match &mut *self.memory.lock() {
                Some(connection) => queries(connection),
                empty => queries(empty.insert(prepare_tables(Connection::open_in_memory()?)?)),
            },
        };
        run().map_err(|error| RegistryError::unavailable(format!("cannot use {}: {error}", self.get_location())))
    }
}

impl SchemaRegistry for EmbeddedRegistry {
    fn get_location(&self) -> String {
        match &self.directory {
            Some(directory) => format!("the embedded registry in {}", directory.display()),
            None => "the embedded registry".to_owned(),
        }
    }

    fn fetch_schema(&self, id: SchemaId, _subject: &str) -> Result<SchemaDocument, RegistryError> {
        let (number, guid) = match id {
            SchemaId::Number(number) => (Some(number), None),
            SchemaId::Guid(guid) => (None, Some(guid)),
        };
        let document = self.run_queries(false, |connection| {
            let query = "SELECT document FROM schemas WHERE id = ? OR guid = ?";
            let json: Option<String> =
                connection.query_one(query, params![number, guid], |row| row.get(0)).optional()?;
            Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
        })?;
        document.ok_or_else(|| RegistryError::SchemaNotFound(format!("{} has no schema {id}", self.get_location())))
    }

    fn fetch_version(&self, subject: &str, version: Version) -> Result<SubjectVersion, RegistryError> {
        let (number, description) = match version {
            Version::Latest => (None, format!("subject {subject:?}")),
            Version::Number(number) => (Some(number), format!("version {number} of subject {subject:?}")),
        };
        let found = self.run_queries(false, |connection| select_version(connection, subject, number, None))?;
        found.ok_or_else(|| RegistryError::SubjectNotFound(format!("{} has no {description}", self.get_location())))
    }

    fn find_version(&self, subject: &str, document: &SchemaDocument) -> Result<SubjectVersion, RegistryError> {
        let found = self.run_queries(false, |connection| {
            select_version(connection, subject, None, Some(serialize_document(document)?.1))
        })?;
        found.ok_or_else(|| {
            let location = self.get_location();
            RegistryError::SchemaNotFound(format!("{location} does not have this schema under subject {subject:?}"))
        })
    }

    fn register_schema(&self, subject: &str, document: &SchemaDocument) -> Result<SubjectVersion, RegistryError> {
        self.check_compatibility(subject, document)?;
        self.run_queries(true, |connection| {
            let (json, guid) = serialize_document(document)?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            transaction.execute("INSERT OR IGNORE INTO schemas (guid, document) VALUES (?, ?)", params![guid, json])?;
            transaction.execute(
                "INSERT INTO versions SELECT ?1, (SELECT count(*) + 1 FROM versions WHERE subject = ?1), id FROM schemas
                 WHERE guid = ?2 AND id NOT IN (SELECT id FROM versions WHERE subject = ?1)",
                params![subject, guid],
            )?;
            transaction.commit()?;
            Ok(select_version(connection, subject, None, Some(guid))?.ok_or("the new version is missing")?)
        })
    }

    /// Checks only that the references exist.
    fn check_compatibility(&self, _subject: &str, document: &SchemaDocument) -> Result<(), RegistryError> {
        document.references.iter().try_for_each(|reference| match self.fetch_reference(reference) {
            Err(RegistryError::SubjectNotFound(reason)) => Err(RegistryError::Rejected(reason)),
            result => result.map(drop),
        })
    }

    fn check_access(&self) -> Result<(), RegistryError> {
        self.run_queries(false, |_| Ok(()))
    }
}

fn prepare_tables(connection: Connection) -> StorageResult<Connection> {
    connection.busy_timeout(LOCK_TIMEOUT)?;
    match connection.pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0))? {
        FORMAT_VERSION => {}
        0 => connection
            .execute_batch(&format!("BEGIN IMMEDIATE; {TABLES} PRAGMA user_version = {FORMAT_VERSION}; COMMIT"))?,
        later => return Err(format!("it has format {later}, not {FORMAT_VERSION}; use a newer Catchment").into()),
    }
    Ok(connection)
}

/// Returns the JSON of `document`, and its GUID.
fn serialize_document(document: &SchemaDocument) -> StorageResult<(String, [u8; 16])> {
    let json = serde_json::to_string(document)?;
    let guid = Sha256::digest(&json)[..16].try_into()?;
    Ok((json, guid))
}

/// The latest version of `subject` that matches `version` and `guid`, where they are given.
fn select_version(
    connection: &Connection,
    subject: &str,
    version: Option<u32>,
    guid: Option<[u8; 16]>,
) -> StorageResult<Option<SubjectVersion>> {
    let query = "SELECT id, guid, version, document FROM versions JOIN schemas USING (id)
                 WHERE subject = ? AND version = coalesce(?, version) AND guid = coalesce(?, guid)
                 ORDER BY version DESC LIMIT 1";
    let row: Option<(_, _, _, String)> =
        connection.query_one(query, params![subject, version, guid], |row| row.try_into()).optional()?;
    let Some((id, guid, version, json)) = row else { return Ok(None) };
    Ok(Some(SubjectVersion { id, guid, version, document: serde_json::from_str(&json)? }))
}
