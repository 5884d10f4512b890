//! Compiles the bodies of `CREATE FUNCTION`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use catchment_bloblang::{CompileError, Mapping, Options};
use catchment_config::{Diagnostic, Diagnostics, Source, Span};
use catchment_javascript::{DEFAULT_TIME_LIMIT, Script};

use super::source::digest;
use crate::file::File;
use crate::run::{Body, UserFunction};
use crate::syntax::{CreateFunction, Language};

/// Calls of these have a syntax of their own, so they would never reach a user's function.
const SYNTAX: &[&str] = &[
    "ARRAY",
    "CASE",
    "CAST",
    "CEIL",
    "CONVERT",
    "EXISTS",
    "EXTRACT",
    "FLOOR",
    "INTERVAL",
    "NOT",
    "OVERLAY",
    "POSITION",
    "SAFE_CAST",
    "SUBSTR",
    "SUBSTRING",
    "TRIM",
    "TRY_CAST",
];

/// By their names in capitals.
pub(super) struct Functions(pub BTreeMap<String, Arc<UserFunction>>);

impl Functions {
    pub fn declare(file: &File<'_>, declarations: &[CreateFunction], errors: &mut Diagnostics) -> Self {
        let mut functions = BTreeMap::new();
        for declaration @ CreateFunction { name, .. } in declarations {
            let key = name.text.to_uppercase();
            if SYNTAX.contains(&key.as_str()) {
                errors.push(file.error(&name.at, format!("{key} is a keyword")).help("give the function another name"));
            } else if let Some(function) = errors.keep(compile(file, declaration))
                && functions.insert(key, Arc::new(function)).is_some()
            {
                errors.push(file.error(&name.at, format!("the function {:?} is declared twice", name.text)));
            }
        }
        Self(functions)
    }
}

fn compile(file: &File<'_>, function: &CreateFunction) -> Result<UserFunction, Diagnostic> {
    let CreateFunction { name, language, returns, body } = function;
    let (code, start) = (&file.text[body.clone()], body.start);
    let mut definition = format!("{language:?} {returns} ");
    definition.extend(code.lines().map(str::trim_end).filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]));
    let body = match language {
        Language::JavaScript => Body::JavaScript(Script::function(code, DEFAULT_TIME_LIMIT).map_err(|error| {
            file.error(
                &(start + error.at..start + error.at + 1),
                format!("this is not valid JavaScript: {}", error.message),
            )
        })?),
        Language::Bloblang => {
            let options = Options {
                base_dir: file.path.parent().unwrap_or(Path::new("")).to_owned(),
                defer_env_and_files: file.placeholder_rule.is_some(),
                ..Options::default()
            };
            let mapping =
                Mapping::compile(code, &options).map_err(|CompileError { message, help, span, file: import }| {
                    let span = match import {
                        Some(import) => Span::new(&Source::new(import.path.display().to_string(), import.text), span),
                        None => file.span(&(start + span.start..start + span.end)),
                    };
                    Diagnostic { message, help, span: Some(span) }
                })?;
            if mapping.facts().assigns_any_meta() {
                let help = "to set a key or a header, use a stage in YAML";
                return Err(file.error(&name.at, "a function cannot assign metadata").help(help));
            }
            definition.extend(mapping.facts().imports().iter().map(|import| import.text.as_str()));
            Body::Bloblang(Box::new(mapping))
        }
    };
    Ok(UserFunction { name: name.text.clone(), returns: *returns, body, definition: digest(&definition) })
}
