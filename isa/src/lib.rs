//! PTX text to typed operations, and what each computes on NVIDIA hardware.
//!
//! ```text
//! text ─ syntax ─▶ Module ─ placed in memory ─▶ Image ─ decode ─▶ ir ─ ptxas ─▶ Program
//! ```
//!
//! This crate is the inside of `lanescope-sim`, which is the interface to build on. It does no I/O.

mod atomic;
mod decode;
mod error;
mod float;
mod gpu;
mod image;
mod ir;
mod lanes;
mod limits;
mod matrix;
pub mod op;
mod program;
mod ptxas;
mod reach;
mod scalar;
mod shared;
mod simd;
mod source;
mod syntax;
mod tensor_map;
mod types;
mod variable;
mod warp;

pub use atomic::{Atomic, Reduction};
pub use error::{Problem, PtxLine};
pub use gpu::{Accumulation, Cost, Gpu, Speeds};
pub use image::Image;
pub use lanes::{LANES, Lanes, Registers, Row, Slot};
pub use limits::Limits;
pub use matrix::{
    Field, Form, InstructionDescriptor, Kind as FormKind, Matrix, Mma, MmaCache, OperandLocation, ProductKind, Route,
    Scaling, Sum, Tile, TileAccess, Types,
};
pub use program::{CompileOptions, Frame, Function, Instruction, Language, Origin, Pc, Program, Span};
pub use ptxas::{Rewrites, listing};
pub use scalar::{ArithmeticKind, BitMove, BitOperation, Compute, RealFunction, RealOperation, ValueFlow};
pub use shared::{PeerAddress, SharedLayout, SharedVariable};
pub use simd::{prefetch, vectorized};
pub use source::{SourceFiles, SourceId, SourceLine};
pub use syntax::{Kernel, Module, Parameter, link, significant_tokens, with_explicit_rounding};
pub use tensor_map::{
    HardwareMap, TENSOR_MAP_BYTES, decode_hardware_tensor_map, decode_tensor_map, encode_tensor_map, find_tensor_maps,
};
pub use types::{Space, Type};
pub use variable::Variable;
pub use warp::{Exchange, Shuffle, Vote};
