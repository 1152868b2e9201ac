//! A fragment both ways round: from lanes to elements, and from elements to lanes.

use lanescope_layout::atom::Fragment;

use crate::lanes::{LANES, Registers, Row, Slot};
use crate::matrix::mma::Field;
use crate::types::Type;

/// One of an `mma`'s four matrices. As in the atom table, A is M×K and B is N×K.
#[derive(Debug)]
pub struct Matrix {
    /// The type of the elements.
    pub ty: Type,
    /// The number of rows, which is M or N.
    pub rows: usize,
    /// The number of columns, which is K or N, or half of K for a sparse A.
    pub columns: usize,
    /// For each element, row by row, the first lane and value that hold it.
    pub holders: Vec<(usize, usize)>,
    /// If each register is eight rows of 16 bytes, as an `ldmatrix` fills it: the row and the column of its first
    /// element.
    pub corners: Option<Vec<(usize, usize)>>,
    /// For each value and then each lane: the element.
    elements: Vec<usize>,
}

impl Matrix {
    pub(in crate::matrix) fn new(fragment: &Fragment, rows: usize, ty: Type) -> Self {
        let all = (0..fragment.values()).flat_map(|value| (0..fragment.lanes()).map(move |lane| (lane, value)));
        let mut holders: Vec<_> = all.clone().collect();
        holders.sort_by_key(|&(lane, value)| fragment.element(lane, value));
        holders.dedup_by_key(|&mut (lane, value)| fragment.element(lane, value));
        let columns = holders.len() / rows;
        let elements =
            all.map(|(lane, value)| fragment.element(lane, value)).map(|(row, column)| row * columns + column);
        let per_register = 32 / ty.bits() as usize;
        let corner = |first: usize| {
            let (row, column) = fragment.element(0, first);
            let mut parts = (0..fragment.lanes()).flat_map(|lane| (0..per_register).map(move |part| (lane, part)));
            let fits = |(lane, part)| {
                fragment.element(lane, first + part) == (row + lane / 4, column + lane % 4 * per_register + part)
            };
            parts.all(fits).then_some((row, column))
        };
        let corners =
            (per_register > 0).then(|| (0..fragment.values()).step_by(per_register).map(corner).collect()).flatten();
        Self { ty, rows, columns, holders, corners, elements: elements.collect() }
    }

    /// The elements in each lane, repeats included.
    pub fn values(&self) -> usize {
        self.elements.len() / LANES
    }

    /// The number of register rows that the fragment takes.
    pub fn registers(&self) -> usize {
        self.values() * self.ty.bits() as usize / 32
    }

    /// Which element, counted row by row, a lane's value is.
    #[inline(always)]
    pub fn element(&self, lane: usize, value: usize) -> usize {
        self.elements[value * LANES + lane]
    }

    /// The bits of a lane's value.
    pub fn bits(&self, registers: &Registers, slots: &[Slot], lane: usize, value: usize) -> u64 {
        match self.ty.bits() as usize {
            64 => registers.pair(&slots[2 * value..], lane),
            bits => u64::from(registers[slots[value * bits / 32]][lane]) >> (value * bits % 32) & ((1 << bits) - 1),
        }
    }

    /// The bits of an element, among rows that start at `first`.
    pub(in crate::matrix) fn fields(&self, element: usize, first: usize) -> impl Iterator<Item = Field> {
        let (lane, value) = self.holders[element];
        let bits = self.ty.bits() as usize;
        let mask = !u32::MAX.unbounded_shl(bits as u32) << (value * bits % 32);
        (0..self.ty.rows()).map(move |part| Field { row: first + value * bits / 32 + part, lane, mask })
    }

    pub(in crate::matrix) fn read<T>(
        &self,
        registers: &Registers,
        slots: &[Slot],
        convert: impl Fn(u64) -> T,
    ) -> Vec<T> {
        self.holders.iter().map(|&(lane, value)| convert(self.bits(registers, slots, lane, value))).collect()
    }

    pub(in crate::matrix) fn write(&self, results: &mut [Row], element: impl Fn(usize, usize) -> u64) {
        let bits = self.ty.bits() as usize;
        for (index, &(lane, value)) in self.holders.iter().enumerate() {
            let element = element(index / self.columns, index % self.columns);
            for part in 0..self.ty.rows() {
                results[value * bits / 32 + part][lane] |= ((element >> (32 * part)) as u32) << (value * bits % 32);
            }
        }
    }
}
