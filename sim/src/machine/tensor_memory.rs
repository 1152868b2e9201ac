//! Tensor memory: its allocation, and the moves between it and registers.

use std::collections::VecDeque;
use std::ops::Range;

use lanescope_isa::op::{Address, Op, Tcgen05, TensorMove, WARPGROUP_WARPS};
use lanescope_isa::{LANES, Lanes, Pc, Row, Space, vectorized};
use lanescope_layout::atom::TmemAddress;

use super::Grid;
use super::block::Block;
use super::cluster::ClusterState;
use super::fault::{Execution, Fault};
use super::warp::RunningWarp;
use crate::detail::{Detail, Role, TensorMemoryMisuse};
use crate::events::{MemoryAccess, Observer, Site, TENSOR_MEMORY_BYTES, TensorArea, tensor_byte};

/// The columns that are allocated together.
const UNIT: u32 = 32;
const UNITS: usize = (TmemAddress::COLUMNS / UNIT) as usize;

/// The tensor memories of a cluster's blocks. Both lists are empty if the kernel uses none.
pub(super) struct TensorMemory {
    /// The contents, in the order of [`tensor_byte`].
    pub(super) words: Vec<u32>,
    blocks: Vec<Allocations>,
}

#[derive(Clone, Default)]
struct Allocations {
    units: [Unit; UNITS],
    /// The first columns of what the other block of the pair has allocated for both, and this one has not asked for yet.
    granted: VecDeque<u32>,
    relinquished_at: Option<Pc>,
}

#[derive(Clone, Copy, Default)]
enum Unit {
    #[default]
    Unused,
    /// Allocated by that instruction, in the warp with that index in its block.
    Allocated(Pc, u32),
    Freed(Pc),
}

/// Where the registers of a warp lie in a block's tensor memory.
pub(super) struct Placement<'a> {
    pub(super) rank: u32,
    /// The lane and the column of each thread's first register.
    pub(super) threads: [Row; 2],
    /// How many lanes and columns each register lies from the first.
    pub(super) registers: &'a [(u32, u32)],
    /// Whether each half of a register has a column of its own.
    pub(super) is_packed: bool,
}

pub(super) fn misuse(site: Site, misuse: TensorMemoryMisuse) -> Box<Fault> {
    Fault::new(Detail::TensorMemory { instruction: site.instruction.op.name(), misuse })
}

fn units(columns: &Range<u32>) -> Range<usize> {
    (columns.start / UNIT) as usize..columns.end.div_ceil(UNIT) as usize
}

fn is_valid_count(columns: u32) -> bool {
    columns.is_power_of_two() && (UNIT..=TmemAddress::COLUMNS).contains(&columns)
}

impl Grid<'_> {
    pub(super) fn tensor_memory_bytes(&self) -> u32 {
        if self.program.uses_tensor_memory { self.cluster_blocks() * TENSOR_MEMORY_BYTES } else { 0 }
    }
}

impl Allocations {
    fn has(&self, unit: usize) -> bool {
        matches!(self.units.get(unit), Some(Unit::Allocated(..)))
    }

    /// The runs of allocated columns, each as its first and its last.
    fn runs(&self) -> Vec<[u32; 2]> {
        let all: Vec<u32> = (0..UNITS).filter(|&unit| self.has(unit)).map(|unit| unit as u32 * UNIT).collect();
        all.chunk_by(|a, b| a + UNIT == *b).map(|run| [run[0], run[run.len() - 1] + UNIT - 1]).collect()
    }
}

impl TensorMemory {
    pub(super) fn new(grid: &Grid) -> Self {
        let bytes = grid.tensor_memory_bytes();
        Self {
            words: vec![0; bytes as usize / 4],
            blocks: vec![Allocations::default(); (bytes / TENSOR_MEMORY_BYTES) as usize],
        }
    }

    /// The first place at which these blocks all have so many free columns.
    fn room(&self, ranks: Range<u32>, columns: u32) -> Option<u32> {
        let is_free = |unit| ranks.clone().all(|rank| !self.blocks[rank as usize].has(unit));
        (0..TmemAddress::COLUMNS).step_by(columns as usize).find(|&start| units(&(start..start + columns)).all(is_free))
    }
}

impl<O> ClusterState<O> {
    /// Notes the fault of a block that exits with columns allocated.
    pub(super) fn require_freed(&mut self, grid: &Grid, rank: u32) {
        let Some(block) = self.tensor_memory.blocks.get(rank as usize) else { return };
        if let Some(&Unit::Allocated(pc, warp)) = block.units.iter().find(|unit| matches!(unit, Unit::Allocated(..))) {
            let misuse = TensorMemoryMisuse::NotFreed { allocated: block.runs() };
            let fault = Fault::new(Detail::TensorMemory { instruction: grid.program[pc].op.name(), misuse });
            fault
                .at(self.index, pc, grid.warp_role(self.index, rank * grid.block_warps() + warp))
                .add_to(&mut self.faults);
        }
    }
}

impl Block {
    /// The fault of a warp that waits for columns, if there is one.
    pub(super) fn stalled_allocation<O>(&self, grid: &Grid, cluster: &ClusterState<O>) -> Option<Box<Fault>> {
        let mut stalled = self.ready_warps().filter_map(|warp| Some((warp, warp.stalled_at?)));
        let (warp, pc) = stalled.find(|&(_, pc)| matches!(grid.program[pc].op, Op::Tcgen05(_)))?;
        let instruction = &grid.program[pc];
        let misuse = TensorMemoryMisuse::Exhausted {
            count: warp.registers[instruction.inputs[0]][0],
            allocated: cluster.tensor_memory.blocks[self.rank as usize].runs(),
        };
        let fault = Fault::new(Detail::TensorMemory { instruction: instruction.op.name(), misuse });
        Some(fault.at(cluster.index, pc, grid.warp_role(cluster.index, warp.index)))
    }
}

impl<O: Observer> RunningWarp<'_, O> {
    pub(super) fn tcgen05(&mut self, site: Site, operation: &Tcgen05, active: Lanes) -> Execution<()> {
        let input = |index: usize| self.warp.registers[site.instruction.inputs[index]][0];
        match *operation {
            Tcgen05::Allocate { is_pair } => {
                let start = self.allocate(site, input(0), is_pair)?;
                self.warp.registers[site.instruction.outputs[0]] = Row::splat(start);
            }
            Tcgen05::Free => self.free(site, TmemAddress::from_bits(input(0)).column, input(1))?,
            Tcgen05::Relinquish => self.allocations().relinquished_at = Some(site.pc),
            Tcgen05::Issue { operation, is_pair, ref routine } => {
                for lane in active.iter() {
                    let issued = self.issue_to_tensor_cores(site, lane, (operation, routine), is_pair);
                    issued.map_err(|fault| fault.in_lanes(Lanes::only(lane)))?;
                }
            }
            // All moves are made when they are issued, so these matter only to the checks.
            Tcgen05::WaitForLoads | Tcgen05::WaitForStores | Tcgen05::FenceBefore | Tcgen05::FenceAfter => {}
        }
        Ok(())
    }

    fn allocations(&mut self) -> &mut Allocations {
        &mut self.cluster.tensor_memory.blocks[self.warp.rank as usize]
    }

    /// The ranks of the warp's block, or of its pair.
    pub(super) fn cta_group(&self, site: Site, is_pair: bool) -> Execution<Range<u32>> {
        let own = self.warp.rank;
        let blocks = self.grid.cluster_blocks();
        match is_pair {
            false => Ok(own..own + 1),
            true if blocks.is_multiple_of(2) => Ok(own & !1..(own | 1) + 1),
            true => Err(misuse(site, TensorMemoryMisuse::NoPair { blocks })),
        }
    }

    /// Whether a `tcgen05.alloc` has to wait until columns are freed.
    pub(super) fn lacks_columns(&self, site: Site, is_pair: bool) -> bool {
        let count = self.warp.registers[site.instruction.inputs[0]][0];
        let memory = &self.cluster.tensor_memory;
        is_valid_count(count)
            && memory.blocks[self.warp.rank as usize].granted.is_empty()
            && self.cta_group(site, is_pair).is_ok_and(|ranks| memory.room(ranks, count).is_none())
    }

    /// Allocates columns, and returns the first. Of a pair, the block that gets here first allocates for both.
    fn allocate(&mut self, site: Site, count: u32, is_pair: bool) -> Execution<u32> {
        let ranks = self.cta_group(site, is_pair)?;
        if !is_valid_count(count) {
            return Err(misuse(site, TensorMemoryMisuse::Count { count }));
        } else if let Some(pc) = self.allocations().relinquished_at {
            let mut fault = misuse(site, TensorMemoryMisuse::AfterRelinquish);
            fault.places.push((pc, Role::Relinquish));
            return Err(fault);
        } else if let Some(start) = self.allocations().granted.pop_front() {
            return Ok(start);
        }
        let memory = &mut self.cluster.tensor_memory;
        let start = memory.room(ranks.clone(), count).expect("the warp has stalled until there was room");
        for rank in ranks {
            let block = &mut memory.blocks[rank as usize];
            block.units[units(&(start..start + count))].fill(Unit::Allocated(site.pc, self.warp.index_in_block));
            block.granted.extend((rank != self.warp.rank).then_some(start));
        }
        self.warp.wrote();
        Ok(start)
    }

    fn free(&mut self, site: Site, start: u32, count: u32) -> Execution<()> {
        if !is_valid_count(count) {
            return Err(misuse(site, TensorMemoryMisuse::Count { count }));
        }
        let area = TensorArea { rank: self.warp.rank, groups: u8::MAX, columns: start..start + count, writes: true };
        self.claim(site, Lanes::ALL, &area)?;
        self.allocations().units[units(&area.columns)].fill(Unit::Freed(site.pc));
        self.warp.wrote();
        Ok(())
    }

    /// Checks that an area is allocated, and announces that these lanes use it.
    pub(super) fn claim(&mut self, site: Site, lanes: Lanes, area: &TensorArea) -> Execution<()> {
        let block = &self.cluster.tensor_memory.blocks[area.rank as usize];
        let Some(unit) = units(&area.columns).find(|&unit| !block.has(unit)) else {
            self.cluster.observer.tensor_area(site, lanes, area);
            return Ok(());
        };
        let freed_at = if let Some(&Unit::Freed(pc)) = block.units.get(unit) { Some(pc) } else { None };
        let columns = [area.columns.start, area.columns.end - 1];
        let mut fault = misuse(
            site,
            TensorMemoryMisuse::NotAllocated { columns, allocated: block.runs(), are_freed: freed_at.is_some() },
        );
        fault.places.extend(freed_at.map(|pc| (pc, Role::Free)));
        Err(fault)
    }

    /// `tcgen05.ld` and `tcgen05.st`. A warp that asks for lanes of another quarter goes on with those of its own.
    pub(super) fn load_or_store_tensor(&mut self, site: Site, via: Address, moved: &TensorMove) -> Execution<()> {
        let addresses = self.warp.addresses(self.grid, &site.instruction.inputs, via);
        let start = TmemAddress::from_bits(addresses[0] as u32);
        if let Some(other) = addresses.iter().map(|&it| TmemAddress::from_bits(it as u32)).find(|&it| it != start) {
            return Err(misuse(
                site,
                TensorMemoryMisuse::AddressesDiffer { addresses: [start, other].map(|it| it.to_string()) },
            ));
        }
        let rank = self.warp.rank;
        let warp = self.warp.index_in_block;
        let quarter = warp % WARPGROUP_WARPS * TmemAddress::QUARTER_LANES;
        if start.lane < quarter || start.lane + moved.lanes > quarter + TmemAddress::QUARTER_LANES {
            let fault = misuse(
                site,
                TensorMemoryMisuse::OutsideQuarter { lanes: [start.lane, start.lane + moved.lanes - 1], warp },
            );
            let role = self.grid.warp_role(site.cluster, site.warp);
            fault.at(site.cluster, site.pc, role).add_to(&mut self.cluster.faults);
        }
        let first = quarter + (start.lane % TmemAddress::QUARTER_LANES).min(TmemAddress::QUARTER_LANES - moved.lanes);
        let groups =
            (first..first + moved.lanes).fold(0, |groups, lane| groups | 1 << (lane / TensorArea::GROUP_LANES));
        for run in moved.columns.iter().filter(|run| !run.is_empty()) {
            let columns = start.column + run.start..start.column + run.end;
            self.claim(site, Lanes::ALL, &TensorArea { rank, groups, columns, writes: moved.writes })?;
        }
        let [lanes, columns] = &moved.threads;
        let threads =
            [Row::from_fn(|thread| first + lanes[thread]), Row::from_fn(|thread| start.column + columns[thread])];
        let placement = Placement { rank, threads, registers: &moved.registers, is_packed: moved.is_packed };
        self.move_registers(site, &placement, |_| Lanes::ALL);
        if moved.writes {
            self.warp.wrote();
        }
        Ok(())
    }

    /// Loads the instruction's outputs, or else stores its data. `threads_of` gives the threads that take part, for a register's
    /// distance in lanes. Registers in neighbouring columns go together.
    #[inline(always)]
    pub(super) fn move_registers(&mut self, site: Site, placement: &Placement, threads_of: impl Fn(u32) -> Lanes) {
        let &Placement { rank, threads: [lanes, columns], registers, is_packed } = placement;
        vectorized(
            #[inline(always)]
            || {
                let low_bits = columns.0.iter().fold(0, |bits, column| bits | column);
                let neighbours =
                    (0..).zip(registers).take_while(|&(index, &place)| index < 4 && place == (0, index)).count();
                let run = if is_packed { 1 } else { 1 << (low_bits | neighbours as u32).trailing_zeros() };
                let (halves, bytes) = if is_packed { (2, 2) } else { (1, 4 * run) };
                for (index, &(down, right)) in registers.iter().enumerate().step_by(run) {
                    for half in 0..halves {
                        let addresses =
                            Row::from_fn(|it| tensor_byte(rank, lanes[it] + down, columns[it] + right + half));
                        self.move_bytes(site, &addresses, threads_of(down), bytes, 4 * index + 2 * half as usize);
                    }
                }
            },
        )
    }

    /// One access, for the bytes of the instruction's registers from `position` on.
    #[inline(always)]
    pub(super) fn move_bytes(&mut self, site: Site, addresses: &Row, lanes: Lanes, bytes: usize, position: usize) {
        let writes = site.instruction.outputs.is_empty();
        let slots = if writes { site.instruction.operands().data } else { &site.instruction.outputs };
        let slots = &slots[position / 4..][..bytes.div_ceil(4)];
        let shift = 8 * (position % 4);
        let mask = u32::MAX >> (32 - 8 * bytes.min(4));
        let registers = &mut self.warp.registers;
        if O::IS_OBSERVING && !lanes.is_empty() {
            let data = |lane| registers.element(slots, lane) >> shift & u128::MAX >> (128 - 8 * bytes);
            let access = MemoryAccess {
                space: Space::Tensor,
                lanes,
                addresses: &addresses.0.map(u64::from),
                bytes,
                writes,
                data: if writes { Some(&data) } else { None },
                position,
                operation: None,
                source: None,
                shared_offset: 0,
                shared: &self.cluster.shared,
                groups: &self.cluster.groups,
            };
            self.cluster.observer.access(site, &access);
        }
        let words = &mut self.cluster.tensor_memory.words;
        if let &[even, odd] = slots
            && lanes == Lanes::ALL
            && *addresses == Row::from_fn(|lane| addresses[0] + 8 * lane as u32)
        {
            let pairs = &mut words[addresses[0] as usize / 4..].as_chunks_mut::<2>().0[..LANES];
            if writes {
                pairs.copy_from_slice(&std::array::from_fn::<_, LANES, _>(|lane| {
                    [registers[even][lane], registers[odd][lane]]
                }));
            } else {
                registers[even] = Row::from_fn(|lane| pairs[lane][0]);
                registers[odd] = Row::from_fn(|lane| pairs[lane][1]);
            }
            return;
        }
        for (index, &slot) in slots.iter().enumerate() {
            let row = &mut registers[slot];
            for lane in lanes.iter() {
                let word = &mut words[addresses[lane] as usize / 4 + index];
                let in_word = 8 * (addresses[lane] % 4);
                if writes {
                    *word = *word & !(mask << in_word) | (row[lane] >> shift & mask) << in_word;
                } else {
                    row[lane] = row[lane] & ((1 << shift) - 1) | (*word >> in_word & mask) << shift;
                }
            }
        }
    }
}
