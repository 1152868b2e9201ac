//! Templates and functions. Each is kept as text, which is evaluated anew for each list of arguments.

use std::ops::Range;
use std::sync::Arc;

use super::expression::Item;
use super::names::{Names, Scope};
use super::parser::{Context, Parser, Term};
use super::scan::{is_word_byte, split};
use super::source::Source;
use super::{Kind, Refusal};

#[derive(Clone, Debug)]
pub(super) struct Parameter {
    name: String,
    /// The word before the name. If that is a parameter of the template, it is deduced from this one.
    type_name: String,
    default: Option<Range<usize>>,
}

impl Parameter {
    pub(super) fn list(text: &str, range: Range<usize>, is_python: bool) -> Vec<Self> {
        let parameter = |item: Range<usize>| {
            let sign = text[item.clone()].find('=').map(|at| item.start + at);
            let declared = &text[item.start..sign.unwrap_or(item.end)];
            let declared = if is_python { declared.split(':').next().unwrap_or_default() } else { declared };
            let words = declared.rsplit(|c: char| !u8::try_from(c).is_ok_and(is_word_byte));
            let mut words = words.filter(|word| !matches!(*word, "" | "const"));
            let name = words.next().unwrap_or_default().into();
            let type_name = words.next().filter(|_| !declared.contains(['<', '*'])).unwrap_or_default().into();
            Self { name, type_name, default: sign.map(|sign| sign + 1..item.end) }
        };
        let parameters = split(text, range, b',').into_iter().map(parameter);
        parameters.filter(|parameter| !matches!(&*parameter.name, "" | "self" | "void")).collect()
    }
}

#[derive(Debug)]
pub(super) enum Body {
    Expression(Range<usize>),
    Function(Vec<Parameter>, Range<usize>),
    /// The base classes, and the members.
    Struct(Vec<Range<usize>>, Range<usize>),
}

#[derive(Debug)]
pub(crate) struct Definition {
    source: Arc<Source>,
    templates: Vec<Parameter>,
    body: Body,
    /// The names of the blocks around the definition, under its own name.
    pub(super) captured: Scope,
}

impl Definition {
    pub(super) fn is_function(&self) -> bool {
        matches!(self.body, Body::Function(..))
    }

    pub(super) fn is_from(&self, source: &Arc<Source>) -> bool {
        Arc::ptr_eq(&self.source, source)
    }

    fn parameters(&self) -> &[Parameter] {
        if let Body::Function(parameters, _) = &self.body { parameters } else { &[] }
    }
}

impl Parser<'_, '_> {
    pub(super) fn define(&mut self, start: usize, name: &str, templates: Vec<Parameter>, body: Body) -> Term {
        let visible: Names = self.locals.iter().flatten().map(|(name, value)| (name.clone(), value.clone())).collect();
        self.charge(start, 256 + weight(&visible))?;
        let captured = self.scope(start, name, visible)?;
        Ok(Kind::Definition(Arc::new(Definition { source: Arc::clone(self.source), templates, body, captured })))
    }

    fn scope(&mut self, start: usize, name: &str, members: Names) -> Result<Scope, Refusal> {
        let scope = Scope::new(name, members);
        self.within_limit(start, scope.as_ref().map(|_| ()).map_err(Clone::clone))?;
        self.spanned(start, scope)
    }

    /// Instantiates a template, or calls a function.
    pub(super) fn expand(
        &mut self,
        start: usize,
        definition: &Definition,
        templates: Vec<Item>,
        arguments: Vec<Item>,
    ) -> Term {
        if self.context.is_unused {
            return Ok(Kind::Keep);
        }
        self.charge(start, 256 + weight(&definition.captured.members))?;
        let result = self.nested(self.context, |outer| {
            let mut parser = Parser::new(&definition.source, outer.session);
            parser.is_expansion = true;
            parser.locals = vec![definition.captured.members.clone(), Names::new()];
            parser.context.brackets_group = true;
            parser.bind_arguments(definition, templates, arguments)?;
            parser.body(definition)
        });
        self.spanned(start, result.map_err(|refusal| refusal.error))
    }

    fn evaluate_part(&mut self, range: Range<usize>) -> Term {
        self.charge(0, range.len())?;
        self.with(Context { spans_lines: true, ..self.context }, |parser| parser.part(range, Self::whole_expression))
    }

    fn bind_arguments(
        &mut self,
        definition: &Definition,
        templates: Vec<Item>,
        arguments: Vec<Item>,
    ) -> Result<(), Refusal> {
        let name = &definition.captured.name;
        let parameters = definition.parameters();
        self.charge(0, (1 + definition.templates.len() + arguments.len()) * (1 + parameters.len()))?;
        if templates.len() > definition.templates.len() || arguments.len() > parameters.len() {
            return self.invalid(0, format!("too many arguments for `{name}`"));
        }
        let is_parameter = |keyword: &&str| parameters.iter().any(|parameter| parameter.name == *keyword);
        if let Some(keyword) = arguments.iter().filter_map(|item| item.0).find(|keyword| !is_parameter(keyword)) {
            return self.invalid(0, format!("`{name}` has no parameter `{keyword}`"));
        }
        let argument = |i: usize| {
            let by_name = arguments.iter().find(|(keyword, _)| *keyword == Some(&parameters[i].name));
            by_name.or(arguments.get(i).filter(|(keyword, _)| keyword.is_none()))
        };
        let deduced = |template: &Parameter| argument(parameters.iter().position(|p| p.type_name == template.name)?);
        let of_templates =
            definition.templates.iter().enumerate().map(|(i, p)| (p, templates.get(i).or_else(|| deduced(p))));
        for (parameter, given) in of_templates.chain(parameters.iter().enumerate().map(|(i, p)| (p, argument(i)))) {
            let term = match (given, &parameter.default) {
                (Some((_, term)), _) => term.clone(),
                (None, Some(default)) => self.evaluate_part(default.clone()),
                (None, None) => self.invalid(0, format!("`{name}` needs an argument for `{}`", parameter.name)),
            };
            self.declare(0, &parameter.name, &term)?;
        }
        Ok(())
    }

    fn body(&mut self, definition: &Definition) -> Term {
        let name = &definition.captured.name;
        match &definition.body {
            Body::Expression(range) => self.evaluate_part(range.clone()),
            Body::Function(_, range) => {
                self.is_function_body = true;
                self.block(range.clone())?;
                let returned = self.last.take().filter(|_| self.has_returned);
                returned.unwrap_or_else(|| self.invalid(0, format!("`{name}` returns no value")))
            }
            Body::Struct(bases, range) => {
                let mut members = Names::new();
                for base in bases {
                    let skipped = self.part(base.clone(), |parser| {
                        _ = ["public", "protected", "private"].iter().any(|word| parser.eat_word(word));
                        parser.position
                    });
                    if let Ok(Kind::Struct(base)) = self.evaluate_part(skipped..base.end) {
                        self.charge(0, weight(&base.members))?;
                        members.extend(base.members.clone());
                    }
                }
                // A parameter of the template hides a member of a base.
                let below = self.locals.len() - 1;
                self.locals[below - 1].extend(members.clone());
                self.locals.push(Names::new());
                self.block(range.clone())?;
                members.extend(self.locals.pop().unwrap_or_default());
                self.scope(0, name, members).map(|scope| Kind::Struct(Arc::new(scope)))
            }
        }
    }
}

/// About how many bytes a copy of these names takes.
fn weight(names: &Names) -> usize {
    names.iter().map(|(name, value)| 64 + name.len() + super::names::weight(value)).sum()
}
