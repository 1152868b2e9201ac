//! How values pass through a computation, for checks that follow where they came from.

use smallvec::SmallVec;

use super::approximate::SpecialFunction;
use super::bits::Bits;
use super::convert::Convert;
use super::float::{Arithmetic, Clamp};
use super::integer::{Integer, ProductPart};
use super::moves::Move;
use super::{Compute, Scalar};
use crate::lanes::{LANES, Lanes, Registers, Row, Slot};
use crate::types::Type;

/// How the outputs of a computation come from its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueFlow {
    /// Output row `i` is input row `i`.
    Copy,
    /// The outputs are the first half of the inputs where the last input is true, and otherwise the second half.
    Select,
    /// Bits of that many leading input rows are moved or masked. The other inputs say how: see [`Compute::bit_moves`].
    Bits(usize, BitOperation),
    /// Numbers of one type give numbers of another. A packed type has two in a row.
    Numbers(Type, Type, ArithmeticKind),
    /// `cvt.pack`: the third input moves up, and the first two become numbers of this type below it.
    Pack(Type),
}

/// The operations on bits that checks tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum BitOperation {
    ShiftLeft,
    ShiftRight,
    /// A `prmt` whose selector has a nibble for each byte.
    Permute,
    Xor,
    Other,
}

/// What arithmetic does with its operands `a`, `b` and `c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum ArithmeticKind {
    /// The same number, rounded to another type.
    Convert,
    Negate,
    Add,
    Subtract,
    Multiply,
    /// `±(a × b) ± c`
    MultiplyAdd {
        negates_product: bool,
        negates_addend: bool,
    },
    Divide,
    Reciprocal,
    /// The first half of an approximate division. Its outputs are `a` and `1 / b`, which a multiplication then joins.
    DivisionFactors,
    Maximum,
    Minimum,
    Exp2,
    Log2,
    Other,
}

/// Neighbouring bits of an input row that an instruction moves to an output row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BitMove {
    /// The row's position among the inputs.
    pub input: u8,
    /// The lowest of the bits in that row.
    pub from: u8,
    /// The row's position among the outputs.
    pub output: u8,
    /// The lowest of the bits in that row.
    pub to: u8,
    /// The number of bits.
    pub width: u8,
}

impl ArithmeticKind {
    const MULTIPLY_ADD: Self = Self::MultiplyAdd { negates_product: false, negates_addend: false };

    /// What a programmer calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Convert => "conversion",
            Self::Negate => "negation",
            Self::Add => "addition",
            Self::Subtract => "subtraction",
            Self::Multiply => "multiplication",
            Self::MultiplyAdd { .. } => "multiply-add",
            Self::Divide | Self::Reciprocal | Self::DivisionFactors => "division",
            Self::Maximum => "maximum",
            Self::Minimum => "minimum",
            Self::Exp2 => "exponential",
            Self::Log2 => "logarithm",
            Self::Other => "operation",
        }
    }

    /// The most operands that it has.
    pub fn operands(self) -> usize {
        match self {
            Self::Convert | Self::Negate | Self::Reciprocal | Self::Exp2 | Self::Log2 => 1,
            Self::MultiplyAdd { .. } | Self::Other => 3,
            _ => 2,
        }
    }

    fn of_integer(op: Integer) -> Self {
        match op {
            Integer::Add => Self::Add,
            Integer::Sub => Self::Subtract,
            Integer::Mad(ProductPart::Low) => Self::MULTIPLY_ADD,
            Integer::Max { .. } => Self::Maximum,
            Integer::Min { .. } => Self::Minimum,
            _ => Self::Other,
        }
    }

    fn of_float(op: Arithmetic) -> Self {
        match op {
            Arithmetic::Add => Self::Add,
            Arithmetic::Sub => Self::Subtract,
            Arithmetic::Mul | Arithmetic::ScaledMul { .. } => Self::Multiply,
            Arithmetic::Fma { negate_product, negate_addend } => {
                Self::MultiplyAdd { negates_product: negate_product, negates_addend: negate_addend }
            }
            Arithmetic::Div => Self::Divide,
            Arithmetic::Rcp => Self::Reciprocal,
            Arithmetic::Neg => Self::Negate,
            Arithmetic::Extreme { max: true, .. } => Self::Maximum,
            Arithmetic::Extreme { max: false, .. } => Self::Minimum,
            Arithmetic::Sqrt | Arithmetic::Abs | Arithmetic::CopySign => Self::Other,
        }
    }

    fn of_special_function(function: SpecialFunction) -> Self {
        match function {
            SpecialFunction::Ex2 => Self::Exp2,
            SpecialFunction::Lg2 => Self::Log2,
            SpecialFunction::Rcp => Self::Reciprocal,
            SpecialFunction::Divisor { .. } => Self::DivisionFactors,
            _ => Self::Other,
        }
    }
}

impl ValueFlow {
    pub(super) const ANY: Self = Self::Numbers(Type::B32, Type::B32, ArithmeticKind::Other);

    pub(super) fn of(scalar: Scalar) -> Self {
        let same_type = |ty, kind| Self::Numbers(ty, ty, kind);
        match scalar {
            Scalar::Move(Move::Copy) => Self::Copy,
            Scalar::Move(Move::Select | Move::SelectF32) => Self::Select,
            Scalar::Move(Move::Permute(None)) => Self::Bits(2, BitOperation::Permute),
            Scalar::Move(Move::Permute(_)) => Self::Bits(2, BitOperation::Other),
            Scalar::Move(_)
            | Scalar::Convert(Convert::Extend(_))
            | Scalar::Bits(Bits::And | Bits::Or | Bits::Lop3(_), _) => Self::Bits(4, BitOperation::Other),
            Scalar::Bits(Bits::Xor, _) => Self::Bits(4, BitOperation::Xor),
            Scalar::Bits(Bits::ShiftLeft, ty) => Self::Bits(ty.rows(), BitOperation::ShiftLeft),
            Scalar::Bits(Bits::ShiftRight, ty) => Self::Bits(ty.rows(), BitOperation::ShiftRight),
            Scalar::Bits(Bits::Extract | Bits::Extend { .. }, ty) => Self::Bits(ty.rows(), BitOperation::Other),
            Scalar::Bits(Bits::Funnel { .. } | Bits::Insert, ty) => Self::Bits(2 * ty.rows(), BitOperation::Other),
            Scalar::Bits(_, ty) => same_type(ty, ArithmeticKind::Other),
            Scalar::Integer(op, ty) => same_type(ty, ArithmeticKind::of_integer(op)),
            Scalar::Float(float) if float.clamp != Clamp::None => same_type(float.ty, ArithmeticKind::Other),
            Scalar::Float(float) => same_type(float.ty, ArithmeticKind::of_float(float.op)),
            Scalar::Approximate(op) => same_type(op.ty, ArithmeticKind::of_special_function(op.function)),
            Scalar::Compare(_, ty) => Self::Numbers(ty, Type::Pred, ArithmeticKind::Other),
            Scalar::Convert(Convert::Number(number)) => {
                let changes_value = number.to.is_float() && (number.integral || number.clamp != Clamp::None);
                let kind = if changes_value { ArithmeticKind::Other } else { ArithmeticKind::Convert };
                Self::Numbers(number.from, number.to, kind)
            }
            Scalar::Convert(Convert::Pack(ty)) if ty.bits() >= 8 => Self::Pack(ty),
            Scalar::Convert(Convert::Pack(_)) | Scalar::Video(_) => Self::ANY,
        }
    }
}

impl Compute {
    /// Where an instruction that only moves bits puts those that are `followed` in each of its first inputs. `inputs`
    /// has one lane's values.
    ///
    /// The instruction runs once for each input, with another followed bit set in each lane. A bit goes to the lowest
    /// output bit that it changes, so the copies of a sign bit come from nowhere.
    pub fn bit_moves(&self, inputs: &[u32], followed: &[u32], outputs: usize) -> SmallVec<[BitMove; 4]> {
        let slots: Vec<Slot> = (0..(inputs.len() + outputs) as u32).map(Slot).collect();
        let (input_slots, output_slots) = slots.split_at(inputs.len());
        let cleared: Vec<u32> =
            inputs.iter().enumerate().map(|(index, value)| value & !followed.get(index).unwrap_or(&0)).collect();
        let baseline = self.evaluate(&cleared, outputs);
        let mut moves = SmallVec::<[BitMove; 4]>::new();
        for (input, &mask) in followed.iter().enumerate().filter(|(_, mask)| **mask != 0) {
            let mut scratch = Registers(cleared.iter().map(|&value| Row::splat(value)).collect());
            scratch.0.resize(slots.len(), Row::ZERO);
            scratch.0[input] = Row::from_fn(|bit| cleared[input] | mask & 1 << bit);
            self.run(&mut scratch, output_slots, input_slots, Lanes::ALL);
            for (output, &slot) in output_slots.iter().enumerate() {
                let mut changed: [u32; LANES] = std::array::from_fn(|bit| scratch[slot][bit] ^ baseline[output]);
                for from in 0..LANES {
                    // A permutation may repeat a bit, so each separate run of changed bits starts a move.
                    let mut starts = changed[from] & !(changed[from] << 1);
                    while starts != 0 {
                        let to = starts.trailing_zeros() as usize;
                        starts &= starts - 1;
                        let is_moved_too = |&step: &usize| changed[from + step] >> (to + step) & 1 == 1;
                        let width = (0..LANES - from.max(to)).take_while(is_moved_too).count();
                        let is_sign_only = width == 1 && changed[from] >> to & 2 != 0 && mask.count_ones() > 1;
                        for step in 1..width {
                            let moved = changed[from + step] >> (to + step);
                            changed[from + step] ^= (moved & !moved.wrapping_add(1)) << (to + step);
                        }
                        if !is_sign_only {
                            let [input, from, output, to, width] = [input, from, output, to, width].map(|n| n as u8);
                            moves.push(BitMove { input, from, output, to, width });
                        }
                    }
                }
            }
        }
        moves
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `(from, to, width)` for each move, if all of the first input is followed.
    fn moves(scalar: Scalar, inputs: &[u32]) -> Vec<(u8, u8, u8)> {
        scalar.compute(1).bit_moves(inputs, &[!0], 1).iter().map(|it| (it.from, it.to, it.width)).collect()
    }

    #[test]
    fn bits_are_followed_through_masks_shifts_and_permutations() {
        let and_or = Scalar::Bits(Bits::Lop3(0xea), Type::B32);
        assert_eq!(moves(and_or, &[0, 0x00f0_00f0, 0x6400_6400]), [(4, 4, 4), (20, 20, 4)]);
        assert_eq!(moves(Scalar::Bits(Bits::ShiftRight, Type::S32), &[0, 28]), [(28, 0, 4)]);
        let permute = Scalar::Move(Move::Permute(None));
        assert_eq!(moves(permute, &[0, 0, 0x3232]), [(16, 0, 16), (16, 16, 16)]);
        assert_eq!(moves(permute, &[0, 0, 0x9991]), [(8, 0, 8)]);
    }
}
