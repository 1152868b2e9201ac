//! The parser's position and state. Values are computed as they are read.

use std::ops::Range;
use std::sync::Arc;

use super::names::Names;
use super::scan::{leading_word, skip_spaces};
use super::source::{Dialect, Source};
use super::{Calculator, Call, Kind, Refusal, Value};
use crate::error::{Error, Result};
use crate::explain::explain;
use crate::limits::{check_depth, check_stored_values, max_work};

/// What was read. An error here means that the text cannot be followed any further.
pub(super) type Parsed<T = Kind> = Result<T, Refusal>;

/// The value of an expression that was read to its end, or why it has none. Such an error counts only if the answer
/// needs the value.
pub(super) type Term = Result<Kind, Refusal>;

/// What a call costs of the limit on work, which is counted in bytes of text.
pub(super) const CALL_WORK: usize = 2048;
const MAX_WARNINGS: usize = 1024;

/// What one evaluation shares with the templates and functions that it expands.
pub(super) struct Session<'a> {
    /// With `None`, the parser accepts only what CuTe prints, and no calls.
    pub(super) calculator: Option<&'a mut Calculator>,
    pub(super) calls: Vec<Call>,
    pub(super) warnings: Vec<String>,
    /// The first statement of the pasted text that failed and was passed over, and how many did.
    pub(super) skipped: Option<(Refusal, usize)>,
    /// How many unknown names have been compared with the known ones, which is slow.
    pub(super) hints: usize,
    /// The limit that was reached, after which nothing more is evaluated.
    pub(super) exhausted: Option<Error>,
    depth: usize,
    work: usize,
}

impl<'a> Session<'a> {
    pub(super) fn new(calculator: Option<&'a mut Calculator>, warnings: Vec<String>) -> Self {
        Self { calculator, calls: vec![], warnings, skipped: None, hints: 0, exhausted: None, depth: 0, work: 0 }
    }
}

/// What the signs mean where the parser stands.
#[derive(Clone, Copy, Default)]
pub(super) struct Context {
    /// `>` closes a list.
    pub(super) in_angles: bool,
    /// `:` belongs to an enclosing `?` or slice, and makes no layout.
    pub(super) awaits_colon: bool,
    /// `(8)` is 8, as in C++ and Python, and not a tuple as in what CuTe prints.
    pub(super) brackets_group: bool,
    /// The end of a line does not end the expression.
    pub(super) spans_lines: bool,
    /// The value will not be used, so nothing is called.
    pub(super) is_unused: bool,
}

pub(super) struct Parser<'a, 'b> {
    pub(super) source: &'a Arc<Source>,
    /// The source, up to the end of the block that is being read.
    pub(super) text: &'a str,
    pub(super) position: usize,
    pub(super) context: Context,
    pub(super) session: &'a mut Session<'b>,
    /// The names of the enclosing blocks, outermost first.
    pub(super) locals: Vec<Names>,
    /// Whether this is the body of a template or function, whose positions mean nothing to the caller.
    pub(super) is_expansion: bool,
    /// The value of the latest statement that has one.
    pub(super) last: Option<Term>,
    pub(super) is_function_body: bool,
    pub(super) has_returned: bool,
}

/// The value of a C++ expression of numbers.
pub(super) fn constant(text: &str) -> Option<i64> {
    let source = Arc::new(Source { text: text.into(), dialect: Dialect::Cpp });
    let mut calculator = Calculator::default();
    let mut session = Session::new(Some(&mut calculator), Vec::new());
    let mut parser = Parser::new(&source, &mut session);
    parser.context.brackets_group = true;
    parser.whole_expression().ok()?.int()
}

impl<'a, 'b> Parser<'a, 'b> {
    pub(super) fn new(source: &'a Arc<Source>, session: &'a mut Session<'b>) -> Self {
        Self {
            source,
            text: &source.text,
            position: 0,
            context: Context { brackets_group: source.dialect == Dialect::Python, ..Context::default() },
            session,
            locals: Vec::new(),
            is_expansion: false,
            last: None,
            is_function_body: false,
            has_returned: false,
        }
    }

    pub(super) fn is_python(&self) -> bool {
        self.source.dialect == Dialect::Python
    }

    /// The position of the next token.
    pub(super) fn start(&self) -> usize {
        skip_spaces(self.text, self.position)
    }

    /// The text from the next token on.
    pub(super) fn peek(&self) -> &'a str {
        self.text[self.position..].trim_start()
    }

    /// The text from the next token on, unless a line ends before it and so ends the expression.
    pub(super) fn peek_continuation(&self) -> &'a str {
        if !self.context.spans_lines && self.is_at_line_end() { "" } else { self.peek() }
    }

    pub(super) fn is_at_line_end(&self) -> bool {
        self.text[self.position..self.start()].contains('\n')
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.peek().strip_prefix(token) else { return false };
        self.position = self.text.len() - rest.len();
        true
    }

    pub(super) fn eat_word(&mut self, word: &str) -> bool {
        leading_word(self.peek()) == word && self.eat(word)
    }

    /// The next identifier, or an empty string.
    pub(super) fn word(&mut self) -> &'a str {
        let word = leading_word(self.peek());
        if !word.is_empty() {
            self.eat(word);
        }
        word
    }

    pub(super) fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        let rest = self.peek();
        let taken = &rest[..rest.find(|c| !test(c)).unwrap_or(rest.len())];
        self.eat(taken);
        taken
    }

    pub(super) fn expected<T>(&self, what: &str) -> Parsed<T> {
        let start = self.start();
        let next = self.peek().chars().next();
        let found = next.map_or("the end".into(), |c| format!("`{}`", c.escape_debug()));
        let error = Error::Syntax(format!("expected {what}, found {found}"));
        Err(Refusal { error, span: start..start + next.map_or(0, char::len_utf8) })
    }

    pub(super) fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { self.expected(&format!("`{token}`")) }
    }

    /// Gives an error the span from `start` to the current position.
    pub(super) fn spanned<T>(&self, start: usize, result: Result<T>) -> Parsed<T> {
        result.map_err(|error| Refusal { error, span: start..self.position.max(start) })
    }

    /// Refuses the text from `start` to the current position.
    pub(super) fn invalid<T>(&self, start: usize, message: impl Into<String>) -> Parsed<T> {
        self.spanned(start, Err(Error::Invalid(message.into())))
    }

    /// Ends the whole evaluation if a limit is exceeded, now or earlier.
    pub(super) fn within_limit(&mut self, start: usize, check: Result<()>) -> Parsed<()> {
        if self.session.exhausted.is_none() {
            self.session.exhausted = check.err();
        }
        self.spanned(start, self.session.exhausted.clone().map_or(Ok(()), Err))
    }

    /// Counts work, since templates can make a short text take any time.
    pub(super) fn charge(&mut self, start: usize, work: usize) -> Parsed<()> {
        self.session.work = self.session.work.saturating_add(work);
        let too_much = || Error::TooLarge("the text takes too much work; `--max-leaves` raises the limit".into());
        self.within_limit(start, if self.session.work > max_work() { Err(too_much()) } else { Ok(()) })
    }

    /// Reads something one level deeper, in that context.
    pub(super) fn nested<T>(&mut self, context: Context, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.within_limit(self.start(), check_depth(self.session.depth))?;
        self.session.depth += 1;
        let result = self.with(context, read);
        self.session.depth -= 1;
        result
    }

    pub(super) fn with<T>(&mut self, context: Context, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.context, context);
        let result = read(self);
        self.context = outer;
        result
    }

    /// Reads a part of the text as if it were all, and goes on after it.
    pub(super) fn part<T>(&mut self, range: Range<usize>, read: impl FnOnce(&mut Self) -> T) -> T {
        let whole = std::mem::replace(&mut self.text, &self.source.text[..range.end]);
        self.position = range.start;
        let result = read(self);
        self.text = whole;
        self.position = range.end;
        result
    }

    /// An expression that reaches to the end of the text.
    pub(super) fn whole_expression(&mut self) -> Term {
        let value = self.expression()?;
        if self.peek().is_empty() { Ok(value) } else { self.expected("the end") }
    }

    /// Carries out a call, and records its warnings. A listed call also shows in the explanation.
    pub(super) fn call(&mut self, start: usize, is_listed: bool, work: impl FnOnce() -> Result<Kind>) -> Term {
        if self.context.is_unused {
            return Ok(Kind::Keep);
        }
        self.within_limit(start, check_stored_values(self.session.calls.len() + 1, "calls in the expression"))?;
        self.charge(start, CALL_WORK)?;
        let (result, explanation) = explain(work);
        for warning in explanation.warnings {
            self.warn(warning);
        }
        if is_listed && !self.is_expansion {
            let value = result.as_ref().ok().cloned().map(Value);
            self.session.calls.push(Call { span: start..self.position, steps: explanation.steps, value });
        }
        self.spanned(start, result)
    }

    pub(super) fn warn(&mut self, warning: String) {
        if self.session.warnings.len() < MAX_WARNINGS && !self.session.warnings.contains(&warning) {
            self.session.warnings.push(warning);
        }
    }
}
