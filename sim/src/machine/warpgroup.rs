//! `wgmma` and `setmaxnreg`.
//!
//! Each warp computes its own rows of a `wgmma` when it gets there. A wait holds a warp until all four have committed the
//! groups that it covers, since kernels let one thread release a stage for its whole warpgroup.

use std::collections::VecDeque;

use lanescope_isa::op::{Address, OperandLoad, Queue, WARPGROUP_WARPS, Warpgroup, Wgmma};
use lanescope_isa::{Lanes, Pc, Row, Slot, vectorized};
use lanescope_layout::atom::MatrixDescriptor;

use super::Grid;
use super::fault::{Execution, Fault};
use super::warp::RunningWarp;
use super::window::AddressRows;
use crate::detail::{Detail, DivergentSync, IllegalOperand, IndexSet, MmaOperand, Remark};
use crate::events::{Arrival, BarrierId, Completion, DescribedOperand, Observer, Phase, Release, Site, Warps};

const WARPS: usize = WARPGROUP_WARPS as usize;
/// How many `wgmma`s a warp may issue before the others of its warpgroup.
const MAX_LEAD: usize = 256;

/// The progress of a warpgroup's warps, by their positions in it.
#[derive(Clone, Default)]
pub(super) struct WarpgroupState {
    /// The `wgmma`s that some have issued and others have not, the oldest first.
    open: VecDeque<Issued>,
    /// How many of those each warp has issued.
    issued: [usize; WARPS],
    commits: [u32; WARPS],
    /// The registers of each warp's threads, once it has set them.
    registers: [Option<u32>; WARPS],
}

#[derive(Clone, Copy)]
struct Issued {
    pc: Pc,
    descriptors: [Option<MatrixDescriptor>; 2],
}

impl WarpgroupState {
    /// The first `wgmma` that some warps have issued and others have not, with the mask of those others.
    pub(super) fn first_open(&self) -> Option<(Pc, u32)> {
        Some((self.open.front()?.pc, Lanes::such_that(|warp| self.issued.get(warp) == Some(&0)).0))
    }

    /// The mask of the warps that have committed fewer groups than this one.
    pub(super) fn behind(&self, warp: u32) -> u32 {
        Lanes::such_that(|other| self.commits.get(other).is_some_and(|&own| own < self.commits[warp as usize % WARPS]))
            .0
    }
}

impl Grid<'_> {
    pub(super) fn block_warpgroups(&self) -> u32 {
        self.block_warps().div_ceil(WARPGROUP_WARPS)
    }

    /// The registers that each thread starts with. For a kernel with `setmaxnreg`, `ptxas` takes all that it may.
    pub(super) fn initial_registers(&self) -> u32 {
        let most = self.program.register_limit.min(self.launch.max_registers(self.gpu));
        self.launch.registers.unwrap_or(most).next_multiple_of(8)
    }

    /// The registers of a thread, for each warp of a block with these warpgroups.
    pub(super) fn warp_registers(&self, warpgroups: &[WarpgroupState]) -> Vec<u32> {
        let initial = self.initial_registers();
        let all = warpgroups.iter().flat_map(|group| group.registers).take(self.block_warps() as usize);
        all.map(|count| count.unwrap_or(initial)).collect()
    }
}

impl<O: Observer> RunningWarp<'_, O> {
    /// The warpgroup's index in the cluster, and the warp's position in it.
    fn place_in_warpgroup(&self) -> (usize, usize) {
        let index = self.warp.index_in_block as usize;
        ((self.warp.rank * self.grid.block_warpgroups()) as usize + index / WARPS, index % WARPS)
    }

    fn warpgroup_phase(&self, number: u32) -> Phase {
        Phase { barrier: BarrierId::Warpgroup(self.warp.index - self.warp.index_in_block % WARPGROUP_WARPS), number }
    }

    pub(super) fn have_all_committed(&self, pending: u32) -> bool {
        let (group, own) = self.place_in_warpgroup();
        let commits = self.cluster.warpgroups[group].commits;
        commits.iter().all(|&count| count >= commits[own].saturating_sub(pending))
    }

    pub(super) fn is_far_ahead(&self) -> bool {
        let (group, own) = self.place_in_warpgroup();
        self.cluster.warpgroups[group].issued[own] >= MAX_LEAD
    }

    /// Whether the block's pool has enough registers for this warp's threads to have that many.
    pub(super) fn has_registers_for(&self, count: u32) -> bool {
        let mut registers = self.grid.warp_registers(self.cluster.warpgroups_of(self.grid, self.warp.rank));
        registers[self.warp.index_in_block as usize] = count;
        registers.iter().sum::<u32>() <= self.grid.initial_registers() * self.grid.block_warps()
    }

    pub(super) fn warpgroup(&mut self, site: Site, operation: &Warpgroup) -> Execution<()> {
        let (group, own) = self.place_in_warpgroup();
        match *operation {
            Warpgroup::Fence => {}
            Warpgroup::Issue(ref wgmma) => self.issue_wgmma(site, wgmma)?,
            Warpgroup::Clear => {
                for &slot in &site.instruction.outputs {
                    self.warp.registers[slot] = Row::ZERO;
                }
            }
            Warpgroup::SetRegisters { count, increases } => {
                let known = self.cluster.warpgroups[group].registers[own].replace(count);
                let known = known.or(self.grid.launch.registers.map(|_| self.grid.initial_registers()));
                if let Some(before) = known.filter(|&before| if increases { count < before } else { count > before }) {
                    let operand = IllegalOperand::RegisterCount { count, before };
                    return Err(Fault::new(Detail::IllegalOperand { instruction: "setmaxnreg", operand }));
                }
                self.warp.wrote();
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn descriptor(&self, rows: &[Slot]) -> MatrixDescriptor {
        MatrixDescriptor::from_bits(self.warp.registers.pair(rows, 0))
    }

    fn issue_wgmma(&mut self, site: Site, wgmma: &Wgmma) -> Execution<()> {
        let mut rows = site.instruction.operands().control.chunks(2);
        let rows = wgmma.majors.map(|major| major.and_then(|_| rows.next()));
        let descriptors = rows.map(|rows| Some(self.descriptor(rows?)));
        let differ = |side: usize, other: MatrixDescriptor| {
            let descriptors = [other, descriptors[side].unwrap_or_default()].map(|it| it.to_string());
            Fault::divergent(DivergentSync::DescriptorsDiffer { operand: MmaOperand::ALL[side], descriptors })
        };
        let registers = &self.warp.registers;
        for (side, rows) in rows.iter().enumerate().filter_map(|(side, rows)| Some((side, (*rows)?))) {
            if rows.iter().any(|&slot| !registers[slot].is_uniform(Lanes::ALL)) {
                let mut all = Lanes::ALL.iter().map(|lane| MatrixDescriptor::from_bits(registers.pair(rows, lane)));
                if let Some(other) = all.find(|&other| Some(other) != descriptors[side]) {
                    return Err(differ(side, other));
                }
            }
        }
        let (group, own) = self.place_in_warpgroup();
        let first_warp = self.warp.index_in_block - own as u32;
        if let present @ ..WARPGROUP_WARPS = self.grid.block_warps() - first_warp {
            let absent = IndexSet((0xf << present & 0xf) << first_warp);
            return Err(Fault::divergent(DivergentSync::PartialWarpgroup {
                instruction: "wgmma",
                absent,
                are_launched: false,
            }));
        }
        let state = &mut self.cluster.warpgroups[group];
        match state.open.get(state.issued[own]) {
            // The hardware takes one warp's descriptors for all four.
            Some(first) => {
                if let Some(side) = (0..2).find(|&side| first.descriptors[side] != descriptors[side]) {
                    return Err(differ(side, first.descriptors[side].unwrap_or_default()));
                }
            }
            None => state.open.push_back(Issued { pc: site.pc, descriptors }),
        }
        state.issued[own] += 1;
        if !state.issued.contains(&0) {
            state.open.pop_front();
            state.issued = state.issued.map(|count| count - 1);
        }
        if O::IS_OBSERVING {
            let described = |side: usize| {
                Some(DescribedOperand {
                    descriptor: descriptors[side]?,
                    major: wgmma.majors[side]?,
                    ty: wgmma.tile.types.a,
                    rows: [64, wgmma.columns][side],
                    k_bytes: wgmma.k_bytes(side),
                    rank: self.warp.rank,
                    first_row: [16 * own as u32, 0][side],
                })
            };
            self.cluster.observer.describe(site, &[0, 1].map(described));
        }
        self.warp.product = Some(self.issue_in_group(site, Lanes::ALL, Queue::Products));
        self.warp.wrote();
        Ok(())
    }

    pub(super) fn load_operand(&mut self, site: Site, via: Address, load: &OperandLoad) -> Execution<()> {
        let operation = self.warp.product.filter(|_| O::IS_OBSERVING);
        let loaded = vectorized(
            #[inline(always)]
            || {
                let descriptor = self.descriptor(&site.instruction.inputs);
                let addresses = AddressRows::short(Row(load.addresses(descriptor, self.warp.index_in_block)));
                self.read_matrices(site, via, &addresses, &load.route, operation.as_ref())
            },
        );
        loaded.map_err(|fault| {
            let fields = self.descriptor(&site.instruction.inputs).to_string();
            fault.of_whole(Lanes::ALL, Some(Remark::Descriptor { operand: MmaOperand::ALL[load.side], fields }))
        })
    }

    /// The part of `wgmma.commit_group` that concerns the other warps.
    pub(super) fn commit_products(&mut self, site: Site) {
        let (group, own) = self.place_in_warpgroup();
        let commits = &mut self.cluster.warpgroups[group].commits;
        let number = commits[own];
        commits[own] = number.saturating_add(1);
        let is_complete = commits.iter().all(|&count| count > number);
        let phase = self.warpgroup_phase(number);
        self.cluster.observer.arrive(site, &Arrival { phase, lanes: Lanes::ALL, release: Release::All, waits: false });
        if is_complete {
            self.cluster
                .observer
                .complete_phase(site.time, &Completion { phase, waiting: Warps::default(), exited: &[] });
        }
        self.warp.wrote();
    }

    /// The part of `wgmma.wait_group` that concerns the other warps.
    pub(super) fn wait_for_products(&mut self, site: Site, pending: u32) {
        let (group, own) = self.place_in_warpgroup();
        if let Some(number) = self.cluster.warpgroups[group].commits[own].saturating_sub(pending).checked_sub(1) {
            let phase = self.warpgroup_phase(number);
            self.cluster.observer.pass_phase(site, Lanes::ALL, phase, true);
        }
    }
}
