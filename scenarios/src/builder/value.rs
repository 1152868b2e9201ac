//! Formulas over the elements of tensors.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::Arc;

use super::{Int, MAX_DEPTH, Tensor};

/// A formula that [`Kernel::assign`](super::Kernel::assign) evaluates for each element.
///
/// It is made of `f32`s, [`Int`]s and references to tensors in registers, with `+`, `-`, `*`, `/` and the methods here.
/// Each operation is done in f32 and rounds once, so the bits do not depend on what `ptxas` would fuse. Operations may
/// be nested 256 deep.
#[derive(Clone, Debug)]
pub struct Value {
    pub(super) node: Arc<Node>,
    depth: usize,
}

/// A comparison of two [`Value`]s.
#[derive(Clone, Debug)]
pub struct Condition(pub(super) Value, pub(super) Value);

#[derive(Debug)]
pub(super) enum Node {
    Constant(f32),
    Index(Int),
    Element(Tensor),
    Coordinate(Tensor, usize),
    /// An instruction with its operands. The opcode lacks its `.f32`.
    Apply(&'static str, Vec<Value>),
    Select(Condition, Value, Value),
    /// Operators cannot fail, so the error waits for the assignment.
    TooDeep,
}

impl Node {
    pub(super) fn operands(&self) -> Vec<&Value> {
        match self {
            Self::Apply(_, operands) => operands.iter().collect(),
            Self::Select(Condition(a, b), if_true, if_false) => vec![a, b, if_true, if_false],
            _ => Vec::new(),
        }
    }
}

impl Value {
    fn new(node: Node) -> Self {
        let depth = node.operands().iter().map(|operand| operand.depth + 1).max().unwrap_or(0);
        Self { node: Arc::new(if depth > MAX_DEPTH { Node::TooDeep } else { node }), depth }
    }

    fn apply<const N: usize>(opcode: &'static str, operands: [Self; N]) -> Self {
        Self::new(Node::Apply(opcode, operands.into()))
    }

    /// `self × factor + term`, rounded once.
    pub fn mul_add(self, factor: impl Into<Self>, term: impl Into<Self>) -> Self {
        Self::apply("fma.rn", [self, factor.into(), term.into()])
    }

    /// The larger of the two values. If one is a NaN, it is the other.
    pub fn max(self, other: impl Into<Self>) -> Self {
        Self::apply("max", [self, other.into()])
    }

    /// The smaller of the two values. If one is a NaN, it is the other.
    pub fn min(self, other: impl Into<Self>) -> Self {
        Self::apply("min", [self, other.into()])
    }

    /// The magnitude.
    pub fn abs(self) -> Self {
        Self::apply("abs", [self])
    }

    /// The reciprocal, `1 / self`.
    pub fn recip(self) -> Self {
        Self::apply("rcp.rn", [self])
    }

    /// The square root.
    pub fn sqrt(self) -> Self {
        Self::apply("sqrt.rn", [self])
    }

    /// `2^self`, as the special function unit approximates it.
    pub fn exp2(self) -> Self {
        Self::apply("ex2.approx.ftz", [self])
    }

    /// The binary logarithm, as the special function unit approximates it.
    pub fn log2(self) -> Self {
        Self::apply("lg2.approx.ftz", [self])
    }

    /// The hyperbolic tangent, as the special function unit approximates it.
    pub fn tanh(self) -> Self {
        Self::apply("tanh.approx", [self])
    }

    /// `self <= other`. Coordinates and [`Int`]s are compared exactly, and at no cost where their ranges decide.
    pub fn is_at_most(self, other: impl Into<Self>) -> Condition {
        Condition(self, other.into())
    }
}

impl Condition {
    /// `if_true` where the condition holds, and `if_false` elsewhere.
    pub fn select(self, if_true: impl Into<Value>, if_false: impl Into<Value>) -> Value {
        Value::new(Node::Select(self, if_true.into(), if_false.into()))
    }
}

impl Tensor {
    /// The formula that stands for each element of this tensor.
    pub fn value(&self) -> Value {
        self.into()
    }

    /// Each element's coordinate along an axis of the whole tensor that this is a view of.
    pub fn coordinate(&self, axis: usize) -> Value {
        Value::new(Node::Coordinate(self.clone(), axis))
    }
}

impl From<f32> for Value {
    fn from(constant: f32) -> Self {
        Self::new(Node::Constant(constant))
    }
}

impl From<Int> for Value {
    fn from(index: Int) -> Self {
        Self::new(Node::Index(index))
    }
}

impl From<&Tensor> for Value {
    fn from(tensor: &Tensor) -> Self {
        Self::new(Node::Element(tensor.clone()))
    }
}

macro_rules! operators {
    ($type:ty: $($trait:ident $method:ident $opcode:literal),+) => {
        $(impl<T: Into<Value>> $trait<T> for $type {
            type Output = Value;

            fn $method(self, other: T) -> Value {
                Value::apply($opcode, [self.into(), other.into()])
            }
        })+

        impl Neg for $type {
            type Output = Value;

            fn neg(self) -> Value {
                Value::apply("neg", [self.into()])
            }
        }
    };
}

operators!(Value: Add add "add.rn", Sub sub "sub.rn", Mul mul "mul.rn", Div div "div.rn");
operators!(&Tensor: Add add "add.rn", Sub sub "sub.rn", Mul mul "mul.rn", Div div "div.rn");
