//! Which bits of a result are unknown, given which bits of the operands are.
//!
//! Moves, logic and shifts are followed bit by bit, so that masking works: with an unknown upper half,
//! `and x, 0xffff` is known, and `and x, 0xff00ff` is unknown in one byte. Arithmetic is unknown as a whole, even
//! where a factor is zero, since an unknown value may be a NaN.

use super::bits::Bits;
use super::convert::Convert;
use super::moves::Move;
use super::{Compute, Scalar};
use crate::lanes::{Lanes, Registers, Row, Slot};
use crate::types::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dependence {
    /// Each bit of the result comes from at most one bit of each of the first `data` rows. The `control` bits of the
    /// other rows select which bit that is.
    Bitwise { data: u8, control: u32 },
    /// Every output row comes from the low `bits` of all input rows.
    Whole { bits: u8 },
    /// Two values of `from` bits in each input row give two of `to` bits.
    Pairs { from: u8, to: u8 },
    /// Two input rows give the upper and the lower of two values of `to` bits.
    Packs { to: u8 },
    /// The halves of the input rows give one output row each.
    Splits,
}

fn ones(bits: u8) -> u32 {
    !u32::MAX.unbounded_shl(bits.into())
}

impl Dependence {
    pub(super) const ALL: Self = Self::Whole { bits: 32 };

    fn between(from: Type, to: Type) -> Self {
        let bits = |ty: Type| ty.element().bits() as u8;
        match (from.is_packed(), to.is_packed()) {
            (true, true) => Self::Pairs { from: bits(from), to: bits(to) },
            (false, true) => Self::Packs { to: bits(to) },
            (true, false) => Self::Splits,
            (false, false) => Self::Whole { bits: bits(from) },
        }
    }

    pub(super) fn of(scalar: Scalar, outputs: usize) -> Self {
        let bitwise = |data: usize, control| Self::Bitwise { data: data as u8, control };
        match scalar {
            Scalar::Move(Move::Select | Move::SelectF32) => bitwise(2 * outputs, 1),
            Scalar::Move(Move::Permute(_)) => bitwise(2, 0xffff),
            Scalar::Move(_) | Scalar::Convert(Convert::Extend(_)) => bitwise(4, 0),
            Scalar::Bits(Bits::And | Bits::Or | Bits::Xor | Bits::Lop3(_) | Bits::Reverse, _) => bitwise(4, 0),
            Scalar::Bits(Bits::ShiftLeft | Bits::ShiftRight | Bits::Extract | Bits::Extend { .. }, ty) => {
                bitwise(ty.rows(), 0xff)
            }
            Scalar::Bits(Bits::Funnel { .. } | Bits::Insert, ty) => bitwise(2 * ty.rows(), 0xff),
            Scalar::Bits(_, ty) | Scalar::Integer(_, ty) => Self::between(ty, ty),
            Scalar::Float(op) => Self::between(op.ty, op.ty),
            Scalar::Approximate(op) => Self::between(op.ty, op.ty),
            Scalar::Compare(_, ty) => Self::between(ty, Type::Pred),
            Scalar::Convert(Convert::Number(conversion)) => Self::between(conversion.from, conversion.to),
            Scalar::Convert(Convert::Pack(_)) | Scalar::Video(_) => Self::ALL,
        }
    }
}

impl Compute {
    /// The unknown bits of up to four output rows. `unknown` holds the unknown bits of each of the `inputs`.
    pub fn unknown_bits(&self, registers: &Registers, inputs: &[Slot], unknown: &[Row]) -> [Row; 4] {
        let or = |a: Row, b: Row| Row::from_fn(|lane| a[lane] | b[lane]);
        let any = |rows: &[Row], mask: u32, result: u32| {
            let all = rows.iter().copied().fold(Row::ZERO, or);
            Row::from_fn(|lane| if all[lane] & mask != 0 { result } else { 0 })
        };
        match self.dependence {
            Dependence::Whole { bits } => [any(unknown, ones(bits), !0); 4],
            Dependence::Pairs { from, to } => {
                [or(any(unknown, ones(from), ones(to)), any(unknown, ones(from) << from, ones(to) << to)); 4]
            }
            Dependence::Packs { to } => {
                [or(any(&unknown[..1], !0, ones(to) << to), any(&unknown[1..], !0, ones(to))); 4]
            }
            Dependence::Splits => [0, 16, 0, 0].map(|shift| any(unknown, 0xffff << shift, !0)),
            Dependence::Bitwise { data, control } => {
                let (data, controls) = unknown.split_at(unknown.len().min(data.into()));
                self.varying_bits(registers, inputs, data).map(|row| or(row, any(controls, control, !0)))
            }
        }
    }

    /// Runs the instruction with each row's unknown bits all clear or all set, and gives the bits that change.
    fn varying_bits(&self, registers: &Registers, inputs: &[Slot], unknown: &[Row]) -> [Row; 4] {
        // An operand that occurs twice is one unknown.
        let first = |slot: &Slot| Slot(inputs.iter().position(|other| other == slot).unwrap_or(0) as u32);
        let scratch_inputs: Vec<_> = inputs.iter().map(first).collect();
        let count = inputs.len() as u32;
        let outputs = [0, 1, 2, 3].map(|row| Slot(count + row));
        let mut scratch = Registers(inputs.iter().map(|&slot| registers[slot]).chain([Row::ZERO; 4]).collect());
        let unknown_rows: Vec<_> = (0..unknown.len()).filter(|&i| unknown[i] != Row::ZERO).collect();
        let mut ever_set = [Row::ZERO; 4];
        let mut always_set = [Row::splat(!0); 4];
        for choice in 0..1u32 << unknown_rows.len() {
            for (bit, &i) in unknown_rows.iter().enumerate() {
                let row = scratch.0[i];
                let fill = (choice >> bit & 1).wrapping_neg();
                scratch.0[i] = Row::from_fn(|lane| row[lane] & !unknown[i][lane] | fill & unknown[i][lane]);
            }
            self.run(&mut scratch, &outputs, &scratch_inputs, Lanes::ALL);
            for (i, &slot) in outputs.iter().enumerate() {
                ever_set[i] = Row::from_fn(|lane| ever_set[i][lane] | scratch[slot][lane]);
                always_set[i] = Row::from_fn(|lane| always_set[i][lane] & scratch[slot][lane]);
            }
        }
        [0, 1, 2, 3].map(|i| Row::from_fn(|lane| ever_set[i][lane] ^ always_set[i][lane]))
    }
}
