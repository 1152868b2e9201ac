//! `wmma.load` and `wmma.store`: how a fragment moves to and from a strided tile in memory.

use lanescope_layout::atom::{Fragment, Major, MmaAtom};

use crate::lanes::{LANES, Lanes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FragmentRole {
    A,
    B,
    Accumulator,
}

/// A fragment in memory.
#[derive(Debug)]
pub struct Tile {
    /// The width of an element.
    pub element_bits: usize,
    /// The stride of a tile without padding, in elements.
    pub(crate) dense_stride: u32,
    /// Accesses of one width, whose bytes, one after the other, are a lane's fragment.
    pub moves: Vec<TileAccess>,
    /// The `ldmatrix`, or the loads and stores, that `ptxas` uses for a tile in shared memory.
    pub shared_requests: Vec<TileAccess>,
}

/// One warp-wide access to a tile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TileAccess {
    /// The bytes that each lane accesses.
    pub bytes: usize,
    /// Whether each lane gives a row of an 8×8 matrix, as for `ldmatrix`.
    pub matrix_rows: bool,
    /// For each lane that takes part, its offset from the tile's address, as a number of strides and a number of bytes.
    places: Vec<(usize, usize)>,
}

impl Tile {
    pub(crate) fn new(atom: &MmaAtom, role: FragmentRole, major: Major, element_bits: usize) -> Self {
        // `MmaAtom` has B as N×K, so its `.col` is the one whose rows are contiguous.
        let (fragment, by_rows) = match role {
            FragmentRole::A => (&atom.a, major == Major::Row),
            FragmentRole::B => (&atom.b, major == Major::Col),
            FragmentRole::Accumulator => (&atom.c, major == Major::Row),
        };
        let place = |lane, value| {
            let (row, column) = fragment.element(lane, value);
            if by_rows { (row, column) } else { (column, row) }
        };
        let places = |value| (0..LANES).map(move |lane| place(lane, value));
        let in_bytes = |(outer, inner)| (outer, inner * element_bits / 8);
        let run = (0..fragment.values()).take_while(|&value| place(0, value) == (0, value)).count();
        let bytes = run * element_bits / 8;
        let access = |value| TileAccess { bytes, matrix_rows: false, places: places(value).map(in_bytes).collect() };
        let moves: Vec<_> = (0..fragment.values()).step_by(run).map(access).collect();

        // A register that is an 8×8 matrix of 16-byte rows in memory moves as a whole, transposed if need be.
        let shared_requests = if element_bits == 16 || element_bits < 16 && bytes == 4 {
            let matrices = if role == FragmentRole::Accumulator { 1 } else { element_bits.div_ceil(4) };
            let corners = distinct_registers(fragment, 32 / element_bits).map(|value| in_bytes(place(0, value)));
            let rows: Vec<_> = corners.flat_map(|(outer, inner)| (0..8).map(move |row| (outer + row, inner))).collect();
            rows.chunks(8 * matrices)
                .map(|rows| TileAccess { bytes: 16, matrix_rows: true, places: rows.to_vec() })
                .collect()
        } else {
            moves.clone()
        };
        let last = (0..fragment.values()).flat_map(places).map(|(_, inner)| inner).max();
        Self { element_bits, dense_stride: last.map_or(0, |last| last as u32 + 1), moves, shared_requests }
    }

    /// The number of register rows of the fragment.
    pub(crate) fn rows(&self) -> usize {
        self.moves.iter().map(|access| access.bytes).sum::<usize>() / 4
    }

    /// Moves each lane's address from the tile's start to the lane's place in `access`.
    pub fn locate(&self, access: &TileAccess, addresses: &mut [u64; LANES], strides: &[u32; LANES]) {
        for ((address, &stride), &(outer, inner)) in addresses.iter_mut().zip(strides).zip(&access.places) {
            let stride_bytes = i64::from(stride as i32) * self.element_bits as i64 / 8;
            *address = address.wrapping_add_signed(outer as i64 * stride_bytes + inner as i64);
        }
    }
}

impl TileAccess {
    /// The lanes that take part.
    pub fn lanes(&self) -> Lanes {
        Lanes::below(self.places.len())
    }
}

/// The first value of each register that does not repeat an earlier one.
fn distinct_registers(fragment: &Fragment, per_register: usize) -> impl Iterator<Item = usize> {
    let is_new = |&value: &usize| (0..value).all(|earlier| fragment.element(0, earlier) != fragment.element(0, value));
    (0..fragment.values()).step_by(per_register).filter(is_new)
}
