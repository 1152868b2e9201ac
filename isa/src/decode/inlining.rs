//! Which chain of inlined calls each instruction belongs to.
//!
//! `nvcc` spells out a chain once, in a run of `.loc`s from the outermost call inwards. Later `.loc`s of that chain
//! give only the inlined function and the position of its call, which other chains may have too:
//!
//! ```text
//! .loc 1 21 7                                          copy(ld, …) in the kernel
//! .loc 9 158 5, function_name f1, inlined_at 1 21 7
//! .loc 13 134 15, function_name f2, inlined_at 9 158 5
//! ldmatrix …
//! …                                                    the same for another copy, at line 23
//! .loc 13 134 15, function_name f2, inlined_at 9 158 5
//! ldmatrix …                                           line 21 or line 23?
//! ```
//!
//! The function's name mostly settles it. Where one function is called from several places, the instruction goes to
//! the chain whose earlier instructions take their inputs from the most of the same registers. Triton has the
//! callers in a comment.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use crate::ir::{Body, Reg};
use crate::source::{SourceId, Sources};
use crate::syntax::{Location, Position};

/// The most chains that an instruction is compared with.
const MAX_CANDIDATES: usize = 16;
/// The most registers of an instruction's history that are compared.
const MAX_HISTORY: usize = 48;

/// The chains that an instruction may belong to, the latest first.
type Candidates = SmallVec<[SourceId; 2]>;

#[derive(Default)]
pub(super) struct Inlining<'a> {
    /// For an inlined function and the position of its call, the chains that lead to that call.
    callers: FxHashMap<((&'a str, i64), Position), Candidates>,
    /// The last chain that ended at each position.
    latest: FxHashMap<Position, SourceId>,
    /// The last `.loc`'s position, until a statement follows it.
    pending_position: Option<Position>,
    /// The chains that the last `.loc` may stand for.
    current: Candidates,
    /// The instructions other than per-lane computations, with the chains that each may belong to.
    instructions: Vec<(usize, Candidates)>,
}

impl<'a> Inlining<'a> {
    /// Records a `.loc`, and returns the latest chain that it may stand for.
    pub(super) fn enter(&mut self, location: &Location<'a>, sources: &mut Sources) -> SourceId {
        self.current = match location.inlined {
            None => {
                let caller = sources.callers_in_comment(location.comment);
                smallvec![sources.intern(location.position, caller)]
            }
            Some(key @ (_, call)) => {
                let known = self.callers.entry(key).or_default();
                let callers = if self.pending_position == Some(call) {
                    known.retain(|caller| !self.current.contains(caller));
                    known.insert_from_slice(0, &self.current);
                    known.truncate(MAX_CANDIDATES);
                    &self.current
                } else {
                    if known.is_empty() {
                        known.push(*self.latest.entry(call).or_insert_with(|| sources.intern(call, None)));
                    }
                    &*known
                };
                callers.iter().map(|&caller| sources.intern(location.position, Some(caller))).collect()
            }
        };
        self.pending_position = Some(location.position);
        self.latest.insert(location.position, self.current[0]);
        self.current[0]
    }

    /// Notes the instructions of a statement, which start at `first`.
    pub(super) fn add_instructions(&mut self, body: &Body, first: usize) {
        self.pending_position = None;
        let operations = (first..body.instructions.len()).filter(|&index| body.instructions[index].op().is_some());
        self.instructions.extend(operations.map(|index| (index, self.current.clone())));
    }

    /// Chooses among the chains, for each instruction that may belong to several.
    pub(super) fn resolve(self, body: &mut Body) {
        if self.instructions.iter().all(|(_, candidates)| candidates.len() < 2) {
            return;
        }
        let mut writers = vec![None; body.registers as usize];
        for (index, instruction) in body.instructions.iter().enumerate() {
            for output in &instruction.outputs {
                writers[output.index()].get_or_insert(index);
            }
        }
        // For each chain, the histories of the instructions that were given to it.
        let mut seen = FxHashMap::<SourceId, FxHashSet<Reg>>::default();
        for (index, candidates) in self.instructions {
            let history = history(body, &writers, index);
            // Nearer registers weigh more. One that all chains have raises every score alike.
            let similarity = |chain: &SourceId| -> usize {
                let weights = (1..=MAX_HISTORY).rev().zip(&history);
                weights.filter(|(_, reg)| seen[chain].contains(reg)).map(|(weight, _)| weight).sum()
            };
            let unused = candidates.first().filter(|chain| !seen.contains_key(chain));
            let used = candidates.iter().rev().filter(|chain| seen.contains_key(chain));
            let Some(&chain) = unused.or_else(|| used.max_by_key(|chain| similarity(chain))) else { continue };
            body.instructions[index].origin.source = Some(chain);
            seen.entry(chain).or_default().extend(history);
        }
    }
}

/// The registers that an instruction's inputs are computed from, the nearest first.
fn history(body: &Body, writers: &[Option<usize>], instruction: usize) -> Vec<Reg> {
    let inputs = |instruction: usize| body.instructions[instruction].inputs.iter().filter_map(|input| input.reg());
    let mut registers: Vec<Reg> = inputs(instruction).collect();
    let mut next = 0;
    while next < registers.len() && registers.len() < MAX_HISTORY {
        for input in writers[registers[next].index()].into_iter().flat_map(inputs) {
            if !registers.contains(&input) {
                registers.push(input);
            }
        }
        next += 1;
    }
    registers
}
