//! Where a warp's lanes are: divergence and reconvergence.
//!
//! Lanes that are at one instruction together form a *path*. A divergent branch opens a *join* at its post-dominator,
//! the point of reconvergence. Each path is *parked* there until all have arrived:
//!
//! ```text
//!     @p bra ELSE      one path becomes two, and a join opens at END for their lanes
//!     …  bra END       the first path parks
//! ELSE: …              the second runs
//! END:                 the join closes, and there is one path again
//! ```
//!
//! A join only saves time, and orders no memory accesses. If the lanes that it waits for depend on the parked lanes,
//! because they spin or synchronise, the parked lanes are released.

use lanescope_isa::{Lanes, Pc};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum PathState {
    Ready,
    /// The path waits at its point of reconvergence.
    Parked,
    /// The path is at a synchronising instruction, and waits for other lanes of the warp.
    Gathering,
    /// The path is at a barrier with the whole warp, and waits for other warps.
    AtBarrier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Path {
    pub(super) pc: Pc,
    pub(super) lanes: Lanes,
    /// The number of calls that have not returned.
    pub(super) depth: u32,
    pub(super) state: PathState,
}

#[derive(Clone, Copy, Debug, Hash)]
struct Join {
    pc: Pc,
    depth: u32,
    lanes: Lanes,
}

#[derive(Debug, Hash)]
pub(super) struct Paths {
    /// All paths except the running one. The last path that is ready runs next.
    pub(super) waiting: Vec<Path>,
    /// The open joins, the outermost first.
    joins: Vec<Join>,
    /// The lanes that have not exited.
    pub(super) live: Lanes,
}

pub(super) fn lanes_of(paths: impl Iterator<Item = Path>) -> Lanes {
    paths.fold(Lanes::NONE, |lanes, path| lanes | path.lanes)
}

impl Path {
    /// A ready path for some of this path's lanes, at the instruction `pc`.
    pub(super) fn moved(self, pc: Pc, lanes: Lanes) -> Self {
        Self { pc, lanes, state: PathState::Ready, ..self }
    }
}

impl Paths {
    pub(super) fn new(entry: Pc, live: Lanes) -> Self {
        Self {
            waiting: vec![Path { pc: entry, lanes: live, depth: 0, state: PathState::Ready }],
            joins: Vec::new(),
            live,
        }
    }

    pub(super) fn in_state(&self, state: PathState) -> impl Iterator<Item = Path> + Clone {
        self.waiting.iter().copied().filter(move |path| path.state == state)
    }

    pub(super) fn take_ready(&mut self) -> Option<Path> {
        self.waiting.iter().rposition(|path| path.state == PathState::Ready).map(|index| self.waiting.remove(index))
    }

    pub(super) fn add(&mut self, path: Path) {
        if !path.lanes.is_empty() {
            self.waiting.push(path);
        }
    }

    /// Lets every other ready path run before this one.
    pub(super) fn postpone(&mut self, path: Path) {
        self.waiting.insert(0, path);
    }

    fn innermost(&self, lanes: Lanes) -> Option<usize> {
        self.joins.iter().rposition(|join| join.lanes.covers(lanes))
    }

    /// The instruction at which a path has to park, if its innermost join is in the current function call.
    pub(super) fn join_of(&self, path: Path) -> Option<Pc> {
        self.innermost(path.lanes)
            .map(|index| self.joins[index])
            .filter(|join| join.depth == path.depth)
            .map(|join| join.pc)
    }

    /// Records that the path's lanes are about to diverge, and should reconverge at `pc`.
    pub(super) fn open_join(&mut self, path: Path, pc: Option<Pc>) {
        if let Some(pc) = pc.filter(|&pc| self.join_of(path) != Some(pc)) {
            self.joins.push(Join { pc, depth: path.depth, lanes: path.lanes });
        }
    }

    pub(super) fn exit(&mut self, lanes: Lanes) {
        self.live &= !lanes;
        for join in &mut self.joins {
            join.lanes &= !lanes;
        }
    }

    fn parked_at(&self, join: usize) -> Lanes {
        lanes_of(self.in_state(PathState::Parked).filter(|path| self.innermost(path.lanes) == Some(join)))
    }

    /// Merges parked lanes into one ready path, and removes them from their join.
    fn unpark(&mut self, index: usize, lanes: Lanes) {
        let join = &mut self.joins[index];
        join.lanes &= !lanes;
        let path = Path { pc: join.pc, lanes, depth: join.depth, state: PathState::Ready };
        if join.lanes.is_empty() {
            self.joins.remove(index);
        }
        self.waiting.retain(|path| !lanes.covers(path.lanes));
        self.add(path);
    }

    /// Closes the joins at which all lanes have arrived.
    pub(super) fn reconverge(&mut self) {
        for index in (0..self.joins.len()).rev() {
            if self.parked_at(index) == self.joins[index].lanes {
                self.unpark(index, self.joins[index].lanes);
            }
        }
    }

    /// Releases the parked lanes of the innermost join that has any. Returns those lanes, and the lanes that they
    /// waited for.
    pub(super) fn release(&mut self) -> Option<(Lanes, Lanes)> {
        let (index, parked) =
            (0..self.joins.len()).rev().map(|i| (i, self.parked_at(i))).find(|(_, parked)| !parked.is_empty())?;
        let awaited = self.joins[index].lanes & !parked;
        self.unpark(index, parked);
        Some((parked, awaited))
    }

    /// Moves these lanes past the instruction at which they have waited. Lanes that end up at the same instruction,
    /// depth and join merge into one path.
    pub(super) fn pass(&mut self, lanes: Lanes) {
        for index in 0..self.waiting.len() {
            let path = self.waiting[index];
            self.waiting[index].lanes &= !lanes;
            let passed = path.moved(path.pc.next(), path.lanes & lanes);
            let is_alike = |other: &Path| {
                *other == Path { lanes: other.lanes, ..passed }
                    && lanes.covers(other.lanes)
                    && !other.lanes.is_empty()
                    && self.innermost(other.lanes) == self.innermost(passed.lanes)
            };
            match self.waiting.iter().position(is_alike) {
                Some(other) => self.waiting[other].lanes |= passed.lanes,
                None => self.add(passed),
            }
        }
        self.waiting.retain(|path| !path.lanes.is_empty());
    }
}
