//! What `ptxas` can prove about an address: which other addresses differ from it by a constant, how it is aligned, and
//! whether it is uniform across the warp.
//!
//! Each value is written as an affine expression of other values:
//!
//! ```text
//! shl.b32 %r2, %r1, 4       16·r1         four trailing zeros
//! or.b32  %r3, %r2, 4       16·r1 + 4     the `or` sets only bits that are zero, so it adds
//! add.s32 %r4, %r2, 8       16·r1 + 8     the same terms as %r3, so the two are 4 bytes apart
//! ```

use smallvec::SmallVec;

use super::values::{Definition, Value, ValueNumbering};
use crate::ir::Body;
use crate::op::{Op, Special};
use crate::scalar::Scalar;
use crate::scalar::bits::Bits;
use crate::scalar::convert::Convert;
use crate::scalar::integer::{Integer, ProductPart};
use crate::scalar::moves::Move;
use crate::types::Space;

/// The terms of an affine expression: values with their coefficients, sorted by value.
pub(super) type Terms = SmallVec<[(Value, u32); 2]>;

/// The most terms of an expression. A value that would have more becomes a single term.
const MAX_TERMS: usize = 8;
/// The trailing zeros of 0. Alignment needs at most four, but the full count decides whether an `or` is an addition.
const ALL_ZEROS: u32 = 32;
/// The most sweeps that count trailing zeros. After these, no value is taken to have any.
const MAX_SWEEPS: u32 = 64;

/// A sum of terms and a constant, modulo 2<sup>32</sup>.
#[derive(Clone, Default)]
pub(super) struct Affine {
    pub(super) terms: Terms,
    pub(super) constant: u32,
}

impl Affine {
    fn single_term(value: Value) -> Self {
        Self { terms: [(value, 1)][..].into(), constant: 0 }
    }

    /// `self + other × factor`
    fn plus(mut self, other: &Self, factor: u32) -> Self {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for &(value, coefficient) in &other.terms {
            match self.terms.binary_search_by_key(&value, |term| term.0) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(coefficient.wrapping_mul(factor)),
                Err(at) => self.terms.insert(at, (value, coefficient.wrapping_mul(factor))),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

pub(super) struct AddressAnalysis<'a> {
    body: &'a Body,
    values: &'a ValueNumbering,
    /// For each value, how many of its low bits are zero for certain.
    zeros: Vec<u32>,
    expressions: Vec<Affine>,
    uniform: Vec<bool>,
}

impl<'a> AddressAnalysis<'a> {
    pub(super) fn new(body: &'a Body, values: &'a ValueNumbering) -> Self {
        let all_values = || (0..values.definitions.len()).map(Value);
        let mut addresses = Self {
            body,
            values,
            zeros: vec![ALL_ZEROS; all_values().len()],
            expressions: Vec::new(),
            uniform: Vec::new(),
        };
        // The counts start at their maximum and only fall, so that a pointer which a loop advances keeps its alignment.
        for sweep in 0.. {
            let mut changed = false;
            for value in all_values() {
                let zeros = addresses.derive_trailing_zeros(value);
                if zeros < addresses.zeros[value.0] {
                    addresses.zeros[value.0] = zeros;
                    changed = true;
                }
            }
            if !changed {
                break;
            } else if sweep == MAX_SWEEPS {
                addresses.zeros.fill(0);
            }
        }
        for value in all_values() {
            let expression = addresses.derive_expression(value).filter(|sum| sum.terms.len() <= MAX_TERMS);
            addresses.expressions.push(expression.unwrap_or_else(|| Affine::single_term(value)));
            addresses.uniform.push(addresses.derive_uniformity(value));
        }
        addresses
    }

    /// The computation whose lowest output row is `value`, and a function that gives the lowest row of each operand.
    fn low_row(&self, value: Value) -> Option<(Scalar, impl Fn(usize) -> Value)> {
        let (index, _) = self.values.defining_output(value).filter(|&(_, row)| row == 0)?;
        let instruction = &self.body.instructions[index];
        let rows = match instruction.scalar()? {
            Scalar::Integer(_, ty) | Scalar::Bits(_, ty) => ty.rows(),
            _ => instruction.outputs.len(),
        };
        Some((instruction.scalar()?, move |operand| self.values.input(index, operand * rows)))
    }

    fn derive_trailing_zeros(&self, value: Value) -> u32 {
        let zeros = |value: Value| self.zeros[self.values.leader(value).0];
        match &self.values.definitions[value.0] {
            Definition::Constant(bits) => return bits.trailing_zeros(),
            Definition::Phi(inputs) => return inputs.iter().map(|&input| zeros(input)).min().unwrap_or(0),
            _ => {}
        }
        let Some((scalar, operand)) = self.low_row(value) else { return 0 };
        let of_operand = |i| zeros(operand(i));
        let shift = |i| self.values.as_constant(operand(i)).unwrap_or(0).min(ALL_ZEROS);
        ALL_ZEROS.min(match scalar {
            Scalar::Integer(Integer::Add | Integer::Sub | Integer::Rem, _) => of_operand(0).min(of_operand(1)),
            Scalar::Bits(Bits::Or | Bits::Xor, _) | Scalar::Move(Move::Select | Move::SelectF32) => {
                of_operand(0).min(of_operand(1))
            }
            Scalar::Integer(Integer::Mad(ProductPart::Low | ProductPart::Wide), _) => {
                (of_operand(0) + of_operand(1)).min(of_operand(2))
            }
            Scalar::Integer(Integer::Neg, _) | Scalar::Convert(Convert::Extend(_)) => of_operand(0),
            Scalar::Bits(Bits::And, _) => of_operand(0).max(of_operand(1)),
            Scalar::Bits(Bits::ShiftLeft, _) => of_operand(0) + shift(1),
            Scalar::Bits(Bits::Insert, _) => (of_operand(0) + shift(2)).min(of_operand(1)),
            _ => 0,
        })
    }

    fn derive_expression(&self, value: Value) -> Option<Affine> {
        let (scalar, operand) = self.low_row(value)?;
        let of_operand = |i| self.sum(operand(i));
        let constant = |i| self.values.as_constant(operand(i));
        match scalar {
            Scalar::Integer(_, ty) | Scalar::Bits(_, ty) if ty.element().bits() < 32 => None,
            Scalar::Integer(Integer::Add, _) => Some(of_operand(0).plus(&of_operand(1), 1)),
            Scalar::Integer(Integer::Sub, _) => Some(of_operand(0).plus(&of_operand(1), u32::MAX)),
            Scalar::Integer(Integer::Mad(ProductPart::Low | ProductPart::Wide), _) => {
                (0..2).find_map(|side| Some(of_operand(2).plus(&of_operand(side), constant(1 - side)?)))
            }
            Scalar::Bits(Bits::ShiftLeft, _) => {
                Some(Affine::default().plus(&of_operand(0), 1u32.unbounded_shl(constant(1)?)))
            }
            Scalar::Bits(Bits::Or, _) => {
                let sum = of_operand(0);
                let bits = constant(1)?;
                let disjoint = bits.unbounded_shr(self.zeros(&sum.terms)) == 0 && bits & sum.constant == 0;
                disjoint.then_some(Affine { constant: sum.constant | bits, ..sum })
            }
            _ => None,
        }
    }

    fn derive_uniformity(&self, value: Value) -> bool {
        self.values.defining_output(value).is_some_and(|(index, _)| {
            let instruction = &self.body.instructions[index];
            let from_uniform = (0..instruction.inputs.len()).all(|row| self.is_uniform(self.values.input(index, row)));
            match instruction.op() {
                None => from_uniform,
                Some(Op::Load(access)) => from_uniform && matches!(access.address.space, Space::Param | Space::Const),
                Some(op) => matches!(op, Op::Special(Special::Block(_) | Special::BlockSize(_) | Special::GridSize(_))),
            }
        })
    }

    pub(super) fn sum(&self, value: Value) -> Affine {
        match (self.values.as_constant(value), self.expressions.get(value.0)) {
            (Some(constant), _) => Affine { constant, ..Affine::default() },
            (_, Some(sum)) => sum.clone(),
            _ => Affine::single_term(value),
        }
    }

    /// The number of low bits that are provably zero in the sum of `terms`.
    pub(super) fn zeros(&self, terms: &Terms) -> u32 {
        terms.iter().map(|&(value, factor)| self.zeros[value.0] + factor.trailing_zeros()).fold(ALL_ZEROS, u32::min)
    }

    pub(super) fn is_uniform(&self, value: Value) -> bool {
        self.values.as_constant(value).is_some() || self.uniform.get(value.0) == Some(&true)
    }
}
