//! The last part of each walkthrough: does the simulated hardware do what the algebra promised?

use half::f16;
use lanescope_layout::{Operand, Tensor, TiledCopy, TiledMma};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::kernel::{Kernel, Registers, Run, Tile, Type};
use super::writer::{Partitions, TranscriptWriter};
use crate::Result;

/// An input in which no two elements of a matrix of up to 128×64 are equal.
pub(super) fn label(matrix: usize, row: i64, column: i64) -> f16 {
    f16::from_bits(0x1000 + 0x2000 * matrix as u16 + (64 * row + column) as u16)
}

/// An input of random integers from -1 to 1. Their sums are exact in f16.
pub(super) fn small_integer(matrix: usize, row: i64, column: i64) -> f16 {
    Xoshiro256PlusPlus::seed_from_u64(label(matrix, row, column).to_bits().into()).random_range(-1..=1i8).into()
}

/// Element (m, n) of the [`small_integer`] inputs' A · Bᵀ.
pub(super) fn product(depth: i64, m: i64, n: i64) -> f32 {
    (0..depth).map(|k| small_integer(0, m, k).to_f32() * small_integer(1, n, k).to_f32()).sum()
}

/// A fragment, with the element that the algebra says each of its values is.
pub(super) struct Fragment {
    pub(super) registers: Registers,
    pub(super) elements: Partitions,
}

impl Fragment {
    pub(super) fn new(mma: &TiledMma, operand: Operand, registers: Registers, shape: [i64; 2]) -> Result<Self> {
        Ok(Self { registers, elements: Partitions::of_mma(mma, operand, &Tensor::identity(shape)?)? })
    }

    /// Loads an operand with `ldmatrix` into the retiled fragment.
    pub(super) fn load(
        kernel: &mut Kernel,
        mma: &TiledMma,
        operand: Operand,
        copy: &TiledCopy,
        tile: &Tile,
    ) -> Result<Self> {
        let registers = kernel.registers(mma.partition_fragment(operand, &tile.layout, 0)?, Type::F16)?;
        kernel.ldmatrix(copy, tile, &registers.with_layout(copy.retile(&registers.layout)?))?;
        let extents = tile.layout.inner().extents();
        Self::new(mma, operand, registers, [extents[0], extents[1]])
    }

    /// Multiplies two operands into fresh accumulators.
    pub(super) fn multiply(
        kernel: &mut Kernel,
        mma: &TiledMma,
        [a, b]: [&Registers; 2],
        shape: [i64; 2],
        ty: Type,
    ) -> Result<Self> {
        let c = kernel.registers(mma.partition_fragment(Operand::C, &Tensor::identity(shape)?, 0)?, ty)?;
        kernel.mma(&c, a, b)?;
        Self::new(mma, Operand::C, c, shape)
    }

    /// Whether a value is what `matrix` has at its element.
    pub(super) fn holds(&self, run: &Run, [thread, value]: [i64; 2], matrix: impl Fn(i64, i64) -> f32) -> Result<bool> {
        let (row, column) = self.elements.element(thread, value)?;
        Ok(run.value(&self.registers, thread, value)? == matrix(row, column))
    }
}

impl TranscriptWriter {
    /// Starts the part in which claims are about the simulator.
    pub(super) fn start_executing(&mut self, prose: &str) {
        self.executing = true;
        self.heading("In the simulator");
        self.paragraph(prose);
    }

    pub(super) fn show_ptx(&mut self, kernel: &Kernel, count: usize) -> Result<()> {
        self.lines(kernel.excerpt(&["cp.async.ca", "ldmatrix", "cvt", "mma"], count).into_iter().map(Ok))
    }

    pub(super) fn check_fragment(
        &mut self,
        claim: &str,
        run: &Run,
        fragment: &Fragment,
        matrix: impl Fn(i64, i64) -> f32,
    ) -> Result<()> {
        self.check(claim, fragment.elements.bounds(), |point| fragment.holds(run, point, &matrix))
    }

    pub(super) fn check_wavefronts(&mut self, kernel: &Kernel, run: &Run) -> Result<()> {
        let (taken, ideal) = run.ldmatrix_wavefronts();
        let claim = format!("ldmatrix takes the {taken} wavefronts that the layouts predict; {ideal} is ideal");
        self.facts(&claim, [taken == kernel.ldmatrix_wavefronts])
    }
}

/// `cp.async`, `ldmatrix` and `mma` on two tiles.
pub(super) struct Gemm {
    pub(super) kernel: Kernel,
    pub(super) tile_b: Tile,
    pub(super) a: Fragment,
    pub(super) b: Fragment,
    pub(super) c: Fragment,
    depth: i64,
}

impl Gemm {
    /// Builds the GEMM from what the walkthrough has defined as `mma`, `sA` and `sB`, `g2s`, and `ca` and `cb`.
    pub(super) fn new(writer: &mut TranscriptWriter, accumulator: Type) -> Result<Self> {
        let mma = writer.mma("mma")?;
        let g2s = writer.copy("g2s")?;
        let mut kernel = Kernel::new(g2s.threads());
        let tile_a = kernel.cp_async(&g2s, writer.swizzled("sA")?)?;
        let tile_b = kernel.cp_async(&g2s, writer.swizzled("sB")?)?;
        let a = Fragment::load(&mut kernel, &mma, Operand::A, &writer.copy("ca")?, &tile_a)?;
        let b = Fragment::load(&mut kernel, &mma, Operand::B, &writer.copy("cb")?, &tile_b)?;
        let shape = [writer.int("size(sA, 0)")?, writer.int("size(sB, 0)")?];
        let c = Fragment::multiply(&mut kernel, &mma, [&a.registers, &b.registers], shape, accumulator)?;
        Ok(Self { kernel, tile_b, a, b, c, depth: writer.int("size(sA, 1)")? })
    }

    /// Runs the kernel on [`label`]s, which show where each element goes, and then on [`small_integer`]s.
    pub(super) fn check(&self, writer: &mut TranscriptWriter) -> Result<()> {
        let run = self.kernel.run(label)?;
        for (i, (name, fragment)) in [("A", &self.a), ("B", &self.b)].into_iter().enumerate() {
            let claim =
                format!("after ldmatrix, each value of the {name} fragment is the element that partition_{name} names");
            writer.check_fragment(&claim, &run, fragment, |row, column| label(i, row, column).to_f32())?;
        }
        writer.check_wavefronts(&self.kernel, &run)?;
        let claim = "after mma on random integers, each accumulator is the element of A·Bᵀ that partition_C names";
        writer.check_fragment(claim, &self.kernel.run(small_integer)?, &self.c, |m, n| product(self.depth, m, n))
    }
}
