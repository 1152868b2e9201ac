//! Which variable and which parameter each address is derived from, as C's rules of pointer provenance have it.
//!
//! ```text
//! mov.u32    %r1, a              %r1 is derived from a
//! add.s32    %r2, %r1, %r9       so is %r2, whatever %r9 is
//! ld.shared  %f1, [%r2+4]        this has to lie in a, even if b starts there
//! selp.b32   %r3, %r2, %r8, %p   if %r8 was loaded from memory, %r3 may point anywhere
//! ```
//!
//! The analysis is flow-insensitive: a register has the union of what all its definitions give it. Pointers are
//! followed into calls, but not through memory. A *root* is a variable or a parameter that a pointer is derived from.

use rustc_hash::FxHashMap;

use crate::decode::Decoded;
use crate::image::function_address;
use crate::ir::{Action, Input, IrInstruction};
use crate::op::{Access, Op, Operands, Roots};
use crate::scalar::Scalar;
use crate::scalar::moves::Move;
use crate::types::Space;

/// The most sweeps that carry facts around loops and into calls. Without a fixed point by then, all roots stay unknown.
const MAX_SWEEPS: usize = 24;
/// How many bytes of a struct argument are searched for pointers.
const FOLLOWED_BYTES: u32 = 256;

/// What is known of one kind of root. The default belongs to a register that nothing has written yet.
#[derive(Clone, Copy, Default, PartialEq)]
struct Derivation {
    roots: u64,
    /// Whether the value may be derived from no root, as a number or a loaded pointer is.
    may_be_rootless: bool,
}

/// A value's derivation from variables, and its derivation from parameters.
type Provenance = [Derivation; 2];

const ROOTLESS: Derivation = Derivation { roots: 0, may_be_rootless: true };

impl Derivation {
    fn from(roots: Roots) -> Self {
        Self { roots: roots.0, may_be_rootless: false }
    }

    fn known_roots(self) -> Roots {
        Roots(if self.may_be_rootless { 0 } else { self.roots })
    }
}

/// The provenance of a value that is either `a` or `b`.
fn either(a: Provenance, b: Provenance) -> Provenance {
    let may_be_rootless = |i: usize| a[i].may_be_rootless || b[i].may_be_rootless;
    [0, 1].map(|i| Derivation { roots: a[i].roots | b[i].roots, may_be_rootless: may_be_rootless(i) })
}

/// The provenance of a value that is computed from both `a` and `b`.
fn both(a: Provenance, b: Provenance) -> Provenance {
    let may_be_rootless = |i: usize| a[i].may_be_rootless && b[i].may_be_rootless;
    [0, 1].map(|i| Derivation { roots: a[i].roots | b[i].roots, may_be_rootless: may_be_rootless(i) })
}

struct ProvenanceAnalysis<'a> {
    functions: &'a [(usize, Decoded)],
    /// Each function's position, by its address.
    positions: FxHashMap<u64, usize>,
    /// The provenance of each register of each function.
    registers: Vec<Vec<Provenance>>,
    /// For a function and an offset in its frame: what callers pass there.
    arguments: FxHashMap<(usize, u32), Provenance>,
    /// Whether a call through a pointer may pass anything to any function.
    has_indirect_calls: bool,
    has_changed: bool,
}

/// The address that a direct call goes to.
fn callee(instruction: &IrInstruction) -> Option<u64> {
    match instruction.inputs[..] {
        [Input::Immediate(low), Input::Immediate(high)] => Some(u64::from(high) << 32 | u64::from(low)),
        _ => None,
    }
}

impl ProvenanceAnalysis<'_> {
    fn provenance_of(&self, function: usize, input: Input) -> Provenance {
        input.reg().map_or([ROOTLESS; 2], |reg| self.registers[function][reg.index()])
    }

    fn sweep(&mut self, function: usize) {
        let body = &self.functions[function].1.body;
        // The arguments that have been stored for the next call, by their offsets in this frame.
        let mut passed = Vec::new();
        for (index, instruction) in body.instructions.iter().enumerate() {
            let frame_offset = body.frame_offsets.get(&index).copied();
            match (instruction.op(), frame_offset) {
                (Some(op @ Op::Store(access)), Some(offset)) => {
                    let offsets = (0..).map(|row| offset.wrapping_add(row * access.row_bytes() as u32));
                    passed.extend(offsets.zip(
                        op.operands(&instruction.inputs).data.iter().map(|&input| self.provenance_of(function, input)),
                    ));
                }
                (Some(Op::Call(_)), _) => self.pass_arguments(instruction, std::mem::take(&mut passed)),
                _ => {}
            }
            for (row, output) in instruction.outputs.iter().enumerate() {
                let mut new = match &instruction.action {
                    Action::Scalar(scalar) => self.computed(function, *scalar, instruction, row),
                    Action::Op(Op::Load(access)) => self.loaded(function, access, instruction, frame_offset, row),
                    _ => [ROOTLESS; 2],
                };
                if let Some(&named) = body.named_variables.get(&index) {
                    new[0] = Derivation::from(named);
                }
                let known = &mut self.registers[function][output.index()];
                let joined = either(*known, new);
                self.has_changed |= joined != *known;
                *known = joined;
            }
        }
    }

    fn pass_arguments(&mut self, instruction: &IrInstruction, passed: Vec<(u32, Provenance)>) {
        let position = callee(instruction).and_then(|address| self.positions.get(&address).copied());
        let (Some(Op::Call(call)), Some(position)) = (instruction.op(), position) else { return };
        for (argument, parameter) in call.arguments.iter().zip(&self.functions[position].1.frame.parameters) {
            for within in (0..parameter.bytes).take(FOLLOWED_BYTES as usize).step_by(4) {
                let stored = passed.iter().filter(|(offset, _)| *offset == argument.offset + within);
                let new = stored.map(|&(_, provenance)| provenance).reduce(either).unwrap_or([ROOTLESS; 2]);
                let known = self.arguments.entry((position, parameter.offset + within)).or_default();
                let joined = either(*known, new);
                self.has_changed |= joined != *known;
                *known = joined;
            }
        }
    }

    fn computed(&self, function: usize, scalar: Scalar, instruction: &IrInstruction, row: usize) -> Provenance {
        let input = |row: usize| {
            instruction.inputs.get(row).map_or([ROOTLESS; 2], |&input| self.provenance_of(function, input))
        };
        match scalar {
            Scalar::Move(Move::Copy) => input(row),
            Scalar::Move(Move::Select) => either(input(row), input(instruction.outputs.len() + row)),
            Scalar::Move(_) | Scalar::Integer(..) | Scalar::Bits(..) | Scalar::Convert(_) => {
                (0..instruction.inputs.len()).map(input).fold([ROOTLESS; 2], both)
            }
            Scalar::Float(_) | Scalar::Approximate(_) | Scalar::Compare(..) | Scalar::Video(_) => [ROOTLESS; 2],
        }
    }

    fn loaded(
        &self,
        function: usize,
        access: &Access,
        instruction: &IrInstruction,
        frame: Option<u32>,
        row: usize,
    ) -> Provenance {
        let skipped = (row * access.row_bytes()) as u32;
        match (access.address.space, instruction.inputs[0], frame) {
            (Space::Param, Input::Immediate(base), _) if access.element_bytes == 8 => {
                let offset = base.wrapping_add(access.address.offset as u32).wrapping_add(skipped);
                [ROOTLESS, Derivation::from(Roots::only(offset as usize / 8))]
            }
            (_, _, Some(offset)) if !self.has_indirect_calls => {
                let offset = offset.wrapping_add(skipped);
                let parameters = &self.functions[function].1.frame.parameters;
                let within =
                    parameters.iter().find_map(|span| offset.checked_sub(span.offset).filter(|&i| i < span.bytes));
                match within {
                    Some(within) if within < FOLLOWED_BYTES && within % 4 == 0 => {
                        self.arguments.get(&(function, offset)).copied().unwrap_or_default()
                    }
                    _ => [ROOTLESS; 2],
                }
            }
            _ => [ROOTLESS; 2],
        }
    }
}

/// Fills in the roots of each address. `functions` starts with the kernel, and pairs each function with its index in
/// the module.
pub(crate) fn trace_pointers(functions: &mut [(usize, Decoded)]) {
    let mut instructions = functions.iter().flat_map(|(_, function)| &function.body.instructions);
    let mut analysis = ProvenanceAnalysis {
        functions,
        positions: functions
            .iter()
            .enumerate()
            .map(|(position, &(index, _))| (function_address(index), position))
            .collect(),
        registers: functions
            .iter()
            .map(|(_, function)| vec![Provenance::default(); function.body.registers as usize])
            .collect(),
        arguments: FxHashMap::default(),
        has_indirect_calls: instructions
            .any(|instruction| matches!(instruction.op(), Some(Op::Call(_))) && callee(instruction).is_none()),
        has_changed: true,
    };
    for _ in 0..MAX_SWEEPS {
        if std::mem::take(&mut analysis.has_changed) {
            for function in 0..functions.len() {
                analysis.sweep(function);
            }
        }
    }
    if analysis.has_changed {
        return;
    }
    for (registers, (_, function)) in analysis.registers.into_iter().zip(functions) {
        for IrInstruction { action, inputs, .. } in &mut function.body.instructions {
            let Action::Op(op) = action else { continue };
            let Operands { address, source, barrier, .. } = op.operands(inputs);
            for (address, rows) in op.addresses_mut().into_iter().zip([address, source, barrier]) {
                let Some(address) = address.filter(|address| address.variables.is_unknown()) else { continue };
                if let Some(base) = rows[0].reg() {
                    [address.variables, address.parameters] = registers[base.index()].map(Derivation::known_roots);
                }
            }
        }
    }
}
