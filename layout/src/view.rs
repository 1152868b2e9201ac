//! What the algebra applies to. An operation changes the inner layout, and what stands in front of it stays.

use crate::error::Result;
use crate::leaf::Axis;
use crate::swizzle::Front;
use crate::{Layout, SwizzledLayout};

/// A [`Layout`], a [`SwizzledLayout`] or a [`Tensor`](crate::Tensor). An operation gives back the type that it took.
pub trait View: Parts {}

/// A [`Layout`] or a [`SwizzledLayout`]: a view without storage, whose elements can therefore be changed for others.
pub trait AnyLayout: View {}

/// Not exported, so that the two traits are sealed.
pub trait Parts: Sized {
    fn inner(&self) -> &Layout;

    fn front(&self) -> Front;

    /// The same storage and origin under another layout. A plain layout is only ever given an empty front.
    fn rebuilt(&self, front: Front, inner: Layout) -> Self;

    /// Moves the origin, if there is one.
    fn advance(&mut self, _axis: Axis, _distance: i64) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn map(&self, change: impl FnOnce(&Layout) -> Result<Layout>) -> Result<Self> {
        change(self.inner()).map(|inner| self.rebuilt(self.front(), inner))
    }
}

impl View for Layout {}
impl AnyLayout for Layout {}

impl Parts for Layout {
    fn inner(&self) -> &Layout {
        self
    }

    fn front(&self) -> Front {
        Front::NONE
    }

    fn rebuilt(&self, _: Front, inner: Layout) -> Self {
        inner
    }

    #[inline]
    fn map(&self, change: impl FnOnce(&Layout) -> Result<Layout>) -> Result<Self> {
        change(self)
    }
}

impl View for SwizzledLayout {}
impl AnyLayout for SwizzledLayout {}

impl Parts for SwizzledLayout {
    fn inner(&self) -> &Layout {
        &self.layout
    }

    fn front(&self) -> Front {
        self.front
    }

    fn rebuilt(&self, front: Front, inner: Layout) -> Self {
        Self { front, layout: inner }
    }
}
