//! The secrets that this process has read, and the function that masks them.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::{Secret, is_credential_name};

/// What [`mask`] replaces. Each scope includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// The variables with the name of a credential. For data, such as an output's headers.
    Credentials,
    /// All variables. For faults, metric labels and diagnostics.
    Variables,
    /// Also the topic names that were computed from records. For logs and health.
    All,
}

struct Registry {
    /// By value, each with the narrowest scope that includes it.
    variables: BTreeMap<String, (Scope, Secret)>,
    exempt_names: BTreeSet<String>,
    /// The pattern that allowed each computed topic.
    topics: BTreeMap<String, String>,
}

static REGISTRY: RwLock<Registry> =
    RwLock::new(Registry { variables: BTreeMap::new(), exempt_names: BTreeSet::new(), topics: BTreeMap::new() });
static HAS_VARIABLES: AtomicBool = AtomicBool::new(false);
static HAS_CREDENTIALS: AtomicBool = AtomicBool::new(false);

fn read_registry() -> RwLockReadGuard<'static, Registry> {
    REGISTRY.read().unwrap_or_else(PoisonError::into_inner)
}

fn write_registry() -> RwLockWriteGuard<'static, Registry> {
    REGISTRY.write().unwrap_or_else(PoisonError::into_inner)
}

/// Makes later calls of [`register_variable`] ignore these names.
pub fn exempt_variables(names: impl IntoIterator<Item = String>) {
    write_registry().exempt_names.extend(names);
}

/// Has `value` masked as `${name}`. The name of a value from a file is `file:PATH`.
///
/// A number is masked only if `name` is that of a credential.
pub fn register_variable(name: &str, value: &str) {
    let scope = if is_credential_name(name) { Scope::Credentials } else { Scope::Variables };
    if scope != Scope::Credentials && is_decimal_number(value.trim()) {
        return;
    }
    let is_known = |registry: &Registry| {
        registry.exempt_names.contains(name) || registry.variables.get(value).is_some_and(|(known, _)| *known <= scope)
    };
    if !is_known(&read_registry())
        && let Some(secret) = Secret::new(value, &format!("${{{name}}}"))
    {
        write_registry().variables.insert(value.to_owned(), (scope, secret));
        HAS_VARIABLES.store(true, Ordering::Relaxed);
        HAS_CREDENTIALS.fetch_or(scope == Scope::Credentials, Ordering::Relaxed);
    }
}

fn is_decimal_number(text: &str) -> bool {
    !text.contains(char::is_alphabetic) && text.parse::<f64>().is_ok()
}

/// Has the name `topic`, which came from a record, masked as `pattern`.
pub fn register_computed_topic(topic: &str, pattern: &str) {
    write_registry().topics.insert(topic.to_owned(), pattern.to_owned());
}

/// Whether [`Scope::Credentials`] includes any variable. It takes no lock.
#[inline]
pub fn has_credentials() -> bool {
    HAS_CREDENTIALS.load(Ordering::Relaxed)
}

/// Replaces the registered secrets of `scope`, and the `record_secrets` that only one record has, with placeholders.
pub fn mask<'t>(text: &'t str, scope: Scope, record_secrets: &[Secret]) -> Cow<'t, str> {
    // Every failure of every worker is masked, so they would contend for the lock.
    if scope < Scope::All && record_secrets.is_empty() && !HAS_VARIABLES.load(Ordering::Relaxed) {
        return Cow::Borrowed(text);
    }
    replace_secrets(text, scope, scope == Scope::All, record_secrets)
}

/// Masks the name of a stage, a step or a topic: only credentials and computed topics are replaced.
pub fn mask_identifier(text: &str) -> Cow<'_, str> {
    replace_secrets(text, Scope::Credentials, true, &[])
}

fn replace_secrets<'t>(text: &'t str, scope: Scope, includes_topics: bool, record_secrets: &[Secret]) -> Cow<'t, str> {
    let (registry, mut matches) = (read_registry(), Vec::new());
    let variables = registry.variables.values().filter(|(narrowest, _)| *narrowest <= scope);
    for secret in variables.map(|(_, secret)| secret).chain(record_secrets) {
        secret.find_matches(text, &mut matches);
    }
    if includes_topics && !registry.topics.is_empty() {
        for word in text.split(|character: char| !character.is_ascii_alphanumeric() && !"._-".contains(character)) {
            // A name may end a sentence.
            let found = [word, word.trim_end_matches('.')].into_iter().find_map(|it| registry.topics.get_key_value(it));
            let start = word.as_ptr().addr() - text.as_ptr().addr();
            matches.extend(found.map(|(topic, pattern)| (start..start + topic.len(), pattern.as_str())));
        }
    }
    if matches.is_empty() {
        return Cow::Borrowed(text);
    }
    matches.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
    let (mut masked, mut end) = (String::new(), 0);
    for (range, placeholder) in matches {
        if range.end > end {
            masked.extend([&text[end..range.start.max(end)], placeholder]);
            end = range.end;
        }
    }
    Cow::Owned(masked + &text[end..])
}
