//! The streams, tables, views and functions that a file declares.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use catchment_config::{Diagnostic, Diagnostics};
use catchment_plan::{OnError, StreamDefinition, TableDefinition};

use super::functions::Functions;
use super::options::{Defaults, parse_stream};
use super::source::{ERROR, Source};
use crate::file::{File, Name};
use crate::syntax::{Attribute, CreateStream, Insert, Options, Statements, View};
use crate::types::Type;

pub(super) struct Catalog<'c> {
    /// The file that has the declarations.
    pub file: &'c File<'c>,
    pub functions: Functions,
    pub views: HashMap<&'c str, &'c View>,
    pub defaults: Defaults,
    /// By name, which for a fault stream starts with `!`.
    sources: HashMap<String, Arc<Source>>,
    /// The same names and those of the views, by their lower case.
    spellings: HashMap<String, String>,
    without_faults: HashSet<String>,
    /// The query of each `CREATE … AS SELECT`.
    pub defining_inserts: HashMap<&'c str, &'c Insert>,
    /// Those streams, once their columns are known.
    pub derived_sources: RefCell<HashMap<String, Arc<Source>>>,
    /// The tables that queries have joined.
    pub tables: RefCell<Vec<TableDefinition>>,
}

impl<'c> Catalog<'c> {
    pub fn new(file: &'c File<'c>, functions: Functions, defaults: Defaults) -> Self {
        let (views, sources, spellings, without_faults, defining_inserts, derived_sources, tables) = Default::default();
        Self {
            file,
            functions,
            views,
            defaults,
            sources,
            spellings,
            without_faults,
            defining_inserts,
            derived_sources,
            tables,
        }
    }

    /// `options` has those of each of the streams, in our own spelling.
    pub fn declare(
        &mut self,
        (statements, options): (&'c Statements, &[Options]),
        errors: &mut Diagnostics,
        value_errors: &mut Diagnostics,
    ) -> Vec<StreamDefinition> {
        let (file, mut definitions, mut seen) = (self.file, Vec::new(), HashSet::new());
        for (stream @ CreateStream { name, .. }, options) in statements.streams.iter().zip(options) {
            if !seen.insert(&name.text) {
                errors.push(file.error(&name.at, format!("the stream {:?} is declared twice", name.text)));
            } else if !name.text.starts_with('!') {
                definitions.extend(errors.keep(self.declare_stream(stream, options, value_errors)).flatten());
                self.defining_inserts
                    .extend(stream.insert_index.map(|index| (&*name.text, &statements.inserts[index])));
            }
        }
        for view @ View { name, .. } in &statements.views {
            if !seen.insert(&name.text) {
                errors.push(file.error(&name.at, format!("the name {:?} is declared twice", name.text)));
            }
            self.spellings.insert(name.text.to_lowercase(), name.text.clone());
            self.views.insert(&name.text, view);
        }
        // A stream that has an error is missing, which its fault stream would report again.
        let has_error = |base: &str| seen.iter().any(|name| *name == base) && !self.sources.contains_key(base);
        for faults in
            statements.streams.iter().filter(|it| it.name.text.strip_prefix('!').is_some_and(|base| !has_error(base)))
        {
            errors.keep(self.check_fault_stream(faults));
        }
        definitions
    }

    /// A table from a file has no definition, since it is no topic.
    fn declare_stream(
        &mut self,
        stream: &CreateStream,
        options: &Options,
        value_errors: &mut Diagnostics,
    ) -> Result<Option<StreamDefinition>, Diagnostic> {
        let (mut definition, mut settings) = parse_stream(self.file, &stream.name, options, value_errors)?;
        settings.time.idle = settings.time.idle.or(self.defaults.idle);
        let source =
            Source::from_declaration(self.file, &self.functions, (&stream.name.text, &stream.columns), settings)?;
        definition.time = source.get_time().clone();
        let is_topic = source.settings.file.is_none();
        self.add_source(source, definition.on_error);
        Ok(is_topic.then_some(definition))
    }

    pub fn add_source(&mut self, source: Source, on_error: Option<OnError>) {
        if on_error.unwrap_or_default() != OnError::Stream {
            self.without_faults.insert(source.shape.name.clone());
        }
        for source in [source.to_fault_stream(), source] {
            self.spellings.insert(source.shape.name.to_lowercase(), source.shape.name.clone());
            self.sources.insert(source.shape.name.clone(), Arc::new(source));
        }
    }

    /// A fault stream exists anyway, so its declaration has only to be true.
    fn check_fault_stream(&self, faults: &CreateStream) -> Result<(), Diagnostic> {
        let (file, base) = (self.file, &faults.name.text[1..]);
        let Some(source) = self.sources.get(base) else {
            let known = self.sources.keys().filter(|name| !name.starts_with('!')).collect::<BTreeSet<_>>();
            return Err(file
                .error(&faults.name.at, format!("the stream {base:?} is not declared"))
                .suggest(base, known));
        };
        if let Some((key, _)) = faults.options.first() {
            return Err(file.error(&key.at, "a fault stream takes no options").help(format!("give them to {base}")));
        }
        faults.columns.attributes.iter().try_for_each(|Attribute { name, declared, .. }| {
            let expected = match name.text.as_str() {
                ERROR => Type::Object,
                _ if source.shape.is_open => declared.kind,
                _ => source.shape.find_column(file, name)?.column.declared.kind,
            };
            if expected == declared.kind {
                return Ok(());
            }
            Err(file.error(&name.at, format!("{:?} is of the type {expected}, not {}", name.text, declared.kind)))
        })
    }

    /// What is declared of the stream `name`, if it is declared.
    pub fn find_declared(&self, name: &str) -> Option<&Arc<Source>> {
        self.sources.get(name)
    }

    /// What is declared of `stream`, which is a name in `file`.
    pub fn find_source(&self, file: &File<'_>, stream: &Name) -> Result<Arc<Source>, Diagnostic> {
        if let Some(base) = stream.text.strip_prefix('!').filter(|base| self.without_faults.contains(*base)) {
            let empty = file.error(&stream.at, format!("no record can reach {}", stream.text));
            return Err(empty.help(format!("give {base} OnError.action = 'stream'")));
        }
        if let Some(source) = self.sources.get(&stream.text) {
            return Ok(Arc::clone(source));
        }
        // Names in SQL usually take any case, so this is far likelier a slip than another topic.
        match self.spellings.get(&stream.text.to_lowercase()) {
            Some(declared) => Err(file
                .error(&stream.at, format!("{:?} differs from the stream {declared:?} only in case", stream.text))
                .help("write it as it is declared, or declare this one too")),
            None => Ok(Arc::new(Source::new(&stream.text, Vec::new(), self.defaults.to_stream_settings()))),
        }
    }
}
