//! Validates and compiles the HTTP and generator sources.

use std::sync::Arc;
use std::time::Duration;

use catchment_config::{Diagnostic, Span, Spanned, Text};
use catchment_processors::{Compiler, Uses};

use crate::definition::{
    BreakerDefinition, GeneratorDefinition, ListenerDefinition, SourceDefinition, StageDefinition,
};
use crate::settings::FaultPayload;
use crate::source::{Generator, Listener, Origin, Source};

const MAX_BODY_BYTES: u32 = 64 << 20;
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
const HTTP_METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// Rejects the stage settings that conflict with the source of `stage`, if it has one.
pub(super) fn validate_source_settings(stage: &StageDefinition) -> Result<(), Diagnostic> {
    let Some(source) = &stage.source else { return Ok(()) };
    let reject = |span: &Span, setting: &str, reason: &str| {
        let message = format!("{setting} is not supported with the `{}` source", get_kind(source));
        Err(Diagnostic::at(span, message).help(format!("remove it: {reason}")))
    };
    if let Some(start) = &stage.start {
        return reject(&start.span, "`start`", "only a topic has offsets to start from");
    }
    if let Some(Spanned { value: FaultPayload::Reference, span }) = &stage.fault_payload {
        let reason = "this stage's records are in no topic, so a fault is the only copy";
        return reject(span, "a `fault_payload` of `reference`", reason);
    }
    match (source, &stage.breaker, &stage.workers) {
        (SourceDefinition::Http(_), Some(BreakerDefinition::Enabled(Spanned { value: true, span })), _) => {
            reject(span, "`breaker`", "a request is never held while its client waits")
        }
        (SourceDefinition::Generate(_), _, Some(workers)) if workers.value.get() > 1 => {
            reject(&workers.span, "`workers` above 1", "one worker generates for the whole cluster")
        }
        _ => Ok(()),
    }
}

/// Compiles the source of `stage`, if it has one, and adds the files that a generator imports to `uses`.
pub(super) fn compile_source(
    stage: &StageDefinition,
    group: &str,
    cpu_limit: Duration,
    compiler: &mut Compiler<'_>,
    uses: &mut Uses,
) -> Result<Option<Source>, Diagnostic> {
    let Some(source) = &stage.source else { return Ok(None) };
    let origin = match source {
        SourceDefinition::Http(listener) => Origin::Http(compile_listener(listener)?),
        SourceDefinition::Generate(GeneratorDefinition { count: Some(Spanned { value: 0, span }), .. }) => {
            let help = "for an unbounded source, omit `count` and set an `interval`, which may be 0s";
            return Err(Diagnostic::at(span, "expected at least 1").help(help));
        }
        SourceDefinition::Generate(GeneratorDefinition { mapping, count, interval }) => Origin::Generate(Generator {
            mapping: Arc::new(
                compiler.generator(stage.name.as_str(), mapping.clone(), uses)?.with_cpu_limit(cpu_limit),
            ),
            count: count.as_ref().map(|count| count.value.into()).or(interval.is_none().then_some(1)),
            interval: interval.unwrap_or_default(),
            progress_topic: format!("{group}.progress"),
        }),
    };
    let name = format!("{group}.{}", get_kind(source));
    Ok(Some(Source { name, on_error: stage.on_error.unwrap_or_default(), origin }))
}

fn get_kind(source: &SourceDefinition) -> &'static str {
    match source {
        SourceDefinition::Http(_) => "http",
        SourceDefinition::Generate(_) => "generate",
    }
}

fn compile_listener(listener: &ListenerDefinition) -> Result<Listener, Diagnostic> {
    let ListenerDefinition { listen, path, verbs, headers, content_type, max_body_bytes, timeout, .. } = listener;
    if let Some(size) = max_body_bytes.as_ref().filter(|size| size.value.get() > MAX_BODY_BYTES) {
        return Err(Diagnostic::at(&size.span, format!("expected at most {MAX_BODY_BYTES}")));
    }
    if let Some(timeout) = timeout.as_ref().filter(|timeout| timeout.value.is_zero() || timeout.value > MAX_TIMEOUT) {
        return Err(Diagnostic::at(&timeout.span, "expected more than 0s, and at most 1h"));
    }
    Ok(Listener {
        listen: parse_address(listen)?,
        path: path.as_ref().map_or(Ok("/".to_owned()), parse_path)?,
        verbs: verbs.as_ref().map_or(Ok(vec!["POST".to_owned()]), |verbs| verbs.iter().map(parse_method).collect())?,
        headers: headers.iter().map(parse_header_name).collect::<Result<_, _>>()?,
        content_type: content_type.as_ref().map_or(Ok("application/json".to_owned()), parse_media_type)?,
        max_body_bytes: max_body_bytes.as_ref().map_or(1_000_000, |size| size.value.get() as usize),
        max_in_flight: listener.max_in_flight.map_or(256, |count| count.get().into()),
        max_connections: listener.max_connections.map_or(512, |count| count.get().into()),
        timeout: timeout.as_ref().map_or(Duration::from_secs(30), |timeout| timeout.value),
    })
}

/// Returns the value of `text` if `is_valid` accepts it. `expected` describes a valid value.
fn validate_text(text: &Text, expected: &str, is_valid: impl Fn(&str) -> bool) -> Result<String, Diagnostic> {
    let is_accepted = is_valid(text.as_str()) || text.find_placeholder().is_some();
    is_accepted.then(|| text.as_str().to_owned()).ok_or_else(|| text.error(format!("expected {expected}")))
}

fn parse_address(text: &Text) -> Result<String, Diagnostic> {
    validate_text(text, "a host and a port, such as 127.0.0.1:8080", |address| {
        address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    })
}

fn parse_path(text: &Text) -> Result<String, Diagnostic> {
    validate_text(text, "a percent-encoded URL path that starts with / and has no query", |path| {
        path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte))
    })
}

fn parse_method(text: &Text) -> Result<String, Diagnostic> {
    let is_method = |method: &str| HTTP_METHODS.iter().any(|known| known.eq_ignore_ascii_case(method));
    Ok(validate_text(text, &format!("one of: {}", HTTP_METHODS.join(", ")), is_method)?.to_ascii_uppercase())
}

fn parse_header_name(text: &Text) -> Result<String, Diagnostic> {
    let is_header_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    Ok(validate_text(text, "the name of one header", is_header_name)?.to_ascii_lowercase())
}

fn parse_media_type(text: &Text) -> Result<String, Diagnostic> {
    validate_text(text, "a media type, such as text/plain", |media_type| {
        media_type.contains('/') && media_type.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
    })
}
