//! The expression language of `lanescope layout`: CuTe's functions, on whatever CuTe prints.
//!
//! ```
//! use lanescope_layout::calc::Calculator;
//!
//! let mut calculator = Calculator::default();
//! let answer = calculator.evaluate("a = (_4,_8):(_8,_1); zipped_divide(a, <2,4>)");
//! assert_eq!(answer.result?.to_string(), "((2,4),(2,2)):((8,1),(16,4))");
//! assert_eq!(calculator.evaluate("a(3, 2)").result?.as_int(), Some(26));
//! # Ok::<(), lanescope_layout::calc::Refusal>(())
//! ```
//!
//! Unlike the rest of the crate, it has CuTe's faulty atom tables, and warns when they are used.

mod arguments;
mod constants;
mod functions;
mod parser;
mod printed;
mod value;

use std::collections::HashMap;
use std::ops::Range;
use std::str::FromStr;

pub use constants::constant_names;
pub use functions::{FUNCTIONS, Function};
pub use value::Value;
pub(crate) use value::{Engine, Kind};

use self::parser::Parser;
use crate::error::{Error, Result, refuse};
use crate::{Coord, IntTuple, Layout, Step, SwizzledLayout, Tiler};

/// Evaluates expressions, and remembers the names that they define.
#[derive(Clone, Debug, Default)]
pub struct Calculator {
    names: HashMap<String, Kind>,
}

/// The outcome of [`Calculator::evaluate`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answer {
    /// The value of the last expression.
    pub result: Result<Value, Refusal>,
    /// Each call that was made, innermost first.
    pub calls: Vec<Call>,
    /// Where CuTe's answer breaks a law or does not describe the hardware, and how pasted text was taken.
    pub warnings: Vec<String>,
}

/// One call within an expression.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// The byte range of the call in the text.
    pub span: Range<usize>,
    /// Its intermediate results.
    pub steps: Vec<Step>,
    /// The result of the call, or `None` if it failed.
    pub value: Option<Value>,
}

/// An error, with its position in the text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Refusal {
    /// What is wrong.
    pub error: Error,
    /// The byte range of the text that the error is about.
    pub span: Range<usize>,
}

impl Calculator {
    /// Evaluates expressions that are separated by `;`. Each may start with `name =`.
    pub fn evaluate(&mut self, text: &str) -> Answer {
        let mut parser = Parser::new(text, Some(&mut self.names));
        let result = parser.statements().map(Value);
        if let Ok(Value(Kind::MmaAtom(_, Some(fault)) | Kind::Mma(_, Some(fault)))) = result {
            parser.warn(fault.warning.into());
        }
        Answer { result, calls: parser.calls, warnings: parser.warnings }
    }
}

/// Reads what CuTe prints, without calls.
fn literal<T>(text: &str, what: &str, convert: impl FnOnce(&Kind) -> Option<T>) -> Result<T> {
    let value = Parser::new(text, None).statements().map_err(|refusal| refusal.error)?;
    let Some(converted) = convert(&value) else { refuse!(Syntax, "expected {what}, found {}", value.noun()) };
    Ok(converted)
}

macro_rules! from_str {
    ($($type:ty: $what:literal, $convert:expr;)+) => {$(
        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                literal(text, $what, $convert)
            }
        }
    )+};
}

from_str! {
    IntTuple: "integers", Kind::ints;
    Coord: "a coordinate", Kind::coord;
    Tiler: "a tiler", Kind::tiler;
    Layout: "a layout without a swizzle", |value| value.plain().cloned();
    SwizzledLayout: "a layout", |value| value.view().map(|view| view.layout.clone());
}
