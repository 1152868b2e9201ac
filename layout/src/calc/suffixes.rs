//! What can follow a value: arguments, members, braces and subscripts.

use super::expression::{Item, values};
use super::functions::{self, Invocation};
use super::names::weight;
use super::parser::{Context, Parsed, Parser, Term};
use super::scan::leading_word;
use super::{Engine, Kind};
use crate::error::{Result, refuse};

impl<'a> Parser<'a, '_> {
    pub(super) fn suffixes(&mut self, start: usize, mut term: Term) -> Parsed<Term> {
        while self.session.calculator.is_some() {
            let next = self.peek_continuation();
            let is_applicable = !matches!(term, Ok(Kind::Keep | Kind::Swizzle(_))) || !self.is_at_line_end();
            let separator = ["::", ".", "->"].into_iter().find(|separator| self.peek().starts_with(separator));
            term = if let Some(separator) = separator.filter(|_| !self.peek().starts_with("...")) {
                self.eat(separator);
                self.member(start, term)?
            } else if next.starts_with('(') && is_applicable {
                let arguments = self.list("(", ")")?;
                self.apply(start, term, arguments)
            } else if next.starts_with('{') && !self.is_python() {
                let arguments = self.list("{", "}")?;
                self.construct(start, term, arguments)
            } else if next.starts_with('[') {
                self.subscript(start, term)?
            } else if let Some(is_pointer) = self.type_suffix() {
                match term {
                    Ok(Kind::Type(element)) if is_pointer => Ok(Kind::raw_pointer(element.bits)),
                    other => other,
                }
            } else {
                break;
            };
            self.charge(start, 16)?;
        }
        Ok(term)
    }

    /// Reads the `const`, `*` or `&` after a type, and says whether it was a `*`.
    fn type_suffix(&mut self) -> Option<bool> {
        if !self.is_at_line_end() && self.eat_word("const") {
            return Some(false);
        }
        let next = self.peek();
        let after = next.strip_prefix(['*', '&'])?.trim_start_matches('&').trim_start();
        if !after.starts_with(['>', ',', ')', ';']) && leading_word(after) != "const" {
            return None;
        }
        self.position = self.text.len() - after.len();
        Some(next.starts_with('*'))
    }

    /// A member of a struct. For any other value it is the function of that name, which takes the value first.
    fn member(&mut self, start: usize, object: Term) -> Parsed<Term> {
        self.eat_word("template");
        let name = self.word();
        if name.is_empty() {
            return self.expected("the name of a member");
        }
        match object {
            Ok(Kind::Struct(scope)) => {
                let member = scope.member(name);
                self.charge(start, weight(&member))?;
                let member = self.spanned(start, member);
                self.instantiated(start, member)
            }
            Ok(_) if matches!(name, "value" | "type") => Ok(object),
            Ok(object) if functions::find(name).is_none() => {
                let refusal = self.invalid(start, format!("{} has no member `{name}` here", object.noun()));
                self.instantiated(start, refusal)
            }
            object => self.builtin(start, name, Some(object)),
        }
    }

    /// Whether the `<` that is next starts template arguments, where the name before it does not tell.
    pub(super) fn has_adjacent_angle(&self) -> bool {
        let rest = &self.text[self.position..];
        !self.is_python() && rest.starts_with('<') && !rest.starts_with("<<") && !rest.starts_with("<=")
    }

    /// Reads the arguments of a function of the table, and calls it. Those in `<…>` count as the last ones, so
    /// `upcast<4>(a)` is `upcast(a, 4)`.
    pub(super) fn builtin(&mut self, start: usize, name: &str, object: Option<Term>) -> Parsed<Term> {
        let has_templates = if object.is_some() { self.has_adjacent_angle() } else { self.peek().starts_with('<') };
        let templates = if has_templates { self.list("<", ">")? } else { Vec::new() };
        let is_type = has_templates && name.starts_with(char::is_uppercase) && !self.peek().starts_with("()");
        let is_call = if object.is_some() || is_type { self.peek_continuation() } else { self.peek() }.starts_with('(');
        let mut items: Vec<Item> = object.into_iter().map(|object| (None, object)).collect();
        if is_call {
            items.extend(self.list("(", ")")?);
        }
        let template_count = templates.len();
        items.extend(templates);
        if matches!(name, "conditional_t" | "conditional" | "conditional_return") && items.len() == 3 {
            items.rotate_right(template_count);
            let holds = self.condition(start, items.remove(0).1);
            return Ok(holds.and_then(|holds| items.remove(usize::from(!holds)).1));
        }
        // Its first argument may be the name of an enumeration, which is no value.
        if name == "integral_constant" && template_count == 2 && items.len() == 2 {
            return Ok(items.remove(1).1);
        }
        Ok(self.invoke(start, name, is_call, items, template_count))
    }

    fn invoke(&mut self, start: usize, name: &str, is_listed: bool, items: Vec<Item>, templates: usize) -> Term {
        let keywords = items.iter().map(|(keyword, _)| *keyword).collect();
        let values = values(items)?;
        self.charge(start, functions::enumerated(name, &values))?;
        let settings = self.session.calculator.as_ref().map(|calculator| calculator.settings()).unwrap_or_default();
        self.call(start, is_listed, || Invocation { name, values, keywords, templates, settings }.run())
    }

    /// Evaluates `a(c…)`. A layout gives an element, or a slice if `c` has a `_`.
    fn apply(&mut self, start: usize, callee: Term, arguments: Vec<Item>) -> Term {
        let callee = callee?;
        if let (Kind::Swizzle(swizzle), [(None, Ok(Kind::Int(offset)))]) = (&callee, &arguments[..]) {
            return Ok(swizzle.apply(*offset).into());
        }
        match callee {
            Kind::Definition(definition) => self.expand(start, &definition, Vec::new(), arguments),
            view if view.view().is_some() && !arguments.is_empty() => {
                let coordinate = match &arguments[..] {
                    [(None, only)] => only.clone(),
                    _ => self.tuple(start, arguments),
                }?;
                let name = if coordinate.ints().is_some() { "crd2idx" } else { "slice" };
                self.invoke(start, name, true, vec![(None, Ok(view)), (None, Ok(coordinate))], 0)
            }
            other => self.construct(start, Ok(other), arguments),
        }
    }

    /// Evaluates `T{…}` or `T(…)`. A type of CuTe has only one value, so the two are the same thing here.
    pub(super) fn construct(&mut self, start: usize, of: Term, mut arguments: Vec<Item>) -> Term {
        match of? {
            value if arguments.is_empty() => Ok(value),
            // The arguments of a vector are its length and its contents.
            array @ Kind::Pointer(..) => Ok(array),
            to @ Kind::Type(_) if arguments.len() == 1 => self.cast(start, Ok(to), arguments.remove(0).1),
            other => {
                values(arguments)?;
                self.invalid(start, format!("{} takes no arguments", other.noun()))
            }
        }
    }

    /// Converts a value. No layout depends on an address, so a pointer that is made from an unknown one starts at 0.
    pub(super) fn cast(&self, start: usize, to: Term, value: Term) -> Term {
        let converted = match (to?, value) {
            (Kind::Pointer(Engine::Pointer { bits, .. }, _), Ok(Kind::Pointer(engine, origin))) => {
                engine.recast(&origin, bits).map(|engine| Kind::Pointer(engine, 0.into()))
            }
            (Kind::Pointer(Engine::Pointer { name, bits, .. }, origin), Ok(Kind::Int(address))) => {
                Ok(Kind::Pointer(Engine::Pointer { name, bits, address: address as u64 }, origin))
            }
            (to @ (Kind::Pointer(..) | Kind::Struct(_)), _) => Ok(to),
            (Kind::Type(element), value) => element.convert(&value?),
            (_, value) => Ok(value?),
        };
        self.spanned(start, converted)
    }

    /// Evaluates `a[c…]` as `a(c…)`, and for a tuple `a[i]` and `a[i:j]`.
    fn subscript(&mut self, start: usize, object: Term) -> Parsed<Term> {
        let items = match &object {
            Ok(Kind::Tuple(items)) => Some(&items[..]),
            Ok(Kind::Several(items)) => Some(&items[..]),
            _ => None,
        };
        let Some(items) = items else {
            if object.as_ref().is_ok_and(|object| object.view().is_some()) {
                let coordinates = self.list("[", "]")?;
                return Ok(self.apply(start, object, coordinates));
            }
            self.skip_brackets()?;
            return Ok(object.and_then(|object| self.invalid(start, format!("{} has no items", object.noun()))));
        };
        self.expect("[")?;
        let context = Context { awaits_colon: true, in_angles: false, spans_lines: true, ..self.context };
        let mut bounds = Vec::new();
        while bounds.is_empty() || bounds.len() < 2 && self.eat(":") {
            bounds.push(if self.peek().starts_with([':', ']']) {
                Ok(Kind::Keep)
            } else {
                self.with(context, Self::term)?
            });
        }
        self.expect("]")?;
        Ok(bounds
            .into_iter()
            .collect::<Result<Vec<_>, _>>()
            .and_then(|bounds| self.spanned(start, pick(items, &bounds))))
    }
}

/// An item or a range of a tuple, as in Python.
fn pick(items: &[Kind], bounds: &[Kind]) -> Result<Kind> {
    let count = items.len() as i64;
    let position = |bound: &Kind, default: i64| match *bound {
        Kind::Keep => Ok(default),
        Kind::Int(index) => Ok(if index < 0 { index + count } else { index }),
        _ => refuse!(Invalid, "the index of a tuple must be an integer, but is {}", bound.noun()),
    };
    if let [from, to] = bounds {
        let from = position(from, 0)?.clamp(0, count);
        return Kind::python_tuple(items[from as usize..position(to, count)?.clamp(from, count) as usize].into());
    }
    match usize::try_from(position(&bounds[0], count)?).ok().and_then(|index| items.get(index)) {
        Some(item) => Ok(item.clone()),
        None => refuse!(Invalid, "a tuple of {count} has no item {}", bounds[0]),
    }
}
