//! Executes one cluster: its blocks, their warps and barriers, the warps' paths through the code, and their accesses.

mod access;
mod asynchronous;
mod bad_address;
mod barrier;
mod block;
mod bounds;
mod bulk;
mod calls;
mod cluster;
mod deadlock;
mod fault;
mod grid;
mod launch_control;
mod matrix;
mod mbarrier;
mod names;
mod paths;
mod printf;
mod regions;
mod rendezvous;
mod special;
mod stall;
mod tensor_cores;
mod tensor_memory;
mod warp;
mod warpgroup;
mod window;

pub(crate) use bounds::Bounds;
pub(crate) use cluster::{Cluster, EndedCluster};
pub(crate) use fault::Fault;
pub(crate) use grid::Grid;
pub(crate) use launch_control::CANCELLING_GROUP;
pub(crate) use mbarrier::MbarrierState;
pub(crate) use names::source_name;
pub(crate) use printf::MAX_OUTPUT_BYTES;
