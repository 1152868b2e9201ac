//! Calls and returns. Each thread has a stack of its own, so lanes may call different functions and recurse to
//! different depths.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use lanescope_isa::op::{Call, Callee, Op};
use lanescope_isa::{Instruction, LANES, Lanes, Pc, Program, Span};

use super::fault::{Execution, Fault};
use super::paths::Path;
use super::warp::RunningWarp;
use crate::Detail;
use crate::events::{Observer, Site, StackChange};
use crate::memory;

/// A thread's local memory, and the calls that have not returned.
#[derive(Clone)]
pub(super) struct Stack {
    pub(super) words: Vec<Cell<u32>>,
    activations: Vec<Activation>,
    /// The registers of outer activations of functions that have called themselves.
    saved: Vec<u32>,
}

#[derive(Clone, Copy, Hash)]
struct Activation {
    call: Pc,
    function: usize,
    frame: u32,
    top_before: u32,
    is_recursive: bool,
}

impl Stack {
    pub(super) fn new(bytes: u32) -> Self {
        Self { words: vec![Cell::new(0); bytes.div_ceil(4) as usize], activations: Vec::new(), saved: Vec::new() }
    }

    pub(super) fn top(&self) -> u32 {
        4 * self.words.len() as u32
    }

    /// The local address of the running function's frame.
    pub(super) fn frame(&self) -> u32 {
        self.activations.last().map_or(0, |activation| activation.frame)
    }

    /// The local addresses of a function's frames. The kernel is function 0.
    pub(super) fn frames_of(&self, function: usize) -> impl Iterator<Item = u32> {
        let called = self.activations.iter().filter(move |activation| activation.function == function);
        called.map(|activation| activation.frame).chain((function == 0).then_some(0))
    }

    /// The call instructions that have not returned, the innermost first.
    pub(super) fn callers(&self) -> impl Iterator<Item = Pc> {
        self.activations.iter().rev().map(|activation| activation.call)
    }

    /// Allocates `bytes` on top of the stack, and returns their local address.
    fn grow(&mut self, bytes: u64, align: u32, program: &Program) -> Execution<u32> {
        let kernel_frame_bytes = program.functions[0].frame.bytes;
        let max_stack_bytes = program.max_stack_bytes;
        let start = self.top().next_multiple_of(align);
        // On a GPU, saved registers and return addresses take room on the stack too.
        let end = u64::from(start).saturating_add(bytes);
        let bookkeeping_bytes = 4 * self.saved.len() + 16 * self.activations.len();
        if end.saturating_add(bookkeeping_bytes as u64) > u64::from(kernel_frame_bytes) + max_stack_bytes {
            return Err(Fault::new(Detail::StackOverflow {
                limit_bytes: max_stack_bytes,
                depth: self.activations.len(),
            }));
        }
        self.words.resize(end.div_ceil(4) as usize, Cell::new(0));
        Ok(start)
    }

    /// Copies arguments or results between two frames.
    fn copy(
        &self,
        (from, sources): (u32, &[Span]),
        (to, targets): (u32, &[Span]),
        mut notify: impl FnMut(StackChange),
    ) {
        for (source, target) in sources.iter().zip(targets) {
            let from = from + source.offset;
            let to = to + target.offset;
            let bytes = source.bytes.min(target.bytes);
            notify(StackChange::Copied { from, to, bytes });
            let unit = if (from | to | bytes).is_multiple_of(4) { 4 } else { 1 };
            for i in (0..bytes).step_by(unit) {
                memory::set(&self.words, (to + i) as usize, unit, memory::get(&self.words, (from + i) as usize, unit));
            }
        }
    }
}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for word in self.words.iter() {
            hasher.write_u32(word.get());
        }
        (&self.activations, &self.saved).hash(hasher);
    }
}

impl<O: Observer> RunningWarp<'_, O> {
    /// Executes the path's instruction, and hands its lanes back to the warp's paths.
    pub(super) fn call_or_return(&mut self, path: Path) -> Execution<()> {
        let site = &self.site(path.pc);
        let mut destinations = [path.pc.next(); LANES];
        for lane in path.lanes.iter() {
            let destination = match &site.instruction.op {
                Op::Call(call) if call.callee == Callee::Function => self.call(site, call, lane),
                Op::Call(call) => self.call_runtime(site, call, lane).map(|()| path.pc.next()),
                _ => Ok(self.return_from_call(site, lane)),
            };
            destinations[lane] = destination.map_err(|fault| fault.in_lanes(Lanes::only(lane)))?;
        }
        match &site.instruction.op {
            Op::Call(call) => self.diverge(
                path,
                &destinations,
                path.depth + u32::from(call.callee == Callee::Function),
                Some(path.pc.next()),
            ),
            _ => self.diverge(path, &destinations, path.depth - 1, None),
        }
        Ok(())
    }

    fn call(&mut self, site: Site, call: &Call, lane: usize) -> Execution<Pc> {
        let program = self.grid.program;
        let registers = &self.warp.registers;
        let address = registers.pair(&site.instruction.inputs, lane);
        let Some(index) = program.function_at(address) else {
            return Err(Fault::new(Detail::UnknownFunction { address }));
        };
        let function = &program.functions[index];
        let stack = &mut self.warp.stacks[lane];
        let caller = stack.frame();
        let top_before = stack.top();
        let frame = stack.grow(function.frame.bytes.into(), function.frame.align, program)?;
        let mut notify = |change| self.cluster.observer.stack(site, lane, change);
        notify(StackChange::Entered { top: top_before, function: index });
        stack.copy((caller, &call.arguments), (frame, &function.frame.parameters), notify);
        let is_recursive = stack.activations.iter().rev().any(|outer| outer.function == index);
        if is_recursive {
            stack.saved.extend(registers.0[function.slots.clone()].iter().map(|row| row[lane]));
        }
        stack.activations.push(Activation { call: site.pc, function: index, frame, top_before, is_recursive });
        Ok(function.entry)
    }

    fn return_from_call(&mut self, site: Site, lane: usize) -> Pc {
        let program = self.grid.program;
        let stack = &mut self.warp.stacks[lane];
        let activation = stack.activations.pop().expect("only a function that was called has a `Return`");
        let function = &program.functions[activation.function];
        let mut notify = |change| self.cluster.observer.stack(site, lane, change);
        if let Op::Call(call) = &program[activation.call].op {
            stack.copy((activation.frame, &function.frame.results), (stack.frame(), &call.results), &mut notify);
        }
        stack.words.truncate(activation.top_before as usize / 4);
        if activation.is_recursive {
            notify(StackChange::Restored { function: activation.function });
            let saved = stack.saved.drain(stack.saved.len() - function.slots.len()..);
            for (row, value) in self.warp.registers.0[function.slots.clone()].iter_mut().zip(saved) {
                row[lane] = value;
            }
        }
        activation.call.next()
    }

    /// `alloca` and `stackrestore`.
    pub(super) fn resize_stacks(&mut self, site: Site, active: Lanes) -> Execution<()> {
        let Instruction { op, outputs, inputs, .. } = site.instruction;
        let functions = &self.grid.program.functions;
        let registers = &mut self.warp.registers;
        let stacks = &mut self.warp.stacks;
        stacks.resize_with(LANES, || Stack::new(0));
        for lane in active.iter() {
            let stack = &mut stacks[lane];
            if let Op::Allocate(align) = *op {
                self.cluster.observer.stack(site, lane, StackChange::Grown { top: stack.top() });
                let address = stack.grow(registers.pair(inputs, lane), align, self.grid.program);
                let address = address.map_err(|fault| fault.in_lanes(Lanes::only(lane)))?;
                for (&slot, value) in outputs.iter().zip([address, 0]) {
                    registers[slot][lane] = value;
                }
            } else {
                // The function's own frame stays, whatever the operand.
                let frame_end =
                    stack.frame() + functions[stack.activations.last().map_or(0, |last| last.function)].frame.bytes;
                stack.words.truncate(registers[inputs[0]][lane].max(frame_end).div_ceil(4) as usize);
            }
        }
        Ok(())
    }
}
