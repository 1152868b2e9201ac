//! Constant expressions, which have the operators of C.

use super::lexer::{TokenKind, Tokens};
use crate::error::Result;
use crate::float::{Format, Rounding};
use crate::types::Type;

/// A number known from the text alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Constant {
    Signed(i64),
    Unsigned(u64),
    /// `0f3F800000`, which keeps its exact bits.
    Single(u32),
    Double(f64),
}

/// An address in an initializer.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AddressInitializer {
    pub(crate) name: String,
    pub(crate) offset: i64,
    pub(crate) generic: bool,
    /// The bits that `0xff00(name)` drops from the low end.
    pub(crate) shift: u32,
}

impl Constant {
    /// The bits of the constant as a value of `ty`. A float constant needs a float type, or an untyped one of its
    /// width.
    pub(crate) fn bits(self, ty: Type) -> Option<u64> {
        let convert = |from: Format, bits: u64, to: Format| Some(to.encode(from.decode(bits), Rounding::Nearest));
        match (self, ty) {
            (Self::Signed(_) | Self::Unsigned(_), Type::F32 | Type::F64) => None,
            (Self::Signed(_) | Self::Unsigned(_), Type::Pred) => Some(u64::from(self.integer() != Some(0))),
            (Self::Signed(n), _) => Some(n as u64),
            (Self::Unsigned(n), _) => Some(n),
            (Self::Single(bits), Type::F32 | Type::B32 | Type::Tf32) => Some(bits.into()),
            (Self::Single(bits), Type::F64) => convert(Format::F32, bits.into(), Format::F64),
            (Self::Double(x), Type::F64 | Type::B64) => Some(x.to_bits()),
            (Self::Double(x), Type::F32) => convert(Format::F64, x.to_bits(), Format::F32),
            _ => None,
        }
    }

    pub(crate) fn integer(self) -> Option<i64> {
        match self {
            Self::Signed(n) => Some(n),
            Self::Unsigned(n) => Some(n as i64),
            _ => None,
        }
    }

    fn binary(self, operator: &str, other: Self) -> Option<Self> {
        use Constant::*;
        let (a, b, unsigned) = match (self, other) {
            (Double(a), Double(b)) => {
                return match operator {
                    "+" => Some(Double(a + b)),
                    "-" => Some(Double(a - b)),
                    "*" => Some(Double(a * b)),
                    "/" => Some(Double(a / b)),
                    _ => compare(operator, a, b),
                };
            }
            (Signed(a), Signed(b)) if operator != "%" => (i128::from(a), i128::from(b), false),
            (Signed(a), Unsigned(b)) if matches!(operator, "<<" | ">>") => (i128::from(a), i128::from(b), false),
            _ => (i128::from(self.integer()? as u64), i128::from(other.integer()? as u64), true),
        };
        let value = match operator {
            "+" => a + b,
            "-" => a - b,
            "*" => a.wrapping_mul(b),
            "/" => a.checked_div(b)?,
            "%" => a.checked_rem(b)?,
            "<<" => a << (b as u32).min(64),
            ">>" => a >> (b as u32).min(64),
            "&" => a & b,
            "|" => a | b,
            "^" => a ^ b,
            "&&" => return Some(Signed((a != 0 && b != 0).into())),
            "||" => return Some(Signed((a != 0 || b != 0).into())),
            _ => return compare(operator, a, b),
        };
        Some(if unsigned { Unsigned(value as u64) } else { Signed(value as i64) })
    }
}

fn compare<T: PartialOrd>(operator: &str, a: T, b: T) -> Option<Constant> {
    let holds = match operator {
        "<" => a < b,
        ">" => a > b,
        "<=" => a <= b,
        ">=" => a >= b,
        "==" => a == b,
        "!=" => a != b,
        _ => return None,
    };
    Some(Constant::Signed(holds.into()))
}

/// Binary operators, loosest first.
const PRECEDENCE: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

impl Tokens<'_> {
    pub(super) fn constant(&mut self) -> Result<Constant> {
        let value = self.binary_expression(0)?;
        if !self.eat("?") {
            return Ok(value);
        }
        let if_true = self.nested(Self::constant)?;
        self.expect(":")?;
        let if_false = self.nested(Self::constant)?;
        Ok(if value.integer() == Some(0) { if_false } else { if_true })
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        self.constant()?.integer().map_or_else(|| self.problem("expected an integer, found a float"), Ok)
    }

    /// A plain integer of 32 bits, without operators.
    pub(super) fn count(&mut self) -> Result<u32> {
        let count = self.unary()?.integer().and_then(|n| n.try_into().ok());
        count.map_or_else(|| self.problem("expected a whole number from 0 to 4294967295"), Ok)
    }

    /// An optional `+ 8`, `+ -8` or `- 8` after a name.
    pub(super) fn displacement(&mut self) -> Result<i64> {
        if matches!(self.text, "+" | "-") { self.integer() } else { Ok(0) }
    }

    /// Parses binary operators by precedence climbing, from level `loosest` of [`PRECEDENCE`] up.
    fn binary_expression(&mut self, loosest: usize) -> Result<Constant> {
        let mut value = self.unary()?;
        while !matches!(self.text, "," | ";")
            && let Some(level) = (loosest..PRECEDENCE.len()).find(|&level| PRECEDENCE[level].contains(&self.text))
        {
            let operator = self.advance();
            let Some(result) = value.binary(operator, self.nested(|tokens| tokens.binary_expression(level + 1))?)
            else {
                return self.problem(format!("`{operator}` has no value for these constants"));
            };
            value = result;
        }
        Ok(value)
    }

    fn unary(&mut self) -> Result<Constant> {
        use Constant::*;
        let text = self.text;
        let value = match (self.kind, text) {
            (TokenKind::Integer, _) => integer_literal(text),
            (TokenKind::FloatBits, _) if text.len() == 10 => u32::from_str_radix(&text[2..], 16).ok().map(Single),
            (TokenKind::FloatBits, _) => {
                u64::from_str_radix(&text[2..], 16).ok().map(|bits| Double(f64::from_bits(bits)))
            }
            (TokenKind::Decimal, _) => text.parse().ok().map(Double),
            (TokenKind::Name, "WARP_SZ") => Some(Signed(32)),
            (_, "(") => return self.nested(Self::bracketed),
            (_, "+" | "-" | "!" | "~") => {
                self.advance();
                return match (text, self.nested(Self::unary)?) {
                    ("+", value) => Ok(value),
                    ("-", Signed(n)) => Ok(Signed(n.wrapping_neg())),
                    ("-", Unsigned(n)) => Ok(Unsigned(n.wrapping_neg())),
                    ("-", Single(bits)) => Ok(Single(bits ^ 1 << 31)),
                    ("-", Double(x)) => Ok(Double(-x)),
                    (_, value) => match value.integer() {
                        Some(n) if text == "!" => Ok(Signed((n == 0).into())),
                        Some(n) => Ok(Unsigned(!n as u64)),
                        None => self.problem(format!("`{text}` needs an integer")),
                    },
                };
            }
            _ => return self.expected("a number"),
        };
        let Some(value) = value else { return self.problem(format!("`{text:.40}` is no number of 64 bits")) };
        self.advance();
        Ok(value)
    }

    /// `(expression)`, or a cast.
    fn bracketed(&mut self) -> Result<Constant> {
        self.advance();
        if !matches!(self.text, ".s64" | ".u64") {
            let value = self.constant()?;
            return self.expect(")").map(|()| value);
        }
        let signed = self.advance() == ".s64";
        self.expect(")")?;
        match self.unary()?.integer() {
            Some(n) => Ok(if signed { Constant::Signed(n) } else { Constant::Unsigned(n as u64) }),
            None => self.problem("only integers can be cast"),
        }
    }
}

pub(super) fn integer_literal(text: &str) -> Option<Constant> {
    let digits = text.trim_end_matches('U');
    let value = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16),
        [b'0', b'b' | b'B', ..] => u64::from_str_radix(&digits[2..], 2),
        [b'0', ..] => u64::from_str_radix(digits, 8),
        _ => digits.parse(),
    };
    let value = value.ok()?;
    Some(i64::try_from(value).ok().filter(|_| digits == text).map_or(Constant::Unsigned(value), Constant::Signed))
}
