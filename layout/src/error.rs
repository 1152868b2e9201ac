//! Why an operation was refused, and the integer arithmetic that the operations share.

use std::fmt;

/// A refusal. Its text names the mode and the condition that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Text that cannot be read.
    #[error("{0}")]
    Syntax(String),
    /// An argument that is malformed, or does not fit its partner.
    #[error("{0}")]
    Invalid(String),
    /// The result exists as a function, but no layout describes it.
    #[error("{0}")]
    Indivisible(String),
    /// A size or an offset does not fit 64 bits, or a tuple or a table is absurdly large.
    #[error("{0}")]
    TooLarge(String),
}

/// What every operation returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn text(&self) -> &str {
        let (Self::Syntax(text) | Self::Invalid(text) | Self::Indivisible(text) | Self::TooLarge(text)) = self;
        text
    }

    fn text_mut(&mut self) -> &mut String {
        let (Self::Syntax(text) | Self::Invalid(text) | Self::Indivisible(text) | Self::TooLarge(text)) = self;
        text
    }

    /// Cuts the message off after so many characters.
    pub(crate) fn shortened(mut self, characters: usize) -> Self {
        let text = self.text_mut();
        if let Some((end, _)) = text.char_indices().nth(characters) {
            *text = format!("{}…", &text[..end]);
        }
        self
    }

    /// Puts `place` in front of the message.
    #[cold]
    pub(crate) fn within(mut self, place: impl fmt::Display) -> Self {
        let text = self.text_mut();
        *text = format!("{place}: {text}");
        self
    }
}

/// Returns an error of the given kind, with a formatted text.
macro_rules! refuse {
    ($kind:ident, $($text:tt)+) => {
        return Err($crate::Error::$kind(format!($($text)+)))
    };
}
pub(crate) use refuse;

#[cold]
fn overflow(a: i64, operator: char, b: i64) -> Error {
    Error::TooLarge(format!("{a} {operator} {b} overflows 64 bits"))
}

/// Multiplies. `i64::MIN` counts as an overflow, so that every number in this crate can be negated.
#[inline]
pub(crate) fn checked_product(a: i64, b: i64) -> Result<i64> {
    a.checked_mul(b).filter(|&n| n != i64::MIN).ok_or_else(|| overflow(a, '×', b))
}

#[inline]
pub(crate) fn checked_sum(a: i64, b: i64) -> Result<i64> {
    a.checked_add(b).filter(|&n| n != i64::MIN).ok_or_else(|| overflow(a, '+', b))
}

/// Divides positive numbers, and rounds up.
#[inline]
pub(crate) fn ceil_div(a: i64, b: i64) -> i64 {
    (a - 1) / b + 1
}

pub(crate) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}
