//! Layouts without gaps, from a shape and an order.

use crate::error::{Result, refuse};
use crate::leaf::{Axis, Leaf};
use crate::limits::check_depth;
use crate::{IntTuple, Layout, View, tiled_product};

impl Layout {
    /// The compact layout with the leftmost leaf fastest: CuTe's `make_layout(shape)`. A leaf of extent 1 gets stride
    /// 0.
    ///
    /// ```
    /// # use lanescope_layout::*;
    /// assert_eq!(Layout::column_major((2, (1, 4)))?.to_string(), "(2,(1,4)):(1,(0,2))");
    /// assert_eq!(Layout::row_major((2, (1, 4)))?.to_string(), "(2,(1,4)):(4,(0,1))");
    /// assert_eq!(Layout::ordered((2, 3, 4), (1, 2, 0))?.to_string(), "(2,3,4):(4,8,1)");
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn column_major(shape: impl Into<IntTuple>) -> Result<Self> {
        match shape.into() {
            IntTuple::Int(extent) => Self::leaf(extent, i64::from(extent > 1)),
            shape => Self::zipped(&shape, &shape, 0)?.compact_by(|position, _| position),
        }
    }

    /// The compact layout with the rightmost leaf fastest: CuTe's `LayoutRight`.
    pub fn row_major(shape: impl Into<IntTuple>) -> Result<Self> {
        let shape = shape.into();
        Self::zipped(&shape, &shape, 0)?.compact_by(|position, _| std::cmp::Reverse(position))
    }

    /// The compact layout whose modes follow one another by rising `order`: CuTe's `make_ordered_layout`. Modes of
    /// equal order start at the same stride.
    pub fn ordered(shape: impl Into<IntTuple>, order: impl Into<IntTuple>) -> Result<Self> {
        let layout = Self::column_major(shape)?;
        let mut keys = Vec::new();
        layout.assign_order(&order.into(), &mut keys)?;
        layout.compact(|before, leaf| keys[before].0 < keys[leaf].0 || keys[before] == keys[leaf] && before < leaf)
    }

    /// Appends a key for each leaf: its entry of `order`, and the index of the first leaf that this entry covers.
    fn assign_order(&self, order: &IntTuple, keys: &mut Vec<(i64, usize)>) -> Result<()> {
        match order {
            &IntTuple::Int(entry) => keys.resize(keys.len() + self.leaves().len(), (entry, keys.len())),
            IntTuple::Tuple(parts) if self.is_tuple() && self.rank() == parts.len() => {
                for (mode, part) in self.modes().zip(parts) {
                    mode.assign_order(part, keys)?;
                }
            }
            _ => refuse!(Invalid, "the order {order} does not fit the shape {}", self.shape()),
        }
        Ok(())
    }

    /// The layout that maps each coordinate to itself: CuTe's `make_identity_layout`.
    pub(crate) fn identity(shape: &IntTuple, depth: usize) -> Result<Self> {
        check_depth(depth)?;
        let identity_of_mode = |(i, mode)| {
            Self::identity(mode, depth + 1)?.map_leaves(|leaf| Ok(Leaf { axis: leaf.axis.inside(i)?, ..leaf }))
        };
        match shape {
            &IntTuple::Int(extent) => Self::leaf(extent, 1),
            IntTuple::Tuple(modes) => Self::try_from_modes(modes.iter().enumerate().map(identity_of_mode)),
        }
    }

    fn compact_by<K: Ord>(&self, key: impl Fn(usize, &Leaf) -> K) -> Result<Self> {
        let key = |position| key(position, &self.leaves()[position]);
        self.compact(|before, leaf| key(before) < key(leaf))
    }

    /// The same shape, where a leaf's stride is the product of the extents of the leaves that precede it.
    fn compact(&self, precedes: impl Fn(usize, usize) -> bool) -> Result<Self> {
        let leaves = self.leaves();
        let mut positions = 0..;
        self.map_leaves(|Leaf { extent, .. }| {
            let position = positions.next().unwrap_or_default();
            let before = (0..leaves.len()).filter(|&other| precedes(other, position));
            Ok(Leaf::new(extent, if extent == 1 { 0 } else { before.map(|other| leaves[other].extent).product() }))
        })
    }
}

/// Registers for one thread's slice `a`: a compact layout of the same shape, whose mode 0 is column-major and whose
/// other leaves keep the order of their strides. Leaves of stride 0 in mode 0 take no room.
///
/// Strides that depend on the thread index count as larger than all others, from left to right.
///
/// ```
/// # use lanescope_layout::*;
/// let part = Layout::new(((2, 2), 8, 4), ((1, 8), 1024, 16))?;
/// assert_eq!(make_fragment_like(&part)?.to_string(), "((2,2),8,4):((1,2),16,4)");
/// # Ok::<(), Error>(())
/// ```
pub fn make_fragment_like(a: &impl View) -> Result<Layout> {
    let a = a.inner();
    if a.rank() <= 1 {
        return Layout::column_major(a.shape());
    }
    let is_broadcast = |leaf: &Leaf| leaf.stride == 0 && leaf.axis == Axis::NONE;
    let mut stride = 1;
    let values = a.mode(0)?.map_leaves(|leaf| {
        let room = if is_broadcast(&leaf) { 1 } else { leaf.extent };
        stride *= room;
        Ok(Leaf::new(leaf.extent, if room == 1 { 0 } else { stride / room }))
    })?;
    let rests = Layout::from_modes(a.modes().skip(1))?;
    rests.reject_coordinate_strides()?;
    let order = |position, leaf: &Leaf| if leaf.is_dynamic { (true, position as i64) } else { (false, leaf.stride) };
    tiled_product(&values, rests.compact_by(order)?)
}
