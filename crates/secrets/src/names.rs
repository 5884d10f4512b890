//! Recognizes a credential by its name.

/// A name that contains one of these, ignoring case and separators, is that of a credential.
const CREDENTIAL_SUBSTRINGS: &[&str] = &[
    "accesskey",
    "apikey",
    "authentication",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "jaas",
    "jwt",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "signature",
    "token",
];
/// The same, but only as whole words.
const CREDENTIAL_WORDS: &[&str] = &["auth", "key", "pass", "pin", "pw", "pwd", "sig"];
/// Before `key`, these words name an identifier.
const IDENTIFIER_WORDS: &[&str] =
    &["cache", "dedup", "idempotency", "kafka", "message", "partition", "primary", "record", "routing", "sort"];
/// As the last word, these name an attribute of a credential, as in `SIGNING_KEY_ID`.
const ATTRIBUTE_WORDS: &[&str] = &[
    "alg",
    "algorithm",
    "audience",
    "column",
    "domain",
    "endpoint",
    "field",
    "host",
    "id",
    "issuer",
    "method",
    "mode",
    "name",
    "prefix",
    "realm",
    "region",
    "scheme",
    "scope",
    "suffix",
    "timeout",
    "ttl",
    "type",
    "uri",
    "url",
    "version",
];

/// Whether `name`, of a header, a query parameter, a property or a variable, is that of a credential.
pub fn is_credential_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words: Vec<_> = name.split(|character: char| !character.is_ascii_alphanumeric()).collect();
    let is_identifier = words.array_windows().any(|[before, word]| *word == "key" && IDENTIFIER_WORDS.contains(before));
    let joined = words.concat();
    if let Some(last_word) = words.last().filter(|word| ATTRIBUTE_WORDS.contains(word)) {
        // Vault's `SECRET_ID` is a password, and the URL in `/run/secrets/database_url` contains one.
        return joined.contains("secret") && matches!(*last_word, "id" | "uri" | "url");
    }
    CREDENTIAL_SUBSTRINGS.iter().any(|substring| joined.contains(substring))
        || (!is_identifier && words.iter().any(|word| CREDENTIAL_WORDS.contains(word)))
}
