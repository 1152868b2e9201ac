//! A shape with a stride: building one, taking it apart, and printing it.

use std::fmt;

use crate::IntTuple;
use crate::error::{Result, checked_product, checked_sum, refuse};
use crate::leaf::{Axis, Leaf, Leaves};
use crate::limits::{check_count, check_depth};

/// A function from coordinates to offsets: the inner product of a coordinate with the stride.
///
/// It parses from what CuTe prints, and prints the same without underscores.
///
/// ```
/// use lanescope_layout::Layout;
///
/// let a = Layout::new((2, (2, 2)), (4, (2, 1)))?;
/// assert_eq!(a, "(_2,(_2,_2)):(_4,(_2,_1))".parse()?);
/// assert_eq!((a.size(), a.rank(), a.depth()), (8, 2, 2));
/// assert_eq!(a.mode(1)?.to_string(), "(2,2):(2,1)");
/// # Ok::<(), lanescope_layout::Error>(())
/// ```
#[derive(PartialEq, Eq, Hash)]
pub struct Layout {
    /// All extents are positive, and their product fits 64 bits. An empty list is the layout `():()`.
    leaves: Leaves,
}

impl Layout {
    /// `shape:stride`. The two must be nested alike, extents must be positive, and the size must fit 64 bits.
    pub fn new(shape: impl Into<IntTuple>, stride: impl Into<IntTuple>) -> Result<Self> {
        let shape = shape.into();
        let stride = stride.into();
        Self::zipped(&shape, &stride, 0).map_err(|error| error.within(format_args!("in {shape}:{stride}")))
    }

    pub(crate) fn zipped(shape: &IntTuple, stride: &IntTuple, depth: usize) -> Result<Self> {
        check_depth(depth)?;
        match (shape, stride) {
            (&IntTuple::Int(extent), &IntTuple::Int(stride)) => Self::leaf(extent, stride),
            (IntTuple::Tuple(shapes), IntTuple::Tuple(strides)) if shapes.len() == strides.len() => {
                Self::try_from_modes(
                    shapes.iter().zip(strides).map(|(shape, stride)| Self::zipped(shape, stride, depth + 1)),
                )
            }
            _ => refuse!(Invalid, "the shape {shape} and the stride {stride} are nested differently"),
        }
    }

    /// The layout `extent:stride`.
    #[inline]
    pub(crate) fn leaf(extent: i64, stride: i64) -> Result<Self> {
        if extent < 1 {
            refuse!(Invalid, "the extent {extent} is not positive");
        }
        Ok(Self { leaves: Leaves::from_slice(&[Leaf::new(extent, checked_product(stride, 1)?)]) })
    }

    /// The layout whose top-level modes are `modes`: CuTe's `make_layout(a, b, …)`.
    pub fn from_modes(modes: impl IntoIterator<Item = Layout>) -> Result<Self> {
        Self::try_from_modes(modes.into_iter().map(Ok))
    }

    #[inline]
    pub(crate) fn try_from_modes(modes: impl IntoIterator<Item = Result<Layout>>) -> Result<Self> {
        let mut leaves = Leaves::new();
        for mode in modes {
            mode?.append_as_mode(&mut leaves)?;
        }
        Self::checked(leaves)
    }

    /// Adds this layout to the leaves of a tuple, as its next mode.
    #[inline]
    pub(crate) fn append_as_mode(&self, tuple: &mut Leaves) -> Result<()> {
        if self.leaves.is_empty() {
            refuse!(Invalid, "an empty tuple cannot be a mode");
        }
        for leaf in &self.leaves {
            tuple.push(Leaf {
                depth: leaf.depth + 1,
                common_depth: leaf.common_depth + u8::from(!tuple.is_empty()),
                ..*leaf
            });
        }
        check_count(tuple.len())
    }

    /// Makes a layout from leaves that are nested already, and have positive extents.
    #[inline]
    pub(crate) fn checked(leaves: Leaves) -> Result<Self> {
        let mut size = 1;
        let mut depth = 0;
        for leaf in &leaves {
            size = checked_product(size, leaf.extent).map_err(|error| error.within("the size"))?;
            depth = leaf.depth.max(depth);
        }
        check_count(leaves.len())?;
        check_depth(depth.into())?;
        Ok(Self { leaves })
    }

    /// A flat layout, as CuTe writes it: `1:0` for no leaf, and no brackets around one.
    #[inline]
    pub(crate) fn flat(mut leaves: Leaves) -> Result<Self> {
        if leaves.is_empty() {
            leaves.push(Leaf::UNIT);
        }
        let depth = u8::from(leaves.len() > 1);
        for (i, leaf) in leaves.iter_mut().enumerate() {
            leaf.depth = depth;
            leaf.common_depth = u8::from(i > 0);
        }
        Self::checked(leaves)
    }

    /// The same nesting, with each leaf changed.
    pub(crate) fn map_leaves(&self, mut change: impl FnMut(Leaf) -> Result<Leaf>) -> Result<Self> {
        let changed =
            |&leaf: &Leaf| change(leaf).map(|new| Leaf { depth: leaf.depth, common_depth: leaf.common_depth, ..new });
        Self::checked(self.leaves.iter().map(changed).collect::<Result<_>>()?)
    }

    #[inline]
    pub(crate) fn leaves(&self) -> &[Leaf] {
        &self.leaves
    }

    pub(crate) fn is_tuple(&self) -> bool {
        self.leaves.first().is_none_or(|leaf| leaf.depth > 0)
    }

    /// Refuses the layout of an identity tensor.
    #[inline]
    pub(crate) fn reject_coordinate_strides(&self) -> Result<()> {
        match self.leaves.iter().find(|leaf| leaf.axis != Axis::NONE) {
            Some(leaf) => refuse!(Invalid, "the mode {leaf} of {self} gives coordinates, where offsets are needed"),
            None => Ok(()),
        }
    }

    /// The extents.
    pub fn shape(&self) -> IntTuple {
        self.nested(|leaf| leaf.extent)
    }

    /// What one step in each mode adds to the offset. Of a coordinate stride such as `8@1`, it gives the 8.
    pub fn stride(&self) -> IntTuple {
        self.nested(|leaf| leaf.stride)
    }

    fn nested(&self, part: fn(&Leaf) -> i64) -> IntTuple {
        if self.is_tuple() {
            self.modes().map(|mode| mode.nested(part)).collect()
        } else {
            IntTuple::Int(part(&self.leaves[0]))
        }
    }

    /// The number of coordinates.
    #[inline]
    pub fn size(&self) -> i64 {
        self.leaves.iter().map(|leaf| leaf.extent).product()
    }

    /// The length of the memory that it spans: 1 + Σ (extent − 1) · |stride|.
    pub fn cosize(&self) -> Result<i64> {
        self.reject_coordinate_strides()?;
        self.leaves
            .iter()
            .try_fold(1, |span, leaf| checked_sum(span, checked_product(leaf.extent - 1, leaf.stride.abs())?))
    }

    /// The number of top-level modes.
    pub fn rank(&self) -> usize {
        self.leaves.iter().filter(|leaf| leaf.common_depth <= 1).count()
    }

    /// How deep its tuples are nested: 0 for `8:1`, and 1 for `(8):(1)`.
    pub fn depth(&self) -> usize {
        self.leaves.iter().map(|leaf| leaf.depth).max().unwrap_or(1).into()
    }

    /// The top-level modes, each as a layout. A layout that is not a tuple has one mode: itself.
    #[inline]
    pub fn modes(&self) -> impl Iterator<Item = Layout> + '_ {
        let lifted =
            |leaf: &Leaf| Leaf { depth: leaf.depth.max(1) - 1, common_depth: leaf.common_depth.max(1) - 1, ..*leaf };
        let modes = self.leaves.chunk_by(|_, next| next.common_depth > 1);
        modes.map(move |mode| Self { leaves: mode.iter().map(lifted).collect() })
    }

    /// One top-level mode: CuTe's `layout<index>(a)`.
    pub fn mode(&self, index: usize) -> Result<Self> {
        let Some(mode) = self.modes().nth(index) else {
            refuse!(Invalid, "{self} has rank {}, so it has no mode {index}", self.rank())
        };
        Ok(mode)
    }

    /// The mode at the end of a path, such as `[1, 0]` for mode 0 of mode 1.
    pub(crate) fn descend(&self, path: impl IntoIterator<Item = usize>) -> Result<Self> {
        path.into_iter().try_fold(self.clone(), |layout, index| layout.mode(index))
    }

    /// The size of each top-level mode: CuTe's `product_each(shape(a))`.
    pub fn extents(&self) -> Vec<i64> {
        self.modes().map(|mode| mode.size()).collect()
    }

    fn write(
        &self,
        f: &mut fmt::Formatter<'_>,
        part: fn(&mut fmt::Formatter<'_>, &Leaf) -> fmt::Result,
    ) -> fmt::Result {
        let repeat = |f: &mut fmt::Formatter<'_>, text, times| (0..times).try_for_each(|_| f.write_str(text));
        let mut open = 0;
        for (i, leaf) in self.leaves.iter().enumerate() {
            repeat(f, ")", open - leaf.common_depth)?;
            repeat(f, ",", u8::from(i > 0))?;
            repeat(f, "(", leaf.depth - leaf.common_depth)?;
            part(f, leaf)?;
            open = leaf.depth;
        }
        if self.leaves.is_empty() { f.write_str("()") } else { repeat(f, ")", open) }
    }
}

impl Clone for Layout {
    /// Copies the leaves at once, where a derived `clone` would take them one by one.
    #[inline]
    fn clone(&self) -> Self {
        Self { leaves: Leaves::from_slice(&self.leaves) }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, |f, leaf| write!(f, "{}", leaf.extent))?;
        f.write_str(":")?;
        self.write(f, |f, leaf| write!(f, "{}{}", leaf.stride, leaf.axis))
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
