//! Tuples: the aligned runs of registers in which a vector load has its results, and an `mma` each operand.
//!
//! A value lies in one tuple. An instruction that needs it in another place of another tuple takes a move.

use super::super::expansions::CostClass;
use super::{Operand, Operands, Operation, Selector};
use crate::ptxas::listing::Value;

/// The most registers of a tuple.
const MAX_TUPLE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct TuplePlace {
    /// The tuple's first value, which names it.
    first: Value,
    position: usize,
}

impl Selector {
    /// Notes that operands lie side by side.
    pub(super) fn form_tuple(&mut self, operands: &[Operand]) {
        if let [Operand::Value(first), _, ..] = *operands {
            for (position, operand) in operands.iter().enumerate() {
                if let Operand::Value(value) = *operand {
                    self.tuples.insert(value, TuplePlace { first, position });
                }
            }
        }
    }

    /// The operands as a tuple, with a copy in place of each that lies elsewhere.
    pub(super) fn in_tuple(&mut self, operands: &[Operand]) -> Operands {
        let place_of = |this: &Self, operand| match operand {
            Operand::Value(value) => this.tuples.get(&value).copied(),
            _ => None,
        };
        let start = operands.first().and_then(|&operand| place_of(self, operand));
        let is_in_place = start.is_some_and(|TuplePlace { first, position }| {
            let mut places = (position..).zip(operands);
            position % operands.len() == 0
                && places.all(|(position, &operand)| place_of(self, operand) == Some(TuplePlace { first, position }))
        });
        if is_in_place || !(2..=MAX_TUPLE).contains(&operands.len()) {
            return operands.into();
        }
        self.reuse_or_emit(Operation::Tuple, operands, |this| {
            let free = |&operand: &Operand| match place_of(this, operand) {
                Some(_) => this.chain(&[CostClass::Add], &[operand], 1)[0],
                None => operand,
            };
            let tuple: Operands = operands.iter().map(free).collect();
            this.form_tuple(&tuple);
            tuple
        })
    }
}
