//! What it costs to move a tensor of Triton between registers and shared memory.

use super::copy::{Offsets, WIDEST_BITS};
use super::{Lanes, Service, SharedCopy};
use crate::error::{Result, refuse};
use crate::triton::{Distributed, span};

/// A tensor's place in shared memory.
struct Memory<'a> {
    /// The offset of each element, in column-major order.
    offsets: &'a [i64],
    element_bits: i64,
}

impl Memory<'_> {
    fn table(&self, threads: &[i64], values: &[i64]) -> Offsets {
        let table = span(&[threads, values].concat()).into_iter().map(|index| self.offsets[index as usize]).collect();
        Offsets { threads: 1 << threads.len(), table }
    }

    /// Moves those registers to the front that lie together from the first element on, and says how many do.
    fn sort_contiguous(&self, registers: &mut [i64]) -> usize {
        let most = (WIDEST_BITS / self.element_bits).ilog2() as usize;
        let mut count = 0;
        while count < most
            && let Some(next) = registers[count..]
                .iter()
                .position(|&base| self.offsets[base as usize].checked_sub(self.offsets[0]) == Some(1 << count))
        {
            registers[count..=count + next].rotate_right(1);
            count += 1;
        }
        count
    }

    fn report(&self, instruction: String, table: &Offsets, width: usize, service: Service, lanes: Lanes) -> SharedCopy {
        let access_bits = width as i64 * self.element_bits;
        SharedCopy {
            instruction,
            access_bits,
            vector_bits: access_bits,
            alignment_bits: table.alignment_bits(width, self.element_bits),
            cost: Ok(table.cost(width, self.element_bits, service, lanes)),
        }
    }

    /// `ldmatrix` or `stmatrix`, if `row` are the bases of 16 aligned bytes. `rows` are those of one matrix.
    fn by_matrices(
        &self,
        suffix: &str,
        row: &[i64],
        rows: &[i64],
        warps: &[i64],
        others: &[i64],
    ) -> Option<SharedCopy> {
        let (together, later) = others.split_at(others.len().min(2));
        let threads = [rows, together, &[0, 0][together.len()..], warps].concat();
        let table = self.table(&threads, &[row, later].concat());
        let name = format!("ldmatrix or stmatrix .x{}{suffix}", 1 << together.len());
        let lanes = Lanes::below(8 << together.len());
        let is_possible = table.why_not_vectorizable(1 << row.len()).is_none();
        is_possible.then(|| self.report(name, &table, 1 << row.len(), Service::Shared, lanes))
    }
}

impl Distributed {
    /// The cost of `st.shared` and of `ld.shared` at the widest vector that the layouts allow, and that of `ldmatrix`
    /// and `stmatrix` if they apply. `offsets` has the offset of each element, in column-major order.
    ///
    /// As in Triton, a vector takes its registers in any order, and registers that hold the same element count once.
    pub fn on_shared(&self, offsets: &[i64], element_bits: u32) -> Result<Vec<SharedCopy>> {
        if offsets.len() as i64 != self.shape().iter().product() {
            refuse!(Invalid, "a tensor of {:?} does not have {} elements", self.shape(), offsets.len());
        }
        if !matches!(element_bits, 8 | 16 | 32 | 64) {
            refuse!(Invalid, "elements in shared memory have 8, 16, 32 or 64 bits, and not {element_bits}");
        }
        let memory = Memory { offsets, element_bits: element_bits.into() };
        let mut registers: Vec<_> = self.registers.iter().copied().filter(|&base| base != 0).collect();
        let contiguous = memory.sort_contiguous(&mut registers);
        let table = memory.table(&[&self.lanes[..], &self.warps].concat(), &registers);
        let mut widths = (1..=contiguous).rev().map(|bits| 1 << bits);
        let width = widths.find(|&width| table.why_not_vectorizable(width).is_none()).unwrap_or(1);
        let plain = [("st.shared", Service::Shared), ("ld.shared", Service::Load)];
        let mut reports: Vec<_> =
            plain.map(|(name, service)| memory.report(name.into(), &table, width, service, Lanes::ALL)).into();

        // Four lanes share a row of a matrix, each with one word of it. Transposed, eight lanes share one.
        let (quad, octet) = self.lanes.split_at(2);
        if let Some((word, others)) =
            (32 / element_bits).checked_ilog2().and_then(|bits| registers.split_at_checked(bits as usize))
        {
            let straight = memory.by_matrices("", &[word, quad].concat(), octet, &self.warps, others);
            let transposed = || memory.by_matrices(".trans", octet, &[word, quad].concat(), &self.warps, others);
            reports.extend(straight.or_else(|| (element_bits == 16).then(transposed).flatten()));
        }
        Ok(reports)
    }
}
