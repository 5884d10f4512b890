//! Keeps the secrets that unedited steps put into a record from the page, and from edited text.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use catchment_secrets::{Scope, Secret, has_credentials, is_credential_name, mask};

/// The parts of the records before or after a step.
#[derive(Default)]
pub struct RecordParts<'a> {
    pub contents: Vec<&'a [u8]>,
    pub metadata: Vec<(&'a str, &'a [u8])>,
}

impl RecordParts<'_> {
    fn list_texts(&self) -> Vec<Cow<'_, str>> {
        let metadata = self.metadata.iter().flat_map(|(key, value)| [key.as_bytes(), value]);
        self.contents.iter().copied().chain(metadata).map(String::from_utf8_lossy).collect()
    }
}

#[derive(Default)]
pub struct SecretGuard {
    edited_paths: Vec<String>,
    /// The edited paths whose steps have not ended yet. Routes and keyed steps may never be observed.
    pending_paths: Vec<String>,
    /// The assigned values of metadata keys with a credential's name, which may be transformed variables.
    metadata_secrets: Vec<Secret>,
    /// The path of the first step that has put a secret into a record or its metadata.
    secret_path: Option<String>,
    /// Whether edited text can run after that step, and so encode the secret in a form that is not masked.
    is_exposed: bool,
}

impl SecretGuard {
    pub fn new(edited_paths: Vec<String>) -> Self {
        Self { pending_paths: edited_paths.clone(), edited_paths, ..Self::default() }
    }

    /// Call it when the step at `path` has ended, and so after the steps within it.
    pub fn observe_step(&mut self, path: &str, before: &RecordParts<'_>, after: &RecordParts<'_>) {
        self.pending_paths.retain(|pending| pending != path);
        let (old_texts, secret_count) = (before.list_texts(), self.metadata_secrets.len());
        for (key, value) in after.metadata.iter().filter(|(key, _)| has_credentials() && is_credential_name(key)) {
            let value = String::from_utf8_lossy(value);
            if !old_texts.iter().any(|text| text.contains(&*value)) && self.mask_text(&value) == value {
                self.metadata_secrets.extend(Secret::new(&value, &format!("@{key}")));
            }
        }
        let find_variables = |texts: &[Cow<'_, str>]| -> BTreeSet<String> {
            texts.iter().flat_map(|text| find_variable_names(text)).collect()
        };
        if self.secret_path.is_some() {
            // An edited resource can run a second time.
            self.is_exposed |= self.edited_paths.iter().any(|edited| edited == path);
        } else if self.metadata_secrets.len() > secret_count
            || !find_variables(&after.list_texts()).is_subset(&find_variables(&old_texts))
        {
            (self.secret_path, self.is_exposed) = (Some(path.to_owned()), !self.pending_paths.is_empty());
        }
    }

    /// The path of the step whose secret edited text could read.
    pub fn get_exposed_path(&self) -> Option<&str> {
        self.secret_path.as_deref().filter(|_| self.is_exposed)
    }

    pub fn mask_text(&self, text: &str) -> String {
        mask(text, Scope::Variables, &self.metadata_secrets).into_owned()
    }

    /// Call it before `bytes` are truncated or encoded for display.
    pub fn mask_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let mut masked = Vec::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            masked.extend(self.mask_text(chunk.valid()).bytes().chain(chunk.invalid().iter().copied()));
        }
        masked
    }
}

/// The names of the variables whose values occur in `text`.
fn find_variable_names(text: &str) -> Vec<String> {
    let Cow::Owned(masked) = mask(text, Scope::Variables, &[]) else { return Vec::new() };
    let mut counts = BTreeMap::<&str, isize>::new();
    // A placeholder that `text` already has stands for no value.
    for (text, increment) in [(&*masked, 1), (text, -1)] {
        for (name, _) in text.split("${").skip(1).filter_map(|rest| rest.split_once('}')) {
            *counts.entry(name).or_default() += increment;
        }
    }
    counts.into_iter().filter(|(_, count)| *count > 0).map(|(name, _)| name.to_owned()).collect()
}
