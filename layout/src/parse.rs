//! Tuples and layouts from the text that CuTe prints.

use std::str::FromStr;

use crate::error::{Error, Result};
use crate::{IntTuple, Layout};

const MAX_NESTING: usize = 64;

struct Reader<'a>(&'a str);

impl Reader<'_> {
    fn eat(&mut self, symbol: char) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(symbol).map(|rest| self.0 = rest).is_some()
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let found = self.0.trim_start().chars().next().map_or("the end".into(), |c| format!("`{c}`"));
        Err(Error::Syntax(format!("expected {what}, found {found}")))
    }

    fn tuple(&mut self, depth: usize) -> Result<IntTuple> {
        if !self.eat('(') {
            return self.integer().map(IntTuple::Int);
        }
        if depth == MAX_NESTING {
            return Err(Error::Syntax(format!("tuples are nested more than {MAX_NESTING} deep")));
        }
        let mut modes = vec![self.tuple(depth + 1)?];
        while self.eat(',') {
            modes.push(self.tuple(depth + 1)?);
        }
        if self.eat(')') { Ok(IntTuple::Tuple(modes)) } else { self.expected("`,` or `)`") }
    }

    fn integer(&mut self) -> Result<i64> {
        self.eat('_'); // CuTe's mark of a compile-time constant
        let sign = if self.eat('-') { -1 } else { 1 };
        let (digits, rest) = self.0.split_at(self.0.find(|c: char| !c.is_ascii_digit()).unwrap_or(self.0.len()));
        if digits.is_empty() {
            return self.expected("an integer or `(`");
        }
        self.0 = rest;
        digits.parse::<i64>().map(|n| sign * n).map_err(|_| Error::Overflow)
    }

    fn last_tuple(&mut self) -> Result<IntTuple> {
        let tuple = self.tuple(0)?;
        if self.0.trim().is_empty() { Ok(tuple) } else { self.expected("the end") }
    }
}

impl FromStr for IntTuple {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Reader(text).last_tuple()
    }
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut reader = Reader(text);
        let shape = reader.tuple(0)?;
        if reader.eat(':') { Layout::new(shape, reader.last_tuple()?) } else { reader.expected("`:`") }
    }
}
