//! One form of `mma.sync`, `mma.sp` or `wmma.mma`, ready to run.

use lanescope_layout::atom::{Major, MmaAtom, Shape};

use super::operand::Matrix;
use super::reference::Reference;
use super::sparse::Metadata;
use crate::float::Rounding;
use crate::gpu::{Accumulation, Fp8, Gpu};
use crate::lanes::{Registers, Row, Slot};
use crate::types::Type::{self, *};

/// What the instruction's modifiers say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    pub(crate) kind: Kind,
    pub(crate) shape: Shape,
    pub(crate) majors: (Major, Major),
    pub(crate) types: Types,
    /// For f64.
    pub(crate) rounding: Rounding,
    /// For integers.
    pub(crate) saturate: bool,
    /// For bits: `.xor` in place of `.and`.
    pub(crate) xor: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Dense,
    Sparse { selector: usize },
    Wmma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Types {
    pub(crate) d: Type,
    pub(crate) a: Type,
    pub(crate) b: Type,
    pub(crate) c: Type,
}

/// How the products of one output are added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sum {
    /// In steps with k ascending, each result being the next one's C.
    Steps(Accumulation),
    /// As f16: a step over k mod 4 < 2 from zero, one over the rest, and an IEEE addition of C.
    WidenedFp8(Accumulation),
    /// `m8n8k4` on f16, which runs without tensor cores in IEEE f32.
    Emulated,
    /// A chain of f64 fused multiply-adds with k ascending.
    Chain,
    Exact,
}

/// A warp-wide matrix product.
///
/// Tensor cores add floats in *steps*. In a step every product is exact, and has the sum of its operands' exponents.
/// The largest exponent E among the terms that are not zero, C included, sets the scale: each term is cut toward
/// zero to a multiple of 2<sup>E−25</sup> (on an H100), the terms are added exactly, and the sum is cut to f32 or
/// rounded to f16. With f16 inputs and C = 1:
///
/// | products | D | why |
/// | --- | --- | --- |
/// | four of 2<sup>−25</sup> | `0x3f800001` | all are kept, and together they make one ulp |
/// | sixteen of 2<sup>−26</sup> | `0x3f800000` | each is cut to zero |
/// | three of 2<sup>−24</sup> | `0x3f800001` | 1.5 ulp is truncated |
#[derive(Debug)]
pub struct Mma {
    /// The register rows of D, A, B and C.
    pub(crate) rows: [usize; 4],
    reference: Reference,
    #[cfg(target_arch = "x86_64")]
    plan: Option<super::plan::Plan>,
}

/// Some bits of an instruction's inputs or outputs.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Which of its rows.
    pub row: usize,
    /// In which lane.
    pub lane: usize,
    /// Which bits.
    pub mask: u32,
}

/// An instruction's input rows.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub(super) registers: &'a Registers,
    pub(super) a: &'a [Slot],
    pub(super) b: &'a [Slot],
    pub(super) c: &'a [Slot],
    pub(super) metadata: &'a [Slot],
}

/// D has at most eight rows.
pub(super) type Results = [Row; 8];

impl Form {
    fn is_emulated(&self) -> bool {
        self.kind == Kind::Dense && self.types.a == F16 && self.shape == Shape::new(8, 8, 4)
    }

    /// The fragments, for an accumulator of that type.
    fn atom(&self, accumulator: Type) -> Option<MmaAtom> {
        let (shape, bits) = (self.shape, self.types.a.bits() as usize);
        match self.kind {
            _ if self.is_emulated() => MmaAtom::quad_pairs(self.majors.0, self.majors.1, accumulator.bits() as usize),
            Kind::Wmma if bits >= 8 => MmaAtom::wmma(shape, bits, self.types.a == F16),
            _ if self.majors != (Major::Row, Major::Col) => None,
            Kind::Wmma => MmaAtom::wmma(shape, bits, false),
            Kind::Dense => MmaAtom::dense(shape, bits),
            Kind::Sparse { selector } => MmaAtom::sparse(shape, bits)
                .filter(|atom| atom.metadata.as_ref().is_some_and(|metadata| metadata.lanes() * selector < 32)),
        }
    }

    fn sum(&self, gpu: &Gpu) -> Result<Sum, &'static str> {
        let Types { d, a, b, c } = self.types;
        let mixes = self.kind == Kind::Wmma || self.is_emulated() && d == F32;
        Ok(match (a, b, c, d) {
            (F16, F16, F16 | F32, F16 | F32) if c != d && !mixes => return Err(UNKNOWN),
            (F16, F16, F16 | F32, F16 | F32) if self.is_emulated() => Sum::Emulated,
            (F16, F16, F16 | F32, F16 | F32) | (Bf16, Bf16, F32, F32) => Sum::Steps(gpu.halves),
            // `ptxas` makes two m16n8k4 of wmma's k = 8.
            (Tf32, Tf32, F32, F32) if self.kind == Kind::Wmma => Sum::Steps(Accumulation { products: 4, ..gpu.tf32 }),
            (Tf32, Tf32, F32, F32) => Sum::Steps(gpu.tf32),
            (E4m3 | E5m2, E4m3 | E5m2, F16 | F32, _) if c == d && self.kind != Kind::Wmma && self.shape.m == 16 => {
                match gpu.fp8 {
                    Fp8::Absent => return Err("this GPU has no fp8 `mma`: run with `--arch sm_89` or `--arch sm_90`"),
                    Fp8::Native(accumulation) => Sum::Steps(accumulation),
                    Fp8::Widened => Sum::WidenedFp8(gpu.halves),
                }
            }
            (F64, F64, F64, F64) => Sum::Chain,
            (S8 | U8, S8 | U8, S32, S32) | (S4 | U4, S4 | U4, S32, S32) | (B1, B1, S32, S32) => Sum::Exact,
            _ => return Err(UNKNOWN),
        })
    }
}

const UNKNOWN: &str = "sm_80 to sm_90 have no form with this shape, layout, selector and types";

impl Mma {
    /// The error is the way out.
    pub(crate) fn new(form: Form, gpu: &Gpu) -> Result<Self, &'static str> {
        let Types { d, a, b, c } = form.types;
        let sum = form.sum(gpu)?;
        let (atom, result) = form.atom(c).zip(form.atom(d)).ok_or(UNKNOWN)?;
        let rows = [(&result.c, d), (&atom.a, a), (&atom.b, b), (&atom.c, c)];
        let metadata = match (&atom.metadata, form.kind) {
            (Some(fragment), Kind::Sparse { selector }) => Some(Metadata::new(fragment, selector, a)),
            _ => None,
        };
        Ok(Self {
            rows: rows.map(|(fragment, ty)| fragment.values() * ty.bits() as usize / 32),
            #[cfg(target_arch = "x86_64")]
            plan: super::plan::Plan::new(&form, sum, &atom, metadata.clone()),
            reference: Reference::new(form, sum, &atom, &result.c, metadata),
        })
    }

    /// Runs it for the whole warp. Outputs may be inputs too.
    pub fn run(&self, registers: &mut Registers, outputs: &[Slot], inputs: &[Slot]) {
        let (operands, mut results) = (self.operands(registers, inputs), [Row::ZERO; 8]);
        if !self.run_vectorized(operands, &mut results) {
            self.reference.run(operands, &mut results);
        }
        for (&slot, result) in outputs.iter().zip(&results) {
            registers[slot] = *result;
        }
    }

    /// Visits each element of D that is computed from an element of A, B or C that passes `test`, with what the test
    /// gave. If A is sparse, all of a column of B counts.
    pub fn dependents<T: Copy>(&self, test: impl Fn(Field) -> Option<T>, visit: impl FnMut(Field, T)) {
        self.reference.dependents([0, self.rows[1], self.rows[1] + self.rows[2]], test, visit);
    }

    /// A, B, C and D.
    #[inline]
    pub fn matrices(&self) -> [&Matrix; 4] {
        let Reference { a, b, c, d, .. } = &self.reference;
        [a, b, c, d]
    }

    /// The inputs that hold A, B and C.
    #[inline]
    pub fn split<'a>(&self, inputs: &'a [Slot]) -> [&'a [Slot]; 3] {
        let (a, rest) = inputs.split_at(self.rows[1]);
        let (b, rest) = rest.split_at(self.rows[2]);
        [a, b, &rest[..self.rows[3]]]
    }

    /// The independent products that it computes: four for `m8n8k4` on f16, and else one.
    pub fn products(&self) -> usize {
        self.reference.products()
    }

    /// If A is sparse: how many neighbouring stored elements stand for twice as many.
    pub fn sparse_group(&self) -> Option<usize> {
        self.reference.metadata.as_ref().map(|metadata| 2 * metadata.unit_bits / self.reference.a.ty.bits() as usize)
    }

    fn operands<'a>(&self, registers: &'a Registers, inputs: &'a [Slot]) -> Operands<'a> {
        let [a, b, c] = self.split(inputs);
        let metadata = &inputs[a.len() + b.len() + c.len()..];
        Operands { registers, a, b, c, metadata }
    }

    /// False if this CPU, this form or these values need the reference.
    #[cfg(target_arch = "x86_64")]
    fn run_vectorized(&self, operands: Operands, results: &mut Results) -> bool {
        self.plan.as_ref().is_some_and(|plan| super::avx2::run(plan, operands, results))
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn run_vectorized(&self, _: Operands, _: &mut Results) -> bool {
        false
    }
}

#[cfg(test)]
mod tests;
