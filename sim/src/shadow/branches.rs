//! Branches that only choose between computations, as within `tanh`. Such a branch is a select: marks in its condition go
//! into all that is computed before the lanes meet again, and do no harm by themselves.

use std::sync::Arc;

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Lanes, Language, Pc, Program, Slot, Space};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Mark, Registers};
use crate::events::Site;

/// A longer region counts as having effects.
const MAX_INSTRUCTIONS: usize = 1024;

/// The instructions between a branch and its post-dominator.
struct Region {
    instructions: FxHashSet<Pc>,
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

impl Region {
    fn of(program: &Program, branch: Pc) -> Option<Self> {
        let Op::Branch { join: Some(join), .. } = program[branch].op else { return None };
        // Triton's authors have no local arrays, and only `sin` and the like have loops within a lane's own branch.
        let is_triton = program.language == Language::Triton;
        let (mut instructions, mut outputs, mut open) = (FxHashSet::default(), Vec::new(), vec![branch]);
        while let Some(pc) = open.pop() {
            let instruction = program.code.get(pc.0 as usize).filter(|_| instructions.len() < MAX_INSTRUCTIONS)?;
            let mut next = vec![Pc(pc.0 + 1)];
            match &instruction.op {
                Op::Compute(_) | Op::Special(_) => {}
                Op::Load(access) if !access.order.is_strong() => {}
                Op::Store(access) if is_triton && access.address.space == Space::Local => {}
                Op::Branch { targets, .. } => {
                    next.retain(|_| instruction.guard.is_some());
                    next.extend(targets);
                }
                _ => return None,
            }
            // How long a loop runs is an effect.
            if next.iter().any(|&target| target == branch || !is_triton && target != join && target <= pc) {
                return None;
            }
            outputs.extend(&instruction.outputs);
            open.extend(next.into_iter().filter(|&next| next != join && instructions.insert(next)));
        }
        Some(Self { instructions, outputs })
    }
}

impl Branches {
    /// Notes a branch with marks in its guard, and says whether those are taken care of.
    #[cold]
    pub(super) fn enter(&mut self, program: &Program, registers: &Registers, site: Site, lanes: Lanes) -> bool {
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

    /// Marks what the regions have computed for those of `lanes` that have left them.
    #[inline(always)]
    pub(super) fn advance(&mut self, registers: &mut Registers, site: Site, lanes: Lanes) {
        if !self.entered.is_empty() {
            self.leave(registers, site, lanes);
        }
    }

    #[cold]
    fn leave(&mut self, registers: &mut Registers, site: Site, lanes: Lanes) {
        self.entered.retain_mut(|own| {
            if own.warp == site.warp && !own.region.instructions.contains(&site.pc) {
                for lane in (own.lanes & lanes).iter() {
                    own.region.outputs.iter().for_each(|&slot| registers.set(slot, lane, own.marks[lane]));
                }
                own.lanes &= !lanes;
            }
            !own.lanes.is_empty()
        });
    }
}
