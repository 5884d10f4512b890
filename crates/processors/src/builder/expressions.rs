//! Compiles mappings and templates, and notes what they use.

use std::sync::Arc;

use catchment_bloblang::{self as bloblang, CompileError, Facts};
use catchment_config::{Diagnostic, Source, Span, Text};

use crate::expression::{ForeignQuery, MappingBody, Origin};
use crate::{Builder, Mapping, MappingText, Setting, Template, TemplateText, deletes, metadata};

impl Builder<'_> {
    /// Compiles a mapping that makes or edits the record.
    pub fn mapping(&mut self, text: &MappingText) -> Result<Mapping, Diagnostic> {
        let mapping = self.compile_mapping(text)?;
        self.check_placeholder_positions(&text.0);
        let compiled = mapping.get_bloblang();
        self.uses.selects_changes |= mapping.selects_changes && compiled.facts().may_delete_root();
        self.uses.assigns_key |= compiled.assigns_meta(metadata::KEY);
        self.uses.assigns_fields |= compiled.facts().assigns_field();
        Ok(mapping)
    }

    /// Compiles a mapping that leaves the record alone, such as a check.
    pub fn query(&mut self, text: &MappingText) -> Result<Mapping, Diagnostic> {
        if let Some(query) = text.0.attached::<Arc<dyn ForeignQuery>>() {
            let (body, origin) = (MappingBody::Foreign(Arc::clone(&*query)), Origin::of(&text.0));
            return Ok(Mapping { body, origin, selects_changes: false, drops_with_state: false });
        }
        self.compile_mapping(text).inspect(|mapping| self.uses.selects_changes |= mapping.selects_changes)
    }

    fn compile_mapping(&mut self, MappingText(text): &MappingText) -> Result<Mapping, Diagnostic> {
        text.register_secrets();
        let compiled = self
            .compile_with_placeholders(text, self.options(text), bloblang::Mapping::compile)
            .map_err(|error| place(text, error))?;
        self.note(text, compiled.facts());
        Ok(Mapping {
            selects_changes: deletes::selects_changes(compiled.facts()),
            drops_with_state: compiled.assigns_meta(metadata::STATE) && compiled.facts().may_delete_root(),
            body: MappingBody::Bloblang(compiled),
            origin: Origin::of(text),
        })
    }

    /// Compiles, with [`Self::mapping`] or [`Self::query`], a mapping that may be left out or empty.
    pub fn optional(
        &mut self,
        text: Option<&MappingText>,
        compile: fn(&mut Self, &MappingText) -> Result<Mapping, Diagnostic>,
    ) -> Result<Option<Mapping>, Diagnostic> {
        text.filter(|text| !text.0.as_str().trim().is_empty()).map(|text| compile(self, text)).transpose()
    }

    pub fn template(&mut self, TemplateText(text): &TemplateText) -> Result<Template, Diagnostic> {
        text.register_secrets();
        let compiled = self
            .compile_with_placeholders(text, self.options(text), bloblang::Template::compile)
            .map_err(|error| place(text, error))?;
        self.note(text, compiled.facts());
        Ok(Template { compiled, origin: Origin::of(text) })
    }

    fn options(&self, text: &Text) -> bloblang::Options {
        let Setting { directory, registry, .. } = self.setting();
        let (variables, allow_env_and_files) = (registry.variables.clone(), registry.allows_env_and_files(text.span()));
        bloblang::Options { base_dir: directory.to_owned(), variables, allow_env_and_files, ..Default::default() }
    }

    fn note(&mut self, text: &Text, facts: &Facts) {
        for file in facts.imports() {
            self.depends_on(&file.text);
            text.span().record_referenced_file(&file.path, &file.text);
        }
        self.uses.credentials.dependencies.extend(facts.meta_dependencies().iter().cloned());
        if let Some(range) = facts.error_use() {
            self.uses.reads_failure.get_or_insert_with(|| text.locate(range));
        }
    }
}

fn place(text: &Text, error: CompileError) -> Diagnostic {
    let CompileError { message, help, span, file } = error;
    let touched =
        text.variables().find(|(_, value)| value.start < span.end.max(span.start + 1) && span.start < value.end);
    let span = match (file, touched) {
        (Some(file), _) => Span::new(&Source::new(file.path.display().to_string(), file.text), span),
        (None, Some((variable, _))) => {
            return Diagnostic::at(&text.locate(span), format!("this does not compile with the value of {variable}"))
                .help("the value goes into the source as it is; to use it as text, call env(\"NAME\") instead");
        }
        (None, None) => text.locate(span),
    };
    help.into_iter().fold(Diagnostic::at(&span, message), Diagnostic::help)
}
