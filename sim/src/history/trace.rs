//! The log of one cluster: each instruction that a warp has executed, with the registers and the memory that it used.
//!
//! Each write to a register makes a new *version* of it, and an instruction names the versions that it reads. A version's
//! value is saved when it is first read, so values that nothing reads take no room.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use lanescope_isa::op::{Op, Operands};
use lanescope_isa::{Instruction, LANES, Lanes, Pc, Registers, Row, Slot, Space};

use super::History;
use crate::events::{MemoryAccess, Observer, Site, StackChange, WarpExchange};
use crate::machine::Grid;

/// The `step` of a version that a warp starts with, and that of one whose step has been dropped from the trace.
pub(super) const INITIAL: u32 = u32::MAX;
pub(super) const DROPPED: u32 = u32::MAX - 1;

/// One instruction of one warp.
pub(crate) struct Step {
    pub(crate) pc: Pc,
    pub(crate) warp: u32,
    /// The lanes that have come to it, and those of them in which its guard holds.
    pub(crate) arrived: Lanes,
    pub(crate) active: Lanes,
    /// The position in [`Trace::inputs`] of its inputs, which its guard follows.
    first_input: u32,
    /// The version of its first output.
    pub(super) first_output: u32,
    first_access: u32,
}

pub(super) struct Version {
    pub(super) step: u32,
    /// The version that the lanes which are not active keep.
    pub(super) previous: u32,
    value: Value,
}

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Unread,
    Uniform(u32),
    /// A position in [`Trace::rows`].
    Row(u32),
}

/// A warp's access to memory. A copy has one, at its destination.
pub(super) struct Access {
    pub(super) step: u32,
    /// Its place in the order of the accesses of all traces.
    pub(super) time: u64,
    pub(super) space: Space,
    pub(super) lanes: Lanes,
    pub(super) bytes: u8,
    /// See [`MemoryAccess::position`].
    pub(super) position: u16,
    pub(super) writes: bool,
    pub(super) is_atomic: bool,
    /// The space that a copy reads.
    pub(super) source: Option<Space>,
    /// The position in [`Trace::addresses`] of its lanes' addresses. For a copy, the addresses that the lanes read follow
    /// them, and then how many bytes they read.
    first_address: u32,
}

#[derive(Default)]
pub(super) struct Trace {
    pub(super) cluster: u64,
    pub(super) steps: Vec<Step>,
    inputs: Vec<u32>,
    pub(super) versions: Vec<Version>,
    rows: Vec<Row>,
    pub(super) accesses: Vec<Access>,
    /// Local addresses have their thread's number in the upper half.
    addresses: Vec<u64>,
}

/// One lane at one step of a history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct At {
    pub(crate) trace: u16,
    pub(crate) step: u32,
    pub(crate) lane: u8,
}

/// One lane of one version of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cell {
    pub(super) trace: u16,
    pub(super) version: u32,
    pub(super) lane: u8,
}

impl At {
    pub(super) fn cell(self, version: u32) -> Cell {
        Cell { trace: self.trace, version, lane: self.lane }
    }
}

impl Trace {
    fn bytes(&self) -> usize {
        size_of_val(&self.steps[..])
            + size_of_val(&self.inputs[..])
            + size_of_val(&self.versions[..])
            + size_of_val(&self.rows[..])
            + size_of_val(&self.accesses[..])
            + size_of_val(&self.addresses[..])
    }

    pub(super) fn accesses_of(&self, step: u32) -> Range<usize> {
        let next = self.steps.get(step as usize + 1).map_or(self.accesses.len(), |next| next.first_access as usize);
        self.steps[step as usize].first_access as usize..next
    }

    fn column(&self, access: &Access, column: usize, lane: usize) -> u64 {
        let rank = (access.lanes & Lanes::below(lane)).len();
        self.addresses[access.first_address as usize + column * access.lanes.len() as usize + rank as usize]
    }

    pub(super) fn address(&self, access: &Access, lane: usize) -> u64 {
        self.column(access, 0, lane)
    }

    /// The address that a lane of a copy reads, and how many bytes.
    pub(super) fn source(&self, access: &Access, lane: usize) -> (u64, u64) {
        (self.column(access, 1, lane), self.column(access, 2, lane))
    }

    pub(super) fn row(&self, version: u32) -> Row {
        match self.versions[version as usize].value {
            Value::Unread => Row::ZERO,
            Value::Uniform(value) => Row::splat(value),
            Value::Row(row) => self.rows[row as usize],
        }
    }

    fn save(&mut self, version: u32, row: &Row) {
        let value = &mut self.versions[version as usize].value;
        if *value == Value::Unread {
            *value = if *row == Row::splat(row[0]) {
                Value::Uniform(row[0])
            } else {
                self.rows.push(*row);
                Value::Row(self.rows.len() as u32 - 1)
            };
        }
    }
}

impl<'a> History<'a> {
    pub(super) fn trace(&self, trace: u16) -> &Trace {
        &self.traces[usize::from(trace)]
    }

    pub(crate) fn cluster(&self, at: At) -> u64 {
        self.trace(at.trace).cluster
    }

    pub(crate) fn step(&self, at: At) -> &Step {
        &self.trace(at.trace).steps[at.step as usize]
    }

    /// Each step, with its first lane.
    pub(crate) fn steps(&self) -> impl Iterator<Item = (At, &Step)> {
        (0..).zip(&self.traces).flat_map(|(trace, it)| {
            let at = move |step, lanes: Lanes| At { trace, step, lane: lanes.first().unwrap_or(0) as u8 };
            (0..).zip(&it.steps).map(move |(index, step)| (at(index, step.arrived), step))
        })
    }

    pub(crate) fn instruction(&self, at: At) -> &'a Instruction {
        &self.program[self.step(at).pc]
    }

    /// The versions that a step reads.
    pub(super) fn inputs(&self, at: At) -> &[u32] {
        &self.trace(at.trace).inputs[self.step(at).first_input as usize..][..self.instruction(at).inputs.len()]
    }

    pub(super) fn operands(&self, at: At) -> Operands<'_, u32> {
        self.instruction(at).op.operands(self.inputs(at))
    }

    pub(crate) fn guard(&self, at: At) -> Option<Cell> {
        let instruction = self.instruction(at);
        let position = self.step(at).first_input as usize + instruction.inputs.len();
        instruction.guard.map(|_| at.cell(self.trace(at.trace).inputs[position]))
    }

    pub(super) fn word(&self, cell: Cell) -> u32 {
        let trace = self.trace(cell.trace);
        match trace.versions[cell.version as usize].value {
            Value::Unread => 0,
            Value::Uniform(value) => value,
            Value::Row(row) => trace.rows[row as usize][cell.lane.into()],
        }
    }

    /// The value of one row, or of two with the low one first.
    pub(super) fn wide_word(&self, at: At, versions: &[u32]) -> u64 {
        versions.iter().take(2).rfold(0, |value, &version| value << 32 | u64::from(self.word(at.cell(version))))
    }
}

pub(super) struct Recorder<'a> {
    grid: &'a Grid<'a>,
    clusters: &'a [u64],
    wanted: &'a [u64],
    clock: &'a AtomicU64,
    max_bytes: usize,
    /// The trace of the running cluster, while it is recorded.
    trace: Option<Trace>,
    /// For each warp: the current version of each register, and the lanes that have come to its last instruction.
    warps: Vec<(Vec<u32>, Lanes)>,
    has_written_wanted: bool,
    pub(super) traces: Vec<Trace>,
}

fn local_address(site: Site, lane: usize, address: u32) -> u64 {
    (u64::from(site.warp) * LANES as u64 + lane as u64) << 32 | u64::from(address)
}

impl<'a> Recorder<'a> {
    pub(super) fn new(
        grid: &'a Grid,
        clusters: &'a [u64],
        wanted: &'a [u64],
        clock: &'a AtomicU64,
        max_bytes: usize,
    ) -> Self {
        Self {
            grid,
            clusters,
            wanted,
            clock,
            max_bytes,
            trace: None,
            warps: Vec::new(),
            has_written_wanted: false,
            traces: Vec::new(),
        }
    }

    /// Starts a trace, or starts it anew. The registers that have been written until now lose their history.
    fn start(&mut self, cluster: u64) {
        let initial = &self.grid.program.registers.0;
        let version = |step, value| Version { step, previous: 0, value };
        let mut versions: Vec<_> = initial.iter().map(|row| version(INITIAL, Value::Uniform(row[0]))).collect();
        self.warps.resize(self.grid.cluster_warps() as usize, ((0..initial.len() as u32).collect(), Lanes::NONE));
        for current in self.warps.iter_mut().flat_map(|warp| &mut warp.0).filter(|it| **it as usize >= initial.len()) {
            *current = versions.len() as u32;
            versions.push(version(DROPPED, Value::Unread));
        }
        self.trace = Some(Trace { cluster, versions, ..Trace::default() });
    }

    fn push_step(&mut self, warp: u32, pc: Pc, arrived: Lanes, active: Lanes) {
        let Some(trace) = &mut self.trace else { return };
        let instruction = &self.grid.program[pc];
        let current = &mut self.warps[warp as usize].0;
        let step = trace.steps.len() as u32;
        trace.steps.push(Step {
            pc,
            warp,
            arrived,
            active,
            first_input: trace.inputs.len() as u32,
            first_output: trace.versions.len() as u32,
            first_access: trace.accesses.len() as u32,
        });
        trace.inputs.extend(read_slots(instruction).map(|slot| current[slot.0 as usize]));
        for slot in &instruction.outputs {
            let previous = std::mem::replace(&mut current[slot.0 as usize], trace.versions.len() as u32);
            trace.versions.push(Version { step, previous, value: Value::Unread });
        }
    }

    /// An access of the last step, which writes unless the caller changes that.
    fn new_access(&self, space: Space, lanes: Lanes, bytes: usize) -> Option<Access> {
        let trace = self.trace.as_ref()?;
        Some(Access {
            step: (trace.steps.len() as u32).checked_sub(1)?,
            time: self.clock.fetch_add(1, SeqCst),
            space,
            lanes,
            bytes: bytes as u8,
            position: 0,
            writes: true,
            is_atomic: false,
            source: None,
            first_address: trace.addresses.len() as u32,
        })
    }
}

fn read_slots(instruction: &Instruction) -> impl Iterator<Item = Slot> {
    instruction.inputs.iter().copied().chain(instruction.guard.map(|(slot, _)| slot))
}

impl Observer for Recorder<'_> {
    fn fork(&self) -> Self {
        Self::new(self.grid, self.clusters, self.wanted, self.clock, self.max_bytes)
    }

    fn absorb(&mut self, cluster: Self) {
        self.traces.extend(cluster.traces.into_iter().chain(cluster.trace));
    }

    fn issue(&mut self, site: Site, lanes: Lanes, active: Lanes, registers: &Registers) {
        let is_first = site.time == 1 && self.warps.is_empty() && self.clusters.binary_search(&site.cluster).is_ok();
        let is_full = self.trace.as_ref().is_some_and(|trace| trace.bytes() > self.max_bytes);
        if is_full && self.has_written_wanted {
            self.traces.extend(self.trace.take());
        } else if is_first || is_full {
            self.start(site.cluster);
        }
        let Some(trace) = &mut self.trace else { return };
        let (current, arrived) = &mut self.warps[site.warp as usize];
        *arrived = lanes;
        let kept = if active == Lanes::ALL { &[] } else { &site.instruction.outputs[..] };
        for slot in read_slots(site.instruction).chain(kept.iter().copied()) {
            trace.save(current[slot.0 as usize], &registers[slot]);
        }
        // Any instruction but these may have to wait, and becomes a step when it is executed.
        let op = &site.instruction.op;
        if active.is_empty()
            || matches!(op, Op::Compute(_) | Op::Branch { .. } | Op::Call(_) | Op::Return | Op::Exit | Op::Barrier(_))
        {
            self.push_step(site.warp, site.pc, lanes, active);
        }
    }

    fn execute(&mut self, site: Site, active: Lanes, _: &Registers) {
        if let Some(&(_, arrived)) = self.warps.get(site.warp as usize) {
            self.push_step(site.warp, site.pc, arrived | active, active);
        }
    }

    fn exchange(&mut self, site: Site, exchange: &WarpExchange) {
        for &(pc, lanes) in exchange.places {
            self.push_step(site.warp, pc, lanes, lanes);
        }
    }

    fn access(&mut self, site: Site, access: &MemoryAccess) {
        let is_source_of_copy = !access.writes && site.instruction.op.data_flow().packing().is_none();
        let new = self.new_access(access.space, access.lanes, access.bytes).filter(|_| !is_source_of_copy);
        let Some((new, trace)) = new.zip(self.trace.as_mut()) else { return };
        let address = |lane| match access.space {
            Space::Local => local_address(site, lane, access.short_address(lane)),
            _ => access.address(lane),
        };
        trace.addresses.extend(access.lanes.iter().map(address));
        if let Some(source) = access.source {
            let mask = if source.space == Space::Global { u64::MAX } else { u32::MAX.into() };
            trace.addresses.extend(access.lanes.iter().map(|lane| source.addresses[lane] & mask));
            trace.addresses.extend(access.lanes.iter().map(|lane| u64::from(source.bytes[lane])));
        }
        trace.accesses.push(Access {
            position: access.position as u16,
            writes: access.writes,
            is_atomic: access.is_atomic(),
            source: access.source.map(|source| source.space),
            ..new
        });
        if access.writes && access.space == Space::Global {
            let is_hit = |lane| self.wanted.iter().any(|at| at.wrapping_sub(address(lane)) < access.bytes as u64);
            self.has_written_wanted |= access.lanes.iter().any(is_hit);
        }
    }

    fn stack(&mut self, site: Site, lane: usize, change: StackChange) {
        let StackChange::Copied { from, to, bytes } = change else { return };
        let mut done = 0;
        while done < bytes {
            let count = (16 - (to + done) % 16).min(bytes - done);
            let new = self.new_access(Space::Local, Lanes::only(lane), count as usize);
            let Some((new, trace)) = new.zip(self.trace.as_mut()) else { return };
            let [to, from] = [to, from].map(|start| local_address(site, lane, start + done));
            trace.addresses.extend([to, from, count.into()]);
            trace.accesses.push(Access { source: Some(Space::Local), ..new });
            done += count;
        }
    }
}
