//! The grammar. Values are computed as they are read.
//!
//! ```text
//! statements = [name "="] expression {";" [name "="] expression}
//! expression = term [":" term] | swizzle "o" [offset "o"] expression | pointer "o" expression
//! term       = integer {"@" index} | "_" | "(" list ")" | "<" list ">" | name ["<" list ">"] ["(" list ")"] | record
//! ```

use std::collections::HashMap;
use std::ops::Range;

use super::{Call, Kind, Refusal, Value, constants, functions};
use crate::Layout;
use crate::error::{Error, Result, refuse};
use crate::explain::explain;
use crate::leaf::{Axis, Leaf};
use crate::limits::{check_count, check_depth, check_stored_values};

pub(super) type Parsed<T = Kind> = Result<T, Refusal>;

pub(super) struct Parser<'a> {
    text: &'a str,
    position: usize,
    depth: usize,
    /// The names that the user has defined. With `None`, the parser accepts only what CuTe prints, and no calls.
    names: Option<&'a mut HashMap<String, Kind>>,
    pub(super) calls: Vec<Call>,
    pub(super) warnings: Vec<String>,
}

impl<'a> Parser<'a> {
    pub(super) fn new(text: &'a str, names: Option<&'a mut HashMap<String, Kind>>) -> Self {
        Self { text, position: 0, depth: 0, names, calls: Vec::new(), warnings: Vec::new() }
    }

    /// Skips spaces, and gives the position of the next token.
    pub(super) fn start(&mut self) -> usize {
        self.position = self.text.len() - self.text[self.position..].trim_start().len();
        self.position
    }

    /// The text from the next token on.
    pub(super) fn peek(&self) -> &'a str {
        self.text[self.position..].trim_start()
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.peek().strip_prefix(token) else { return false };
        self.position = self.text.len() - rest.len();
        true
    }

    pub(super) fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        let rest = self.peek();
        let taken = &rest[..rest.find(|c| !test(c)).unwrap_or(rest.len())];
        self.eat(taken);
        taken
    }

    pub(super) fn expected<T>(&mut self, what: &str) -> Parsed<T> {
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

    pub(super) fn statements(&mut self) -> Parsed {
        loop {
            let start = self.start();
            let name = Some(self.word()).filter(|name| !name.is_empty() && self.names.is_some() && self.eat("="));
            if name.is_none() {
                self.position = start;
            }
            let value = self.expression()?;
            if let (Some(name), Some(names)) = (name, &mut self.names) {
                let within_limit = check_stored_values(names.len() + usize::from(!names.contains_key(name)), "names");
                if within_limit.is_ok() {
                    names.insert(name.into(), value.clone());
                }
                self.spanned(start, within_limit)?;
            }
            let more = self.names.is_some() && self.eat(";");
            match self.peek() {
                "" => return Ok(value),
                _ if more => {}
                _ => return self.expected("the end"),
            }
        }
    }

    pub(super) fn expression(&mut self) -> Parsed {
        let start = self.start();
        self.depth += 1;
        self.spanned(start, check_depth(self.depth - 1))?;
        let mut value = self.term()?;
        if let Kind::Swizzle(swizzle) = value {
            value = self.after_swizzle(start, swizzle)?;
        } else if self.eat(":") {
            let stride = self.term()?;
            let layout = pair(&value, &stride).map_err(|error| error.within(format_args!("in {value}:{stride}")));
            value = self.spanned(start, layout)?.into();
        }
        self.depth -= 1;
        Ok(value)
    }

    fn term(&mut self) -> Parsed {
        let start = self.start();
        let next = self.peek();
        let starts_number = |text: &str| text.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        if starts_number(next.strip_prefix('_').map_or(next, str::trim_start)) {
            let n = self.integer()?;
            let mut axis = Axis::NONE;
            while self.eat("@") {
                let index = self.integer()?;
                axis = self.spanned(start, axis.inside(index.try_into().unwrap_or(usize::MAX)))?;
            }
            return Ok(if axis == Axis::NONE { Kind::Int(n) } else { Kind::Scaled(n, axis) });
        }
        if self.eat("_") {
            return Ok(Kind::Keep);
        }
        if let Some(items) = self.list("(", ")")?.map_or_else(|| self.list("<", ">"), |items| Ok(Some(items)))? {
            return self.spanned(start, Kind::tuple(items));
        }
        match self.word() {
            "" => self.expected("an integer, a tuple, a layout or a name"),
            name => self.printed(start, name)?.map_or_else(|| self.name_or_call(start, name), Ok),
        }
    }

    pub(super) fn integer(&mut self) -> Parsed<i64> {
        let start = self.start();
        self.eat("_"); // CuTe's mark of a compile-time constant
        let sign = if self.eat("-") { -1 } else { 1 };
        match self.take_while(|c| c.is_ascii_digit()) {
            "" => self.expected("digits"),
            digits => {
                let too_large = |_| Error::TooLarge("this integer overflows 64 bits".into());
                self.spanned(start, digits.parse::<i64>().map(|n| sign * n).map_err(too_large))
            }
        }
    }

    /// A name, without the namespace that C++ may put before it.
    pub(super) fn word(&mut self) -> &'a str {
        _ = self.eat("cute::") || self.eat("cutlass::");
        if self.peek().starts_with(|c: char| c.is_ascii_alphabetic()) {
            self.take_while(|c| c.is_ascii_alphanumeric() || c == '_')
        } else {
            ""
        }
    }

    /// The items between two brackets, if the opening one is next.
    pub(super) fn list(&mut self, open: &str, close: &str) -> Parsed<Option<Vec<Kind>>> {
        let start = self.start();
        let mut items = Vec::new();
        if !self.eat(open) {
            return Ok(None);
        }
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return self.expected(&format!("`,` or `{close}`"));
            }
            items.push(self.expression()?);
            self.spanned(start, check_count(items.len()))?;
        }
        Ok(Some(items))
    }

    /// Parses a name with its arguments. Those in `<…>` count as the last ones, so `upcast<4>(a)` is `upcast(a, 4)`.
    fn name_or_call(&mut self, start: usize, name: &str) -> Parsed {
        let span = start..self.position;
        let templates = self.list("<", ">")?;
        let arguments = self.list("(", ")")?;
        self.eat("{}");
        let is_call = arguments.is_some();
        let is_bare = arguments.is_none() && templates.is_none();
        let arguments: Vec<_> = arguments.into_iter().chain(templates).flatten().collect();
        let defined = self.names.as_ref().and_then(|names| names.get(name)).cloned();
        let function = functions::find(name).filter(|_| self.names.is_some() || name == "Sw");
        match (defined, function) {
            (Some(value), _) if is_bare => Ok(value),
            (Some(value @ Kind::View(_)), _) if is_call => {
                self.call(start, true, || functions::apply(value, arguments))
            }
            (_, Some((function, letter))) => self.call(start, is_call, || function.call(name, letter, &arguments)),
            _ if self.names.is_none() => Err(Refusal { error: Error::Syntax(format!("unexpected `{name}`")), span }),
            _ => match constants::find(name) {
                Some(constant) if arguments.is_empty() => self.spanned(start, constant),
                Some(_) => self.spanned(start, Err(Error::Invalid(format!("`{name}` takes no arguments")))),
                None => Err(self.unknown(name, span)),
            },
        }
    }

    fn call(&mut self, start: usize, is_listed: bool, work: impl FnOnce() -> Result<Kind>) -> Parsed {
        self.spanned(start, check_stored_values(self.calls.len() + 1, "calls in the expression"))?;
        let (result, explanation) = explain(work);
        for warning in explanation.warnings {
            self.warn(warning);
        }
        if is_listed {
            let value = result.as_ref().ok().cloned().map(Value);
            self.calls.push(Call { span: start..self.position, steps: explanation.steps, value });
        }
        self.spanned(start, result)
    }

    pub(super) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn unknown(&self, name: &str, span: Range<usize>) -> Refusal {
        let defined = self.names.iter().flat_map(|names| names.keys().cloned());
        let known = functions::names().chain(constants::constant_names()).chain(defined);
        let similarity =
            |known: &String| strsim::normalized_damerau_levenshtein(&known.to_lowercase(), &name.to_lowercase());
        let candidates =
            known.filter(|known| name.len() < 100 && known.len() < 100).map(|known| (similarity(&known), known));
        let best = candidates
            .filter(|(similarity, _)| *similarity > 0.6)
            .max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)));
        let hint = best.map(|(_, known)| format!("; did you mean `{known}`?")).unwrap_or_default();
        Refusal { error: Error::Syntax(format!("`{name}` is unknown{hint}")), span }
    }
}

/// The layout `shape:stride`. Its strides may be coordinate strides such as `8@1`.
pub(super) fn pair(shape: &Kind, stride: &Kind) -> Result<Layout> {
    match (shape, stride) {
        (&Kind::Int(extent), &Kind::Int(stride)) => Layout::leaf(extent, stride),
        (&Kind::Int(extent), &Kind::Scaled(stride, axis)) => {
            Layout::leaf(extent, stride)?.map_leaves(|leaf| Ok(Leaf { axis, ..leaf }))
        }
        (Kind::Tuple(shapes), Kind::Tuple(strides)) if shapes.len() == strides.len() => {
            Layout::try_from_modes(shapes.iter().zip(strides).map(|(shape, stride)| pair(shape, stride)))
        }
        (Kind::Int(_) | Kind::Tuple(_), Kind::Int(_) | Kind::Scaled(..) | Kind::Tuple(_)) => {
            refuse!(Invalid, "the shape {shape} and the stride {stride} are nested differently")
        }
        (Kind::Int(_) | Kind::Tuple(_), other) | (other, _) => {
            refuse!(Invalid, "expected integers, found {}", other.noun())
        }
    }
}
