//! The format options of a stream, the schema registry's settings, and the schemas that queries imply.

use std::collections::BTreeMap;
use std::sync::Arc;

use catchment_config::{Diagnostic, Node, Span};
use catchment_formats::{Derivation, FormatDefinition};
use catchment_plan::StreamDefinition;
use catchment_registry::RegistryKeys;

use super::column_types::{TypedStream, derive_types};
use super::relation::{Chain, Operation};
use super::source::Source;
use super::stage::QueryStage;
use super::streams::Catalog;
use crate::run::{Base, Transform};

pub(super) const FORMAT_KEYS: &[&str] = &[
    "format",
    "schema",
    "subject",
    "version",
    "message",
    "key_format",
    "key_schema",
    "key_subject",
    "key_version",
    "key_message",
    "subject_strategy",
    "framing",
    "register",
    "unknown_fields",
];

/// That of `oauth2.tls.client_certs`.
const MAX_SECTION_DEPTH: usize = 3;

/// `key` is one of [`FORMAT_KEYS`].
pub(super) fn set_format_option(format: &mut FormatDefinition, key: &str, value: Node) -> Result<(), Diagnostic> {
    let parse_keyword = || Ok::<_, Diagnostic>(Node::literal(value.span(), &value.text()?.as_str().to_lowercase()));
    let part = if key.starts_with("key_") { &mut format.key } else { &mut format.value };
    match key.trim_start_matches("key_") {
        "format" => part.format = Some(parse_keyword()?.parse()?),
        "schema" => part.schema = Some(value),
        "subject" => part.subject = Some(value.text()?),
        "version" => part.version = Some(value.text()?),
        "message" => part.message = Some(value.text()?),
        "subject_strategy" => format.subject_strategy = Some(parse_keyword()?.parse()?),
        "framing" => format.framing = Some(parse_keyword()?.parse()?),
        "register" => format.register = Some(value.parse()?),
        "unknown_fields" => format.unknown_fields = Some(parse_keyword()?.parse()?),
        _ => unreachable!("FORMAT_KEYS has the unhandled key {key}"),
    }
    Ok(())
}

/// One `SET schema_registry.PATH = value`.
pub(super) struct RegistrySetting<'s> {
    pub path: &'s str,
    pub span: &'s Span,
    pub value: &'s Node,
}

pub(super) fn parse_registry_settings(settings: Vec<RegistrySetting<'_>>) -> Result<RegistryKeys, Diagnostic> {
    if settings.is_empty() { Ok(RegistryKeys::default()) } else { build_section("", 0, settings)?.parse() }
}

/// The YAML section `name` with `settings`, whose paths are relative to it.
fn build_section(name: &str, depth: usize, settings: Vec<RegistrySetting<'_>>) -> Result<Node, Diagnostic> {
    let span = settings[0].span;
    let mut groups: Vec<(String, Vec<RegistrySetting<'_>>)> = Vec::new();
    for setting in settings {
        // The keys of these sections are the user's own, with their case and their dots.
        let (key, path) = match (name, setting.path.split_once('.').unwrap_or((setting.path, ""))) {
            ("headers" | "endpoint_params", _) => (setting.path.to_owned(), ""),
            _ if depth == MAX_SECTION_DEPTH => (setting.path.to_lowercase(), ""),
            (_, (key, path)) => (key.to_lowercase(), path),
        };
        let index = groups.iter().position(|(other, _)| *other == key).unwrap_or_else(|| {
            groups.push((key, Vec::new()));
            groups.len() - 1
        });
        groups[index].1.push(RegistrySetting { path, ..setting });
    }
    let entries = groups.into_iter().map(|(key, group)| {
        let span = group[0].span;
        let value = match (&*key, &group[..]) {
            ("scopes", [RegistrySetting { path: "", value, .. }]) => Node::list(span, vec![Node::clone(value)]),
            (_, [RegistrySetting { path: "", value, .. }]) => Node::clone(value),
            _ if group.iter().any(|setting| setting.path.is_empty()) => {
                return Err(Diagnostic::at(span, format!("{key:?} is given twice")).help("remove one of them"));
            }
            ("client_certs", _) => Node::list(span, vec![build_section(&key, depth + 1, group)?]),
            _ => build_section(&key, depth + 1, group)?,
        };
        Ok((Node::literal(span, &key), value))
    });
    Ok(Node::map(span, entries.collect::<Result<_, _>>()?))
}

/// The stream whose records the fault stream `name` holds. After its `!` is the name of that stream or of a stage.
fn find_original(name: &str, catalog: &Catalog<'_>, queries: &[QueryStage]) -> Option<Arc<Source>> {
    let base = name.strip_prefix('!')?;
    let find_stage_source =
        || queries.iter().find(|it| it.definition.name.as_str() == base).map(|it| &it.chain.sources[0]);
    catalog.find_declared(base).or_else(find_stage_source).cloned()
}

/// Adds the name of each stream that `chain` reads or joins.
fn add_stream_names<'c>(chain: &'c Chain, names: &mut Vec<&'c str>) {
    names.extend(chain.sources.iter().map(|source| &*source.shape.name));
    for operation in &chain.operations {
        match operation {
            Operation::Lookup(lookup) => names.push(&lookup.table.shape.name),
            Operation::Join(join) => add_stream_names(&join.right, names),
            _ => {}
        }
    }
}

/// Whether `chain` passes the records of a stream with no declared attributes on as they are.
fn is_copy(chain: &Chain) -> bool {
    chain.operations.iter().all(|operation| match operation {
        Operation::Transform(Transform::Select(select), _) => {
            select.base != Base::Empty && select.assignments.is_empty() && select.source.columns.is_empty()
        }
        other => matches!(other, Operation::Dedupe(_)),
    })
}

/// A derivation for each stream that `queries` write.
pub(super) fn build_derivations(
    definitions: &[StreamDefinition],
    catalog: &Catalog<'_>,
    queries: &[QueryStage],
) -> Vec<Arc<Derivation>> {
    let get_format = |name: &str| {
        Some(definitions.iter().find(|stream| stream.name.as_str() == name)?.format.value.format.as_ref()?.value)
    };
    let mut chains_by_target = BTreeMap::<_, Vec<_>>::new();
    for QueryStage { target, chain, .. } in queries {
        chains_by_target.entry(target).or_default().push(Arc::clone(chain));
    }
    let derivations = chains_by_target.into_iter().map(|(target, chains)| {
        let is_copy =
            chains.iter().all(|it| is_copy(it) && get_format(&it.sources[0].shape.name) == get_format(target));
        let mut names = Vec::new();
        chains.iter().for_each(|chain| add_stream_names(chain, &mut names));
        let to_stream =
            |name: &&str| TypedStream { name: (*name).to_owned(), original: find_original(name, catalog, queries) };
        let streams: Vec<_> = names.iter().map(to_stream).collect();
        let sources =
            streams.iter().map(|it| it.original.as_ref().map_or(&it.name, |it| &it.shape.name).clone()).collect();
        let advice = if names.iter().any(|name| name.starts_with('!')) {
            format!("use CAST, or declare the attributes of {target}")
        } else {
            "declare the attributes' types, use CAST, or give the stream a `schema`, which `catchment infer` can write \
             from samples"
                .to_owned()
        };
        let derive = Box::new(move |types: &[_], language| derive_types(&chains, (&streams, types), language));
        Arc::new(Derivation::new(target, sources, is_copy, advice, derive))
    });
    derivations.collect()
}
