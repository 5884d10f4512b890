//! Whole mappings, statements and maps.

use std::mem;
use std::sync::Arc;

use super::{Cursor, Depth, Expr, Names, Parsed, Parser};
use crate::Key;
use crate::eval::{Action, Block, Location, Node, Program, Statement, Target};
use crate::limits::MAX_VALUE_DEPTH;
use crate::{CompileError, Facts, Value};

/// The kind of block that a statement is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Map,
    Other,
}

impl Parser<'_, '_> {
    /// Statements, one bare expression, or `from "file"`.
    pub(super) fn mapping(&mut self) -> Parsed<Program> {
        self.cursor.blanks();
        let start = self.cursor.at;
        if self.cursor.attempt(|cursor| cursor.keyword("from") && cursor.sees("\"")) {
            return self.whole_import(start);
        }
        let error = match self.program() {
            Ok(program) => return Ok(program),
            Err(error) => error,
        };
        let reached = mem::replace(&mut self.cursor.at, start);
        (self.names, self.session.facts) = (Names::default(), Facts::default());
        let other = match self.bare_expression() {
            Ok(program) => return Ok(program),
            Err(other) => other,
        };
        // The author meant the reading that got further, unless an `=` is what stopped the expression.
        Err(if self.cursor.at > reached && !self.cursor.sees("= ") { other } else { error })
    }

    fn bare_expression(&mut self) -> Parsed<Program> {
        let location = Some(self.create_location());
        let value = self.expression()?;
        self.cursor.blanks();
        if !self.cursor.is_at_end() {
            let error = self.cursor.expected("the end of the mapping");
            let help = "an expression with no `root =` before it must be the whole mapping";
            return Err(if error.help.is_some() { error } else { error.help(help) });
        }
        Ok(self.program_of(value, location))
    }

    /// A program that assigns `value` to root.
    pub(super) fn program_of(&mut self, value: Expr, location: Option<Location>) -> Program {
        let action = Action::Assign(Target::Root { path: Vec::new(), label: "root".into() }, value.node);
        let statements = vec![Statement { action, location, is_in_map: false }];
        Program { main: Block { statements, locals: mem::take(&mut self.names).locals }, ..Program::default() }
    }

    /// The statements, maps and imports of a file.
    pub(super) fn program(&mut self) -> Parsed<Program> {
        let mut program = Program::default();
        self.cursor.blanks();
        if self.cursor.is_at_end() {
            let error = CompileError::new(self.cursor.next_span(), "the mapping is empty");
            return Err(error.help("`root = this` passes a record on as it is"));
        }
        while !self.cursor.is_at_end() {
            let start = self.cursor.at;
            if self.cursor.keyword("import") {
                self.import_maps(start, &mut program)?;
            } else if self.cursor.keyword("map") {
                self.map(&mut program)?;
            } else {
                program.main.statements.push(self.statement(Within::Other)?);
            }
            self.end_of_statement(|cursor| cursor.is_at_end())?;
        }
        program.main.locals = mem::take(&mut self.names).locals;
        Ok(program)
    }

    fn end_of_statement(&mut self, is_last: impl Fn(&Cursor<'_>) -> bool) -> Parsed<()> {
        self.cursor.spaces();
        if !self.cursor.line_end() && !is_last(&self.cursor) {
            return Err(self.cursor.expected("the end of the line"));
        }
        self.cursor.blanks();
        Ok(())
    }

    fn map(&mut self, program: &mut Program) -> Parsed<()> {
        let start = self.cursor.at;
        let name = self.name("the name of the map")?;
        if program.maps.contains_key(&name) {
            return Err(CompileError::new(start..self.cursor.at, format!("there is already a map called `{name}`")));
        }
        if !(self.cursor.spaces() && self.cursor.eat("{")) {
            return Err(self.cursor.expected("a space and `{`"));
        }
        let outer = mem::replace(&mut self.names, Names { map: Some(name.clone()), ..Names::default() });
        let first_read = self.session.facts.meta_reads.len();
        let statements = self.block(Within::Map)?;
        let (facts, map_key) = (&mut self.session.facts, super::format_map_key(Some(&name)));
        let read_keys = facts.meta_reads[first_read..].iter().map(|(key, _)| key.clone());
        facts.meta_dependencies.extend(read_keys.map(|read_key| (Some(map_key.clone()), read_key)));
        facts.meta_dependencies.push((Some(super::format_map_key(None)), map_key));
        program.maps.insert(name, Block { statements, locals: mem::replace(&mut self.names, outer).locals });
        Ok(())
    }

    /// The statements after a `{`, and the `}`.
    fn block(&mut self, within: Within) -> Parsed<Vec<Statement>> {
        let mut statements = Vec::new();
        self.cursor.blanks();
        while !self.cursor.eat("}") {
            if self.cursor.is_at_end() {
                return Err(self.cursor.expected("`}`"));
            }
            statements.push(self.nested(|parser| parser.statement(within))?);
            self.end_of_statement(|cursor| cursor.sees("}") || cursor.is_at_end())?;
        }
        Ok(statements)
    }

    /// The location of the statement at the cursor.
    fn create_location(&self) -> Location {
        let file = self.file.and_then(|path| path.file_name()).map(|name| name.display());
        let before_line = self.names.map.as_ref().map(|map| format!("in map {map} (line "));
        let after_line = match file {
            None => "): ".to_owned(),
            Some(file) if before_line.is_some() => format!(" of {file}): "),
            Some(file) => format!("): in {file}: "),
        };
        Location {
            before_line: before_line.as_deref().unwrap_or("failed assignment (line ").into(),
            after_line: after_line.into(),
            offset: self.cursor.at,
            line_starts: Arc::clone(&self.line_starts),
        }
    }

    fn statement(&mut self, within: Within) -> Parsed<Statement> {
        let location = Some(self.create_location());
        let action = if self.cursor.keyword("if") { self.if_statement()? } else { self.assignment(within)? };
        Ok(Statement { action, location, is_in_map: self.names.map.is_some() })
    }

    fn if_statement(&mut self) -> Parsed<Action> {
        let (branches, otherwise) = self.branches(|parser| parser.block(Within::Other))?;
        let branches = branches.into_iter().map(|(condition, body)| (Depth::default().adopt_labelled(condition), body));
        Ok(Action::If(branches.collect(), otherwise.unwrap_or_default()))
    }

    fn assignment(&mut self, within: Within) -> Parsed<Action> {
        let start = self.cursor.at;
        let target = self.target()?;
        if within == Within::Map && matches!(target, Target::Meta(_) | Target::AllMeta) {
            let error = CompileError::new(start..start + "meta".len(), "a map cannot assign metadata");
            return Err(error.help("assign it where the map is applied"));
        }
        let has_space_before = self.cursor.spaces() || matches!(target, Target::Meta(_) | Target::AllMeta);
        if !self.cursor.sees("=") || self.cursor.sees("==") {
            let is_declaration = matches!(self.cursor.source[start..self.cursor.at].trim_end(), "map" | "import");
            let error = self.cursor.expected("`=`");
            return Err(if is_declaration { error.help("maps and imports belong at the top level") } else { error });
        }
        let equals = self.cursor.next_span();
        if !(has_space_before && self.cursor.keyword("=")) {
            self.cursor.eat("=");
            if has_space_before && self.cursor.rest().chars().next().is_none_or(char::is_whitespace) {
                return Err(self.cursor.expected("an expression"));
            }
            return Err(CompileError::new(equals, "`=` needs a space on each side"));
        }
        let first_read = self.session.facts.meta_reads.len();
        self.session.object_entries.clear();
        self.session.calls_deleted = false;
        let value = self.expression()?.node;
        let facts = &mut self.session.facts;
        let read_keys = facts.meta_reads[first_read..].iter().map(|(key, _)| key.clone());
        match &target {
            Target::Variable(slot) => self.names.meta_sources.entry(*slot).or_default().extend(read_keys),
            Target::Root { path, .. } if path.is_empty() => facts.may_delete_root |= self.session.calls_deleted,
            Target::Root { .. } => facts.assigns_field = true,
            Target::Meta(key) => {
                facts.meta_dependencies.extend(read_keys.map(|read_key| (Some(key.to_string()), read_key)));
                facts.assigned_meta.push(key.to_string());
            }
            Target::AllMeta if !matches!(&value, Node::Constant(value) if matches!(value.get(), Value::Delete)) => {
                facts.assigns_all_meta = true;
                for (index, read_key) in (first_read..).zip(read_keys) {
                    // The outermost entry is the last to end.
                    let entry = self.session.object_entries.iter().rfind(|(_, reads)| reads.contains(&index));
                    facts.meta_dependencies.push((entry.map(|(key, _)| key.clone()), read_key));
                }
            }
            _ => {}
        }
        Ok(Action::Assign(target, value))
    }

    fn target(&mut self) -> Parsed<Target> {
        let start = self.cursor.at;
        if self.cursor.keyword("let") {
            let name = self.name("the name of a variable")?;
            return Ok(Target::Variable(self.names.variable(&name)));
        } else if self.cursor.keyword("meta") {
            return Ok(if self.cursor.sees("=") {
                Target::AllMeta
            } else {
                Target::Meta(self.name("a key or `=`")?.into())
            });
        }
        let mut path = match self.cursor.word() {
            "" if self.cursor.sees("$") => {
                return Err(self.cursor.expected("a statement").help("write `let name = …`"));
            }
            "" if self.cursor.sees("@") => {
                return Err(self.cursor.expected("a statement").help("write `meta key = …`"));
            }
            "" => return Err(self.cursor.expected("a statement")),
            "root" => Vec::new(),
            first => vec![Key::new(first)],
        };
        while self.cursor.eat(".") {
            path.push(Key::new(&self.name("a field")?));
            if path.len() > MAX_VALUE_DEPTH {
                return Err(Self::too_deep(start..self.cursor.at));
            }
        }
        Ok(Target::Root { path, label: self.cursor.source[start..self.cursor.at].into() })
    }
}
