//! Branches that only choose between computations, as within `tanh`. Such a branch is a select: marks in its condition
//! go into all that is computed before the lanes meet again, and do no harm by themselves. A look-up in a table of
//! Triton's math library is a select too.

use std::sync::Arc;

use lanescope_isa::op::{Access, Callee, Op, Purpose};
use lanescope_isa::{Instruction, LANES, Lanes, Language, Pc, Program, Slot, Space};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Mark, MarkedRegisters};
use crate::events::Site;

/// A longer region counts as having effects.
const MAX_INSTRUCTIONS: usize = 1024;

/// The instructions between a branch and its post-dominator.
struct Region {
    instructions: FxHashSet<Pc>,
    /// If it has calls, where the functions start. They all belong to it.
    functions: Option<Pc>,
    outputs: Vec<Slot>,
}

/// Lanes that are in a region because of a marked condition.
struct Entered {
    warp: u32,
    lanes: Lanes,
    region: Arc<Region>,
    marks: [Mark; LANES],
}

#[derive(Default)]
pub(super) struct Branches {
    /// `None` for a branch whose region has effects.
    regions: FxHashMap<Pc, Option<Arc<Region>>>,
    entered: Vec<Entered>,
}

/// Whether an instruction changes nothing but its lane's own values. In Triton, only the math library has local arrays,
/// and only it stores through generic pointers, which point to those.
fn is_pure(instruction: &Instruction, is_triton: bool) -> bool {
    match &instruction.op {
        Op::Compute(_) | Op::Special(_) | Op::Branch { .. } => true,
        Op::Load(access) => !access.order.is_strong(),
        Op::Store(access) => is_triton && matches!(access.address.space, Space::Local | Space::Generic),
        _ => false,
    }
}

/// Where the functions of a Triton kernel start, if they only compute, as the slow path of an f64 `sin` does.
fn pure_functions(program: &Program) -> Option<Pc> {
    let first = program.functions.get(1).filter(|_| program.language == Language::Triton)?.entry;
    let only_computes = |instruction: &Instruction| match &instruction.op {
        Op::Call(call) => call.callee == Callee::Function,
        Op::Return => true,
        _ => is_pure(instruction, true),
    };
    program.code[first.0 as usize..].iter().all(only_computes).then_some(first)
}

/// Whether an access is to a table or a local array of Triton's math library. `tl.load` gives neither kind.
fn is_of_library(program: &Program, Access { address, purpose, .. }: &Access) -> bool {
    let is_table = *purpose == Purpose::ReadOnly && address.parameters.is_unknown();
    program.language == Language::Triton && (is_table || address.space == Space::Local)
}

impl Region {
    fn contains(&self, pc: Pc) -> bool {
        self.instructions.contains(&pc) || self.functions.is_some_and(|first| pc >= first)
    }

    fn of(program: &Program, branch: Pc) -> Option<Self> {
        let Op::Branch { join: Some(join), .. } = program[branch].op else { return None };
        // In Triton, only `sin` and the like have loops within a lane's own branch.
        let is_triton = program.language == Language::Triton;
        let mut instructions = FxHashSet::default();
        let mut outputs = Vec::new();
        let mut open = vec![branch];
        let mut functions = None;
        while let Some(pc) = open.pop() {
            let instruction = program.code.get(pc.0 as usize).filter(|_| instructions.len() < MAX_INSTRUCTIONS)?;
            let mut next = vec![Pc(pc.0 + 1)];
            match &instruction.op {
                Op::Call(call) if call.callee == Callee::Function => {
                    functions = Some(pure_functions(program).filter(|&first| branch < first)?);
                }
                Op::Branch { targets, .. } => {
                    next.retain(|_| instruction.guard.is_some());
                    next.extend(targets);
                }
                _ if is_pure(instruction, is_triton) => {}
                _ => return None,
            }
            // How long a loop runs is an effect.
            if next.iter().any(|&target| target == branch || !is_triton && target != join && target <= pc) {
                return None;
            }
            outputs.extend(&instruction.outputs);
            open.extend(next.into_iter().filter(|&next| next != join && instructions.insert(next)));
        }
        Some(Self { instructions, functions, outputs })
    }
}

impl Branches {
    /// Notes a branch with marks in its guard, and says whether those are taken care of.
    #[cold]
    pub(super) fn enter(&mut self, program: &Program, registers: &MarkedRegisters, site: Site, lanes: Lanes) -> bool {
        let Some((guard, _)) = site.instruction.guard.filter(|_| site.instruction.inputs.is_empty()) else {
            return false;
        };
        let region = self.regions.entry(site.pc).or_insert_with(|| Region::of(program, site.pc).map(Arc::new));
        let is_nested =
            |outer: &Entered| outer.warp == site.warp && outer.lanes.covers(lanes & registers.dirty(&[guard]));
        if self.entered.iter().any(is_nested) {
            return true;
        }
        let Some(region) = region.clone() else { return false };
        let marks = std::array::from_fn(|lane| {
            registers.get(guard, lane, site.pc).masked(1).map_or(Mark::NONE, |it| it.with_bits(!0))
        });
        self.entered.push(Entered {
            warp: site.warp,
            lanes: lanes & Lanes::such_that(|lane| marks[lane].bits != 0),
            region,
            marks,
        });
        true
    }

    /// Notes an access with marks in its inputs, and says whether those in its address are taken care of.
    #[cold]
    pub(super) fn look_up(
        &mut self,
        program: &Program,
        registers: &MarkedRegisters,
        site: Site,
        active: Lanes,
    ) -> bool {
        let Instruction { op, inputs, outputs, guard, .. } = site.instruction;
        let is_decided = guard.is_none_or(|(slot, _)| registers.dirty(&[slot]).is_empty());
        if !is_decided || !matches!(op, Op::Load(access) | Op::Store(access) if is_of_library(program, access)) {
            return false;
        }
        let region = Region { instructions: FxHashSet::default(), functions: None, outputs: outputs.to_vec() };
        self.entered.push(Entered {
            warp: site.warp,
            lanes: active & registers.dirty(inputs),
            region: Arc::new(region),
            marks: std::array::from_fn(|lane| registers.first(inputs, lane, site.pc).with_bits(!0)),
        });
        true
    }

    /// Marks what the regions have computed for those of `lanes` that have left them.
    #[inline(always)]
    pub(super) fn advance(&mut self, registers: &mut MarkedRegisters, site: Site, lanes: Lanes) {
        if !self.entered.is_empty() {
            self.leave(registers, site, lanes);
        }
    }

    #[cold]
    fn leave(&mut self, registers: &mut MarkedRegisters, site: Site, lanes: Lanes) {
        self.entered.retain_mut(|own| {
            if own.warp == site.warp && !own.region.contains(site.pc) {
                for lane in (own.lanes & lanes).iter() {
                    own.region.outputs.iter().for_each(|&slot| registers.set(slot, lane, own.marks[lane]));
                }
                own.lanes &= !lanes;
            }
            !own.lanes.is_empty()
        });
    }
}
