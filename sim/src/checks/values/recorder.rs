//! Records a [`Tape`] of each chosen cluster, and analyses it when the cluster ends.

use half::f16;
use half::slice::HalfFloatSliceExt;
use lanescope_isa::op::Op;
use lanescope_isa::{ArithmeticKind, LANES, Lanes, Mma, OperandLocation, Registers, Slot, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::tape::{Node, Numbers, Operand, Operation, Output, Recording, Tape};
use super::{ClusterAnalysis, Plan};
use crate::checks::fragments::value_source;
use crate::events::{MemoryAccess, Site};
use crate::shadow::AccessBytes;
use crate::shadow::origins::{
    Arithmetic, Field, Marks, Origin, OriginRules, Origins, Place, Register, Source, SourceKind, Table,
};

/// A cluster whose tape and states would take more is not analysed.
const MAX_BYTES: usize = 80 << 20;
/// The most that an analysis keeps for a cell.
const CELL_BYTES: usize = 6;

/// A result whose numbers are read once its instruction has run.
struct Pending {
    operand: usize,
    slots: [Slot; 2],
    start: u8,
    ty: Type,
}

pub(super) struct Recorder<'a> {
    plan: &'a Plan<'a>,
    cluster: u64,
    tape: Tape<'a>,
    pending: SmallVec<[Pending; 8]>,
    /// The rows of numbers that are the same in all lanes, by their bits.
    uniform: FxHashMap<u32, u32>,
    is_cut_short: bool,
    pub(super) analyses: Vec<ClusterAnalysis>,
}

/// The number that starts at a bit of each lane's register. One of 64 bits has its upper half in the second slot.
fn numbers(registers: &Registers, slots: [Slot; 2], start: u8, ty: Type) -> Numbers {
    let row = &registers[slots[0]];
    let narrowed = |wide: f64| if wide.is_finite() { (wide as f32).clamp(f32::MIN, f32::MAX) } else { wide as f32 };
    match ty.element() {
        Type::F32 | Type::Tf32 => row.0.map(f32::from_bits),
        Type::Bf16 => row.0.map(|bits| f32::from_bits(bits >> start << 16)),
        Type::F16 => {
            let mut numbers = [0.0; LANES];
            row.0.map(|bits| f16::from_bits((bits >> start) as u16)).convert_to_f32_slice(&mut numbers);
            numbers
        }
        ty if ty.bits() == 64 => {
            std::array::from_fn(|lane| narrowed(ty.number(registers.pair(&slots, lane)).unwrap_or(1.0)))
        }
        ty => row.0.map(|bits| narrowed(ty.number(u64::from(bits >> start) & ((1 << ty.bits()) - 1)).unwrap_or(1.0))),
    }
}

/// The slot at a position of a list, and the next.
fn slot_pair(slots: &[Slot], position: usize) -> [Slot; 2] {
    [slots[position], slots[(position + 1).min(slots.len() - 1)]]
}

impl<'a> Recorder<'a> {
    pub(super) fn new(plan: &'a Plan<'a>) -> Self {
        Self {
            plan,
            cluster: 0,
            tape: Tape::default(),
            pending: SmallVec::new(),
            uniform: FxHashMap::default(),
            is_cut_short: false,
            analyses: Vec::new(),
        }
    }

    /// Keeps a row of numbers, unless it is there already as a constant or as the result that `source` is.
    fn keep(&mut self, row: Numbers, source: Source) -> u32 {
        let bits = row.map(f32::to_bits);
        let tape = &mut self.tape;
        let produced = matches!(source.kind, SourceKind::Computed | SourceKind::Result).then(|| {
            let node = &tape.nodes[source.index as usize];
            tape.result(node, source.part.into()).numbers
        });
        if let Some(known) = produced.filter(|&known| tape.numbers[known as usize].map(f32::to_bits) == bits) {
            return known;
        }
        let mut push = || {
            tape.numbers.push(row);
            tape.numbers.len() as u32 - 1
        };
        if bits == [bits[0]; LANES] { *self.uniform.entry(bits[0]).or_insert_with(push) } else { push() }
    }

    fn push_node(
        &mut self,
        site: Site,
        active: Lanes,
        operation: Operation<'a>,
        operands: &[Operand],
        results: usize,
    ) -> u32 {
        let tape = &mut self.tape;
        tape.nodes.push(Node {
            pc: site.pc,
            warp: site.warp,
            active,
            operation,
            first_operand: tape.operands.len() as u32,
            first_cell: (tape.owners.len() * LANES) as u32,
        });
        tape.operands.extend(operands.iter().copied().chain(std::iter::repeat_n(Operand::default(), results)));
        tape.owners.resize(tape.owners.len() + results, tape.nodes.len() as u32 - 1);
        tape.nodes.len() as u32 - 1
    }
}

impl OriginRules for Recorder<'_> {
    const FOLLOWS_ALL: bool = true;

    fn fork(&self) -> Self {
        Self::new(self.plan)
    }

    fn absorb(&mut self, cluster: Self) {
        self.analyses.extend(cluster.analyses);
    }

    fn start(&mut self, cluster: u64) -> bool {
        self.cluster = cluster;
        let is_chosen = self.plan.clusters.binary_search(&cluster).is_ok();
        if is_chosen {
            // The first row is that of operands which an instruction lacks.
            self.keep([0.0; LANES], Source::NONE);
        }
        is_chosen
    }

    fn finish(&mut self, origins: &Origins) {
        let tape = std::mem::take(&mut self.tape);
        self.uniform = FxHashMap::default();
        if !tape.numbers.is_empty() && !self.is_cut_short {
            let recording = Recording { tape: &tape, origins, cluster: self.cluster };
            self.analyses = vec![ClusterAnalysis::of(self.plan, recording)];
        }
    }

    fn tidy(&mut self, origins: &mut Origins) -> bool {
        let bytes =
            self.tape.bytes() + origins.tables.len() * size_of::<Table>() + self.tape.owners.len() * LANES * CELL_BYTES;
        self.is_cut_short |= bytes > MAX_BYTES;
        !self.is_cut_short
    }

    fn combine(&mut self, _: &mut Origins, step: &Arithmetic) -> Source {
        let instruction = step.site.instruction;
        let [from, to] = step.types;
        let operands = [0, 1, 2].map(|index| {
            let source = step.inputs[index];
            let row = step.rows[index]
                .map(|row| numbers(step.values, slot_pair(&instruction.inputs, row), step.input_start, from));
            Operand { source, bits: step.bits[index], numbers: row.map_or(0, |row| self.keep(row, source)) }
        });
        let index =
            self.push_node(step.site, step.active, Operation::Arithmetic(step.kind, to.element()), &operands, 1);
        let (row, start) = step.output;
        if to.is_float() {
            self.pending.push(Pending {
                operand: self.tape.operands.len() - 1,
                slots: slot_pair(&instruction.outputs, row),
                start,
                ty: to,
            });
        }
        Source::new(SourceKind::Computed, index, 0).marked(Marks::NUMBER)
    }

    fn combine_atomically(&mut self, _: Origin, _: Origin) -> Origin {
        Origin::new(Place::Lost(0))
    }

    fn multiply(&mut self, origins: &mut Origins, site: Site, mma: &Mma, values: &Registers) {
        let Op::Mma(lasting) = &self.plan.grid.program[site.pc].op else { return };
        let matrices = lasting.matrices();
        let mut operands = SmallVec::<[Operand; 32]>::new();
        for (OperandLocation::Registers(slots), matrix) in
            mma.locations(&site.instruction.inputs).into_iter().zip(matrices)
        {
            let bits = matrix.ty.bits() as usize;
            for value in 0..matrix.values() {
                let source = value_source(origins, site.warp, slots, matrix, value);
                let (register, start) = (value * bits / 32, (value * bits % 32) as u8);
                let known_bits = origins.register(site.warp, slots[register]).number(start, bits.min(32) as u8).1
                    * bits.div_ceil(32) as u8;
                let numbers = self.keep(numbers(values, slot_pair(slots, register), start, matrix.ty), source);
                operands.push(Operand { source, bits: known_bits, numbers });
            }
        }
        for &slot in &site.instruction.inputs[mma.first_scale_input() - usize::from(mma.sparse_group().is_some())..] {
            origins.register(site.warp, slot).fields().iter().for_each(|field| self.consume(field.source, field.width));
        }
        let is_dense = mma.sparse_group().is_none() && mma.products() == 1 && mma.form().scaling.is_none();
        let d = matrices[3];
        let index = self.push_node(site, Lanes::ALL, Operation::Mma { matrices, is_dense }, &operands, d.values());
        let outputs = &site.instruction.outputs;
        let bits = d.ty.bits() as usize;
        let mut registers = vec![Register::default(); outputs.len()];
        for value in 0..d.values() {
            let (first, start) = (value * bits / 32, (value * bits % 32) as u8);
            let source = Source::new(SourceKind::Result, index, value).marked(Marks::NUMBER);
            for register in &mut registers[first..first + bits.div_ceil(32)] {
                register.add(Field { source, start, width: bits.min(32) as u8 });
            }
            let operand = self.tape.operands.len() - d.values() + value;
            self.pending.push(Pending { operand, slots: slot_pair(outputs, first), start, ty: d.ty });
        }
        for (&slot, register) in outputs.iter().zip(registers) {
            origins.set(site.warp, slot, Lanes::ALL, register);
        }
    }

    fn computed(&mut self, _: Site, values: &Registers) {
        while let Some(Pending { operand, slots, start, ty }) = self.pending.pop() {
            self.tape.operands[operand].numbers = self.keep(numbers(values, slots, start, ty), Source::NONE);
        }
    }

    fn store(&mut self, _: &Origins, site: Site, access: &MemoryAccess, bytes: Option<&AccessBytes<Origin>>, _: Marks) {
        let Some(bytes) = bytes else { return };
        for lane in access.lanes.iter() {
            let mut previous = Origin::NONE;
            for (address, &origin) in (access.addresses[lane]..).zip(&bytes[lane][..access.bytes]) {
                if std::mem::replace(&mut previous, origin) != origin && !origin.is_none() {
                    self.tape.outputs.push(Output { origin, store: Some((site.pc, address)) });
                }
            }
        }
    }

    fn print(&mut self, origin: Origin) {
        if !origin.is_none() {
            self.tape.outputs.push(Output { origin, store: None });
        }
    }

    fn compare(&mut self, origins: &Origins, operands: [Source; 2], lanes: Lanes) {
        if self.plan.finds_softmaxes && !operands.iter().any(|source| source.is_none()) {
            self.tape
                .compared
                .extend(lanes.iter().flat_map(|lane| operands.map(|source| origins.get(source, lane).bare())));
        }
    }

    fn consume(&mut self, source: Source, bits: u8) {
        if self.plan.finds_unused && self.tape.consumed.last().is_none_or(|last| last.source != source) {
            self.tape.consumed.push(Operand { source, bits, numbers: 0 });
        }
    }
}

/// Whether arithmetic of this kind multiplies its first two operands.
pub(super) fn multiplies(kind: ArithmeticKind) -> bool {
    matches!(kind, ArithmeticKind::Multiply | ArithmeticKind::MultiplyAdd { .. })
}
