//! The matrix instructions. Which lane holds what comes from the atom table of `lanescope_layout`.
//!
//! `forms` says which instructions exist, `operands` where their elements lie, and `kernels` what they compute.

mod forms;
mod instruction_descriptor;
mod kernels;
mod mma;
mod operands;

pub use forms::{Form, Kind, Sum, Types};
pub use instruction_descriptor::{InstructionDescriptor, ProductKind};
pub use mma::{Field, Mma, MmaCache, OperandLocation};
pub use operands::fragment::Matrix;
pub(crate) use operands::route::ByteRoute;
pub use operands::route::Route;
pub use operands::scales::Scaling;
pub(crate) use operands::tile::FragmentRole;
pub use operands::tile::{Tile, TileAccess};
