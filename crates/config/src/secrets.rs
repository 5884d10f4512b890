//! Keeps credentials out of the lines that diagnostics quote.

/// Endings of the keys whose values a quoted line must not show.
const SECRET_KEYS: &[&str] = &[
    "password",
    "passphrase",
    "secret",
    "token",
    "authorization",
    "api_key",
    "api-key",
    "apikey",
    "access_key",
    "private_key",
    "secret_key",
    "cookie",
    "key.pem",
    "jaas.config",
    "oauthbearer.config",
];

/// Blanks what may be a secret, byte for byte, so that places in the line stay where they were.
pub(crate) fn hide_secrets(line: &str) -> String {
    // The line may be one that does not parse, so nothing tells where a secret's value ends.
    let is_setting = ["properties.", "sasl.", "ssl."].iter().any(|prefix| line.contains(prefix));
    let ends_key = |at: usize| match line.as_bytes()[at..] {
        [b':', ..] => true,
        // Between spaces, it is an assignment in a mapping. Without, it is in a URL's query or a properties file.
        [b'=', ..] => is_setting || !line[..at].ends_with(' '),
        // The mistake may be that the colon or the `=` is missing.
        [_, next, ..] => is_setting && !b" :=".contains(&next),
        _ => false,
    };
    let mut marks = line.match_indices([':', '=', ' ']).map(|(at, _)| at).filter(|at| ends_key(*at));
    let start = marks.find_map(|at| secret_after(line, at)).unwrap_or(line.len());
    line[..start].to_owned() + &"*".repeat(line.len() - start)
}

/// Where a secret starts, if this mark follows a secret's key or the scheme of a URL with a user in it.
fn secret_after(line: &str, mark: usize) -> Option<usize> {
    let value = line[mark + 1..].trim_start();
    if let Some(address) = line[mark..].strip_prefix("://") {
        // A password with a slash in it makes the URL invalid, which is just when its line is shown.
        let (user, _) = address.split(' ').next()?.split_once('@')?;
        return user.split_once('/').is_none_or(|(first, _)| first.contains(':')).then_some(line.len() - address.len());
    }
    let key = line[..mark].trim_end_matches(['"', '\'', ' ']).as_bytes();
    let ends_with = |end: &&str| key[key.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end.as_bytes());
    (SECRET_KEYS.iter().any(ends_with) && !is_one_variable(value)).then_some(line.len() - value.len())
}

fn is_one_variable(value: &str) -> bool {
    let name =
        value.trim_matches(['"', '\'', ',', ';', ' ']).strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    let is_file = |name: &str| name.starts_with("file:") && !name.contains('}');
    name.is_some_and(|name| is_file(name) || name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
}
