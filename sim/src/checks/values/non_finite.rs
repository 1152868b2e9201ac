//! `non-finite`: the instruction that first made a NaN or an infinity that is stored.

use std::collections::BTreeSet;

use lanescope_isa::{ArithmeticKind, LANES, Lanes, Pc};
use rustc_hash::{FxHashMap, FxHashSet};

use super::recorder::multiplies;
use super::tape::{Input, Operation, Recording};
use crate::Finding;
use crate::detail::{Detail, FloatException, InstructionAt, NonFinite, NumberOperand, NumberSource, Role};
use crate::machine::{Grid, source_name};
use crate::report::finding_locations;
use crate::shadow::origins::{Place, Position, address_of};

/// The search for the inputs that a number depends on looks at so many cells.
const MAX_SEARCHED: usize = 1 << 14;

/// Why a number is not finite. One that has no cause is a constant, or as good as one.
#[derive(Clone, Copy)]
enum Cause {
    Loaded(Position),
    /// It is the event with this index.
    Made(usize),
}

/// The making of a NaN or an infinity.
struct Event {
    cell: usize,
    exception: FloatException,
    operands: Vec<Input>,
    result: f32,
}

#[derive(Default)]
struct Analysis {
    causes: FxHashMap<usize, Cause>,
    events: Vec<Event>,
}

impl Analysis {
    fn cause_of(&self, input: &Input) -> Option<Cause> {
        let loaded = input.origin.position().map(Cause::Loaded);
        loaded.or_else(|| self.causes.get(&input.cell?).copied()).filter(|_| !input.number.is_finite())
    }

    /// Finds the cause of a `result` that is not finite. `factors` are the pairs of its `inputs` that it multiplies.
    fn explain(
        &mut self,
        (cell, result): (usize, f32),
        inputs: &[Input],
        factors: &[[Input; 2]],
        kind: ArithmeticKind,
    ) {
        let causes = || inputs.iter().filter_map(|input| self.cause_of(input));
        let is_removed = |&&[a, b]: &&[Input; 2]| {
            [[a, b], [b, a]].iter().any(|[nan, zero]| {
                nan.number.is_nan() && zero.number == 0.0 && matches!(self.cause_of(nan), Some(Cause::Loaded(_)))
            })
        };
        let is_invalid =
            |[a, b]: &&[Input; 2]| (a.number * b.number).is_nan() && !a.number.is_nan() && !b.number.is_nan();
        let has_nan = inputs.iter().any(|input| input.number.is_nan());
        let divisor = match kind {
            ArithmeticKind::Divide => Some(inputs[1].number),
            ArithmeticKind::Reciprocal => Some(inputs[0].number),
            _ => None,
        };
        let event = if let Some(made) = causes().find(|cause| matches!(cause, Cause::Made(_))) {
            Err(Some(made))
        } else if let Some(pair) = factors.iter().find(is_removed) {
            Ok((FloatException::NanTimesZero, &pair[..]))
        } else if result.is_nan() && !has_nan {
            Ok((FloatException::Invalid, factors.iter().find(is_invalid).map_or(inputs, |pair| &pair[..])))
        } else if inputs.iter().any(|input| !input.number.is_finite()) {
            Err(causes().next())
        } else if divisor == Some(0.0) {
            Ok((FloatException::DivisionByZero, inputs))
        } else if kind == ArithmeticKind::Log2 {
            Err(None)
        } else {
            Ok((FloatException::Overflow, inputs))
        };
        let cause = match event {
            Ok((exception, operands)) => {
                let mut operands = operands.to_vec();
                // Of an `mma`'s many operands, the largest tell most.
                if operands.len() > 3 {
                    operands.sort_by(|a, b| b.number.abs().total_cmp(&a.number.abs()));
                    operands.truncate(2);
                }
                self.events.push(Event { cell, exception, operands, result });
                Some(Cause::Made(self.events.len() - 1))
            }
            Err(passed) => passed,
        };
        self.causes.extend(cause.map(|cause| (cell, cause)));
    }

    fn run(&mut self, recording: Recording, live: &[bool]) {
        for node in &recording.tape.nodes {
            let is_suspect = |lane: usize, value: usize| {
                !recording.results(node, value)[lane].is_finite() && live[node.cell(lane, value)]
            };
            match node.operation {
                Operation::Arithmetic(kind, _) => {
                    for lane in node.active.iter().filter(|&lane| is_suspect(lane, 0)) {
                        let inputs = recording.inputs(node, lane);
                        let count = if kind == ArithmeticKind::Other {
                            1 + inputs[1..].iter().filter(|it| !it.origin.is_none() || it.number != 0.0).count()
                        } else {
                            kind.operands()
                        };
                        let factors = [[inputs[0], inputs[1]]];
                        self.explain(
                            (node.cell(lane, 0), recording.results(node, 0)[lane]),
                            &inputs[..count],
                            &factors[..multiplies(kind).into()],
                            kind,
                        );
                    }
                }
                Operation::Mma { matrices, is_dense } => {
                    let values = (0..matrices[3].values()).flat_map(|value| (0..LANES).map(move |lane| (lane, value)));
                    for (lane, value) in values.filter(|&(lane, value)| is_suspect(lane, value)) {
                        let mut inputs = Vec::new();
                        recording.visit_inputs(node.cell(lane, value), |input| inputs.push(input));
                        let k = if is_dense { matrices[0].columns } else { 0 };
                        let factors: Vec<_> = (0..k).map(|slot| [inputs[slot], inputs[k + slot]]).collect();
                        self.explain(
                            (node.cell(lane, value), recording.results(node, value)[lane]),
                            &inputs,
                            &factors,
                            ArithmeticKind::Other,
                        );
                    }
                }
            }
        }
    }

    fn operand(&self, grid: &Grid, recording: Recording, input: &Input) -> NumberOperand {
        let element = |position| NumberSource::Element { address: grid.global_address(address_of(position)) };
        let source = match (self.cause_of(input), input.origin.place(), input.cell) {
            (Some(Cause::Loaded(position)), ..) | (_, Place::Element(position), _) => element(position),
            (.., Some(cell)) => {
                NumberSource::Instruction(InstructionAt::new(grid.program, recording.node_of(cell).0.pc))
            }
            (_, Place::Nowhere, _) => NumberSource::Constant,
            _ => NumberSource::Unknown,
        };
        NumberOperand { value: format!("{:?}", input.number), source }
    }
}

/// The names of the buffers that a cell's number is computed from.
fn buffers(grid: &Grid, recording: Recording, cell: usize) -> Vec<String> {
    let mut names = BTreeSet::new();
    let mut seen = FxHashSet::default();
    let mut open = vec![cell];
    while let Some(cell) = open.pop().filter(|_| seen.len() < MAX_SEARCHED) {
        recording.visit_inputs(cell, |input| {
            names.extend(
                input.origin.position().and_then(|it| grid.global.near(address_of(it))).map(|it| source_name(&it.name)),
            );
            open.extend(input.cell.filter(|&cell| seen.insert(cell)));
        });
    }
    names.into_iter().map(String::from).collect()
}

/// A finding for each instruction whose NaN or infinity is stored.
pub(super) fn findings(grid: &Grid, recording: Recording, live: &[bool]) -> Vec<(Pc, Finding)> {
    let mut analysis = Analysis::default();
    analysis.run(recording, live);
    let mut findings = Vec::<(Pc, Finding)>::new();
    for output in &recording.tape.outputs {
        let cause = recording.cell_of(output.origin).and_then(|cell| analysis.causes.get(&cell));
        let (Some(&Cause::Made(index)), Some((store, address))) = (cause, output.store) else { continue };
        let event = &analysis.events[index];
        let (node, lane, _) = recording.node_of(event.cell);
        if let Some((_, known)) = findings.iter_mut().find(|known| known.0 == node.pc) {
            known.count += 1;
            continue;
        }
        let (operation, ty) = match node.operation {
            Operation::Arithmetic(kind, ty) => (kind.name(), ty),
            Operation::Mma { matrices, .. } => ("matrix product", matrices[3].ty),
        };
        let detail = Detail::NonFinite(NonFinite {
            exception: event.exception,
            operation,
            ty: ty.name(),
            result: format!("{:?}", event.result),
            operands: event.operands.iter().map(|input| analysis.operand(grid, recording, input)).collect(),
            output: grid.global_address(address),
            buffers: buffers(grid, recording, event.cell),
        });
        let place = vec![(node.pc, grid.lanes_role(recording.cluster, node.warp, Lanes::only(lane)))];
        let locations = finding_locations(grid.program, place, [(store, Role::Store)]);
        findings.push((node.pc, Finding::in_language(grid.program.language, detail, locations)));
    }
    findings
}
