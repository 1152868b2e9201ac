//! One form of `mma.sync`, `mma.sp`, `wmma.mma` or a tile of `wgmma` or `tcgen05.mma`, ready to run.

use super::forms::{Form, Kind, Sum, Types, UNKNOWN_FORM};
use super::kernels::doubles;
use super::kernels::plan::Plan;
use super::kernels::scalar::Reference;
use super::kernels::vector::{LastOperands, Product, Workspace};
use super::operands::fragment::Matrix;
use super::operands::sparse::Metadata;
use crate::float::Rounding;
use crate::gpu::Gpu;
use crate::lanes::{Lanes, Registers, Row, Slot};
use crate::simd::{InstructionSet, vectorized};
use crate::types::Type;

/// A warp-wide matrix product.
///
/// Tensor cores add floats in *steps*. In a step every product is exact, and has the sum of its operands' exponents.
/// The largest exponent E among the terms that are not zero, C included, sets the scale: each term is truncated toward
/// zero to a multiple of 2<sup>E−25</sup> (on an H100), the terms are added exactly, and the sum is truncated to f32 or
/// rounded to f16. With f16 inputs and C = 1:
///
/// | products | D | why |
/// | --- | --- | --- |
/// | four of 2<sup>−25</sup> | `0x3f800001` | all are kept, and together they make one ulp |
/// | sixteen of 2<sup>−26</sup> | `0x3f800000` | each is truncated to zero |
/// | three of 2<sup>−24</sup> | `0x3f800001` | 1.5 ulp is truncated |
#[derive(Debug)]
pub struct Mma {
    /// The register rows of D, A, B and C.
    pub(crate) rows: [usize; 4],
    reference: Reference,
    plan: Option<Plan>,
    /// The widest instruction set of this CPU.
    set: Option<InstructionSet>,
}

/// Work that one matrix product saves the next: an operand that is the same as before is not unpacked again.
#[derive(Default)]
pub struct MmaCache {
    common: LastOperands,
    workspace: Workspace,
    results: Vec<Row>,
}

/// Some bits of an instruction's inputs or outputs.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// The index of the row among the inputs or the outputs.
    pub row: usize,
    /// The lane that holds the bits.
    pub lane: usize,
    /// The bits within that lane's word.
    pub mask: u32,
}

/// An instruction's input rows.
#[derive(Clone, Copy)]
pub(super) struct MmaInputs<'a> {
    pub(super) registers: &'a Registers,
    pub(super) a: &'a [Slot],
    pub(super) b: &'a [Slot],
    pub(super) c: &'a [Slot],
    pub(super) metadata: &'a [Slot],
    pub(super) scales: &'a [Slot],
}

/// Where an operand of a matrix product lies.
#[derive(Clone, Copy, Debug)]
pub enum OperandLocation<'a> {
    /// The lanes of the warp hold the operand as a fragment, in these register rows.
    Registers(&'a [Slot]),
}

impl Mma {
    /// Prepares a form for a GPU. If the GPU has no such form, the error is advice for the user.
    pub fn new(form: Form, gpu: &Gpu) -> Result<Self, &'static str> {
        let Types { d, a, b, c } = form.types;
        let sum = form.sum(gpu)?;
        let (atom, result) = form.atom(c).zip(form.atom(d)).ok_or(UNKNOWN_FORM)?;
        let rows = [(&result.c, d), (&atom.a, a), (&atom.b, b), (&atom.c, c)];
        let metadata = match (&atom.metadata, form.kind.selector()) {
            (Some(fragment), Some(selector)) => Some(Metadata::new(fragment, selector, a)),
            _ => None,
        };
        Ok(Self {
            rows: rows.map(|(fragment, ty)| fragment.values() * ty.bits() as usize / 32),
            plan: Plan::new(&form, sum, &atom, metadata.clone()),
            set: InstructionSet::available().first().copied(),
            reference: Reference::new(form, sum, &atom, &result.c, metadata),
        })
    }

    /// Whether it is a tile of a `wgmma`.
    #[inline]
    pub fn is_of_wgmma(&self) -> bool {
        matches!(self.form().kind, Kind::Warpgroup { .. })
    }

    /// Whether it is one of many tiles of an instruction that reads its operands through descriptors.
    #[inline]
    pub fn is_tile(&self) -> bool {
        matches!(self.form().kind, Kind::Warpgroup { .. } | Kind::TensorCore { .. })
    }

    /// The form of the instruction.
    pub fn form(&self) -> Form {
        self.reference.form
    }

    /// How the instruction adds its products.
    pub fn sum(&self) -> Sum {
        self.reference.sum
    }

    /// Runs the instruction for the whole warp. Outputs may be inputs too.
    pub fn run(&self, registers: &mut Registers, outputs: &[Slot], inputs: &[Slot]) {
        self.run_with(&mut MmaCache::default(), registers, outputs, inputs);
    }

    /// Like [`run`](Self::run), with a cache for instructions that have an operand in common.
    #[inline]
    pub fn run_with(&self, cache: &mut MmaCache, registers: &mut Registers, outputs: &[Slot], inputs: &[Slot]) {
        if !self.set.is_some_and(|set| self.run_common(set, &mut cache.common, registers, outputs, inputs)) {
            self.run_any(cache, registers, outputs, inputs);
        }
    }

    /// Tries the shortest of the vector kernels. Returns false, with no register changed, if that does not apply.
    #[inline]
    fn run_common(
        &self,
        set: InstructionSet,
        last: &mut LastOperands,
        registers: &mut Registers,
        outputs: &[Slot],
        inputs: &[Slot],
    ) -> bool {
        let form = self.plan.as_ref().and_then(|plan| plan.common);
        form.is_some_and(|form| form.run(set, last, registers, outputs, inputs))
    }

    #[inline(never)]
    fn run_any(&self, cache: &mut MmaCache, registers: &mut Registers, outputs: &[Slot], inputs: &[Slot]) {
        let operands = self.operands(registers, inputs);
        let MmaCache { workspace, results, .. } = cache;
        // The vector code keeps each sum in 32 bits, also where D is narrower.
        results.resize(self.rows[0] << usize::from(self.reference.d.ty == Type::F16), Row::ZERO);
        if !self.set.is_some_and(|set| self.run_vectorized(set, operands, workspace, results)) {
            self.reference.run(operands, results);
        }
        vectorized(
            #[inline(always)]
            || registers.assign(outputs, results, Lanes::ALL),
        );
    }

    /// Visits each element of D that is computed from an element of A, B or C that passes `test`, with what the test
    /// gave. If A is sparse, all of a column of B counts. A scale counts as part of its elements, and `input` is as for
    /// [`scale_of`](Self::scale_of).
    pub fn dependents<T: Copy>(
        &self,
        input: impl Fn(usize) -> u32,
        test: impl Fn(Field) -> Option<T>,
        visit: impl FnMut(Field, T),
    ) {
        let scale = |side, element| self.scale_of(side, element, &input);
        self.reference.dependents([0, self.rows[1], self.rows[1] + self.rows[2]], scale, test, visit);
    }

    /// The elements of A and of B that are multiplied for an element of D, each counted row by row. Only a sparse form
    /// reads `metadata`, which is the input after C.
    pub fn terms<'a>(&'a self, element: usize, metadata: &'a Row) -> impl Iterator<Item = [usize; 2]> + 'a {
        self.reference.terms(element, metadata)
    }

    /// The position among the inputs at which the rows of its [scales](crate::Scaling::INPUTS) start, if it has any.
    pub fn first_scale_input(&self) -> usize {
        self.rows[1] + self.rows[2] + self.rows[3] + usize::from(self.reference.metadata.is_some())
    }

    /// The scale of an element of A (`side` 0) or of B, if the form has any. `input` gives an input row's word in
    /// lane 0.
    pub fn scale_of(&self, side: usize, element: usize, input: impl Fn(usize) -> u32) -> Option<Field> {
        let scaling = self.form().scaling?;
        let columns = self.matrices()[side].columns;
        let first = self.first_scale_input();
        let block = element % columns * scaling.blocks / columns;
        let field = scaling.field(side, element / columns, block, |row| input(first + row));
        Some(Field { row: first + field.row, ..field })
    }

    /// A, B, C and D.
    #[inline]
    pub fn matrices(&self) -> [&Matrix; 4] {
        let Reference { a, b, c, d, .. } = &self.reference;
        [a, b, c, d]
    }

    /// Where A, B and C lie, for an instruction with these inputs.
    #[inline]
    pub fn locations<'a>(&self, inputs: &'a [Slot]) -> [OperandLocation<'a>; 3] {
        self.split(inputs).map(OperandLocation::Registers)
    }

    #[inline]
    fn split<'a>(&self, inputs: &'a [Slot]) -> [&'a [Slot]; 3] {
        let (a, rest) = inputs.split_at(self.rows[1]);
        let (b, rest) = rest.split_at(self.rows[2]);
        [a, b, &rest[..self.rows[3]]]
    }

    /// The number of independent products that the instruction computes: four for `m8n8k4` on f16, and else one.
    pub fn products(&self) -> usize {
        self.reference.products()
    }

    /// If A is sparse: how many neighbouring stored elements stand for twice as many.
    pub fn sparse_group(&self) -> Option<usize> {
        self.reference.metadata.as_ref().map(|metadata| 2 * metadata.unit_bits / self.reference.a.ty.bits() as usize)
    }

    #[inline(always)]
    fn operands<'a>(&self, registers: &'a Registers, inputs: &'a [Slot]) -> MmaInputs<'a> {
        let [a, b, c] = self.split(inputs);
        let (rest, scales) = inputs.split_at(self.first_scale_input());
        MmaInputs { registers, a, b, c, metadata: &rest[a.len() + b.len() + c.len()..], scales }
    }

    /// Tries the vector code. Returns false if this form or these values need the reference.
    #[inline(always)]
    fn run_vectorized(
        &self,
        set: InstructionSet,
        operands: MmaInputs,
        workspace: &mut Workspace,
        results: &mut [Row],
    ) -> bool {
        if matches!(self.reference.sum, Sum::Chain) {
            return self.form().rounding == Rounding::Nearest && set.run(doubles::Product { operands, results });
        }
        self.plan.as_ref().is_some_and(|plan| set.run(Product { plan, operands, workspace, results }))
    }
}

#[cfg(test)]
#[path = "tests.rs"]
mod tests;
