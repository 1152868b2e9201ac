//! Views of memory and registers. They emit nothing.
//!
//! A view maps its own coordinates to those of the storage, as a view of CuTe's identity tensor does. Only an access
//! applies the storage's layout. So any layout can be partitioned, and each access knows whether it can cross an edge.

use std::sync::Arc;

use lanescope_layout::{
    self as layout, Coord, IntTuple, Layout, Operand, Side, SwizzledLayout, TiledCopy, TiledMma, Tiler, coalesce_by,
    composition, flat_divide, left_inverse, right_inverse, slice,
};
use lanescope_sim::Type;

use super::Int;
use super::roles::Threads;
use super::wgmma::DescriptorSlip;
use crate::{Result, refuse};

/// The most elements that one operation handles in one thread.
const MAX_ELEMENTS: i64 = 1 << 14;

type View = layout::Tensor;

/// A view of global memory, of shared memory or of each thread's registers. A clone is the same view.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub(super) storage: Arc<Storage>,
    view: View,
    /// For each axis of the storage, what is added to the view's coordinate.
    origin: Vec<Int>,
    /// The end of the tile along each axis, if a partition reaches beyond the tile.
    pub(super) tile_ends: Vec<(usize, Int)>,
    /// The planted fault of the descriptors that are made for this view.
    pub(super) slip: Option<DescriptorSlip>,
}

#[derive(Clone, Debug)]
pub(super) struct Storage {
    pub(super) name: String,
    pub(super) ty: Type,
    pub(super) space: StateSpace,
    pub(super) layout: SwizzledLayout,
    /// The threads of the kernel that owns it.
    pub(super) threads: Arc<Threads>,
}

/// The state space that holds a tensor's elements.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum StateSpace {
    /// Global memory, at the address in the kernel parameter of this name.
    Global(String),
    /// Shared memory, from this byte on.
    Shared(i64),
    /// The registers whose names have this prefix.
    Registers(String),
    /// A tensor of coordinates has no elements.
    None,
}

/// Where one element is.
#[derive(Clone)]
pub(super) struct Position {
    pub(super) coordinates: Vec<Int>,
    /// The offset, in elements.
    pub(super) offset: Int,
}

/// Coalesces each mode, so that evaluating the layout takes as few divisions as possible.
fn coalesce_each_mode(layout: &SwizzledLayout) -> Result<SwizzledLayout> {
    let modes = Layout::from_modes(layout.inner().modes())?;
    let inner = coalesce_by(&modes, Tiler::from_iter(modes.modes().map(|_| 1)))?;
    Ok(SwizzledLayout::new(layout.swizzle(), layout.offset(), inner))
}

fn keep_each_mode(rank: usize) -> Coord {
    if rank == 1 { Coord::Keep } else { (0..rank).map(|_| ..).collect() }
}

impl Tensor {
    pub(super) fn whole(mut storage: Storage) -> Result<Self> {
        storage.layout = coalesce_each_mode(&storage.layout)?;
        let extents = storage.layout.inner().extents();
        let view = View::identity(extents.iter().copied().collect::<IntTuple>())?;
        let origin = vec![0.into(); extents.len()];
        Ok(Self { storage: storage.into(), view, origin, tile_ends: Vec::new(), slip: None })
    }

    pub(super) fn with_view(&self, view: View) -> Self {
        Self { view, ..self.clone() }
    }

    /// The size of each mode.
    pub fn extents(&self) -> Vec<i64> {
        self.view.layout().inner().extents()
    }

    /// The type of the elements.
    pub fn ty(&self) -> Type {
        self.storage.ty
    }

    pub(crate) fn name(&self) -> &str {
        &self.storage.name
    }

    /// The size of an element.
    pub(crate) fn bytes(&self) -> i64 {
        i64::from(self.ty().bits() / 8)
    }

    /// Any operation of the algebra, as in `tensor.view(|t| zipped_divide(t, 8))`.
    pub fn view(&self, change: impl FnOnce(&layout::Tensor) -> layout::Result<layout::Tensor>) -> Result<Self> {
        change(&self.view).map(|view| self.with_view(view)).or_else(|why| refuse!("`{}`: {why}", self.name()))
    }

    /// The tensor with the first two modes exchanged.
    pub fn transposed(&self) -> Result<Self> {
        let mut modes: Vec<_> = Layout::column_major(self.view.shape())?.modes().collect();
        if modes.len() < 2 {
            refuse!("`{}` has one mode, and cannot be transposed", self.name());
        }
        modes.swap(0, 1);
        self.view(|view| composition(view, Layout::from_modes(modes)?))
    }

    /// The tensor without one mode, which is fixed at `index`.
    pub fn at(&self, mode: usize, index: impl Into<Int>) -> Result<Self> {
        let index = index.into();
        let extents = self.extents();
        let Some(&extent) = extents.get(mode).filter(|_| extents.len() > 1) else {
            refuse!("`{}` has rank {}, so its mode {mode} cannot be fixed", self.name(), extents.len())
        };
        index.require_within(self.name(), extent)?;
        let mut fixed = self.clone();
        let leaves = self.view.layout().inner().mode(mode)?.shape().leaves();
        let start = self.view.coordinate(0)?.leaves();
        let mut step = extents[..mode].iter().product::<i64>();
        for (digit, extent) in index.digits(&leaves).into_iter().zip(leaves).filter(|(_, extent)| *extent > 1) {
            for ((origin, to), from) in fixed.origin.iter_mut().zip(self.view.coordinate(step)?.leaves()).zip(&start) {
                *origin = &*origin + &digit * (to - from);
            }
            step *= extent;
        }
        let kept = (0..extents.len()).map(|other| if other == mode { Coord::Int(0) } else { Coord::Keep });
        fixed.view(|view| slice(view, kept.collect::<Coord>()))
    }

    /// The tile with that index in each of the first modes: CuTe's `local_tile`. It may reach beyond the edge.
    pub fn tile<const N: usize>(&self, shape: [i64; N], index: [Int; N]) -> Result<Self> {
        index.into_iter().try_fold(self.view(|view| flat_divide(view, shape))?, |tiles, index| tiles.at(N, index))
    }

    /// The tile whose first element is `start` further along each of the last axes of the whole tensor. It may lie
    /// anywhere, even beyond the edge.
    pub fn window<const N: usize>(&self, shape: [i64; N], start: [Int; N]) -> Result<Self> {
        let Some(first_axis) = self.origin.len().checked_sub(N) else {
            refuse!("`{}` has fewer than {N} axes", self.name())
        };
        let first = self.tile(shape, shape.map(|_| 0.into()))?;
        (first_axis..).zip(start).try_fold(first, |tile, (axis, by)| tile.shifted(axis, by))
    }

    /// The view, moved along an axis of the whole tensor: CuTe's `domain_offset`.
    pub fn shifted(&self, axis: usize, by: impl Into<Int>) -> Result<Self> {
        let mut shifted = self.clone();
        let Some(origin) = shifted.origin.get_mut(axis) else { refuse!("`{}` has no axis {axis}", self.name()) };
        *origin = &*origin + by;
        Ok(shifted)
    }

    /// The view, of which a thread's copy leaves out the elements from `end` on along an axis of the whole tensor.
    pub fn clipped(&self, axis: usize, end: impl Into<Int>) -> Result<Self> {
        let mut clipped = self.shifted(axis, 0)?;
        clipped.tile_ends.push((axis, end.into()));
        Ok(clipped)
    }

    fn thread(&self, threads: i64) -> Result<Int> {
        let team = self.storage.threads.current();
        if threads != team.size() {
            let name = self.name();
            refuse!("`{name}` is partitioned among {threads} threads, but the {} has {}", team.noun(), team.size());
        }
        Ok(team.thread)
    }

    /// This thread's part of an operand, as (values, rows, columns): CuTe's `partition_A`, `_B` and `_C`.
    pub fn partition(&self, mma: &TiledMma, operand: Operand) -> Result<Self> {
        require_whole_tiles(self.name(), &self.extents(), mma, operand)?;
        let vmnk = mma.thread_layout();
        let rank = self.extents().len();
        let inverse = right_inverse(vmnk)?;
        let extents = vmnk.extents();
        if inverse.size() != vmnk.size() {
            refuse!("the thread layout {vmnk} does not number its threads from 0 without a gap");
        }
        let vmnk_coordinate = self.thread(vmnk.size())?.apply_layout(&inverse).digits(&extents);
        let [row, column] = [[1, 3], [2, 3], [1, 2]][operand as usize];
        let index =
            (&vmnk_coordinate[column] * extents[row] + &vmnk_coordinate[row]) * extents[0] + &vmnk_coordinate[0];
        let all = self.view(|view| mma.thrfrg(operand, view))?;
        all.at(0, index)?.view(|view| slice(view, ((.., keep_each_mode(rank)),)))
    }

    /// What this thread reads in a copy, as (values, rows, columns): CuTe's `partition_S`. Where the copy's tile does
    /// not divide the tensor, the threads beyond it do nothing.
    pub fn partition_source(&self, copy: &TiledCopy) -> Result<Self> {
        self.partition_side(copy, Side::Source)
    }

    /// What this thread writes in a copy: CuTe's `partition_D`.
    pub fn partition_destination(&self, copy: &TiledCopy) -> Result<Self> {
        self.partition_side(copy, Side::Destination)
    }

    fn partition_side(&self, copy: &TiledCopy, side: Side) -> Result<Self> {
        let extents = self.extents();
        let mut all = self.view(|view| copy.tidfrg(side, view))?;
        if extents.iter().zip(copy.tile_shape()).any(|(extent, tile)| extent % tile != 0) {
            if self.view.layout().inner().depth() > 1 {
                refuse!("the copy's tile {:?} does not divide the nested view of `{}`", copy.tile_shape(), self.name());
            }
            let last = self.position(self.view.size() - 1)?;
            all.tile_ends.extend(last.coordinates.into_iter().map(|coordinate| coordinate + 1).enumerate());
        }
        all.at(0, self.thread(copy.threads())?)?.view(|view| slice(view, (.., keep_each_mode(extents.len()))))
    }

    /// A fragment, regrouped to line up with the partitions of `copy`. No register moves.
    pub fn retile(&self, copy: &TiledCopy) -> Result<Self> {
        self.view(|view| copy.retile(view))
    }

    /// A fragment or a partition of C as (rows, columns), the shape for reducing rows and for broadcasting along them.
    pub fn as_matrix(&self, mma: &TiledMma) -> Result<Self> {
        let part = mma.partition(Operand::C, &View::identity(mma.operand_tile(Operand::C))?, 0)?;
        let values = part.layout().inner().mode(0)?;
        let extents = self.extents();
        if extents.len() != 3 || extents[0] != values.size() {
            refuse!("`{}` has the extents {extents:?}, which no part of C has", self.name());
        }
        let mut modes = [Vec::new(), Vec::new()];
        let mut step = 1;
        for extent in values.shape().leaves() {
            modes[usize::from(part.coordinate(step)?.leaves()[0] == 0)].push(Layout::new(extent, step)?);
            step *= extent;
        }
        modes[0].push(Layout::new(extents[1], step)?);
        modes[1].push(Layout::new(extents[2], step * extents[1])?);
        let [rows, columns] = modes.map(Layout::from_modes);
        self.view(|view| composition(view, Layout::from_modes([rows?, columns?])?))
    }

    /// A fragment of C as the fragment of A of the same matrix, which has those extents. It is refused unless each
    /// element is in the lane that needs it.
    pub fn as_operand_a(&self, mma: &TiledMma, extents: [i64; 2]) -> Result<Self> {
        require_whole_tiles(self.name(), &extents, mma, Operand::A)?;
        require_whole_tiles(self.name(), &extents, mma, Operand::C)?;
        let matrix = View::counting(Layout::column_major(extents)?);
        let part = |operand, thread| mma.partition(operand, &matrix, thread);
        let c = part(Operand::C, 0)?;
        let a = part(Operand::A, 0)?;
        if c.layout().inner().extents() != self.extents() {
            refuse!("`{}` is no fragment of C with the extents {extents:?}", self.name());
        }
        let slots = composition(&left_inverse(c.layout().inner())?, a.layout().inner());
        let mut stays_in_lane = slots.as_ref().is_ok_and(|slots| {
            slots.offsets().is_ok_and(|slots| {
                slots.into_iter().zip(0..).all(|(slot, i)| slot < c.size() && c.offset(slot) == a.offset(i))
            })
        });
        for thread in 0..mma.thread_layout().size() {
            stays_in_lane &= part(Operand::C, thread)?.offset(0)? == part(Operand::A, thread)?.offset(0)?;
        }
        if !stays_in_lane {
            refuse!("the elements of `{}` would have to leave their lanes to become operand A", self.name());
        }
        self.view(|view| composition(view, slots?))
    }

    /// The same view with the storage's swizzle left out, to plant a fault. It is `None` if there is no swizzle.
    pub(crate) fn without_swizzle(&self) -> Option<Self> {
        let storage = Storage { layout: self.storage.layout.inner().clone().into(), ..Storage::clone(&self.storage) };
        (self.storage.layout.swizzle().bits() > 0).then(|| Self { storage: storage.into(), ..self.clone() })
    }

    /// Where the element at that index of the view would be without the storage's swizzle.
    pub(super) fn unswizzled_position(&self, index: i64) -> Result<Position> {
        let relative = self.view.coordinate(index)?.leaves().into_iter().chain(std::iter::repeat(0));
        let coordinates: Vec<_> =
            self.origin.iter().zip(relative).map(|(origin, relative)| origin + relative).collect();
        let layout = &self.storage.layout;
        let parts =
            coordinates.iter().zip(layout.inner().modes()).map(|(coordinate, mode)| coordinate.apply_layout(&mode));
        let offset = parts.fold(Int::from(layout.offset()), |sum, part| sum + part);
        Ok(Position { coordinates, offset })
    }

    fn position(&self, index: i64) -> Result<Position> {
        let Position { coordinates, offset } = self.unswizzled_position(index)?;
        Ok(Position { coordinates, offset: offset.swizzled(self.storage.layout.swizzle()) })
    }

    /// The places of its elements, in the order of the view.
    pub(super) fn positions(&self) -> Result<Vec<Position>> {
        let size = self.view.size();
        if size > MAX_ELEMENTS {
            refuse!("each thread would handle {size} elements of `{}`: is a partition missing?", self.name());
        }
        (0..size).map(|index| self.position(index)).collect()
    }
}

pub(super) fn require_whole_tiles(name: &str, extents: &[i64], mma: &TiledMma, operand: Operand) -> Result<()> {
    let tile = mma.operand_tile(operand);
    if extents.len() < 2 || extents.iter().zip(tile).any(|(extent, tile)| extent % tile != 0) {
        refuse!("`{name}` has the extents {extents:?}, but the MMA's tile of {operand:?} is {tile:?}");
    }
    Ok(())
}
