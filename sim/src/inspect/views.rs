//! What an inspection shows. Its serialized form is the JSON of `lanescope inspect`.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Location, Traffic};

/// The answer to a [`Query`](super::Query). [`Text`](crate::Text) renders it for a terminal.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// The version of this format.
    pub schema: u32,
    /// The kernel's name.
    pub kernel: String,
    /// The answer for a breakpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
    /// The answer for an element.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
    /// The answer to [`Query::Why`](super::Query::Why).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<crate::why::Why>,
}

/// One execution of one instruction.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stop {
    /// Its kind, such as `mma`.
    pub op: &'static str,
    /// Every frame of its place, innermost first.
    pub locations: Vec<Location>,
    /// The block's index in x, y and z.
    pub block: [u32; 3],
    /// The warp's index in that block.
    pub warp: u32,
    /// Which of the warp's visits to the line it is, counted from 0.
    pub visit: u64,
    /// The lanes that execute it, as bits.
    pub lanes: u32,
    /// Its inputs before, then its outputs after.
    pub operands: Vec<Operand>,
    /// The descriptors, tensor maps and `mbarrier`s that it uses.
    pub objects: Vec<Object>,
    /// The rows of an `ldmatrix` or `stmatrix`: one for each lane that gives an address.
    pub route: Vec<RouteRow>,
    /// The tile of shared memory that it touches, if any.
    pub tile: Option<SharedTile>,
    /// The lanes of tensor memory that it touches, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tensor_memory: Vec<TensorLane>,
}

/// The columns of one lane of tensor memory that an instruction touches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TensorLane {
    /// The lane's number, from 0 to 127.
    pub lane: u32,
    /// For each column: the thread that moves it, and where its value came from.
    pub columns: BTreeMap<u32, (usize, String)>,
}

/// Something opaque, decoded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Object {
    /// Such as `the descriptor of A`, or `the mbarrier at smem+0x400`.
    pub name: String,
    /// The name and the value of each field.
    pub fields: Vec<(&'static str, String)>,
}

/// Some registers of a warp.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Operand {
    /// `A`, `B`, `C` or `D` of an `mma`; else `address`, `source`, `data`, `inputs` or `outputs`.
    pub name: &'static str,
    /// Names by position, such as `a0`.
    pub registers: Vec<String>,
    /// For each lane and each register, the values in it, lowest first. A lane that takes no part has none.
    pub lanes: Vec<Vec<Vec<Value>>>,
    /// For each lane and each register, where its values came from together, such as `A[0, 0..2]`.
    pub origins: Vec<Vec<String>>,
    /// The operand as a matrix, if the instruction is an `mma`.
    pub matrix: Option<Matrix>,
    /// The load that its first register came through.
    pub loaded_at: Vec<Location>,
}

/// A number in a register.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Value {
    /// Its bits, in hexadecimal.
    pub bits: String,
    /// Its value, if its type is known. JSON has `null` for infinities and NaN too.
    pub number: Option<f64>,
    /// An element such as `A[0, 8]`, a result such as `A[0, :]·B[:, 8]`, an address, or why it has no place.
    pub origin: Option<String>,
}

/// An operand of an `mma` in rows and columns. A is M×K, B is N×K, and C and D are M×N.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Matrix {
    /// What each row is, such as `A[0, :]`. Empty if the origins do not form a matrix.
    pub rows: Vec<String>,
    /// The k of each column, or its coordinates in B's tensor.
    pub columns: Vec<String>,
    /// Where each element is held, row by row.
    pub holders: Vec<Vec<Holder>>,
}

/// Where a value is among an [`Operand`]'s lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// The lane.
    pub lane: usize,
    /// The register's position.
    pub register: usize,
    /// The value's position in it.
    pub part: usize,
}

/// One row of an 8×8 matrix, between shared memory and registers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RouteRow {
    /// The lane that gives its address.
    pub lane: usize,
    /// The address, as `tile+0x40`.
    pub address: String,
    /// The first of its four banks.
    pub bank: u32,
    /// Where its 16 bytes came from.
    pub elements: String,
    /// For each of its eight 16-bit parts, where that is in the registers.
    pub holders: Vec<Holder>,
}

/// The rows of banks that an instruction touches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SharedTile {
    /// The rows, ordered by address.
    pub rows: Vec<TileRow>,
    /// What this one execution costs.
    #[serde(flatten)]
    pub traffic: Traffic,
}

/// 128 bytes of shared memory, from bank 0 to bank 31.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TileRow {
    /// Its address in shared memory.
    pub address: u32,
    /// Its address, as `tile+0x80`.
    pub name: String,
    /// Its eight chunks, of four banks each.
    pub chunks: Vec<Chunk>,
}

/// 16 bytes of shared memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Chunk {
    /// Where they came from, after the instruction.
    pub elements: String,
    /// Where the first of the bytes came from.
    pub first: String,
    /// The lanes that touch them, as bits.
    pub lanes: u32,
}

/// Where an element came from.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Trace {
    /// Such as `C[17, 3]`.
    pub element: String,
    /// How often it was written.
    pub stores: u64,
    /// The first 64 stores, in block order.
    pub departures: Vec<Departure>,
    /// Why the run ended early, if it did.
    pub note: Option<String>,
}

/// One store of an element.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Departure {
    /// `store`, `atomic` or `wmma.store`.
    pub op: &'static str,
    /// Every frame of its place.
    pub locations: Vec<Location>,
    /// The block's index in x, y and z.
    pub block: [u32; 3],
    /// The warp's index in that block.
    pub warp: u32,
    /// The lane in that warp.
    pub lane: usize,
    /// What was stored. An atomic's bits are not known.
    pub value: Value,
    /// The instructions and the shared address that it came through before, latest first.
    pub way: Vec<String>,
    /// The `mma`s that added to it, in their order.
    pub steps: Vec<Step>,
    /// How many `mma`s before the last one are left out of `steps`.
    pub omitted: u64,
}

/// What one `mma` added to one result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// Every frame of its place.
    pub locations: Vec<Location>,
    /// The index in its block of the warp that executed the `mma`.
    pub warp: u32,
    /// Where it left the result in D.
    pub result: Holder,
    /// The row of A and that of B, slot by slot.
    pub elements: [String; 2],
    /// Where the two rows were held in A and in B.
    pub holders: [Vec<Holder>; 2],
}
