//! Hazards on the registers of a `wgmma`: a use before its wait, and a write without a `wgmma.fence` after it.
//!
//! Compilers move copies and pure computations across those instructions, and `ptxas` puts them right. So a copy only
//! passes a register's state on, and a fence counts for all `wgmma`s up to the next commit. Only a load from shared memory,
//! which stays where its author put it, needs a fence that comes after it.

use std::collections::BTreeMap;

use lanescope_isa::op::{DataFlow, Op, Queue, Warpgroup};
use lanescope_isa::{Instruction, Lanes, Language, OperandLocation, Pc, Registers, Slot, Space, ValueFlow};

use crate::checks::{Check, Draft, Subject};
use crate::detail::{GroupWait, RegisterHazard, Role};
use crate::events::{Observer, Site};
use crate::machine::Grid;
use crate::report::finding_locations;
use crate::{Detail, Error, Finding};

/// The last thing that has happened to a register.
#[derive(Clone, Copy, Default)]
enum LastUse {
    #[default]
    None,
    /// An ordinary write, after so many fences.
    Write { pc: Pc, fences: u32, is_shared_load: bool },
    /// A `wgmma` of that group has it as an accumulator, or else as a part of A.
    Product { pc: Pc, group: u32, is_accumulator: bool },
}

#[derive(Clone, Default)]
struct Warp {
    registers: Vec<LastUse>,
    committed: u32,
    /// The groups before this one are complete.
    completed: u32,
    fences: u32,
    /// Whether there has been a fence since the last commit.
    is_fenced: bool,
    /// The last wait, unless a `wgmma` has been issued since.
    wait: Option<(Pc, GroupWait)>,
}

struct Hazard {
    hazard: RegisterHazard,
    cluster: u64,
    places: Vec<(Pc, Role)>,
    count: u64,
}

pub(crate) struct Accumulators<'a> {
    grid: &'a Grid<'a>,
    warps: Vec<Warp>,
    /// One hazard for each cause: by its rule, and the wait or the `wgmma` that it concerns.
    hazards: BTreeMap<(u8, Option<Pc>), Hazard>,
}

impl Warp {
    /// The `wgmma` in flight that has the register in that role, with its group.
    #[inline(always)]
    fn in_flight(&self, slot: Slot, as_accumulator: bool) -> Option<(Pc, u32)> {
        match self.registers[slot.0 as usize] {
            LastUse::Product { pc, group, is_accumulator }
                if is_accumulator == as_accumulator && group >= self.completed =>
            {
                Some((pc, group))
            }
            _ => None,
        }
    }

    /// The write to one of these registers that no fence covers.
    fn unfenced(&self, slots: &[Slot]) -> Option<Pc> {
        slots.iter().find_map(|slot| match self.registers[slot.0 as usize] {
            LastUse::Write { pc, fences, is_shared_load }
                if fences == self.fences && (is_shared_load || !self.is_fenced) =>
            {
                Some(pc)
            }
            _ => None,
        })
    }

    fn set(&mut self, slots: &[Slot], last_use: LastUse) {
        for slot in slots {
            self.registers[slot.0 as usize] = last_use;
        }
    }
}

impl<'a> Accumulators<'a> {
    fn new(grid: &'a Grid<'a>) -> Self {
        Self { grid, warps: Vec::new(), hazards: BTreeMap::new() }
    }

    fn warp(&mut self, site: Site) -> &mut Warp {
        if self.warps.is_empty() {
            let registers = vec![LastUse::None; self.grid.program.registers.0.len()];
            self.warps = vec![Warp { registers, ..Warp::default() }; self.grid.cluster_warps() as usize];
        }
        &mut self.warps[site.warp as usize]
    }

    #[cold]
    fn add(&mut self, site: Site, key: (u8, Option<Pc>), hazard: RegisterHazard, further: [Option<(Pc, Role)>; 2]) {
        let first = (site.pc, self.grid.warp_role(site.cluster, site.warp));
        let places = || [first].into_iter().chain(further.into_iter().flatten()).collect();
        self.hazards
            .entry(key)
            .or_insert_with(|| Hazard { hazard, cluster: site.cluster, places: places(), count: 0 })
            .count += 1;
    }

    fn require_complete(&mut self, site: Site, slots: &[Slot], reads_accumulator: bool) {
        let warp = &self.warps[site.warp as usize];
        let Some((product, group)) = slots.iter().find_map(|&slot| warp.in_flight(slot, reads_accumulator)) else {
            return;
        };
        // Triton's compiler adds partial sums before it has committed them, and leaves the wait to `ptxas`.
        if group == warp.committed && self.grid.program.language == Language::Triton {
            return;
        }
        let (at, wait) = warp.wait.unzip();
        let hazard = RegisterHazard::InFlight { reads_accumulator, group, wait };
        let further = [Some((product, Role::ProductInFlight)), at.map(|pc| (pc, Role::Wait))];
        self.add(site, (reads_accumulator.into(), at), hazard, further);
    }

    fn require_fence(&mut self, site: Site, slots: &[Slot], is_accumulator: bool) {
        let warp = &self.warps[site.warp as usize];
        let write = warp.unfenced(slots);
        if write.is_some() || warp.fences == 0 && is_accumulator {
            let further = [write.map(|pc| (pc, Role::RegisterWrite)), None];
            self.add(site, (2, None), RegisterHazard::Unfenced { is_accumulator }, further);
        }
    }

    /// Follows an instruction that is no part of a `wgmma`.
    fn follow(&mut self, site: Site) {
        let Instruction { op, inputs, outputs, .. } = site.instruction;
        let warp = self.warp(site);
        let is_shared_load = matches!(op.data_flow(), DataFlow::Load(address, _) if address.space == Space::Shared);
        let write = LastUse::Write { pc: site.pc, fences: warp.fences, is_shared_load };
        let flow = if let Op::Compute(compute) = op { Some(compute.value_flow) } else { None };
        if flow == Some(ValueFlow::Copy) {
            for (input, output) in inputs.iter().zip(outputs) {
                warp.registers[output.0 as usize] = match warp.registers[input.0 as usize] {
                    LastUse::None => write,
                    LastUse::Product { is_accumulator: false, .. } => LastUse::None,
                    other => other,
                };
            }
            return;
        }
        let moved = inputs.iter().find(|&&slot| warp.in_flight(slot, true).is_some());
        if let (Some(ValueFlow::Select | ValueFlow::Bits(..)), Some(slot)) = (flow, moved) {
            return warp.set(outputs, warp.registers[slot.0 as usize]);
        }
        self.require_complete(site, inputs, true);
        self.require_complete(site, outputs, false);
        self.warp(site).set(outputs, write);
    }
}

impl Observer for Accumulators<'_> {
    fn fork(&self) -> Self {
        Self::new(self.grid)
    }

    fn absorb(&mut self, cluster: Self) {
        for (key, mut hazard) in cluster.hazards {
            if let Some(known) = self.hazards.remove(&key) {
                let count = known.count + hazard.count;
                hazard = Hazard { count, ..if known.cluster < hazard.cluster { known } else { hazard } };
            }
            self.hazards.insert(key, hazard);
        }
    }

    fn issue(&mut self, site: Site, _: Lanes, active: Lanes, _: &Registers) {
        if !active.is_empty() && !site.instruction.op.is_wgmma() {
            self.follow(site);
        }
    }

    fn execute(&mut self, site: Site, _: Lanes, _: &Registers) {
        let Instruction { op, inputs, outputs, .. } = site.instruction;
        let warp = self.warp(site);
        let group = warp.committed;
        match *op {
            Op::Warpgroup(Warpgroup::Fence) => (warp.fences, warp.is_fenced) = (warp.fences.saturating_add(1), true),
            Op::WaitGroup(Queue::Products, pending) => {
                warp.completed = warp.completed.max(group.saturating_sub(pending));
                warp.wait = Some((site.pc, GroupWait { committed: group, pending }));
            }
            Op::Warpgroup(Warpgroup::Issue(_)) => {
                let registers = site.instruction.operands().data;
                self.require_complete(site, registers, true);
                self.require_fence(site, registers, false);
                let warp = self.warp(site);
                warp.wait = None;
                warp.set(registers, LastUse::Product { pc: site.pc, group, is_accumulator: false });
            }
            Op::Mma(ref mma) if op.is_wgmma() => {
                let [_, _, OperandLocation::Registers(accumulators)] = mma.locations(inputs);
                self.require_fence(site, accumulators, true);
                self.warp(site).set(outputs, LastUse::Product { pc: site.pc, group, is_accumulator: true });
            }
            _ if op.is_wgmma() => warp.set(outputs, LastUse::None),
            _ => {}
        }
    }

    fn async_commit(&mut self, site: Site, _: Lanes, queue: Queue) {
        if queue == Queue::Products {
            let warp = self.warp(site);
            (warp.committed, warp.is_fenced) = (warp.committed.saturating_add(1), false);
        }
    }

    fn finish(&mut self) {
        self.warps = Vec::new();
    }
}

impl<'a> Check<'a> for Accumulators<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        let has_wgmma = subject.grid.program.code.iter().any(|instruction| instruction.op.is_wgmma());
        (subject.options.checks.hazards && has_wgmma).then(|| Self::new(subject.grid))
    }

    fn conclude(self, _: &Subject, draft: &mut Draft) -> Result<(), Error> {
        let program = self.grid.program;
        for Hazard { hazard, places, count, .. } in self.hazards.into_values() {
            let locations = finding_locations(program, places, []);
            let finding = Finding::in_language(program.language, Detail::RegisterHazard(hazard), locations);
            draft.report.findings.push(Finding { count, ..finding });
        }
        Ok(())
    }
}
