//! The lane routes of `ldmatrix`, `stmatrix` and `movmatrix`.

use super::Fragment;
use crate::{Layout, composition, right_inverse};

/// A warp-wide copy of 8×8 matrices of 16-bit elements: which lane supplies each element, and which lane receives it.
///
/// In both fragments a *column* is 16 bytes that lie together in memory, and the matrices stand side by side.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MatrixCopy {
    /// What is read. For `ldmatrix` it is the eight elements at each lane's address.
    pub source: Fragment,
    /// What is written. For `ldmatrix` it is the halves of each lane's registers.
    pub destination: Fragment,
}

fn in_memory(matrices: usize) -> Fragment {
    Fragment::new(8, &[(8 * matrices, (0, 1))], &[(8, (1, 0))])
}

fn in_registers(matrices: usize, transposed: bool) -> Fragment {
    if transposed {
        Fragment::new(8, &[(4, (0, 2)), (8, (1, 0))], &[(2, (0, 1)), (matrices, (0, 8))])
    } else {
        Fragment::new(8, &[(32, (2, 0))], &[(2, (1, 0)), (matrices, (0, 8))])
    }
}

/// Transposed bytes in registers. Each register has bytes q and q + 8 of two neighbouring rows of memory, in quad q.
fn bytes_in_registers(registers: usize) -> Fragment {
    Fragment::new(16, &[(4, (0, 2)), (8, (1, 0))], &[(2, (0, 1)), (2, (8, 0)), (registers, (0, 8))])
}

/// The source and the destination of `stmatrix.m16n8.trans.b8`, in bytes.
pub(super) fn byte_store(matrices: usize) -> Option<[Fragment; 2]> {
    let in_memory = || Fragment::new(16, &[(8 * matrices, (0, 1))], &[(16, (1, 0))]);
    matches!(matrices, 1 | 2 | 4).then(|| [bytes_in_registers(matrices), in_memory()])
}

/// The source and the destination of CuTe's `ldmatrix.m16n16.trans.b8`, in bytes. The instruction gives a lane four
/// neighbouring rows, and CuTe then exchanges bytes between its registers, so that each has two of those rows as
/// `stmatrix` takes them.
pub(super) fn byte_load(matrices: usize) -> Option<[Fragment; 2]> {
    let in_memory =
        || Fragment::new(16, &[(2, (0, 1)), (2, (0, 8)), (4, (0, 2)), (matrices, (0, 16))], &[(16, (1, 0))]);
    matches!(matrices, 1 | 2).then(|| [in_memory(), bytes_in_registers(2 * matrices)])
}

impl MatrixCopy {
    /// `ldmatrix` of 1, 2 or 4 matrices.
    pub fn ldmatrix(matrices: usize, transposed: bool) -> Option<Self> {
        let build = || Self { source: in_memory(matrices), destination: in_registers(matrices, transposed) };
        matches!(matrices, 1 | 2 | 4).then(build)
    }

    /// `stmatrix`, which is `ldmatrix` backwards.
    pub fn stmatrix(matrices: usize, transposed: bool) -> Option<Self> {
        Self::ldmatrix(matrices, transposed).map(|load| Self { source: load.destination, destination: load.source })
    }

    /// `movmatrix`, which transposes one matrix between registers.
    pub fn movmatrix() -> Self {
        Self { source: in_registers(1, false), destination: in_registers(1, true) }
    }

    /// The destination's (lane, value) → `lane + source.lanes() * value` of the source that it comes from.
    pub fn route(&self) -> Layout {
        right_inverse(self.source.layout())
            .and_then(|inverse| composition(&inverse, self.destination.layout()))
            .expect("both sides of a copy atom are bijections with extents that are powers of two")
    }
}
