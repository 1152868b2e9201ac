//! `lost-write`: a line stores computed values, and another overwrites all of them before anything reads one.
//!
//! A line is followed only until any cluster has read or kept one of its bytes, which in a right kernel is soon.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_isa::op::{DataFlow, Purpose};
use lanescope_isa::{ArithmeticKind, Instruction, Pc, Program, Slot, Space, ValueFlow};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::checks::{Check, Draft, Subject};
use crate::detail::{Detail, Role};
use crate::events::{MemoryAccess, Observer, Site};
use crate::machine::Grid;
use crate::memory::region_of;
use crate::report::{Statements, finding_locations};
use crate::{Error, Finding};

/// A line that leaves more chunks of 64 bytes unread is not followed any further.
const MAX_CHUNKS: usize = 1 << 12;

/// The most that a register may hold, anywhere in the program.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Content {
    Constant,
    Loaded,
    Computed,
}

/// The stores of one line that nothing has read yet.
struct Unread {
    line: Pc,
    /// The first store: its warp and its address. Shared addresses are in region 0.
    warp: u32,
    address: u64,
    bytes: u64,
    /// The bytes that are still there, as bits, for each chunk of 64.
    chunks: FxHashMap<u64, u64>,
    overwritten_by: Option<Pc>,
}

pub(crate) struct LostWrites<'a> {
    grid: &'a Grid<'a>,
    statements: &'a Statements,
    /// See [`computed_stores`].
    lines: Arc<[Option<Pc>]>,
    /// Whether other clusters may read what this one stores in global memory.
    shares_global: bool,
    cluster: u64,
    unread: Vec<Unread>,
    /// For each line, whether any cluster has shown that not all of its stores are lost.
    is_cleared: Arc<[AtomicBool]>,
    /// For each line, the first cluster in which all its stores were lost.
    lost: BTreeMap<Pc, (u64, Unread)>,
}

/// For each instruction that may store computed values: the first of its statement that stores to the same space.
fn computed_stores(program: &Program, statements: &Statements) -> Arc<[Option<Pc>]> {
    let mut contents = vec![Content::Constant; program.registers.0.len()];
    let most = |contents: &[Content], slots: &[Slot]| {
        slots.iter().map(|slot| contents[slot.0 as usize]).max().unwrap_or(Content::Constant)
    };
    let mut in_shared = Content::Loaded;
    // A value seldom goes round a loop more than once before it is stored.
    for instruction in program.code.iter().cycle().take(3 * program.code.len()) {
        let given = most(&contents, &instruction.inputs);
        let content = match instruction.op.data_flow() {
            DataFlow::Multiply(_) => Content::Computed,
            DataFlow::Load(address, _) if address.space == Space::Tensor => Content::Computed,
            DataFlow::Load(address, _) if address.space == Space::Param => Content::Constant,
            DataFlow::Load(address, _) if address.space == Space::Shared => in_shared,
            DataFlow::Store(address, _) if address.space == Space::Shared => {
                in_shared = in_shared.max(most(&contents, instruction.operands().data));
                continue;
            }
            DataFlow::Load(..) | DataFlow::ReadModifyWrite(..) => Content::Loaded,
            DataFlow::Compute(compute) => match compute.value_flow {
                ValueFlow::Numbers(_, _, kind) if kind != ArithmeticKind::Convert && given > Content::Constant => {
                    Content::Computed
                }
                ValueFlow::Select => most(&contents, &instruction.inputs[..instruction.inputs.len() - 1]),
                _ => given,
            },
            _ => given,
        };
        for slot in &instruction.outputs {
            contents[slot.0 as usize] = contents[slot.0 as usize].max(content);
        }
    }
    let mut firsts = FxHashMap::default();
    let line = |(pc, instruction): (Pc, &Instruction)| {
        let DataFlow::Store(address, _) = instruction.op.data_flow() else { return None };
        let is_map = instruction.op.access().is_some_and(|access| access.purpose == Purpose::TensorMap);
        let is_computed = !is_map
            && address.space != Space::Tensor
            && most(&contents, instruction.operands().data) == Content::Computed;
        is_computed.then(|| *firsts.entry((statements.first(pc), address.space == Space::Shared)).or_insert(pc))
    };
    (0..).map(Pc).zip(&program.code).map(line).collect()
}

/// The chunks of 64 bytes that an access touches, with their bytes as bits.
fn chunks(access: &MemoryAccess) -> SmallVec<[(u64, u64); 32]> {
    let mut chunks = SmallVec::<[(u64, u64); 32]>::new();
    for address in access.lanes.iter().map(|lane| access.address(lane)) {
        let bits = ((1 << access.bytes) - 1) << (address % 64);
        match chunks.last_mut() {
            Some(last) if last.0 == address / 64 => last.1 |= bits,
            _ => chunks.push((address / 64, bits)),
        }
    }
    chunks
}

impl LostWrites<'_> {
    fn is_cleared(&self, line: Pc) -> bool {
        self.is_cleared[line.0 as usize].load(Relaxed)
    }

    fn follow(&mut self, site: Site, access: &MemoryAccess, address: u64, is_followed: bool) {
        let line = self.lines[site.pc.0 as usize].unwrap_or(site.pc);
        let chunks = chunks(access);
        let is_store = access.writes && !access.is_atomic();
        self.unread.retain_mut(|unread| {
            let is_here = region_of(unread.address) == region_of(address);
            let mut is_read = false;
            for (chunk, bits) in chunks.iter().filter(|_| is_here && unread.line != line) {
                let Some(own) = unread.chunks.get_mut(chunk).filter(|own| **own & bits != 0) else { continue };
                is_read |= !is_store;
                *own &= !bits;
                unread.overwritten_by.get_or_insert(site.pc);
            }
            let is_done = is_read || unread.line == line && !is_here || unread.chunks.len() > MAX_CHUNKS;
            if is_done {
                self.is_cleared[unread.line.0 as usize].store(true, Relaxed);
            }
            !is_done
        });
        // A fill with the first value of an accumulator is a constant.
        let is_fill = || access.data.is_some_and(|data| access.lanes.iter().all(|lane| data(lane) == 0));
        if !is_followed || self.is_cleared(line) || is_fill() {
            return;
        }
        let position = self.unread.iter().position(|unread| unread.line == line).unwrap_or(self.unread.len());
        if position == self.unread.len() {
            self.unread.push(Unread {
                line,
                warp: site.warp,
                address,
                bytes: 0,
                chunks: FxHashMap::default(),
                overwritten_by: None,
            });
        }
        let unread = &mut self.unread[position];
        self.cluster = site.cluster;
        unread.address = unread.address.min(address);
        for (chunk, bits) in chunks {
            let own = unread.chunks.entry(chunk).or_default();
            unread.bytes += u64::from((bits & !*own).count_ones());
            *own |= bits;
        }
    }
}

impl Observer for LostWrites<'_> {
    fn fork(&self) -> Self {
        Self {
            lines: self.lines.clone(),
            is_cleared: self.is_cleared.clone(),
            unread: Vec::new(),
            lost: BTreeMap::new(),
            ..*self
        }
    }

    fn absorb(&mut self, cluster: Self) {
        for (line, new) in cluster.lost {
            if self.lost.get(&line).is_none_or(|known| new.0 < known.0) {
                self.lost.insert(line, new);
            }
        }
    }

    #[inline]
    fn access(&mut self, site: Site, access: &MemoryAccess) {
        let is_followed = self.lines[site.pc.0 as usize].is_some_and(|line| !self.is_cleared(line));
        if !is_followed && self.unread.is_empty()
            || !(access.space == Space::Shared || access.space == Space::Global && !self.shares_global)
        {
            return;
        }
        let Some(address) = access.lanes.first().map(|lane| access.address(lane)) else { return };
        if is_followed || self.unread.iter().any(|unread| region_of(unread.address) == region_of(address)) {
            self.follow(site, access, address, is_followed);
        }
    }

    fn finish(&mut self) {
        for unread in std::mem::take(&mut self.unread) {
            if unread.chunks.values().all(|&bits| bits == 0) {
                self.lost.insert(unread.line, (self.cluster, Unread { chunks: FxHashMap::default(), ..unread }));
            } else {
                self.is_cleared[unread.line.0 as usize].store(true, Relaxed);
            }
        }
    }
}

impl<'a> Check<'a> for LostWrites<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        let &Subject { grid, statements, options, .. } = subject;
        let lines = options
            .checks
            .hazards
            .then(|| computed_stores(grid.program, statements))
            .filter(|lines| lines.iter().any(Option::is_some))?;
        let mut accesses = grid.program.code.iter().filter_map(|instruction| instruction.op.access());
        let shares_global = accesses.any(|access| access.order.is_strong() && access.address.space != Space::Shared);
        let is_cleared = lines.iter().map(|_| AtomicBool::new(false)).collect();
        Some(Self {
            grid,
            statements,
            lines,
            shares_global,
            cluster: 0,
            unread: Vec::new(),
            is_cleared,
            lost: BTreeMap::new(),
        })
    }

    fn conclude(self, _: &Subject, draft: &mut Draft) -> Result<(), Error> {
        let grid = self.grid;
        let is_racing = |line: Pc| {
            draft.racing.iter().flatten().any(|&pc| self.statements.first(pc) == self.statements.first(line))
        };
        for (cluster, lost) in
            self.lost.values().filter(|(_, lost)| draft.report.complete && !self.is_cleared(lost.line))
        {
            let Some(overwrite) = lost.overwritten_by.filter(|&pc| !is_racing(lost.line) && !is_racing(pc)) else {
                continue;
            };
            let address = match region_of(lost.address) {
                0 => grid.shared_address(lost.address as u32),
                _ => grid.global_address(lost.address),
            };
            let places = vec![(lost.line, grid.warp_role(*cluster, lost.warp)), (overwrite, Role::Overwrite)];
            let detail = Detail::LostWrite { address, bytes: lost.bytes };
            draft.report.findings.push(Finding::in_language(
                grid.program.language,
                detail,
                finding_locations(grid.program, places, []),
            ));
        }
        Ok(())
    }
}
