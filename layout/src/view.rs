//! The types that the algebra applies to. An operation changes the inner layout, and keeps the swizzle and the storage.

use crate::error::Result;
use crate::leaf::Axis;
use crate::swizzle::OuterSwizzle;
use crate::{Layout, SwizzledLayout};

/// A [`Layout`], a [`SwizzledLayout`] or a [`Tensor`](crate::Tensor). An operation gives back the type that it took.
pub trait View: ViewParts {}

/// A [`Layout`] or a [`SwizzledLayout`]. It has no storage, so products, inverses and casts apply to it.
pub trait AnyLayout: View {}

/// The parts of a view. The trait is not exported, which seals [`View`] and [`AnyLayout`].
pub trait ViewParts: Sized {
    fn inner(&self) -> &Layout;

    fn outer(&self) -> OuterSwizzle;

    /// The same storage and origin under another layout. A plain layout is only ever given `OuterSwizzle::NONE`.
    fn with_layout(&self, outer: OuterSwizzle, inner: Layout) -> Self;

    /// Moves the origin, if there is one.
    fn advance(&mut self, _axis: Axis, _distance: i64) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn map(&self, change: impl FnOnce(&Layout) -> Result<Layout>) -> Result<Self> {
        change(self.inner()).map(|inner| self.with_layout(self.outer(), inner))
    }
}

impl View for Layout {}
impl AnyLayout for Layout {}

impl ViewParts for Layout {
    fn inner(&self) -> &Layout {
        self
    }

    fn outer(&self) -> OuterSwizzle {
        OuterSwizzle::NONE
    }

    fn with_layout(&self, _: OuterSwizzle, inner: Layout) -> Self {
        inner
    }

    #[inline]
    fn map(&self, change: impl FnOnce(&Layout) -> Result<Layout>) -> Result<Self> {
        change(self)
    }
}

impl View for SwizzledLayout {}
impl AnyLayout for SwizzledLayout {}

impl ViewParts for SwizzledLayout {
    fn inner(&self) -> &Layout {
        &self.layout
    }

    fn outer(&self) -> OuterSwizzle {
        self.outer
    }

    fn with_layout(&self, outer: OuterSwizzle, inner: Layout) -> Self {
        Self { outer, layout: inner }
    }
}
