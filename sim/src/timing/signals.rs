//! Waits between blocks, which signal to each other with strong accesses to global memory.
//!
//! A replay times a block as if each of its polls succeeded at once. The log of all blocks' signals then gives the
//! critical path: a poll ends no sooner than the writes before it to its word, and its block goes on that much later.
//!
//! ```text
//! block 0   ━━━━━━━ write
//! block 1   ━━━ poll ┄┄┄┄┄━━━ write
//! block 2   ━━━ poll ┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄━━━
//! ```

use lanescope_isa::op::{Op, Order};
use lanescope_isa::{Pc, Program, Space};
use rustc_hash::{FxHashMap, FxHashSet};

use super::profile::Cycles;

/// The most instructions from a poll to the branch that repeats it.
const MAX_SPIN_INSTRUCTIONS: usize = 24;
/// The most signals of a launch that are followed.
pub(super) const MAX_SIGNALS: usize = 1 << 20;

/// One word of a block's strong access.
#[derive(Clone, Copy)]
pub(super) struct Signal {
    pub(super) block: u64,
    /// The number of the access among those of its block. All tries of a spin have the same.
    pub(super) number: u16,
    pub(super) address: u64,
    pub(super) polls: bool,
    pub(super) writes: bool,
}

/// The instructions with which a kernel can wait for other blocks.
#[derive(Default)]
pub(super) struct Polls {
    /// The strong reads whose results decide whether they are repeated.
    spins: FxHashSet<Pc>,
    /// Whether there is a spin or a strong load.
    exist: bool,
}

/// A block's times if it never has to wait, from its start.
pub(super) struct Schedule {
    /// The time of each of its signals.
    pub(super) signals: Vec<Cycles>,
    pub(super) duration: Cycles,
}

/// What a block has done to a word.
#[derive(Default)]
struct WordHistory {
    /// Whether it wrote before it polled, as at a barrier.
    arrives: bool,
    passed_polls: usize,
}

fn is_strong(op: &Op) -> bool {
    let is_global = op.access().is_some_and(|access| matches!(access.address.space, Space::Global | Space::Generic));
    is_global && (matches!(op, Op::Atomic(..)) || !matches!(op.order(), Order::Weak | Order::Uncached))
}

/// Whether a branch soon after an instruction depends on its results. An atomic that does arithmetic may only be drawing
/// a ticket, so for that a branch there must also lead back to it.
fn is_spin(program: &Program, pc: Pc) -> bool {
    let may_draw = matches!(program[pc].op, Op::Atomic(_, atomic) if !atomic.compares() && !atomic.replaces());
    let mut derived = program[pc].outputs.to_vec();
    let mut decides = false;
    program.code[pc.0 as usize + 1..].iter().take(MAX_SPIN_INSTRUCTIONS).any(|next| {
        let depends =
            next.inputs.iter().chain(next.guard.as_ref().map(|(slot, _)| slot)).any(|slot| derived.contains(slot));
        derived.retain(|slot| !next.outputs.contains(slot));
        derived.extend(next.outputs.iter().filter(|_| depends));
        let Op::Branch { targets, .. } = &next.op else { return false };
        decides |= depends;
        let leads_back = |&target: &Pc| target <= pc && (pc.0 - target.0) as usize <= MAX_SPIN_INSTRUCTIONS;
        decides && (!may_draw || targets.iter().any(leads_back))
    })
}

fn strong_accesses(program: &Program) -> impl Iterator<Item = Pc> {
    (0..program.code.len() as u32).map(Pc).filter(|&pc| is_strong(&program[pc].op))
}

/// The first spin on global memory or strong load from it, with which a block may wait for another.
pub(crate) fn first_poll(program: &Program) -> Option<Pc> {
    strong_accesses(program).find(|&pc| matches!(program[pc].op, Op::Load(_)) || is_spin(program, pc))
}

impl Polls {
    pub(super) fn of(program: &Program) -> Self {
        let spins = strong_accesses(program).filter(|&pc| is_spin(program, pc)).collect();
        Self { exist: first_poll(program).is_some(), spins }
    }

    /// Whether an instruction's accesses to global memory go into the log.
    pub(super) fn is_signal(&self, op: &Op) -> bool {
        self.exist && is_strong(op)
    }

    pub(super) fn is_spin(&self, pc: Pc) -> bool {
        self.spins.contains(&pc)
    }
}

/// The time at which the last block that has to wait ends, or 0 if none has to.
///
/// The log is in the order in which the simulator made the accesses. `schedule` gives a block's start and its times, and
/// a write is seen `latency` after its issue.
pub(super) fn critical_path<'a>(
    log: &[Signal],
    schedule: impl Fn(u64) -> Option<(Cycles, &'a Schedule)>,
    latency: Cycles,
) -> Cycles {
    // Only the last try of a spin counts, and each block has as many signals as its last one says.
    let mut last_tries = FxHashMap::default();
    let mut counts = FxHashMap::<u64, usize>::default();
    for (index, signal) in log.iter().enumerate() {
        last_tries.insert((signal.block, signal.number, signal.address), index);
        let count = counts.entry(signal.block).or_default();
        *count = usize::from(signal.number).max(*count);
    }
    let mut delays = FxHashMap::<u64, Cycles>::default();
    let mut histories = FxHashMap::<(u64, u64), WordHistory>::default();
    // For each word, the latest write of each round. A block that has passed a barrier writes for the next round.
    let mut written = FxHashMap::<u64, Vec<(Cycles, u64)>>::default();
    let mut end: Cycles = 0.0;
    for (index, &Signal { block, number, address, polls, writes }) in log.iter().enumerate() {
        let Some((start, own)) = schedule(block).filter(|_| last_tries[&(block, number, address)] == index) else {
            continue;
        };
        // The block that stands for this one may have more signals or fewer.
        let position = (usize::from(number) * own.signals.len()).div_ceil(counts[&block]);
        let undelayed = start + own.signals.get(position.wrapping_sub(1)).copied().unwrap_or(own.duration);
        let delay = delays.entry(block).or_default();
        let history = histories.entry((block, address)).or_default();
        history.arrives |= !polls && history.passed_polls == 0;
        let round = if history.arrives { history.passed_polls } else { 0 };
        let rounds = written.entry(address).or_default();
        if polls {
            let awaited =
                if history.arrives { rounds.get(round) } else { rounds.iter().max_by(|a, b| a.0.total_cmp(&b.0)) };
            if let Some(&(time, _)) = awaited.filter(|&&(time, writer)| writer != block && time > 0.0) {
                *delay = delay.max(time + latency - undelayed);
            }
            history.passed_polls += 1;
        }
        if writes {
            rounds.resize(rounds.len().max(round + 1), (0.0, block));
            if undelayed + *delay > rounds[round].0 {
                rounds[round] = (undelayed + *delay, block);
            }
        }
        if *delay > 0.0 {
            end = end.max(start + own.duration + *delay);
        }
    }
    end
}
