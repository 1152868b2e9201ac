//! What is asked for, and where in the machine that is.

use std::sync::OnceLock;

use lanescope_isa::op::Op;
use lanescope_isa::{Pc, Program, Space, ValueFlow};

use super::Stop;
use crate::Error;
use crate::checks::fragments::FragmentContext;
use crate::render::counted;
use crate::shadow::origins::address_of;

/// What to look at.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Query {
    /// An instruction, before and after it is executed.
    Stop(Breakpoint),
    /// Where an element of a tensor came from.
    Element {
        /// The name of one of the launch's tensors.
        tensor: String,
        /// The element's coordinate on each axis.
        coordinates: Vec<u64>,
    },
    /// Why an element of a tensor has its value: its whole computation, by source line.
    Why {
        /// The name of one of the launch's views, or of its tensors if it has none.
        tensor: String,
        /// The element's coordinate on each axis.
        coordinates: Vec<u64>,
    },
}

/// Where to stop. Of a line's instructions only those of the most telling kind count: an `mma`, else one that moves a
/// matrix, else any other access to memory, else any. Each m16n8 tile of a `wgmma` or a `tcgen05.mma` is a visit of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Breakpoint {
    /// The line, counted from 1.
    pub line: u32,
    /// Whether it is a line of the PTX. It is so anyway if the PTX has no line information.
    pub in_ptx: bool,
    /// The end of the source file's path. Without it, the file is the kernel's own.
    pub file: Option<String>,
    /// The block's index in x, y and z.
    pub block: [u32; 3],
    /// The warp's index in that block.
    pub warp: u32,
    /// How many executions by that warp to pass first.
    pub visit: u64,
}

impl Breakpoint {
    /// The first visit of the first warp to a source line.
    pub fn new(line: u32) -> Self {
        Self { line, in_ptx: false, file: None, block: [0; 3], warp: 0, visit: 0 }
    }

    /// The instructions that count, in order.
    fn instructions(&self, program: &Program) -> Result<Vec<Pc>, Error> {
        let pcs = (0..program.code.len() as u32).map(Pc);
        let in_ptx = self.in_ptx || self.file.is_none() && pcs.clone().all(|pc| program[pc].origin.source.is_none());
        // The lines that an instruction can be asked for by.
        let lines = |pc: Pc| -> Vec<u32> {
            if in_ptx {
                return vec![program[pc].origin.line.0];
            }
            let frames = || program.source_lines(program[pc].origin);
            let is_wanted = |file: &str| match &self.file {
                Some(wanted) => std::path::Path::new(file).ends_with(wanted),
                None => frames().last().is_some_and(|own| own.file == file),
            };
            frames().filter(|at| is_wanted(at.file)).map(|at| at.line).collect()
        };
        let rank = |pc: Pc| match &program[pc].op {
            Op::Mma(_) => 0,
            Op::LoadMatrix(..) | Op::StoreMatrix(..) | Op::MoveMatrix(_) | Op::LoadTile(..) | Op::StoreTile(..) => 1,
            Op::MoveTensor(..) => 1,
            op if op.data_flow().destination().is_some() => 2,
            Op::Mbarrier(..) => 2,
            Op::Load(access) if access.address.space != Space::Param => 3,
            Op::Exchange(_) => 4,
            Op::Compute(compute) => match compute.value_flow {
                ValueFlow::Numbers(from, to, _) if from.is_float() || to.is_float() => 5,
                _ => 6,
            },
            _ => 6,
        };
        let here: Vec<_> = pcs.clone().filter(|&pc| lines(pc).contains(&self.line)).collect();
        let Some(best) = here.iter().map(|&pc| rank(pc)).min() else {
            let nearest = pcs.flat_map(lines).min_by_key(|line| line.abs_diff(self.line));
            let what = if in_ptx { "PTX line" } else { "line" };
            return Err(Error::Launch(match nearest {
                Some(nearest) => {
                    format!("no instruction is left of {what} {}; the nearest with one is {nearest}", self.line)
                }
                None => format!("no instruction comes from a file `{}`", self.file.as_deref().unwrap_or_default()),
            }));
        };
        Ok(here.into_iter().filter(|&pc| rank(pc) == best).collect())
    }
}

/// A query, in terms of the machine.
pub(super) enum Target {
    Stop { pcs: Vec<Pc>, cluster: u64, warp: u32, visit: u64, found: Box<OnceLock<Stop>> },
    Element { address: u64, tensor: usize },
}

impl Target {
    pub(super) fn new(context: &FragmentContext, query: &Query) -> Result<Self, Error> {
        let grid = context.grid;
        let launch = grid.launch;
        let refuse = |message| Err(Error::Launch(message));
        match query {
            Query::Stop(at @ Breakpoint { block, warp, visit, .. }) => {
                if (0..3).any(|axis| block[axis] >= launch.grid[axis]) {
                    return refuse(format!("the grid {:?} has no block {block:?}", launch.grid));
                }
                if *warp >= grid.block_warps() {
                    return refuse(format!(
                        "a block has {}, so there is no warp {warp}",
                        counted(grid.block_warps().into(), "warp")
                    ));
                }
                let (cluster, rank) = grid.cluster_of(*block);
                Ok(Self::Stop {
                    pcs: at.instructions(grid.program)?,
                    cluster,
                    warp: rank * grid.block_warps() + warp,
                    visit: *visit,
                    found: Box::default(),
                })
            }
            Query::Element { tensor: name, coordinates } | Query::Why { tensor: name, coordinates } => {
                let infos = &context.shapes.0;
                let Some(tensor) = infos.iter().position(|info| info.name == *name) else {
                    return refuse(format!("there is no tensor `{name}` with elements"));
                };
                let shape = &infos[tensor].extents();
                if coordinates.len() != shape.len() || coordinates.iter().zip(shape).any(|(at, extent)| at >= extent) {
                    return refuse(format!("`{name}` has the shape {shape:?}, and no element {coordinates:?}"));
                }
                let index = coordinates.iter().zip(shape).fold(0, |index, (at, extent)| index * extent + at);
                Ok(Self::Element {
                    address: address_of(infos[tensor].start + index as i64 * infos[tensor].element_bits),
                    tensor,
                })
            }
        }
    }

    /// Whether it stops the warp with that index in its cluster.
    pub(super) fn is_warp(&self, index: u32) -> bool {
        matches!(self, Self::Stop { warp, .. } if *warp == index)
    }

    /// Whether a cluster's origins matter.
    pub(super) fn concerns(&self, index: u64) -> bool {
        !matches!(self, Self::Stop { cluster, .. } if *cluster != index)
    }
}
