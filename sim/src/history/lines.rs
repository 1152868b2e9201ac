//! The source line that an author would edit for each instruction.
//!
//! Much of a kernel lies in helpers that are inlined, so that is the innermost line in the kernel's own file. For a
//! wrapper of one instruction, such as `mma` or `ldmatrix`, it is the call.

use std::collections::BTreeMap;
use std::path::Path;

use lanescope_isa::op::Op;
use lanescope_isa::{Pc, Program, SourceLine};
use rustc_hash::FxHashMap;

use crate::Location;
use crate::detail::Role;
use crate::report::locations;

/// A kernel's file with fewer lines only calls its body, which lies in the files beside it.
const MIN_OWN_LINES: usize = 4;
/// A wrapper has code on at most two lines, for its instruction and for an address. They are at most so far apart.
const WRAPPER_REACH: u32 = 3;

/// A source line, or without line information a line of the PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Line(u32);

pub(crate) struct Lines<'a> {
    program: &'a Program,
    /// For each instruction: its line, and which of its frames that is.
    of_instructions: Vec<Option<(Line, usize)>>,
}

impl<'a> Lines<'a> {
    pub(crate) fn of(program: &'a Program) -> Self {
        let own_lines: usize = program.source_files.values().map(|lines| lines.len()).sum();
        let mut numbers = FxHashMap::default();
        // For each line with calls: the lines that are inlined there, and whether each does more than arithmetic.
        let mut callees = FxHashMap::<_, BTreeMap<u32, bool>>::default();
        for instruction in &program.code {
            let frames = || program.source_lines(instruction.origin);
            for (callee, call) in frames().zip(frames().skip(1)) {
                let moves = callees.entry((callee.file, call.line)).or_default().entry(callee.line).or_default();
                *moves |= !matches!(instruction.op, Op::Compute(_) | Op::Branch { .. });
            }
        }
        let of_instructions = program.code.iter().map(|instruction| {
            let frames: Vec<_> = program.source_lines(instruction.origin).collect();
            let is_own = |file: &str| {
                let outermost = frames[frames.len() - 1].file;
                file == outermost
                    || own_lines < MIN_OWN_LINES && Path::new(file).parent() == Path::new(outermost).parent()
            };
            let is_wrapped = |frame: usize| {
                let Some(call) = frames.get(frame + 1).filter(|call| is_own(call.file)) else { return false };
                let SourceLine { file, line, .. } = frames[frame];
                let reach = line.saturating_sub(WRAPPER_REACH)..=line.saturating_add(WRAPPER_REACH);
                let mut near = callees[&(file, call.line)].range(reach);
                near.clone().count() <= 2 && near.any(|(_, &moves)| moves)
            };
            let innermost = frames.iter().position(|frame| is_own(frame.file));
            let (key, frame) = match innermost.map(|frame| frame + usize::from(is_wrapped(frame))) {
                Some(frame) => ((frames[frame].file, frames[frame].line), frame),
                None if own_lines == 0 => (("", instruction.origin.line.0), 0),
                None => return None,
            };
            let next = Line(numbers.len() as u32);
            Some((*numbers.entry(key).or_insert(next), frame))
        });
        Self { program, of_instructions: of_instructions.collect() }
    }

    /// An instruction's line. Compilers give some instructions none.
    pub(crate) fn line(&self, pc: Pc) -> Option<Line> {
        self.of_instructions[pc.0 as usize].map(|(line, _)| line)
    }

    /// The line and the column, which tell the operations of a line apart.
    pub(crate) fn column(&self, pc: Pc) -> Option<(Line, u32)> {
        let (line, frame) = self.of_instructions[pc.0 as usize]?;
        Some((line, self.program.source_lines(self.program[pc].origin).nth(frame).map_or(0, |at| at.column)))
    }

    /// Every frame of an instruction's place, with the role at its line.
    pub(crate) fn locations(&self, pc: Pc, role: Role) -> Vec<Location> {
        let mut frames = locations(self.program, pc, None);
        frames[self.of_instructions[pc.0 as usize].map_or(0, |(_, frame)| frame)].role = Some(role);
        frames
    }

    /// The frame of an instruction's line alone.
    pub(crate) fn location(&self, pc: Pc) -> Location {
        let frame = self.of_instructions[pc.0 as usize].map_or(0, |(_, frame)| frame);
        Location { inlined: false, ..locations(self.program, pc, None).swap_remove(frame) }
    }
}
