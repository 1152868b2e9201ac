//! A listing before it is scheduled, and the way from there.

use std::ops::Range;

use super::lifetimes::Lifetimes;
use super::registers::Allowance;
use super::schedule::Graph;
use super::{Listing, Place, Region, loops};
use crate::gpu::Speeds;

/// Registers that hold no value of ours, like the stack pointer.
const RESERVED: u32 = 2;
/// What aligned pairs and quads leave unused when there is room.
const GAPS: u32 = 6;
/// `ptxas` always finds a little room, by computing some values again where they are used.
const HEADROOM: u32 = 2;

/// What [`Selector`](super::Selector) makes.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) regions: Vec<Region>,
    pub(super) places: Vec<Place>,
    /// For each value, the registers that it takes: none for predicates and parameters.
    pub(super) sizes: Vec<u8>,
    /// The regions from the target of each backward branch to that branch.
    pub(super) loops: Vec<Range<usize>>,
}

impl Draft {
    /// Drops what nothing needs.
    fn prune(&mut self) {
        let mut needed = vec![false; self.sizes.len()];
        for region in self.regions.iter_mut().rev() {
            region.code.reverse();
            region.code.retain(|op| {
                let stays = op.effect.writes != 0 || op.writes.iter().any(|value| needed[value.index()]);
                op.sources().for_each(|value| needed[value.index()] |= stays);
                stays
            });
            region.code.reverse();
        }
    }

    /// Lets values that stay within a region share their numbers with those of other regions. Gives the count.
    fn renumber(&mut self) -> usize {
        // For each value, the one region that has it.
        let mut owners = vec![None; self.sizes.len()];
        for (index, op) in
            (0..).zip(&self.regions).flat_map(|(index, region)| region.code.iter().map(move |op| (index, op)))
        {
            for value in op.sources() {
                owners[value.index()] = Some(owners[value.index()].flatten().filter(|&owner: &u32| owner == index));
            }
            op.writes
                .iter()
                .for_each(|value| owners[value.index()] = Some(owners[value.index()].is_none().then_some(index)));
        }
        let mut counts = vec![0; self.regions.len()];
        let shared = owners.iter().filter(|owner| **owner == Some(None)).count() as u32;
        let mut next_shared = 0..;
        let number = |owner: Option<Option<u32>>| match owner? {
            Some(region) => {
                counts[region as usize] += 1;
                Some(shared + counts[region as usize] - 1)
            }
            None => next_shared.next(),
        };
        let numbers: Vec<_> = owners.into_iter().map(number).collect();
        for op in self.regions.iter_mut().flat_map(|region| &mut region.code) {
            for value in op.reads.iter_mut().chain(&mut op.writes).chain(&mut op.guard) {
                value.0 = numbers[value.index()].unwrap_or(0);
            }
        }
        (shared + counts.into_iter().max().unwrap_or(0)) as usize
    }

    pub(super) fn finish(mut self, speeds: &Speeds, allowance: Allowance) -> Listing {
        self.prune();
        loops::hoist(&mut self);
        let lifetimes = Lifetimes::of(&self);
        let graph =
            |(index, region): (usize, &mut Region)| Graph::new(std::mem::take(&mut region.code), index, &lifetimes);
        let graphs: Vec<_> = self.regions.iter_mut().enumerate().map(graph).collect();
        let needed = graphs.iter().map(Graph::peak).max().unwrap_or(0);
        let target = allowance.target(speeds, needed + RESERVED);
        let (budget, mut used, mut address) = (target.saturating_sub(RESERVED + GAPS).max(needed + HEADROOM), 0, 0u32);
        for (region, graph) in self.regions.iter_mut().zip(graphs) {
            let peak;
            (region.code, peak) = graph.schedule(speeds, budget);
            for op in &mut region.code {
                op.address = address.saturating_add(region.instructions);
                region.instructions = region.instructions.saturating_add(op.instructions());
            }
            (used, address) = (used.max(peak + RESERVED + GAPS), address.saturating_add(region.instructions));
        }
        let (values, registers) = (self.renumber(), allowance.given.unwrap_or(used.min(target)));
        Listing {
            regions: self.regions,
            places: self.places,
            values,
            registers,
            needed_registers: needed,
            spills: needed > target + target / 2,
        }
    }
}
