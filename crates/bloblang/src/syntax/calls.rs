//! Calls of functions and methods, and their arguments.

use std::ops::Range;

use super::{Depth, Expr, Parsed, Parser};
use crate::CompileError;
use crate::eval::{Node, Setup, Site};
use crate::stdlib::{self, Declaration, Kind};

/// Their first argument names something, and so is no secret.
const NAMING_CALLS: [&str; 9] = ["meta", "metadata", "root_meta", "json", "env", "var", "apply", "get", "explode"];

/// An argument as it was written: its name if it has one, and its value.
type Written<'s> = (Option<(&'s str, Range<usize>)>, Expr);

impl<'s> Parser<'s, '_> {
    /// A call whose name runs from `name_start` to the cursor. It is a method's if there is a target.
    pub(super) fn call(&mut self, target: Option<Expr>, name_start: usize) -> Parsed<Expr> {
        let name_span = name_start..self.cursor.at;
        self.cursor.eat("(");
        let kind = if target.is_some() { Kind::Method } else { Kind::Function };
        let declaration = find(kind, &self.cursor.source[name_span.clone()], name_span.clone())?;
        let mut written = Vec::new();
        self.list(")", |parser| parser.argument().map(|argument| written.push(argument)))?;
        let span = name_start..self.cursor.at;
        if declaration.needs_env_or_files && !self.session.options.allow_env_and_files {
            let message = format!("`{}` reads the environment or files, which is not allowed here", declaration.name);
            return Err(CompileError::new(name_span, message));
        }
        self.session.facts.reads_message |= stdlib::reads_message(declaration);
        self.session.calls_deleted |= declaration.name == "deleted";
        if declaration.reads_failure {
            self.session.facts.error_use.get_or_insert(span.clone());
        }

        let label = self.call_label(declaration, target.as_ref(), &written);
        let (start, mut depth) = (target.as_ref().map_or(name_start, |target| target.span.start), Depth::default());
        let arguments = arrange(declaration, written, &span)?;
        let reads_meta = match &target {
            Some(target) => declaration.name == "get" && target.is_all_meta(),
            None => matches!(declaration.name, "meta" | "metadata" | "root_meta"),
        };
        if reads_meta
            && let [Some(Expr { node: Node::Constant(key), .. }), ..] = arguments.as_slice()
            && let Some(key) = key.get().as_str()
        {
            self.record_meta_read(key);
        }
        if declaration.name == "apply" {
            let map_key = match arguments.as_slice() {
                [Some(Expr { node: Node::Constant(name), .. }), ..] => super::format_map_key(name.get().as_str()),
                _ => super::format_map_key(None),
            };
            self.record_meta_read(&map_key);
        }
        let unset_variables: String = arguments.iter().flatten().map(Expr::describe_unset_variable).collect();
        let is_constant = target.iter().chain(arguments.iter().flatten()).all(Expr::is_constant);
        let is_folded = declaration.is_folded
            && !(declaration.needs_env_or_files && self.session.options.defer_env_and_files)
            && !declaration.parameters.iter().zip(&arguments).any(|(parameter, argument)| {
                parameter.stops_folding
                    && matches!(argument, Some(Expr { node: Node::Constant(flag), .. }) if flag.get().coerce_to_bool() == Some(true))
            });
        let target = target.map(|mut target| match target.exact.take() {
            Some(exact) if declaration.name == "decimal" => Node::Constant(exact),
            _ => depth.adopt(target),
        });
        let arguments = arguments.into_iter().map(|argument| argument.map(|value| depth.adopt(value))).collect();
        let mut call = self.finish(start, Node::AllMeta, label, depth)?;
        let setup =
            Setup { options: self.session.options, directory: self.directory(), compile: super::compile_mapping };
        let site = Site::new(declaration, target, arguments, &call.label, name_start, &setup, &self.session.arena);
        call.node =
            Node::Call(Box::new(site.map_err(|message| usage_error(declaration, span, message + &unset_variables))?));
        if is_constant && is_folded { self.fold(call) } else { Ok(call) }
    }

    fn argument(&mut self) -> Parsed<Written<'s>> {
        let (start, mut name) = (self.cursor.at, "");
        let is_named = self.cursor.attempt(|cursor| {
            name = cursor.word();
            !name.is_empty() && cursor.eat(":")
        });
        Ok((is_named.then(|| (name, start..start + name.len())), self.expression()?))
    }

    fn call_label(&self, declaration: &Declaration, target: Option<&Expr>, written: &[Written<'_>]) -> String {
        let get_label = |(index, (_, value)): (usize, &Written<'_>)| {
            let is_name = index == 0 && value.label == "\"…\"" && NAMING_CALLS.contains(&declaration.name);
            if is_name { self.cursor.source[value.span.clone()].to_owned() } else { value.label.clone() }
        };
        let arguments = written.iter().enumerate().map(get_label).collect::<Vec<_>>().join(", ");
        let is_too_long = arguments.len() > 48 && declaration.name != "env";
        let arguments = if is_too_long || arguments.contains('\n') { "…" } else { &arguments };
        let target = target.map(|target| format!("{}.", target.label)).unwrap_or_default();
        format!("{target}{}({arguments})", declaration.name)
    }
}

fn find(kind: Kind, name: &str, span: Range<usize>) -> Parsed<&'static Declaration> {
    stdlib::find(kind, name).ok_or_else(|| {
        let (noun, other, usage) = match kind {
            Kind::Function => {
                ("function", Kind::Method, format!("it is a method: call it on a value, as in `this.x.{name}()`"))
            }
            Kind::Method => {
                ("method", Kind::Function, format!("it is a function: call `{name}()` with no dot before it"))
            }
        };
        let error = CompileError::new(span, format!("there is no {noun} called `{name}`"));
        if stdlib::find(other, name).is_some() {
            return error.help(usage);
        }
        let known = stdlib::declarations().iter().filter(|known| known.kind == kind && known.replaced_by.is_none());
        error.suggest(&name.to_lowercase(), known.map(|known| known.name))
    })
}

fn usage_error(declaration: &Declaration, span: Range<usize>, message: String) -> CompileError {
    CompileError::new(span, message).help(format!("it is called as `{}`", declaration.signature()))
}

/// Puts the arguments in the order of the parameters.
fn arrange(declaration: &Declaration, written: Vec<Written<'_>>, span: &Range<usize>) -> Parsed<Vec<Option<Expr>>> {
    let (name, parameters) = (declaration.name, &declaration.parameters);
    let refuse = |span: &Range<usize>, message: String| usage_error(declaration, span.clone(), message);
    let are_named = written.first().is_some_and(|(name, _)| name.is_some());
    let count = if declaration.is_variadic { written.len() } else { parameters.len() };
    let mut arranged: Vec<Option<Expr>> = (0..count).map(|_| None).collect();
    for (position, (given_name, value)) in written.into_iter().enumerate() {
        let place = match given_name {
            _ if given_name.is_some() != are_named => {
                return Err(refuse(&value.span, "name all of the arguments, or none".to_owned()));
            }
            Some((_, span)) if declaration.is_variadic => {
                return Err(refuse(&span, format!("the arguments of `{name}` have no names")));
            }
            Some((given, span)) => parameters.iter().position(|known| known.name == given).ok_or_else(|| {
                let error = refuse(&span, format!("`{name}` has no parameter called `{given}`"));
                error.suggest(given, parameters.iter().map(|known| known.name))
            })?,
            None => position,
        };
        match arranged.get_mut(place) {
            None => return Err(refuse(&value.span, format!("too many arguments for `{name}`"))),
            Some(Some(_)) => return Err(refuse(&value.span, format!("`{}` is given twice", parameters[place].name))),
            Some(empty) => *empty = Some(value),
        }
    }
    for (parameter, argument) in parameters.iter().zip(&arranged) {
        match argument {
            None if parameter.is_required() => {
                return Err(refuse(span, format!("`{name}` needs the argument `{}`", parameter.name)));
            }
            Some(value) if parameter.must_be_constant && !value.is_constant() => {
                return Err(refuse(&value.span, format!("`{}` must be a literal", parameter.name)));
            }
            _ => {}
        }
    }
    Ok(arranged)
}
