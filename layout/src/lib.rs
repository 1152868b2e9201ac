//! CuTe's layout algebra at run time, and the tensor-core atoms as layouts.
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
//! let row_major: Layout = "(2,3):(3,1)".parse()?;
//! assert_eq!(row_major.eval(&"(1,2)".parse()?)?, 5);
//! assert_eq!(row_major.offsets()?, [0, 3, 1, 4, 2, 5]);
//!
//! // Which coordinate lies at each offset?
//! let inverse = right_inverse(&row_major)?;
//! assert_eq!(inverse.to_string(), "(3,2):(2,1)");
//! assert_eq!(composition(&row_major, &inverse)?.offsets()?, [0, 1, 2, 3, 4, 5]);
//! # Ok::<(), lanescope_layout::Error>(())
//! ```
//!
//! The [`atom`] module says which lane holds which matrix element, in the same terms.

mod algebra;
pub mod atom;
mod error;
mod layout;
mod parse;
mod swizzle;
mod tuple;

pub use algebra::{coalesce, composition, left_inverse, right_inverse};
pub use error::Error;
pub use layout::Layout;
pub use swizzle::{Swizzle, SwizzledLayout};
pub use tuple::IntTuple;
