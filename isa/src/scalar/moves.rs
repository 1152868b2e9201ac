//! `mov`, `selp` and `prmt`: instructions that only move bytes.

use super::{Compute, Scalar};
use crate::decode::Decoder;
use crate::error::Result;
use crate::ir::Input;
use crate::syntax::Operand;
use crate::types::Type::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    Copy,
    /// A choice between `a` and `b` by a predicate, with the inputs in that order.
    Select,
    /// A select on f32, into which `ptxas` folds a `neg` or an `abs`.
    SelectF32,
    /// One row from two halves or four bytes, lowest first.
    Pack {
        parts: usize,
    },
    Unpack {
        parts: usize,
    },
    Permute(Option<PermuteMode>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PermuteMode {
    Forward,
    Backward,
    Replicate8,
    ClampLeft,
    ClampRight,
    Replicate16,
}

pub(crate) const WORDS: &[Type] = &[B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64];

pub(crate) fn mov(decoder: &mut Decoder) -> Result<()> {
    let vector = decoder.vector_length();
    let fitting = |ty: &&Type| ty.rows() * vector <= 4;
    let ty = decoder.ty(&WORDS.iter().chain(&[Pred, B128]).filter(fitting).copied().collect::<Vec<_>>())?;
    let to = decoder.operand()?;
    let from = decoder.operand()?;
    if vector > 1 {
        for (to, from) in decoder.elements(to, vector)?.iter().zip(decoder.elements(from, vector)?) {
            let to = decoder.write(to, ty)?;
            let from = decoder.read(&from, ty)?;
            decoder.outputs.extend(to);
            decoder.inputs.extend(from);
        }
        return decoder.scalar(Scalar::COPY);
    }
    let (Some((outputs, output_type)), Some((inputs, input_type))) = (decoder.parts(to, ty), decoder.parts(from, ty))
    else {
        return decoder.problem(format!("a `.{}` cannot be made of that many parts", ty.name()));
    };
    let mut rows = Vec::new();
    for part in &inputs {
        rows.extend(decoder.read(part, input_type)?);
    }
    if let parts @ 2.. = rows.len() / ty.rows() {
        // Two bytes make a `.b16` as the lower half of four would.
        let per_row = 32 / input_type.bits() as usize;
        let pack = |row: &[Input]| decoder.word(Scalar::Move(Move::Pack { parts: per_row }), row);
        rows = rows.chunks(parts).map(pack).collect();
    }
    let mut targets = Vec::new();
    for part in &outputs {
        targets.extend(decoder.write(part, output_type)?);
    }
    if let parts @ 2.. = targets.len() / ty.rows() {
        let unpack = Scalar::Move(Move::Unpack { parts: 32 / output_type.bits() as usize });
        for (targets, row) in targets.chunks(parts).zip(rows) {
            decoder.emit_scalar(unpack, targets, &[row]);
        }
    } else {
        decoder.emit_scalar(Scalar::COPY, &targets, &rows);
    }
    Ok(())
}

impl<'a> Decoder<'_, 'a> {
    /// The parts of `{a, b}` with their type, or else the operand itself.
    fn parts(&self, operand: &Operand<'a>, ty: Type) -> Option<(Vec<Operand<'a>>, Type)> {
        match self.as_vector(operand) {
            Some(parts) if parts.len() == 1 => Some((parts, ty)),
            Some(parts) => {
                let fits = |part: &Type| matches!(parts.len(), 2 | 4) && part.bits() * parts.len() as u32 == ty.bits();
                [B8, B16, B32, B64].into_iter().find(fits).map(|part| (parts, part))
            }
            None => Some((vec![operand.clone()], ty)),
        }
    }
}

pub(crate) fn selp(decoder: &mut Decoder) -> Result<()> {
    let ty = decoder.ty(WORDS)?;
    decoder.signature(ty, &[ty, ty, Pred])?.scalar(Scalar::Move(Move::select(ty)))
}

pub(crate) fn prmt(decoder: &mut Decoder) -> Result<()> {
    use PermuteMode::*;
    let mode = decoder.choice(&[
        ("f4e", Forward),
        ("b4e", Backward),
        ("rc8", Replicate8),
        ("ecl", ClampLeft),
        ("ecr", ClampRight),
        ("rc16", Replicate16),
    ]);
    decoder.ty(&[B32])?;
    decoder.signature(B32, &[B32; 3])?.scalar(Scalar::Move(Move::Permute(mode)))
}

impl Move {
    pub(super) fn select(ty: Type) -> Self {
        if ty == F32 { Self::SelectF32 } else { Self::Select }
    }

    pub(super) fn compute(self, outputs: usize) -> Compute {
        type Four = (u32, u32, u32, u32);
        match (self, outputs) {
            (Self::Copy, 1) => Compute::new(|a: u32| a),
            (Self::Copy, 2) => Compute::new(|a: (u32, u32)| a),
            (Self::Copy, _) => Compute::new(|a: Four| a),
            (Self::Select, 1) | (Self::SelectF32, _) => {
                Compute::new(|(a, b, p): (u32, u32, bool)| if p { a } else { b })
            }
            (Self::Select, _) => Compute::new(|(a, b, p): ((u32, u32), (u32, u32), bool)| if p { a } else { b }),
            (Self::Pack { parts: 2 }, _) => Compute::new(|(a, b): (u32, u32)| a & 0xffff | b << 16),
            (Self::Pack { .. }, _) => {
                Compute::new(|(a, b, c, d): Four| u32::from_le_bytes([a, b, c, d].map(|x| x as u8)))
            }
            (Self::Unpack { parts: 2 }, _) => Compute::new(|a: u32| (a & 0xffff, a >> 16)),
            (Self::Unpack { .. }, _) => Compute::new(|a: u32| (a & 0xff, a >> 8 & 0xff, a >> 16 & 0xff, a >> 24)),
            (Self::Permute(None), _) => Compute::new(|(a, b, c): (u32, u32, u32)| permute(a, b, |i| c >> (4 * i))),
            (Self::Permute(Some(mode)), _) => {
                Compute::by_lane(move |(a, b, c): (u32, u32, u32)| permute(a, b, |i| mode.source(c & 3, i) & 7))
            }
        }
    }
}

/// Byte `i` is byte `selector(i) & 7` of `b:a`, or that byte's sign if bit 3 of the selector is set.
#[inline(always)]
fn permute(a: u32, b: u32, selector: impl Fn(u32) -> u32) -> u32 {
    (0..4).fold(0, |result, i| {
        let selector = selector(i);
        let byte = (if selector & 4 == 0 { a } else { b }) >> (8 * (selector & 3)) & 0xff;
        result | (if selector & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * i)
    })
}

impl PermuteMode {
    fn source(self, c: u32, byte: u32) -> u32 {
        match self {
            Self::Forward => c + byte,
            Self::Backward => c.wrapping_sub(byte),
            Self::Replicate8 => c,
            Self::ClampLeft => c.max(byte),
            Self::ClampRight => c.min(byte),
            Self::Replicate16 => (c & 1) * 2 + (byte & 1),
        }
    }
}
