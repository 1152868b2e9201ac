//! The lane routes of `ldmatrix`, `stmatrix` and `movmatrix`, as a table.

use lanescope_layout::atom::{Fragment, MatrixCopy};

use crate::lanes::{LANES, Lanes, Row};
use crate::simd::transpose;

/// Where each 16-bit element of up to four 8×8 matrices goes.
///
/// Both sides are four [`Row`]s. In registers they are the operand's rows. In memory they are the 16 bytes at lane
/// 0's address, then those at lane 1's, and so on.
#[derive(Debug)]
pub struct Route {
    matrices: usize,
    /// For each destination element, the source element. `None` if they are the same throughout.
    sources: Option<[u8; 256]>,
}

/// The position of a lane's value among a side's 256 elements.
fn position(side: &Fragment, in_memory: bool, index: usize) -> usize {
    let lane = index % side.lanes();
    let value = index / side.lanes();
    if in_memory { lane * side.values() + value } else { (value / 2 * LANES + lane) * 2 + value % 2 }
}

impl Route {
    pub(crate) fn new(atom: &MatrixCopy, from_memory: bool, to_memory: bool) -> Self {
        let route = atom.route().offsets().expect("a route has at most 256 elements");
        let identity = std::array::from_fn(|i| i as u8);
        let mut sources = identity;
        for (to, &from) in route.iter().enumerate() {
            sources[position(&atom.destination, to_memory, to)] =
                position(&atom.source, from_memory, from as usize) as u8;
        }
        Self { matrices: route.len() / 64, sources: Some(sources).filter(|&sources| sources != identity) }
    }

    /// The route of `movmatrix`.
    pub fn transposition() -> Self {
        Self::new(&MatrixCopy::movmatrix(), false, false)
    }

    /// Whether the instruction has `.trans`.
    pub fn transposes(&self) -> bool {
        self.sources.is_some()
    }

    /// The source side's element that goes to an element of the destination side.
    #[inline(always)]
    pub fn source(&self, element: usize) -> usize {
        self.sources.as_ref().map_or(element, |sources| sources[element % 256].into())
    }

    /// The lanes that give the address of a row.
    pub fn address_lanes(&self) -> Lanes {
        Lanes::below(8 * self.matrices)
    }

    /// Turns the source side into the destination side. Every route that moves anything transposes each matrix.
    #[inline(always)]
    pub fn apply(&self, rows: &mut [Row; 4]) {
        if self.transposes() {
            for row in &mut rows[..self.matrices] {
                transpose(bytemuck::cast_mut(row));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn applying_a_route_gives_what_its_table_says() {
        let loads = [1, 2, 4].into_iter().flat_map(|count| [false, true].map(|trans| (count, trans)));
        let routes = loads.flat_map(|(count, trans)| {
            [(MatrixCopy::ldmatrix(count, trans), true), (MatrixCopy::stmatrix(count, trans), false)]
                .map(|(atom, loads)| Route::new(&atom.unwrap(), loads, !loads))
        });
        for route in routes.chain([Route::transposition()]) {
            let mut rows =
                [0, 1, 2, 3].map(|row| Row::from_fn(|lane| (row * LANES + lane) as u32 * 0x2_0002 + 0x1_0000));
            route.apply(&mut rows);
            for element in 0..64 * route.matrices {
                let moved = rows[element / 64][element / 2 % LANES] >> (element % 2 * 16) & 0xffff;
                assert_eq!(moved as usize, route.source(element), "{route:?}");
            }
        }
    }
}
