//! The statements of Python that have a keyword: `if`, `def`, `class` and `import`.

use std::ops::Range;

use super::definition::{Body, Parameter};
use super::parser::{Context, Parsed, Parser};
use super::scan::{find_outside_brackets, indentation, leading_word, python_block_end, skip_spaces};

const BLOCK_KEYWORDS: &[&str] = &["if", "for", "while", "with", "try", "def", "class", "else", "elif"];

impl Parser<'_, '_> {
    /// Reads a statement, unless it is an assignment or an expression.
    pub(super) fn python_statement(&mut self) -> Parsed<bool> {
        let start = self.start();
        match leading_word(self.peek()) {
            "import" | "from" | "pass" => self.position = self.python_statement_end(start),
            "" if self.peek().starts_with('@') => self.position = self.python_statement_end(start),
            "if" => self.branches(start)?,
            // The methods of a class become functions, and all share one `self`.
            "class" => {
                self.word();
                let body = self.suite(start)?;
                self.block(body)?;
            }
            "def" => self.python_function(start)?,
            word @ ("for" | "while" | "with" | "try" | "raise") => {
                self.word();
                return self.invalid(start, format!("`{word}` is not carried out"));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn python_statement_end(&self, start: usize) -> usize {
        if !BLOCK_KEYWORDS.contains(&leading_word(&self.text[start..])) {
            return find_outside_brackets(self.text, start, b"\n;");
        }
        let column = indentation(self.text, start);
        let mut end = python_block_end(self.text, start, column);
        while let Some(next) = self.next_clause(end, column) {
            end = python_block_end(self.text, next, column);
        }
        end
    }

    /// The position of the `else` or the like that continues a statement in that column.
    fn next_clause(&self, end: usize, column: usize) -> Option<usize> {
        let next = skip_spaces(self.text, end);
        let is_clause = matches!(leading_word(&self.text[next..]), "elif" | "else" | "except" | "finally");
        (is_clause && indentation(self.text, next) == column).then_some(next)
    }

    /// Goes on after the block of the clause at `start`, and gives its range.
    fn suite(&mut self, start: usize) -> Parsed<Range<usize>> {
        self.position = find_outside_brackets(self.text, self.position, b":\n");
        self.expect(":")?;
        let from = self.position;
        self.position = python_block_end(self.text, from, indentation(self.text, start));
        self.charge(start, self.position - from).map(|()| from..self.position)
    }

    fn branches(&mut self, start: usize) -> Parsed<()> {
        let mut taken = None;
        let mut clause = Some(start);
        while let Some(at) = clause {
            self.position = at;
            let holds = self.word() == "else" || taken.is_some() || {
                let test = self.with(Context { awaits_colon: true, ..self.context }, Self::term)?;
                self.condition(at, test)?
            };
            let body = self.suite(at)?;
            taken = taken.or(holds.then_some(body));
            clause = self.next_clause(self.position, indentation(self.text, start));
        }
        let end = self.position;
        let result = taken.map_or(Ok(()), |body| self.block(body));
        self.position = end;
        result
    }

    fn python_function(&mut self, start: usize) -> Parsed<()> {
        self.word();
        let name = self.word();
        let list = self.skip_brackets()?;
        let parameters = Parameter::list(self.text, list, true);
        let body = self.suite(start)?;
        let term = self.define(start, name, Vec::new(), Body::Function(parameters, body));
        self.declare(start, name, &term)?;
        self.declare(start, &format!("self::{name}"), &term)
    }
}
