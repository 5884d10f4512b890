//! Expressions other than literals, operators and calls.

use super::{Depth, Expr, Parsed, Parser};
use crate::Key;
use crate::eval::{Field, Match, Node, Pattern, Source};
use crate::{CompileError, Value};

/// One arm of an `if`: its condition and what it gives.
pub(super) type Branch<T> = (Expr, T);

impl Parser<'_, '_> {
    /// An expression with the fields and methods that follow it.
    pub(super) fn chain(&mut self) -> Parsed<Expr> {
        let mut expr = self.primary()?;
        while self.cursor.eat(".") {
            self.cursor.blanks();
            expr = self.after_dot(expr)?;
        }
        Ok(expr)
    }

    fn after_dot(&mut self, mut target: Expr) -> Parsed<Expr> {
        let (start, name_start, mut depth) = (target.span.start, self.cursor.at, Depth::default());
        if self.cursor.eat("(") {
            let body = self.bracketed(")")?;
            let label = format!("{}.({})", target.label, body.label);
            let node = Node::Within(Box::new((depth.adopt(target), depth.adopt(body))));
            return self.finish(start, node, label, depth);
        }
        let is_quoted = self.cursor.sees("\"");
        let name = self.name("a field or method")?;
        if !is_quoted && self.cursor.sees("(") {
            return self.call(Some(target), name_start);
        }
        if target.is_all_meta() {
            self.record_meta_read(&name);
        }
        let label = format!("{}.{}", target.label, &self.cursor.source[name_start..self.cursor.at]);
        if let Node::Call(site) = &mut target.node {
            site.is_followed_by_path = true;
        }
        let mut field = match target.node {
            Node::Field(field) => {
                depth = target.depth;
                field
            }
            _ => Field { source: Source::Expression(Box::new(depth.adopt(target))), path: Vec::new() },
        };
        field.path.push(Key::new(&name));
        self.finish(start, Node::Field(field), label, depth)
    }

    /// An expression with blanks around it, and then `closer`.
    fn bracketed(&mut self, closer: &str) -> Parsed<Expr> {
        self.cursor.blanks();
        let inside = self.expression()?;
        self.cursor.require(closer)?;
        Ok(inside)
    }

    fn primary(&mut self) -> Parsed<Expr> {
        let start = self.cursor.at;
        if self.cursor.keyword("match") {
            return self.matching(start);
        } else if self.cursor.keyword("if") {
            return self.conditional(start);
        }
        let mut name = "";
        if self.cursor.attempt(|cursor| {
            name = cursor.word();
            !name.is_empty() && cursor.spaces() && cursor.keyword("->")
        }) {
            return self.lambda(start, name);
        }
        if self.cursor.eat("(") {
            let inside = self.bracketed(")")?;
            let label = format!("({})", inside.label);
            Ok(Expr {
                exact: inside.exact,
                has_literal_branch: inside.has_literal_branch,
                ..self.finish(start, inside.node, label, inside.depth)?
            })
        } else if self.cursor.eat("[") {
            self.array(start)
        } else if self.cursor.eat("{") {
            self.object(start)
        } else if self.cursor.sees("\"") {
            self.string()
        } else if self.cursor.rest().starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
            self.number()
        } else {
            self.reference(start)
        }
    }

    /// Metadata, a variable, a field, a function or a constant with a name.
    fn reference(&mut self, start: usize) -> Parsed<Expr> {
        let node = if self.cursor.eat("@") {
            self.session.facts.reads_message = true;
            let key = if self.cursor.sees("\"") { self.quoted()? } else { self.cursor.word().to_owned() };
            if key.is_empty() {
                Node::AllMeta
            } else {
                self.record_meta_read(&key);
                Node::Meta(key.into())
            }
        } else if self.cursor.eat("$") {
            match self.cursor.word() {
                "" => return Err(self.cursor.expected("the name of a variable")),
                name => {
                    let slot = self.names.variable(name);
                    for key in self.names.meta_sources.get(&slot).cloned().unwrap_or_default() {
                        self.record_meta_read(&key);
                    }
                    Node::Variable(slot, Box::new((format!("the variable ${name} is not defined"), start)))
                }
            }
        } else {
            let (source, path) = match self.cursor.word() {
                "" => return Err(self.cursor.expected("an expression")),
                _ if self.cursor.sees("(") => return self.call(None, start),
                "null" => return self.constant(start, Value::Null, "null"),
                word @ ("true" | "false") => return self.constant(start, Value::Bool(word == "true"), word),
                // Benthos reads the constant, and stumbles over the rest of the name.
                name if ["null", "true", "false"].iter().any(|constant| name.starts_with(constant)) => {
                    let message = "a bare name cannot start with `null`, `true` or `false`";
                    return Err(CompileError::new(start..self.cursor.at, message)
                        .help(format!("for a field write `this.{name}`, and give a parameter another name")));
                }
                "this" => (Source::This, Vec::new()),
                "root" => (Source::Root, Vec::new()),
                name => match self.names.parameter(name) {
                    Some(slot) => (Source::Parameter(slot), Vec::new()),
                    None => (Source::This, vec![Key::new(name)]),
                },
            };
            Node::Field(Field { source, path })
        };
        self.finish(start, node, self.cursor.source[start..self.cursor.at].to_owned(), Depth::default())
    }

    fn lambda(&mut self, start: usize, name: &str) -> Parsed<Expr> {
        let refuse = |problem: &str| {
            Err(CompileError::new(start..start + name.len(), format!("`{name}` {problem}")).help("choose another name"))
        };
        if matches!(name, "this" | "root") {
            return refuse("cannot name a lambda's parameter");
        } else if self.names.parameter(name).is_some() {
            return refuse("already names the parameter of a lambda around this one");
        }
        let (slot, in_scope) = (self.names.locals.len(), self.names.parameters.len());
        self.names.locals.push(None);
        self.names.parameters.extend((name != "_").then(|| (name.to_owned(), slot)));
        let body = self.expression();
        self.names.parameters.truncate(in_scope);
        let (body, mut depth) = (body?, Depth::default());
        if matches!(body.node, Node::Lambda(..)) {
            return Err(CompileError::new(body.span, "a lambda takes one parameter, so its body cannot be a lambda"));
        }
        let label = format!("{name} -> {}", body.label);
        let node = Node::Lambda(slot, Box::new(depth.adopt(body)));
        self.finish(start, node, label, depth)
    }

    /// What follows `if`, in an expression or a statement. `body` reads from after a `{` to after its `}`.
    pub(super) fn branches<T>(
        &mut self,
        mut body: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<(Vec<Branch<T>>, Option<T>)> {
        let mut branches = Vec::new();
        loop {
            let condition = self.expression()?;
            self.cursor.require("{")?;
            branches.push((condition, body(self)?));
            let has_else = self.cursor.attempt(|cursor| {
                cursor.blanks();
                cursor.word() == "else"
            });
            if !has_else {
                return Ok((branches, None));
            }
            if !self.cursor.attempt(|cursor| cursor.spaces() && cursor.keyword("if")) {
                self.cursor.require("{")?;
                return Ok((branches, Some(body(self)?)));
            }
        }
    }

    fn conditional(&mut self, start: usize) -> Parsed<Expr> {
        let ((branches, otherwise), mut depth) =
            (self.branches(|parser| parser.bracketed("}").map(Expr::into_branch))?, Depth::default());
        let has_literal_branch =
            branches.iter().map(|(_, result)| result).chain(&otherwise).any(|result| result.has_literal_branch);
        let adopt = |(condition, result)| (depth.adopt_labelled(condition), depth.adopt(result));
        let branches = branches.into_iter().map(adopt).collect();
        let node = Node::If(branches, otherwise.map(|result| Box::new(depth.adopt(result))));
        Ok(Expr { has_literal_branch, ..self.finish(start, node, "if … {…}".to_owned(), depth)? })
    }

    fn matching(&mut self, start: usize) -> Parsed<Expr> {
        let (opening, mut depth) = (self.cursor.at, Depth::default());
        let has_subject = self.object_subjects.contains(&opening) || !self.cursor.eat_after_blanks("{");
        let mut subject = None;
        if has_subject {
            subject = Some(depth.adopt(self.expression()?));
            self.cursor.require("{")?;
        }
        let (mut cases, mut has_literal_branch) = (Vec::new(), false);
        while !self.cursor.eat_after_blanks("}") {
            self.cursor.blanks();
            let pattern = self.pattern(&mut depth)?;
            self.cursor.spaces();
            if !has_subject && cases.is_empty() && self.cursor.sees(":") {
                return self.match_again_on_object(start, opening);
            } else if !self.cursor.eat("=>") {
                return Err(self.cursor.expected("`=>`"));
            }
            let result = self.expression()?.into_branch();
            has_literal_branch |= result.has_literal_branch;
            cases.push((pattern, depth.adopt(result)));
            self.cursor.spaces();
            if !(self.cursor.eat(",") || self.cursor.line_end() || self.cursor.sees("}")) {
                return Err(self.cursor.expected("`,`, a new line or `}`"));
            }
        }
        if !has_subject && cases.is_empty() {
            return self.match_again_on_object(start, opening);
        }
        let node = Node::Match(Box::new(Match { subject, cases }));
        Ok(Expr { has_literal_branch, ..self.finish(start, node, "match … {…}".to_owned(), depth)? })
    }

    /// Starts over, now that the `{` after `match` has turned out to open its subject.
    fn match_again_on_object(&mut self, start: usize, opening: usize) -> Parsed<Expr> {
        self.object_subjects.insert(opening);
        self.cursor.at = opening;
        self.matching(start)
    }

    fn pattern(&mut self, depth: &mut Depth) -> Parsed<Pattern> {
        if self
            .cursor
            .attempt(|cursor| cursor.eat("_") && cursor.rest().trim_start_matches([' ', '\t']).starts_with("=>"))
        {
            return Ok(Pattern::Any);
        }
        Ok(match depth.adopt(self.expression()?) {
            Node::Constant(literal) => Pattern::Equals(literal),
            test => Pattern::Test(test),
        })
    }
}
