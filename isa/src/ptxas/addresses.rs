//! What `ptxas` can prove about an address: which others it is a constant away from, how it is aligned, and whether
//! all lanes have the same.

use smallvec::SmallVec;

use super::values::{Source, Value, Values};
use crate::ir::Body;
use crate::op::{Op, Special};
use crate::scalar::Scalar;
use crate::scalar::bits::Bits;
use crate::scalar::convert::Convert;
use crate::scalar::integer::{Integer, Part};
use crate::scalar::moves::Move;
use crate::types::Space;

/// Values with their factors, in order.
pub(super) type Terms = SmallVec<[(Value, u32); 2]>;

/// Sums of more terms are left as they are.
const MAX_TERMS: usize = 8;
/// Alignment matters up to 16 bytes, but an `or` is an addition below any number of zeros.
const ALL_ZEROS: u32 = 32;

/// Terms and a constant, modulo 2<sup>32</sup>.
#[derive(Clone, Default)]
pub(super) struct Sum {
    pub(super) terms: Terms,
    pub(super) constant: u32,
}

impl Sum {
    /// `self + other × factor`
    fn plus(mut self, other: &Self, factor: u32) -> Self {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for &(value, times) in &other.terms {
            match self.terms.binary_search_by_key(&value, |term| term.0) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(times.wrapping_mul(factor)),
                Err(at) => self.terms.insert(at, (value, times.wrapping_mul(factor))),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

pub(super) struct Addresses<'a> {
    body: &'a Body,
    values: &'a Values,
    /// For each value, how many of its low bits are zero for certain.
    zeros: Vec<u32>,
    sums: Vec<Sum>,
    uniform: Vec<bool>,
}

impl<'a> Addresses<'a> {
    pub(super) fn new(body: &'a Body, values: &'a Values) -> Self {
        let all = || (0..values.sources.len()).map(Value);
        let mut addresses =
            Self { body, values, zeros: vec![ALL_ZEROS; all().len()], sums: Vec::new(), uniform: Vec::new() };
        // Optimistic, for the sake of loops. Counts only fall, and one that is slow to settle counts as zero.
        for sweep in 0.. {
            let mut changed = false;
            for value in all() {
                let zeros = addresses.zeros_of(value);
                if zeros < addresses.zeros[value.0] {
                    (addresses.zeros[value.0], changed) = (zeros, true);
                }
            }
            if !changed {
                break;
            } else if sweep == 64 {
                addresses.zeros.fill(0);
            }
        }
        for value in all() {
            let own = || Sum { terms: [(value, 1)][..].into(), constant: 0 };
            addresses.sums.push(addresses.sum_of(value).filter(|sum| sum.terms.len() <= MAX_TERMS).unwrap_or_else(own));
            addresses.uniform.push(addresses.uniformity_of(value));
        }
        addresses
    }

    /// If the value is the low row of a computation: that, and the low rows of its operands.
    fn low_row(&self, value: Value) -> Option<(Scalar, impl Fn(usize) -> Value)> {
        let (index, _) = self.values.producer(value).filter(|&(_, row)| row == 0)?;
        let step = &self.body.steps[index];
        let rows = match step.scalar()? {
            Scalar::Integer(_, ty) | Scalar::Bits(_, ty) => ty.rows(),
            _ => step.outputs.len(),
        };
        Some((step.scalar()?, move |operand| self.values.input(index, operand * rows)))
    }

    fn zeros_of(&self, value: Value) -> u32 {
        let zeros = |value: Value| self.zeros[self.values.root(value).0];
        match &self.values.sources[value.0] {
            Source::Constant(bits) => return bits.trailing_zeros(),
            Source::Merge(inputs) => return inputs.iter().map(|&input| zeros(input)).min().unwrap_or(0),
            _ => {}
        }
        let Some((scalar, operand)) = self.low_row(value) else { return 0 };
        let (of, shift) = (|i| zeros(operand(i)), |i| self.values.as_constant(operand(i)).unwrap_or(0).min(ALL_ZEROS));
        ALL_ZEROS.min(match scalar {
            Scalar::Integer(Integer::Add | Integer::Sub | Integer::Rem, _) => of(0).min(of(1)),
            Scalar::Bits(Bits::Or | Bits::Xor, _) | Scalar::Move(Move::Select | Move::SelectF32) => of(0).min(of(1)),
            Scalar::Integer(Integer::Mad(Part::Low | Part::Wide), _) => (of(0) + of(1)).min(of(2)),
            Scalar::Integer(Integer::Neg, _) | Scalar::Convert(Convert::Extend(_)) => of(0),
            Scalar::Bits(Bits::And, _) => of(0).max(of(1)),
            Scalar::Bits(Bits::ShiftLeft, _) => of(0) + shift(1),
            Scalar::Bits(Bits::Insert, _) => (of(0) + shift(2)).min(of(1)),
            _ => 0,
        })
    }

    fn sum_of(&self, value: Value) -> Option<Sum> {
        let (scalar, operand) = self.low_row(value)?;
        let (of, constant) = (|i| self.sum(operand(i)), |i| self.values.as_constant(operand(i)));
        match scalar {
            Scalar::Integer(_, ty) | Scalar::Bits(_, ty) if ty.element().bits() < 32 => None,
            Scalar::Integer(Integer::Add, _) => Some(of(0).plus(&of(1), 1)),
            Scalar::Integer(Integer::Sub, _) => Some(of(0).plus(&of(1), u32::MAX)),
            Scalar::Integer(Integer::Mad(Part::Low | Part::Wide), _) => {
                (0..2).find_map(|side| Some(of(2).plus(&of(side), constant(1 - side)?)))
            }
            Scalar::Bits(Bits::ShiftLeft, _) => Some(Sum::default().plus(&of(0), 1u32.unbounded_shl(constant(1)?))),
            Scalar::Bits(Bits::Or, _) => {
                let (sum, bits) = (of(0), constant(1)?);
                let disjoint = bits.unbounded_shr(self.zeros(&sum.terms)) == 0 && bits & sum.constant == 0;
                disjoint.then_some(Sum { constant: sum.constant | bits, ..sum })
            }
            _ => None,
        }
    }

    fn uniformity_of(&self, value: Value) -> bool {
        self.values.producer(value).is_some_and(|(index, _)| {
            let step = &self.body.steps[index];
            let from_uniform = (0..step.inputs.len()).all(|row| self.is_uniform(self.values.input(index, row)));
            match step.op() {
                None => from_uniform,
                Some(Op::Load(access)) => from_uniform && matches!(access.address.space, Space::Param | Space::Const),
                Some(op) => matches!(op, Op::Special(Special::Block(_) | Special::BlockSize(_) | Special::GridSize(_))),
            }
        })
    }

    pub(super) fn sum(&self, value: Value) -> Sum {
        match (self.values.as_constant(value), self.sums.get(value.0)) {
            (Some(constant), _) => Sum { constant, ..Sum::default() },
            (_, Some(sum)) => sum.clone(),
            _ => Sum { terms: [(value, 1)][..].into(), constant: 0 },
        }
    }

    /// How many low bits of the terms' sum are zero for certain.
    pub(super) fn zeros(&self, terms: &Terms) -> u32 {
        terms.iter().map(|&(value, factor)| self.zeros[value.0] + factor.trailing_zeros()).fold(ALL_ZEROS, u32::min)
    }

    pub(super) fn is_uniform(&self, value: Value) -> bool {
        self.values.as_constant(value).is_some() || self.uniform.get(value.0) == Some(&true)
    }
}
