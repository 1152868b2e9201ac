//! Instruction selection. Copies and constants are propagated, common subexpressions are computed once, and an
//! instruction absorbs the definition of an operand where the hardware has a combined form.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use self::tuples::TuplePlace;
use super::expansions::{CostClass, INTEGER_RECIPROCAL, Pattern, expansion};
use super::pressure::RegisterFile;
use super::regions::Regions;
use super::unroll::CountedLoop;
use super::{
    Kind, Listing, MachineOp, MemoryEffect, Place, Region, RegisterLimits, SlowPath, UnscheduledListing, Value,
    ValueList,
};
use crate::gpu::{Cost, Speeds};
use crate::ir::{Action, Body, Input, IrInstruction, Reg, Rows};
use crate::program::Pc;
use crate::ptxas::control_flow::ControlFlowGraph;
use crate::scalar::Scalar;
use crate::scalar::approximate::SpecialFunction;
use crate::scalar::integer::Integer;
use crate::scalar::moves::Move;
use crate::types::Type;

mod operations;
mod tuples;

/// What a register holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operand {
    Known(u32),
    Value(Value),
    /// The upper 16 bits of a value. An instruction can select them, and its result is not that of the lower ones.
    UpperHalf(Value),
}

impl Operand {
    /// The stand-in for a register that nothing has written, or for a value that costs no instruction.
    const UNKNOWN: Self = Self::Known(1);
}

type Operands = Rows<Operand>;

/// The operation of a common subexpression, which together with the operands identifies it.
#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Whole(Scalar),
    /// A numbered part of an expansion, which several expansions may share.
    Part(u8),
    /// The moves that gather a [tuple](tuples).
    Tuple,
}

/// The instruction selector, which collects the functions of a program.
pub(crate) struct Selector {
    speeds: &'static Speeds,
    /// Whether short branches become guards, and short loops are unrolled.
    converts_branches: bool,
    unscheduled: UnscheduledListing,
    /// For each register of the function: what it holds, if that is known here.
    contents: Vec<Option<Operand>>,
    /// For each register that is written more than once, its *home*: the value that carries it from region to region.
    homes: Vec<Option<Value>>,
    /// For each register, how often it is read.
    uses: Vec<u32>,
    /// The registers with a home that the current region has written.
    assigned: Vec<Reg>,
    /// The machine instructions of the current region.
    code: Vec<MachineOp>,
    /// The results of the current region's computations, by operands and operation.
    computed: FxHashMap<Operands, SmallVec<[(Operation, Operands); 1]>>,
    /// The pattern and the operands of each value that the current region has computed.
    patterns: FxHashMap<Value, (Pattern, Operands)>,
    /// The same for the products and offsets of earlier regions whose operands cannot have changed. `ptxas` repeats
    /// those in a sum or an address.
    earlier_patterns: FxHashMap<Value, (Pattern, Operands)>,
    /// The values of `homes`.
    changing: FxHashSet<Value>,
    /// The indices in `code` of the last load and the last store that stand for several shared accesses of the PTX.
    merged: [Option<usize>; 2],
    /// The place of each value that lies in a tuple of registers.
    tuples: FxHashMap<Value, TuplePlace>,
    pc: Pc,
    guard: Option<Value>,
}

fn values_of(operands: &[Operand]) -> ValueList {
    let mut values: ValueList = operands
        .iter()
        .filter_map(
            |operand| if let Operand::Value(value) | Operand::UpperHalf(value) = operand { Some(*value) } else { None },
        )
        .collect();
    values.sort_unstable();
    values.dedup();
    values
}

impl Selector {
    pub(crate) fn new(speeds: &'static Speeds, converts_branches: bool) -> Self {
        Self {
            speeds,
            converts_branches,
            unscheduled: UnscheduledListing::default(),
            contents: Vec::new(),
            homes: Vec::new(),
            uses: Vec::new(),
            assigned: Vec::new(),
            code: Vec::new(),
            computed: FxHashMap::default(),
            patterns: FxHashMap::default(),
            earlier_patterns: FxHashMap::default(),
            changing: FxHashSet::default(),
            merged: [None; 2],
            tuples: FxHashMap::default(),
            pc: Pc(0),
            guard: None,
        }
    }

    pub(crate) fn finish(self, register_limits: RegisterLimits) -> Listing {
        self.unscheduled.finish(self.speeds, register_limits)
    }

    pub(in crate::ptxas) fn add_function(&mut self, body: &Body, cfg: &ControlFlowGraph, live_in: &[Vec<Reg>]) {
        let mut writes = vec![0u32; body.registers as usize];
        let mut last_read = vec![0; body.registers as usize];
        self.uses = vec![0; body.registers as usize];
        for (index, instruction) in body.instructions.iter().enumerate() {
            for reg in &instruction.outputs {
                writes[reg.index()] += 1 + u32::from(instruction.guard.is_some());
            }
            for reg in instruction.reads() {
                last_read[reg.index()] = index;
                self.uses[reg.index()] += 1;
            }
        }
        self.contents = vec![None; writes.len()];
        self.homes =
            writes.into_iter().map(|writes| (writes > 1).then(|| self.new_value(RegisterFile::General))).collect();
        self.changing = self.homes.iter().flatten().copied().collect();

        let Regions { spans, is_guarded } = Regions::of(body, cfg, self.converts_branches);
        let first = self.unscheduled.regions.len();
        for (index, span) in spans.iter().enumerate() {
            let mut requests = 0;
            let mut condition = None;
            let entry = self.unscheduled.places.len();
            for (instruction, &is_guarded) in body.instructions[span.clone()].iter().zip(&is_guarded[span.clone()]) {
                if matches!(instruction.action, Action::Label(_)) {
                    continue;
                }
                let region = (first + index) as u32;
                let request = operations::is_request(instruction).then_some(requests);
                self.pc = Pc(self.unscheduled.places.len() as u32);
                requests += u32::from(request.is_some());
                self.unscheduled.places.push(Place {
                    region,
                    is_entry: self.unscheduled.places.len() == entry,
                    request,
                    is_reduction: false,
                    slow_path: instruction.scalar().and_then(SlowPath::of),
                });
                let own_guard = instruction.guard.and_then(|(reg, _)| values_of(&[self.read(reg.into())]).pop());
                condition = condition.filter(|_| is_guarded);
                match instruction.action {
                    Action::Branch(_) if is_guarded => condition = own_guard.or(condition),
                    _ => self.select(instruction, own_guard.or(condition)),
                }
            }
            let last = &cfg.blocks[cfg.block_of[span.end - 1]];
            self.end_region(requests, |reg| {
                let is_read_here = last.instructions.end > span.end && last_read[reg.index()] >= span.end;
                is_read_here || last.successors.iter().any(|&to| live_in[to].binary_search(&reg).is_ok())
            });
            let region_at = |start: usize| spans.partition_point(|span| span.end <= start);
            let successors: SmallVec<[usize; 2]> = if last.instructions.end == span.end {
                last.successors.iter().map(|&to| region_at(cfg.blocks[to].instructions.start)).collect()
            } else {
                smallvec![index + 1]
            };
            let successors = successors.into_iter().filter(|&to| to < spans.len());
            self.unscheduled.edges.extend(successors.clone().map(|to| (first + index, first + to)));
            let loop_headers = successors.filter(|&to| to <= index);
            if self.converts_branches && loop_headers.eq([index]) {
                self.unscheduled.counted_loops.extend(CountedLoop::of(body, span.clone(), first + index, &self.homes));
            }
        }
    }

    fn new_value(&mut self, file: RegisterFile) -> Value {
        self.unscheduled.files.push(file);
        Value(self.unscheduled.files.len() as u32 - 1)
    }

    fn read(&self, input: Input) -> Operand {
        match input {
            Input::Immediate(bits) => Operand::Known(bits),
            Input::Reg(reg) => {
                self.contents[reg.index()].or(self.homes[reg.index()].map(Operand::Value)).unwrap_or(Operand::UNKNOWN)
            }
        }
    }

    /// Adds an instruction with that many results.
    fn emit(
        &mut self,
        (kind, cost): (Kind, Cost),
        effect: MemoryEffect,
        reads: &[Operand],
        results: usize,
    ) -> Operands {
        let file = if kind == Kind::Parameter { RegisterFile::Unlimited } else { RegisterFile::General };
        let writes: ValueList = (0..results).map(|_| self.new_value(file)).collect();
        let Self { pc, guard, .. } = *self;
        let results = writes.iter().copied().map(Operand::Value).collect();
        let request = self.unscheduled.places.last().and_then(|place| place.request);
        let reads = values_of(reads);
        self.code.push(MachineOp {
            pc,
            kind,
            cost,
            guard,
            reads,
            writes,
            request,
            control: None,
            stall: 0.0,
            address: 0,
            effect,
        });
        results
    }

    /// Adds instructions of which each reads the result of the one before. The last has that many results.
    fn chain(&mut self, classes: &[CostClass], reads: &[Operand], results: usize) -> Operands {
        let outer_guard = self.guard;
        let mut operands = Operands::from(reads);
        for (number, &class) in (1..).zip(classes) {
            let results = if number == classes.len() { results } else { 1 };
            let results = self.emit(class.on(self.speeds), MemoryEffect::default(), &operands, results);
            if class == CostClass::Test {
                self.guard = values_of(&self.kept_in(RegisterFile::Predicate, results)).pop();
            } else {
                operands = results;
            }
        }
        self.guard = outer_guard;
        operands
    }

    /// The results of an earlier computation with this operation and these operands, or else those of `make`.
    fn reuse_or_emit(
        &mut self,
        operation: Operation,
        reads: &[Operand],
        make: impl FnOnce(&mut Self) -> Operands,
    ) -> Operands {
        let known = self.computed.get(reads).and_then(|known| known.iter().find(|known| known.0 == operation));
        if let Some((_, results)) = known {
            return results.clone();
        }
        let results = make(self);
        self.computed.entry(reads.into()).or_default().push((operation, results.clone()));
        results
    }

    /// The pattern and the operands of the computation that defines `operand`, if a use may absorb it.
    fn pattern_of(&self, operand: Operand) -> Option<&(Pattern, Operands)> {
        let Operand::Value(value) = operand else { return None };
        self.patterns.get(&value).or_else(|| self.earlier_patterns.get(&value))
    }

    fn select(&mut self, instruction: &IrInstruction, guard: Option<Value>) {
        let inputs: Operands = instruction.inputs.iter().map(|&input| self.read(input)).collect();
        // A guarded write keeps the old value in the other lanes, so that value has to be in a register first.
        let has_home = |reg: &&Reg| guard.is_some() && self.homes[reg.index()].is_some();
        let old_values: Operands =
            instruction.outputs.iter().filter(has_home).map(|&reg| self.read(reg.into())).collect();
        let old_values = self.materialize(&old_values);
        let before = self.code.len();
        self.guard = guard.filter(|_| instruction.scalar().is_none());
        let mut results = match &instruction.action {
            Action::Scalar(scalar) => self.compute(*scalar, &inputs, instruction.outputs.len()),
            Action::Op(op) => self.select_operation(op, &inputs, instruction.outputs.len()),
            _ => self.control(Kind::Branch, &inputs),
        };
        self.guard = None;
        if !old_values.is_empty() {
            if self.code.len() == before {
                results = self.chain(&[CostClass::Add], &results, instruction.outputs.len());
            }
            if let Some(last) = self.code.last_mut() {
                last.reads.extend(values_of(&old_values).into_iter().filter(|old| !values_of(&inputs).contains(old)));
                last.guard = guard;
                for value in &last.writes {
                    self.patterns.remove(value);
                }
            }
        }
        for (&reg, result) in
            instruction.outputs.iter().zip(results.into_iter().chain(std::iter::repeat(Operand::UNKNOWN)))
        {
            self.contents[reg.index()] = Some(result);
            if self.uses[reg.index()] > 1
                && self.pattern_of(result).is_some_and(|(pattern, _)| !pattern.is_repeated(instruction.outputs.len()))
                && let Operand::Value(value) = result
            {
                self.patterns.remove(&value);
            }
            if self.homes[reg.index()].is_some() {
                self.assigned.push(reg);
            }
        }
    }

    /// Moves the constants among the operands into registers, two zeros at a time.
    fn materialize(&mut self, operands: &[Operand]) -> Operands {
        let mut zero = None;
        let in_register = |&operand: &Operand| match operand {
            Operand::Known(0) => zero.take().unwrap_or_else(|| {
                let pair = self.chain(&[CostClass::Logic], &[], 2);
                zero = Some(pair[1]);
                pair[0]
            }),
            Operand::Known(_) => self.chain(&[CostClass::Add], &[], 1)[0],
            value => value,
        };
        operands.iter().map(in_register).collect()
    }

    fn compute(&mut self, scalar: Scalar, inputs: &[Operand], outputs: usize) -> Operands {
        let constant = |row: usize| if let Some(Operand::Known(bits)) = inputs.get(row) { Some(*bits) } else { None };
        let (pattern, classes) = expansion(scalar, outputs, constant);
        if let (Scalar::Move(Move::Unpack { parts: 2 }), &[Operand::Value(whole)]) = (scalar, inputs) {
            return smallvec![Operand::Value(whole), Operand::UpperHalf(whole)];
        } else if classes.is_empty() {
            let rest = if matches!(scalar, Scalar::Convert(_)) { Operand::Known(0) } else { inputs[0] };
            let is_by_row = matches!(scalar, Scalar::COPY | Scalar::Convert(_));
            return (0..outputs).map(|row| inputs.get(row).copied().filter(|_| is_by_row).unwrap_or(rest)).collect();
        }
        let results = self.reuse_or_emit(Operation::Whole(scalar), inputs, |this| match scalar {
            Scalar::Approximate(op) if matches!(op.function, SpecialFunction::Divisor { .. }) => {
                let test = this.part(0, &[CostClass::Logic, CostClass::Float], &inputs[1..]);
                let scaled = this.chain(&[CostClass::Float; 2], &[inputs[0], test], 1)[0];
                smallvec![scaled, this.part(1, &[CostClass::Special], &[test])]
            }
            Scalar::Integer(Integer::Div | Integer::Rem, ty) if ty.rows() == 1 && constant(1).is_none() => {
                let reciprocal = this.expanded_late(|this| this.part(2, INTEGER_RECIPROCAL, &inputs[1..]));
                this.chain(classes, &[inputs[0], reciprocal], outputs)
            }
            _ => this.emit_combined(pattern, classes, inputs, outputs),
        });
        let is_predicate = matches!(scalar, Scalar::Compare(..) | Scalar::Bits(_, Type::Pred));
        if is_predicate { self.kept_in(RegisterFile::Predicate, results) } else { results }
    }

    /// Marks values as taking none of a thread's general-purpose registers. Uniform integers may take none either, but
    /// `ptxas` schedules as if they did.
    fn kept_in(&mut self, file: RegisterFile, results: Operands) -> Operands {
        for value in values_of(&results) {
            self.unscheduled.files[value.index()] = file;
        }
        results
    }

    /// Adds a chain with one result, unless an earlier expansion has a part with the same number and operands.
    fn part(&mut self, number: u8, classes: &[CostClass], reads: &[Operand]) -> Operand {
        self.reuse_or_emit(Operation::Part(number), reads, |this| this.chain(classes, reads, 1))[0]
    }

    /// Adds instructions that `ptxas` makes only after it has hoisted invariants, so that they stay in their loop.
    fn expanded_late<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.code.len();
        let made = make(self);
        for op in &mut self.code[first..] {
            op.effect = MemoryEffect::STAYS_IN_LOOP;
        }
        made
    }

    /// Adds a computation, combined with the definitions of its operands where the patterns allow. An absorbed
    /// instruction stays for its other uses, and is removed as dead code if it has none.
    fn emit_combined(
        &mut self,
        pattern: Pattern,
        mut classes: &'static [CostClass],
        inputs: &[Operand],
        outputs: usize,
    ) -> Operands {
        let mut reads = Operands::from(inputs);
        let mut combined = pattern;
        for &input in inputs {
            let Some((other, operands)) = self.pattern_of(input).filter(|definition| combined.absorbs(definition.0))
            else {
                continue;
            };
            let is_same = |read: &&Operand| {
                self.pattern_of(**read).is_some_and(|definition| definition == &(*other, operands.clone()))
            };
            let mut merged: Operands = reads.iter().filter(|read| !is_same(read)).chain(operands).copied().collect();
            merged.dedup();
            let immediates = merged.iter().filter(|operand| matches!(operand, Operand::Known(1..))).count();
            combined = match (combined, *other) {
                _ if !reads.contains(&input) => continue,
                (Pattern::Bitwise | Pattern::Mask, _) if merged.len() > 3 * outputs => continue,
                // An instruction has room for one immediate operand.
                (Pattern::Bitwise | Pattern::Mask, _) if immediates > outputs => continue,
                (Pattern::Bitwise | Pattern::Mask, Pattern::Comparison) => Pattern::Other,
                (Pattern::Bitwise | Pattern::Mask, _) => Pattern::Bitwise,
                (Pattern::Offset, Pattern::Offset) => Pattern::Offset,
                (Pattern::Offset | Pattern::Sum, _) => Pattern::Other,
                _ => combined,
            };
            classes = match (pattern, *other) {
                (_, Pattern::Product) if outputs > 1 => &[CostClass::Wide],
                (_, Pattern::Product) => &[CostClass::Multiply],
                (Pattern::Offset | Pattern::Sum, Pattern::Scale | Pattern::Sum) => {
                    &[CostClass::Logic; 2][..classes.len()]
                }
                _ => classes,
            };
            reads = merged;
        }
        let results = self.chain(classes, &reads, outputs);
        self.patterns.extend(values_of(&results).into_iter().map(|value| (value, (combined, reads.clone()))));
        results
    }

    /// Ends a region. Its live registers are copied to their homes, ahead of any final branch.
    fn end_region(&mut self, requests: u32, is_live: impl Fn(Reg) -> bool) {
        let branch = self.code.pop_if(|op| matches!(op.kind, Kind::Branch | Kind::Call));
        let mut assigned = std::mem::take(&mut self.assigned);
        assigned.sort_unstable();
        assigned.dedup();
        let live =
            assigned.iter().filter(|&&reg| is_live(reg)).filter_map(|&reg| Some((self.homes[reg.index()]?, reg)));
        let (homes, contents): (Vec<_>, Operands) = live.map(|(home, reg)| (home, self.read(reg.into()))).unzip();
        for (home, operand) in homes.into_iter().zip(self.materialize(&contents)) {
            self.emit((Kind::Rename, Cost::FREE), MemoryEffect::LIVE_OUT, &[operand], 0);
            if let Some(rename) = self.code.last_mut() {
                rename.writes.push(home);
            }
            for value in values_of(&[operand]) {
                self.unscheduled.files[home.index()] = self.unscheduled.files[value.index()];
            }
        }
        for reg in &assigned {
            self.contents[reg.index()] = None;
        }
        self.code.extend(branch);
        self.unscheduled.regions.push(Region { code: std::mem::take(&mut self.code), requests, instructions: 0 });
        self.computed = FxHashMap::default();
        let is_lasting = |(pattern, operands): &(Pattern, Operands)| {
            matches!(pattern, Pattern::Product | Pattern::Offset | Pattern::Mask)
                && !values_of(operands).iter().any(|operand| self.changing.contains(operand))
        };
        let patterns = std::mem::take(&mut self.patterns);
        self.earlier_patterns.extend(patterns.into_iter().filter(|(_, definition)| is_lasting(definition)));
        self.merged = [None; 2];
    }
}
