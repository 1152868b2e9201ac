//! The matrix instructions. Which lane holds what comes from the atom table of `lanescope_layout`.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod mma;
mod operand;
#[cfg(target_arch = "x86_64")]
mod plan;
mod reference;
mod route;
mod sparse;
mod tile;

pub use mma::{Field, Form, Kind, Mma, Sum, Types};
pub use operand::Matrix;
pub use route::Route;
pub(crate) use tile::Role;
pub use tile::{Tile, TileAccess};
