//! CuTe's layout algebra at run time. Every answer is that of CUTLASS 4.2, mode for mode.
//!
//! A [`Layout`] is a function from coordinates to offsets, written `shape:stride`. In `(2,3):(3,1)` a step down a
//! column adds 3 and a step along a row adds 1:
//!
//! ```text
//!        0  1  2
//!     0  0  1  2
//!     1  3  4  5
//! ```
//!
//! A single integer is a coordinate too. It counts with the leftmost mode fastest, here down the columns.
//!
//! ```
//! use lanescope_layout::{Layout, composition, right_inverse};
//!
//! let row_major = Layout::new((2, 3), (3, 1))?;
//! assert_eq!(row_major.eval((1, 2))?, 5);
//! assert_eq!(row_major.offsets()?, [0, 3, 1, 4, 2, 5]);
//!
//! // Which coordinate lies at each offset?
//! let inverse = right_inverse(&row_major)?;
//! assert_eq!(inverse.to_string(), "(3,2):(2,1)");
//! assert_eq!(composition(&row_major, &inverse)?.offsets()?, [0, 1, 2, 3, 4, 5]);
//! # Ok::<(), lanescope_layout::Error>(())
//! ```
//!
//! The functions have CuTe's names. Tuples are Rust's own, with `..` for CuTe's `_`, and whatever CuTe prints can be
//! parsed. Most functions take any [`View`]: a layout, a [`SwizzledLayout`] or a [`Tensor`].
//!
//! | to | see |
//! | --- | --- |
//! | regroup | [`flatten`], [`group`], [`zip`], [`coalesce`], [`filter`], [`slice()`] |
//! | compose and invert | [`composition`], [`complement`], [`right_inverse`], [`left_inverse`] |
//! | cut into tiles | [`logical_divide`] and its variants, [`local_tile`], [`local_partition`] |
//! | repeat | [`logical_product`] and its variants, [`blocked_product`], [`raked_product`], [`tile_to_shape`] |
//! | change the element | [`upcast`], [`downcast`], [`recast`], [`max_common_vector`] |
//! | give each thread its part | [`TiledMma`], [`TiledCopy`], and the tables of [`atom`] |
//! | count bank conflicts | [`TiledCopy::on_shared`], [`banks`] |
//! | read Triton's layouts | [`triton`] |
//! | see what happened | [`explain()`], [`picture`], [`calc`] |
//!
//! Where CuTe would stop at a static assertion, an operation gives an [`Error`]. So it does on overflow, beyond 64
//! levels of nesting and beyond 1,024 leaves. Each function states its law. In the few places where CuTe's answer
//! breaks that law, the function gives CuTe's answer, and [`explain()`] warns.

mod algebra;
pub mod atom;
pub mod banks;
pub mod calc;
mod compact;
mod error;
mod eval;
mod explain;
mod layout;
mod leaf;
mod limits;
pub mod picture;
mod swizzle;
mod tensor;
mod tiled;
pub mod triton;
mod tuple;
mod view;

pub use algebra::*;
pub use compact::make_fragment_like;
pub use error::{Error, Result};
pub use explain::{Explanation, Step, explain};
pub use layout::Layout;
pub use limits::with_max_leaves;
pub use swizzle::{Swizzle, SwizzledLayout};
pub use tensor::Tensor;
pub use tiled::{Operand, Side, TiledCopy, TiledMma};
pub use tuple::{Coord, IntTuple, Tiler};
pub use view::{AnyLayout, View};
