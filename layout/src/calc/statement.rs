//! Statements, as far as C++ and Python have them in common.
//!
//! Pasted source has much that is no layout. A statement of it that fails is passed over, and the names that it would
//! set keep the reason, so the failure shows as soon as the answer depends on one of them.

use std::ops::Range;

use super::names::key;
use super::parser::{Context, Parsed, Parser, Term};
use super::scan::{after_brackets, assigned_names, cpp_statement_end, find_outside_brackets, leading_word};
use super::source::Dialect;
use super::{Kind, Refusal};
use crate::error::Error;

impl Parser<'_, '_> {
    /// Evaluates the whole text, and gives the value of its last statement.
    pub(super) fn answer(&mut self) -> Term {
        self.statements()?;
        let Some(last) = self.last.take() else { return self.expected("an integer, a tuple, a layout or a name") };
        if let (Ok(_), Some((first, count))) = (&last, self.session.skipped.take()) {
            let line = self.text[..first.span.start].matches('\n').count() + 1;
            let warning = match count {
                1 => format!("a statement that the answer does not need was passed over, in line {line}: {first}"),
                count => format!(
                    "{count} statements that the answer does not need were passed over, \
                     the first in line {line}: {first}"
                ),
            };
            self.warn(warning);
        }
        last
    }

    pub(super) fn statements(&mut self) -> Parsed<()> {
        while !self.has_returned && !self.peek().is_empty() {
            let start = self.start();
            let Err(refusal) = self.statement() else { continue };
            if self.source.dialect == Dialect::Plain || self.session.exhausted.is_some() {
                return Err(refusal);
            }
            let end = self.statement_end(start);
            self.pass_over(start..end, refusal)?;
        }
        Ok(())
    }

    /// Evaluates the statements in a part of the text.
    pub(super) fn block(&mut self, range: Range<usize>) -> Parsed<()> {
        self.charge(range.start, range.len())?;
        self.nested(self.context, |parser| parser.part(range, Self::statements))
    }

    fn statement_end(&self, start: usize) -> usize {
        let rest = &self.text[start..];
        let end = if self.is_python() {
            self.python_statement_end(start)
        } else if rest.starts_with('#') || leading_word(rest) == "module" {
            find_outside_brackets(self.text, start, b"\n")
        } else {
            cpp_statement_end(self.text, start)
        };
        end.max(start + rest.chars().next().map_or(0, char::len_utf8))
    }

    /// Goes on after a statement that cannot be carried out. Whatever it may assign or return has no value then.
    pub(super) fn pass_over(&mut self, range: Range<usize>, refusal: Refusal) -> Parsed<()> {
        let code = &self.text[range.clone()];
        self.position = range.end;
        self.charge(range.start, code.len() + 256)?;
        let failure = Err(refusal);
        for name in assigned_names(code) {
            self.assign(range.start, &name.replace('.', "::"), &failure)?;
        }
        let returns = |(at, word): (usize, &str)| !code[at + word.len()..].trim_start().starts_with(';');
        self.has_returned = self.is_expansion && self.is_function_body && code.match_indices("return").any(returns);
        self.conclude(failure)
    }

    /// Notes the value of a statement.
    pub(super) fn conclude(&mut self, term: Term) -> Parsed<()> {
        if let Err(refusal) = &term {
            if self.source.dialect == Dialect::Plain || self.session.exhausted.is_some() {
                return Err(refusal.clone());
            }
            if !self.is_expansion {
                self.session.skipped.get_or_insert_with(|| (refusal.clone(), 0)).1 += 1;
            }
        }
        self.last = Some(term);
        Ok(())
    }

    fn statement(&mut self) -> Parsed<()> {
        let start = self.start();
        self.charge(start, 16)?;
        if self.source.dialect != Dialect::Plain && self.eat(";") {
            return Ok(());
        }
        let is_done = match leading_word(self.peek()) {
            "return" => return self.return_statement(),
            "static_assert" | "CUTE_STATIC_ASSERT" | "CUTE_STATIC_ASSERT_V" | "assert" => return self.assertion(),
            _ if self.is_python() => self.python_statement()?,
            _ => self.cpp_statement()?,
        };
        if is_done || self.moves_tensor(start)? {
            return Ok(());
        }
        let targets = self.targets();
        let term = self.listed_terms()?;
        self.end_statement()?;
        if self.source.dialect != Dialect::Plain || term.is_ok() {
            for (key, part) in targets.iter().zip(self.unpacked(start, &term, targets.len())) {
                self.assign(start, key, &part)?;
            }
        }
        self.conclude(term)
    }

    /// Reads `t.data() = …`, if that is next. An address that is unknown counts as 0, as that of an array does.
    fn moves_tensor(&mut self, start: usize) -> Parsed<bool> {
        let before = self.position;
        let path = self.path();
        let is_assignment = self.eat("()") && !self.peek().starts_with("==") && self.eat("=");
        let (true, Some((("data", _), owner))) = (is_assignment, path.split_last()) else {
            self.position = before;
            return Ok(false);
        };
        let name = key(owner);
        let address = self.term()?.unwrap_or(Kind::Int(0));
        self.end_statement()?;
        let moved = match self.lookup(&name).cloned() {
            Some(tensor) => self.spanned(start, tensor.and_then(|tensor| tensor.moved_to(&address))),
            None => self.invalid(start, format!("`{name}` is unknown")),
        };
        self.assign(start, &name, &moved)?;
        self.conclude(moved).map(|()| true)
    }

    /// A statement ends at a `;`, or at the end of its line.
    pub(super) fn end_statement(&mut self) -> Parsed<()> {
        let has_ended =
            self.is_at_line_end() && !self.peek().starts_with(';') || self.eat(";") || self.peek().is_empty();
        if has_ended { Ok(()) } else { self.expected("the end") }
    }

    /// Reads `a =`, `a.b =`, `#a =`, and Python's `a, b =` and `a: int =`.
    fn targets(&mut self) -> Vec<String> {
        let start = self.position;
        let mut targets = Vec::new();
        let is_enclosed = self.is_python() && self.eat("(");
        loop {
            let mark = if self.eat("#") { "#" } else { "" };
            let path = self.path();
            if path.is_empty() && !self.eat("_") {
                break;
            }
            targets.push(format!("{mark}{}", key(&path)));
            if !self.is_python() || !self.eat(",") {
                break;
            }
        }
        if self.is_python() && targets.len() == 1 && self.eat(":") {
            self.position = find_outside_brackets(self.text, self.position, b"=\n;");
        }
        let is_closed = !is_enclosed || self.eat(")");
        if targets.is_empty() || !is_closed || self.peek().starts_with("==") || !self.eat("=") {
            self.position = start;
            targets.clear();
        }
        targets
    }

    /// An expression, or in Python a tuple without brackets.
    fn listed_terms(&mut self) -> Parsed<Term> {
        let start = self.start();
        let first = self.term()?;
        if !self.is_python() || !self.peek().starts_with(',') {
            return Ok(first);
        }
        let mut items = vec![(None, first)];
        while self.eat(",") && !self.peek_continuation().is_empty() {
            items.push((None, self.term()?));
        }
        Ok(self.tuple(start, items))
    }

    /// The values that `count` names get from a term.
    pub(super) fn unpacked(&self, start: usize, term: &Term, count: usize) -> Vec<Term> {
        match term {
            Ok(Kind::Tuple(items)) if count > 1 && items.len() == count => items.iter().cloned().map(Ok).collect(),
            Ok(Kind::Several(items)) if count > 1 && items.len() == count => items.iter().cloned().map(Ok).collect(),
            Ok(other) if count > 1 => {
                vec![self.invalid(start, format!("{} has not {count} items", other.noun())); count]
            }
            _ => vec![term.clone(); count],
        }
    }

    fn return_statement(&mut self) -> Parsed<()> {
        let start = self.start();
        self.word();
        let context = Context { brackets_group: true, spans_lines: !self.is_python(), ..self.context };
        if self.with(context, |parser| parser.peek_continuation().is_empty()) || self.eat(";") {
            // The pasted body of a kernel is read on, since what follows does not depend on which threads get there.
            self.has_returned = self.is_expansion;
            if self.is_expansion {
                self.last = Some(self.invalid(start, "the function returns no value"));
            }
            return Ok(());
        }
        let term = self.with(context, Self::listed_terms)?;
        self.end_statement()?;
        self.has_returned = true;
        self.conclude(term)
    }

    /// An assertion that is false stops the evaluation, as it would stop the compiler.
    fn assertion(&mut self) -> Parsed<()> {
        let start = self.start();
        let end = if self.is_python() { self.statement_end(start) } else { cpp_statement_end(self.text, start) };
        self.word();
        let context = Context { brackets_group: true, spans_lines: true, ..self.context };
        let from = if !self.is_python() && self.eat("(") { self.position } else { self.start().min(end) };
        let mut checked = from;
        let term = self.part(from.min(end)..end, |parser| {
            let term = parser.with(context, Self::expression);
            checked = parser.position;
            term
        });
        self.charge(start, end - start)?;
        if self.condition(start, term) != Ok(false) {
            return Ok(());
        }
        let condition = self.text[from..checked].split_whitespace().collect::<Vec<_>>().join(" ");
        self.within_limit(start, Err(Error::Invalid(format!("the assertion `{condition}` fails"))))
    }

    /// Goes on after the brackets that are next, and gives the range within them.
    pub(super) fn skip_brackets(&mut self) -> Parsed<Range<usize>> {
        let open = self.start();
        let end = self.peek().starts_with(['(', '[', '{', '<']).then(|| after_brackets(self.text, open)).flatten();
        self.charge(open, end.unwrap_or(self.text.len()) - open)?;
        let Some(end) = end else { return self.expected("brackets that are closed") };
        self.position = end;
        Ok(open + 1..end - 1)
    }
}
