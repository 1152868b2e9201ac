//! A fault in the kernel, as a value.

use lanescope_isa::{Lanes, Pc};

use super::paths::Path;
use super::warp::RunningWarp;
use crate::detail::{Detail, DivergentSync, IllegalOperand, Remark, Role};
use crate::events::Site;

/// The result of a step of execution, which may fault.
pub(super) type Execution<T> = Result<T, Box<Fault>>;

/// The most call sites that are shown for a fault inside a device function.
const MAX_CALLERS: usize = 8;

/// A fault of the kernel, from which a finding is made later.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) detail: Detail,
    /// The instructions that are involved, the faulting one first.
    pub(crate) places: Vec<(Pc, Role)>,
    pub(crate) remark: Option<Remark>,
    pub(crate) cluster: u64,
    pub(crate) count: u64,
    lanes: Lanes,
}

impl Fault {
    pub(super) fn new(detail: Detail) -> Box<Self> {
        Box::new(Self { detail, places: Vec::new(), remark: None, cluster: 0, count: 1, lanes: Lanes::NONE })
    }

    pub(super) fn divergent(detail: DivergentSync) -> Box<Self> {
        Self::new(Detail::DivergentSync(detail))
    }

    pub(super) fn illegal(site: Site, operand: IllegalOperand) -> Box<Self> {
        Self::new(Detail::IllegalOperand { instruction: site.instruction.op.name(), operand })
    }

    /// Narrows the fault to these lanes. By default, all lanes that execute the instruction are at fault.
    pub(super) fn in_lanes(mut self: Box<Self>, lanes: Lanes) -> Box<Self> {
        self.lanes = lanes;
        self
    }

    /// Makes it the fault of the lanes that have issued an operation whose accesses have no lanes of their own.
    pub(super) fn of_whole(mut self: Box<Self>, lanes: Lanes, remark: Option<Remark>) -> Box<Self> {
        if let Detail::OutOfBounds(access) | Detail::Misaligned { access, .. } = &mut self.detail {
            access.lane = lanes.first().unwrap_or(0) as u32;
            access.other_lanes = Lanes::NONE.into();
        }
        self.remark = remark;
        self.in_lanes(lanes)
    }

    /// Sets the faulting instruction and its cluster.
    pub(super) fn at(mut self: Box<Self>, cluster: u64, pc: Pc, role: Role) -> Box<Self> {
        self.cluster = cluster;
        self.places.insert(0, (pc, role));
        self
    }

    /// Adds the fault to a list with one entry for each cause. An entry is the fault from the lowest cluster, with a
    /// count of all the faults of that cause.
    pub(crate) fn add_to(self, faults: &mut Vec<Self>) {
        let cause = |fault: &Self| (fault.detail.kind(), fault.places[0].0);
        let Some(known) = faults.iter_mut().find(|known| cause(known) == cause(&self)) else {
            return faults.push(self);
        };
        let count = known.count + self.count;
        if self.cluster < known.cluster {
            *known = self;
        }
        known.count = count;
    }
}

impl<O> RunningWarp<'_, O> {
    /// Completes a fault of a path's instruction with its lanes and its callers.
    pub(super) fn locate(&self, mut fault: Box<Fault>, path: Path) -> Box<Fault> {
        let lanes = if fault.lanes.is_empty() { path.lanes } else { fault.lanes };
        let stack = self.warp.stacks.get(lanes.first().unwrap_or(0));
        let mut callers: Vec<Pc> = stack.into_iter().flat_map(|stack| stack.callers()).collect();
        callers.dedup();
        fault.places.extend(callers.into_iter().take(MAX_CALLERS).map(|pc| (pc, Role::Caller)));
        fault.at(self.cluster.index, path.pc, self.grid.lanes_role(self.cluster.index, self.warp.index, lanes))
    }
}
