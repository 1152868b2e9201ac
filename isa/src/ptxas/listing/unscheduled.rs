//! A listing before scheduling, and the passes that complete it.

use rustc_hash::FxHashMap;

use super::live_ranges::LiveRanges;
use super::pressure::RegisterFile;
use super::registers::RegisterLimits;
use super::schedule::DependenceGraph;
use super::unroll::CountedLoop;
use super::{Kind, Listing, Place, Region, Unrolled, loops, pointers, register_banks, scoreboards, spills, stalls};
use crate::gpu::Speeds;

/// The registers that hold no value of the program, such as the stack pointer.
const RESERVED: u32 = 2;
/// The registers that aligned pairs and quads leave unused when there is room.
const ALIGNMENT_GAPS: u32 = 4;
/// The registers that `ptxas` can free in a region by rematerialising values where they are used: the fewest, where it
/// has done much of that already to fit at all, and the most.
const HEADROOM: [u32; 2] = [2, 6];

/// The registers that a region's schedule may fill, if a thread has `available` and its baseline order needs `needed`.
fn budget(available: u32, needed: u32) -> u32 {
    let [fewest, most] = HEADROOM;
    let freed = (available + most).saturating_sub(needed).clamp(fewest, most);
    available.saturating_sub(RESERVED + ALIGNMENT_GAPS).max(needed + freed)
}

/// Where a value is defined and used.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Unused,
    /// The value is defined once, and used only in the region with this index.
    Local(usize),
    Global,
}

/// The output of [instruction selection](super::Selector).
#[derive(Default)]
pub(super) struct UnscheduledListing {
    pub(super) regions: Vec<Region>,
    pub(super) places: Vec<Place>,
    /// For each value, where it is kept.
    pub(super) files: Vec<RegisterFile>,
    /// The pairs of regions between which control can pass.
    pub(super) edges: Vec<(usize, usize)>,
    /// The regions that are loops which count up to a bound.
    pub(super) counted_loops: Vec<CountedLoop>,
    /// The most registers that a `setmaxnreg` gives a thread, or 0.
    pub(super) most_registers_set: u32,
}

impl UnscheduledListing {
    /// Removes the instructions that have no effect and whose results are unused.
    fn remove_dead_code(&mut self) {
        let mut needed = vec![false; self.files.len()];
        for region in self.regions.iter_mut().rev() {
            region.code.reverse();
            region.code.retain(|op| {
                let is_used = op.writes.iter().any(|value| needed[value.index()]);
                let is_live = op.effect.writes != 0 || is_used;
                self.places[op.pc.0 as usize].is_reduction |= op.kind == Kind::Atomic && !is_used;
                for value in op.sources() {
                    needed[value.index()] |= is_live;
                }
                is_live
            });
            region.code.reverse();
        }
    }

    /// Lets values that are local to a region share their numbers with those of other regions. Returns how many numbers
    /// are in use.
    fn renumber(&mut self) -> usize {
        let mut extents = vec![Extent::Unused; self.files.len()];
        for (index, region) in self.regions.iter().enumerate() {
            for op in &region.code {
                for value in op.sources() {
                    if extents[value.index()] != Extent::Local(index) {
                        extents[value.index()] = Extent::Global;
                    }
                }
                for value in &op.writes {
                    let extent = &mut extents[value.index()];
                    *extent = if *extent == Extent::Unused { Extent::Local(index) } else { Extent::Global };
                }
            }
        }
        let globals = extents.iter().filter(|&&extent| extent == Extent::Global).count() as u32;
        let mut next_global = 0..;
        let mut locals = vec![0; self.regions.len()];
        let number = |extent| match extent {
            Extent::Unused => None,
            Extent::Local(region) => {
                locals[region] += 1;
                Some(globals + locals[region] - 1)
            }
            Extent::Global => next_global.next(),
        };
        let numbers: Vec<_> = extents.into_iter().map(number).collect();
        for op in self.regions.iter_mut().flat_map(|region| &mut region.code) {
            for value in op.reads.iter_mut().chain(&mut op.writes).chain(&mut op.guard) {
                value.0 = numbers[value.index()].unwrap_or(0);
            }
        }
        (globals + locals.into_iter().max().unwrap_or(0)) as usize
    }

    pub(super) fn finish(mut self, speeds: &Speeds, register_limits: RegisterLimits) -> Listing {
        self.remove_dead_code();
        loops::hoist_invariants(&mut self);
        pointers::rematerialize(&mut self);
        self.remove_dead_code();
        let rolled = self.regions.len();
        let mut unrolled = FxHashMap::default();
        let mut bodies = Vec::new();
        // Each region has the live ranges of its place in the program. An unrolled body has those of its loop.
        let mut places: Vec<_> = (0..rolled).collect();
        for counted in std::mem::take(&mut self.counted_loops) {
            let Some((iterations, body)) = counted.unroll(&mut self) else { continue };
            unrolled.insert(counted.region as u32, Unrolled { region: places.len() as u32, iterations });
            places.push(counted.region);
            bodies.push(body);
        }
        let live_ranges = LiveRanges::of(&self);
        self.regions.extend(bodies);
        let graph = |(&place, region): (&usize, &mut Region)| {
            DependenceGraph::new(&std::mem::take(&mut region.code), place, &live_ranges, speeds)
        };
        let graphs: Vec<_> = places.iter().zip(&mut self.regions).map(graph).collect();
        let needed = graphs[..rolled].iter().map(DependenceGraph::peak).max().unwrap_or(0);
        let target = register_limits.target(speeds, needed);
        let available = target.max(self.most_registers_set);
        let spills = needed > available + available / 2;
        let mut used = 0;
        let mut address = 0u32;
        for (region, graph) in self.regions.iter_mut().zip(graphs) {
            let excess = graph.peak().saturating_sub(available);
            let budget = budget(available, graph.peak());
            let peak;
            (region.code, peak) = graph.schedule(speeds, budget);
            register_banks::charge_evenly(&mut region.code, &self.files, speeds);
            scoreboards::share(&mut region.code);
            stalls::assign(&mut region.code, speeds);
            if spills {
                region.code = spills::insert(std::mem::take(&mut region.code), excess, speeds);
            }
            for op in &mut region.code {
                op.address = address.saturating_add(region.instructions);
                region.instructions = region.instructions.saturating_add(op.instructions());
            }
            // The schedule saves registers by rematerialising only where it has to.
            used = used.max(peak + RESERVED + ALIGNMENT_GAPS + HEADROOM[0]);
            address = address.saturating_add(region.instructions);
        }
        let values = self.renumber();
        let registers = register_limits.given.unwrap_or(used.min(target));
        Listing { regions: self.regions, unrolled, places: self.places, values, registers, spills }
    }
}
