//! Why an operation was refused.

/// A refusal, with the condition that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Text that is no tuple or layout.
    #[error("{0}")]
    Syntax(String),
    /// A shape, stride, coordinate or swizzle that is malformed or does not fit its partner.
    #[error("{0}")]
    Invalid(String),
    /// The result exists as a function, but no layout describes it.
    #[error("{0}")]
    Indivisible(String),
    /// A size or an offset does not fit 64 bits, or a table would not fit memory.
    #[error("a size or an offset is too large")]
    Overflow,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) fn product(a: i64, b: i64) -> Result<i64> {
    a.checked_mul(b).ok_or(Error::Overflow)
}

pub(crate) fn sum(a: i64, b: i64) -> Result<i64> {
    a.checked_add(b).ok_or(Error::Overflow)
}
