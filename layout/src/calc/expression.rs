//! Expressions: what CuTe prints, with the operators of C++ and Python.
//!
//! ```text
//! expression = layout ["?" expression ":" expression | "if" layout "else" expression]
//! layout     = binary [":" binary] | swizzle "o" [offset "o"] expression | pointer "o" expression
//! binary     = unary {operator unary}
//! unary      = {"-" | "+" | "!" | "~" | "*" | "not"} primary {suffix}
//! primary    = integer {"@" index} | "_" | "(" list ")" | "<" list ">" | "[" list "]" | name | lambda | record
//! ```

use super::operators::{binary, pair, truth, unary};
use super::parser::{Context, Parsed, Parser, Term};
use super::scan::{after_brackets, leading_word};
use super::{Kind, Refusal};
use crate::error::Error;
use crate::leaf::Axis;
use crate::limits::check_count;

/// The binary operators with their precedence in C++. Where one starts another, the longer comes first.
#[rustfmt::skip]
const OPERATORS: &[(&str, u8)] = &[
    ("||", 1), ("or", 1), ("&&", 2), ("and", 2), ("|", 4), ("^", 5), ("&", 6), ("==", 7), ("!=", 7),
    ("<<", 9), (">>", 9), ("<=", 8), (">=", 8), ("<", 8), (">", 8),
    ("+", 10), ("-", 10), ("**", 12), ("*", 11), ("//", 11), ("/", 11), ("%", 11),
];

/// In Python, comparisons bind less than the operators on bits.
const PYTHON_COMPARISON: u8 = 3;
const UNARY: u8 = 12;

/// An item of a list, with its keyword if it has one.
pub(super) type Item<'a> = (Option<&'a str>, Term);

pub(super) fn values(items: Vec<Item>) -> Result<Vec<Kind>, Refusal> {
    items.into_iter().map(|(_, term)| term).collect()
}

impl<'a> Parser<'a, '_> {
    /// An expression whose value is needed.
    pub(super) fn expression(&mut self) -> Parsed {
        self.term()?
    }

    pub(super) fn term(&mut self) -> Parsed<Term> {
        self.nested(self.context, Self::conditional)
    }

    /// A term that is evaluated only if it is needed.
    fn branch(&mut self, is_needed: bool, awaits_colon: bool) -> Parsed<Term> {
        let is_unused = self.context.is_unused || !is_needed;
        self.with(Context { is_unused, awaits_colon, ..self.context }, Self::term)
    }

    pub(super) fn condition(&self, start: usize, term: Term) -> Result<bool, Refusal> {
        self.spanned(start, truth(&term?))
    }

    fn conditional(&mut self) -> Parsed<Term> {
        let start = self.start();
        let first = self.layout()?;
        let awaits_colon = self.context.awaits_colon;
        if self.eat("?") {
            let holds = self.condition(start, first);
            let yes = self.branch(holds == Ok(true), true)?;
            self.expect(":")?;
            let no = self.branch(holds == Ok(false), awaits_colon)?;
            return Ok(holds.and_then(|holds| if holds { yes } else { no }));
        }
        let may_follow = self.is_python() || !self.is_at_line_end();
        if may_follow && leading_word(self.peek_continuation()) == "if" && self.eat("if") {
            let start = self.start();
            let test = self.binary(0)?;
            let holds = self.condition(start, test);
            self.expect("else")?;
            let no = self.branch(holds == Ok(false), awaits_colon)?;
            return Ok(holds.and_then(|holds| if holds { first } else { no }));
        }
        Ok(first)
    }

    /// Whether the brackets that are next hold the shape of a printed layout, where `(8)` is a tuple in any language.
    fn starts_printed_shape(&mut self) -> Parsed<bool> {
        let start = self.start();
        if !self.context.brackets_group || self.context.awaits_colon || !self.peek().starts_with('(') {
            return Ok(false);
        }
        let end = after_brackets(self.text, start).unwrap_or(self.text.len());
        self.charge(start, end - start)?;
        Ok(self.text[end..].starts_with(":("))
    }

    fn layout(&mut self) -> Parsed<Term> {
        let start = self.start();
        let brackets_group = self.context.brackets_group && !self.starts_printed_shape()?;
        let context = Context { brackets_group, ..self.context };
        let shape = self.with(context, |parser| parser.binary(0))?;
        if let Ok(Kind::Swizzle(swizzle)) = shape {
            return self.after_swizzle(start, swizzle).map(Ok);
        }
        // Without the swizzle, what follows it cannot be read.
        if let (Err(refusal), "o" | "_smem_ptr") = (&shape, leading_word(self.peek_continuation())) {
            return Err(refusal.clone());
        }
        if self.context.awaits_colon || !self.eat(":") {
            return Ok(shape);
        }
        let stride = self.with(context, |parser| parser.binary(0))?;
        Ok(shape.and_then(|shape| {
            let stride = stride?;
            let layout = pair(&shape, &stride).map_err(|error| error.within(format_args!("in {shape}:{stride}")));
            self.spanned(start, layout.map(Kind::from))
        }))
    }

    /// The operator that is next: its text, its meaning and its precedence.
    fn operator(&self) -> Option<(&'a str, &'static str, u8)> {
        self.session.calculator.as_ref()?;
        let next = self.peek_continuation();
        let word = leading_word(next);
        let worded = [("is not ", "!="), ("is ", "=="), ("not in ", "not in"), ("in ", "in")];
        if let Some((text, meaning)) = worded.into_iter().find(|(text, _)| self.is_python() && next.starts_with(text)) {
            return Some((text, meaning, PYTHON_COMPARISON));
        }
        let matches = |sign: &str| if word.is_empty() { next.starts_with(sign) } else { word == sign };
        let &(sign, precedence) = OPERATORS.iter().find(|(sign, _)| matches(sign))?;
        let is_comparison = matches!(precedence, 7 | 8);
        let is_assignment = next[sign.len()..].starts_with('=');
        let closes_list = self.context.in_angles && sign.starts_with('>') && !(sign == ">=" && self.follows_space());
        let precedence = if is_comparison && self.is_python() { PYTHON_COMPARISON } else { precedence };
        (!is_assignment && !closes_list).then_some((sign, sign, precedence))
    }

    fn follows_space(&self) -> bool {
        self.start() > self.position
    }

    fn binary(&mut self, least: u8) -> Parsed<Term> {
        let start = self.start();
        let mut left = self.unary()?;
        // The right side of the comparison before this one, with which Python chains it.
        let mut compared: Option<Term> = None;
        while let Some((text, sign, precedence)) = self.operator().filter(|&(.., precedence)| precedence >= least) {
            self.eat(text);
            self.charge(start, 16)?;
            let is_logical = precedence <= 2;
            let decides = is_logical && self.condition(start, left.clone()) == Ok(precedence == 1);
            let context = Context { is_unused: self.context.is_unused || decides, ..self.context };
            let right = self.nested(context, |parser| parser.binary(precedence + u8::from(sign != "**")))?;
            let is_python = self.is_python();
            let apply = |a: Term, b: Term| self.spanned(start, binary(sign, &a?, &b?, is_python));
            let previous = compared.take().filter(|_| precedence == PYTHON_COMPARISON);
            compared = (precedence == PYTHON_COMPARISON).then(|| right.clone());
            left = match previous {
                _ if is_logical => {
                    let value = if decides { left } else { left.and(right) };
                    if is_python { value } else { self.condition(start, value).map(Kind::from) }
                }
                Some(middle) => {
                    left.and_then(|so_far| Ok(if so_far.int() == Some(0) { so_far } else { apply(middle, right)? }))
                }
                None => apply(left, right),
            };
        }
        Ok(left)
    }

    pub(super) fn unary(&mut self) -> Parsed<Term> {
        let start = self.start();
        let next = self.peek();
        let is_literal = next.strip_prefix('-').is_some_and(|rest| rest.trim_start().starts_with(char::is_numeric));
        let sign = match next.get(..1) {
            _ if self.session.calculator.is_none() || is_literal && !self.is_python() => None,
            _ if next.starts_with("!ttg.") && self.eat("!ttg.") => None,
            _ if leading_word(next) == "not" => Some("not"),
            _ if next.starts_with("++") || next.starts_with("--") => return self.expected("a value"),
            sign => sign.filter(|sign| "-+!~*".contains(sign)),
        };
        let Some(sign) = sign else {
            let primary = self.primary()?;
            return self.suffixes(start, primary);
        };
        self.eat(sign);
        let least = if sign == "not" && self.is_python() { PYTHON_COMPARISON } else { UNARY };
        let operand = self.nested(self.context, |parser| parser.binary(least))?;
        Ok(operand.and_then(|operand| self.spanned(start, unary(sign, &operand))))
    }

    fn primary(&mut self) -> Parsed<Term> {
        let start = self.start();
        let next = self.peek();
        let starts_number = |text: &str| text.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        if starts_number(next.strip_prefix('_').map_or(next, |rest| rest.trim_start_matches(' '))) {
            return self.number();
        }
        if !leading_word(next).is_empty() || next.starts_with("::") {
            return self.name();
        }
        let is_source = self.session.calculator.is_some();
        match next.as_bytes().first() {
            Some(b'_') if self.eat("_") => Ok(Ok(Kind::Keep)),
            Some(b'(') => self.parenthesized(),
            Some(b'[') if is_source && self.starts_lambda() => self.lambda(),
            Some(b'[') if is_source => self.list("[", "]").map(|items| self.tuple(start, items)),
            Some(b'<') => self.list("<", ">").map(|items| self.tuple(start, items)),
            Some(b'#') if is_source => self.attribute(),
            Some(b'"') if self.eat("\"") => {
                let text = self.take_while(|c| c != '"' && c != '\n');
                self.expect("\"").map(|()| Ok(Kind::Text(text.into())))
            }
            _ => self.expected("an integer, a tuple, a layout or a name"),
        }
    }

    pub(super) fn tuple(&self, start: usize, items: Vec<Item>) -> Term {
        if let Some(keyword) = items.iter().find_map(|(keyword, _)| *keyword) {
            return self.invalid(start, format!("a tuple takes no keyword such as `{keyword}`"));
        }
        let make = if self.is_python() { Kind::python_tuple } else { Kind::tuple };
        self.spanned(start, make(values(items)?))
    }

    /// A tuple, a group or a cast.
    fn parenthesized(&mut self) -> Parsed<Term> {
        let start = self.start();
        let mut items = self.list("(", ")")?;
        let inner = self.text[start + 1..self.position - 1].trim();
        if items.len() != 1 || items[0].0.is_some() || inner.ends_with(',') {
            return Ok(self.tuple(start, items));
        }
        let starts_operand = self.peek_continuation().starts_with(|c: char| c.is_ascii_alphanumeric() || c == '(');
        if starts_operand && matches!(items[0].1, Ok(Kind::Type(_) | Kind::Pointer(..))) && !self.is_python() {
            let operand = self.nested(self.context, Self::unary)?;
            return Ok(self.cast(start, items.remove(0).1, operand));
        }
        let is_computed = matches!(items[0].1, Ok(Kind::Int(_)))
            && inner.trim_start_matches(['_', '-', ' ']).contains(|c| "+-*/%?".contains(c))
            && !inner.ends_with(')');
        Ok(if self.context.brackets_group || is_computed { items.remove(0).1 } else { self.tuple(start, items) })
    }

    /// The items between two brackets. A `*` before a tuple unpacks it.
    pub(super) fn list(&mut self, open: &str, close: &str) -> Parsed<Vec<Item<'a>>> {
        let start = self.start();
        self.expect(open)?;
        let context = Context { in_angles: open == "<", awaits_colon: false, spans_lines: true, ..self.context };
        let mut items = Vec::new();
        while !self.eat(close) {
            let keyword = self.keyword();
            let unpacks = self.is_python() && self.eat("*");
            match self.with(context, Self::term)? {
                Ok(Kind::Tuple(inner)) if unpacks => items.extend(inner.into_iter().map(|item| (None, Ok(item)))),
                term => items.push((keyword, term)),
            }
            self.spanned(start, check_count(items.len()))?;
            if !self.eat(",") && !self.peek().starts_with(close) {
                return self.expected(&format!("`,` or `{close}`"));
            }
        }
        Ok(items)
    }

    /// Reads the `name =` of an argument.
    fn keyword(&mut self) -> Option<&'a str> {
        let word = leading_word(self.peek());
        let after = self.peek()[word.len()..].trim_start();
        let is_keyword = !word.is_empty() && after.starts_with('=') && !after.starts_with("==");
        (is_keyword && self.eat(word) && self.eat("=")).then_some(word)
    }

    fn number(&mut self) -> Parsed<Term> {
        let start = self.start();
        if self.eat("0x") || self.eat("0X") {
            return self.hexadecimal(start);
        }
        let n = self.integer()?;
        if self.text[self.position..].starts_with(['.', 'e']) && leading_word(self.peek()) != "else" {
            self.take_while(|c| c.is_ascii_alphanumeric() || c == '.');
            return Ok(self.invalid(start, "the calculator has integers, and no fractions"));
        }
        self.integer_suffix();
        let mut axis = Axis::NONE;
        while self.peek_continuation().starts_with('@') && self.eat("@") {
            let index = self.integer()?;
            axis = self.spanned(start, axis.inside(index.try_into().unwrap_or(usize::MAX)))?;
        }
        Ok(Ok(if axis == Axis::NONE { Kind::Int(n) } else { Kind::Scaled(n, axis) }))
    }

    fn integer_suffix(&mut self) {
        let suffix = leading_word(&self.text[self.position..]);
        if suffix.chars().all(|c| "uUlL".contains(c)) {
            self.position += suffix.len();
        }
    }

    /// An integer. With its top bit set it can only be a descriptor, and with more than 16 digits it stands for bytes.
    fn hexadecimal(&mut self, start: usize) -> Parsed<Term> {
        let digits = self.take_while(|c| c.is_ascii_hexdigit() || c == '_' || c == '\'').replace(['_', '\''], "");
        self.integer_suffix();
        Ok(match u64::from_str_radix(&digits, 16) {
            _ if digits.is_empty() => return self.expected("hexadecimal digits"),
            Ok(bits) if digits.len() <= 32 => match i64::try_from(bits) {
                Ok(n) => Ok(Kind::Int(n)),
                Err(_) => self.spanned(start, Kind::descriptor(bits)),
            },
            _ if digits.len() > 32 => Ok(Kind::Text(digits.into())),
            _ => self.spanned(start, Err(Error::TooLarge("this integer overflows 64 bits".into()))),
        })
    }

    pub(super) fn integer(&mut self) -> Parsed<i64> {
        let start = self.start();
        self.eat("_"); // CuTe's mark of a compile-time constant
        let sign = if self.eat("-") { -1 } else { 1 };
        if !self.peek().starts_with(|c: char| c.is_ascii_digit()) {
            return self.expected("digits");
        }
        let separator = if self.is_python() { '_' } else { '\'' };
        let digits = self.take_while(|c| c.is_ascii_digit() || c == separator).replace(separator, "");
        let too_large = |_| Error::TooLarge("this integer overflows 64 bits".into());
        self.spanned(start, digits.parse::<i64>().map(|n| sign * n).map_err(too_large))
    }
}
