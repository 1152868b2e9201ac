//! Names: where they are kept, and what one stands for.

use std::collections::HashMap;
use std::sync::Arc;

use super::expression::values;
use super::parser::{CALL_WORK, Context, Parsed, Parser, Term};
use super::scan::leading_word;
use super::{Kind, Refusal, constants, functions};
use crate::error::{Error, Result, refuse};
use crate::limits::check_stored_values;

/// Each name with its value, or with the reason why its declaration failed. A name with members, such as `self.tile`
/// or `Traits::kBlockM`, has `::` between its parts.
pub(super) type Names = HashMap<String, Result<Kind>>;

/// The namespaces of CuTe and CUTLASS, and the modules of the CuTe DSL.
const NAMESPACES: &str = "cute cutlass std thrust SM90 GMMA arch gemm epilogue collective detail platform \
                          core nvgpu warp warpgroup cpasync utils math \
                          SM100 SM120 UMMA TMEM LOAD STORE UTCCP BLOCKSCALED";
const MAX_PATH: usize = 16;
/// How deep structs and templates may hold one another. Freeing them recurses that deep.
const MAX_HEIGHT: usize = 256;
const MAX_HINTS: usize = 32;
/// The most characters that a name keeps of the reason why it has no value.
const MAX_REASON: usize = 2048;

/// The members of a struct, or the names that a template can see.
#[derive(Debug)]
pub(crate) struct Scope {
    pub(super) name: String,
    pub(super) members: Names,
    height: usize,
}

impl Scope {
    pub(super) fn new(name: &str, members: Names) -> Result<Self> {
        let height = |value: &Kind| match value {
            Kind::Struct(scope) => scope.height + 1,
            Kind::Definition(definition) => definition.captured.height + 1,
            _ => 0,
        };
        let height = members.values().flatten().map(height).max().unwrap_or(0);
        if height > MAX_HEIGHT {
            refuse!(TooLarge, "structs and templates are nested more than {MAX_HEIGHT} deep");
        }
        Ok(Self { name: name.into(), members, height })
    }

    pub(super) fn member(&self, name: &str) -> Result<Kind> {
        let Some(member) = self.members.get(name) else { refuse!(Invalid, "`{}` has no member `{name}`", self.name) };
        member.clone()
    }
}

/// About how many bytes a copy of what a name stands for takes.
pub(super) fn weight(value: &Result<Kind>) -> usize {
    value.as_ref().map_or_else(|error| error.text().len(), Kind::weight)
}

/// A part of a qualified name, with the position after it.
type Part<'a> = (&'a str, usize);

pub(super) fn key(parts: &[Part]) -> String {
    parts.iter().map(|(part, _)| *part).collect::<Vec<_>>().join("::")
}

impl<'a> Parser<'a, '_> {
    pub(super) fn lookup(&self, key: &str) -> Option<&Result<Kind>> {
        let globals = self.session.calculator.as_ref().map(|calculator| &calculator.names);
        self.locals.iter().rev().chain(globals).find_map(|names| names.get(key))
    }

    /// Declares a name in the innermost block. If its declaration failed, a use of it gives the reason.
    pub(super) fn declare(&mut self, start: usize, key: &str, term: &Term) -> Parsed<()> {
        self.bind(start, self.locals.len().checked_sub(1), key, term)
    }

    /// Changes a name in the block that declares it.
    pub(super) fn assign(&mut self, start: usize, key: &str, term: &Term) -> Parsed<()> {
        let block = self.locals.iter().rposition(|names| names.contains_key(key));
        let is_global = key.starts_with("self::") || !self.is_expansion && self.lookup(key).is_some();
        self.bind(start, block.or(self.locals.len().checked_sub(1).filter(|_| !is_global)), key, term)
    }

    fn bind(&mut self, start: usize, block: Option<usize>, key: &str, term: &Term) -> Parsed<()> {
        const PREFIX: &str = "in the declaration of `";
        let value = term.clone().map_err(|Refusal { error, .. }| {
            let error =
                if error.text().starts_with(PREFIX) { error } else { error.within(format_args!("{PREFIX}{key}`")) };
            error.shortened(MAX_REASON)
        });
        self.charge(start, key.len() + weight(&value))?;
        let names = match (block, &mut self.session.calculator) {
            (Some(block), _) => &mut self.locals[block],
            (None, Some(calculator)) => &mut calculator.names,
            (None, None) => return Ok(()),
        };
        let within_limit = check_stored_values(names.len() + usize::from(!names.contains_key(key)), "names");
        if within_limit.is_ok() {
            names.insert(key.into(), value);
        }
        self.within_limit(start, within_limit)
    }

    /// Reads words that `::`, `.` or `->` join.
    pub(super) fn path(&mut self) -> Vec<Part<'a>> {
        let mut parts = Vec::new();
        self.eat("::");
        while parts.len() < MAX_PATH && !leading_word(self.peek()).is_empty() {
            parts.push((self.word(), self.position));
            if !(self.eat("::") || self.eat(".") || self.eat("->")) {
                break;
            }
            self.eat_word("template");
        }
        if let Some(&(_, end)) = parts.last() {
            self.position = end;
        }
        parts
    }

    /// A primary that starts with a word.
    pub(super) fn name(&mut self) -> Parsed<Term> {
        while ["typename", "const", "struct"].iter().any(|word| self.eat_word(word)) {}
        let start = self.start();
        let parts = self.path();
        let is_namespace = |(part, _): &&Part| NAMESPACES.split(' ').any(|namespace| namespace == *part);
        let qualifiers = parts.iter().take_while(is_namespace).count();
        // `cute::_` and `cute::_64`
        if qualifiers == parts.len() && qualifiers > 0 && self.eat("::") {
            return self.nested(self.context, Self::unary);
        }
        let unqualified = &parts[qualifiers.min(parts.len().saturating_sub(1))..];
        let Some(&(word, end)) = unqualified.first() else { return self.expected("a name") };
        self.charge(start, 64 + if word.starts_with("SM") || word.starts_with("MMA") { CALL_WORK } else { 0 })?;
        self.position = end;
        if let Some(value) = self.printed(start, word)? {
            return Ok(Ok(value));
        }
        if self.session.calculator.is_none() {
            return match word {
                "Sw" => self.builtin(start, word, None),
                _ => self.spanned(start, Err(Error::Syntax(format!("unexpected `{word}`")))),
            };
        }
        if let Some(term) = self.defined(start, &parts)? {
            return Ok(term);
        }
        self.position = end;
        if let Some(term) = self.special_form(start, word)? {
            return Ok(term);
        }
        // Without arguments, a name such as `C` or `stride` is a variable that the text lacks.
        if self.peek().starts_with(['(', '<']) && functions::find(word).is_some() {
            return self.builtin(start, word, None);
        }
        for count in (1..=unqualified.len().min(2)).rev() {
            self.position = unqualified[count - 1].1;
            if let Some(constant) = constants::find(&key(&unqualified[..count])) {
                return self.constant(start, constant);
            }
        }
        if let Some(term) = self.defined(start, unqualified)? {
            return Ok(term);
        }
        self.position = parts[parts.len() - 1].1;
        let unknown = Err(self.unknown(start, &key(unqualified)));
        self.instantiated(start, unknown)
    }

    /// The longest start of a path that the user has defined.
    fn defined(&mut self, start: usize, parts: &[Part]) -> Parsed<Option<Term>> {
        let found =
            (1..=parts.len()).rev().find_map(|count| Some((count, self.lookup(&key(&parts[..count]))?.clone())));
        let Some((count, value)) = found else { return Ok(None) };
        let (word, end) = parts[count - 1];
        self.position = end;
        self.charge(start, weight(&value))?;
        // A variable that is called `size` or `layout` does not hide the function.
        let has_arguments = match &value {
            Ok(Kind::Definition(_)) => false,
            Ok(value) if value.view().is_some() => self.has_adjacent_angle(),
            _ => self.has_adjacent_angle() || self.peek_continuation().starts_with('('),
        };
        if has_arguments && count == 1 && !self.peek().starts_with("()") && functions::find(word).is_some() {
            return Ok(None);
        }
        let term = self.spanned(start, value);
        self.instantiated(start, term).map(Some)
    }

    /// Reads the template arguments of a name that may have some.
    pub(super) fn instantiated(&mut self, start: usize, term: Term) -> Parsed<Term> {
        match &term {
            Ok(Kind::Definition(definition)) if self.peek().starts_with('<') => {
                let definition = Arc::clone(definition);
                let templates = self.list("<", ">")?;
                let arguments = if definition.is_function() { self.list("(", ")")? } else { Vec::new() };
                Ok(self.expand(start, &definition, templates, arguments))
            }
            Err(_) if self.has_adjacent_angle() => self.list("<", ">").map(|_| term),
            _ => Ok(term),
        }
    }

    /// An atom's template arguments say how its operands lie. Other constants have none.
    fn constant(&mut self, start: usize, constant: Result<Kind>) -> Parsed<Term> {
        let has_templates = matches!(constant, Ok(Kind::MmaAtom(..))) && self.peek_continuation().starts_with('<');
        let templates = if has_templates { values(self.list("<", ">")?) } else { Ok(Vec::new()) };
        Ok(templates.and_then(|templates| {
            self.spanned(start, constant.and_then(|constant| constants::with_templates(constant, &templates)))
        }))
    }

    /// What looks like a call, but treats its argument in its own way.
    fn special_form(&mut self, start: usize, word: &str) -> Parsed<Option<Term>> {
        let context =
            Context { brackets_group: true, in_angles: false, awaits_colon: false, spans_lines: true, ..self.context };
        let enclosed = |parser: &mut Self, open, close| {
            parser.expect(open)?;
            let term = parser.with(Context { in_angles: open == "<", ..context }, Self::term)?;
            parser.expect(close).map(|()| term)
        };
        Ok(Some(match word {
            // The CuTe DSL prints a swizzle so.
            "S" if self.has_adjacent_angle() => self.builtin(start, "Sw", None)?,
            "decltype" => enclosed(self, "(", ")")?,
            "static_cast" | "reinterpret_cast" | "const_cast" => {
                let to = enclosed(self, "<", ">")?;
                let value = enclosed(self, "(", ")")?;
                self.cast(start, to, value)
            }
            "tensor" | "memdesc" if self.starts_tensor_type() => self.tensor_type(start)?,
            _ => return Ok(None),
        }))
    }

    pub(super) fn unknown(&mut self, start: usize, name: &str) -> Refusal {
        let written = &self.text[start..self.position];
        self.session.hints += 1;
        let best = (self.session.hints <= MAX_HINTS && name.len() < 100).then(|| self.most_similar(name)).flatten();
        let best = best.map(|known| if written.contains('.') { known.replace("::", ".") } else { known });
        let is_call = self.has_adjacent_angle() || self.peek_continuation().starts_with('(');
        let hint = match best {
            Some(known) if is_call => format!("; did you mean `{known}`?"),
            Some(known) => format!("; did you mean `{known}`? If not, define it first: `{written} = …;`"),
            None if is_call => String::new(),
            None => format!("; define it first: `{written} = …;`"),
        };
        Refusal { error: Error::Syntax(format!("`{written}` is unknown{hint}")), span: start..self.position }
    }

    fn most_similar(&self, name: &str) -> Option<String> {
        let globals = self.session.calculator.as_ref().map(|calculator| &calculator.names);
        let defined = self.locals.iter().chain(globals).flat_map(|names| names.keys().cloned());
        let known = functions::names().chain(constants::constant_names()).chain(defined);
        let name = name.to_lowercase();
        let similarity = |known: &String| strsim::normalized_damerau_levenshtein(&known.to_lowercase(), &name);
        let candidates =
            known.filter(|known| known.len().abs_diff(name.len()) <= 6).map(|known| (similarity(&known), known));
        let close = candidates.filter(|(similarity, _)| *similarity > 0.6);
        close.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1))).map(|(_, known)| known)
    }
}
