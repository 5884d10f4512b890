//! Finds the metadata that feeds a credential, which a stage never writes as a header.

use std::borrow::Cow;
use std::collections::BTreeSet;

use catchment_bloblang::{Arena, Message};
use catchment_secrets::{Scope, Secret, is_credential_name, mask};
use regex::Regex;

/// The metadata keys that feed the credentials of some steps.
#[derive(Clone, Debug, Default)]
pub(crate) struct CredentialKeys {
    /// The keys that a credential reads.
    pub keys: BTreeSet<String>,
    /// These select keys that are sent as headers of the same name, so the name decides whether one is a credential.
    pub forwarded: Vec<Regex>,
    /// Each key that a mapping assigns, or `None` for any key, with a key that the assignment reads.
    pub dependencies: BTreeSet<(Option<String>, String)>,
    /// The keys that the user has declared not to be secret.
    pub public_keys: BTreeSet<String>,
}

impl CredentialKeys {
    pub fn extend(&mut self, other: Self) {
        self.keys.extend(other.keys);
        self.dependencies.extend(other.dependencies);
        self.public_keys.extend(other.public_keys);
        for pattern in other.forwarded {
            if self.forwarded.iter().all(|known| known.as_str() != pattern.as_str()) {
                self.forwarded.push(pattern);
            }
        }
    }

    /// Adds the keys from which a credential's keys are computed, transitively.
    pub fn resolve_dependencies(mut self) -> Self {
        while let Some(dependency) = self
            .dependencies
            .iter()
            .find(|(assigned, _)| assigned.as_ref().map_or(!self.is_empty(), |key| self.contains(key)))
            .cloned()
        {
            self.dependencies.remove(&dependency);
            self.keys.insert(dependency.1);
        }
        self
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.forwarded.is_empty()
    }

    pub fn contains(&self, key: &str) -> bool {
        let is_forwarded = || self.forwarded.iter().any(|pattern| pattern.is_match(key)) && is_credential_name(key);
        (self.keys.contains(key) || is_forwarded()) && !self.public_keys.contains(key)
    }

    /// The values that `message` has under these keys.
    pub fn list_secrets<'a>(&self, message: &Message<'a>, arena: &'a Arena) -> Vec<Secret> {
        if self.is_empty() {
            return Vec::new();
        }
        // The record's key and position may select a credential, but are not one.
        let is_secret = |key: &str| self.contains(key) && !key.starts_with("kafka_");
        let entries = message.all_meta(arena).iter().filter(|(key, _)| is_secret(key));
        entries
            .flat_map(|(key, value)| split_credential(value.as_str().unwrap_or_default(), &format!("@{key}")))
            .collect()
    }
}

/// Returns `value` as a secret, and also its last word, which is the token in `Bearer TOKEN`.
pub(crate) fn split_credential(value: &str, placeholder: &str) -> Vec<Secret> {
    let token = value.rsplit_once(' ').map(|(_, token)| token);
    token.into_iter().chain([value]).filter_map(|value| Secret::new(value, placeholder)).collect()
}

/// [`mask`], with the result in `arena`.
pub(crate) fn mask_in<'a>(arena: &'a Arena, text: &'a str, scope: Scope, record_secrets: &[Secret]) -> &'a str {
    match mask(text, scope, record_secrets) {
        Cow::Borrowed(text) => text,
        Cow::Owned(masked) => arena.bump().alloc_str(&masked),
    }
}
