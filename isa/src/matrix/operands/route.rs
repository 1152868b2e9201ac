//! The lane routes of `ldmatrix`, `stmatrix` and `movmatrix`, as a table.

use lanescope_layout::atom::{Fragment, MatrixCopy};

use crate::lanes::{LANES, Lanes, Row};
use crate::simd::transpose;

/// Where each byte of up to four matrices of eight rows of 16 bytes goes.
///
/// Both sides are four [`Row`]s. In registers they are the operand's rows. In memory they are the 16 bytes at lane
/// 0's address, then those at lane 1's, and so on.
#[derive(Debug)]
pub struct Route {
    matrices: usize,
    sources: Sources,
}

#[derive(Debug)]
enum Sources {
    Same,
    /// Each matrix of 16-bit elements is transposed. The table has the source of each destination element.
    Transposed(Box<[u8; 256]>),
    /// The source of each destination byte.
    Bytes(Box<[u16; 512]>),
}

/// The routes of the instructions on elements of 8 bits or fewer. CuTe's traits for sm_100 have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ByteRoute {
    /// `ldmatrix.m8n16`: the low bytes of a register hold four neighbouring elements of that width.
    PackedLoad { bits: u32 },
    /// `ldmatrix.m16n16.trans`: a register has one column of four rows, as the bytes in which those elements start or
    /// end.
    TransposedLoad { bits: u32, is_last_byte: bool },
    /// `stmatrix.m16n8.trans`
    TransposedStore,
}

impl ByteRoute {
    fn source(self, byte: usize) -> usize {
        let (register, group, in_quad, part) = (byte / 128, byte / 16 % 8, byte / 4 % 4, byte % 4);
        match self {
            Self::PackedLoad { bits } => {
                let count = bits as usize / 2;
                byte / 16 * 16 + in_quad * count + part.min(count - 1)
            }
            Self::TransposedLoad { bits, is_last_byte } => {
                let bit = (group + register % 2 * 8) * bits as usize + if is_last_byte { bits as usize - 1 } else { 0 };
                (register / 2 * 16 + 4 * in_quad + part) * 16 + bit / 8
            }
            Self::TransposedStore => {
                let (row, column) = (group, byte % 16);
                128 * register + 4 * (column % 8 * 4 + row / 2) + column / 8 * 2 + row % 2
            }
        }
    }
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
        let sources = if sources == identity { Sources::Same } else { Sources::Transposed(Box::new(sources)) };
        Self { matrices: route.len() / 64, sources }
    }

    pub(crate) fn of_bytes(route: ByteRoute, matrices: usize) -> Self {
        Self { matrices, sources: Sources::Bytes(Box::new(std::array::from_fn(|byte| route.source(byte) as u16))) }
    }

    /// The route of `movmatrix`.
    pub fn transposition() -> Self {
        Self::new(&MatrixCopy::movmatrix(), false, false)
    }

    /// Whether the instruction is a `.trans` on 16-bit elements.
    #[inline(always)]
    pub fn transposes(&self) -> bool {
        matches!(self.sources, Sources::Transposed(_))
    }

    /// Whether its elements are narrower than 16 bits.
    #[inline(always)]
    pub fn moves_bytes(&self) -> bool {
        matches!(self.sources, Sources::Bytes(_))
    }

    /// The source side's 16 bits that go to those of the destination side, or at least to their low byte.
    #[inline(always)]
    pub fn source(&self, element: usize) -> usize {
        self.source_byte(2 * element) / 2
    }

    /// The source side's byte that goes to a byte of the destination side.
    #[inline(always)]
    pub fn source_byte(&self, byte: usize) -> usize {
        match &self.sources {
            Sources::Same => byte,
            Sources::Transposed(halves) => 2 * usize::from(halves[byte / 2 % 256]) + byte % 2,
            Sources::Bytes(bytes) => bytes[byte % 512].into(),
        }
    }

    /// The lanes that give the address of a row.
    #[inline(always)]
    pub fn address_lanes(&self) -> Lanes {
        Lanes::below(8 * self.matrices)
    }

    /// Does what [`apply`](Self::apply) does to one matrix, unless the route [moves bytes](Self::moves_bytes).
    #[inline(always)]
    pub fn apply_to_one(&self, mut matrix: Row) -> Row {
        if self.transposes() {
            transpose(bytemuck::cast_mut(&mut matrix));
        }
        matrix
    }

    /// Turns the source side into the destination side.
    #[inline(always)]
    pub fn apply(&self, rows: &mut [Row; 4]) {
        match &self.sources {
            Sources::Same => {}
            Sources::Transposed(_) => {
                for row in &mut rows[..self.matrices] {
                    transpose(bytemuck::cast_mut(row));
                }
            }
            Sources::Bytes(sources) => {
                let given: [u8; 512] = bytemuck::cast(*rows);
                *rows = bytemuck::cast(sources.map(|source| given[usize::from(source)]));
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
