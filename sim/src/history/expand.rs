//! Builds a [`Computation`] from a history, from the element backwards.
//!
//! Registers hold bits, and only the instruction that reads them says which number they are. So each node is some bits
//! of a register or of memory, read as some type.

use std::collections::VecDeque;

use lanescope_isa::op::{DataFlow, Op};
use lanescope_isa::{
    ArithmeticKind, BitOperation, Compute, Exchange, Field, LANES, Matrix, Mma, RealFunction, RealOperation, Registers,
    Space, Type, ValueFlow,
};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::memory::{Byte, Data, Write};
use super::trace::{DROPPED, INITIAL};
use super::{At, Cell, Computation, Element, History, Kind, Node, NodeId, number};

/// The most nodes of the computations that are built together.
pub(super) const MAX_NODES: usize = 6_000_000;

/// Some bits of a word or from a byte on, and the type that they are read as. Of a 64-bit number they are one word: the
/// upper one of a float, and the lower one of an integer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Bits {
    start: u8,
    width: u8,
    ty: Type,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Register(Cell),
    /// What a write has left at an address.
    Written(Write, u64),
    /// What an address held before the launch.
    Global(u64),
}

type Operands = SmallVec<[NodeId; 4]>;

struct Builder<'a> {
    history: &'a History<'a>,
    graph: Computation,
    known: FxHashMap<(Place, Bits), NodeId>,
    /// The nodes that lack their operands, the nearest to the element first.
    pending: VecDeque<(NodeId, Place, Bits)>,
    scratch: Registers,
}

impl Bits {
    /// A number of that type at a bit of a word.
    fn number(start: u8, ty: Type) -> Self {
        let ty = if ty == Type::Tf32 { Type::F32 } else { ty };
        Self { start, width: ty.bits().min(32) as u8, ty }
    }

    fn raw(start: u8, width: u8) -> Self {
        Self { start, width, ty: Type::B32 }
    }

    fn end(self) -> u8 {
        self.start + self.width
    }

    fn mask(self) -> u32 {
        !u32::MAX.unbounded_shl(self.width.into()) << self.start
    }

    /// The same bits, counted from the byte that they start in, which is now byte `byte` of a word.
    fn in_byte(self, byte: u8) -> Self {
        Self { start: 8 * byte + self.start % 8, ..self }
    }

    /// How many bytes they reach past their first.
    fn further_bytes(self) -> u8 {
        (self.end() - 1) / 8 - self.start / 8
    }

    /// The two parts on either side of a byte boundary.
    fn halves(self) -> [Self; 2] {
        let middle = 8 * (self.start / 8 + self.further_bytes().div_ceil(2));
        [Self::raw(self.start, middle - self.start), Self::raw(middle, self.end() - middle)]
    }

    /// Their number in a word, or `whole` if a word does not hold all of it.
    fn value(self, word: u64, whole: f64) -> f64 {
        if self.ty.bits() > 32 { whole } else { number(self.ty, word >> self.start & !(u64::MAX << self.width)) }
    }
}

pub(super) fn element(history: &History, Element { array, index, value }: Element, most_nodes: usize) -> Computation {
    let view = &history.context.arrays.views[array];
    let ty = view.ty.unwrap_or(Type::B32);
    let bits = Bits { width: (8 * view.element_bytes).min(32) as u8, ..Bits::number(0, ty) };
    let byte = Byte::at_end(view.address_of(index) + if ty == Type::F64 { 4 } else { 0 });
    let mut builder = Builder::new(history);
    if history.last_write(byte).is_none() && history.context.writers.last(history.context, array, index).is_some() {
        builder.push(Kind::Unknown, ty, value, None, &[]);
    } else {
        builder.memory(byte, bits, value);
    }
    builder.finish(most_nodes)
}

pub(super) fn rejected(history: &History, selects: &[&Node]) -> Computation {
    let mut builder = Builder::new(history);
    for (at, ty) in selects.iter().filter_map(|select| Some((select.at?, select.ty))) {
        builder.register(history.alternatives(at, 0)[1], Bits::number(0, ty), 0.0);
    }
    builder.finish(MAX_NODES / 16)
}

impl History<'_> {
    /// For an output of a select: the register that it has chosen, and the other.
    pub(super) fn alternatives(&self, at: At, output: usize) -> [Cell; 2] {
        let inputs = self.inputs(at);
        let both = [output, inputs.len() / 2 + output].map(|input| at.cell(inputs[input]));
        if self.word(at.cell(inputs[inputs.len() - 1])) != 0 { both } else { [both[1], both[0]] }
    }

    /// The step that has last written a lane's register or was masked from doing so, and which of its outputs that is.
    /// The error is [`INITIAL`] or [`DROPPED`].
    pub(super) fn producer(&self, mut cell: Cell) -> Result<(At, usize), u32> {
        let trace = self.trace(cell.trace);
        loop {
            let version = &trace.versions[cell.version as usize];
            let step = trace.steps.get(version.step as usize).ok_or(version.step)?;
            if step.arrived.has(cell.lane.into()) {
                let at = At { trace: cell.trace, step: version.step, lane: cell.lane };
                return Ok((at, (cell.version - step.first_output) as usize));
            }
            cell.version = version.previous;
        }
    }

    pub(super) fn output(&self, at: At, output: usize) -> Cell {
        at.cell(self.step(at).first_output + output as u32)
    }

    pub(super) fn is_active(&self, at: At) -> bool {
        self.step(at).active.has(at.lane.into())
    }
}

impl<'a> Builder<'a> {
    fn new(history: &'a History<'a>) -> Self {
        Self {
            history,
            graph: Computation::default(),
            known: FxHashMap::default(),
            pending: VecDeque::new(),
            scratch: Registers(Vec::new()),
        }
    }

    fn finish(mut self, most_nodes: usize) -> Computation {
        while let Some((id, place, bits)) = self.pending.pop_front().filter(|_| self.graph.nodes.len() < most_nodes) {
            let Node { value, at, .. } = self.graph[id];
            let (kind, operands) = match (place, at) {
                (Place::Register(cell), Some(at)) => self.produced(at, cell, bits, value),
                (Place::Register(_), None) => continue,
                (Place::Written(write, address), _) => self.written(write, address, bits, value),
                (Place::Global(address), _) => self.global(address, bits),
            };
            let operands = self.add_edges(&operands);
            self.graph.nodes[id as usize] = Node { kind, operands, ..self.graph[id] };
        }
        self.graph.finish()
    }

    fn add_edges(&mut self, operands: &[NodeId]) -> std::ops::Range<u32> {
        let first = self.graph.edges.len() as u32;
        self.graph.edges.extend(operands);
        first..self.graph.edges.len() as u32
    }

    fn push(&mut self, kind: Kind, ty: Type, value: f64, at: Option<At>, operands: &[NodeId]) -> NodeId {
        let operands = self.add_edges(operands);
        self.graph.nodes.push(Node { kind, ty, value, at, operands });
        self.graph.nodes.len() as NodeId - 1
    }

    fn node(&mut self, place: Place, bits: Bits, value: f64, at: Option<At>) -> NodeId {
        let new = self.graph.nodes.len() as NodeId;
        let id = *self.known.entry((place, bits)).or_insert(new);
        if id == new {
            self.push(Kind::Unknown, bits.ty, value, at, &[]);
            self.pending.push_back((id, place, bits));
        }
        id
    }

    /// The node of some bits of a register. `whole` is the number, if it has 64 bits.
    fn register(&mut self, mut cell: Cell, bits: Bits, whole: f64) -> NodeId {
        let history = self.history;
        let value = bits.value(history.word(cell).into(), whole);
        let mut last_copy = None;
        loop {
            let (at, output) = match history.producer(cell) {
                Ok(producer) => producer,
                Err(origin) => {
                    debug_assert!(origin == INITIAL || origin == DROPPED);
                    let kind = if origin == INITIAL { Kind::Constant } else { Kind::Unknown };
                    return self.push(kind, bits.ty, value, last_copy, &[]);
                }
            };
            match &history.instruction(at).op {
                Op::Compute(Compute { value_flow: ValueFlow::Copy, .. }) if history.is_active(at) => {
                    let Some(&version) = history.inputs(at).get(output) else {
                        return self.push(Kind::Constant, bits.ty, value, Some(at), &[]);
                    };
                    cell = at.cell(version);
                    last_copy = Some(at);
                }
                _ => return self.node(Place::Register(history.output(at, output)), bits, value, Some(at)),
            }
        }
    }

    /// The node of a number in a step's rows, which are two if it has 64 bits.
    fn number_in(&mut self, at: At, rows: &[u32], start: u8, ty: Type) -> NodeId {
        let Some(&row) = rows.get(usize::from(ty == Type::F64)) else {
            return self.push(Kind::Constant, ty, 0.0, None, &[]);
        };
        let whole = if ty.bits() > 32 { number(ty, self.history.wide_word(at, rows)) } else { 0.0 };
        self.register(at.cell(row), Bits::number(start, ty), whole)
    }

    /// The node of some bits from a byte of memory on, which make that `value`.
    fn memory(&mut self, byte: Byte, bits: Bits, value: f64) -> NodeId {
        let history = self.history;
        let byte = byte.moved((bits.start / 8).into());
        let bits = bits.in_byte(0);
        let write = history.last_write(byte);
        if bits.further_bytes() > 0 && history.last_write(byte.moved(bits.further_bytes().into())) != write {
            let id = self.push(Kind::Opaque, bits.ty, value, None, &[]);
            let parts = bits.halves().map(|half| self.memory(byte, half, f64::NAN));
            self.graph.nodes[id as usize].operands = self.add_edges(&parts);
            return id;
        }
        match (write, byte.space) {
            (Some(write), _) => {
                self.node(Place::Written(write, byte.address), bits, value, Some(history.writer(write)))
            }
            (None, Space::Global) => self.before_launch(byte.address, bits),
            (None, Space::Param | Space::Const) => self.push(Kind::Constant, bits.ty, value, None, &[]),
            (None, _) => self.push(Kind::Unknown, bits.ty, value, None, &[]),
        }
    }

    fn before_launch(&mut self, address: u64, bits: Bits) -> NodeId {
        let arrays = self.history.context.arrays;
        let start = if bits.ty == Type::F64 { address.wrapping_sub(4) } else { address };
        let whole = if bits.ty.bits() > 32 { number(bits.ty, arrays.bits_at(start, 8)) } else { 0.0 };
        let word = arrays.bits_at(address, usize::from(bits.further_bytes()) + 1);
        self.node(Place::Global(address), bits, bits.value(word, whole), None)
    }

    /// An input of floats is followed to its whole elements, whichever of their bits are used.
    fn global(&mut self, address: u64, bits: Bits) -> (Kind, Operands) {
        let arrays = self.history.context.arrays;
        let bytes = bits.further_bytes() + 1;
        let own = |address: u64| {
            let (array, _, offset) = arrays.find(address)?;
            let ty = arrays.views[array].ty.filter(|ty| ty.is_float())?;
            Some((address - offset + if ty == Type::F64 { 4 } else { 0 }, Bits::number(0, ty)))
        };
        let mut elements: SmallVec<[_; 4]> = (address..address + u64::from(bytes)).filter_map(own).collect();
        elements.dedup();
        if elements.is_empty() || elements[..] == [(address, bits)] {
            return (Kind::Element { address, bytes }, smallvec![]);
        }
        (Kind::Opaque, elements.into_iter().map(|(address, bits)| self.before_launch(address, bits)).collect())
    }

    fn written(&mut self, write: Write, address: u64, bits: Bits, value: f64) -> (Kind, Operands) {
        let history = self.history;
        let further = bits.further_bytes();
        let ends = [0, further].map(|offset| history.written_byte(write, address + u64::from(offset)));
        let brought = match ends {
            [Some(Data::Register(cell, first)), Some(Data::Register(other, last))]
                if cell == other && first + further == last =>
            {
                let whole = if bits.ty.bits() > 32 { self.wide_data(write, cell, bits.ty) } else { value };
                self.register(cell, bits.in_byte(first), whole)
            }
            [Some(Data::Copied(byte)), Some(Data::Copied(_))] => self.memory(byte, bits, value),
            [Some(Data::Filled), Some(Data::Filled)] => {
                return (Kind::Masked, smallvec![self.push(Kind::Constant, bits.ty, value, None, &[])]);
            }
            _ if further > 0 => {
                let at = Some(history.writer(write));
                let part = |half: Bits| {
                    let place = Place::Written(write, address + u64::from(half.start / 8));
                    self.node(place, half.in_byte(0), f64::NAN, at)
                };
                return (Kind::Opaque, bits.halves().map(part).into_iter().collect());
            }
            _ => return (Kind::Unknown, smallvec![]),
        };
        let Some(replaced) = history.replaced(write, address) else { return (Kind::Move, smallvec![brought]) };
        let flow = history.instruction(history.writer(write)).op.data_flow();
        match flow {
            DataFlow::ReadModifyWrite(_, atomic) if atomic.replaces() || atomic.compares() => {
                (Kind::Move, smallvec![brought])
            }
            DataFlow::ReadModifyWrite(_, atomic) if !atomic.adds() => {
                (Kind::Opaque, smallvec![brought, self.memory(replaced, bits, value)])
            }
            // The sums in between are not in the trace. With these, all their rounding shows in the first addition.
            _ => {
                let old = self.memory(replaced, bits, value - self.graph[brought].value);
                (Kind::Arithmetic(RealFunction::plain(RealOperation::Add)), smallvec![old, brought])
            }
        }
    }

    /// The 64-bit number that a store takes from its registers, of which `cell` is one.
    fn wide_data(&self, write: Write, cell: Cell, ty: Type) -> f64 {
        let at = self.history.writer(write);
        let mut pairs = self.history.operands(at).data.chunks(2);
        let pair = pairs.find(|pair| pair.get(usize::from(ty == Type::F64)) == Some(&cell.version));
        pair.map_or(f64::NAN, |pair| number(ty, self.history.wide_word(at, pair)))
    }

    /// The operands of some bits of a step's output.
    fn produced(&mut self, at: At, cell: Cell, bits: Bits, value: f64) -> (Kind, Operands) {
        let history = self.history;
        let output = (cell.version - history.step(at).first_output) as usize;
        if !history.is_active(at) {
            let previous = history.trace(at.trace).versions[cell.version as usize].previous;
            return (Kind::Masked, smallvec![self.register(at.cell(previous), bits, value)]);
        }
        let data = history.operands(at).data;
        let [first, last] = [bits.start, bits.end() - 1].map(|bit| usize::from(bit / 8));
        let split = |this: &mut Self| {
            (Kind::Opaque, bits.halves().map(|half| this.register(cell, half, 0.0)).into_iter().collect())
        };
        let lane = usize::from(at.lane);
        match history.instruction(at).op.data_flow() {
            DataFlow::None => (Kind::Constant, smallvec![]),
            DataFlow::Compute(compute) => self.computed(at, compute, output, bits, value),
            DataFlow::Multiply(mma) => self.product(at, mma, output, bits),
            DataFlow::Load(..) | DataFlow::ReadModifyWrite(..) => {
                match [first, last].map(|byte| history.loaded_byte(at, output, byte)) {
                    [None, _] => (Kind::Constant, smallvec![]),
                    [Some(byte), _] if matches!(byte.space, Space::Param | Space::Const) => {
                        (Kind::Constant, smallvec![])
                    }
                    [Some(byte), end] if end == Some(byte.moved((last - first) as i64)) => {
                        (Kind::Move, smallvec![self.memory(byte, bits.in_byte(0), value)])
                    }
                    _ => split(self),
                }
            }
            DataFlow::Permute(_) if first / 2 != last / 2 => split(self),
            DataFlow::Permute(route) => {
                let source = route.source_byte(4 * lane + first);
                let cell = Cell { lane: (source / 4 % LANES) as u8, ..at.cell(data[0]) };
                (Kind::Move, smallvec![self.register(cell, bits.in_byte((source % 4) as u8), value)])
            }
            DataFlow::Exchange(Exchange::Shuffle(mode)) if output == 0 => {
                let [choice, clamp] = [1, 2].map(|row| history.word(at.cell(data[row])));
                let cell = Cell { lane: mode.source(lane, choice, clamp).unwrap_or(lane) as u8, ..at.cell(data[0]) };
                (Kind::Move, smallvec![self.register(cell, bits, value)])
            }
            DataFlow::Exchange(Exchange::Reduce(_)) => {
                let of_lane = |lane: usize| self.register(Cell { lane: lane as u8, ..at.cell(data[0]) }, bits, value);
                (Kind::Opaque, history.step(at).active.iter().map(of_lane).collect())
            }
            DataFlow::Exchange(_) => (Kind::Constant, smallvec![]),
            DataFlow::Store(..) | DataFlow::Copy(_) | DataFlow::BulkCopy(_) => (Kind::Unknown, smallvec![]),
        }
    }

    /// If bits are not one of a step's results of that type, as it is, gives the results that they overlap.
    fn as_results(&mut self, at: At, output: usize, bits: Bits, ty: Type) -> Option<(Kind, Operands)> {
        let own = Bits::number(0, ty);
        let is_own_word = ty.bits() <= 32 || output % 2 == usize::from(ty == Type::F64);
        if is_own_word && bits.start.is_multiple_of(own.width) && bits == (Bits { start: bits.start, ..own }) {
            return None;
        }
        let first_row = self.history.output(at, if ty.bits() > 32 { output & !1 } else { output }).version;
        let outputs = self.history.instruction(at).outputs.len() as u32;
        let end = self.history.output(at, 0).version + outputs;
        let rows: SmallVec<[u32; 2]> = (first_row..end).take(2).collect();
        let starts = (bits.start / own.width..=(bits.end() - 1) / own.width).map(|index| index * own.width);
        Some((Kind::Opaque, starts.map(|start| self.number_in(at, &rows, start, ty)).collect()))
    }

    fn computed(&mut self, at: At, compute: &Compute, output: usize, bits: Bits, value: f64) -> (Kind, Operands) {
        let history = self.history;
        let inputs = history.inputs(at);
        let each_row =
            |this: &mut Self, rows: &[u32], ty| rows.iter().map(|row| this.number_in(at, &[*row], 0, ty)).collect();
        match compute.value_flow {
            ValueFlow::Copy => (Kind::Unknown, smallvec![]),
            ValueFlow::Select => {
                let chosen = self.register(history.alternatives(at, output)[0], bits, value);
                (Kind::Select, smallvec![chosen, self.number_in(at, &inputs[inputs.len() - 1..], 0, Type::Pred)])
            }
            ValueFlow::Bits(..) if bits.ty == Type::Pred => (Kind::Opaque, each_row(self, inputs, Type::Pred)),
            ValueFlow::Bits(rows, operation) => {
                (Kind::Opaque, self.bit_sources(at, compute, (rows, operation), output, bits, value))
            }
            ValueFlow::Pack(ty) => {
                let field = usize::from(bits.start) / ty.bits() as usize;
                let width = ty.bits() as u8;
                match field {
                    0 | 1 if bits.width <= width => {
                        (Kind::Opaque, each_row(self, &inputs[1 - field..][..1], Type::S32))
                    }
                    0 | 1 => (Kind::Opaque, each_row(self, inputs, Type::S32)),
                    _ => {
                        let lower = Bits { start: bits.start - 2 * width, ..bits };
                        (Kind::Opaque, smallvec![self.register(at.cell(inputs[2]), lower, value)])
                    }
                }
            }
            ValueFlow::Numbers(from, Type::Pred, _)
                if from.is_float() && inputs.len() > from.bits().div_ceil(32) as usize =>
            {
                let start = if from.is_packed() { 16 * output as u8 } else { 0 };
                let sides = inputs.chunks(inputs.len() / 2).map(|rows| self.number_in(at, rows, start, from.element()));
                (Kind::Compare, sides.collect())
            }
            ValueFlow::Numbers(_, Type::Pred, _) => (Kind::Constant, smallvec![]),
            ValueFlow::Numbers(from, to, _) if !from.is_float() && !to.is_float() => {
                let ty = if from.bits() == 16 || from.bits() == 32 && !from.is_packed() { from } else { Type::B32 };
                if let Some(results) = self.as_results(at, output, bits, ty) {
                    return results;
                }
                let function = compute.function.filter(|it| ty == from && inputs.len() <= it.operation.operands());
                (function.map_or(Kind::Opaque, Kind::Arithmetic), each_row(self, inputs, ty))
            }
            ValueFlow::Numbers(from, to, kind) => {
                if let Some(results) = self.as_results(at, output, bits, to.element()) {
                    return results;
                }
                let half = bits.start / to.element().bits().min(32) as u8;
                let start = if from.is_packed() { half * from.element().bits() as u8 } else { 0 };
                let mut operands: SmallVec<[&[u32]; 3]> = inputs.chunks(from.bits().div_ceil(32) as usize).collect();
                let is_quotient_part = kind == ArithmeticKind::DivisionFactors;
                // `cvt` to a pair takes the upper number first.
                let only = if is_quotient_part {
                    Some(output)
                } else {
                    (to.is_packed() && !from.is_packed()).then(|| usize::from(half == 0))
                };
                if let Some(&rows) = only.and_then(|only| operands.get(only)) {
                    operands = smallvec![rows];
                }
                let function = compute.function.filter(|_| !is_quotient_part || output == 1);
                operands.truncate(function.map_or(3, |it| it.operation.operands()));
                let operands: Operands =
                    operands.iter().map(|rows| self.number_in(at, rows, start, from.element())).collect();
                // A division scales both its sides, to keep the reciprocal a normal number.
                let factor = (value * self.graph[operands[0]].value).log2().round().exp2() as f32;
                let scaled =
                    |it| if is_quotient_part && factor.is_normal() { RealFunction { factor, ..it } } else { it };
                (function.map(scaled).map_or(Kind::Opaque, Kind::Arithmetic), operands)
            }
        }
    }

    /// The bits of its inputs that some output bits of a logical operation, a shift or a permutation come from.
    fn bit_sources(
        &mut self,
        at: At,
        compute: &Compute,
        (rows, operation): (usize, BitOperation),
        output: usize,
        bits: Bits,
        value: f64,
    ) -> Operands {
        let history = self.history;
        let inputs = history.inputs(at);
        let words: SmallVec<[u32; 6]> = inputs.iter().map(|&version| history.word(at.cell(version))).collect();
        let mut sources = Operands::new();
        for (input, &version) in inputs.iter().enumerate() {
            // The selector of a `prmt` is data where it looks constants up, as for 4-bit floats.
            let is_data = input < rows || operation == BitOperation::Permute && sources.is_empty();
            if !is_data || history.producer(at.cell(version)) == Err(INITIAL) {
                continue;
            }
            let mask = compute.influence(&mut self.scratch, &words, input, output, bits.mask());
            if mask != 0 {
                let start = mask.trailing_zeros() as u8;
                let width = 32 - mask.leading_zeros() as u8 - start;
                let is_whole = width == bits.width && bits.ty.bits() <= 32;
                let source = if is_whole { Bits { start, ..bits } } else { Bits::raw(start, width) };
                sources.push(self.register(at.cell(version), source, value));
            }
        }
        sources
    }

    fn product(&mut self, at: At, mma: &Mma, output: usize, bits: Bits) -> (Kind, Operands) {
        let history = self.history;
        let [a, b, c, d] = mma.matrices();
        if let Some(results) = self.as_results(at, output, bits, d.ty) {
            return results;
        }
        let element = d.element(at.lane.into(), (32 * output + usize::from(bits.start)) / d.ty.bits() as usize);
        let (in_a, rest) = history.inputs(at).split_at(a.registers());
        let (in_b, rest) = rest.split_at(b.registers());
        let metadata = history.trace(at.trace).row(history.inputs(at)[mma.first_scale_input() - 1]);
        let mut operands = smallvec![self.matrix_element(at, c, rest, element)];
        for [of_a, of_b] in mma.terms(element, &metadata) {
            for (side, matrix, rows, element) in [(0, a, in_a, of_a), (1, b, in_b, of_b)] {
                let factor = self.matrix_element(at, matrix, rows, element);
                operands.push(self.scaled(at, mma, side, element, factor));
            }
        }
        (Kind::Dot, operands)
    }

    /// An element of A or B times its block scale, if it has one.
    fn scaled(&mut self, at: At, mma: &Mma, side: usize, element: usize, factor: NodeId) -> NodeId {
        let history = self.history;
        let inputs = history.inputs(at);
        let field = mma.scale_of(side, element, |row| history.trace(at.trace).row(inputs[row])[0]);
        let Some((Field { row, lane, mask }, scaling)) = field.zip(mma.form().scaling) else { return factor };
        let scale =
            self.number_in(At { lane: lane as u8, ..at }, &inputs[row..], mask.trailing_zeros() as u8, scaling.ty);
        let value = self.graph[factor].value * self.graph[scale].value;
        self.push(
            Kind::Arithmetic(RealFunction::plain(RealOperation::Multiply)),
            Type::F32,
            value,
            Some(at),
            &[factor, scale],
        )
    }

    fn matrix_element(&mut self, at: At, matrix: &Matrix, rows: &[u32], element: usize) -> NodeId {
        let (lane, value) = matrix.holders[element];
        let bit = value * matrix.ty.bits() as usize;
        let node = self.number_in(At { lane: lane as u8, ..at }, &rows[bit / 32..], (bit % 32) as u8, matrix.ty);
        if matrix.ty != Type::Tf32 {
            return node;
        }
        // The tensor core drops the low bits.
        let kept = number(Type::Tf32, (self.graph[node].value as f32).to_bits().into());
        self.push(Kind::Arithmetic(RealFunction::plain(RealOperation::Identity)), Type::Tf32, kept, Some(at), &[node])
    }
}
