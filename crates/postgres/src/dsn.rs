//! Parses a connection string, as a URL or as `key=value` pairs.
//!
//! No error quotes the text. In a malformed DSN, any part may belong to the password.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::tls::{TlsSettings, Verification};

/// The driver lacks these keys, or some of their values.
const TLS_KEYS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];
/// Go's drivers pass these keys on as settings of the session.
const SESSION_KEYS: [&str; 4] = ["search_path", "timezone", "statement_timeout", "lock_timeout"];

type Parameters = BTreeMap<&'static str, String>;

#[derive(Debug)]
pub struct DsnError {
    pub message: String,
    pub help: &'static str,
}

impl DsnError {
    fn new(message: impl Into<String>, help: &'static str) -> Self {
        Self { message: message.into(), help }
    }
}

/// Where and how to connect.
pub struct Dsn {
    pub(crate) config: Config,
    pub(crate) tls: MakeRustlsConnect,
}

impl Dsn {
    /// `directory` is the base of the relative paths of certificates.
    pub fn parse(text: &str, directory: &Path) -> Result<Self, DsnError> {
        let text = text.trim();
        let is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
        if is_url && text.matches('@').count() > 1 {
            return Err(DsnError::new("the DSN has more than one `@`", "write `%40` for one in a user or a password"));
        }
        let (rest, parameters) = if is_url { extract_from_url(text) } else { extract_from_pairs(text) };
        let mut config: Config = rest.parse().map_err(|_| {
            let help = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=verify-full, with special characters \
                        percent-encoded; docs/postgresql.md lists the parameters";
            DsnError::new("the DSN is malformed, or has an unknown parameter", help)
        })?;
        if config.get_hosts().is_empty() {
            return Err(DsnError::new("the DSN has no host", "write postgres://USER:PASSWORD@HOST:PORT/DATABASE"));
        }
        if config.get_application_name().is_none() {
            config.application_name("catchment");
        }
        for (key, value) in parameters.iter().filter(|(key, _)| SESSION_KEYS.contains(key)) {
            let value = value.replace('\\', "\\\\").replace(' ', "\\ ");
            let options = format!("{} -c {key}={value}", config.get_options().unwrap_or_default());
            config.options(options.trim_start());
        }
        let tls = configure_tls(&mut config, &parameters, directory)?;
        Ok(Self { config, tls })
    }
}

fn find_extracted_key(key: &str) -> Option<&'static str> {
    TLS_KEYS.into_iter().chain(SESSION_KEYS).find(|known| known.eq_ignore_ascii_case(key))
}

/// Removes the keys that the driver does not parse.
fn extract_from_url(url: &str) -> (String, Parameters) {
    let host_start = url.find('@').unwrap_or(0);
    let (base, query) = url.split_at(url[host_start..].find('?').map_or(url.len(), |index| host_start + index));
    let (mut parameters, mut remaining) = (Parameters::new(), Vec::new());
    for pair in query.trim_start_matches('?').split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').and_then(|(key, value)| Some((find_extracted_key(key)?, value))) {
            Some((key, value)) => {
                _ = parameters.insert(key, percent_decode_str(value).decode_utf8_lossy().into_owned())
            }
            None => remaining.push(pair),
        }
    }
    (format!("{base}?{}", remaining.join("&")), parameters)
}

fn extract_from_pairs(text: &str) -> (String, Parameters) {
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([^\s=]+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|\S)+))").expect("a valid pattern")
    });
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").expect("a valid pattern"));
    let mut parameters = Parameters::new();
    let rest = PAIR.replace_all(text, |pair: &Captures<'_>| {
        let Some(key) = find_extracted_key(&pair[1]) else { return pair[0].to_owned() };
        let value = pair.get(2).or(pair.get(3)).map_or("", |value| value.as_str());
        parameters.insert(key, ESCAPE.replace_all(value, "$1").into_owned());
        String::new()
    });
    (rest.into_owned(), parameters)
}

fn is_local(host: &Host) -> bool {
    let Host::Tcp(name) = host else { return true };
    name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn configure_tls(
    config: &mut Config,
    parameters: &Parameters,
    directory: &Path,
) -> Result<MakeRustlsConnect, DsnError> {
    let get_parameter = |key: &str| parameters.get(key).map(String::as_str).filter(|value| !value.is_empty());
    let roots = get_parameter("sslrootcert");
    let root_file = roots.filter(|roots| *roots != "system").map(|file| directory.join(file));
    let is_local_only = config.get_hosts().iter().all(is_local) && config.get_hostaddrs().is_empty();
    let default_mode = if is_local_only && roots.is_none() { "prefer" } else { "verify-full" };
    let (mode, verification) = match get_parameter("sslmode").unwrap_or(default_mode) {
        "disable" => (SslMode::Disable, Verification::None),
        "allow" | "prefer" => (SslMode::Prefer, Verification::None),
        "require" if roots.is_none() => (SslMode::Require, Verification::None),
        // Anyone can get a certificate for some name from a public authority, so system roots need the name check.
        "require" | "verify-ca" if root_file.is_some() => (SslMode::Require, Verification::Chain),
        "require" | "verify-ca" | "verify-full" => (SslMode::Require, Verification::ChainAndName),
        _ => {
            let help = "use disable, prefer, require, verify-ca or verify-full";
            return Err(DsnError::new("the DSN has an unknown sslmode", help));
        }
    };
    let is_socket_only = !config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)));
    config.ssl_mode(if is_socket_only && config.get_hostaddrs().is_empty() { SslMode::Disable } else { mode });
    let identity_files = match (get_parameter("sslcert"), get_parameter("sslkey")) {
        (Some(certificate), Some(key)) => Some((directory.join(certificate), directory.join(key))),
        (None, None) => None,
        _ => return Err(DsnError::new("the DSN has only one of sslcert and sslkey", "give both")),
    };
    let connector = TlsSettings { verification, root_file, identity_files }.build_connector();
    connector.map_err(|message| DsnError::new(message, "give a PEM file, by a path that starts at the topology file"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_config(text: &str) -> Config {
        Dsn::parse(text, Path::new("")).unwrap().config
    }

    #[test]
    fn both_forms_give_the_same_settings() {
        let url = "postgres://app:a%40b?%20sslmode=x@db:6432/shop?search_path=a,%20b&sslmode=disable&connect_timeout=3";
        let pairs = r"host=db port=6432 user=app password='a@b? sslmode=x' search_path=a,\ b sslmode = 'disable'
            dbname=shop connect_timeout=3";
        let config = parse_config(url);
        assert_eq!(config, parse_config(pairs));
        assert_eq!(config.get_password(), Some(&b"a@b? sslmode=x"[..]));
        assert_eq!((config.get_options(), config.get_ssl_mode()), (Some(r"-c search_path=a,\ b"), SslMode::Disable));
    }

    #[test]
    fn only_a_local_host_may_lack_tls_by_default() {
        let modes = ["postgres://db/x", "postgres://127.0.0.1,db/x", "postgres://[::1]/x", "host=/run/postgresql"]
            .map(|text| parse_config(text).get_ssl_mode());
        assert_eq!(modes, [SslMode::Require, SslMode::Require, SslMode::Prefer, SslMode::Disable]);
    }

    #[test]
    fn no_error_quotes_the_text() {
        for text in [
            "postgres://app:x@hunter2@db/shop",
            "postgres://app:hunter2/shop",
            "host=db password=x hunter2=y",
            "host=db password=x sslmode=hunter2",
            "host=db password=x sslrootcert=hunter2",
            "app:hunter2@tcp(db:3306)/shop",
        ] {
            let error = Dsn::parse(text, Path::new("")).err().unwrap();
            assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
        }
    }
}
