//! The commonest products: a dense m16n8 of f16, bf16 or tf32, with two registers along k and f32 sums.
//!
//! The arithmetic is that of [`step`](super::step), for values of ordinary size. It leaves all others to that module,
//! and so needs few tests. The exponent of such a value fits seven bits, as a *code*. One addition of words then gives
//! the exponents of four products, and the largest is found by comparing bytes.
//!
//! | value | code | sum of two codes |
//! | --- | --- | --- |
//! | 2⁻⁴⁴ up to 2²⁰, which every f16 is | its exponent + 108, so 64 to 127 | 128 to 254 |
//! | zero | 0 | at most 127, so it is never the largest beside another |

use std::ops::Range;

use super::slab::Slab;
use super::step::{add_truncated_products, float_products, overrule};
use crate::lanes::{Registers, Row, Slot};
use crate::simd::{InstructionSet, Kernel, Simd, Vector};
use crate::types::Type::{self, *};

const CODE_BIAS: i32 = 108;
const LEAST_CODE: i32 = 64;
const GREATEST_CODE: i32 = 127;
/// An ordinary C is zero, or has an exponent field that is at least this far from both 0 and 256. It then lies above
/// any sum of codes with a zero.
const MARGIN_OF_C: i32 = 40;
const EXPONENT_FIELD: i32 = 0xff << 23;

/// Vectors of C that are worked on side by side, so that the CPU can overlap their long chains of dependences. They are
/// two parts of each register: by the rows that they lie in, and then by the parity of their columns.
type Group<S> = [[<S as Simd>::Vector; 2]; 4];

/// The indices of a [`Group`].
const VECTORS: [(usize, usize); 8] = [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1)];

/// What the common forms differ in.
#[derive(Clone, Copy, Debug)]
pub(in crate::matrix) struct CommonForm {
    pub(in crate::matrix) ty: Type,
    /// Whether each register along k is a step of its own.
    pub(in crate::matrix) has_two_steps: bool,
    pub(in crate::matrix) kept_bits: i32,
}

/// The operands of the last common product, unpacked.
#[derive(Default)]
pub(in crate::matrix) struct LastOperands(Option<Box<(Type, [Lines; 3])>>);

/// Eight rows of A or the columns of B.
#[derive(Clone, Copy)]
struct Lines {
    given: [Row; 2],
    /// The values. The first slab has the codes of both: its own in the even bytes, and the second's in the odd.
    slabs: [Slab; 2],
    has_non_finite: bool,
    /// Whether a finite value has no code.
    has_extreme: bool,
}

/// The types of the common forms.
const TYPES: [Type; 3] = [F16, Bf16, Tf32];

/// A product whose A and B have the type at that `INDEX` of [`TYPES`].
struct Product<'a, const INDEX: usize, const STEPS: usize> {
    kept_bits: i32,
    registers: &'a mut Registers,
    outputs: &'a [Slot; 4],
    inputs: &'a [Slot; 10],
    /// The upper and the lower rows of A, and B.
    lines: &'a mut [Lines; 3],
}

impl CommonForm {
    /// Runs the instruction. For values that are not ordinary, it changes no register and gives false.
    #[inline(always)]
    pub(in crate::matrix) fn run(
        self,
        set: InstructionSet,
        last: &mut LastOperands,
        registers: &mut Registers,
        outputs: &[Slot],
        inputs: &[Slot],
    ) -> bool {
        let (Some(outputs), Some(inputs)) = (outputs.first_chunk(), inputs.first_chunk()) else { return false };
        let Self { ty, has_two_steps, kept_bits } = self;
        let lines = last.of_type(ty);
        match (ty, has_two_steps) {
            (F16, false) => set.run(Product::<0, 1> { kept_bits, registers, outputs, inputs, lines }),
            (F16, true) => set.run(Product::<0, 2> { kept_bits, registers, outputs, inputs, lines }),
            (Bf16, false) => set.run(Product::<1, 1> { kept_bits, registers, outputs, inputs, lines }),
            (Bf16, true) => set.run(Product::<1, 2> { kept_bits, registers, outputs, inputs, lines }),
            (_, false) => set.run(Product::<2, 1> { kept_bits, registers, outputs, inputs, lines }),
            (_, true) => set.run(Product::<2, 2> { kept_bits, registers, outputs, inputs, lines }),
        }
    }
}

impl LastOperands {
    #[inline(always)]
    fn of_type(&mut self, ty: Type) -> &mut [Lines; 3] {
        #[cold]
        fn zeros(ty: Type) -> Box<(Type, [Lines; 3])> {
            let slabs = [[Row::ZERO; 3]; 2];
            Box::new((ty, [Lines { given: [Row::ZERO; 2], slabs, has_non_finite: false, has_extreme: false }; 3]))
        }
        self.0.take_if(|last| last.0 != ty);
        &mut self.0.get_or_insert_with(|| zeros(ty)).1
    }
}

impl Lines {
    #[inline(always)]
    fn update<S: Simd>(&mut self, simd: S, ty: Type, rows: [&Row; 2], is_b: bool) {
        let mut differences = simd.splat(0);
        for part in 0..S::PARTS {
            for (row, given) in rows.into_iter().zip(&self.given) {
                differences = differences | simd.load(row, part) ^ simd.load(given, part);
            }
        }
        if differences.any_nonzero() {
            self.given = [*rows[0], *rows[1]];
            let arranged = if is_b { [simd.by_columns(rows[0]), simd.by_columns(rows[1])] } else { self.given };
            self.unpack(simd, ty, &arranged);
        }
    }

    #[inline(always)]
    fn unpack<S: Simd>(&mut self, simd: S, ty: Type, rows: &[Row; 2]) {
        // Each half of these has its sign bit set once it has seen such a value.
        let [mut non_finite, mut extreme] = [simd.splat(0); 2];
        for part in 0..S::PARTS {
            let mut codes = [simd.splat(0); 2];
            for index in 0..2 {
                let words = simd.load(&rows[index], part);
                let [first, second] = match ty {
                    F16 => words.widened(),
                    Bf16 => [words << 16, words & simd.splat(!0xffff)],
                    _ => [words & simd.splat(!0x1fff), simd.splat(0)],
                };
                first.store(&mut self.slabs[index][0], part);
                second.store(&mut self.slabs[index][1], part);
                let magnitudes = match ty {
                    Tf32 => (first | (first & simd.splat(0xffff)) << 3) & simd.splat(0x7fff << 16),
                    _ => words & simd.halves(0x7fff),
                };
                let is_nonzero = at_least(simd, magnitudes, 1);
                if ty == F16 {
                    let fields = (magnitudes >> 10 & simd.halves(0x1f)).max_halves(simd.halves(1));
                    let offsets = fields + simd.halves(CODE_BIAS - 15);
                    codes[index] = offsets & is_nonzero.sign_mask_of_halves();
                    non_finite = non_finite | at_least(simd, magnitudes, 0x1f << 10);
                } else {
                    let zero = 127 - CODE_BIAS;
                    let fields = (magnitudes >> 7 & simd.halves(0xff)).max_halves(simd.halves(zero));
                    codes[index] = (fields - simd.halves(zero)) & simd.halves(GREATEST_CODE);
                    let is_non_finite = at_least(simd, magnitudes, 0xff << 7);
                    let is_large = at_least(simd, magnitudes, (zero + GREATEST_CODE + 1) << 7).without(is_non_finite);
                    let is_small = is_nonzero.without(at_least(simd, magnitudes, (zero + LEAST_CODE) << 7));
                    non_finite = non_finite | is_non_finite;
                    extreme = extreme | is_large | is_small;
                }
            }
            (codes[0] | codes[1] << 8).store(&mut self.slabs[0][2], part);
        }
        self.has_non_finite = (non_finite & simd.halves(0x8000)).any_nonzero();
        self.has_extreme = ty != F16 && (extreme & simd.halves(0x8000)).any_nonzero();
    }
}

/// Has the sign bit set in each half whose 15 bits are at least `least`.
#[inline(always)]
fn at_least<S: Simd>(simd: S, magnitudes: S::Vector, least: i32) -> S::Vector {
    magnitudes + simd.halves(0x8000 - least)
}

/// Has the sign bit set where C is not ordinary.
#[inline(always)]
fn is_extreme<S: Simd>(simd: S, c: S::Vector) -> S::Vector {
    let magnitude = c & simd.splat(i32::MAX);
    let is_small = (magnitude - simd.splat(MARGIN_OF_C << 23)) & (simd.splat(0) - magnitude);
    is_small | (magnitude + simd.splat(MARGIN_OF_C << 23))
}

/// Has the sign bit set where a total may have wrapped. The products alone fit 32 bits, and C has at most 26.
#[inline(always)]
fn may_have_wrapped<S: Simd>(simd: S, total: S::Vector) -> S::Vector {
    total.abs() + simd.splat(1 << 26)
}

/// For the even and the odd columns, the largest sum of codes: of the second slab in the top byte, and of the first in
/// the byte below.
#[inline(always)]
fn largest_sums<S: Simd>(simd: S, a: &Lines, b: &Lines, part: usize) -> [S::Vector; 2] {
    let of_a = simd.load(&a.slabs[0][2], part).spread();
    let of_b = &b.slabs[0][2];
    let mut sums = [simd.splat(0); 2];
    for (parity, sums) in sums.iter_mut().enumerate() {
        let first = (of_a[0] + simd.quad(of_b, parity)).max_bytes(of_a[1] + simd.quad(of_b, 2 + parity));
        let last = (of_a[2] + simd.quad(of_b, 4 + parity)).max_bytes(of_a[3] + simd.quad(of_b, 6 + parity));
        let four = first.max_bytes(last);
        *sums = four.max_bytes(four << 16);
    }
    sums
}

impl<const INDEX: usize, const STEPS: usize> Product<'_, INDEX, STEPS> {
    const TYPE: Type = TYPES[INDEX];

    /// The rows of A that a vector of a group lies in, and its part of their registers.
    #[inline(always)]
    fn place(&self, group: usize, rows: usize) -> (&Lines, usize) {
        (&self.lines[rows % 2], 2 * group + rows / 2)
    }

    /// Takes a group of C through the step with those slabs, for which `sums` have the largest codes in their top bytes.
    /// Says whether the results are exact.
    #[inline(always)]
    fn step<S: Simd>(&self, simd: S, group: usize, slabs: Range<usize>, sums: &Group<S>, c: &mut Group<S>) -> bool {
        let [mut scales, mut totals, mut results] = [*c; 3];
        let mut doubts = simd.splat(0);
        for (rows, parity) in VECTORS {
            let magnitude = c[rows][parity] & simd.splat(i32::MAX);
            let of_products = (sums[rows][parity] >> 1) - simd.splat((2 * CODE_BIAS - 127) << 23);
            let largest = of_products.max(magnitude.max(simd.splat((MARGIN_OF_C - 1) << 23)));
            scales[rows][parity] = simd.splat((254 + self.kept_bits) << 23) - (largest & simd.splat(EXPONENT_FIELD));
            totals[rows][parity] = c[rows][parity].times(scales[rows][parity]).truncated();
            doubts = doubts | is_extreme(simd, c[rows][parity]);
        }
        let b = &self.lines[2];
        for slab in slabs.clone() {
            for value in 0..if Self::TYPE == Tf32 { 1 } else { 2 } {
                for rows in 0..4 {
                    let (a, part) = self.place(group, rows);
                    let factors = [&a.slabs[slab][value], &b.slabs[slab][value]];
                    add_truncated_products(simd, factors, part, scales[rows], &mut totals[rows]);
                }
            }
        }
        for (rows, parity) in VECTORS {
            let unit = simd.splat(254 << 23) - scales[rows][parity];
            results[rows][parity] = totals[rows][parity].to_float_toward_zero().times(unit);
            doubts = doubts | may_have_wrapped(simd, totals[rows][parity]);
        }
        if self.lines[0].has_non_finite | self.lines[1].has_non_finite | b.has_non_finite | doubts.any_negative() {
            doubts = simd.splat(0);
            for rows in 0..4 {
                let (a, part) = self.place(group, rows);
                let products = match a.has_non_finite | b.has_non_finite {
                    true => float_products(simd, &a.slabs[slabs.clone()], &b.slabs[slabs.clone()], part),
                    false => [simd.splat(0); 2],
                };
                for parity in 0..2 {
                    let mut doubt = is_extreme(simd, c[rows][parity]) | may_have_wrapped(simd, totals[rows][parity]);
                    overrule(simd, products[parity], c[rows][parity], &mut results[rows][parity], &mut doubt);
                    doubts = doubts | doubt;
                }
            }
        }
        *c = results;
        !doubts.any_negative()
    }
}

impl<const INDEX: usize, const STEPS: usize> Kernel for Product<'_, INDEX, STEPS> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let [a0, a1, a2, a3, b0, b1, c @ ..] = *self.inputs;
        let registers = &*self.registers;
        let [upper, lower, columns] = &mut *self.lines;
        upper.update(simd, Self::TYPE, [&registers[a0], &registers[a2]], false);
        lower.update(simd, Self::TYPE, [&registers[a1], &registers[a3]], false);
        columns.update(simd, Self::TYPE, [&registers[b0], &registers[b1]], true);
        if Self::TYPE != F16 && upper.has_extreme | lower.has_extreme | columns.has_extreme {
            return false;
        }
        let mut results = [[Row::ZERO; 2]; 2];
        for group in 0..S::PARTS / 2 {
            let [mut values, mut first, mut second] = [[[simd.splat(0); 2]; 4]; 3];
            for rows in 0..4 {
                let (a, part) = self.place(group, rows);
                second[rows] = largest_sums(simd, a, &self.lines[2], part);
                for parity in 0..2 {
                    values[rows][parity] = simd.load(&registers[c[rows % 2 * 2 + parity]], part);
                    first[rows][parity] = second[rows][parity] << 8;
                    if STEPS == 1 {
                        first[rows][parity] = first[rows][parity].max_bytes(second[rows][parity]);
                    }
                }
            }
            let is_exact = self.step(simd, group, 0..2 / STEPS, &first, &mut values)
                && (STEPS == 1 || self.step(simd, group, 1..2, &second, &mut values));
            if !is_exact {
                return false;
            }
            for (rows, parity) in VECTORS {
                values[rows][parity].store(&mut results[rows % 2][parity], self.place(group, rows).1);
            }
        }
        for (&slot, row) in self.outputs.iter().zip(results.as_flattened()) {
            self.registers[slot] = *row;
        }
        true
    }
}
