//! The operations of Blackwell's tensor cores: `tcgen05.mma`, `tcgen05.cp` and `tcgen05.shift`.
//!
//! An operation is done when it is issued. The issuing warp runs the steps of its [`Routine`] with all lanes, and no time passes
//! meanwhile.

mod product;

use std::ops::Range;

use lanescope_isa::op::{Address, Fetch, Op, Queue, Routine, Step, TensorOperation};
use lanescope_isa::{LANES, Lanes, Pc, PeerAddress, Row, Space};
use lanescope_layout::atom::{MatrixDescriptor, OperandMajor, TmemAddress, TmemCopyShape};

use super::access::spaces;
use super::fault::{Execution, Fault};
use super::regions::Request;
use super::tensor_memory::{Placement, misuse};
use super::warp::RunningWarp;
use super::window::AddressRows;
use crate::detail::{IllegalOperand, MmaOperand, Remark, TensorMemoryMisuse};
use crate::events::{AsyncOperation, Observer, Site, TensorArea};

const QUARTER_LANES: u32 = TmemAddress::QUARTER_LANES;
/// The places of four registers that lie side by side.
const IN_A_ROW: [(u32, u32); 4] = [(0, 0), (0, 1), (0, 2), (0, 3)];
/// The columns that a row of A has, and that a shift moves.
const A_COLUMNS: u32 = 8;

/// One lane's operation.
struct Issued<'a> {
    site: Site<'a>,
    routine: &'a Routine,
    operation: AsyncOperation,
    /// The blocks that it works on.
    ranks: Range<u32>,
}

impl Issued<'_> {
    fn step(&self, step: Step) -> Range<u32> {
        self.routine.step(self.site.pc, step)
    }

    /// Decodes an address, whose lane must be one of `allowed`.
    fn address(&self, bits: u32, allowed: &'static [u32]) -> Execution<TmemAddress> {
        let address = TmemAddress::from_bits(bits);
        if allowed.contains(&address.lane) {
            return Ok(address);
        }
        Err(misuse(self.site, TensorMemoryMisuse::FirstLane { lane: address.lane, allowed }))
    }

    fn descriptor(&self, bits: u64, of: &'static str) -> Execution<MatrixDescriptor> {
        let illegal = |why: &str| Fault::illegal(self.site, IllegalOperand::Descriptor { of, bits, why: why.into() });
        MatrixDescriptor::from_tcgen05_bits(bits).map_err(illegal)
    }

    /// Makes the fault of an access through a descriptor that of the whole operation.
    fn blame(&self, fault: Box<Fault>, operand: MmaOperand, descriptor: MatrixDescriptor) -> Box<Fault> {
        fault.of_whole(self.operation.lanes, Some(Remark::Descriptor { operand, fields: descriptor.to_string() }))
    }
}

impl<O: Observer> RunningWarp<'_, O> {
    pub(super) fn issue_to_tensor_cores(
        &mut self,
        site: Site,
        lane: usize,
        (operation, routine): (TensorOperation, &Routine),
        is_pair: bool,
    ) -> Execution<()> {
        let ranks = self.cta_group(site, is_pair)?;
        let issued =
            Issued { site, routine, ranks, operation: self.issue_in_group(site, Lanes::only(lane), Queue::TensorCore) };
        let inputs = &site.instruction.inputs;
        let first = self.warp.registers[inputs[0]][lane];
        self.warp.wrote();
        match operation {
            TensorOperation::Multiply(product) => self.multiply(&issued, product, lane),
            TensorOperation::Copy { shape, packed_bits } => {
                let descriptor = issued.descriptor(self.warp.registers.pair(&inputs[1..], lane), "the source")?;
                let to = TmemAddress::from_bits(first);
                if to.lane + shape.rows_of(0).len() as u32 > QUARTER_LANES {
                    issued.address(first, &[0])?;
                }
                self.copy_to_tensor_memory(&issued, (descriptor, shape), packed_bits, to)
            }
            TensorOperation::Shift => self.shift(&issued, issued.address(first, &[0, 32, 64, 96])?.column),
        }
    }

    /// Runs a step. `access` makes the accesses of its first instruction, if that has any.
    #[inline(always)]
    fn run_step(
        &mut self,
        step: Range<u32>,
        mut access: impl FnMut(&mut Self, Site) -> Execution<()>,
    ) -> Execution<()> {
        for pc in step.map(Pc) {
            let site = &self.site(pc);
            let instruction = site.instruction;
            self.cluster.observer.issue(site, Lanes::ALL, Lanes::ALL, &self.warp.registers);
            match &instruction.op {
                Op::Compute(compute) => {
                    compute.run(&mut self.warp.registers, &instruction.outputs, &instruction.inputs, Lanes::ALL);
                    self.cluster.observer.computed(site, Lanes::ALL, &self.warp.registers);
                }
                Op::Step(_) => {
                    self.cluster.observer.execute(site, Lanes::ALL, &self.warp.registers);
                    access(self, site)?;
                }
                _ => self.execute(site, Lanes::ALL)?,
            }
        }
        Ok(())
    }

    /// Runs a step that moves all its registers to or from tensor memory.
    #[inline(always)]
    fn run_move(&mut self, step: Range<u32>, placement: &Placement) -> Execution<()> {
        self.run_step(step, |this, site| {
            this.move_registers(site, placement, |_| Lanes::ALL);
            Ok(())
        })
    }

    /// Claims the same columns in each block of an operation.
    fn claim_columns(
        &mut self,
        issued: &Issued,
        groups: impl Fn(u32) -> u8,
        columns: Range<u32>,
        writes: bool,
    ) -> Execution<()> {
        for rank in issued.ranks.clone() {
            let area = TensorArea { rank, groups: groups(rank), columns: columns.clone(), writes };
            self.claim(issued.site, issued.operation.lanes, &area)?;
        }
        Ok(())
    }

    /// Each lane's address of an offset in the shared memory of the block with that rank. It has to stay in the variable in
    /// which its descriptor starts.
    #[inline(always)]
    fn in_block(
        &self,
        (rank, descriptor): (u32, MatrixDescriptor),
        offset: impl Fn(usize) -> u32,
    ) -> (Address, AddressRows) {
        let block = PeerAddress::map(0, rank, self.warp.rank);
        let via = Address {
            spans_cluster: block != 0,
            variables: self.grid.bounds.shared_roots(descriptor.start),
            ..Address::new(Space::Shared, 0)
        };
        (via, AddressRows::short(Row::from_fn(|lane| block + offset(lane))))
    }

    /// Reads bytes of shared memory into those of the instruction's outputs from `position` on.
    fn read_elements(
        &mut self,
        site: Site,
        (via, addresses): (Address, AddressRows),
        lanes: Lanes,
        (position, bytes): (usize, usize),
        operation: &AsyncOperation,
    ) -> Execution<()> {
        let request = Request { position, ..Request::reading(via, bytes).by(Some(operation)) };
        let shift = 8 * (position % 4);
        spaces!(self).for_each_window(site, request, &addresses, lanes, &mut self.cluster.observer, |window| {
            for (index, &slot) in site.instruction.outputs[position / 4..][..bytes.div_ceil(4)].iter().enumerate() {
                let mut part = Row::ZERO;
                window.read_row(4 * index, bytes.min(4), &mut part);
                let row = &mut self.warp.registers[slot];
                row.assign(&Row::from_fn(|lane| row[lane] & ((1 << shift) - 1) | part[lane] << shift), window.lanes);
            }
        })
    }

    fn copy_to_tensor_memory(
        &mut self,
        issued: &Issued,
        (descriptor, shape): (MatrixDescriptor, TmemCopyShape),
        packed_bits: Option<u32>,
        to: TmemAddress,
    ) -> Execution<()> {
        let rows = shape.rows_of(0).len();
        let groups = if rows == LANES { u8::MAX } else { 0x55 << (to.lane / TensorArea::GROUP_LANES) };
        self.claim_columns(issued, |_| groups, to.column..to.column + shape.row_bytes() / 4, true)?;
        let lanes = Lanes::below(rows);
        // Each access, as the position in the registers, the bytes, and the offset in the 16 bytes of the source.
        let accesses: Vec<_> = match packed_bits {
            None => vec![((0, 16), 0)],
            Some(bits) => (0..4)
                .flat_map(|index| packed_parts(bits, index).map(move |(part, byte)| (part, index * bits / 2 + byte)))
                .collect(),
        };
        let load = issued.step(Step::LoadA(packed_bits.map_or(Fetch::Elements, Fetch::Packed)));
        for (rank, quarter) in quarters(&issued.ranks) {
            for start in (0..shape.row_bytes()).step_by(16) {
                let row = |lane: usize| shape.rows_of(quarter).start + (lane % rows) as u32;
                let loaded = self.run_step(load.clone(), |this, site| {
                    accesses.iter().try_for_each(|&(part, offset)| {
                        let from = this.in_block((rank, descriptor), |lane| {
                            descriptor.address(OperandMajor::K, row(lane), start + offset)
                        });
                        this.read_elements(site, from, lanes, part, &issued.operation)
                    })
                });
                loaded.map_err(|fault| fault.of_whole(issued.operation.lanes, None))?;
                let first = quarter * QUARTER_LANES + to.lane;
                let threads = [Row::from_fn(|lane| first + (lane % rows) as u32), Row::splat(to.column + start / 4)];
                self.run_step(issued.step(Step::StoreA), |this, site| {
                    this.move_registers(
                        site,
                        &Placement { rank, threads, registers: &IN_A_ROW, is_packed: false },
                        |_| lanes,
                    );
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    /// Gives each lane of a quarter the row of the next. The last keeps its own.
    fn shift(&mut self, issued: &Issued, column: u32) -> Execution<()> {
        self.claim_columns(issued, |_| u8::MAX, column..column + A_COLUMNS, true)?;
        for (rank, quarter) in quarters(&issued.ranks) {
            for column in [column, column + 4] {
                for (step, distance) in [(Step::LoadA(Fetch::TensorMemory), 1), (Step::StoreA, 0)] {
                    let lanes =
                        Row::from_fn(|lane| quarter * QUARTER_LANES + (lane as u32 + distance).min(QUARTER_LANES - 1));
                    let threads = [lanes, Row::splat(column)];
                    self.run_move(
                        issued.step(step),
                        &Placement { rank, threads, registers: &IN_A_ROW, is_packed: false },
                    )?;
                }
            }
        }
        Ok(())
    }
}

/// Each block's rank with each of its quarters.
fn quarters(ranks: &Range<u32>) -> impl Iterator<Item = (u32, u32)> + use<> {
    ranks.clone().flat_map(|rank| (0..4).map(move |quarter| (rank, quarter)))
}

/// The aligned accesses that bring four packed elements to the low end of a register: each with its position and its bytes, and
/// with its offset from the first element.
fn packed_parts(bits: u32, register: u32) -> impl Iterator<Item = ((usize, usize), u32)> {
    let bytes = if bits == 4 { 2 } else { 1 };
    (0..bits / 2).step_by(bytes).map(move |byte| (((4 * register + byte) as usize, bytes), byte))
}
