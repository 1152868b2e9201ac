//! The metadata of `mma.sp`.
//!
//! A row of A is stored as *units* of 16 bits, or of 8 for narrower types. Each pair of units stands for four, and
//! each unit has a 2-bit index that says which of the four it is:
//!
//! ```text
//! stored  a b c d        indices  0 3 1 2        dense  a 0 0 b 0 c d 0
//! ```

use lanescope_layout::atom::Fragment;

use crate::lanes::{LANES, Row};
use crate::types::Type;

#[derive(Clone, Debug)]
pub(in crate::matrix) struct Metadata {
    pub(in crate::matrix) unit_bits: usize,
    /// The stored units of a row.
    pub(in crate::matrix) units: usize,
    /// For each stored unit, row by row: the lane that has its index, and the shift.
    fields: Vec<(u8, u8)>,
}

impl Metadata {
    pub(in crate::matrix) fn new(fragment: &Fragment, selector: usize, ty: Type) -> Self {
        let per_quad = fragment.lanes() * 4 / LANES;
        let units = fragment.lanes() * fragment.values() / 16;
        let mut fields = vec![(0, 0); 16 * units];
        for (holder, field) in
            (0..fragment.lanes()).flat_map(|holder| (0..fragment.values()).map(move |field| (holder, field)))
        {
            let (row, unit) = fragment.element(holder, field);
            let lane = holder / per_quad * 4 + selector * per_quad + holder % per_quad;
            fields[row * units + unit] = (lane as u8, 2 * field as u8);
        }
        Self { unit_bits: ty.bits().clamp(8, 16) as usize, units, fields }
    }

    /// Which unit of the dense row a stored unit is.
    #[inline(always)]
    pub(in crate::matrix) fn position(&self, indices: &Row, row: usize, unit: usize) -> usize {
        let (lane, shift) = self.fields[row * self.units + unit];
        unit / 2 * 4 + (indices[usize::from(lane) % LANES] >> shift & 3) as usize
    }
}
