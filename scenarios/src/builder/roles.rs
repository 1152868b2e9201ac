//! Roles: warps of one block that run different code, as a producer and its consumers do.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use lanescope_layout::banks::LANES;

use super::code::Guard;
use super::int::TermKind;
use super::{Int, Kernel, round_up};
use crate::{Result, refuse};

pub(crate) const WARP_THREADS: i64 = LANES as i64;
pub(crate) const WARPGROUP_THREADS: i64 = 4 * WARP_THREADS;
pub(crate) const BLOCK_REGISTERS: i64 = 65536;

/// The threads that run the code which is being built: the whole block, or one role.
#[derive(Clone, Debug)]
pub(super) struct Team {
    /// The thread's index among them.
    pub(super) thread: Int,
    /// The index of the thread's warp among them.
    warp: Int,
    /// The warp of the block at which they start, if they are a role.
    first_warp: Option<i64>,
}

impl Team {
    pub(super) fn size(&self) -> i64 {
        self.thread.range().1 + 1
    }

    pub(super) fn noun(&self) -> &'static str {
        if self.first_warp.is_some() { "role" } else { "block" }
    }
}

/// The current [`Team`] of a kernel. Its tensors see it too, since they are partitioned among that team.
#[derive(Debug)]
pub(super) struct Threads(Mutex<Team>);

impl Threads {
    pub(super) fn of_block(threads: i64) -> Self {
        let thread = Int::term(TermKind::Symbol("%tid.x"), threads - 1);
        Self(Team { warp: &thread / WARP_THREADS, thread, first_warp: None }.into())
    }

    pub(super) fn current(&self) -> Team {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn set(&self, team: Team) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = team;
    }
}

/// The most registers with which each thread of such a block can start. Each of the four schedulers has a quarter of
/// the registers, so a part of a warpgroup counts as a whole one.
pub(crate) fn entry_registers(threads: i64) -> i64 {
    (BLOCK_REGISTERS / round_up(threads, WARPGROUP_THREADS) / 8 * 8).min(248)
}

impl Kernel {
    /// Code that only these warps run, and with which they end. In it, [`thread`](Self::thread) and all partitions
    /// count the role's own threads from 0.
    ///
    /// With `registers`, each thread first shrinks or grows to that many, by `setmaxnreg`. That takes whole warpgroups,
    /// and a role can grow only by what earlier roles have given up.
    #[track_caller]
    pub fn role(
        &mut self,
        warps: Range<i64>,
        registers: Option<i64>,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.begin([])?;
        self.add_role(&warps, registers)?;
        let caller = self.code.caller;
        let block = self.threads.current();
        let count = warps.end - warps.start;
        // A shuffle shows `ptxas` that the number is the same in all lanes, so descriptors stay in uniform registers.
        let own = self.code.int(&block.warp)?;
        let warp = self.variable("shfl.sync.idx.b32", &format!("{own}, 0, 31, 0xffffffff"), block.warp.range().1);
        let is_below = self.code.is_negative(&(&warp - warps.end))?;
        let is_above = self.code.is_negative(&(&warp * -1 + (warps.start - 1)))?;
        let guard = self.code.both(is_below, is_above);
        let (_, end) = self.enter(guard, true);
        self.code.comment(format!("warps {warps:?}"));
        if let Some(registers) = registers {
            let direction = if registers > entry_registers(self.block_threads) { "inc" } else { "dec" };
            self.code.emit(format!("setmaxnreg.{direction}.sync.aligned.u32 {registers}"));
        }
        let mut relative = |index: &Int, unit: i64| {
            let operands = format!("{}, {}", self.code.int(index)?, warps.start * unit);
            Result::Ok(self.variable("sub.s32", &operands, count * unit - 1))
        };
        let thread = relative(&block.thread, WARP_THREADS)?;
        let warp = relative(&warp, 1)?;
        self.threads.set(Team { thread, warp, first_warp: Some(warps.start) });
        let built = body(self);
        self.threads.set(block);
        self.code.caller = caller;
        self.code.emit("ret");
        self.leave(end);
        built
    }

    /// A [`role`](Self::role) in which only the first thread runs `body`, as a producer of tensor copies does.
    #[track_caller]
    pub fn lone_role(
        &mut self,
        warps: Range<i64>,
        registers: Option<i64>,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.role(warps, registers, |k| k.branch_for_first_of(k.block_threads, body))
    }

    fn add_role(&mut self, warps: &Range<i64>, registers: Option<i64>) -> Result<()> {
        self.require_hopper("a role")?;
        let block_warps = self.block_threads / WARP_THREADS;
        if self.threads.current().first_warp.is_some() {
            refuse!("a role cannot lie within another");
        }
        if warps.is_empty() || warps.start < 0 || warps.end > block_warps {
            refuse!("a role has the warps {warps:?}, but the block has 0..{block_warps}");
        }
        if let Some((other, _)) =
            self.roles.iter().find(|(other, _)| other.start < warps.end && warps.start < other.end)
        {
            refuse!("the warps {other:?} have ended with their role, so there is none for {warps:?}");
        }
        if let Some(registers) = registers {
            if warps.start % 4 != 0 || warps.end % 4 != 0 || registers % 8 != 0 || !(24..=256).contains(&registers) {
                refuse!("setmaxnreg gives whole warpgroups a multiple of 8 registers from 24 to 256");
            }
            let entry = entry_registers(self.block_threads);
            let given_up =
                |(warps, kept): &(Range<i64>, Option<i64>)| (warps.end - warps.start) * (entry - kept.unwrap_or(entry));
            let most = entry + self.roles.iter().map(given_up).sum::<i64>() / (warps.end - warps.start);
            if registers > most {
                refuse!("the warps {warps:?} would wait for ever for {registers} registers: they can get {most}");
            }
        }
        self.roles.push((warps.clone(), registers));
        Ok(())
    }

    /// The index of the thread's warpgroup in its block, or within a [role](Self::role) among those of the role.
    pub fn warpgroup(&self) -> Int {
        self.threads.current().warp / 4
    }

    /// Returns the number of warpgroups that run this code, or refuses `what` if they are not whole.
    pub(super) fn require_warpgroups(&self, what: &str) -> Result<i64> {
        self.require_hopper(what)?;
        let team = self.threads.current();
        if team.size() % WARPGROUP_THREADS != 0 || team.first_warp.unwrap_or(0) % 4 != 0 {
            refuse!(
                "{what} needs whole warpgroups, of four warps from a multiple of four, unlike this {}",
                team.noun()
            );
        }
        Ok(team.size() / WARPGROUP_THREADS)
    }

    /// A branch for the first of each `threads` threads: of a warp with 32, and of a warpgroup with 128.
    #[track_caller]
    pub fn first_of(&mut self, threads: i64, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.begin([])?;
        self.branch_for_first_of(threads, body)
    }

    fn branch_for_first_of(&mut self, threads: i64, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let guard = self.code.is_negative(&(self.thread() % threads - 1))?;
        let is_sealed = guard != Guard::Always;
        let (_, end) = self.enter(guard, is_sealed);
        let built = body(self);
        self.leave(end);
        built
    }

    /// Waits for all threads of this warpgroup, at a named barrier of its own.
    #[track_caller]
    pub fn warpgroup_barrier(&mut self) -> Result<()> {
        self.begin([])?;
        self.require_warpgroups("a barrier of a warpgroup")?;
        let first = self.threads.current().first_warp.unwrap_or(0) / 4;
        let name = self.code.int(&(self.warpgroup() + first + 1))?;
        self.code.emit(format!("bar.sync {name}, {WARPGROUP_THREADS}"));
        Ok(())
    }
}
