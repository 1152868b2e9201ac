//! A layout as a function.

use crate::error::{Result, checked_product, checked_sum, refuse};
use crate::leaf::{Leaf, digits};
use crate::{IntTuple, Layout};

/// The limit on the length of [`Layout::offsets`].
const MAX_OFFSETS: i64 = 1 << 26;

impl Layout {
    /// The offset of a coordinate: CuTe's `a(c)` and `crd2idx`.
    ///
    /// An integer that stands for a nested mode is split with the leftmost leaf fastest. As in CuTe, no bound is
    /// checked: the last leaf takes whatever is left.
    ///
    /// ```
    /// # use lanescope_layout::*;
    /// let a = Layout::new((2, (2, 2)), (4, (2, 1)))?;
    /// assert_eq!([a.eval((1, (0, 1)))?, a.eval((1, 2))?, a.eval(5)?], [5, 5, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn eval(&self, coordinate: impl Into<IntTuple>) -> Result<i64> {
        self.reject_coordinate_strides()?;
        let mut offset = 0;
        self.walk(&coordinate.into(), &mut |leaf, digit| {
            offset = checked_sum(offset, checked_product(digit, leaf.stride)?)?;
            Ok(())
        })?;
        Ok(offset)
    }

    /// `origin` plus the value at a coordinate, whether the strides move offsets or coordinates.
    pub(crate) fn eval_from(&self, mut origin: IntTuple, coordinate: &IntTuple) -> Result<IntTuple> {
        self.walk(coordinate, &mut |leaf, digit| leaf.axis.advance(&mut origin, checked_product(digit, leaf.stride)?))?;
        Ok(origin)
    }

    /// Visits each leaf with its digit of the coordinate.
    fn walk(&self, coordinate: &IntTuple, visit: &mut dyn FnMut(&Leaf, i64) -> Result<()>) -> Result<()> {
        match coordinate {
            &IntTuple::Int(index) => {
                digits(self.leaves(), checked_product(index, 1)?).try_for_each(|(leaf, digit)| visit(leaf, digit))
            }
            IntTuple::Tuple(parts) => {
                self.require_modes(parts.len(), coordinate)?;
                self.modes().zip(parts).try_for_each(|(mode, part)| mode.walk(part, visit))
            }
        }
    }

    /// Refuses a coordinate with `count` entries, unless this is a tuple of as many modes.
    pub(crate) fn require_modes(&self, count: usize, coordinate: &dyn std::fmt::Display) -> Result<()> {
        if !self.is_tuple() || self.rank() != count {
            refuse!(Invalid, "the coordinate {coordinate} does not fit the shape {}", self.shape());
        }
        Ok(())
    }

    /// The offsets of the coordinates `0..size`, for layouts of up to 2<sup>26</sup> coordinates.
    pub fn offsets(&self) -> Result<Vec<i64>> {
        if self.size() > MAX_OFFSETS {
            refuse!(TooLarge, "{self} has {} offsets, and at most {MAX_OFFSETS} are listed", self.size());
        }
        self.cosize()?;
        let mut offsets = Vec::with_capacity(self.size() as usize);
        offsets.push(0);
        for leaf in self.leaves() {
            let block = offsets.len();
            for i in block..block * leaf.extent as usize {
                offsets.push(offsets[i - block] + leaf.stride);
            }
        }
        Ok(offsets)
    }

    /// The coordinate that has this offset, with one integer for each top-level mode: CuTe's `get_flat_coord`.
    ///
    /// It divides by each stride, so it is right for the offsets of a layout whose strides divide one another.
    ///
    /// ```
    /// # use lanescope_layout::*;
    /// assert_eq!(Layout::new((3, 4), (4, 1))?.coordinate_of(5)?, [1, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn coordinate_of(&self, offset: i64) -> Result<Vec<i64>> {
        self.reject_coordinate_strides()?;
        let offset = checked_product(offset, 1)?;
        let digit = |leaf: &Leaf| match leaf.stride {
            _ if leaf.extent == 1 => Ok(0),
            0 => refuse!(Invalid, "all of the mode {leaf} of {self} has one offset, so that has no single coordinate"),
            stride => Ok(offset / stride % leaf.extent),
        };
        let index =
            |mode: Self| mode.leaves().iter().try_rfold(0, |index, leaf| Ok(index * leaf.extent + digit(leaf)?));
        self.modes().map(index).collect()
    }
}
