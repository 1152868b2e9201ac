//! Tokens, and a cursor over them that knows its line.

use logos::Logos;

use crate::error::{Problem, PtxLine, Result};
use crate::limits::{Limits, RAISE_NESTING, RAISE_PTX_BYTES};

/// The longest line that is searched for a comment, so that a file of one line is not read once for each statement.
const MAX_LINE_BYTES: usize = 4096;

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\f\x00\u{feff}]+")]
#[logos(skip(r"//[^\n]*", allow_greedy = true))]
#[logos(skip r"/\*([^*]|\*+[^*/])*\*+/")]
pub(super) enum TokenKind {
    #[regex(r"[a-zA-Z_$][a-zA-Z0-9_$]*|%[a-zA-Z0-9_$]+")]
    Name,
    /// A directive or a modifier.
    #[regex(r"\.[a-zA-Z0-9_$]+(::[a-zA-Z0-9_$]+)*")]
    Dotted,
    #[regex(r"(0[xX][0-9a-fA-F]+|0[bB][01]+|[0-9]+)U?")]
    Integer,
    #[regex(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")]
    FloatBits,
    #[regex(r"[0-9]+(\.[0-9]*([eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)")]
    Decimal,
    #[regex(r#""([^"\\\n]|\\[^\n])*""#)]
    Text,
    #[regex(r"[-+*/%(){}\[\],;:@!~&|^?<>=]|<<|>>|<=|>=|==|!=|&&|\|\|")]
    Punctuation,
    /// Text that is no token. An unclosed comment or string is one such token, or the lexer would scan to the end again
    /// from each further opening.
    #[regex(r"/\*([^*]|\*+[^*/])*\**")]
    #[regex(r#""([^"\\\n]|\\[^\n])*"#)]
    Invalid,
    End,
}

#[derive(Clone)]
pub(super) struct Tokens<'a> {
    lexer: logos::Lexer<'a, TokenKind>,
    pub(super) kind: TokenKind,
    pub(super) text: &'a str,
    pub(super) line: PtxLine,
    /// Where the current token starts.
    pub(super) offset: usize,
    depth: u32,
    max_depth: u32,
    /// How many more statements, labels and declarations there may be.
    pub(super) items_left: usize,
}

impl<'a> Tokens<'a> {
    pub(super) fn new(source: &'a str, line: PtxLine, limits: Limits) -> Self {
        let lexer = TokenKind::lexer(source);
        let max_depth = limits.nesting as u32;
        let items_left = limits.items();
        let mut tokens =
            Self { lexer, kind: TokenKind::End, text: "", line, offset: 0, depth: 0, max_depth, items_left };
        tokens.advance();
        tokens
    }

    /// Moves to the next token, and returns the text of the previous one.
    pub(super) fn advance(&mut self) -> &'a str {
        let previous = self.text;
        self.kind = self.lexer.next().map_or(TokenKind::End, |kind| kind.unwrap_or(TokenKind::Invalid));
        self.text = self.lexer.slice();
        let start = self.lexer.span().start;
        if self.kind != TokenKind::End {
            let skipped = &self.lexer.source().as_bytes()[self.offset..start];
            self.line.0 += skipped.iter().filter(|&&byte| byte == b'\n').count() as u32;
        }
        self.offset = start;
        previous
    }

    /// The text from the start of the current token to the end of its line, with any comment.
    pub(super) fn rest_of_line(&self) -> &'a str {
        let rest = &self.lexer.source()[self.offset..];
        let end = rest.bytes().take(MAX_LINE_BYTES).position(|byte| byte == b'\n');
        &rest[..end.unwrap_or(0)]
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
        let found = self.text == text;
        if found {
            self.advance();
        }
        found
    }

    pub(super) fn take(&mut self, kind: TokenKind) -> Option<&'a str> {
        (self.kind == kind).then(|| self.advance())
    }

    pub(super) fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { self.expected(&format!("`{text}`")) }
    }

    pub(super) fn name(&mut self) -> Result<&'a str> {
        self.take(TokenKind::Name).map_or_else(|| self.expected("a name"), Ok)
    }

    pub(super) fn problem<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(Problem::new(self.line, message))
    }

    pub(super) fn expected<T>(&self, what: &str) -> Result<T> {
        match self.kind {
            TokenKind::End => self.problem(format!("expected {what}, found the end")),
            TokenKind::Invalid if self.text.starts_with("/*") => self.problem("this comment is never closed"),
            _ => self
                .problem(format!("expected {what}, found `{}`", String::from_iter(self.text.escape_debug().take(40)))),
        }
    }

    /// Runs a parser that may recurse, within a bound that keeps the stack small.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth > self.max_depth {
            let message = format!("brackets or operators are nested more than {} deep", self.max_depth);
            return Err(Problem::new(self.line, message).with_help(RAISE_NESTING));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    /// Counts one statement, label or declaration against the limit.
    pub(super) fn count_item(&mut self) -> Result<()> {
        let too_many =
            || Problem::new(self.line, "there are too many statements and declarations").with_help(RAISE_PTX_BYTES);
        self.items_left = self.items_left.checked_sub(1).ok_or_else(too_many)?;
        Ok(())
    }

    /// Items separated by commas, up to and including `close`.
    pub(super) fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return self.expected(&format!("`,` or `{close}`"));
            }
            items.push(self.nested(&mut item)?);
        }
        Ok(items)
    }

    /// Skips to just after the next token with this text.
    pub(super) fn skip_past(&mut self, text: &str) {
        while self.kind != TokenKind::End && self.advance() != text {}
    }

    pub(super) fn skip_statement(&mut self) {
        self.skip_past(";");
    }

    pub(super) fn skip_line(&mut self, line: PtxLine) {
        while self.kind != TokenKind::End && self.line == line {
            self.advance();
        }
    }

    /// Skips `{ … }`, and gives the range between the braces.
    pub(super) fn skip_braces(&mut self) -> Result<std::ops::Range<usize>> {
        let line = self.line;
        let start = self.offset + 1;
        self.expect("{")?;
        let mut depth = 1;
        while self.kind != TokenKind::End {
            let end = self.offset;
            if self.text == "{" && depth > self.max_depth {
                let message = format!("braces are nested more than {} deep", self.max_depth);
                return Err(Problem::new(self.line, message).with_help(RAISE_NESTING));
            }
            match self.advance() {
                "{" => depth += 1,
                "}" if depth == 1 => return Ok(start..end),
                "}" => depth -= 1,
                _ => {}
            }
        }
        Err(Problem::new(line, "this `{` is never closed").with_help("the file may be cut short"))
    }
}
