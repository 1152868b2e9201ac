//! The definition of every matrix product, one output at a time.

use lanescope_layout::atom::{Fragment, MmaAtom, Shape};

use crate::float::{Format, Number, NumberClass, Rounding};
use crate::gpu::Accumulation;
use crate::lanes::{Registers, Row, Slot};
use crate::matrix::forms::{Form, Sum, Types};
use crate::matrix::mma::{Field, MmaInputs};
use crate::matrix::operands::fragment::Matrix;
use crate::matrix::operands::sparse::Metadata;
use crate::scalar::float::{Arithmetic, Float};
use crate::types::Type::{self, *};

#[derive(Debug)]
pub(in crate::matrix) struct Reference {
    pub(in crate::matrix) form: Form,
    pub(in crate::matrix) sum: Sum,
    pub(in crate::matrix) a: Matrix,
    pub(in crate::matrix) b: Matrix,
    pub(in crate::matrix) c: Matrix,
    pub(in crate::matrix) d: Matrix,
    pub(in crate::matrix) metadata: Option<Metadata>,
}

/// An exact value, and the exponent with which it counts in a step.
#[derive(Clone, Copy)]
struct Term {
    value: Number,
    exponent: i32,
}

impl Term {
    fn new(format: Format, bits: u64) -> Self {
        let value = format.decode(bits);
        Self { value, exponent: value.exponent + format.fraction_bits as i32 }
    }

    fn times(&self, other: &Self) -> Self {
        Self { value: self.value.times(other.value), exponent: self.exponent + other.exponent }
    }
}

/// One step of a tensor core: see [`crate::Mma`].
fn step(products: impl Iterator<Item = Term> + Clone, c: u64, format: Format, accumulation: Accumulation) -> u64 {
    let terms = products.chain([Term::new(format, c)]);
    let floor = if format == Format::F16 { accumulation.floors.1 } else { accumulation.floors.0 };
    let mut largest = floor;
    let mut non_finite = Number::zero(false);
    for term in terms.clone() {
        match term.value.class {
            NumberClass::Finite if term.value.is_zero() => {}
            NumberClass::Finite => largest = largest.max(term.exponent),
            _ => non_finite = non_finite.plus(term.value, Rounding::Nearest),
        }
    }
    if !non_finite.is_zero() {
        return format.encode(non_finite, Rounding::Nearest);
    }
    let last_place = largest - accumulation.kept_bits;
    let truncate = |Term { value, .. }| {
        let significand = value.significand as u64;
        let shift = value.exponent - last_place;
        let magnitude = significand.unbounded_shl(shift.max(0) as u32).unbounded_shr((-shift).max(0) as u32) as i64;
        if value.negative { -magnitude } else { magnitude }
    };
    let sum = Number::scaled(terms.map(truncate).sum::<i64>().into(), last_place);
    let bits = if format == Format::F16 || !sum.is_zero() && sum.leading_exponent() >= 128 {
        format.encode(sum, Rounding::Nearest)
    } else {
        format.encode(sum, Rounding::Zero) & (u64::MAX << (format.fraction_bits - accumulation.result_bits))
    };
    if format.magnitude(bits) == 0 { 0 } else { bits }
}

pub(in crate::matrix) fn convert(bits: u64, from: Type, to: Type) -> u64 {
    match (from.format(), to.format()) {
        (Some(source), Some(target)) if from != to => target.encode(source.decode(bits), Rounding::Nearest),
        _ => bits,
    }
}

fn term(bits: u64, ty: Type) -> Term {
    // tf32 loses its low bits without rounding.
    Term::new(ty.format().unwrap_or(Format::F32), ty.encoding(bits))
}

/// The products of a [`Sum::Groups`] that are added exactly, and the step that adds those sums. The parameters are
/// published with MMA-Sim.
const GROUP: usize = 16;
pub(super) const OF_GROUPS: Accumulation =
    Accumulation { products: 4, kept_bits: 35, floors: (-139, -139), result_bits: 23 };

/// The sum of a group's products, times its scale. It has the scale's exponent. The flag says whether that exponent
/// counts, which it does even if the products cancel.
fn group_term(products: impl Iterator<Item = Term>, scale: Term) -> (Term, bool) {
    let mut has_product = false;
    // A product of two e2m1 is a whole number of quarters.
    let quarters = products.map(|Term { value, .. }| {
        has_product |= !value.is_zero();
        (value.significand << (value.exponent + 2)) as i128 * if value.negative { -1 } else { 1 }
    });
    let sum = Number::scaled(quarters.sum(), -2);
    (Term { value: sum.times(scale.value), exponent: scale.exponent }, has_product && !scale.value.is_zero())
}

impl Reference {
    pub(in crate::matrix) fn new(
        form: Form,
        sum: Sum,
        atom: &MmaAtom,
        d: &Fragment,
        metadata: Option<Metadata>,
    ) -> Self {
        let Shape { m, n, .. } = form.shape;
        let Types { d: result, a, b, c } = form.types;
        let [a, b, c, d] = [(&atom.a, m, a), (&atom.b, n, b), (&atom.c, m, c), (d, m, result)]
            .map(|(fragment, rows, ty)| Matrix::new(fragment, rows, ty));
        Self { form, sum, a, b, c, d, metadata }
    }

    pub(in crate::matrix) fn products(&self) -> usize {
        self.d.columns / self.form.shape.n
    }

    /// See [`Mma::dependents`](crate::Mma::dependents). `first` has the first input row of A, B and C.
    pub(in crate::matrix) fn dependents<T: Copy>(
        &self,
        first: [usize; 3],
        scale: impl Fn(usize, usize) -> Option<Field>,
        test: impl Fn(Field) -> Option<T>,
        mut visit: impl FnMut(Field, T),
    ) {
        let n = self.form.shape.n;
        let products = self.products();
        let element = |matrix: &Matrix, i, first| matrix.fields(i, first).find_map(&test);
        // For each row of each product, the first of its elements that passes.
        let rows = |matrix: &Matrix, side: usize| -> Vec<Option<T>> {
            let depth = matrix.columns / products;
            let scaled = |i| element(matrix, i, first[side]).or_else(|| test(scale(side, i)?));
            let row = |start| (start..start + depth).find_map(scaled);
            (0..matrix.holders.len()).step_by(depth).map(row).collect()
        };
        let in_a = rows(&self.a, 0);
        let in_b = rows(&self.b, 1);
        for i in 0..self.d.holders.len() {
            let row = i / self.d.columns;
            let product = i % self.d.columns / n;
            let column = i % n;
            let inputs = in_a[row * products + product].or(in_b[column * products + product]);
            if let Some(found) = element(&self.c, i, first[2]).or(inputs) {
                for field in self.d.fields(i, 0) {
                    visit(field, found);
                }
            }
        }
    }

    /// Fills `results` with D.
    pub(in crate::matrix) fn run(&self, operands: MmaInputs, results: &mut [Row]) {
        let Types { d, c, .. } = self.form.types;
        let wide = if (c, d) == (F16, F16) { F16 } else { F32 };
        let format = wide.format().unwrap_or(Format::F32);
        let ieee =
            |op, ty, operands| Float { rounding: Some(self.form.rounding), ..Float::nearest(op, ty) }.exact(operands);
        let add = |ty, x, y| ieee(Arithmetic::Add, ty, [x, y, 0]);
        match self.sum {
            Sum::Steps(accumulation) => self.each_output(operands, results, term, |row, start| {
                let scale = self.scale(operands, row.output, 0);
                // Turing's quad pairs take an f16 C as it is, so a subnormal one has f16's least exponent.
                let is_narrow_start = self.products() > 1 && c == F16 && Format::F16.magnitude(start) != 0;
                let floor = if is_narrow_start { Format::F16.min_exponent() } else { accumulation.floors.0 };
                let accumulation = Accumulation { floors: (floor, accumulation.floors.1), ..accumulation };
                let one_step = |sum, first: usize| {
                    let products = row.clone().skip(first).take(accumulation.products).map(|(x, y)| x.times(y));
                    step(products.map(|it| scale.map_or(it, |scale| it.times(&scale))), sum, format, accumulation)
                };
                convert((0..row.len()).step_by(accumulation.products).fold(convert(start, c, wide), one_step), wide, d)
            }),
            Sum::Groups => self.each_output(operands, results, term, |row, start| {
                let blocks = self.form.scaling.map_or(1, |scaling| scaling.blocks);
                let group = |group: usize| {
                    let scale = self.scale(operands, row.output, group * blocks / OF_GROUPS.products)?;
                    Some(group_term(row.clone().skip(group * GROUP).take(GROUP).map(|(x, y)| x.times(y)), scale))
                };
                let groups: Vec<_> = (0..OF_GROUPS.products).filter_map(group).collect();
                let floor = groups.iter().filter(|it| it.1).map(|it| it.0.exponent).fold(OF_GROUPS.floors.0, i32::max);
                step(groups.iter().map(|it| it.0), start, format, Accumulation { floors: (floor, floor), ..OF_GROUPS })
            }),
            Sum::WidenedFp8(accumulation) => {
                let widened = |bits, ty| term(convert(bits, ty, F16), F16);
                self.each_output(operands, results, widened, |row, start| {
                    let one_step = |sum, half: usize| {
                        let products = row.clone().enumerate().filter(move |(k, _)| k % 4 / 2 == half);
                        step(products.map(|(_, (x, y))| x.times(y)), sum, format, accumulation)
                    };
                    add(d, start, (0..2).fold(0, one_step))
                });
            }
            Sum::Emulated => self.each_output(
                operands,
                results,
                |bits, ty| convert(bits, ty, F32),
                |mut row, start| {
                    let products =
                        [(); 4].map(|()| row.next().map_or(0, |(&x, &y)| ieee(Arithmetic::Mul, F32, [x, y, 0])));
                    let [p0, p1, p2, p3] = products;
                    let start = convert(start, c, F32);
                    let add = |x, y| add(F32, x, y);
                    match d {
                        F32 => add(start, products.into_iter().fold(0, add)),
                        _ => convert(add(add(start, add(p0, p1)), add(p2, p3)), F32, F16),
                    }
                },
            ),
            Sum::Chain => self.each_output(
                operands,
                results,
                |bits, _| bits,
                |row, start| row.fold(start, |sum, (&x, &y)| ieee(Float::FMA, F64, [x, y, sum])),
            ),
            Sum::Exact => self.each_output(
                operands,
                results,
                |bits, ty| ty.integer(bits) as i32,
                |row, start| {
                    let dot: i32 = row.map(|(x, y)| if self.form.xor { x ^ y } else { x * y }).sum();
                    let start = start as i32;
                    (if self.form.saturate { start.saturating_add(dot) } else { start.wrapping_add(dot) }) as u32 as u64
                },
            ),
        }
    }

    /// The product of the scales of A and B, for a block of k and the row and the column of an output.
    fn scale(&self, MmaInputs { registers, scales, .. }: MmaInputs, output: [usize; 2], block: usize) -> Option<Term> {
        let scaling = self.form.scaling?;
        let [of_a, of_b] = [0, 1].map(|side| {
            let Field { row, lane, mask } = scaling.field(side, output[side], block, |row| registers[scales[row]][0]);
            term((registers[scales[row]][lane] >> mask.trailing_zeros()).into(), scaling.ty)
        });
        Some(of_a.times(&of_b))
    }

    /// Computes each element of D by calling `output` with the pairs of A and B that are multiplied for it, and with
    /// its element of C.
    fn each_output<T>(
        &self,
        MmaInputs { registers, a, b, c, metadata, .. }: MmaInputs,
        results: &mut [Row],
        decode: impl Fn(u64, Type) -> T,
        output: impl Fn(Pairs<T>, u64) -> u64,
    ) {
        let types = self.form.types;
        let Shape { n, k, .. } = self.form.shape;
        let a = self.a.read(registers, a, |bits| decode(bits, types.a));
        let b = self.b.read(registers, b, |bits| decode(bits, types.b));
        let c = self.c.read(registers, c, |bits| bits);
        let k_indices = self.k_indices(registers, metadata);
        let stored = self.a.columns * k / self.b.columns;
        results.fill(Row::ZERO);
        self.d.write(results, |row, column| {
            let product = column / n;
            let first = row * self.a.columns + column / n * stored;
            let b = &b[column % n * self.b.columns + product * k..][..k];
            output(
                Pairs {
                    a: a[first..][..stored].iter(),
                    k_indices: k_indices[first..].iter(),
                    b,
                    output: [row, column],
                },
                c[row * self.c.columns + column],
            )
        });
    }

    /// For each stored element of A, the k of the element of B that it is multiplied by.
    fn k_indices(&self, registers: &Registers, slots: &[Slot]) -> Vec<usize> {
        let indices = slots.first().map_or(&Row::ZERO, |&slot| &registers[slot]);
        (0..self.a.holders.len()).map(|element| self.k_index(indices, element)).collect()
    }

    fn k_index(&self, indices: &Row, element: usize) -> usize {
        let Some(metadata) = &self.metadata else { return element % self.form.shape.k };
        let bits = self.form.types.a.bits() as usize;
        let unit_bits = metadata.unit_bits;
        let row = element / self.a.columns;
        let start = element % self.a.columns * bits;
        (metadata.position(indices, row, start / unit_bits) * unit_bits + start % unit_bits) / bits
    }

    /// See [`Mma::terms`](crate::Mma::terms).
    pub(in crate::matrix) fn terms<'a>(
        &'a self,
        element: usize,
        indices: &'a Row,
    ) -> impl Iterator<Item = [usize; 2]> + 'a {
        let Shape { n, k, .. } = self.form.shape;
        let stored = self.a.columns * k / self.b.columns;
        let column = element % self.d.columns;
        let in_a = element / self.d.columns * self.a.columns + column / n * stored;
        let in_b = column % n * self.b.columns + column / n * k;
        (in_a..in_a + stored).map(move |a| [a, in_b + self.k_index(indices, a)])
    }
}

/// The operands of one output's products, in the order in which A is stored.
struct Pairs<'a, T> {
    a: std::slice::Iter<'a, T>,
    k_indices: std::slice::Iter<'a, usize>,
    b: &'a [T],
    /// The output's row and column.
    output: [usize; 2],
}

impl<T> Clone for Pairs<'_, T> {
    fn clone(&self) -> Self {
        Self { a: self.a.clone(), k_indices: self.k_indices.clone(), ..*self }
    }
}

impl<'a, T> Iterator for Pairs<'a, T> {
    type Item = (&'a T, &'a T);

    fn next(&mut self) -> Option<Self::Item> {
        Some((self.a.next()?, &self.b[*self.k_indices.next()?]))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.a.size_hint()
    }
}

impl<T> ExactSizeIterator for Pairs<'_, T> {}
