//! `import "file"` and `from "file"`.

use std::{fs, mem};

use super::{Parsed, Parser};
use crate::eval::Program;
use crate::limits::{MAX_BYTES, MAX_IMPORTS};
use crate::{CompileError, Facts, ImportedFile};
use catchment_value::stack::with_stack;

impl Parser<'_, '_> {
    /// What follows `from`.
    pub(super) fn whole_import(&mut self, start: usize) -> Parsed<Program> {
        let program = self.import(start)?;
        if let Some(span) = &mut self.session.facts.error_use {
            *span = start..self.cursor.at;
        }
        self.cursor.blanks();
        if !self.cursor.is_at_end() {
            let help = "`from` must be the whole mapping; `import` takes a file's maps and can be followed by more";
            return Err(self.cursor.expected("the end of the mapping").help(help));
        }
        Ok(program)
    }

    /// What follows `import`. Adds the file's maps to `program`.
    pub(super) fn import_maps(&mut self, start: usize, program: &mut Program) -> Parsed<()> {
        let mut outer = mem::take(&mut self.session.facts);
        self.session.facts.imports = mem::take(&mut outer.imports);
        let maps = self.import(start)?.maps;
        // The file's own statements never run, so what they assign does not count.
        let imports = mem::take(&mut self.session.facts.imports);
        self.session.facts = Facts { imports, ..outer };
        let refuse = |message: String| CompileError::new(start..self.cursor.at, message);
        if maps.is_empty() {
            return Err(refuse("this file has no maps to import".to_owned()).help("`from \"file\"` runs a whole file"));
        }
        if let Some(name) = maps.keys().filter(|name| program.maps.contains_key(*name)).min() {
            return Err(refuse(format!("this file has a map called `{name}`, and there is already one of that name")));
        }
        program.maps.extend(maps);
        Ok(())
    }

    fn import(&mut self, start: usize) -> Parsed<Program> {
        let path = self.directory().join(self.quoted()?);
        let refuse = |message: String| Err(CompileError::new(start..self.cursor.at, message));
        if !self.session.options.allow_env_and_files {
            return refuse("importing files is not allowed here".to_owned());
        } else if self.session.facts.imports.len() >= MAX_IMPORTS {
            return refuse(format!("the mapping imports more than {MAX_IMPORTS} files"));
        }
        let (identity, text) =
            match catchment_text::read_file(&path, MAX_BYTES).and_then(|text| Ok((fs::canonicalize(&path)?, text))) {
                Ok(read) => read,
                Err(error) => return refuse(format!("cannot read {}: {error}", path.display())),
            };
        if self.session.open_files.contains(&identity) {
            return refuse(format!("{} imports itself", path.display()));
        }
        let file = ImportedFile { path, text };
        self.session.facts.imports.push(file.clone());
        self.session.open_files.push(identity);
        let program = with_stack(|| Parser::new(&file.text, Some(&file.path), self.session).program());
        self.session.open_files.pop();
        program.map_err(|error| CompileError { file: error.file.or(Some(Box::new(file))), ..error })
    }
}
