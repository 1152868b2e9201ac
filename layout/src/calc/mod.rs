//! The expression language of `lanescope layout`: CuTe's functions, on whatever CuTe prints and as its sources spell
//! them.
//!
//! ```
//! use lanescope_layout::calc::Calculator;
//!
//! let mut calculator = Calculator::default();
//! let answer = calculator.evaluate("a = (_4,_8):(_8,_1); zipped_divide(a, <2,4>)");
//! assert_eq!(answer.result?.to_string(), "((2,4),(2,2)):((8,1),(16,4))");
//! assert_eq!(calculator.evaluate("a(3, 2)").result?.as_int(), Some(26));
//!
//! let pasted = "constexpr int kRows = 2 * 4;  // of one atom
//!               using Atom = decltype(make_layout(Shape<Int<kRows>, _64>{}, GenRowMajor{}));";
//! assert_eq!(calculator.evaluate(pasted).result?.to_string(), "(8,64):(64,1)");
//! # Ok::<(), lanescope_layout::calc::Refusal>(())
//! ```
//!
//! Unlike the rest of the crate, it has CuTe's faulty atom tables, and warns when they are used.

mod arguments;
mod constants;
mod cpp;
mod definition;
mod directives;
mod element;
mod engine;
mod expression;
mod functions;
mod mlir;
mod names;
mod operators;
mod parser;
mod printed;
mod python;
mod scan;
mod source;
mod statement;
mod suffixes;
mod value;

use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

pub use constants::constant_names;
pub(crate) use engine::Engine;
pub use functions::{FUNCTIONS, Function};
pub(crate) use value::Kind;
pub use value::Value;

use self::directives::Macros;
use self::names::Names;
use self::parser::{Parser, Session};
use self::source::Source;
use crate::atom::TensorMap;
use crate::error::{Error, Result, refuse};
use crate::{Coord, IntTuple, Layout, Step, SwizzledLayout, Tiler};

/// Decodes the bytes of a tensor map, or says why they are none.
pub type MapDecoder = fn(&[u8; 128]) -> Result<TensorMap, String>;

/// Evaluates expressions, and remembers the names that they define.
#[derive(Clone, Debug, Default)]
pub struct Calculator {
    names: Names,
    macros: Macros,
    map_decoder: Option<MapDecoder>,
}

/// What a function may depend on besides its arguments.
#[derive(Clone, Copy, Default)]
struct Settings {
    /// Whether CUTLASS's macro for all widths of `wgmma` is defined.
    has_extended_shapes: bool,
    map_decoder: Option<MapDecoder>,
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
    /// A calculator that also takes a tensor map as its bytes. Their encoding is no part of this crate.
    pub fn with_map_decoder(decoder: MapDecoder) -> Self {
        Self { map_decoder: Some(decoder), ..Self::default() }
    }

    /// Evaluates statements, and gives the value of the last. They may be the calculator's own, which `;` or the end of
    /// a line separates, or be pasted from C++, from the CuTe DSL or from Triton's IR.
    pub fn evaluate(&mut self, text: &str) -> Answer {
        let mut warnings = Vec::new();
        let source = Arc::new(Source::new(text, &mut self.macros, &mut warnings));
        let mut session = Session::new(Some(self), warnings);
        let mut parser = Parser::new(&source, &mut session);
        let result = parser.answer();
        if let Ok(Kind::MmaAtom(_, traits) | Kind::Mma(_, traits)) = &result
            && let Some(fault) = traits.fault
        {
            parser.warn(fault.warning.into());
        }
        // A blank may stand for one byte of a wider character.
        let boundary = |at: usize| (at..text.len()).find(|&at| text.is_char_boundary(at)).unwrap_or(text.len());
        let within = |span: &Range<usize>| boundary(span.start)..boundary(span.end);
        let result = result.map(Value).map_err(|refusal| Refusal { span: within(&refusal.span), ..refusal });
        let calls = session.calls.into_iter().map(|call| Call { span: within(&call.span), ..call }).collect();
        Answer { result, calls, warnings: session.warnings }
    }

    /// Gives a name to a value, which may come from another calculator.
    pub fn define(&mut self, name: &str, value: Value) {
        self.names.insert(name.into(), Ok(value.0));
    }

    fn settings(&self) -> Settings {
        let has_extended_shapes = self.macros.contains_key(functions::EXTENDED_SHAPES);
        Settings { has_extended_shapes, map_decoder: self.map_decoder }
    }
}

/// Reads what CuTe prints, without calls.
fn literal<T>(text: &str, what: &str, convert: impl FnOnce(&Kind) -> Option<T>) -> Result<T> {
    let source = Arc::new(Source::plain(text));
    let value = Parser::new(&source, &mut Session::new(None, Vec::new())).whole_expression();
    let value = value.map_err(|refusal| refusal.error)?;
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
