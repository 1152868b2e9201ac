//! PTX text to a syntax tree.
//!
//! The parser knows the grammar but no instruction: a statement is a guard, an opcode, modifiers and operands. A
//! function's body is parsed only when a kernel reaches it, so what other kernels contain is no obstacle.

mod body;
mod declaration;
mod expression;
mod lexer;
mod link;
mod module;
mod text;

pub(crate) use declaration::{Storage, VariableDeclaration};
pub(crate) use expression::{AddressInitializer, Constant};
pub use link::link;
pub(crate) use module::FunctionDeclaration;
pub use module::{Kernel, Module, Parameter};
pub use text::{significant_tokens, with_explicit_rounding};

use crate::error::{PtxLine, Result};

/// One piece of a function's body.
#[derive(Debug)]
pub(crate) enum Item<'a> {
    Open,
    Close,
    /// `.pragma "nounroll"`, which holds for the loop that starts there.
    NoUnroll,
    Label(&'a str, PtxLine),
    Declaration(VariableDeclaration),
    /// `name: .branchtargets a, b, …`
    Targets(&'a str, Vec<&'a str>),
    Location(Location<'a>),
    Statement(Statement<'a>),
}

/// A `.loc` directive.
#[derive(Debug)]
pub(crate) struct Location<'a> {
    pub(crate) position: Position,
    /// The label of the inlined function's name with its offset, and the position of the call.
    pub(crate) inlined: Option<((&'a str, i64), Position)>,
    /// LLVM's comment on the line, which is where Triton has the callers: `a.py:3:7 @[ b.py:9:2 ]`.
    pub(crate) comment: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    pub(crate) file: u32,
    pub(crate) line: u32,
    pub(crate) column: u32,
}

#[derive(Debug)]
pub(crate) struct Statement<'a> {
    pub(crate) line: PtxLine,
    /// The predicate's name, and whether it is negated.
    pub(crate) guard: Option<(&'a str, bool)>,
    pub(crate) opcode: &'a str,
    /// The modifiers, without their dots.
    pub(crate) modifiers: Vec<&'a str>,
    /// From a `used_bytes_mask` pragma before it: how many bytes of a load, from its first, the compiler wants.
    pub(crate) used_bytes: Option<u32>,
    /// The operands. A syntax error is kept until the opcode is known to be supported, since an unsupported opcode is
    /// the more useful thing to report.
    pub(crate) operands: Result<Vec<Operand<'a>>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operand<'a> {
    /// A register, variable, label or function, with the `.x` of `%tid.x` or the `.b0` of a video instruction.
    Name(&'a str, Option<&'a str>),
    /// `!p`
    Not(Box<Operand<'a>>),
    /// `-a`
    Minus(Box<Operand<'a>>),
    /// `name+8`
    Offset(&'a str, i64),
    /// `name[2]`
    Element(&'a str, i64),
    Constant(Constant),
    /// `[name+8]`, or `[8]`
    Address(Option<&'a str>, i64),
    /// `[name+8, {x, y}]`: the address of a tensor map, and coordinates.
    Indexed(Box<Operand<'a>>, Vec<Operand<'a>>),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`
    List(Vec<Operand<'a>>),
    /// `d|p`
    Pair(Box<[Operand<'a>; 2]>),
}
