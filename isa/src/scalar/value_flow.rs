//! How values pass through a computation, for checks that follow where they came from.

use super::bits::Bits;
use super::convert::Convert;
use super::float::Arithmetic;
use super::integer::Integer;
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
    /// Bits of that many leading input rows move to other positions: see [`Compute::byte_sources`].
    Shift(usize),
    /// The low halves of two rows make one row, with the first input in the lower half.
    Join,
    /// Bits stay in their places, and some may be lost: see [`Compute::byte_sources`].
    Mask,
    /// Bits stay in their places, and none is lost.
    Flip,
    /// Numbers of one type give numbers of another. A packed type has two in a row.
    Numbers(Type, Type, ArithmeticKind),
    /// `cvt.pack`: the third input moves up, and the first two become numbers of this type below it.
    Pack(Type),
}

/// What arithmetic does with its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArithmeticKind {
    /// A conversion, which gives the same number in another type.
    Conversion,
    /// An addition or a multiply-add.
    Sum,
    /// A subtraction.
    Difference,
    /// A minimum or a maximum.
    Extreme,
    /// Anything else.
    Other,
}

/// Where a byte of a result comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteSource {
    /// The byte comes from no byte that is followed, or just from the sign of one.
    Nowhere,
    /// The byte is a copy of this byte of the inputs, counted through their rows.
    Byte(u8),
    /// The byte comes from some bits of the bytes that are followed.
    Bits,
}

impl ValueFlow {
    pub(super) const ANY: Self = Self::Numbers(Type::B32, Type::B32, ArithmeticKind::Other);

    pub(super) fn of(scalar: Scalar) -> Self {
        let same_type = |ty, mix| Self::Numbers(ty, ty, mix);
        match scalar {
            Scalar::Move(Move::Copy) => Self::Copy,
            Scalar::Move(Move::Select | Move::SelectF32) => Self::Select,
            Scalar::Move(Move::Permute(_)) => Self::Shift(2),
            Scalar::Move(Move::Pack { parts: 2 }) => Self::Join,
            Scalar::Move(_) | Scalar::Convert(Convert::Extend(_)) | Scalar::Bits(Bits::Reverse, _) => Self::Shift(4),
            Scalar::Bits(Bits::And | Bits::Or | Bits::Lop3(_), _) => Self::Mask,
            Scalar::Bits(Bits::Xor, _) => Self::Flip,
            Scalar::Bits(Bits::ShiftLeft | Bits::ShiftRight | Bits::Extract | Bits::Extend { .. }, ty) => {
                Self::Shift(ty.rows())
            }
            Scalar::Bits(Bits::Funnel { .. } | Bits::Insert, ty) => Self::Shift(2 * ty.rows()),
            Scalar::Integer(Integer::Add, ty) => same_type(ty, ArithmeticKind::Sum),
            Scalar::Integer(Integer::Min { .. } | Integer::Max { .. }, ty) => same_type(ty, ArithmeticKind::Extreme),
            Scalar::Bits(_, ty) | Scalar::Integer(_, ty) => same_type(ty, ArithmeticKind::Other),
            Scalar::Float(float) => same_type(
                float.ty,
                match float.op {
                    Arithmetic::Add | Arithmetic::Fma { negate_product: false, negate_addend: false } => {
                        ArithmeticKind::Sum
                    }
                    Arithmetic::Sub | Arithmetic::Fma { .. } => ArithmeticKind::Difference,
                    Arithmetic::Extreme { .. } => ArithmeticKind::Extreme,
                    _ => ArithmeticKind::Other,
                },
            ),
            Scalar::Approximate(op) => same_type(op.ty, ArithmeticKind::Other),
            Scalar::Compare(_, ty) => Self::Numbers(ty, Type::Pred, ArithmeticKind::Other),
            Scalar::Convert(Convert::Number(number)) => {
                Self::Numbers(number.from, number.to, ArithmeticKind::Conversion)
            }
            Scalar::Convert(Convert::Pack(ty)) if ty.bits() >= 8 => Self::Pack(ty),
            Scalar::Convert(Convert::Pack(_)) | Scalar::Video(_) => Self::ANY,
        }
    }
}

impl Compute {
    /// For an instruction that only moves bits: the source of each byte of each of its `outputs` rows, lane by lane.
    /// `followed` has `0xff` for each byte of interest in the first inputs, of which there may be four.
    ///
    /// The instruction runs three times with labels in those bytes. A byte has moved whole if it always has its label.
    pub fn byte_sources(
        &self,
        registers: &Registers,
        inputs: &[Slot],
        followed: &[Row],
        outputs: usize,
    ) -> Vec<[[ByteSource; 4]; LANES]> {
        const LABELS: [fn(u8) -> u8; 3] = [|byte| byte + 1, |byte| !(byte + 1), |byte| 7 * byte + 19];
        let slots: Vec<Slot> = (0..(inputs.len() + 3 * outputs) as u32).map(Slot).collect();
        let (scratch_inputs, results) = slots.split_at(inputs.len());
        let mut scratch = Registers(inputs.iter().map(|&slot| registers[slot]).collect());
        scratch.0.resize(slots.len(), Row::ZERO);
        for (label, results) in LABELS.iter().zip(results.chunks(outputs.max(1))) {
            for ((row, mask), first) in scratch.0.iter_mut().zip(followed).zip([0, 4, 8, 12]) {
                let labels = u32::from_le_bytes([0, 1, 2, 3].map(|byte| label(first + byte)));
                *row = Row::from_fn(|lane| row[lane] & !mask[lane] | labels & mask[lane]);
            }
            self.run(&mut scratch, results, scratch_inputs, Lanes::ALL);
        }
        let source = |words: [u32; 3], byte: usize| match words.map(|word| (word >> (8 * byte)) as u8) {
            [first, second, _] if first == second => ByteSource::Nowhere,
            [0, 0xff, 0] => ByteSource::Nowhere,
            seen @ [first @ 1..=16, ..] if seen == LABELS.map(|label| label(first - 1)) => ByteSource::Byte(first - 1),
            _ => ByteSource::Bits,
        };
        let row = |output: usize| {
            // Most instructions do the same in all lanes.
            let mut last = ([0; 3], [ByteSource::Nowhere; 4]);
            std::array::from_fn(|lane| {
                let words = [0, 1, 2].map(|run| scratch[results[run * outputs + output]][lane]);
                if words != last.0 {
                    last = (words, [0, 1, 2, 3].map(|byte| source(words, byte)));
                }
                last.1
            })
        };
        (0..outputs).map(row).collect()
    }
}
