//! A matrix in shared memory as tensor maps and descriptors see it: byte offsets, and then a swizzle of the address.

use lanescope_layout::Swizzle;
use lanescope_layout::atom::SwizzleMode;

use super::tensor::StateSpace;
use super::{Int, Tensor};
use crate::{Result, refuse};

/// The most rows or columns of a tile.
const MAX_EXTENT: i64 = 1 << 14;

/// Element (r, c) is at `swizzle(start + rows[r] + columns[c])` bytes in the block's shared memory.
pub(super) struct SharedTile {
    pub(super) start: Int,
    pub(super) rows: Vec<i64>,
    pub(super) columns: Vec<i64>,
    pub(super) swizzle: SwizzleMode,
}

impl Tensor {
    /// The rows and the columns of a view of rank 2.
    pub(super) fn matrix_extents(&self) -> Result<[i64; 2]> {
        match self.extents()[..] {
            [rows, columns] if rows.max(columns) <= MAX_EXTENT => Ok([rows, columns]),
            ref other => refuse!("`{}` has the extents {other:?}, and is no tile of a matrix", self.name()),
        }
    }
}

impl SharedTile {
    pub(super) fn of(tensor: &Tensor) -> Result<Self> {
        let name = tensor.name();
        let layout = &tensor.storage.layout;
        let StateSpace::Shared(base) = tensor.storage.space else { refuse!("`{name}` is not in shared memory") };
        let width = tensor.bytes();
        let in_elements = |mode: SwizzleMode| Swizzle::new(mode.swizzle().bits(), 4 - width.ilog2(), 3);
        let is_same = |&mode: &SwizzleMode| match layout.swizzle().bits() {
            0 => mode == SwizzleMode::None,
            _ => in_elements(mode) == Ok(layout.swizzle()),
        };
        let Some(swizzle) = SwizzleMode::ALL.into_iter().find(is_same) else {
            let base = 4 - width.ilog2();
            refuse!("`{name}` has the layout {layout}, but Hopper's swizzles are Sw<1,{base},3> to Sw<3,{base},3>")
        };

        let [rows, columns] = tensor.matrix_extents()?;
        let first = tensor.unswizzled_position(0)?;
        let storage_extents = layout.inner().extents();
        let last = tensor.unswizzled_position(rows * columns - 1)?;
        let is_inside =
            |(coordinate, &extent): (&Int, &i64)| coordinate.range().0 >= 0 && coordinate.range().1 < extent;
        if ![&first, &last].iter().all(|corner| corner.coordinates.iter().zip(&storage_extents).all(is_inside)) {
            refuse!("a tile of {rows}×{columns} can reach beyond the edge of `{name}`");
        }
        // The offsets of rows and of columns add up if the two move along different axes of the storage.
        let mut moved_by = vec![None; first.coordinates.len()];
        let mut offsets = |mode: usize, count: i64, step: i64| {
            let offset = |index: i64| {
                let position = tensor.unswizzled_position(index * step)?;
                let axes = position.coordinates.iter().zip(&first.coordinates).zip(&mut moved_by);
                let is_separate =
                    axes.filter(|((now, before), _)| now != before).all(|(_, by)| *by.get_or_insert(mode) == mode);
                match (position.offset - &first.offset).as_constant().filter(|_| is_separate) {
                    Some(offset) => Ok(offset * width),
                    None => refuse!("the rows and columns of this view of `{name}` have no fixed offsets in {layout}"),
                }
            };
            (0..count).map(offset).collect::<Result<Vec<_>>>()
        };
        let columns = offsets(1, columns, rows)?;
        let rows = offsets(0, rows, 1)?;
        Ok(Self { start: first.offset * width + base, rows, columns, swizzle })
    }
}
