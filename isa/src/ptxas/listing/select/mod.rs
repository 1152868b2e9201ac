//! From steps to machine instructions: copies and constants vanish, equal computations are made once, and an
//! instruction takes in the one before it where the hardware has such a form.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::recipes::{Class, INTEGER_RECIPROCAL, Shape, recipe};
use super::regions::Regions;
use super::{Allowance, Draft, Effect, Kind, Listing, MachineOp, Place, Region, Value, Values};
use crate::gpu::{Cost, Speeds};
use crate::ir::{Action, Body, Input, Reg, Rows, Step};
use crate::program::Pc;
use crate::ptxas::flow::Flow;
use crate::scalar::Scalar;
use crate::scalar::approximate::Function;
use crate::scalar::convert::Convert;
use crate::scalar::integer::Integer;
use crate::types::Type;

mod operations;

/// What a register holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operand {
    Known(u32),
    Value(Value),
}

impl Operand {
    /// What nothing has written, or what costs nothing to have.
    const UNKNOWN: Self = Self::Known(1);
}

type Operands = Rows<Operand>;

/// What a computation is, apart from its operands.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Whole(Scalar),
    /// A numbered part of some expansion, which several may share.
    Part(u8),
}

/// Collects the functions of a program.
pub(crate) struct Selector {
    speeds: &'static Speeds,
    draft: Draft,
    /// For each register of the function: what it holds, if that is known here.
    held: Vec<Option<Operand>>,
    /// For each register that is written more than once, the value that carries it from region to region.
    homes: Vec<Option<Value>>,
    /// Those registers, where this region has written them.
    assigned: Vec<Reg>,
    /// The rest is about this region.
    code: Vec<MachineOp>,
    computed: FxHashMap<Operands, SmallVec<[(Purpose, Operands); 1]>>,
    shapes: FxHashMap<Value, (Shape, Operands)>,
    /// The last shared access that stands for several of the PTX, by its index: a load and a store.
    merged: [Option<usize>; 2],
    pc: Pc,
    guard: Option<Value>,
}

fn values_of(operands: &[Operand]) -> Values {
    let mut values: Values = operands
        .iter()
        .filter_map(|operand| if let Operand::Value(value) = operand { Some(*value) } else { None })
        .collect();
    values.sort_unstable();
    values.dedup();
    values
}

impl Selector {
    pub(crate) fn new(speeds: &'static Speeds) -> Self {
        Self {
            speeds,
            draft: Draft::default(),
            held: Vec::new(),
            homes: Vec::new(),
            assigned: Vec::new(),
            code: Vec::new(),
            computed: FxHashMap::default(),
            shapes: FxHashMap::default(),
            merged: [None; 2],
            pc: Pc(0),
            guard: None,
        }
    }

    pub(crate) fn finish(self, allowance: Allowance) -> Listing {
        self.draft.finish(self.speeds, allowance)
    }

    pub(in crate::ptxas) fn add_function(&mut self, body: &Body, flow: &Flow, live_in: &[Vec<Reg>]) {
        let (mut writes, mut last_read) = (vec![0u32; body.registers as usize], vec![0; body.registers as usize]);
        for (index, step) in body.steps.iter().enumerate() {
            step.outputs.iter().for_each(|reg| writes[reg.index()] += 1 + u32::from(step.guard.is_some()));
            step.reads().for_each(|reg| last_read[reg.index()] = index);
        }
        self.held = vec![None; writes.len()];
        self.homes = writes.into_iter().map(|writes| (writes > 1).then(|| self.value(1))).collect();

        let (Regions { spans, is_guarded }, first) = (Regions::of(body, flow), self.draft.regions.len());
        for (index, span) in spans.iter().enumerate() {
            let (mut requests, mut condition, entry) = (0, None, self.draft.places.len());
            for (step, &is_guarded) in body.steps[span.clone()].iter().zip(&is_guarded[span.clone()]) {
                if matches!(step.action, Action::Label(_)) {
                    continue;
                }
                let (region, request) = ((first + index) as u32, operations::is_request(step).then_some(requests));
                (self.pc, requests) = (Pc(self.draft.places.len() as u32), requests + u32::from(request.is_some()));
                self.draft.places.push(Place { region, is_entry: self.draft.places.len() == entry, request });
                let own = step.guard.and_then(|(reg, _)| values_of(&[self.read(reg.into())]).pop());
                condition = condition.filter(|_| is_guarded);
                match step.action {
                    Action::Branch(_) if is_guarded => condition = own.or(condition),
                    _ => self.select(step, own.or(condition)),
                }
            }
            let last = &flow.blocks[flow.block_of[span.end - 1]];
            self.leave(requests, |reg| {
                let is_read_here = last.steps.end > span.end && last_read[reg.index()] >= span.end;
                is_read_here || last.successors.iter().any(|&to| live_in[to].binary_search(&reg).is_ok())
            });
            let heads = last.successors.iter().map(|&to| flow.blocks[to].steps.start).filter(|&to| to < span.end);
            let heads = heads.filter(|_| last.steps.end == span.end).map(|to| spans.partition_point(|it| it.end <= to));
            self.draft.loops.extend(heads.map(|head| first + head..first + index + 1));
        }
    }

    fn value(&mut self, size: u8) -> Value {
        self.draft.sizes.push(size);
        Value(self.draft.sizes.len() as u32 - 1)
    }

    fn read(&self, input: Input) -> Operand {
        match input {
            Input::Immediate(bits) => Operand::Known(bits),
            Input::Reg(reg) => {
                self.held[reg.index()].or(self.homes[reg.index()].map(Operand::Value)).unwrap_or(Operand::UNKNOWN)
            }
        }
    }

    /// Adds an instruction with that many results.
    fn emit(&mut self, (kind, cost): (Kind, Cost), effect: Effect, reads: &[Operand], results: usize) -> Operands {
        let writes: Values = (0..results).map(|_| self.value(u8::from(!matches!(kind, Kind::Parameter(_))))).collect();
        let (pc, guard, results) = (self.pc, self.guard, writes.iter().copied().map(Operand::Value).collect());
        self.code.push(MachineOp { pc, kind, cost, guard, reads: values_of(reads), writes, address: 0, effect });
        results
    }

    fn chain(&mut self, classes: &[Class], reads: &[Operand], results: usize) -> Operands {
        (1..).zip(classes).fold(reads.into(), |reads, (number, class)| {
            let results = if number == classes.len() { results } else { 1 };
            self.emit(class.on(self.speeds), Effect::default(), &reads, results)
        })
    }

    /// The results of an earlier such computation of these operands, or else those of `make`.
    fn once(&mut self, purpose: Purpose, reads: &[Operand], make: impl FnOnce(&mut Self) -> Operands) -> Operands {
        let known = self.computed.get(reads).and_then(|known| known.iter().find(|known| known.0 == purpose));
        known.map(|known| known.1.clone()).unwrap_or_else(|| {
            let results = make(self);
            self.computed.entry(reads.into()).or_default().push((purpose, results.clone()));
            results
        })
    }

    /// How an operand was made, if that was in this region.
    fn shape_of(&self, operand: Operand) -> Option<&(Shape, Operands)> {
        if let Operand::Value(value) = operand { self.shapes.get(&value) } else { None }
    }

    fn select(&mut self, step: &Step, guard: Option<Value>) {
        let inputs: Operands = step.inputs.iter().map(|&input| self.read(input)).collect();
        // Under a guard, a register with another value to keep has to hold that first.
        let has_home = |reg: &&Reg| guard.is_some() && self.homes[reg.index()].is_some();
        let kept: Operands = step.outputs.iter().filter(has_home).map(|&reg| self.read(reg.into())).collect();
        let (kept, before) = (self.in_registers(&kept), self.code.len());
        self.guard = guard.filter(|_| step.scalar().is_none());
        let mut results = match &step.action {
            Action::Scalar(scalar) => self.compute(*scalar, &inputs, step.outputs.len()),
            Action::Op(op) => self.operate(op, &inputs, step.outputs.len()),
            _ => self.control(Kind::Branch, &inputs),
        };
        self.guard = None;
        if !kept.is_empty() {
            if self.code.len() == before {
                results = self.chain(&[Class::Add], &results, step.outputs.len());
            }
            if let Some(last) = self.code.last_mut() {
                last.reads.extend(values_of(&kept).into_iter().filter(|old| !values_of(&inputs).contains(old)));
                last.guard = guard;
                last.writes.iter().for_each(|value| drop(self.shapes.remove(value)));
            }
        }
        for (&reg, result) in step.outputs.iter().zip(results.into_iter().chain(std::iter::repeat(Operand::UNKNOWN))) {
            self.held[reg.index()] = Some(result);
            self.assigned.extend(self.homes[reg.index()].map(|_| reg));
        }
    }

    /// Moves the constants among the operands into registers, two zeros at a time.
    fn in_registers(&mut self, operands: &[Operand]) -> Operands {
        let mut zero = None;
        let in_register = |&operand: &Operand| match operand {
            Operand::Known(0) => zero.take().unwrap_or_else(|| {
                let pair = self.chain(&[Class::Logic], &[], 2);
                zero = Some(pair[1]);
                pair[0]
            }),
            Operand::Known(_) => self.chain(&[Class::Add], &[], 1)[0],
            value => value,
        };
        operands.iter().map(in_register).collect()
    }

    fn compute(&mut self, scalar: Scalar, inputs: &[Operand], outputs: usize) -> Operands {
        let constant = |row: usize| if let Some(Operand::Known(bits)) = inputs.get(row) { Some(*bits) } else { None };
        let (shape, classes) = recipe(scalar, outputs, constant);
        if classes.is_empty() {
            let rest = if matches!(scalar, Scalar::Convert(_)) { Operand::Known(0) } else { inputs[0] };
            let is_by_row = matches!(scalar, Scalar::COPY | Scalar::Convert(_));
            return (0..outputs).map(|row| inputs.get(row).copied().filter(|_| is_by_row).unwrap_or(rest)).collect();
        }
        let results = self.once(Purpose::Whole(scalar), inputs, |this| match scalar {
            Scalar::Approximate(op) if matches!(op.function, Function::Divisor { .. }) => {
                let test = this.part(0, &[Class::Logic, Class::Float], &inputs[1..]);
                let scaled = this.chain(&[Class::Float; 2], &[inputs[0], test], 1)[0];
                smallvec![scaled, this.part(1, &[Class::Special], &[test])]
            }
            Scalar::Integer(Integer::Div | Integer::Rem, ty) if ty.rows() == 1 && constant(1).is_none() => {
                let reciprocal = this.part(2, INTEGER_RECIPROCAL, &inputs[1..]);
                this.chain(classes, &[inputs[0], reciprocal], outputs)
            }
            _ => this.absorbing(shape, classes, inputs, outputs),
        });
        let is_predicate = matches!(scalar, Scalar::Compare(..) | Scalar::Bits(_, Type::Pred));
        let is_integer = matches!(scalar, Scalar::Integer(..) | Scalar::Bits(..) | Scalar::Convert(Convert::Extend(_)));
        let is_uniform = is_integer && values_of(inputs).iter().all(|value| self.draft.sizes[value.index()] == 0);
        // Predicates, and integers that are the same in all lanes, have registers of their own.
        if is_predicate || is_uniform { self.weightless(results) } else { results }
    }

    /// Notes that values take none of a thread's registers.
    fn weightless(&mut self, results: Operands) -> Operands {
        values_of(&results).iter().for_each(|value| self.draft.sizes[value.index()] = 0);
        results
    }

    /// A chain with one result, which several expansions share if they have its number and its operands.
    fn part(&mut self, number: u8, classes: &[Class], reads: &[Operand]) -> Operand {
        self.once(Purpose::Part(number), reads, |this| this.chain(classes, reads, 1))[0]
    }

    /// What is absorbed stays for its other uses, and is pruned if it has none.
    fn absorbing(
        &mut self,
        shape: Shape,
        mut classes: &'static [Class],
        inputs: &[Operand],
        outputs: usize,
    ) -> Operands {
        let (mut reads, mut own) = (Operands::from(inputs), shape);
        for &input in inputs {
            let Some((other, operands)) = self.shape_of(input).filter(|made| own.absorbs(made.0)) else { continue };
            let is_same =
                |read: &&Operand| self.shape_of(**read).is_some_and(|made| made == &(*other, operands.clone()));
            let mut merged: Operands = reads.iter().filter(|read| !is_same(read)).chain(operands).copied().collect();
            merged.dedup();
            own = match (own, *other) {
                _ if !reads.contains(&input) => continue,
                (Shape::Bitwise | Shape::Mask, _) if merged.len() > 3 * outputs => continue,
                (Shape::Bitwise | Shape::Mask, Shape::Comparison) => Shape::Other,
                (Shape::Bitwise | Shape::Mask, _) => Shape::Bitwise,
                (Shape::Offset, Shape::Offset) => Shape::Offset,
                (Shape::Offset | Shape::Sum, _) => Shape::Other,
                _ => own,
            };
            classes = match (shape, *other) {
                (_, Shape::Product) if outputs > 1 => &[Class::Wide],
                (_, Shape::Product) => &[Class::Multiply],
                (Shape::Offset | Shape::Sum, Shape::Scale | Shape::Sum) => &[Class::Logic; 2][..classes.len()],
                _ => classes,
            };
            reads = merged;
        }
        let results = self.chain(classes, &reads, outputs);
        self.shapes.extend(values_of(&results).into_iter().map(|value| (value, (own, reads.clone()))));
        results
    }

    /// Ends a region. The registers that are live go to their homes, before any branch.
    fn leave(&mut self, requests: u32, is_live: impl Fn(Reg) -> bool) {
        let branch = self.code.pop_if(|op| matches!(op.kind, Kind::Branch | Kind::Call));
        let mut assigned = std::mem::take(&mut self.assigned);
        assigned.sort_unstable();
        assigned.dedup();
        let live =
            assigned.iter().filter(|&&reg| is_live(reg)).filter_map(|&reg| Some((self.homes[reg.index()]?, reg)));
        let (homes, held): (Vec<_>, Operands) = live.map(|(home, reg)| (home, self.read(reg.into()))).unzip();
        for (home, operand) in homes.into_iter().zip(self.in_registers(&held)) {
            self.emit((Kind::Rename, Cost::FREE), Effect::CARRIES, &[operand], 0);
            self.code.last_mut().into_iter().for_each(|rename| rename.writes.push(home));
            self.draft.sizes[home.index()] = values_of(&[operand]).iter().map(|it| self.draft.sizes[it.index()]).sum();
        }
        assigned.iter().for_each(|reg| self.held[reg.index()] = None);
        self.code.extend(branch);
        self.draft.regions.push(Region { code: std::mem::take(&mut self.code), requests, instructions: 0 });
        (self.computed, self.shapes, self.merged) = Default::default();
    }
}
