//! The C preprocessor's conditions, and its macros without parameters.

use std::collections::HashMap;

use super::parser::constant;
use super::scan::{is_word_byte, leading_word};
use crate::limits::check_stored_values;

/// The macros that are defined, each with its value if that is an integer.
pub(super) type Macros = HashMap<String, Option<i64>>;

const DIRECTIVES: &[&str] =
    &["if", "ifdef", "ifndef", "elif", "else", "endif", "define", "undef", "include", "pragma", "error"];

/// An `#if` that is not yet closed.
struct Condition {
    is_active: bool,
    /// Whether no later branch can be active.
    is_settled: bool,
}

pub(super) struct Preprocessor<'a> {
    macros: &'a mut Macros,
    warnings: &'a mut Vec<String>,
    open: Vec<Condition>,
    /// The macros that conditions asked for in vain.
    undefined: Vec<String>,
}

impl<'a> Preprocessor<'a> {
    pub(super) fn new(macros: &'a mut Macros, warnings: &'a mut Vec<String>) -> Self {
        Self { macros, warnings, open: Vec::new(), undefined: Vec::new() }
    }

    pub(super) fn is_directive(line: &str) -> bool {
        line.strip_prefix('#').is_some_and(|rest| DIRECTIVES.contains(&leading_word(rest.trim_start_matches(' '))))
    }

    /// Blanks directives and inactive lines. `#define N 64` becomes the declaration `auto N=64;`, of the same length.
    pub(super) fn run(mut self, text: &str) -> String {
        let mut result = String::with_capacity(text.len());
        for line in text.split_inclusive('\n') {
            let code = line.trim_start();
            let replacement = match code.strip_prefix('#').filter(|_| Self::is_directive(code)) {
                Some(directive) => self.directive(directive.trim_start()),
                None => self.is_active().then(|| line.into()),
            };
            let replacement = replacement.unwrap_or_else(|| if line.ends_with('\n') { "\n" } else { "" }.into());
            result.extend(std::iter::repeat_n(' ', line.len() - replacement.len()));
            result += &replacement;
        }
        if !self.undefined.is_empty() {
            let names = self.undefined.join("`, `");
            self.warnings.push(format!("`#if` takes `{names}` as not defined; a `#define` before it changes that"));
        }
        result
    }

    fn is_active(&self) -> bool {
        self.open.last().is_none_or(|condition| condition.is_active)
    }

    /// Carries out a directive, and gives the code that takes the place of the end of its line.
    fn directive(&mut self, text: &str) -> Option<String> {
        let keyword = leading_word(text);
        let rest = text[keyword.len()..].trim_start();
        let name = leading_word(rest);
        match keyword {
            "if" | "ifdef" | "ifndef" => {
                let is_reached = self.is_active();
                let is_active = is_reached
                    && if keyword == "if" { self.holds(rest) } else { self.is_defined(name) == (keyword == "ifdef") };
                self.open.push(Condition { is_active, is_settled: is_active || !is_reached });
            }
            "elif" | "else" => {
                let is_settled = self.open.pop()?.is_settled;
                let is_active = !is_settled && (keyword == "else" || self.holds(rest));
                self.open.push(Condition { is_active, is_settled: is_settled || is_active });
            }
            "endif" => _ = self.open.pop(),
            "undef" if self.is_active() => _ = self.macros.remove(name),
            "define" if self.is_active() && check_stored_values(self.macros.len(), "macros").is_ok() => {
                let body = &rest[name.len()..];
                let value = self.substitute(body, false).and_then(|body| constant(&body));
                self.macros.insert(name.into(), value);
                let body = body.strip_prefix([' ', '\t']).filter(|body| !body.trim().is_empty())?;
                let declaration = format!("auto {name}={}", body.replace('\n', ";"));
                return Some(declaration).filter(|_| !name.is_empty());
            }
            _ => {}
        }
        None
    }

    fn is_defined(&mut self, name: &str) -> bool {
        let is_defined = self.macros.contains_key(name);
        if !is_defined && self.undefined.len() < 8 && !self.undefined.iter().any(|known| known == name) {
            self.undefined.push(name.into());
        }
        is_defined
    }

    fn holds(&mut self, condition: &str) -> bool {
        let value = self.substitute(condition, true).and_then(|text| constant(&text));
        if value.is_none() && self.warnings.len() < 8 {
            self.warnings.push(format!("`#if {}` cannot be evaluated, and is taken as false", condition.trim()));
        }
        value.is_some_and(|value| value != 0)
    }

    /// Puts numbers in the place of macros and of `defined`. In a condition, any other name is 0.
    fn substitute(&mut self, text: &str, is_condition: bool) -> Option<String> {
        let mut result = String::new();
        let mut is_asked = false;
        for piece in text.as_bytes().chunk_by(|&a, &b| is_word_byte(a) == is_word_byte(b)) {
            let piece = str::from_utf8(piece).ok()?;
            match piece {
                "defined" => is_asked = true,
                "true" | "false" => result += piece,
                _ if leading_word(piece).is_empty() => result += piece,
                _ if std::mem::take(&mut is_asked) => result += if self.is_defined(piece) { "1" } else { "0" },
                _ if is_condition && !self.is_defined(piece) => result += "0",
                _ => result += &format!("({})", (*self.macros.get(piece)?)?),
            }
        }
        Some(result)
    }
}
