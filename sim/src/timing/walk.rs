//! Follows a trace of PTX through the real machine code.
//!
//! The trace is a list of [`Step`]s. The walk takes the first one that is still pending, goes by the shortest path to a
//! block that performs it, and crosses off all that this block performs. Of the copies of an unrolled loop it takes the
//! longest that the trace still has iterations for. So no branch of the machine code is ever evaluated, and a block that
//! is matched wrongly costs only its own instructions.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use lanescope_isa::listing::{Kind, Listing, Sass, Source, Step};
use rustc_hash::FxHashMap;

use super::trace::{BlockTrace, Detour, Request, Target, Visit, WarpTrace};

/// What a path pays for a block that would have left a sign in the trace, in instructions.
const UNTRACED_COST: u32 = 1 << 20;
/// What it pays for a slow path.
const SLOW_PATH_COST: u32 = 1 << 10;
/// The most blocks with requests that a path may pass. `ptxas` moves some loads ahead of an earlier request.
const MAX_UNTRACED_BLOCKS: u32 = 2;
/// The most blocks that one search looks at.
const MAX_SEARCHED_BLOCKS: usize = 2048;

/// For each block that a search has reached, the cost of the path to it and the block before it on that path.
type Reached = FxHashMap<u32, (u32, Option<u32>)>;

/// The shortest paths between blocks.
struct Paths<'a> {
    sass: &'a Sass,
    /// The searches so far, by their start and by whether they go only forwards.
    searches: FxHashMap<(Option<u32>, bool), Reached>,
}

/// One occurrence of a step in a trace.
struct Occurrence {
    step: Step,
    visit: usize,
    request: Request,
    /// The index of the step's next occurrence.
    next: usize,
}

struct Walk<'a> {
    sass: &'a Sass,
    occurrences: Vec<Occurrence>,
    /// For each step, the index of its first occurrence that is pending.
    pending: FxHashMap<Step, usize>,
    /// For each visit of the trace, the next one to the same region.
    returns: Vec<usize>,
    block: Option<u32>,
    result: WarpTrace,
}

impl Paths<'_> {
    /// Dijkstra's search from the end of a block, or from the kernel's start.
    fn from(&mut self, start: Option<u32>, is_forward: bool) -> &Reached {
        let Sass { blocks, regions, .. } = self.sass;
        self.searches.entry((start, is_forward)).or_insert_with(|| {
            let successors = |block: Option<u32>| {
                let all = block.map_or(&[0][..], |block| &blocks[block as usize].successors);
                all.iter().copied().filter(move |&next| !is_forward || Some(next) > block)
            };
            let mut reached = Reached::default();
            let mut queue: BinaryHeap<_> = successors(start).map(|next| Reverse((0, next, None))).collect();
            while let Some(Reverse((cost, block, before))) = queue.pop()
                && cost < (MAX_UNTRACED_BLOCKS + 1) * UNTRACED_COST
                && reached.len() < MAX_SEARCHED_BLOCKS
            {
                if reached.contains_key(&block) {
                    continue;
                }
                reached.insert(block, (cost, before));
                let passed = &blocks[block as usize];
                let cost = cost
                    + regions[block as usize].instructions
                    + u32::from(passed.leaves_trace) * UNTRACED_COST
                    + u32::from(passed.is_slow_path) * SLOW_PATH_COST;
                queue.extend(successors(Some(block)).map(|next| Reverse((cost, next, Some(block)))));
            }
            reached
        })
    }
}

/// The blocks that lie before `end` on the path to it, in order.
fn path_to(reached: &Reached, end: u32) -> Vec<u32> {
    let before = |block: &u32| reached.get(block)?.1;
    let mut path: Vec<_> = std::iter::successors(before(&end), before).collect();
    path.reverse();
    path
}

/// One of several equal parts of a request.
fn part_of(request: Request, part: u16, parts: u16) -> Request {
    if parts == 1 || matches!(request.target, Target::Nothing | Target::Barrier | Target::Bulk) {
        return if part == 0 { request } else { Request::default() };
    }
    let before = |total: u16, part: u16| (u32::from(total) * u32::from(part) / u32::from(parts)) as u16;
    let share = |total| before(total, part + 1) - before(total, part);
    let wavefronts = share(request.wavefronts);
    Request {
        wavefronts,
        excess: share(request.excess).min(wavefronts),
        lines: share(request.lines),
        index: request.index + u32::from(before(request.lines, part)),
        ..request
    }
}

impl<'a> Walk<'a> {
    fn new(sass: &'a Sass, listing: &Listing, trace: &WarpTrace) -> Self {
        let mut occurrences = Vec::new();
        let mut requests = trace.requests.iter().copied();
        for (visit, &Visit { region, .. }) in trace.visits.iter().enumerate() {
            let own = (0..listing.regions[region as usize].requests).zip(&mut requests);
            let made = own.filter(|(_, request)| request.target != Target::Nothing);
            let steps = made.map(|(number, request)| (Some(number), request)).chain([(None, Request::default())]);
            let steps = steps.map(|(number, request)| Occurrence {
                step: Step { region, request: number },
                visit,
                request,
                next: 0,
            });
            occurrences.extend(steps.filter(|occurrence| sass.performers.contains_key(&occurrence.step)));
        }
        let mut pending = FxHashMap::default();
        for (index, occurrence) in occurrences.iter_mut().enumerate().rev() {
            occurrence.next = pending.insert(occurrence.step, index).unwrap_or(usize::MAX);
        }
        let mut later = vec![usize::MAX; listing.regions.len()];
        let visits = trace.visits.iter().enumerate().rev();
        let mut returns: Vec<_> =
            visits.map(|(index, visit)| std::mem::replace(&mut later[visit.region as usize], index)).collect();
        returns.reverse();
        let result = WarpTrace { lines: trace.lines.clone(), ..WarpTrace::default() };
        Self { sass, occurrences, pending, returns, block: None, result }
    }

    fn is_pending(&self, index: usize) -> bool {
        self.pending[&self.occurrences[index].step] <= index
    }

    /// Crosses off a step's first pending occurrence, if that comes before the visit `horizon`.
    fn take(&mut self, step: Step, horizon: usize) -> Option<Request> {
        let first = self.pending.get_mut(&step)?;
        let occurrence = self.occurrences.get(*first).filter(|occurrence| occurrence.visit < horizon)?;
        *first = occurrence.next;
        Some(occurrence.request)
    }

    fn times(&self, block: u32, step: Step) -> u32 {
        let steps = &self.sass.blocks[block as usize].steps;
        steps.binary_search_by_key(&step, |&(step, _)| step).map_or(0, |index| steps[index].1)
    }

    /// Whether the trace repeats an occurrence as often as a block does, with nothing between that the block lacks.
    fn fills(&self, block: u32, first: usize) -> bool {
        let mut repeats = std::iter::successors(Some(first), |&index| Some(self.occurrences.get(index)?.next));
        let last = repeats.nth(self.times(block, self.occurrences[first].step) as usize - 1);
        last.filter(|&last| last < self.occurrences.len()).is_some_and(|last| {
            (first..last).all(|index| !self.is_pending(index) || self.times(block, self.occurrences[index].step) > 0)
        })
    }

    /// Adds a visit to a block, and crosses off what the block performs before the visit `horizon`.
    fn perform(&mut self, block: u32, horizon: usize, switches_path: bool) {
        let performed = &self.sass.blocks[block as usize];
        let mut split = FxHashMap::default();
        for source in &performed.sources {
            let request = match *source {
                Source::Spill(words) => Request { target: Target::Local, wavefronts: words, ..Request::default() },
                Source::Traced { step, parts: 1, .. } => self.take(step, horizon).unwrap_or_default(),
                Source::Traced { step, part, parts } => {
                    if part == 0 {
                        split.insert(step, self.take(step, horizon).unwrap_or_default());
                    }
                    part_of(split[&step], part, parts)
                }
            };
            self.result.requests.push(request);
        }
        for &step in &performed.without_request {
            self.take(step, horizon);
        }
        self.result.visits.push(Visit { region: block, switches_path, detour: Detour::default() });
        self.result.instructions += u64::from(self.sass.regions[block as usize].instructions) + 1;
        self.block = Some(block);
    }

    /// Goes to a block that performs a pending occurrence. `diverges` says that other lanes have run until now.
    fn reach(&mut self, paths: &mut Paths, index: usize, diverges: bool) {
        let Occurrence { step, visit, .. } = self.occurrences[index];
        let reached = paths.from(self.block, diverges);
        let limit = if step.request.is_some() { u32::MAX } else { UNTRACED_COST };
        let cost = |block: u32| reached.get(&block).map(|&(cost, _)| cost).filter(|&cost| cost < limit);
        let rank = |&block: &u32| {
            let times = i64::from(self.times(block, step));
            let cost = cost(block).unwrap_or(u32::MAX);
            let fills = self.fills(block, index);
            (!fills, cost / UNTRACED_COST, if fills { -times } else { times }, cost)
        };
        let Some(block) = self.sass.performers[&step].iter().copied().min_by_key(rank) else { return };
        let returns = |&visit: &usize| Some(self.returns[visit]).filter(|&next| next < self.returns.len());
        let horizon = std::iter::successors(Some(visit), returns).nth(self.times(block, step) as usize);
        let horizon = horizon.unwrap_or(usize::MAX);
        // Arithmetic that no path leads to has been moved elsewhere, such as out of its loop.
        if cost(block).is_some() || diverges || step.request.is_some() {
            let path = if cost(block).is_some() { path_to(reached, block) } else { Vec::new() };
            for (position, block) in path.into_iter().chain([block]).enumerate() {
                self.perform(block, horizon, diverges && position == 0);
            }
        }
        if self.is_pending(index) {
            self.take(step, usize::MAX);
        }
    }

    fn run(mut self, paths: &mut Paths, trace: &WarpTrace) -> WarpTrace {
        let mut next_visit = 0;
        for index in 0..self.occurrences.len() {
            let visit = self.occurrences[index].visit;
            let since = &trace.visits[next_visit..visit + 1];
            if self.is_pending(index) {
                let diverges = since.iter().any(|visit| visit.switches_path);
                self.reach(paths, index, diverges);
            }
            if let Some(last) = self.result.visits.last_mut() {
                for visit in since {
                    last.detour.add(visit.detour);
                }
            }
            next_visit = visit + 1;
        }
        if self.block.is_none_or(|block| !self.sass.blocks[block as usize].exits) {
            let reached = paths.from(self.block, false);
            let exits = reached.iter().filter(|&(&block, _)| self.sass.blocks[block as usize].exits);
            let cost_through =
                |block: u32, cost| cost + u32::from(self.sass.blocks[block as usize].leaves_trace) * UNTRACED_COST;
            let nearest = exits.map(|(&block, &(cost, _))| (cost_through(block, cost), block)).min();
            if let Some((..UNTRACED_COST, exit)) = nearest {
                for block in path_to(reached, exit).into_iter().chain([exit]) {
                    self.perform(block, 0, false);
                }
            }
        }
        self.result
    }
}

/// The arrivals at each barrier phase that the walks have kept.
fn count_arrivals(sass: &Sass, warps: &[WarpTrace], phases: usize) -> Vec<u32> {
    let mut arrivals = vec![0; phases];
    for warp in warps {
        let ops = warp.visits.iter().flat_map(|visit| &sass.regions[visit.region as usize].code);
        for (op, request) in ops.filter(|op| op.request.is_some()).zip(&warp.requests) {
            match (op.kind, request.target) {
                (Kind::Barrier { arrives: true, .. }, Target::Barrier) => arrivals[request.index as usize] += 1,
                (Kind::BulkCopy, Target::Bulk) if request.index > 0 => arrivals[request.index as usize - 1] += 1,
                _ => {}
            }
        }
    }
    arrivals
}

/// Turns traces through the regions of a modelled listing into traces through the blocks of the machine code.
pub(super) struct Walker<'a> {
    listing: &'a Listing,
    paths: Paths<'a>,
}

impl<'a> Walker<'a> {
    pub(super) fn new(sass: &'a Sass, listing: &'a Listing) -> Self {
        Self { listing, paths: Paths { sass, searches: FxHashMap::default() } }
    }

    pub(super) fn walk(&mut self, trace: &BlockTrace) -> BlockTrace {
        let sass = self.paths.sass;
        let walk = |warp: &WarpTrace| WarpTrace {
            weight: warp.weight,
            ..Walk::new(sass, self.listing, warp).run(&mut self.paths, warp)
        };
        let warps: Vec<_> = trace.warps.iter().map(walk).collect();
        BlockTrace { barriers: count_arrivals(sass, &warps, trace.barriers.len()), warps, signals: trace.signals }
    }
}
